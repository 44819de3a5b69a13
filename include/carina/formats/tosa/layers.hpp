#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "carina/formats/tosa/translation.hpp"

/// Convolutions, matrix products, pools and resizes. Their sums stay as they are; a RESCALE
/// follows.
namespace carina::tosa {

inline constexpr value_range steps{1, max_step};

constexpr size_2d pair_in(translation& t, int slot, std::string_view what) {
  const shape values = t.numbers(slot, what, 2, steps);
  return {values[0], values[1]};
}

/// The options list the top, the bottom, the left and the right.
constexpr attributes padded_by(translation& t, int slot, int least = 0) {
  const shape amounts = t.numbers(slot, "padding", 4, {least, max_step});
  return {.pad_before = {amounts[0], amounts[2]}, .pad_after = {amounts[1], amounts[3]}};
}

/// Input `index` under a shape, with the zero point in input `zero_point`.
constexpr int centred(translation& t, int index, int zero_point, const shape& dimensions) {
  return t.view(t.input(index), dimensions, zero_at(t.zero_point(zero_point, t.in(index).type)));
}

constexpr bool yields_sums(translation& t) {
  return t.yields(t.in().type == element_type::int8 ? element_type::int32 : element_type::int64);
}

template <operator_type Op>
constexpr void emit_sums(translation& t, vector<int> operands, attributes settings, int to = none) {
  settings.rounds_once = true;
  t.emit<Op>(std::move(operands), settings, to).factors = {unit_multiplier};
}

/// A single value stands for every channel's.
constexpr int bias_of(translation& t) {
  const int channels = t.out().shape.from_back(0);
  if (!t.in(2).constant() || t.in(2).shape.elements() != 1 || !t.afford(channels))
    return t.input(2);
  byte_vector repeated;
  for (int channel = 0; channel < channels; ++channel) repeated.append(t.in(2).data);
  return add_constant_like(t.g, t.input(2), {channels}, std::move(repeated));
}

/// The operands are the data, the weights, the bias and two zero points.
constexpr bool check_convolution(translation& t, int rank = 4) {
  return t.has_rank(0, rank) && t.has_rank(1, rank) && yields_sums(t) &&
         t.require(t.in(1).type == element_type::int8 && t.in(2).type == t.out().type,
                   "its weights must be int8 or int4, and its bias of the type of its sums");
}

constexpr attributes convolution_window(translation& t) {
  attributes window = padded_by(t, 0);
  window.stride = pair_in(t, 1, "stride");
  window.dilation = pair_in(t, 2, "dilation");
  return window;
}

constexpr void convolution(translation& t) {
  const attributes window = convolution_window(t);
  if (!check_convolution(t)) return;
  const shape image = t.in().shape;
  const shape filter = t.in(1).shape;
  if (!t.require(filter[3] == image[3], "filters of ", filter, " do not fit an input of ", image))
    return;

  // TOSA has no other way to write a fully connected layer.
  if (filter.elements(1, 3) == 1 && window == attributes{} &&
      (image.elements(1, 3) == 1 || !t.in(1).constant())) {
    const shape rows{static_cast<int>(image.elements(0, 3)), image[3]};
    return emit_sums<op::fully_connected>(
        t, {centred(t, 0, 3, rows), centred(t, 1, 4, {filter[0], filter[3]}), bias_of(t)}, {});
  }
  emit_sums<op::conv_2d>(t, {centred(t, 0, 3, image), centred(t, 1, 4, filter), bias_of(t)},
                         window);
}

constexpr void depthwise_convolution(translation& t) {
  const attributes window = convolution_window(t);
  if (!check_convolution(t)) return;
  const shape image = t.in().shape;
  const shape filter = t.in(1).shape;
  if (!t.require(filter[2] == image[3], "filters of ", filter, " do not fit an input of ", image))
    return;
  const shape merged{1, filter[0], filter[1], filter[2] * filter[3]};
  emit_sums<op::depthwise_conv_2d>(
      t, {centred(t, 0, 3, image), centred(t, 1, 4, merged), bias_of(t)}, window);
}

constexpr void transposed_convolution(translation& t) {
  const attributes added = padded_by(t, 0, -max_step);
  const size_2d stride = pair_in(t, 1, "stride");
  if (!check_convolution(t)) return;
  const shape image = t.in().shape;
  const shape filter = t.in(1).shape;
  // The graph states what the convolution from the output back to the input would pad.
  const attributes window{.pad_before = {-added.pad_before.h, -added.pad_before.w},
                          .pad_after = {-added.pad_after.h, -added.pad_after.w},
                          .stride = stride};
  const auto along = [&](int axis, int size_2d::* part) {
    return saturate<int>(std::int64_t{image[axis] - 1} * (stride.*part) + filter[axis] +
                         added.pad_before.*part + added.pad_after.*part);
  };
  const shape size{image[0], along(1, &size_2d::h), along(2, &size_2d::w), filter[0]};
  if (!t.require(size == t.out().shape, "its output is ", t.out().shape, ", but its inputs give ",
                 size))
    return;
  emit_sums<op::transpose_conv>(
      t, {t.integers(size), centred(t, 1, 4, filter), centred(t, 0, 3, image), bias_of(t)}, window);
}

constexpr void matrix_product(translation& t) {
  if (!yields_sums(t) || !t.require(t.in(1).type == t.in().type, "its inputs differ in type"))
    return;
  const shape lhs = t.in(0).shape;
  const shape rhs = t.in(1).shape;
  emit_sums<op::batch_matmul>(t, {centred(t, 0, 2, lhs), centred(t, 1, 3, rhs)}, {});
}

constexpr attributes pooling_window(translation& t) {
  attributes window = padded_by(t, 2);
  window.window = pair_in(t, 0, "kernel");
  window.stride = pair_in(t, 1, "stride");
  t.require(std::max(window.pad_before.h, window.pad_after.h) < window.window.h &&
                std::max(window.pad_before.w, window.pad_after.w) < window.window.w,
            "its padding is as large as its kernel, ", window.window);
  return window;
}

constexpr void max_pool(translation& t) { t.emit<op::max_pool_2d>({t.input()}, pooling_window(t)); }

constexpr void average_pool(translation& t) {
  const attributes window = pooling_window(t);
  // Up to here TOSA's reciprocal gives the true quotient, with ties away from zero.
  const int most = t.in().type == element_type::int8 ? 1 << 20 : 1 << 13;
  if (!t.require(window.window.area() <= most, "its kernel is ", window.window, "; the limit for ",
                 name_of(t.in().type), " is ", most, " values")) {
    return;
  }
  t.g.tensors[t.output()].quantisation = zero_at(t.zero_point(2, t.out().type));
  const shape image = t.in().shape;
  t.emit<op::average_pool_2d>({centred(t, 0, 1, image)}, window);
}

/// The operands hold the scale, the offset and the border, each for rows and then for columns.
constexpr resize_steps resize_along(translation& t, int axis) {
  constexpr std::int64_t finest = 2048;
  const std::int64_t n = saturate<int>(t.in(1).at(std::int64_t{2} * axis - 2));
  const std::int64_t d = saturate<int>(t.in(1).at(std::int64_t{2} * axis - 1));
  const std::int64_t offset = saturate<int>(t.in(2).at(axis - 1));
  const std::int64_t border = saturate<int>(t.in(3).at(axis - 1));
  if (!t.require(n > 0 && n <= finest && d > 0 && d < 16 * n && offset >= -n && offset < 16 * n &&
                     border >= -16 * n && border < n,
                 "its scale ", n, '/', d, ", offset ", offset, " or border ", border,
                 " is out of TOSA's range")) {
    return {};
  }
  const std::int64_t span = (t.in().shape[axis] - 1) * n - offset + border;
  t.require(span == (t.out().shape[axis] - 1) * d, "its scale, offset and border do not turn ",
            t.in().shape, " into ", t.out().shape);
  return {static_cast<int>(n), static_cast<int>(d), static_cast<int>(offset)};
}

constexpr void resize(translation& t) {
  constexpr std::uint32_t nearest = 1;
  constexpr std::uint32_t bilinear = 2;
  const auto mode = t.options().scalar<std::uint32_t>(0);
  if (!t.has_rank(0, 4) || !t.require(t.out().shape.rank() == 4, "its output is ", t.out().shape) ||
      !t.is_constant(1, "scale", 4) || !t.is_constant(2, "offset", 2) ||
      !t.is_constant(3, "border", 2) ||
      !t.require(mode == nearest || mode == bilinear, "its mode is unknown")) {
    return;
  }
  const attributes geometry{.resize_rows = resize_along(t, 1),
                            .resize_columns = resize_along(t, 2)};
  const int size = t.integers({t.out().shape[1], t.out().shape[2]});
  if (mode == nearest) {
    t.emit<op::resize_nearest_neighbor>({t.input(), size}, geometry);
  } else if (yields_sums(t)) {
    emit_sums<op::interpolate>(t, {t.input()}, geometry);
  }
}

}  // namespace carina::tosa
