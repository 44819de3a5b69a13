#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/core/bytes.hpp"
#include "carina/core/integer.hpp"
#include "carina/npu/program/filter.hpp"
#include "carina/npu/target/accelerator.hpp"
#include "carina/npu/weights/compress.hpp"
#include "carina/npu/weights/fast.hpp"
#include "carina/npu/weights/order.hpp"
#include "carina/npu/weights/plan.hpp"
#include "carina/npu/weights/u85_order.hpp"

namespace carina::npu {

inline constexpr int most_weight_streams = 4;

/// The streams of one operation, for each core or, on a U85, each decoder. Each is padded to a
/// multiple of 16 bytes, and is empty if it is not used.
struct encoded_weights {
  // Not arrays: in constant evaluation, GCC 12 frees the elements of a member array twice.
  vector<byte_vector> weights = vector<byte_vector>(most_weight_streams);
  vector<byte_vector> scales = vector<byte_vector>(2);
};

constexpr byte_vector encode_scales(const filter& source, channel_set channels) {
  byte_vector stream(round_up(std::int64_t{channels.count} * scale_record_bytes, 16));
  char* record = stream.data();
  for (int i = 0; i < channels.count; ++i, record += scale_record_bytes) {
    const channel_scale& scale = source.channels[channels.first + i * channels.step];
    store(record, static_cast<std::uint32_t>(scale.bias));
    record[4] = static_cast<char>(scale.bias >> 32);
    store(record + 5, scale.scaling.multiplier);
    record[9] = static_cast<char>(scale.scaling.shift);
  }
  return stream;
}

/// The multiplier takes the bytes that the accumulator's width leaves.
constexpr byte_vector encode_u85_scales(const filter& source, interval channels,
                                        const weight_format& format) {
  const int records = round_up(channels.size(), std::max(brick_channels, format.micro_depth));
  const int bias_bits = format.ifm_bytes == 2 ? 48 : 32;
  byte_vector stream(std::int64_t{records} * scale_record_bytes);
  char* record = stream.data();
  for (int i = channels.begin; i < channels.end; ++i, record += scale_record_bytes) {
    const channel_scale& scale = source.channels[i];
    const auto bias = static_cast<std::uint64_t>(scale.bias) % (std::uint64_t{1} << bias_bits);
    store(record, bias | std::uint64_t{scale.scaling.multiplier} << bias_bits);
    record[8] = static_cast<char>(scale.scaling.shift);
  }
  return stream;
}

constexpr encoded_weights encode_u85_weights(const filter& source, interval channels,
                                             const weight_format& format, const accelerator& npu,
                                             int effort) {
  encoded_weights encoded;
  encoded.scales[0] = encode_u85_scales(source, channels, format);
  const channel_set all{channels.begin, channels.size()};
  if (format.coding.fast) {
    const vector<folded_weight> weights = fast_format::order(source, all, format, npu);
    encoded.weights[0] = fast_format::code{weights, format.coding.sparse}.write(weights);
    return encoded;
  }
  for (int decoder = 0; decoder < npu.decoders; ++decoder) {
    encoded.weights[decoder] =
        mlw::compress(order_u85_weights(source, all, format, npu, decoder), effort);
  }
  return encoded;
}

/// The streams for an operation that computes `channels` of the filter's outputs.
///
/// Effort 0 suits constant evaluation. Effort 1 searches for slices and gives smaller streams.
constexpr encoded_weights encode_weights(const filter& source, interval channels,
                                         const weight_format& format, const accelerator& npu,
                                         int effort) {
  if (npu.is_u85()) return encode_u85_weights(source, channels, format, npu, effort);
  encoded_weights encoded;
  for (int core = 0; core < npu.cores; ++core) {
    const channel_set share{channels.begin + core, ceil_div(channels.size() - core, npu.cores),
                            npu.cores};
    encoded.weights[core] = mlw::compress(order_weights(source, share, format, npu), effort);
    encoded.scales[core] = encode_scales(source, share);
  }
  return encoded;
}

/// About how many bytes the weight streams of all the filter's outputs take, without their scales.
/// It plans the coding of a few evenly spaced channels.
constexpr std::int64_t estimate_weight_bytes(const filter& source, const weight_format& format,
                                             const accelerator& npu, int effort = 1) {
  const std::int64_t sample_weights = effort > 0 ? 2048 : 256;
  const int group = npu.is_u85() ? format.micro_depth : npu.micro_block.c;
  const std::int64_t wanted =
      round_up(ceil_div(sample_weights, std::int64_t{source.size.area()} * source.inputs), group);
  const int count = static_cast<int>(std::min<std::int64_t>(wanted, source.outputs()));
  const int step = source.outputs() / count;
  const channel_set channels{step / 2, count, step};
  const auto size_bytes = [&](std::int64_t sample_bits) {
    return round_up(ceil_div(sample_bits * source.outputs() / count, 8), 16);
  };
  if (!npu.is_u85())
    return size_bytes(mlw::plan_stream(order_weights(source, channels, format, npu), effort).bits);
  // The first decoder's share stands for the others'.
  const vector<folded_weight> sample = order_u85_weights(source, channels, format, npu, 0);
  if (!format.coding.fast) {
    const int busy = std::min(npu.decoders, ceil_div(count, u85_loops::outputs_per_group));
    return size_bytes(mlw::plan_stream(sample, effort).bits * busy);
  }
  const std::int64_t per_micro_block = sample.size() * npu.decoders / ceil_div(count, group);
  return fast_format::header_bytes + per_micro_block * ceil_div(source.outputs(), group) *
                                         fast_format::code{sample, format.coding.sparse}.bits() / 8;
}

}  // namespace carina::npu
