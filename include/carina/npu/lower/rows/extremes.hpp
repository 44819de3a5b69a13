#pragma once

#include <cstdint>
#include <string_view>

#include "carina/npu/lower/lowering.hpp"
#include "carina/npu/lower/movement/move.hpp"

#include "carina/graph/axes.hpp"
#include "carina/npu/lower/pointwise/conversions.hpp"
#include "carina/npu/lower/rows/maximum.hpp"

namespace carina::npu {

inline constexpr constraint poolable_input{
    "The input is boolean, int8, uint8 or int16.", quantise_the_model, [](const context& c) {
      using enum element_type;
      return check_type(c.input_tensor(), {int8, uint8, int16, boolean});
    }};

/// The stored values in the opposite order, since pooling finds only maxima. It is its own inverse.
constexpr formula upside_down(const array& a) {
  const value_range whole = range_of(a.type);
  return static_cast<std::int32_t>(whole.min + whole.max) - a.raw();
}

template <one_of<op::reduce_max, op::reduce_min, op::reduce_any, op::reduce_all> Op>
struct lowering<Op> {
  static constexpr std::string_view method =
      "A max pool for each run of adjacent axes; a minimum negates before and after. int32 "
      "takes an operation for each halving.";
  static constexpr constraint constraints[] = {
      {"The input is boolean, int8, uint8, int16 or int32.", quantise_the_model,
       [](const context& c) {
         using enum element_type;
         return check_type(c.input_tensor(), {int8, uint8, int16, int32, boolean});
       }},
      constant_parameters<>,
      {"Each run of adjacent reduced axes has at most 65,536 elements.", "reduce in two steps"}};

  static constexpr void lower(context& c) {
    constexpr bool least = one_of<Op, op::reduce_min, op::reduce_all>;
    array values = c.input();
    const int mask = axis_mask(c.input_tensor(1), values.rank());
    if (least) values = c.let(upside_down(values), values.type);
    for (int first = 0, last = 0; first < values.rank(); first = last + 1) {
      for (last = first; has_bit(mask, last);) ++last;
      // A whole plane may be too large for one window where a row and a column are not.
      if (values.shape.elements(first, last) > largest_pool_area)
        values = maximum_along(c, values, first, first + 1);
      values = maximum_along(c, values, first, last);
    }
    if (least) {
      c.store(c.output().reshaped(values.shape).raw(), upside_down(values));
    } else {
      move_to_output(c, values);
    }
  }
};

template <one_of<op::arg_max, op::arg_min> Op>
struct lowering<Op> {
  static constexpr std::string_view method =
      "A max pool over keys that join each value with its index. The U85 has a pooling mode for "
      "8-bit values.";
  static constexpr constraint constraints[] = {
      poolable_input,
      constant_parameters<>,
      {"The axis has at most 32,768 elements.", "search in two steps"}};

  static constexpr void lower(context& c) {
    const array values = c.input().raw();
    const int axis = resolve_axis(c.input_tensor(1).at(0), values.rank());
    if (values.shape[axis] > 1 << 15)
      return c.refuse("its axis has ", values.shape[axis], " elements");
    if (c.accelerator().is_u85() && try_natively(c, values, axis)) return;
    const formula index = values.element_bytes() == 1 && values.shape[axis] <= 256
                              ? from_packed_keys(c, values, axis)
                              : from_matches(c, values, axis);
    store_integers(c, c.output().reshaped(index.size()), index);
  }

 private:
  static constexpr bool least = std::same_as<Op, op::arg_min>;

  /// The U85 searches along a row, so a last axis first changes places with the one before.
  static constexpr bool try_natively(context& c, array values, int axis) {
    const auto inner = static_cast<int>(values.shape.elements(axis + 1, values.rank()));
    const int lanes = inner > 1 || axis == 0 ? inner : values.shape[axis - 1];
    const int length = values.shape[axis];
    const auto rows = static_cast<int>(values.shape.elements() / length / lanes);
    if (values.element_bytes() > 1 || std::max(rows, lanes) > largest_dimension) return false;
    if (least) values = c.let(upside_down(values), values.type);
    array turned = values.reshaped({rows, length, lanes});
    if (lanes != inner) {
      turned = c.temporary(turned.shape, values.type);
      move(c, turned, values.reshaped({rows, lanes, length}).permuted({0, 2, 1}));
    }
    const array to = c.output().reshaped({rows, 1, lanes}).raw();
    const array index =
        to.type == element_type::int32 ? to : c.temporary(to.shape, element_type::int32);
    c.emit({.operation = operation::arg_max_x,
            .ifm = turned.map(),
            .ofm = index.map(),
            .window = {.size = {1, length}},
            .output_scale = {1, 16},
            .rounding = rounding::truncate});
    if (index.type != to.type) store_integers(c, to, index + 0);
    return true;
  }

  /// `top` less the position along the axis, so that the first of equals has the greatest.
  static constexpr array countdown(context& c, const array& values, int axis, element_type type,
                                   int top) {
    shape size = shape{}.extended(values.rank());
    size[axis] = values.shape[axis];
    return c.constant(size, type, [top](std::int64_t i) { return top - i; });
  }

  /// The value is the high byte of a key, and the countdown its low byte.
  static constexpr formula from_packed_keys(context& c, const array& values, int axis) {
    const auto middle = static_cast<std::int32_t>(range_of(values.type).min + (least ? 127 : 128));
    const formula key = formula::of(least ? operation::sub : operation::add,
                                    countdown(c, values, axis, element_type::uint8, 255),
                                    values.with_zero_point(middle));
    const array best =
        maximum_along(c, c.let(key.weighted(1, 256), element_type::int16), axis, axis + 1);
    return 255 - best.as(element_type::uint8);
  }

  /// Finds the best value first; keys are then negative wherever the value falls short of it.
  static constexpr formula from_matches(context& c, array values, int axis) {
    if (least) values = c.let(upside_down(values), values.type);
    const array short_of_best = c.let(
        (values - maximum_along(c, values, axis, axis + 1)).clamped({-1, 0}), element_type::int16);
    const formula key = short_of_best + countdown(c, values, axis, element_type::int16, INT16_MAX);
    return INT16_MAX -
           maximum_along(c, c.let(key.weighted(1 << 15, 1), element_type::int16), axis, axis + 1);
  }
};

}  // namespace carina::npu
