#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/npu/lower/context.hpp"
#include "carina/reference/parameters/activation.hpp"
#include "carina/reference/parameters/plain.hpp"

// TOSA computes in int32, mostly on values that are far smaller. Nothing says what the hardware
// does on overflow, or how a U55 shifts a negative value, so it pays to prove that neither can
// happen.
namespace carina::npu {

constexpr bool fits(value_range range, element_type type) {
  return range.min >= range_of(type).min && range.max <= range_of(type).max;
}

/// For a function that is monotonic in each of its arguments.
constexpr value_range over_corners(value_range a, value_range b, auto function) {
  const auto [least, most] = std::minmax({function(a.min, b.min), function(a.min, b.max),
                                          function(a.max, b.min), function(a.max, b.max)});
  return {least, most};
}

constexpr value_range product_bounds(value_range a, value_range b) {
  return over_corners(a, b, [](std::int64_t x, std::int64_t y) { return x * y; });
}

constexpr value_range left_shift_bounds(value_range values, value_range distances) {
  return over_corners(values, distances, [](std::int64_t x, std::int64_t n) { return x << n; });
}

constexpr value_range bounds_of_constant(const tensor& t) {
  value_range range{t.at(0), t.at(0)};
  for (std::int64_t i = 1, count = t.shape.elements(); i < count; ++i) {
    const std::int64_t value = t.at(i);
    range = {std::min(range.min, value), std::max(range.max, value)};
  }
  return range;
}

/// Limits on the values of tensors, from the few operators before them. They hold for every
/// inference whose result is defined.
class value_bounds {
 public:
  constexpr explicit value_bounds(const context& c) : c_{c} {}

  constexpr value_range of_input(int index = 0) { return of_input(c_.node(), index); }

  constexpr value_range of_input(const node& n, int index) {
    const tensor& t = c_.graph().input_of(n, index);
    if (t.constant()) return bounds_of_constant(t);
    const node* const maker = c_.producer(n.inputs[index]);
    const value_range whole = range_of(t.type);
    if (maker == nullptr || !maker->has_input(0) || budget_ == 0) return whole;
    --budget_;
    const value_range exact = of_result(*maker);
    if (fits(exact, t.type)) return exact;
    return wraps(*maker) ? whole : value_range{whole.clamp(exact.min), whole.clamp(exact.max)};
  }

  /// Those of a shift.
  constexpr value_range distances(const node& n) {
    const value_range allowed{0, 8 * size_of(c_.graph().output_of(n).type) - 1};
    const value_range found = of_input(n, 1);
    return {allowed.clamp(found.min), allowed.clamp(found.max)};
  }

 private:
  static constexpr bool wraps(const node& n) {
    return n.is<op::cast, op::logical_left_shift>() ||
           (n.is<op::plain_mul>() && n.attributes.shift == 0);
  }

  /// Before any wrapping.
  constexpr value_range of_result(const node& n) {
    const graph& g = c_.graph();
    const tensor& output = g.output_of(n);
    if (!fits(range_of(g.input_of(n).type), element_type::int32)) return range_of(output.type);
    if (n.info().family == family::reshape ||
        n.is<op::cast, op::transpose, op::slice, op::tile, op::reduce_max, op::reduce_min>()) {
      return of_input(n, 0);
    }
    switch (n.kind) {
      case kind_of<op::rescale>: return of_rescale(n);
      case kind_of<op::lookup>: return of_input(n, 1);
      case kind_of<op::table>: return times(of_input(n, 1), 1 << reference::table_fraction_bits);
      case kind_of<op::plain_sum>:
        return times(of_input(n, 0), g.input_of(n).shape.elements() / output.shape.elements());
      case kind_of<op::clz>: return {0, 32};
      case kind_of<op::logical_left_shift>: {
        const value_range values = of_input(n, 0);
        return left_shift_bounds(values, distances(n));
      }
      default: return of_binary(n);
    }
  }

  static constexpr value_range times(value_range range, std::int64_t factor) {
    return product_bounds(range, {factor, factor});
  }

  constexpr value_range of_rescale(const node& n) {
    const value_range allowed = reference::output_range(n, c_.graph().output_of(n));
    if (n.factors.size() != 1) return allowed;
    const auto result_for = [&](std::int64_t x) {
      return allowed.clamp(reference::rescaled_by(n, 0, x - n.attributes.input_zero_point) +
                           n.attributes.output_zero_point);
    };
    const value_range from = of_input(n, 0);
    return {result_for(from.min), result_for(from.max)};
  }

  constexpr value_range of_binary(const node& n) {
    if (!n.is<op::plain_add, op::plain_sub, op::plain_mul, op::arithmetic_right_shift, op::maximum,
              op::minimum>()) {
      return range_of(c_.graph().output_of(n).type);
    }
    const value_range a = of_input(n, 0);
    const value_range b = n.is<op::arithmetic_right_shift>() ? distances(n) : of_input(n, 1);
    return over_corners(a, b, [&n](std::int64_t x, std::int64_t y) {
      switch (n.kind) {
        case kind_of<op::plain_add>: return x + y;
        case kind_of<op::plain_sub>: return x - y;
        case kind_of<op::plain_mul>: return reference::nearest_quotient(x * y, n.attributes.shift);
        case kind_of<op::maximum>: return std::max(x, y);
        case kind_of<op::minimum>: return std::min(x, y);
        default:
          return n.attributes.rounds_shift ? reference::nearest_quotient(x, static_cast<int>(y))
                                           : x >> y;
      }
    });
  }

  const context& c_;
  int budget_ = 32;  ///< Nodes, which keeps the lowering of a whole graph linear.
};

}  // namespace carina::npu
