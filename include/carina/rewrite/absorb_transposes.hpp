#pragma once

#include <cstdint>
#include <utility>

#include "carina/core/status.hpp"
#include "carina/graph/graph.hpp"
#include "carina/pipeline/pipeline.hpp"
#include "carina/reference/layout.hpp"
#include "carina/rewrite/editor.hpp"
#include "carina/rewrite/permutation.hpp"
#include "carina/rewrite/properties.hpp"

namespace carina {

/// Folds a transposition into the layer that reads it: into the weights of a FULLY_CONNECTED, as
/// after PyTorch's flatten, or into the adjoint flags of a BATCH_MATMUL.
struct absorb_transposes {
  using needs = properties<shapes_settled, constants_folded, transposes_merged, no_dead_nodes>;
  using provides = properties<>;
  using invalidates = properties<no_dead_nodes>;

  static constexpr status run(graph& g) {
    if (!g.contains<op::transpose>()) return {};
    rewrite::editor edit{g};
    edit.sweep([&](node& n) {
      if (!n.is<op::fully_connected, op::batch_matmul>() || !rewrite::is_rewritable(g, n)) {
        return false;
      }
      if (n.is<op::fully_connected>()) {
        into_weights(edit, n);
      } else {
        into_adjoint(edit, n, 0, n.attributes.adjoint_lhs);
        into_adjoint(edit, n, 1, n.attributes.adjoint_rhs);
      }
      return false;
    });
    return {};
  }

 private:
  /// The transposition that serves this tensor alone, perhaps through a reshape; or null.
  static constexpr const node* private_transpose(rewrite::editor& edit, int tensor) {
    const int moved = edit.before_reshape(tensor);
    const node* const found = edit.producer<op::transpose>(moved);
    const bool suits = found != nullptr && rewrite::has_constant_parameters(edit.g, *found) &&
                       edit.has_one_use(tensor) && edit.has_one_use(moved);
    return suits ? found : nullptr;
  }

  static constexpr rewrite::element_order elements_of(const graph& g, const node& transpose) {
    return {g.input_of(transpose).shape, rewrite::order_of(g, transpose)};
  }

  static constexpr void into_adjoint(rewrite::editor& edit, node& n, int operand, bool& adjoint) {
    using namespace rewrite;
    const node* const transpose = private_transpose(edit, n.inputs[operand]);
    if (transpose == nullptr) return;
    const shape matrices = edit.g.input_of(n, operand).shape;
    shape swap = identity_order(matrices.rank());
    std::swap(swap[swap.rank() - 1], swap[swap.rank() - 2]);
    const auto undone = elements_of(edit.g, *transpose).then(matrices, swap);
    if (!undone || !undone->moves_nothing()) return;
    n.inputs[operand] =
        edit.reshaped(transpose->inputs[0], n.inputs[operand], permuted(matrices, swap));
    adjoint = !adjoint;
    n.source = none;
  }

  static constexpr void into_weights(rewrite::editor& edit, node& n) {
    using namespace rewrite;
    graph& g = edit.g;
    const node* const transpose = private_transpose(edit, n.inputs[0]);
    const tensor& weights = g.input_of(n, 1);
    if (transpose == nullptr || !weights.constant() || !edit.has_one_use(n.inputs[1])) return;

    // Values may move within a row, but not from one row to another.
    const element_order moves = elements_of(g, *transpose);
    const element_order::run* run = moves.runs().begin();
    const std::int64_t depth = weights.shape[1];
    const std::int64_t rows = g.input_of(n).shape.elements() / depth;
    reference::layout places;
    places.steps(weights.shape[0], depth);
    if (rows > 1) {
      if (run->size % rows != 0 || run->size / rows * run->stride != depth) return;
      places.steps(run->size / rows, run->stride);
      ++run;
    }
    for (; run != moves.runs().end(); ++run) places.steps(run->size, run->stride);

    byte_vector reordered(weights.size_bytes());
    places.scatter(weights, reordered);
    const int source = transpose->inputs[0];
    n.inputs[1] = add_constant_like(g, n.inputs[1], weights.shape, std::move(reordered));
    n.inputs[0] = edit.reshaped(source, n.inputs[0], g.input_of(n).shape);
  }
};

}  // namespace carina
