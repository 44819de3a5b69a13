#pragma once

#include <algorithm>
#include <utility>

#include "carina/core/status.hpp"
#include "carina/graph/graph.hpp"
#include "carina/pipeline/pipeline.hpp"
#include "carina/rewrite/editor.hpp"
#include "carina/rewrite/permutation.hpp"
#include "carina/rewrite/properties.hpp"
#include "carina/rewrite/remove_dead_nodes.hpp"
#include "carina/rewrite/tosa/arithmetic.hpp"
#include "carina/rewrite/tosa/layers.hpp"
#include "carina/rewrite/tosa/softmax.hpp"

namespace carina {
namespace rewrite::tosa {

constexpr bool fuse_rescale(editor& edit, const node& rescale, int depth = 0);

/// Makes one RESCALE of a widening and a narrowing one, if either has a factor of one.
constexpr bool join_rescales(editor& edit, const node& second, int depth) {
  const node* const first = matcher{edit}.widening(second.inputs[0]);
  if (first == nullptr || !is_narrow(edit.g.input_of(*first)) ||
      !(has_unit_factor(*first) || has_unit_factor(second)))
    return false;
  node joined = second;
  joined.inputs = first->inputs;
  joined.attributes.input_zero_point = first->attributes.input_zero_point;
  if (has_unit_factor(second)) {
    joined.factors = first->factors;
    joined.attributes.rounds_once = first->attributes.rounds_once;
  }
  if (!fuse_rescale(edit, joined, depth)) edit.emit(std::move(joined));
  return true;
}

/// A RESCALE keeps the order of values, so it can come before a MAXIMUM or a MINIMUM. That pays if
/// it then joins the RESCALEs that widen both operands.
constexpr bool gains_by_hoisting(editor& edit, const node& rescale, const node& extreme) {
  return !varies_by_channel(rescale) && std::ranges::all_of(extreme.inputs, [&](int operand) {
    const node* const widen = matcher{edit}.widening(edit.before_reshape(operand));
    return widen != nullptr && is_narrow(edit.g.input_of(*widen)) &&
           (has_unit_factor(rescale) || has_unit_factor(*widen));
  });
}

/// Narrows values before they are moved rather than after, where the RESCALE may meet their maker.
constexpr bool hoist_rescale(editor& edit, const node& rescale, int depth) {
  constexpr int deepest = 4;
  graph& g = edit.g;
  const node* const found =
      edit.producer<op::reshape, op::transpose, op::concatenation, op::maximum, op::minimum>(
          rescale.inputs[0]);
  if (found == nullptr || depth == deepest || !edit.has_one_use(rescale.inputs[0])) return false;
  node mover = *found;
  const bool chooses = mover.is<op::maximum, op::minimum>();
  if (chooses && !gains_by_hoisting(edit, rescale, mover)) return false;
  const bool joins = mover.is<op::concatenation>();
  const int last = g.output_of(mover).shape.rank() - 1;
  const bool keeps_channels =
      mover.is<op::transpose>()
          ? last < 0 || order_of(g, mover)[last] == last
          : joins || g.input_of(mover).shape.from_back(0) == g.output_of(mover).shape.from_back(0);
  if (varies_by_channel(rescale) && !keeps_channels) return false;

  const bool splits_channels = varies_by_channel(rescale) && joins && mover.attributes.axis == last;
  const quantised_multiplier* factors = rescale.factors.data();
  for (int i = 0; i < (joins || chooses ? mover.inputs.count() : 1); ++i) {
    const shape size = g.input_of(mover, i).shape;
    node part{rescale.kind,
              {mover.inputs[i]},
              {add_like(g, rescale.outputs[0], size)},
              rescale.attributes};
    const std::ptrdiff_t count = splits_channels ? size.from_back(0) : rescale.factors.size();
    part.factors.append(factors, factors + count);
    if (splits_channels) factors += count;
    const int narrowed = part.outputs[0];
    if (!fuse_rescale(edit, part, depth + 1)) edit.emit(std::move(part));
    mover.inputs[i] = edit.stand_in(narrowed);
  }
  mover.outputs = rescale.outputs;
  edit.emit(std::move(mover));
  return true;
}

constexpr bool fuse_rescale(editor& edit, const node& rescale, int depth) {
  if (fuse_clamp(edit, rescale)) return true;
  const bool narrows = is_narrow(edit.g.output_of(rescale));
  if (!narrows && edit.g.output_of(rescale).type != element_type::int32) return false;
  if (size_of(edit.g.input_of(rescale).type) < 4) return false;
  if (fuse_into_layer(edit, rescale)) return true;
  if (!narrows) return false;
  if (!varies_by_channel(rescale) &&
      (fuse_addition(edit, rescale) || fuse_product(edit, rescale) ||
       fuse_squared_difference(edit, rescale) || fuse_into_sum(edit, rescale) ||
       softmax_fusion{edit}.fuse(rescale))) {
    return true;
  }
  return join_rescales(edit, rescale, depth) || hoist_rescale(edit, rescale, depth);
}

/// TOSA gives a zero point to each use of a tensor, and the graph to the tensor, so each use reads
/// through a RESHAPE. Where the uses agree, the tensor takes their zero point and the RESHAPEs go.
constexpr void settle_zero_points(graph& g) {
  // A RESCALE does not need this, but a table that it becomes is best centred on its zero point.
  const auto adopt = [](tensor& t, std::int32_t zero_point) {
    if (size_of(t.type) == 1 && !t.quantisation.present() && zero_point != 0)
      t.quantisation = zero_at(zero_point);
  };
  editor edit{g};
  edit.sweep([&](const node& n) {
    if (n.is<op::rescale>()) {
      adopt(g.tensors[n.inputs[0]], n.attributes.input_zero_point);
      adopt(g.tensors[n.outputs[0]], n.attributes.output_zero_point);
    }
    const family kind = n.info().family;
    if (kind != family::reshape && kind != family::movement &&
        !n.is<op::max_pool_2d, op::reduce_max>())
      return false;
    tensor& from = g.tensors[n.inputs[0]];
    tensor& to = g.tensors[n.outputs[0]];
    if (!to.quantisation.present()) to.quantisation = from.quantisation;
    if (kind != family::reshape || from.shape != to.shape) return false;
    if (!from.quantisation.present()) from.quantisation = to.quantisation;
    edit.forward(n.inputs[0], n.outputs[0]);
    return true;
  });
}

}  // namespace rewrite::tosa

/// Turns TOSA's int32 steps and their RESCALEs back into quantised operators with stated factors,
/// so that a network costs the same from TOSA as from TFLite. What it leaves can still be lowered.
///
/// It comes before constants are folded, which would widen those that a RESCALE reads.
struct fuse_rescales {
  using needs = properties<>;
  using provides = properties<>;
  using invalidates = properties<no_dead_nodes>;

  static constexpr status run(graph& g) {
    using namespace rewrite::tosa;
    if (g.cpu_fallback) return {};
    for (const node& n : g.nodes) {
      if (const reference::verdict sound = reference::check(g, n); !sound)
        return reference::failure_of(g, n, sound.why);
    }
    rewrite::editor edit{g};
    edit.sweep([&](node& n) {
      if (n.is<op::conv_2d, op::depthwise_conv_2d, op::average_pool_2d, op::max_pool_2d>())
        absorb_crop(edit, n);
      restate_as_rescale(edit, n);
      if (n.is<op::select_v2>()) return fuse_prelu(edit, n);
      return n.is<op::rescale>() && fuse_rescale(edit, n);
    });
    status outcome = remove_dead_nodes::run(g);
    settle_zero_points(g);
    return outcome;
  }
};

}  // namespace carina
