#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/core/math.hpp"

namespace carina {

/// A real factor as TFLite stores it: value * 2^(shift - 31).
struct quantised_multiplier {
  std::int32_t value = 0;  ///< Normally at least 2^30 in magnitude, or 0.
  int shift = 0;           ///< From -31 to 31; positive is to the left.

  /// The factor rounded to 16 bits, as used on 64-bit sums: its real value is this * 2^(shift -
  /// 15).
  constexpr std::int32_t short_value() const {
    return value < 0x7fff0000 ? (value + 0x8000) >> 16 : 0x7fff;
  }
  friend constexpr bool operator==(quantised_multiplier, quantised_multiplier) = default;
};

/// One, for `rescale_once`.
inline constexpr quantised_multiplier unit_multiplier{1, 31};

/// Factors under 2^-32 become 0, and those of 2^31 or more saturate.
constexpr quantised_multiplier quantise_multiplier(double real) {
  if (math::is_nan(real) || math::abs(real) < 0x1p-33) return {};
  if (math::abs(real) >= INT32_MAX) return {real < 0 ? -INT32_MAX : INT32_MAX, 31};
  math::decomposed parts = math::frexp(real);
  std::int64_t value = math::to_integer(math::round(parts.fraction * 0x1p31));
  if (value > INT32_MAX) {
    value /= 2;
    ++parts.exponent;
  }
  if (parts.exponent < -31) return {};
  return {static_cast<std::int32_t>(value), parts.exponent};
}

template <class Narrow>
constexpr Narrow saturate(std::int64_t value) {
  constexpr std::int64_t least = std::numeric_limits<Narrow>::min();
  constexpr std::int64_t greatest = std::numeric_limits<Narrow>::max();
  if (value < least) return least;
  return static_cast<Narrow>(value > greatest ? greatest : value);
}

/// a * b / 2^31, saturated, with ties towards +infinity: the "rounding doubling high multiply".
constexpr std::int32_t high_multiply(std::int32_t a, std::int32_t b) {
  return saturate<std::int32_t>((std::int64_t{a} * b + (1 << 30)) >> 31);
}

/// x / 2^bits with ties away from zero, for `bits` from 0 to 62.
constexpr std::int32_t rounding_shift_right(std::int32_t x, int bits) {
  if (bits == 0) return x;
  const std::int64_t half = std::int64_t{1} << (bits - 1);
  return static_cast<std::int32_t>((x + half - (x < 0 ? 1 : 0)) >> bits);
}

/// x * 2^bits, saturated, for `bits` from 0 to 31.
constexpr std::int32_t saturating_shift_left(std::int32_t x, int bits) {
  return saturate<std::int32_t>(std::int64_t{x} << bits);
}

/// dividend / divisor with ties away from zero, for a positive divisor.
constexpr std::int64_t rounding_divide(std::int64_t dividend, std::int64_t divisor) {
  return (dividend < 0 ? dividend - divisor / 2 : dividend + divisor / 2) / divisor;
}

/// TFLite's scaling of a 32-bit value, which rounds twice. Wider values wrap, as they do there.
constexpr std::int32_t rescale(std::int64_t x, quantised_multiplier factor) {
  const int left = factor.shift > 0 ? factor.shift : 0;
  const auto widened = static_cast<std::int32_t>(x << left);
  return rounding_shift_right(high_multiply(widened, factor.value), left - factor.shift);
}

/// x * factor with one rounding, ties towards +infinity, for `x` of up to 32 bits.
constexpr std::int64_t rescale_once(std::int64_t x, quantised_multiplier factor) {
  const int right = 31 - factor.shift;
  return (x * factor.value + ((std::int64_t{1} << right) >> 1)) >> right;
}

/// `rescale_once`, saturated, or `rescale`.
constexpr std::int32_t rescale_either(std::int64_t x, quantised_multiplier factor, bool once) {
  if (!once) return rescale(x, factor);
  return saturate<std::int32_t>(rescale_once(static_cast<std::int32_t>(x), factor));
}

/// TFLite's scaling of a 64-bit sum: a 16-bit factor, and one rounding with ties towards +infinity.
constexpr std::int32_t rescale_wide(std::int64_t x, quantised_multiplier factor) {
  const int right = std::max(15 - factor.shift, 1);
  const std::uint64_t product =
      static_cast<std::uint64_t>(x) * static_cast<std::uint64_t>(factor.short_value());
  const auto rounded = static_cast<std::int64_t>(product + (std::uint64_t{1} << (right - 1)));
  return static_cast<std::int32_t>(rounded >> right);
}

}  // namespace carina
