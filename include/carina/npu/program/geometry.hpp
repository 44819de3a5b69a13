#pragma once

#include <algorithm>

#include "carina/core/integer.hpp"
#include "carina/npu/program/primitive.hpp"

// Which part of its inputs a primitive reads to compute a part of its output.
namespace carina::npu {

/// How an output axis maps to an input axis.
struct axis_window {
  int length = 1;  ///< Of the input.
  int size = 1;    ///< Dilated.
  int stride = 1;  ///< 0 if the input is broadcast.
  int pad = 0;
  int upscale = 1;

  /// In upscaled coordinates, padding included.
  constexpr interval padded(interval outputs) const {
    return {outputs.begin * stride - pad, (outputs.end - 1) * stride + size - pad};
  }
  constexpr int pad_before(interval outputs) const { return std::max(-padded(outputs).begin, 0); }
  constexpr int pad_after(interval outputs) const {
    return std::max(padded(outputs).end - length * upscale, 0);
  }
  constexpr interval inputs(interval outputs) const {
    const interval real = padded(outputs).intersection({0, length * upscale});
    if (upscale == 1) return real;
    return {real.begin / upscale, ceil_div(real.end, upscale)};
  }
};

/// Each output of a resize reads the inputs on both sides of it.
constexpr axis_window resize_window(int length, resize_steps steps) {
  return {length, steps.per_input + 1, steps.per_output, -steps.first, steps.per_input};
}

constexpr axis_window rows_window(const primitive& p, role which) {
  const int length = p.view_of(which).shape.h;
  if (which == role::ifm && is_resize(p.operation)) return resize_window(length, p.resize_rows);
  if (which != role::ifm || is_elementwise(p.operation)) {
    return {.length = length, .stride = length == p.ofm.shape.h ? 1 : 0};
  }
  return {length, p.window.dilated().h, p.window.stride.h, p.pad.h, p.window.upscale_factor()};
}

constexpr axis_window columns_window(const primitive& p, role which) {
  const int length = p.view_of(which).shape.w;
  if (which == role::ifm && is_resize(p.operation)) return resize_window(length, p.resize_columns);
  if (which != role::ifm || is_elementwise(p.operation)) {
    return {.length = length, .stride = length == p.ofm.shape.w ? 1 : 0};
  }
  return {length, p.window.dilated().w, p.window.stride.w, p.pad.w, p.window.upscale_factor()};
}

/// The padding that the last window uses, below and to the right.
constexpr size_2d trailing_pad(const primitive& p) {
  return {rows_window(p, role::ifm).pad_after({0, p.ofm.shape.h}),
          columns_window(p, role::ifm).pad_after({0, p.ofm.shape.w})};
}

constexpr bool is_padded(const primitive& p) {
  return p.pad != size_2d{0, 0} || trailing_pad(p) != size_2d{0, 0};
}

/// Some rows, columns and channels of a view.
struct box {
  interval rows{};
  interval columns{};
  interval channels{};

  constexpr extent size() const { return {rows.size(), columns.size(), channels.size()}; }
  constexpr box intersection(const box& other) const {
    return {rows.intersection(other.rows), columns.intersection(other.columns),
            channels.intersection(other.channels)};
  }
};

/// The part of an operand that is touched in computing the part `outputs`.
constexpr box touched_box(const primitive& p, role which, const box& outputs) {
  const int depth = p.view_of(which).shape.c;
  if (which == role::ifm ? p.transposes
                         : which == role::ifm2 && p.operation == operation::matrix_product) {
    return {outputs.rows, {0, p.view_of(which).shape.w}, {0, depth}};
  }
  const bool all_channels = which == role::ifm ? mixes_channels(p.operation) : depth == 1;
  return {rows_window(p, which).inputs(outputs.rows),
          columns_window(p, which).inputs(outputs.columns),
          all_channels ? interval{0, depth} : outputs.channels};
}

/// The first and the last byte that a view touches in its buffer.
constexpr value_range byte_extremes(const view& v) {
  const std::int64_t down = (v.shape.h - 1) * v.stride_y;
  const std::int64_t across = (v.shape.w - 1) * v.stride_x;
  return {v.offset + (down < 0 ? down : 0) + (across < 0 ? across : 0),
          v.offset + (down > 0 ? down : 0) + (across > 0 ? across : 0) + v.pixel_bytes() - 1};
}

/// The same as an interval, for a view that lies within its buffer.
constexpr interval byte_hull(const view& v) {
  const value_range ends = byte_extremes(v);
  return {static_cast<int>(ends.min), static_cast<int>(ends.max + 1)};
}

constexpr view part_of(const view& v, const box& b) {
  return v.part({b.rows.begin, b.columns.begin, b.channels.begin}, b.size());
}

}  // namespace carina::npu
