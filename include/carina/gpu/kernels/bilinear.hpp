#pragma once

#include <bit>
#include <cstdint>
#include <vector>

#include "carina/gpu/kernels/access.hpp"
#include "carina/graph/graph.hpp"
#include "carina/reference/parameters/resize.hpp"

namespace carina::gpu::detail {

inline void add_bilinear(workshop& shop, const graph& g, const node& n, const view& input,
                         const destination& out) {
  const shape& sizes = g.input_of(n).shape;
  const shape& whole = g.output_of(n).shape;
  // A quad for each row and then each column: its two neighbours and the second one's weight.
  std::vector<std::int32_t> entries;
  for (const int axis : {1, 2}) {
    const reference::resize_axis along{n.attributes, axis, sizes[axis], whole[axis]};
    for (int i = 0; i < whole[axis]; ++i) {
      auto near = along.fixed_point(i);
      if (const auto exact = along.floating_point(i); input.real()) {
        near = {exact.lower, exact.upper, std::bit_cast<int>(exact.fraction)};
      }
      entries.insert(entries.end(), {near.lower, near.upper, near.fraction, 0});
    }
  }
  const view table = add_constant(shop.made, element_type::int32, entries, 4);
  shop.map(out, [&](writer& w, const place& at) {
    const std::vector<code> pixel = unravel(w, at.row, whole, 3);
    const code y = load_quad(w, table, {pixel[1], "0"});
    const code x = load_quad(w, table, {pixel[2], format("$", {whole[1]})});
    const auto blend = [&](const code& lower, const code& upper, const code& neighbours) {
      return w.let(
          input.quad_type(),
          input.real() ? "mix($0, $1, intBitsToFloat($2.z))" : "$0 * $3 + ($1 - $0) * $2.z",
          {lower, upper, neighbours, reference::resize_axis::unit});
    };
    const auto across = [&](const code& row) {
      const auto corner = [&](int side) {
        return load_quad(w, input, {row_at(w, {pixel[0], row, lane(x, side)}, sizes), at.packet});
      };
      const code lower = corner(0);
      return blend(lower, corner(1), x);
    };
    const code top = across(lane(y, 0));
    code blended = blend(top, across(lane(y, 1)), y);
    return input.real() ? blended : w.let("ivec4", "round_off($, ivec4_of(19))", {blended});
  });
}

}  // namespace carina::gpu::detail
