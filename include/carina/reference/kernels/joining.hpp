#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/core/math.hpp"
#include "carina/reference/kernel.hpp"
#include "carina/reference/kernels/shapes.hpp"
#include "carina/reference/layout.hpp"
#include "carina/reference/parameters/axes.hpp"

/// Joining tensors along an axis, and parting them.
namespace carina::reference::detail {

constexpr bool has_axis(inspection& c, std::int64_t axis, int rank) {
  return c.require(resolve_axis(axis, rank) != none, "there is no axis ", axis, " among ", rank);
}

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
  const shape& first = c.in().shape;
  const bool stacked = c.n.is<op::pack>();
  const int rank = first.rank() + (stacked ? 1 : 0);
  if (!c.supports(rank <= shape::max_rank, "so many axes") ||
      !has_axis(c, c.n.attributes.axis, rank) ||
      !c.supports(c.n.attributes.activation == activation::identity, "a fused activation")) {
    return false;
  }
  const int axis = resolve_axis(c.n.attributes.axis, rank);
  std::int64_t length = 0;
  for (int operand = 0; operand < c.n.inputs.count(); ++operand) {
    const int size = c.in(operand).shape[axis];
    if (!c.keeps_type(operand) ||
        !c.has_shape(operand, stacked ? first : with(first, axis, size))) {
      return false;
    }
    length += size;
  }
  return c.yields(stacked ? inserted(first, axis, c.n.inputs.count()) : with(first, axis, length));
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

constexpr int parted_operand(const node& n) { return n.is<op::split>() ? 1 : 0; }

constexpr std::int64_t parting_axis(const site& s) {
  if (s.n.is<op::unpack>()) return s.n.attributes.axis;
  return s.in(s.n.is<op::split>() ? 0 : 2).at(0);
}

/// The sizes along the axis of the parts of SPLIT or SPLIT_V, where one size of -1 takes the rest.
constexpr vector<int> part_sizes(const site& s, int length) {
  vector<int> sizes(s.n.outputs.size(), length / s.n.outputs.count());
  if (s.n.is<op::split>()) return sizes;
  std::int64_t rest = length;
  for (int i = 0; i < sizes.count(); ++i) rest -= sizes[i] = saturate<int>(s.in(1).at(i));
  int* const open = std::find(sizes.begin(), sizes.end(), -1);
  if (open != sizes.end()) *open = saturate<int>(rest - 1);
  return sizes;
}

constexpr bool inspect_split(inspection& c) {
  const bool equal = c.n.is<op::split>();
  const shape& whole = c.in(parted_operand(c.n)).shape;
  if (!c.keeps_type(parted_operand(c.n)) || !c.has_indices(equal ? 0 : 2, 1) ||
      !(equal || c.has_indices(1, c.n.outputs.size()))) {
    return false;
  }
  if (!(equal ? c.knows({0}) : c.knows({1, 2}))) return true;
  if (!has_axis(c, parting_axis(c), whole.rank())) return false;
  const int axis = resolve_axis(parting_axis(c), whole.rank());
  std::int64_t total = 0;
  for (const int size : part_sizes(c, whole[axis])) {
    total += size;
    c.yields(with(whole, axis, size));
  }
  return c.require(total == whole[axis], "its parts add up to ", total, ", not ", whole[axis]);
}

constexpr bool inspect_unpack(inspection& c) {
  const shape& whole = c.in().shape;
  if (!c.keeps_type() || !has_axis(c, parting_axis(c), whole.rank())) return false;
  const int axis = resolve_axis(parting_axis(c), whole.rank());
  shape part;
  for (int i = 0; i < whole.rank(); ++i) {
    if (i != axis) part.push_back(whole[i]);
  }
  c.shapes.resize(c.n.outputs.size(), part);
  return c.require(whole[axis] == c.n.outputs.size(), "it has ", c.n.outputs.size(),
                   " outputs for an axis of ", whole[axis]);
}

constexpr void run_parting(execution& e) {
  const tensor& whole = e.in(parted_operand(e.n));
  part_cursor cursor{whole.shape, parting_axis(e)};
  for (int i = 0; i < e.outputs.count(); ++i)
    cursor.next(e.out(i).shape).gather(whole, e.outputs[i]);
}

constexpr kernel kernel_for(one_of<op::split, op::split_v> auto /*type*/) {
  return {inspect_split, run_parting};
}
constexpr kernel kernel_for(op::unpack /*type*/) { return {inspect_unpack, run_parting}; }

}  // namespace carina::reference::detail
