#pragma once

#include <cstdint>

#include "carina/core/fixed_point.hpp"
#include "carina/graph/graph.hpp"

/// What the kernels and the lowerings of TOSA's arithmetic have in common.
namespace carina::reference {

/// An `op::table` is so many straight lines, each over 2^7 inputs.
inline constexpr int table_segments = 512;
inline constexpr int table_fraction_bits = 7;

/// value / 2^bits with ties upwards, for `bits` from 0 to 63.
constexpr std::int64_t nearest_quotient(std::int64_t value, int bits) {
  return bits == 0 ? value : ((value >> (bits - 1)) + 1) >> 1;
}

/// A second rounding makes a difference only to factors under a half.
constexpr bool rescales_once(const node& n, int channel = 0) {
  return n.attributes.rounds_once || n.factor(channel).shift >= 0;
}

/// What an `op::rescale` makes of a distance from its input's zero point.
constexpr std::int64_t rescaled_by(const node& n, int channel, std::int64_t distance) {
  const quantised_multiplier factor = n.factor(channel);
  return rescales_once(n, channel) ? rescale_once(distance, factor) : rescale(distance, factor);
}

}  // namespace carina::reference
