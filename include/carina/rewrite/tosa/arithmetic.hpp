#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <utility>

#include "carina/rewrite/tosa/patterns.hpp"

/// TOSA adds and multiplies only int32, so quantised arithmetic arrives as RESCALEs on either side.
/// These fusions restore the narrow operators. The RESCALEs before stay for any other readers.
namespace carina::rewrite::tosa {

/// The exponent of a factor that is a whole power of two, or `none`.
constexpr int exponent_of(quantised_multiplier f) {
  const auto value = static_cast<std::uint32_t>(f.value);
  const int exponent = std::countr_zero(value) + f.shift - 31;
  return std::has_single_bit(value) && exponent >= 0 ? exponent : none;
}

/// An operand of ADD or SUB: its values are shifted left by the headroom and then scaled.
struct summand {
  centred_values values{};
  quantised_multiplier factor{};
  std::optional<bool> rounds_once{};  ///< Empty if it makes no difference.
};

constexpr summand summand_behind(editor& edit, int tensor, element_type type, int headroom) {
  const matcher m{edit};
  const node* const last = m.widening(edit.before_reshape(tensor));
  if (last == nullptr) return {};
  const node* const first =
      edit.g.input_of(*last).type == type ? last : m.widening(last->inputs[0]);
  if (first == nullptr || edit.g.input_of(*first).type != type) return {};
  const int shifted = first == last ? 0 : exponent_of(first->factor());
  if (shifted == none) return {};

  summand found{
      {first->inputs[0], first->attributes.input_zero_point, edit.g.tensors[tensor].shape},
      last->factor()};

  // A shift would move the first of two roundings.
  if (!last->attributes.rounds_once && shifted != headroom) return {};
  found.factor.shift += shifted - headroom;
  if (found.factor.shift > 0 || found.factor.shift < -31) return {};
  const auto whole = static_cast<std::uint32_t>(found.factor.value);
  if (std::countr_zero(whole) + found.factor.shift + headroom < 31)
    found.rounds_once = last->attributes.rounds_once;
  return found;
}

/// Replaces the RESCALE by an operator of `kind` on the narrow values that `sum` adds or subtracts.
constexpr bool fuse_summands(editor& edit, const node& rescale, const node& sum, int kind,
                             int headroom) {
  const element_type type = edit.g.output_of(rescale).type;
  const summand lhs = summand_behind(edit, sum.inputs[0], type, headroom);
  const summand rhs = summand_behind(edit, sum.inputs[1], type, headroom);
  const bool once = lhs.rounds_once.value_or(rhs.rounds_once.value_or(false));
  if (!lhs.values || !rhs.values || rhs.rounds_once.value_or(once) != once) return false;
  const auto at_most_half = [](quantised_multiplier f) {
    return f.shift < 0 || f.value <= 1 << 30;
  };
  if (kind == kind_of<op::squared_difference> &&
      (once || !at_most_half(lhs.factor) || !at_most_half(rhs.factor)))
    return false;
  return replace_rescale(edit, rescale,
                         {.kind = kind,
                          .inputs = {lhs.values.view(edit), rhs.values.view(edit)},
                          .attributes = {.operands_round_once = once, .shift = headroom},
                          .factors = {lhs.factor, rhs.factor, rescale.factor()}});
}

constexpr bool fuse_addition(editor& edit, const node& rescale) {
  const node* const sum = edit.producer<op::plain_add, op::plain_sub>(rescale.inputs[0]);
  return sum != nullptr &&
         fuse_summands(edit, rescale, *sum,
                       sum->is<op::plain_add>() ? kind_of<op::add> : kind_of<op::sub>,
                       size_of(edit.g.output_of(rescale).type) == 1 ? 20 : 15);
}

constexpr bool fuse_squared_difference(editor& edit, const node& rescale) {
  constexpr int headroom = 7;
  const node* const square = edit.producer<op::plain_mul>(rescale.inputs[0]);
  if (square == nullptr || square->attributes.shift != 0 ||
      square->inputs[0] != square->inputs[1] || rescale.attributes.rounds_once || clamps(rescale) ||
      size_of(edit.g.output_of(rescale).type) != 1) {
    return false;
  }
  const node* const difference = edit.producer<op::plain_sub>(square->inputs[0]);
  return difference != nullptr &&
         fuse_summands(edit, rescale, *difference, kind_of<op::squared_difference>, headroom);
}

constexpr bool fuse_product(editor& edit, const node& rescale) {
  const graph& g = edit.g;
  const node* const product = edit.producer<op::plain_mul>(rescale.inputs[0]);
  if (product == nullptr || product->attributes.shift != 0) return false;
  const centred_values lhs = values_behind(edit, product->inputs[0]);
  const centred_values rhs = values_behind(edit, product->inputs[1]);
  if (!lhs || !rhs) return false;
  const element_type type = g.tensors[lhs.tensor].type;
  if (g.tensors[rhs.tensor].type != type ||
      (g.output_of(rescale).type != type && type != element_type::int16)) {
    return false;
  }
  return replace_rescale(edit, rescale,
                         {.kind = kind_of<op::mul>,
                          .inputs = {lhs.view(edit), rhs.view(edit)},
                          .factors = rescale.factors});
}

/// True when rounding twice, as PRELU does, gives the node's results for values of so many bits.
constexpr bool suits_prelu(const node& n, int bits) {
  const int shift = n.factor().shift;
  return n.factors.size() == 1 && !clamps(n) &&
         (!n.attributes.rounds_once || (shift >= 0 && shift + bits < 31));
}

/// A SELECT by the sign of x, between x rescaled and x times the slopes.
constexpr bool fuse_prelu(editor& edit, const node& select) {
  graph& g = edit.g;
  const matcher m{edit};
  const int compared = m.beside<op::greater_equal>(select.inputs[0], 1, 0);
  const node* const above = m.maker<op::rescale>(select.inputs[1]);
  const node* const below = m.maker<op::mul>(select.inputs[2]);
  if (compared == none || above == nullptr || below == nullptr) return false;
  const centred_values x = values_behind(edit, compared);
  const tensor& result = g.output_of(*below);
  const int bits = 8 * size_of(result.type);
  if (!x || g.tensors[x.tensor].type != result.type || !suits_prelu(*above, bits) ||
      !suits_prelu(*below, 2 * bits) || above->inputs[0] != x.tensor ||
      edit.before_reshape(below->inputs[0]) != x.tensor ||
      above->attributes.input_zero_point != x.zero_point ||
      g.input_of(*below).zero_point() != x.zero_point ||
      above->attributes.output_zero_point != result.zero_point()) {
    return false;
  }
  for (const int index : {x.tensor, compared, below->inputs[0], below->outputs[0]}) {
    if (g.tensors[index].shape != g.output_of(select).shape) return false;
  }
  g.tensors[select.outputs[0]].quantisation = result.quantisation;
  edit.emit({.kind = kind_of<op::prelu>,
             .inputs = below->inputs,
             .outputs = select.outputs,
             .attributes = {.stated = true},
             .factors = {above->factor(), below->factor()}});
  return true;
}

/// A widening CAST, and a left shift of what it makes, are RESCALEs as far as the fusions care.
constexpr void restate_as_rescale(editor& edit, node& n) {
  const graph& g = edit.g;
  if (!n.is<op::cast, op::logical_left_shift>() || g.output_of(n).type != element_type::int32)
    return;
  const centred_values source = values_behind(edit, n.inputs[0]);
  std::int64_t distance = 0;
  if (n.is<op::logical_left_shift>()) {
    const tensor& amount = g.input_of(n, 1);
    distance = amount.constant() && amount.shape.elements() == 1 ? amount.at(0) : none;
  }
  if (!source || g.tensors[source.tensor].shape != g.output_of(n).shape || distance < 0 ||
      distance > 15)
    return;
  n = {.kind = kind_of<op::rescale>,
       .inputs = {source.tensor},
       .outputs = n.outputs,
       .attributes = {.stated = true, .rounds_once = true, .input_zero_point = source.zero_point},
       .factors = {{1 << distance, 31}}};
}

}  // namespace carina::rewrite::tosa
