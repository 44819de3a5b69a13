#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "carina/core/fixed_point.hpp"
#include "carina/core/fixed_point_functions.hpp"
#include "carina/core/math.hpp"
#include "carina/reference/kernel.hpp"
#include "carina/reference/layout.hpp"
#include "carina/reference/parameters/arithmetic.hpp"

/// Arithmetic on two values, with broadcasting.
namespace carina::reference::detail {

constexpr bool yields_broadcast(inspection& c) {
  shape all;
  for (int operand = 0; operand < c.n.inputs.count(); ++operand) {
    const std::optional<shape> joined = broadcast(all, c.in(operand).shape);
    if (!joined) {
      return c.require(false, "the shapes ", all, " and ", c.in(operand).shape,
                       " do not broadcast");
    }
    all = *joined;
  }
  return c.yields(all);
}

constexpr float floor_mod(float a, float b) {
  if (!math::is_finite(a) || !math::is_finite(b) || b == 0) return math::narrow(math::not_a_number);
  return math::narrow(a - b * math::floor(double{a} / b));
}

constexpr float real_arithmetic(int kind, float a, float b) {
  switch (kind) {
    case kind_of<op::add>: return math::add(a, b);
    case kind_of<op::sub>: return math::add(a, -b);
    case kind_of<op::mul>: return math::multiply(a, b);
    case kind_of<op::div>: return math::divide(a, b);
    case kind_of<op::floor_div>: return math::narrow(math::floor(math::divide(a, b)));
    case kind_of<op::floor_mod>: return floor_mod(a, b);
    case kind_of<op::pow>: return math::narrow(math::pow(a, b));
    case kind_of<op::maximum>: return a > b ? a : b;
    case kind_of<op::minimum>: return a < b ? a : b;
    case kind_of<op::prelu>: return a >= 0 ? a : math::multiply(a, b);
    default: return math::multiply(math::add(a, -b), math::add(a, -b));
  }
}

constexpr std::uint64_t wrapping_power(std::uint64_t base, std::int64_t exponent) {
  std::uint64_t power = exponent < 0 ? 0 : 1;
  for (; exponent > 0; exponent /= 2, base *= base) {
    if (exponent % 2 == 1) power *= base;
  }
  return power;
}

/// DIV, FLOOR_DIV and FLOOR_MOD. Division by zero gives zero.
constexpr std::uint64_t integer_division(int kind, std::int64_t a, std::int64_t b) {
  const bool modulus = kind == kind_of<op::floor_mod>;
  if (b == 0 || (b == -1 && modulus)) return 0;
  if (b == -1) return 0 - static_cast<std::uint64_t>(a);
  const bool below = kind != kind_of<op::div> && a % b != 0 && (a < 0) != (b < 0);
  if (modulus) return static_cast<std::uint64_t>(below ? a % b + b : a % b);
  return static_cast<std::uint64_t>(below ? a / b - 1 : a / b);
}

/// Arithmetic on stored values, modulo 2^64.
constexpr std::uint64_t integer_arithmetic(int kind, std::int64_t a, std::int64_t b) {
  const auto x = static_cast<std::uint64_t>(a);
  const auto y = static_cast<std::uint64_t>(b);
  switch (kind) {
    case kind_of<op::add>: return x + y;
    case kind_of<op::sub>: return x - y;
    case kind_of<op::mul>: return x * y;
    case kind_of<op::pow>: return wrapping_power(x, b);
    case kind_of<op::maximum>: return a > b ? x : y;
    case kind_of<op::minimum>: return a < b ? x : y;
    case kind_of<op::prelu>: return a >= 0 ? x : x * y;
    case kind_of<op::squared_difference>: return (x - y) * (x - y);
    default: return integer_division(kind, a, b);
  }
}

/// The value that `type` holds when given the low bits of `value`.
constexpr std::int64_t wrapped(std::uint64_t value, element_type type) {
  const int unused = 64 - 8 * size_of(type);
  if (range_of(type).min < 0) return static_cast<std::int64_t>(value << unused) >> unused;
  return static_cast<std::int64_t>(value << unused >> unused);
}

/// A quotient of values less their zero points. Division by zero saturates.
constexpr std::int32_t scaled_quotient(std::int64_t a, std::int64_t b,
                                       quantised_multiplier factor) {
  if (b == 0) return saturate<std::int32_t>(a << 31);
  const auto dividend = static_cast<std::int32_t>(b < 0 ? -a : a);
  const quantised_multiplier inverse =
      fixed::reciprocal(static_cast<std::int32_t>(b < 0 ? -b : b), 31);
  const int headroom = fixed::leading_zeros(dividend < 0 ? ~dividend : dividend) - 1;
  const std::int32_t quotient = high_multiply(dividend << headroom, inverse.value);
  const int left = factor.shift + inverse.shift - headroom;
  const std::int32_t scaled = high_multiply(quotient, factor.value);
  // TFLite's rounding mask overflows from 32 bits on, so the least quotients come out as 1 or -1.
  if (left < -31) return scaled < 0 ? -1 : 1;
  return left < 0 ? rounding_shift_right(scaled, -left) : saturating_shift_left(scaled, left);
}

constexpr void run_scaled_arithmetic(execution& e, const tensor& lhs, const tensor& rhs) {
  const auto combine = [&, finish = output_stage{e.n, e.out()}](auto function) {
    e.generate([&, lhs_zero = lhs.zero_point(), rhs_zero = rhs.zero_point()](std::int64_t i) {
      return finish(function(lhs.at(i) - lhs_zero, rhs.at(i) - rhs_zero));
    });
  };
  if (e.n.is<op::mul>()) {
    const quantised_multiplier factor = product_multiplier(e.g, e.n);
    const bool once = e.n.attributes.rounds_once;
    combine([=](std::int64_t a, std::int64_t b) { return rescale_either(a * b, factor, once); });
  } else if (e.n.is<op::div>()) {
    const quantised_multiplier factor = quotient_multiplier(e.g, e.n);
    combine([=](std::int64_t a, std::int64_t b) { return scaled_quotient(a, b, factor); });
  } else if (e.n.is<op::prelu>()) {
    const quantised_multiplier above = identity_multiplier(e.g, e.n);
    const quantised_multiplier below = slope_multiplier(e.g, e.n);
    combine([=](std::int64_t a, std::int64_t b) {
      return a < 0 ? rescale(a * b, below) : rescale(a, above);
    });
  } else {
    const common_scale common = common_scale_of(e.g, e.n);
    const std::int64_t sign = e.n.is<op::add>() ? 1 : -1;
    const bool squared = e.n.is<op::squared_difference>();
    combine([=](std::int64_t a, std::int64_t b) {
      const std::int64_t sum = common.combine(a, b, sign);
      return common.finish(squared ? sum * sum : sum);
    });
  }
}

/// The others work on stored values, whatever their scales.
constexpr bool honours_scales(const site& s) {
  return is_quantised(s.out()) &&
         s.n.is<op::add, op::sub, op::mul, op::div, op::prelu, op::squared_difference>();
}

constexpr void run_arithmetic(execution& e) {
  const broadcast_tensor lhs{e.in(0), e.out().shape};
  const broadcast_tensor rhs{e.in(1), e.out().shape};
  const int kind = e.n.kind;
  const real_range bounds = bounds_of(e.n);
  if (is_real(lhs)) {
    e.generate([&](std::int64_t i) {
      return bounds.clamp(real_arithmetic(kind, real_at(lhs, i), real_at(rhs, i)));
    });
  } else if (honours_scales(e)) {
    run_scaled_arithmetic(e, lhs, rhs);
  } else {
    const value_range range = activation_range(bounds, e.out());
    e.generate([&](std::int64_t i) {
      return range.clamp(wrapped(integer_arithmetic(kind, lhs.at(i), rhs.at(i)), lhs.type));
    });
  }
}

constexpr bool inspect_arithmetic(inspection& c) {
  const bool narrowing_product = c.n.is<op::mul>() && c.in().type == int16 && honours_scales(c);
  return c.supports_types(is_number(c.in()) && c.in(1).type == c.in().type &&
                          (c.out().type == c.in().type || narrowing_product)) &&
         c.supports_types(!honours_scales(c) ||
                          (is_scaled(c.in(0)) && is_scaled(c.in(1)) && is_scaled(c.out()))) &&
         yields_broadcast(c);
}

constexpr kernel kernel_for(
    one_of<op::add, op::sub, op::mul, op::div, op::floor_div, op::floor_mod, op::pow, op::maximum,
           op::minimum, op::squared_difference, op::prelu> auto /*type*/) {
  return {inspect_arithmetic, run_arithmetic};
}

}  // namespace carina::reference::detail
