#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "carina/core/status.hpp"
#include "carina/graph/graph.hpp"
#include "carina/pipeline/pipeline.hpp"
#include "carina/rewrite/editor.hpp"
#include "carina/rewrite/properties.hpp"

namespace carina {

/// Lets a node's readers use the result of an earlier node that computes the same.
struct remove_duplicate_nodes {
  using needs = properties<shapes_settled>;
  using provides = properties<>;
  using invalidates = properties<>;

  static constexpr status run(graph& g) {
    // A hash table of earlier nodes. Bounding the probes keeps time linear whatever the graph.
    constexpr int max_probes = 8;
    const std::uint32_t slots = 4 * static_cast<std::uint32_t>(g.nodes.size());
    vector<int> table(slots + max_probes, none);

    rewrite::editor edit{g};
    edit.sweep([&](const node& n) {
      if (!rewrite::is_rewritable(g, n)) return false;
      int* slot = table.data() + hash(g, n) % slots;
      for (const int* const last = slot + max_probes; slot != last && *slot != none; ++slot) {
        if (!same_work(g, g.nodes[*slot], n)) continue;
        for (int i = 0; i < n.outputs.count(); ++i) {
          edit.forward(g.nodes[*slot].outputs[i], n.outputs[i]);
        }
        return true;
      }
      *slot = g.nodes.count();
      return false;
    });
    return {};
  }

 private:
  static constexpr std::uint32_t hash(const graph& g, const node& n) {
    std::uint32_t state = 0;
    const auto mix = [&](auto word) {
      state = std::rotl((state ^ static_cast<std::uint32_t>(word)) * 0x9e3779b1U, 15);
    };
    mix(n.kind);
    mix(std::bit_cast<std::uint32_t>(g.output_of(n).scale()));
    for (const int input : n.inputs) {
      const bytes data = input == none ? bytes{} : g.tensors[input].data;
      if (data.empty()) mix(input);
      for (const char byte : data.first(std::min<std::size_t>(data.size(), 16))) mix(byte);
    }
    return state;
  }

  static constexpr bool same_form(const tensor& a, const tensor& b) {
    return a.type == b.type && a.shape == b.shape && a.quantisation == b.quantisation;
  }

  static constexpr bool same_work(const graph& g, const node& a, const node& b) {
    const auto same_input = [&](int x, int y) {
      if (x == y || x == none || y == none) return x == y;
      const tensor& first = g.tensors[x];
      const tensor& second = g.tensors[y];
      return first.constant() && same_form(first, second) &&
             std::ranges::equal(first.data, second.data);
    };
    const auto same_output = [&](int x, int y) { return same_form(g.tensors[x], g.tensors[y]); };
    return a.kind == b.kind && a.definition == b.definition && a.attributes == b.attributes &&
           a.factors == b.factors && std::ranges::equal(a.outputs, b.outputs, same_output) &&
           std::ranges::equal(a.inputs, b.inputs, same_input);
  }
};

}  // namespace carina
