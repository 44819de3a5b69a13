#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/core/fixed_point.hpp"
#include "carina/graph/axes.hpp"
#include "carina/reference/kernel.hpp"
#include "carina/reference/kernels/binary.hpp"
#include "carina/reference/layout.hpp"
#include "carina/reference/parameters/arithmetic.hpp"

namespace carina::reference::detail {

constexpr bool yields_reduced(inspection& c) {
  if (!c.knows({1})) return true;
  return c.require(c.in().shape.rank() == 0 || axis_mask(c.in(1), c.in().shape.rank()) != none,
                   "it names an axis that ", c.in().shape, " does not have") &&
         c.yields_as_many_as(reduced_shape(c.in().shape, c.in(1), c.n.attributes.keep_dims));
}

/// The pointwise operator that a reduction applies repeatedly.
constexpr int step_of(const node& n) {
  if (n.is<op::reduce_max, op::reduce_any>()) return kind_of<op::maximum>;
  if (n.is<op::reduce_min, op::reduce_all>()) return kind_of<op::minimum>;
  return n.is<op::reduce_prod>() ? kind_of<op::mul> : kind_of<op::add>;
}

/// Combines, in the order stored, the values of the input that share an output.
template <class Value>
constexpr vector<Value> fold(const site& s, auto value_at, auto combine) {
  vector<Value> totals(s.out().shape.elements());
  std::int64_t started = 0;  // Outputs are first reached in their own order.
  layout::broadcasting(reduced_shape(s.in().shape, s.in(1), true), s.in().shape)
      .for_each([&](std::int64_t index, std::int64_t output) {
        const bool first = output == started;
        totals[output] = first ? value_at(index) : combine(totals[output], value_at(index));
        if (first) ++started;
      });
  return totals;
}

constexpr void run_reduction(execution& e) {
  const tensor& input = e.in();
  const int step = step_of(e.n);
  const std::int64_t count = input.shape.elements() / e.out().shape.elements();
  const std::int64_t divisor = e.n.is<op::mean>() ? count : 1;
  if (is_real(input)) {
    const vector<float> totals = fold<float>(
        e, [&](std::int64_t i) { return real_at(input, i); },
        [&](float a, float b) { return real_arithmetic(step, a, b); });
    e.generate(
        [&](std::int64_t i) { return math::divide(totals[i], static_cast<float>(divisor)); });
    return;
  }
  const vector<std::int64_t> totals = fold<std::int64_t>(
      e, [&](std::int64_t i) { return input.at(i); },
      [&](std::int64_t a, std::int64_t b) {
        return static_cast<std::int64_t>(integer_arithmetic(step, a, b));
      });
  const output_stage finish{e.n, e.out()};
  if (is_quantised(input) && is_8_bit(input) && e.n.is<op::sum>()) {
    const float_sum_scaling scaled{e.g, e.n, count};
    e.generate([&](std::int64_t i) { return finish(scaled(totals[i])); });
  } else if (is_quantised(input) && e.n.is<op::mean, op::sum>()) {
    const quantised_multiplier factor = mean_multiplier(e.g, e.n, divisor);
    e.generate([&](std::int64_t i) {
      return finish(rescale_either(totals[i] - count * input.zero_point(), factor,
                                   e.n.attributes.rounds_once));
    });
  } else {
    e.generate([&](std::int64_t i) { return totals[i] / divisor; });
  }
}

constexpr bool inspect_reduction(inspection& c) {
  const tensor& input = c.in();
  bool supported =
      c.n.is<op::reduce_any, op::reduce_all>() ? input.type == boolean : is_number(input);
  if (is_quantised(input) && c.n.is<op::mean, op::sum, op::reduce_prod>()) {
    supported = is_scaled(input) && is_scaled(c.out()) && !c.n.is<op::reduce_prod>();
  }
  return c.has_indices(1) && c.keeps_type() && c.supports_types(supported) &&
         c.supports(input.shape.elements() > 0, "an empty input") && yields_reduced(c);
}

constexpr kernel kernel_for(in_family<family::reduction> auto /*type*/) {
  return {inspect_reduction, run_reduction};
}

/// Of equal values, the first wins.
constexpr void run_arg_extreme(execution& e) {
  const tensor& input = e.in();
  const int axis = resolve_axis(e.in(1).at(0), input.shape.rank());
  const std::int64_t stride = stride_of(input.shape, axis);
  const auto less = [&](std::int64_t a, std::int64_t b) {
    return is_real(input) ? real_at(input, a) < real_at(input, b) : input.at(a) < input.at(b);
  };
  const bool greatest = e.n.is<op::arg_max>();
  e.generate([&](std::int64_t output) {
    const std::int64_t first = output / stride * stride * input.shape[axis] + output % stride;
    std::int64_t best = first;
    for (std::int64_t i = 1, at = first + stride; i < input.shape[axis]; ++i, at += stride) {
      if (greatest ? less(best, at) : less(at, best)) best = at;
    }
    return (best - first) / stride;
  });
}

constexpr bool inspect_arg_extreme(inspection& c) {
  return c.has_rank(0, 1, shape::max_rank) && c.has_indices(1, 1) &&
         c.supports_types((is_number(c.in()) || c.in().type == boolean) &&
                          (c.out().type == int32 || c.out().type == int64)) &&
         c.supports(c.in().shape.elements() > 0, "an empty input") && yields_reduced(c);
}

constexpr kernel kernel_for(one_of<op::arg_max, op::arg_min> auto /*type*/) {
  return {inspect_arg_extreme, run_arg_extreme};
}

}  // namespace carina::reference::detail
