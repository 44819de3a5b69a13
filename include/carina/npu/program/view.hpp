#pragma once

#include <cstdint>

#include "carina/core/shape.hpp"
#include "carina/graph/element_type.hpp"
#include "carina/graph/tensor.hpp"

namespace carina::npu {

/// A feature map as one primitive sees it: a strided part of a buffer.
///
/// Offsets and strides are in bytes and treat the buffer as plain, dense memory. The scheduler may
/// store it otherwise (in bricks, or a few rows at a time) when every view of it allows that.
/// Channels are always adjacent.
struct view {
  int buffer = none;
  element_type type = element_type::int8;  ///< uint8, int8, int16 or int32.
  std::int32_t zero_point = 0;
  extent shape{};
  std::int64_t offset = 0;
  std::int64_t stride_y = 0;
  std::int64_t stride_x = 0;

  constexpr bool present() const { return buffer != none; }
  constexpr int element_bytes() const { return size_of(type); }
  constexpr std::int64_t pixel_bytes() const { return std::int64_t{shape.c} * element_bytes(); }
  constexpr std::int64_t size_bytes() const { return shape.elements() * element_bytes(); }
  constexpr bool dense_pixels() const { return shape.w == 1 || stride_x == pixel_bytes(); }
  constexpr bool dense() const {
    return dense_pixels() && (shape.h == 1 || stride_y == shape.w * pixel_bytes());
  }

  /// The part of the given size whose first element is at `origin`.
  constexpr view part(extent origin, extent size) const {
    view result = *this;
    result.shape = size;
    result.offset += origin.h * stride_y + origin.w * stride_x;
    result.offset += std::int64_t{origin.c} * element_bytes();
    return result;
  }

  /// An axis of one element has no direction, so this gives it a stride that does not suggest one.
  constexpr view without_idle_reversals() const {
    view result = *this;
    if (shape.w == 1 && stride_x < 0) result.stride_x = pixel_bytes();
    if (shape.h == 1 && stride_y < 0) result.stride_y = -stride_y;
    return result;
  }

  /// Rows as columns, and columns as rows.
  constexpr view transposed() const {
    return {buffer, type, zero_point, {shape.w, shape.h, shape.c}, offset, stride_x, stride_y};
  }

  /// The same bytes under another shape. The view must be dense.
  constexpr view reshaped(extent size) const {
    const std::int64_t pixel = std::int64_t{size.c} * element_bytes();
    return {buffer, type, zero_point, size, offset, size.w * pixel, pixel};
  }

  constexpr view with_zero_point(std::int32_t value) const {
    view result = *this;
    result.zero_point = value;
    return result;
  }

  friend constexpr bool operator==(const view&, const view&) = default;
};

}  // namespace carina::npu
