#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "carina/npu/optimise/program_pass.hpp"
#include "carina/npu/program/uses.hpp"

// A global average, or a fully connected layer over a flattened image, needs all of its input at
// once. Summed a row at a time into an int32 total instead, that input can stream.
namespace carina::npu {

namespace detail {

class row_accumulator {
 public:
  constexpr row_accumulator(program& p, std::int64_t least_bytes)
      : program_{p}, uses_{find_uses(p)}, least_bytes_{least_bytes} {}

  constexpr void run() {
    const vector<primitive>& all = program_.primitives;
    for (int index = 0; index < all.count(); ++index) {
      primitive whole = all[index];
      const bool pair = index + 1 < all.count() && is_two_stage_average(all[index], all[index + 1]);
      if (pair) {
        whole = all[index + 1];
        whole.ifm = all[index].ifm;
        whole.window.size.h = whole.ifm.shape.h;
      }
      const int rows = rows_to_split(whole);
      if (rows == 0) {
        rewritten_.push_back(all[index]);
        continue;
      }
      split(whole, rows);
      if (pair) ++index;
    }
    program_.primitives = std::move(rewritten_);
  }

 private:
  static constexpr int least_rows = 4;
  /// Each row takes commands, and with a filter so does each output that has a scale of its own.
  static constexpr int most_rows = 64;
  static constexpr int most_scales = 16;

  /// Lowering sums a global average down the columns and then across, which is faster.
  constexpr bool is_two_stage_average(const primitive& down, const primitive& across) const {
    return down.operation == operation::average_pool && across.operation == down.operation &&
           down.window.size == size_2d{down.ifm.shape.h, 1} && down.ofm == across.ifm &&
           down.ofm.shape == extent{1, down.ifm.shape.w, down.ifm.shape.c} &&
           down.pad == size_2d{0, 0} && down.output_scale == scaling{} &&
           down.curve == curve::identity && !down.clamps() && sum_is_exact(down) &&
           program_.buffers[down.ofm.buffer].internal() && uses_[down.ofm.buffer].reads.size() == 1;
  }

  static constexpr bool sum_is_exact(const primitive& down) {
    const value_range in = range_of(down.ifm.type);
    const value_range out = range_of(down.ofm.type);
    const auto sum_of = [&](std::int64_t value) {
      return (value - down.ifm.zero_point) * down.ifm.shape.h + down.ofm.zero_point;
    };
    return sum_of(in.min) >= out.min && sum_of(in.max) <= out.max;
  }

  /// The rows in which the producer makes the input, or 0 if the primitive should stay as it is.
  constexpr int rows_to_split(const primitive& p) const {
    const buffer& input = program_.buffers[p.ifm.buffer];
    const buffer_uses& uses = uses_[p.ifm.buffer];
    if (p.ofm.shape.h != 1 || p.ofm.shape.w != 1 || p.curve != curve::identity || p.chain != none ||
        !input.internal() || input.size_bytes < least_bytes_ || uses.reads.size() != 1 ||
        uses.writes.empty() || !covers_buffer(p.ifm, program_) ||
        p.window != window{{p.ifm.shape.h, p.ifm.shape.w}, p.window.stride} ||
        p.pad != size_2d{0, 0}) {
      return 0;
    }
    int rows = 0;
    if (p.operation == operation::average_pool) rows = p.ifm.shape.h;
    if (p.operation == operation::convolution && p.window.size == size_2d{} && sums_fit_int32(p)) {
      rows = uses.writes[0].in(program_).shape.h;
      if (p.ifm.shape.c % rows != 0 || (!has_one_scale(p) && p.ofm.shape.c > most_scales)) rows = 0;
    }
    return rows >= least_rows && rows <= most_rows ? rows : 0;
  }

  constexpr bool sums_fit_int32(const primitive& p) const {
    const filter& f = program_.filters[p.filter];
    const int largest_weight = f.type == element_type::int8 && f.zero_point == 0 ? 128 : 255;
    const std::int64_t room = INT32_MAX - std::int64_t{255} * largest_weight * f.inputs;
    return p.ifm.element_bytes() == 1 &&
           std::all_of(f.channels.begin(), f.channels.end(), [room](const channel_scale& c) {
             return -room <= c.bias && c.bias <= room;
           });
  }

  constexpr bool has_one_scale(const primitive& p) const {
    if (p.filter == none) return true;
    const vector<channel_scale>& all = program_.filters[p.filter].channels;
    return std::all_of(all.begin(), all.end(),
                       [&](const channel_scale& c) { return c.scaling == all[0].scaling; });
  }

  constexpr view int32_map(const primitive& p, int rows, bytes data = {}) {
    const extent size{rows, 1, p.ofm.shape.c};
    program_.buffers.push_back({.size_bytes = 4 * size.elements(),
                                .data = data,
                                .tensor = program_.buffers[p.ofm.buffer].tensor});
    return view{program_.buffers.count() - 1, element_type::int32}.reshaped(size);
  }

  constexpr primitive& add(const primitive& like, operation op, view ifm, view ifm2, view ofm) {
    return rewritten_.push_back({.operation = op,
                                 .ifm = ifm,
                                 .ifm2 = ifm2,
                                 .ofm = ofm,
                                 .node = like.node,
                                 .phase = like.phase});
  }

  constexpr void split(const primitive& p, int rows) {
    const view total = int32_map(p, 1);
    start_from_bias(p, total);
    const view partial = int32_map(p, rows);
    primitive& row_sums = add(p, p.operation, p.ifm, {}, partial);
    if (p.filter == none) {
      row_sums.window.size = {1, p.ifm.shape.w};
    } else {
      row_sums.ifm = p.ifm.reshaped({rows, 1, p.ifm.shape.c / rows});
      row_sums.filter = add_row_filters(p.filter, rows);
      row_sums.row_by_row = true;
    }
    view same_total = total;
    same_total.shape.h = rows;
    same_total.stride_y = 0;
    add(p, operation::add, partial, total, same_total).row_by_row = true;
    scale(p, total);
  }

  constexpr void start_from_bias(const primitive& p, const view& total) {
    byte_vector biases;
    for (int c = 0; c < p.ofm.shape.c; ++c) {
      append_integer(biases,
                     static_cast<std::int32_t>(
                         p.filter == none ? 0 : program_.filters[p.filter].channels[c].bias));
    }
    // There is no copy of int32 values, but their halves can be copied.
    const auto halves = [](view v) {
      v.type = element_type::int16;
      return v.reshaped({1, 2, v.shape.c});
    };
    const view source = int32_map(p, 1, program_.pool.keep(std::move(biases)));
    add(p, operation::max_pool, halves(source), {}, halves(total));
  }

  constexpr int add_row_filters(int whole, int rows) {
    filter part = program_.filters[whole];
    part.inputs /= rows;
    std::fill(part.channels.begin(), part.channels.end(), channel_scale{});
    for (int row = 0; row < rows; ++row, part.first += part.inputs * part.step.input) {
      program_.filters.push_back(part);
    }
    return program_.filters.count() - rows;
  }

  /// REDUCE_SUM, here over one channel, is the only operation that scales an int32 input.
  constexpr void scale(const primitive& p, const view& total) {
    const int width = has_one_scale(p) ? p.ofm.shape.c : 1;
    const auto as_pixels = [width](const view& v, int first) {
      return v.part({0, 0, first}, {1, 1, width}).reshaped({1, width, 1});
    };
    for (int first = 0; first < p.ofm.shape.c; first += width) {
      primitive& last =
          add(p, operation::reduce_sum, as_pixels(total, first), {}, as_pixels(p.ofm, first));
      last.output_scale =
          p.filter == none ? p.output_scale : program_.filters[p.filter].channels[first].scaling;
      last.rounding = p.rounding;
      last.clamp = p.clamp;
    }
  }

  program& program_;
  vector<buffer_uses> uses_;
  std::int64_t least_bytes_;
  vector<primitive> rewritten_;
};

}  // namespace detail

/// Touches only inputs that are large beside the tensors that must be whole in any case.
struct accumulate_rows : program_pass<accumulate_rows> {
  static constexpr void improve(program& p, const target& /*t*/) {
    if (!p.frugal) return;
    std::int64_t largest_visible = 0;
    for (const buffer& b : p.buffers) {
      if (b.visible_as != none && !b.constant())
        largest_visible = std::max(largest_visible, b.size_bytes);
    }
    detail::row_accumulator{p, std::max<std::int64_t>(largest_visible, 2048)}.run();
  }
};

}  // namespace carina::npu
