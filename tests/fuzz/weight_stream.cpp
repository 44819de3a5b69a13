#include <cstdint>
#include <cstdlib>

#include "carina/npu/sim/fast_decoder.hpp"
#include "carina/npu/sim/weight_decoder.hpp"
#include "carina/npu/weights/compress.hpp"
#include "fuzz/targets.hpp"

namespace carina::fuzz {

bool weight_stream(bytes input) {
  input_reader in{input};
  const int count = in.take<std::uint16_t>();
  auto weights = npu::sim::decode_weights(in.rest, count);
  if (!weights) weights = npu::sim::decode_fast_weights(in.rest, count);
  if (!weights || count == 0) return false;
  require(std::ssize(*weights) == count, "decoding gives ", weights->size(), " weights");

  // Whatever a stream can hold, the encoder must be able to say again.
  vector<npu::folded_weight> folded;
  for (const int weight : *weights) {
    require(std::abs(weight) <= 255, "decoding gives the weight ", weight);
    folded.push_back(static_cast<npu::folded_weight>(weight < 0 ? 1 - 2 * weight : 2 * weight));
  }
  const auto again = npu::sim::decode_weights(npu::mlw::compress(folded, count % 2), count);
  require(again && *again == *weights, "encoding changes the weights: ", again.error().why);
  return true;
}

}  // namespace carina::fuzz
