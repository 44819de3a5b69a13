#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/core/math.hpp"
#include "carina/graph/attributes.hpp"

namespace carina::reference {

/// The two inputs around an output, and how far it lies from the first.
template <class Weight>
struct neighbours {
  int lower = 0;
  int upper = 0;
  Weight fraction{};  ///< Can be negative at the edge, where the two are the same input.
};

/// As TOSA places an output, in units of `steps.per_input`.
constexpr neighbours<int> stated_neighbours(resize_steps steps, int inputs, int output) {
  // Positions start at most one pixel before the first.
  const std::int64_t position =
      std::int64_t{output} * steps.per_output + steps.first + steps.per_input;
  const auto bounded = [&](std::int64_t index) {
    return static_cast<int>(std::clamp<std::int64_t>(index, 0, inputs - 1));
  };
  const std::int64_t upper = position / steps.per_input;
  return {bounded(upper - 1), bounded(upper), static_cast<int>(position % steps.per_input)};
}

/// Where the outputs of a resize fall along one axis of its input.
class resize_axis {
 public:
  /// The whole distance between neighbours in `fixed_point`.
  static constexpr int unit = 1 << 10;

  constexpr resize_axis(const attributes& options, int axis, int inputs, int outputs)
      : last_{inputs - 1},
        stated_{options.stated},
        steps_{axis == 1 ? options.resize_rows : options.resize_columns},
        corners_{options.align_corners},
        centres_{options.half_pixel_centers},
        from_{corners_ && outputs > 1 ? inputs - 1 : inputs},
        to_{corners_ && outputs > 1 ? outputs - 1 : outputs} {}

  /// For RESIZE_NEAREST_NEIGHBOR.
  constexpr int nearest(int output) const {
    if (stated_) {
      const neighbours<int> between = stated_neighbours(steps_, last_ + 1, output);
      return 2 * between.fraction >= steps_.per_input ? between.upper : between.lower;
    }
    const float position = centre_of(output);
    return bounded(math::to_integer(corners_ ? math::round(position) : math::floor(position)));
  }

  /// For RESIZE_BILINEAR in int8 and int16, which rounds the blend once, with ties away from zero.
  constexpr neighbours<int> fixed_point(int output) const {
    const std::int64_t step = (std::int64_t{from_} * unit + to_ / 2) / to_;
    const std::int64_t position = output * step + (centres_ ? step / 2 - unit / 2 : 0);
    const int lower = bounded(position / unit);
    return {lower, bounded((position + unit - 1) / unit),
            static_cast<int>(position - std::int64_t{lower} * unit)};
  }

  /// For RESIZE_BILINEAR in float32 and uint8.
  constexpr neighbours<float> floating_point(int output) const {
    const float position = centre_of(output) - (centres_ ? 0.5F : 0);
    const int lower = bounded(math::to_integer(math::floor(position)));
    return {lower, bounded(math::to_integer(math::ceil(position))),
            position - static_cast<float>(lower)};
  }

 private:
  constexpr float centre_of(int output) const {
    const float step = static_cast<float>(from_) / static_cast<float>(to_);
    return (static_cast<float>(output) + (centres_ ? 0.5F : 0)) * step;
  }
  constexpr int bounded(std::int64_t index) const {
    return static_cast<int>(std::clamp<std::int64_t>(index, 0, last_));
  }

  int last_;
  bool stated_;
  resize_steps steps_;
  bool corners_;
  bool centres_;
  int from_;
  int to_;
};

}  // namespace carina::reference
