#pragma once

#include <cstdint>
#include <string_view>

#include "carina/core/text.hpp"
#include "carina/graph/graph.hpp"

namespace carina {

/// An operator that stays on the CPU.
struct cpu_operator {
  text name{};
  text output{};  ///< The name of its first output tensor.
  text reason{};
  text remedy{};
};

/// An operator of the rewritten graph that takes work on the NPU.
struct npu_layer {
  std::string_view name{};
  std::string_view output{};    ///< The name of its first output tensor.
  std::int64_t sram_bytes = 0;  ///< The most that feature maps and planned weight buffers take.
  carina::shape shape{};        ///< Of that output.
  int source = none;            ///< Its index in the file, unless a rewrite made or changed it.
};

/// The memory of a feature map, and of any that then overwrite it in place.
struct npu_buffer {
  std::string_view name{};  ///< Of the tensor that it holds first, or helps to compute.
  carina::shape shape{};
  std::int64_t offset = 0;     ///< In its region.
  std::int64_t row_bytes = 1;  ///< Room is reserved in whole rows.
  int ring_rows = 0;           ///< 0 unless it keeps only some rows at a time.
};

/// What a command stream does not say about a kernel operation, or a chain of them.
struct npu_operation {
  int layer = 0;
  int buffer = 0;               ///< The one that it writes.
  std::int64_t sram_bytes = 0;  ///< What feature maps and planned weight buffers take meanwhile.
};

struct compiled_model {
  /// Each run of NPU work is an `op::ethos_u` node, and tensors have their arena offsets.
  carina::model model{};
  std::int64_t arena_bytes = 0;  ///< Inputs and outputs included.
  std::int64_t cache_bytes = 0;  ///< 0 unless the NPU has SRAM of its own.
  /// The most SRAM that the schedule has live at once, which no allocator could go below.
  std::int64_t sram_lower_bound_bytes = 0;
  std::int64_t constant_bytes = 0;
  std::int64_t command_bytes = 0;
  std::int64_t cycles = 0;  ///< Modelled, for the NPU alone.
  int npu_runs = 0;
  int npu_operators = 0;
  vector<cpu_operator> cpu_operators{};
  vector<npu_layer> layers{};  ///< In the order in which they start.
  vector<npu_buffer> buffers{};
  vector<npu_operation> operations{};  ///< Of each run, in turn.
};

/// What a model can reach with so much SRAM.
struct sweep_point {
  std::int64_t sram_bytes = 0;
  std::int64_t cycles = 0;
  std::int64_t flash_bytes = 0;  ///< Constants and commands.
};

}  // namespace carina
