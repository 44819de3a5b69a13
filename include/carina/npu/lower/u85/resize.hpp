#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <numeric>
#include <optional>

#include "carina/npu/lower/context.hpp"
#include "carina/reference/parameters/resize.hpp"

// The U85's resize operation. It is used only where it is found to take every output from exactly
// the place that TFLite does.
namespace carina::npu {

namespace detail {

inline constexpr int finest_resize_fraction = 2048;
inline constexpr int longest_resize_step = 15;

constexpr bool hardware_takes(resize_steps steps, bool nearest) {
  return steps.per_input <= finest_resize_fraction && steps.first < steps.per_input &&
         steps.per_output / steps.per_input <= longest_resize_step &&
         (nearest || std::has_single_bit(static_cast<unsigned>(steps.per_input)));
}

constexpr bool matches(const resize_steps& steps, const reference::resize_axis& wanted,
                       bool nearest, int inputs, int outputs) {
  const std::int64_t n = steps.per_input;
  for (int output = 0; output < outputs; ++output) {
    const std::int64_t last = (inputs - 1) * n;
    const std::int64_t unclamped = std::int64_t{output} * steps.per_output + steps.first;
    const std::int64_t position = std::clamp<std::int64_t>(unclamped, 0, last);
    if (unclamped >= last + n) return false;
    if (nearest) {
      if ((2 * position + n) / (2 * n) != wanted.nearest(output)) return false;
      continue;
    }
    constexpr std::int64_t unit = reference::resize_axis::unit;
    const auto between = wanted.fixed_point(output);
    const int fraction = between.lower == between.upper ? 0 : between.fraction;
    if (position * unit != (between.lower * unit + fraction) * n) return false;
  }
  return true;
}

constexpr std::optional<resize_steps> resize_steps_along(const context& c, int axis, bool nearest) {
  const int inputs = c.input().shape[axis];
  const int outputs = c.output().shape[axis];
  const int corners = c.attributes().align_corners && inputs > 1 && outputs > 1 ? 1 : 0;
  const int common = std::gcd(inputs - corners, outputs - corners);
  const int n = (outputs - corners) / common;
  const int d = (inputs - corners) / common;
  // Corners aligned, centres aligned, and corners aligned with nearest meaning the one before.
  for (const resize_steps steps :
       {resize_steps{n, d, 0}, resize_steps{2 * n, 2 * d, d - n}, resize_steps{2 * n, 2 * d, -n}}) {
    if (hardware_takes(steps, nearest) &&
        matches(steps, {c.attributes(), axis, inputs, outputs}, nearest, inputs, outputs))
      return steps;
  }
  return {};
}

}  // namespace detail

/// Succeeds if the accelerator can resize the node's input in one operation for each image.
constexpr bool try_native_resize(context& c, operation kind, resize_steps rows,
                                 resize_steps columns, rounding ties) {
  constexpr int most_fraction_bits = 14;  // Sums of int16 values then fit in 32 bits.
  const array from = c.input().raw();
  const array to = c.output().raw();
  if (!c.accelerator().is_u85() || from.element_bytes() > 2 ||
      std::max(std::ranges::max(from.shape), std::ranges::max(to.shape)) > largest_dimension) {
    return false;
  }
  const bool nearest = kind == operation::resize_nearest;
  if (!detail::hardware_takes(rows, nearest) || !detail::hardware_takes(columns, nearest))
    return false;
  const int bits =
      nearest ? 0 : std::countr_zero(static_cast<unsigned>(rows.per_input * columns.per_input));
  if (bits > most_fraction_bits) return false;
  for (int batch = 0; batch < to.shape[0] && !c.refused(); ++batch) {
    c.emit({.operation = kind,
            .ifm = from.at(1, batch).map(),
            .ofm = to.at(1, batch).map(),
            .resize_rows = rows,
            .resize_columns = columns,
            .output_scale = {1, 16 + bits},
            .rounding = ties});
  }
  return true;
}

/// The same, with whichever steps reproduce the node's positions.
constexpr bool try_native_resize(context& c, operation kind) {
  if (!c.accelerator().is_u85()) return false;
  const bool nearest = kind == operation::resize_nearest;
  const std::optional<resize_steps> rows = detail::resize_steps_along(c, 1, nearest);
  const std::optional<resize_steps> columns = detail::resize_steps_along(c, 2, nearest);
  return rows && columns && try_native_resize(c, kind, *rows, *columns, rounding::symmetric);
}

}  // namespace carina::npu
