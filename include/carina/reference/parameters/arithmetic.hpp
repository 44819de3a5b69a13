#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "carina/core/fixed_point.hpp"
#include "carina/core/math.hpp"
#include "carina/graph/graph.hpp"
#include "carina/reference/parameters/activation.hpp"

/// The factors of pointwise operators and sums. Whether a ratio of scales is taken in `float` or in
/// `double` shows in the last bit of results, so each function here follows its own kernel.
namespace carina::reference {

/// How two operands, less their zero points, reach a common scale, and how the result leaves it:
/// `rescale(f(rescale(a << left_shift, lhs), rescale(b << left_shift, rhs)), output)`.
struct common_scale {
  int left_shift = 0;
  quantised_multiplier lhs{};
  quantised_multiplier rhs{};
  quantised_multiplier output{};
  bool operands_round_once = false;
  bool rounds_once = false;

  /// The sum, or with a `sign` of -1 the difference, on the common scale.
  constexpr std::int64_t combine(std::int64_t a, std::int64_t b, std::int64_t sign) const {
    return rescale_either(a << left_shift, lhs, operands_round_once) +
           sign * rescale_either(b << left_shift, rhs, operands_round_once);
  }
  constexpr std::int32_t finish(std::int64_t combined) const {
    return rescale_either(combined, output, rounds_once);
  }
};

/// For ADD, SUB and SQUARED_DIFFERENCE.
constexpr common_scale common_scale_of(const graph& g, const node& n) {
  if (const attributes& a = n.attributes; a.stated) {
    return {a.shift,      n.factors[0],          n.factors[1],
            n.factors[2], a.operands_round_once, a.rounds_once};
  }
  const float lhs = g.input_of(n, 0).scale();
  const float rhs = g.input_of(n, 1).scale();
  const float output = g.output_of(n).scale();
  const bool wide = g.output_of(n).type == element_type::int16;
  const double common = 2.0 * std::max({lhs, rhs, 0x1p-149F});
  common_scale scaling{wide ? 15 : 20, quantise_multiplier(lhs / common),
                       quantise_multiplier(rhs / common)};
  if (n.is<op::squared_difference>()) {
    scaling.left_shift = wide ? 0 : 7;
    scaling.output = quantise_multiplier(common * common /
                                         (output * math::power_of_two(2 * scaling.left_shift)));
    return scaling;
  }
  scaling.output = quantise_multiplier(common / (output * math::power_of_two(scaling.left_shift)));
  if (!wide || !n.attributes.power_of_two_scale) return scaling;

  // With powers of two throughout, the finer operand is rounded to the output's scale first.
  const scale_exponent a{lhs};
  const scale_exponent b{rhs};
  const scale_exponent sum{output};
  if (!a.exact || !b.exact || !sum.exact || std::max(a.nearest, b.nearest) != sum.nearest) {
    return scaling;
  }
  constexpr std::int32_t half = 1 << 30;
  return {1,
          {half, std::max(a.nearest - sum.nearest, -31)},
          {half, std::max(b.nearest - sum.nearest, -31)},
          {half, 1}};
}

/// For comparisons of 8-bit values; `output` is unused. Wider values are compared as stored.
constexpr common_scale comparison_scale_of(const graph& g, const node& n) {
  return {8, quantise_multiplier(g.input_of(n, 0).scale()),
          quantise_multiplier(g.input_of(n, 1).scale())};
}

/// For MUL.
constexpr quantised_multiplier product_multiplier(const graph& g, const node& n) {
  if (n.attributes.stated) return n.factor();
  const float product = math::multiply(g.input_of(n, 0).scale(), g.input_of(n, 1).scale());
  return quantise_multiplier(math::divide(product, g.output_of(n).scale()));
}

/// For DIV.
constexpr quantised_multiplier quotient_multiplier(const graph& g, const node& n) {
  const float divisor = math::multiply(g.input_of(n, 1).scale(), g.output_of(n).scale());
  return quantise_multiplier(math::divide(g.input_of(n, 0).scale(), divisor));
}

/// False for a quantised DIV that may shift a quotient right by more than 31 bits. TFLite's result
/// then depends on the processor, so only the processor's own kernel is sure to give it.
constexpr bool is_portable(const graph& g, const node& n) {
  if (!n.is<op::div>() || size_of(g.input_of(n).type) != 1) return true;
  const auto for_each_magnitude = [&](int input, int if_unknown, auto visit) {
    const tensor& t = g.input_of(n, input);
    if (!t.constant()) visit(if_unknown);
    for (std::int64_t i = 0; t.constant() && i < t.shape.elements(); ++i) {
      const auto value = static_cast<int>(t.at(i) - t.zero_point());
      if (value != 0) visit(std::max(value, -value));
    }
  };
  int least_dividend = 255;
  int greatest_divisor = 1;
  for_each_magnitude(0, 1, [&](int value) { least_dividend = std::min(least_dividend, value); });
  for_each_magnitude(1, 255,
                     [&](int value) { greatest_divisor = std::max(greatest_divisor, value); });
  // The kernel shifts each operand up to the top of its word, and the quotient back.
  const auto bits = [](int value) {
    return static_cast<int>(std::bit_width(static_cast<unsigned>(value)));
  };
  return quotient_multiplier(g, n).shift + bits(least_dividend - 1) >= bits(greatest_divisor) - 1;
}

/// From the first input's scale to the output's: for QUANTIZE, SUM, the RELUs, ABS and NEG, and
/// for the non-negative values of LEAKY_RELU and PRELU.
constexpr quantised_multiplier identity_multiplier(const graph& g, const node& n) {
  if (n.attributes.stated) return n.factors.front();
  const tensor& input = g.input_of(n);
  const float output = g.output_of(n).scale();
  const bool in_double = n.is<op::quantize, op::mean, op::sum>() ||
                         (n.is<op::prelu>() && input.type == element_type::int16);
  return quantise_multiplier(in_double ? double{input.scale()} / output
                                       : double{math::divide(input.scale(), output)});
}

/// For the negative values of LEAKY_RELU, and for PRELU's products of those with its slopes.
constexpr quantised_multiplier slope_multiplier(const graph& g, const node& n) {
  if (n.attributes.stated) return n.factors.back();
  const tensor& input = g.input_of(n);
  const float slope = n.is<op::prelu>() ? g.input_of(n, 1).scale() : n.attributes.alpha;
  const float output = g.output_of(n).scale();
  if (n.is<op::prelu>() && input.type == element_type::int16) {
    return quantise_multiplier(double{input.scale()} * slope / output);
  }
  return quantise_multiplier(math::divide(math::multiply(input.scale(), slope), output));
}

/// For MEAN: scales the sum of `count` values, each less the zero point.
constexpr quantised_multiplier mean_multiplier(const graph& g, const node& n, std::int64_t count) {
  const quantised_multiplier whole = identity_multiplier(g, n);
  if (n.attributes.stated) return whole;
  const int log2_count = 63 - std::countl_zero(static_cast<std::uint64_t>(count));
  const int bits = std::min({log2_count, 32, 31 + whole.shift});
  return {static_cast<std::int32_t>((std::int64_t{whole.value} << bits) / count),
          whole.shift - bits};
}

/// For SUM in 8 bits, which TFLite scales in `float`, rounding once with ties away from zero.
/// In int16, which only TFLite Micro has, it goes through `identity_multiplier`.
class float_sum_scaling {
 public:
  constexpr float_sum_scaling(const graph& g, const node& n, std::int64_t count)
      : gain_{math::divide(g.input_of(n).scale(), g.output_of(n).scale())},
        offset_{
            math::multiply(math::multiply(static_cast<float>(-g.input_of(n).zero_point()), gain_),
                           static_cast<float>(count))} {}

  /// From the sum of the stored values to the output less its zero point.
  constexpr std::int64_t operator()(std::int64_t sum) const {
    return math::to_integer(
        math::round(math::add(math::multiply(static_cast<float>(sum), gain_), offset_)));
  }

 private:
  float gain_;
  float offset_;
};

}  // namespace carina::reference
