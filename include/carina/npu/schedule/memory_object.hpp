#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "carina/core/integer.hpp"
#include "carina/core/sort.hpp"
#include "carina/core/vector.hpp"

// Memory as shapes in time and address, and the offsets at which two shapes would collide.
namespace carina::npu {

inline constexpr int address_alignment = 16;

/// Bytes `low` to `high` of an object are live during `steps`.
struct rectangle {
  interval steps{};
  std::int64_t low = 0;
  std::int64_t high = 0;
};

/// Something to place. A tensor that is written or consumed row by row is a staircase, and two
/// staircases can overlap in address while both are alive.
struct memory_object {
  vector<rectangle> shape{};  ///< In time order.
  bool belongs_high = false;  ///< A hint: a run consumes it with its output following from below.

  constexpr interval life() const { return {shape.front().steps.begin, shape.back().steps.end}; }
  constexpr std::int64_t size_bytes() const {
    std::int64_t size = 0;
    for (const rectangle& r : shape) size = std::max(size, r.high);
    return round_up(size, address_alignment);
  }

  /// Objects that are all made of whole units are also placed at whole units.
  constexpr void widen_to(std::int64_t unit_bytes) {
    for (rectangle& r : shape)
      r = {r.steps, round_down(r.low, unit_bytes), round_up(r.high, unit_bytes)};
  }
};

struct allocation {
  vector<std::int64_t> offsets{};
  std::int64_t size_bytes = 0;
};

/// The most bytes that are live at once, and the step at which that is.
struct memory_peak {
  std::int64_t size_bytes = 0;
  int step = 0;
};

/// By how much the bytes that are live grow at each step.
constexpr vector<std::int64_t> growth_of(const vector<memory_object>& objects, int steps) {
  vector<std::int64_t> change(steps + 1);
  for (const memory_object& object : objects) {
    for (const rectangle& r : object.shape) {
      change[r.steps.begin] += r.high - r.low;
      change[r.steps.end] -= r.high - r.low;
    }
  }
  return change;
}

constexpr memory_peak peak_of(const vector<memory_object>& objects, int steps, interval among) {
  const vector<std::int64_t> change = growth_of(objects, steps);
  memory_peak peak;
  std::int64_t live = 0;
  for (int step = 0; step < among.end; ++step) {
    live += change[step];
    if (step >= among.begin && live > peak.size_bytes) peak = {live, step};
  }
  peak.size_bytes = round_up(peak.size_bytes, address_alignment);
  return peak;
}

/// Another object that is alive at the same time. The offsets from it that would collide are those
/// strictly between `below` and `above`.
struct neighbour {
  int object = 0;
  std::int64_t below = 0;
  std::int64_t above = 0;
};

/// All that an allocator needs to know of the objects' shapes.
class collision_graph {
 public:
  constexpr explicit collision_graph(const vector<memory_object>& objects)
      : neighbours_(objects.size()) {
    for (const memory_object& object : objects) sizes_.push_back(object.size_bytes());
    const vector<int> by_birth = order_by(count(), [&](int i) { return objects[i].life().begin; });
    for (int i = 0; i < count(); ++i) {
      const int death = objects[by_birth[i]].life().end;
      for (int j = i + 1; j < count() && objects[by_birth[j]].life().begin < death; ++j) {
        relate(objects, by_birth[i], by_birth[j]);
      }
    }
  }

  constexpr int count() const { return sizes_.count(); }
  constexpr std::int64_t size_bytes(int object) const { return sizes_[object]; }
  constexpr const vector<neighbour>& neighbours(int object) const { return neighbours_[object]; }
  constexpr double mean_neighbours() const {
    double all = 0;
    for (const vector<neighbour>& of_one : neighbours_) all += of_one.count();
    return all / std::max(count(), 1);
  }

  /// Slides the object from `offset`, up or down, until it is clear of those that are `placed`.
  constexpr std::int64_t slide(int object, std::int64_t offset, bool up,
                               const vector<std::int64_t>& offsets, auto placed) const {
    // A few passes nearly always settle it, but each may get past only one of a tall stack.
    for (int pass = 0; pass < 4; ++pass) {
      const std::int64_t before = offset;
      for (const neighbour& n : neighbours_[object]) {
        const std::int64_t distance = offset - offsets[n.object];
        if (n.below < distance && distance < n.above && placed(n.object))
          offset = offsets[n.object] + (up ? n.above : n.below);
      }
      if (offset == before) return offset;
    }
    // Sliding down is sliding up with every sign changed.
    const int sign = up ? 1 : -1;
    vector<barrier> ahead;
    ahead.reserve(neighbours_[object].size());
    for (const neighbour& n : neighbours_[object]) {
      const barrier b{sign * (offsets[n.object] + (up ? n.below : n.above)),
                      sign * (offsets[n.object] + (up ? n.above : n.below))};
      if (b.end > sign * offset && placed(n.object)) ahead.push_back(b);
    }
    return sign * first_clear(sign * offset, ahead);
  }

 private:
  /// Rules out the offsets strictly between its ends.
  struct barrier {
    std::int64_t begin = 0;
    std::int64_t end = 0;
  };

  static constexpr std::int64_t first_clear(std::int64_t offset, vector<barrier>& barriers) {
    std::sort(barriers.begin(), barriers.end(),
              [](const barrier& a, const barrier& b) { return a.begin < b.begin; });
    for (const barrier* b = barriers.begin(); b != barriers.end() && b->begin < offset; ++b)
      offset = std::max(offset, b->end);
    return offset;
  }

  /// Unlike `round_up`, also for negative offsets.
  static constexpr std::int64_t align_up(std::int64_t offset) {
    return (offset + address_alignment - 1) & -std::int64_t{address_alignment};
  }

  constexpr void relate(const vector<memory_object>& objects, int a, int b) {
    std::int64_t a_over_b = INT64_MIN;
    std::int64_t b_over_a = INT64_MIN;
    const rectangle* of_a = objects[a].shape.begin();
    const rectangle* of_b = objects[b].shape.begin();
    while (of_a != objects[a].shape.end() && of_b != objects[b].shape.end()) {
      if (of_a->steps.overlaps(of_b->steps)) {
        a_over_b = std::max(a_over_b, of_b->high - of_a->low);
        b_over_a = std::max(b_over_a, of_a->high - of_b->low);
      }
      ++(of_a->steps.end < of_b->steps.end ? of_a : of_b);
    }
    if (a_over_b == INT64_MIN) return;
    neighbours_[a].push_back({b, -align_up(b_over_a), align_up(a_over_b)});
    neighbours_[b].push_back({a, -align_up(a_over_b), align_up(b_over_a)});
  }

  vector<std::int64_t> sizes_;
  vector<vector<neighbour>> neighbours_;
};

}  // namespace carina::npu
