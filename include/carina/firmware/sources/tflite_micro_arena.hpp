#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/core/integer.hpp"
#include "carina/graph/graph.hpp"
#include "carina/graph/operands.hpp"

// An upper bound on the arena that TFLite Micro needs with its reference kernels. The figures for
// its own structures are those of a 64-bit build, so that the size also serves for tests on a PC.
namespace carina::firmware {
namespace detail {

inline constexpr int interpreter_bytes = 640;
inline constexpr int graph_bytes = 96;
inline constexpr int tensor_bytes = 24;
inline constexpr int input_or_output_bytes = 128;
inline constexpr int npu_node_bytes = 112;
inline constexpr int cpu_node_bytes = 512;
/// These are needed only until the tensors have their places.
inline constexpr int planning_bytes = 512;
inline constexpr int planning_bytes_per_buffer = 96;
inline constexpr int planning_bytes_per_operand = 128;

constexpr std::int64_t aligned(std::int64_t size_bytes) { return round_up(size_bytes, 16); }

constexpr std::int64_t operand_bytes(const graph& g, const node& n, int index) {
  return n.has_input(index) ? aligned(g.input_of(n, index).size_bytes()) : 0;
}

/// What a node keeps for as long as the interpreter lives.
constexpr std::int64_t lasting_bytes(const graph& g, const node& n) {
  if (n.is<op::ethos_u>()) return npu_node_bytes;
  std::int64_t total = cpu_node_bytes;
  if (has_filter(n)) {
    total += 2 * aligned(4 * g.output_of(n).shape.from_back(0));  // Multipliers and shifts.
  } else if (n.is<op::batch_matmul, op::assign_variable>()) {
    total += operand_bytes(g, n, 0) + operand_bytes(g, n, 1);
  } else if (n.is<op::softmax, op::unidirectional_sequence_lstm, op::elu, op::foreign>()) {
    total += 2304;  // Tables, or the parameters of gates.
  }
  return total;
}

/// What a node's kernel asks for while it runs.
constexpr std::int64_t scratch_bytes(const graph& g, const node& n) {
  if (n.is<op::ethos_u>()) return 2 * aligned(8 * (n.inputs.size() + n.outputs.size()));
  if (n.is<op::transpose_conv, op::mean, op::sum>()) {
    return 8 * (g.output_of(n).shape.elements() + g.output_of(n).shape.from_back(0)) + 96;
  }
  if (n.is<op::svdf>()) {
    return 8 * std::int64_t{g.input_of(n).shape[0]} * g.input_of(n, 1).shape[0] + 32;
  }
  if (n.is<op::unidirectional_sequence_lstm>()) return 4 * operand_bytes(g, n, 19);
  std::int64_t total = 96;
  for (const int input : n.inputs) {
    if (input == none) continue;
    const tensor& t = g.tensors[input];
    if (t.type == element_type::int4) total += aligned(t.shape.elements());
    // Detection's post-processing asks for most: floats for its inputs, and lists for each box.
    if (n.is<op::foreign>()) total += 4 * t.shape.elements();
  }
  if (n.name() == "TFLite_Detection_PostProcess" && n.has_input(0) && n.outputs.size() > 1) {
    total += (48 + 20 * g.output_of(n, 1).shape.elements()) * g.input_of(n).shape.from_back(1);
  }
  return total;
}

/// Preparing a node makes a copy of each operand's description, with its zero points.
constexpr std::int64_t preparing_bytes(const graph& g, const node& n) {
  if (n.is<op::ethos_u>()) return planning_bytes_per_operand;
  std::int64_t total = planning_bytes_per_operand * (n.inputs.size() + n.outputs.size());
  for (const int input : n.inputs) {
    if (input != none) total += 4 * g.tensors[input].quantisation.scales.size();
  }
  return total;
}

}  // namespace detail

constexpr std::int64_t tflite_micro_arena_bytes(const model& compiled) {
  using namespace detail;
  const graph& main = compiled.main();
  std::int64_t lasting =
      interpreter_bytes + input_or_output_bytes * (main.inputs.size() + main.outputs.size());
  std::int64_t planned = 0;
  std::int64_t unplanned = 0;
  std::int64_t scratch = 0;
  std::int64_t planning = planning_bytes;
  std::int64_t preparing = 0;
  for (const graph& g : compiled.graphs) {
    lasting += graph_bytes + tensor_bytes * g.tensors.size();
    planning += planning_bytes_per_buffer * (g.tensors.size() + 2 * g.nodes.size());
    for (const tensor& t : g.tensors) {
      const std::int64_t size = aligned(t.size_bytes());
      if (t.arena_offset != none) {
        planned = std::max(planned, t.arena_offset + size);
      } else if (t.variable) {
        lasting += size;
      } else if (!t.constant()) {
        unplanned += size;
      }
    }
    for (const node& n : g.nodes) {
      lasting += lasting_bytes(g, n);
      scratch = std::max(scratch, scratch_bytes(g, n));
      preparing = std::max(preparing, preparing_bytes(g, n));
    }
  }
  return aligned(lasting + std::max(planned + unplanned + scratch, planning + preparing));
}

}  // namespace carina::firmware
