# Settings for the programs that this project builds, which users of the headers do not inherit.
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

set(CARINA_WARNINGS -Wall -Wextra -Wpedantic -Wshadow)
if(CARINA_WERROR)
  list(APPEND CARINA_WARNINGS -Werror)
endif()
add_compile_options(${CARINA_WARNINGS})
# -O3 takes far longer over these large translation units.
add_compile_options($<$<CONFIG:Release>:-O2>)

if(CARINA_SANITIZE OR CARINA_FUZZ)
  set(CARINA_SANITIZERS -fsanitize=address,undefined)
  # Optimising instrumented code is slow, and repays itself only in the engine.
  add_compile_options(${CARINA_SANITIZERS} -O0 -UNDEBUG -D_GLIBCXX_ASSERTIONS)
  add_link_options(${CARINA_SANITIZERS})
  if(CARINA_FUZZ)
    add_compile_options(-fsanitize=fuzzer-no-link -g1)  # tools/fuzz makes findings fatal.
  else()
    add_compile_options(-fno-sanitize-recover=all)
  endif()
endif()

find_program(CARINA_CCACHE ccache)
if(CARINA_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # The base directory lets several checkouts share their objects.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CARINA_CCACHE})
endif()
