#pragma once

#include <array>
#include <concepts>
#include <cstdint>

#include "carina/formats/tflite_reader.hpp"
#include "carina/graph/operator_definition.hpp"
#include "carina/npu/lower/lowering.hpp"
#include "carina/reference/kernel.hpp"

// Teaches the compiler an operator from one type, which may live outside the library.
namespace carina {

namespace reference {
using detail::execution;
using detail::inspection;
}  // namespace reference

/// An operator with one output: its facts, and its reference kernel. It may also have
///
/// - the `method`, `constraints` and `lower` of an `npu::lowering`;
/// - a `tflite_options_type`, with `options(attributes&, slots)` as in `tflite::map_options`.
template <class Op>
concept whole_operator = requires(reference::inspection& c, reference::execution& e) {
  { Op::info } -> std::convertible_to<operator_info>;
  { Op::inspect(c) } -> std::same_as<bool>;
  Op::run(e);
};

namespace detail {

template <whole_operator Op>
struct parts_of {
  static constexpr bool has_options = requires { Op::tflite_options_type; };
  static constexpr reference::detail::kernel kernel{&Op::inspect, &Op::run};
  static constexpr npu::lowering_info lowering = npu::lowering_info::of<Op>();

  static constexpr std::uint8_t options_type() {
    if constexpr (has_options) return Op::tflite_options_type;
    return 0;
  }
  static constexpr void read_options(const tflite::options_reader& slots, attributes& a) {
    if constexpr (has_options) Op::options(a, slots);
  }
};

}  // namespace detail

/// For a node made by hand: `node{.inputs = {x}, .definition = &definition_of<Op>}`.
template <whole_operator Op>
inline constexpr operator_definition definition_of{
    Op::info, detail::parts_of<Op>::options_type(), &detail::parts_of<Op>::read_options,
    &detail::parts_of<Op>::kernel, &detail::parts_of<Op>::lowering};

/// For a file: `read_tflite(contents, definitions_of<First, Second>)`.
template <whole_operator... Ops>
inline constexpr std::array<operator_definition, sizeof...(Ops)> definitions_of{
    definition_of<Ops>...};

}  // namespace carina
