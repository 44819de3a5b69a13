#pragma once

#include <cstdint>
#include <string_view>

#include "carina/npu/lower/lowering.hpp"
#include "carina/npu/lower/movement/move.hpp"
#include "carina/npu/lower/movement/pad.hpp"
#include "carina/reference/evaluate.hpp"
#include "carina/rewrite/permutation.hpp"

namespace carina::npu {

namespace detail {

/// Gives `a` another shape with its elements in the same order, if strides can express that.
constexpr bool try_reshaping(array& a, const shape& size) {
  array runs = a;
  array twin = a;
  merge_axes(runs, twin);
  array reshaped = a.reshaped(size);
  int run = runs.rank() - 1;
  int taken = 1;
  for (int axis = size.rank() - 1; axis >= 0; --axis) {
    if (size[axis] == 1) continue;
    if (runs.shape[run] / taken % size[axis] != 0) return false;
    reshaped.strides[axis] = runs.strides[run] * taken;
    taken *= size[axis];
    if (taken == runs.shape[run]) {
      --run;
      taken = 1;
    }
  }
  a = reshaped;
  return true;
}

/// A tensor as a view of whatever it was transposed and reshaped from, so that those steps merge
/// with its reader's. Their own copies are then dead.
constexpr array traced(const context& c, int tensor_index, int steps = 4) {
  const array whole = c.contents(tensor_index);
  const node* const maker = c.producer(tensor_index);
  if (steps == 0 || maker == nullptr || c.links().sole_reader(tensor_index) == none) return whole;
  const bool transposes = maker->is<op::transpose>() && c.graph().input_of(*maker, 1).constant();
  if ((!transposes && maker->info().family != family::reshape) ||
      !reference::check(c.graph(), *maker))
    return whole;
  array source = traced(c, maker->inputs[0], steps - 1);
  if (c.storage(source).variable) return whole;
  if (transposes) source = source.permuted(rewrite::order_of(c.graph(), *maker));
  return try_reshaping(source, whole.shape) ? source : whole;
}

}  // namespace detail

template <>
struct lowering<op::transpose> {
  static constexpr std::string_view method =
      "A strided copy, or a one-hot convolution where channels move. Consecutive ones merge.";
  static constexpr constraint constraints[] = {integer_output, constant_parameters<>};

  static constexpr void lower(context& c) {
    const shape order = rewrite::order_of(c.graph(), c.node());
    move_to_output(c, detail::traced(c, c.node().inputs[0]).permuted(order));
  }
};

template <one_of<op::tile, op::broadcast_to> Op>
struct lowering<Op> {
  static constexpr std::string_view method =
      "A copy with zero strides, unless the reader can broadcast.";
  static constexpr constraint constraints[] = {integer_output, constant_parameters<>};

  static constexpr void lower(context& c) {
    const shape& size = c.output_tensor().shape;
    array source = c.input().reshaped(c.input_tensor().shape.extended(size.rank()));
    for (int axis = size.rank() - 1; axis >= 0; --axis) {
      const int times = size[axis] / source.shape[axis];
      if (source.shape[axis] == 1) {
        source = source.slice(axis, 0, times, 0);
      } else if (times > 1) {
        if (source.rank() == shape::max_rank) return c.refuse("it repeats along too many axes");
        source = source.with_axis(axis, times, 0);
      }
    }
    move_to_output(c, source);
  }
};

template <one_of<op::depth_to_space, op::space_to_depth> Op>
struct lowering<Op> {
  static constexpr std::string_view method = "A strided copy for each row of a block.";
  static constexpr constraint constraints[] = {integer_output};

  static constexpr void lower(context& c) {
    constexpr bool to_space = std::same_as<Op, op::depth_to_space>;
    const array deep = to_space ? c.input() : c.output();
    const array wide = to_space ? c.output() : c.input();
    const int block = c.attributes().block_size;
    const shape& size = wide.shape;
    const shape blocks{size[0] * (size[1] / block), size[2] / block, block, block * size[3]};
    const array in_depth = deep.reshaped(blocks);
    const array in_space =
        wide.reshaped({blocks[0], block, blocks[1], blocks[3]}).permuted({0, 2, 1, 3});
    for (int row = 0; row < block; ++row) {
      const auto at_row = [row](const array& a) { return a.permuted({2, 0, 1, 3}).at(1, row); };
      c.copy(at_row(to_space ? in_space : in_depth), at_row(to_space ? in_depth : in_space));
    }
  }
};

template <one_of<op::space_to_batch_nd, op::batch_to_space_nd> Op>
struct lowering<Op> {
  static constexpr std::string_view method = "Strided copies, after padding or before cropping.";
  static constexpr constraint constraints[] = {integer_output, constant_parameters<>};

  static constexpr void lower(context& c) {
    constexpr bool to_batch = std::same_as<Op, op::space_to_batch_nd>;
    const array image = as_image(to_batch ? c.input() : c.output());
    const array batches = as_image(to_batch ? c.output() : c.input());
    const bool planar = c.input_tensor().shape.rank() == 4;
    const auto entry = [&](int input, int index) {
      return static_cast<int>(c.input_tensor(input).at(index));
    };
    const size_2d block{entry(1, 0), planar ? entry(1, 1) : 1};
    const shape origin{0, entry(2, 0), planar ? entry(2, 2) : 0, 0};
    const shape size{image.shape[0], batches.shape[1] * block.h, batches.shape[2] * block.w,
                     image.shape[3]};
    const bool has_margins = size != image.shape;
    const array whole = has_margins ? c.temporary(size, image.type, image.zero_point) : image;
    const array phases = whole.split(2, block.w).split(1, block.h).permuted({2, 4, 0, 1, 3, 5});
    if (to_batch) {
      if (has_margins) pad(c, whole, image, origin, stored_zero(c.output_tensor()));
      c.copy(batches.reshaped(phases.shape), phases);
    } else {
      c.copy(phases, batches.reshaped(phases.shape));
      if (has_margins)
        c.copy(image,
               whole.slice(1, origin[1], image.shape[1]).slice(2, origin[2], image.shape[2]));
    }
  }

 private:
  static constexpr array as_image(const array& a) {
    return a.rank() == 3 ? a.reshaped({a.shape[0], a.shape[1], 1, a.shape[2]}) : a;
  }
};

}  // namespace carina::npu
