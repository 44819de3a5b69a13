#pragma once

#include <span>
#include <string_view>

#include "carina/core/text.hpp"
#include "carina/npu/lower/lower.hpp"

namespace carina::npu {

namespace detail {

constexpr void append_rules(text& out, std::span<const constraint> rules) {
  for (const constraint& rule : rules) out.append("- ", rule.rule, '\n');
  out.append('\n');
}

/// Names the operators that share a lowering with the one in `row`, unless an earlier one does.
constexpr text operators_like(int row, bool (*wanted)(int row)) {
  text names;
  for (int other = 0; other < operator_table.size(); ++other) {
    if (lowering_table[other].method != lowering_table[row].method || !wanted(other)) continue;
    if (other < row) return {};
    names.append(names.empty() ? "" : ", ", operator_table[other].name);
  }
  return names;
}

constexpr bool is_builtin(int row) { return operator_table[row].tflite_code >= 0; }
constexpr bool is_tosas_own(int row) {
  return row >= kind_of<op::rescale> && row < kind_of<op::lookup>;
}

/// A section for each lowering. Returns the names of the operators that have none.
constexpr text append_lowerings(text& out, std::string_view heading, bool (*wanted)(int row)) {
  text on_cpu;
  for (int row = 0; row < operator_table.size(); ++row) {
    const text names = operators_like(row, wanted);
    if (names.empty()) continue;
    if (lowering_table[row].method.empty()) {
      on_cpu = names;
    } else {
      out.append(heading, names, "\n\n", lowering_table[row].method, "\n\n");
      append_rules(out, lowering_table[row].constraints);
    }
  }
  return on_cpu;
}

}  // namespace detail

/// The contents of docs/operators.md.
constexpr text operator_documentation() {
  text out = text::of(R"(# Operators

What runs on the Ethos-U55, U65 and U85, and how. The results are those of TFLite's reference
kernels, bit for bit. An operator that breaks a rule stays on the CPU, and the compiler names it with
the limit, the numbers and a remedy.

This page is generated from the `lowering` specialisations in `include/carina/npu/lower/`.
`npu_lower_lower_test` fails when it is out of date, and leaves a fresh copy in the build folder.

## Before lowering

Rewrites remove every operator whose inputs are constants, arithmetic on shapes included. Any chain
of pointwise operators from one 8-bit or boolean tensor to another becomes one table, even if it
passes through floats or through operators that otherwise stay on the CPU. The rules below apply to
what is left.

## Register settings beyond Vela's

These follow from the registers' definitions and are exact in simulation, but Vela's output does not
use them, and they have not run on hardware.

| Setting | Used for |
|---|---|
| Unequal 16-bit operand scales | 8-bit ADD and SUB, ARG_MAX, wide comparisons |
| An input stride of zero | TILE, padding, nearest resize, broadcasting both inputs |
| A zero point on an int16 feature map | SOFTMAX, SELECT, GATHER |
| A max pool that changes the zero point or the sign | conversion between uint8 and int8 |
| An 8-bit table after wider inputs | EQUAL, NOT_EQUAL, GATHER, CAST to boolean |

## Every operator

)");
  out.append(
      "- It needs at most ", most_primitives_per_node,
      " NPU operations, each within the hardware's limits.\n"
      "- On a U85, int16 inputs have a zero point of 0, unless they are only moved or rescaled.\n");
  detail::append_rules(out, general_constraints);
  const text on_cpu = detail::append_lowerings(out, "## ", detail::is_builtin);
  out.append(
      "## TOSA's own operators\n\nThese remain where [tosa.md](tosa.md) finds no operator above to "
      "stand for them.\n\n");
  detail::append_lowerings(out, "### ", detail::is_tosas_own);
  return out.append(
      "## On the CPU\n\nCustom operators, builtin ones that this page does not name, and: ", on_cpu,
      ".\n");
}

}  // namespace carina::npu
