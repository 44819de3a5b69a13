#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/core/math.hpp"
#include "carina/graph/axes.hpp"
#include "carina/graph/operands.hpp"
#include "carina/reference/kernel.hpp"
#include "carina/reference/kernels/shapes.hpp"
#include "carina/reference/layout.hpp"

/// Joining tensors along an axis, and parting them.
namespace carina::reference::detail {

/// Visits the places in `whole` of parts that lie one after another along `axis`.
class part_cursor {
 public:
  constexpr part_cursor(const shape& whole, std::int64_t axis)
      : rows_{whole.elements(0, resolve_axis(axis, whole.rank()))},
        pitch_{whole.elements() / std::max<std::int64_t>(rows_, 1)} {}

  constexpr layout next(const shape& part) {
    const std::int64_t width = part.elements() / std::max<std::int64_t>(rows_, 1);
    layout places;
    places.steps(rows_, pitch_).steps(width, 1, std::exchange(column_, column_ + width));
    return places;
  }

 private:
  std::int64_t rows_;
  std::int64_t pitch_;
  std::int64_t column_ = 0;
};

constexpr bool inspect_join(inspection& c) {
  for (int operand = 0; operand < c.n.inputs.count(); ++operand) {
    if (!c.keeps_type(operand)) return false;
  }
  return c.supports(c.n.attributes.activation == activation::identity, "a fused activation") &&
         c.yields_inferred();
}

constexpr void run_join(execution& e) {
  const tensor& whole = e.out();
  part_cursor cursor{whole.shape, e.n.attributes.axis};
  for (int operand = 0; operand < e.n.inputs.count(); ++operand) {
    const tensor& part = e.in(operand);
    const layout places = cursor.next(part.shape);
    if (e.n.is<op::pack>() || e.n.attributes.stated || !is_scaled(part) || !is_scaled(whole) ||
        (part.scale() == whole.scale() && part.zero_point() == whole.zero_point())) {
      places.scatter(part, e.outputs[0]);
      continue;
    }
    const float gain = math::multiply(part.scale(), math::divide(1, whole.scale()));
    const float offset = math::multiply(static_cast<float>(-part.zero_point()), gain);
    const output_stage finish{e.n, whole};
    places.for_each([&](std::int64_t index, std::int64_t place) {
      const float real =
          math::add(math::multiply(static_cast<float>(part.at(index)), gain), offset);
      e.put(place, finish(math::to_integer(math::round(real))));
    });
  }
}

constexpr kernel kernel_for(one_of<op::concatenation, op::pack> auto /*type*/) {
  return {inspect_join, run_join};
}

constexpr void run_parting(execution& e) {
  const tensor& whole = e.in(data_operand(e.n));
  part_cursor cursor{whole.shape, parted_axis(e.g, e.n)};
  for (int i = 0; i < e.outputs.count(); ++i)
    cursor.next(e.out(i).shape).gather(whole, e.outputs[i]);
}

constexpr kernel kernel_for(one_of<op::split, op::split_v, op::unpack> auto /*type*/) {
  return {inspect_movement, run_parting};
}

}  // namespace carina::reference::detail
