#pragma once

#include <utility>

#include "carina/reference/evaluate.hpp"

/// What a kernel gives for each of the 256 values of a byte, from which a table can stand in for
/// it.
namespace carina::reference {

/// In order from the least. A boolean's greatest value repeats.
constexpr byte_vector every_value_of(element_type type) {
  const value_range range = range_of(type);
  byte_vector values(256);
  for (int i = 0; i < values.count(); ++i)
    values[i] = static_cast<char>(range.clamp(range.min + i));
  return values;
}

/// Runs the only node of `probe`, with every value of its type as the input at `operand`.
/// The caller has given the tensors shapes to suit.
constexpr result<byte_vector> responses(const graph& probe, int operand) {
  const node& n = probe.nodes[0];
  const byte_vector values = every_value_of(probe.input_of(n, operand).type);
  vector<bytes> inputs(operand + 1);
  inputs[operand] = values;
  result<evaluation> outcome = evaluate(probe, n, inputs);
  if (!outcome) return outcome.error();
  return std::move(outcome->outputs[0]);
}

/// How a CONCATENATION takes one of its 8-bit inputs to the scale of its output.
constexpr result<byte_vector> joining_table(const graph& g, const node& join, int operand) {
  graph probe =
      isolate(g, {.kind = join.kind, .inputs = {join.inputs[operand]}, .outputs = join.outputs});
  for (tensor& t : probe.tensors) t.shape = {256};
  return responses(probe, 0);
}

}  // namespace carina::reference
