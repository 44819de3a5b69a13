#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "carina/core/fixed_point.hpp"
#include "carina/reference/kernel.hpp"
#include "carina/reference/kernels/window_walk.hpp"

/// Pools work on stored values: a difference between the two scales is ignored.
namespace carina::reference::detail {

constexpr float pool_reals(const tensor& image, const vector<tap>& taps, int channel,
                           bool average) {
  float value = average ? 0 : std::numeric_limits<float>::lowest();
  for (const tap& t : taps) {
    const float x = real_at(image, t.pixel * image.shape[3] + channel);
    value = average ? value + x : std::max(value, x);
  }
  return average ? value / static_cast<float>(taps.size()) : value;
}

constexpr std::int64_t pool_integers(const tensor& image, const vector<tap>& taps, int channel,
                                     bool average, std::int32_t zero_point) {
  std::int64_t value = average ? 0 : INT64_MIN;
  for (const tap& t : taps) {
    const std::int64_t x = image.at(t.pixel * image.shape[3] + channel) - zero_point;
    value = average ? value + x : std::max(value, x);
  }
  return average ? rounding_divide(value, taps.size()) : value;
}

constexpr void run_pool(execution& e) {
  const tensor& image = e.in();
  const bool average = e.n.is<op::average_pool_2d>();
  const real_range bounds = bounds_of(e.n);
  const value_range range = output_range(e.n, e.out());
  const bool centred = averages_distances(e.n);
  const std::int32_t from = centred ? image.zero_point() : 0;
  const std::int32_t to = centred ? e.out().zero_point() : 0;
  std::int64_t written = 0;
  for_each_window(e, [&](const vector<tap>& taps) {
    for (int channel = 0; channel < image.shape[3]; ++channel, ++written) {
      if (is_real(image)) {
        e.put_real(written, bounds.clamp(pool_reals(image, taps, channel, average)));
      } else {
        e.put(written, range.clamp(pool_integers(image, taps, channel, average, from) + to));
      }
    }
  });
}

constexpr bool inspect_pool(inspection& c) {
  return c.keeps_type() && c.supports(c.n.attributes.dilation == size_2d{}, "dilation") &&
         c.supports_types(is_real(c.in()) || is_8_bit(c.in()) || c.in().type == int16) &&
         c.yields_inferred();
}

constexpr kernel kernel_for(one_of<op::average_pool_2d, op::max_pool_2d> auto /*type*/) {
  return {inspect_pool, run_pool};
}

}  // namespace carina::reference::detail
