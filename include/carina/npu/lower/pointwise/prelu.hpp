#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "carina/npu/lower/lowering.hpp"
#include "carina/npu/lower/pointwise/functions.hpp"
#include "carina/npu/lower/pointwise/operands.hpp"
#include "carina/npu/lower/scaling.hpp"
#include "carina/reference/parameters/arithmetic.hpp"

namespace carina::npu {

namespace detail {

/// Computes one branch for values from the zero point up and another, `negative(x)`, for the rest.
/// If the function is `convex`, it is simply the greater of the two.
constexpr void join_branches(context& c, bool convex, auto negative) {
  const array x = c.input();
  const array out = c.output();
  const value_range whole = range_of(out.type);
  const auto branch = [&](const formula& f) { return c.let(f, out.type, out.zero_point); };
  const formula positive = converted(x).scaled(identity_scaling(c));
  if (convex) {
    const array below = branch(negative(x));
    const bool unscaled =
        x.zero_point == out.zero_point &&
        reference::identity_multiplier(c.graph(), c.node()) == quantise_multiplier(1);
    return c.store(out, maximum(unscaled ? x : branch(positive), below));
  }
  const array below = branch(
      negative(c.let(values_of(x).clamped({whole.min, x.zero_point}), x.type, x.zero_point)));
  c.store(out, branch(positive.clamped({out.zero_point, whole.max})) + below);
}

/// True when the branch for negative values, with this slope, is the greater one there and only
/// there.
constexpr bool is_convex(const context& c, std::int64_t slope, quantised_multiplier slope_factor) {
  const quantised_multiplier identity = reference::identity_multiplier(c.graph(), c.node());
  const value_range domain = centred_range(c.input());
  // Rounding cannot matter once the exact branches are two steps apart, and they only draw apart.
  for (const int side : {-1, 1}) {
    for (std::int64_t x = side; x >= domain.min && x <= domain.max; x += side) {
      const std::int64_t lead =
          (std::int64_t{rescale(x, identity)} - rescale(x * slope, slope_factor)) * side;
      if (lead < 0) return false;
      if (lead > 4) break;
    }
  }
  return true;
}

}  // namespace detail

template <>
struct lowering<op::leaky_relu> {
  static constexpr std::string_view method = "A table; for int16, one to four operations.";
  static constexpr constraint constraints[] = {quantised_int16, no_overflow};

  static constexpr void lower(context& c) {
    const quantised_multiplier factor = reference::slope_multiplier(c.graph(), c.node());
    const bool rising = factor.value >= 0;
    const scaling slope = checked_scaling(
        c,
        {rising ? factor.value : saturate<std::int32_t>(-std::int64_t{factor.value}), factor.shift},
        magnitude_of(c.input()));
    if (rising && c.input_tensor().scale() == c.output_tensor().scale()) {
      return c.store(c.output(), leaky(c.input(), slope));
    }
    detail::join_branches(c, detail::is_convex(c, 1, factor), [&](const array& x) {
      return (rising ? converted(x) : 0 - x).scaled(slope);
    });
  }
};

template <>
struct lowering<op::prelu> {
  static constexpr std::string_view method =
      "Both branches and their maximum; one more pass if a slope exceeds 1 or is not a constant.";
  static constexpr constraint constraints[] = {quantised_data, no_overflow};

  static constexpr void lower(context& c) {
    const tensor& slopes = c.input_tensor(1);
    const quantised_multiplier factor = reference::slope_multiplier(c.graph(), c.node());
    const scaling scale =
        checked_scaling(c, factor, magnitude_of(c.input(0)) * magnitude_of(c.input(1)));
    const bool convex = slopes.constant() && detail::is_convex(c, steepest(slopes), factor);
    detail::join_branches(c, convex, [&](const array& x) {
      if (!suits_depthwise(x, slopes)) return (x * c.input(1)).scaled(scale);
      return filtered(
          x,
          c.add_filter({.data = slopes.data,
                        .type = slopes.type,
                        .zero_point = slopes.zero_point(),
                        .step = {.output = 1},
                        .channels = vector<channel_scale>(slopes.shape.elements(), {0, scale})}));
    });
  }

 private:
  static constexpr std::int64_t steepest(const tensor& slopes) {
    std::int64_t greatest = slopes.at(0);
    for (std::int64_t i = 1; i < slopes.shape.elements(); ++i)
      greatest = std::max(greatest, slopes.at(i));
    return greatest - slopes.zero_point();
  }

  /// A depthwise convolution is faster than MUL, but needs ten more bytes for each channel.
  static constexpr bool suits_depthwise(const array& x, const tensor& slopes) {
    constexpr std::int64_t fewest_pixels = 256;
    const int channels = x.shape.from_back(0);
    return slopes.constant() && x.element_bytes() == 1 && slopes.shape.from_back(0) == channels &&
           slopes.shape.elements() == channels && slopes.shape.rank() <= x.rank() &&
           channels <= largest_dimension && x.shape.elements() >= fewest_pixels * channels;
  }
};

}  // namespace carina::npu
