#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

#include "carina/graph/graph.hpp"

namespace carina::tflite {

/// The member of TFLite's union of options that an operator uses; 0 if it needs none.
constexpr std::uint8_t options_type_of(int kind) {
  switch (kind) {
    case kind_of<op::conv_2d>: return 1;
    case kind_of<op::depthwise_conv_2d>: return 2;
    case kind_of<op::average_pool_2d>:
    case kind_of<op::max_pool_2d>: return 5;
    case kind_of<op::svdf>: return 6;
    case kind_of<op::fully_connected>: return 8;
    case kind_of<op::softmax>: return 9;
    case kind_of<op::concatenation>: return 10;
    case kind_of<op::add>: return 11;
    case kind_of<op::l2_normalization>: return 12;
    case kind_of<op::resize_bilinear>: return 15;
    case kind_of<op::reshape>: return 17;
    case kind_of<op::space_to_depth>: return 19;
    case kind_of<op::mul>: return 21;
    case kind_of<op::gather>: return 23;
    case kind_of<op::sub>: return 28;
    case kind_of<op::div>: return 29;
    case kind_of<op::squeeze>: return 30;
    case kind_of<op::strided_slice>: return 32;
    case kind_of<op::split>: return 35;
    case kind_of<op::arg_max>: return 40;
    case kind_of<op::transpose_conv>: return 49;
    case kind_of<op::shape>: return 55;
    case kind_of<op::arg_min>: return 57;
    case kind_of<op::pack>: return 59;
    case kind_of<op::unpack>: return 64;
    case kind_of<op::unidirectional_sequence_lstm>: return 71;
    case kind_of<op::resize_nearest_neighbor>: return 74;
    case kind_of<op::leaky_relu>: return 75;
    case kind_of<op::mirror_pad>: return 77;
    case kind_of<op::split_v>: return 79;
    case kind_of<op::depth_to_space>: return 94;
    case kind_of<op::batch_matmul>: return 101;
    case kind_of<op::call_once>: return 103;
    case kind_of<op::var_handle>: return 111;
    case kind_of<op::gelu>: return 116;
    default: return operator_table[kind].family == family::reduction ? 27 : 0;
  }
}

/// Stands in the slot of an option that is not an attribute: one that the operands determine, that
/// only float kernels use, or that is deprecated.
struct unmapped {};

/// An option whose default in the schema is 1 or true; all the others default to zero.
template <class T>
struct default_one {
  T& value;
};
template <class T>
default_one(T&) -> default_one<T>;

/// Calls `slots` with the members of `a` that make up an operator's options table, in slot order.
/// The reader assigns to them and the writer stores them.
template <class Attributes>
  requires std::same_as<std::remove_const_t<Attributes>, attributes>
constexpr void map_options(int kind, Attributes& a, auto slots) {
  const unmapped skip;
  switch (options_type_of(kind)) {
    case options_type_of(kind_of<op::conv_2d>):
      return slots(a.padding, a.stride.w, a.stride.h, a.activation, default_one{a.dilation.w},
                   default_one{a.dilation.h}, a.bias_type);
    case options_type_of(kind_of<op::depthwise_conv_2d>):
      return slots(a.padding, a.stride.w, a.stride.h, skip, a.activation, default_one{a.dilation.w},
                   default_one{a.dilation.h});
    case options_type_of(kind_of<op::transpose_conv>):
      return slots(a.padding, a.stride.w, a.stride.h, a.activation, a.bias_type);
    case options_type_of(kind_of<op::max_pool_2d>):
      return slots(a.padding, a.stride.w, a.stride.h, a.window.w, a.window.h, a.activation);
    case options_type_of(kind_of<op::fully_connected>):
      return slots(a.activation, a.shuffled_weights, a.keep_dims, skip, a.bias_type);
    case options_type_of(kind_of<op::batch_matmul>): return slots(a.adjoint_lhs, a.adjoint_rhs);
    case options_type_of(kind_of<op::svdf>): return slots(a.rank, a.activation);
    case options_type_of(kind_of<op::unidirectional_sequence_lstm>):
      return slots(a.activation, a.cell_clip, a.projection_clip, a.time_major);
    case options_type_of(kind_of<op::add>):
    case options_type_of(kind_of<op::sub>):
      return slots(a.activation, default_one{a.power_of_two_scale});
    case options_type_of(kind_of<op::mul>):
    case options_type_of(kind_of<op::div>):
    case options_type_of(kind_of<op::l2_normalization>): return slots(a.activation);
    case options_type_of(kind_of<op::softmax>): return slots(a.beta);
    case options_type_of(kind_of<op::leaky_relu>): return slots(a.alpha);
    case options_type_of(kind_of<op::gelu>): return slots(a.approximate);
    case options_type_of(kind_of<op::mean>): return slots(a.keep_dims);
    case options_type_of(kind_of<op::resize_bilinear>):
      return slots(skip, skip, a.align_corners, a.half_pixel_centers);
    case options_type_of(kind_of<op::resize_nearest_neighbor>):
      return slots(a.align_corners, a.half_pixel_centers);
    case options_type_of(kind_of<op::concatenation>): return slots(a.axis, a.activation);
    case options_type_of(kind_of<op::pack>):
    case options_type_of(kind_of<op::unpack>): return slots(skip, a.axis);
    case options_type_of(kind_of<op::gather>): return slots(a.axis, a.batch_dims);
    case options_type_of(kind_of<op::space_to_depth>):
    case options_type_of(kind_of<op::depth_to_space>): return slots(a.block_size);
    case options_type_of(kind_of<op::strided_slice>):
      return slots(a.begin_mask, a.end_mask, a.ellipsis_mask, a.new_axis_mask, a.shrink_axis_mask,
                   a.end_is_offset);
    case options_type_of(kind_of<op::mirror_pad>): return slots(a.mirror_mode);
    case options_type_of(kind_of<op::call_once>): return slots(a.subgraph);
    case options_type_of(kind_of<op::var_handle>): return slots(a.container, a.shared_name);
    default: return slots();
  }
}

}  // namespace carina::tflite
