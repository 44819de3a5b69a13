#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "carina/core/vector.hpp"
#include "carina/npu/weights/codes.hpp"

namespace carina::npu::mlw {

/// Maps folded weights to indices: first its entries, then every value from `direct_offset` up.
struct palette {
  static constexpr int capacity = 32;
  static constexpr int largest_offset = 31;

  std::uint16_t entries[capacity]{};
  int size = 0;  ///< Never 1.
  int direct_offset = 0;
  int entry_bits = 2;

  constexpr int header_bits() const { return 13 + size * entry_bits; }
  /// The width of an index in a plain code.
  constexpr int plain_bits() const {
    return size == 0 ? entry_bits
                     : static_cast<int>(std::bit_width(static_cast<unsigned>(size - 1)));
  }
};

/// A palette as a table from folded weight to index.
struct index_map {
  std::uint16_t of[index_limit]{};

  constexpr index_map() = default;
  constexpr explicit index_map(const palette& p) {
    const int shift = p.size - p.direct_offset;
    for (int value = p.direct_offset; value < index_limit; ++value) {
      of[value] = static_cast<std::uint16_t>(value + shift);
    }
    for (int i = p.size - 1; i >= 0; --i) of[p.entries[i]] = static_cast<std::uint16_t>(i);
  }
};

struct value_count {
  int value = 0;
  std::int64_t count = 0;
};

/// A palette, with the best single code for the weights that it was made for.
struct palette_choice {
  mlw::palette palette{};
  index_code code{};
  std::int64_t bits = impossible;  ///< Including the palette's own.
};

namespace detail {

/// Tries palettes that list every value below some offset, so that the direct values can start
/// there, and a few of the values above it that would cost most as direct ones.
class palette_search {
 public:
  constexpr palette_search(const vector<value_count>& values, bool zero_first)
      : values_{values}, costliest_{values}, zero_first_{zero_first} {
    const auto kept = std::min<std::ptrdiff_t>(values.size(), palette::capacity);
    std::partial_sort(costliest_.begin(), costliest_.begin() + kept, costliest_.end(),
                      [](const value_count& a, const value_count& b) {
                        const std::int64_t lead = a.count * a.value - b.count * b.value;
                        return lead != 0 ? lead > 0 : a.value < b.value;
                      });
    costliest_.resize(kept);
    if (values.empty()) return;
    at_least_.resize(values.back().value + 1);
    for (const value_count& v : values) at_least_[v.value] = v.count;
    for (std::int64_t* count = &at_least_.back(); count != at_least_.begin(); --count)
      count[-1] += *count;
  }

  constexpr void consider(int offset, int extra) {
    vector<value_count> listed;
    listed.reserve(palette::capacity);
    for (const value_count& v : values_) {
      if (v.value >= offset) break;
      listed.push_back(v);
    }
    const int size = std::min(listed.count() + extra, palette::capacity);
    for (const value_count& v : costliest_) {
      if (v.value >= offset && listed.count() < size) listed.push_back(v);
    }
    std::sort(listed.begin(), listed.end(), [this](const value_count& a, const value_count& b) {
      if (zero_first_ && (a.value == 0 || b.value == 0)) return a.value < b.value;
      return a.count != b.count ? a.count > b.count : a.value < b.value;
    });
    if (listed.size() == 1) listed.push_back({listed.front().value, 0});
    evaluate(listed);
  }

  constexpr const palette_choice& best() const { return best_; }

 private:
  constexpr void evaluate(const vector<value_count>& listed) {
    palette p{.direct_offset = palette::largest_offset};
    index_totals totals;
    bool is_listed[index_limit]{};
    int widest = 0;
    for (const value_count& v : listed) {
      if (v.count > 0) totals.add(p.size, v.count);
      p.entries[p.size++] = static_cast<std::uint16_t>(v.value);
      is_listed[v.value] = true;
      widest |= v.value;
    }
    const auto is_direct = [&is_listed](const value_count& v) { return !is_listed[v.value]; };
    const value_count* const first = std::find_if(values_.begin(), values_.end(), is_direct);
    if (first != values_.end()) {
      p.direct_offset = std::min(first->value, p.direct_offset);
      const int shift = p.size - p.direct_offset;
      add_all_from(p.direct_offset, shift, totals);
      for (const value_count& v : listed) {
        if (v.value >= p.direct_offset) totals.add(v.value + shift, -v.count);
      }
      const value_count* last = &values_.back();
      while (!is_direct(*last)) --last;
      totals.largest = last->value + shift;
    }
    if (totals.largest >= index_limit) return;
    if (p.size == 0) widest = totals.largest;
    p.entry_bits = static_cast<int>(std::bit_width(static_cast<unsigned>(widest | 2)));
    const index_code code = totals.best_code(p.plain_bits());
    const std::int64_t bits = totals.bits(code, p.plain_bits()) + p.header_bits();
    if (bits < best_.bits) best_ = {p, code, bits};
  }

  /// Adds each value from `least` up as the index `value + shift`. A quotient is the number of
  /// multiples that its index reaches, so this takes a step for each multiple, not for each value.
  constexpr void add_all_from(int least, int shift, index_totals& totals) const {
    const std::int64_t* const at_least = at_least_.data();
    const int end = at_least_.count();
    totals.count += at_least[least];
    for (int k = 0, step = 1; k <= rice_widths; ++k, step *= 2) {
      const int reached = (least + shift) >> k;
      std::int64_t sum = reached * at_least[least];
      for (int value = (reached + 1) * step - shift; value < end; value += step)
        sum += at_least[value];
      totals.quotients[k] += sum;
    }
  }

  const vector<value_count>& values_;
  vector<std::int64_t> at_least_;  ///< For each value, how many weights have it or a larger one.
  vector<value_count> costliest_;
  bool zero_first_;
  palette_choice best_;
};

}  // namespace detail

/// The palette under which `values`, in rising order, take fewest bits. With `zero_first` it
/// favours zero, of which there are more than counted.
constexpr palette_choice choose_palette(const vector<value_count>& values, bool zero_first,
                                        int effort) {
  detail::palette_search search{values, zero_first};
  search.consider(0, 0);
  // Folding leaves the value 1 unused, and an offset of 3 closes that hole.
  search.consider(3, 0);
  if (effort > 0 || values.size() <= palette::capacity) search.consider(1, palette::capacity);
  if (effort == 0) return search.best();
  for (const int extra : {2, 6}) search.consider(3, extra);
  for (const int offset : {9, 17, palette::largest_offset}) search.consider(offset, 0);
  search.consider(17, 16);
  search.consider(palette::largest_offset, palette::capacity);
  return search.best();
}

}  // namespace carina::npu::mlw
