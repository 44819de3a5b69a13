#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "carina/core/fixed_point.hpp"
#include "carina/npu/lower/context.hpp"
#include "carina/reference/parameters/tables.hpp"

// TFLite's factors and tables in the hardware's terms.
namespace carina::npu {

/// With double rounding, the hardware then agrees with `rescale`. The factor must not be negative.
constexpr scaling as_scaling(quantised_multiplier factor) {
  return {static_cast<std::uint32_t>(factor.value), 31 - factor.shift};
}

/// The hardware's name for how the node rounds its result.
constexpr rounding rounding_of(const node& n) {
  return n.attributes.rounds_once ? rounding::natural : rounding::double_round;
}

/// `as_scaling`, refusing the node if `rescale` would wrap for values up to `magnitude`.
constexpr scaling checked_scaling(context& c, quantised_multiplier factor, std::int64_t magnitude) {
  if (!c.attributes().rounds_once && factor.shift > 0 &&
      magnitude > std::int64_t{INT32_MAX} >> factor.shift) {
    c.refuse("its scales call for a factor near 2^", factor.shift, ", which overflows 32 bits");
  }
  return as_scaling(factor);
}

/// The values that an array can have once its zero point is subtracted.
constexpr value_range centred_range(const array& a) {
  const value_range stored = range_of(a.type);
  return {stored.min - a.zero_point, stored.max - a.zero_point};
}

constexpr std::int64_t magnitude_of(const array& a) {
  return std::max(-centred_range(a).min, centred_range(a).max);
}

/// `rescale` of 32-bit values, for which the multiplier has to be an operand.
constexpr formula rescaled(const array& wide, quantised_multiplier factor) {
  return (wide * factor.value).shifted(31 - factor.shift);
}

/// 8- or 16-bit values, less their zero point, as int32.
constexpr array widened(context& c, const array& narrow) {
  return narrow.type == element_type::int32 ? narrow : c.let(narrow + 0);
}

/// The hardware's clamp has no effect on a 32-bit result, so that takes two operations.
constexpr formula clamped_int32(context& c, const array& wide, value_range range) {
  const array floored = c.let(maximum(wide, static_cast<std::int32_t>(range.min)));
  return minimum(floored, static_cast<std::int32_t>(range.max));
}

/// 8- or 16-bit values times 2^`bits`, up to 7. Folding the shift into a later scaling would move
/// that scaling's first rounding.
constexpr formula shifted_left(context& c, const array& narrow, int bits) {
  // 128 is too large for int8, but not as a distance from a zero point.
  const std::int32_t least = narrow.type == element_type::int8 ? INT8_MIN : 0;
  return narrow * c.constant(least + (1 << bits), narrow.type).with_zero_point(least);
}

/// A table whose entry `i`, counted from the least index, is `value_at(i)`.
constexpr int tabulated(context& c, element_type entries, auto value_at) {
  constexpr int size = 256;
  byte_vector data(size * size_of(entries));
  for (int i = 0; i < size; ++i) store_element(data.data(), entries, i, value_at(i));
  return c.add_table(c.keep(std::move(data)));
}

constexpr int tabulated(context& c, const reference::int16_table& table) {
  byte_vector data;
  for (int i = 0; i + 1 < table.points.count(); ++i) {
    append_integer(data, table.points[i]);
    append_integer(data, static_cast<std::int16_t>(table.points[i + 1] - table.points[i]));
  }
  return c.add_table(c.keep(std::move(data)));
}

}  // namespace carina::npu
