#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/core/fixed_point.hpp"
#include "carina/graph/operands.hpp"
#include "carina/npu/lower/lowering.hpp"
#include "carina/npu/lower/scaling.hpp"
#include "carina/npu/lower/windows/filters.hpp"
#include "carina/reference/parameters/weighted.hpp"

// What all the layers with weights share.
namespace carina::npu {

/// With this total of weight magnitudes, a sum just fits the accumulator for its input's width.
inline constexpr std::int64_t largest_total_weight = std::int64_t{127} * 65536;

/// How TFLite takes a sum to the output's scale.
struct sum_scaling {
  quantised_multiplier factor{};
  bool wide = false;  ///< As in `rescale_wide`.
  bool once = false;  ///< As in `rescale_once`. With neither, as in `rescale`.

  constexpr npu::scaling scaling() const {
    if (!wide) return as_scaling(factor);
    return {static_cast<std::uint32_t>(factor.short_value()), std::max(15 - factor.shift, 1)};
  }
  constexpr npu::rounding rounding() const {
    return wide || once ? rounding::natural : rounding::double_round;
  }
  /// Beyond this magnitude TFLite's scaling wraps, whereas the hardware's saturates.
  constexpr std::int64_t largest_sum() const {
    if (once && !wide) return INT64_MAX;
    if (factor.shift > 0) return INT32_MAX >> factor.shift;
    return wide ? std::int64_t{INT32_MAX} << std::min(-factor.shift, 31) : INT64_MAX;
  }
};

constexpr sum_scaling sum_scaling_of(const context& c, int channel = 0) {
  return {reference::channel_multiplier(c.graph(), c.node(), channel),
          reference::has_wide_sums(c.graph(), c.node()), c.attributes().rounds_once};
}

/// An optional operand that has values, or null.
constexpr const tensor* optional_input(const context& c, int index) {
  const bool present = c.node().has_input(index) && c.input_tensor(index).shape.elements() > 0;
  return present ? &c.input_tensor(index) : nullptr;
}

/// A constant matrix or set of kernels, still without its channels' scales.
constexpr filter filter_over(const tensor& weights, filter::steps step, size_2d size, int inputs) {
  return {weights.data, weights.type, weights.zero_point(), 0, step, size, inputs};
}

/// Gives `f` one more output channel, for inputs as large as `magnitude`.
constexpr void add_channel(context& c, filter& f, std::int64_t bias, sum_scaling scale,
                           std::int64_t magnitude) {
  f.channels.push_back({bias, scale.scaling()});
  // TFLite adds the bias to a sum of 8-bit products in 32 bits, and the hardware in 40.
  const bool wraps = magnitude <= UINT8_MAX && scale.factor.value != 0 && !c.attributes().stated;
  const std::int64_t largest =
      std::min<std::int64_t>(scale.largest_sum(), wraps ? INT32_MAX : INT64_MAX);
  const std::int64_t headroom =
      largest - std::max<std::int64_t>(saturate<int>(bias), -1 - saturate<int>(bias));
  const std::int64_t allowed = std::min(largest_total_weight, headroom / magnitude);
  if (std::int64_t{f.size.area()} * f.inputs * largest_weight <= allowed) return;
  if (const std::int64_t total = total_weight(f, f.outputs() - 1); total > allowed) {
    c.refuse("the magnitudes of one channel's weights add up to ", total,
             ", and its sums could overflow beyond ", allowed);
  }
}

/// Gives `f` the bias and the scaling of each of the node's output channels.
constexpr void add_channels(context& c, filter& f, int outputs) {
  const tensor* const bias = optional_input(c, bias_operand(c.node()));
  const std::int64_t magnitude = magnitude_of(c.input(data_operand(c.node())));
  const bool per_channel =
      c.input_tensor(1).quantisation.per_channel() || c.node().factors.size() > 1;
  const sum_scaling common = sum_scaling_of(c);
  f.channels.reserve(outputs);
  for (int channel = 0; channel < outputs; ++channel) {
    add_channel(c, f, bias != nullptr ? bias->at(channel) : 0,
                per_channel ? sum_scaling_of(c, channel) : common, magnitude);
  }
}

constexpr status check_symmetric(const tensor& t) {
  for (const std::int32_t point : t.quantisation.zero_points) {
    if (point != 0)
      return fail("an ", name_of(t.type), " tensor has the zero point ", point, ", not 0");
  }
  return {};
}

/// Fails unless the tensor is quantised, and symmetrically if it has 16 bits.
constexpr status check_activations(const tensor& t) {
  status outcome = check_quantised(t);
  return outcome && t.type == element_type::int16 ? check_symmetric(t) : outcome;
}

inline constexpr constraint quantised_activations{
    "The data and the output are both int8, both uint8, or both int16 with zero points of 0.",
    quantise_the_model, [](const context& c) {
      const tensor& data = c.input_tensor(data_operand(c.node()));
      status outcome = check_activations(data);
      if (outcome && c.attributes().stated) {
        using enum element_type;
        if (c.output_tensor().type == int64)
          return fail("its 48-bit sums cannot be stored, and no RESCALE after it can be joined");
        return check_type(c.output_tensor(), {int8, uint8, int16, int32});
      }
      if (outcome) outcome = check_type(c.output_tensor(), {data.type});
      return outcome ? check_activations(c.output_tensor()) : outcome;
    }};

inline constexpr constraint quantised_weights{
    "The weights are int8, or uint8 for uint8 data. The bias is int32 or int64.",
    quantise_the_model, [](const context& c) -> status {
      using enum element_type;
      const tensor& weights = c.input_tensor(1);
      const bool is_unsigned = c.input_tensor(data_operand(c.node())).type == uint8;
      if (status typed = check_type(weights, {is_unsigned ? uint8 : int8}); !typed) return typed;
      if (!weights.quantisation.present()) return fail("the weights have no scale");
      if (c.attributes().shuffled_weights) return fail("the weights are shuffled for a CPU kernel");
      const tensor* const bias = optional_input(c, bias_operand(c.node()));
      return bias == nullptr ? status{} : check_type(*bias, {int32, int64});
    }};

inline constexpr constraint symmetric_weights{
    "Weights with a scale for each channel, and a convolution's int8 weights, have zero points of "
    "0.",
    "quantise the weights symmetrically", [](const context& c) {
      const tensor& weights = c.input_tensor(1);
      const bool exempt = weights.type == element_type::uint8 ||
                          c.node().is<op::fully_connected>() || c.attributes().stated;
      return exempt && !weights.quantisation.per_channel() ? status{} : check_symmetric(weights);
    }};

inline constexpr constraint bounded_sums{
    "The magnitudes of one output channel's weights add up to at most 8,323,072, and no sum can "
    "overflow when its bias is added or it is scaled.",
    "split the layer along its input channels, or calibrate it again"};

}  // namespace carina::npu
