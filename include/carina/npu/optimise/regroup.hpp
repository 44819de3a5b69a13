#pragma once

#include <cstdint>

#include "carina/core/integer.hpp"
#include "carina/npu/lower/limits.hpp"
#include "carina/npu/optimise/program_pass.hpp"
#include "carina/npu/program/program.hpp"
#include "carina/npu/target/accelerator.hpp"

// The NPU works in whole micro-blocks, so a tensor of 3 channels, or 1 column, wastes most of each.
// An operation that treats all elements alike may cut the same bytes into other pixels.
namespace carina::npu {

namespace detail {

/// True when nothing about the primitive depends on where a pixel ends.
constexpr bool ignores_pixels(const primitive& p) {
  const bool pools = p.operation == operation::max_pool || p.operation == operation::average_pool;
  const bool plain_pool = pools && p.window == window{} && p.pad == size_2d{0, 0};
  if ((!plain_pool && !is_elementwise(p.operation)) || p.ifm.shape != p.ofm.shape) return false;
  const bool second_is_whole = p.ifm2.shape == p.ofm.shape && p.ifm2.dense_pixels();
  return p.ifm.dense_pixels() && p.ofm.dense_pixels() &&
         (second_is_whole || p.ifm2.shape.elements() == 1);
}

constexpr std::int64_t padded_elements(extent size, extent micro_block) {
  return extent{size.h, round_up(size.w, micro_block.w), round_up(size.c, micro_block.c)}
      .elements();
}

/// The least wasteful shape for `rows` rows of `length` elements. Of equals, a depth of one brick
/// is best, since it alone is written in long bursts.
constexpr extent best_grouping(int rows, std::int64_t length, extent fallback, extent micro_block) {
  extent best = fallback;
  const auto consider = [&](std::int64_t depth) {
    if (length % depth != 0 || depth > largest_dimension || length / depth > largest_dimension)
      return;
    const extent size{rows, static_cast<int>(length / depth), static_cast<int>(depth)};
    if (padded_elements(size, micro_block) < padded_elements(best, micro_block)) best = size;
  };
  consider(brick_channels);
  consider(micro_block.c);
  if (length % 2 == 0) consider(length / 2);
  for (int depth = 1;
       depth <= largest_block.c && padded_elements(best, micro_block) > best.elements(); ++depth)
    consider(depth);
  consider(length);
  return best;
}

constexpr void regroup_pixels(primitive& p, extent micro_block) {
  const extent size = p.ofm.shape;
  // Other pixels rule out bricks for the operands' neighbours too, so the gain must be clear.
  const auto clearly_better = [&](extent a, extent b) {
    return 10 * padded_elements(a, micro_block) <= 9 * padded_elements(b, micro_block);
  };
  if (padded_elements(size, micro_block) == size.elements() || !ignores_pixels(p)) return;
  const std::int64_t length = std::int64_t{size.w} * size.c;
  extent best = best_grouping(size.h, length, size, micro_block);
  // Rows stay rows, so that they can stream, unless they are too short to fill anything.
  const bool dense = p.ifm.dense() && p.ofm.dense() && p.ifm2.dense();
  for (int joined = 2; dense && joined <= brick_channels; ++joined) {
    if (size.h % joined != 0 || length >= brick_channels) continue;
    const extent candidate = best_grouping(size.h / joined, length * joined, best, micro_block);
    if (clearly_better(candidate, best)) best = candidate;
  }
  if (!clearly_better(best, size)) return;
  for (view* v : p.views()) {
    if (v->shape != size || !v->present()) continue;
    v->shape = best;
    v->stride_x = v->pixel_bytes();
    v->stride_y *= size.h / best.h;
  }
}

}  // namespace detail

/// Runs after copies are fused and elided, since those passes match views by their shapes.
struct regroup : program_pass<regroup> {
  static constexpr void improve(program& p, const target& t) {
    for (primitive& each : p.primitives) detail::regroup_pixels(each, t.accelerator.micro_block);
  }
};

}  // namespace carina::npu
