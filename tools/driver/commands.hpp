#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "carina/core/status.hpp"
#include "driver/target_flags.hpp"

/// One function, in a file of its own, for each command. Only main.cpp sees the command line, which
/// keeps its parser out of the other files; it prints a failure and exits with status 1.
namespace carina::driver {

enum class topic : std::uint8_t {
  all,
  configuration,
  graph,
  quantisation,
  placement,
  tensors,
  weights,
  schedule,
  performance,
  cycles,
  commands,
  timing
};

/// What the verbose flags ask for.
class verbosity {
 public:
  void add(topic wanted) { topics_ |= bit(wanted); }
  bool has(topic wanted) const { return (topics_ & (bit(wanted) | bit(topic::all))) != 0; }

 private:
  static unsigned bit(topic wanted) { return 1U << static_cast<unsigned>(wanted); }
  unsigned topics_ = 0;
};

/// The flags that need no model, and are answered in place of compiling one.
struct query {
  std::string configs_of{};
  bool config_files = false;
  bool operators = false;
  bool api_version = false;

  bool any() const { return !configs_of.empty() || config_files || operators || api_version; }
};

struct compile_arguments {
  std::string model;
  target_flags target;
  std::string optimise = "Performance";
  std::int64_t arena_cache_size = 0;  ///< 0 leaves the limit to the memory mode.
  std::string output_dir = "output";
  std::string output_format = "tflite";
  std::string name{};  ///< In generated source. Empty takes it from the model's file.
  int effort = 1;
  bool npu_only = false;
  std::vector<std::string> ignored_operators{};
  int tensor_alignment = 16;
  std::string cop_format = "COP1";
  bool separate_io = false;
  bool json = false;
  bool report = false;
  std::string report_path{};  ///< Empty puts it beside the model.
  bool debug_database = false;
  verbosity verbose{};
  query asked{};
  std::vector<std::string> warnings{};  ///< About flags that have no effect.
};
status run_compile(const compile_arguments& arguments);

struct verify_arguments {
  std::string original;
  std::string compiled;
  std::uint64_t seed = 1;
  int inferences = 0;  ///< 0 chooses by the size of the model.
};
status run_verify(const verify_arguments& arguments);

struct inspect_arguments {
  std::string compiled;
};
status run_inspect(const inspect_arguments& arguments);

struct profile_arguments {
  std::string compiled;
  target_flags target;
  bool json = false;
};
status run_profile(const profile_arguments& arguments);

struct report_arguments {
  std::vector<std::string> compiled;  ///< One or two.
  std::string model{};                ///< The original, if the curve is wanted.
  std::string output{};               ///< Empty names it after the first file.
  target_flags target;
};
status run_report(const report_arguments& arguments);

struct sweep_arguments {
  std::string model;
  target_flags target;
  bool json = false;
};
status run_sweep(const sweep_arguments& arguments);

}  // namespace carina::driver
