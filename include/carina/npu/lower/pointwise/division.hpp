#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include "carina/npu/lower/lowering.hpp"
#include "carina/npu/lower/pointwise/gain.hpp"
#include "carina/npu/lower/pointwise/lookup.hpp"
#include "carina/npu/lower/pointwise/operands.hpp"
#include "carina/npu/lower/scaling.hpp"
#include "carina/reference/parameters/arithmetic.hpp"
#include "carina/reference/responses.hpp"

namespace carina::npu {

namespace detail {

/// Which of two inputs is not the constant.
constexpr int varying_input(const context& c) { return c.input_tensor(0).constant() ? 1 : 0; }

constexpr bool divides_natively(const context& c) {
  return c.accelerator().is_u85() && c.input_tensor().type == element_type::int32;
}

/// A divisor of 0, which TFLite rejects and the hardware leaves undefined, gives 0.
constexpr void divide_int32(context& c) {
  const operand_pair in{c};
  const array is_zero = c.let(formula::of(operation::equal, in.rhs.raw(), 0));
  const array divisor = c.let(in.rhs.raw() - is_zero);
  const array quotient = c.let(formula::of(operation::divide, in.lhs.raw(), divisor));
  formula result = formula::of(operation::bit_and_not, quotient, is_zero);
  if (const value_range range = output_range(c); range != range_of(element_type::int32)) {
    result = clamped_int32(c, c.let(result), range);
  }
  c.store(c.output().raw(), result);
}

}  // namespace detail

/// The NPU cannot divide quantised values, but with a constant for each channel there are only 256
/// cases to match.
template <>
struct lowering<op::div> {
  static constexpr std::string_view method =
      "A depthwise convolution whose scales match all 256 inputs, or else a table for each "
      "channel. The U85 also divides int32.";
  static constexpr constraint constraints[] = {
      {"The input is int8 or uint8, with one scale; or int32 on a U85.",
       "multiply by a reciprocal instead",
       [](const context& c) {
         if (c.input_tensor().type != element_type::int32) return eight_bit_input.check(c);
         return detail::divides_natively(c) ? status{} : fail("only an Ethos-U85 divides int32");
       }},
      {"With 8 bits, a step of the dividend moves the quotient by about a step or more.",
       "multiply by a reciprocal instead",
       [](const context& c) -> status {
         if (reference::is_portable(c.graph(), c.node())) return {};
         return fail(
             "TFLite shifts its least quotients by over 31 bits, which differs between processors");
       }},
      {"With 8 bits, one input is a constant, with a value for each of up to 4,096 channels.",
       "multiply by a reciprocal instead", [](const context& c) -> status {
         if (detail::divides_natively(c)) return {};
         const tensor& fixed = c.input_tensor(1 - detail::varying_input(c));
         const int channels = c.output_tensor().shape.from_back(0);
         if (!fixed.constant()) return fail("both inputs are computed at run time");
         if (fixed.shape.elements() == channels && fixed.shape.from_back(0) == channels &&
             channels <= 4096 &&
             c.input_tensor(detail::varying_input(c)).shape == c.output_tensor().shape) {
           return {};
         }
         return fail("its constant is ", fixed.shape, " and its output ", c.output_tensor().shape);
       }}};

  static constexpr void lower(context& c) {
    if (detail::divides_natively(c)) return detail::divide_int32(c);
    const int operand = detail::varying_input(c);
    const array from =
        c.input(operand).rank() > 0 ? c.input(operand) : c.input(operand).reshaped({1});
    const array to = c.output().reshaped(from.shape);
    const int channels = from.shape.from_back(0);
    graph probe = reference::isolate(c.graph(), c.node());
    probe.tensors[operand].shape = {1, 256};
    probe.tensors[1 - operand].shape = {channels, 1};
    probe.tensors.back().shape = {channels, 256};
    result<byte_vector> computed = reference::responses(probe, operand);
    if (!computed) return c.require(computed.error());
    const bytes tables = c.keep(*std::move(computed));
    if (try_gains(c, to, from, tables)) return;
    for (int channel = 0, last = from.rank() - 1; channel < channels; ++channel) {
      look_up(c, to.slice(last, channel, 1), from.slice(last, channel, 1),
              c.add_table(tables.subspan(256 * channel, 256)));
    }
  }

 private:
  /// Succeeds if each channel's table is a straight line through the zero points, rounded once.
  static constexpr bool try_gains(context& c, const array& to, const array& from, bytes tables) {
    const value_range stored = output_range(c);
    const value_range limits{stored.min - to.zero_point, stored.max - to.zero_point};
    byte_vector signs;
    vector<channel_scale> scales;
    for (int channel = 0; channel < from.shape.from_back(0); ++channel) {
      const auto wanted = [&](int i) {
        return load_element(tables.data(), to.type, 256 * channel + i) - to.zero_point;
      };
      const int sign = wanted(255) >= wanted(0) ? 1 : -1;
      gain_range gains;
      for (int i = 0; i < 256; ++i)
        gains.require(sign * (centred_range(from).min + i), wanted(i), limits);
      if (scales.push_back({0, gains.pick()}).scaling.multiplier == 0) return false;
      signs.push_back(static_cast<char>(sign));
    }
    const int filter_index = c.add_filter(
        {.data = c.keep(std::move(signs)), .step = {.output = 1}, .channels = std::move(scales)});
    c.store(to, filtered(from, filter_index).rounded(rounding::natural).clamped(stored));
    return true;
  }
};

}  // namespace carina::npu
