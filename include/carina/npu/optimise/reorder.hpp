#pragma once

#include <algorithm>
#include <cstdint>

#include <utility>

#include "carina/core/integer.hpp"
#include "carina/core/sort.hpp"
#include "carina/npu/optimise/program_pass.hpp"
#include "carina/npu/program/uses.hpp"

// Orders the primitives of each phase so that less memory is live at once.
namespace carina::npu {

namespace detail {

class reorderer {
 public:
  constexpr explicit reorderer(const program& p)
      : program_{p},
        uses_{find_uses(p)},
        needs_(p.primitives.size()),
        depth_(p.primitives.size()),
        needed_(p.primitives.size()) {
    vector<int> last_use_of_variable(p.buffers.size(), none);
    for (int index = 0; index < p.primitives.count(); ++index) {
      for (const role which : roles) {
        const int b = p.primitives[index].view_of(which).buffer;
        if (b == none) continue;
        if (p.buffers[b].variable) {
          depend(index, std::exchange(last_use_of_variable[b], index));
        } else if (which != role::ofm) {
          for (const use write : uses_[b].writes) depend(index, write.primitive);
        }
      }
    }
  }

  /// Each stretch of the program takes the best of its own order and two depth-first ones.
  constexpr vector<int> best_order() const {
    vector<int> order = order_by(needs_.count(), [](int index) { return index; });
    for (const bool eager : {false, true}) take_better_stretches(order, depth_first(eager));
    return order;
  }

 private:
  constexpr void depend(int index, int earlier) {
    if (earlier == none || earlier >= index) return;
    if (program_.primitives[earlier].phase != program_.primitives[index].phase) return;
    needs_[index].push_back(earlier);
    needed_[earlier] = true;
    depth_[index] = std::max(depth_[index], depth_[earlier] + 1);
  }

  /// Long branches go first, so that the results of short ones do not wait for them. If `eager`, a
  /// branch that ends by shrinking its data goes as early as it can instead, like a detection head.
  constexpr std::pair<int, int> priority(int index, bool eager) const {
    const primitive& p = program_.primitives[index];
    const bool shrinks = !program_.buffers[p.ifm.buffer].constant() && p.ofm.dense() &&
                         p.ofm.size_bytes() <= p.ifm.size_bytes();
    return eager && shrinks ? std::pair{0, depth_[index]} : std::pair{1, -depth_[index]};
  }

  constexpr vector<int> depth_first(bool eager) const {
    struct visit {
      int primitive = 0;
      bool expanded = false;
    };
    vector<visit> stack;
    const auto push_by_priority = [&](vector<int> indices) {
      if (indices.size() > 1) {
        sort_stably(indices, [&](int i) {
          return std::pair{program_.primitives[i].phase, priority(i, eager)};
        });
      }
      for (; !indices.empty(); indices.pop_back()) stack.push_back({indices.back()});
    };
    vector<int> ends;
    for (int index = 0; index < needs_.count(); ++index) {
      if (!needed_[index]) ends.push_back(index);
    }
    push_by_priority(std::move(ends));

    vector<bool> seen(needs_.size());
    vector<int> order;
    while (!stack.empty()) {
      const visit top = stack.back();
      stack.pop_back();
      if (top.expanded) {
        order.push_back(top.primitive);
      } else if (!std::exchange(seen[top.primitive], true)) {
        stack.push_back({top.primitive, true});
        push_by_priority(needs_[top.primitive]);
      }
    }
    return order;
  }

  /// The bytes that are live at each position, less those that no order can change.
  constexpr vector<double> live_bytes(const vector<int>& order) const {
    vector<int> position(order.size());
    for (int i = 0; i < order.count(); ++i) position[order[i]] = i;
    vector<double> live(order.size() + 1);
    for (int b = 0; b < uses_.count(); ++b) {
      const buffer& each = program_.buffers[b];
      if (each.constant() || each.variable) continue;
      interval life;
      for (const vector<use>* side : {&uses_[b].writes, &uses_[b].reads}) {
        for (const use u : *side)
          life = life.hull({position[u.primitive], position[u.primitive] + 1});
      }
      if (life.empty()) continue;
      const bool is_input = uses_[b].writes.empty();
      live[is_input ? 0 : life.begin] += static_cast<double>(each.size_bytes);
      live[is_input || each.internal() ? life.end : order.count()] -=
          static_cast<double>(each.size_bytes);
    }
    for (int i = 1; i < live.count(); ++i) live[i] += live[i - 1];
    return live;
  }

  /// A stretch ends wherever both orders have run the same primitives.
  constexpr void take_better_stretches(vector<int>& order, const vector<int>& other) const {
    const vector<double> live = live_bytes(order);
    const vector<double> other_live = live_bytes(other);
    vector<int> position(order.size());
    for (int i = 0; i < order.count(); ++i) position[order[i]] = i;
    int begin = 0;
    int furthest = 0;
    double gain = 0;
    for (int i = 0; i < order.count(); ++i) {
      furthest = std::max(furthest, position[other[i]]);
      // Cubes weigh the peaks most.
      gain += live[i] * live[i] * live[i] - other_live[i] * other_live[i] * other_live[i];
      if (furthest > i) continue;
      if (gain > 0) std::copy(other.begin() + begin, other.begin() + i + 1, order.begin() + begin);
      begin = i + 1;
      gain = 0;
    }
  }

  const program& program_;
  vector<buffer_uses> uses_;
  vector<vector<int>> needs_;  ///< For each primitive, those of its phase that must come first.
  vector<int> depth_;
  vector<bool> needed_;
};

}  // namespace detail

struct reorder : program_pass<reorder> {
  static constexpr void improve(program& p, const target& /*t*/) {
    const vector<int> order = detail::reorderer{p}.best_order();
    if (!std::is_sorted(order.begin(), order.end())) permute(p.primitives, order);
  }
};

}  // namespace carina::npu
