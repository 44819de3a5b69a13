#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "carina/npu/search/planner.hpp"

namespace carina::npu {

/// The budgets of SRAM that a search may try, least first. They do not depend on the user's limit,
/// so raising the limit only adds schedules to choose from.
class ladder {
 public:
  /// Rungs are closest where streaming makes each one count, and stand exactly at what the largest
  /// tasks need, since one byte less than that forces stripes.
  constexpr explicit ladder(const planner& p) : coarse_{p.problem().effort == 0} {
    add_tasks(p);
    for (std::int64_t budget = 0; budget < p.most_bytes();) {
      budgets_.push_back(budget);
      const int full_fineness = budget < p.plain_bytes() ? 16 : 8;
      budget = round_up(budget + budget / (coarse_ ? 2 : full_fineness) + 1, address_alignment);
    }
    for (std::int64_t power = least_landmark; !coarse_ && power < p.most_bytes(); power *= 2) {
      budgets_.push_back(power);
      if (power + power / 2 < p.most_bytes()) budgets_.push_back(power + power / 2);
    }
    budgets_.push_back(p.most_bytes());
    std::sort(budgets_.begin(), budgets_.end());
    budgets_.resize(std::unique(budgets_.begin(), budgets_.end()) - budgets_.begin());
  }

  constexpr int count() const { return budgets_.count(); }
  constexpr std::int64_t operator[](int rung) const { return budgets_[rung]; }

  /// The first rung with at least this much, or else the top one.
  constexpr int first_from(std::int64_t size_bytes) const {
    return static_cast<int>(std::lower_bound(budgets_.begin(), budgets_.end() - 1, size_bytes) -
                            budgets_.begin());
  }

  /// Landmarks are the two ends and the sizes in which memories come: 256, 384, 512 KiB and so on.
  constexpr bool is_landmark(int rung) const {
    if (coarse_ || rung == 0 || rung == count() - 1) return true;
    const auto budget = static_cast<std::uint64_t>(budgets_[rung]);
    return budget >= least_landmark && budget >> std::countr_zero(budget) <= 3;
  }

  /// The rung just under a planner's least budget stands for that budget.
  constexpr int lowest_for(planner& p) const {
    return std::max(first_from(p.least_bytes() + 1) - 1, 0);
  }

  /// The planner's draft for a rung, which has no runs if the rung is too low.
  constexpr planner::draft draft_at(int rung, planner& p) const {
    if (budgets_[rung] >= p.plain_bytes()) return p.draft_for(budgets_[rung]);
    if (rung < lowest_for(p)) return {};
    return p.draft_for(std::max(budgets_[rung], p.least_bytes()));
  }

 private:
  static constexpr int least_landmark = 1024;

  constexpr void add_tasks(const planner& p) {
    for (int task = 0; task < p.problem().flow.tasks.count(); ++task)
      budgets_.push_back(p.plain_bytes(task));
    std::sort(budgets_.begin(), budgets_.end());
    std::reverse(budgets_.begin(), budgets_.end());
    std::int64_t above = INT64_MAX;
    budgets_.erase_if([&](std::int64_t budget) {
      if (budget >= above - above / 50 || (coarse_ && budget < p.plain_bytes())) return true;
      above = budget;
      return false;
    });
  }

  bool coarse_;
  vector<std::int64_t> budgets_;
};

}  // namespace carina::npu
