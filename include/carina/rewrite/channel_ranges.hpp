#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/core/fixed_point.hpp"
#include "carina/graph/graph.hpp"
#include "carina/graph/operands.hpp"
#include "carina/reference/parameters/activation.hpp"
#include "carina/reference/parameters/arithmetic.hpp"
#include "carina/reference/parameters/weighted.hpp"
#include "carina/reference/parameters/window.hpp"

/// Bounds on the values that a channel can take, whatever the model's input.
namespace carina::rewrite {

constexpr value_range including(value_range range, std::int64_t value) {
  return {std::min(range.min, value), std::max(range.max, value)};
}

/// True when some window of the layer reaches outside its input.
constexpr bool reads_padding(const graph& g, const node& n) {
  if (n.is<op::fully_connected>()) return false;
  const reference::window_geometry window = reference::window_of(g, n);
  return std::max({window.rows.before, window.rows.after, window.columns.before,
                   window.columns.after}) > 0;
}

/// The bias of one channel of a convolution or FULLY_CONNECTED, limited so that sums cannot
/// overflow.
constexpr std::int64_t bias_of(const graph& g, const node& n, int channel) {
  constexpr value_range limits{INT64_MIN / 2, INT64_MAX / 2};
  return n.has_input(2) ? limits.clamp(g.input_of(n, 2).at(channel)) : 0;
}

/// The bounds of each output channel of a layer with constant weights.
class layer_bounds {
 public:
  constexpr layer_bounds(const graph& g, const node& n)
      : g_{g}, n_{n}, finish_{n, g.output_of(n)}, padded_{reads_padding(g, n)}, rounded_{g, n} {}

  /// Exact if the channel is constant; otherwise the whole of the activation's range.
  constexpr value_range operator()(int channel, value_range input) const {
    const std::int32_t zero_point = g_.input_of(n_).zero_point();
    value_range x{input.min - zero_point, input.max - zero_point};
    if (padded_) x = including(x, 0);
    const bool only_widens = x.clamp(0) == 0;

    const tensor& weights = g_.input_of(n_, 1);
    const bool depthwise = n_.is<op::depthwise_conv_2d>();
    const std::int64_t channels = weights.shape[filter_output_axis(n_)];
    const std::int64_t count = weights.shape.elements() / channels;
    const quantised_multiplier factor = reference::channel_multiplier(g_, n_, channel);
    value_range sum{bias_of(g_, n_, channel), bias_of(g_, n_, channel)};
    for (std::int64_t i = 0; i < count; ++i) {
      const std::int64_t at = depthwise ? i * channels + channel : channel * count + i;
      const std::int64_t weight = weights.at(at) - weights.zero_point();
      sum.min += weight * (weight < 0 ? x.max : x.min);
      sum.max += weight * (weight < 0 ? x.min : x.max);
      // Nearly every channel shows that it is alive within its first few weights.
      if (only_widens && i % 8 == 3 && !is_constant(sum, factor)) return finish_.range;
    }
    if (!is_constant(sum, factor)) return finish_.range;
    return {output(sum.min, factor), output(sum.min, factor)};
  }

 private:
  constexpr std::int64_t output(std::int64_t sum, quantised_multiplier factor) const {
    return finish_(rounded_(sum, factor));
  }

  /// Scaling is monotonic as long as nothing wraps, so only the two ends matter.
  constexpr bool is_constant(value_range sum, quantised_multiplier factor) const {
    const std::int64_t limit = INT32_MAX >> std::max(factor.shift, 0);
    return sum.min >= -limit && sum.max <= limit &&
           output(sum.min, factor) == output(sum.max, factor);
  }

  const graph& g_;
  const node& n_;
  reference::output_stage finish_;
  bool padded_;
  reference::sum_rounding rounded_;
};

/// The bounds of a channel after a node without weights that keeps channels apart.
constexpr value_range bounds_after(const graph& g, const node& n, value_range input) {
  const tensor& output = g.output_of(n);
  const reference::output_stage finish{n, output};
  if (n.info().family == family::reshape) return input;
  if (n.is<op::pad>()) return including(input, output.zero_point());
  if (n.is<op::padv2>()) return including(input, g.input_of(n, 2).at(0));
  if (input.min != input.max) return finish.range;

  std::int64_t value = finish.range.clamp(input.min);  // Pools keep a constant as it is.
  if (reference::averages_distances(n)) {
    value = finish(input.min - g.input_of(n).zero_point());
  } else if (n.is<op::lookup>()) {
    value = g.input_of(n, 1).at(input.min - range_of(g.input_of(n).type).min);
  } else if (n.is<op::mean>()) {
    const std::int64_t count = g.input_of(n).shape.elements() / output.shape.elements();
    value =
        finish(rescale_either(count * (input.min - g.input_of(n).zero_point()),
                              reference::mean_multiplier(g, n, count), n.attributes.rounds_once));
  }
  return {value, value};
}

}  // namespace carina::rewrite
