#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/core/fixed_point.hpp"
#include "carina/core/math.hpp"
#include "carina/core/vector.hpp"
#include "carina/npu/lower/pointwise/gain.hpp"
#include "carina/reference/parameters/arithmetic.hpp"

// The hardware adds half as fast again when it need only compute round((a x + b y) g), with 16-bit
// a and b, as when it follows TFLite's three roundings. This finds a, b and g that give TFLite's
// result for all 65,536 pairs of 8-bit inputs, without trying them all.
//
// Before their last rounding both computations lie within a small, known distance of the same
// straight line. They can differ only where that line passes as close to a half, which is for a
// handful of pairs; matching the fractional parts of the two terms finds those in 512 steps.
namespace carina::npu {

/// An 8-bit ADD or SUB. All ranges are less their zero points.
struct sum_problem {
  reference::common_scale scale{};
  value_range lhs{};
  value_range rhs{};
  value_range output{};
  int sign = 1;  ///< Of the second term.

  /// What the reference computes.
  constexpr std::int64_t operator()(std::int64_t x, std::int64_t y) const {
    return output.clamp(scale.finish(scale.combine(x, y, sign)));
  }
};

struct operand_weights {
  std::uint16_t lhs = 0;
  std::uint16_t rhs = 0;
  scaling gain{0, 0};  ///< For natural rounding.

  constexpr bool found() const { return gain.multiplier != 0; }
};

namespace detail {

struct close_call {
  int x = 0;
  int y = 0;  ///< With the sign of its term.
  std::int64_t wanted = 0;
};

constexpr double real_value(quantised_multiplier factor) {
  return factor.value * math::power_of_two(factor.shift - 31);
}

/// The pairs for which `lhs_slope` x + `rhs_slope` y is within `distance`, under 1/256, of a half.
constexpr vector<close_call> close_calls(const sum_problem& p, double lhs_slope, double rhs_slope,
                                         double distance) {
  // A phase is a fractional part in units of 2^-32, so sums wrap as they should.
  const auto phase = [](std::int64_t slope, std::int64_t x) {
    return static_cast<std::uint32_t>((slope * x) >> 12);
  };
  const auto lhs_step = static_cast<std::int64_t>(lhs_slope * 0x1p44);
  const auto rhs_step = static_cast<std::int64_t>(rhs_slope * 0x1p44) * p.sign;
  const auto reach = static_cast<std::uint32_t>(distance * 0x1p32);

  // Chains of the x, counted from 1, whose phases share their top byte.
  int heads[256]{};
  int next[257]{};
  for (int link = 1; link <= 256; ++link) {
    int& head = heads[phase(lhs_step, p.lhs.min + link - 1) >> 24];
    next[link] = head;
    head = link;
  }
  vector<close_call> found;
  for (std::int64_t y = p.rhs.min; y <= p.rhs.max; ++y) {
    const std::uint32_t lowest = (1U << 31) - phase(rhs_step, y) - reach;
    for (std::uint32_t bucket = lowest >> 24;; bucket = (bucket + 1) % 256) {
      for (int link = heads[bucket]; link != 0; link = next[link]) {
        const std::int64_t x = p.lhs.min + link - 1;
        if (phase(lhs_step, x) - lowest > 2 * reach) continue;
        found.push_back({static_cast<int>(x), static_cast<int>(y * p.sign), p(x, y)});
      }
      if (bucket == (lowest + 2 * reach) >> 24) break;
    }
  }
  return found;
}

}  // namespace detail

constexpr operand_weights find_operand_weights(const sum_problem& p) {
  constexpr double tolerance = 0x1p-14;  // How far the hardware's line may stray, in output steps.
  constexpr double slope_tolerance = tolerance / (2 * 255);
  constexpr int candidates = 32768;
  const double unit = detail::real_value(p.scale.output);
  const double lhs_slope =
      detail::real_value(p.scale.lhs) * unit * math::power_of_two(p.scale.left_shift);
  const double rhs_slope =
      detail::real_value(p.scale.rhs) * unit * math::power_of_two(p.scale.left_shift);
  const double steeper = std::max(lhs_slope, rhs_slope);
  if (steeper > 256 || steeper < 0x1p-12 || unit > 0x1p-11) return {};

  // TFLite strays by under one unit for each operand and one for the sum; a fourth is to spare.
  const vector<detail::close_call> calls =
      detail::close_calls(p, lhs_slope, rhs_slope, tolerance + 4 * unit);
  const double gentler = std::min(lhs_slope, rhs_slope);
  for (int major = UINT16_MAX; major > UINT16_MAX - candidates; --major) {
    const double ideal = major * gentler / steeper;
    const int minor = std::max(static_cast<int>(math::round(ideal)), 1);
    gain_range gains{
        std::max((steeper - slope_tolerance) / major, (gentler - slope_tolerance) / minor),
        std::min((steeper + slope_tolerance) / major, (gentler + slope_tolerance) / minor)};
    const std::int64_t a = lhs_slope >= rhs_slope ? major : minor;
    const std::int64_t b = lhs_slope >= rhs_slope ? minor : major;
    for (const detail::close_call* call = calls.begin(); call != calls.end() && !gains.empty();
         ++call) {
      gains.require(a * call->x + b * call->y, call->wanted, p.output);
    }
    if (gains.empty()) continue;
    const operand_weights weights{static_cast<std::uint16_t>(a), static_cast<std::uint16_t>(b),
                                  gains.pick()};
    if (weights.found()) return weights;
  }
  return {};
}

}  // namespace carina::npu
