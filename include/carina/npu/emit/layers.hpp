#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/npu/compiled_model.hpp"
#include "carina/npu/schedule/problem.hpp"

namespace carina::npu {

/// Records which operator each operation serves and what it writes, since a command stream does not
/// say.
constexpr void list_layers(const graph& g, const problem& p, const schedule& plan,
                           compiled_model& out) {
  for (int index = 0; index < p.flow.storages.count(); ++index) {
    const storage& s = p.flow.storages[index];
    const placement& place = plan.placements[index];
    npu_buffer& added = out.buffers.push_back({.offset = place.offset,
                                               .row_bytes = s.row_bytes_in(place.layout),
                                               .ring_rows = place.ring_rows});
    if (s.tensor == none) continue;
    added.name = g.tensors[s.tensor].name;
    added.shape = g.tensors[s.tensor].shape;
  }
  vector<int> layer_of_node(g.nodes.size(), none);
  std::int64_t live_bytes = 0;
  for (int at = 0; at < plan.steps.count(); ++at) {
    live_bytes += plan.sram_growth[at];
    if (!p.on_npu(plan.steps[at])) continue;
    const primitive& work = p.primitive_of(plan.steps[at]);
    int& layer = layer_of_node[work.node];
    if (layer == none) {
      const node& n = g.nodes[work.node];
      layer = out.layers.count();
      out.layers.push_back({n.name(), g.output_of(n).name, 0, g.output_of(n).shape, n.source});
    }
    out.layers[layer].sram_bytes = std::max(out.layers[layer].sram_bytes, live_bytes);
    out.operations.push_back({layer, p.flow.storage_of[work.ofm.buffer], live_bytes});
  }
}

}  // namespace carina::npu
