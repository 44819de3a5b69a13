#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "carina/npu/lower/lowering.hpp"
#include "carina/npu/lower/rows/row_layout.hpp"
#include "carina/npu/lower/rows/two_class_softmax.hpp"
#include "carina/npu/lower/scaling.hpp"
#include "carina/reference/parameters/softmax.hpp"

namespace carina::npu {

inline constexpr constraint addressable_rows{
    "A row has at most 65,536 elements.",
    "leave the operator out: it keeps the order of its inputs",
    [](const context& c) { return check_row_length(c, largest_dimension); }};

namespace detail {

/// Each value's distance below the greatest of its row, which indexes 32-bit tables.
class distances {
 public:
  constexpr distances(context& c, const row_layout& rows) : below_{rows.input - rows.maxima(c)} {}

  constexpr array look_up(context& c, auto value_at) const {
    const int table = tabulated(c, element_type::int32, [&](int i) { return value_at(255 - i); });
    const formula indexed = below_.clamped(range_of(element_type::int8)).through_table(table);
    return c.let(indexed, element_type::int32, INT8_MAX).raw();
  }

  /// The exponentials in Q12, which has room for their sum.
  constexpr array summands(context& c, const vector<std::int32_t>& exponentials) const {
    return look_up(c,
                   [&](int distance) { return rounding_shift_right(exponentials[distance], 12); });
  }

 private:
  formula below_;
};

/// The sum of each row's exponentials in Q12, which saturates for thousands of equal values.
constexpr array saturating_sums(context& c, const row_layout& rows, const array& summands) {
  constexpr int most_that_fit = 4095;
  const auto partial_sum = [&](int first) {
    return rows.sums(c, summands.slice(2, first, std::min(most_that_fit, rows.length() - first)));
  };
  array sum = partial_sum(0);
  for (int first = most_that_fit; first < rows.length(); first += most_that_fit) {
    const array room = c.let(INT32_MAX - sum);
    sum = c.let(sum + c.let(minimum(partial_sum(first), room)));
  }
  return sum;
}

constexpr void lower_8_bit_softmax(context& c, const row_layout& rows) {
  const vector<std::int32_t> exponentials = reference::softmax_exponentials(c.graph(), c.node());
  if (rows.length() == 2) return two_class_softmax{rows, exponentials}.emit(c);

  // For many rows, a second table is faster than a shift, and no exponential need be kept.
  const distances below{c, rows};
  const auto look_up_powers = [&] {
    return below.look_up(c, [&](int distance) { return exponentials[distance]; });
  };
  array powers = rows.is_large() ? array{} : look_up_powers();
  const array sum = saturating_sums(
      c, rows, rows.is_large() ? below.summands(c, exponentials) : c.let(powers >> 12));

  const array zeros = c.let(leading_zeros(sum));
  array shift = c.let(12 + 31 - 8 * rows.output.element_bytes() - zeros);
  const bool saturate = reference::saturation_shows(exponentials);
  array inverse = half_inverse(c, normalised(c, sum, zeros));
  if (saturate) inverse = c.let(c.let(minimum(inverse, (1 << 30) - 1)) + inverse);
  if (c.accelerator().is_u85() && rows.length() >= 1 << (8 * rows.output.element_bytes())) {
    // A shift of over 31 bits leaves nothing, but a U85 takes only the distance's low five bits.
    const array in_range = c.let(formula::of(operation::greater_equal, 31, shift));
    inverse = c.let(formula::of(operation::bit_and, inverse, in_range));
    shift = c.let(minimum(shift, 31));
  }
  if (rows.is_large()) powers = look_up_powers();
  const array shares = c.let((powers * rows.spread(inverse)).shifted(saturate ? 31 : 30));
  c.store(rows.output.with_zero_point(static_cast<std::int32_t>(range_of(rows.output.type).min)),
          shares >> rows.spread(shift));
}

constexpr void lower_16_bit_softmax(context& c, const row_layout& rows) {
  const scaling to_table = checked_scaling(
      c, reference::softmax_int16_multiplier(c.input_tensor().scale(), c.attributes().beta),
      UINT16_MAX);
  const formula below = (rows.input - rows.maxima(c)).scaled(to_table);
  const array powers = c.let(below.through_table(tabulated(c, reference::softmax_exp_table())),
                             element_type::int16, INT16_MAX)
                           .raw();
  const array sum = rows.sums(c, powers);

  // The sum's top 17 bits, from 1 to 2, are centred on the range of int16.
  const array zeros = c.let(leading_zeros(sum));
  const array shift = c.let(31 - zeros);
  const formula centred = (normalised(c, sum, zeros) - (3 << 29)).shifted(14);
  const array inverse =
      c.let(centred.through_table(tabulated(c, reference::softmax_reciprocal_table())),
            element_type::int16);
  c.store(rows.output.raw(), c.let(powers * rows.spread(inverse)) >> rows.spread(shift));
}

}  // namespace detail

template <>
struct lowering<op::softmax> {
  static constexpr std::string_view method =
      "TFLite's fixed-point steps: about 28 operations for 8 bits and 10 for int16. Two 8-bit "
      "classes "
      "need only tables.";
  static constexpr constraint constraints[] = {quantised_data, addressable_rows};

  static constexpr void lower(context& c) {
    const row_layout rows{c};
    if (rows.input.type == element_type::int16) {
      detail::lower_16_bit_softmax(c, rows);
    } else {
      detail::lower_8_bit_softmax(c, rows);
    }
  }
};

}  // namespace carina::npu
