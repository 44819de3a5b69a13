#pragma once

#include <algorithm>

#include "carina/core/integer.hpp"
#include "carina/npu/target/accelerator.hpp"
#include "carina/npu/timing/engines.hpp"
#include "carina/npu/timing/workload.hpp"

// How an operation's blocks divide the NPU's own memory.
namespace carina::npu {

/// In banks.
struct shram_layout {
  int ifm_end = 0;
  int ifm2_start = 0;
  int accumulators_start = 0;
  bool fits = false;
};

/// The input that the hardware fetches at once for an output block.
constexpr extent input_block(const workload& w, const accelerator& npu) {
  const size_2d kernel = w.window.dilated();
  const int nearest = w.window.upscale == upscale::nearest ? 1 : 0;
  const auto along = [&](int outputs, int stride, int taps, int granule) {
    const int span = (outputs - 1) * stride + std::min(taps, sub_kernel_size) + nearest;
    return round_up(ceil_div(span, w.window.upscale_factor()), granule);
  };
  int depth = w.block.c;
  if (mixes_channels(w.operation)) {
    const int bytes = w.ifm.element_bytes;
    depth = round_up(std::min(w.ifm.shape.c, job_channels(w.order, bytes)), bytes == 2 ? 4 : 8);
  }
  return {along(w.block.h, w.window.stride.h, kernel.h, npu.micro_block.h),
          along(w.block.w, w.window.stride.w, kernel.w, npu.micro_block.w), depth};
}

constexpr shram_layout lay_out_shram(const workload& w, bool has_table, const accelerator& npu) {
  const auto double_buffer = [](int size_bytes, int granule) {
    return round_up(2 * ceil_div(size_bytes, bank_bytes), granule);
  };
  const int top = npu.banks - (has_table || npu.has_table_banks() ? table_banks : 0);
  const extent input = input_block(w, npu);
  const int bytes = w.ifm.element_bytes;
  const int input_banks = double_buffer(input.h * input.w * round_up(input.c * bytes, 8),
                                        bytes == 4 ? npu.granules.ifm_32 : npu.granules.ifm);
  const int input_end = output_banks + input_banks;
  if (is_elementwise(w.operation)) {
    return {top, input_end, top, input_end + (w.ifm2.element_bytes > 0 ? input_banks : 0) <= top};
  }
  const int accumulators = w.block.h * w.block.w * round_up(w.block.c, 8);
  const int start =
      top - (w.wide_accumulators ? double_buffer(5 * accumulators, npu.granules.accumulator_40)
                                 : double_buffer(4 * accumulators, npu.granules.accumulator_32));
  return {input_end, input_end, start, input_end <= start};
}

}  // namespace carina::npu
