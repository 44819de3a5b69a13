#pragma once

#include <cstdint>
#include <utility>

#include "carina/reference/evaluate.hpp"
#include "carina/reference/parameters/softmax.hpp"
#include "carina/rewrite/tosa/patterns.hpp"

namespace carina::rewrite::tosa {

/// Finds TFLite's 8-bit softmax, which converters spell out in some forty int32 operators. Every
/// step must be TFLite's, apart from how the exponentials are made.
class softmax_fusion : matcher {
 public:
  constexpr explicit softmax_fusion(editor& edit) : matcher{edit}, edit_{edit} {}

  constexpr bool fuse(const node& rescale) {
    if (!has_unit_factor(rescale) || clamps(rescale) ||
        g.output_of(rescale).type != element_type::int8 ||
        rescale.attributes.output_zero_point != INT8_MIN) {
      return false;
    }
    const int powers = normalised_by_sum(rescale.inputs[0]);
    if (powers == none) return false;
    const byte_vector table = values_of(powers);
    if (table.empty()) return false;
    const int wide = operand<op::plain_sub>(below_);
    const centred_values logits = values_behind(edit_, wide);
    if (!logits || g.tensors[logits.tensor].type != element_type::int8 ||
        logits.shape != g.output_of(rescale).shape)
      return false;

    node fused{kind_of<op::softmax>};
    for (int distance = 0; distance < distances; ++distance) {
      const auto power = load<std::int32_t>(table.data() + std::ptrdiff_t{4} * distance);
      if (power < (distance == 0 ? 1 << 30 : 0)) return false;
      fused.factors.push_back({power});
    }
    fused.attributes.stated = true;
    // The converters' reciprocal does not saturate.
    if (reference::saturation_shows(reference::softmax_exponentials(g, fused))) return false;
    fused.inputs = {logits.view(edit_)};
    return replace_rescale(edit_, rescale, std::move(fused));
  }

 private:
  static constexpr int distances = 256;

  constexpr int shifted_right(int tensor, int index = 0) const {
    const node* const n = maker<op::arithmetic_right_shift>(tensor);
    return n != nullptr && n->attributes.rounds_shift ? n->inputs[index] : none;
  }

  constexpr int multiplied(int tensor, int shift, int index = 0) const {
    const node* const n = maker<op::plain_mul>(tensor);
    return n != nullptr && n->attributes.shift == shift ? n->inputs[index] : none;
  }

  template <operator_type Op>
  constexpr int along_rows(int tensor) const {
    const int source = operand<Op>(tensor);
    return source != none && holds(operand<Op>(tensor, 1), g.tensors[source].shape.rank() - 1)
               ? source
               : none;
  }

  /// The exponentials, if the tensor is each one's share of its row in units of 1/256.
  constexpr int normalised_by_sum(int tensor) const {
    const int powers = multiplied(shifted_right(tensor), 30);
    const int zeros = beside<op::plain_sub>(shifted_right(tensor, 1), 0, 35);
    const int sum = operand<op::clz>(zeros);
    const int summands = along_rows<op::plain_sum>(sum);
    const int denominator = inverted(multiplied(shifted_right(tensor), 30, 1));
    const bool matches =
        powers != none && sum != none && shifted_right(summands) == powers &&
        holds(shifted_right(summands, 1), 12) &&
        operand<op::logical_left_shift>(denominator) == sum &&
        beside<op::plain_sub>(operand<op::logical_left_shift>(denominator, 1), 1, 1) == zeros;
    return matches ? powers : none;
  }

  /// The d whose reciprocal the tensor is, by three steps of x + 4 x (1 - x d) from 48/17 - 32/17
  /// d.
  constexpr int inverted(int estimate) const {
    constexpr int newton_steps = 3;
    constexpr std::int32_t one = 1 << 29;
    int denominator = none;
    for (int step = 0; step < newton_steps; ++step) {
      const int x = operand<op::plain_add>(estimate);
      const int quadrupled = operand<op::plain_add>(estimate, 1);
      const int correction = multiplied(quadrupled, 0);
      const int product = beside<op::plain_sub>(multiplied(correction, 31, 1), 0, one);
      const int d = multiplied(product, 31, 1);
      if (d == none || (step > 0 && d != denominator) || !holds(multiplied(quadrupled, 0, 1), 4) ||
          multiplied(correction, 31) != x || multiplied(product, 31) != x) {
        return none;
      }
      denominator = d;
      estimate = x;
    }
    const int slope = beside<op::plain_add>(estimate, 1, 1515870810);
    return multiplied(slope, 31) == denominator && holds(multiplied(slope, 31, 1), -1010580540)
               ? denominator
               : none;
  }

  constexpr bool is_below_maximum(int tensor) const {
    const int values = operand<op::plain_sub>(tensor);
    return values != none &&
           along_rows<op::reduce_max>(operand<op::plain_sub>(tensor, 1)) == values;
  }

  /// A tensor's value at each distance below the maximum. Empty if it depends on anything else.
  constexpr byte_vector values_of(int tensor) {
    byte_vector values;
    if (is_below_maximum(tensor) && (below_ == none || below_ == tensor)) {
      below_ = tensor;
      for (std::int32_t distance = 0; distance < distances; ++distance)
        append_integer(values, -distance);
      return values;
    }
    const node* const n = maker<op::rescale, op::table, op::plain_add, op::logical_left_shift,
                                op::arithmetic_right_shift>(tensor);
    if (n == nullptr || varies_by_channel(*n) || --steps_left_ < 0) return values;
    graph probe = reference::isolate(g, *n);
    for (int i = 0; i < n->inputs.count(); ++i) {
      carina::tensor& input = probe.tensors[i];
      if (input.constant() && i > 0 && n->is<op::table>()) continue;
      if (input.constant() && input.shape.elements() > 1) return values;
      input.shape = {input.constant() ? 1 : distances};
      if (!input.constant()) input.data = probe.pool.keep(values_of(n->inputs[i]));
    }
    probe.tensors.back().shape = {distances};
    if (result<reference::evaluation> done = reference::evaluate(probe, probe.nodes[0])) {
      values = std::move(done->outputs[0]);
    }
    return values;
  }

  editor& edit_;
  int below_ = none;
  int steps_left_ = 32;  ///< Bounds the search; converters take 15.
};

}  // namespace carina::rewrite::tosa
