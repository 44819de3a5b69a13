#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/npu/schedule/memory_object.hpp"

// Allocation when so many objects are alive together that relating each pair would take too long.
namespace carina::npu::detail {

/// True when the average object outlives the births of more than a hundred others, which the rings
/// and weights of even the longest run do not.
constexpr bool is_crowded(const vector<memory_object>& objects) {
  constexpr int most_neighbours = 100;
  if (objects.count() <= 2 * most_neighbours) return false;
  vector<int> births;
  for (const memory_object& object : objects) births.push_back(object.life().begin);
  std::sort(births.begin(), births.end());
  std::int64_t pairs = 0;
  for (const memory_object& object : objects) {
    pairs += std::lower_bound(births.begin(), births.end(), object.life().end) -
             std::lower_bound(births.begin(), births.end(), object.life().begin);
  }
  return pairs > objects.size() * most_neighbours;
}

/// Hands out addresses as `malloc` would: from the tightest gap, or else from the top.
class gap_list {
 public:
  constexpr std::int64_t take(std::int64_t size_bytes) {
    gap* best = &gaps_.back();
    for (gap* each = gaps_.begin(); each != gaps_.end() && best->size() != size_bytes; ++each) {
      if (each->size() >= size_bytes && each->size() < best->size()) best = each;
    }
    const std::int64_t address = best->begin;
    best->begin += size_bytes;
    if (best->size() == 0) erase(best);
    return address;
  }

  constexpr void give_back(std::int64_t address, std::int64_t size_bytes) {
    gap* above = std::partition_point(gaps_.begin(), gaps_.end(),
                                      [address](const gap& g) { return g.begin < address; });
    gap freed{address, address + size_bytes};
    if (above != gaps_.begin() && above[-1].end == freed.begin) {
      freed.begin = (--above)->begin;
      erase(above);
    }
    if (above->begin == freed.end) {
      above->begin = freed.begin;
    } else {
      gaps_.insert(above - gaps_.begin(), freed);
    }
  }

 private:
  struct gap {
    std::int64_t begin = 0;
    std::int64_t end = 0;

    constexpr std::int64_t size() const { return end - begin; }
  };

  constexpr void erase(gap* unwanted) {
    std::copy(unwanted + 1, gaps_.end(), unwanted);
    gaps_.pop_back();
  }

  vector<gap> gaps_{gap{0, INT64_MAX}};  ///< By address. The last has no end.
};

/// Each object takes all of its size for all of its life.
constexpr allocation allocate_in_time_order(const vector<memory_object>& objects) {
  const vector<int> deaths =
      order_by(objects.count(), [&](int i) { return objects[i].life().end; });
  const int* dying = deaths.begin();
  allocation placed{vector<std::int64_t>(objects.size())};
  gap_list gaps;
  for (const int born : order_by(objects.count(), [&](int i) { return objects[i].life().begin; })) {
    for (; objects[*dying].life().end <= objects[born].life().begin; ++dying)
      gaps.give_back(placed.offsets[*dying], objects[*dying].size_bytes());
    const std::int64_t size_bytes = objects[born].size_bytes();
    placed.offsets[born] = gaps.take(size_bytes);
    placed.size_bytes = std::max(placed.size_bytes, placed.offsets[born] + size_bytes);
  }
  return placed;
}

}  // namespace carina::npu::detail
