#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "carina/npu/search/ladder.hpp"
#include "carina/npu/search/version_planners.hpp"

namespace carina::npu {

/// Whether `cycles` are more than `fewest` by more than that share of it.
constexpr bool exceeds(std::int64_t cycles, std::int64_t fewest, double share) {
  return static_cast<double>(cycles) > (1 + share) * static_cast<double>(fewest);
}

/// The cycles that each rung of the ladder leads to, found out only where they are asked for.
///
/// Where the curve is flat, its rungs differ by little but chance, so most are left out: a stretch
/// between two landmarks is halved only for as long as its ends differ. Which rungs remain, and
/// which version of the program each one gets, depends on no limit.
class trade_off {
 public:
  /// The measures of a rung's schedule.
  struct point {
    std::int64_t sram_bytes = 0;
    std::int64_t cycles = 0;
    std::int64_t flash_bytes = 0;
  };
  static constexpr std::int64_t too_low = INT64_MAX;

  constexpr explicit trade_off(version_planners& planners)
      : planners_{planners}, rungs_{planners.plain()}, known_(rungs_.count()) {
    const planner& plain = planners.plain();
    // A task takes about as long to plan as 32 rows, and a row as 512 bytes of weights.
    std::int64_t work = plain.methods().constant_bytes() / 512;
    for (const work_item& task : plain.problem().flow.tasks) work += 32 + task.rows;
    is_small_ = work <= 72 * 32;
  }

  constexpr const ladder& rungs() const { return rungs_; }

  /// Calls `visit(rung)` for the rungs that remain from `top` down, for as long as it returns true.
  constexpr void descend(int top, auto visit) {
    const auto visit_if_wanted = [&](int rung) {
      return rung > top || (estimate(rung) != too_low && visit(rung));
    };
    int high = top;
    while (!rungs_.is_landmark(high)) ++high;
    while (visit_if_wanted(high) && high > 0) {
      int low = high - 1;
      while (!rungs_.is_landmark(low)) --low;
      if (!descend_between(low, high, top, visit_if_wanted)) return;
      high = low;
    }
  }

  /// The cycles by the drafts alone, or `too_low` if there is none.
  constexpr std::int64_t estimate(int rung) {
    rung_facts& facts = known_[rung];
    if (!std::exchange(facts.drafted, true)) {
      facts.first = rungs_.draft_at(rung, planners_.plain());
      if (is_cramped(facts.first)) facts.second = rungs_.draft_at(rung, planners_.frugal());
      if (facts.second.cycles < facts.first.cycles) std::swap(facts.first, facts.second);
    }
    return facts.first.cycles;
  }

  /// By how much the curve may rise from a rung, and yet fall below it further down. The more that
  /// a shortage of SRAM costs, the more the estimates mislead, though over a large program the luck
  /// of single operations evens out.
  constexpr double waver_from(int rung) {
    const double slowdown = static_cast<double>(estimate(rung) + 1) /
                            static_cast<double>(planners_.plain().ample_cycles() + 1);
    const double loss = std::max(slowdown - 1, 0.0);
    return is_small_ ? 0.05 + loss : 0.02 + loss / 8;
  }

  /// The rung must not be too low.
  constexpr point measure(int rung) {
    if (known_[rung].planned_at == none) plan(rung);
    return known_[known_[rung].planned_at].measured;
  }

  /// Whether a lower rung has already been found to fit in its budget with fewer cycles.
  constexpr bool knows_faster(int rung, std::int64_t cycles) const {
    for (int lower = 0; lower < rung; ++lower) {
      const point& seen = known_[lower].measured;
      if (known_[lower].planned_at == lower && seen.sram_bytes <= rungs_[rung] &&
          seen.cycles < cycles)
        return true;
    }
    return false;
  }

  /// The schedule of a rung that has been measured.
  constexpr candidate take(int rung) {
    if (known_[rung].planned_at != latest_rung_) plan(known_[rung].planned_at);
    latest_rung_ = none;
    return std::move(latest_);
  }

 private:
  struct rung_facts {
    bool drafted = false;
    planner::draft first{};   ///< Of the version that promises fewer cycles.
    planner::draft second{};  ///< Of the other, if both are considered.
    int planned_at = none;    ///< This rung, or a higher one with the same schedule.
    point measured{};
  };

  constexpr bool descend_between(int low, int high, int top, const auto& visit) {
    if (high - low < 2 || low >= top || is_flat(low, high)) return true;
    const int middle = (low + high) / 2;
    return descend_between(middle, high, top, visit) && visit(middle) &&
           descend_between(low, middle, top, visit);
  }

  constexpr bool is_flat(int low, int high) {
    const auto are_within = [](std::int64_t a, std::int64_t b, double share) {
      return !exceeds(std::max(a, b), std::min(a, b), share);
    };
    if (estimate(low) == too_low || !are_within(estimate(low), estimate(high), 0.02)) return false;
    const point above = measure(high);
    const point below = measure(low);
    if (known_[low].planned_at == known_[high].planned_at) return true;
    // A schedule belongs at the lowest rung that gives it.
    if (is_small_ || known_[high - 1].planned_at == known_[high].planned_at) return false;
    return below.sram_bytes <= rungs_[low] && are_within(below.cycles, above.cycles, 0.005);
  }

  /// The frugal version does more work to need less SRAM, which pays only once a shortage of it
  /// slows the plain one.
  constexpr bool is_cramped(const planner::draft& plain) {
    return planners_.differ() && exceeds(plain.cycles, planners_.plain().ample_cycles(), 0.01);
  }

  constexpr void plan(int rung) {
    estimate(rung);
    rung_facts& facts = known_[rung];
    latest_ = facts.first.author->plan(facts.first);
    latest_rung_ = rung;
    const auto rank = [&](const candidate& c) {
      return std::pair{std::max(c.sram_bytes, rungs_[rung]), c.cycles};
    };
    if (facts.second.cycles != too_low && (is_small_ || latest_.sram_bytes > rungs_[rung])) {
      candidate other = facts.second.author->plan(facts.second);
      if (rank(other) < rank(latest_)) latest_ = std::move(other);
    }
    facts.measured = {latest_.sram_bytes, latest_.cycles, latest_.flash_bytes};
    facts.planned_at = rung;
    if (facts.second.cycles != too_low || facts.first.author != &planners_.plain()) return;
    for (int lower = rungs_.first_from(latest_.same_from_bytes); lower < rung; ++lower)
      known_[lower].planned_at = rung;
  }

  version_planners& planners_;
  ladder rungs_;
  vector<rung_facts> known_;
  bool is_small_ = false;  ///< In tasks, rows and weights, and so quick enough to plan in full.
  candidate latest_;
  int latest_rung_ = none;
};

}  // namespace carina::npu
