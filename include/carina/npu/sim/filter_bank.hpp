#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <span>
#include <vector>

#include "carina/core/bytes.hpp"
#include "carina/core/integer.hpp"
#include "carina/core/status.hpp"
#include "carina/npu/isa/operations.hpp"
#include "carina/npu/sim/fast_decoder.hpp"
#include "carina/npu/sim/stream_order.hpp"
#include "carina/npu/sim/weight_decoder.hpp"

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
