#pragma once

#include <algorithm>
#include <string_view>

#include "carina/core/integer.hpp"
#include "carina/npu/lower/layers/convolution.hpp"
#include "carina/npu/lower/layers/weighted.hpp"
#include "carina/npu/lower/windows/slide.hpp"
#include "carina/reference/parameters/window.hpp"

namespace carina::npu {

namespace detail {

/// One axis of a transposed convolution. Outputs that are a stride apart use the same taps, so each
/// such phase is an ordinary convolution with those taps alone.
struct spreading {
  int taps = 1;
  int stride = 1;
  int before = 0;

  /// The tap that takes `input` to `output`, or `none`.
  constexpr int tap(int input, int output) const {
    const int index = output + before - input * stride;
    return index >= 0 && index < taps ? index : none;
  }

  /// The window that holds every input of the first outputs of some phases.
  constexpr sliding window(interval phases) const {
    const int greatest = phases.end - 1 + before;
    const int last = greatest < 0 ? -ceil_div(-greatest, stride) : greatest / stride;
    const int least = phases.begin + before - (taps - 1);
    const int first = least > 0 ? ceil_div(least, stride) : least / stride;
    return {.taps = std::max(last - first + 1, 1), .before = -first};
  }
};

/// A row's phases can be the channels of one wide pixel. That pays unless their windows differ.
constexpr bool merges_phases(const spreading& across, const array& output, const accelerator& npu) {
  const int channels = output.shape[image::channels];
  const int lanes = npu.micro_block.c * npu.cores;
  return output.shape[image::columns] % across.stride == 0 &&
         round_up(std::int64_t{channels} * across.stride, lanes) *
                 across.window({0, across.stride}).taps <=
             round_up(std::int64_t{channels}, lanes) * std::max(across.taps, across.stride);
}

}  // namespace detail

template <>
struct lowering<op::transpose_conv> {
  static constexpr std::string_view method =
      "A convolution for each phase of the stride, with only that phase's taps.";
  static constexpr constraint constraints[] = {quantised_activations, constant_parameters<2>,
                                               quantised_weights, symmetric_weights, bounded_sums};

  static constexpr void lower(context& c) {
    const array output = c.output();
    const filter whole = convolution_filter(c);
    const reference::window_geometry window = reference::window_of(c.graph(), c.node());
    const detail::spreading down{window.taps.h, c.attributes().stride.h, window.rows.before};
    const detail::spreading across{window.taps.w, c.attributes().stride.w, window.columns.before};
    const int height = output.shape[image::rows];
    const int width = output.shape[image::columns];
    const int merged = detail::merges_phases(across, output, c.accelerator()) ? across.stride : 1;

    window_job job{.input = c.input(2),
                   .settings = {.operation = operation::convolution,
                                .rounding = sum_scaling_of(c).rounding(),
                                .clamp = reference::output_range(c.node(), c.output_tensor())}};
    for (int row = 0; row < std::min(down.stride, height); ++row) {
      for (int column = 0; column < std::min(across.stride, width) && !c.refused();
           column += merged) {
        job.down = down.window({row, row + 1});
        job.across = across.window({column, column + merged});
        job.output = with_wide_pixels(
            output.slice(image::rows, row, ceil_div(height - row, down.stride), down.stride)
                .slice(image::columns, column, width - column),
            merged, across.stride);
        const auto weight_at = [&](int channel, int y, int x, int input) {
          const int tap_y = down.tap(y - job.down.before, row);
          const int tap_x = across.tap(x - job.across.before, column + channel / whole.outputs());
          if (tap_y == none || tap_x == none) return 0;
          return whole.at(channel % whole.outputs(), tap_y, tap_x, input);
        };
        job.settings.filter = c.add_filter(computed_filter(c, repeated_channels(whole, merged),
                                                           {job.down.taps, job.across.taps},
                                                           whole.inputs, weight_at));
        slide(c, job);
      }
    }
  }
};

}  // namespace carina::npu
