#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/core/fixed_point.hpp"
#include "carina/core/fixed_point_functions.hpp"
#include "carina/core/math.hpp"
#include "carina/reference/kernel.hpp"
#include "carina/reference/parameters/softmax.hpp"

/// Functions of each row of the last axis. Quantised outputs have the fixed scales that TFLite
/// demands, whatever the tensors say.
namespace carina::reference::detail {

/// Calls `visit(first, end)` with the indices of each row.
constexpr void for_each_row(const site& s, auto visit) {
  const int depth = s.in().shape.from_back(0);
  for (std::int64_t first = 0, total = s.in().shape.elements(); first < total; first += depth) {
    visit(first, first + depth);
  }
}

constexpr std::int64_t greatest_of(const tensor& t, std::int64_t first, std::int64_t end) {
  std::int64_t greatest = t.at(first);
  for (std::int64_t i = first; i < end; ++i) greatest = std::max(greatest, t.at(i));
  return greatest;
}

constexpr void run_real_softmax(execution& e) {
  const tensor& input = e.in();
  const bool logarithmic = e.n.is<op::log_softmax>();
  for_each_row(e, [&](std::int64_t first, std::int64_t end) {
    float greatest = real_at(input, first);
    for (std::int64_t i = first; i < end; ++i) greatest = std::max(greatest, real_at(input, i));
    const auto exponent = [&](std::int64_t i) {
      return (real_at(input, i) - greatest) * e.n.attributes.beta;
    };
    float sum = 0;
    for (std::int64_t i = first; i < end; ++i) sum += math::narrow(math::exp(exponent(i)));
    const float log_sum = math::narrow(math::log(sum));
    for (std::int64_t i = first; i < end; ++i) {
      e.put_real(i,
                 logarithmic ? exponent(i) - log_sum : math::narrow(math::exp(exponent(i))) / sum);
    }
  });
}

/// One row of 8-bit values, as distances below its greatest.
struct softmax_row {
  const tensor& input;
  std::int64_t greatest;
  std::int32_t sum = 0;  ///< Of the exponentials, in Q12.

  constexpr softmax_row(const tensor& values, std::int64_t first, std::int64_t end,
                        const vector<std::int32_t>& exponentials)
      : input{values}, greatest{greatest_of(values, first, end)} {
    std::int64_t total = 0;
    for (std::int64_t i = first; i < end; ++i) {
      total += rounding_shift_right(exponentials[distance(i)], 12);
    }
    sum = saturate<std::int32_t>(total);
  }

  constexpr std::int64_t distance(std::int64_t index) const { return greatest - input.at(index); }
};

constexpr void run_softmax_8_bit(execution& e) {
  const vector<std::int32_t> exponentials = softmax_exponentials(e.g, e.n);
  const value_range range = range_of(e.out().type);
  const int spare_bits = 31 - 8 * size_of(e.out().type);
  for_each_row(e, [&](std::int64_t first, std::int64_t end) {
    const softmax_row row{e.in(), first, end, exponentials};
    const quantised_multiplier inverse = fixed::reciprocal(row.sum, 12);
    for (std::int64_t i = first; i < end; ++i) {
      const std::int32_t share = high_multiply(exponentials[row.distance(i)], inverse.value);
      e.put(i, range.clamp(range.min + rounding_shift_right(share, spare_bits - inverse.shift)));
    }
  });
}

/// The output has a scale of 1/16, and its greatest value stands for zero.
constexpr void run_log_softmax_8_bit(execution& e) {
  const softmax_scaling scaling{e.in().scale(), 1};
  const vector<std::int32_t> exponentials = softmax_exponentials(e.in().scale(), 1);
  const value_range range = range_of(e.out().type);
  for_each_row(e, [&](std::int64_t first, std::int64_t end) {
    const softmax_row row{e.in(), first, end, exponentials};
    const std::int64_t log_sum = fixed::log_of_at_least_one(row.sum);
    for (std::int64_t i = first; i < end; ++i) {
      const std::int64_t distance = row.distance(i);
      const std::int32_t q5 =
          distance > scaling.radius
              ? INT32_MIN
              : saturate<std::int32_t>(rescale(-distance, scaling.to_q5) - log_sum);
      e.put(i, range.clamp(range.max + rounding_shift_right(q5, 22)));
    }
  });
}

constexpr void run_softmax_16_bit(execution& e) {
  const tensor& input = e.in();
  const quantised_multiplier factor = softmax_int16_multiplier(input.scale(), e.n.attributes.beta);
  const int16_table exp = softmax_exp_table();
  const int16_table inverse_of_one_plus = softmax_reciprocal_table();
  for_each_row(e, [&](std::int64_t first, std::int64_t end) {
    const auto exponential = [&, greatest = greatest_of(input, first, end)](std::int64_t i) {
      return std::int64_t{exp(
          saturate<std::int16_t>(std::int64_t{rescale(input.at(i) - greatest, factor)} + 32767))};
    };
    std::int64_t total = 0;
    for (std::int64_t i = first; i < end; ++i) total += exponential(i);
    const auto sum = saturate<std::int32_t>(total);

    // The sum becomes 1 + x in Q16, and the table takes x from 0 to 1 as the whole of int16.
    const int zeros = fixed::leading_zeros(sum);
    const std::int64_t normalised = ((std::int64_t{sum} << (zeros - 1)) + (1 << 13)) >> 14;
    const std::int64_t inverse =
        inverse_of_one_plus(saturate<std::int16_t>(normalised - 65536 - 32768));
    const int bits = 31 - zeros;
    for (std::int64_t i = first; i < end; ++i) {
      const std::int64_t share = (exponential(i) * inverse + (1 << (bits - 1))) >> bits;
      e.put(i, value_range{0, INT16_MAX}.clamp(share));
    }
  });
}

constexpr void run_softmax(execution& e) {
  if (is_real(e.in())) {
    run_real_softmax(e);
  } else if (e.n.is<op::log_softmax>()) {
    run_log_softmax_8_bit(e);
  } else if (is_8_bit(e.in())) {
    run_softmax_8_bit(e);
  } else {
    run_softmax_16_bit(e);
  }
}

constexpr bool inspect_row_function(inspection& c) {
  const tensor& input = c.in();
  const bool wide = c.n.is<op::softmax>() && c.out().type == int16;
  const bool same = input.type == c.out().type;
  return c.supports_types((is_real(input) && same) ||
                          (is_scaled(input) && (wide || (same && is_8_bit(input))))) &&
         c.supports(c.n.attributes.beta >= 0, "a negative beta") && c.yields(input.shape);
}

constexpr kernel kernel_for(one_of<op::softmax, op::log_softmax> auto /*type*/) {
  return {inspect_row_function, run_softmax};
}

constexpr void run_real_l2(execution& e) {
  const tensor& input = e.in();
  for_each_row(e, [&](std::int64_t first, std::int64_t end) {
    float squares = 0;
    for (std::int64_t i = first; i < end; ++i) squares += real_at(input, i) * real_at(input, i);
    const float norm = std::max(math::narrow(math::sqrt(squares)), 1e-6F);
    for (std::int64_t i = first; i < end; ++i) e.put_real(i, real_at(input, i) / norm);
  });
}

/// The output has a scale of 1/128, and the middle of its range stands for zero.
constexpr void run_l2_8_bit(execution& e) {
  const auto centred = [&](std::int64_t i) { return e.in().at(i) - e.in().zero_point(); };
  const value_range range = range_of(e.out().type);
  for_each_row(e, [&](std::int64_t first, std::int64_t end) {
    std::int64_t squares = 0;
    for (std::int64_t i = first; i < end; ++i) squares += centred(i) * centred(i);
    quantised_multiplier inverse = fixed::inverse_sqrt(saturate<std::int32_t>(squares));
    // The two types gain their seven bits at different points, and so round differently.
    const int early = e.in().type == uint8 ? 7 : 0;
    inverse.shift += 7 - early;
    for (std::int64_t i = first; i < end; ++i) {
      e.put(i, range.clamp(range.min + 128 + rescale(centred(i) << early, inverse)));
    }
  });
}

constexpr kernel kernel_for(op::l2_normalization /*type*/) {
  return {inspect_row_function,
          [](execution& e) { is_real(e.in()) ? run_real_l2(e) : run_l2_8_bit(e); }};
}

}  // namespace carina::reference::detail
