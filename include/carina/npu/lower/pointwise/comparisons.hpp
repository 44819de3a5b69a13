#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include "carina/npu/lower/lowering.hpp"
#include "carina/npu/lower/movement/reshape.hpp"
#include "carina/npu/lower/pointwise/operands.hpp"
#include "carina/npu/lower/scaling.hpp"
#include "carina/reference/parameters/arithmetic.hpp"

namespace carina::npu {

/// Something with the sign of a - b. Wide integers go a byte at a time, lest the difference
/// overflow.
constexpr formula order_of(context& c, const array& a, const array& b) {
  if (a.element_bytes() <= 2) return a - b;
  const auto sign_at = [&](int byte) {
    const element_type type =
        byte == a.element_bytes() - 1 ? element_type::int8 : element_type::uint8;
    return c.let((a.as(type, byte) - b.as(type, byte)).clamped({-1, 1}), element_type::int8);
  };
  formula order = sign_at(0) + 0;
  for (int byte = 1; byte < a.element_bytes(); ++byte) {
    const array lower =
        byte == 1 ? order.first.values : c.let(order.clamped({-1, 1}), element_type::int8);
    order = (sign_at(byte) + lower).weighted(2, 1);
  }
  return order;
}

/// Stores, as booleans, whether the difference is zero or whether it is not.
constexpr void store_equality(context& c, const array& to, const formula& difference, bool equal) {
  const int table = tabulated(c, element_type::uint8,
                              [equal](int i) { return (i == -INT8_MIN) == equal ? 1 : 0; });
  c.store(to.as(element_type::int8), difference.through_table(table));
}

template <
    one_of<op::equal, op::not_equal, op::less, op::less_equal, op::greater, op::greater_equal> Op>
struct lowering<Op> {
  static constexpr std::string_view method =
      "A subtraction with a clamp or a table, after any rescaling. The U85 takes one operation.";
  static constexpr constraint constraints[] = {integer_input, no_overflow};

  static constexpr void lower(context& c) {
    if (c.accelerator().is_u85() && c.input().element_bytes() <= 4) return compare_natively(c);
    const formula order = difference(c);
    if (one_of<Op, op::equal, op::not_equal>)
      return store_equality(c, c.output(), order, std::same_as<Op, op::equal>);
    c.store(c.output().with_zero_point(one_of<Op, op::less_equal, op::greater_equal> ? 1 : 0),
            order.clamped({0, 1}));
  }

 private:
  /// But for the order of its operands.
  static constexpr operation opposite_comparison() {
    if (std::same_as<Op, op::equal>) return operation::not_equal;
    if (std::same_as<Op, op::not_equal>) return operation::equal;
    return one_of<Op, op::less, op::greater> ? operation::greater_equal : operation::greater;
  }

  /// The hardware's truth is -1, so one more than the opposite comparison is TFLite's boolean.
  static constexpr void compare_natively(context& c) {
    constexpr operation opposite = opposite_comparison();
    const operand_pair in{c};
    formula f = formula::of(opposite, in.lhs.raw(), in.rhs.raw());
    if (rescales(c)) {
      const reference::common_scale scale = reference::comparison_scale_of(c.graph(), c.node());
      const auto scale_for = [&](const array& a, quantised_multiplier factor) {
        const scaling plain = checked_scaling(c, factor, magnitude_of(a) << (scale.left_shift + 1));
        return scaling{plain.multiplier, plain.shift - scale.left_shift};
      };
      f = formula::of(opposite, in.lhs, in.rhs);
      f.settings.operand_scale = scale_for(in.lhs, scale.lhs);
      f.settings.second_operand_scale = scale_for(in.rhs, scale.rhs);
      f.settings.operand_headroom = scale.left_shift;
    }
    if (one_of<Op, op::greater, op::greater_equal>) {
      std::swap(f.first, f.second);
      std::swap(f.settings.operand_scale, f.settings.second_operand_scale);
    }
    c.store(c.output().with_zero_point(1), f);
  }

  static constexpr formula difference(context& c) {
    operand_pair in{c};
    const bool scaled = rescales(c);
    if (scaled) {
      const reference::common_scale scale = reference::comparison_scale_of(c.graph(), c.node());
      in.lhs = on_common_scale(c, in.lhs, scale.lhs, scale.left_shift);
      in.rhs = on_common_scale(c, in.rhs, scale.rhs, scale.left_shift);
    }
    if (one_of<Op, op::less, op::less_equal>) std::swap(in.lhs, in.rhs);
    return scaled ? in.lhs - in.rhs : order_of(c, in.lhs.raw(), in.rhs.raw());
  }

  /// TFLite compares 8-bit values in steps of 1/256, which may make distinct ones equal, or with a
  /// vast scale overflow.
  static constexpr bool rescales(const context& c) {
    const tensor& lhs = c.input_tensor(0);
    if (size_of(lhs.type) != 1 || !reference::is_quantised(lhs) ||
        !reference::is_quantised(c.input_tensor(1)))
      return false;
    return lhs.quantisation != c.input_tensor(1).quantisation || lhs.scale() < 1.0F / 128 ||
           lhs.scale() >= 1 << 14;
  }

  static constexpr array on_common_scale(context& c, const array& a, quantised_multiplier factor,
                                         int left_shift) {
    checked_scaling(c, factor, magnitude_of(a) << (left_shift + 1));
    return c.let(rescaled(c.let(widened(c, a) * (1 << left_shift)), factor));
  }
};

template <one_of<op::select, op::select_v2> Op>
struct lowering<Op> {
  static constexpr std::string_view method =
      "Multiplies each input by the condition or its opposite, and adds. The U85 masks their bits.";
  static constexpr constraint constraints[] = {integer_output};

  static constexpr void lower(context& c) {
    const array to = c.output();
    array condition = c.input(0).raw();
    // SELECT's condition may pick whole slices along the first axis.
    if (std::same_as<Op, op::select> && condition.rank() == 1) {
      while (condition.rank() < to.rank()) condition = condition.with_axis(condition.rank(), 1, 0);
    }
    if (c.accelerator().is_u85()) return select_bits(c, to, condition);
    const element_type type = to.element_bytes() == 1 ? to.type : element_type::int16;
    condition = to.element_bytes() == 1 ? condition.as(type) : c.let(converted(condition), type);
    const value_range whole = range_of(type);
    for (int byte = 0; byte < to.element_bytes(); byte += 2) {
      const array taken = c.let(c.input(1).as(type, byte) * condition, type);
      // This product is the value negated, which fits the type given the right zero point.
      const array otherwise = c.let(c.input(2).as(type, byte) * condition.with_zero_point(1), type,
                                    static_cast<std::int32_t>(whole.min + whole.max));
      c.store(to.as(type, byte), taken - otherwise);
    }
  }

 private:
  static constexpr void select_bits(context& c, const array& to, const array& condition) {
    using enum element_type;
    const element_type narrow = to.element_bytes() == 1 ? int8 : int16;
    const element_type type = to.element_bytes() > 2 ? int32 : narrow;
    const array mask = c.let(formula::of(operation::not_equal, condition, 0), type);
    for (int byte = 0; byte < to.element_bytes(); byte += size_of(type)) {
      const auto masked = [&](operation how, int input) {
        return c.let(formula::of(how, c.input(input).as(type, byte), mask), type);
      };
      const array taken = masked(operation::bit_and, 1);
      c.store(to.as(type, byte),
              formula::of(operation::bit_or, taken, masked(operation::bit_and_not, 2)));
    }
  }
};

}  // namespace carina::npu
