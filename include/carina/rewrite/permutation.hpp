#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "carina/core/shape.hpp"
#include "carina/core/vector.hpp"
#include "carina/graph/axes.hpp"
#include "carina/graph/graph.hpp"
#include "carina/reference/layout.hpp"

/// Orders of axes are held in a `shape`: axis `i` of the result is axis `order[i]` of the source.
namespace carina::rewrite {

constexpr shape identity_order(int rank) {
  shape order;
  for (int axis = 0; axis < rank; ++axis) order.push_back(axis);
  return order;
}

/// Reorders dimensions or, given another order, does `order` after it.
constexpr shape permuted(const shape& values, const shape& order) {
  shape moved;
  for (const int axis : order) moved.push_back(values[axis]);
  return moved;
}

constexpr shape inverse(const shape& order) {
  shape undone = order;
  for (int axis = 0; axis < order.rank(); ++axis) undone[order[axis]] = axis;
  return undone;
}

/// The order of a TRANSPOSE whose second operand is a constant.
constexpr shape order_of(const graph& g, const node& n) {
  const int rank = g.input_of(n).shape.rank();
  shape order;
  for (int axis = 0; axis < rank; ++axis) {
    order.push_back(resolve_axis(g.input_of(n, 1).at(axis), rank));
  }
  return order;
}

/// Where the elements of a tensor lie in the dense array that they were reshaped and transposed
/// from.
class element_order {
 public:
  struct run {
    std::int64_t size = 1;
    std::int64_t stride = 1;
  };

  constexpr element_order() = default;
  constexpr element_order(const shape& source, const shape& order) {
    for (const int axis : order) append({source[axis], reference::stride_of(source, axis)});
  }

  /// Outermost first, with no two that could be one.
  constexpr const vector<run>& runs() const { return runs_; }
  constexpr bool moves_nothing() const { return runs_.size() <= 1; }

  /// The result of reshaping to `dimensions` and transposing, unless an axis cuts across a run.
  constexpr std::optional<element_order> then(const shape& dimensions, const shape& order) const {
    vector<vector<run>> by_axis(dimensions.rank());
    const run* next = runs_.begin();
    run rest;
    for (int axis = 0; axis < dimensions.rank(); ++axis) {
      for (std::int64_t wanted = dimensions[axis]; wanted > 1;) {
        if (rest.size == 1) rest = *next++;
        const std::int64_t taken = std::min(wanted, rest.size);
        if (wanted % taken != 0 || rest.size % taken != 0) return std::nullopt;
        wanted /= taken;
        rest.size /= taken;
        by_axis[axis].push_back({taken, rest.stride * rest.size});
      }
    }
    element_order moved;
    for (const int axis : order) {
      for (const run& part : by_axis[axis]) moved.append(part);
    }
    return moved;
  }

  /// The single transposition that gives this order, for up to `shape::max_rank` runs.
  constexpr shape as_order() const {
    shape order;
    for (const run& own : runs_) {
      order.push_back(static_cast<int>(std::ranges::count_if(
          runs_, [&](const run& other) { return other.stride > own.stride; })));
    }
    return order;
  }
  constexpr shape as_shape() const {
    shape sizes;
    for (const run& own : runs_) sizes.push_back(static_cast<int>(own.size));
    return sizes;
  }

 private:
  constexpr void append(run inner) {
    if (inner.size == 1) return;
    if (!runs_.empty() && runs_.back().stride == inner.size * inner.stride) {
      runs_.back() = {runs_.back().size * inner.size, inner.stride};
    } else {
      runs_.push_back(inner);
    }
  }

  vector<run> runs_;
};

}  // namespace carina::rewrite
