#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <utility>

#include "carina/npu/lower/layers/dot_products.hpp"
#include "carina/npu/lower/layers/weighted.hpp"
#include "carina/npu/lower/lowering.hpp"
#include "carina/npu/lower/movement/move.hpp"
#include "carina/npu/lower/windows/slide.hpp"
#include "carina/reference/parameters/activation.hpp"
#include "carina/rewrite/permutation.hpp"

namespace carina::npu {

/// A filter without a window, whose outputs will be the rows of `weights`.
constexpr filter filter_of_matrix(const tensor& weights) {
  return filter_over(weights, {.output = weights.shape[1], .input = 1}, {}, weights.shape[1]);
}

/// Applies a filter without a window to each pixel of an image.
constexpr void apply_matrix(context& c, const array& to, const array& from, int filter_index,
                            primitive stage = {}) {
  stage.operation = operation::convolution;
  stage.filter = filter_index;
  slide(c, {.input = from, .output = to, .settings = stage});
}

/// The same for each row of a dense array.
constexpr void apply_to_rows(context& c, const array& to, const array& from, filter matrix,
                             const primitive& stage = {}) {
  const array pixels = as_image(from);
  const shape size{1, pixels.shape[image::rows], pixels.shape[image::columns], matrix.outputs()};
  apply_matrix(c, to.reshaped(size), pixels, c.add_filter(std::move(matrix)), stage);
}

namespace detail {

constexpr primitive product_stage(const context& c) {
  return {.output_scale = sum_scaling_of(c).scaling(),
          .rounding = sum_scaling_of(c).rounding(),
          .clamp = reference::output_range(c.node(), c.output_tensor())};
}

/// Multiplies every row of `a` by every row of `b`, when neither is a filter.
constexpr void multiply_maps(context& c, const array& to, const array& a, array b,
                             const tensor* bias) {
  constexpr int most_columns = 1 << 22;  // Each takes a scale, however small the file.
  if (b.shape[0] > most_columns) return c.refuse("its output has ", b.shape[0], " columns");
  const primitive stage = product_stage(c);
  const int length = a.shape[1];
  std::int64_t largest = length * magnitude_of(a) * magnitude_of(b);
  const bool by_channel = c.node().factors.size() > 1;
  vector<channel_scale> scales(b.shape[0], {0, stage.output_scale});
  std::int64_t largest_sum = sum_scaling_of(c).largest_sum();
  for (int n = 0; by_channel && n < scales.count(); ++n) {
    scales[n].scaling = sum_scaling_of(c, n).scaling();
    largest_sum = std::min(largest_sum, sum_scaling_of(c, n).largest_sum());
  }
  const bool plain = bias == nullptr && !by_channel;
  std::int64_t largest_bias = 0;
  for (int n = 0; bias != nullptr && bias->constant() && n < scales.count(); ++n) {
    scales[n].bias = saturate<std::int32_t>(bias->at(n));
    largest_bias = std::max({largest_bias, scales[n].bias, -scales[n].bias});
  }
  largest += largest_bias;
  // With 16-bit data, a U85 has 48 bits for its sums.
  const bool fits =
      largest < INT32_MAX || (multiplies_natively(c, a, b) && a.element_bytes() == 2 && plain);
  const bool wide = b.type == element_type::int16 && plain && length <= longest_wide_row;
  if (largest > largest_sum || (!fits && !wide)) {
    return c.refuse("its sums of ", length, " products could overflow");
  }
  if (!fits) return wide_dot_rows(c, to, a, b, stage);
  if (a.element_bytes() > b.element_bytes()) b = c.let(converted(b), a.type);
  if (plain) return dot_rows(c, to, a, b, stage);
  array sums = bare_dot_rows(c, a, b);
  if (bias != nullptr && !bias->constant())
    sums = c.let(sums + c.input(2).raw().reshaped({b.shape[0]}));
  finish_sums(c, to, sums, scales, stage);
}

constexpr array with_last_axes_swapped(const array& a) {
  shape order = rewrite::identity_order(a.rank());
  std::swap(order[a.rank() - 2], order[a.rank() - 1]);
  return a.permuted(order);
}

constexpr array made_dense(context& c, const array& a) {
  if (a.dense()) return a.reshaped(a.shape);
  if (!c.storage(a).constant()) {
    const array moved = c.temporary(a.shape, a.type, a.zero_point);
    move(c, moved, a);
    return moved;
  }
  const char* const data = c.storage(a).data.data() + a.offset;
  const auto value_at = [&](std::int64_t i) {
    return load_element(data + a.offset_within(0, i), a.type, 0);
  };
  return c.constant(a.shape, a.type, value_at).with_zero_point(a.zero_point);
}

/// True for a constant whose values, less the zero point, the MAC array can take as weights.
constexpr bool suits_mac_array(const tensor& t) {
  if (!t.constant()) return false;
  for (std::int64_t i = 0; t.type == element_type::int16 && i < t.shape.elements(); ++i) {
    if (t.at(i) < -largest_weight || t.at(i) > largest_weight) return false;
  }
  return true;
}

/// A filter whose outputs are the rows of a constant matrix.
constexpr filter filter_of_rows(context& c, const array& matrix, std::int64_t magnitude) {
  const int size = matrix.element_bytes();
  filter f{.data = c.storage(matrix).data,
           .type = matrix.type,
           .zero_point = matrix.zero_point,
           .first = matrix.offset / size,
           .step = {.output = matrix.strides[0] / size, .input = matrix.strides[1] / size},
           .inputs = matrix.shape[1]};
  const sum_scaling scale = sum_scaling_of(c);
  while (f.outputs() < matrix.shape[0]) add_channel(c, f, 0, scale, magnitude);
  return f;
}

/// For each matrix of the dense `to`, multiplies every row of one of `a` by every row of one of
/// `b`.
constexpr void multiply_batches(context& c, const array& to, array a, array b, bool b_is_filter) {
  const int leading = to.rank() - 2;
  const auto matrix = [&](const array& operand, int batch) {
    shape size = to.shape;
    size[leading] = operand.shape.from_back(1);
    size[leading + 1] = operand.shape.from_back(0);
    return operand.broadcast(size).at(leading, batch);
  };
  a = made_dense(c, a);
  if (b_is_filter && b.shape.elements(0, b.rank() - 2) == 1) {
    return apply_to_rows(c, to, a, filter_of_rows(c, matrix(b, 0), magnitude_of(a)),
                         product_stage(c));
  }
  if (!b_is_filter) b = made_dense(c, b);
  for (int batch = 0; batch < to.shape.elements(0, leading) && !c.refused(); ++batch) {
    if (b_is_filter) {
      apply_to_rows(c, to.at(leading, batch), matrix(a, batch),
                    filter_of_rows(c, matrix(b, batch), magnitude_of(a)), product_stage(c));
    } else {
      multiply_maps(c, to.at(leading, batch), matrix(a, batch), matrix(b, batch), nullptr);
    }
  }
}

}  // namespace detail

inline constexpr constraint bounded_products{
    "With constant weights, the magnitudes of those of one output add up to at most 8,323,072. "
    "Otherwise a sum has at most 33,025 products of 8-bit values, or 508 with int16.",
    "split the product along the axis that it sums"};

template <>
struct lowering<op::fully_connected> {
  static constexpr std::string_view method =
      "A 1x1 convolution over all rows. With run-time weights, a multiplication of every pair of "
      "rows and a sum, or the U85's matrix product.";
  static constexpr constraint constraints[] = {
      quantised_activations,
      quantised_weights,
      symmetric_weights,
      {"Unless the weights and the bias are constants, the weights have one scale and a run-time "
       "bias is int32.",
       "quantise the weights per tensor",
       [](const context& c) {
         const tensor* const bias = optional_input(c, 2);
         const bool fixed_bias = bias == nullptr || bias->constant();
         if (fixed_bias && c.input_tensor(1).constant()) return status{};
         status outcome = check_single_scale(c.input_tensor(1));
         return outcome && !fixed_bias ? check_type(*bias, {element_type::int32}) : outcome;
       }},
      bounded_products};

  static constexpr void lower(context& c) {
    const tensor& weights = c.input_tensor(1);
    const tensor* const bias = optional_input(c, 2);
    const int outputs = weights.shape[0];
    const int inputs = weights.shape[1];
    const array input = c.input();
    const int rows = static_cast<int>(input.shape.elements() / inputs);
    const array matrix = input.reshaped({rows, inputs});
    if (!weights.constant() || (bias != nullptr && !bias->constant())) {
      return detail::multiply_maps(c, c.output().reshaped({rows, outputs}), matrix, c.input(1),
                                   bias);
    }
    filter f = filter_of_matrix(weights);
    add_channels(c, f, outputs);
    apply_to_rows(c, c.output(), input.shape.from_back(0) == inputs ? input : matrix, std::move(f),
                  detail::product_stage(c));
  }
};

template <>
struct lowering<op::batch_matmul> {
  static constexpr std::string_view method =
      "A 1x1 convolution if either operand is a constant of at most 9 bits. Otherwise a "
      "multiplication of every pair of rows and a sum, for each matrix; int16 takes two of each. "
      "The U85 takes one operation.";
  static constexpr constraint constraints[] = {
      quantised_activations,
      {"The second operand has one scale, and is int8 or of the first one's type; if int16, its "
       "zero point is 0.",
       quantise_the_model,
       [](const context& c) {
         status outcome =
             check_type(c.input_tensor(1), {element_type::int8, c.input_tensor().type});
         return outcome ? check_activations(c.input_tensor(1)) : outcome;
       }},
      bounded_products};

  static constexpr void lower(context& c) {
    using detail::with_last_axes_swapped;
    const array to = c.output();
    const array a = c.attributes().adjoint_lhs ? with_last_axes_swapped(c.input(0)) : c.input(0);
    const array b = c.attributes().adjoint_rhs ? c.input(1) : with_last_axes_swapped(c.input(1));
    const bool b_is_filter = detail::suits_mac_array(c.input_tensor(1));
    if (b_is_filter || !detail::suits_mac_array(c.input_tensor(0))) {
      return detail::multiply_batches(c, to, a, b, b_is_filter);
    }
    const array turned = c.temporary(with_last_axes_swapped(to).shape, to.type, to.zero_point);
    detail::multiply_batches(c, turned, b, a, true);
    move(c, to, with_last_axes_swapped(turned));
  }
};

}  // namespace carina::npu
