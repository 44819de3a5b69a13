#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <random>
#include <string_view>

#include "carina/core/bytes.hpp"
#include "carina/graph/connections.hpp"
#include "carina/graph/graph.hpp"

namespace carina::npu::sim {

/// Noise drives many networks into saturation, where errors hide; the other patterns do less so.
enum class pattern : std::uint8_t { noise, smooth, small, extremes, patches, sparse };

inline constexpr int pattern_count = 6;

constexpr std::string_view name_of(pattern p) {
  constexpr std::string_view names[] = {"noise",    "smooth",  "small",
                                        "extremes", "patches", "sparse"};
  return names[static_cast<int>(p)];
}

/// Makes seeded inputs for a graph, within what the operators that read them accept.
class input_maker {
 public:
  input_maker(const graph& g, std::uint64_t seed) : g_{g}, links_{g}, random_{seed} {}

  /// One array of bytes for each of the graph's inputs.
  vector<byte_vector> make(pattern p) {
    vector<byte_vector> inputs;
    for (const int input : g_.inputs) inputs.push_back(make(input, p));
    return inputs;
  }

 private:
  /// The integers to draw from. For a float tensor they are steps of `scale` from `zero`.
  struct domain {
    value_range range;
    std::int64_t zero = 0;
    float scale = 1;
    bool avoid_zero = false;
  };

  domain domain_of(int index) const {
    const tensor& t = g_.tensors[index];
    domain d{range_of(t.type), t.zero_point()};
    // Wider integers stay small enough for a product of two not to overflow.
    // A 16-bit float takes them as its bits.
    if (d.range.max > UINT16_MAX)
      d.range = {std::max<std::int64_t>(d.range.min, -INT16_MAX), INT16_MAX};
    if (t.type == element_type::float32) d.scale = 1.0F / INT16_MAX;
    restrict_by_readers(index, d, 4);
    d.range.max = std::max(d.range.min, d.range.max);
    return d;
  }

  void restrict_by_readers(int index, domain& d, int depth) const {
    const bool is_float = g_.tensors[index].type == element_type::float32;
    for (const int reader : links_.readers[index]) {
      const node& n = g_.nodes[reader];
      const auto is_operand = [&](int position) { return n.inputs[position] == index; };
      if (n.is<op::quantize>() && is_float) {
        const tensor& quantised = g_.output_of(n);
        d = domain_of(n.outputs[0]);
        d.scale = quantised.scale();
      } else if (n.is<op::log, op::sqrt, op::rsqrt>()) {
        d.range.min = d.zero + 1;
      } else if (n.is<op::div, op::floor_div, op::floor_mod>() && is_operand(1)) {
        d.avoid_zero = true;
      } else if (n.is<op::gather, op::gather_nd>() && is_operand(1)) {
        d.range = {0, index_limit(n, g_.input_of(n).shape) - 1};
      } else if (n.is<op::scatter_nd>() && is_operand(0)) {
        d.range = {0, index_limit(n, g_.output_of(n).shape) - 1};
      } else if ((n.info().family == family::reshape || n.is<op::cast>()) && depth > 0) {
        restrict_by_readers(n.outputs[0], d, depth - 1);
      }
    }
  }

  /// The shortest of the axes of `indexed` that the operator's indices select along.
  int index_limit(const node& n, const shape& indexed) const {
    const int rank = indexed.rank();
    if (rank == 0) return 1;
    if (n.is<op::gather>()) return indexed[(n.attributes.axis % rank + rank) % rank];
    const int axes = g_.input_of(n, n.is<op::gather_nd>() ? 1 : 0).shape.from_back(0);
    return *std::min_element(indexed.begin(), indexed.begin() + std::clamp(axes, 1, rank));
  }

  byte_vector make(int index, pattern p) {
    const tensor& t = g_.tensors[index];
    byte_vector contents(t.size_bytes());
    if (contents.empty()) return contents;
    const domain d = domain_of(index);
    const vector<std::int64_t> values = draw(t.shape, d, p);
    for (int i = 0; i < values.count(); ++i) {
      std::int64_t value = d.range.clamp(values[i]);
      if (d.avoid_zero && value == d.zero) value += value < d.range.max ? 1 : -1;
      if (t.type == element_type::float32) {
        // Quarter steps exercise the rounding of a QUANTIZE, ties included.
        const auto quarters = static_cast<float>(4 * (value - d.zero) + between(-2, 2));
        value = std::bit_cast<std::int32_t>(quarters / 4 * d.scale);
      }
      if (size_of(t.type) <= 8) store_element(contents.data(), t.type, i, value);
    }
    return contents;
  }

  vector<std::int64_t> draw(const shape& dimensions, const domain& d, pattern p) {
    vector<std::int64_t> values(dimensions.elements());
    const std::int64_t span = d.range.max - d.range.min;
    const std::int64_t reach = std::max<std::int64_t>(span >> between(2, 6), 1);
    const int depth = dimensions.from_back(0);
    const int row = depth * dimensions.from_back(1);
    const int patch = static_cast<int>(between(2, 16));
    // The same channel of the pixels to the left and above; in a vector, the element before.
    const int left = row < values.count() ? depth : 1;
    for (int i = 0; i < values.count(); ++i) {
      const bool has_left = i % row >= left;
      const bool has_above = i >= row;
      std::int64_t& value = values[i] = between(d.range.min, d.range.max);
      if (p == pattern::small) value = d.zero + between(-reach, reach);
      if (p == pattern::extremes) value = between(0, 1) == 0 ? d.range.min : d.range.max;
      if (p == pattern::sparse && between(0, 7) != 0) value = d.zero;
      if (p == pattern::patches && has_left && i % row / left % patch != 0)
        value = values[i - left];
      if (p == pattern::patches && i / row % patch != 0) value = values[i - row];
      if (p == pattern::smooth && (has_left || has_above)) {
        const std::int64_t sum =
            values[i - (has_left ? left : row)] + values[i - (has_above ? row : left)];
        value = d.range.clamp((sum + between(-reach, reach + 1)) >> 1);
      }
    }
    return values;
  }

  /// The standard distributions differ between libraries, and a seed must mean the same everywhere.
  std::int64_t between(std::int64_t least, std::int64_t most) {
    return least +
           static_cast<std::int64_t>(random_() % static_cast<std::uint64_t>(most - least + 1));
  }

  const graph& g_;
  connections links_;
  std::mt19937_64 random_;
};

}  // namespace carina::npu::sim
