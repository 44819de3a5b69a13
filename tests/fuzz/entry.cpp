// What libFuzzer calls. The build names the target.
#include <algorithm>
#include <cstddef>

#include "fuzz/targets.hpp"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  carina::fuzz::CARINA_FUZZ_TARGET({data, size});
  return 0;
}

#ifdef CARINA_FUZZ_EDITS_GRAPHS
extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t most,
                                               unsigned seed) {
  const carina::byte_vector file = carina::fuzz::edited({data, size}, seed);
  if (std::cmp_greater(file.size(), most)) return 0;
  std::ranges::copy(file, data);
  return static_cast<std::size_t>(file.size());
}
#endif
