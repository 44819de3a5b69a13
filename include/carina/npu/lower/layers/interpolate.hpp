#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string_view>

#include "carina/npu/lower/layers/bilinear.hpp"

namespace carina::npu {

template <>
struct lowering<op::interpolate> {
  static constexpr std::string_view method = "As RESIZE_BILINEAR, with the RESCALE after it.";
  static constexpr constraint constraints[] = {
      {"The result, and each sum in its lowest terms, fits in 32 bits.",
       "put a RESCALE directly after it, or resize by a simpler ratio"}};

  static constexpr void lower(context& c) {
    const array from = c.input().raw();
    const array to = c.output();
    const attributes& a = c.attributes();
    primitive stage{.output_scale = as_scaling(c.node().factor()),
                    .rounding = rounding_of(c.node()),
                    .clamp = reference::output_range(c.node(), c.output_tensor())};
    const detail::interpolation down = along(c, image::rows, a.resize_rows, stage);
    const detail::interpolation across = along(c, image::columns, a.resize_columns, stage);
    const std::int64_t whole = std::int64_t{down.unit} * across.unit;
    if (to.element_bytes() > 4 || magnitude_of(from) * whole > INT32_MAX) {
      return c.refuse("its sums need more than 32 bits");
    }
    const scaling& scale = stage.output_scale;
    const bool averages = a.rounds_once && scale.multiplier == 1 &&
                          whole == std::int64_t{1} << scale.shift && to.type == from.type &&
                          to.zero_point == 0 && stage.clamp == range_of(to.type);
    if (averages && try_native_resize(c, operation::resize_bilinear, a.resize_rows,
                                      a.resize_columns, rounding::natural))
      return;
    if (detail::try_blending(c, to, from, down, across, {stage, averages})) return;
    const auto itself = [](int weight) { return weight; };
    const array rows = detail::interpolated(c, widened(c, from), image::columns, across, itself);
    const array sums = detail::interpolated(c, rows, image::rows, down, itself);
    c.store(to, (sums * static_cast<std::int32_t>(scale.multiplier))
                    .shifted(scale.shift)
                    .rounded(stage.rounding)
                    .clamped(stage.clamp));
  }

 private:
  /// Moves the powers of two that all the weights share into the scaling, if that rounds once.
  static constexpr detail::interpolation along(const context& c, int axis, resize_steps steps,
                                               primitive& stage) {
    detail::interpolation result{.unit = steps.per_input};
    for (int output = 0; output < c.output().shape[axis]; ++output) {
      const auto between = reference::stated_neighbours(steps, c.input().shape[axis], output);
      result.lower.push_back(between.lower);
      result.fraction.push_back(between.lower == between.upper ? 0 : between.fraction);
    }
    if (!c.attributes().rounds_once) return result;
    scaling& scale = stage.output_scale;
    scale.shift -= result.reduce(scale.shift);
    const int spare = std::min({std::countr_zero(scale.multiplier), scale.shift, 31});
    scale = {scale.multiplier >> spare, scale.shift - spare};
    return result;
  }
};

}  // namespace carina::npu
