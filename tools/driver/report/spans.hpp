#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/npu/isa/operations.hpp"
#include "carina/npu/target/target.hpp"

/// The addresses that operands lie between, found in a time that does not depend on their sizes.
namespace carina::driver {

/// Grows a range to cover `count` copies of itself, `stride` apart.
inline void repeat(npu::isa::byte_range& range, int count, std::int64_t stride) {
  const std::int64_t reach = (count - 1) * stride;
  range.address += std::min<std::int64_t>(reach, 0);
  range.length += std::max(reach, -reach);
}

inline npu::isa::byte_range span_of(const npu::isa::transfer& t,
                                    const npu::isa::transfer_side& side) {
  npu::isa::byte_range span = side.piece(0, 0);
  repeat(span, t.rows_of(side), side.row_stride);
  repeat(span, t.planes, side.plane_stride);
  return span;
}

/// Calls `visit(span)` for each tile.
void for_each_span(const npu::isa::feature_map& computed, auto visit) {
  if (!computed.in_memory()) return;
  const npu::isa::feature_map map = computed.stored();
  const int adjacent = map.layout == npu::layout::nhwc ? map.shape.c : npu::brick_channels;
  for (int index = 0; index < 4; ++index) {
    if (!map.uses_tile(index)) continue;
    npu::isa::byte_range span{map.region, map.base[index],
                              std::int64_t{adjacent} * map.element_bytes};
    repeat(span, map.tile(index).rows.size(), map.stride_y);
    repeat(span, map.tile(index).columns.size(), map.stride_x);
    repeat(span, ceil_div(map.shape.c, adjacent), map.stride_brick);
    visit(span);
  }
}

inline bool is_in(const npu::isa::byte_range& range, npu::region where) {
  return range.region == static_cast<int>(where);
}

}  // namespace carina::driver
