#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <string_view>

#include "carina/npu/lower/lowering.hpp"
#include "carina/npu/lower/pointwise/operand_weights.hpp"
#include "carina/npu/lower/pointwise/operands.hpp"
#include "carina/npu/lower/pointwise/wrapping.hpp"
#include "carina/npu/lower/scaling.hpp"
#include "carina/reference/parameters/arithmetic.hpp"

namespace carina::npu {

namespace detail {

inline constexpr quantised_multiplier one_half{1 << 30, 0};

constexpr void lower_int32_arithmetic(context& c, operation op) {
  const operand_pair in{c};
  const value_range range = output_range(c);
  if (range == range_of(element_type::int32))
    return store_wrapping(c, c.output(), op, in.lhs, in.rhs);
  const array unbounded = c.temporary(c.output().shape, element_type::int32);
  store_wrapping(c, unbounded, op, in.lhs, in.rhs);
  c.store(c.output().raw(), clamped_int32(c, unbounded, range));
}

/// TFLite's own steps: the operand with the coarser scale is only shifted.
constexpr formula with_scaled_operand(formula sum, const reference::common_scale& scale) {
  const bool first = scale.lhs != one_half;
  sum.settings.operand_scaling =
      first ? operand_scaling::first_32_bit : operand_scaling::second_32_bit;
  sum.settings.operand_scale = as_scaling(first ? scale.lhs : scale.rhs);
  sum.settings.operand_scale.shift -= scale.left_shift;
  sum.settings.operand_rounding =
      scale.operands_round_once ? rounding::natural : rounding::double_round;
  return sum.scaled(as_scaling(scale.output));
}

/// The same in 32-bit steps, for stated factors that the hardware's operand scaling cannot take.
constexpr formula in_wide_steps(context& c, operation op, const operand_pair& in,
                                const reference::common_scale& scale) {
  const auto on_common_scale = [&](const array& a, quantised_multiplier factor) {
    if (!scale.operands_round_once) {
      return c.let(rescaled(c.let(widened(c, a) * (1 << scale.left_shift)), factor));
    }
    factor.shift += scale.left_shift;
    return c.let(rescaled(widened(c, a), factor).rounded(rounding::natural));
  };
  const array lhs = on_common_scale(in.lhs, scale.lhs);
  return rescaled(c.let(formula::of(op, lhs, on_common_scale(in.rhs, scale.rhs))), scale.output);
}

/// A U85 gives each operand any factor. The others take two whole ones of 16 bits.
constexpr std::optional<formula> with_both_operands_scaled(const context& c, formula sum,
                                                           const reference::common_scale& scale) {
  for (const bool first : {true, false}) {
    scaling factor = as_scaling(first ? scale.lhs : scale.rhs);
    factor.shift -= scale.left_shift;
    // With such a shift, the hardware rounds once. If there is anything to round, so must the node.
    if (factor.shift < 0 || factor.shift > 31) return {};
    const bool whole = std::countr_zero(factor.multiplier) >= factor.shift;
    if (whole) factor = {factor.multiplier >> factor.shift, 0};
    if (whole && factor.multiplier > 1 << 15 && !c.accelerator().is_u85()) return {};
    if (!whole && !(scale.operands_round_once && c.accelerator().is_u85())) return {};
    (first ? sum.settings.operand_scale : sum.settings.second_operand_scale) = factor;
  }
  return sum.scaled(as_scaling(scale.output));
}

constexpr formula in_reference_steps(context& c, operation op, const operand_pair& in,
                                     const reference::common_scale& scale) {
  const bool native = scale.left_shift == (in.lhs.element_bytes() == 1 ? 20 : 15) &&
                      (scale.lhs == one_half || scale.rhs == one_half);
  const formula sum = formula::of(op, in.lhs, in.rhs);
  const std::optional<formula> single =
      native ? with_scaled_operand(sum, scale) : with_both_operands_scaled(c, sum, scale);
  return (single ? *single : in_wide_steps(c, op, in, scale)).rounded(rounding_of(c.node()));
}

/// Divided by a power of two, with ties away from zero.
constexpr array coarsened(context& c, const array& a, int bits) {
  return bits == 0 ? a : c.let(converted(a).scaled({1U << 31, 31 + bits}), a.type);
}

/// The cheapest exact form of a quantised sum or difference.
constexpr formula quantised_sum(context& c, operation op, const operand_pair& in) {
  const reference::common_scale scale = reference::common_scale_of(c.graph(), c.node());
  if (scale.left_shift == 1 && !c.attributes().stated) {
    const array lhs = coarsened(c, in.lhs, -scale.lhs.shift);
    return formula::of(op, lhs, coarsened(c, in.rhs, -scale.rhs.shift));
  }
  const std::int64_t reach = magnitude_of(in.lhs) + magnitude_of(in.rhs);
  const scaling output_scale = checked_scaling(c, scale.output, (reach << scale.left_shift) / 2);
  const formula sum = formula::of(op, in.lhs, in.rhs);
  if (in.lhs.type == element_type::int16) {
    constexpr std::uint16_t half_shifted = 1 << 14;
    if (scale.left_shift != 15 || scale.lhs != one_half || scale.rhs != one_half)
      return in_reference_steps(c, op, in, scale);
    return sum.weighted(half_shifted, half_shifted)
        .scaled(output_scale)
        .rounded(rounding_of(c.node()));
  }
  if (c.accelerator().is_u85()) return in_reference_steps(c, op, in, scale);  // No slower there.
  const value_range range = output_range(c);
  const std::int32_t zero_point = c.output().zero_point;
  const operand_weights weights =
      find_operand_weights({scale,
                            centred_range(in.lhs),
                            centred_range(in.rhs),
                            {range.min - zero_point, range.max - zero_point},
                            op == operation::add ? 1 : -1});
  if (!weights.found()) return in_reference_steps(c, op, in, scale);
  return sum.weighted(weights.lhs, weights.rhs).scaled(weights.gain).rounded(rounding::natural);
}

}  // namespace detail

template <one_of<op::add, op::sub> Op>
struct lowering<Op> {
  static constexpr std::string_view method =
      "One operation. 8-bit data takes the faster form with 16-bit operand scales when that is "
      "proved exact. int32 takes eight, to wrap as the CPU does.";
  static constexpr constraint constraints[] = {quantised_or_int32, no_overflow};

  static constexpr void lower(context& c) {
    constexpr operation op = std::same_as<Op, op::add> ? operation::add : operation::sub;
    if (c.output().type == element_type::int32) return detail::lower_int32_arithmetic(c, op);
    c.store(c.output(), detail::quantised_sum(c, op, operand_pair{c}).clamped(output_range(c)));
  }
};

template <>
struct lowering<op::mul> {
  static constexpr std::string_view method =
      "One operation. int32 takes nine, to wrap as the CPU does.";
  static constexpr constraint constraints[] = {quantised_or_int32, no_overflow};

  static constexpr void lower(context& c) {
    if (c.output().type == element_type::int32)
      return detail::lower_int32_arithmetic(c, operation::mul);
    const operand_pair in{c};
    const scaling scale = checked_scaling(c, reference::product_multiplier(c.graph(), c.node()),
                                          magnitude_of(in.lhs) * magnitude_of(in.rhs));
    c.store(
        c.output(),
        (in.lhs * in.rhs).scaled(scale).rounded(rounding_of(c.node())).clamped(output_range(c)));
  }
};

template <>
struct lowering<op::squared_difference> {
  static constexpr std::string_view method = "Rescales both inputs, subtracts and squares.";
  static constexpr constraint constraints[] = {quantised_data, no_overflow};

  static constexpr void lower(context& c) {
    const operand_pair in{c};
    const reference::common_scale scale = reference::common_scale_of(c.graph(), c.node());
    const auto on_common_scale = [&](const array& a, quantised_multiplier factor) {
      return c.let(shifted_left(c, a, scale.left_shift).scaled(as_scaling(factor)),
                   element_type::int16);
    };
    const array lhs = on_common_scale(in.lhs, scale.lhs);
    const array rhs = on_common_scale(in.rhs, scale.rhs);
    const std::int64_t reach =
        ((magnitude_of(in.lhs) + magnitude_of(in.rhs)) << scale.left_shift) / 2 + 1;
    const scaling output_scale = checked_scaling(c, scale.output, reach * reach);
    if (reach <= INT16_MAX) {
      const array difference = c.let(lhs - rhs, element_type::int16);
      return c.store(c.output(), (difference * difference).scaled(output_scale));
    }
    if (reach * reach > INT32_MAX) return c.refuse("its zero points let the square overflow");
    const array difference = c.let(lhs - rhs);
    c.store(c.output(), rescaled(c.let(difference * difference), scale.output));
  }
};

template <one_of<op::maximum, op::minimum, op::logical_or, op::logical_and> Op>
struct lowering<Op> {
  static constexpr std::string_view method = "One MAX or MIN of the stored values.";
  static constexpr constraint constraints[] = {
      {"The data is boolean, int8, uint8, int16 or int32.", quantise_the_model,
       [](const context& c) {
         using enum element_type;
         return check_type(c.output_tensor(), {int8, uint8, int16, int32, boolean});
       }}};

  static constexpr void lower(context& c) {
    constexpr operation op =
        one_of<Op, op::maximum, op::logical_or> ? operation::max : operation::min;
    const operand_pair in{c};
    c.store(c.output().raw(), formula::of(op, in.lhs.raw(), in.rhs.raw()));
  }
};

}  // namespace carina::npu
