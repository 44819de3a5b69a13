#pragma once

#include <cstdint>

#include "carina/core/fixed_point.hpp"
#include "carina/core/math.hpp"
#include "carina/graph/graph.hpp"

namespace carina::reference {

/// The real values that a clamp lets through.
struct real_range {
  float min = math::narrow(-math::infinity);
  float max = math::narrow(math::infinity);

  constexpr float clamp(float value) const {
    if (math::is_nan(value)) return value;
    if (value < min) return min;
    return value > max ? max : value;
  }
};

/// As in TFLite's kernels, a fused tanh or sign bit has no effect.
constexpr real_range bounds_of(activation fused) {
  switch (fused) {
    case activation::relu: return {.min = 0};
    case activation::relu6: return {0, 6};
    case activation::relu_n1_to_1: return {-1, 1};
    default: return {};
  }
}

/// The clamp of a RELU of any kind, or else the node's fused activation.
constexpr real_range bounds_of(const node& n) {
  switch (n.kind) {
    case kind_of<op::relu>: return bounds_of(activation::relu);
    case kind_of<op::relu6>: return bounds_of(activation::relu6);
    case kind_of<op::relu_n1_to_1>: return bounds_of(activation::relu_n1_to_1);
    case kind_of<op::relu_0_to_1>: return {0, 1};
    default: return bounds_of(n.attributes.activation);
  }
}

/// True when arithmetic on the tensor honours its scale. That on 32- and 64-bit values never does.
constexpr bool is_quantised(const tensor& t) {
  return t.quantisation.present() && is_narrow_integer(t.type);
}

/// The stored value of `t` nearest to `real`, saturated. Unless quantised, values mean themselves.
constexpr std::int64_t quantise(float real, const tensor& t) {
  const bool scaled = is_quantised(t);
  const float steps = scaled ? math::divide(real, t.scale()) : real;
  return range_of(t.type).clamp(math::to_integer(math::round(steps)) +
                                (scaled ? t.zero_point() : 0));
}

constexpr float dequantise(std::int64_t stored, const tensor& t) {
  return math::narrow(double{t.scale()} * static_cast<double>(stored - t.zero_point()));
}

/// The stored values of `output` that a clamp lets through.
constexpr value_range activation_range(real_range bounds, const tensor& output) {
  const value_range whole = range_of(output.type);
  return {math::is_finite(bounds.min) ? quantise(bounds.min, output) : whole.min,
          math::is_finite(bounds.max) ? quantise(bounds.max, output) : whole.max};
}

/// The stored values that the node lets through to its output.
constexpr value_range output_range(const node& n, const tensor& output) {
  const value_range active = activation_range(bounds_of(n), output);
  return {active.clamp(n.attributes.clamp.min), active.clamp(n.attributes.clamp.max)};
}

/// The last step of most integer kernels: scale, add the zero point, clamp.
struct output_stage {
  std::int32_t zero_point = 0;
  value_range range{};

  constexpr output_stage(const node& n, const tensor& output)
      : zero_point{output.zero_point()}, range{output_range(n, output)} {}

  constexpr std::int64_t operator()(std::int64_t scaled) const {
    return range.clamp(scaled + zero_point);
  }
};

/// The scaling from an int16 LOGISTIC's or TANH's input to the units of `fixed::sigmoid`.
struct curve_scaling {
  std::int32_t multiplier = 3;
  int right_shift = 0;

  /// Ties go towards +infinity.
  constexpr std::int64_t operator()(std::int64_t x) const {
    return (x * multiplier + ((std::int64_t{1} << right_shift) >> 1)) >> right_shift;
  }
};

/// log2 of a scale, and whether it is whole to within TFLite's tolerance.
struct scale_exponent {
  int nearest = 0;
  bool exact = false;

  constexpr explicit scale_exponent(float scale) {
    if (scale <= 0) return;
    const double exponent = math::log(scale) * std::numbers::log2e;
    nearest = static_cast<int>(math::round(exponent));
    exact = math::abs(exponent - nearest) < 1e-3;
  }
};

constexpr curve_scaling curve_scaling_of(const node& n, const tensor& input) {
  const scale_exponent exponent{input.scale()};
  if (exponent.exact && exponent.nearest == -12) return {3, 0};
  if (exponent.exact && exponent.nearest == -11 && n.is<op::tanh>()) return {6, 0};
  double multiplier = input.scale() * 12288.0;
  int shift = 0;
  for (; multiplier <= 32767 / 2.0 && shift <= 30; ++shift) multiplier *= 2;
  return {saturate<std::int32_t>(math::to_integer(multiplier)), shift};
}

}  // namespace carina::reference
