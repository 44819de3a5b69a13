#pragma once

#include <string_view>
#include <utility>

#include "carina/core/bytes.hpp"
#include "carina/core/fixed_point.hpp"
#include "carina/core/vector.hpp"
#include "carina/graph/attributes.hpp"
#include "carina/graph/operator_definition.hpp"
#include "carina/graph/operators.hpp"
#include "carina/graph/tensor.hpp"

namespace carina {

/// One use of an operator. Operands are tensor indices, in TFLite's order; omitted ones are `none`.
struct node {
  int kind = kind_of<op::foreign>;
  vector<int> inputs{};
  vector<int> outputs{};
  carina::attributes attributes{};
  vector<int> intermediates{};      ///< Carry only quantisation, for the steps inside an LSTM.
  std::string_view foreign_name{};  ///< What the source file calls an `op::foreign`.
  /// Its index in the file that it was read from, whose options the writer then copies.
  /// A pass that changes `kind` or `attributes` resets it to `none`.
  int source = none;
  bool kept_on_cpu = false;  ///< At the user's wish. No pass changes or removes such a node.

  /// With `attributes.stated`: one, or one for each channel. ADD and SUB have their operands' and
  /// then their result's, PRELU those of its two branches, and SOFTMAX its 256 exponentials.
  vector<quantised_multiplier> factors{};
  const operator_definition* definition = nullptr;  ///< Gives an `op::foreign` a meaning.

  template <operator_type... Ops>
  constexpr bool is() const {
    return ((kind == kind_of<Ops>) || ...);
  }
  constexpr quantised_multiplier factor(int channel = 0) const {
    return factors[factors.size() > 1 ? channel : 0];
  }
  /// True for an operator of which nothing is known but its name.
  constexpr bool is_unknown() const { return is<op::foreign>() && definition == nullptr; }
  constexpr const operator_info& info() const {
    return definition != nullptr ? definition->info : operator_table[kind];
  }
  constexpr std::string_view name() const { return is_unknown() ? foreign_name : info().name; }
  constexpr bool has_input(int index) const {
    return index < inputs.size() && inputs[index] != none;
  }
};

/// A network. Nodes are in an order in which they can run.
///
/// Names and constants are borrowed from the model file or kept in `pool`.
struct graph {
  vector<tensor> tensors{};
  vector<node> nodes{};
  vector<int> inputs{};
  vector<int> outputs{};
  byte_pool pool{};
  bool cpu_fallback = true;  ///< False when its runtime has no kernels, as with TOSA.

  constexpr int add(tensor added) {
    tensors.push_back(std::move(added));
    return tensors.count() - 1;
  }
  constexpr const tensor& input_of(const node& n, int index = 0) const {
    return tensors[n.inputs[index]];
  }
  constexpr const tensor& output_of(const node& n, int index = 0) const {
    return tensors[n.outputs[index]];
  }
  template <operator_type... Ops>
  constexpr bool contains() const {
    for (const node& n : nodes) {
      if (n.is<Ops...>()) return true;
    }
    return false;
  }
};

/// All the graphs of a model. The first is the one that runs; operators may call the others.
struct model {
  vector<graph> graphs{};
  bytes source{};  ///< The file that it was read from, if any, which must outlive it.

  constexpr graph& main() { return graphs.front(); }
  constexpr const graph& main() const { return graphs.front(); }
};

}  // namespace carina
