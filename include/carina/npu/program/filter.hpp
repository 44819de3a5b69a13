#pragma once

#include <cstdint>
#include <utility>

#include "carina/core/bytes.hpp"
#include "carina/core/shape.hpp"
#include "carina/core/vector.hpp"
#include "carina/graph/element_type.hpp"
#include "carina/npu/target/operation.hpp"

namespace carina::npu {

/// What turns one output channel's sum into its value.
struct channel_scale {
  std::int64_t bias = 0;
  npu::scaling scaling{};

  friend constexpr bool operator==(const channel_scale&, const channel_scale&) = default;
};

/// The constants of a convolution or a depthwise convolution.
///
/// The weights are a strided view of borrowed bytes, so flipping, grouping, transposing and
/// repeating a model's weights copies nothing.
struct filter {
  /// In elements; any may be zero or negative.
  struct steps {
    std::int64_t output = 0;
    std::int64_t y = 0;
    std::int64_t x = 0;
    std::int64_t input = 0;

    friend constexpr bool operator==(const steps&, const steps&) = default;
  };

  bytes data{};
  element_type type = element_type::int8;  ///< uint8, int8 or int16.
  std::int32_t zero_point = 0;
  std::int64_t first = 0;  ///< The element that is weight (0, 0, 0, 0).
  steps step{};
  size_2d size{};
  int inputs = 1;                    ///< 1 for a depthwise convolution.
  vector<channel_scale> channels{};  ///< One per output channel.

  constexpr int outputs() const { return channels.count(); }
  constexpr std::int64_t weight_count() const {
    return std::int64_t{outputs()} * size.area() * inputs;
  }

  /// A weight less the zero point, which must lie between -255 and 255.
  constexpr int at(int output, int y, int x, int input) const {
    const std::int64_t index =
        first + output * step.output + y * step.y + x * step.x + input * step.input;
    return static_cast<int>(load_element(data.data(), type, index)) - zero_point;
  }
};

/// For rows and columns exchanged.
constexpr filter transposed(filter f) {
  std::swap(f.step.y, f.step.x);
  std::swap(f.size.h, f.size.w);
  return f;
}

}  // namespace carina::npu
