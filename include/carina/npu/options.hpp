#pragma once

#include <cstdint>

namespace carina {

enum class goal : std::uint8_t {
  /// The fewest cycles. Without a limit, it spends no SRAM that buys under 1% of them.
  performance,
  /// The least SRAM, short of where a little less costs a great deal of time or flash.
  size,
};

enum class payload_format : std::uint8_t {
  cop1,
  cop2,  ///< Needs a driver newer than core driver 1.0.
  /// COP2, with the inputs in region 3 and the outputs in region 4 instead of in the arena. The
  /// model must run wholly on the NPU, and keep no state.
  cop2_separate_io,
};

/// What the software that runs the model expects of it.
struct calling_convention {
  int tensor_alignment = 16;  ///< Of offsets in the arena. A power of two, from 16 up.
  payload_format payload = payload_format::cop1;

  constexpr bool separates_io() const { return payload == payload_format::cop2_separate_io; }
};

struct compile_options {
  goal optimise = goal::performance;
  /// The most SRAM that the arena, or the NPU's cache if it has one, may take. 0 means no limit.
  std::int64_t sram_limit_bytes = 0;
  /// Bounds every search, in steps. 0 suits constant evaluation, and 1 is the driver's. The same
  /// effort gives the same bytes at compile time and at run time.
  int effort = 1;
  /// Without a limit, what there is. It acts as one only on a model that would otherwise take more.
  std::int64_t sram_capacity_bytes = 0;
  calling_convention convention{};
  /// If no schedule is within the limit, gives the smallest rather than failing, to show why.
  bool may_exceed_limit = false;
};

}  // namespace carina
