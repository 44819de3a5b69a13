#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/graph/operands.hpp"
#include "carina/reference/kernel.hpp"
#include "carina/reference/parameters/weighted.hpp"
#include "carina/reference/parameters/window.hpp"

/// Which input pixels each output pixel of a convolution or pool reads.
namespace carina::reference::detail {

struct tap {
  std::int64_t index = 0;  ///< Its place in the window.
  std::int64_t pixel = 0;  ///< Its place in the input, batches included.
};

/// The taps along one axis that fall inside the input.
struct tap_axis {
  int size;
  int taps;
  int stride;
  int dilation;
  int before;
  bool transposed;

  constexpr void list(int output, vector<tap>& found) const {
    found.clear();
    for (std::int64_t k = 0; k < taps; ++k) {
      const std::int64_t spread = std::int64_t{output} + before - k;
      if (transposed && spread % stride != 0) continue;
      const std::int64_t at =
          transposed ? spread / stride : std::int64_t{output} * stride - before + k * dilation;
      if (at >= 0 && at < size) found.push_back({k, at});
    }
  }
};

/// Calls `visit(taps)` for each output pixel in order. Taps in the padding are left out.
constexpr void for_each_window(const site& s, auto visit) {
  const shape& image = s.in(data_operand(s.n)).shape;
  const attributes& options = s.n.attributes;
  const window_geometry window = window_of(s.g, s.n);
  const bool transposed = s.n.is<op::transpose_conv>();
  const tap_axis down{image[1],           window.taps.h,      options.stride.h,
                      options.dilation.h, window.rows.before, transposed};
  const tap_axis across{image[2],           window.taps.w,         options.stride.w,
                        options.dilation.w, window.columns.before, transposed};
  vector<tap> rows;
  vector<tap> columns;
  vector<tap> taps;
  for (std::int64_t line = 0; line < s.out().shape.elements(0, 2); ++line) {
    const std::int64_t first_row = line / s.out().shape[1] * image[1];
    down.list(static_cast<int>(line % s.out().shape[1]), rows);
    for (int x = 0; x < s.out().shape[2]; ++x) {
      across.list(x, columns);
      taps.clear();
      for (const tap& row : rows) {
        for (const tap& column : columns) {
          taps.push_back({row.index * window.taps.w + column.index,
                          (first_row + row.pixel) * image[2] + column.pixel});
        }
      }
      visit(taps);
    }
  }
}

}  // namespace carina::reference::detail
