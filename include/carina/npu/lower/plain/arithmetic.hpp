#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "carina/npu/lower/layers/mean.hpp"
#include "carina/npu/lower/lowering.hpp"
#include "carina/npu/lower/movement/move.hpp"
#include "carina/npu/lower/plain/bounds.hpp"
#include "carina/npu/lower/plain/narrow.hpp"
#include "carina/npu/lower/pointwise/wrapping.hpp"

namespace carina::npu {

/// The one operation that computes a node, if it is a sum, a difference or a product that cannot
/// wrap.
constexpr std::optional<formula> as_one_operation(context& c, const node& n) {
  if (n.is<op::plain_add>()) return on_narrowest_operands(c, n, operation::add);
  if (n.is<op::plain_sub>()) return on_narrowest_operands(c, n, operation::sub);
  if (!n.is<op::plain_mul>()) return {};
  if (n.attributes.shift == 0) {
    const value_range lhs = value_bounds{c}.of_input(n, 0);
    if (!fits(product_bounds(lhs, value_bounds{c}.of_input(n, 1)), element_type::int32)) return {};
  }
  return on_narrowest_operands(c, n, operation::mul)
      .shifted(n.attributes.shift)
      .rounded(rounding::natural);
}

template <one_of<op::plain_add, op::plain_sub, op::plain_mul> Op>
struct lowering<Op> {
  static constexpr std::string_view method =
      "One operation, on the 8- or 16-bit values if the operands only widen some. An int32 "
      "product without a shift takes nine if it might wrap.";
  static constexpr constraint constraints[] = {plain_integers};

  static constexpr void lower(context& c) {
    const array to = c.output().raw();
    if (const std::optional<formula> f = as_one_operation(c, c.node())) return c.store(to, *f);
    store_wrapping(c, to, operation::mul, c.input(0), c.input(1));
  }
};

template <>
struct lowering<op::plain_sum> {
  static constexpr std::string_view method =
      "One sum in the pooling unit. int32 values that widen no others are first moved to the last "
      "axis.";
  static constexpr constraint constraints[] = {
      constant_parameters<>,
      {"A sum of int32 values has at most 65,536 terms.", "reduce in two steps"}};

  static constexpr void lower(context& c) {
    const array to = c.output().raw();
    const array wide = c.input().raw();
    const int mask = detail::long_axes(wide.shape, c.input_tensor(1));
    if (mask == 0) return move_to_output(c, wide);
    slide(c, detail::sums_over(c, to, narrow_form(c, c.node().inputs[0]).value_or(wide), mask, {}));
  }
};

}  // namespace carina::npu
