# The heavy parts of the library, each optimised once for the driver and the end-to-end tests.
file(GLOB engine_sources CONFIGURE_DEPENDS engine/*.cpp)
add_library(carina_engine STATIC ${engine_sources})
target_include_directories(carina_engine PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
find_package(Threads REQUIRED)
target_link_libraries(carina_engine PUBLIC carina::carina Threads::Threads)
if(CARINA_SANITIZERS)
  target_compile_options(carina_engine PRIVATE -O1)
endif()
if(CARINA_FUZZ)
  # Tracing comparisons leads a fuzzer through a parser, but only slows what lies behind it.
  set_source_files_properties(engine/compiler.cpp engine/verify.cpp PROPERTIES COMPILE_OPTIONS
                              -fno-sanitize-coverage=trace-cmp,stack-depth,indirect-calls)
endif()

find_path(CARINA_FLATBUFFERS_DIR flatbuffers/flatbuffers.h REQUIRED)
find_path(CARINA_CLI11_DIR CLI/App.hpp REQUIRED)
find_path(CARINA_JSON_DIR nlohmann/json.hpp REQUIRED)
find_path(CARINA_INIH_DIR ini.h REQUIRED)
find_library(CARINA_INIH NAMES libinih.a inih REQUIRED)
find_path(CARINA_MINIZIP_DIR minizip/zip.h REQUIRED)
find_library(CARINA_MINIZIP NAMES libminizip.a minizip REQUIRED)
find_library(CARINA_ZLIB NAMES libz.a z REQUIRED)
target_include_directories(carina_engine SYSTEM PUBLIC ${CARINA_FLATBUFFERS_DIR})

# The commands are a library so that tests can call them.
file(GLOB_RECURSE command_sources CONFIGURE_DEPENDS driver/*.cpp)
list(FILTER command_sources EXCLUDE REGEX "/main\\.cpp$")
add_library(carina_commands STATIC ${command_sources})
# The page has another kind of JSON than the rest.
set_target_properties(carina_commands PROPERTIES UNITY_BUILD ${CARINA_UNITY} UNITY_BUILD_BATCH_SIZE 0)
set_property(SOURCE driver/report/page.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(carina_commands SYSTEM PRIVATE ${CARINA_JSON_DIR} ${CARINA_INIH_DIR}
                           ${CARINA_MINIZIP_DIR})
set(driver_libraries ${CARINA_INIH} ${CARINA_MINIZIP} ${CARINA_ZLIB})
target_link_libraries(carina_commands PUBLIC carina_engine PRIVATE ${driver_libraries})

# The report's style and scripts become string literals now, so that clang-tidy finds them too.
file(GLOB page_sources CONFIGURE_DEPENDS driver/report/page/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_sources})
foreach(source IN LISTS page_sources)
  cmake_path(GET source STEM name)
  execute_process(COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/embed ${source} OUTPUT_VARIABLE literal
                  COMMAND_ERROR_IS_FATAL ANY)
  file(CONFIGURE OUTPUT page/${name}.inc CONTENT "@literal@" @ONLY)
endforeach()
set_property(SOURCE driver/report/page.cpp PROPERTY INCLUDE_DIRECTORIES
             ${CMAKE_CURRENT_BINARY_DIR}/page)

add_executable(carina driver/main.cpp)
add_executable(carina::driver ALIAS carina)
target_link_libraries(carina PRIVATE carina_commands)
target_include_directories(carina SYSTEM PRIVATE ${CARINA_CLI11_DIR})
target_compile_definitions(carina PRIVATE CARINA_VERSION="${PROJECT_VERSION}")
if(SKBUILD)
  install(TARGETS carina COMPONENT driver DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  install(TARGETS carina)
endif()

# Loading shared libraries takes as long as compiling a small model.
include(CheckLinkerFlag)
check_linker_flag(CXX -static CARINA_LINK_STATICALLY)
if(CARINA_LINK_STATICALLY AND NOT CARINA_SANITIZERS AND driver_libraries MATCHES "^([^;]*\\.a;?)+$")
  target_link_options(carina PRIVATE -static)
endif()

add_subdirectory(gpu)

# What the comparisons in oracle/ drive. Only built on request.
add_executable(dump_tensors EXCLUDE_FROM_ALL oracle/dump_tensors.cpp)
target_link_libraries(dump_tensors PRIVATE carina_commands)

# What benchmarks/scaling.py makes its models with. Only built on request.
add_executable(scaling_model EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/benchmarks/scaling_model.cpp
               gpu/npy.cpp)
target_link_libraries(scaling_model PRIVATE carina_commands)
target_compile_options(scaling_model PRIVATE -O1)
