#pragma once

#include <cstdint>
#include <string_view>

#include "carina/graph/axes.hpp"
#include "carina/graph/operands.hpp"
#include "carina/npu/lower/lowering.hpp"
#include "carina/npu/lower/movement/move.hpp"
#include "carina/reference/parameters/slices.hpp"

namespace carina::npu {

template <one_of<op::slice, op::strided_slice> Op>
struct lowering<Op> {
  static constexpr std::string_view method = "A strided copy; any steps, forwards or backwards.";
  static constexpr constraint constraints[] = {integer_output, constant_parameters<>};

  static constexpr void lower(context& c) {
    const result<reference::resolved_slice> box = reference::resolve_slice(c.graph(), c.node());

    array part = c.input();
    for (int axis = 0; axis < part.rank(); ++axis) {
      const reference::slice_axis& along = box->axes[axis];
      part = part.slice(axis, along.first, along.count, along.step);
    }
    move_to_output(c, part);
  }
};

template <>
struct lowering<op::reverse_v2> {
  static constexpr std::string_view method =
      "A copy with negative strides, or a one-hot convolution for channels.";
  static constexpr constraint constraints[] = {integer_output, constant_parameters<>};

  static constexpr void lower(context& c) {
    array source = c.input();
    const int mask = axis_mask(c.input_tensor(1), source.rank());
    for (int axis = 0; axis < source.rank(); ++axis) {
      if (has_bit(mask, axis)) source = source.reversed(axis);
    }
    move_to_output(c, source);
  }
};

template <one_of<op::split, op::split_v, op::unpack> Op>
struct lowering<Op> {
  static constexpr int data = std::same_as<Op, op::split> ? 1 : 0;
  static constexpr std::string_view method = "A copy for each output, unless a view will do.";
  static constexpr constraint constraints[] = {integer_output, constant_parameters<data>};

  static constexpr void lower(context& c) {
    constexpr bool unpacks = std::same_as<Op, op::unpack>;
    const array whole = c.input(data);
    const int axis = parted_axis(c.graph(), c.node());
    if (c.node().outputs.size() == 1) return move_to_output(c, whole);
    int first = 0;
    for (int index = 0; index < c.node().outputs.count(); ++index) {
      const int count = unpacks ? 1 : c.output_tensor(index).shape[axis];
      const array part = whole.slice(axis, first, count);
      move(c, c.output(index).reshaped(part.shape), part);
      first += count;
    }
  }
};

}  // namespace carina::npu
