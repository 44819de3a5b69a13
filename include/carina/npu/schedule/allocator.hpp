#pragma once

#include <algorithm>
#include <cstdint>
#include <tuple>
#include <utility>

#include "carina/npu/schedule/crowd.hpp"
#include "carina/npu/schedule/memory_object.hpp"

// Packs shapes in time and address into as little memory as it can find.
namespace carina::npu {

namespace detail {

/// Puts each object at the bottom or the top of a memory of a given size, and backtracks when one
/// does not fit. That finds the alternation that a chain of layers needs, which no small change to
/// an order can reach.
class two_ended_search {
 public:
  constexpr two_ended_search(const collision_graph& graph, const vector<memory_object>& objects,
                             vector<int> order)
      : graph_{graph},
        objects_{objects},
        order_{std::move(order)},
        depth_of_(graph.count(), INT32_MAX),
        offsets_(graph.count()) {
    for (int depth = 0; depth < order_.count(); ++depth) depth_of_[order_[depth]] = depth;
  }

  constexpr const vector<std::int64_t>& offsets() const { return offsets_; }

  constexpr bool fit(std::int64_t capacity_bytes, int spare_steps) {
    vector<int> tried(order_.size());
    int depth = 0;
    for (int steps = order_.count() + spare_steps;
         depth >= 0 && depth < order_.count() && steps > 0; --steps) {
      if (tried[depth] == 2) {
        tried[depth--] = 0;
      } else if (place(depth, tried[depth], capacity_bytes)) {
        ++depth;
      } else if (tried[depth] == 1) {
        // It fits nowhere, and only moving a neighbour can change that.
        for (const int culprit = last_neighbour(depth); depth > culprit;) tried[depth--] = 0;
      }
    }
    return depth == order_.count();
  }

 private:
  constexpr bool place(int depth, int& tried, std::int64_t capacity_bytes) {
    const int object = order_[depth];
    const std::int64_t highest = capacity_bytes - graph_.size_bytes(object);
    const bool first = tried++ == 0;
    const bool low = first != objects_[object].belongs_high;
    const std::int64_t offset = graph_.slide(object, low ? 0 : highest, low, offsets_,
                                             [&](int other) { return depth_of_[other] < depth; });
    const bool is_new = std::exchange(offsets_[object], offset) != offset || first;
    return is_new && offset >= 0 && offset <= highest;
  }

  constexpr int last_neighbour(int depth) const {
    int last = -1;
    for (const neighbour& n : graph_.neighbours(order_[depth])) {
      if (depth_of_[n.object] < depth) last = std::max(last, depth_of_[n.object]);
    }
    return last;
  }

  const collision_graph& graph_;
  const vector<memory_object>& objects_;
  vector<int> order_;
  vector<int> depth_of_;
  vector<std::int64_t> offsets_;
};

/// Places objects in some order, each as low as it can go, and searches for a better order.
class order_search {
 public:
  constexpr order_search(const collision_graph& graph, std::int64_t goal_bytes)
      : graph_{graph},
        goal_bytes_{goal_bytes},
        offsets_(graph.count()),
        rank_(graph.count()),
        dirty_(graph.count()) {}

  constexpr const allocation& best() const { return best_; }
  constexpr bool done() const { return least_excess_ == 0; }

  constexpr void consider(const vector<int>& order) {
    start_from(order);
    const double found = excess();
    if (least_excess_ >= 0 && found >= least_excess_) return;
    least_excess_ = found;
    best_order_ = order;
  }

  /// Gives up after `patience` changes in a row that gain nothing.
  constexpr void improve(int patience) {
    start_from(best_order_);
    double current = excess();
    for (int idle = 0, left = 8 * patience; !close_enough() && idle < patience && left > 0;
         ++idle, --left) {
      int object = pick_offender();
      while (random_below(2) == 0) object = pick_neighbour(object);
      const int from = rank_[object];
      move(object, pick_rank(object));
      const double changed = excess();
      if (changed > current) {
        move(object, from);
      } else if (changed < std::exchange(current, changed)) {
        idle = 0;
        keep_if_best();
      }
    }
  }

 private:
  constexpr bool close_enough() const {
    return best_.size_bytes <= goal_bytes_ + goal_bytes_ / 512;
  }

  constexpr std::int64_t lowest_offset(int object) const {
    return graph_.slide(object, 0, true, offsets_,
                        [&](int other) { return rank_[other] < rank_[object]; });
  }

  constexpr void start_from(const vector<int>& order) {
    order_ = order;
    for (int i = 0; i < order_.count(); ++i) rank_[order_[i]] = i;
    for (const int object : order_) offsets_[object] = lowest_offset(object);
    keep_if_best();
  }

  /// Counts every object above the goal, so that mending one of several peaks shows as progress.
  constexpr double excess() const {
    double sum = 0;
    for (int i = 0; i < graph_.count(); ++i) {
      const auto over = static_cast<double>(std::max<std::int64_t>(top(i) - goal_bytes_, 0));
      sum += over * over;
    }
    return sum;
  }

  constexpr std::int64_t top(int object) const {
    return offsets_[object] + graph_.size_bytes(object);
  }

  constexpr void keep_if_best() {
    std::int64_t size = 0;
    for (int i = 0; i < graph_.count(); ++i) size = std::max(size, top(i));
    if (best_.offsets.empty() || size < best_.size_bytes) best_ = {offsets_, size};
  }

  constexpr int random_below(int bound) {
    random_ = random_ * 6364136223846793005U + 1442695040888963407U;
    return static_cast<int>((random_ >> 33) % static_cast<std::uint64_t>(bound));
  }

  /// An object above the goal; the further above, the likelier.
  constexpr int pick_offender() {
    int chosen = 0;
    std::int64_t most = 0;
    for (int i = 0; i < graph_.count(); ++i) {
      if (top(i) <= goal_bytes_) continue;
      const std::int64_t weight = (top(i) - goal_bytes_) * (1 + random_below(16));
      if (weight > most) std::tie(chosen, most) = std::pair{i, weight};
    }
    return chosen;
  }

  /// The neighbour that the object rests on or, now and then, any neighbour.
  constexpr int pick_neighbour(int object) {
    const vector<neighbour>& all = graph_.neighbours(object);
    if (all.empty()) return object;
    if (random_below(2) == 0) {
      for (const neighbour& n : all) {
        if (offsets_[n.object] + n.above == offsets_[object]) return n.object;
      }
    }
    return all[random_below(all.count())].object;
  }

  /// A neighbour's place in the order or, now and then, one of its ends.
  constexpr int pick_rank(int object) {
    const int choice = random_below(8);
    if (choice >= 2) return rank_[pick_neighbour(object)];
    return choice == 0 ? 0 : order_.count() - 1;
  }

  /// Moves an object to another place in the order, and places again what that can affect.
  constexpr void move(int object, int to) {
    const int from = rank_[object];
    int* const order = order_.data();
    if (to < from) std::rotate(order + to, order + from, order + from + 1);
    if (from < to) std::rotate(order + from, order + from + 1, order + to + 1);
    const int first = std::min(from, to);
    for (int i = first; i <= std::max(from, to); ++i) rank_[order[i]] = i;
    dirty_[object] = true;
    for (const neighbour& n : graph_.neighbours(object))
      dirty_[n.object] = rank_[n.object] >= first;
    for (int i = first; i < order_.count(); ++i) {
      const int each = order[i];
      if (!std::exchange(dirty_[each], false)) continue;
      const std::int64_t offset = lowest_offset(each);
      if (std::exchange(offsets_[each], offset) == offset) continue;
      for (const neighbour& n : graph_.neighbours(each)) {
        if (rank_[n.object] > i) dirty_[n.object] = true;
      }
    }
  }

  const collision_graph& graph_;
  std::int64_t goal_bytes_;
  vector<std::int64_t> offsets_;
  vector<int> order_;
  vector<int> rank_;  ///< The inverse of `order_`.
  vector<bool> dirty_;
  vector<int> best_order_;
  double least_excess_ = -1;
  allocation best_;
  std::uint64_t random_ = 1;
};

/// Gives the search the orders, from the bottom up, of two-ended placements of the large objects.
constexpr void consider_two_ended(const collision_graph& graph,
                                  const vector<memory_object>& objects, std::int64_t goal_bytes,
                                  int patience, order_search& search) {
  const auto is_small = [&](int i) { return graph.size_bytes(i) * 24 < goal_bytes; };
  // A long chain needs a little backtracking all along it.
  const int spare_steps = patience * std::max(graph.count() / 50, 2);
  // An object is taken when it is born, when it dies, or when its largest neighbour is born.
  for (int rule = 0; rule < 3 && !search.done(); ++rule) {
    vector<int> order = order_by(graph.count(), [&](int i) {
      int largest = i;
      for (const neighbour& n : graph.neighbours(i)) {
        if (rule == 2 && graph.size_bytes(n.object) > 2 * graph.size_bytes(largest))
          largest = n.object;
      }
      const interval life = objects[largest].life();
      return std::pair{rule == 1 ? -life.end : life.begin, largest == i};
    });
    order.erase_if(is_small);
    two_ended_search ends{graph, objects, std::move(order)};
    for (std::int64_t spare = 0; goal_bytes + spare < search.best().size_bytes;
         spare = round_up(2 * spare + goal_bytes / 64 + 1, address_alignment)) {
      if (!ends.fit(goal_bytes + spare, spare_steps)) continue;
      search.consider(order_by(graph.count(), [&](int i) {
        return std::pair{is_small(i), is_small(i) ? -graph.size_bytes(i) : ends.offsets()[i]};
      }));
      break;
    }
  }
}

}  // namespace detail

/// Stops as soon as everything fits in `goal_bytes`, a multiple of the alignment. `patience` bounds
/// the steps spent on a goal that seems out of reach. Every object must have a shape.
constexpr allocation allocate(const vector<memory_object>& objects, std::int64_t goal_bytes,
                              int patience) {
  if (detail::is_crowded(objects)) return detail::allocate_in_time_order(objects);
  const collision_graph graph{objects};
  detail::order_search search{graph, goal_bytes};
  for (int rule = 0; rule < 3 && !search.done(); ++rule) {
    search.consider(order_by(graph.count(), [&](int i) {
      return std::pair{rule > 0 && objects[i].belongs_high,
                       rule == 2 ? graph.size_bytes(i) : -graph.size_bytes(i)};
    }));
  }
  detail::consider_two_ended(graph, objects, goal_bytes, patience, search);
  // A change costs about the square of the number of neighbours, and gains less among many.
  const double crowding = std::max(graph.mean_neighbours() / 24, 1.0);
  if (!search.done()) search.improve(static_cast<int>(patience / (crowding * crowding)));
  return search.best();
}

}  // namespace carina::npu
