#pragma once

#include <algorithm>
#include <cstdint>
#include <tuple>
#include <utility>

#include "carina/npu/emit/emit.hpp"
#include "carina/npu/schedule/prefetch.hpp"
#include "carina/npu/schedule/run_table.hpp"
#include "carina/npu/timing/profile.hpp"

// Makes the best schedule that it can for one budget of SRAM, and measures it.
namespace carina::npu {

/// A schedule, with what its own command streams were found to cost.
struct candidate {
  npu::schedule schedule{};
  std::int64_t sram_bytes = 0;
  std::int64_t cycles = 0;
  std::int64_t flash_bytes = 0;
  std::int64_t lower_bound_bytes = 0;
  vector<std::pair<std::int64_t, int>> at_peak{};  ///< As in `memory_layout`.
  /// Every budget from this one up to the one asked for gives the same schedule.
  std::int64_t same_from_bytes = 0;
  int version = 0;  ///< Of the program.
};

/// The result for a budget depends on no earlier call.
class planner {
 public:
  /// The runs that the estimates favour for a budget, before any is traced or laid out.
  struct draft {
    planner* author = nullptr;
    run_table* table = nullptr;
    std::int64_t budget_bytes = 0;
    int longest_run = 0;
    vector<run> runs{};
    std::int64_t cycles = INT64_MAX;
  };

  constexpr planner(const npu::problem& p, int most_buffers)
      : problem_{p},
        blocks_{p.program, p.target, p.effort},
        menu_{p.program, p.flow, p.target, most_buffers, blocks_} {
    table_for(INT64_MAX);
    for (int task = 0; task < p.flow.tasks.count(); ++task) {
      plain_bytes_ = std::max(plain_bytes_, plain_bytes(task));
      ample_cycles_ += menu_.whole(task).back().cycles;
    }
  }
  planner(const planner&) = delete;
  planner(planner&&) = delete;
  planner& operator=(const planner&) = delete;
  planner& operator=(planner&&) = delete;
  constexpr ~planner() {
    for (const run_table* table : tables_) delete table;
  }

  constexpr const npu::problem& problem() const { return problem_; }
  constexpr const menu& methods() const { return menu_; }
  /// The SRAM that a task needs if nothing is streamed or staged, and the most that any does.
  constexpr std::int64_t plain_bytes(int task) const { return tables_[0]->plain_bytes(task); }
  constexpr std::int64_t plain_bytes() const { return plain_bytes_; }
  /// With this much, no task is streamed or short of room for its weights.
  constexpr std::int64_t ample_bytes() const { return tables_[0]->ample_bytes(); }
  /// The estimate for such a budget.
  constexpr std::int64_t ample_cycles() const { return ample_cycles_; }
  /// No schedule can use more.
  constexpr std::int64_t most_bytes() const {
    return 2 * (ample_bytes() + menu_.constant_bytes()) + 4096;
  }
  /// No schedule is expected to need less.
  constexpr std::int64_t least_bytes() {
    if (problem_.target.has_cache()) return 0;
    if (least_bytes_ == none) least_bytes_ = tables_[0]->least_bytes(longest_run());
    return least_bytes_;
  }

  /// The budget must be at least `least_bytes`. With a cache, it tries leaving ever smaller
  /// storages in the arena, for as long as that helps.
  constexpr draft draft_for(std::int64_t budget_bytes) {
    const int longest = budget_bytes < ample_bytes() ? longest_run() : 0;
    if (longest == 0 || !problem_.target.has_cache())
      return draft_from(*tables_[0], budget_bytes, longest);
    draft best;
    for (std::int64_t largest = budget_bytes;;) {
      run_table& table = table_for(largest);
      draft trial = draft_from(table, budget_bytes, longest);
      if (!best.runs.empty() && trial.cycles >= best.cycles) return best;
      best = std::move(trial);
      if (largest == 0) return best;
      largest = std::min(largest, 2 * table.home().largest_cached_bytes() - 1) / 2;
    }
  }

  constexpr draft unstreamed_draft() { return draft_from(*tables_[0], plain_bytes_, 0); }

  /// Estimates guide the search, so the result may exceed the draft's budget.
  constexpr candidate plan(const draft& asked) {
    lessons learnt;
    arrangement best = arrange(asked, learnt);
    for (int retry = 0; retry < (problem_.effort == 0 ? 0 : 4); ++retry) {
      if (!improve(best, asked, learnt, retry % 2 == 0)) break;
    }
    const memory_layout& memory = layouts_[best.layout].memory;
    candidate made{prefetch(problem_, blocks_, memory, asked.budget_bytes)};
    made.sram_bytes = made.schedule.sram_bytes(problem_.target);
    // What is fetched ahead fills the gaps, so they are no loss.
    made.lower_bound_bytes =
        made.sram_bytes > best.sram_bytes ? made.sram_bytes : memory.lower_bound_bytes;
    made.at_peak = memory.at_peak;
    // With a cache, another budget below the ample one may leave other storages in the arena.
    const std::int64_t same_homes_from =
        problem_.target.has_cache() ? std::min(asked.budget_bytes, ample_bytes()) : 0;
    made.same_from_bytes = std::max({made.sram_bytes, best.needed_bytes, same_homes_from});
    made.version = problem_.version;
    measure(made);
    forget_layouts_but(best.layout);
    return made;
  }

 private:
  struct known_layout {
    const run_table* table = nullptr;
    vector<played_run> runs{};
    vector<layout> layouts{};
    memory_layout memory{};
    int last_plan = 0;  ///< That chose it, counting from 1.
  };
  struct arrangement {
    int layout = none;  ///< In `layouts_`.
    std::int64_t sram_bytes = INT64_MAX;
    std::int64_t traced_bytes = 0;  ///< What a perfect allocator would make of its runs.
    std::int64_t needed_bytes = 0;  ///< The least budget that leads to it.
  };

  constexpr arrangement arrange(const draft& asked, lessons& learnt) {
    const residence& home = asked.table->home();
    const vector<traced_run> runs = fitting_runs(asked, learnt);
    if (runs.empty()) return {};
    arrangement made;
    known_layout wanted{
        asked.table, {}, choose_layouts(home, runs, asked.budget_bytes, learnt, made.needed_bytes)};
    for (const traced_run& r : runs) {
      wanted.runs.push_back(r);
      made.traced_bytes = std::max(made.traced_bytes, r.trace->sram_bytes);
    }
    const known_layout* const known =
        std::find_if(layouts_.begin(), layouts_.end(), [&](const known_layout& l) {
          return l.table == wanted.table && l.runs == wanted.runs && l.layouts == wanted.layouts;
        });
    made.layout = static_cast<int>(known - layouts_.begin());
    if (known == layouts_.end()) {
      wanted.memory = lay_out(problem_, menu_, home, runs, wanted.layouts);
      layouts_.push_back(std::move(wanted));
    }
    made.sram_bytes = layouts_[made.layout].memory.schedule.sram_bytes(problem_.target);
    return made;
  }

  /// If the allocator overshot the budget, reverses or squeezes the run where it did so. Returns
  /// whether there was anything to mend.
  constexpr bool improve(arrangement& best, const draft& asked, lessons& learnt, bool squeeze) {
    const std::int64_t budget_bytes = asked.budget_bytes;
    const std::int64_t excess = best.sram_bytes - std::max(budget_bytes, best.traced_bytes);
    if (excess <= 0) return false;
    const known_layout& old = layouts_[best.layout];
    const int task = old.memory.tallest_task;
    const run& tight = std::find_if(old.runs.begin(), old.runs.end(), [task](const played_run& r) {
                         return r.run.tasks.contains(task);
                       })->run;
    lessons trial = learnt;
    if (squeeze) {
      trial.squeezed.push_back({task, std::min(tight.sram_bytes, budget_bytes) - excess});
    } else {
      trial.reversed.push_back(task);
    }
    const arrangement other = arrange(asked, trial);
    if (other.sram_bytes <= best.sram_bytes) {
      best = other;
      learnt = std::move(trial);
    }
    best.needed_bytes = budget_bytes;
    return true;
  }

  constexpr int longest_run() const { return problem_.effort == 0 ? 8 : menu::longest_run; }

  constexpr run_table& table_for(std::int64_t largest_cached_bytes) {
    std::int64_t largest = 0;
    for (const storage& s : problem_.flow.storages) {
      if (s.size_bytes() <= largest_cached_bytes) largest = std::max(largest, s.size_bytes());
    }
    for (run_table* table : tables_) {
      if (table->home().largest_cached_bytes() == largest) return *table;
    }
    return *tables_.push_back(
        new run_table{problem_.program, problem_.flow, menu_, problem_.target, largest});
  }

  /// With a cache, tries leaving ever smaller storages in the arena, for as long as that helps.
  constexpr draft draft_from(run_table& table, std::int64_t budget_bytes, int longest) {
    draft made{this, &table, budget_bytes, longest, table.cheapest(budget_bytes, longest, {})};
    if (!made.runs.empty()) made.cycles = 0;
    for (const run& r : made.runs) made.cycles += r.cycles;
    return made;
  }

  /// Nearby budgets often share a layout, so those of the last few plans are kept.
  constexpr void forget_layouts_but(int used) {
    ++plans_;
    layouts_[used].last_plan = plans_;
    layouts_.erase_if(
        [this](const known_layout& l) { return l.last_plan <= std::max(plans_ - 4, 0); });
  }

  /// Traces the cheapest runs, and tries again without those that turn out not to fit.
  constexpr vector<traced_run> fitting_runs(const draft& asked, lessons& learnt) const {
    const std::int64_t budget_bytes = asked.budget_bytes;
    vector<traced_run> best;
    std::int64_t least_peak = INT64_MAX;
    for (int attempt = 0; attempt < (problem_.effort == 0 ? 1 : 8) && least_peak > budget_bytes;
         ++attempt) {
      vector<run> runs = asked.runs;
      if (std::any_of(runs.begin(), runs.end(), [&](const run& r) { return learnt.rule_out(r); }))
        runs = asked.table->cheapest(budget_bytes, asked.longest_run, learnt);
      if (runs.empty()) break;
      vector<traced_run> traced = trace_all(*asked.table, runs, learnt);
      std::int64_t peak = 0;
      for (const traced_run& r : traced) {
        peak = std::max(peak, r.trace->sram_bytes);
        learnt.note_trace(r.run, r.trace->sram_bytes, budget_bytes);
      }
      if (peak < least_peak) std::tie(best, least_peak) = std::pair{std::move(traced), peak};
    }
    return best;
  }

  /// Each run goes the way in which its output can follow the input that it consumes.
  constexpr vector<traced_run> trace_all(run_table& table, const vector<run>& runs,
                                         const lessons& learnt) const {
    vector<bool> lies_low(problem_.flow.storages.size());
    vector<traced_run> traced;
    for (const run& r : runs) {
      traced_run& added = traced.push_back({{r}, &table.trace_of(r, direction::down)});
      bool up = added.trace->consumed != none && lies_low[added.trace->consumed];
      for (const int task : learnt.reversed) up = up != r.tasks.contains(task);
      if (r.streamed && (up || added.trace->sram_bytes > r.sram_bytes + r.sram_bytes / 16)) {
        // Where a storage is partly written already, only one direction can extend it gradually.
        const trace& upward = table.trace_of(r, direction::up);
        const std::int64_t saving = added.trace->sram_bytes - upward.sram_bytes;
        up = saving > (up ? -r.sram_bytes : r.sram_bytes) / 16;
        if (up) added.trace = &upward;
      }
      if (up) added.way = direction::up;
      if (added.trace->consumed != none && added.trace->produced != none) {
        lies_low[added.trace->produced] = added.way == direction::down;
      }
    }
    return traced;
  }

  /// Pads storages out to bricks where that is faster and their runs have the room.
  constexpr vector<layout> choose_layouts(const residence& home, const vector<traced_run>& runs,
                                          std::int64_t budget_bytes, const lessons& learnt,
                                          std::int64_t& needed_bytes) {
    const dataflow& flow = problem_.flow;
    vector<std::int64_t> run_bytes;
    vector<int> run_of_task;
    vector<int> ring_rows(flow.storages.size());
    for (const traced_run& r : runs) {
      run_of_task.resize(r.run.tasks.end, run_bytes.count());
      run_bytes.push_back(r.trace->sram_bytes);
      needed_bytes = std::max(needed_bytes, r.run.sram_bytes);
      for (const storage_trace& s : r.trace->storages) ring_rows[s.storage] = s.ring_rows;
    }
    for (const lessons::squeeze s : learnt.squeezed) run_bytes[run_of_task[s.task]] = budget_bytes;
    vector<layout> layouts;
    for (int index = 0; index < flow.storages.count(); ++index) {
      const storage& s = flow.storages[index];
      layouts.push_back(compact_layout(s));
      if (!prefers_bricks(s) || layouts.back() == layout::bricks || !bricks_pay(index)) continue;
      const int rows_if_whole = home.in_sram(index) ? s.rows : 0;
      const int rows = ring_rows[index] > 0 ? ring_rows[index] : rows_if_whole;
      const std::int64_t padding = rows * (s.row_bytes_in(layout::bricks) - s.row_bytes);
      std::int64_t* const first = &run_bytes[run_of_task[s.life.begin]];
      std::int64_t* const last = &run_bytes[run_of_task[s.life.end - 1]] + 1;
      if (*std::max_element(first, last) + padding > budget_bytes) continue;
      for (std::int64_t* each = first; each != last; ++each) *each += padding;
      layouts.back() = layout::bricks;
    }
    needed_bytes = std::max(needed_bytes, *std::max_element(run_bytes.begin(), run_bytes.end()));
    return layouts;
  }

  constexpr bool bricks_pay(int index) {
    const vector<int>& accesses = problem_.flow.storages[index].accesses;
    return std::any_of(accesses.begin(), accesses.end(), [this](int a) {
      return menu_.penalty(problem_.flow.accesses[a],
                           {layout::nhwc, problem_.target.mode.cache_port}) > 0;
    });
  }

  constexpr void measure(candidate& c) const {
    constant_region constants{problem_.constants};
    for (const byte_vector& stream : emit_streams(problem_, c.schedule, constants)) {
      c.cycles += profile_stream(stream, problem_.target)->cycles;
      c.flash_bytes += stream.size();
    }
    c.flash_bytes += constants.size_bytes();
  }

  npu::problem problem_;
  block_chooser blocks_;
  menu menu_;
  vector<run_table*> tables_;  ///< The first keeps everything in SRAM that can be.
  vector<known_layout> layouts_;
  int plans_ = 0;
  std::int64_t plain_bytes_ = 0;
  std::int64_t ample_cycles_ = 0;
  std::int64_t least_bytes_ = none;
};

}  // namespace carina::npu
