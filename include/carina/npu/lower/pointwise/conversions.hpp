#pragma once

#include <cstdint>
#include <string_view>

#include "carina/npu/lower/lowering.hpp"
#include "carina/npu/lower/movement/move.hpp"
#include "carina/npu/lower/pointwise/comparisons.hpp"
#include "carina/npu/lower/pointwise/operands.hpp"
#include "carina/npu/lower/pointwise/wrapping.hpp"
#include "carina/npu/lower/scaling.hpp"
#include "carina/reference/parameters/arithmetic.hpp"

namespace carina::npu {

/// Stores a result that fits `to`, which may be int64.
constexpr void store_integers(context& c, const array& to, const formula& f) {
  if (to.type != element_type::int64) return c.store(to.raw(), f);
  c.store(to.as(element_type::int32), f);
  c.store(to.as(element_type::int32, 4), c.let(f.clamped({-1, 0}), element_type::int8) + 0);
}

template <>
struct lowering<op::cast> {
  static constexpr std::string_view method =
      "One operation to widen; a copy of the low bytes to narrow.";
  static constexpr constraint constraints[] = {
      {"The input and the output are boolean, int8, uint8, int16, int32 or int64; or one is int16 "
       "and the other uint16.",
       quantise_the_model, [](const context& c) {
         const auto has_16_bits = [](const tensor& t) {
           return t.type == element_type::int16 || t.type == element_type::uint16;
         };
         if (has_16_bits(c.input_tensor()) && has_16_bits(c.output_tensor())) return status{};
         status outcome = check_integer(c.input_tensor());
         return outcome ? check_integer(c.output_tensor()) : outcome;
       }}};

  static constexpr void lower(context& c) {
    const array from = c.input().raw();
    const array to = c.output().raw();
    if (c.output_tensor().type == element_type::boolean) {
      store_equality(c, to, order_of(c, from, c.constant(0, from.type)), false);
    } else if (to.element_bytes() > from.element_bytes()) {
      store_integers(c, to, from + 0);
    } else {
      move_to_output(c, from.as(to.type));
    }
  }
};

template <>
struct lowering<op::quantize> {
  static constexpr std::string_view method =
      "A table between 8-bit types; else one operation, or two from or to int32.";
  static constexpr constraint constraints[] = {
      {"The input and the output are int8, uint8, int16 or int32, with one scale each.",
       "give the model integer inputs and outputs",
       [](const context& c) {
         using enum element_type;
         status outcome;
         for (const tensor* t : {&c.input_tensor(), &c.output_tensor()}) {
           if (outcome) outcome = check_type(*t, {int8, uint8, int16, int32});
           if (outcome) outcome = check_single_scale(*t);
         }
         return outcome;
       }},
      no_overflow};

  static constexpr void lower(context& c) {
    const array from = c.input();
    const array to = c.output();
    const quantised_multiplier factor = reference::identity_multiplier(c.graph(), c.node());
    const scaling scale = checked_scaling(c, factor, magnitude_of(from));
    if (from.element_bytes() <= 2 && to.element_bytes() <= 2)
      return c.store(to, converted(from).scaled(scale));
    const formula product = rescaled(widened(c, from), factor);
    if (to.element_bytes() <= 2 || to.zero_point == 0) return c.store(to, product);
    // The hardware adds no zero point to an int32 result.
    const array zero_point = c.constant(to.zero_point);
    store_wrapping(c, to, operation::add, c.let(product), zero_point);
  }
};

}  // namespace carina::npu
