#pragma once

#include <cstdint>
#include <optional>

#include "carina/reference/kernel.hpp"
#include "carina/reference/kernels/matrix.hpp"
#include "carina/reference/layout.hpp"

/// FULLY_CONNECTED and BATCH_MATMUL.
namespace carina::reference::detail {

template <class Value>
struct dense_layer {
  static constexpr void run(execution& e) {
    const shape& filter = e.in(1).shape;
    const matrix<Value> input{e.in(), filter[1]};
    const matrix<Value> weights{e.in(1), filter[1]};
    layer_output output{e, filter[0]};
    for (std::int64_t row = 0; row < e.in().shape.elements() / filter[1]; ++row) {
      for (int unit = 0; unit < filter[0]; ++unit) {
        output.append(unit, weights.dot(unit, input.row(row)));
      }
    }
  }
};

constexpr bool inspect_dense(inspection& c) {
  if (!c.has_rank(1, 2, 2) || !inspect_weights(c)) return false;
  const shape& input = c.in().shape;
  const shape& filter = c.in(1).shape;
  if (!c.require(input.elements() % filter[1] == 0, "weights of ", filter,
                 " do not fit an input of ", input)) {
    return false;
  }
  if (c.n.attributes.keep_dims && input.rank() > 0 && input.from_back(0) == filter[1]) {
    return c.yields_as_many_as(with(input, input.rank() - 1, filter[0]));
  }
  return c.yields_as_many_as({static_cast<int>(input.elements() / filter[1]), filter[0]});
}

constexpr kernel kernel_for(op::fully_connected /*type*/) {
  return {inspect_dense, run_layer<dense_layer>};
}

/// An operand of BATCH_MATMUL as a stack of matrices whose rows are multiplied together.
struct matmul_operand {
  shape batches{};
  int rows;
  int depth;
  int step;  ///< Between the elements of a row, as stored.

  constexpr matmul_operand(const shape& stored, bool transposed)
      : rows{stored.from_back(transposed ? 0 : 1)},
        depth{stored.from_back(transposed ? 1 : 0)},
        step{transposed ? rows : 1} {
    for (int axis = 0; axis + 2 < stored.rank(); ++axis) batches.push_back(stored[axis]);
  }
};

template <class Value>
struct batch_product {
  static constexpr void run(execution& e) {
    const matmul_operand a{e.in(0).shape, e.n.attributes.adjoint_lhs};
    const matmul_operand b{e.in(1).shape, !e.n.attributes.adjoint_rhs};
    const matrix<Value> lhs{e.in(0), a.depth, a.step};
    const matrix<Value> rhs{e.in(1), b.depth, b.step};
    const shape batches = matmul_operand{e.out().shape, false}.batches;
    vector<std::int64_t> rhs_batches;
    layout::broadcasting(b.batches, batches).for_each([&](std::int64_t, std::int64_t batch) {
      rhs_batches.push_back(batch);
    });

    layer_output output{e, 1};
    layout::broadcasting(a.batches, batches).for_each([&](std::int64_t index, std::int64_t batch) {
      for (int row = 0; row < a.rows; ++row) {
        for (int column = 0; column < b.rows; ++column) {
          const Value* const other = rhs.row(rhs_batches[index] * b.rows + column);
          output.append(0, lhs.template dot<std::int64_t>(batch * a.rows + row, other));
        }
      }
    });
  }
};

constexpr bool inspect_batch_product(inspection& c) {
  const bool real = is_real(c.in(0)) && is_real(c.in(1)) && is_real(c.out());
  const bool scaled = is_scaled(c.in(0)) && is_scaled(c.in(1)) && has_scaled_output(c);
  return c.supports_types(real || scaled) && c.yields_inferred() &&
         c.require(matmul_operand{c.in(0).shape, c.n.attributes.adjoint_lhs}.depth > 0,
                   "its rows are empty");
}

constexpr kernel kernel_for(op::batch_matmul /*type*/) {
  return {inspect_batch_product, run_layer<batch_product>};
}

}  // namespace carina::reference::detail
