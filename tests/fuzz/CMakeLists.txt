# The targets reach the GPU's planner and its .npy reader too.
if(NOT TARGET carina_gpu_commands)
  return()
endif()

add_library(fuzz_targets STATIC caches.cpp edits.cpp models.cpp seeds.cpp weight_stream.cpp)
# The engine comes first, so that its optimised copies of inline functions are the ones linked.
target_link_libraries(fuzz_targets PUBLIC carina_engine carina_gpu_commands random_generator)
set_property(SOURCE seeds.cpp PROPERTY COMPILE_DEFINITIONS CARINA_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(fuzz_targets PRIVATE $<IF:$<BOOL:${CARINA_FUZZ}>,-O1,-O0>)

add_executable(fuzz_replay replay.cpp)
target_link_libraries(fuzz_replay PRIVATE fuzz_targets carina_test_support)
add_test(NAME fuzz_replay COMMAND fuzz_replay)

add_executable(write_seeds EXCLUDE_FROM_ALL write_seeds.cpp)
target_link_libraries(write_seeds PRIVATE fuzz_targets)

foreach(name caches command_stream models tflite tosa weight_stream)
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL entry.cpp)
  target_compile_definitions(fuzz_${name} PRIVATE CARINA_FUZZ_TARGET=${name})
  target_link_libraries(fuzz_${name} PRIVATE fuzz_targets)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endforeach()
target_compile_definitions(fuzz_models PRIVATE CARINA_FUZZ_EDITS_GRAPHS)
