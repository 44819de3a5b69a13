#pragma once

#include "carina/core/status.hpp"
#include "carina/npu/program/program.hpp"
#include "carina/npu/properties.hpp"
#include "carina/npu/target/target.hpp"
#include "carina/pipeline/pipeline.hpp"

namespace carina::npu {

/// A pass that keeps the meaning of each version of the program, and improves it by
/// `Pass::improve(program&, const target&)`.
template <class Pass>
struct program_pass {  // NOLINT(bugprone-crtp-constructor-accessibility): passes are aggregates.
  using needs = properties<partitioned>;
  using provides = properties<>;
  using invalidates = properties<analysed, scheduled, emitted>;

  static constexpr status run(auto& compilation) {
    for (auto& version : compilation.versions) Pass::improve(version.program, compilation.target);
    return {};
  }
};

}  // namespace carina::npu
