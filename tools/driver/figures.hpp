#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "carina/npu/compiled_model.hpp"
#include "driver/target_flags.hpp"

/// The numbers that every report of a compilation is made from. Times and traffic are modelled.
namespace carina::driver {

struct area_names {
  std::string_view title;
  std::string_view column;
};

/// Vela's names for the first rows of `memory_area_table`.
inline constexpr std::array<area_names, 4> reported_areas{{{"SRAM", "sram"},
                                                           {"DRAM", "dram"},
                                                           {"On-chip Flash", "on_chip_flash"},
                                                           {"Off-chip Flash", "off_chip_flash"}}};

template <class T>
using by_area = std::array<T, reported_areas.size()>;

struct area_traffic {
  std::int64_t read = 0;  ///< Bytes, of which the weights' are a part.
  std::int64_t written = 0;
  std::int64_t weights_read = 0;
  std::int64_t weights_written = 0;
  std::int64_t cycles = 0;  ///< That the bytes take at the memory's full bandwidth.
};

struct work_figures {
  std::int64_t cycles = 0;
  std::int64_t compute_cycles = 0;
  std::int64_t macs = 0;
  by_area<area_traffic> traffic{};
};

struct layer_figures {
  std::string_view type;
  std::string_view output;
  bool on_npu = true;
  std::int64_t sram_bytes = 0;
  work_figures work{};
};

/// Where a kernel operation, or a chain, starts.
struct operation_place {
  int run = 0;
  int offset = 0;  ///< In bytes, from the start of the run's commands.
  int layer = 0;
};

/// One thing that a memory holds.
struct memory_use {
  int area;
  std::string_view what;
  std::int64_t size_bytes;
};

/// What is known before compiling.
struct job_facts {
  std::string network;
  chosen_target chosen;
  std::int64_t sram_limit_bytes = 0;
  int operators = 0;
  std::int64_t weight_bytes = 0;
};

/// It borrows from the compiled model.
struct figures {
  const job_facts& job;
  const compiled_model& compiled;
  std::vector<memory_use> memory{};
  work_figures whole{};
  std::vector<layer_figures> layers{};  ///< The NPU's, then the CPU's.
  std::vector<operation_place> operations{};

  std::int64_t bytes_in(int area) const;
  double seconds() const { return static_cast<double>(whole.cycles) / job.chosen.target.clock_hz; }
  double per_second() const { return whole.cycles == 0 ? 0 : 1 / seconds(); }
};

/// The size of the filters of a model's layers, each counted once.
std::int64_t filter_bytes_of(const graph& g);

/// Fills in the rest from `job` and `compiled`.
status measure(figures& made);

}  // namespace carina::driver
