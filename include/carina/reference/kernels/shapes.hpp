#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "carina/core/fixed_point.hpp"
#include "carina/graph/axes.hpp"
#include "carina/reference/kernel.hpp"
#include "carina/reference/layout.hpp"

/// Reshapes, and the operators that make tensors from shapes or shapes from tensors.
namespace carina::reference::detail {

/// Checks that the operand can be read by `shape_from`.
constexpr bool holds_shape(inspection& c, int operand) {
  return c.has_indices(operand) &&
         c.supports(c.in(operand).shape.elements() <= shape::max_rank, "so many axes");
}

constexpr shape shape_from(const tensor& sizes) {
  shape read;
  for (int i = 0; i < sizes.shape.elements(); ++i) read.push_back(saturate<int>(sizes.at(i)));
  return read;
}

constexpr shape inserted(const shape& dimensions, int axis, int size) {
  shape longer;
  for (int i = 0; i <= dimensions.rank(); ++i) {
    longer.push_back(i == axis ? size : dimensions[i < axis ? i : i - 1]);
  }
  return longer;
}

/// Sets every element of `to` to the first of `value`.
constexpr void fill_with(const tensor& value, byte_vector& to) {
  layout{}.steps(to.size() / size_of(value.type), 0).gather(value, to);
}

/// A RESHAPE's second operand, with a size of -1 made to account for the remaining elements.
constexpr shape requested_shape(const site& s) {
  shape requested = shape_from(s.in(1));
  std::int64_t rest = s.in().shape.elements();
  for (const int size : requested) rest /= std::max(size, 1);
  const int* const open = std::find(requested.begin(), requested.end(), -1);
  if (open == requested.end()) return requested;
  return with(requested, static_cast<int>(open - requested.begin()), rest);
}

/// What a reshape gives when its output's declared shape has the wrong number of elements.
constexpr shape computed_shape(const site& s) {
  const shape& input = s.in().shape;
  if (s.n.is<op::reshape>()) return requested_shape(s);
  if (s.n.is<op::expand_dims>()) {
    return inserted(input, std::max(resolve_axis(s.in(1).at(0), input.rank() + 1), 0), 1);
  }
  shape squeezed;
  for (const int size : input) {
    if (size != 1) squeezed.push_back(size);
  }
  return squeezed.extended(s.out().shape.rank());
}

constexpr bool inspect_reshape(inspection& c) {
  const shape& input = c.in().shape;
  if (!c.keeps_type()) return false;
  if (input.elements() == c.out().shape.elements()) return c.yields(c.out().shape);
  const auto mismatch = [&](const shape& wanted) {
    return c.require(false, input, " cannot be reshaped to ", wanted);
  };
  if (!c.n.is<op::squeeze>()) {
    if (!c.n.has_input(1)) return mismatch(c.out().shape);
    if (!holds_shape(c, 1) || !c.supports(c.in(1).constant(), "a shape that varies")) return false;
    if (c.n.is<op::expand_dims>() && !c.has_rank(0, 0, shape::max_rank - 1)) return false;
  }
  const shape computed = computed_shape(c);
  return count_of(computed) == count_of(input) ? c.yields(computed) : mismatch(computed);
}

constexpr kernel kernel_for(one_of<op::reshape, op::squeeze, op::expand_dims> auto /*type*/) {
  return {inspect_reshape, [](execution& e) {
            std::copy_n(e.in().data.data(), e.outputs[0].size(), e.outputs[0].data());
          }};
}

constexpr kernel kernel_for(op::shape /*type*/) {
  return {[](inspection& c) {
            return c.supports_types(is_integer(c.out())) && c.yields({c.in().shape.rank()});
          },
          [](execution& e) {
            e.generate([&](std::int64_t axis) { return e.in().shape[static_cast<int>(axis)]; });
          }};
}

constexpr kernel kernel_for(op::zeros_like /*type*/) {
  return {[](inspection& c) { return c.keeps_type() && c.yields(c.in().shape); },
          [](execution& /*already zeroed*/) {}};
}

constexpr kernel kernel_for(op::fill /*type*/) {
  return {[](inspection& c) {
            return holds_shape(c, 0) && c.has_size(1, 1) && c.keeps_type(1) &&
                   (!c.knows({0}) || c.yields(shape_from(c.in())));
          },
          [](execution& e) { fill_with(e.in(1), e.outputs[0]); }};
}

constexpr double number_in(const tensor& scalar) {
  return is_real(scalar) ? real_at(scalar, 0) : static_cast<double>(scalar.at(0));
}

constexpr bool inspect_range(inspection& c) {
  for (const int operand : {0, 1, 2}) {
    if (!c.has_size(operand, 1) || !c.keeps_type(operand)) return false;
  }
  if (!c.supports_types(is_number(c.out()))) return false;
  if (!c.knows({0, 1, 2})) return true;
  const double start = number_in(c.in(0));
  const double limit = number_in(c.in(1));
  const double step = number_in(c.in(2));
  const bool finite = math::is_finite(start) && math::is_finite(limit) && math::is_finite(step);
  if (!c.require(finite && step != 0, "it never reaches its limit")) return false;
  const double steps = is_real(c.out())
                           ? math::divide(math::narrow(limit - start), math::narrow(step))
                           : (limit - start) / step;
  return c.yields({saturate<int>(math::to_integer(math::ceil(steps)))});
}

constexpr void run_range(execution& e) {
  if (is_real(e.out())) {
    float value = real_at(e.in(0), 0);
    e.generate([&](std::int64_t) { return std::exchange(value, value + real_at(e.in(2), 0)); });
  } else {
    auto value = static_cast<std::uint64_t>(e.in(0).at(0));
    const auto step = static_cast<std::uint64_t>(e.in(2).at(0));
    e.generate([&](std::int64_t) {
      return static_cast<std::int64_t>(std::exchange(value, value + step));
    });
  }
}

constexpr kernel kernel_for(op::range /*type*/) { return {inspect_range, run_range}; }

constexpr void run_broadcast_args(execution& e) {
  if (const std::optional<shape> both = broadcast(shape_from(e.in(0)), shape_from(e.in(1)))) {
    e.generate([&](std::int64_t axis) { return (*both)[static_cast<int>(axis)]; });
  } else {
    e.outcome = fail("the shapes that it is given do not broadcast");
  }
}

constexpr kernel kernel_for(op::broadcast_args /*type*/) {
  return {[](inspection& c) {
            const std::int64_t rank = std::max(c.in(0).shape.elements(), c.in(1).shape.elements());
            return holds_shape(c, 0) && holds_shape(c, 1) && c.keeps_type() &&
                   c.yields({static_cast<int>(rank)});
          },
          run_broadcast_args};
}

}  // namespace carina::reference::detail
