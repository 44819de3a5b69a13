#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/core/status.hpp"
#include "carina/graph/axes.hpp"
#include "carina/graph/graph.hpp"

namespace carina::detail {

/// Checked arithmetic on the shapes of one node's inputs. It keeps the first failure and goes on
/// with harmless values, so that a rule written with it needs no early exits.
class shape_algebra {
 public:
  constexpr shape_algebra(const graph& g, const node& n) : g_{g}, n_{n} {}

 protected:
  constexpr bool require(bool holds, const auto&... otherwise) {
    if (!holds && outcome_) outcome_ = fail(otherwise...);
    return holds;
  }

  constexpr const shape& in(int index) const { return g_.input_of(n_, index).shape; }
  constexpr std::int64_t value(int index, int element) const {
    return g_.input_of(n_, index).at(element);
  }

  constexpr bool has_rank(int index, int rank) {
    return require(in(index).rank() == rank, "needs ", rank, " dimensions in input ", index,
                   ", not ", in(index));
  }

  /// Whether an input is a list of integers that is fixed before the model runs.
  constexpr bool known(int index) {
    const tensor& list = g_.input_of(n_, index);
    return require(list.type == element_type::int32 || list.type == element_type::int64 ||
                       list.type == element_type::int16 || list.type == element_type::int8,
                   "needs integers as input ", index, ", not ", name_of(list.type)) &&
           (list.constant() || list.shape.elements() == 0);
  }
  constexpr bool known(int index, int count) {
    return require(in(index).elements() == count, "needs ", count, " values in input ", index,
                   ", not ", in(index).elements()) &&
           known(index);
  }

  constexpr int axis(std::int64_t given, int rank) {
    const int resolved = resolve_axis(given, rank);
    return require(resolved != none, "has no axis ", given, " among ", rank) ? resolved : 0;
  }

  constexpr int dimension(std::int64_t size) {
    const bool possible = size >= 0 && size <= INT32_MAX;
    return require(possible, "has the impossible size ", size) ? static_cast<int>(size) : 0;
  }

  constexpr shape broadcast(const shape& a, const shape& b) {
    require(can_broadcast(a, b), "cannot broadcast ", a, " with ", b);
    return broadcast_shape(a, b);
  }

  /// `whole` with `middle` in place of its dimensions from `first` up to `last`.
  constexpr shape spliced(const shape& whole, int first, int last, const shape& middle) {
    shape out = part(whole, 0, first);
    if (require(whole.rank() - (last - first) + middle.rank() <= shape::max_rank,
                "gives more than ", shape::max_rank, " dimensions")) {
      for (const int size : middle) out.push_back(size);
      for (int i = last; i < whole.rank(); ++i) out.push_back(whole[i]);
    }
    return out;
  }

  static constexpr shape part(const shape& whole, int first, int last) {
    shape out;
    for (int i = first; i < last; ++i) out.push_back(whole[i]);
    return out;
  }
  static constexpr shape replaced(shape whole, int along, int size) {
    if (along < whole.rank()) whole[along] = size;
    return whole;
  }
  static constexpr bool divides(std::int64_t divisor, std::int64_t number) {
    return divisor > 0 && number % divisor == 0;
  }

  const graph& g_;
  const node& n_;
  status outcome_;
};

}  // namespace carina::detail
