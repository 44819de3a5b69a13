#pragma once

#include <algorithm>
#include <cstdint>
#include <numbers>
#include <string_view>

#include "carina/core/fixed_point_functions.hpp"
#include "carina/npu/lower/lowering.hpp"
#include "carina/npu/lower/rows/row_layout.hpp"
#include "carina/npu/lower/rows/softmax.hpp"

namespace carina::npu {

namespace detail {

/// Half of a positive value, rounded down.
constexpr array floor_half(context& c, const array& value) { return c.let((value - 1).shifted(1)); }

/// The second part of `fixed::log_of_at_least_one`: the logarithm of the mantissa, in Q6.
constexpr array log_of_mantissa(context& c, const array& mantissa) {
  constexpr double root = math::sqrt(math::sqrt(2));
  constexpr std::int32_t centre = fixed::q(0, 1 / root);
  const array offset = c.let(mantissa - centre);
  const array mean = c.let(c.let((offset + 0).shifted(1)) + centre);
  const array t = c.let(offset + offset);
  const array t2 = high_product(c, t, t);

  const array cubic = high_product(c, high_product(c, t, t2), fixed::q(0, 11 * root / 240));
  const array numerator = c.let(high_product(c, t, mantissa) + cubic);
  // Double rounding sends ties away from zero, given a factor of 2^31; only its negative fits.
  const array negated = c.let((numerator * INT32_MIN).shifted(31 + 6));

  const array linear = c.let(t + fixed::q(0, 2 / root - root));
  const array curved =
      high_product(c, mean, c.let(linear + high_product(c, t2, fixed::q(0, root / 20))));
  const array excess = c.let(curved + high_product(c, t, fixed::q(0, root / 4)));
  const array inverse = half_inverse(c, c.let(floor_half(c, excess) + (1 << 30)));
  return high_product(c, c.let(negated * -2), inverse);
}

/// `fixed::log_of_at_least_one`, without its saturations.
constexpr array logarithm(context& c, const array& x) {
  constexpr std::int32_t root_of_half = fixed::q(0, math::sqrt(0.5));
  const array zeros = c.let(leading_zeros(x));
  const array top = normalised(c, x, zeros);
  // 1 where the mantissa is `top` times the root of 2, and 0 where it is `top`.
  const array raised = c.let(c.let(leading_zeros(high_product(c, x, root_of_half))) - zeros);
  const array doubling = c.let(raised + raised);
  const array lifted = c.let(high_product(c, top, root_of_half) * doubling);
  const array mantissa = c.let(lifted + c.let(top * c.let(1 - raised)));

  const array halves = c.let(c.let(zeros + zeros) + raised);
  const array power = c.let(c.let(halves * -fixed::q(6, 0.5)) + fixed::q(6, 12.75));
  const array fraction = log_of_mantissa(c, mantissa);
  const array sum = c.let(high_product(c, power, fixed::q(0, std::numbers::ln2)) + fraction);
  return c.let(sum + sum);
}

}  // namespace detail

template <>
struct lowering<op::log_softmax> {
  static constexpr std::string_view method =
      "TFLite's fixed-point logarithm, step by step in int32.";
  static constexpr constraint constraints[] = {eight_bit_input, addressable_rows};

  static constexpr void lower(context& c) {
    const row_layout rows{c};
    const float scale = c.input_tensor().scale();
    const detail::distances below{c, rows};
    const array log_sum = detail::logarithm(
        c, detail::saturating_sums(c, rows,
                                   below.summands(c, reference::softmax_exponentials(scale, 1))));

    // The output saturates 16 below its top, so nothing further need be told apart.
    constexpr std::int32_t far = fixed::q(5, 17);
    const reference::softmax_scaling scaling{scale, 1};
    const array depths = below.look_up(c, [&](int distance) {
      return distance > scaling.radius ? far : std::min(far, -rescale(-distance, scaling.to_q5));
    });
    const array steps = c.let((depths + rows.spread(log_sum)).shifted(22));
    c.store(rows.output.raw(), static_cast<std::int32_t>(range_of(rows.output.type).max) - steps);
  }
};

}  // namespace carina::npu
