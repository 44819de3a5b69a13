#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/core/fixed_point.hpp"
#include "carina/core/shape.hpp"
#include "carina/graph/graph.hpp"

namespace carina::reference {

/// How a window slides along one axis. Output `i` starts at input `i * stride - before`.
struct window_axis {
  int outputs = 0;
  int before = 0;
  int after = 0;  ///< The padding that the last window reaches into.
};

constexpr window_axis slide(padding mode, int size, int taps, int stride, int dilation = 1) {
  const std::int64_t span = std::int64_t{taps - 1} * dilation + 1;
  const std::int64_t starts = mode == padding::same ? size : size - span + 1;
  const std::int64_t outputs = std::max<std::int64_t>((starts + stride - 1) / stride, 0);
  const std::int64_t excess = std::max<std::int64_t>((outputs - 1) * stride + span - size, 0);
  return {static_cast<int>(outputs), saturate<int>(excess / 2), saturate<int>(excess - excess / 2)};
}

/// The same with stated amounts of padding. In a transposed convolution they may be negative.
constexpr window_axis slide(window_axis padded, int size, int taps, int stride, int dilation) {
  const int whole = saturate<int>(std::int64_t{size} + padded.before + padded.after);
  padded.outputs = slide(padding::valid, whole, taps, stride, dilation).outputs;
  return padded;
}

struct window_geometry {
  size_2d taps;
  window_axis rows;
  window_axis columns;
};

/// The window of a convolution or pool.
///
/// For TRANSPOSE_CONV it is that of the convolution from the output back to the input: input `i`
/// and tap `k` add to output `i * stride - before + k`.
constexpr window_geometry window_of(const graph& g, const node& n) {
  const attributes& options = n.attributes;
  const bool pool = n.is<op::average_pool_2d, op::max_pool_2d>();
  const shape& image = n.is<op::transpose_conv>() ? g.output_of(n).shape : g.input_of(n).shape;
  const size_2d taps =
      pool ? options.window : size_2d{g.input_of(n, 1).shape[1], g.input_of(n, 1).shape[2]};
  if (options.stated) {
    return {taps,
            slide({0, options.pad_before.h, options.pad_after.h}, image[1], taps.h,
                  options.stride.h, options.dilation.h),
            slide({0, options.pad_before.w, options.pad_after.w}, image[2], taps.w,
                  options.stride.w, options.dilation.w)};
  }
  return {taps, slide(options.padding, image[1], taps.h, options.stride.h, options.dilation.h),
          slide(options.padding, image[2], taps.w, options.stride.w, options.dilation.w)};
}

/// TOSA averages distances from the zero point. All other pools work on stored values.
constexpr bool averages_distances(const node& n) {
  return n.is<op::average_pool_2d>() && n.attributes.stated;
}

}  // namespace carina::reference
