#pragma once

#include <cstdint>

#include "carina/core/shape.hpp"
#include "carina/graph/element_type.hpp"
#include "carina/npu/program/view.hpp"

namespace carina::npu {

/// A strided part of a buffer, of any rank.
///
/// Lowerings describe data with arrays; the context cuts them into the three-dimensional views that
/// the hardware takes.
struct array {
  int buffer = none;
  element_type type = element_type::int8;
  std::int32_t zero_point = 0;
  carina::shape shape{};
  std::int64_t offset = 0;                          ///< In bytes.
  std::int64_t strides[carina::shape::max_rank]{};  ///< In bytes; zero repeats, negative reverses.

  static constexpr array of(const view& v) {
    const carina::shape size{v.shape.h, v.shape.w, v.shape.c};
    return {v.buffer, v.type,   v.zero_point,
            size,     v.offset, {v.stride_y, v.stride_x, size_of(v.type)}};
  }

  constexpr int rank() const { return shape.rank(); }
  constexpr int element_bytes() const { return size_of(type); }

  constexpr bool dense() const {
    std::int64_t expected = element_bytes();
    for (int axis = rank() - 1; axis >= 0; --axis) {
      if (shape[axis] != 1 && strides[axis] != expected) return false;
      expected *= shape[axis];
    }
    return true;
  }

  /// The last two axes as width and channels, and all others as height. The last axis must be
  /// adjacent in memory, and the axes that make the height evenly spaced.
  constexpr view map() const {
    const int leading = rank() > 2 ? rank() - 2 : 0;
    const extent size{static_cast<int>(shape.elements(0, leading)), shape.from_back(1),
                      shape.from_back(0)};
    const std::int64_t stride_x =
        rank() > 1 ? strides[rank() - 2] : std::int64_t{size.c} * element_bytes();
    std::int64_t stride_y = leading > 0 ? strides[leading - 1] : stride_x * size.w;
    for (int axis = 0; axis < leading; ++axis) {
      if (shape[axis] > 1) stride_y = strides[axis];
    }
    return {buffer, type, zero_point, size, offset, stride_y, stride_x};
  }

  /// The same bytes under another shape. The array must be dense.
  constexpr array reshaped(const carina::shape& size) const {
    array result{buffer, type, zero_point, size, offset};
    std::int64_t stride = element_bytes();
    for (int axis = size.rank() - 1; axis >= 0; --axis) {
      result.strides[axis] = stride;
      stride *= size[axis];
    }
    return result;
  }

  /// `count` indices of an axis, `step` apart, from `first`.
  constexpr array slice(int axis, int first, int count, int step = 1) const {
    array result = *this;
    result.offset += first * strides[axis];
    result.shape[axis] = count;
    if (count > 1) result.strides[axis] *= step;
    return result;
  }

  constexpr array reversed(int axis) const { return slice(axis, shape[axis] - 1, shape[axis], -1); }

  /// Axis `i` of the result is axis `order[i]` of this array.
  constexpr array permuted(const carina::shape& order) const {
    array result = *this;
    for (int axis = 0; axis < rank(); ++axis) {
      result.shape[axis] = shape[order[axis]];
      result.strides[axis] = strides[order[axis]];
    }
    return result;
  }

  /// With one more axis, before the present `axis`.
  constexpr array with_axis(int axis, int size, std::int64_t stride) const {
    array result = *this;
    result.shape.push_back(0);
    for (int later = rank(); later > axis; --later) {
      result.shape[later] = shape[later - 1];
      result.strides[later] = strides[later - 1];
    }
    result.shape[axis] = size;
    result.strides[axis] = stride;
    return result;
  }

  /// An axis as two, of which the second has size `inner`.
  constexpr array split(int axis, int inner) const {
    array result = with_axis(axis, shape[axis] / inner, strides[axis] * inner);
    result.shape[axis + 1] = inner;
    return result;
  }

  /// The bytes from the first element to the `index`-th of those that the axes from `first` span.
  constexpr std::int64_t offset_within(int first, std::int64_t index) const {
    std::int64_t distance = 0;
    for (int axis = rank() - 1; axis >= first; index /= shape[axis--]) {
      distance += index % shape[axis] * strides[axis];
    }
    return distance;
  }

  /// What remains once the first `axes` axes, counted through as one, are fixed at `index`.
  constexpr array at(int axes, std::int64_t index) const {
    array result{buffer,
                 type,
                 zero_point,
                 {},
                 offset + offset_within(0, index * shape.elements(axes, rank()))};
    for (int axis = axes; axis < rank(); ++axis) {
      result.strides[axis - axes] = strides[axis];
      result.shape.push_back(shape[axis]);
    }
    return result;
  }

  constexpr bool broadcasts_to(const carina::shape& size) const {
    for (int distance = 0; distance < rank(); ++distance) {
      const int own = shape.from_back(distance);
      if (own != 1 && own != size.from_back(distance)) return false;
    }
    return true;
  }

  /// Repeated along the axes that it lacks or that have size 1.
  constexpr array broadcast(const carina::shape& size) const {
    array result{buffer, type, zero_point, size, offset};
    for (int axis = size.rank() - 1, own = rank() - 1; axis >= 0 && own >= 0; --axis, --own) {
      if (shape[own] == size[axis]) result.strides[axis] = strides[own];
    }
    return result;
  }

  constexpr array with_zero_point(std::int32_t value) const {
    array result = *this;
    result.zero_point = value;
    return result;
  }

  /// The stored values, with no zero point to subtract or add.
  constexpr array raw() const { return with_zero_point(0); }

  /// The stored values as another type. A narrower one takes part of each element, from `byte`.
  constexpr array as(element_type other, int byte = 0) const {
    array result = raw();
    result.offset += byte;
    result.type = other;
    return result;
  }
};

}  // namespace carina::npu
