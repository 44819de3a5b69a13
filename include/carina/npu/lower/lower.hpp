#pragma once

#include <cstdint>
#include <string_view>

#include "carina/graph/connections.hpp"
#include "carina/graph/graph.hpp"
#include "carina/graph/resources.hpp"
#include "carina/npu/lower/context.hpp"
#include "carina/npu/lower/lowerings.hpp"
#include "carina/npu/lower/u85/adapt.hpp"
#include "carina/npu/program/program.hpp"
#include "carina/npu/target/accelerator.hpp"
#include "carina/reference/evaluate.hpp"

namespace carina::npu {

/// More would hardly fit in a command stream, and would take gigabytes to schedule.
inline constexpr int most_primitives = 250'000;

/// The constraints that every operator has.
inline constexpr constraint general_constraints[] = {
    {"Tensors are stored densely, each in less than 1 GiB.",
     "export the model without sparse or packed tensors, or make it smaller",
     [](const context& c) -> status {
       for (const vector<int>* side : {&c.node().inputs, &c.node().outputs}) {
         for (const int index : *side) {
           if (index == none) continue;
           const tensor& t = c.graph().tensors[index];
           if (t.opaque) return fail("a tensor is stored in a form that only the CPU can read");
           if (t.size_bytes() >= std::int64_t{1} << 30)
             return fail("a tensor has ", t.size_bytes(), " bytes");
         }
       }
       return {};
     }},
    {"The output is not empty.", "remove the operator", [](const context& c) -> status {
       if (!c.node().outputs.empty() && c.output_tensor().shape.elements() > 0) return {};
       return fail("its output has no elements");
     }}};

namespace detail {

inline constexpr std::string_view general_remedy = "use smaller tensors or more ordinary scales";

constexpr void give_buffers(const graph& g, const vector<int>& tensors, program& out) {
  for (const int index : tensors) {
    if (index == none || out.buffer_of[index] != none) continue;
    const tensor& t = g.tensors[index];
    out.buffer_of[index] = out.buffers.count();
    out.buffers.push_back({t.size_bytes(), t.variable ? bytes{} : t.data, t.variable, index});
  }
}

constexpr cpu_node without_lowering(const graph& g, const node& n) {
  const auto because = [](std::string_view remedy, const auto&... reason) {
    return cpu_node{.reason = text::of(reason...), .remedy = text::of(remedy)};
  };
  constexpr std::string_view replace_it = "replace it with operators from docs/operators.md";
  if (manages_resources(n)) {
    return because("pass the state as an input and an output of the model",
                   "the runtime keeps resource variables");
  }
  if (n.info().tflite_code < 0) return because(replace_it, "the NPU has no equivalent of it");
  if (g.output_of(n).type == element_type::float32) {
    return because(
        n.is<op::dequantize>() ? "give the model integer inputs and outputs" : quantise_the_model,
        "its output is float32, and the NPU has only integers");
  }
  return because(
      n.is<op::sqrt>() ? "quantise this operator to int8, where it is a table" : replace_it,
      "the NPU cannot compute it exactly for ", name_of(g.output_of(n).type), " values");
}

/// Lowers the context's node. The result has a reason if the node must stay on the CPU.
constexpr cpu_node try_lowering(context& c) {
  if (c.node().kept_on_cpu) return {.reason = text::of("it is kept on the CPU by request")};
  const lowering_info& how = lowering_of(c.node());
  if (how.method.empty()) return without_lowering(c.graph(), c.node());
  std::string_view remedy = general_remedy;
  for (const std::span<const constraint> rules :
       {std::span<const constraint>{general_constraints}, how.constraints}) {
    for (const constraint& rule : rules) {
      if (rule.check == nullptr) {
        remedy = rule.remedy;
      } else if (const status outcome = rule.check(c); !outcome) {
        return {.reason = outcome.why, .remedy = text::of(rule.remedy)};
      }
    }
  }
  if (const reference::verdict sound = reference::check(c.graph(), c.node()); !sound) {
    return {.reason = sound.why,
            .remedy = text::of("export it with types that TFLite's kernels take")};
  }
  how.lower(c);
  if (c.accelerator().is_u85()) adapt_to_u85(c);
  c.finish();
  if (!c.refused()) return {};
  return {.reason = c.outcome().why, .remedy = text::of(remedy)};
}

}  // namespace detail

/// Turns each node into primitives or, if that fails, records why it stays on the CPU.
/// It stops early once there are more than `most_primitives`.
constexpr program lower(const graph& g, const accelerator& npu) {
  const connections links{g};
  program out;
  out.buffer_of.resize(g.tensors.size(), none);
  detail::give_buffers(g, g.inputs, out);
  detail::give_buffers(g, g.outputs, out);
  for (int index = 0; index < g.nodes.count() && out.primitives.size() <= most_primitives;
       ++index) {
    detail::give_buffers(g, g.nodes[index].inputs, out);
    detail::give_buffers(g, g.nodes[index].outputs, out);
    const int buffers = out.buffers.count();
    const int filters = out.filters.count();
    const int tables = out.tables.count();
    const int primitives = out.primitives.count();

    context c{g, links, npu, out, index};
    cpu_node refusal = detail::try_lowering(c);
    if (refusal.reason.empty()) continue;

    out.buffers.resize(buffers);
    out.filters.resize(filters);
    out.tables.resize(tables);
    out.primitives.resize(primitives);
    refusal.node = index;
    out.cpu_nodes.push_back(std::move(refusal));
  }
  return out;
}

}  // namespace carina::npu
