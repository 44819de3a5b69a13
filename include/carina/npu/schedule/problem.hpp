#pragma once

#include "carina/npu/options.hpp"
#include "carina/npu/program/program.hpp"
#include "carina/npu/schedule/constants.hpp"
#include "carina/npu/schedule/dataflow.hpp"
#include "carina/npu/schedule/schedule.hpp"
#include "carina/npu/target/target.hpp"

namespace carina::npu {

/// What every stage from scheduling to emission works from.
struct problem {
  const npu::program& program;
  const dataflow& flow;
  const npu::target& target;
  constant_store& constants;
  int effort;
  calling_convention convention{};
  int version = 0;  ///< Which of the compilation's programs this is.

  constexpr bool on_npu(const step& s) const { return flow.tasks[s.task].primitive != none; }
  constexpr const primitive& primitive_of(const step& s) const {
    return program.primitives[flow.tasks[s.task].primitive];
  }
  constexpr box outputs_of(const step& s) const {
    return {s.rows, {0, primitive_of(s).ofm.shape.w}, s.channels};
  }
};

}  // namespace carina::npu
