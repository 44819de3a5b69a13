#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "carina/core/status.hpp"
#include "carina/graph/graph.hpp"
#include "carina/graph/operands.hpp"

// How large a model may be. docs/robustness.md states these to users.
namespace carina {

inline constexpr int max_subgraphs = 1'000;
/// In all subgraphs together.
inline constexpr int max_operators = 100'000;
inline constexpr int max_tensors = 500'000;
/// The inputs and outputs of one operator.
inline constexpr int max_operands = 16'384;
/// A tensor's size in bytes, and its number of elements, fit an `int`.
inline constexpr std::int64_t max_tensor_bytes = INT32_MAX;
/// A constant counts once for each operator that reads it, since each may encode it afresh.
inline constexpr std::int64_t max_constant_bytes = std::int64_t{4} << 30;
/// The largest stride, dilation, pooling window or block size.
inline constexpr int max_step = 1 << 15;

/// To run a model, as opposed to compiling it: all of its tensors, and the `steps_of` its
/// operators.
inline constexpr std::int64_t max_run_bytes = std::int64_t{16} << 30;
inline constexpr double max_run_steps = 1e12;

constexpr status check_limit(std::int64_t count, std::string_view what, std::int64_t limit) {
  if (count <= limit) return {};
  return fail("the model has ", count, ' ', what, "; the limit is ", limit);
}

/// A reader checks these before it makes room for them.
struct model_counts {
  std::int64_t subgraphs = 0;
  std::int64_t operators = 0;
  std::int64_t tensors = 0;

  constexpr status check() const {
    status outcome = check_limit(subgraphs, "subgraphs", max_subgraphs);
    if (outcome) outcome = check_limit(operators, "operators", max_operators);
    if (outcome) outcome = check_limit(tensors, "tensors", max_tensors);
    return outcome;
  }
};

/// About how many multiplications, comparisons or copies of an element it takes to run a node.
constexpr double steps_of(const graph& g, const node& n) {
  const auto elements = [&g](int index) {
    return index == none ? 0.0 : static_cast<double>(g.tensors[index].shape.elements());
  };
  double read = 0;
  double written = 0;
  for (const int input : n.inputs) read += elements(input);
  for (const int output : n.outputs) written += elements(output);
  const auto in = [&](int position) -> const shape& { return g.input_of(n, position).shape; };
  const auto rows = [](double count, const shape& s) {
    return count / std::max(s.from_back(0), 1);
  };

  double products = 0;
  if (has_filter(n)) {
    products = rows(written, g.output_of(n).shape) * elements(n.inputs[1]);
  } else if (n.is<op::average_pool_2d, op::max_pool_2d>()) {
    products = written * std::min(n.attributes.window.h, in(0).from_back(2)) *
               std::min(n.attributes.window.w, in(0).from_back(1));
  } else if (n.is<op::batch_matmul>()) {
    products = written * in(0).from_back(n.attributes.adjoint_lhs ? 1 : 0);
  } else if (n.is<op::svdf, op::unidirectional_sequence_lstm>()) {
    products = rows(elements(n.inputs[0]), in(0)) * (read - elements(n.inputs[0]));
  }
  return read + written + products;
}

/// A file of a few hundred bytes can describe years of work, so whatever runs a model asks first.
constexpr status check_runnable(const model& m) {
  std::int64_t size_bytes = 0;
  double steps = 0;
  for (const graph& g : m.graphs) {
    for (const tensor& t : g.tensors) size_bytes += t.size_bytes();
    for (const node& n : g.nodes) steps += steps_of(g, n);
  }
  status outcome = check_limit(size_bytes, "bytes of tensors to hold while it runs", max_run_bytes);
  if (!outcome) return outcome;
  const auto millions = [](double count) { return static_cast<std::int64_t>(count / 1e6); };
  return check_limit(millions(std::min(steps, 1e24)), "million steps of arithmetic to run",
                     millions(max_run_steps));
}

}  // namespace carina
