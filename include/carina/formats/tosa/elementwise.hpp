#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <utility>

#include "carina/formats/tosa/translation.hpp"

/// Operators on single values, and reductions.
namespace carina::tosa {

/// For an operator that the graph has with the same operands.
template <operator_type Op>
constexpr void as(translation& t) {
  t.emit<Op>(t.inputs());
}

template <operator_type Op>
constexpr void along_axis(translation& t) {
  t.emit<Op>({t.input(), t.integers({t.axis()})}, {.keep_dims = !std::same_as<Op, op::arg_max>});
}

constexpr void multiply(translation& t) {
  if (!t.is_constant(2, "shift") || !t.yields(element_type::int32)) return;
  const std::int64_t shift = t.in(2).at(0);
  const int most = t.in().type == element_type::int32 ? 63 : 0;
  if (t.require(shift >= 0 && shift <= most, "its shift is ", shift, "; the range is 0 to ",
                most)) {
    t.emit<op::plain_mul>({t.input(0), t.input(1)}, {.shift = static_cast<int>(shift)});
  }
}

constexpr void shift_right(translation& t) {
  t.emit<op::arithmetic_right_shift>(t.inputs(), {.rounds_shift = t.options().scalar<bool>(0)});
}

constexpr void complement(translation& t) {
  t.emit<op::bitwise_xor>({t.input(), t.scalar(-1, t.in().type)});
}

constexpr void look_up(translation& t) {
  const bool narrow = t.in().type == element_type::int8;
  if (!t.is_constant(1, "table", narrow ? 256 : 513) ||
      !t.require(t.in(1).type == t.in().type, "its table is ", name_of(t.in(1).type)) ||
      !t.yields(narrow ? element_type::int8 : element_type::int32)) {
    return;
  }
  narrow ? as<op::lookup>(t) : as<op::table>(t);
}

/// A RESCALE by one.
constexpr void convert(translation& t, int from, attributes settings, int to = none) {
  settings.rounds_once = true;
  t.emit<op::rescale>({from}, settings, to).factors = {unit_multiplier};
}

constexpr void clamp(translation& t) {
  const element_type type = t.in().type;
  const auto bound = [&](int slot) {
    const bytes stored = t.options().list<char>(slot).contents();
    const bool whole = t.require(std::ssize(stored) >= size_of(type), "it lacks a bound");
    return whole ? load_element(stored.data(), type, 0) : 0;
  };
  const value_range range{bound(0), bound(1)};
  if (t.yields(type) && t.require(range.min <= range.max, "its bounds are in the wrong order")) {
    convert(t, t.input(), {.clamp = range});
  }
}

constexpr void negate(translation& t) {
  using enum element_type;
  const element_type type = t.in().type;
  const shape size = t.in().shape;
  const std::int32_t from = t.zero_point(1, type);
  const std::int32_t to = t.zero_point(2, type);
  if (!t.yields(type)) return;
  if (type == int32) {
    t.emit<op::plain_sub>({t.scalar(0, int32), t.input()});
    return;
  }
  const int wide = t.temporary(size, int32);
  const int negated = t.temporary(size, int32);
  convert(t, t.input(), {.input_zero_point = from}, wide);
  t.emit<op::plain_sub>({t.scalar(0, int32), wide}, {}, negated);
  convert(t, negated, {.output_zero_point = to});
}

/// TFLite's ABS would have to wrap for the least value.
constexpr void magnitude(translation& t) {
  const int negated = t.temporary(t.in().shape, element_type::int32);
  t.emit<op::plain_sub>({t.scalar(0, element_type::int32), t.input()}, {}, negated);
  t.emit<op::maximum>({t.input(), negated});
}

/// TOSA's tensors have no sign; an operator says how it reads them.
constexpr element_type unsigned_form(translation& t, element_type type) {
  t.require(size_of(type) <= 2, "only 8- and 16-bit values can be unsigned");
  return size_of(type) == 1 ? element_type::uint8 : element_type::uint16;
}

/// An input of the graph that is read only this way takes the unsigned type itself.
constexpr int unsigned_input(translation& t) {
  const element_type type = unsigned_form(t, t.in().type);
  if (t.is_imported(t.input()) && t.has_one_use(t.input())) {
    t.g.tensors[t.input()].type = type;
    return t.input();
  }
  const int read = t.temporary(t.in().shape, type);
  t.emit<op::cast>({t.input()}, {}, read);
  return read;
}

/// Likewise an output of the graph. Any other needs a cast from the tensor that this returns.
constexpr int unsigned_output(translation& t) {
  const element_type type = unsigned_form(t, t.out().type);
  if (!t.is_exported(t.output()) || !t.has_one_use(t.output()))
    return t.temporary(t.out().shape, type);
  t.g.tensors[t.output()].type = type;
  return t.output();
}

constexpr void cast(translation& t) {
  t.emit<op::cast>({t.options().scalar<bool>(0) ? unsigned_input(t) : t.input()});
}

constexpr vector<quantised_multiplier> factors_of(translation& t, bool per_channel) {
  const int count = per_channel ? t.in().shape.from_back(0) : 1;
  vector<quantised_multiplier> factors;
  if (!t.is_constant(1, "multiplier", count) || !t.is_constant(2, "shift", count) ||
      !t.afford(count))
    return factors;
  const std::int64_t greatest = t.in().type == element_type::int64 ? INT16_MAX : INT32_MAX;
  for (int channel = 0; channel < count && t.outcome; ++channel) {
    const std::int64_t multiplier = t.in(1).at(channel);
    const std::int64_t shift = t.in(2).at(channel);
    if (t.require(multiplier >= 0 && multiplier <= greatest && shift >= 2 && shift <= 62,
                  "its multiplier ", multiplier, " or its shift ", shift,
                  " is out of TOSA's range")) {
      factors.push_back({static_cast<std::int32_t>(multiplier), 31 - static_cast<int>(shift)});
    }
  }
  return factors;
}

constexpr void rescale(translation& t) {
  enum slot : std::uint8_t { scale_32, rounding, per_channel, input_unsigned, output_unsigned };
  // An inexact rounding may give either of the others' results.
  enum mode : std::uint8_t { single = 1, inexact, twice };
  const flat::table& options = t.options();
  const auto how = options.scalar<std::uint32_t>(rounding);
  t.require(how == single || how == inexact || (how == twice && options.scalar<bool>(scale_32)),
            "its rounding mode is unknown, or needs a 32-bit multiplier");
  vector<quantised_multiplier> factors = factors_of(t, options.scalar<bool>(per_channel));
  const int from = options.scalar<bool>(input_unsigned) ? unsigned_input(t) : t.input();
  const int to = options.scalar<bool>(output_unsigned) ? unsigned_output(t) : t.output();
  // The second rounding needs a shift of over 31 bits.
  const auto is_short = [](quantised_multiplier factor) { return factor.shift >= 0; };
  const attributes settings{.rounds_once = how != twice || std::ranges::all_of(factors, is_short),
                            .input_zero_point = t.zero_point(3, t.g.tensors[from].type),
                            .output_zero_point = t.zero_point(4, t.g.tensors[to].type)};
  t.emit<op::rescale>({from}, settings, to).factors = std::move(factors);
  if (to != t.output()) t.emit<op::cast>({to});
}

}  // namespace carina::tosa
