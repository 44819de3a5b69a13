#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/npu/schedule/runs.hpp"

namespace carina::npu {

/// What trial has shown about a budget, beyond the estimates.
struct lessons {
  struct squeeze {
    int task = 0;
    std::int64_t most_bytes = 0;
  };

  vector<run> banned{};        ///< These need more than was estimated.
  vector<run> cores{};         ///< So do streamed runs around these, unless at a higher level.
  vector<squeeze> squeezed{};  ///< Around these tasks, the allocator needs room to spare.
  vector<int> reversed{};      ///< The runs of these tasks should go against the usual rule.

  /// An estimate that is far too low is so for much the same run too, and there are many of those.
  constexpr void note_trace(run r, std::int64_t traced_bytes, std::int64_t budget_bytes) {
    if (traced_bytes <= budget_bytes) return;
    banned.push_back(r);
    if (!r.streamed || traced_bytes <= budget_bytes + budget_bytes / 4) return;
    const int margin = r.tasks.size() / 8;
    r.tasks = {r.tasks.begin + margin, r.tasks.end - margin};
    cores.push_back(r);
  }

  constexpr bool rule_out(const run& r) const {
    const auto is_around = [&r](const run& core) {
      return r.streamed && r.option <= core.option && r.tasks.hull(core.tasks) == r.tasks;
    };
    return std::any_of(banned.begin(), banned.end(), [&](const run& b) { return b.same_as(r); }) ||
           std::any_of(cores.begin(), cores.end(), is_around) ||
           std::any_of(squeezed.begin(), squeezed.end(), [&](squeeze s) {
             return r.tasks.contains(s.task) && r.sram_bytes > s.most_bytes;
           });
  }
};

}  // namespace carina::npu
