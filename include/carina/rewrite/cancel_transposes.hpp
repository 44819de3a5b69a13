#pragma once

#include <cstdint>
#include <utility>

#include "carina/core/status.hpp"
#include "carina/graph/connections.hpp"
#include "carina/graph/graph.hpp"
#include "carina/pipeline/pipeline.hpp"
#include "carina/rewrite/editor.hpp"
#include "carina/rewrite/permutation.hpp"
#include "carina/rewrite/properties.hpp"
#include "carina/rewrite/reorder_axes.hpp"

namespace carina {
namespace rewrite {

/// Groups the nodes that can work in any order of axes into connected regions, and gives each
/// region the order that leaves the fewest bytes to transpose at its border.
class region_orders {
 public:
  constexpr explicit region_orders(const graph& g)
      : g_{g},
        links_{g},
        flexible_(g.nodes.size()),
        parent_(g.tensors.size(), none),
        regions_(g.tensors.size()) {
    for (int index = 0; index < g.nodes.count(); ++index) {
      flexible_[index] = can_reorder_axes(g, g.nodes[index]);
      if (flexible_[index]) join(g.nodes[index]);
    }
    for (int tensor = 0; tensor < g.tensors.count(); ++tensor) {
      if (parent_[tensor] != none) note_border(tensor);
    }
    for (int index = 0; index < g.nodes.count(); ++index) {
      const node& n = g.nodes[index];
      if (flexible_[index] && drops_axes(n)) {
        region_of(n.inputs[0])
            .fixed.push_back({.type = g.output_of(n).type, .shape = full_shape(g, n, 0)});
      }
    }
    for (region& r : regions_) choose(r);
  }

  /// The new order for a node, which has no axes if the node stays as it is.
  constexpr shape order_for(int index) {
    if (!flexible_[index]) return {};
    const node& n = g_.nodes[index];
    const shape& order = region_of(drops_axes(n) ? n.inputs[0] : n.outputs[0]).order;
    return order == identity_order(order.rank()) ? shape{} : order;
  }

 private:
  /// Borders seldom suggest more than two orders, and a limit keeps time linear.
  static constexpr int max_candidates = 6;

  struct region {
    shape order{};
    vector<tensor> fixed{};    ///< What the outside reads or writes in the original order.
    vector<int> transposes{};  ///< The nodes at the border whose order can change.
  };

  constexpr bool drops_axes(const node& n) const {
    return full_shape(g_, n, 0) != g_.output_of(n).shape;
  }
  constexpr bool is_transpose(int index) const {
    const node& n = g_.nodes[index];
    return n.is<op::transpose>() && has_constant_parameters(g_, n) && is_rewritable(g_, n);
  }
  /// True when the tensor only becomes one row of a FULLY_CONNECTED, whose weights take any order.
  constexpr bool is_absorbed(int tensor) const {
    int reader = links_.sole_reader(tensor);
    if (reader != none && g_.nodes[reader].info().family == family::reshape) {
      reader = links_.sole_reader(g_.nodes[reader].outputs[0]);
    }
    if (reader == none || !g_.nodes[reader].is<op::fully_connected>()) return false;
    const node& layer = g_.nodes[reader];
    return has_constant_parameters(g_, layer) && is_rewritable(g_, layer) &&
           links_.sole_reader(layer.inputs[1]) != none &&
           g_.input_of(layer, 1).shape[1] == g_.tensors[tensor].shape.elements();
  }
  constexpr bool written_inside(int tensor) const {
    const int writer = links_.producer[tensor];
    return writer != none && flexible_[writer] && !drops_axes(g_.nodes[writer]);
  }

  constexpr int root_of(int tensor) {
    if (parent_[tensor] == none) parent_[tensor] = tensor;
    while (parent_[tensor] != tensor) tensor = parent_[tensor] = parent_[parent_[tensor]];
    return tensor;
  }
  constexpr region& region_of(int tensor) { return regions_[root_of(tensor)]; }

  constexpr void join(const node& n) {
    const int root = root_of(drops_axes(n) ? n.inputs[0] : n.outputs[0]);
    if (drops_axes(n)) return;
    for (int i = 0; i < n.inputs.count(); ++i) {
      if (is_data(n, i) && !g_.input_of(n, i).constant()) parent_[root_of(n.inputs[i])] = root;
    }
    for (const int output : n.outputs) parent_[root_of(output)] = root;
  }

  constexpr void note_border(int index) {
    const tensor& t = g_.tensors[index];
    region& r = region_of(index);
    r.order = identity_order(t.shape.rank());
    const int writer = links_.producer[index];
    bool fixed = links_.exported[index];
    if (written_inside(index)) {
      if (is_absorbed(index)) return;
      for (const int reader : links_.readers[index]) {
        if (is_transpose(reader)) r.transposes.push_back(reader);
        fixed = fixed || !(flexible_[reader] || is_transpose(reader));
      }
    } else if (writer != none && is_transpose(writer)) {
      r.transposes.push_back(writer);
      // With a reader outside, the original transposition stays, and any other is an extra one.
      for (const int reader : links_.readers[index]) fixed = fixed || !flexible_[reader];
    } else {
      fixed = true;
    }
    if (fixed) r.fixed.push_back({.type = t.type, .shape = t.shape});
  }

  /// The order in which a transposition's input will be stored, and that wanted of its output.
  constexpr shape order_before(const node& n) {
    return written_inside(n.inputs[0]) ? region_of(n.inputs[0]).order
                                       : identity_order(g_.input_of(n).shape.rank());
  }
  constexpr shape order_after(const node& n) {
    return parent_[n.outputs[0]] != none ? region_of(n.outputs[0]).order
                                         : identity_order(g_.input_of(n).shape.rank());
  }

  constexpr std::int64_t bytes_moved(const region& r) {
    std::int64_t total = 0;
    for (const tensor& t : r.fixed) {
      if (!element_order{t.shape, r.order}.moves_nothing()) total += t.size_bytes();
    }
    for (const int index : r.transposes) {
      const node& n = g_.nodes[index];
      const shape stored = order_before(n);
      const shape order = permuted(permuted(inverse(stored), order_of(g_, n)), order_after(n));
      if (!element_order{permuted(g_.input_of(n).shape, stored), order}.moves_nothing()) {
        total += g_.input_of(n).size_bytes();
      }
    }
    return total;
  }

  constexpr void choose(region& r) {
    vector<shape> candidates;
    for (const int index : r.transposes) {
      const node& n = g_.nodes[index];
      const bool leaving = written_inside(n.inputs[0]) && &region_of(n.inputs[0]) == &r;
      const shape cancelling = leaving ? permuted(order_of(g_, n), order_after(n))
                                       : permuted(inverse(order_of(g_, n)), order_before(n));
      if (candidates.size() < max_candidates && !candidates.contains(cancelling)) {
        candidates.push_back(cancelling);
      }
    }
    for (const shape& candidate : candidates) {
      const std::int64_t so_far = bytes_moved(r);
      const shape best = std::exchange(r.order, candidate);
      if (bytes_moved(r) >= so_far) r.order = best;
    }
  }

  const graph& g_;
  connections links_;
  vector<bool> flexible_;
  vector<int> parent_;  ///< A union-find forest of the tensors in regions.
  vector<region> regions_;
};

}  // namespace rewrite

/// Undoes the NCHW and NHWC transpositions that exporters wrap around each convolution.
///
/// It changes the order of axes in which the nodes between them work, and transposes whatever
/// enters or leaves those nodes. `merge_transposes` then cancels these against the originals.
struct cancel_transposes {
  using needs = properties<shapes_settled, constants_folded, transposes_merged, no_dead_nodes>;
  using provides = properties<>;
  using invalidates = properties<constants_folded, transposes_merged, no_dead_nodes>;

  static constexpr status run(graph& g) {
    if (!g.contains<op::transpose>()) return {};
    vector<shape> orders;
    rewrite::region_orders regions{g};
    for (int index = 0; index < g.nodes.count(); ++index)
      orders.push_back(regions.order_for(index));

    vector<int> reordered(g.tensors.size(), none);
    int index = 0;
    rewrite::editor edit{g};
    edit.sweep([&](const node& n) {
      const shape& order = orders[index++];
      if (order.rank() > 0) emit_reordered(edit, n, order, reordered);
      return order.rank() > 0;
    });
    return {};
  }

 private:
  static constexpr int transposed_input(rewrite::editor& edit, int input, const shape& order) {
    using namespace rewrite;
    const shape full = edit.g.tensors[input].shape.extended(order.rank());
    const int moved = add_like(edit.g, input, permuted(full, order));
    edit.emit(make_transpose(edit.g, edit.reshaped(input, input, full), order, moved));
    return moved;
  }

  /// `reordered` holds each tensor's twin in the order of its region.
  static constexpr void emit_reordered(rewrite::editor& edit, const node& original,
                                       const shape& order, vector<int>& reordered) {
    using namespace rewrite;
    graph& g = edit.g;
    node n = original;
    for (int i = 0; i < n.inputs.count(); ++i) {
      int& input = n.inputs[i];
      if (!is_data(n, i)) continue;
      if (g.tensors[input].constant()) {
        input = transposed_input(edit, input, order);
        continue;
      }
      if (reordered[input] == none) reordered[input] = transposed_input(edit, input, order);
      input = reordered[input];
    }
    for (int i = 0; i < n.outputs.count(); ++i) {
      n.outputs[i] = add_like(g, n.outputs[i], permuted(full_shape(g, original, i), order));
    }
    reorder_axes(g, n, order);
    edit.emit(n);

    for (int i = 0; i < n.outputs.count(); ++i) {
      const int output = original.outputs[i];
      const shape full = full_shape(g, original, i);
      const int restored = full == g.tensors[output].shape ? output : add_like(g, output, full);
      edit.emit(make_transpose(g, n.outputs[i], inverse(order), restored));
      if (restored == output) {
        reordered[output] = n.outputs[i];
      } else {
        edit.emit(make_reshape(g, restored, output));
      }
    }
  }
};

}  // namespace carina
