#pragma once

#include <algorithm>
#include <utility>

#include "carina/core/sort.hpp"
#include "carina/graph/connections.hpp"
#include "carina/graph/construction.hpp"
#include "carina/graph/graph.hpp"
#include "carina/graph/resources.hpp"
#include "carina/npu/program/program.hpp"

// Splits a program between the CPU and the NPU, in as few command streams as its order allows.
namespace carina::npu {

namespace detail {

/// Makes the producer of `alias` a CPU RESHAPE of `owner`, into a buffer of its own.
constexpr void reshape_on_cpu(graph& g, program& p, int producer, int owner, int alias) {
  const shape wanted = g.tensors[alias].shape;
  const int new_shape = add_integers(g, {wanted.rank()}, wanted);
  p.buffer_of.push_back(none);
  g.nodes[producer] = {kind_of<op::reshape>, {owner}, {alias}};
  if (g.tensors[new_shape].constant()) g.nodes[producer].inputs.push_back(new_shape);
  p.buffer_of[alias] = p.buffers.count();
  p.buffers.push_back(
      {.size_bytes = g.tensors[alias].size_bytes(), .tensor = alias, .visible_as = alias});
  p.cpu_nodes.push_back({.node = producer,
                         .reason = text::of("the CPU uses both its input and its output"),
                         .remedy = text::of("none is needed, as it only copies")});
}

/// Gives each tensor that the CPU or the caller sees a buffer that is visible as no other tensor.
constexpr void expose_tensors(graph& g, program& p) {
  vector<bool> seen(g.tensors.size());
  const auto mark = [&seen](const vector<int>& tensors) {
    for (const int index : tensors) {
      if (index != none) seen[index] = true;
    }
  };
  mark(g.inputs);
  mark(g.outputs);
  for (const cpu_node& c : p.cpu_nodes) {
    mark(g.nodes[c.node].inputs);
    mark(g.nodes[c.node].outputs);
  }
  const connections links{g};
  const auto expose = [&](int index) {
    int& owner = p.buffers[p.buffer_of[index]].visible_as;
    if (owner == none) {
      owner = index;
    } else {
      reshape_on_cpu(g, p, links.producer[index], owner, index);
    }
  };
  for (int index = 0; index < seen.count(); ++index) {
    const bool used = p.buffer_of[index] != none && (seen[index] || g.tensors[index].variable);
    if (used && links.producer[index] == none) expose(index);
  }
  for (int index = 0; index < g.nodes.count(); ++index) {
    for (const int output : vector<int>{g.nodes[index].outputs}) {
      if (seen[output]) expose(output);
    }
  }
}

/// Puts each node in the earliest phase that its inputs and its effects allow.
class phase_assigner {
 public:
  constexpr phase_assigner(const graph& g, program& p)
      : graph_{g}, links_{g}, program_{p}, ready_(p.buffers.size()) {}

  constexpr void run() {
    vector<primitive>& primitives = program_.primitives;
    primitive* next = primitives.begin();
    const auto place_primitives_before = [&](int node_index) {
      while (next != primitives.end() && next->node < node_index) {
        primitive* const first = next;
        while (next != primitives.end() && next->node == first->node) ++next;
        place({first, next});
      }
    };
    for (cpu_node& c : program_.cpu_nodes) {
      place_primitives_before(c.node);
      place(c);
    }
    place_primitives_before(graph_.nodes.count());
  }

 private:
  /// The first phase in which each side may touch a buffer.
  struct readiness {
    int npu = 0;
    int cpu = 0;
  };

  constexpr void place(std::span<primitive> of_one_node) {
    int phase = 0;
    for (primitive& p : of_one_node) {
      for (const view* v : p.views()) {
        if (v->present()) phase = std::max(phase, ready_[v->buffer].npu);
      }
    }
    for (primitive& p : of_one_node) {
      p.phase = phase;
      for (const view* v : p.views()) {
        const bool orders = v == &p.ofm || (v->present() && program_.buffers[v->buffer].variable);
        if (orders) ready_[v->buffer] = {phase, phase + 1};
      }
    }
  }

  constexpr void place(cpu_node& c) {
    const node& n = graph_.nodes[c.node];
    for (const int input : n.inputs) {
      if (input == none || program_.buffer_of[input] == none) continue;
      c.phase = std::max(c.phase, ready_[program_.buffer_of[input]].cpu);
    }
    if (n.info().family == family::stateful) order_effects(n, c.phase);
    for (const int input : n.inputs) {
      if (input != none && graph_.tensors[input].variable) {
        ready_[program_.buffer_of[input]] = {c.phase, c.phase};
      }
    }
    for (const int output : n.outputs) ready_[program_.buffer_of[output]] = {c.phase, c.phase};
  }

  /// Uses of one resource variable keep their order. A node with unknown effects keeps its place
  /// among all that have any.
  constexpr void order_effects(const node& n, int& phase) {
    phase = std::max(phase, last_barrier_);
    if (int* const last_use = last_use_of_resource(n)) {
      *last_use = phase = std::max(phase, *last_use);
    } else if (!n.is<op::var_handle, op::svdf, op::unidirectional_sequence_lstm>()) {
      last_barrier_ = phase = std::max(phase, last_effect_);
    }
    last_effect_ = std::max(last_effect_, phase);
  }

  constexpr int* last_use_of_resource(const node& n) {
    if (!n.is<op::read_variable, op::assign_variable>()) return nullptr;
    const int handle = links_.producer[n.inputs[0]];
    if (handle == none || !graph_.nodes[handle].is<op::var_handle>()) return nullptr;
    return &last_uses_[last_uses_.index_of(graph_.nodes[handle])];
  }

  const graph& graph_;
  connections links_;
  program& program_;
  vector<readiness> ready_;
  resource_table<int> last_uses_;  ///< Phases.
  int last_barrier_ = 0;
  int last_effect_ = 0;
};

}  // namespace detail

/// Drops the primitives whose results nothing reads.
constexpr void remove_dead_primitives(program& p) {
  vector<bool> needed(p.buffers.size());
  for (int index = p.primitives.count() - 1; index >= 0; --index) {
    primitive& candidate = p.primitives[index];
    if (p.buffers[candidate.ofm.buffer].internal() && !needed[candidate.ofm.buffer]) {
      candidate.ofm.buffer = none;
      continue;
    }
    needed[candidate.ifm.buffer] = true;
    if (candidate.ifm2.present()) needed[candidate.ifm2.buffer] = true;
  }
  p.primitives.erase_if([](const primitive& candidate) { return !candidate.ofm.present(); });
}

/// Marks what the CPU sees, and sorts the CPU's nodes and the primitives into phases.
constexpr void partition(graph& g, program& p) {
  detail::expose_tensors(g, p);
  remove_dead_primitives(p);
  sort_stably(p.cpu_nodes, [](const cpu_node& c) { return c.node; });
  detail::phase_assigner{g, p}.run();
  sort_stably(p.cpu_nodes, [](const cpu_node& c) { return c.phase; });
  sort_stably(p.primitives, [](const primitive& each) { return each.phase; });
}

}  // namespace carina::npu
