#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string_view>

#include "carina/npu/lower/lowering.hpp"
#include "carina/npu/lower/scaling.hpp"
#include "carina/npu/lower/windows/slide.hpp"
#include "carina/npu/lower/windows/source.hpp"

namespace carina::npu {

namespace detail {

constexpr window_job pooling_job(context& c, operation kind) {
  window_job job = window_job_of(c);
  if (!reference::averages_distances(c.node())) {
    job.input = job.input.raw();
    job.output = job.output.raw();
  }
  job.settings.operation = kind;
  return job;
}

/// A maximum can go along rows and then down columns, which takes far fewer taps of a large window.
constexpr bool separates_maximum(const window_job& job) {
  constexpr int least_taps = 4;  // That the pooling unit spends time on.
  if (job.down.taps == 1 || job.across.taps == 1) return false;
  const std::int64_t rows = job.output.shape[image::rows];
  const std::int64_t in_two =
      std::int64_t{job.input.shape[image::rows]} * std::max(job.across.taps, least_taps) +
      rows * std::max(job.down.taps, least_taps);
  return !fits_one_window(job) || 2 * in_two <= rows * job.down.taps * job.across.taps;
}

/// Division by a multiplier just above the reciprocal. With natural rounding the excess sends ties
/// away from zero, as TFLite does, and is too small to change anything else.
class divider {
 public:
  /// For the averages of `counts` values of an array, with multipliers of `bits` bits.
  constexpr divider(value_range counts, const array& values, int bits)
      : shift_{bits - 1 +
               static_cast<int>(std::bit_width(static_cast<std::uint64_t>(counts.min - 1)))},
        exact_{magnitude_of(values) * counts.max <
               (std::int64_t{1} << shift_) /
                   (counts.max % 2 == 0 && counts.min == counts.max ? 1 : 2) / counts.max} {}

  constexpr bool exact() const { return exact_; }
  constexpr int shift() const { return shift_; }
  constexpr scaling by(std::int64_t count) const {
    return {static_cast<std::uint32_t>((std::int64_t{1} << shift_) / count + 1), shift_};
  }

 private:
  int shift_;
  bool exact_;
};

/// Prefers a multiplier that an int32 operand can hold, in case the sum has to be made in parts.
constexpr scaling division_for(context& c, const window_job& job) {
  const std::int64_t count = std::int64_t{job.down.taps} * job.across.taps;
  for (const int bits : {31, 32}) {
    if (const divider d{{count, count}, job.input, bits}; d.exact()) return d.by(count);
  }
  c.refuse("an average of ", count, ' ', name_of(job.input.type), " values would not be exact");
  return {};
}

/// Neighbouring outputs whose windows have the same taps inside the input.
struct pool_band {
  interval outputs{};
  interval taps{};
};

constexpr vector<pool_band> pool_bands(const window_job& job, int axis) {
  const sliding& s = job.along(axis);
  vector<pool_band> bands;
  for (int output = 0; output < job.output.shape[axis]; ++output) {
    const int start = output * s.stride - s.before;
    const interval taps{std::max(-start, 0), std::min(s.taps, job.input.shape[axis] - start)};
    if (bands.empty() || bands.back().taps != taps) bands.push_back({{output, output}, taps});
    ++bands.back().outputs.end;
  }
  return bands;
}

constexpr int all_ones(context& c, const window_job& job, channel_scale scale) {
  filter f =
      uniform_filter(c, job.input.shape[image::channels], scale, {}, [](int, int) { return 1; });
  f.step = {};
  f.size = {job.down.taps, job.across.taps};
  return c.add_filter(std::move(f));
}

/// Sums with a depthwise convolution, which can pad, and divides each sum by its own count.
constexpr void average_by_reciprocals(context& c, const window_job& job,
                                      const vector<pool_band>& rows,
                                      const vector<pool_band>& columns) {
  const array sums = c.temporary(job.output.shape, element_type::int32);
  slide(c, {job.input,
            sums,
            job.down,
            job.across,
            {.operation = operation::depthwise, .filter = all_ones(c, job, {})}});
  vector<std::int64_t> widths;
  for (const pool_band& band : columns) widths.resize(band.outputs.end, band.taps.size());
  const value_range width_range{std::ranges::min(widths), std::ranges::max(widths)};
  for (const pool_band& band : rows) {
    const int height = band.taps.size();
    const divider d{{height * width_range.min, height * width_range.max}, job.input, 31};
    if (!d.exact() || c.refused()) {
      return c.refuse("a padded average of ", height * width_range.max,
                      " values would not be exact");
    }
    const array reciprocals =
        c.constant({widths.count(), 1}, element_type::int32,
                   [&](std::int64_t x) { return d.by(height * widths[x]).multiplier; });
    const auto in_band = [&](const array& a) {
      return a.slice(image::rows, band.outputs.begin, band.outputs.size());
    };
    c.store(in_band(job.output), (in_band(sums) * reciprocals)
                                     .shifted(d.shift())
                                     .rounded(rounding::natural)
                                     .clamped(job.settings.clamp));
  }
}

/// Padding that a PAD made counts towards the average, so it is a convolution with a bias.
constexpr bool try_averaging_over_padding(context& c, window_job job) {
  int source = c.node().inputs[0];
  const std::int32_t value = c.input().zero_point;
  if (job.padded(image::rows) || job.padded(image::columns) || job.down.taps > sub_kernel_size ||
      job.across.taps > sub_kernel_size || !absorb_padding(c, job, source, value)) {
    return false;
  }
  const channel_scale scale{
      std::int64_t{value - job.input.zero_point} * job.down.taps * job.across.taps,
      division_for(c, job)};
  job.input.zero_point = value;
  job.settings.operation = operation::depthwise;
  job.settings.filter = all_ones(c, job, scale);
  slide(c, job);
  return true;
}

/// A U85 divides each window by its own count, and is known to round as TFLite does.
constexpr bool try_native_average(context& c, const window_job& job) {
  const bool padded = job.padded(image::rows) || job.padded(image::columns);
  if (!c.accelerator().is_u85() || !padded || job.input.zero_point != 0 ||
      job.output.zero_point != 0 ||
      std::max(job.down.taps, job.across.taps) > largest_padded_average ||
      std::max(job.down.stride, job.across.stride) > largest_stride ||
      std::ranges::max(job.input.shape) > largest_dimension) {
    return false;
  }
  for (int batch = 0; batch < job.output.shape[image::batches] && !c.refused(); ++batch) {
    c.emit(job.as_primitive(batch));
  }
  return true;
}

}  // namespace detail

template <>
struct lowering<op::max_pool_2d> {
  static constexpr std::string_view method =
      "One pool, with any stride or window; a large window goes along rows and then down columns. "
      "It "
      "absorbs a PAD of the least value before it.";
  static constexpr constraint constraints[] = {
      {"The data is int8, uint8 or int16.", quantise_the_model,
       [](const context& c) {
         using enum element_type;
         return check_type(c.input_tensor(), {int8, uint8, int16});
       }},
      same_type};

  static constexpr void lower(context& c) {
    window_job job = detail::pooling_job(c, operation::max_pool);
    const std::int64_t least = range_of(job.input.type).min;
    if (!detail::separates_maximum(job)) return slide_over_source(c, job, least);
    int source = c.node().inputs[0];
    while (absorb_padding(c, job, source, least)) continue;
    shape size = job.output.shape;
    size[image::rows] = job.input.shape[image::rows];
    const array row_maxima = c.temporary(size, job.input.type);
    slide(c, {.input = job.input, .output = row_maxima, .across = job.across});
    slide(c,
          {.input = row_maxima, .output = job.output, .down = job.down, .settings = job.settings});
  }
};

template <>
struct lowering<op::average_pool_2d> {
  static constexpr std::string_view method =
      "A scaled sum, with any stride or window. With padding, each border is a pool of its own; if "
      "there are many, the sums are multiplied by a map of reciprocals. The U85 pads up to 8x8 by "
      "itself.";
  static constexpr constraint constraints[] = {
      quantised_data,
      same_type,
      {"The window is small enough for a 32-bit reciprocal to divide exactly: about 4 million "
       "8-bit "
       "values, or 32,768 int16 ones (4,096 with padding).",
       "pool in two steps"}};

  static constexpr void lower(context& c) {
    constexpr int most_regions = 25;
    window_job job = detail::pooling_job(c, operation::average_pool);
    job.settings.rounding = rounding::natural;
    if (c.refused() || detail::try_averaging_over_padding(c, job)) return;
    if (detail::try_native_average(c, job)) return;
    const vector<detail::pool_band> rows = detail::pool_bands(job, image::rows);
    const vector<detail::pool_band> columns = detail::pool_bands(job, image::columns);
    if (rows.size() * columns.size() > most_regions) {
      return detail::average_by_reciprocals(c, job, rows, columns);
    }
    for (const detail::pool_band& row : rows) {
      for (const detail::pool_band& column : columns) {
        window_job region =
            with_taps(c,
                      job.part(image::rows, row.outputs.begin, row.outputs.size())
                          .part(image::columns, column.outputs.begin, column.outputs.size()),
                      row.taps, column.taps);
        region.settings.output_scale = detail::division_for(c, region);
        slide(c, region);
      }
    }
  }
};

}  // namespace carina::npu
