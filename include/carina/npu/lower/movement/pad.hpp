#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <utility>

#include "carina/npu/lower/lowering.hpp"
#include "carina/npu/lower/movement/move.hpp"
#include "carina/npu/lower/movement/pick.hpp"
#include "carina/reference/parameters/activation.hpp"
#include "carina/reference/parameters/slices.hpp"

namespace carina::npu {

/// Copies `from` into `to` at `origin`, and sets the rest of `to` to `value`.
constexpr void pad(context& c, array to, const array& from, const shape& origin,
                   std::int64_t value) {
  for (int axis = 0; axis < to.rank(); ++axis) {
    const int size = from.shape[axis];
    const int after = to.shape[axis] - origin[axis] - size;
    const int last_few = std::min(after, size);
    fill(c, to.slice(axis, 0, origin[axis]), value, from);
    fill(c, to.slice(axis, origin[axis] + size, after), value,
         from.slice(axis, size - last_few, last_few));
    to = to.slice(axis, origin[axis], size);
  }
  c.copy(to, from);
}

/// Where the input lies in the output, from the pairs of amounts in input 1.
constexpr shape padding_origin(const context& c) {
  shape origin;
  for (int axis = 0; axis < c.input_tensor().shape.rank(); ++axis)
    origin.push_back(static_cast<int>(c.input_tensor(1).at(2 * axis)));
  return origin;
}

/// The stored value that stands for zero.
constexpr std::int64_t stored_zero(const tensor& t) {
  return reference::is_quantised(t) ? t.zero_point() : 0;
}

template <one_of<op::pad, op::padv2> Op>
struct lowering<Op> {
  static constexpr std::string_view method =
      "A copy and a fill for each border, unless the reader pads for itself.";
  static constexpr constraint constraints[] = {integer_output, constant_parameters<>};

  static constexpr void lower(context& c) {
    const std::int64_t value =
        std::same_as<Op, op::padv2> ? c.input_tensor(2).at(0) : stored_zero(c.output_tensor());
    pad(c, c.output(), c.input(), padding_origin(c), value);
  }
};

template <>
struct lowering<op::mirror_pad> {
  static constexpr std::string_view method =
      "A copy for the middle, and a reversed one for each border.";
  static constexpr constraint constraints[] = {integer_output, constant_parameters<>};

  static constexpr void lower(context& c) {
    const shape origin = padding_origin(c);

    const array from = c.input();
    const array to = c.output();
    vector<index_map> maps;
    for (int axis = 0; axis < to.rank(); ++axis) {
      if (to.shape[axis] == from.shape[axis]) continue;
      vector<int> sources;
      for (int i = 0; i < to.shape[axis]; ++i) {
        sources.push_back(
            reference::mirrored(i - origin[axis], from.shape[axis], c.attributes().mirror_mode));
      }
      maps.push_back({axis, std::move(sources)});
    }
    pick(c, to, from, maps);
  }
};

}  // namespace carina::npu
