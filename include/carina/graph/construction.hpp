#pragma once

#include <cstdint>
#include <utility>

#include "carina/core/bytes.hpp"
#include "carina/graph/graph.hpp"

// Tensors and nodes for those who read or rewrite a graph.
namespace carina {

/// A zero point for stated arithmetic, to which scales mean nothing.
constexpr quantisation zero_at(std::int32_t zero_point) { return {{1.0F}, {zero_point}}; }

/// A new tensor with the name, type and quantisation of `like`.
constexpr int add_like(graph& g, int like, shape dimensions) {
  const tensor& pattern = g.tensors[like];
  return g.add({pattern.name, pattern.type, dimensions, pattern.quantisation});
}

constexpr int add_constant_like(graph& g, int like, shape dimensions, byte_vector contents) {
  const int added = add_like(g, like, dimensions);
  g.tensors[added].data = g.pool.keep(std::move(contents));
  return added;
}

/// A new int32 constant of the `values`, which fill `dimensions`.
constexpr int add_integers(graph& g, shape dimensions, const auto& values) {
  byte_vector contents;
  for (const auto value : values) append_integer(contents, static_cast<std::int32_t>(value));
  return g.add(
      {.type = element_type::int32, .shape = dimensions, .data = g.pool.keep(std::move(contents))});
}

constexpr node make_reshape(graph& g, int from, int to) {
  const shape wanted = g.tensors[to].shape;
  return {kind_of<op::reshape>, {from, add_integers(g, {wanted.rank()}, wanted)}, {to}};
}

/// Axis `i` of the result is axis `order[i]` of the source.
constexpr node make_transpose(graph& g, int from, const shape& order, int to) {
  return {kind_of<op::transpose>, {from, add_integers(g, {order.rank()}, order)}, {to}};
}

}  // namespace carina
