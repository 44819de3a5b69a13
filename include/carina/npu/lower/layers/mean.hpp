#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string_view>
#include <utility>

#include "carina/graph/axes.hpp"
#include "carina/npu/lower/layers/float_sum.hpp"
#include "carina/npu/lower/lowering.hpp"
#include "carina/npu/lower/movement/move.hpp"
#include "carina/npu/lower/scaling.hpp"
#include "carina/npu/lower/windows/slide.hpp"
#include "carina/reference/parameters/arithmetic.hpp"

namespace carina::npu {

/// The job that sums the last axis of a dense array.
constexpr window_job channel_sums(const array& to, const array& from, primitive stage) {
  const array pixels = as_image(from);
  stage.operation = operation::reduce_sum;
  return {.input = pixels,
          .output = to.reshaped({1, pixels.shape[1], pixels.shape[2], 1}),
          .settings = stage};
}

namespace detail {

/// The job that sums the rows, the columns or both of dense images, as the bits of `mask` say.
constexpr window_job plane_sums(const array& to, const array& from, int mask, primitive stage) {
  stage.operation = operation::average_pool;
  window_job job{.input = from, .settings = stage};
  shape size = from.shape;
  for (const int axis : {image::rows, image::columns}) {
    if (has_bit(mask, axis)) job.along(axis).taps = std::exchange(size[axis], 1);
  }
  job.output = to.reshaped(size);
  return job;
}

/// The mask of those of the listed axes that have more than one element.
constexpr int long_axes(const shape& size, const tensor& listed) {
  int mask = axis_mask(listed, size.rank());
  for (int axis = 0; axis < size.rank(); ++axis) {
    if (size[axis] <= 1) mask &= ~(1 << axis);
  }
  return mask;
}

/// The job that sums any axes. Those that are not neighbours are first moved together and, since
/// the hardware sums int32 values only along channels, theirs to the end.
constexpr window_job sums_over(context& c, const array& to, array from, int mask,
                               const primitive& stage) {
  constexpr int plane = 1 << image::rows | 1 << image::columns;
  const bool wide = from.type == element_type::int32;
  if (!wide && from.rank() == 4 && (mask & ~plane) == 0 && from.shape[image::channels] > 1) {
    return plane_sums(to, from, mask, stage);
  }
  const int end =
      wide ? from.rank() : static_cast<int>(std::bit_width(static_cast<unsigned>(mask)));
  shape order;
  for (int axis = 0; axis < end; ++axis) {
    if (!has_bit(mask, axis)) order.push_back(axis);
  }
  const int first = order.rank();
  for (int axis = 0; axis < from.rank(); ++axis) {
    if (axis >= end || has_bit(mask, axis)) order.push_back(axis);
  }
  from = from.permuted(order);
  if (!from.dense()) {
    const array together = c.temporary(from.shape, from.type, from.zero_point);
    move(c, together, from);
    from = together;
  }
  const auto elements = [&](int begin, int stop) {
    return static_cast<int>(from.shape.elements(begin, stop));
  };
  if (elements(end, from.rank()) > 1) {
    const shape size{1, elements(0, first), elements(first, end), elements(end, from.rank())};
    return plane_sums(to, from.reshaped(size), 1 << image::columns, stage);
  }
  shape size;
  for (int axis = 0; axis < first; ++axis) size.push_back(from.shape[axis]);
  size.push_back(elements(first, end));
  return channel_sums(to, from.reshaped(size), stage);
}

}  // namespace detail

template <one_of<op::mean, op::sum> Op>
struct lowering<Op> {
  static constexpr std::string_view method =
      "One scaled sum in the pooling unit, which needs no weights, over any axes. Where TFLite's "
      "floating-point scaling of an 8-bit SUM matches no factor, two tables correct the result.";
  static constexpr constraint constraints[] = {
      quantised_data,
      same_type,
      constant_parameters<>,
      {"Each sum fits in 32 bits, also when it is scaled.", "reduce one axis at a time"}};

  static constexpr void lower(context& c) {
    const array from = c.input();
    const std::int64_t count = from.shape.elements() / c.output().shape.elements();
    const std::int64_t largest = count * magnitude_of(from);
    if (largest > std::int64_t{1} << 31)
      return c.refuse("a sum of ", count, " values could need more than 32 bits");
    const int mask = detail::long_axes(from.shape, c.input_tensor(1));
    const auto sum_into = [&](const array& to, const primitive& stage) {
      slide(c, detail::sums_over(c, to, from, mask, stage));
    };
    const bool mean = c.node().is<op::mean>();
    const quantised_multiplier factor =
        reference::mean_multiplier(c.graph(), c.node(), mean ? count : 1);
    if (mean || from.element_bytes() > 1) {
      return sum_into(c.output(), {.output_scale = checked_scaling(c, factor, largest),
                                   .rounding = rounding_of(c.node()),
                                   .clamp = reference::output_range(c.node(), c.output_tensor())});
    }
    const detail::float_sum exact{c, count};
    if (const scaling matching = exact.matching_factor(); matching.multiplier != 0) {
      return sum_into(c.output(), {.output_scale = matching, .rounding = rounding::natural});
    }
    if (largest > INT32_MAX / 2 >> std::max(factor.shift, 0) || !exact.is_within_one(factor)) {
      return c.refuse("TFLite scales its sums in floating point, and loses more than one step");
    }
    const array sums = c.temporary(c.output().shape, element_type::int32);
    sum_into(sums, {});
    detail::store_corrected(c, sums, factor, exact);
  }
};

}  // namespace carina::npu
