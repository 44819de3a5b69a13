#pragma once

#include <bit>
#include <cstdint>
#include <optional>

#include "carina/npu/lower/lowering.hpp"
#include "carina/npu/lower/plain/bounds.hpp"
#include "carina/npu/lower/scaling.hpp"

// An int32 tensor often only restates narrower values. Reading those instead is faster, and leaves
// the operation that widened them unused.
namespace carina::npu {

inline constexpr constraint plain_integers{
    "The data is int8, int16 or int32.", "compute with narrower integers", [](const context& c) {
      using enum element_type;
      return check_type(c.input_tensor(), {int8, int16, int32});
    }};

/// The number of bits that a RESCALE shifts right, with ties upwards, if it does no more than that
/// before its output's zero point and clamp. Otherwise `none`.
constexpr int bits_dropped_by(const node& n) {
  const auto multiplier = static_cast<std::uint32_t>(n.factor().value);
  if (n.factors.size() != 1 || !std::has_single_bit(multiplier) || !reference::rescales_once(n))
    return none;
  return std::max(31 - n.factor().shift - std::countr_zero(multiplier), none);
}

/// 8- or 16-bit values whose distances from their zero point are those of an int32 tensor.
constexpr std::optional<array> narrow_form(const context& c, int tensor_index) {
  const node* const maker = c.producer(tensor_index);
  if (maker == nullptr || !maker->is<op::cast, op::rescale>()) return {};
  const array source = c.contents(maker->inputs[0]).raw();
  if (!is_narrow_integer(source.type) || c.storage(source).variable) return {};
  if (maker->is<op::cast>()) return source;
  const array centred = source.with_zero_point(maker->attributes.input_zero_point);
  const value_range range = centred_range(centred);
  const value_range clamp = maker->attributes.clamp;
  if (bits_dropped_by(*maker) != 0 || clamp.min > range.min || clamp.max < range.max) return {};
  return centred;
}

/// The values of a tensor as another integer type that is at least as wide, or that they fit.
constexpr array converted_to(context& c, int tensor_index, element_type type) {
  const tensor& t = c.graph().tensors[tensor_index];
  if (t.type == type) return c.contents(tensor_index).raw();
  if (t.constant()) return c.constant(t.shape, type, [&t](std::int64_t i) { return t.at(i); });
  return c.let(c.contents(tensor_index).raw() + 0, type);
}

/// An int32 constant in a narrower type, if a zero point can make it fit.
constexpr std::optional<array> narrowed_constant(context& c, const tensor& t, element_type type) {
  if (!t.constant()) return {};
  const value_range range = bounds_of_constant(t);
  const value_range whole = range_of(type);
  // A U85 has no zero points for 16-bit inputs.
  const std::int64_t zero = size_of(type) == 1 ? whole.clamp(whole.min - range.min) : 0;
  if (!fits({range.min + zero, range.max + zero}, type)) return {};
  return c.constant(t.shape, type, [&](std::int64_t i) { return t.at(i) + zero; })
      .with_zero_point(static_cast<std::int32_t>(zero));
}

/// An operation on a node's two inputs, in their narrow forms if both have one of the same type.
constexpr formula on_narrowest_operands(context& c, const node& n, operation op) {
  const formula as_given =
      formula::of(op, c.contents(n.inputs[0]).raw(), c.contents(n.inputs[1]).raw());
  if (as_given.first.values.type != element_type::int32) return as_given;
  std::optional<array> lhs = narrow_form(c, n.inputs[0]);
  std::optional<array> rhs = narrow_form(c, n.inputs[1]);
  if (lhs && !rhs) rhs = narrowed_constant(c, c.graph().input_of(n, 1), lhs->type);
  if (rhs && !lhs) lhs = narrowed_constant(c, c.graph().input_of(n, 0), rhs->type);
  return lhs && rhs && lhs->type == rhs->type ? formula::of(op, *lhs, *rhs) : as_given;
}

}  // namespace carina::npu
