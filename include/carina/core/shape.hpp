#pragma once

#include <cstdint>
#include <initializer_list>

#include "carina/core/text.hpp"

namespace carina {

/// The dimensions of a tensor, outermost first.
class shape {
 public:
  static constexpr int max_rank = 8;

  constexpr shape() = default;
  constexpr shape(std::initializer_list<int> dimensions) {
    for (const int dimension : dimensions) push_back(dimension);
  }

  constexpr int rank() const { return rank_; }
  constexpr int& operator[](int axis) { return dimensions_[axis]; }
  constexpr int operator[](int axis) const { return dimensions_[axis]; }
  constexpr const int* begin() const { return dimensions_; }
  constexpr const int* end() const { return dimensions_ + rank_; }
  constexpr void push_back(int dimension) { dimensions_[rank_++] = dimension; }

  /// The dimension `distance` places before the last one; 1 beyond the first, as in broadcasting.
  constexpr int from_back(int distance) const {
    return distance < rank_ ? dimensions_[rank_ - 1 - distance] : 1;
  }

  /// The product of the dimensions from `first` up to, but not including, `last`.
  constexpr std::int64_t elements(int first, int last) const {
    std::int64_t product = 1;
    for (int axis = first; axis < last; ++axis) product *= dimensions_[axis];
    return product;
  }
  constexpr std::int64_t elements() const { return elements(0, rank_); }

  /// The same shape with leading 1s up to `rank`.
  constexpr shape extended(int rank) const {
    shape longer;
    for (int axis = rank_; axis < rank; ++axis) longer.push_back(1);
    for (const int dimension : *this) longer.push_back(dimension);
    return longer;
  }

  constexpr void describe(text& out) const {
    if (rank_ == 0) out.append("scalar");
    for (int axis = 0; axis < rank_; ++axis) out.append(axis > 0 ? "x" : "", dimensions_[axis]);
  }

  friend constexpr bool operator==(const shape&, const shape&) = default;

 private:
  int dimensions_[max_rank]{};
  int rank_ = 0;
};

/// The shape of the result of an operation on two shapes that broadcast together.
constexpr shape broadcast_shape(const shape& a, const shape& b) {
  shape both;
  for (int distance = (a.rank() > b.rank() ? a.rank() : b.rank()) - 1; distance >= 0; --distance) {
    both.push_back(a.from_back(distance) == 1 ? b.from_back(distance) : a.from_back(distance));
  }
  return both;
}

constexpr bool can_broadcast(const shape& a, const shape& b) {
  return broadcast_shape(a, b) == broadcast_shape(b, a);
}

/// A size, step or offset in the image plane.
struct size_2d {
  int h = 1;
  int w = 1;

  constexpr int area() const { return h * w; }
  constexpr void describe(text& out) const { out.append(h, 'x', w); }
  friend constexpr bool operator==(size_2d, size_2d) = default;
};

/// Height, width and channels.
struct extent {
  int h = 1;
  int w = 1;
  int c = 1;

  constexpr std::int64_t elements() const { return std::int64_t{h} * w * c; }
  constexpr void describe(text& out) const { out.append(h, 'x', w, 'x', c); }
  friend constexpr bool operator==(extent, extent) = default;
};

}  // namespace carina
