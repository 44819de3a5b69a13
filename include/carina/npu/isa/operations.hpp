#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/core/integer.hpp"
#include "carina/core/shape.hpp"
#include "carina/npu/isa/feature_map.hpp"
#include "carina/npu/isa/registers.hpp"
#include "carina/npu/isa/u85_registers.hpp"
#include "carina/npu/target/operation.hpp"

// What the registers mean at the moment when an operation starts.
namespace carina::npu::isa {

/// Adjacent bytes of one region.
struct byte_range {
  int region = 0;
  std::int64_t address = 0;
  std::int64_t length = 0;

  constexpr std::int64_t end() const { return address + length; }
};

/// Stands for SHRAM, or a U85's table memory, where a region's number is expected.
inline constexpr int shram_region = region_count;

struct padding {
  int top = 0;
  int left = 0;
  int bottom = 0;
  int right = 0;

  constexpr bool any() const { return top + left + bottom + right > 0; }
};

/// A multiplication and its rounding.
struct rescaling {
  scaling by{};
  rounding mode = rounding::double_round;
  int headroom = 0;  ///< Double rounding first rounds at bit `31 - headroom`.

  friend constexpr bool operator==(const rescaling&, const rescaling&) = default;
};

using u85::table_kind;

constexpr int table_bytes(table_kind kind) {
  if (kind >= table_kind::int16_to_int16) return 2048;
  if (kind >= table_kind::int8_to_int16) return kind == table_kind::int8_to_int16 ? 512 : 1024;
  return kind == table_kind::off ? 0 : 256;
}

/// What happens to a value between its scaling and the output map.
struct output_stage {
  int function = activation::linear;  ///< Or the built-in tanh or sigmoid of a U55 or U65.
  table_kind table = table_kind::off;
  int table_offset = 0;  ///< From the first slot.
  bool clips = true;
  int clip_range = activation::clip_to_output;
  int min = 0;
  int max = 0;

  constexpr bool has_table() const { return table != table_kind::off; }
};

/// Along one axis of a resize, output i lies `(i * step + offset) / scale_n` inputs in.
struct resize_axis {
  int scale_n = 1;
  int step = 1;
  int offset = 0;

  struct sample {
    int before;
    int after;
    int fraction;  ///< Of the way between them, out of `scale_n`.
  };

  constexpr sample at(int output, int inputs) const {
    // One input further on, the position is not negative.
    const std::int64_t position = std::int64_t{output} * step + offset + scale_n;
    const auto after = static_cast<int>(position / scale_n);
    return {std::clamp(after - 1, 0, inputs - 1), std::min(after, inputs - 1),
            static_cast<int>(position % scale_n)};
  }
};

/// Where an operation keeps its buffers in SHRAM, in banks.
struct bank_layout {
  int ifm_end = 0;
  int ifm2_start = 0;
  int accumulator_start = 0;
};

inline constexpr int max_weight_streams = 4;

/// Any operation but a DMA. Fields that it does not use keep their default.
struct kernel {
  npu::operation operation = operation::convolution;
  bool on_u85 = false;
  feature_map ifm{};
  feature_map ifm2{};
  feature_map ofm{};  ///< Only a shape, if the accumulators are left for the next operation.

  npu::window window{};
  isa::padding padding{};
  weight_order order = weight_order::depth_first;
  weight_coding coding{};
  int cores = 1;
  byte_range weights[max_weight_streams]{};  ///< By core, or by a U85's decoder.
  byte_range scales[max_weight_streams]{};   ///< By core.
  resize_axis resize_rows{};
  resize_axis resize_columns{};

  bool has_scalar = false;  ///< `scalar` takes the place of IFM2, whose zero point still applies.
  int scalar = 0;
  bool swap_operands = false;
  npu::operand_scaling operand_scaling = operand_scaling::both_16_bit;
  rescaling first_scale{};
  rescaling second_scale{};

  bool wide_accumulators = false;
  accumulator_start start = accumulator_start::reset;
  bool global_scale = false;
  rescaling output_scale{};  ///< Its rounding applies to the scale stream too.
  output_stage output{};

  extent block{};
  extent micro_block{};
  bank_layout banks{};
  int blockdep = 0;

  constexpr std::int64_t weight_bytes() const {
    return weights[0].length + weights[1].length + weights[2].length + weights[3].length;
  }
  /// True if it reads a chaining buffer, and so is not the first of its chain.
  constexpr bool continues_chain() const { return ifm.chained || ifm2.chained; }

  /// The multiplications, additions or comparisons that it takes.
  constexpr double work() const {
    return static_cast<double>(ofm.shape.elements()) * window.size.h * window.size.w *
           (mixes_channels(operation) ? ifm.shape.c : 1);
  }

  /// Its `work`, with the elements and the bytes of streams that it reads.
  constexpr double steps() const {
    const auto streams = static_cast<double>(weight_bytes() + scales[0].length + scales[1].length);
    return work() + static_cast<double>(ifm.shape.elements()) + streams * blocks().h * blocks().w;
  }

  /// How many blocks the output has along each axis.
  constexpr extent blocks() const {
    return {ceil_div(ofm.shape.h, block.h), ceil_div(ofm.shape.w, block.w),
            ceil_div(ofm.shape.c, block.c)};
  }
};

/// Where the pieces of a DMA come from or go to.
struct transfer_side {
  int region = 0;
  std::int64_t address = 0;
  std::int64_t length = 0;  ///< Of each piece.
  std::int64_t row_stride = 0;
  std::int64_t plane_stride = 0;
  bool indexed = false;  ///< The rows are those that the index list names.

  constexpr byte_range piece(int plane, int row) const {
    return {region, address + plane * plane_stride + row * row_stride, length};
  }
  friend constexpr bool operator==(const transfer_side&, const transfer_side&) = default;
};

/// A DMA of `planes` x `rows` pieces.
struct transfer {
  transfer_side from{};
  transfer_side to{};
  int rows = 1;
  int planes = 1;
  transfer_side indices{};  ///< Of 32 bits each.
  int max_index = 0;

  constexpr bool indexed() const { return from.indexed || to.indexed; }
  constexpr std::int64_t pieces() const { return std::int64_t{rows} * planes; }
  constexpr std::int64_t size_bytes() const { return pieces() * from.length; }
  /// A step for each piece and for each byte.
  constexpr double steps() const {
    return static_cast<double>(pieces()) * static_cast<double>(from.length + 1);
  }
  /// How many rows of a plane a side can reach.
  constexpr int rows_of(const transfer_side& side) const {
    return side.indexed ? max_index + 1 : rows;
  }
};

}  // namespace carina::npu::isa
