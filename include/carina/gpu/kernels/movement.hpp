#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "carina/gpu/kernels/pointwise.hpp"
#include "carina/graph/axes.hpp"
#include "carina/reference/parameters/resize.hpp"
#include "carina/reference/parameters/slices.hpp"

/// Operators that move elements.
namespace carina::gpu::detail {

using indices = std::vector<code>;

/// One input of a movement, and the elements of the output that come from it.
struct route {
  view from;
  shape sizes;
  /// Turns the output's indices into the input's, and returns the condition that they apply.
  std::function<code(writer&, indices&)> trace;
  /// Quads of the output are quads of the input.
  bool whole_quads;
};

/// Adds a kernel that fills an output of shape `sizes` from the routes, and otherwise with `fill`.
inline void add_movement(workshop& shop, const shape& sizes, const std::vector<route>& routes,
                         const code& fill, const destination& out) {
  const view& like = routes[0].from;
  const bool whole = std::ranges::all_of(routes, &route::whole_quads);
  shop.map(out, [&](writer& w, const place& at) {
    const indices outer = unravel(w, at.row, sizes, sizes.rank() - 1);
    const auto fetch = [&](const code& column) {
      code value = whole ? w.let(like.quad_type(), "$_of($)", {like.quad_type(), fill})
                         : w.let(like.element_name(), "$", {fill});
      for (const route& r : routes) {
        indices source = outer;
        source.push_back(column);
        w.open_if(r.trace(w, source));
        const code row = row_at(w, source, r.sizes);
        const code last = w.integer(whole ? "($) >> 2" : "$", {source.back()});
        w.line("$ = $;", {value, whole ? load_quad(w, r.from, {row, last})
                                       : load_element(w, r.from, row, last)});
        w.close();
      }
      return value;
    };
    if (whole) return fetch(w.integer("4 * $", {at.packet}));
    return gather(w, like, out.to.columns, at.packet, 4, fetch);
  });
}

/// A box of the input, with any steps.
inline route slice_route(const view& from, const shape& sizes,
                         const vector<reference::slice_axis>& axes) {
  const auto trace = [axes](writer& /*w*/, indices& at) {
    for (int i = 0; i < axes.count(); ++i) {
      at[i] = format("$ + $ * $", {axes[i].first, at[i], axes[i].step});
    }
    return code{};
  };
  return {from, sizes, trace, axes.back().first % 4 == 0 && axes.back().step == 1};
}

/// The whole input, at `offsets` in an output of shape `whole`.
inline route inset_route(const view& from, const shape& sizes, const shape& offsets,
                         const shape& whole) {
  const auto trace = [=](writer& w, indices& at) {
    code inside;
    for (int axis = 0; axis < sizes.rank(); ++axis) {
      at[axis] = w.integer("$ - $", {at[axis], offsets[axis]});
      if (offsets[axis] > 0) inside = both(inside, at[axis] + " >= 0");
      inside = both(inside, below(at[axis], whole[axis] - offsets[axis], sizes[axis]));
    }
    return inside;
  };
  const int end = offsets.from_back(0) + from.columns;
  return {from, sizes, trace,
          offsets.from_back(0) % 4 == 0 && (end % 4 == 0 || end == whole.from_back(0))};
}

/// For operators in which each index of the output gives that of the input, by `source(axis, i)`.
inline route table_route(plan& p, const view& from, const shape& sizes, const shape& whole,
                         const std::function<int(int, int)>& source) {
  std::vector<std::int32_t> entries;
  std::vector<int> starts(sizes.rank(), none);
  for (int axis = 0; axis < sizes.rank(); ++axis) {
    bool moved = false;
    for (int i = 0; i < whole[axis]; ++i) moved = moved || source(axis, i) != i;
    if (!moved) continue;
    starts[axis] = static_cast<int>(entries.size());
    for (int i = 0; i < whole[axis]; ++i) entries.push_back(source(axis, i));
  }
  entries.push_back(0);
  const view table = add_constant(p, element_type::int32, entries, 1);
  const auto trace = [=](writer& w, indices& at) {
    for (int axis = 0; axis < sizes.rank(); ++axis) {
      if (starts[axis] != none)
        at[axis] = load_element(w, table, at[axis], format("$", {starts[axis]}));
    }
    return code{};
  };
  return {from, sizes, trace, starts.back() == none};
}

inline route transpose_route(const view& from, const shape& sizes, const tensor& order) {
  const int rank = sizes.rank();
  const auto trace = [&order, rank](writer& /*w*/, indices& at) {
    const indices given = at;
    for (int i = 0; i < rank; ++i) at[resolve_axis(order.at(i), rank)] = given[i];
    return code{};
  };
  return {from, sizes, trace, resolve_axis(order.at(rank - 1), rank) == rank - 1};
}

inline route block_route(const view& from, const shape& sizes, int block, bool to_space) {
  const int depth = to_space ? sizes[3] / (block * block) : sizes[3];
  const auto trace = [=](writer& w, indices& at) {
    if (to_space) {
      at = {at[0], format("quotient($, $)", {at[1], block}),
            format("quotient($, $)", {at[2], block}),
            format("(modulo($0, $3) * $3 + modulo($1, $3)) * $4 + $2",
                   {at[1], at[2], at[3], block, depth})};
    } else {
      const indices inner = unravel(w, at[3], {block, block, depth}, 3);
      at = {at[0], format("$ * $ + $", {at[1], block, inner[0]}),
            format("$ * $ + $", {at[2], block, inner[1]}), inner[2]};
    }
    return code{};
  };
  return {from, sizes, trace, depth % 4 == 0};
}

/// The amounts that a padding operator adds before each axis.
inline shape padding_before(const graph& g, const node& n) {
  shape before;
  for (int axis = 0; axis < g.input_of(n).shape.rank(); ++axis) {
    before.push_back(static_cast<int>(g.input_of(n, 1).at(2 * axis)));
  }
  return before;
}

/// The route of an operator that has one input and one output, of the same rank.
inline route route_of(plan& p, const graph& g, const node& n, const view& from) {
  const shape& sizes = g.input_of(n).shape;
  const shape& whole = g.output_of(n).shape;
  if (n.is<op::pad, op::padv2>()) return inset_route(from, sizes, padding_before(g, n), whole);
  if (n.is<op::transpose>()) return transpose_route(from, sizes, g.input_of(n, 1));
  if (n.is<op::depth_to_space, op::space_to_depth>()) {
    return block_route(from, sizes, n.attributes.block_size, n.is<op::depth_to_space>());
  }
  return table_route(p, from, sizes, whole, [&](int axis, int i) {
    if (n.is<op::tile>()) return i % sizes[axis];
    if (n.is<op::mirror_pad>()) {
      return reference::mirrored(i - static_cast<int>(g.input_of(n, 1).at(2 * axis)), sizes[axis],
                                 n.attributes.mirror_mode);
    }
    if (axis == 0 || axis == 3) return i;
    return reference::resize_axis{n.attributes, axis, sizes[axis], whole[axis]}.nearest(i);
  });
}

/// What an operator puts where no input goes.
inline code fill_of(const graph& g, const node& n) {
  const tensor& output = g.output_of(n);
  if (is_real(output)) {
    return literal(n.is<op::padv2>() ? std::bit_cast<float>(carina::load<std::uint32_t>(
                                           g.input_of(n, 2).data.data()))
                                     : 0);
  }
  return format("$", {n.is<op::padv2>() ? g.input_of(n, 2).at(0) : output.zero_point()});
}

/// Adds a kernel that copies rows so that no padding is left between them.
inline view add_flattening(workshop& shop, const view& from, int elements, element_type type) {
  const destination out{add_rows(shop.made, type, 1, elements), 1, {}, "flatten"};
  shop.map(out, [&](writer& w, const place& at) {
    return gather(w, from, elements, at.packet, 4, [&](const code& index) {
      const indices source = unravel(w, index, {elements / from.columns, from.columns}, 2);
      return load_element(w, from, source[0], source[1]);
    });
  });
  return out.to;
}

}  // namespace carina::gpu::detail
