# One program, which runs on each runtime that is installed.
if(NOT TARGET carina_gpu_commands)
  add_test(NAME gpu_kernels COMMAND false)
  set_tests_properties(gpu_kernels PROPERTIES DISABLED TRUE)
  return()
endif()

add_executable(gpu_device_test interface_test.cpp kernels_test.cpp)
target_link_libraries(gpu_device_test PRIVATE carina_gpu_commands carina_test_support)

function(add_runtime name found environment)
  add_test(NAME gpu_on_${name} COMMAND ${ARGN})
  list(APPEND environment ASAN_OPTIONS=detect_leaks=0)  # The runtimes leak.
  set_tests_properties(gpu_on_${name} PROPERTIES ENVIRONMENT "${environment}" TIMEOUT 900)
  if(NOT found)
    set_tests_properties(gpu_on_${name} PROPERTIES DISABLED TRUE)
  endif()
endfunction()

find_file(CARINA_POCL pocl.icd PATHS /etc/OpenCL/vendors)
find_file(CARINA_MESA 50_mesa.json PATHS /usr/share/glvnd/egl_vendor.d)
find_file(CARINA_INTEL_OPENCL libintelocl.so PATHS ${PROJECT_SOURCE_DIR}/build/intel-opencl/lib)
find_program(CARINA_OCLGRIND oclgrind PATHS /usr/bin /usr/local/bin NO_DEFAULT_PATH)

set(program $<TARGET_FILE:gpu_device_test>)
set(kernels ${program} "--test-case-exclude=whole models*" --shared-cases-excluded)
add_runtime(pocl ${CARINA_POCL} "OCL_ICD_VENDORS=${CARINA_POCL}" ${kernels})
add_runtime(llvmpipe ${CARINA_MESA} "CARINA_TEST_API=gles;CARINA_TEST_DEVICE=llvmpipe" ${kernels})
add_runtime(llvmpipe_models ${CARINA_MESA} "CARINA_TEST_API=gles;CARINA_TEST_DEVICE=llvmpipe"
            ${program} "--test-case=whole models*")
set_tests_properties(gpu_on_llvmpipe_models PROPERTIES SKIP_RETURN_CODE 77)
if(CARINA_SANITIZERS)
  return()  # The other two run the same code on the host.
endif()
# The only one here with f16 arithmetic and an integer dot product.
add_runtime(intel ${CARINA_INTEL_OPENCL} "OCL_ICD_VENDORS=${CARINA_INTEL_OPENCL}" ${kernels})
# It exits with 0 whatever it finds, and lacks some of the intrinsics that its optimiser emits.
add_runtime(oclgrind ${CARINA_OCLGRIND} "" ${CARINA_OCLGRIND} --data-races --uniform-writes
            --build-options -cl-opt-disable ${kernels})
set_tests_properties(gpu_on_oclgrind PROPERTIES
  FAIL_REGULAR_EXPRESSION "Invalid (read|write|memory)|data race|divergence|OCLGRIND FATAL")
