#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>

#include "carina/core/status.hpp"
#include "carina/graph/graph.hpp"
#include "carina/graph/limits.hpp"
#include "carina/graph/operands.hpp"
#include "carina/graph/shape_inference.hpp"

namespace carina {

/// Names a tensor in a message.
struct tensor_label {
  const graph& owner;
  int index;

  constexpr void describe(text& out) const {
    out.append("tensor ", index);
    if (!owner.tensors[index].name.empty()) out.append(" '", owner.tensors[index].name, '\'');
  }
};

/// Names a node in a message.
struct node_label {
  const graph& owner;
  int index;

  constexpr void describe(text& out) const {
    out.append("operator ", index, " (", owner.nodes[index].name(), ')');
  }
};

/// Says where a failure happened, unless that is the main graph.
constexpr status in_subgraph(int index, const status& failure) {
  if (index == 0) return failure;
  return fail("subgraph ", index, ": ", failure.why);
}

/// After this check, a tensor's sizes can be computed without overflow.
constexpr status check_shape(const tensor& t) {
  std::int64_t size = std::max(size_of(t.type), 1);
  for (const int dimension : t.shape) {
    if (dimension < 0) return fail("has a negative dimension in its shape, ", t.shape);
    size *= std::max(dimension, 1);
    if (size > max_tensor_bytes) {
      return fail("has the shape ", t.shape, ", beyond the limit of ", max_tensor_bytes, " bytes");
    }
  }
  return {};
}

namespace detail {

/// Judged by the bits, since constant evaluation may refuse to compute with a NaN.
constexpr bool is_finite(float value) {
  return (std::bit_cast<std::uint32_t>(value) >> 23 & 0xFF) != 0xFF;
}

constexpr status check_quantisation(const tensor& t) {
  const quantisation& q = t.quantisation;
  if (!q.present()) return {};
  for (const float scale : q.scales) {
    if (!is_finite(scale) || scale < 0) return fail("has a negative or non-finite scale");
  }
  if (q.zero_points.size() > 1 && q.zero_points.size() != q.scales.size()) {
    return fail("has ", q.scales.size(), " scales but ", q.zero_points.size(), " zero points");
  }
  if (q.per_channel() &&
      (q.axis < 0 || q.axis >= t.shape.rank() || t.shape[q.axis] != q.scales.size())) {
    return fail("has ", q.scales.size(), " scales along axis ", q.axis, " of the shape ", t.shape);
  }
  if (!is_narrow_integer(t.type)) return {};
  // Converters do give a scale of zero to constants, and to channels, that hold only zeros.
  if (!t.constant() && q.scale() == 0) return fail("has a scale of zero");
  const value_range range = range_of(t.type);
  for (const std::int32_t point : q.zero_points) {
    if (range.contains(point)) continue;
    return fail("has the zero point ", point, ", outside the range of ", name_of(t.type));
  }
  return {};
}

constexpr status check_storage(const tensor& t) {
  if (status sound = check_shape(t); !sound) return sound;
  if (t.arena_offset < none) return fail("has the arena offset ", t.arena_offset);
  if (t.constant() && !t.opaque && std::ssize(t.data) < t.size_bytes()) {
    return fail("has ", t.data.size(), " bytes of data, but ", name_of(t.type), ' ', t.shape,
                " needs ", t.size_bytes());
  }
  return {};
}

constexpr status check_attributes(const node& n, int graph_count) {
  const attributes& a = n.attributes;
  const auto in_range = [](size_2d size) {
    return size.h >= 1 && size.w >= 1 && size.h <= max_step && size.w <= max_step;
  };
  const auto out_of_range = [](std::string_view what, auto value) {
    return fail("has the ", what, ' ', value, "; the range is 1 to ", max_step);
  };
  if (!in_range(a.stride)) return out_of_range("stride", a.stride);
  if (!in_range(a.dilation)) return out_of_range("dilation", a.dilation);
  if (!in_range(a.window)) return out_of_range("window", a.window);
  if (n.is<op::depth_to_space, op::space_to_depth>() && !in_range({a.block_size, 1})) {
    return out_of_range("block size", a.block_size);
  }
  if (n.is<op::svdf>() && !in_range({a.rank, 1})) return out_of_range("rank", a.rank);
  if (a.activation > activation::sign_bit) return fail("has an unknown activation");
  if (a.padding > padding::valid || a.mirror_mode > mirror_mode::symmetric) {
    return fail("has an unknown kind of padding");
  }
  for (const float value : {a.alpha, a.beta, a.cell_clip, a.projection_clip}) {
    if (!is_finite(value)) return fail("has an option that is not a finite number");
  }
  if (n.is<op::call_once>() && (a.subgraph < 1 || a.subgraph >= graph_count)) {
    return fail("calls subgraph ", a.subgraph, ", which is the main one or does not exist");
  }
  return {};
}

constexpr bool may_omit_input(const node& n, int index) {
  if (n.is<op::unidirectional_sequence_lstm>()) return index > 0 && index != 18 && index != 19;
  if (n.is<op::svdf>()) return index == 3;
  if (n.is<op::concatenation, op::pack, op::ethos_u>()) return false;
  return index >= n.info().min_inputs;
}

constexpr status check_arity(const node& n) {
  const operator_info& info = n.info();
  if (n.inputs.size() < info.min_inputs || n.inputs.size() > info.max_inputs) {
    const bool few = n.inputs.size() < info.min_inputs;
    return fail("has ", n.inputs.size(), " inputs, but takes at ", few ? "least " : "most ",
                few ? info.min_inputs : info.max_inputs);
  }
  if (const auto count = n.inputs.size() + n.outputs.size();
      count > max_operands && !n.is<op::ethos_u>()) {
    return fail("has ", count, " inputs and outputs; the limit is ", max_operands);
  }
  for (int index = 0; index < n.inputs.count(); ++index) {
    if (n.inputs[index] == none && !may_omit_input(n, index)) return fail("lacks input ", index);
  }
  if (n.is_unknown() || n.is<op::ethos_u>()) return {};
  const int expected = n.is<op::call_once, op::assign_variable>() ? 0 : 1;
  const bool several = n.is<op::split, op::split_v, op::unpack>() && !n.outputs.empty();
  if (several || n.outputs.size() == expected) return {};
  return fail("has ", n.outputs.size(), " outputs instead of ", expected);
}

/// Some converters leave out, or add, leading dimensions of 1.
constexpr bool agrees(const node& n, const shape& declared, const shape& inferred) {
  if (declared == inferred) return true;
  if (n.is<op::fully_connected>()) {
    return declared.elements() == inferred.elements() &&
           declared.from_back(0) == inferred.from_back(0);
  }
  const bool lenient = n.info().family == family::pointwise || inferred.rank() <= 1;
  return lenient && declared.extended(shape::max_rank) == inferred.extended(shape::max_rank);
}

constexpr status check_types(const graph& g, const node& n) {
  const family kind = n.info().family;
  if (kind != family::reshape && kind != family::movement) return {};
  const element_type moved = g.input_of(n, data_operand(n)).type;
  const auto all_moved = [&](const vector<int>& operands) {
    return std::ranges::all_of(operands, [&](int index) { return g.tensors[index].type == moved; });
  };
  if (all_moved(n.outputs) && (!n.is<op::concatenation, op::pack>() || all_moved(n.inputs)))
    return {};
  return fail("mixes ", name_of(moved), " with another type");
}

/// Walks a graph in order, tracking which tensors hold a value.
class graph_checker {
 public:
  constexpr graph_checker(const graph& g, int graph_count)
      : g_{g},
        graph_count_{graph_count},
        defined_(g.tensors.size()),
        checked_(g.tensors.size()),
        scratch_(g.tensors.size()) {}

  constexpr status run() {
    for (int index = 0; index < g_.tensors.count(); ++index) {
      const tensor& t = g_.tensors[index];
      if (const status sound = check_storage(t); !sound) return about(index, sound);
      defined_[index] = t.constant() || t.variable || t.shape.elements() == 0;
    }
    for (const int input : g_.inputs) {
      if (const status sound = use(input); !sound) return fail("the list of inputs ", sound.why);
      if (g_.tensors[input].constant()) {
        return fail("the list of inputs names ", tensor_label{g_, input}, ", which is a constant");
      }
      defined_[input] = true;
    }
    for (int index = 0; index < g_.nodes.count(); ++index) {
      if (const status sound = check(g_.nodes[index]); !sound) {
        return fail(node_label{g_, index}, ' ', sound.why);
      }
    }
    for (const int output : g_.outputs) {
      if (const status sound = read(output); !sound) return fail("the list of outputs ", sound.why);
    }
    return {};
  }

 private:
  constexpr status check(const node& n) {
    if (status sound = check_arity(n); !sound) return sound;
    if (status sound = check_attributes(n, graph_count_); !sound) return sound;
    // These may be handed scratch memory that nothing writes.
    const bool takes_scratch = n.is_unknown() || n.is<op::ethos_u>();
    for (const int input : n.inputs) {
      if (input == none) continue;
      if (status sound = use(input); !sound) return sound;
      if (takes_scratch && !defined_[input]) scratch_[input] = true;
      if (takes_scratch) continue;
      if (status sound = read(input); !sound) return sound;
    }
    for (const int intermediate : n.intermediates) {
      if (status sound = exists(intermediate); !sound) return sound;
    }
    for (const int output : n.outputs) {
      if (status sound = write(output); !sound) return sound;
    }
    return {};
  }

  constexpr status exists(int index) const {
    if (index >= 0 && index < g_.tensors.size()) return {};
    return fail("names tensor ", index, ", but there are ", g_.tensors.size(), " tensors");
  }

  /// Quantisation is checked only where it is used: converters leave nonsense on unused tensors.
  constexpr status use(int index) {
    if (status sound = exists(index); !sound) return sound;
    if (checked_[index] || g_.tensors[index].opaque) return {};
    checked_[index] = true;
    status sound = check_quantisation(g_.tensors[index]);
    if (sound) return sound;
    return fail("names ", tensor_label{g_, index}, ", which ", sound.why);
  }

  constexpr status read(int index) {
    if (status sound = use(index); !sound || defined_[index]) return sound;
    return fail("needs ", tensor_label{g_, index},
                ", which has no data and which no earlier operator writes");
  }

  constexpr status write(int index) {
    if (status sound = use(index); !sound) return sound;
    const tensor& t = g_.tensors[index];
    if (defined_[index] && !t.variable && t.shape.elements() > 0) {
      return fail("writes ", tensor_label{g_, index}, ", which already has a value");
    }
    if (scratch_[index]) {
      return fail("writes ", tensor_label{g_, index}, ", which it or an earlier operator needs");
    }
    defined_[index] = true;
    return {};
  }

  constexpr status about(int index, const status& failure) const {
    return fail(tensor_label{g_, index}, ' ', failure.why);
  }

  const graph& g_;
  int graph_count_;
  vector<bool> defined_;
  vector<bool> checked_;
  vector<bool> scratch_;
};

/// For a graph whose structure is valid. Of an NPU run only the commands count, as runs share the
/// rest.
constexpr std::int64_t constant_bytes_of(const graph& g) {
  std::int64_t held = 0;
  for (const tensor& t : g.tensors) held += std::ssize(t.data);
  std::int64_t read = 0;
  for (const node& n : g.nodes) {
    for (const int input : std::span{n.inputs}.first(n.is<op::ethos_u>() ? 1 : n.inputs.size())) {
      if (input != none) read += std::ssize(g.tensors[input].data);
    }
  }
  return std::max(held, read);
}

}  // namespace detail

/// Checks that indices are in range, operators have their operands and come in order, constants are
/// whole, and sizes, scales and options make sense.
constexpr status validate_structure(const model& m) {
  if (m.graphs.empty()) return fail("the model has no subgraphs");
  model_counts counts{m.graphs.size()};
  for (const graph& g : m.graphs) {
    counts.operators += g.nodes.size();
    counts.tensors += g.tensors.size();
  }
  if (status within = counts.check(); !within) return within;
  std::int64_t constant_bytes = 0;
  for (int index = 0; index < m.graphs.count(); ++index) {
    const status sound = detail::graph_checker{m.graphs[index], m.graphs.count()}.run();
    if (!sound) return in_subgraph(index, sound);
    constant_bytes += detail::constant_bytes_of(m.graphs[index]);
  }
  return check_limit(constant_bytes, "bytes of constants, counting each use", max_constant_bytes);
}

/// Checks that a node's operands fit together, in a graph whose structure is valid.
constexpr status check_operands(const graph& g, const node& n) {
  const auto opaque = [&](int index) { return index != none && g.tensors[index].opaque; };
  if (std::ranges::any_of(n.inputs, opaque) || std::ranges::any_of(n.outputs, opaque)) return {};
  if (status sound = detail::check_types(g, n); !sound) return sound;
  if (n.info().family == family::reshape &&
      g.input_of(n).shape.elements() != g.output_of(n).shape.elements()) {
    return fail("cannot turn ", g.input_of(n).shape, " into ", g.output_of(n).shape);
  }
  for (int output = 0; output < n.outputs.count(); ++output) {
    const result<inferred_shape> inferred = infer_shape(g, n, output);
    if (!inferred) return inferred.error();
    const inferred_shape& expected = *inferred;
    const shape& declared = g.output_of(n, output).shape;
    if (expected && !detail::agrees(n, declared, *expected)) {
      return fail("has an output of ", declared, ", but its inputs give ", *expected);
    }
  }
  return {};
}

/// Converters write 1 for a size that they could not work out, and no axes for an unknown rank.
constexpr bool stands_for(const shape& declared, const shape& actual) {
  const auto is_one = [](int size) { return size == 1; };
  bool matches = declared.rank() == actual.rank();
  for (int axis = 0; axis < declared.rank(); ++axis) {
    matches = matches && (declared[axis] == 1 || declared[axis] == actual[axis]);
  }
  return matches || declared.rank() == 0 ||
         (std::ranges::all_of(declared, is_one) && std::ranges::all_of(actual, is_one));
}

/// True when a node's output may be wrong only in sizes that the converter left open.
constexpr bool has_open_shape(const graph& g, const node& n) {
  if (n.outputs.empty() || !detail::check_types(g, n)) return false;
  const shape& declared = g.output_of(n).shape;
  if (n.info().family == family::reshape) {
    return (declared.rank() == 0 || std::ranges::count(declared, 1) > 0) &&
           declared.elements() > 0 && g.input_of(n).shape.elements() % declared.elements() == 0;
  }
  const result<inferred_shape> inferred = infer_shape(g, n);
  return inferred && *inferred && stands_for(declared, **inferred);
}

/// Stops at the first open shape. `reference::settle_shapes` checks the rest as it fills them in.
constexpr status validate_operands(const graph& g) {
  for (int index = 0; index < g.nodes.count(); ++index) {
    const status sound = check_operands(g, g.nodes[index]);
    if (sound) continue;
    return has_open_shape(g, g.nodes[index]) ? status{}
                                             : fail(node_label{g, index}, ' ', sound.why);
  }
  return {};
}

/// Checks everything that the passes take for granted. Only the main graph is compiled, so the
/// others may keep shapes that are settled while they run.
constexpr status validate(const model& m) {
  if (status sound = validate_structure(m); !sound) return sound;
  return validate_operands(m.main());
}

}  // namespace carina
