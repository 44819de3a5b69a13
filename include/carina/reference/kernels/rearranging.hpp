#pragma once

#include <cstdint>

#include "carina/core/fixed_point.hpp"
#include "carina/graph/axes.hpp"
#include "carina/reference/kernel.hpp"
#include "carina/reference/kernels/shapes.hpp"
#include "carina/reference/layout.hpp"
#include "carina/reference/parameters/slices.hpp"

/// Operators that treat each axis on its own: slices, pads, permutations and repetition.
namespace carina::reference::detail {

/// Fills the output from the input, where `source(axis, i)` is the index that index `i` reads.
constexpr void gather_by_axis(execution& e, const shape& sizes, auto source) {
  layout sources;
  for (int axis = 0; axis < sizes.rank(); ++axis) {
    const std::int64_t stride = stride_of(e.in().shape, axis);
    sources.axis(sizes[axis], [&](int i) { return source(axis, i) * stride; });
  }
  sources.gather(e.in(), e.outputs[0]);
}

constexpr bool inspect_slice(inspection& c) {
  const int last = c.n.inputs.count() - 1;
  if (!c.keeps_type() || !c.has_indices(1) || !c.has_indices(2) || !c.has_indices(last))
    return false;
  if (!c.knows({1, 2, last})) return true;
  const result<resolved_slice> slice = resolve_slice(c.g, c.n);
  return c.require(static_cast<bool>(slice), slice.error().why) &&
         c.yields_as_many_as(slice->shape);
}

constexpr void run_slice(execution& e) {
  const vector<slice_axis> axes = resolve_slice(e.g, e.n)->axes;
  shape sizes;
  for (const slice_axis& axis : axes) sizes.push_back(axis.count);
  gather_by_axis(e, sizes, [&](int axis, int i) { return axes[axis].first + i * axes[axis].step; });
}

constexpr kernel kernel_for(one_of<op::slice, op::strided_slice> auto /*type*/) {
  return {inspect_slice, run_slice};
}

/// The amounts before and after an axis, from an operand with a pair for each.
struct margins {
  std::int64_t before;
  std::int64_t after;

  constexpr margins(const tensor& pairs, std::int64_t axis)
      : before{saturate<int>(pairs.at(2 * axis))}, after{saturate<int>(pairs.at(2 * axis + 1))} {}
};

constexpr bool inspect_pad(inspection& c) {
  return inspect_movement(c) && (!c.n.is<op::padv2>() || (c.keeps_type(2) && c.has_size(2, 1)));
}

constexpr void fill_with_zero_point(execution& e) {
  const std::int32_t zero_point = is_quantised(e.out()) ? e.out().zero_point() : 0;
  if (zero_point != 0) e.generate([&](std::int64_t) { return zero_point; });
}

constexpr void run_pad(execution& e) {
  if (e.n.is<op::padv2>()) {
    fill_with(e.in(2), e.outputs[0]);
  } else {
    fill_with_zero_point(e);
  }
  layout places;
  for (int axis = 0; axis < e.in().shape.rank(); ++axis) {
    places.steps(e.in().shape[axis], stride_of(e.out().shape, axis), margins{e.in(1), axis}.before);
  }
  places.scatter(e.in(), e.outputs[0]);
}

constexpr kernel kernel_for(one_of<op::pad, op::padv2> auto /*type*/) {
  return {inspect_pad, run_pad};
}

constexpr void run_mirror_pad(execution& e) {
  gather_by_axis(e, e.out().shape, [&](int axis, int i) {
    const auto position = static_cast<int>(i - margins{e.in(1), axis}.before);
    return mirrored(position, e.in().shape[axis], e.n.attributes.mirror_mode);
  });
}

constexpr kernel kernel_for(op::mirror_pad /*type*/) { return {inspect_movement, run_mirror_pad}; }

constexpr void run_transpose(execution& e) {
  const shape& input = e.in().shape;
  layout sources;
  for (int i = 0; i < input.rank(); ++i) {
    sources.steps(e.out().shape[i], stride_of(input, resolve_axis(e.in(1).at(i), input.rank())));
  }
  sources.gather(e.in(), e.outputs[0]);
}

constexpr kernel kernel_for(op::transpose /*type*/) { return {inspect_movement, run_transpose}; }

constexpr void run_reverse(execution& e) {
  const shape& input = e.in().shape;
  const int mask = axis_mask(e.in(1), input.rank());
  gather_by_axis(e, input,
                 [&](int axis, int i) { return has_bit(mask, axis) ? input[axis] - 1 - i : i; });
}

constexpr kernel kernel_for(op::reverse_v2 /*type*/) { return {inspect_movement, run_reverse}; }

constexpr void run_tile(execution& e) {
  gather_by_axis(e, e.out().shape, [&](int axis, int i) { return i % e.in().shape[axis]; });
}

constexpr kernel kernel_for(op::tile /*type*/) { return {inspect_movement, run_tile}; }

constexpr bool inspect_broadcast_to(inspection& c) {
  if (!c.keeps_type() || !holds_shape(c, 1)) return false;
  const shape whole = c.knows({1}) ? shape_from(c.in(1)) : c.out().shape;
  return c.require(broadcast(c.in().shape, whole) == whole, c.in().shape, " does not broadcast to ",
                   whole) &&
         c.yields(whole);
}

constexpr kernel kernel_for(op::broadcast_to /*type*/) {
  return {inspect_broadcast_to, [](execution& e) {
            layout::broadcasting(e.in().shape, e.out().shape).gather(e.in(), e.outputs[0]);
          }};
}

}  // namespace carina::reference::detail
