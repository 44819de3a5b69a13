#pragma once

#include <cstdint>
#include <utility>

#include "carina/core/bytes.hpp"
#include "carina/core/status.hpp"
#include "carina/graph/graph.hpp"
#include "carina/graph/validation.hpp"
#include "carina/reference/kernel.hpp"
#include "carina/reference/kernel_table.hpp"

/// Checking and running single nodes of a graph that has passed `validate`.
namespace carina::reference {

namespace detail {

constexpr inspection inspect(const graph& g, const node& n) {
  inspection c{{g, n}};
  bool plain = true;
  for (const int input : n.inputs) plain = plain && (input == none || !g.tensors[input].opaque);
  for (const int output : n.outputs) plain = plain && !g.tensors[output].opaque;
  if (c.supports(plain, "sparse or specially quantised tensors")) kernel_of(n).inspect(c);
  return c;
}

constexpr verdict wrong_shape(int output, const shape& declared, const shape& actual) {
  return {text::of("output ", output, " is ", declared, ", but its inputs give ", actual)};
}

constexpr verdict fill_in(graph& g, const node& n, const vector<shape>& actual) {
  for (int i = 0; i < actual.count(); ++i) {
    tensor& output = g.tensors[n.outputs[i]];
    if (output.shape == actual[i]) continue;
    if (!stands_for(output.shape, actual[i]) || output.variable ||
        output.quantisation.per_channel() ||
        !check_shape({.type = output.type, .shape = actual[i]})) {
      return wrong_shape(i, output.shape, actual[i]);
    }
    output.shape = actual[i];
  }
  return {};
}

}  // namespace detail

/// Checks the types and shapes of a node's operands, and such values as are constant.
///
/// Where the outputs' shapes depend on an operand that is not constant, they are taken on trust.
constexpr verdict check(const graph& g, const node& n) {
  detail::inspection c = detail::inspect(g, n);
  for (int i = 0; c.outcome && i < c.shapes.count(); ++i) {
    if (c.shapes[i] != c.out(i).shape) return detail::wrong_shape(i, c.out(i).shape, c.shapes[i]);
  }
  return std::move(c.outcome);
}

/// Like `check`, but first fills in the sizes of outputs that the converter left open.
constexpr verdict settle_shapes(graph& g, const node& n) {
  detail::inspection c = detail::inspect(g, n);
  // A node without a kernel is still held to the rule for its shape, which `validate` may not have
  // reached.
  const bool unchecked = c.outcome.unsupported && !check_operands(g, n);
  if (!unchecked) return c.outcome ? detail::fill_in(g, n, c.shapes) : std::move(c.outcome);
  detail::inspection by_rule{{g, n}};
  if (!by_rule.yields_inferred()) return std::move(by_rule.outcome);
  if (verdict filled = detail::fill_in(g, n, by_rule.shapes); !filled) return filled;
  const status sound = check_operands(g, n);
  if (!sound && !has_open_shape(g, n)) return {text::of("it ", sound.why)};
  return std::move(c.outcome);
}

/// Names a node in a message, by what it writes: its index changes as the graph is rewritten.
constexpr status failure_of(const graph& g, const node& n, const text& why) {
  if (n.outputs.empty()) return fail(n.name(), ": ", why);
  return fail(n.name(), " that writes ", tensor_label{g, n.outputs[0]}, ": ", why);
}

struct evaluation {
  vector<byte_vector> outputs{};
  vector<state_update> updates{};
};

/// True when the node reads no values but those that its tensors' `data` already hold.
constexpr bool can_evaluate(const graph& g, const node& n) {
  if (n.is<op::shape, op::zeros_like>()) return true;
  bool known = true;
  for (const int input : n.inputs) known = known && (input == none || has_values(g.tensors[input]));
  return known;
}

/// Runs a node on the `data` of its inputs.
constexpr result<evaluation> evaluate(const graph& g, const node& n) {
  if (const verdict sound = check(g, n); !sound) return failure_of(g, n, sound.why);
  if (!can_evaluate(g, n)) return failure_of(g, n, text::of("an input has no value"));
  detail::execution e{{g, n}};
  bool empty = !n.outputs.empty();
  for (const int output : n.outputs) {
    e.outputs.push_back(byte_vector(g.tensors[output].size_bytes()));
    empty = empty && g.tensors[output].shape.elements() == 0;
  }
  if (!empty) detail::kernel_of(n).run(e);
  if (!e.outcome) return failure_of(g, n, e.outcome.why);
  return evaluation{std::move(e.outputs), std::move(e.updates)};
}

/// A graph of just this node, with copies of its operands.
constexpr graph isolate(const graph& g, const node& n) {
  graph alone;
  node& copy = alone.nodes.push_back(n);
  copy.intermediates.clear();
  for (int& input : copy.inputs) {
    if (input != none) input = alone.add(g.tensors[input]);
  }
  for (int& output : copy.outputs) output = alone.add(g.tensors[output]);
  return alone;
}

/// Runs a node on `inputs`, one for each operand. An empty or missing entry leaves a constant as it
/// is.
constexpr result<evaluation> evaluate(const graph& g, const node& n, const vector<bytes>& inputs) {
  graph alone = isolate(g, n);
  const node& copy = alone.nodes[0];
  for (int i = 0; i < inputs.count(); ++i) {
    if (inputs[i].empty() || !copy.has_input(i)) continue;
    tensor& operand = alone.tensors[copy.inputs[i]];
    if (std::cmp_not_equal(inputs[i].size(), operand.size_bytes())) {
      return fail(n.name(), ": input ", i, " is given ", inputs[i].size(), " bytes instead of ",
                  operand.size_bytes());
    }
    operand.data = inputs[i];
  }
  return evaluate(alone, copy);
}

}  // namespace carina::reference
