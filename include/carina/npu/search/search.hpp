#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "carina/npu/options.hpp"
#include "carina/npu/search/goals.hpp"
#include "carina/npu/search/trade_off.hpp"

// Chooses a schedule, and a version of the program, for a goal and a limit on SRAM.
namespace carina::npu {

class schedule_search {
 public:
  /// Give the same problem twice if the program has one version.
  constexpr schedule_search(const problem& plain, const problem& frugal, int most_buffers)
      : planners_{plain, frugal, most_buffers} {}

  /// The schedule for the goal. If none fits the limit, the one that needs the least SRAM.
  constexpr candidate choose(goal wanted, std::int64_t limit_bytes) {
    if (wanted == goal::performance && limit_bytes == 0) return nearly_fastest(planners_.plain());
    candidate first = wanted == goal::size ? smallest() : fastest_within(limit_bytes);
    if (limit_bytes == 0 || first.sram_bytes <= limit_bytes) return first;
    // A larger budget sometimes ends in less SRAM, so each search can find what the other misses.
    candidate second = wanted == goal::size ? fastest_within(limit_bytes) : smallest();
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
    const auto beats_best = [&](const candidate& c) {
      return size_score(c, plain.methods()) < size_score(best, plain.methods());
    };
    candidate rival = plain.plan(plain.draft_for(best.sram_bytes));
    if (!beats_best(rival)) return best;
    best = std::move(rival);
    rival = nearly_smallest(plain);
    if (beats_best(rival)) return rival;
    return best;
  }

  /// Goes down the curve until it has risen by more than it wavers, and so will not come back.
  constexpr candidate fastest_within(std::int64_t limit_bytes) {
    trade_off costs{planners_};
    int best_rung = none;
    trade_off::point best{.sram_bytes = INT64_MAX};
    int setbacks = 0;
    costs.descend(costs.rungs().first_from(limit_bytes), [&](int rung) {
      const bool had_fit = best.sram_bytes <= limit_bytes;
      const double waver = had_fit ? costs.waver_from(best_rung) : 0;
      bool setback = had_fit && exceeds(costs.estimate(rung), costs.estimate(best_rung), 5 * waver);
      if (!setback) {
        const trade_off::point found = costs.measure(rung);
        setback = had_fit && exceeds(found.cycles, best.cycles, waver);
        if (had_fit ? found.sram_bytes <= limit_bytes && found.cycles <= best.cycles
                    : found.sram_bytes < best.sram_bytes) {
          best = found;
          best_rung = rung;
          setbacks = 0;
        }
      }
      if (setback) ++setbacks;
      if (best.sram_bytes > limit_bytes) return true;
      return planners_.plain().problem().effort > 0 &&
             (setbacks < 3 || costs.knows_faster(rung, best.cycles));
    });
    if (best_rung == none) return {.sram_bytes = INT64_MAX};
    return costs.take(best_rung);
  }

  version_planners planners_;
};

}  // namespace carina::npu
