#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "carina/core/math.hpp"
#include "carina/npu/search/ladder.hpp"

// What each goal chooses when SRAM has no limit.
namespace carina::npu {

/// The least SRAM that comes within 1% of the fewest cycles, for at most 5% more flash.
constexpr candidate nearly_fastest(planner& p) {
  // Weighing up streamed runs, and several budgets, would triple constant evaluation's work.
  if (p.problem().effort == 0) return p.plan(p.unstreamed_draft());
  const ladder rungs{p};
  candidate best = p.plan(rungs.draft_at(rungs.count() - 1, p));
  const std::int64_t most_cycles = best.cycles + best.cycles / 100;
  const std::int64_t most_flash = best.flash_bytes + best.flash_bytes / 20;
  const auto is_good = [&](int rung) {
    candidate c = p.plan(rungs.draft_at(rung, p));
    const bool good = c.cycles <= most_cycles && c.flash_bytes <= most_flash;
    if (good && c.sram_bytes < best.sram_bytes) best = std::move(c);
    return good;
  };
  int bad = rungs.first_from(p.plain_bytes());
  int good = rungs.first_from(best.same_from_bytes);
  if (is_good(bad)) {
    good = bad;
    bad = rungs.lowest_for(p) - 1;
  }
  while (good - bad > 1) {
    const int middle = (good + bad) / 2;
    (is_good(middle) ? good : bad) = middle;
  }
  return best;
}

/// Each further multiple of the ideal cycles or flash must save 2% of the memory. Beyond what is
/// tolerated, hardly any saving is worth it.
constexpr double size_score(const candidate& c, const menu& methods) {
  const auto penalty = [](std::int64_t amount, std::int64_t ideal, double tolerated) {
    const double ratio = static_cast<double>(amount) / static_cast<double>(ideal);
    const double beyond = std::max(ratio - tolerated, 0.0);
    return 0.02 * ratio + 0.25 * beyond * beyond;
  };
  return math::log(static_cast<double>(c.schedule.arena_bytes + c.schedule.cache_bytes + 1)) +
         penalty(c.cycles, methods.ideal_cycles(), 4.5) +
         penalty(c.flash_bytes, methods.ideal_flash_bytes(), 2.25);
}

/// The least memory, short of where a little less costs a great deal of time or flash.
constexpr candidate nearly_smallest(planner& p) {
  const ladder rungs{p};
  const auto score = [&p](const candidate& c) { return size_score(c, p.methods()); };
  const bool cached = p.problem().target.has_cache();
  const int first = cached ? rungs.first_from(p.plain_bytes() / 16) : rungs.lowest_for(p);
  const int last = std::min(first + (p.problem().effort == 0 ? 1 : 16), rungs.count() - 1);
  candidate best = p.plan(rungs.draft_at(first, p));
  for (int rung = first + 1; rung <= last; ++rung) {
    // A schedule that fills the rung below could not win even at ideal speed and size.
    const candidate hoped{
        .schedule = {.arena_bytes = best.schedule.arena_bytes + best.schedule.cache_bytes -
                                    best.sram_bytes + rungs[rung - 1]},
        .cycles = p.methods().ideal_cycles(),
        .flash_bytes = p.methods().ideal_flash_bytes()};
    if (score(hoped) >= score(best)) break;
    candidate c = p.plan(rungs.draft_at(rung, p));
    if (score(c) < score(best)) best = std::move(c);
  }
  return best;
}

}  // namespace carina::npu
