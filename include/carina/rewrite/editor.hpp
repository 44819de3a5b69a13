#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "carina/core/bytes.hpp"
#include "carina/core/vector.hpp"
#include "carina/graph/construction.hpp"
#include "carina/graph/graph.hpp"
#include "carina/reference/evaluate.hpp"

namespace carina::rewrite {

constexpr bool any_operand(const graph& g, const node& n, auto test) {
  const auto passes = [&](int index) { return index != none && test(g.tensors[index]); };
  return std::ranges::any_of(n.inputs, passes) || std::ranges::any_of(n.outputs, passes);
}

/// True when the node neither depends on nor changes any state. One that is kept on the CPU might,
/// since the application may have a kernel of its own for it.
constexpr bool is_pure(const graph& g, const node& n) {
  return n.info().family != family::stateful && !n.kept_on_cpu &&
         !any_operand(g, n, [](const tensor& t) { return t.variable; });
}

/// True for a pure node with something to compute, whose result the reference kernels define.
constexpr bool is_understood(const graph& g, const node& n) {
  return is_pure(g, n) && g.output_of(n).shape.elements() > 0 && reference::check(g, n);
}

/// True for the nodes that passes may restructure. Those on reals stay as the CPU would get them.
constexpr bool is_rewritable(const graph& g, const node& n) {
  return !any_operand(g, n, [](const tensor& t) { return t.type == element_type::float32; }) &&
         is_understood(g, n) && !g.output_of(n).quantisation.per_channel();
}

/// True for a RESCALE whose result depends on an element's channel as well as its value.
constexpr bool varies_by_channel(const node& n) {
  return n.is<op::rescale>() && n.factors.size() > 1;
}

/// True when every operand but the `data` is a constant, or is left out.
constexpr bool has_constant_parameters(const graph& g, const node& n, int data = 0) {
  for (int i = 0; i < n.inputs.count(); ++i) {
    if (i != data && n.has_input(i) && !g.input_of(n, i).constant()) return false;
  }
  return true;
}

/// Rebuilds a graph's list of nodes in one sweep. Nodes left without a use are for
/// `remove_dead_nodes`.
class editor {
 public:
  graph& g;

  constexpr explicit editor(graph& edited) : g{edited}, facts_(edited.tensors.size()) {
    for (const node& n : g.nodes) {
      for (const int input : n.inputs) {
        if (input != none) ++facts_[input].uses;
      }
    }
    for (const int output : g.outputs) {
      facts_[output].exported = true;
      ++facts_[output].uses;
    }
  }

  /// Offers each node in turn to `replace`, which returns true if it has dealt with the node.
  /// Otherwise the node is kept, with any changes made to it.
  constexpr void sweep(auto replace) {
    vector<node> pending = std::move(g.nodes);
    g.nodes.reserve(pending.size());
    for (node& n : pending) {
      for (int& input : n.inputs) {
        if (input != none) input = stand_in(input);
      }
      if (!replace(n)) emit(std::move(n));
    }
  }

  constexpr void emit(node n) {
    for (const int output : n.outputs) about(output).producer = g.nodes.count();
    g.nodes.push_back(std::move(n));
  }

  /// Gives `to` the bytes of `from`: by letting later nodes read `from`, or else by a RESHAPE.
  constexpr void forward(int from, int to) {
    const tensor& source = g.tensors[from];
    const tensor& target = g.tensors[to];
    if (exported(to) || source.shape != target.shape ||
        source.quantisation != target.quantisation) {
      emit(make_reshape(g, from, to));
    } else {
      about(to).stand_in = from;
      const int added = about(to).uses;
      about(from).uses += added;
    }
  }

  /// A tensor with the bytes of `from`, the quantisation of `like` and the given shape.
  constexpr int reshaped(int from, int like, shape dimensions) {
    const tensor& source = g.tensors[from];
    if (source.shape == dimensions && source.quantisation == g.tensors[like].quantisation)
      return from;
    const int to = add_like(g, like, dimensions);
    emit(make_reshape(g, from, to));
    return to;
  }

  /// Always a new tensor with the bytes of `from`.
  constexpr int reshaped(int from, quantisation meaning, shape dimensions) {
    const int to = add_like(g, from, dimensions);
    g.tensors[to].quantisation = std::move(meaning);
    emit(make_reshape(g, from, to));
    return to;
  }

  /// The tensor that is now read in place of this one.
  constexpr int stand_in(int tensor) {
    return about(tensor).stand_in == none ? tensor : about(tensor).stand_in;
  }
  constexpr bool exported(int tensor) { return about(tensor).exported; }
  constexpr bool has_one_use(int tensor) { return about(tensor).uses == 1; }

  /// The rewritable node of one of these types that writes the tensor, or null. The pointer lasts
  /// until the next node is emitted.
  template <operator_type... Ops>
  constexpr const node* producer(int tensor) {
    const int index = about(tensor).producer;
    const node* const found = index == none ? nullptr : &g.nodes[index];
    return found != nullptr && found->is<Ops...>() && is_rewritable(g, *found) ? found : nullptr;
  }

  /// The tensor that a reshape, if there is one, makes this one from.
  constexpr int before_reshape(int tensor) {
    const node* const reshape = producer<op::reshape, op::squeeze, op::expand_dims>(tensor);
    return reshape == nullptr ? tensor : reshape->inputs[0];
  }

 private:
  struct tensor_facts {
    int producer = none;
    int stand_in = none;
    int uses = 0;
    bool exported = false;
  };

  constexpr tensor_facts& about(int tensor) {
    if (tensor >= facts_.size()) facts_.resize(g.tensors.size());
    return facts_[tensor];
  }

  vector<tensor_facts> facts_;
};

}  // namespace carina::rewrite
