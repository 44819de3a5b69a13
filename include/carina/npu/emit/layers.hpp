#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/npu/compiled_model.hpp"
#include "carina/npu/schedule/problem.hpp"

namespace carina::npu {

/// Records which operator each operation serves, since a command stream does not say.
constexpr void list_layers(const graph& g, const problem& p, const schedule& plan,
                           compiled_model& out) {
  vector<int> layer_of_node(g.nodes.size(), none);
  std::int64_t live_bytes = 0;
  for (int at = 0; at < plan.steps.count(); ++at) {
    live_bytes += plan.sram_growth[at];
    if (!p.on_npu(plan.steps[at])) continue;
    const int index = p.primitive_of(plan.steps[at]).node;
    int& layer = layer_of_node[index];
    if (layer == none) {
      const node& n = g.nodes[index];
      layer = out.layers.count();
      out.layers.push_back({n.name(), g.output_of(n).name});
    }
    out.layers[layer].sram_bytes = std::max(out.layers[layer].sram_bytes, live_bytes);
    out.layer_of_operation.push_back(layer);
  }
}

}  // namespace carina::npu
