#pragma once

#include <cstdint>
#include <optional>

#include "carina/core/bytes.hpp"
#include "carina/core/shape.hpp"
#include "carina/core/vector.hpp"
#include "carina/graph/tensor.hpp"

namespace carina::reference {

/// The shape that two shapes broadcast to, if they do.
constexpr std::optional<shape> broadcast(const shape& a, const shape& b) {
  if (!can_broadcast(a, b)) return std::nullopt;
  return broadcast_shape(a, b);
}

constexpr std::int64_t stride_of(const shape& dimensions, int axis) {
  return dimensions.elements(axis + 1, dimensions.rank());
}

/// Pairs the elements of a dense array with offsets into another, each the sum of one term per
/// axis.
///
/// Nearly every operator that moves values, broadcasts or reduces is such a pairing.
class layout {
  // Clang evaluates a member template only if it is defined above its callers.
  constexpr void descend(int depth, std::int64_t base, std::int64_t& index, auto& visit) const {
    if (depth + 1 == axes_.count()) {
      for (const std::int64_t term : axes_[depth]) visit(index++, base + term);
    } else {
      for (const std::int64_t term : axes_[depth]) descend(depth + 1, base + term, index, visit);
    }
  }

 public:
  /// Adds an inner axis whose index `i` contributes `term(i)`.
  constexpr layout& axis(std::int64_t size, auto term) {
    vector<std::int64_t>& terms = axes_.push_back(vector<std::int64_t>(size));
    for (int i = 0; i < size; ++i) terms[i] = term(i);
    return *this;
  }

  /// Adds an inner axis that steps through the indices from `first`.
  constexpr layout& steps(std::int64_t size, std::int64_t stride, std::int64_t first = 0) {
    return axis(size, [=](int i) { return (first + i) * stride; });
  }

  /// Pairs each element of `whole` with the element of `part` that broadcasts to it.
  static constexpr layout broadcasting(const shape& part, const shape& whole) {
    const shape aligned = part.extended(whole.rank());
    layout pairs;
    for (int a = 0; a < whole.rank(); ++a) {
      pairs.steps(whole[a], aligned[a] == 1 ? 0 : stride_of(aligned, a));
    }
    return pairs;
  }

  /// Calls `visit(dense index, offset)` in the order of the dense array.
  constexpr void for_each(auto visit) const {
    std::int64_t index = 0;
    if (axes_.empty()) {
      visit(index, index);
    } else {
      descend(0, 0, index, visit);
    }
  }

  /// Fills the dense array `to` from the offsets of `from`.
  constexpr void gather(const tensor& from, byte_vector& to) const {
    for_each([source = from.data.data(), target = to.data(), size = size_of(from.type)](
                 std::int64_t index, std::int64_t offset) {
      copy_element(source + offset * size, target + index * size, size);
    });
  }

  /// Writes the dense array `from` to the offsets of `to`.
  constexpr void scatter(const tensor& from, byte_vector& to) const {
    for_each([source = from.data.data(), target = to.data(), size = size_of(from.type)](
                 std::int64_t index, std::int64_t offset) {
      copy_element(source + index * size, target + offset * size, size);
    });
  }

 private:
  static constexpr void copy_element(const char* from, char* to, int size) {
    to[0] = from[0];
    for (int byte = 1; byte < size; ++byte) to[byte] = from[byte];
  }

  vector<vector<std::int64_t>> axes_;
};

/// A tensor with its values repeated to fill a larger shape.
class broadcast_tensor : public tensor {
 public:
  constexpr broadcast_tensor(const tensor& part, const carina::shape& whole) : tensor{part} {
    shape = whole;
    if (part.shape.elements() == whole.elements()) return;
    repeated_.resize(size_bytes());
    layout::broadcasting(part.shape, whole).gather(part, repeated_);
    data = repeated_;
  }

 private:
  byte_vector repeated_;
};

}  // namespace carina::reference
