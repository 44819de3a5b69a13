#pragma once

#include <cstdint>
#include <string_view>

#include "carina/npu/lower/lowering.hpp"
#include "carina/npu/lower/plain/bounds.hpp"
#include "carina/npu/lower/plain/narrow.hpp"
#include "carina/npu/lower/scaling.hpp"

namespace carina::npu {

template <one_of<op::bitwise_and, op::bitwise_or, op::bitwise_xor> Op>
struct lowering<Op> {
  static constexpr std::string_view method =
      "On a U85, one operation, or three for XOR. The others look up each pair of nibbles, in "
      "seven. NOT is a subtraction.";
  static constexpr constraint constraints[] = {plain_integers};

  static constexpr void lower(context& c) {
    const array a = c.input(0).raw();
    const array b = c.input(1).raw();
    const array to = c.output().raw();
    if (std::same_as<Op, op::bitwise_xor> && value_bounds{c}.of_input(1) == value_range{-1, -1})
      return c.store(to, -1 - a);
    if (!c.accelerator().is_u85()) return by_nibbles(c, bytes_of(to), bytes_of(a), bytes_of(b));
    const formula both = formula::of(operation::bit_and, a, b);
    const formula either = formula::of(operation::bit_or, a, b);
    if (!std::same_as<Op, op::bitwise_xor>)
      return c.store(to, std::same_as<Op, op::bitwise_and> ? both : either);
    const array all = c.let(either, to.type);
    c.store(to, formula::of(operation::bit_and_not, all, c.let(both, to.type)));
  }

 private:
  static constexpr int combined(int a, int b) {
    if (std::same_as<Op, op::bitwise_xor>) return a ^ b;
    return std::same_as<Op, op::bitwise_and> ? a & b : a | b;
  }

  static constexpr array bytes_of(const array& a) {
    const array first = a.as(element_type::uint8);
    return a.element_bytes() == 1 ? first : first.with_axis(a.rank(), a.element_bytes(), 1);
  }

  static constexpr void by_nibbles(context& c, const array& to, const array& a, const array& b) {
    const auto look_up = [&c](const formula& index, auto entry_at) {
      constexpr element_type type = element_type::uint8;
      return c.let(index.through_table(tabulated(c, type, entry_at)), type);
    };
    const auto nibble = [&](int bit) {
      const array high = look_up(values_of(a), [bit](int i) { return (i >> bit & 15) << 4; });
      const array low = look_up(values_of(b), [bit](int i) { return i >> bit & 15; });
      return look_up(high + low, [bit](int i) { return combined(i >> 4, i & 15) << bit; });
    };
    const array lower = nibble(0);
    c.store(to, lower + nibble(4));
  }
};

}  // namespace carina::npu
