#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/core/fixed_point.hpp"
#include "carina/core/fixed_point_functions.hpp"
#include "carina/core/math.hpp"
#include "carina/core/vector.hpp"
#include "carina/graph/graph.hpp"
#include "carina/reference/parameters/tables.hpp"

namespace carina::reference {

/// How an 8-bit SOFTMAX or LOG_SOFTMAX scales a value's distance below the greatest of its row.
struct softmax_scaling {
  quantised_multiplier to_q5{};
  int radius = 0;  ///< Values further below than this count as minus infinity.

  constexpr softmax_scaling(float input_scale, float beta)
      : to_q5{quantise_multiplier(double{beta} * input_scale * 0x1p26)},
        radius{(31 << 26) >> std::max(to_q5.shift, 0)} {}
};

/// e^(-distance) in Q0, for each distance from 0 to 255.
constexpr vector<std::int32_t> softmax_exponentials(float input_scale, float beta) {
  const softmax_scaling scaling{input_scale, beta};
  vector<std::int32_t> table(256);
  for (int distance = 0; distance <= std::min(scaling.radius, 255); ++distance) {
    table[distance] = fixed::exp_of_negative(rescale(-distance, scaling.to_q5));
  }
  return table;
}

constexpr vector<std::int32_t> softmax_exponentials(const graph& g, const node& n) {
  if (!n.attributes.stated) return softmax_exponentials(g.input_of(n).scale(), n.attributes.beta);
  vector<std::int32_t> table;
  for (const quantised_multiplier exponential : n.factors) table.push_back(exponential.value);
  return table;
}

/// The halved inverse reaches exactly 1/2, which TFLite doubles to just under 1. That takes one off
/// a large exponential, and so matters only to one that the last shift finds on a tie.
constexpr bool saturation_shows(const vector<std::int32_t>& exponentials) {
  for (const std::int32_t power : exponentials) {
    if (power > 1 << 30 && power % (1 << 14) == 0) return true;
  }
  return false;
}

/// Scales an int16 difference so that -65535 stands for -10.
constexpr quantised_multiplier softmax_int16_multiplier(float input_scale, float beta) {
  return quantise_multiplier(math::multiply(input_scale, beta) / (10.0 / 65535));
}

/// e^x from -10 to 0, in units of 2^-15.
constexpr int16_table softmax_exp_table() {
  return sample(math::exp, 10.0 / 65535, INT16_MAX, 2.0 / 65535);
}

/// 1 / (1 + x) from 0 to 1, in units of 2^-15.
constexpr int16_table softmax_reciprocal_table() {
  return sample([](double x) { return 1 / (1 + x); }, 1.0 / 65535, INT16_MIN, 2.0 / 65535);
}

}  // namespace carina::reference
