#pragma once

#include <bit>
#include <cstdint>

#include "carina/core/fixed_point.hpp"
#include "carina/reference/kernel.hpp"
#include "carina/reference/kernels/binary.hpp"
#include "carina/reference/kernels/reduction.hpp"
#include "carina/reference/layout.hpp"
#include "carina/reference/parameters/plain.hpp"

/// TOSA's arithmetic on stored integers. A kernel fails where TOSA defines no result.
namespace carina::reference::detail {

constexpr bool is_signed_integer(const tensor& t) {
  return t.type == int8 || t.type == int16 || t.type == int32;
}

/// Fails, and gives 0, for a value that does not fit.
constexpr std::int64_t within_bits(execution& e, int bits, std::int64_t value) {
  if (value >> (bits - 1) == value >> 63) return value;
  if (e.outcome) e.outcome = fail("the value ", value, " overflows ", bits, " bits");
  return 0;
}

constexpr bool inspect_rescale(inspection& c) {
  const auto rescalable = [](const tensor& t, std::int32_t zero_point) {
    return (is_signed_integer(t) || t.type == uint8 || t.type == uint16) &&
           (t.type == int32 ? zero_point == 0 : range_of(t.type).contains(zero_point));
  };
  const attributes& options = c.n.attributes;
  const int count = c.n.factors.count();
  // Sums of 48 bits leave room for only a short multiplier.
  const bool wide = c.in().type == int64 && options.input_zero_point == 0 && options.rounds_once;
  for (const quantised_multiplier factor : c.n.factors) {
    if (factor.value < 0 || (wide && factor.value > INT16_MAX) || factor.shift < -31 ||
        factor.shift > 31)
      return c.require(false, "it multiplies by ", factor.value, " and shifts by ",
                       31 - factor.shift);
  }
  return c.supports_types((wide || rescalable(c.in(), options.input_zero_point)) &&
                          rescalable(c.out(), options.output_zero_point)) &&
         c.require(count == 1 || count == c.in().shape.from_back(0), "it has ", count,
                   " factors for an input of ", c.in().shape) &&
         c.yields(c.in().shape);
}

constexpr void run_rescale(execution& e) {
  const tensor& input = e.in();
  const attributes& options = e.n.attributes;
  const value_range range = output_range(e.n, e.out());
  e.generate([&](std::int64_t i) {
    const std::int64_t scaled =
        rescaled_by(e.n, static_cast<int>(i % e.n.factors.size()),
                    within_bits(e, 48, input.at(i)) - options.input_zero_point);
    return range.clamp(within_bits(e, 32, scaled + options.output_zero_point));
  });
}

constexpr kernel kernel_for(op::rescale /*type*/) { return {inspect_rescale, run_rescale}; }

constexpr bool inspect_table(inspection& c) {
  return c.supports_types(c.in().type == int16 && c.in(1).type == int16 && c.out().type == int32) &&
         c.has_size(1, table_segments + 1) && c.yields(c.in().shape);
}

constexpr void run_table(execution& e) {
  const tensor& points = e.in(1);
  e.generate([&](std::int64_t i) {
    const std::int64_t distance = e.in().at(i) - INT16_MIN;
    const std::int64_t start = points.at(distance >> table_fraction_bits);
    const std::int64_t end = points.at((distance >> table_fraction_bits) + 1);
    const std::int64_t slope = within_bits(e, 16, end - start);
    return (start << table_fraction_bits) + slope * (distance % (1 << table_fraction_bits));
  });
}

constexpr kernel kernel_for(op::table /*type*/) { return {inspect_table, run_table}; }

constexpr std::int64_t shifted_integer(execution& e, std::int64_t value, std::int64_t distance) {
  const int width = 8 * size_of(e.out().type);
  if (distance < 0 || distance >= width) {
    if (e.outcome) e.outcome = fail("it shifts ", width, " bits by ", distance);
    return 0;
  }
  const auto bits = static_cast<int>(distance);
  if (e.n.is<op::logical_left_shift>()) return value << bits;
  if (e.n.is<op::logical_right_shift>()) return (value & ((std::int64_t{1} << width) - 1)) >> bits;
  return e.n.attributes.rounds_shift ? nearest_quotient(value, bits) : value >> bits;
}

/// Bits beyond the output's width are dropped when the result is stored.
constexpr std::int64_t plain_arithmetic(execution& e, std::int64_t a, std::int64_t b) {
  const int shift = e.n.attributes.shift;
  switch (e.n.kind) {
    case kind_of<op::plain_add>: return within_bits(e, 32, a + b);
    case kind_of<op::plain_sub>: return within_bits(e, 32, a - b);
    case kind_of<op::plain_mul>:
      return shift == 0 ? a * b : within_bits(e, 32, nearest_quotient(a * b, shift));
    case kind_of<op::bitwise_and>: return a & b;
    case kind_of<op::bitwise_or>: return a | b;
    case kind_of<op::bitwise_xor>: return a ^ b;
    default: return shifted_integer(e, a, b);
  }
}

constexpr bool inspect_plain_arithmetic(inspection& c) {
  const element_type type = c.in().type;
  const bool multiplies = c.n.is<op::plain_mul>();
  const int shift = multiplies ? c.n.attributes.shift : 0;
  return c.supports_types(is_signed_integer(c.in()) && c.in(1).type == type &&
                          c.out().type == (multiplies ? int32 : type) &&
                          (type == int32 || !c.n.is<op::plain_add, op::plain_sub>())) &&
         c.require(shift >= 0 && shift <= (type == int32 ? 63 : 0), "it shifts a product of ",
                   name_of(type), " values by ", shift) &&
         yields_broadcast(c);
}

constexpr void run_plain_arithmetic(execution& e) {
  const broadcast_tensor lhs{e.in(0), e.out().shape};
  const broadcast_tensor rhs{e.in(1), e.out().shape};
  e.generate([&](std::int64_t i) { return plain_arithmetic(e, lhs.at(i), rhs.at(i)); });
}

constexpr kernel kernel_for(
    one_of<op::plain_add, op::plain_sub, op::plain_mul, op::arithmetic_right_shift,
           op::logical_left_shift, op::logical_right_shift, op::bitwise_and, op::bitwise_or,
           op::bitwise_xor> auto /*type*/) {
  return {inspect_plain_arithmetic, run_plain_arithmetic};
}

constexpr kernel kernel_for(op::clz /*type*/) {
  return {[](inspection& c) {
            return c.supports_types(c.in().type == int32) && c.keeps_type() &&
                   c.yields(c.in().shape);
          },
          [](execution& e) {
            e.generate([&](std::int64_t i) {
              return std::countl_zero(static_cast<std::uint32_t>(e.in().at(i)));
            });
          }};
}

constexpr void run_plain_sum(execution& e) {
  const vector<std::int64_t> totals = fold<std::int64_t>(
      e, [&](std::int64_t i) { return e.in().at(i); },
      [&](std::int64_t a, std::int64_t b) { return within_bits(e, 32, a + b); });
  e.generate([&](std::int64_t i) { return totals[i]; });
}

constexpr kernel kernel_for(op::plain_sum /*type*/) {
  return {
      [](inspection& c) { return c.supports_types(c.in().type == int32) && inspect_reduction(c); },
      run_plain_sum};
}

}  // namespace carina::reference::detail
