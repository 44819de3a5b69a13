#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include "carina/graph/axes.hpp"
#include "carina/npu/lower/layers/matrix_product.hpp"
#include "carina/npu/lower/lowering.hpp"
#include "carina/npu/lower/movement/move.hpp"
#include "carina/npu/lower/movement/pick.hpp"
#include "carina/npu/lower/movement/reshape.hpp"
#include "carina/npu/lower/pointwise/comparisons.hpp"
#include "carina/npu/lower/rows/maximum.hpp"

namespace carina::npu {

namespace detail {

/// Reads `count` tuples of indices into the axes from `first` up to `last`, starting at tuple
/// `start`, each as one number in row order.
constexpr vector<int> flat_indices(const tensor& indices, std::int64_t start, int count,
                                   const shape& into, int first, int last) {
  vector<int> flat(count);
  std::int64_t next = start * (last - first);
  for (int& index : flat) {
    for (int axis = first; axis < last; ++axis)
      index = index * into[axis] + static_cast<int>(indices.at(next++));
  }
  return flat;
}

constexpr void gather_along(context& c, const array& to, const array& from, int axis,
                            vector<int> sources) {
  const index_map map[] = {{axis, std::move(sources)}};
  pick(c, to, from, map);
}

}  // namespace detail

template <>
struct lowering<op::gather> {
  static constexpr std::string_view method =
      "With constant indices, a copy for each evenly spaced run, or a one-hot convolution for "
      "channels. "
      "Otherwise a mask for each index, and a max pool or, from TOSA, a convolution whose weights "
      "are an 8-bit constant input.";
  static constexpr constraint constraints[] = {
      integer_output,
      {"With indices computed at run time, the axis has at most 32,767 elements. The number of "
       "indices times the input's size is at most 65,536, or from TOSA 4,194,304; with that "
       "convolution only the axis counts.",
       "make the indices a constant, or do this step on the CPU"}};

  static constexpr void lower(context& c) {
    const array from = c.input();
    const tensor& indices = c.input_tensor(1);
    const int axis = resolve_axis(c.attributes().axis, from.rank());
    const int batch_axes =
        c.attributes().batch_dims + (c.attributes().batch_dims < 0 ? indices.shape.rank() : 0);
    shape size = from.shape;
    size[axis] = static_cast<int>(indices.shape.elements(batch_axes, indices.shape.rank()));
    const array to = c.output().reshaped(size);
    if (!indices.constant()) return at_run_time(c, to, axis, batch_axes);
    for (int batch = 0; batch < size.elements(0, batch_axes) && !c.refused(); ++batch) {
      detail::gather_along(c, to.at(batch_axes, batch), from.at(batch_axes, batch),
                           axis - batch_axes,
                           detail::flat_indices(indices, std::int64_t{batch} * size[axis],
                                                size[axis], from.shape, axis, axis + 1));
    }
  }

 private:
  static constexpr void at_run_time(context& c, const array& whole, int axis, int batch_axes) {
    // A CPU is far faster at this, but TOSA's runtimes have none.
    const bool needed = !c.graph().cpu_fallback;
    const std::int64_t most_work = needed ? 1 << 22 : 1 << 16;
    const auto batches = static_cast<int>(whole.shape.elements(0, batch_axes));
    const int count = whole.shape[axis];
    const int slices = c.input().shape[axis];
    const bool embeds = needed && c.input_tensor().constant() && whole.element_bytes() == 1 &&
                        whole.shape.elements(batch_axes, axis) == 1;
    const std::int64_t work = (embeds ? slices : c.input().shape.elements()) * count;
    if (slices > INT16_MAX) {
      return c.refuse("its indices, known only at run time, choose among ", slices,
                      " slices, and the most is ", INT16_MAX);
    }
    if (work > most_work) {
      return c.refuse("its ", count, " indices, known only at run time, need masks of ", work,
                      " values, and the most is ", most_work);
    }
    for (int batch = 0; batch < batches && !c.refused(); ++batch) {
      const auto part = [&](const array& a) {
        return narrowed(
            around_axes(a.at(batch_axes, batch), axis - batch_axes, axis - batch_axes + 1));
      };
      const array indices =
          c.input(1).reshaped({batches, count, 1}).at(1, batch).as(element_type::int16);
      (embeds ? by_weights : by_masks)(c, part(whole), part(c.input()), indices);
    }
  }

  /// Pooling takes at most 16 bits, so wider elements go as several.
  static constexpr array narrowed(const array& a) {
    if (a.element_bytes() <= 2) return a;
    return a.as(element_type::int16)
        .reshaped({a.shape[0], a.shape[1], a.shape[2] * a.element_bytes() / 2});
  }

  /// Whether each index is each position, with the positions laid out as `size`.
  static constexpr array matches(context& c, const array& indices, const shape& size) {
    const formula difference =
        c.constant(size, element_type::int16, [](std::int64_t i) { return i; }) - indices;
    const array mask = c.temporary(difference.size(), element_type::uint8);
    store_equality(c, mask, difference, true);
    return mask;
  }

  /// An embedding table is the weights of a layer whose inputs are all 0 but one.
  static constexpr void by_weights(context& c, const array& to, const array& from,
                                   const array& indices) {
    const int slices = from.shape[1];
    const int depth = from.shape[2];
    apply_to_rows(c, to.raw(), matches(c, indices, {slices}).as(from.type),
                  {.data = c.storage(from).data,
                   .type = from.type,
                   .first = from.offset,
                   .step = {.output = 1, .input = depth},
                   .inputs = slices,
                   .channels = vector<channel_scale>(depth)});
  }

  /// For each index, lowers every slice but that one to the least value, and takes the maximum.
  static constexpr void by_masks(context& c, const array& to, const array& from,
                                 const array& indices) {
    const array mask = matches(c, indices.with_axis(2, 1, 0), {from.shape[1], 1});
    const array slices_of = from.raw().with_axis(1, 1, 0);
    const auto least = static_cast<std::int32_t>(range_of(from.type).min);
    array masked;
    if (from.element_bytes() == 1) {
      masked = c.let(slices_of.with_zero_point(least) * mask.as(from.type), from.type, least);
    } else {
      const formula ceiling = (mask + mask.with_zero_point(1)).weighted(1 << 15, 1 << 15);
      masked = c.let(minimum(slices_of, c.let(ceiling, from.type)), from.type);
    }
    store_maximum(c, to, around_axes(masked, 2, 3));
  }
};

template <>
struct lowering<op::gather_nd> {
  static constexpr std::string_view method = "A copy for each evenly spaced run of slices.";
  static constexpr constraint constraints[] = {integer_output, constant_parameters<>};

  static constexpr void lower(context& c) {
    const tensor& indices = c.input_tensor(1);
    const int axes = indices.shape.from_back(0);
    const auto count = static_cast<int>(indices.shape.elements() / axes);
    const array from = around_axes(c.input(), 0, axes);
    detail::gather_along(c, c.output().reshaped({1, count, from.shape[2]}), from, 1,
                         detail::flat_indices(indices, 0, count, c.input().shape, 0, axes));
  }
};

template <>
struct lowering<op::scatter_nd> {
  static constexpr std::string_view method =
      "A copy for each run of slices, and a fill for each gap.";
  static constexpr constraint constraints[] = {
      integer_output,
      constant_parameters<1>,
      {"No index occurs twice.", "sum the updates that share an index first"}};

  static constexpr void lower(context& c) {
    const tensor& indices = c.input_tensor(0);
    const int axes = indices.shape.from_back(0);
    const auto count = static_cast<int>(indices.shape.elements() / axes);
    const array to = around_axes(c.output(), 0, axes);
    const array updates = c.input(1).reshaped({1, count, to.shape[2]});
    const vector<int> targets = detail::flat_indices(indices, 0, count, c.output().shape, 0, axes);
    vector<int> sources(to.shape[1], none);
    for (int update = 0; update < count && !c.refused(); ++update) {
      if (std::exchange(sources[targets[update]], update) != none)
        c.refuse("slice ", targets[update], " is written twice");
    }
    for (int first = 0, last = 0; first < sources.count() && !c.refused(); first = last) {
      const int step = sources[first] == none ? 0 : 1;
      while (last < sources.count() && sources[last] == sources[first] + step * (last - first))
        ++last;
      if (step == 0) {
        fill(c, to.slice(1, first, last - first), 0, updates);
      } else {
        c.copy(to.slice(1, first, last - first), updates.slice(1, sources[first], last - first));
      }
    }
  }
};

}  // namespace carina::npu
