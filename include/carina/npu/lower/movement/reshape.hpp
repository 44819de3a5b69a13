#pragma once

#include <string_view>

#include "carina/npu/lower/lowering.hpp"

namespace carina::npu {

constexpr status check_integer(const tensor& t) {
  using enum element_type;
  return check_type(t, {int8, uint8, int16, int32, int64, boolean});
}

/// Moving floats on the NPU would only cut the CPU's work into more pieces.
inline constexpr constraint integer_output{
    "The output is boolean, int8, uint8, int16, int32 or int64.", quantise_the_model,
    [](const context& c) { return check_integer(c.output_tensor()); }};

inline constexpr constraint integer_input{
    "The input is boolean, int8, uint8, int16, int32 or int64.", quantise_the_model,
    [](const context& c) { return check_integer(c.input_tensor()); }};

namespace detail {

/// True when an input or output of the graph, other than the given tensor, lives in the buffer.
constexpr bool reaches_interface(const context& c, int tensor_index, int buffer_index) {
  const graph& g = c.graph();
  for (const vector<int>* side : {&g.inputs, &g.outputs}) {
    for (const int other : *side) {
      if (other != tensor_index && c.contents(other).buffer == buffer_index) return true;
    }
  }
  return false;
}

}  // namespace detail

/// Gives the node's output the bytes of the dense array `source`, without a copy where that is
/// safe.
constexpr void pass_through(context& c, const array& source) {
  const int output = c.node().outputs[0];
  const buffer& storage = c.storage(source);
  // The caller expects each input and output to have memory of its own.
  const bool needs_own_memory =
      storage.constant() || storage.variable || c.output_tensor().variable ||
      (c.links().exported[output] && detail::reaches_interface(c, output, source.buffer));
  if (needs_own_memory) {
    c.copy(c.output(), source.reshaped(c.output_tensor().shape));
  } else {
    c.alias_output(source);
  }
}

template <in_family<family::reshape> Op>
struct lowering<Op> {
  static constexpr std::string_view method = "No work: the output shares the input's memory.";
  static constexpr constraint constraints[] = {integer_output};
  static constexpr void lower(context& c) { pass_through(c, c.input()); }
};

}  // namespace carina::npu
