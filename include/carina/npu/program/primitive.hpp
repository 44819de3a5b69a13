#pragma once

#include <array>
#include <cstdint>

#include "carina/graph/attributes.hpp"
#include "carina/graph/element_type.hpp"
#include "carina/npu/program/view.hpp"
#include "carina/npu/target/operation.hpp"

namespace carina::npu {

/// The function that the output stage applies last.
enum class curve : std::uint8_t { identity, table, tanh, sigmoid };

enum class role : std::uint8_t { ifm, ifm2, ofm };

inline constexpr role roles[] = {role::ifm, role::ifm2, role::ofm};

/// One operation over whole feature maps, with all its arithmetic spelt out.
///
/// Only its place in memory, its blocks and its stripes are left to choose. A copy is a 1x1
/// `max_pool`, which is the cheapest way through the output stage.
struct primitive {
  npu::operation operation = operation::max_pool;
  view ifm{};
  /// An axis of size 1 is broadcast. With no buffer, the operand is `scalar`, in this view's type
  /// and with its zero point.
  view ifm2{};
  view ofm{};

  npu::window window{};
  /// Padding above and to the left. Whatever windows overhang below or to the right is padding too.
  size_2d pad{0, 0};
  int filter = none;
  /// Each output row is an operation of its own, so that rows can add to one total. With a filter,
  /// row `y` uses filter `filter + y`.
  bool row_by_row = false;
  /// U85, for a 1x1 `sum_pool`: the columns of `ifm` are the channels of `ofm`, and the reverse.
  bool transposes = false;
  resize_steps resize_rows{};  ///< Starts less than one input pixel from 0.
  resize_steps resize_columns{};

  std::int32_t scalar = 0;
  bool swapped = false;  ///< `ifm2` is the first operand.
  npu::operand_scaling operand_scaling = operand_scaling::both_16_bit;
  /// As in the OPA_SCALE register: for the first operand if `both_16_bit`, else for the one named.
  scaling operand_scale{};
  scaling second_operand_scale{};                           ///< Only if `both_16_bit`.
  npu::rounding operand_rounding = rounding::double_round;  ///< Unless `both_16_bit`.
  /// A U85 takes any two operand scales, each with a left shift of so many bits folded into it.
  int operand_headroom = 0;

  scaling output_scale{};  ///< Unused with a filter, which has a scale for each channel.
  npu::rounding rounding = rounding::double_round;
  /// Applied after the zero point, and narrowed to the output's type on emission.
  value_range clamp = range_of(element_type::int32);
  npu::curve curve = curve::identity;
  /// With a table, `ofm.type` is signed or not as the table's index is, whatever its entries mean.
  int table = none;

  int chain = none;  ///< If it stands for a chain, the members, which alone have the arithmetic.

  int node = none;  ///< The node of the graph that it comes from.
  int phase = 0;    ///< Primitives of one phase make one command stream.

  /// The operands, in the order of `role`.
  constexpr std::array<view*, 3> views() { return {&ifm, &ifm2, &ofm}; }
  constexpr const view& view_of(role which) const {
    if (which == role::ifm) return ifm;
    return which == role::ifm2 ? ifm2 : ofm;
  }

  /// On a U85, tanh and sigmoid have one too.
  constexpr bool has_table() const { return table != none; }

  /// True when the output's bytes are the input's.
  constexpr bool is_copy() const {
    return only_maps_values() && curve == curve::identity && !clamps();
  }

  /// True for a copy, perhaps with a clamp or a curve.
  constexpr bool only_maps_values() const {
    return operation == operation::max_pool && chain == none && window == npu::window{} &&
           pad == size_2d{0, 0} && ifm.shape == ofm.shape && ifm.type == ofm.type &&
           ifm.zero_point == ofm.zero_point;
  }

  constexpr bool clamps() const {
    const value_range whole = range_of(ofm.type);
    return clamp.min > whole.min || clamp.max < whole.max;
  }

  friend constexpr bool operator==(const primitive&, const primitive&) = default;
};

}  // namespace carina::npu
