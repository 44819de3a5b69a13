#pragma once

#include <cstdint>

#include "carina/core/fixed_point.hpp"
#include "carina/graph/axes.hpp"
#include "carina/graph/graph.hpp"
#include "carina/graph/operands.hpp"
#include "carina/rewrite/editor.hpp"
#include "carina/rewrite/permutation.hpp"

/// How to make a node compute the same on tensors whose axes are in another order.
namespace carina::rewrite {

constexpr bool is_reduction(const node& n) {
  return n.is<op::mean, op::sum, op::reduce_max, op::reduce_min, op::reduce_any, op::reduce_all>();
}

/// True when the operand holds values, as opposed to axes, sizes or a table.
constexpr bool is_data(const node& n, int operand) {
  if (n.info().family == family::pointwise || n.is<op::concatenation>()) return true;
  return operand == data_operand(n);
}

/// The shape of an output before a reduction drops any axes.
constexpr shape full_shape(const graph& g, const node& n, int output) {
  if (!is_reduction(n)) return g.output_of(n, output).shape;
  return reduced_shape(g.input_of(n).shape, g.input_of(n, 1), true);
}

constexpr bool treats_axes_alike(const graph& g, const node& n) {
  const attributes& a = n.attributes;
  if (varies_by_channel(n)) return false;
  if (n.is<op::strided_slice>()) {
    return (a.ellipsis_mask | a.new_axis_mask | a.shrink_axis_mask) == 0 &&
           g.input_of(n, 1).shape.elements() == g.input_of(n).shape.rank();
  }
  if (n.is<op::select>()) return g.input_of(n).shape == g.output_of(n).shape;
  return n.info().family == family::pointwise || is_reduction(n) ||
         n.is<op::lookup, op::concatenation, op::split, op::split_v, op::slice, op::pad, op::padv2,
              op::mirror_pad, op::tile, op::reverse_v2>();
}

/// True when `reorder_axes` applies, and the node's tensors are narrow enough to transpose cheaply.
constexpr bool can_reorder_axes(const graph& g, const node& n) {
  if (!treats_axes_alike(g, n) || !is_rewritable(g, n) || size_of(g.output_of(n).type) > 2) {
    return false;
  }
  if (is_reduction(n) && !has_constant_parameters(g, n)) return false;
  const int rank = full_shape(g, n, 0).rank();
  for (int i = 0; i < n.inputs.count(); ++i) {
    const tensor& t = g.input_of(n, i);
    const bool suits = is_data(n, i)
                           ? size_of(t.type) <= 2 && !t.quantisation.per_channel() &&
                                 t.shape.elements() > 0 && (t.shape.rank() == rank || t.constant())
                           : t.constant();
    if (!suits) return false;
  }
  return rank > 1 && (!n.is<op::slice, op::strided_slice>() || g.input_of(n).shape.rank() == rank);
}

namespace detail {

/// Reorders an operand that has the same number of entries for each axis.
constexpr void reorder_entries(graph& g, int& operand, const shape& order) {
  const tensor& entries = g.tensors[operand];
  const std::int64_t each = entries.shape.elements() / order.rank();
  vector<int> moved;
  for (const int axis : order) {
    for (int i = 0; i < each; ++i) moved.push_back(saturate<int>(entries.at(axis * each + i)));
  }
  operand = add_integers(g, entries.shape, moved);
}

/// Renumbers an operand that lists axes.
constexpr void renumber_axes(graph& g, int& operand, const shape& order) {
  const tensor& axes = g.tensors[operand];
  vector<int> renumbered;
  for (int i = 0; i < axes.shape.elements(); ++i) {
    renumbered.push_back(inverse(order)[resolve_axis(axes.at(i), order.rank())]);
  }
  operand = add_integers(g, axes.shape, renumbered);
}

constexpr int reordered_bits(int mask, const shape& order) {
  int moved = 0;
  for (int axis = 0; axis < order.rank(); ++axis) {
    if (has_bit(mask, order[axis])) moved |= 1 << axis;
  }
  return moved;
}

}  // namespace detail

/// Adapts the node's parameters to data transposed by `order`. A reduction then keeps its axes.
constexpr void reorder_axes(graph& g, node& n, const shape& order) {
  attributes& options = n.attributes;
  const attributes before = options;
  if (n.is<op::concatenation>()) {
    options.axis = inverse(order)[resolve_axis(options.axis, order.rank())];
  } else if (n.is<op::split, op::split_v>()) {
    detail::renumber_axes(g, n.inputs[axis_operand(n)], order);
  } else if (is_reduction(n) || n.is<op::reverse_v2>()) {
    detail::renumber_axes(g, n.inputs[1], order);
    options.keep_dims = is_reduction(n);
  } else if (n.is<op::pad, op::padv2, op::mirror_pad, op::tile>()) {
    detail::reorder_entries(g, n.inputs[1], order);
  } else if (n.is<op::slice, op::strided_slice>()) {
    for (int i = 1; i < n.inputs.count(); ++i) detail::reorder_entries(g, n.inputs[i], order);
    options.begin_mask = detail::reordered_bits(options.begin_mask, order);
    options.end_mask = detail::reordered_bits(options.end_mask, order);
  }
  if (options != before) n.source = none;
}

}  // namespace carina::rewrite
