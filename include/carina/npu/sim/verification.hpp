#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "carina/core/text.hpp"
#include "carina/npu/sim/findings.hpp"

namespace carina::npu::sim {

struct verify_options {
  std::uint64_t seed = 1;
  int inferences = 0;                                   ///< 0 chooses by the size of the model.
  std::function<void(int done, int total)> progress{};  ///< Called before each inference.
};

/// What `verify` saw.
struct verification {
  int inferences = 0;  ///< Whose outputs were compared.
  std::int64_t compared_bytes = 0;
  std::vector<std::string> differences{};
  std::vector<finding> findings{};
  /// Operators without a reference kernel. Their inputs are compared, but they are not run.
  std::vector<std::string> stand_ins{};

  bool passed() const { return differences.empty() && findings.empty(); }
  bool found(hazard kind) const {
    return std::ranges::any_of(findings, [kind](const finding& f) { return f.kind == kind; });
  }

  /// A line for each thing that is wrong; nothing if the model passed.
  void describe(text& out) const {
    for (const finding& f : findings) out.append(f, '\n');
    for (const std::string& difference : differences) out.append(difference, '\n');
  }
};

}  // namespace carina::npu::sim
