#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "carina/core/integer.hpp"
#include "carina/npu/compiled_model.hpp"
#include "carina/npu/timing/timeline.hpp"
#include "driver/figures.hpp"
#include "driver/io.hpp"

/// All that the HTML report says about one compiled model. It borrows names from the model.
namespace carina::driver {

/// Time is counted in steps: a kernel operation or chain on the NPU, or an operator on the CPU.
struct step_account {
  int layer = none;
  int cpu_operator = none;
  double cycles = 0;
};

struct layer_account {
  text type{};
  std::string_view output{};  ///< A compiled file does not have it.
  text shape{};
  int operations = 0;
  std::int64_t macs = 0;
  npu::cycle_account cycles{};
};

/// Something that takes room in the arena or the cache.
struct occupant {
  enum class kind : std::uint8_t { feature_map, state, staged_constants };

  kind what = kind::feature_map;
  std::string_view name{};
  text shape{};
  int ring_rows = 0;
  int layer = none;      ///< The first to write it; for constants, the first to read them.
  int first_use = none;  ///< The step at which constants are first read.
};

/// An occupant has bytes `low` to `high` during `steps`. No two blocks overlap.
struct memory_block {
  int occupant = 0;
  interval steps{};
  std::int64_t low = 0;
  std::int64_t high = 0;
};

struct memory_account {
  std::string_view name{};
  int area = 0;
  std::int64_t size_bytes = 0;
  std::vector<memory_block> blocks{};
  int peak_step = 0;
};

/// In bytes. The first five make up the NPU's constants.
struct flash_account {
  std::int64_t weights = 0;
  std::int64_t scales = 0;
  std::int64_t tables = 0;
  std::int64_t operands = 0;
  std::int64_t unread = 0;
  std::int64_t commands = 0;
  std::int64_t cpu_constants = 0;
};

struct account {
  std::string label{};
  chosen_target chosen{};
  std::int64_t sram_bytes = 0;
  std::int64_t cycles = 0;
  std::int64_t file_bytes = 0;  ///< 0 unless it is one .tflite or .npz file.
  std::vector<step_account> steps{};
  std::vector<layer_account> layers{};
  vector<cpu_operator> cpu_operators{};
  std::vector<occupant> occupants{};
  std::vector<memory_account> memories{};  ///< The cache, if there is one, and the arena.
  flash_account flash{};
};

/// Of a model that has just been compiled, with its tensors' names and the scheduler's peak.
result<account> account_of(const figures& all);

/// Of a compiled file, from its command streams alone.
result<account> account_of(const model_file& file, const chosen_target& chosen);

}  // namespace carina::driver
