#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/core/fixed_point.hpp"
#include "carina/core/shape.hpp"
#include "carina/core/status.hpp"
#include "carina/core/vector.hpp"
#include "carina/graph/axes.hpp"
#include "carina/graph/graph.hpp"

/// Which indices of each axis slices and mirrored padding take.
namespace carina::reference {

/// The indices `first`, `first + step` and so on, along one axis.
struct slice_axis {
  int first = 0;
  int step = 1;
  int count = 0;
};

struct resolved_slice {
  vector<slice_axis> axes{};  ///< One for each axis of the input.
  carina::shape shape{};      ///< Without shrunk axes and with new ones.
};

namespace detail {

constexpr result<resolved_slice> resolve_box(const shape& input, const tensor& begin,
                                             const tensor& size) {
  if (begin.shape.elements() != input.rank() || size.shape.elements() != input.rank()) {
    return fail("it needs a start and a size for each of ", input.rank(), " axes");
  }
  resolved_slice box;
  for (int axis = 0; axis < input.rank(); ++axis) {
    const std::int64_t first = saturate<int>(begin.at(axis));
    const std::int64_t count = size.at(axis) == -1 ? input[axis] - first : size.at(axis);
    if (first < 0 || count < 0 || count > input[axis] - first) {
      return fail("it takes ", count, " from index ", first, " of an axis of ", input[axis]);
    }
    box.axes.push_back({static_cast<int>(first), 1, static_cast<int>(count)});
    box.shape.push_back(static_cast<int>(count));
  }
  return box;
}

/// Entry `index` of a STRIDED_SLICE, applied to an axis of `size`.
constexpr slice_axis resolve_steps(const graph& g, const node& n, int index, int size) {
  const attributes& options = n.attributes;
  const std::int64_t step = saturate<int>(g.input_of(n, 3).at(index));
  const std::int64_t least = step > 0 ? 0 : -1;
  const auto bounded = [&](std::int64_t position) {
    return std::clamp(position < 0 ? position + size : position, least, least + size);
  };
  const std::int64_t start = step > 0 ? 0 : size - 1;
  const std::int64_t first = has_bit(options.begin_mask, index)
                                 ? start
                                 : bounded(saturate<int>(g.input_of(n, 1).at(index)));
  if (has_bit(options.shrink_axis_mask, index)) {
    return {static_cast<int>(first), 1, first >= 0 && first < size ? 1 : 0};
  }
  std::int64_t end =
      bounded(saturate<int>(g.input_of(n, 2).at(index)) + (options.end_is_offset ? first : 0));
  if (has_bit(options.end_mask, index)) end = step > 0 ? size : -1;
  const std::int64_t count = (end - first + step + (step > 0 ? -1 : 1)) / step;
  return {static_cast<int>(first), static_cast<int>(step),
          static_cast<int>(std::max<std::int64_t>(count, 0))};
}

constexpr result<resolved_slice> resolve_strided(const graph& g, const node& n) {
  const shape& input = g.input_of(n).shape;
  const attributes& options = n.attributes;
  const int entries = saturate<int>(g.input_of(n, 1).shape.elements());
  if (g.input_of(n, 2).shape.elements() != entries ||
      g.input_of(n, 3).shape.elements() != entries || entries > 2 * shape::max_rank) {
    return fail("its starts, ends and steps differ in number, or are too many");
  }

  resolved_slice slice;
  vector<int> sizes;
  const auto keep_whole_until = [&](int axis) {
    while (slice.axes.count() < axis) {
      slice.axes.push_back({0, 1, sizes.push_back(input[slice.axes.count()])});
    }
  };
  for (int index = 0; index < entries; ++index) {
    if (has_bit(options.ellipsis_mask, index)) {
      int later = 0;
      for (int i = index + 1; i < entries; ++i) later += has_bit(options.new_axis_mask, i) ? 0 : 1;
      keep_whole_until(input.rank() - later);
    } else if (has_bit(options.new_axis_mask, index)) {
      sizes.push_back(1);
    } else if (slice.axes.count() == input.rank() || g.input_of(n, 3).at(index) == 0) {
      return fail("entry ", index, " has a step of 0, or no axis to apply to");
    } else {
      const slice_axis steps = resolve_steps(g, n, index, input[slice.axes.count()]);
      slice.axes.push_back(steps);
      if (!has_bit(options.shrink_axis_mask, index)) {
        sizes.push_back(steps.count);
      } else if (steps.count == 0) {
        return fail("entry ", index, " picks an index outside its axis");
      }
    }
  }
  keep_whole_until(input.rank());
  if (sizes.count() > shape::max_rank) return fail("its result has too many axes");
  for (const int size : sizes) slice.shape.push_back(size);
  return slice;
}

}  // namespace detail

/// What a SLICE or STRIDED_SLICE takes, given that all operands but the first are constants.
constexpr result<resolved_slice> resolve_slice(const graph& g, const node& n) {
  if (n.is<op::strided_slice>()) return detail::resolve_strided(g, n);
  return detail::resolve_box(g.input_of(n).shape, g.input_of(n, 1), g.input_of(n, 2));
}

/// The index that MIRROR_PAD reads for `position`, which may lie up to one length outside `size`.
constexpr int mirrored(int position, int size, mirror_mode mode) {
  const int edge = mode == mirror_mode::symmetric ? 1 : 0;
  if (position < 0) return -position - edge;
  return position < size ? position : size - 2 + edge - (position - size);
}

}  // namespace carina::reference
