#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "carina/npu/options.hpp"
#include "carina/npu/search/goals.hpp"
#include "carina/npu/search/trade_off.hpp"

// Chooses a schedule, and a version of the program, for a goal and a limit on SRAM.
namespace carina::npu {

namespace detail {

/// The fastest rung so far that fits a limit or, until one does, the one that comes nearest.
class leader {
 public:
  constexpr leader(trade_off& costs, std::int64_t limit_bytes)
      : costs_{costs}, limit_bytes_{limit_bytes} {}

  constexpr int rung() const { return rung_; }
  constexpr bool fits() const { return rung_ != none && best_.sram_bytes <= limit_bytes_; }
  /// Whether the curve has risen so far, by `rung`, that it will not come back further down.
  constexpr bool is_safe_from(int rung) const {
    return setbacks_ >= 3 && !costs_.knows_faster(rung, best_.cycles);
  }

  constexpr void consider(int rung) {
    if (!fits()) {
      if (costs_.measure(rung).sram_bytes < best_.sram_bytes) lead_with(rung);
      return;
    }
    const double waver = costs_.waver_from(rung_);
    // A draft that is far slower is not worth planning.
    if (exceeds(costs_.estimate(rung), costs_.estimate(rung_), 5 * waver) ||
        exceeds(costs_.measure(rung).cycles, best_.cycles, waver)) {
      ++setbacks_;
    } else if (const trade_off::point found = costs_.measure(rung);
               found.sram_bytes <= limit_bytes_ && found.cycles <= best_.cycles) {
      lead_with(rung);
    }
  }

 private:
  constexpr void lead_with(int rung) {
    rung_ = rung;
    best_ = costs_.measure(rung);
    setbacks_ = 0;
  }

  trade_off& costs_;
  std::int64_t limit_bytes_;
  int rung_ = none;
  trade_off::point best_{.sram_bytes = INT64_MAX};
  int setbacks_ = 0;
};

}  // namespace detail

class schedule_search {
 public:
  /// Give the same problem twice if the program has one version.
  constexpr schedule_search(const problem& plain, const problem& frugal, int most_buffers)
      : planners_{plain, frugal, most_buffers} {}

  /// The schedule for the goal. If none fits the limit, the one that needs the least SRAM.
  constexpr candidate choose(goal wanted, std::int64_t limit_bytes) {
    if (wanted == goal::performance && limit_bytes == 0) return nearly_fastest(planners_.plain());
    const auto search = [&](bool for_size) {
      if (for_size) return smallest();
      return fastest_within(limit_bytes);
    };
    candidate first = search(wanted == goal::size);
    if (limit_bytes == 0 || first.sram_bytes <= limit_bytes) return first;
    // A larger budget sometimes ends in less SRAM, so each search can find what the other misses.
    candidate second = search(wanted != goal::size);
    if (second.sram_bytes < first.sram_bytes) return second;
    return first;
  }

  /// The measures of every schedule that a limit can lead to.
  constexpr vector<trade_off::point> survey() {
    trade_off costs{planners_};
    vector<trade_off::point> all;
    costs.descend(costs.rungs().count() - 1, [&](int rung) {
      const trade_off::point found = costs.measure(rung);
      // A limit leads to no rung beyond the first that covers it.
      if (rung <= costs.rungs().first_from(found.sram_bytes)) all.push_back(found);
      return true;
    });
    return all;
  }

 private:
  /// With a cache, what the frugal version saves may be too little to repay its extra work.
  constexpr candidate smallest() {
    planner& frugal = planners_.frugal();
    candidate best = nearly_smallest(frugal);
    if (!planners_.differ() || !frugal.problem().target.has_cache()) return best;
    planner& plain = planners_.plain();
    if (!exceeds(frugal.ample_cycles(), plain.ample_cycles(), 0.01)) return best;
    candidate rival = plain.plan(plain.draft_for(best.sram_bytes));
    if (size_score(rival, plain.methods()) < size_score(best, plain.methods())) return rival;
    return best;
  }

  constexpr candidate fastest_within(std::int64_t limit_bytes) {
    trade_off costs{planners_};
    const bool thorough = planners_.plain().problem().effort > 0;
    detail::leader best{costs, limit_bytes};
    costs.descend(costs.rungs().first_from(limit_bytes), [&](int rung) {
      best.consider(rung);
      return !best.fits() || (thorough && !best.is_safe_from(rung));
    });
    if (best.rung() == none) return {.sram_bytes = INT64_MAX};
    return costs.take(best.rung());
  }

  version_planners planners_;
};

}  // namespace carina::npu
