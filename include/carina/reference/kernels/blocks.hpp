#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/core/fixed_point.hpp"
#include "carina/reference/kernel.hpp"
#include "carina/reference/kernels/rearranging.hpp"
#include "carina/reference/layout.hpp"

/// Operators that move blocks of pixels to and from the channels or the batch. Each pair shares one
/// layout, from the spatial tensor's elements to their places in the folded one.
namespace carina::reference::detail {

constexpr void run_depth_blocks(execution& e) {
  const bool to_space = e.n.is<op::depth_to_space>();
  const shape& spatial = (to_space ? e.out() : e.in()).shape;
  const shape& folded = (to_space ? e.in() : e.out()).shape;
  const int block = e.n.attributes.block_size;
  const std::int64_t depth = spatial[3];
  layout places;
  places.steps(folded.elements(0, 2), stride_of(folded, 1)).steps(block, block * depth);
  places.steps(folded[2], folded[3]).steps(block * depth, 1);
  to_space ? places.gather(e.in(), e.outputs[0]) : places.scatter(e.in(), e.outputs[0]);
}

constexpr kernel kernel_for(one_of<op::depth_to_space, op::space_to_depth> auto /*type*/) {
  return {inspect_movement, run_depth_blocks};
}

constexpr bool inspect_batch_blocks(inspection& c) {
  shape moved = c.in().shape;
  const std::int64_t axes = moved.rank() - 2;
  if (!c.keeps_type() || !c.has_rank(0, 3, 4) || !c.has_indices(1, axes) ||
      !c.has_indices(2, 2 * axes)) {
    return false;
  }
  if (!c.knows({1, 2})) return true;
  const bool to_space = c.n.is<op::batch_to_space_nd>();
  for (int axis = 1; axis <= axes; ++axis) {
    const std::int64_t block = saturate<int>(c.in(1).at(axis - 1));
    const margins edges{c.in(2), axis - 1};
    const std::int64_t extra = edges.before + edges.after;
    const std::int64_t divided = to_space ? moved[0] : moved[axis] + extra;
    if (!c.require(block > 0 && std::min(edges.before, edges.after) >= 0 && divided % block == 0,
                   "blocks of ", block, " with margins of ", edges.before, " and ", edges.after,
                   " do not fit ", c.in().shape)) {
      return false;
    }
    moved = with(moved, 0, to_space ? divided / block : moved[0] * block);
    moved = with(moved, axis, to_space ? moved[axis] * block - extra : divided / block);
  }
  return c.yields(moved);
}

constexpr void run_batch_blocks(execution& e) {
  const bool to_space = e.n.is<op::batch_to_space_nd>();
  const shape& spatial = (to_space ? e.out() : e.in()).shape;
  const shape& folded = (to_space ? e.in() : e.out()).shape;
  layout places;
  places.steps(spatial[0], stride_of(folded, 0));
  std::int64_t phase_stride = folded.elements();
  for (int axis = 1; axis + 1 < spatial.rank(); ++axis) {
    const std::int64_t block = e.in(1).at(axis - 1);
    phase_stride /= block;
    places.axis(spatial[axis], [&, before = margins{e.in(2), axis - 1}.before](int i) {
      return (i + before) % block * phase_stride + (i + before) / block * stride_of(folded, axis);
    });
  }
  places.steps(spatial.from_back(0), 1);
  if (to_space) {
    places.gather(e.in(), e.outputs[0]);
  } else {
    fill_with_zero_point(e);
    places.scatter(e.in(), e.outputs[0]);
  }
}

constexpr kernel kernel_for(one_of<op::space_to_batch_nd, op::batch_to_space_nd> auto /*type*/) {
  return {inspect_batch_blocks, run_batch_blocks};
}

}  // namespace carina::reference::detail
