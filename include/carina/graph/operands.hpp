#pragma once

#include "carina/graph/axes.hpp"
#include "carina/graph/graph.hpp"

// Which of a node's inputs plays which part, where that differs between operators.
namespace carina {

/// The input whose elements an operator computes with or moves. Joins and pointwise operators may
/// have more.
constexpr int data_operand(const node& n) {
  if (n.is<op::transpose_conv>()) return 2;
  return n.is<op::split, op::select, op::select_v2, op::scatter_nd, op::fill>() ? 1 : 0;
}

/// True for the layers whose input 1 has weights for each output channel.
constexpr bool has_filter(const node& n) {
  return n.is<op::conv_2d, op::depthwise_conv_2d, op::transpose_conv, op::fully_connected>();
}

/// The axis of such weights that counts the output channels.
constexpr int filter_output_axis(const node& n) { return n.is<op::depthwise_conv_2d>() ? 3 : 0; }

/// The input that holds such a layer's bias, if it has one.
constexpr int bias_operand(const node& n) { return n.is<op::transpose_conv>() ? 3 : 2; }

/// The input that holds the axis of a SPLIT or a SPLIT_V.
constexpr int axis_operand(const node& n) { return n.is<op::split>() ? 0 : 2; }

/// The axis along which a SPLIT, SPLIT_V or UNPACK parts its data. It must be known.
constexpr int parted_axis(const graph& g, const node& n) {
  const int rank = g.input_of(n, data_operand(n)).shape.rank();
  return resolve_axis(n.is<op::unpack>() ? n.attributes.axis : g.input_of(n, axis_operand(n)).at(0),
                      rank);
}

}  // namespace carina
