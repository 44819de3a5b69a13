#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string_view>

#include "carina/npu/lower/layers/dot_products.hpp"
#include "carina/npu/lower/lowering.hpp"
#include "carina/npu/lower/movement/pick.hpp"
#include "carina/npu/lower/scaling.hpp"
#include "carina/npu/lower/u85/resize.hpp"
#include "carina/npu/lower/windows/slide.hpp"
#include "carina/reference/parameters/resize.hpp"

namespace carina::npu {

namespace detail {

/// Along one axis, output `i` is input `lower[i]` and `fraction[i] / unit` of the way to the
/// next.
struct interpolation {
  vector<int> lower{};
  vector<int> fraction{};
  int unit = 1;

  constexpr int weight(int output, bool upper) const {
    return upper ? fraction[output] : unit - fraction[output];
  }
  /// For a unit that is a power of two.
  constexpr int bits() const { return std::countr_zero(static_cast<unsigned>(unit)); }

  /// Divides out up to `most` factors of two that all the weights share, and counts them.
  constexpr int reduce(int most) {
    int used = unit;
    for (const int each : fraction) used |= each;
    const int spare = std::min(std::countr_zero(static_cast<unsigned>(used)), most);
    for (int& each : fraction) each >>= spare;
    unit >>= spare;
    return spare;
  }
};

constexpr interpolation interpolation_along(context& c, int axis) {
  using reference::resize_axis;
  const int outputs = c.output().shape[axis];
  const resize_axis positions{c.attributes(), axis, c.input().shape[axis], outputs};
  interpolation result{.unit = resize_axis::unit};
  for (int output = 0; output < outputs; ++output) {
    const auto between = positions.fixed_point(output);
    result.lower.push_back(between.lower);
    result.fraction.push_back(between.lower == between.upper ? 0 : between.fraction);
    if (c.input().type != element_type::uint8) continue;
    const auto real = positions.floating_point(output);
    if (real.lower != between.lower || real.upper != between.upper ||
        real.fraction * resize_axis::unit != static_cast<float>(between.fraction)) {
      c.refuse("TFLite resizes uint8 from ", c.input().shape[axis], " to ", outputs,
               " in floating point");
    }
  }
  result.reduce(result.bits());
  return result;
}

/// Evenly spaced outputs with the same fraction, between evenly spaced inputs.
struct blend_run : index_map::run {
  int fraction = 0;
};

struct blend_runs {
  vector<blend_run> runs{};
  int unit = 1;

  static constexpr blend_runs identity(int size) { return {{{{.count = size}}}}; }
};

/// Stops early when there are too many runs to be of use. The two edges make one run, unless they
/// are rows, which must be free to stream.
constexpr blend_runs runs_of(const interpolation& along, int axis, int most) {
  blend_runs found{.unit = along.unit};
  for (int to = 0; to < along.lower.count() && found.runs.count() <= most; ++to) {
    const int from = along.lower[to];
    const auto continues = [&](const blend_run& r) {
      if (r.fraction != along.fraction[to]) return false;
      if (r.count > 1)
        return to == r.to + r.count * r.to_step && from == r.from + r.count * r.from_step;
      return (r.fraction == 0 && axis == image::columns) ||
             (from > r.from && from - r.from <= largest_stride);
    };
    blend_run* const r = std::ranges::find_if(found.runs, continues);
    if (r == found.runs.end()) {
      found.runs.push_back({{.to = to, .from = from}, along.fraction[to]});
    } else if (++r->count == 2) {
      r->to_step = to - r->to;
      r->from_step = from - r->from;
    }
  }
  return found;
}

constexpr void restrict_to(window_job& job, int axis, const blend_run& r) {
  job.output = job.output.slice(axis, r.to, r.count, r.to_step);
  if (r.fraction == 0) {
    job.input = job.input.slice(axis, r.from, r.count, r.from_step);
  } else {
    job.along(axis) = {.taps = 2, .stride = r.from_step, .before = -r.from};
  }
}

/// What becomes of the weighted sums.
struct blend_output {
  primitive stage{};
  bool averages = false;  ///< So an output that lies on an input is a copy of it.

  /// Divided by 2^`bits`, with ties away from zero.
  static constexpr blend_output divided(int bits) {
    return {{.output_scale = {1U << 31, 31 + bits}}, true};
  }
};

/// A depthwise convolution for each pair of runs.
constexpr void blend(context& c, const array& to, const array& from, const blend_runs& rows,
                     const blend_runs& columns, const blend_output& result) {
  const channel_scale scale{0, result.stage.output_scale};
  const primitive stage{.operation = operation::depthwise,
                        .rounding = result.stage.rounding,
                        .clamp = result.stage.clamp};
  for (const blend_run& row : rows.runs) {
    for (const blend_run& column : columns.runs) {
      window_job job{.input = from, .output = to, .settings = stage};
      restrict_to(job, image::rows, row);
      restrict_to(job, image::columns, column);
      if (row.fraction == 0 && column.fraction == 0 && result.averages && to.type == from.type) {
        c.copy(job.output, job.input);
        continue;
      }
      const auto weight_at = [&](int y, int x) {
        return (y == 0 ? rows.unit - row.fraction : row.fraction) *
               (x == 0 ? columns.unit - column.fraction : column.fraction);
      };
      job.settings.filter = c.add_filter(uniform_filter(
          c, to.shape[image::channels], scale, {job.down.taps, job.across.taps}, weight_at));
      slide(c, job);
    }
  }
}

/// Succeeds if the fractions are few and coarse, as when scaling by a power of two.
constexpr bool try_blending(context& c, const array& to, const array& from,
                            const interpolation& down, const interpolation& across,
                            const blend_output& result) {
  constexpr int most_operations = 100;
  constexpr int few_operations = 16;
  constexpr int largest_unit = 128;  // Sums of 8-bit values along one axis then fit in 16 bits.
  const blend_runs rows = runs_of(down, image::rows, most_operations);
  const blend_runs columns = runs_of(across, image::columns, most_operations);
  const bool one_pass_fits = down.unit * across.unit <= largest_weight + (result.averages ? 1 : 0);
  const std::int64_t pairs = rows.runs.size() * columns.runs.size();
  const bool two_passes_fit = from.element_bytes() == 1 &&
                              std::max(down.unit, across.unit) <= largest_unit &&
                              rows.runs.size() + columns.runs.size() <= most_operations;
  if (one_pass_fits && pairs <= (two_passes_fit ? few_operations : most_operations)) {
    blend(c, to, from, rows, columns, result);
    return true;
  }
  if (!two_passes_fit) return false;
  shape size = from.shape;
  size[image::columns] = to.shape[image::columns];
  const array widened_rows = c.temporary(size, element_type::int16);
  blend(c, widened_rows, from, blend_runs::identity(size[image::rows]), columns,
        blend_output::divided(0));
  blend(c, to, widened_rows, rows, blend_runs::identity(size[image::columns]), {result.stage});
  return true;
}

/// Interpolates 32-bit values along one axis without dividing, with `digit(weight)` as weights.
constexpr array interpolated(context& c, const array& from, int axis, const interpolation& along,
                             auto digit) {
  shape size = from.shape;
  size[axis] = along.lower.count();
  const auto term = [&](bool upper) {
    vector<int> sources = along.lower;
    for (int& source : sources) source = std::min(source + (upper ? 1 : 0), from.shape[axis] - 1);
    shape one_each{1, 1, 1, 1};
    one_each[axis] = size[axis];
    const array weights = c.constant(one_each, element_type::int32, [&](std::int64_t i) {
      return digit(along.weight(static_cast<int>(i), upper));
    });
    const array products = c.temporary(size, element_type::int32);
    const index_map map{axis, std::move(sources)};
    for (const index_map::run& r : map.runs()) {
      c.store(products.slice(axis, r.to, r.count, r.to_step),
              from.slice(axis, r.from, r.count, r.from_step) *
                  weights.slice(axis, r.to, r.count, r.to_step));
    }
    return products;
  };
  const array lower = term(false);
  return c.let(lower + term(true));
}

constexpr void interpolate_elementwise(context& c, const array& to, const array& from,
                                       const interpolation& down, const interpolation& across) {
  const auto whole = [](int weight) { return weight; };
  const int bits = down.bits() + across.bits();
  const array rows = interpolated(c, widened(c, from), image::columns, across, whole);
  if (magnitude_of(from) << bits <= 1 << 30) {
    // The multiplier's last bit sends ties away from zero.
    const array sums = interpolated(c, rows, image::rows, down, whole);
    return c.store(to, (sums * ((1 << 30) + 1)).shifted(30 + bits).rounded(rounding::natural));
  }
  // The sums need up to 36 bits, so the weights go in two digits.
  constexpr int digit_bits = 5;
  const array high =
      interpolated(c, rows, image::rows, down, [](int weight) { return weight >> digit_bits; });
  const array low = interpolated(c, rows, image::rows, down,
                                 [](int weight) { return weight % (1 << digit_bits); });
  const array estimate = c.let(high + c.let(quotient(low, digit_bits)));
  const array tie_break = c.let(maximum(c.let(minimum(estimate, 0)), -1));
  const array carry = c.let(floored(c.let(low + tie_break), digit_bits));
  c.store(to, (high + carry).shifted(bits - digit_bits).rounded(rounding::natural));
}

}  // namespace detail

template <>
struct lowering<op::resize_bilinear> {
  static constexpr std::string_view method =
      "For a power of two, a small depthwise convolution for each phase. For any other ratio, "
      "32-bit "
      "elementwise operations. The U85 has an operation for powers of two.";
  static constexpr constraint constraints[] = {
      quantised_data,
      same_type,
      constant_parameters<>,
      {"With uint8, which TFLite resizes in floating point, each output lies at a multiple of "
       "1/128 of an input pixel.",
       "quantise the model to int8"}};

  static constexpr void lower(context& c) {
    constexpr int float_fraction_bits = 7;
    const detail::interpolation down = detail::interpolation_along(c, image::rows);
    const detail::interpolation across = detail::interpolation_along(c, image::columns);
    const array from = c.input().raw();
    const array to = c.output().raw();
    if (from.type == element_type::uint8 &&
        std::max(down.bits(), across.bits()) > float_fraction_bits) {
      c.refuse("TFLite resizes uint8 in floating point, which rounds fractions this fine");
    }
    if (c.refused() || try_native_resize(c, operation::resize_bilinear)) return;
    const auto averaged = detail::blend_output::divided(down.bits() + across.bits());
    if (detail::try_blending(c, to, from, down, across, averaged)) return;
    detail::interpolate_elementwise(c, to, from, down, across);
  }
};

}  // namespace carina::npu
