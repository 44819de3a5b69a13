#pragma once

#include <cstdint>

#include "carina/core/fixed_point.hpp"
#include "carina/core/math.hpp"
#include "carina/graph/graph.hpp"
#include "carina/graph/operands.hpp"

/// The scaling of the convolutions, FULLY_CONNECTED and BATCH_MATMUL, whose weights are operand 1.
namespace carina::reference {

/// input * weight / output, with the product first rounded to `float`.
constexpr quantised_multiplier per_tensor_multiplier(float input, float weight, float output) {
  return quantise_multiplier(double{math::multiply(input, weight)} / output);
}

/// The factor from the sums of one output channel to the output.
constexpr quantised_multiplier channel_multiplier(const graph& g, const node& n, int channel) {
  if (n.attributes.stated) return n.factor(channel);
  const tensor& input = g.input_of(n, data_operand(n));
  const quantisation& weights = g.input_of(n, 1).quantisation;
  const float output = g.output_of(n).scale();
  const bool per_tensor_kernel =
      input.type == element_type::uint8 || n.is<op::fully_connected, op::batch_matmul>();
  if (per_tensor_kernel && !weights.per_channel()) {
    return per_tensor_multiplier(input.scale(), weights.scale(), output);
  }
  return quantise_multiplier(double{input.scale()} * weights.scale(channel) / output);
}

/// True when sums have 64 bits and go through `rescale_wide`; otherwise they go through `rescale`.
constexpr bool has_wide_sums(const graph& g, const node& n) {
  if (g.input_of(n, data_operand(n)).type != element_type::int16) return false;
  const int bias = bias_operand(n);
  return (n.has_input(bias) ? g.input_of(n, bias).type : n.attributes.bias_type) !=
         element_type::int32;
}

/// Takes a layer's sums to its output's scale.
struct sum_rounding {
  bool wide;
  bool once;

  constexpr sum_rounding(const graph& g, const node& n)
      : wide{has_wide_sums(g, n)}, once{n.attributes.rounds_once} {}

  constexpr std::int32_t operator()(std::int64_t sum, quantised_multiplier factor) const {
    return wide ? rescale_wide(sum, factor) : rescale_either(sum, factor, once);
  }
};

}  // namespace carina::reference
