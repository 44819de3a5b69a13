#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "carina/core/status.hpp"
#include "carina/graph/graph.hpp"
#include "carina/pipeline/pipeline.hpp"
#include "carina/reference/evaluate.hpp"
#include "carina/reference/parameters/arithmetic.hpp"
#include "carina/reference/responses.hpp"
#include "carina/rewrite/editor.hpp"
#include "carina/rewrite/properties.hpp"

namespace carina {
namespace rewrite {

/// Follows each 8-bit tensor's 256 possible values through the pointwise nodes that depend on
/// nothing else, in whatever types those compute.
class function_tracer {
 public:
  constexpr explicit function_tracer(graph& g) : g_{g}, traces_(g.tensors.size()) {
    for (const node& n : g.nodes) trace(n);
    for (const int output : g.outputs) traces_[output].stored = true;
    for (int index = g.nodes.count() - 1; index >= 0; --index) mark_stored(g.nodes[index]);
    for (const node& n : g.nodes) {
      if (is_traced(n)) traces_[n.outputs[0]].source = nearest_source(n);
    }
  }

  constexpr void replace_nodes() {
    editor edit{g_};
    edit.sweep([&](const node& n) {
      if (!becomes_lookup(n) || !traces_[n.outputs[0]].stored) return false;
      const int output = n.outputs[0];
      const int source = traces_[output].source;
      const int readable = edit.stand_in(source);
      if (g_.tensors[source].type == g_.tensors[output].type &&
          traces_[source].values == traces_[output].values) {
        edit.forward(readable, output);
      } else {
        const int table = add_constant_like(g_, output, {entries}, table_of(source, output));
        edit.emit({kind_of<op::lookup>, {readable, table}, {output}});
      }
      return true;
    });
  }

 private:
  static constexpr int entries = 256;

  struct tensor_trace {
    int root = none;       ///< The earliest tensor of which this one is a function.
    byte_vector values{};  ///< Its value for each value of the root.
    bool stored = false;   ///< Something other than a table reads it.
    int source = none;     ///< The latest stored tensor of which this one is a function.
  };

  constexpr bool is_narrow(int index) const {
    const element_type type = g_.tensors[index].type;
    return type == element_type::int8 || type == element_type::uint8 ||
           type == element_type::boolean;
  }

  constexpr bool is_traced(const node& n) const {
    if (n.outputs.size() != 1) return false;
    const int root = traces_[n.outputs[0]].root;
    return root != none && root != n.outputs[0];
  }
  constexpr bool becomes_lookup(const node& n) const {
    return is_traced(n) && is_narrow(n.outputs[0]);
  }

  static constexpr bool is_uniform(const tensor& t) {
    return std::equal(t.data.begin() + size_of(t.type), t.data.end(), t.data.begin());
  }

  /// The one narrow tensor on which a node's result depends, or `none`.
  constexpr int root_of(const node& n) const {
    if (n.info().family != family::pointwise && !n.is<op::lookup>()) return none;
    if (varies_by_channel(n)) return none;
    int root = none;
    for (int i = 0; i < n.inputs.count(); ++i) {
      const int input = n.inputs[i];
      if (g_.tensors[input].constant()) continue;
      const int own = traces_[input].root == none ? input : traces_[input].root;
      if (!is_narrow(own) || (root != none && own != root)) return none;
      root = own;
    }
    if (root == none || g_.tensors[root].shape != g_.output_of(n).shape || !is_understood(g_, n) ||
        !reference::is_portable(g_, n)) {
      return none;
    }
    for (const int input : n.inputs) {
      const tensor& operand = g_.tensors[input];
      if (operand.constant() && !n.is<op::lookup>() && !is_uniform(operand)) return none;
    }
    return root;
  }

  constexpr void trace(const node& n) {
    const int root = root_of(n);
    if (root == none) return;
    if (traces_[root].root == none)
      traces_[root] = {root, reference::every_value_of(g_.tensors[root].type)};

    graph probe = reference::isolate(g_, n);
    for (int i = 0; i < n.inputs.count(); ++i) {
      tensor& operand = probe.tensors[i];
      if (operand.quantisation.per_channel()) return;
      operand.shape = operand.constant() && !n.is<op::lookup>() ? shape{} : shape{entries};
      if (!operand.constant()) operand.data = traces_[n.inputs[i]].values;
    }
    probe.tensors.back().shape = {entries};
    if (result<reference::evaluation> done = reference::evaluate(probe, probe.nodes[0])) {
      traces_[n.outputs[0]] = {root, std::move(done->outputs[0])};
    }
  }

  constexpr void mark_stored(const node& n) {
    if (becomes_lookup(n) || (is_traced(n) && !traces_[n.outputs[0]].stored)) return;
    for (const int input : n.inputs) {
      if (input != none) traces_[input].stored = true;
    }
  }

  /// Reading a tensor that is stored anyway lets the root die early, often inside its producer.
  constexpr int nearest_source(const node& n) const {
    const int root = traces_[n.outputs[0]].root;
    int shared = none;
    for (const int input : n.inputs) {
      if (g_.tensors[input].constant()) continue;
      const bool usable = input == root || (traces_[input].stored && is_narrow(input));
      const int own = usable ? input : traces_[input].source;
      if (shared != none && own != shared) return root;
      shared = own;
    }
    return shared;
  }

  /// Entries for values that the source never takes are zero.
  constexpr byte_vector table_of(int source, int output) const {
    const element_type type = g_.tensors[source].type;
    byte_vector table(entries);
    for (int i = 0; i < entries; ++i) {
      const std::int64_t value = load_element(traces_[source].values.data(), type, i);
      table[value - range_of(type).min] = traces_[output].values[i];
    }
    return table;
  }

  graph& g_;
  vector<tensor_trace> traces_;
};

}  // namespace rewrite

/// Replaces each pointwise function of one 8-bit or boolean tensor, however many nodes it takes, by
/// a table of what the reference kernels give. A function that changes nothing is dropped.
struct tabulate_functions {
  using needs = properties<shapes_settled, constants_folded>;
  using provides = properties<functions_tabulated>;
  using invalidates = properties<no_dead_nodes>;

  static constexpr status run(graph& g) {
    rewrite::function_tracer{g}.replace_nodes();
    return {};
  }
};

}  // namespace carina
