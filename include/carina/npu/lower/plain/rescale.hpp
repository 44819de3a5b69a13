#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "carina/npu/lower/lowering.hpp"
#include "carina/npu/lower/movement/reshape.hpp"
#include "carina/npu/lower/plain/arithmetic.hpp"
#include "carina/npu/lower/plain/narrow.hpp"
#include "carina/npu/lower/plain/table.hpp"
#include "carina/npu/lower/scaling.hpp"
#include "carina/npu/lower/windows/filters.hpp"
#include "carina/npu/lower/windows/partial_sums.hpp"
#include "carina/npu/lower/windows/slide.hpp"

namespace carina::npu {

template <>
struct lowering<op::rescale> {
  static constexpr std::string_view method =
      "Part of the operation before, or one of its own. Factors for each channel take a depthwise "
      "convolution or, from int32, an operation for each run of equal shifts. uint16 takes two "
      "more.";
  static constexpr constraint constraints[] = {
      {"The input has at most 32 bits.", "let it follow the operator that makes its input",
       [](const context& c) {
         using enum element_type;
         return check_type(c.input_tensor(), {int8, uint8, int16, uint16, int32});
       }}};

  static constexpr void lower(context& c) {
    using enum element_type;
    array from = c.input().with_zero_point(c.attributes().input_zero_point);
    const array to = c.output().with_zero_point(c.attributes().output_zero_point);
    const value_range range = reference::output_range(c.node(), c.output_tensor());
    if (from.type == uint16) {
      from = c.let(top_bit_flipped(c, from), int16).with_zero_point(from.zero_point + INT16_MIN);
    }
    if (to.type == uint16) {
      const array centred = c.temporary(to.shape, int16, to.zero_point + INT16_MIN);
      store_scaled(c, centred, from, {range.min + INT16_MIN, range.max + INT16_MIN});
      c.store(to.as(int16), top_bit_flipped(c, centred));
    } else if (to.type == int32 && range != range_of(int32)) {
      const array unbounded = c.temporary(to.shape, int32);
      store_scaled(c, unbounded, from, range);
      c.store(to, clamped_int32(c, unbounded, range));
    } else if (keeps_values(c, to, from) && range == range_of(to.type)) {
      pass_through(c, from);
    } else {
      store_scaled(c, to, from, range);
    }
  }

 private:
  /// The hardware is known to take only signed 16-bit values. This is 32,768 less than a uint16,
  /// and also the way back.
  static constexpr formula top_bit_flipped(context& c, const array& a) {
    const array bits = a.as(element_type::int16);
    const array sign = c.let((bits + 1).weighted(2, 1).clamped({-1, 1}), element_type::int16);
    return (bits - sign).weighted(1, 1 << 15);
  }

  static constexpr bool keeps_values(const context& c, const array& to, const array& from) {
    return bits_dropped_by(c.node()) == 0 && from.type == to.type &&
           from.zero_point == to.zero_point;
  }

  static constexpr void store_scaled(context& c, const array& to, array from, value_range range) {
    const primitive stage{.output_scale = as_scaling(c.node().factor()),
                          .rounding = rounding_of(c.node()),
                          .clamp = range};
    if (from.type == element_type::int32) {
      if (try_joining_producer(c, to, range)) return;
      if (to.type != from.type) from = narrow_form(c, c.node().inputs[0]).value_or(from);
    }
    if (c.node().factors.size() > 1) return store_by_channel(c, to, from, stage);
    formula f = converted(from).scaled(stage.output_scale);
    if (from.type == element_type::int32) {
      f = rescaled(from, c.node().factor());
    } else if (keeps_values(c, to, from)) {
      f = values_of(from);  // The operation before can take a mere clamp on itself.
    } else if (to.type == element_type::int32) {
      f = scaled_to_int32(c, from);
    }
    c.store(to, f.rounded(stage.rounding).clamped(range));
  }

  /// A U55 is not known to apply a multiplier on the way from a narrow input to an int32 output.
  static constexpr formula scaled_to_int32(context& c, const array& narrow) {
    if (bits_dropped_by(c.node()) == 0) return narrow + 0;
    if (c.accelerator().is_u85()) return (narrow + 0).scaled(as_scaling(c.node().factor()));
    return rescaled(widened(c, narrow), c.node().factor());
  }

  /// The operation that makes the int32 input can also round off its low bits.
  static constexpr bool try_joining_producer(context& c, const array& to, value_range range) {
    const int bits = bits_dropped_by(c.node());
    const node* const maker = c.producer(c.node().inputs[0]);
    if (bits == none || maker == nullptr) return false;
    if (const std::optional<formula> table = rounded_table(c, bits)) {
      if (to.type == element_type::int16 && to.zero_point == 0 && range == range_of(to.type)) {
        c.store(to, *table);
      } else {
        c.store(to, (c.let(*table, element_type::int16) + 0).clamped(range));
      }
      return true;
    }
    if (c.links().readers[c.node().inputs[0]].size() > 1) return false;
    const std::optional<formula> f = as_one_operation(c, *maker);
    if (!f || (bits > 0 && f->settings.output_scale.shift > 0)) return false;
    c.store(to, f->shifted(f->settings.output_scale.shift + bits)
                    .rounded(rounding::natural)
                    .clamped(range));
    return true;
  }

  static constexpr void store_by_channel(context& c, const array& to, array from,
                                         const primitive& stage) {
    vector<channel_scale> scales;
    for (const quantised_multiplier factor : c.node().factors)
      scales.push_back({0, as_scaling(factor)});
    if (from.type == element_type::int16 && from.zero_point != 0) from = widened(c, from);
    if (from.type == element_type::int32) return finish_sums(c, to, from, scales, stage);
    filter ones = uniform_filter(c, 1, {}, {}, [](int, int) { return 1; });
    ones.channels = std::move(scales);
    slide(c, {.input = as_image(from),
              .output = as_image(to),
              .settings = {.operation = operation::depthwise,
                           .filter = c.add_filter(std::move(ones)),
                           .rounding = stage.rounding,
                           .clamp = stage.clamp}});
  }
};

}  // namespace carina::npu
