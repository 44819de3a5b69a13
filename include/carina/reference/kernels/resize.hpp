#pragma once

#include <cstdint>

#include "carina/core/fixed_point.hpp"
#include "carina/reference/kernel.hpp"
#include "carina/reference/layout.hpp"
#include "carina/reference/parameters/resize.hpp"

namespace carina::reference::detail {

constexpr resize_axis resize_axis_of(const site& s, int axis) {
  return {s.n.attributes, axis, s.in().shape[axis], s.out().shape[axis]};
}

constexpr bool inspect_resize(inspection& c) {
  const tensor& image = c.in();
  const bool blendable = is_real(image) || is_8_bit(image) || image.type == int16;
  if (!c.has_rank(0, 4, 4) || !c.has_indices(1, 2) || !c.keeps_type() ||
      !c.supports_types(blendable || c.n.is<op::resize_nearest_neighbor>()) ||
      !c.require(image.shape.elements() > 0, "its input is empty")) {
    return false;
  }
  const auto size = [&](int axis) {
    return c.knows({1}) ? saturate<int>(c.in(1).at(axis - 1)) : c.out().shape[axis];
  };
  return c.yields({image.shape[0], size(1), size(2), image.shape[3]});
}

constexpr void run_nearest(execution& e) {
  const shape& image = e.in().shape;
  layout sources;
  sources.steps(image[0], stride_of(image, 0));
  for (const int axis : {1, 2}) {
    sources.axis(e.out().shape[axis], [&, along = resize_axis_of(e, axis)](int i) {
      return along.nearest(i) * stride_of(image, axis);
    });
  }
  sources.steps(image[3], 1).gather(e.in(), e.outputs[0]);
}

constexpr kernel kernel_for(op::resize_nearest_neighbor /*type*/) {
  return {inspect_resize, run_nearest};
}

/// The four neighbours, each weighted by its nearness out of `unit` along both axes.
template <class Weight>
constexpr auto blend(neighbours<Weight> y, neighbours<Weight> x, Weight unit, auto value_at) {
  return value_at(y.lower, x.lower) * (unit - y.fraction) * (unit - x.fraction) +
         value_at(y.upper, x.lower) * y.fraction * (unit - x.fraction) +
         value_at(y.lower, x.upper) * (unit - y.fraction) * x.fraction +
         value_at(y.upper, x.upper) * y.fraction * x.fraction;
}

constexpr void blend_pixel(execution& e, std::int64_t pixel, int batch, int y, int x) {
  const tensor& image = e.in();
  const int depth = image.shape[3];
  const resize_axis down = resize_axis_of(e, 1);
  const resize_axis across = resize_axis_of(e, 2);
  int channel = 0;
  const auto index = [&](int row, int column) {
    return ((std::int64_t{batch} * image.shape[1] + row) * image.shape[2] + column) * depth +
           channel;
  };

  if (image.type == int8 || image.type == int16) {
    constexpr int unit = resize_axis::unit;
    const auto stored = [&](int row, int column) { return image.at(index(row, column)); };
    for (const auto rows = down.fixed_point(y), columns = across.fixed_point(x); channel < depth;
         ++channel) {
      e.put(pixel * depth + channel,
            rounding_divide(blend(rows, columns, unit, stored), std::int64_t{unit} * unit));
    }
    return;
  }
  const auto real = [&](int row, int column) {
    const std::int64_t at = index(row, column);
    return is_real(image) ? real_at(image, at) : static_cast<float>(image.at(at));
  };
  for (const auto rows = down.floating_point(y), columns = across.floating_point(x);
       channel < depth; ++channel) {
    const float value = blend(rows, columns, 1.0F, real);
    if (is_real(image)) {
      e.put_real(pixel * depth + channel, value);
    } else {
      e.put(pixel * depth + channel, math::to_integer(value + 0.5F));
    }
  }
}

constexpr void run_bilinear(execution& e) {
  const shape& resized = e.out().shape;
  std::int64_t pixel = 0;
  for (int batch = 0; batch < resized[0]; ++batch) {
    for (int y = 0; y < resized[1]; ++y) {
      for (int x = 0; x < resized[2]; ++x) blend_pixel(e, pixel++, batch, y, x);
    }
  }
}

constexpr kernel kernel_for(op::resize_bilinear /*type*/) { return {inspect_resize, run_bilinear}; }

constexpr void run_interpolation(execution& e) {
  const tensor& image = e.in();
  const shape& size = e.out().shape;
  const attributes& a = e.n.attributes;
  const output_stage finish{e.n, e.out()};
  for (std::int64_t pixel = 0, written = 0; pixel < size.elements(0, 3); ++pixel) {
    const std::int64_t line = pixel / size[2];
    const auto y =
        stated_neighbours(a.resize_rows, image.shape[1], static_cast<int>(line % size[1]));
    const auto x =
        stated_neighbours(a.resize_columns, image.shape[2], static_cast<int>(pixel % size[2]));
    for (int channel = 0; channel < size[3]; ++channel) {
      const auto along_row = [&](int row) {
        const std::int64_t first = (line / size[1] * image.shape[1] + row) * image.shape[2];
        return image.at((first + x.lower) * size[3] + channel) *
                   (a.resize_columns.per_input - x.fraction) +
               image.at((first + x.upper) * size[3] + channel) * x.fraction;
      };
      const std::int64_t sum = along_row(y.lower) * (a.resize_rows.per_input - y.fraction) +
                               along_row(y.upper) * y.fraction;
      e.put(written++,
            finish(a.rounds_once ? rescale_once(sum, e.n.factor()) : rescale(sum, e.n.factor())));
    }
  }
}

constexpr bool inspect_interpolation(inspection& c) {
  const shape& image = c.in().shape;
  const shape& size = c.out().shape;
  return c.has_rank(0, 4, 4) && c.require(c.n.factors.size() == 1, "it needs one factor") &&
         c.supports_types((c.in().type == int8 || c.in().type == int16) && is_integer(c.out())) &&
         c.require(image.elements() > 0, "its input is empty") &&
         c.yields({image[0], size.from_back(2), size.from_back(1), image[3]});
}

constexpr kernel kernel_for(op::interpolate /*type*/) {
  return {inspect_interpolation, run_interpolation};
}

}  // namespace carina::reference::detail
