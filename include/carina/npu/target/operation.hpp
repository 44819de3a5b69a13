#pragma once

#include <compare>
#include <cstdint>

#include "carina/core/shape.hpp"

// The vocabulary of NPU operations, shared by programs, command streams and the cycle model.
namespace carina::npu {

enum class operation : std::uint8_t {
  convolution,
  depthwise,
  matrix_product,  ///< U85: a 1x1 convolution whose weights are the second input.
  max_pool,
  average_pool,
  reduce_sum,
  // From here up to `mul`, and after `shift_left`, only the U85 has them.
  sum_pool,
  no_pool,  ///< Leaves the accumulators as they start.
  min_pool,
  arg_max_x,
  arg_max_y,
  resize_bilinear,
  resize_replicate,
  resize_nearest,
  mul,
  add,
  sub,
  min,
  max,
  leaky_relu,
  abs,
  clz,
  shift_right,
  shift_left,
  logical_shift_right,
  divide,
  equal,
  not_equal,
  greater_equal,
  greater,
  bit_and,
  bit_or,
  bit_xor,
  bit_not,
  bit_and_not,
};

inline constexpr int operation_count = static_cast<int>(operation::bit_and_not) + 1;

constexpr bool has_weights(operation op) { return op <= operation::depthwise; }
constexpr bool is_pooling(operation op) {
  return op >= operation::max_pool && op <= operation::arg_max_y;
}
constexpr bool is_resize(operation op) {
  return op >= operation::resize_bilinear && op <= operation::resize_nearest;
}
constexpr bool is_elementwise(operation op) { return op >= operation::mul; }
constexpr bool is_binary(operation op) {
  return is_elementwise(op) && (op < operation::leaky_relu || op > operation::clz) &&
         op != operation::bit_not;
}
/// True when each output channel reads every input channel.
constexpr bool mixes_channels(operation op) {
  return op == operation::convolution || op == operation::matrix_product ||
         op == operation::reduce_sum;
}

// These enumerations are numbered as in the registers.
enum class layout : std::uint8_t { nhwc, bricks /* NHCWB16 */ };
/// The last four are the U85's alone. It numbers them differently, and has `floor` for `truncate`.
enum class rounding : std::uint8_t {
  double_round,
  truncate,
  natural,
  double_asymmetric,
  symmetric,
  towards_zero,
  floor
};
enum class upscale : std::uint8_t { off, nearest, zeros };
/// How ADD and SUB scale their operands, which are counted after any swap.
enum class operand_scaling : std::uint8_t { both_16_bit, first_32_bit, second_32_bit };

/// The computed axes in the order in which a U85 stores them.
enum class transposition : std::uint8_t { hwc = 0, whc = 1, hcw = 2, wch = 3, chw = 6, cwh = 7 };

/// Three things, one for each computed axis, in the order in which the axes are stored.
template <class Triple>
constexpr Triple transposed(const Triple& computed, transposition order) {
  const auto& [h, w, c] = computed;
  switch (order) {
    case transposition::whc: return {w, h, c};
    case transposition::hcw: return {h, c, w};
    case transposition::wch: return {w, c, h};
    case transposition::chw: return {c, h, w};
    case transposition::cwh: return {c, w, h};
    default: return computed;
  }
}

/// The axis that a U85 stores backwards.
enum class reversal : std::uint8_t { off, height, width, depth };
enum class accumulator_start : std::uint8_t { reset, kept, from_ifm2 };

/// A U85's alternatives to the standard weight stream.
struct weight_coding {
  bool fast = false;
  bool sparse = false;  ///< Each four input channels have at least two zeros.

  friend constexpr auto operator<=>(weight_coding, weight_coding) = default;
};

inline constexpr int brick_channels = 16;

/// The order of a weight stream, which is also the order in which the MAC array works.
enum class weight_order : std::uint8_t { depth_first, part_kernel, depthwise };

/// How an operation slides over its input.
struct window {
  size_2d size{};  ///< Taps, before dilation.
  size_2d stride{};
  size_2d dilation{};
  npu::upscale upscale = upscale::off;

  constexpr size_2d dilated() const {
    return {(size.h - 1) * dilation.h + 1, (size.w - 1) * dilation.w + 1};
  }
  constexpr int upscale_factor() const { return upscale == upscale::off ? 1 : 2; }
  friend constexpr bool operator==(const window&, const window&) = default;
};

/// What a scale stream holds for each channel: a bias, a multiplier and a shift.
inline constexpr int scale_record_bytes = 10;

/// Multiplies by `multiplier / 2^shift`.
struct scaling {
  std::uint32_t multiplier = 1;
  int shift = 0;

  friend constexpr bool operator==(scaling, scaling) = default;
};

}  // namespace carina::npu
