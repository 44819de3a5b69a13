#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/npu/lower/context.hpp"

namespace carina::npu {

/// A dense array as three axes: those before `first`, those up to `last`, and the rest.
constexpr array around_axes(const array& a, int first, int last) {
  return a.reshaped({static_cast<int>(a.shape.elements(0, first)),
                     static_cast<int>(a.shape.elements(first, last)),
                     static_cast<int>(a.shape.elements(last, a.rank()))});
}

/// Pooling takes at most 16 bits, so int32 values meet half against half until one is left.
constexpr void store_wide_maximum(context& c, const array& to, array from) {
  for (;;) {
    const int half = (from.shape[1] + 1) / 2;
    const formula greater =
        maximum(from.slice(1, 0, half), from.slice(1, from.shape[1] - half, half));
    if (half == 1) return c.store(to.reshaped(greater.size()), greater);
    from = c.let(greater);
  }
}

/// Pools a dense array of three axes along the middle one, into the dense `to`.
constexpr void store_maximum(context& c, const array& to, array from) {
  if (from.type == element_type::int32) return store_wide_maximum(c, to.raw(), from.raw());
  const int outer = from.shape[0];
  // With one channel, most of each micro-block is idle, so long rows are first folded onto it.
  const int lanes = c.accelerator().micro_block.c;
  if (from.shape[2] == 1 && from.shape[1] % lanes == 0 && from.shape[1] >= 4 * lanes &&
      from.shape.elements() >= 512) {
    const array folded = c.temporary({outer, lanes, 1}, from.type, from.zero_point);
    store_maximum(c, folded, from.reshaped({outer, from.shape[1] / lanes, lanes}));
    from = folded;
  }
  const int inner = from.shape[2];
  const array result = to.with_zero_point(from.zero_point).reshaped({outer, 1, inner});
  for (int row = 0; row < outer; row += largest_dimension) {
    for (int channel = 0; channel < inner; channel += largest_dimension) {
      const auto part = [&](const array& a) {
        return a.slice(0, row, std::min(largest_dimension, outer - row))
            .slice(2, channel, std::min(largest_dimension, inner - channel))
            .map();
      };
      c.emit({.ifm = part(from), .ofm = part(result), .window = {.size = {1, from.shape[1]}}});
    }
  }
}

/// The greatest values of a dense array along the axes from `first` up to `last`, which become 1.
constexpr array maximum_along(context& c, const array& from, int first, int last) {
  shape size = from.shape;
  for (int axis = first; axis < last; ++axis) size[axis] = 1;
  if (size == from.shape) return from;
  const array result = c.temporary(size, from.type, from.zero_point);
  store_maximum(c, result, around_axes(from, first, last));
  return result;
}

}  // namespace carina::npu
