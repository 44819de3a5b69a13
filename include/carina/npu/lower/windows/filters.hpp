#pragma once

#include <cstdint>
#include <utility>

#include "carina/core/integer.hpp"
#include "carina/npu/lower/context.hpp"
#include "carina/npu/program/filter.hpp"

// Making filters, and parts of filters.
namespace carina::npu {

inline constexpr int largest_weight = 255;
/// The input channels that the MAC array takes at once and, on most parts, the outputs that it
/// makes.
inline constexpr int mac_lanes = 8;

/// A filter whose weights are `weight_at(output, y, x, input)`.
constexpr filter computed_filter(context& c, vector<channel_scale> channels, size_2d size,
                                 int inputs, auto weight_at) {
  const std::int64_t per_output = std::int64_t{size.area()} * inputs;
  byte_vector data(2 * per_output * channels.size());
  char* to = data.data();
  for (int output = 0; output < channels.count(); ++output) {
    for (int tap = 0; tap < size.area(); ++tap) {
      for (int input = 0; input < inputs; ++input, to += 2) {
        store(to, static_cast<std::int16_t>(weight_at(output, tap / size.w, tap % size.w, input)));
      }
    }
  }
  return {.data = c.keep(std::move(data)),
          .type = element_type::int16,
          .step = {per_output, std::int64_t{size.w} * inputs, inputs, 1},
          .size = size,
          .inputs = inputs,
          .channels = std::move(channels)};
}

/// A depthwise filter that treats every channel alike, with the weights `weight_at(y, x)`.
constexpr filter uniform_filter(context& c, int channels, channel_scale scale, size_2d size,
                                auto weight_at) {
  filter f =
      computed_filter(c, {scale}, size, 1, [&](int, int y, int x, int) { return weight_at(y, x); });
  f.step.output = 0;
  f.channels.resize(channels, scale);
  return f;
}

/// The scales of `f`, `times` over.
constexpr vector<channel_scale> repeated_channels(const filter& f, int times) {
  vector<channel_scale> channels;
  for (int i = 0; i < times; ++i) channels.append(f.channels);
  return channels;
}

constexpr filter with_outputs(const filter& f, interval outputs) {
  filter part{f.data, f.type, f.zero_point, f.first + outputs.begin * f.step.output,
              f.step, f.size, f.inputs};
  for (int output = outputs.begin; output < outputs.end; ++output) {
    part.channels.push_back(f.channels[output]);
  }
  return part;
}

constexpr filter with_inputs(filter f, interval inputs) {
  f.first += inputs.begin * f.step.input;
  f.inputs = inputs.size();
  return f;
}

constexpr filter with_taps(filter f, interval rows, interval columns) {
  f.first += rows.begin * f.step.y + columns.begin * f.step.x;
  f.size = {rows.size(), columns.size()};
  return f;
}

/// The sum of the magnitudes of one output's weights.
constexpr std::int64_t total_weight(const filter& f, int output) {
  std::int64_t total = 0;
  for (int tap = 0; tap < f.size.area(); ++tap) {
    for (int input = 0; input < f.inputs; ++input) {
      const int weight = f.at(output, tap / f.size.w, tap % f.size.w, input);
      total += weight < 0 ? -weight : weight;
    }
  }
  return total;
}

}  // namespace carina::npu
