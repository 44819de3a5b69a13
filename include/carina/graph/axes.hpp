#pragma once

#include <cstdint>

#include "carina/core/shape.hpp"
#include "carina/graph/tensor.hpp"

// Axes as operators name them, and sets of them as bits.
namespace carina {

/// Counts a negative axis from the back. Gives `none` for one that does not exist.
constexpr int resolve_axis(std::int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) return none;
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

constexpr bool has_bit(int mask, int bit) { return ((mask >> bit) & 1) != 0; }

/// One bit for each axis that the constant lists, or `none` if one does not exist.
constexpr int axis_mask(const tensor& axes, int rank) {
  int mask = 0;
  for (std::int64_t i = 0; i < axes.shape.elements(); ++i) {
    const int axis = resolve_axis(axes.at(i), rank);
    if (axis == none) return none;
    mask |= 1 << axis;
  }
  return mask;
}

/// `input` with the listed axes dropped, or kept as 1s.
constexpr shape reduced_shape(const shape& input, const tensor& axes, bool keep) {
  const int mask = axis_mask(axes, input.rank());
  shape reduced;
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (keep || !has_bit(mask, axis)) reduced.push_back(has_bit(mask, axis) ? 1 : input[axis]);
  }
  return reduced;
}

}  // namespace carina
