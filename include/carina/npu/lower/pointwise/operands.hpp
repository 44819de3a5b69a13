#pragma once

#include "carina/npu/lower/lowering.hpp"
#include "carina/reference/parameters/activation.hpp"

namespace carina::npu {

/// An input of a pointwise node. One that a TILE or BROADCAST_TO only repeats is taken from before
/// the repetition, as long as another input has the full shape.
constexpr array unrepeated(const context& c, int index) {
  const array whole = c.input(index);
  const node* const maker = c.producer(c.node().inputs[index]);
  if (maker == nullptr || !maker->is<op::tile, op::broadcast_to>()) return whole;
  const int other = c.node().inputs[1 - index];
  const bool other_is_full =
      c.contents(other).shape == c.output().shape && other != c.node().inputs[index];
  const array source = c.contents(maker->inputs[0]);
  const bool usable = other_is_full && source.type == whole.type &&
                      source.broadcasts_to(whole.shape) && !c.storage(source).variable;
  return usable ? source.with_zero_point(whole.zero_point) : whole;
}

/// The two inputs of a node.
struct operand_pair {
  array lhs;
  array rhs;

  constexpr explicit operand_pair(const context& c) : lhs{unrepeated(c, 0)}, rhs{c.input(1)} {
    if (lhs.shape == c.input(0).shape) rhs = unrepeated(c, 1);
  }
};

/// The stored values that the node's activation lets through.
constexpr value_range output_range(const context& c) {
  return reference::output_range(c.node(), c.output_tensor());
}

inline constexpr constraint quantised_or_int32{
    "The data is int32; or int8, uint8 or int16 with one scale for each tensor.",
    quantise_the_model, [](const context& c) {
      return c.output_tensor().type == element_type::int32 ? status{}
                                                           : check_quantised(c.output_tensor());
    }};

inline constexpr constraint no_overflow{
    "The scales are such that TFLite's own kernel cannot overflow.",
    "calibrate the model again; the output's scale is far too fine for the inputs'"};

}  // namespace carina::npu
