#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "carina/core/status.hpp"
#include "carina/graph/graph.hpp"
#include "carina/graph/operands.hpp"
#include "carina/graph/shape_inference.hpp"
#include "carina/graph/validation.hpp"

namespace carina {

constexpr quantisation per_tensor(float scale, std::int32_t zero_point = 0) {
  return {.scales = {scale}, .zero_points = {zero_point}};
}

/// Symmetric quantisation with a scale for each index along `axis`.
constexpr quantisation per_channel(vector<float> scales, int axis = 0) {
  vector<std::int32_t> zero_points(scales.size());
  return {.scales = std::move(scales), .zero_points = std::move(zero_points), .axis = axis};
}

/// What to make of an operator's output. Whatever is left out follows from the inputs.
struct output_spec {
  carina::quantisation quantisation{};
  std::optional<element_type> type{};
  std::optional<carina::shape> shape{};
  std::string_view name{};
};

/// Makes a model from the operator types. Tensors are named by the indices that the methods return.
///
///     builder b;
///     const int x = b.input({.shape = {1, 8, 8, 4}, .quantisation = per_tensor(0.5F)});
///     b.output(b.apply<op::max_pool_2d>({x}, {.stride = {2, 2}, .window = {2, 2}}));
///     const result<model> pooling = b.finish();
///
/// The first mistake is kept for `finish` to report, so the calls between need no checks.
/// Names are borrowed.
class builder {
 public:
  /// A tensor with no role of its own, such as one of the intermediates of an LSTM.
  constexpr int add(tensor described) {
    if (const status sound = check_shape(described); !sound) note(fail("a tensor ", sound.why));
    return graph_.add(std::move(described));
  }

  constexpr int input(tensor described) {
    return graph_.inputs.push_back(add(std::move(described)));
  }

  /// A tensor that keeps its contents from one inference to the next.
  constexpr int variable(tensor described) {
    described.variable = true;
    return add(std::move(described));
  }

  /// A constant of an integer or boolean type.
  constexpr int constant(tensor described, const vector<std::int64_t>& values) {
    const element_type type = described.type;
    if (values.size() != described.shape.elements() || size_of(type) == 0) {
      note(fail("a constant of ", name_of(type), ' ', described.shape, " is given ", values.size(),
                " values"));
      return add(std::move(described));
    }
    byte_vector contents(described.size_bytes());
    for (int i = 0; i < values.count(); ++i) store_element(contents.data(), type, i, values[i]);
    described.data = graph_.pool.keep(std::move(contents));
    return add(std::move(described));
  }

  constexpr int floats(const shape& dimensions, const vector<float>& values) {
    vector<std::int64_t> bits;
    for (const float value : values) bits.push_back(std::bit_cast<std::int32_t>(value));
    return constant({.type = element_type::float32, .shape = dimensions}, bits);
  }

  /// An int32 constant, as operators take for axes, sizes and permutations.
  constexpr int integers(const shape& dimensions, const vector<std::int64_t>& values) {
    return constant({.type = element_type::int32, .shape = dimensions}, values);
  }
  constexpr int integers(const vector<std::int64_t>& values) {
    return integers({values.count()}, values);
  }
  constexpr int integer(std::int64_t value) { return integers({}, {value}); }

  /// Adds an operator with one output, which it returns. Inputs are in TFLite's order.
  template <operator_type Op>
  constexpr int apply(const vector<int>& inputs, const attributes& options = {},
                      const output_spec& out = {}) {
    return apply_many<Op>(1, inputs, options, out).front();
  }

  /// Adds an operator with any number of outputs.
  template <operator_type Op>
  constexpr vector<int> apply_many(int output_count, const vector<int>& inputs,
                                   const attributes& options = {}, const output_spec& out = {}) {
    node n{.kind = kind_of<Op>, .inputs = inputs, .attributes = options};
    return add_node(std::move(n), output_count, out);
  }

  /// Adds a node that is complete but for its outputs.
  constexpr vector<int> add_node(node n, int output_count = 1, const output_spec& out = {}) {
    n.outputs.resize(output_count, none);
    note(n, check_inputs(n));
    for (int index = 0; index < output_count; ++index) {
      tensor made;
      if (outcome_) made = output_tensor(n, index, out);
      n.outputs[index] = add(std::move(made));
    }
    return graph_.nodes.push_back(std::move(n)).outputs;
  }

  constexpr int reshape(int source, const shape& dimensions) {
    vector<std::int64_t> sizes;
    for (const int size : dimensions) sizes.push_back(size);
    return apply<op::reshape>({source, integers(sizes)}, {}, {.shape = dimensions});
  }

  constexpr void output(int index) { graph_.outputs.push_back(index); }

  /// A copy, since adding tensors moves them.
  constexpr tensor operator[](int index) const { return graph_.tensors[index]; }

  /// The model so far, or the first mistake in it.
  constexpr result<model> finish() const {
    if (!outcome_) return outcome_;
    model built;
    built.graphs.push_back(graph_);
    if (status valid = validate(built); !valid) return valid;
    return built;
  }

 private:
  constexpr void note(status outcome) {
    if (outcome_) outcome_ = std::move(outcome);
  }
  constexpr void note(const node& n, const status& outcome) {
    if (!outcome) note(fail("operator ", graph_.nodes.size(), " (", n.name(), ") ", outcome.why));
  }

  constexpr status check_inputs(const node& n) const {
    const auto exists = [&](int index) { return index >= none && index < graph_.tensors.size(); };
    if (!std::ranges::all_of(n.inputs, exists)) return fail("names a tensor that does not exist");
    if (status sound = detail::check_arity(n); !sound) return sound;
    return detail::check_attributes(n, 1);
  }

  constexpr tensor output_tensor(const node& n, int index, const output_spec& out) {
    const int data = data_operand(n);
    tensor source;
    if (n.has_input(data)) source = graph_.input_of(n, data);
    tensor made{.name = out.name, .type = out.type.value_or(output_type(n, source.type))};
    if (out.quantisation.present()) {
      made.quantisation = out.quantisation;
    } else if (made.type == source.type) {
      made.quantisation = source.quantisation;
    }
    result<inferred_shape> inferred = out.shape;
    if (!out.shape) inferred = infer_shape(graph_, n, index);
    note(n, inferred.error());
    if (!*inferred) note(n, fail("needs to be given the shape of its output"));
    made.shape = inferred->value_or(shape{});
    return made;
  }

  static constexpr element_type output_type(const node& n, element_type input) {
    if (n.is<op::equal, op::not_equal, op::less, op::less_equal, op::greater,
             op::greater_equal>()) {
      return element_type::boolean;
    }
    if (n.is<op::arg_max, op::arg_min, op::shape, op::plain_mul, op::table>())
      return element_type::int32;
    if (n.is<op::dequantize>()) return element_type::float32;
    if (n.is<op::var_handle>()) return element_type::resource;
    return n.is<op::quantize>() && input == element_type::float32 ? element_type::int8 : input;
  }

  graph graph_;
  status outcome_;
};

}  // namespace carina
