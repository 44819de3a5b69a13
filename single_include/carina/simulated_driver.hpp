// Generated from include/ by tools/amalgamate.py. Do not edit.
// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <initializer_list>
#include <map>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>
#include "carina.hpp"

// carina/npu/sim/arithmetic.hpp

// The arithmetic that all kernel operations share.
namespace carina::npu::sim {

/// Remembers the first value that took an operation beyond what is known about the hardware.
class doubt {
 public:
  void raise(std::string_view what, std::int64_t value) {
    if (raised()) return;
    what_ = what;
    value_ = value;
  }
  bool raised() const { return !what_.empty(); }
  void describe(text& out) const { out.append(what_, " (", value_, ')'); }

 private:
  std::string_view what_;
  std::int64_t value_ = 0;
};

constexpr value_range range_of_bits(int bits, bool is_signed) {
  const std::int64_t count = std::int64_t{1} << bits;
  return is_signed ? value_range{-count / 2, count / 2 - 1} : value_range{0, count - 1};
}

constexpr value_range range_of(const isa::feature_map& map) {
  return range_of_bits(8 * map.element_bytes, map.is_signed);
}

/// The values that the clamp works on, which are also a table's indices.
constexpr value_range clip_range_of(const isa::kernel& k) {
  switch (k.output.clip_range) {
    case isa::activation::clip_to_uint8: return range_of_bits(8, false);
    case isa::activation::clip_to_int8: return range_of_bits(8, true);
    case isa::activation::clip_to_int16: return range_of_bits(16, true);
    default: return range_of(k.ofm);
  }
}

/// `(value * multiplier + nudge) >> shift`, in two halves, since a 32-bit host has no wider type.
/// Results far beyond every output type are limited, so that later sums cannot overflow.
constexpr std::int64_t shifted_product(std::int64_t value, std::uint32_t multiplier,
                                       std::int64_t nudge, int shift) {
  constexpr std::int64_t limit = std::int64_t{1} << 60;
  const std::uint64_t low = std::uint64_t{static_cast<std::uint32_t>(value)} * multiplier +
                            static_cast<std::uint32_t>(nudge);
  const std::int64_t high =
      (value >> 32) * multiplier + (nudge >> 32) + static_cast<std::int64_t>(low >> 32);
  if (shift >= 32) return std::clamp(high >> (shift - 32), -limit, limit);
  const std::int64_t most = limit >> (31 - shift);
  const std::int64_t whole = std::clamp(high, -most, most) << (32 - shift);
  return std::clamp(whole + (static_cast<std::uint32_t>(low) >> shift), -limit, limit);
}

namespace detail {

/// What a rounding adds before the shift. It does not branch on `negative`, which is 0 or 1 at
/// random.
inline std::int64_t nudge_for(const isa::rescaling& how, std::int64_t negative) {
  const auto half = static_cast<std::int64_t>((std::uint64_t{1} << how.by.shift) >> 1);
  const std::int64_t first = how.by.shift + how.headroom > 31 ? 1 << (30 - how.headroom) : 0;
  if (how.mode == rounding::double_round) return half + first - 2 * first * negative;
  if (how.mode == rounding::natural || half == 0) return half;
  if (how.mode == rounding::double_asymmetric) return half + first;
  if (how.mode == rounding::symmetric) return half - negative;
  return how.mode == rounding::towards_zero ? (half - 1 + half) * negative : 0;
}

inline void check_truncation(std::int64_t value, scaling by, doubt& doubts) {
  const std::uint64_t low_bits = static_cast<std::uint64_t>(value) * by.multiplier;
  if (value < 0 && (low_bits & ((std::uint64_t{1} << by.shift) - 1)) != 0)
    doubts.raise("a negative value is truncated", value);
}

}  // namespace detail

/// `value * multiplier / 2^shift`, from the exact product.
[[gnu::always_inline]] inline std::int64_t scale(std::int64_t value, const isa::rescaling& how,
                                                 doubt& doubts) {
  if (how.mode == rounding::truncate) detail::check_truncation(value, how.by, doubts);
  return shifted_product(value, how.by.multiplier, detail::nudge_for(how, -(value >> 63)),
                         how.by.shift & 63);
}

inline void check_accumulator(const isa::kernel& k, std::int64_t sum, doubt& doubts) {
  const int wide_bits = k.on_u85 ? 48 : 40;
  if (range_of_bits(k.wide_accumulators ? wide_bits : 32, true).clamp(sum) != sum) {
    doubts.raise("an accumulator overflows", sum);
  }
}

/// The one saturation that Vela relies on: its Python core's softmax doubles each row's reciprocal,
/// which for a sum of one gives 2^31, give or take the iteration's error.
inline bool is_saturated_reciprocal(const isa::kernel& k, std::int64_t value) {
  return k.operation == operation::mul && k.ifm.element_bytes == 4 && k.ofm.shape.c == 1 &&
         value > INT32_MAX && value - INT32_MAX < 16;
}

namespace detail {

/// The values that a table has entries for.
constexpr value_range domain_of(isa::table_kind kind) {
  if (kind == isa::table_kind::sigmoid) return {-0x1F000, 0x1EFFF};
  if (kind == isa::table_kind::tanh) return {-0x10000, 0xFFFF};
  return range_of_bits(kind >= isa::table_kind::int16_to_int16 ? 16 : 8,
                       kind != isa::table_kind::uint8_to_uint8);
}

/// An entry is a start and a slope. The result has `fraction_bits` more bits than they do.
inline std::int64_t interpolate(const char* table, std::int64_t value, int fraction_bits) {
  const char* const entry = table + 4 * (256 + (value >> fraction_bits));
  return (std::int64_t{load<std::int16_t>(entry)} << fraction_bits) +
         load<std::int16_t>(entry + 2) * (value & ((1 << fraction_bits) - 1));
}

inline std::int64_t look_up(isa::table_kind kind, const char* table, std::int64_t value) {
  using enum isa::table_kind;
  const int negative = value < 0 ? 1 : 0;
  switch (kind) {
    case uint8_to_uint8: return load<std::uint8_t>(table + value);
    case int8_to_int8: return load<std::int8_t>(table + (value + 128));
    case int8_to_int16: return load<std::int16_t>(table + 2 * (value + 128));
    case int8_to_int32: return load<std::int32_t>(table + 4 * (value + 128));
    case int16_to_int16: return (interpolate(table, value, 7) + 64) >> 7;
    case int16_to_int32: return interpolate(table, value, 7);
    case tanh: return (interpolate(table, value, 8) + 128 - negative) >> 8;
    default: return 16384 + ((interpolate(table, value, 9) + 512 - negative) >> 10);
  }
}

inline void apply_table(const isa::kernel& k, const char* table, std::span<std::int64_t> values,
                        doubt& doubts) {
  const isa::table_kind kind = k.output.table;
  const value_range domain = domain_of(kind);
  const value_range range = range_of(k.ofm);
  for (std::int64_t& value : values) {
    const std::int64_t index = domain.clamp(value);
    if (index != value && kind < isa::table_kind::tanh)
      doubts.raise("a value is outside its table", value);
    value = look_up(kind, table, index);
    if (kind >= isa::table_kind::int16_to_int16 && range.clamp(value) != value)
      doubts.raise("a table's result overflows", value);
  }
}

inline void clip(std::span<std::int64_t> values, std::int64_t zero_point, value_range to) {
  for (std::int64_t& value : values) value = std::min(std::max(value + zero_point, to.min), to.max);
}

inline void apply_u55_stage(const isa::kernel& k, std::span<std::int64_t> values, doubt& doubts) {
  if (!k.output.clips) {
    for (std::int64_t& value : values) {
      const std::int64_t saturated = std::clamp<std::int64_t>(value, INT32_MIN, INT32_MAX);
      if (saturated != value && !is_saturated_reciprocal(k, value)) {
        doubts.raise("a 32-bit output saturates", value);
      }
      value = saturated;
    }
    return;
  }
  if (k.output.function == isa::activation::tanh) {
    for (std::int64_t& value : values) value = fixed::tanh(value);
  } else if (k.output.function == isa::activation::sigmoid) {
    for (std::int64_t& value : values) value = fixed::sigmoid(value);
  }
  const value_range range = clip_range_of(k);
  clip(values, k.ofm.zero_point, {range.clamp(k.output.min), range.clamp(k.output.max)});
}

inline void apply_u85_stage(const isa::kernel& k, std::span<std::int64_t> values, doubt& doubts) {
  for (std::int64_t& value : values) {
    if (k.ofm.element_bytes == 8) {
      if (range_of_bits(60, true).clamp(value) != value)
        doubts.raise("a result is beyond 60 bits", value);
      continue;
    }
    const std::int64_t exact = value + k.ofm.zero_point;
    value = static_cast<std::int32_t>(exact);
    if (value != exact) doubts.raise("a result wraps at 32 bits", exact);
  }
  if (k.output.clips && k.ofm.element_bytes < 8 && k.output.table < isa::table_kind::tanh)
    clip(values, 0, {k.output.min, k.output.max});
}

}  // namespace detail

/// Turns scaled values into those whose low bytes are stored: curve, zero point, clamp and table.
inline void apply_output_stage(const isa::kernel& k, const char* table,
                               std::span<std::int64_t> values, doubt& doubts) {
  k.on_u85 ? detail::apply_u85_stage(k, values, doubts)
           : detail::apply_u55_stage(k, values, doubts);
  if (k.output.has_table()) detail::apply_table(k, table, values, doubts);
}

}  // namespace carina::npu::sim

// carina/npu/sim/fast_decoder.hpp

// A decoder for the U85's fast weight format. It shares no code with Carina's encoder.
namespace carina::npu::sim {

/// Fails unless `stream` is well formed and holds `count` weights, and less than 32 bytes more.
///
/// A header of 32 bytes gives the width of each weight's field, an offset for fields of 8 bits, and
/// a palette for those of 4 or 2.
inline result<std::vector<std::int16_t>> decode_fast_weights(bytes stream, std::int64_t count) {
  constexpr int header_bytes = 32;
  constexpr int offset_byte = 13;
  constexpr int palette_bit = 112;
  if (stream.size() < header_bytes) return fail("the fast stream has no header");
  const auto field = [stream](std::int64_t first, int bits) {
    const char* const at = stream.data() + first / 8;
    const int word = first % 8 + bits > 8 ? load<std::uint16_t>(at) : load<std::uint8_t>(at);
    return word >> (first % 8) & ((1 << bits) - 1);
  };
  const int mode = field(0, 8);
  const int offset = (field(std::int64_t{8} * offset_byte, 8) ^ 0x80) - 0x80;
  if (mode > 2 || (mode != 1 && offset != 0) ||
      std::ranges::any_of(stream.subspan(1, offset_byte - 1), [](char c) { return c != 0; })) {
    return fail("the fast stream's header has reserved bits set");
  }
  constexpr int bits_by_mode[] = {4, 8, 2};
  const int bits = bits_by_mode[mode];
  const std::int64_t needed = header_bytes + round_up(ceil_div(count * bits, 8), 32);
  if (std::ssize(stream) != needed)
    return fail("the fast stream has ", stream.size(), " bytes instead of ", needed);

  std::int16_t weight_of[256]{};
  for (int i = 0; i < 1 << bits; ++i) {
    const int entry = bits == 8 ? 0 : field(palette_bit + 9 * i, 9);
    const int in_palette = entry % 2 == 0 ? entry / 2 : -(entry / 2);
    weight_of[i] = static_cast<std::int16_t>(bits == 8 ? (i ^ 0x80) - 0x80 - offset : in_palette);
  }
  std::vector<std::int16_t> weights(static_cast<std::size_t>(count));
  std::int64_t at = std::int64_t{8} * header_bytes - bits;
  for (std::int16_t& weight : weights) weight = weight_of[field(at += bits, bits)];
  return weights;
}

}  // namespace carina::npu::sim

// carina/npu/sim/findings.hpp

namespace carina::npu::sim {

/// The ways in which a compiled model can be wrong whatever outputs it happens to give.
enum class hazard : std::uint8_t {
  bad_command,  ///< Unknown or truncated, or it needs a register that is unset or out of range.
  bad_weights,
  out_of_region,
  misaligned,
  bad_shram_layout,
  bad_block,  ///< It does not suit a U85's MAC array or fixed buffers.
  unwritten_read,
  missing_table,
  missing_wait,
  unsafe_blockdep,
  unsafe_overlap,
  bad_plan,
  unconfirmed,  ///< Depends on behaviour that no public source settles.
};

constexpr std::string_view name_of(hazard kind) {
  constexpr std::string_view names[] = {
      "bad command",          "bad weights",     "out of region",  "misaligned",
      "bad SHRAM layout",     "bad block",       "unwritten read", "missing table",
      "missing wait",         "unsafe BLOCKDEP", "unsafe overlap", "bad memory plan",
      "unconfirmed behaviour"};
  return names[static_cast<int>(kind)];
}

struct finding {
  hazard kind = hazard::bad_command;
  int node = none;     ///< The operator's index in the compiled model.
  int command = none;  ///< A byte offset in that operator's command stream.
  std::string message{};

  void describe(text& out) const {
    if (node != none) out.append("operator ", node, command == none ? ": " : ", ");
    if (command != none) out.append("command ", isa::position{command}, ": ");
    out.append(name_of(kind), ": ", message);
  }
};

/// A condition that makes a finding.
struct rule {
  bool broken;
  std::string_view message;
};

/// Collects findings, at most one of a kind for each place.
class finding_log {
 public:
  /// One fault often causes many more, so only the first few of each kind are kept.
  static constexpr int kept_of_each_kind = 10;

  /// Says where the findings that follow are.
  void move_to(int node, int command = none) {
    node_ = node;
    command_ = command;
  }
  void move_to(isa::position at) { command_ = at.offset; }

  /// Always false, so that a check can return it.
  bool report(hazard kind, const auto&... parts) {
    int of_kind = 0;
    for (const finding& earlier : findings_) {
      if (earlier.kind != kind) continue;
      if (earlier.node == node_ && earlier.command == command_) return false;
      ++of_kind;
    }
    if (of_kind < kept_of_each_kind) {
      findings_.push_back({kind, node_, command_, std::string{text::of(parts...).view()}});
    }
    return false;
  }

  /// Reports the first rule that is broken. True if there is none.
  bool enforce(hazard kind, std::initializer_list<rule> rules) {
    for (const rule& r : rules) {
      if (r.broken) return report(kind, r.message);
    }
    return true;
  }

  const std::vector<finding>& findings() const { return findings_; }

 private:
  std::vector<finding> findings_;
  int node_ = none;
  int command_ = none;
};

}  // namespace carina::npu::sim

// carina/npu/sim/buffer_rules.hpp

// Which blocks suit a U85's MAC array and fixed buffers, worked out independently of the scheduler.
namespace carina::npu::sim {

/// The input channels that one job has room for.
inline int u85_job_depth(const isa::kernel& k, const accelerator& npu) {
  if (!mixes_channels(k.operation)) return k.block.c;
  if (k.operation == operation::reduce_sum) return k.ifm.element_bytes == 4 ? 32 : 64;
  if (k.order == weight_order::part_kernel) return 16;
  if (k.coding.sparse) return k.ifm.element_bytes == 1 ? 128 : 64;
  return k.micro_block.c == 16 && npu.macs < 512 ? 32 : 64;
}

namespace detail {

/// The bit of `micro_block_choice::serves` that an operation needs, or all bits if any will do.
inline unsigned service_for(const isa::kernel& k) {
  const bool wide = k.ifm.element_bytes > 1;
  if (is_elementwise(k.operation) || (k.operation == operation::no_pool && !k.ofm.present()))
    return ~0U;
  if (is_resize(k.operation)) return serves::resize;
  if (k.operation == operation::reduce_sum) return serves::reduce_sum;
  if (k.operation == operation::matrix_product) return serves::matrix_product;
  if (k.operation != operation::convolution)
    return wide ? serves::channels_wide : serves::channels_8_bit;
  return wide && k.window.size == size_2d{} && k.order == weight_order::depth_first
             ? serves::pointwise_16_bit
             : serves::convolution;
}

inline std::int64_t input_buffer_bytes(const isa::kernel& k, const accelerator& npu,
                                       const micro_block_choice& micro) {
  const window& w = k.window;
  const int depth = u85_job_depth(k, npu);
  const int grade = std::clamp(ceil_div(depth * k.ifm.element_bytes, 16), 1, 3) - 1;
  const int granule = std::min(16 << grade, npu.macs == 128 ? 32 : 64);
  const auto size_bytes = [&](int rows, int columns, int channels) {
    const size_2d unit = micro.input_unit[grade];
    return extent{round_up(rows, unit.h), round_up(columns, unit.w),
                  round_up(channels * k.ifm.element_bytes, granule)}
        .elements();
  };
  const auto span = [&w](int block, int stride, int dilated) {
    return ceil_div((block - 1) * stride + std::min(dilated, sub_kernel_size), w.upscale_factor());
  };
  const extent whole = k.ifm.shape;
  const std::int64_t needed =
      size_bytes(span(k.block.h, w.stride.h, w.dilated().h),
                 span(k.block.w, w.stride.w, w.dilated().w), std::min(depth, whole.c));
  // For DEPTHWISE and POOL, Vela counts on a block needing no more room than the whole input.
  const bool is_channelwise = k.operation == operation::depthwise || is_pooling(k.operation);
  return is_channelwise ? std::min(needed, size_bytes(whole.h, whole.w, whole.c)) : needed;
}

inline void check_block_shape(const isa::kernel& k, finding_log& log) {
  const extent block = k.block;
  const extent micro = k.micro_block;
  const extent stored = transposed(block, k.ofm.transposition);
  const int granule = std::max(brick_channels, has_weights(k.operation) ? micro.c : 1);
  const bool splits_bricks = k.ofm.layout == layout::bricks && stored.c % brick_channels != 0 &&
                             k.ofm.transposition != transposition::hwc;
  const bool ragged_reversal =
      k.ofm.reversal == reversal::depth && k.ofm.shape.c % std::max(brick_channels, micro.c) != 0;
  log.enforce(hazard::bad_block,
              {{!is_resize(k.operation) && (block.h % micro.h != 0 || block.w % micro.w != 0),
                "the block is not made of micro-blocks"},
               {block.c < k.ofm.shape.c && block.c % granule != 0,
                "the block splits the depth inside a brick or a micro-block"},
               {stored.h > largest_u85_block.h || stored.w > largest_u85_block.w,
                "the transposed block is too large"},
               {splits_bricks, "the transposed block splits a brick"},
               {ragged_reversal && (k.ofm.layout != layout::nhwc || block.c > brick_channels),
                "reversing a ragged depth needs NHWC and a block at most 16 deep"}});
}

inline void check_resize_block(const isa::kernel& k, const accelerator& npu, finding_log& log) {
  const int columns = npu.buffers.chaining / (96 * k.ifm.element_bytes);
  log.enforce(hazard::bad_block,
              {{k.block.h != 1 || k.block.c > brick_channels,
                "a resize's block is one row of at most 16 channels"},
               {(k.block.w - 1) * k.resize_columns.step > (columns - 2) * k.resize_columns.scale_n,
                "a resize's block spans too many columns"}});
}

}  // namespace detail

/// False if the MAC array cannot take the micro-block's shape for this operation.
inline bool check_u85_block(const isa::kernel& k, const accelerator& npu, finding_log& log) {
  const auto choices = micro_blocks_of(npu);
  const auto micro = std::ranges::find(choices, k.micro_block, &micro_block_choice::shape);
  if (micro == choices.end() ||
      (!k.continues_chain() && (micro->serves & detail::service_for(k)) == 0)) {
    return log.report(hazard::bad_block, "the operation cannot use micro-blocks of ",
                      k.micro_block);
  }
  detail::check_block_shape(k, log);
  if (is_resize(k.operation)) detail::check_resize_block(k, npu, log);
  if (is_resize(k.operation) || is_elementwise(k.operation)) return true;
  const auto fit = [&](std::string_view what, std::int64_t needed, int room) {
    if (needed <= room) return;
    log.report(hazard::bad_block, "a block of ", k.block, " needs ", needed, " bytes for ", what,
               " but has ", room);
  };
  const extent sums{k.block.h, k.block.w, round_up(k.block.c, brick_channels)};
  fit("accumulators", sums.elements() * (k.wide_accumulators ? 8 : 4), npu.buffers.accumulators);
  fit("the IFM", detail::input_buffer_bytes(k, npu, *micro), npu.buffers.input);
  return true;
}

}  // namespace carina::npu::sim

// carina/npu/sim/stream_order.hpp

// The order of the weights in a stream, worked out independently of the encoder.
namespace carina::npu::sim {

/// All that decides the form of an operation's weight and scale streams.
struct stream_format {
  weight_order order;
  int outputs, inputs;
  int height, width;          ///< In taps.
  int sub_height, sub_width;  ///< Of a sub-kernel.
  int input_bytes;
  int block_depth, group_depth;  ///< On each core.
  int cores;
  bool has_scales;

  bool on_u85;
  int macs, decoders;
  weight_coding coding;
  int stride_h, stride_w;
  int slice;  ///< Of the input channels, for one job.
  bool wide_accumulators;

  static stream_format of(const isa::kernel& k, const accelerator& npu) {
    const size_2d stride =
        k.on_u85 && k.order != weight_order::depth_first ? k.window.stride : size_2d{};
    return {k.order,
            k.ofm.shape.c,
            k.order == weight_order::depthwise ? 1 : k.ifm.shape.c,
            k.window.size.h,
            k.window.size.w,
            sub_kernel_size / k.window.dilation.h,
            sub_kernel_size / k.window.dilation.w,
            k.ifm.element_bytes,
            ceil_div(k.block.c, k.cores),
            k.micro_block.c,
            k.cores,
            k.ofm.present(),
            k.on_u85,
            npu.macs,
            npu.decoders,
            k.coding,
            stride.h,
            stride.w,
            k.on_u85 && k.order != weight_order::depthwise ? u85_job_depth(k, npu) : 1,
            k.on_u85 && k.wide_accumulators};
  }
  int outputs_of(int core) const { return ceil_div(outputs - core, cores); }
  int streams() const { return on_u85 ? decoders : std::min(cores, outputs); }

  /// On a U85, the input channels to which each group of taps is applied,
  int part() const {
    return order == weight_order::part_kernel && input_bytes == 2 && !coding.sparse ? 8 : slice;
  }
  /// and the size of such a group.
  int tap_group() const {
    if (order == weight_order::depth_first) return 1;
    return order == weight_order::part_kernel && input_bytes == 1 && !coding.sparse ? 5 : 10;
  }
  friend auto operator<=>(const stream_format&, const stream_format&) = default;
};

namespace detail {

template <class Visit>
class u55_walk {
 public:
  u55_walk(const stream_format& format, int core, Visit visit)
      : f_{format}, core_{core}, outputs_{format.outputs_of(core)}, visit_{visit} {}

  void run() {
    const bool deep = f_.order == weight_order::depth_first && f_.input_bytes == 1;
    const int input_block = deep ? 32 : 16;
    for (int output = 0; output < outputs_; output += f_.block_depth) {
      for (int input = 0; input < f_.inputs; input += input_block) {
        walk_kernel({output, std::min(output + f_.block_depth, outputs_)},
                    {input, input + input_block});
      }
    }
  }

 private:
  void walk_kernel(interval outputs, interval inputs) {
    for (int y = 0; y < f_.height; y += f_.sub_height) {
      for (int x = 0; x < f_.width; x += f_.sub_width) {
        const isa::box part{{y, std::min(y + f_.sub_height, f_.height)},
                            {x, std::min(x + f_.sub_width, f_.width)},
                            inputs};
        if (f_.order == weight_order::depth_first) {
          walk_taps(outputs, part, 1);
          continue;
        }
        const int tap_group = f_.order == weight_order::part_kernel && f_.input_bytes == 2 ? 2 : 4;
        for (int input = inputs.begin; input < std::min(inputs.end, f_.inputs); input += 8) {
          walk_taps(outputs, {part.rows, part.columns, {input, input + 8}}, tap_group);
        }
      }
    }
  }

  void walk_taps(interval outputs, const isa::box& part, int tap_group) {
    const int lanes = f_.order == weight_order::depthwise ? 1 : 8;
    const int width = part.columns.size();
    const int taps = part.rows.size() * width;
    for (int group = outputs.begin; group < outputs.end; group += f_.group_depth) {
      for (int tap = 0; tap < round_up(taps, tap_group); ++tap) {
        const int place =
            ((part.rows.begin + tap / width) * f_.width + part.columns.begin + tap % width) *
            f_.inputs;
        for (int input = part.channels.begin; input < part.channels.end; input += 8) {
          const int real = tap < taps ? std::clamp(f_.inputs - input, 0, lanes) : 0;
          for (int output = group; output < group + f_.group_depth; ++output) {
            visit_(output * f_.cores + core_, place + input, output < outputs.end ? real : 0,
                   lanes);
          }
        }
      }
    }
  }

  const stream_format& f_;
  int core_;
  int outputs_;
  Visit visit_;
};

template <class Visit>
class u85_walk {
 public:
  u85_walk(const stream_format& format, int decoder, Visit visit)
      : f_{format}, decoder_{decoder}, visit_{visit} {
    for (int x = 0; x < f_.width; x += f_.sub_width) {
      for (int y = 0; y < f_.height; y += f_.sub_height) {
        sub_kernels_.push_back(padded(taps_of({y, std::min(y + f_.sub_height, f_.height)},
                                              {x, std::min(x + f_.sub_width, f_.width)})));
      }
    }
  }

  void run() {
    const int slices = ceil_div(f_.inputs, f_.slice);
    for (int output = 0; output < f_.outputs; output += f_.block_depth) {
      const bool backwards = output / f_.block_depth % 2 != 0;
      for (int i = 0; i < slices; ++i) {
        const int input = (backwards ? slices - 1 - i : i) * f_.slice;
        walk_job({output, std::min(output + f_.block_depth, f_.outputs)},
                 {input, std::min(input + f_.slice, f_.inputs)});
      }
    }
  }

 private:
  static constexpr int empty_tap = -1;

  /// Each phase of the stride in turn, snaking through its rows.
  std::vector<int> taps_of(interval rows, interval columns) const {
    std::vector<int> taps;
    for (int phase = 0; phase < f_.stride_h * f_.stride_w; ++phase) {
      bool backwards = false;
      for (int y = rows.begin + phase / f_.stride_w; y < rows.end; y += f_.stride_h) {
        const auto before = std::ssize(taps);
        for (int x = columns.begin + phase % f_.stride_w; x < columns.end; x += f_.stride_w)
          taps.push_back(y * f_.width + x);
        if (backwards) std::reverse(taps.begin() + before, taps.end());
        backwards = !backwards;
      }
    }
    return taps;
  }

  int gap() const {
    if (f_.order != weight_order::depthwise) return 0;
    if (f_.macs >= 1024) return 6;
    return f_.macs == 512 || f_.input_bytes == 2 ? 2 : 0;
  }

  std::vector<int> padded(const std::vector<int>& taps) const {
    const int group = f_.tap_group();
    const auto count = static_cast<int>(taps.size());
    std::vector<int> all(static_cast<std::size_t>(ceil_div(count, group) * (group + gap())),
                         empty_tap);
    for (int i = 0; i < count; ++i) all.begin()[i + i / group * gap()] = taps.begin()[i];
    return all;
  }

  void walk_job(interval outputs, interval inputs) {
    for (const std::vector<int>& taps : sub_kernels_) {
      for (int input = inputs.begin; input < inputs.end; input += f_.part()) {
        for (int output = outputs.begin; output < outputs.end; output += f_.group_depth) {
          for (const int tap : taps)
            walk_tap({output, std::min(output + f_.group_depth, outputs.end)}, tap, input);
        }
      }
    }
  }

  /// The decoders take turns at four outputs.
  void walk_tap(interval outputs, int tap, int first_input) {
    const int lanes = std::min(f_.coding.sparse ? 16 : 8, f_.slice);
    for (int input = first_input; input < first_input + f_.part(); input += lanes) {
      const int real = tap == empty_tap ? 0 : std::clamp(f_.inputs - input, 0, lanes);
      for (int i = 0; i < f_.group_depth / f_.decoders; ++i) {
        const int output = outputs.begin + (i / 4 * f_.decoders + decoder_) * 4 + i % 4;
        visit_(output, tap * f_.inputs + input, output < outputs.end ? real : 0, lanes);
      }
    }
  }

  const stream_format& f_;
  int decoder_;
  Visit visit_;
  std::vector<std::vector<int>> sub_kernels_;  ///< Their taps, as row-major numbers.
};

}  // namespace detail

/// Follows one stream, and calls `visit(output, place, real, lanes)` for each group of lanes. The
/// first `real` of them belong at `place` in the output's row; the rest are padding.
void walk_stream(const stream_format& format, int stream, auto visit) {
  if (format.on_u85) return detail::u85_walk{format, stream, visit}.run();
  detail::u55_walk{format, stream, visit}.run();
}

}  // namespace carina::npu::sim

// carina/npu/sim/weight_decoder.hpp

// A decoder for the compressed weight format, MLW. It shares no code with Carina's encoder.
namespace carina::npu::sim {

namespace detail {

/// Reads fields lowest bit first. Beyond the end it gives zeros.
class bit_reader {
 public:
  explicit bit_reader(bytes stream)
      : padded_(stream.size() + 4), size_bits_{static_cast<std::int64_t>(stream.size()) * 8} {
    std::copy(stream.begin(), stream.end(), padded_.begin());
  }

  /// At most 24 bits.
  unsigned peek(int bits) const {
    const auto word = load<std::uint32_t>(padded_.data() + std::min(at_, size_bits_) / 8);
    return word >> (at_ & 7) & ((1U << bits) - 1);
  }
  int take(int bits) {
    const unsigned value = peek(bits);
    at_ += bits;
    return static_cast<int>(value);
  }
  std::int64_t bits_left() const { return size_bits_ - at_; }

 private:
  std::vector<char> padded_;
  std::int64_t size_bits_;
  std::int64_t at_ = 0;
};

/// The Golomb-Rice numbers of one slice: either its weights' indices or its zero runs.
/// Quotients arrive a chunk ahead of their remainders.
class rice_numbers {
 public:
  void reset(int count, int remainder_bits) {
    values_.resize(static_cast<std::size_t>(count) + max_lanes);
    count_ = count;
    remainder_bits_ = remainder_bits;
    quotients_ = complete_ = carry_ = 0;
  }

  /// Counts those from the lanes that fill a slice's last chunk too.
  int quotients() const { return quotients_; }
  bool needs_quotients() const { return quotients_ < count_; }
  bool finished() const { return complete_ == count_; }
  const std::int64_t* values() const { return values_.data(); }

  void add_lane(int value, bool ends_quotient) {
    carry_ += value;
    values_[static_cast<std::size_t>(quotients_)] = carry_;
    quotients_ += ends_quotient ? 1 : 0;
    carry_ = ends_quotient ? 0 : carry_;
  }

  void read_remainders(bit_reader& in, int up_to) {
    for (const int last = std::min(up_to, count_); complete_ < last; ++complete_) {
      std::int64_t& value = values_[static_cast<std::size_t>(complete_)];
      value = value << remainder_bits_ | in.take(remainder_bits_);
    }
  }

  static constexpr int max_lanes = 12;

 private:
  std::vector<std::int64_t> values_;
  int count_ = 0;
  int remainder_bits_ = 0;
  int quotients_ = 0;
  int complete_ = 0;
  std::int64_t carry_ = 0;
};

class mlw_decoder {
 public:
  mlw_decoder(bytes stream, std::int64_t expected) : in_{stream}, expected_{expected} {}

  result<std::vector<std::int16_t>> decode() {
    for (int run_bits = in_.take(3); run_bits != end_marker; run_bits = in_.take(3)) {
      if (const status header = read_header(run_bits); !header) return header;
      while (!indices_.finished() || !runs_.finished()) read_chunk();
      if (in_.bits_left() < 3) return fail("the stream ends inside a slice");
      if (const status slice = expand_slice(); !slice) return slice;
    }
    while (in_.bits_left() > 0) {
      if (in_.take(1) == 0) return fail("the stream goes on after its end marker");
    }
    if (std::ssize(weights_) == expected_) return std::move(weights_);
    return fail("the stream holds ", weights_.size(), " weights instead of ", expected_);
  }

 private:
  static constexpr int end_marker = 7;
  static constexpr int no_runs = 6;
  static constexpr int plain_indices = 7;
  static constexpr int index_limit = 512;

  status read_header(int run_bits) {
    count_ = in_.take(15) + 1;
    int index_bits = in_.take(3);
    truncated_ = in_.take(1) != 0;
    new_palette_ = in_.take(1) != 0;
    if (run_bits == 4 || run_bits == 5 || index_bits == 6) return fail("a slice has a bad header");
    const bool had_runs = std::exchange(has_runs_, run_bits != no_runs);
    if (!new_palette_ && (weights_.empty() || had_runs != has_runs_)) {
      return fail("a slice lacks the new palette that it needs");
    }
    if (new_palette_) read_palette();

    plain_ = index_bits == plain_indices;
    if (plain_) index_bits = plain_bits_;
    index_limit_ = std::min(index_limit, 32 << index_bits);
    weight_lanes_ = plain_ && index_bits > 5 ? 8 : rice_numbers::max_lanes;
    run_lanes_ = run_bits == 3 ? 8 : rice_numbers::max_lanes;
    indices_.reset(count_, index_bits);
    runs_.reset(has_runs_ ? count_ + (new_palette_ ? 1 : 0) : 0, run_bits);
    return {};
  }

  void read_palette() {
    const int direct_offset = in_.take(5);
    const int size_field = in_.take(5);
    const int entry_bits = in_.take(3) + 2;
    const int entries = size_field == 0 ? 0 : size_field + 1;
    plain_bits_ = entries == 0
                      ? entry_bits
                      : static_cast<int>(std::bit_width(static_cast<unsigned>(size_field)));
    for (int index = 0; index < index_limit; ++index) {
      const int folded = index < entries ? in_.take(entry_bits) : index - entries + direct_offset;
      weight_of_[index] = static_cast<std::int16_t>(folded % 2 == 0 ? folded / 2 : -(folded / 2));
    }
  }

  void read_chunk() {
    const int earlier_indices = indices_.quotients();
    const int earlier_runs = runs_.quotients();
    const int lead = has_runs_ ? earlier_indices - earlier_runs : 0;
    const bool has_weight_lanes = lead < 8 && indices_.needs_quotients();
    const auto at_least_one =
        static_cast<unsigned>(has_weight_lanes && !plain_ ? in_.take(weight_lanes_) : 0);
    if (lead >= 0 && runs_.needs_quotients()) {
      const int lanes = in_.take(run_lanes_);
      for (int i = 0; i < run_lanes_; ++i) runs_.add_lane(lanes >> i & 1, (lanes >> i & 1) == 0);
    }
    if (has_weight_lanes) {
      auto twos = static_cast<unsigned>(in_.take(std::popcount(at_least_one)));
      for (int i = 0; i < weight_lanes_; ++i) {
        const unsigned one = at_least_one >> i & 1;
        const unsigned two = one & twos;
        twos >>= one;
        indices_.add_lane(static_cast<int>(one + two), two == 0 || truncated_);
      }
    }
    indices_.read_remainders(in_, earlier_indices);
    runs_.read_remainders(in_, earlier_runs);
  }

  status expand_slice() {
    const std::int64_t* run = runs_.values();
    std::int64_t total = std::ssize(weights_) + count_;
    const int run_count = has_runs_ ? count_ + (new_palette_ ? 1 : 0) : 0;
    for (int i = 0; i < run_count; ++i) total += run[i];
    if (total > expected_) return fail("the stream holds more than ", expected_, " weights");

    std::size_t at = weights_.size();
    weights_.resize(static_cast<std::size_t>(total));
    if (run_count > count_) at += static_cast<std::size_t>(*run++);
    for (int i = 0; i < count_; ++i) {
      const std::int64_t index = indices_.values()[i];
      if (index >= index_limit_ || weight_of_[index] > 255 || weight_of_[index] < -255) {
        return fail("weight ", at, " has the index ", index, ", which is out of range");
      }
      weights_[at++] = weight_of_[index];
      if (has_runs_) at += static_cast<std::size_t>(run[i]);
    }
    return {};
  }

  bit_reader in_;
  std::int64_t expected_;
  std::vector<std::int16_t> weights_;

  std::int16_t weight_of_[index_limit]{};
  int plain_bits_ = 0;

  int count_ = 0;
  bool truncated_ = false;
  bool new_palette_ = false;
  bool has_runs_ = false;
  bool plain_ = false;
  int index_limit_ = 0;
  int weight_lanes_ = 0;
  int run_lanes_ = 0;
  rice_numbers indices_;
  rice_numbers runs_;
};

}  // namespace detail

/// Fails unless `stream` is well formed and holds exactly `count` weights.
inline result<std::vector<std::int16_t>> decode_weights(bytes stream, std::int64_t count) {
  return detail::mlw_decoder{stream, count}.decode();
}

}  // namespace carina::npu::sim

// carina/npu/sim/filter_bank.hpp

namespace carina::npu::sim {

/// Rows are a whole number of SIMD vectors, so that their loops need no scalar tail.
inline constexpr int row_granule = 16;

/// The weights, biases and scales of one operation, recovered from its streams.
struct filter_bank {
  struct channel {
    std::int64_t bias = 0;
    npu::scaling scaling{};
  };

  /// A row for each output: y, x, then input channel, and zeros up to `row_length`.
  std::vector<std::int16_t> weights;
  int row_length = 0;
  vector<channel> channels;
  std::int64_t largest_row_sum = 0;  ///< Of magnitudes.

  filter_bank() = default;
  filter_bank(int outputs, int weights_per_output)
      : row_length{round_up(weights_per_output, row_granule)} {
    channels.resize(outputs);
    weights.resize(static_cast<std::size_t>(channels.size() * row_length));
  }

  std::span<const std::int16_t> row(int output) const {
    return {weights.data() + std::ptrdiff_t{output} * row_length,
            static_cast<std::size_t>(row_length)};
  }

  void find_largest_row_sum() {
    for (int output = 0; output < channels.count(); ++output) {
      std::int64_t sum = 0;
      for (const std::int16_t weight : row(output)) sum += std::abs(weight);
      largest_row_sum = std::max(largest_row_sum, sum);
    }
  }
};

namespace detail {

inline std::int64_t weights_in(const stream_format& format, int stream) {
  std::int64_t count = 0;
  walk_stream(format, stream, [&](int, int, int, int lanes) { count += lanes; });
  return count;
}

inline status check_sparsity(std::span<const std::int16_t> weights) {
  for (; !weights.empty(); weights = weights.subspan(4)) {
    if (std::ranges::count(weights.first(4), 0) < 2)
      return fail("sparse weights have under two zeros in four");
    for (const int weight : weights.first(4)) {
      if (std::abs(weight) > 127) return fail("a sparse weight is ", weight);
    }
  }
  return {};
}

inline status place_weights(const stream_format& format, int stream,
                            std::span<const std::int16_t> decoded, filter_bank& bank) {
  const std::int16_t* next = decoded.data();
  int padding = 0;
  walk_stream(format, stream, [&](int output, int place, int real, int lanes) {
    if (real > 0)
      std::copy_n(next, real,
                  bank.weights.begin() + std::ptrdiff_t{output} * bank.row_length + place);
    for (int lane = real; lane < lanes; ++lane) padding |= next[lane];
    next += lanes;
  });
  if (padding != 0) return fail("a weight that only pads the stream is not zero");
  return format.coding.sparse ? check_sparsity(decoded) : status{};
}

inline status read_standard_weights(const stream_format& format, std::span<const bytes> streams,
                                    filter_bank& bank) {
  for (int i = 0; i < format.streams(); ++i) {
    const auto decoded = decode_weights(streams.begin()[i], weights_in(format, i));
    if (!decoded) return decoded.error();
    if (status placed = place_weights(format, i, *decoded, bank); !placed) return placed;
  }
  return {};
}

/// One stream takes turns at the sequences that the standard decoders would get.
inline status read_fast_weights(const stream_format& format, bytes stream, filter_bank& bank) {
  const auto decoded = decode_fast_weights(stream, weights_in(format, 0) * format.decoders);
  if (!decoded) return decoded.error();
  const std::ptrdiff_t turn =
      format.group_depth * format.part() * format.tap_group() / format.decoders;
  for (int i = 0; i < format.decoders; ++i) {
    std::vector<std::int16_t> own;
    for (std::ptrdiff_t at = i * turn; at < std::ssize(*decoded); at += turn * format.decoders) {
      own.insert(own.end(), decoded->begin() + at, decoded->begin() + at + turn);
    }
    if (status placed = place_weights(format, i, own, bank); !placed) return placed;
  }
  return {};
}

/// The bias has 5 bytes, or on a U85 as many as the accumulator. The multiplier fills the rest of 9
/// bytes, or of 8, and the shift follows.
inline result<filter_bank::channel> read_record(const stream_format& format, const char* record) {
  const int accumulator_bytes = format.wide_accumulators ? 6 : 4;
  const int bias_bytes = format.on_u85 ? accumulator_bytes : 5;
  const int shift_at = format.on_u85 ? 8 : 9;
  const int unused_bits = 64 - 8 * bias_bytes;
  const int multiplier_bits = 8 * (shift_at - bias_bytes);
  const std::uint64_t multiplier =
      load<std::uint32_t>(record + bias_bytes) & ((std::uint64_t{1} << multiplier_bits) - 1);
  const int shift = format.on_u85 ? load<std::uint16_t>(record + shift_at)
                                  : load<std::uint8_t>(record + shift_at);
  if (shift > 63) return fail("the shift ", shift);
  if (format.on_u85 && multiplier >> (multiplier_bits - 1) != 0)
    return fail("the multiplier ", multiplier);
  return filter_bank::channel{load<std::int64_t>(record) << unused_bits >> unused_bits,
                              {static_cast<std::uint32_t>(multiplier), shift}};
}

inline status read_scales(const stream_format& format, int core, bytes stream, filter_bank& bank) {
  const int records =
      round_up(format.outputs_of(core), format.on_u85 ? std::max(16, format.group_depth) : 1);
  const std::int64_t needed = round_up(std::int64_t{records} * scale_record_bytes, 16);
  if (std::ssize(stream) != needed)
    return fail("the scale stream has ", stream.size(), " bytes instead of ", needed);
  const char* record = stream.data();
  for (int c = core; c < format.outputs; c += format.cores, record += scale_record_bytes) {
    const result<filter_bank::channel> channel = read_record(format, record);
    if (!channel) return fail("channel ", c, " has ", channel.error().why);
    bank.channels[c] = *channel;
  }
  return {};
}

}  // namespace detail

/// `weights` and `scales` are as in `isa::kernel`.
inline result<filter_bank> read_filter_bank(const stream_format& format,
                                            std::span<const bytes> weights,
                                            std::span<const bytes> scales) {
  // Even a stream of zeros spends a bit on every eight weights.
  const std::int64_t row = std::int64_t{format.height} * format.width * format.inputs;
  std::int64_t most = 0;
  for (const bytes stream : weights) most += 64 * std::ssize(stream);
  if (row * format.outputs > std::min<std::int64_t>(most, INT32_MAX / 2)) {
    return fail("the stream cannot hold ", row * format.outputs, " weights");
  }
  filter_bank bank{format.outputs, static_cast<int>(row)};
  for (int core = 0; format.has_scales && core < std::min(format.cores, format.outputs); ++core) {
    if (status read = detail::read_scales(format, core, scales.begin()[core], bank); !read)
      return read;
  }
  const status read = format.coding.fast ? detail::read_fast_weights(format, weights.front(), bank)
                                         : detail::read_standard_weights(format, weights, bank);
  if (!read) return read;
  bank.find_largest_row_sum();
  return bank;
}

}  // namespace carina::npu::sim

// carina/npu/isa/disassemble.hpp

namespace carina::npu::isa {

constexpr std::string_view name_of(operation op) {
  constexpr std::string_view names[] = {"conv",
                                        "depthwise",
                                        "matmul",
                                        "max pool",
                                        "average pool",
                                        "reduce sum",
                                        "sum pool",
                                        "pass",
                                        "min pool",
                                        "arg max x",
                                        "arg max y",
                                        "bilinear resize",
                                        "replicating resize",
                                        "nearest resize",
                                        "mul",
                                        "add",
                                        "sub",
                                        "min",
                                        "max",
                                        "leaky relu",
                                        "abs",
                                        "clz",
                                        "shr",
                                        "shl",
                                        "lsr",
                                        "div",
                                        "equal",
                                        "not equal",
                                        "greater or equal",
                                        "greater",
                                        "and",
                                        "or",
                                        "xor",
                                        "not",
                                        "and not"};
  return names[static_cast<int>(op)];
}

/// For example `r1+4096`, or `SHRAM+22528`.
constexpr text place_name(int region, std::int64_t address) {
  return region == shram_region ? text::of("SHRAM+", address) : text::of('r', region, '+', address);
}

constexpr text summary_of(const feature_map& map) {
  text line = text::of(map.shape, map.is_signed ? " int" : " uint", 8 * map.element_bytes);
  if (map.chained) return text::of(line, " chain", map.region);
  line.append(map.layout == layout::bricks ? " NHCWB16 " : " ",
              place_name(map.region, map.base[0]));
  for (int tile = 1; tile < 4; ++tile) {
    if (map.stored().uses_tile(tile)) line.append('|', map.base[tile]);
  }
  if (map.transposition != transposition::hwc) {
    const auto [a, b, c] = transposed(std::array{'H', 'W', 'C'}, map.transposition);
    line.append(" as ", a, b, c);
  }
  if (map.reversal != reversal::off)
    line.append(" with ", " HWC"[static_cast<int>(map.reversal)], " reversed");
  return line;
}

/// The operation and its window, such as `conv 3x3 stride 2x2`.
constexpr text title_of(const kernel& k) {
  text line = text::of(name_of(k.operation));
  if (has_weights(k.operation) || is_pooling(k.operation)) line.append(' ', k.window.size);
  if (k.window.stride != size_2d{}) line.append(" stride ", k.window.stride);
  if (k.window.dilation != size_2d{}) line.append(" dilation ", k.window.dilation);
  if (k.window.upscale != upscale::off) line.append(" upscaled");
  if (k.output.has_table()) line.append(" + table");
  if (k.output.function == activation::tanh) line.append(" + tanh");
  if (k.output.function == activation::sigmoid) line.append(" + sigmoid");
  return line;
}

constexpr text summary_of(const kernel& k) {
  text line = title_of(k);
  line.append(": ", k.ifm.present() ? summary_of(k.ifm) : text::of("nothing"));
  if (k.ifm2.present()) line.append(", ", summary_of(k.ifm2));
  if (k.has_scalar) line.append(", scalar ", k.scalar);
  if (k.start == accumulator_start::kept) line.append(", accumulators");
  line.append(" -> ", k.ofm.present() ? summary_of(k.ofm) : text::of(k.ofm.shape, " accumulators"),
              "; block ", k.block);
  if (k.on_u85) line.append(" of ", k.micro_block);
  if (has_weights(k.operation)) {
    line.append("; ", k.weight_bytes(), " bytes of ", k.coding.fast ? "fast " : "",
                k.coding.sparse ? "sparse " : "", "weights at ",
                place_name(k.weights[0].region, k.weights[0].address),
                k.order == weight_order::part_kernel ? ", part-kernel" : "");
  }
  return line;
}

constexpr text summary_of(const transfer& t) {
  text line = text::of(t.size_bytes(), " bytes: ", place_name(t.from.region, t.from.address),
                       " -> ", place_name(t.to.region, t.to.address));
  if (t.pieces() > 1) line.append(" in ", t.pieces(), " pieces");
  if (t.indexed()) {
    line.append(t.from.indexed ? ", gathered by " : ", scattered by ",
                place_name(t.indices.region, t.indices.address));
  }
  return line;
}

/// Appends a line for each command, as far as the stream makes sense.
constexpr status disassemble(bytes commands, const accelerator& npu, text& out) {
  decoder d{commands, npu};
  while (d.next()) {
    const command& c = d.command();
    const std::string_view name = info_of(c.code, npu.product)->name;
    out.append(d.at(), sets_register(c.code) ? "    " : "  ", name, ' ');
    if (d.starts_kernel()) {
      out.append(" ; ", summary_of(d.kernel()));
    } else if (c.code == opcode::dma_start) {
      out.append(" ; ", summary_of(d.transfer()));
    } else if (c.code >= opcode::ofm_scale && c.code <= opcode::opb_scale) {
      out.append(c.payload, " >> ", u85::scale::shift.in(c.parameter));
      if (npu.is_u85()) {
        out.append(", rounding ", u85::scale::mode.in(c.parameter), ", headroom ",
                   u85::scale::headroom.in(c.parameter));
      }
    } else if (c.code >= opcode::resize_x_step) {
      out.append(c.parameter, ", ", c.payload);
    } else if (has_payload(c.code)) {
      out.append(static_cast<std::int8_t>(c.parameter) * (std::int64_t{1} << 32) + c.payload);
    } else {
      out.append(c.parameter);
    }
    out.append('\n');
  }
  return d.outcome() ? status{} : fail("command ", d.at(), ": ", d.outcome().why);
}

}  // namespace carina::npu::isa

// carina/npu/sim/byte_set.hpp

namespace carina::npu::sim {

/// Adjacent bytes of the simulator's memory.
struct byte_run {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  std::int64_t size() const { return end - begin; }
  bool overlaps(byte_run other) const {
    return std::max(begin, other.begin) < std::min(end, other.end);
  }
  friend auto operator<=>(const byte_run&, const byte_run&) = default;
};

/// Exactly the bytes that something touches, however they are strided or tiled.
class byte_set {
 public:
  /// Gathers runs in any order.
  class builder {
   public:
    void add(byte_run run) {
      if (run.size() <= 0) return;
      if (!runs_.empty() && runs_.back().begin <= run.begin && run.begin <= runs_.back().end) {
        runs_.back().end = std::max(runs_.back().end, run.end);
      } else {
        runs_.push_back(run);
      }
    }
    void add(const byte_set& set) {
      for (const byte_run run : set.runs()) add(run);
    }

    byte_set finish() {
      if (!std::is_sorted(runs_.begin(), runs_.end())) {
        std::sort(runs_.begin(), runs_.end());
        for (const byte_run run : std::exchange(runs_, {})) add(run);
      }
      return byte_set{std::move(runs_)};
    }

   private:
    std::vector<byte_run> runs_;
  };

  byte_set() = default;

  /// The union of runs and sets.
  static byte_set of(const auto&... parts) {
    builder all;
    (all.add(parts), ...);
    return all.finish();
  }

  /// Sorted, with gaps between them.
  const std::vector<byte_run>& runs() const { return runs_; }

  std::int64_t size() const {
    std::int64_t total = 0;
    for (const byte_run run : runs_) total += run.size();
    return total;
  }

  /// The lowest address that is also in `run`.
  std::optional<std::int64_t> first_shared(byte_run run) const {
    const auto next = std::partition_point(runs_.begin(), runs_.end(),
                                           [run](byte_run own) { return own.end <= run.begin; });
    if (next == runs_.end() || !next->overlaps(run)) return std::nullopt;
    return std::max(next->begin, run.begin);
  }

  std::optional<std::int64_t> first_shared(const byte_set& other) const {
    const bool shorter = runs_.size() < other.runs_.size();
    const byte_set& searched = shorter ? other : *this;
    for (const byte_run run : shorter ? runs_ : other.runs_) {
      if (const auto shared = searched.first_shared(run)) return shared;
    }
    return std::nullopt;
  }

 private:
  explicit byte_set(std::vector<byte_run> runs) : runs_{std::move(runs)} {}

  std::vector<byte_run> runs_;
};

}  // namespace carina::npu::sim

// carina/npu/sim/address_map.hpp

namespace carina::npu::sim {

/// Whether the unused channels of an NHCWB16 map's last brick count. The NPU moves whole bricks,
/// so a write is taken to destroy them; a read does not depend on them.
enum class brick_padding : std::uint8_t { excluded, included };

/// Where a run's regions, and SHRAM, lie in the simulator's one flat memory. Regions may overlap.
struct address_map {
  byte_run regions[isa::region_count + 1]{};

  byte_run run_of(const isa::byte_range& range) const {
    const std::int64_t begin = regions[range.region].begin + range.address;
    return {begin, begin + range.length};
  }

  byte_set bytes_of(const isa::feature_map& map, const isa::box& part,
                    brick_padding padding = brick_padding::excluded) const {
    if (!map.in_memory()) return {};
    const int granule =
        padding == brick_padding::included && map.layout == layout::bricks ? brick_channels : 1;
    byte_set::builder touched;
    map.stored().for_each_run(
        map.stored(part), [&](std::int64_t address, int, int, interval channels) {
          const std::int64_t elements = round_up(channels.size(), granule);
          touched.add(run_of({map.region, address, elements * map.element_bytes}));
        });
    return touched.finish();
  }

  /// All that one side of a DMA can reach.
  byte_set bytes_of(const isa::transfer& t, const isa::transfer_side& side) const {
    byte_set::builder touched;
    for (int plane = 0; plane < t.planes; ++plane) {
      for (int row = 0; row < t.rows_of(side); ++row) touched.add(run_of(side.piece(plane, row)));
    }
    return touched.finish();
  }

  /// A flat address as the command stream would write it.
  text name_of(std::int64_t address) const {
    for (int region = 0; region <= isa::shram_region; ++region) {
      if (regions[region].overlaps({address, address + 1})) {
        return isa::place_name(region, address - regions[region].begin);
      }
    }
    return text::of("an address in no region");
  }
};

/// Performs a DMA on an array with one entry for each byte of the flat memory. `index_at(plane,
/// row)` gives the row on an indexed side, if there is one.
template <class Byte>
void copy(const isa::transfer& t, const address_map& addresses, Byte* memory, auto index_at) {
  for (int plane = 0; plane < t.planes; ++plane) {
    for (int row = 0; row < t.rows; ++row) {
      const auto start_of = [&](const isa::transfer_side& side) {
        return memory +
               addresses.run_of(side.piece(plane, side.indexed ? index_at(plane, row) : row)).begin;
      };
      std::memmove(start_of(t.to), start_of(t.from), static_cast<std::size_t>(t.to.length));
    }
  }
}

/// The two banks that can hold tables.
inline isa::byte_range table_area(const accelerator& npu) {
  return {isa::shram_region, npu.table_address(), std::int64_t{table_banks} * bank_bytes};
}

/// Empty if the operation has no table.
inline isa::byte_range table_of(const isa::kernel& k, const accelerator& npu) {
  return {isa::shram_region, npu.table_address() + k.output.table_offset,
          isa::table_bytes(k.output.table)};
}

}  // namespace carina::npu::sim

// carina/npu/sim/kernel_memory.hpp

namespace carina::npu::sim {

/// The rows and columns that a kernel slides over: upscaled and padded.
inline size_2d padded_size(const isa::kernel& k) {
  const size_2d dilated = k.window.dilated();
  return {(k.ofm.shape.h - 1) * k.window.stride.h + dilated.h,
          (k.ofm.shape.w - 1) * k.window.stride.w + dilated.w};
}

/// A dense copy of an input, less its zero point.
template <class T>
class dense_map {
 public:
  dense_map(extent shape, T fill)
      : shape_{shape}, values_(static_cast<std::size_t>(shape.elements()), fill) {}

  extent shape() const { return shape_; }
  T* at(int y, int x) { return values_.data() + offset(y, x); }
  const T* at(int y, int x) const { return values_.data() + offset(y, x); }
  std::vector<T> release() && { return std::move(values_); }

 private:
  std::ptrdiff_t offset(int y, int x) const {
    return (std::ptrdiff_t{y} * shape_.w + x) * shape_.c;
  }

  extent shape_;
  std::vector<T> values_;
};

/// What a U85's operation can leave inside the NPU for the next. The hardware holds one block at a
/// time; these hold whole maps.
struct handover {
  std::vector<char> chaining_buffers[isa::u85::chaining_buffers];
  std::vector<std::int64_t> accumulators;
};

/// The memory as one kernel operation sees it. The operation must have passed `operation_checker`.
class kernel_memory {
 public:
  kernel_memory(const isa::kernel& k, const accelerator& npu, const address_map& addresses,
                char* memory, handover& inside)
      : k_{k},
        addresses_{addresses},
        memory_{memory},
        inside_{inside},
        table_{memory + addresses.run_of(table_of(k, npu)).begin} {}

  sim::doubt doubts;

  template <class T>
  dense_map<T> read(const isa::feature_map& map) const {
    dense_map<T> copy{map.shape, 0};
    read_into(copy, map, {0, 0});
    return copy;
  }

  /// The input as the window sees it, with `fill` wherever nothing contributes.
  template <class T>
  dense_map<T> read_padded(T fill) const {
    const size_2d size = padded_size(k_);
    const isa::padding& pad = k_.padding;
    dense_map<T> padded{{size.h, size.w, k_.ifm.shape.c}, fill};
    if (k_.window.upscale == upscale::off) {
      read_into(padded, k_.ifm, {pad.top, pad.left});
      return padded;
    }
    const dense_map<T> small = read<T>(k_.ifm);
    const int step = k_.window.upscale == upscale::zeros ? 2 : 1;
    for (int y = 0; y < size.h - pad.top - pad.bottom; y += step) {
      for (int x = 0; x < size.w - pad.left - pad.right; x += step) {
        std::copy_n(small.at(y / 2, x / 2), k_.ifm.shape.c, padded.at(y + pad.top, x + pad.left));
      }
    }
    return padded;
  }

  /// Calls `compute(y, x, values)` for each output pixel's scaled values, and writes them out.
  void write_output(auto compute) {
    const extent shape = k_.ofm.shape;
    // The operation has read its inputs, so a chaining buffer can be among them.
    if (k_.ofm.chained) {
      inside_.chaining_buffers[k_.ofm.region].resize(
          static_cast<std::size_t>(shape.elements() * k_.ofm.element_bytes));
    }
    std::vector<std::int64_t> row(static_cast<std::size_t>(std::int64_t{shape.w} * shape.c));
    for (int y = 0; y < shape.h; ++y) {
      for (int x = 0; x < shape.w; ++x) compute(y, x, row.data() + std::ptrdiff_t{x} * shape.c);
      if (!k_.ofm.present()) continue;
      apply_output_stage(k_, table_, row, doubts);
      with_element_type(k_.ofm, [&]<class Element>(Element) { write_row<Element>(y, row.data()); });
    }
  }

  /// For each output pixel, `add(y, x, sums)` works on accumulators that are `reset` unless they
  /// are loaded or kept. Then they are left for the next operation, or `finish(y, x, sums)` scales
  /// them.
  void accumulate(std::int64_t reset, const auto& add, auto finish) {
    const extent shape = k_.ofm.shape;
    std::vector<std::int64_t> start = std::exchange(inside_.accumulators, {});
    if (k_.start == accumulator_start::from_ifm2) start = read<std::int64_t>(k_.ifm2).release();
    const std::int64_t* next = start.data();
    write_output([&](int y, int x, std::int64_t* sums) {
      if (k_.start == accumulator_start::reset) {
        std::fill_n(sums, shape.c, reset);
      } else {
        std::copy_n(std::exchange(next, next + shape.c), shape.c, sums);
      }
      add(y, x, sums);
      if (k_.ofm.present()) return finish(y, x, sums);
      inside_.accumulators.insert(inside_.accumulators.end(), sums, sums + shape.c);
    });
  }

 private:
  static void with_element_type(const isa::feature_map& map, auto use) {
    if (map.element_bytes == 8) {
      use(std::int64_t{});
    } else if (map.element_bytes == 4) {
      use(std::int32_t{});
    } else if (map.element_bytes == 2) {
      map.is_signed ? use(std::int16_t{}) : use(std::uint16_t{});
    } else {
      map.is_signed ? use(std::int8_t{}) : use(std::uint8_t{});
    }
  }

  char* start_of(const isa::feature_map& map) const {
    if (map.chained) return inside_.chaining_buffers[map.region].data();
    return memory_ + addresses_.regions[map.region].begin;
  }

  /// A chained map is given dense addresses.
  static isa::feature_map placed(isa::feature_map map) {
    if (!map.chained) return map;
    map.layout = layout::nhwc;
    map.left_width = map.shape.w;
    map.top_height[0] = map.shape.h;
    map.stride_x = std::int64_t{map.shape.c} * map.element_bytes;
    map.stride_y = map.stride_x * map.shape.w;
    return map;
  }

  template <class T>
  void read_into(dense_map<T>& copy, const isa::feature_map& map, size_2d corner) const {
    const char* const region = start_of(map);
    const std::int64_t zero_point = map.zero_point;
    with_element_type(map, [&]<class Element>(Element) {
      placed(map).for_each_run(
          map.whole(), [&](std::int64_t address, int y, int x, interval channels) {
            const char* from = region + address;
            T* const to = copy.at(y + corner.h, x + corner.w);
            for (int c = channels.begin; c < channels.end; ++c, from += sizeof(Element)) {
              to[c] = static_cast<T>(load<Element>(from) - zero_point);
            }
          });
    });
  }

  template <class Element>
  void write_row(int y, const std::int64_t* row) const {
    char* const region = start_of(k_.ofm);
    const extent shape = k_.ofm.shape;
    if (k_.ofm.reordered()) {
      const isa::feature_map stored = k_.ofm.stored();
      for (int x = 0; x < shape.w; ++x) {
        for (int c = 0; c < shape.c; ++c) {
          const isa::box at = k_.ofm.stored({{y, y + 1}, {x, x + 1}, {c, c + 1}});
          store(region + stored.address(at.rows.begin, at.columns.begin, at.channels.begin),
                static_cast<Element>(*row++));
        }
      }
      return;
    }
    const auto write = [=](std::int64_t address, int, int x, interval channels) {
      const std::int64_t* const from = row + std::ptrdiff_t{x} * shape.c;
      char* to = region + address;
      for (int c = channels.begin; c < channels.end; ++c, to += sizeof(Element)) {
        store(to, static_cast<Element>(from[c]));
      }
    };
    placed(k_.ofm).for_each_run({{y, y + 1}, {0, shape.w}, {0, shape.c}}, write);
  }

  const isa::kernel& k_;
  const address_map& addresses_;
  char* memory_;
  handover& inside_;
  const char* table_;
};

}  // namespace carina::npu::sim

// carina/npu/sim/convolution.hpp

namespace carina::npu::sim {

/// Calls `visit(values)` with the input pixel under each tap of output (y, x), in row-major order.
void for_each_tap(const window& w, const auto& input, int y, int x, auto visit) {
  for (int ky = 0; ky < w.size.h; ++ky) {
    for (int kx = 0; kx < w.size.w; ++kx) {
      visit(input.at(y * w.stride.h + ky * w.dilation.h, x * w.stride.w + kx * w.dilation.w));
    }
  }
}

namespace detail {

/// Convolves with `Value` wide enough for any input and `Sum` for any sum.
template <class Value, class Sum>
class convolver {
 public:
  convolver(const isa::kernel& k, const filter_bank& bank, kernel_memory& memory)
      : k_{k}, bank_{bank}, memory_{memory}, input_{memory.read_padded<Value>(0)} {}

  void convolve() {
    std::vector<Value> patch(static_cast<std::size_t>(bank_.row_length));
    accumulate([&](int y, int x, std::int64_t* out) {
      Value* end = patch.data();
      for_each_tap(k_.window, input_, y, x,
                   [&](const Value* pixel) { end = std::copy_n(pixel, k_.ifm.shape.c, end); });
      for (int c = 0; c < k_.ofm.shape.c; ++c) {
        out[c] += dot(patch.data(), bank_.row(c).data(), bank_.row_length);
      }
    });
  }

  void convolve_depthwise() {
    const int depth = k_.ofm.shape.c;
    std::vector<std::int16_t> by_tap;
    for (std::size_t tap = 0; std::cmp_less(tap, k_.window.size.area()); ++tap) {
      for (int c = 0; c < depth; ++c) by_tap.push_back(bank_.row(c)[tap]);
    }
    std::vector<Sum> sums(static_cast<std::size_t>(depth));
    accumulate([&](int y, int x, std::int64_t* out) {
      std::fill(sums.begin(), sums.end(), 0);
      const std::int16_t* weights = by_tap.data();
      for_each_tap(k_.window, input_, y, x, [&](const Value* pixel) {
        multiply_add(sums.data(), pixel, weights, depth);
        weights += depth;
      });
      for (const Sum sum : sums) *out++ += sum;
    });
  }

 private:
  // Both loops show the optimiser a count without a tail, which it vectorises even at -O2.
  static Sum dot(const Value* values, const std::int16_t* weights, int length) {
    Sum sum = 0;
    for (int i = 0; i < (length & -row_granule); ++i) sum += Sum{values[i]} * weights[i];
    return sum;
  }

  static void multiply_add(Sum* sums, const Value* values, const std::int16_t* weights, int count) {
    const int whole = count & -8;
    for (int i = 0; i < whole; ++i) sums[i] += Sum{values[i]} * weights[i];
    for (int i = whole; i < count; ++i) sums[i] += Sum{values[i]} * weights[i];
  }

  void accumulate(auto add) {
    memory_.accumulate(0, add, [this](int, int, std::int64_t* sums) { finish(sums); });
  }

  /// A U85 adds the bias in the accumulator.
  void finish(std::int64_t* sums) {
    isa::rescaling how = k_.output_scale;
    const bool on_u85 = k_.on_u85;
    const bool per_channel = !(on_u85 && k_.global_scale);
    for (const filter_bank::channel& channel : bank_.channels) {
      if (on_u85 || sizeof(Sum) > 4)
        check_accumulator(k_, on_u85 ? *sums + channel.bias : *sums, memory_.doubts);
      if (per_channel) how.by = channel.scaling;
      *sums = scale(*sums + channel.bias, how, memory_.doubts);
      ++sums;
    }
  }

  const isa::kernel& k_;
  const filter_bank& bank_;
  kernel_memory& memory_;
  dense_map<Value> input_;
};

}  // namespace detail

inline void run_convolution(const isa::kernel& k, const filter_bank& bank, kernel_memory& memory) {
  const auto run = [&](auto engine) {
    k.operation == operation::depthwise ? engine.convolve_depthwise() : engine.convolve();
  };
  const value_range range = range_of(k.ifm);
  const std::int64_t largest =
      std::max(range.max - k.ifm.zero_point, k.ifm.zero_point - range.min - 1);
  if (largest <= INT16_MAX && (largest + 1) * bank.largest_row_sum <= INT32_MAX) {
    run(detail::convolver<std::int16_t, std::int32_t>{k, bank, memory});
  } else {
    run(detail::convolver<std::int32_t, std::int64_t>{k, bank, memory});
  }
}

/// Each pixel of IFM2 is one output's weights.
inline void run_matrix_product(const isa::kernel& k, kernel_memory& memory) {
  const auto rows = memory.read<std::int16_t>(k.ifm2);
  filter_bank bank{k.ifm2.shape.w, k.ifm2.shape.c};
  for (int output = 0; output < k.ifm2.shape.w; ++output) {
    std::copy_n(rows.at(0, output), k.ifm2.shape.c,
                bank.weights.begin() + std::ptrdiff_t{output} * bank.row_length);
  }
  bank.find_largest_row_sum();
  run_convolution(k, bank, memory);
}

}  // namespace carina::npu::sim

// carina/npu/sim/elementwise.hpp

namespace carina::npu::sim {

namespace detail {

/// One elementwise operation, on operands without their zero points and after any swap.
class elementwise_function {
 public:
  elementwise_function(const isa::kernel& k, doubt& doubts)
      : k_{k}, doubts_{doubts}, output_scale_{k.output_scale} {
    const operation op = k.operation;
    if (k.ifm.element_bytes == 4 && (!k.on_u85 || op == operation::mul))
      output_scale_.by.multiplier = 1;
    const bool shifts = op >= operation::shift_right && op <= operation::logical_shift_right;
    const bool unscaled_on_u55 = op == operation::min || op == operation::max ||
                                 op == operation::leaky_relu || op == operation::clz;
    scales_result_ = !shifts && (k.on_u85 || !unscaled_on_u55);
  }

  std::int64_t operator()(std::int64_t a, std::int64_t b) const {
    const std::int64_t result = unscaled(a, b);
    return scales_result_ ? scale(result, output_scale_, doubts_) : result;
  }

 private:
  std::int64_t unscaled(std::int64_t a, std::int64_t b) const {
    if (k_.operation == operation::mul) return a * b;
    if (k_.operation == operation::leaky_relu && a < 0)
      return scale(a, k_.on_u85 ? k_.second_scale : output_scale_, doubts_);
    return combine(operand(a, k_.first_scale, operand_scaling::first_32_bit),
                   operand(b, k_.second_scale, operand_scaling::second_32_bit));
  }

  std::int64_t combine(std::int64_t a, std::int64_t b) const {
    const auto truth = [](bool holds) { return holds ? -1 : 0; };
    switch (k_.operation) {
      case operation::add: return within_32_bits(a + b);
      case operation::sub: return within_32_bits(a - b);
      case operation::min: return std::min(a, b);
      case operation::max: return std::max(a, b);
      case operation::abs: return std::abs(a);
      case operation::clz: return leading_zeros(a);
      case operation::shift_right: return shift_right(a, b);
      case operation::shift_left: return shift_left(a, b);
      case operation::logical_shift_right:
        return (a & range_of_bits(8 * k_.ifm.element_bytes, false).max) >> distance(b, 31);
      case operation::divide: return divide(a, b);
      case operation::equal: return truth(a == b);
      case operation::not_equal: return truth(a != b);
      case operation::greater_equal: return truth(a >= b);
      case operation::greater: return truth(a > b);
      case operation::bit_and: return a & b;
      case operation::bit_or: return a | b;
      case operation::bit_xor: return a ^ b;
      case operation::bit_not: return ~a;
      case operation::bit_and_not: return a & ~b;
      default: return a;
    }
  }

  /// A U85 gives each operand a whole scale. On the others, the operand that `long_mode` singles
  /// out gets the 32-bit multiplier, and the other a half.
  std::int64_t operand(std::int64_t value, const isa::rescaling& own,
                       operand_scaling long_mode) const {
    if (k_.on_u85) return within_32_bits(scale(value, own, doubts_));
    if (k_.operand_scaling == operand_scaling::both_16_bit) return value * own.by.multiplier;
    const int headroom = k_.ifm.element_bytes == 1 ? 20 : 15;
    if (k_.operand_scaling != long_mode) return value << (headroom - 1);
    isa::rescaling long_scale = k_.first_scale;
    long_scale.by.shift = std::min(long_scale.by.shift + headroom, 63);
    return scale(value << headroom, long_scale, doubts_);
  }

  std::int64_t within_32_bits(std::int64_t value) const {
    if (!k_.on_u85 || value == static_cast<std::int32_t>(value)) return value;
    doubts_.raise("an operand or a sum wraps at 32 bits", value);
    return static_cast<std::int32_t>(value);
  }

  std::int64_t leading_zeros(std::int64_t a) const {
    if (a <= 0 && !k_.on_u85) doubts_.raise("CLZ of a value that is not positive", a);
    return std::countl_zero(static_cast<std::uint32_t>(a));
  }

  int distance(std::int64_t b, int most) const {
    if (b < 0 || b > most)
      doubts_.raise(most == 31 ? "a shift by a distance outside 0 to 31"
                               : "a shift by a distance outside 0 to 63",
                    b);
    return static_cast<int>(b & most);
  }

  std::int64_t shift_right(std::int64_t a, std::int64_t b) const {
    if (a < 0 && !k_.on_u85) doubts_.raise("SHR of a negative value", a);
    isa::rescaling how = output_scale_;
    how.by = {1, distance(b, k_.on_u85 ? 31 : 63)};
    return scale(a, how, doubts_);
  }

  std::int64_t shift_left(std::int64_t a, std::int64_t b) const {
    const std::int64_t shifted = a << distance(b, 31);
    if (k_.on_u85) return static_cast<std::int32_t>(shifted);
    if (shifted < INT32_MIN || shifted > INT32_MAX) doubts_.raise("SHL overflows", shifted);
    return shifted;
  }

  std::int64_t divide(std::int64_t a, std::int64_t b) const {
    if (b == 0) doubts_.raise("a division by zero", a);
    return b == 0 ? 0 : a / b;
  }

  const isa::kernel& k_;
  doubt& doubts_;
  isa::rescaling output_scale_;
  bool scales_result_ = false;
};

}  // namespace detail

inline void run_elementwise(const isa::kernel& k, kernel_memory& memory) {
  const detail::elementwise_function function{k, memory.doubts};
  const auto first = memory.read<std::int32_t>(k.ifm);
  const auto scalar = static_cast<std::int32_t>(std::int64_t{k.scalar} - k.ifm2.zero_point);
  const auto second =
      k.ifm2.present() ? memory.read<std::int32_t>(k.ifm2) : dense_map<std::int32_t>{{}, scalar};
  const auto pixel = [](const dense_map<std::int32_t>& map, int y, int x) {
    return map.at(std::min(y, map.shape().h - 1), std::min(x, map.shape().w - 1));
  };
  const int a_step = first.shape().c > 1 ? 1 : 0;
  const int b_step = second.shape().c > 1 ? 1 : 0;
  memory.write_output([&](int y, int x, std::int64_t* out) {
    const std::int32_t* a = pixel(first, y, x);
    const std::int32_t* b = pixel(second, y, x);
    for (int c = 0; c < k.ofm.shape.c; ++c, a += a_step, b += b_step) {
      out[c] = k.swap_operands ? function(*b, *a) : function(*a, *b);
    }
  });
}

}  // namespace carina::npu::sim

// carina/npu/sim/pooling.hpp

namespace carina::npu::sim {

namespace detail {

/// Scales each pixel's accumulators as `scale_at(y, x)` says.
void pool(const isa::kernel& k, kernel_memory& memory, std::int64_t reset, const auto& add,
          auto scale_at) {
  memory.accumulate(reset, add, [&](int y, int x, std::int64_t* sums) {
    const isa::rescaling how = scale_at(y, x);
    for (std::int64_t& sum : std::span{sums, sums + k.ofm.shape.c}) {
      check_accumulator(k, sum, memory.doubts);
      sum = scale(sum, how, memory.doubts);
    }
  });
}

void pool(const isa::kernel& k, kernel_memory& memory, std::int64_t reset, const auto& add) {
  pool(k, memory, reset, add, [&k](int, int) { return k.output_scale; });
}

/// A function that combines each channel's taps with its accumulator. Padding is `neutral`.
auto channelwise(const isa::kernel& k, const kernel_memory& memory, std::int32_t neutral,
                 auto combine) {
  return [&k, combine, input = memory.read_padded(neutral)](int y, int x, std::int64_t* out) {
    for_each_tap(k.window, input, y, x, [=, depth = k.ofm.shape.c](const std::int32_t* pixel) {
      for (int c = 0; c < depth; ++c) out[c] = combine(out[c], std::int64_t{pixel[c]});
    });
  };
}

void run_extreme(const isa::kernel& k, kernel_memory& memory, std::int32_t neutral, auto choose) {
  const auto add = channelwise(k, memory, neutral, choose);
  if (k.on_u85) return pool(k, memory, neutral, add);
  memory.accumulate(neutral, add, [](int, int, std::int64_t*) {});
}

/// How many of the taps of output (y, x) are not padding.
inline int real_taps(const isa::kernel& k, int y, int x) {
  const size_2d size = padded_size(k);
  const auto along = [](int first, int taps, int begin, int end) {
    return std::min(first + taps, end) - std::max(first, begin);
  };
  return along(y * k.window.stride.h, k.window.size.h, k.padding.top, size.h - k.padding.bottom) *
         along(x * k.window.stride.w, k.window.size.w, k.padding.left, size.w - k.padding.right);
}

/// A U85 makes a reciprocal for each window. The others divide where there is padding, and
/// otherwise leave that to OFM_SCALE.
inline void run_average_pool(const isa::kernel& k, kernel_memory& memory) {
  const auto add = channelwise(k, memory, 0, std::plus<>{});
  if (k.on_u85) {
    return pool(k, memory, 0, add, [&k](int y, int x) {
      const auto count = static_cast<std::uint64_t>(std::max(real_taps(k, y, x), 1));
      const auto bits = static_cast<int>(std::bit_width(count - 1));
      isa::rescaling how = k.output_scale;
      how.by = {static_cast<std::uint32_t>((std::uint64_t{(1 << 30) + 1} << bits) / count),
                30 + bits};
      return how;
    });
  }
  if (!k.padding.any()) return pool(k, memory, 0, add);
  memory.accumulate(0, add, [&k](int y, int x, std::int64_t* sums) {
    const int count = std::max(real_taps(k, y, x), 1);
    for (std::int64_t& sum : std::span{sums, sums + k.ofm.shape.c})
      sum = (sum + (sum < 0 ? -count : count) / 2) / count;
  });
}

inline void run_reduce_sum(const isa::kernel& k, kernel_memory& memory) {
  const auto input = memory.read_padded<std::int32_t>(0);
  pool(k, memory, 0, [&](int y, int x, std::int64_t* sum) {
    for_each_tap(k.window, input, y, x, [&](const std::int32_t* pixel) {
      *sum = std::accumulate(pixel, pixel + k.ifm.shape.c, *sum);
    });
  });
}

/// An accumulator holds the first maximum in its low 16 bits, and its place in the window above
/// them.
inline void run_arg_max(const isa::kernel& k, kernel_memory& memory) {
  const auto input = memory.read_padded<std::int32_t>(INT32_MIN);
  pool(k, memory, 0, [&](int y, int x, std::int64_t* out) {
    for (int c = 0; c < k.ofm.shape.c; ++c) {
      std::int32_t most = INT32_MIN;
      std::int64_t index = 0;
      for_each_tap(k.window, input, y, x, [&](const std::int32_t* pixel) {
        if (pixel[c] > most) out[c] = index << 16 | (pixel[c] & 0xFFFF);
        most = std::max(most, pixel[c]);
        ++index;
      });
    }
  });
}

}  // namespace detail

inline void run_pooling(const isa::kernel& k, kernel_memory& memory) {
  using namespace detail;
  switch (k.operation) {
    case operation::max_pool: return run_extreme(k, memory, INT32_MIN, std::ranges::max);
    case operation::min_pool: return run_extreme(k, memory, INT32_MAX, std::ranges::min);
    case operation::average_pool: return run_average_pool(k, memory);
    case operation::sum_pool: return pool(k, memory, 0, channelwise(k, memory, 0, std::plus<>{}));
    case operation::no_pool: return pool(k, memory, 0, [](int, int, std::int64_t*) {});
    case operation::reduce_sum: return run_reduce_sum(k, memory);
    default: return run_arg_max(k, memory);
  }
}

}  // namespace carina::npu::sim

// carina/npu/sim/resize.hpp

namespace carina::npu::sim {

namespace detail {

/// The two inputs that an output blends along one axis, and their weights.
struct blend {
  int input[2];
  std::int64_t weight[2];
};

inline blend blend_of(operation op, const isa::resize_axis& axis, int output, int inputs) {
  const auto [before, after, fraction] = axis.at(output, inputs);
  if (op == operation::resize_bilinear)
    return {{before, after}, {axis.scale_n - fraction, fraction}};
  const bool rounds_up = op == operation::resize_nearest && 2 * fraction >= axis.scale_n;
  return {{rounds_up ? after : before, before}, {1, 0}};
}

}  // namespace detail

inline void run_resize(const isa::kernel& k, kernel_memory& memory) {
  const auto input = memory.read<std::int32_t>(k.ifm);
  isa::rescaling how = k.output_scale;
  how.by.multiplier = 1 << 16;
  memory.write_output([&](int y, int x, std::int64_t* out) {
    const detail::blend rows = detail::blend_of(k.operation, k.resize_rows, y, k.ifm.shape.h);
    const detail::blend columns = detail::blend_of(k.operation, k.resize_columns, x, k.ifm.shape.w);
    for (int c = 0; c < k.ofm.shape.c; ++c) {
      const auto across = [&](int row) {
        return columns.weight[0] * input.at(row, columns.input[0])[c] +
               columns.weight[1] * input.at(row, columns.input[1])[c];
      };
      out[c] =
          scale(rows.weight[0] * across(rows.input[0]) + rows.weight[1] * across(rows.input[1]),
                how, memory.doubts);
    }
  });
}

}  // namespace carina::npu::sim

// carina/npu/sim/npu_run.hpp

namespace carina::npu::sim {

/// Executes a command stream that has passed `stream_checker`, one whole operation after another.
class npu_run {
 public:
  npu_run(const isa::payload& payload, const address_map& addresses)
      : npu_{payload.accelerator}, commands_{payload.commands}, addresses_{addresses} {}

  /// False if the weights cannot be decoded.
  bool execute(char* memory, finding_log& log) {
    for (isa::decoder d{commands_, npu_}; d.next_action();) {
      log.move_to(d.at());
      if (d.command().code == isa::opcode::dma_start) execute(d.transfer(), memory, log);
      if (d.starts_kernel() && !execute(d.kernel(), d.at(), memory, log)) return false;
    }
    return true;
  }

  /// Calls `visit(position, bank)` for each distinct filter bank met so far.
  void for_each_filter_bank(auto visit) const {
    for (const auto& entry : banks_) visit(entry.second.first_use, entry.second.bank);
  }

 private:
  struct decoded_bank {
    isa::position first_use;
    filter_bank bank;
  };

  void execute(const isa::transfer& t, char* memory, finding_log& log) const {
    copy(t, addresses_, memory, [&](int plane, int row) {
      const int index =
          load<std::int32_t>(memory + addresses_.run_of(t.indices.piece(plane, row)).begin);
      if (index >= 0 && index <= t.max_index) return index;
      log.report(hazard::unconfirmed, "a DMA's index is outside 0 to ", t.max_index, " (", index,
                 ')');
      return 0;
    });
  }

  bool execute(const isa::kernel& k, isa::position at, char* memory, finding_log& log) {
    kernel_memory view{k, npu_, addresses_, memory, inside_};
    if (has_weights(k.operation)) {
      const filter_bank*& bank = bank_at_[at.offset];
      if (bank == nullptr) bank = find_bank(k, at, memory, log);
      if (bank == nullptr) return false;
      run_convolution(k, *bank, view);
    } else if (is_elementwise(k.operation)) {
      run_elementwise(k, view);
    } else if (is_resize(k.operation)) {
      run_resize(k, view);
    } else if (k.operation == operation::matrix_product) {
      run_matrix_product(k, view);
    } else {
      run_pooling(k, view);
    }
    if (view.doubts.raised()) log.report(hazard::unconfirmed, view.doubts);
    return true;
  }

  /// Stripes of a layer share their streams, wherever each finds them, so those are decoded once.
  const filter_bank* find_bank(const isa::kernel& k, isa::position at, const char* memory,
                               finding_log& log) {
    std::pair<stream_format, std::vector<std::string>> key{stream_format::of(k, npu_), {}};
    const auto stream = [&](const isa::byte_range& range) {
      const auto size = static_cast<std::size_t>(range.length);
      const char* const begin = memory + addresses_.run_of(range).begin;
      key.second.emplace_back(begin, size);
      return bytes{begin, size};
    };
    bytes weights[isa::max_weight_streams];
    bytes scales[isa::max_weight_streams];
    std::ranges::transform(k.weights, weights, stream);
    std::ranges::transform(k.scales, scales, stream);
    if (const auto known = banks_.find(key); known != banks_.end()) return &known->second.bank;

    result<filter_bank> bank = read_filter_bank(key.first, weights, scales);
    if (!bank) {
      log.report(hazard::bad_weights, bank.error().why);
      return nullptr;
    }
    return &banks_.emplace(std::move(key), decoded_bank{at, *std::move(bank)}).first->second.bank;
  }

  accelerator npu_;
  bytes commands_;
  address_map addresses_;
  handover inside_;
  std::map<std::pair<stream_format, std::vector<std::string>>, decoded_bank> banks_;
  std::map<int, const filter_bank*> bank_at_;  ///< By command position.
};

}  // namespace carina::npu::sim

// carina/npu/sim/footprint.hpp

namespace carina::npu::sim {

/// Every byte that an operation touches, SHRAM's tables included.
struct footprint {
  isa::position at{};
  byte_set reads{};
  byte_set writes{};

  void add(const footprint& more) {
    reads = byte_set::of(reads, more.reads);
    writes = byte_set::of(writes, more.writes);
  }

  /// A byte that both touch and one of them writes.
  std::optional<std::int64_t> conflict_with(const footprint& other) const {
    if (const auto shared = writes.first_shared(other.reads)) return shared;
    if (const auto shared = writes.first_shared(other.writes)) return shared;
    return reads.first_shared(other.writes);
  }
};

/// A kernel's bytes, by what they are for.
struct kernel_bytes {
  byte_set ifm;
  byte_set ifm2;
  byte_set streams;  ///< Weights and scales.
  byte_run table;
  byte_set ofm;
  byte_set clobbered;  ///< The OFM with its padding, and any tables that the buffers displace.

  kernel_bytes(const isa::kernel& k, const accelerator& npu, const address_map& addresses)
      : ifm{addresses.bytes_of(k.ifm, k.ifm.whole())},
        ifm2{addresses.bytes_of(k.ifm2, k.ifm2.whole())},
        table{addresses.run_of(table_of(k, npu))},
        ofm{addresses.bytes_of(k.ofm, k.ofm.whole())},
        clobbered{addresses.bytes_of(k.ofm, k.ofm.whole(), brick_padding::included)} {
    for (int i = 0; i < isa::max_weight_streams; ++i) {
      streams =
          byte_set::of(streams, addresses.run_of(k.weights[i]), addresses.run_of(k.scales[i]));
    }
    if (!npu.has_table_banks() && !k.output.has_table()) {
      clobbered = byte_set::of(clobbered, addresses.run_of(table_area(npu)));
    }
  }

  footprint footprint_at(isa::position at) const {
    return {at, byte_set::of(ifm, ifm2, streams, table), clobbered};
  }
};

/// Vela expresses some reshapes as a DMA of a tensor onto itself.
inline bool changes_nothing(const isa::transfer& t, const address_map& addresses) {
  return t.pieces() == 1 && !t.indexed() &&
         addresses.run_of(t.from.piece(0, 0)) == addresses.run_of(t.to.piece(0, 0));
}

inline footprint footprint_of(const isa::transfer& t, isa::position at,
                              const address_map& addresses) {
  return {at, byte_set::of(addresses.bytes_of(t, t.from), addresses.bytes_of(t, t.indices)),
          addresses.bytes_of(t, t.to)};
}

}  // namespace carina::npu::sim

// carina/npu/sim/handover_checker.hpp

namespace carina::npu::sim {

/// Checks what passes from one of a U85's operations to the next without going through memory:
/// chained maps and kept accumulators.
class handover_checker {
 public:
  explicit handover_checker(finding_log& log) : log_{log} {}

  /// Takes each command that does more than set a register. False if it cannot be executed.
  bool check(const isa::decoder& d) {
    if (d.starts_kernel()) return check_kernel(d.kernel());
    if (!previous_.ofm.chained || d.command().code == isa::opcode::dma_wait) return true;
    return log_.report(hazard::bad_command,
                       "only DMA_WAIT may come between the members of a chain");
  }

 private:
  bool check_kernel(const isa::kernel& k) {
    if (!previous_.ofm.chained) {
      members_ = memory_inputs_ = 0;
      std::ranges::fill(buffers_, isa::feature_map{});
    }
    const bool sound = check_accumulators(k) && check_member(k);
    if (k.ofm.chained) buffers_[k.ofm.region] = k.ofm;
    previous_ = k;
    return sound;
  }

  bool check_accumulators(const isa::kernel& k) const {
    if (k.start != accumulator_start::kept) return true;
    const isa::kernel& p = previous_;
    return log_.enforce(
        hazard::bad_command,
        {{!p.on_u85 || p.ofm.present(), "no operation has left accumulators to keep"},
         {p.ofm.shape != k.ofm.shape || p.block.h != k.block.h || p.block.w != k.block.w ||
              p.micro_block != k.micro_block || p.wide_accumulators != k.wide_accumulators,
          "the kept accumulators are laid out differently"}});
  }

  bool was_written(const isa::feature_map& map) const {
    if (!map.chained) return true;
    const isa::feature_map& written = buffers_[map.region];
    return written.shape == map.shape && written.element_bytes == map.element_bytes;
  }

  bool check_member(const isa::kernel& k) {
    const bool follows = previous_.ofm.chained;
    if (!follows && !k.ofm.chained && !k.continues_chain()) return true;
    ++members_;
    memory_inputs_ += (k.ifm.in_memory() ? 1 : 0) + (k.ifm2.in_memory() ? 1 : 0);
    const auto reads_previous = [this](const isa::feature_map& map) {
      return map.chained && map.region == previous_.ofm.region;
    };
    log_.enforce(hazard::unconfirmed,
                 {{k.operation == operation::no_pool, "a chain begins with POOL NONE"},
                  {k.ofm.reordered(), "a chain's output is reordered"}});
    return log_.enforce(
        hazard::bad_command,
        {{follows && !reads_previous(k.ifm) && !reads_previous(k.ifm2),
          "the operation does not read the chained output before it"},
         {!was_written(k.ifm) || !was_written(k.ifm2),
          "the chain has not written such a map to that buffer"},
         {follows && (k.ofm.shape != previous_.ofm.shape || k.block != previous_.block ||
                      k.micro_block != previous_.micro_block),
          "the members of a chain differ in shape, block or micro-block"},
         {is_resize(k.operation), "a resize cannot be chained"},
         {members_ > isa::u85::max_chain_length, "the chain has more than four members"},
         {memory_inputs_ > isa::u85::max_chain_inputs,
          "the chain reads more than three maps from memory"}});
  }

  finding_log& log_;
  isa::kernel previous_{};
  isa::feature_map buffers_[isa::u85::chaining_buffers]{};  ///< What this chain has put in each.
  int members_ = 0;
  int memory_inputs_ = 0;
};

}  // namespace carina::npu::sim

// carina/npu/sim/kernel_rules.hpp

// Which combinations of a kernel's settings exist, and which of those have a known result.
namespace carina::npu::sim {

namespace detail {

inline bool is_unity(const isa::rescaling& s) {
  return s.by.multiplier == std::uint64_t{1} << s.by.shift;
}

inline bool has_empty_window(const isa::kernel& k) {
  const isa::padding& pad = k.padding;
  return std::max(pad.top, pad.bottom) >= k.window.size.h ||
         std::max(pad.left, pad.right) >= k.window.size.w;
}

inline bool has_uint32(const isa::kernel& k) {
  return std::ranges::any_of(std::array{&k.ifm, &k.ifm2, &k.ofm}, [](const isa::feature_map* map) {
    return map->element_bytes >= 4 && !map->is_signed;
  });
}

/// Tables go from 8 bits to the same type, from int16 to int16, or from int8 to 32 bits.
inline bool has_known_table(const isa::kernel& k) {
  if (k.ofm.element_bytes == 4) return k.output.clip_range == isa::activation::clip_to_int8;
  return clip_range_of(k) == range_of(k.ofm) && (k.ofm.element_bytes == 1 || k.ofm.is_signed);
}

inline void check_confirmed_pooling(const isa::kernel& k, finding_log& log) {
  const bool is_max = k.operation == operation::max_pool;
  const bool unscaled = is_max || (k.operation == operation::average_pool && k.padding.any());
  log.enforce(hazard::unconfirmed,
              {{unscaled && !is_unity(k.output_scale), "a maximum or a padded average is scaled"},
               {!unscaled && !k.global_scale, "a sum is not given the global scale"},
               {unscaled && k.window.upscale == upscale::zeros,
                "a maximum or a padded average is upscaled with zeros"},
               {has_empty_window(k), "a pooling window holds only padding"},
               {k.ifm.element_bytes == 4 && (k.ifm.layout != layout::nhwc || k.wide_accumulators),
                "a 32-bit REDUCE_SUM is not NHWC with 32-bit accumulators"}});
}

inline void check_confirmed_elementwise(const isa::kernel& k, finding_log& log) {
  const operation op = k.operation;
  const bool selects = op == operation::min || op == operation::max;
  const bool adds = op == operation::add || op == operation::sub;
  const bool scaled = !selects && op < operation::clz;
  const bool scales_operands =
      adds && (k.operand_scaling != operand_scaling::both_16_bit ||
               k.first_scale.by.multiplier != 1 || k.second_scale.by.multiplier != 1);
  const bool wide_input = k.ifm.element_bytes == 4;
  const bool widens = !wide_input && k.ofm.element_bytes == 4 && !k.output.has_table();
  log.enforce(hazard::unconfirmed,
              {{scaled && !k.global_scale, "a scaled operation is not given the global scale"},
               {!scaled && !is_unity(k.output_scale), "an unscaled operation is given a scale"},
               {selects && !k.has_scalar && k.ifm.zero_point != k.ifm2.zero_point,
                "MIN or MAX has maps with unequal zero points"},
               {wide_input && scales_operands, "32-bit operands are scaled"},
               {widens && (scales_operands ||
                           (k.output_scale.by.multiplier != 1 && !is_unity(k.output_scale))),
                "a narrower input has a multiplier on its way to a 32-bit output"},
               {wide_input && k.has_scalar, "a scalar stands for a 32-bit operand"}});
}

}  // namespace detail

/// The limits that all products share. False if the hardware has no such operation.
inline bool check_common_limits(const isa::kernel& k, finding_log& log) {
  const operation op = k.operation;
  const window& w = k.window;
  const bool divides = op == operation::average_pool && (k.on_u85 || k.padding.any());
  return log.enforce(
      hazard::bad_command,
      {{w.stride.h > 3 || w.stride.w > 3, "the stride is over 3"},
       {!has_weights(op) && w.dilation != size_2d{}, "only convolutions can be dilated"},
       {divides && std::max(w.size.h, w.size.w) > 8,
        "an average that divides by itself has a window over 8x8"},
       {op == operation::reduce_sum && (w.size != size_2d{} || k.ofm.shape.c != 1),
        "REDUCE_SUM needs a 1x1 kernel and one output channel"},
       {k.output.clips && k.output.min > k.output.max, "ACTIVATION_MIN is above ACTIVATION_MAX"}});
}

inline bool check_u55_limits(const isa::kernel& k, finding_log& log) {
  const operation op = k.operation;
  const window& w = k.window;
  const bool wide_input = k.ifm.element_bytes == 4;
  const bool is_curve = k.output.function != isa::activation::linear && !k.output.has_table();
  return log.enforce(
      hazard::bad_command,
      {{has_weights(op) && (w.dilated().h > 64 || w.dilated().area() > 4096),
        "a convolution's kernel is over 64 high or 4096 in area"},
       {w.size.h > 256, "a pooling window is over 256 high"},
       {!mixes_channels(op) && k.ifm.shape.c != k.ofm.shape.c, "the IFM and OFM differ in depth"},
       {wide_input && !is_elementwise(op) && op != operation::reduce_sum,
        "only elementwise operations and REDUCE_SUM take a 32-bit IFM"},
       {wide_input && (k.ifm.zero_point != 0 || k.ifm2.zero_point != 0),
        "a 32-bit input has a zero point"},
       {op >= operation::clz && !wide_input, "CLZ, SHR and SHL need a 32-bit IFM"},
       {(op == operation::clz || op == operation::shift_left) && k.ofm.element_bytes != 4,
        "CLZ and SHL need a 32-bit OFM"},
       {is_curve && k.ofm.element_bytes != 2, "tanh and sigmoid need a 16-bit OFM"},
       {k.output.has_table() && !detail::has_known_table(k), "no table has these types"}});
}

/// Reports settings whose effect is not publicly documented, and on which Vela does not rely.
inline void check_u55_confirmed(const isa::kernel& k, finding_log& log) {
  const value_range range = clip_range_of(k);
  const value_range clamp{k.output.min, k.output.max};
  log.enforce(
      hazard::unconfirmed,
      {{k.output.has_table() && (clamp.min > range.min || clamp.max < range.max),
        "a clamp narrower than the type is combined with a table"},
       {!k.output.has_table() && range != range_of(k.ofm), "the clip range is not the OFM's type"},
       {k.ofm.element_bytes == 1 && (!range.contains(clamp.min) || !range.contains(clamp.max)),
        "the clamp is outside the OFM's type"},
       {detail::has_uint32(k), "a 32-bit map is unsigned"},
       {has_weights(k.operation) && k.global_scale, "a convolution is given the global scale"}});
  if (is_elementwise(k.operation)) {
    detail::check_confirmed_elementwise(k, log);
  } else if (!has_weights(k.operation)) {
    detail::check_confirmed_pooling(k, log);
  }
}

}  // namespace carina::npu::sim

// carina/npu/sim/shram_rules.hpp

// How much of SHRAM a block needs, worked out independently of the scheduler.
namespace carina::npu::sim {

/// The input channels that one job reads.
inline int job_depth(const isa::kernel& k) {
  if (!mixes_channels(k.operation)) return k.block.c;
  if (k.ifm.element_bytes == 2) return round_up(std::min(k.ifm.shape.c, 16), 4);
  return round_up(std::min(k.ifm.shape.c, k.order == weight_order::part_kernel ? 16 : 32), 8);
}

namespace detail {

/// Every buffer is doubled, so that one half fills while the other is used.
inline int banks_for(std::int64_t half_bytes, int granule) {
  return static_cast<int>(round_up(2 * ceil_div(half_bytes, bank_bytes), granule));
}

inline int input_banks(const isa::kernel& k, const accelerator& npu) {
  const window& w = k.window;
  const auto span = [&w](int block, int stride, int dilated, int micro_block) {
    const int upscaled = (block - 1) * stride + std::min(dilated, sub_kernel_size) +
                         (w.upscale == upscale::nearest ? 1 : 0);
    return round_up(ceil_div(upscaled, w.upscale_factor()), micro_block);
  };
  const std::int64_t rows = span(k.block.h, w.stride.h, w.dilated().h, npu.micro_block.h);
  const int columns = span(k.block.w, w.stride.w, w.dilated().w, npu.micro_block.w);
  return banks_for(rows * columns * round_up(job_depth(k) * k.ifm.element_bytes, 8),
                   k.ifm.element_bytes == 4 ? npu.granules.ifm_32 : npu.granules.ifm);
}

inline int accumulator_banks(const isa::kernel& k, const accelerator& npu) {
  const bool one_row = k.ofm.shape.h == 1 && k.window.size.h == 1 && npu.micro_block.h == 2;
  const std::int64_t count =
      extent{one_row ? 1 : k.block.h, k.block.w, round_up(k.block.c, 8)}.elements();
  return k.wide_accumulators ? banks_for(count * 5, npu.granules.accumulator_40)
                             : banks_for(count * 4, npu.granules.accumulator_32);
}

}  // namespace detail

inline void check_shram_layout(const isa::kernel& k, const accelerator& npu, finding_log& log) {
  const auto report = [&log](const auto&... parts) {
    log.report(hazard::bad_shram_layout, parts...);
  };
  const extent micro = npu.micro_block;
  if (k.block.h % micro.h != 0 || k.block.w % micro.w != 0 || k.block.c % micro.c != 0) {
    report("the block, ", k.block, ", is not made of micro-blocks of ", micro);
  }
  if (k.block.c < k.ofm.shape.c && k.block.c % brick_channels != 0) {
    report("a block that splits the depth must be a multiple of 16 deep, not ", k.block.c);
  }

  const auto fit = [&](std::string_view what, int needed, int begin, int end) {
    if (begin + needed <= end) return;
    report("a block of ", k.block, " needs ", needed, " banks for ", what, " but has banks ", begin,
           " up to ", end);
  };
  const int top = npu.banks - (npu.has_table_banks() || k.output.has_table() ? table_banks : 0);
  const int input = detail::input_banks(k, npu);
  const isa::bank_layout& banks = k.banks;
  if (k.ifm2.present()) fit("IFM2", input, banks.ifm2_start, banks.ifm_end);
  fit("the IFM", input, output_banks, k.ifm2.present() ? banks.ifm2_start : banks.ifm_end);
  fit("accumulators", is_elementwise(k.operation) ? 0 : detail::accumulator_banks(k, npu),
      banks.accumulator_start, top);
  if (banks.ifm_end > banks.accumulator_start) {
    report("the input buffer ends at bank ", banks.ifm_end, ", inside the accumulators, from bank ",
           banks.accumulator_start);
  }
}

}  // namespace carina::npu::sim

// carina/npu/sim/u85_rules.hpp

// Which combinations of a U85's settings exist, and which of those have a known result.
namespace carina::npu::sim {

namespace detail {

inline bool takes_input(operation op, const isa::feature_map& map) {
  const int size = map.element_bytes;
  if (op <= operation::matrix_product || is_resize(op))
    return size == 1 || (size == 2 && map.is_signed);
  const bool takes_32_bits = is_elementwise(op) || op == operation::max_pool ||
                             op == operation::min_pool || op == operation::reduce_sum;
  return size <= (takes_32_bits ? 4 : 2);
}

inline bool has_zero_point_for_type(const isa::feature_map& map, bool is_output) {
  if (map.zero_point == 0 || !map.present()) return true;
  if (map.zero_point == 32768) return is_output || map.element_bytes == 2;
  return (is_output || map.element_bytes == 1) &&
         range_of_bits(8, map.is_signed).contains(map.zero_point);
}

inline bool table_suits_output(const isa::kernel& k) {
  using enum isa::table_kind;
  const isa::table_kind kind = k.output.table;
  if (kind == off) return true;
  const int wide_size = kind == int8_to_int32 || kind == int16_to_int32 ? 4 : 2;
  const int size = kind <= int8_to_int8 ? 1 : wide_size;
  return k.ofm.element_bytes == size && k.ofm.is_signed == (kind != uint8_to_uint8);
}

inline bool can_reorder(const isa::kernel& k) {
  const transposition order = k.ofm.transposition;
  const bool reverses = k.ofm.reversal != reversal::off;
  if (k.ofm.chained || k.ofm.element_bytes == 8) return false;
  if (order == transposition::hwc) return !is_elementwise(k.operation);
  if (reverses || is_resize(k.operation)) return false;
  return !is_elementwise(k.operation) || order == transposition::hcw || order == transposition::chw;
}

inline bool check_matrix_product(const isa::kernel& k, finding_log& log) {
  return log.enforce(
      hazard::bad_command,
      {{k.window != window{} || k.padding.any() || k.ofm.shape.h != 1,
        "a matrix product has one row and a plain 1x1 window"},
       {k.ifm2.element_bytes != k.ifm.element_bytes || !takes_input(k.operation, k.ifm2),
        "the two matrices' elements differ"},
       {k.start == accumulator_start::from_ifm2, "a matrix product cannot load its accumulators"},
       {k.ofm.present() && !k.global_scale, "a matrix product needs the global scale"}});
}

inline bool check_resize(const isa::kernel& k, finding_log& log) {
  const auto last_before = [](const isa::resize_axis& axis, int outputs) {
    return axis.at(outputs - 1, INT32_MAX).after - 1;
  };
  const int last_column = last_before(k.resize_columns, k.ofm.shape.w);
  return log.enforce(
      hazard::bad_command,
      {{k.output_scale.by.shift < 16, "a resize shifts by at least 16"},
       {k.ifm.zero_point != 0 || k.ifm2.zero_point != 0,
        "a resize needs both input zero points to be 0"},
       {last_column >= k.ifm.shape.w || last_before(k.resize_rows, k.ofm.shape.h) >= k.ifm.shape.h,
        "a resize runs off its input"},
       {k.ifm.shape.w > last_column + 2,
        "a resize's input must end at the last column that it uses"}});
}

inline bool has_backward_stride(const isa::feature_map& map) {
  return std::min({map.stride_x, map.stride_y, map.stride_brick}) < 0;
}

inline void check_confirmed_maps(const isa::kernel& k, finding_log& log) {
  for (const isa::feature_map& map : {k.ifm, k.ifm2, k.ofm.stored()}) {
    if (!map.in_memory()) continue;
    log.enforce(hazard::unconfirmed,
                {{has_backward_stride(map), "a stride is negative"},
                 {map.left_width < map.shape.w, "a map is split into left and right tiles"}});
  }
}

inline void check_confirmed_output(const isa::kernel& k, finding_log& log) {
  const operation op = k.operation;
  const rounding mode = k.output_scale.mode;
  const bool needs_unit = op == operation::average_pool || op == operation::divide;
  const bool reverses_across =
      k.ofm.reversal == reversal::height || k.ofm.reversal == reversal::depth;
  log.enforce(
      hazard::unconfirmed,
      {{mode == rounding::double_asymmetric || mode == rounding::towards_zero,
        "the rounding is asymmetric or towards zero"},
       {k.output.table == isa::table_kind::int8_to_int16 ||
            k.output.table == isa::table_kind::int16_to_int32,
        "a table doubles the width"},
       {!has_weights(op) && !k.global_scale,
        "an operation without weights is not given the global scale"},
       {needs_unit && !is_unity(k.output_scale), "an average or a quotient is given a scale"},
       {is_resize(op) && reverses_across, "a resize reverses rows or channels"}});
}

}  // namespace detail

/// False if the hardware has no such operation.
inline bool check_u85_limits(const isa::kernel& k, finding_log& log) {
  using namespace detail;
  const operation op = k.operation;
  const bool loads = k.start == accumulator_start::from_ifm2 && op != operation::matrix_product;
  const bool finds_index = op == operation::arg_max_x || op == operation::arg_max_y;
  const size_2d taps = k.window.size;
  const bool sound = log.enforce(
      hazard::bad_command,
      {{!takes_input(op, k.ifm), "the operation does not take the IFM's type"},
       {!has_zero_point_for_type(k.ifm, false) || !has_zero_point_for_type(k.ifm2, false) ||
            !has_zero_point_for_type(k.ofm, true),
        "a zero point does not suit its type"},
       {op != operation::convolution && k.coding != weight_coding{},
        "only CONV has fast or sparse weights"},
       {loads && k.ifm2.element_bytes != (k.wide_accumulators ? 8 : 4),
        "IFM2 does not have the accumulators' width"},
       {op == operation::reduce_sum && k.wide_accumulators, "REDUCE_SUM needs 32-bit accumulators"},
       {finds_index && ((op == operation::arg_max_x ? taps.h : taps.w) != 1 || taps.area() > 32768),
        "ARGMAX looks along one axis, at most 32768 far"},
       {!k.ofm.present() && k.blocks().elements() > 1,
        "accumulators can be left only from a single block"},
       {k.ofm.reordered() && !can_reorder(k),
        "the operation cannot store its output in this order"},
       {!table_suits_output(k), "the table does not give the OFM's type"}});
  if (op == operation::matrix_product) return sound && check_matrix_product(k, log);
  return sound && (!is_resize(op) || check_resize(k, log));
}

/// Reports settings that only the documents describe, and on which Vela does not rely.
inline void check_u85_confirmed(const isa::kernel& k, finding_log& log) {
  const operation op = k.operation;
  const int size = k.ifm.element_bytes;
  const bool whole = k.ofm.present() && k.start == accumulator_start::reset;
  const bool wants_32_bits = op >= operation::clz && op <= operation::divide;
  const bool finds_index = op == operation::arg_max_x;
  detail::check_confirmed_maps(k, log);
  if (k.ofm.present()) detail::check_confirmed_output(k, log);
  log.enforce(
      hazard::unconfirmed,
      {{op == operation::logical_shift_right || op == operation::bit_xor ||
            op == operation::arg_max_y || op == operation::resize_replicate,
        "the operation is LSR, XOR, ARGMAX_Y or a replicating resize"},
       {k.window.upscale != upscale::off, "the input is upscaled"},
       {detail::has_uint32(k), "a 32-bit map is unsigned"},
       {is_pooling(op) && whole && detail::has_empty_window(k),
        "a pooling window holds only padding"},

       {finds_index && size == 2, "ARGMAX has a 16-bit input"},
       {(finds_index || op == operation::average_pool) && k.start != accumulator_start::reset,
        "ARGMAX or an average does not reset its accumulators"},
       {wants_32_bits && size != 4, "a shift, CLZ or DIV has a narrow input"},
       {has_weights(op) && size == 2 && !k.wide_accumulators,
        "a 16-bit convolution has 32-bit accumulators"},
       {is_elementwise(op) && op != operation::mul && size == 2 && !k.ifm.is_signed,
        "an elementwise input is uint16"}});
}

inline void check_u85_confirmed(const isa::transfer& t, finding_log& log) {
  log.enforce(
      hazard::unconfirmed,
      {{std::min({t.from.row_stride, t.from.plane_stride, t.to.row_stride, t.to.plane_stride}) < 0,
        "a stride is negative"},
       {t.pieces() > 1 && !t.indexed(), "a DMA has several dimensions but no indices"},
       {t.planes > 1 && t.to.indexed, "a scatter has three dimensions"}});
}

}  // namespace carina::npu::sim

// carina/npu/sim/operation_checker.hpp

namespace carina::npu::sim {

/// Checks each operation on its own. One that passes can be simulated without touching memory
/// outside its regions, though it may have drawn findings that do not prevent that.
class operation_checker {
 public:
  operation_checker(const accelerator& npu, const address_map& addresses, finding_log& log)
      : npu_{npu}, addresses_{addresses}, log_{log} {}

  bool check(const isa::kernel& k) const {
    if (!check_settings(k) || !check_map("IFM", k.ifm) || !check_map("IFM2", k.ifm2) ||
        !check_map("OFM", k.ofm.stored()) || (k.ofm.in_memory() && !check_writable(k.ofm.region)) ||
        !check_table(k)) {
      return false;
    }
    for (int i = 0; i < isa::max_weight_streams; ++i) {
      if (!check_range("the weight stream", k.weights[i], 16)) return false;
      if (!check_range("the scale stream", k.scales[i], 16)) return false;
    }
    return check_size(k);
  }

  bool check(const isa::transfer& t) const {
    const bool to_shram = t.to.region == isa::shram_region;
    const int alignment = npu_.product == product::u55 ? 16 : 1;
    if (npu_.is_u85()) check_u85_confirmed(t, log_);
    if (!check_side("the DMA's source", t, t.from, alignment) || !check_writable(t.to.region) ||
        !check_side("the DMA's destination", t, t.to, to_shram ? 16 : alignment) ||
        !check_side("the DMA's index list", t, t.indices, 1)) {
      return false;
    }
    if (to_shram && t.to.address < npu_.table_address()) {
      log_.report(hazard::bad_shram_layout, "the DMA writes SHRAM below the tables' banks");
    }
    return true;
  }

 private:
  bool check_settings(const isa::kernel& k) const {
    if (npu_.is_u85()) {
      check_u85_confirmed(k, log_);
      return check_common_limits(k, log_) && check_u85_limits(k, log_) &&
             check_u85_block(k, npu_, log_);
    }
    check_shram_layout(k, npu_, log_);
    check_u55_confirmed(k, log_);
    return check_common_limits(k, log_) && check_u55_limits(k, log_);
  }

  /// Addresses are linear in the row and in the plane, so the extremes are at the corners.
  bool check_side(std::string_view what, const isa::transfer& t, const isa::transfer_side& side,
                  int alignment) const {
    for (const int plane : {0, t.planes - 1}) {
      for (const int row : {0, t.rows_of(side) - 1}) {
        if (!check_range(what, side.piece(plane, row), alignment)) return false;
      }
    }
    return true;
  }

  bool check_inside(std::string_view what, const isa::byte_range& range) const {
    const std::int64_t size = addresses_.regions[range.region].size();
    if (range.length == 0 || (range.address >= 0 && range.end() <= size)) return true;
    return log_.report(
        range.region == isa::shram_region ? hazard::bad_shram_layout : hazard::out_of_region, what,
        " reaches from ", isa::place_name(range.region, range.address), " to ", range.end(),
        ", but the region has ", size, " bytes");
  }

  bool check_range(std::string_view what, const isa::byte_range& range, int alignment) const {
    if ((range.address | range.length) % alignment != 0) {
      log_.report(hazard::misaligned, what, " has the address ", range.address, " and the length ",
                  range.length, ", which must be multiples of ", alignment);
    }
    return check_inside(what, range);
  }

  bool check_writable(int region) const {
    return region != 0 || log_.report(hazard::out_of_region, "region 0 is read-only");
  }

  bool check_table(const isa::kernel& k) const {
    return check_inside("the table", table_of(k, npu_));
  }

  bool check_map(std::string_view what, const isa::feature_map& map) const {
    if (!map.in_memory()) return true;
    const bool bricks = map.layout == layout::bricks;
    const int alignment = bricks ? 16 : map.element_bytes;
    const std::int64_t run =
        std::int64_t{bricks ? brick_channels : map.shape.c} * map.element_bytes;
    for (int tile = 0; tile < 4; ++tile) {
      if (!map.uses_tile(tile)) continue;
      if ((map.base[tile] | map.stride_y | map.stride_x | map.stride_brick) % alignment != 0) {
        log_.report(hazard::misaligned, what, "'s base and strides must be multiples of ",
                    alignment);
      }
      const isa::box part = map.tile(tile);
      isa::byte_range reach{map.region, map.base[tile], run};
      for (const std::int64_t span :
           {(part.rows.size() - 1) * map.stride_y, (part.columns.size() - 1) * map.stride_x,
            (map.shape.c - 1) / brick_channels * map.stride_brick}) {
        reach.address += std::min<std::int64_t>(span, 0);
        reach.length += std::max(span, -span);
      }
      if (!check_inside(what, reach)) return false;
    }
    return true;
  }

  /// Zero strides let a few damaged bytes ask for days of work.
  bool check_size(const isa::kernel& k) const {
    if (k.ofm.in_memory() &&
        k.ofm.shape.elements() * k.ofm.element_bytes > addresses_.regions[k.ofm.region].size()) {
      return log_.report(hazard::unsafe_overlap, "the OFM has more bytes than its region");
    }
    const size_2d padded = padded_size(k);
    const double most_work =
        k.operation == operation::convolution || k.operation == operation::matrix_product ? 0x1p38
                                                                                          : 0x1p33;
    const std::int64_t largest = std::max({extent{padded.h, padded.w, k.ifm.shape.c}.elements(),
                                           k.ifm.shape.elements(), k.ifm2.shape.elements()});
    if (k.work() <= most_work && largest < 1 << 28 &&
        (k.ofm.in_memory() || k.ofm.shape.elements() < 1 << 28)) {
      return true;
    }
    return log_.report(hazard::bad_command, "the operation is too large to simulate");
  }

  const accelerator& npu_;
  const address_map& addresses_;
  finding_log& log_;
};

}  // namespace carina::npu::sim

// carina/npu/sim/block_order.hpp

// Which bytes each block of an operation touches, and so how far two operations may overlap.
namespace carina::npu::sim {

namespace detail {

inline interval nth_piece(std::int64_t index, int step, int length) {
  const int begin = static_cast<int>(index) * step;
  return {begin, std::min(begin + step, length)};
}

/// Blocks go through the depth first, then across, then down.
inline isa::box output_block(const isa::kernel& k, std::int64_t index) {
  const extent count = k.blocks();
  return {nth_piece(index / count.c / count.w, k.block.h, k.ofm.shape.h),
          nth_piece(index / count.c % count.w, k.block.w, k.ofm.shape.w),
          nth_piece(index % count.c, k.block.c, k.ofm.shape.c)};
}

/// The part of an operand that follows the output, but may be broadcast.
inline isa::box operand_under(extent shape, const isa::box& out) {
  const auto along = [](interval part, int length) { return length > 1 ? part : interval{0, 1}; };
  return {along(out.rows, shape.h), along(out.columns, shape.w), along(out.channels, shape.c)};
}

inline isa::box resized_under(const isa::kernel& k, const isa::box& out) {
  const auto along = [](const isa::resize_axis& axis, interval outputs, int length) {
    return interval{axis.at(outputs.begin, length).before,
                    axis.at(outputs.end - 1, length).after + 1};
  };
  return {along(k.resize_rows, out.rows, k.ifm.shape.h),
          along(k.resize_columns, out.columns, k.ifm.shape.w), out.channels};
}

inline isa::box input_under(const isa::kernel& k, const isa::box& out) {
  if (is_elementwise(k.operation)) return operand_under(k.ifm.shape, out);
  if (is_resize(k.operation)) return resized_under(k, out);
  const window& w = k.window;
  const auto along = [&w](interval outputs, int stride, int dilated, int pad, int length) {
    const int begin = std::max(outputs.begin * stride - pad, 0) / w.upscale_factor();
    const int end = std::max((outputs.end - 1) * stride + dilated - pad, 0);
    return interval{std::min(begin, length), std::min(ceil_div(end, w.upscale_factor()), length)};
  };
  return {along(out.rows, w.stride.h, w.dilated().h, k.padding.top, k.ifm.shape.h),
          along(out.columns, w.stride.w, w.dilated().w, k.padding.left, k.ifm.shape.w),
          out.channels};
}

/// A job is a block or, where channels mix, one slice of a block's input depth.
inline byte_set job_reads(const isa::kernel& k, int job, const accelerator& npu,
                          const address_map& addresses) {
  const int depth = k.on_u85 ? u85_job_depth(k, npu) : job_depth(k);
  const int jobs_per_block = mixes_channels(k.operation) ? ceil_div(k.ifm.shape.c, depth) : 1;
  if (job / jobs_per_block >= k.blocks().elements()) return {};
  const isa::box out = output_block(k, job / jobs_per_block);
  isa::box in = input_under(k, out);
  if (mixes_channels(k.operation)) {
    // Like its weights, a U85's convolution goes through the slices backwards for every other block
    // in depth.
    const bool backwards =
        k.on_u85 && has_weights(k.operation) && out.channels.begin / k.block.c % 2 != 0;
    const int slice = job % jobs_per_block;
    in.channels = nth_piece(backwards ? jobs_per_block - 1 - slice : slice, depth, k.ifm.shape.c);
  }
  const isa::box second = k.operation == operation::matrix_product
                              ? isa::box{{0, 1}, out.channels, in.channels}
                              : operand_under(k.ifm2.shape, out);
  return byte_set::of(addresses.bytes_of(k.ifm, in), addresses.bytes_of(k.ifm2, second));
}

}  // namespace detail

/// The largest BLOCKDEP, up to its own, with which `k` reads nothing before `previous` writes it.
/// BLOCKDEP d lets job j start while the last d - j blocks of `previous` are unwritten.
inline int safe_blockdep(const isa::kernel& previous, const isa::kernel& k, const accelerator& npu,
                         const address_map& addresses) {
  const std::int64_t blocks = previous.blocks().elements();
  int safe = k.blockdep;
  for (int back = 0; back < safe && back < blocks; ++back) {
    const byte_set written =
        addresses.bytes_of(previous.ofm, detail::output_block(previous, blocks - 1 - back));
    for (int job = 0; job + back < safe; ++job) {
      if (written.first_shared(detail::job_reads(k, job, npu, addresses))) safe = job + back;
    }
  }
  return safe;
}

}  // namespace carina::npu::sim

// carina/npu/sim/order_checker.hpp

namespace carina::npu::sim {

/// Checks that no timing of the hardware could give another result than running each operation
/// whole and in order, which is what the simulator does.
class order_checker {
 public:
  order_checker(const accelerator& npu, const address_map& addresses, finding_log& log)
      : npu_{npu}, addresses_{addresses}, log_{log} {}

  void wait_for_kernels(int unfinished) { retire(kernels_, unfinished); }
  void wait_for_dmas(int unfinished) { retire(dmas_, unfinished); }

  /// A chain counts as one kernel operation. Nothing but DMA_WAIT may come between its members.
  void start(const isa::kernel& k, const kernel_bytes& touched, isa::position at) {
    footprint own = touched.footprint_at(at);
    retire(kernels_, kernel_queue_depth - 1);
    check_waits(own, dmas_, "DMA");
    if (!kernels_.empty()) check_blockdep(k, own);
    if (k.ofm.chained) {
      chain_.emplace_back(k, touched);
      return;
    }
    check_output(k.ofm, touched);
    check_overlap(k, touched, k.ofm, touched.clobbered);
    for (const auto& [member, its_bytes] : std::exchange(chain_, {})) {
      check_overlap(member, its_bytes, k.ofm, touched.clobbered);
      own.add(its_bytes.footprint_at(at));
    }
    kernels_.push_back(std::move(own));
    previous_ = k;
  }

  void start(const isa::transfer& t, footprint own) {
    retire(dmas_, npu_.dma_queue_depth() - 1);
    check_waits(own, kernels_, "kernel");
    // A U65's DMAs write in order, so only reading an earlier one's output needs a wait.
    check_waits({own.at, own.reads, npu_.is_u85() ? own.writes : byte_set{}}, dmas_, "DMA");
    if (own.writes.size() != t.to.length * t.planes * t.rows_of(t.to) ||
        (own.writes.first_shared(own.reads) && !changes_nothing(t, addresses_))) {
      log_.report(hazard::unsafe_overlap, "the DMA's destination overlaps its source or itself");
    }
    dmas_.push_back(std::move(own));
  }

 private:
  static void retire(std::deque<footprint>& queue, int unfinished) {
    while (std::ssize(queue) > unfinished) queue.pop_front();
  }

  void check_waits(const footprint& own, const std::deque<footprint>& unfinished,
                   std::string_view kind) {
    for (const footprint& earlier : unfinished) {
      if (const auto address = own.conflict_with(earlier)) {
        log_.report(hazard::missing_wait, "the ", kind, " at ", earlier.at, " may still be using ",
                    addresses_.name_of(*address));
      }
    }
  }

  void check_blockdep(const isa::kernel& k, const footprint& own) {
    if (k.blockdep == 0) return;
    const footprint& earlier = kernels_.back();
    int safe = k.blockdep;
    if (!npu_.has_table_banks() && previous_.output.has_table() && !k.output.has_table()) {
      safe = 0;  // Its buffers take the banks of a table that is still in use.
    } else if (earlier.writes.first_shared(own.reads)) {
      safe = safe_blockdep(previous_, k, npu_, addresses_);
    }
    if (safe < k.blockdep) {
      log_.report(hazard::unsafe_blockdep, "BLOCKDEP is ", k.blockdep, ", but after the kernel at ",
                  earlier.at, " it can be at most ", safe);
    }
  }

  void check_output(const isa::feature_map& ofm, const kernel_bytes& touched) {
    if (touched.ofm.size() != ofm.shape.elements() * ofm.element_bytes) {
      log_.report(hazard::unsafe_overlap, "elements of the OFM share their bytes");
    }
  }

  /// `ofm` is the output of the chain that `k` belongs to.
  void check_overlap(const isa::kernel& k, const kernel_bytes& touched, const isa::feature_map& ofm,
                     const byte_set& written) {
    const auto report = [this](std::string_view what, std::optional<std::int64_t> address) {
      if (!address) return;
      log_.report(hazard::unsafe_overlap, "the OFM overlaps ", what, " at ",
                  addresses_.name_of(*address));
    };
    report("the weights", written.first_shared(touched.streams));
    const bool pointwise = !mixes_channels(k.operation) && !has_weights(k.operation) &&
                           !is_resize(k.operation) && k.window == window{};
    if (const auto shared = written.first_shared(touched.ifm)) {
      if (!pointwise || !lies_under(k.ifm, ofm, written)) report("the IFM", shared);
    }
    if (const auto shared = written.first_shared(touched.ifm2)) {
      if (k.operation == operation::matrix_product || !lies_under(k.ifm2, ofm, written))
        report("IFM2", shared);
    }
  }

  /// True if each input element that is overwritten lies under the one output computed from it.
  bool lies_under(const isa::feature_map& input, const isa::feature_map& ofm,
                  const byte_set& written) const {
    if (input.shape != ofm.shape || input.element_bytes != ofm.element_bytes || ofm.reordered())
      return false;
    bool in_place = true;
    input.for_each_run(input.whole(), [&](std::int64_t, int y, int x, interval channels) {
      for (int c = channels.begin; c < channels.end; c += brick_channels) {
        const std::int64_t size = std::min(channels.end - c, brick_channels);
        const byte_run from =
            addresses_.run_of({input.region, input.address(y, x, c), size * input.element_bytes});
        const byte_run to = addresses_.run_of({ofm.region, ofm.address(y, x, c), from.size()});
        if (from != to && written.first_shared(from)) in_place = false;
      }
    });
    return in_place;
  }

  const accelerator& npu_;
  const address_map& addresses_;
  finding_log& log_;
  std::deque<footprint> kernels_;  ///< Possibly unfinished, oldest first.
  std::deque<footprint> dmas_;
  isa::kernel previous_{};
  std::vector<std::pair<isa::kernel, kernel_bytes>> chain_;  ///< The members so far.
};

}  // namespace carina::npu::sim

// carina/npu/sim/provenance.hpp

namespace carina::npu::sim {

/// Where a byte's value came from, from the least to the most dependable.
enum class origin : std::uint8_t {
  nothing,
  leftover,  ///< From an earlier run, outside every tensor. Vela does pass values on this way.
  data,
  constant,
};

/// The origin of each byte of the flat memory. It is the same in every inference.
class provenance {
 public:
  explicit provenance(std::int64_t size_bytes) : origins_(static_cast<std::size_t>(size_bytes)) {}

  void mark(byte_run run, origin from) {
    std::fill(origins_.begin() + run.begin, origins_.begin() + run.end, from);
  }
  void mark(const byte_set& set, origin from) {
    for (const byte_run run : set.runs()) mark(run, from);
  }

  /// Lowers to `most` the bytes of `run` that are not in `spared`.
  void degrade(byte_run run, origin most, const byte_set& spared) {
    const auto lower = [&](std::int64_t end) {
      for (; run.begin < std::min(end, run.end); ++run.begin) {
        origin& from = origins_[static_cast<std::size_t>(run.begin)];
        from = std::min(from, most);
      }
    };
    for (const byte_run kept : spared.runs()) {
      lower(kept.begin);
      run.begin = std::max(run.begin, kept.end);
    }
    lower(run.end);
  }

  void copy(byte_run from, std::int64_t to) {
    std::copy_n(origins_.begin() + from.begin, from.size(), origins_.begin() + to);
  }

  /// A DMA may copy bytes that nothing has written, as when it rounds a length up.
  void copy(const isa::transfer& t, const address_map& addresses) {
    if (!t.indexed())
      return sim::copy(t, addresses, origins_.data(), [](int, int row) { return row; });
    // A gather fills its destination with data. A scatter may leave any of it as it was.
    const byte_set reached = addresses.bytes_of(t, t.to);
    if (t.from.indexed) return mark(reached, origin::data);
    for (const byte_run run : reached.runs()) degrade(run, origin::data, {});
  }

  std::optional<std::int64_t> first_below(origin least, const byte_set& set) const {
    for (const byte_run run : set.runs()) {
      if (const auto found = first(run, [least](origin o) { return o < least; })) return found;
    }
    return std::nullopt;
  }

  /// The first byte of `run` that holds a value and that `written` would replace.
  std::optional<std::int64_t> first_destroyed(byte_run run, const byte_set& written) const {
    if (!written.first_shared(run)) return std::nullopt;
    for (const byte_run part : written.runs()) {
      if (!part.overlaps(run)) continue;
      const byte_run both{std::max(part.begin, run.begin), std::min(part.end, run.end)};
      if (const auto found = first(both, [](origin o) { return o >= origin::data; })) return found;
    }
    return std::nullopt;
  }

 private:
  std::optional<std::int64_t> first(byte_run run, auto wanted) const {
    const auto end = origins_.begin() + run.end;
    const auto found = std::find_if(origins_.begin() + run.begin, end, wanted);
    if (found == end) return std::nullopt;
    return found - origins_.begin();
  }

  std::vector<origin> origins_;
};

}  // namespace carina::npu::sim

// carina/npu/sim/stream_checker.hpp

namespace carina::npu::sim {

/// A tensor that is needed after a run, and that the run has no business writing.
struct bystander {
  std::string name;
  byte_run run;
};

/// What a command stream finds around it.
struct run_environment {
  address_map addresses{};
  std::vector<bystander> bystanders{};
};

/// Makes every check on a command stream that does not depend on the data.
class stream_checker {
 public:
  stream_checker(const accelerator& npu, const run_environment& environment, provenance& origins,
                 finding_log& log)
      : npu_{npu},
        addresses_{environment.addresses},
        bystanders_{environment.bystanders},
        origins_{origins},
        log_{log},
        operations_{npu, addresses_, log},
        handovers_{log},
        order_{npu, addresses_, log} {}

  /// False if a finding makes it impossible to execute the stream.
  bool check(bytes commands) {
    origins_.mark(addresses_.regions[isa::shram_region], origin::nothing);
    isa::decoder d{commands, npu_};
    while (d.next_action()) {
      log_.move_to(d.at());
      if (!check_action(d)) return false;
    }
    log_.move_to(d.at());
    if (!d.outcome()) return log_.report(hazard::bad_command, d.outcome().why);
    if (d.end() < std::ssize(commands)) {
      log_.report(hazard::bad_command, std::ssize(commands) - d.end(), " bytes follow STOP");
    }
    return true;
  }

 private:
  /// A stream may do several times the arithmetic of its source, and counts its reads too.
  static constexpr double most_steps = 20 * max_run_steps;

  bool check_action(const isa::decoder& d) {
    const isa::command& c = d.command();
    if (d.steps() > most_steps) {
      return log_.report(hazard::bad_command, "the stream is too much work to simulate");
    }
    if (npu_.is_u85() && !handovers_.check(d)) return false;
    if (d.starts_kernel()) return check_kernel(d.kernel(), d.at());
    if (c.code == isa::opcode::dma_start) return check_transfer(d.transfer(), d.at());
    if (c.code == isa::opcode::kernel_wait) order_.wait_for_kernels(c.parameter);
    if (c.code == isa::opcode::dma_wait) order_.wait_for_dmas(c.parameter);
    if (c.code == isa::opcode::irq || (c.code == isa::opcode::stop && c != isa::stop_command)) {
      log_.report(hazard::bad_command, "the driver expects one interrupt, from STOP 65535");
    }
    return true;
  }

  bool check_kernel(const isa::kernel& k, isa::position at) {
    if (!operations_.check(k)) return false;
    const kernel_bytes touched{k, npu_, addresses_};
    check_bystanders(touched.clobbered);
    order_.start(k, touched, at);
    for (const byte_set* input : {&touched.ifm, &touched.ifm2, &touched.streams})
      check_written(*input);
    if (const auto address = origins_.first_below(origin::data, byte_set::of(touched.table))) {
      log_.report(hazard::missing_table, "the table at ", addresses_.name_of(*address),
                  " has not been loaded, or has since been destroyed");
    }
    // Weights are decoded only once, so they must not change between inferences.
    if (const auto address = origins_.first_below(origin::constant, touched.streams)) {
      return log_.report(hazard::bad_weights, addresses_.name_of(*address),
                         " does not hold a copy of a constant");
    }
    origins_.mark(touched.clobbered, origin::nothing);
    origins_.mark(touched.ofm, origin::data);
    return true;
  }

  bool check_transfer(const isa::transfer& t, isa::position at) {
    if (!operations_.check(t)) return false;
    footprint touched = footprint_of(t, at, addresses_);
    if (!changes_nothing(t, addresses_)) check_bystanders(touched.writes);
    if (t.indexed()) check_written(touched.reads);
    order_.start(t, std::move(touched));
    origins_.copy(t, addresses_);
    return true;
  }

  void check_written(const byte_set& read) {
    if (const auto address = origins_.first_below(origin::leftover, read)) {
      log_.report(hazard::unwritten_read, "nothing has written ", addresses_.name_of(*address));
    }
  }

  /// Bytes that hold no value yet are exempt: several runs may each write part of one tensor.
  void check_bystanders(const byte_set& written) {
    for (const bystander& tensor : bystanders_) {
      if (const auto address = origins_.first_destroyed(tensor.run, written)) {
        log_.report(hazard::bad_plan, "writing ", addresses_.name_of(*address), " destroys ",
                    tensor.name, ", which is needed later");
      }
    }
  }

  const accelerator& npu_;
  const address_map& addresses_;
  const std::vector<bystander>& bystanders_;
  provenance& origins_;
  finding_log& log_;
  operation_checker operations_;
  handover_checker handovers_;
  order_checker order_;
};

}  // namespace carina::npu::sim

// carina/runtime/simulated_driver.hpp

// Defines Arm's driver API on top of the simulator, so that firmware runs without an NPU. Include
// it in one translation unit, or link carina::simulated_driver. It needs a heap.



namespace carina::npu::sim {

/// One call of `ethosu_invoke_async`. Like the real driver, it holds on to the caller's arrays.
struct driver_job {
  isa::payload payload{};
  const std::uint64_t* bases = nullptr;
  const std::size_t* sizes = nullptr;
  int regions = 0;
  bool polled = false;

  /// Checks the commands for hazards, and runs them on a copy of the regions.
  status run() const {
    run_environment environment;
    byte_run* const places = environment.addresses.regions;
    std::int64_t end = std::int64_t{payload.accelerator.banks} * bank_bytes;
    places[isa::shram_region] = {0, end};
    for (int i = 0; i < own_regions(); ++i) {
      places[i] = {end, end + static_cast<std::int64_t>(sizes[i])};
      end = round_up(places[i].end, 16);
    }

    std::vector<char> memory(static_cast<std::size_t>(end));
    provenance origins{end};
    for (int i = 0; i < own_regions(); ++i) {
      std::memcpy(memory.data() + places[i].begin, base(i), sizes[i]);
      origins.mark(places[i], i == 0 ? origin::constant : origin::data);
    }
    finding_log log;
    if (stream_checker{payload.accelerator, environment, origins, log}.check(payload.commands)) {
      npu_run{payload, environment.addresses}.execute(memory.data(), log);
    }
    if (!log.findings().empty()) return fail(log.findings().front());
    for (int i = 1; i < own_regions(); ++i) {
      if (i == 1 || bases[i] != bases[1]) {
        std::memcpy(base(i), memory.data() + places[i].begin, sizes[i]);
      }
    }
    return {};
  }

 private:
  /// TFLite Micro passes inputs and outputs as further regions, which no command names.
  int own_regions() const { return regions < 3 ? regions : 3; }

  char* base(int region) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's API passes addresses as integers.
    return reinterpret_cast<char*>(static_cast<std::uintptr_t>(bases[region]));
  }
};

/// One NPU, of whichever kind the commands ask for.
struct simulated_npu {
  bool reserved = false;
  driver_job job{};

  static simulated_npu& instance() {
    static simulated_npu only;
    return only;
  }

  status start(bytes contents, const std::uint64_t* bases, const std::size_t* sizes, int regions) {
    if (job.bases != nullptr) return fail("an inference is already running");
    const result<isa::payload> payload = isa::parse_payload(contents);
    if (!payload) return payload.error();
    if (reinterpret_cast<std::uintptr_t>(contents.data()) % 16 != 0) {
      return fail("the commands are not aligned to 16 bytes");
    }
    for (int i = 0; i < regions; ++i) {
      if (bases[i] % 16 != 0) return fail("region ", i, " is not aligned to 16 bytes");
    }
    job = {*payload, bases, sizes, regions};
    return {};
  }

  /// The driver's return value for an outcome, whose reason goes to the standard error stream.
  static int report(const status& outcome) {
    if (outcome) return 0;
    const std::string_view why = outcome.why.view();
    std::fprintf(stderr, "simulated Ethos-U: %.*s\n", static_cast<int>(why.size()), why.data());
    return -1;
  }
};

}  // namespace carina::npu::sim

// NOLINTBEGIN(misc-definitions-in-headers, readability-non-const-parameter): they stand in for a
// library.
extern "C" {

/// The real one would block until the NPU was released, which one thread would wait for for ever.
ethosu_driver* ethosu_reserve_driver() {
  auto& npu = carina::npu::sim::simulated_npu::instance();
  return std::exchange(npu.reserved, true) ? nullptr : reinterpret_cast<ethosu_driver*>(&npu);
}

void ethosu_release_driver(ethosu_driver* driver) {
  if (driver != nullptr) carina::npu::sim::simulated_npu::instance() = {};
}

int ethosu_invoke_async(ethosu_driver* /*driver*/, const void* payload, int payload_bytes,
                        std::uint64_t* bases, const std::size_t* sizes, int regions,
                        void* /*user*/) {
  auto& npu = carina::npu::sim::simulated_npu::instance();
  const carina::bytes contents{static_cast<const char*>(payload),
                               static_cast<std::size_t>(payload_bytes)};
  return npu.report(npu.start(contents, bases, sizes, regions));
}

/// The first poll finds the NPU still running, so that tests take that path too.
int ethosu_wait(ethosu_driver* /*driver*/, bool block) {
  auto& npu = carina::npu::sim::simulated_npu::instance();
  if (npu.job.bases == nullptr) return -2;
  if (!block && !std::exchange(npu.job.polled, true)) return 1;
  return npu.report(std::exchange(npu.job, {}).run());
}

int ethosu_invoke_v3(ethosu_driver* driver, const void* payload, int payload_bytes,
                     std::uint64_t* bases, const std::size_t* sizes, int regions, void* user) {
  const int started =
      ethosu_invoke_async(driver, payload, payload_bytes, bases, sizes, regions, user);
  return started == 0 ? ethosu_wait(driver, true) : started;
}
}
// NOLINTEND(misc-definitions-in-headers, readability-non-const-parameter)
