# carina-gpu, which `carina run`, `devices` and `tune` start. Left out without its libraries.
find_path(CARINA_CLHPP_DIR CL/opencl.hpp)
find_path(CARINA_EPOXY_DIR epoxy/egl.h)
find_library(CARINA_OPENCL OpenCL)
find_library(CARINA_EPOXY epoxy)
if(NOT (CARINA_CLHPP_DIR AND CARINA_EPOXY_DIR AND CARINA_OPENCL AND CARINA_EPOXY))
  message(NOTICE "Without OpenCL-CLHPP, an OpenCL loader and libepoxy, the GPU commands are left out")
  return()
endif()

find_package(Threads REQUIRED)
add_library(carina_gpu_commands STATIC back_ends.cpp commands.cpp npy.cpp planning.cpp reference.cpp)
target_include_directories(carina_gpu_commands SYSTEM PUBLIC ${CARINA_CLHPP_DIR} ${CARINA_EPOXY_DIR})
target_link_libraries(carina_gpu_commands PUBLIC carina_commands ${CARINA_OPENCL} ${CARINA_EPOXY}
                      Threads::Threads ${CMAKE_DL_LIBS})

add_executable(carina-gpu main.cpp)
target_include_directories(carina-gpu SYSTEM PRIVATE ${CARINA_CLI11_DIR})
target_link_libraries(carina-gpu PRIVATE carina_gpu_commands)
install(TARGETS carina-gpu)
# These spend their time in drivers, so optimising them would only slow the build.
set_source_files_properties(main.cpp commands.cpp back_ends.cpp PROPERTIES COMPILE_OPTIONS -O0)
if(NOT CARINA_SANITIZERS)
  set_source_files_properties(planning.cpp PROPERTIES COMPILE_OPTIONS -O1)
endif()

add_subdirectory(${PROJECT_SOURCE_DIR}/benchmarks/gpu benchmarks)
