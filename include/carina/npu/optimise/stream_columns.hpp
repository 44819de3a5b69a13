#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "carina/npu/lower/limits.hpp"
#include "carina/npu/optimise/program_pass.hpp"
#include "carina/npu/program/program.hpp"

// The scheduler streams rows, and a one-dimensional network has only one. Exchanging its axes lets
// it stream by columns, at the price of half-filled micro-blocks.
namespace carina::npu {

namespace detail {

constexpr primitive with_axes_exchanged(primitive p) {
  for (view* v : p.views()) *v = v->transposed();
  for (size_2d* size : {&p.window.size, &p.window.stride, &p.window.dilation, &p.pad}) {
    std::swap(size->h, size->w);
  }
  return p;
}

}  // namespace detail

/// Touches only the primitives whose feature maps are among the program's largest.
struct stream_columns : program_pass<stream_columns> {
  static constexpr void improve(program& whole, const target& /*t*/) {
    if (!whole.frugal) return;
    std::int64_t least_bytes = 2048;
    for (const buffer& b : whole.buffers) {
      if (!b.constant()) least_bytes = std::max(least_bytes, b.size_bytes / 8);
    }
    for (primitive& p : whole.primitives) {
      const bool one_row = p.ifm.shape.h == 1 && p.ofm.shape.h == 1 && p.ofm.shape.w >= 8;
      if (!one_row || std::max(p.ifm.size_bytes(), p.ofm.size_bytes()) < least_bytes) continue;
      if (p.transposes || is_resize(p.operation) || p.operation == operation::matrix_product)
        continue;
      const primitive exchanged = detail::with_axes_exchanged(p);
      if (!check_limits(exchanged, whole)) continue;
      p = exchanged;
      if (p.filter == none || p.window.size == size_2d{}) continue;
      whole.filters.push_back(transposed(whole.filters[p.filter]));
      p.filter = whole.filters.count() - 1;
    }
  }
};

}  // namespace carina::npu
