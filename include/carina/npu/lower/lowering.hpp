#pragma once

#include <concepts>
#include <initializer_list>
#include <span>
#include <string_view>

#include "carina/core/status.hpp"
#include "carina/graph/operators.hpp"
#include "carina/npu/lower/context.hpp"

namespace carina::npu {

/// Something that must hold for a node to run on the NPU.
struct constraint {
  std::string_view rule;    ///< A sentence for the documentation.
  std::string_view remedy;  ///< What the user can do about it, as a clause.
  /// Gives the broken limit with its numbers. Null for the one rule, if any, that only the lowering
  /// itself can judge; its remedy then goes with whatever the lowering refuses.
  status (*check)(const context&) = nullptr;
};

/// How an operator becomes primitives. Without a specialisation it stays on the CPU.
///
///     template <>
///     struct lowering<op::example> {
///       static constexpr std::string_view method = "A sentence for the documentation.";
///       static constexpr constraint constraints[] = {quantised_data, constant_parameters<>};
///       static constexpr void lower(context& c);
///     };
///
/// The constraints are checked in order. `lower` runs only if all hold and `reference::check` then
/// accepts the node, so it can trust the types, shapes, axes and constant indices.
template <class Op>
struct lowering {};

/// A specialisation of `lowering` as a table row.
struct lowering_info {
  std::string_view method{};  ///< Empty when the operator has no lowering.
  std::span<const constraint> constraints{};
  void (*lower)(context&) = nullptr;

  template <class Lowering>
  static constexpr lowering_info of() {
    if constexpr (requires { Lowering::lower; }) {
      return {Lowering::method, Lowering::constraints, &Lowering::lower};
    } else {
      return {};
    }
  }
};

/// Fails unless the tensor has one of the types.
constexpr status check_type(const tensor& t, std::initializer_list<element_type> types) {
  for (const element_type type : types) {
    if (t.type == type) return {};
  }
  status failure = fail("a tensor is ", name_of(t.type), ", not");
  const char* separator = " ";
  for (const element_type type : types) {
    failure.why.append(separator, name_of(type));
    separator = " or ";
  }
  return failure;
}

/// Fails unless the tensor has exactly one scale, which is positive and finite.
constexpr status check_single_scale(const tensor& t) {
  if (t.quantisation.scales.size() != 1) {
    return fail("a tensor has ", t.quantisation.scales.size(), " scales, not 1");
  }
  if (t.scale() > 0 && t.scale() < 1e30F) return {};
  return fail("a tensor's scale is not a positive, finite number");
}

constexpr status check_quantised(const tensor& t) {
  status outcome = check_type(t, {element_type::int8, element_type::uint8, element_type::int16});
  return outcome ? check_single_scale(t) : outcome;
}

inline constexpr std::string_view quantise_the_model = "quantise the whole model to int8 or int16";

inline constexpr constraint quantised_data{
    "The input and the output are int8, uint8 or int16, with one scale each.", quantise_the_model,
    [](const context& c) {
      status outcome = check_quantised(c.input_tensor());
      return outcome ? check_quantised(c.output_tensor()) : outcome;
    }};

inline constexpr constraint eight_bit_input{
    "The input is int8 or uint8, with one scale.", "quantise this operator to int8",
    [](const context& c) {
      status outcome = check_type(c.input_tensor(), {element_type::int8, element_type::uint8});
      return outcome ? check_single_scale(c.input_tensor()) : outcome;
    }};

inline constexpr constraint same_type{
    "The output has the type of the input.", "convert the type with a separate QUANTIZE",
    [](const context& c) { return check_type(c.output_tensor(), {c.input_tensor().type}); }};

/// Every input but the one at `Data` is a constant.
template <int Data = 0>
inline constexpr constraint constant_parameters{
    "Every input other than the data is a constant.",
    "export the model with fixed shapes and parameters", [](const context& c) -> status {
      for (int index = 0; index < c.node().inputs.count(); ++index) {
        if (index == Data || !c.node().has_input(index)) continue;
        const tensor& t = c.input_tensor(index);
        if (!t.constant() && t.shape.elements() > 0)
          return fail("input ", index, " is computed at run time");
      }
      return {};
    }};

}  // namespace carina::npu
