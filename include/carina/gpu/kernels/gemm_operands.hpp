#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

#include "carina/core/status.hpp"
#include "carina/gpu/kernels/access.hpp"

/// The operands of a matrix product, and their layouts.
namespace carina::gpu::detail {

/// Gives a packet of one row of A, as `load` does.
using row_reader = std::function<std::vector<code>(writer&, const code& packet, int lanes)>;

/// A, which need not exist in memory: a convolution reads it from the image.
struct left_operand {
  view source{};
  int depth = 4;  ///< Its columns, with their padding.
  std::function<row_reader(writer&, const code& row)> row{};
};

inline left_operand matrix_operand(const view& a) {
  return {a, round_up(a.pitch, 4), [a](writer& /*w*/, const code& row) -> row_reader {
            return [a, row](writer& w, const code& packet, int lanes) {
              return load(w, a, row, packet, lanes);
            };
          }};
}

struct gemm_job {
  number type = number::f32;
  gemm_variant variant{};
  left_operand a{};
  destination out{};
  int weight_zero = 0;
  /// Panels one after another, each with `b_rows` rows. An integer holds four values of K.
  view b{};
  view interleaved{};

  /// The variant's, unless A's rows are too short or ragged for it.
  int a_lanes() const {
    int lanes = std::min(variant.a_lanes, 16 / size_of(a.source.type));
    while (lanes > 4 && a.source.pitch % lanes != 0) lanes /= 2;
    return lanes;
  }
  int depth_step() const { return variant.depth * (variant.staged ? 1 : variant.slices); }
  int padded_depth() const { return round_up(a.depth, depth_step()); }
  int k_per_b_row() const { return type == number::q8 ? 4 : 1; }
  int b_rows() const { return padded_depth() / k_per_b_row(); }
  int panel() const {
    const int all = round_up(out.to.pitch, variant.b_padding());
    return variant.panel > 0 ? std::min(variant.panel, all) : all;
  }
  int panels() const { return ceil_div(out.to.pitch, panel()); }

  /// Where a packet of columns starts in B.
  code b_origin(writer& w, const code& packet) const {
    if (panels() == 1) return packet;
    const int each = panel() / variant.b_lanes;
    return w.integer("quotient($0, $1) * $2 + modulo($0, $1)", {packet, each, each * b_rows()});
  }

  /// Where a block of four rows starts in the interleaved A.
  code interleaved_origin(writer& w, const code& block) const {
    return w.integer("quotient($0, $1) * $2 + modulo($0, $1)",
                     {block, variant.interleave, variant.interleave * round_up(padded_depth(), 4)});
  }
};

/// Fails if the generator or the device cannot have the variant.
inline status check_variant(const gemm_variant& v, number type, const capabilities& device) {
  if (!is_valid(v, type)) return fail("the policy chose an invalid GEMM variant, '", v.name, "'");
  if (v.cooperative() &&
      (v.group_items() > device.group_items || 16 * v.local_quads() > device.local_bytes)) {
    return fail("the GEMM variant '", v.name, "' needs a larger work group than the device has");
  }
  return {};
}

/// Lays out a constant B. `fill(column, values)` gives one column, which starts as all `zero`.
template <class Value>
std::vector<Value> pack_panels(const gemm_job& job, Value zero,
                               const std::function<void(int, Value*)>& fill) {
  constexpr int together = sizeof(Value) == 1 ? 4 : 1;
  const std::int64_t depth = job.padded_depth();
  const int panel = job.panel();
  std::vector<Value> packed(job.panels() * depth * panel, zero);
  // Sixteen columns at a time, so that the scattered writes fill whole cache lines.
  std::vector<Value> columns(16 * depth, zero);
  for (int first = 0; first < job.out.to.columns;) {
    const int count = std::min({16, job.out.to.columns - first, panel - first % panel});
    for (int i = 0; i < count; ++i) fill(first + i, columns.data() + i * depth);
    Value* const to = packed.data() + first / panel * depth * panel + first % panel * together;
    for (std::int64_t k = 0; k < depth; k += together) {
      for (int i = 0; i < count; ++i) {
        std::copy_n(columns.data() + i * depth + k, together, to + k * panel + i * together);
      }
    }
    first += count;
  }
  return packed;
}

/// Adds a kernel that lays out a B of `depth` rows that changes from run to run.
inline view add_panel_packing(workshop& shop, const gemm_job& job, const view& b, int depth) {
  const int rows = job.panels() * job.b_rows();
  const destination out{add_rows(shop.made, b.type, rows, job.panel()), rows, {}, "pack B"};
  shop.map(out, [&](writer& w, const place& at) {
    const std::vector<code> from = unravel(w, at.row, {job.panels(), job.b_rows()}, 2);
    const code quad = w.integer("$ * $ + $", {from[0], job.panel() / 4, at.packet});
    const code value = w.let("vec4", "vec4_of(0.0f)");
    w.open_if(format("$ < $ && $ < $", {from[1], depth, quad, b.quads()}));
    w.line("$ = $;", {value, load_quad(w, b, {from[1], quad})});
    w.close();
    return value;
  });
  return out.to;
}

/// Adds a kernel that transposes each block of four rows of A, so that one load gives all four.
inline view add_interleaving(workshop& shop, const gemm_job& job) {
  const int blocks = ceil_div(job.out.rows, 4);
  const int quads = ceil_div(job.padded_depth(), 4);
  const int group = job.variant.interleave;
  const view to =
      add_rows(shop.made, job.b.type, std::int64_t{4} * quads * ceil_div(blocks, group), 4 * group);
  writer w = shop.start();
  const auto [quad, block] = w.grid(quads, blocks, driver_chooses);
  code rows[4];
  for (int r = 0; r < 4; ++r) {
    const code row = w.bounded(w.integer("$ * 4 + $", {block, r}), 4 * blocks, job.out.rows);
    rows[r] = job.a.row(w, row)(w, w.bounded(quad, quads, job.a.depth / 4), 4)[0];
  }
  const code origin = job.interleaved_origin(w, block);
  for (int k = 0; k < 4; ++k) {
    const code column =
        w.let("vec4", "vec4($, $, $, $)",
              {lane(rows[0], k), lane(rows[1], k), lane(rows[2], k), lane(rows[3], k)});
    store(w, to, {w.integer("$ * 4 + $", {quad, k}), origin}, {column});
  }
  shop.add(std::move(w), "interleave A");
  return to;
}

}  // namespace carina::gpu::detail
