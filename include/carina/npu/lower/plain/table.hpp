#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "carina/npu/lower/lowering.hpp"
#include "carina/reference/parameters/plain.hpp"

// The hardware's 16-bit table rounds its result to 16 bits, whereas TOSA's keeps 7 bits more.
namespace carina::npu {

namespace detail {

struct segment {
  std::int64_t start = 0;
  std::int64_t slope = 0;
};

/// The input of a TABLE through the hardware's, which has `adjust(segment)` for each of the node's.
constexpr formula through_segments(context& c, const node& table, auto adjust) {
  const tensor& points = c.graph().input_of(table, 1);
  byte_vector data;
  for (int i = 0; i < reference::table_segments; ++i) {
    const segment made = adjust(segment{points.at(i), points.at(i + 1) - points.at(i)});
    append_integer(data, static_cast<std::int16_t>(made.start));
    append_integer(data, static_cast<std::int16_t>(made.slope));
  }
  return values_of(c.contents(table.inputs[0]).raw())
      .through_table(c.add_table(c.keep(std::move(data))));
}

}  // namespace detail

/// If a TABLE makes the node's input, the int16 values that remain once `bits` are rounded off.
constexpr std::optional<formula> rounded_table(context& c, int bits) {
  const node* const maker = c.producer(c.node().inputs[0]);
  if (maker == nullptr || !maker->is<op::table>() || bits != reference::table_fraction_bits ||
      !c.graph().input_of(*maker, 1).constant()) {
    return {};
  }
  return detail::through_segments(c, *maker, [](detail::segment s) { return s; });
}

template <>
struct lowering<op::table> {
  static constexpr std::string_view method =
      "For int16, one table if a RESCALE or a shift then rounds off the 7 extra bits. Otherwise "
      "three tables give the terms of the interpolation.";
  static constexpr constraint constraints[] = {constant_parameters<>};

  static constexpr void lower(context& c) {
    using detail::segment;
    constexpr int unit = 1 << reference::table_fraction_bits;
    const auto look_up = [&c](auto adjust) {
      return c.let(detail::through_segments(c, c.node(), adjust), element_type::int16);
    };
    const array slopes = look_up([](segment s) { return segment{s.slope, 0}; });
    const array fractions = look_up([](segment /*s*/) { return segment{0, unit}; });
    const array rises = c.let(slopes * fractions);
    const array starts = look_up([](segment s) { return segment{s.start, 0}; });
    c.store(c.output().raw(), c.let(starts * unit) + rises);
  }
};

}  // namespace carina::npu
