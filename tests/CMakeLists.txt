set(CARINA_SHARED_DIR ${PROJECT_SOURCE_DIR}/../shared CACHE PATH
    "A folder of test data with models/, ops/ and configs/; tests that need it skip without it")

add_library(carina_test_support STATIC support/main.cpp support/files.cpp)
target_include_directories(carina_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
find_path(CARINA_DOCTEST_DIR doctest/doctest.h REQUIRED)
target_include_directories(carina_test_support SYSTEM PUBLIC ${CARINA_DOCTEST_DIR})
target_link_libraries(carina_test_support PUBLIC carina::constant_evaluation)
# Tests spend far longer compiling than running.
target_compile_options(carina_test_support PUBLIC -O0)
if(CARINA_SANITIZERS)
  target_compile_definitions(carina_test_support PUBLIC CARINA_SANITIZED)
  set(too_slow "--test-case-exclude=the shared models*")  # Minutes, for the whole collection.
endif()
set_property(SOURCE support/files.cpp PROPERTY COMPILE_DEFINITIONS
  CARINA_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  CARINA_BINARY_DIR="${PROJECT_BINARY_DIR}"
  CARINA_SHARED_DIR="${CARINA_SHARED_DIR}")

# Each *_test.cpp is a program: graph/builder_test.cpp becomes build/tests/graph_builder_test.
# Those in end_to_end/ are linked with the engine and the commands.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
file(GLOB_RECURSE test_sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *_test.cpp)
list(FILTER test_sources EXCLUDE REGEX "^gpu/device/")
foreach(source IN LISTS test_sources)
  string(REGEX REPLACE "\\.cpp$" "" name ${source})
  string(REPLACE "/" "_" name ${name})
  add_executable(${name} ${source})
  if(source MATCHES "^end_to_end/")
    target_link_libraries(${name} PRIVATE carina_commands)
  endif()
  target_link_libraries(${name} PRIVATE carina_test_support)
  add_test(NAME ${name} COMMAND ${name} ${too_slow})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
endforeach()

# What constant evaluation and diagnostics do on GCC says little about Clang, so those tests also
# run on the other compiler if it is installed.
find_program(compiler_GNU NAMES g++-12 g++)
find_program(compiler_Clang NAMES clang++-19)
set(compiler_${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER})
foreach(family GNU Clang)
  if(CARINA_SANITIZERS)
    # Sanitizers see nothing of what happens inside a compiler.
  elseif(compiler_${family})
    list(APPEND compiler_families ${family})
  else()
    add_test(NAME tests_on_${family} COMMAND false)
    set_tests_properties(tests_on_${family} PROPERTIES DISABLED TRUE)
  endif()
endforeach()
set(plain_flags -std=c++20 -ffp-contract=off ${CARINA_WARNINGS}
                -I${PROJECT_SOURCE_DIR}/include -idirafter ${CARINA_HANA_DIR})

add_subdirectory(compile_fail)
add_subdirectory(constant_evaluation)
add_subdirectory(firmware)
add_subdirectory(gpu/device)
add_subdirectory(random)
add_subdirectory(fuzz)

# Vela's callers read its outputs with Python, so this test does too.
find_program(CARINA_PYTHON python3 HINTS /usr/bin)
add_test(NAME callers COMMAND ${CARINA_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/callers/callers.py)
set_tests_properties(callers PROPERTIES ENVIRONMENT
  "CARINA=$<TARGET_FILE:carina>;CARINA_CONFIGS=${CARINA_SHARED_DIR}/configs")

add_test(NAME manual
  COMMAND ${CARINA_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/manual/check.py $<TARGET_FILE:carina>)
set_tests_properties(manual PROPERTIES ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)  # GPU runtimes leak.
add_subdirectory(report)

add_executable(edges_example ${PROJECT_SOURCE_DIR}/examples/library/edges.cpp)
target_include_directories(edges_example SYSTEM PRIVATE ${CARINA_FLATBUFFERS_DIR})
target_link_libraries(edges_example PRIVATE carina::carina)
target_compile_options(edges_example PRIVATE -O0)
add_test(NAME edges_example COMMAND edges_example)
