#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string_view>
#include <utility>
#include <vector>

#include "carina/core/fixed_point_functions.hpp"
#include "carina/gpu/kernels/layer.hpp"
#include "carina/graph/axes.hpp"
#include "carina/reference/parameters/softmax.hpp"

/// Pools, reductions and SOFTMAX.
namespace carina::gpu::detail {

/// A way to combine two quads, and the quad that changes nothing.
struct fold {
  const char* type;
  code start;
  const char* step;

  static fold of(const view& v, const char* step, float real_start, int integer_start) {
    return {v.quad_type(),
            v.real() ? format("vec4_of($)", {literal(real_start)})
                     : format("ivec4_of($)", {integer_start}),
            step};
  }
  static fold sum(const view& v) { return of(v, "$0 + $1", 0, 0); }
  static fold greatest(const view& v) {
    return of(v, "max($0, $1)", std::numeric_limits<float>::lowest(), -256);
  }
  static fold least(const view& v) {
    return of(v, "min($0, $1)", std::numeric_limits<float>::max(), 256);
  }

  void into(writer& w, const code& total, const code& quad) const {
    w.line("$ = $;", {total, format(step, {total, quad})});
  }
};

/// Launches work items for `tasks` that each have `steps` to take. Where the tasks are few and
/// long, a team shares each one.
class team {
 public:
  team(writer& w, int tasks, int steps) : w_{w}, steps_{steps} {
    while (size_ < 32 && size_ * 8 <= steps && std::int64_t{tasks} * size_ < 16384) size_ *= 2;
    if (size_ == 1) {
      task_ = w.sequence(tasks, group);
      return;
    }
    const code first = w.groups(1, ceil_div(tasks, teams()), group).second;
    const code index = w.integer("$ * $ + modulo(member_id, $)", {first, teams(), teams()});
    member_ = w.integer("quotient(member_id, $)", {teams()});
    task_ = w.bounded(index, w.group_rows() * teams(), tasks);
    real_ = below(index, w.group_rows() * teams(), tasks);
  }

  const code& task() const { return task_; }
  /// The condition that the task is not a repeat, to fill the group.
  const code& real() const { return real_; }
  /// The condition that this work item stores its team's result.
  code leads() const { return both(real_, size_ > 1 ? member_ + " == 0" : ""); }

  /// Runs `body` for this work item's share of the steps.
  void share(const std::function<void(const code& step)>& body) {
    const code round = w_.open_loop(ceil_div(steps_, size_), 4);
    const code step = w_.integer("$ * $ + $", {round, size_, member_});
    w_.open_if(below(step, round_up(steps_, size_), steps_));
    body(step);
    w_.close();
    w_.close();
  }

  /// Folds the quads of all the steps, and gives every member the result.
  code reduce(const fold& how, const std::function<code(const code& step)>& quad_at) {
    code total = w_.let(how.type, "$", {how.start});
    share([&](const code& step) { how.into(w_, total, quad_at(step)); });
    if (size_ == 1) return total;
    const code partial = w_.local_array(how.type, group);
    w_.line("$[member_id] = $;", {partial, total});
    w_.line("synchronise();");
    w_.line("$ = $;", {total, how.start});
    const code other = w_.open_loop(size_, 8);
    how.into(w_, total,
             w_.let(how.type, "$0[$1 * $2 + modulo(member_id, $2)]", {partial, other, teams()}));
    w_.close();
    return total;
  }

 private:
  static constexpr int group = 64;
  int teams() const { return group / size_; }

  writer& w_;
  int steps_;
  int size_ = 1;
  code task_, member_ = "0", real_;
};

inline place place_of(writer& w, const code& quad, const destination& out) {
  const std::vector<code> at = unravel(w, quad, {out.rows, out.to.quads()}, 2);
  return {at[0], at[1]};
}

/// How many taps of a pixel's window are inside the image.
inline code taps_inside(writer& w, const window& geometry, const code& pixel) {
  const std::vector<code> at =
      unravel(w, pixel, {geometry.batches, geometry.output.h, geometry.output.w}, 3);
  const auto along = [&](int size_2d::* axis, const code& index) {
    return w.integer("min($0 * $1 - $2 + $3, $4) - max($0 * $1 - $2, 0)",
                     {index, geometry.stride.*axis, geometry.before.*axis, geometry.taps.*axis,
                      geometry.input.*axis});
  };
  return w.integer("$ * $", {along(&size_2d::h, at[1]), along(&size_2d::w, at[2])});
}

inline void add_pool(workshop& shop, const graph& g, const node& n, const view& input,
                     const destination& out) {
  const window geometry = window_of(g, n);
  const bool average = n.is<op::average_pool_2d>();
  const fold how = average ? fold::sum(input) : fold::greatest(input);
  writer w = shop.start();
  team workers{w, out.rows * out.to.quads(), geometry.taps.area()};
  const place at = place_of(w, workers.task(), out);
  const window_cursor cursor{w, geometry, at.row};
  code total = workers.reduce(how, [&](const code& tap) {
    const tap_source from = cursor.source(w, tap);
    code quad = load_quad(w, input, {from.row, at.packet});
    return from.inside.empty() ? quad
                               : w.let(how.type, "$ ? $ : $", {from.inside, quad, how.start});
  });
  if (average) {
    total = w.let(how.type,
                  input.real() ? "$0 / to_float($1)"
                               : "if_negative($0, -(($1 / 2 - $0) / $1), ($0 + $1 / 2) / $1)",
                  {total, taps_inside(w, geometry, at.row)});
  }
  out.put(w, activated(w, total, n, g.output_of(n), 0), at, workers.leads());
  shop.add(std::move(w), out.label);
}

/// The sizes of the axes that a reduction keeps, or of those that it removes; the others are 1.
inline shape reduction_axes(const graph& g, const node& n, bool removed) {
  shape sizes = g.input_of(n).shape.extended(1);
  const int mask = axis_mask(g.input_of(n, 1), sizes.rank());
  for (int axis = 0; axis < sizes.rank(); ++axis) {
    if (has_bit(mask, axis) != removed) sizes[axis] = 1;
  }
  return sizes;
}

/// MEAN, SUM, REDUCE_MAX and REDUCE_MIN. The output has the rows of `reduction_axes`.
inline void add_reduction(workshop& shop, const graph& g, const node& n, const view& input,
                          const destination& out) {
  const tensor& source = g.input_of(n);
  const shape kept = reduction_axes(g, n, false);
  const shape removed = reduction_axes(g, n, true);
  const auto count = static_cast<int>(removed.elements());
  const bool adds = n.is<op::mean, op::sum>();
  fold how = n.is<op::reduce_max>() ? fold::greatest(input) : fold::least(input);
  if (adds) how = fold::sum(input);

  writer w = shop.start();
  team workers{w, out.rows * out.to.quads(), count};
  const place at = place_of(w, workers.task(), out);
  const shape sizes = source.shape.extended(1);
  const code origin = row_at(w, unravel(w, at.row, kept, kept.rank() - 1), sizes);
  code total = workers.reduce(how, [&](const code& step) {
    const std::vector<code> offsets = unravel(w, step, removed, removed.rank());
    const code row = w.integer("$ + $", {origin, row_at(w, offsets, sizes)});
    if (removed.from_back(0) == 1) return load_quad(w, input, {row, at.packet});
    return w.let(how.type, "$_of($)", {how.type, load_element(w, input, row, offsets.back())});
  });
  const int divisor = n.is<op::mean>() ? count : 1;
  if (input.real()) {
    total = w.let("vec4", "$ / $", {total, literal(static_cast<float>(divisor))});
  } else if (adds) {
    const auto offset = static_cast<std::int32_t>(std::int64_t{count} * source.zero_point());
    total =
        rescaled(w, format("$ - $", {total, offset}), reference::mean_multiplier(g, n, divisor));
    total = activated(w, total, n, g.output_of(n), g.output_of(n).zero_point());
  }
  out.put(w, total, at, workers.leads());
  shop.add(std::move(w), out.label);
}

/// `fixed::inverse_of_one_plus`, of the bits below the leading one of `sum`.
inline code inverse_of(writer& w, const code& sum, const code& zeros) {
  const code half = w.integer("((($ << $) & 0x7fffffff) >> 1) + 0x40000000", {sum, zeros});
  const code estimate =
      w.integer("$ + high_multiply($, $)", {fixed::newton_intercept, half, fixed::newton_slope});
  for (int step = 0; step < 3; ++step) {
    w.line("$0 += 4 * high_multiply($0, 0x20000000 - high_multiply($1, $0));", {estimate, half});
  }
  return w.integer("$0 >= 0x40000000 ? 0x7fffffff : 2 * $0", {estimate});
}

inline void add_softmax(workshop& shop, const graph& g, const node& n, const view& input,
                        const destination& out) {
  view table;
  if (!input.real()) {
    const vector<std::int32_t> entries =
        reference::softmax_exponentials(g.input_of(n).scale(), n.attributes.beta);
    table = add_constant(shop.made, element_type::int32,
                         std::vector(entries.begin(), entries.end()), 256);
  }
  writer w = shop.start();
  team workers{w, out.rows, input.quads()};
  const auto over_row = [&](const fold& how, const std::function<code(const code&)>& function) {
    const code lanes = workers.reduce(how, [&](const code& packet) {
      const code quad = function(load_quad(w, input, {workers.task(), packet}));
      for (int i = input.columns % 4; i > 0 && i < 4; ++i) {
        w.line("if ($ == $) $ = $;",
               {packet, input.quads() - 1, lane(quad, i), lane(how.start, i)});
      }
      return quad;
    });
    how.into(w, lanes, lanes + ".yxwz");
    how.into(w, lanes, lanes + ".zwxy");
    return lane(lanes, 0);
  };
  const code greatest = over_row(fold::greatest(input), [](const code& quad) { return quad; });
  const auto exponentials = [&](const code& quad) {
    if (!input.real()) return look_up(w, table, w.let("ivec4", "($ - $) & 255", {greatest, quad}));
    return w.let("vec4", "exp(($ - $) * $)", {quad, greatest, literal(n.attributes.beta)});
  };
  fold total = fold::sum(input);
  if (!input.real()) total.step = "min($0, 0x7fffffff - $1) + $1";
  const code sum = over_row(total, [&](const code& quad) {
    if (input.real()) return exponentials(quad);
    return w.let("ivec4", "round_off($, ivec4_of(11))", {exponentials(quad)});
  });

  code share = "$ / " + sum;
  if (!input.real()) {
    const code zeros = w.integer("leading_zeros($)", {sum});
    share =
        "min(scale_down($, " + format("ivec4_of($), ivec4_of(min(34 - $, 31))), ivec4_of(255)) + $",
                                      {inverse_of(w, sum, zeros), zeros, range_of(input.type).min});
  }
  workers.share([&](const code& packet) {
    const place at{workers.task(), packet};
    out.put(w, w.let(total.type, share, {exponentials(load_quad(w, input, at))}), at,
            workers.real());
  });
  shop.add(std::move(w), out.label);
}

}  // namespace carina::gpu::detail
