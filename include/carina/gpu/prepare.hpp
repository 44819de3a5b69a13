#pragma once

#include <algorithm>
#include <string_view>
#include <utility>

#include "carina/gpu/support.hpp"
#include "carina/graph/axes.hpp"
#include "carina/reference/evaluate.hpp"
#include "carina/reference/responses.hpp"
#include "carina/rewrite/standard_rewrites.hpp"

namespace carina::gpu {

namespace detail {

/// Adds a lookup that gives an input of a concatenation the output's scale, and returns its result.
inline int add_rescaling(graph& g, vector<node>& nodes, const node& join, int operand) {
  const int part = join.inputs[operand];
  const tensor whole = g.output_of(join);
  tensor table{.type = whole.type, .shape = {256}, .quantisation = whole.quantisation};
  table.data = g.pool.keep(*reference::joining_table(g, join, operand));
  const int scaled = g.add(
      {.type = whole.type, .shape = g.tensors[part].shape, .quantisation = whole.quantisation});
  nodes.push_back({kind_of<op::lookup>, {part, g.add(std::move(table))}, {scaled}});
  return scaled;
}

/// Leaves joins that only copy, and that have no more inputs than a kernel can take.
inline void simplify_join(graph& g, vector<node>& nodes, node& n) {
  constexpr int most = writer::max_arguments - 1;
  const tensor whole = g.output_of(n);
  const int axis = resolve_axis(n.attributes.axis, whole.shape.rank());
  for (int i = 0; i < n.inputs.count(); ++i) {
    const tensor& part = g.input_of(n, i);
    if (n.is<op::concatenation>() && reference::is_quantised(part) &&
        reference::is_quantised(whole) &&
        (part.scale() != whole.scale() || part.zero_point() != whole.zero_point())) {
      n.inputs[i] = add_rescaling(g, nodes, n, i);
    }
  }
  while (n.inputs.count() > most) {
    vector<int> joined;
    for (int first = 0; first < n.inputs.count(); first += most) {
      node some{.kind = n.kind, .attributes = n.attributes};
      tensor part{.type = whole.type, .shape = whole.shape, .quantisation = whole.quantisation};
      part.shape[axis] = 0;
      for (int i = first; i < std::min(first + most, n.inputs.count()); ++i) {
        part.shape[axis] += n.is<op::pack>() ? 1 : g.input_of(n, i).shape[axis];
        some.inputs.push_back(n.inputs[i]);
      }
      some.outputs = {joined.push_back(g.add(std::move(part)))};
      nodes.push_back(std::move(some));
    }
    n.kind = kind_of<op::concatenation>;
    n.inputs = std::move(joined);
  }
}

/// Names each kind of operator that cannot run, once.
inline status check_graph(const graph& g) {
  text faults;
  vector<std::string_view> named;
  for (const node& n : g.nodes) {
    status usable{reference::check(g, n).why};
    if (usable) usable = check_node(g, n);
    if (usable || named.contains(n.name())) continue;
    named.push_back(n.name());
    faults.append(faults.empty() ? "" : "; ", reference::failure_of(g, n, usable.why).why);
  }
  if (!faults.empty()) return fail("cannot run on a GPU: ", faults);
  for (const vector<int>* ends : {&g.inputs, &g.outputs}) {
    for (const int index : *ends) {
      if (const status usable = check_tensor(g.tensors[index]); !usable) {
        return fail("cannot run on a GPU: ", tensor_label{g, index}, ": ", usable.why);
      }
    }
  }
  return {};
}

}  // namespace detail

/// Rewrites a graph that has passed `validate` for `plan_graph`, or names what cannot run.
inline status prepare(graph& g) {
  if (!g.cpu_fallback)
    return fail("cannot run on a GPU: it is a TOSA model, and the GPU takes TFLite");
  if (status rewritten = standard_rewrites.run(g); !rewritten) return rewritten;
  if (status usable = detail::check_graph(g); !usable) return usable;
  vector<node> nodes;
  for (node& n : g.nodes) {
    if (n.is<op::concatenation, op::pack>()) detail::simplify_join(g, nodes, n);
    nodes.push_back(std::move(n));
  }
  g.nodes = std::move(nodes);
  return {};
}

}  // namespace carina::gpu
