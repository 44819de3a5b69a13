#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "carina/graph/axes.hpp"
#include "carina/rewrite/tosa/patterns.hpp"

/// Fusions into the layers that make sums.
namespace carina::rewrite::tosa {

/// A second reader would mean a second copy of the weights, so the sums are then stored. Those of
/// 48 bits cannot be.
constexpr bool fuse_into_layer(editor& edit, const node& rescale) {
  const int sums = rescale.inputs[0];
  const node* const layer =
      edit.producer<op::conv_2d, op::depthwise_conv_2d, op::transpose_conv, op::fully_connected,
                    op::batch_matmul, op::interpolate>(sums);
  const bool wide = edit.g.tensors[sums].type == element_type::int64;
  if (layer == nullptr || is_narrow(edit.g.tensors[sums]) || (!wide && !edit.has_one_use(sums)))
    return false;
  if (layer->factors != vector{unit_multiplier} ||
      (layer->is<op::batch_matmul, op::interpolate>() && rescale.factors.size() > 1)) {
    return false;
  }
  node fused = *layer;
  fused.factors = rescale.factors;
  if (wide && !layer->is<op::interpolate>()) {
    // `rescale_wide` takes the upper half of a multiplier.
    for (quantised_multiplier& f : fused.factors) f = {f.value << 16, f.shift - 16};
  }
  return replace_rescale(edit, rescale, std::move(fused));
}

/// Sums over some axes of widened values are a MEAN with a stated factor.
constexpr bool fuse_into_sum(editor& edit, const node& rescale) {
  const matcher m{edit};
  int source = rescale.inputs[0];
  int mask = 0;
  for (int count = 0; count < shape::max_rank; ++count) {
    const node* const sum = m.maker<op::plain_sum>(source);
    if (sum == nullptr) break;
    mask |= axis_mask(edit.g.input_of(*sum, 1), edit.g.input_of(*sum).shape.rank());
    source = sum->inputs[0];
  }
  const centred_values terms = values_behind(edit, source);
  if (mask == 0 || !terms || edit.g.tensors[terms.tensor].type != edit.g.output_of(rescale).type)
    return false;
  shape axes;
  for (int axis = 0; axis < terms.shape.rank(); ++axis) {
    if (has_bit(mask, axis)) axes.push_back(axis);
  }
  return replace_rescale(edit, rescale,
                         {.kind = kind_of<op::mean>,
                          .inputs = {terms.view(edit), add_integers(edit.g, {axes.rank()}, axes)},
                          .attributes = {.keep_dims = true},
                          .factors = rescale.factors});
}

/// A CLAMP becomes the last step of the node before it.
constexpr bool fuse_clamp(editor& edit, const node& clamp) {
  graph& g = edit.g;
  const int from = clamp.inputs[0];
  const value_range whole = range_of(g.tensors[from].type);
  if (!has_unit_factor(clamp) || g.output_of(clamp).type != g.tensors[from].type ||
      clamp.attributes.input_zero_point != clamp.attributes.output_zero_point) {
    return false;
  }
  const value_range range{whole.clamp(clamp.attributes.clamp.min),
                          whole.clamp(clamp.attributes.clamp.max)};
  if (range != whole) {
    const node* const before =
        edit.producer<op::conv_2d, op::depthwise_conv_2d, op::transpose_conv, op::fully_connected,
                      op::batch_matmul, op::interpolate, op::average_pool_2d, op::max_pool_2d,
                      op::add, op::sub, op::mul, op::mean, op::rescale>(from);
    if (before == nullptr || !edit.has_one_use(from)) return false;
    value_range& own = g.nodes[before - g.nodes.data()].attributes.clamp;
    own = {range.clamp(own.min), range.clamp(own.max)};
  }
  g.tensors[clamp.outputs[0]].quantisation = g.tensors[from].quantisation;
  edit.forward(from, clamp.outputs[0]);
  return true;
}

/// TOSA's windows must cover their input, so converters first cut off what they would leave unread.
constexpr void absorb_crop(editor& edit, node& layer) {
  graph& g = edit.g;
  const int cropped = edit.before_reshape(layer.inputs[0]);
  const node* const slice = edit.producer<op::slice>(cropped);
  if (slice == nullptr || !has_constant_parameters(g, *slice)) return;
  const shape part = g.input_of(layer).shape;
  const shape whole = g.input_of(*slice).shape;
  size_2d& after = layer.attributes.pad_after;
  const auto is_zero = [](char byte) { return byte == 0; };
  if (g.tensors[cropped].shape != part ||
      !std::ranges::all_of(g.input_of(*slice, 1).data, is_zero) || whole[0] != part[0] ||
      whole[3] != part[3] || (whole[1] > part[1] && after.h > 0) ||
      (whole[2] > part[2] && after.w > 0)) {
    return;
  }
  after = {after.h + part[1] - whole[1], after.w + part[2] - whole[2]};
  layer.inputs[0] = edit.reshaped(slice->inputs[0], layer.inputs[0], whole);
}

}  // namespace carina::rewrite::tosa
