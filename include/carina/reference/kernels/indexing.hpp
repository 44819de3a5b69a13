#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/graph/axes.hpp"
#include "carina/reference/kernel.hpp"
#include "carina/reference/kernels/binary.hpp"
#include "carina/reference/kernels/joining.hpp"
#include "carina/reference/kernels/shapes.hpp"
#include "carina/reference/layout.hpp"

/// Operators that take their places from a tensor of indices.
namespace carina::reference::detail {

/// Appends the axes of `from` between `first` and `last`, unless the result would be too long.
constexpr bool append_axes(inspection& c, shape& to, const shape& from, int first, int last) {
  if (!c.supports(to.rank() + last - first <= shape::max_rank, "so many axes")) return false;
  for (int axis = first; axis < last; ++axis) to.push_back(from[axis]);
  return true;
}

/// Checks, if they are at hand, indices that come in tuples for `count` axes from `first`.
constexpr bool indexes(inspection& c, const tensor& indices, const shape& into, int first,
                       int count) {
  for (std::int64_t i = 0; indices.constant() && i < indices.shape.elements(); ++i) {
    const std::int64_t index = indices.at(i);
    const int size = into[first + static_cast<int>(i % count)];
    if (!c.require(index >= 0 && index < size, "the index ", index, " is outside an axis of ",
                   size)) {
      return false;
    }
  }
  return true;
}

constexpr int batch_axes(const site& s) {
  const int declared = s.n.attributes.batch_dims;
  return declared < 0 ? declared + s.in(1).shape.rank() : declared;
}

constexpr bool inspect_gather(inspection& c) {
  const shape& values = c.in(0).shape;
  return c.has_indices(1) && inspect_movement(c) &&
         indexes(c, c.in(1), values, resolve_axis(c.n.attributes.axis, values.rank()), 1);
}

constexpr void run_gather(execution& e) {
  const shape& values = e.in().shape;
  const int axis = resolve_axis(e.n.attributes.axis, values.rank());
  const std::int64_t rows = values.elements(0, axis);
  const std::int64_t rows_per_batch = values.elements(batch_axes(e), axis);
  const std::int64_t picks = e.in(1).shape.elements(batch_axes(e), e.in(1).shape.rank());
  const std::int64_t length = stride_of(values, axis);
  layout sources;
  sources.axis(rows * picks, [&](int i) {
    const std::int64_t row = i / picks;
    return (row * values[axis] + e.in(1).at(row / rows_per_batch * picks + i % picks)) * length;
  });
  sources.steps(length, 1).gather(e.in(), e.outputs[0]);
}

constexpr kernel kernel_for(op::gather /*type*/) { return {inspect_gather, run_gather}; }

/// Checks tuples of indices into `whole`, and gives the shape of the slices that they pick.
constexpr bool picks_slices(inspection& c, int operand, const shape& whole, shape& picked) {
  const shape& indices = c.in(operand).shape;
  const int tuple = indices.from_back(0);
  return c.has_indices(operand) && c.has_rank(operand, 1, shape::max_rank) &&
         c.require(tuple > 0 && tuple <= whole.rank(), "tuples of ", tuple, " do not index ",
                   whole) &&
         indexes(c, c.in(operand), whole, 0, tuple) &&
         append_axes(c, picked, indices, 0, indices.rank() - 1) &&
         append_axes(c, picked, whole, tuple, whole.rank());
}

constexpr layout picked_slices(const tensor& indices, const shape& whole) {
  const int tuple = indices.shape.from_back(0);
  layout places;
  places.axis(indices.shape.elements() / tuple, [&](std::int64_t i) {
    std::int64_t offset = 0;
    for (int axis = 0; axis < tuple; ++axis) {
      offset += indices.at(i * tuple + axis) * stride_of(whole, axis);
    }
    return offset;
  });
  return places.steps(stride_of(whole, tuple - 1), 1);
}

constexpr kernel kernel_for(op::gather_nd /*type*/) {
  return {[](inspection& c) {
            shape picked;
            return c.keeps_type() && picks_slices(c, 1, c.in().shape, picked) && c.yields(picked);
          },
          [](execution& e) { picked_slices(e.in(1), e.in().shape).gather(e.in(), e.outputs[0]); }};
}

constexpr bool inspect_scatter(inspection& c) {
  if (!c.keeps_type(1) || !holds_shape(c, 2) ||
      !c.supports_types(is_number(c.out()) || c.out().type == boolean)) {
    return false;
  }
  const shape whole = c.knows({2}) ? shape_from(c.in(2)) : c.out().shape;
  shape picked;
  return picks_slices(c, 0, whole, picked) && c.has_shape(1, picked) && c.yields(whole);
}

/// Stored values are added to stored zeros, whatever the zero point.
constexpr void run_scatter(execution& e) {
  const tensor& updates = e.in(1);
  const tensor sums{.type = updates.type, .data = e.outputs[0]};
  const int combine = updates.type == boolean ? kind_of<op::maximum> : kind_of<op::add>;
  picked_slices(e.in(0), e.out().shape).for_each([&](std::int64_t index, std::int64_t place) {
    if (is_real(updates)) {
      e.put_real(place, math::add(real_at(sums, place), real_at(updates, index)));
    } else {
      e.put(place, static_cast<std::int64_t>(
                       integer_arithmetic(combine, sums.at(place), updates.at(index))));
    }
  });
}

constexpr kernel kernel_for(op::scatter_nd /*type*/) { return {inspect_scatter, run_scatter}; }

}  // namespace carina::reference::detail
