#pragma once

#include <cstdint>
#include <utility>

#include "carina/graph/construction.hpp"
#include "carina/rewrite/editor.hpp"

/// What the fusions of TOSA's operators share.
namespace carina::rewrite::tosa {

constexpr bool is_narrow(const tensor& t) { return is_narrow_integer(t.type); }

/// True for a RESCALE that only changes the zero point or the type, or clamps.
constexpr bool has_unit_factor(const node& rescale) {
  const quantised_multiplier f = rescale.factor();
  return rescale.factors.size() == 1 && f.shift > 0 && f.value == 1 << (31 - f.shift);
}

constexpr bool clamps(const node& n) { return n.attributes.clamp != attributes{}.clamp; }

/// Walks back from a tensor. Each step gives `none` if the graph differs, or if it was given
/// `none`.
class matcher {
 public:
  graph& g;

  constexpr explicit matcher(editor& edit) : g{edit.g}, edit_{edit} {}

  /// The pointer lasts until the next node is emitted.
  template <operator_type... Ops>
  constexpr const node* maker(int tensor) const {
    return tensor == none ? nullptr : edit_.producer<Ops...>(tensor);
  }

  template <operator_type Op>
  constexpr int operand(int tensor, int index = 0) const {
    const node* const n = maker<Op>(tensor);
    return n == nullptr ? none : n->inputs[index];
  }

  constexpr bool holds(int tensor, std::int64_t value) const {
    if (tensor == none) return false;
    const carina::tensor& t = g.tensors[tensor];
    return t.constant() && t.shape.elements() == 1 && t.at(0) == value;
  }

  /// The other operand of an operator whose operand `index` is the number `value`.
  template <operator_type Op>
  constexpr int beside(int tensor, int index, std::int64_t value) const {
    return holds(operand<Op>(tensor, index), value) ? operand<Op>(tensor, 1 - index) : none;
  }

  /// The RESCALE with one factor and no clamp that makes this int32 tensor, or null.
  constexpr const node* widening(int tensor) const {
    const node* const n = maker<op::rescale>(tensor);
    const bool plain = n != nullptr && n->factors.size() == 1 && !clamps(*n) &&
                       g.output_of(*n).type == element_type::int32;
    return plain ? n : nullptr;
  }

 private:
  editor& edit_;
};

/// 8- or 16-bit values as an operator reads them.
struct centred_values {
  int tensor = none;
  std::int32_t zero_point = 0;
  carina::shape shape{};

  constexpr explicit operator bool() const { return tensor != none; }

  constexpr int view(editor& edit) const {
    return edit.reshaped(tensor, zero_at(zero_point), shape);
  }
};

/// The values that a tensor holds, if it is narrow or only widens narrow ones.
constexpr centred_values values_behind(editor& edit, int tensor) {
  const carina::tensor& t = edit.g.tensors[tensor];
  if (is_narrow(t)) return {tensor, 0, t.shape};
  const node* const widen = matcher{edit}.widening(edit.before_reshape(tensor));
  if (widen == nullptr || !has_unit_factor(*widen) || !is_narrow(edit.g.input_of(*widen)))
    return {};
  return {widen->inputs[0], widen->attributes.input_zero_point, t.shape};
}

/// Emits `fused` in place of a RESCALE, whose rounding, zero point, clamp and output it takes over.
constexpr bool replace_rescale(editor& edit, const node& rescale, node fused) {
  fused.attributes.stated = true;
  fused.attributes.rounds_once = rescale.attributes.rounds_once;
  fused.attributes.clamp = rescale.attributes.clamp;
  fused.outputs = rescale.outputs;
  edit.g.tensors[rescale.outputs[0]].quantisation = zero_at(rescale.attributes.output_zero_point);
  edit.emit(std::move(fused));
  return true;
}

}  // namespace carina::rewrite::tosa
