cmake_minimum_required(VERSION 3.22)
project(carina VERSION 0.1.0 DESCRIPTION "A compiler for Arm Ethos-U NPUs" LANGUAGES CXX)

option(CARINA_BUILD_DRIVER "Build the carina command" ${PROJECT_IS_TOP_LEVEL})
option(CARINA_BUILD_TESTS "Build the tests and examples" ${PROJECT_IS_TOP_LEVEL})
option(CARINA_INSTALL "Install the package" ${PROJECT_IS_TOP_LEVEL})
option(CARINA_WERROR "Treat warnings as errors" OFF)
option(CARINA_UNITY "Compile the commands as one source, which is quicker from scratch" OFF)
option(CARINA_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(CARINA_FUZZ "The same, and build the fuzzers, which need Clang" OFF)

include(GNUInstallDirs)
include(cmake/hana.cmake)

set(headers_here ${PROJECT_SOURCE_DIR}/include)
set(headers_installed $<INSTALL_PREFIX>/${CMAKE_INSTALL_INCLUDEDIR})
set(headers $<BUILD_INTERFACE:${headers_here}> $<INSTALL_INTERFACE:${headers_installed}>)

add_library(carina_headers INTERFACE)
add_library(carina::carina ALIAS carina_headers)
target_include_directories(carina_headers INTERFACE ${headers})
target_link_libraries(carina_headers INTERFACE carina::hana)
target_compile_features(carina_headers INTERFACE cxx_std_20)
# Fused multiply-add would make run time round differently from constant evaluation.
target_compile_options(carina_headers INTERFACE -ffp-contract=off)

# Stands in for Arm's driver.
set(simulated carina/runtime/simulated_driver.cpp)
add_library(carina_simulated_driver INTERFACE)
add_library(carina::simulated_driver ALIAS carina_simulated_driver)
target_link_libraries(carina_simulated_driver INTERFACE carina::carina)
target_sources(carina_simulated_driver INTERFACE $<BUILD_INTERFACE:${headers_here}/${simulated}>
                                                 $<INSTALL_INTERFACE:${headers_installed}/${simulated}>)

include(cmake/constant_evaluation.cmake)
include(cmake/add_model.cmake)
if(CARINA_INSTALL)
  include(cmake/install.cmake)
endif()

if(CARINA_BUILD_DRIVER OR CARINA_BUILD_TESTS)
  include(cmake/host_build.cmake)
  add_subdirectory(tools)
endif()

if(CARINA_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
