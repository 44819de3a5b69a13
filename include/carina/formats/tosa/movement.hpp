#pragma once

#include "carina/formats/tosa/translation.hpp"

/// Constants, and operators that only move values.
namespace carina::tosa {

constexpr void constant(translation& t) {
  t.require(t.out().constant() || t.out().shape.elements() == 0, "it has no data");
}

/// A reshaped constant is one too, as operators need it to be for their parameters.
constexpr void reshape(translation& t) {
  if (!t.yields(t.in().type) ||
      !t.require(t.in().shape.elements() == t.out().shape.elements(), "it cannot turn ",
                 t.in().shape, " into ", t.out().shape)) {
    return;
  }
  if (t.in().constant() && !t.is_exported(t.output())) {
    t.g.tensors[t.output()].data = t.in().data;
  } else {
    t.g.nodes.push_back(make_reshape(t.g, t.input(), t.output()));
  }
}

constexpr void concatenate(translation& t) {
  t.emit<op::concatenation>(t.inputs(), {.axis = t.axis()});
}

constexpr void pad(translation& t) {
  const int rank = t.in().shape.rank();
  if (!t.is_constant(1, "padding", std::int64_t{2} * rank) || !t.is_constant(2, "value")) return;
  t.emit<op::padv2>({t.input(), t.view(t.input(1), {rank, 2}), t.input(2)});
}

constexpr void transpose(translation& t) {
  const int rank = t.in().shape.rank();
  t.emit<op::transpose>({t.input(), t.integers(t.numbers(0, "permutation", rank, {0, rank - 1}))});
}

constexpr void gather(translation& t) {
  if (t.has_rank(0, 3) && t.has_rank(1, 2))
    t.emit<op::gather>(t.inputs(), {.axis = 1, .batch_dims = 1});
}

}  // namespace carina::tosa
