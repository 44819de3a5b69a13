#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/core/integer.hpp"
#include "carina/npu/target/micro_blocks.hpp"
#include "carina/npu/timing/engines.hpp"
#include "carina/npu/timing/workload.hpp"

// Which blocks fit the fixed buffers of a U85.
namespace carina::npu {

constexpr bool can_serve(const micro_block_choice& micro, const workload& w) {
  const auto has = [&micro](unsigned kind) { return (micro.serves & kind) != 0; };
  if (is_elementwise(w.operation)) return true;
  if (is_resize(w.operation)) return has(serves::resize);
  if (w.operation == operation::reduce_sum) return has(serves::reduce_sum);
  if (w.operation == operation::matrix_product) return has(serves::matrix_product);
  if (w.operation != operation::convolution)
    return has(w.ifm.element_bytes == 1 ? serves::channels_8_bit : serves::channels_wide);
  const bool pointwise = w.ifm.element_bytes == 2 && w.window.size == size_2d{} &&
                         w.order == weight_order::depth_first && !w.coding.sparse;
  return has(pointwise ? serves::pointwise_16_bit : serves::convolution);
}

/// The input that one job fetches, in whole units.
constexpr extent u85_input_block(const workload& w, const accelerator& npu) {
  const int bytes = w.ifm.element_bytes;
  const int depth = mixes_channels(w.operation) ? job_channels(w, npu) : w.block.c;
  const int grade = std::min((depth * bytes - 1) / 16, 2);
  const micro_block_choice* micro = u85_micro_blocks;
  while (micro->shape != w.micro_block) ++micro;
  const size_2d kernel = w.window.dilated();
  const auto along = [](int outputs, int stride, int taps, int unit) {
    return round_up((outputs - 1) * stride + std::min(taps, sub_kernel_size), unit);
  };
  const int granule_bytes = std::min(16 << grade, npu.macs == 128 ? 32 : 64);
  return {along(w.block.h, w.window.stride.h, kernel.h, micro->input_unit[grade].h),
          along(w.block.w, w.window.stride.w, kernel.w, micro->input_unit[grade].w),
          round_up(std::min(depth, w.ifm.shape.c), granule_bytes / bytes)};
}

/// The input pixels from the first output of a resize's block to the last.
constexpr int widest_resize_span(int element_bytes, const accelerator& npu) {
  return npu.buffers.chaining / (96 * element_bytes) - 2;
}

/// With `overlapped`, there is also room to fetch and to write out while the block is computed.
constexpr bool fits_u85(const workload& w, bool overlapped, const accelerator& npu) {
  const extent block = w.block;
  const fixed_buffers& room = npu.buffers;
  if (is_resize(w.operation)) return true;
  if (is_elementwise(w.operation)) {
    const bool broadcasts = w.ifm2.element_bytes > 0 && w.ifm2.shape != w.ofm.shape;
    const int row_bytes = w.micro_block.h * block.w * block.c * w.ifm.element_bytes;
    return !overlapped || row_bytes <= (broadcasts ? room.chaining / 6 : room.output);
  }
  const std::int64_t accumulator_bytes = std::int64_t{block.h} * block.w *
                                         round_up(block.c, brick_channels) *
                                         (w.wide_accumulators ? 8 : 4);
  extent input = u85_input_block(w, npu);
  const int copies = overlapped && mixes_channels(w.operation) ? 2 : 1;
  if (overlapped && copies == 1) input.h += w.micro_block.h * w.window.stride.h;
  return copies * accumulator_bytes <= room.accumulators &&
         copies * input.elements() * w.ifm.element_bytes <= room.input;
}

}  // namespace carina::npu
