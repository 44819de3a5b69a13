#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "carina/npu/lower/layers/dot_products.hpp"
#include "carina/npu/lower/lowering.hpp"
#include "carina/npu/lower/plain/bounds.hpp"
#include "carina/npu/lower/plain/narrow.hpp"
#include "carina/npu/lower/plain/table.hpp"
#include "carina/npu/lower/pointwise/wrapping.hpp"

// The hardware shifts only int32 values. On a U55 or U65 the result is known only if a value that
// goes right is not negative, and one that goes left does not overflow.
namespace carina::npu {

namespace detail {

/// The operands of a shift as int32, and what is known of them.
struct shift_operands {
  array values;
  array distances;
  value_range value_limits;
  value_range distance_limits;

  constexpr explicit shift_operands(context& c)
      : values{converted_to(c, c.node().inputs[0], element_type::int32)},
        distances{converted_to(c, c.node().inputs[1], element_type::int32)},
        value_limits{value_bounds{c}.of_input()},
        distance_limits{value_bounds{c}.distances(c.node())} {}

  /// The one distance, or `none`.
  constexpr int fixed_distance() const {
    return distance_limits.min == distance_limits.max ? static_cast<int>(distance_limits.min)
                                                      : none;
  }
};

}  // namespace detail

template <>
struct lowering<op::arithmetic_right_shift> {
  static constexpr std::string_view method =
      "One operation on int32. A U55 or U65 takes up to ten for values that may be negative, "
      "unless all go equally far and are rounded.";
  static constexpr constraint constraints[] = {plain_integers};

  static constexpr void lower(context& c) {
    const detail::shift_operands in{c};
    const array to = c.output().raw();
    const bool rounds = c.attributes().rounds_shift;
    const rounding mode = rounds ? rounding::natural : rounding::truncate;
    const int bits = in.fixed_distance();
    if (const std::optional<formula> table = rounded_table(c, rounds ? bits : none)) {
      c.store(to, c.let(*table, element_type::int16) + 0);
    } else if (c.accelerator().is_u85() || in.value_limits.min >= 0) {
      c.store(to, (in.values >> in.distances).rounded(mode));
    } else if (bits == 0 || (bits != none && rounds)) {
      c.store(to, detail::quotient(in.values, bits));
    } else if (bits != none && in.value_limits.min - (1 << (bits - 1)) >= INT32_MIN) {
      c.store(to, detail::floored(in.values, bits));
    } else {
      c.store(to, by_complement(c, in, mode));
    }
  }

 private:
  /// A negative value is -1 less one that is not. Its quotient is the other's, negated, and one
  /// less again unless that has been rounded.
  static constexpr formula by_complement(context& c, const detail::shift_operands& in,
                                         rounding mode) {
    const auto shifted_if_positive = [&](const array& a) {
      return c.let((c.let(maximum(a, 0)) >> in.distances).rounded(mode));
    };
    const array positives = shifted_if_positive(in.values);
    const array quotients = c.let(positives - shifted_if_positive(c.let(-1 - in.values)));
    const operand least = mode == rounding::natural ? operand{c.let(in.distances - 1)} : -1;
    return quotients + c.let(minimum(c.let(maximum(in.values, least)), 0));
  }
};

template <>
struct lowering<op::logical_right_shift> {
  static constexpr std::string_view method =
      "One operation on int32, or about twelve for values that may be negative.";
  static constexpr constraint constraints[] = {plain_integers};

  static constexpr void lower(context& c) {
    const detail::shift_operands in{c};
    const array to = c.output().raw();
    const auto shifted = [](const operand& a, const array& distances) {
      return (a >> distances).rounded(rounding::truncate);
    };
    if (in.value_limits.min >= 0) return c.store(to, shifted(in.values, in.distances));
    // The top bit goes separately. It counts negatively only if it stays where it is.
    const auto least = static_cast<std::int32_t>(range_of(to.type).min);
    const array top = c.let(0 - c.let(minimum(c.let(maximum(in.values, -1)), 0)));
    const array rest = c.let(shifted(c.let(in.values - c.let(top * least)), in.distances));
    const array moves = c.let(minimum(in.distances, 1));
    const array size = c.let(shifted(least / -2, c.let(in.distances - moves)));
    const array weight = c.let(size * c.let(c.let(moves * 3) - 2));
    c.store(to, rest + c.let(top * weight));
  }
};

template <>
struct lowering<op::logical_left_shift> {
  static constexpr std::string_view method =
      "One operation on int32. A U55 or U65 takes up to 18 if bits may be lost.";
  static constexpr constraint constraints[] = {plain_integers};

  static constexpr void lower(context& c) {
    using enum element_type;
    const detail::shift_operands in{c};
    const array to = c.output().raw();
    if (to.type != int32) return c.copy(to, c.let(in.values << in.distances).as(to.type));
    if (c.accelerator().is_u85() || only_normalises(c, in) ||
        fits(left_shift_bounds(in.value_limits, in.distance_limits), int32)) {
      return c.store(to, in.values << in.distances);
    }
    if (in.distance_limits.max < 31)
      return store_wrapping(c, to, operation::mul, in.values, c.let(1 << in.distances));
    const array negated = c.temporary(to.shape, int32);
    store_wrapping(c, negated, operation::mul, in.values, c.let(-1 << in.distances));
    store_wrapping(c, to, operation::sub, c.constant(0), negated);
  }

 private:
  /// True if the values go by less than their own leading zeros, as on the way to a reciprocal.
  static constexpr bool only_normalises(const context& c, const detail::shift_operands& in) {
    const node* const difference = c.producer(c.node().inputs[1]);
    if (difference == nullptr || !difference->is<op::plain_sub>()) return false;
    const node* const zeros = c.producer(difference->inputs[0]);
    return zeros != nullptr && zeros->is<op::clz>() && zeros->inputs[0] == c.node().inputs[0] &&
           value_bounds{c}.of_input(*difference, 1).min > 0 &&
           in.values.shape == in.distances.shape;
  }
};

template <>
struct lowering<op::clz> {
  static constexpr std::string_view method =
      "One operation. A U55 or U65 takes nine unless the values are known to be positive.";
  static constexpr constraint constraints[] = {plain_integers};

  static constexpr void lower(context& c) {
    const array from = c.input().raw();
    const array to = c.output().raw();
    if (c.accelerator().is_u85() || value_bounds{c}.of_input().min > 0)
      return c.store(to, leading_zeros(from));
    // Taken as 1, a zero is one short, and a negative value 31 over.
    const array sign = c.let(minimum(c.let(maximum(from, -1)), 1));
    const array if_negative = c.let(c.let(sign * 32) + 1);
    const array correction = c.let(minimum(c.let(1 - sign), if_negative));
    c.store(to, c.let(leading_zeros(c.let(maximum(from, 1)))) + correction);
  }
};

}  // namespace carina::npu
