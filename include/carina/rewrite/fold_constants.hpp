#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "carina/core/status.hpp"
#include "carina/graph/graph.hpp"
#include "carina/pipeline/pipeline.hpp"
#include "carina/reference/evaluate.hpp"
#include "carina/rewrite/editor.hpp"
#include "carina/rewrite/properties.hpp"

namespace carina {

/// Computes the nodes that depend only on constants and shapes, and fails on a malformed node.
///
/// The two go together: exporters compute shapes at run time, so folding one node can reveal the
/// shape of the next.
struct fold_constants {
  using needs = properties<>;
  using provides = properties<shapes_settled, constants_folded>;
  using invalidates = properties<no_dead_nodes>;

  /// A fold may make this much more data than it reads, so that TILE and FILL do not swell the
  /// file.
  static constexpr std::int64_t max_growth_bytes = 1 << 16;

  static constexpr status run(graph& g) {
    // However long the chains of constants are, time and memory stay in proportion to the model.
    std::int64_t budget = 16 * max_growth_bytes;
    for (const tensor& t : g.tensors) budget += 4 * std::ssize(t.data);

    status outcome;
    rewrite::editor edit{g};
    edit.sweep([&](const node& n) {
      if (!outcome) return false;
      const reference::verdict sound = reference::settle_shapes(g, n);
      if (sound.malformed()) outcome = reference::failure_of(g, n, sound.why);
      return sound && rewrite::is_pure(g, n) && reference::can_evaluate(g, n) &&
             fold(edit, n, budget);
    });
    return outcome;
  }

 private:
  /// Work is charged to the budget of bytes at this rate.
  static constexpr double steps_per_byte = 256;

  static constexpr bool fold(rewrite::editor& edit, const node& n, std::int64_t& budget) {
    graph& g = edit.g;
    std::int64_t read = 0;
    std::int64_t written = 0;
    for (const int input : n.inputs) read += input == none ? 0 : std::ssize(g.tensors[input].data);
    for (const int output : n.outputs) {
      if (edit.exported(output)) return false;
      written += g.tensors[output].size_bytes();
    }
    if (n.info().family == family::reshape) {
      g.tensors[n.outputs[0]].data = g.input_of(n).data;
      return true;
    }
    const double cost = std::max(static_cast<double>(written), steps_of(g, n) / steps_per_byte);
    if (written > read + max_growth_bytes || cost > static_cast<double>(budget)) return false;
    budget -= static_cast<std::int64_t>(cost);
    result<reference::evaluation> done = reference::evaluate(g, n);
    if (!done) return false;
    for (int i = 0; i < n.outputs.count(); ++i) {
      g.tensors[n.outputs[i]].data = g.pool.keep(std::move(done->outputs[i]));
    }
    return true;
  }
};

}  // namespace carina
