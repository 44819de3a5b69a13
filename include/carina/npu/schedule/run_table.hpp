#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/npu/schedule/lessons.hpp"
#include "carina/npu/schedule/trace.hpp"

// Cuts a program into runs by dynamic programming.
namespace carina::npu {

/// A streamed run can end at any task, at any level and of any length. Few of them could improve on
/// a cut that is already known, so each is estimated only when bounds fail to rule it out.
class run_table {
 public:
  constexpr run_table(const program& p, const dataflow& flow, menu& m, const target& t,
                      std::int64_t largest_cached_bytes)
      : flow_{flow},
        menu_{m},
        home_{flow, t.has_cache(), largest_cached_bytes},
        spill_cycles_(flow.accesses.size()),
        tasks_(flow.tasks.size()),
        estimator_{p, flow, m, home_, spill_cycles_},
        traces_(flow.tasks.size()) {
    for (int task = 0; task < flow.tasks.count(); ++task) describe(task, t);
    for (int index = 0; index < flow.storages.count(); ++index) note_ring(index);
  }
  run_table(const run_table&) = delete;
  run_table(run_table&&) = delete;
  run_table& operator=(const run_table&) = delete;
  run_table& operator=(run_table&&) = delete;
  constexpr ~run_table() {
    for (const vector<known_trace>& of_task : traces_) {
      for (const known_trace& known : of_task) delete known.result;
    }
  }

  constexpr const residence& home() const { return home_; }
  /// The SRAM that each task needs if nothing is streamed or staged.
  constexpr std::int64_t plain_bytes(int task) const { return whole_run(task, 0).sram_bytes; }
  /// With this much SRAM, every task can use its fastest method.
  constexpr std::int64_t ample_bytes() const { return ample_bytes_; }

  /// The runs with the fewest cycles that each fit in `budget_bytes`, or none. They stream at most
  /// `longest` tasks together.
  constexpr vector<run> cheapest(std::int64_t budget_bytes, int longest, const lessons& learnt) {
    cuts best{budget_bytes, learnt, vector<run>(tasks_.size() + 1),
              vector<std::int64_t>(tasks_.size() + 1, unreachable)};
    best.cycles[0] = 0;
    for (int end = 1; end <= tasks_.count(); ++end) {
      for (int option = 0; option < menu_.whole(end - 1).count(); ++option)
        best.offer(whole_run(end - 1, option));
      const int most = std::min(longest, tasks_[end - 1].streamable);
      if (most > 0) offer_streamed(end, most, best);
    }
    vector<run> runs;
    if (best.cycles.back() == unreachable) return runs;
    for (int end = tasks_.count(); end > 0; end = runs.back().tasks.begin)
      runs.push_back(best.last[end]);
    std::reverse(runs.begin(), runs.end());
    return runs;
  }

  /// The least budget for which `cheapest` finds runs.
  constexpr std::int64_t least_bytes(int longest) {
    vector<std::int64_t> peak(tasks_.size() + 1);
    for (int end = 1; end <= tasks_.count(); ++end) {
      peak[end] = std::max(peak[end - 1], plain_bytes(end - 1));
      for (int level = menu::levels - 1; level >= 0; --level) {
        int reach = std::min({longest, tasks_[end - 1].streamable, menu::longest_run_at(level)});
        while (reach > 0 && peak[end - reach] >= peak[end]) --reach;
        if (reach == 0) continue;
        const vector<estimate>& known = estimates(end, level, reach, peak[end] - 1);
        for (int length = 1; length <= std::min(reach, known.count()); ++length) {
          const std::int64_t needed = std::max(peak[end - length], known[length - 1].sram_bytes);
          peak[end] = std::min(peak[end], needed);
        }
      }
    }
    return peak.back();
  }

  /// It lasts as long as the table, since most runs recur from one budget to the next.
  constexpr const trace& trace_of(const run& r, direction way) {
    const played_run wanted{r, way};
    vector<known_trace>& known = traces_[r.tasks.begin];
    for (const known_trace& each : known) {
      if (each.played == wanted) return *each.result;
    }
    return *known.push_back({wanted, new trace{trace_run(flow_, menu_, home_, r, way)}}).result;
  }

 private:
  static constexpr std::int64_t unreachable = INT64_MAX / 2;

  struct known_trace {
    played_run played{};
    const trace* result = nullptr;
  };

  struct task_facts {
    std::int64_t held_bytes = 0;     ///< Feature maps in SRAM, if it computes all its rows at once.
    std::int64_t spill_cycles = 0;   ///< Lost to feature maps that are out of the cache.
    std::int64_t fastest_bytes = 0;  ///< The SRAM past which streaming is no gain.
    int streamable = 0;              ///< How many tasks in a row, up to this one, can stream.
    /// A run from here to `ring_end` or beyond may make a ring of the task's output, and so save
    /// `ring_cycles` of the spill.
    int ring_end = 0;
    std::int64_t ring_cycles = 0;
  };

  struct estimate {
    std::int64_t sram_bytes = 0;  ///< `unreachable` if its tasks need no more when they are whole.
    std::int64_t cycles = 0;
  };
  /// The runs of one level that end at one task, shortest first.
  struct family {
    vector<estimate> runs{};
    std::int64_t floor_bytes = 0;  ///< Of any longer one.
  };

  /// For each number of tasks, the best way found to run them.
  struct cuts {
    std::int64_t budget_bytes;
    const lessons& learnt;
    vector<run> last;
    vector<std::int64_t> cycles;

    constexpr void offer(const run& r) {
      const std::int64_t total = cycles[r.tasks.begin] + r.cycles;
      if (r.sram_bytes > budget_bytes || total >= cycles[r.tasks.end] || learnt.rule_out(r)) return;
      cycles[r.tasks.end] = total;
      last[r.tasks.end] = r;
    }
  };

  constexpr run whole_run(int task, int option) const {
    const method& m = menu_.whole(task)[option];
    return {{task, task + 1},
            false,
            option,
            tasks_[task].held_bytes + m.staging_bytes,
            tasks_[task].spill_cycles + m.cycles};
  }

  constexpr void describe(int task, const target& t) {
    task_facts& facts = tasks_[task];
    facts.held_bytes = home_.held_before(task);
    for (const access& a : flow_.accesses_of(task)) {
      const storage& s = flow_.storages[a.storage];
      if (a.writes()) facts.held_bytes += home_.growth_bytes(a);
      if (home_.in_sram(a.storage) || s.visible) continue;
      const layout l = prefers_bricks(s) ? layout::bricks : layout::nhwc;
      facts.spill_cycles += spill_cycles_[&a - flow_.accesses.data()] =
          menu_.penalty(a, {l, t.mode.arena_port});
    }
    const std::int64_t fastest = facts.held_bytes + menu_.whole(task).back().staging_bytes;
    ample_bytes_ = std::max(ample_bytes_, fastest);
    facts.fastest_bytes = facts.spill_cycles > 0 ? unreachable : fastest;
    if (flow_.tasks[task].streams) facts.streamable = tasks_[task - 1].streamable + 1;
  }

  constexpr void note_ring(int index) {
    const storage& s = flow_.storages[index];
    if (!flow_.can_be_ring(index, s.life)) return;
    task_facts& writer = tasks_[s.life.begin];
    writer.ring_end = s.life.end;
    for (const int a : s.accesses) writer.ring_cycles += spill_cycles_[a];
  }

  constexpr void offer_streamed(int end, int most, cuts& best) {
    menu_.prepare_stripes();
    // For each length, the fewest cycles apart from those of the run's own stripes.
    std::int64_t others[menu::longest_run + 1]{};
    std::int64_t spill = 0;
    for (int length = 1; length <= most; ++length) {
      const task_facts& first = tasks_[end - length];
      spill += first.spill_cycles - (first.ring_end <= end ? first.ring_cycles : 0);
      others[length] = best.cycles[end - length] + spill;
    }
    offer_levels({0, menu::priced_levels}, {end - most, end}, others, best);
    offer_levels({menu::priced_levels, menu::levels}, {end - most, end}, others, best);
  }

  /// A run counts only if it needs less SRAM than it did at the levels before.
  constexpr void offer_levels(interval levels, interval tasks, const std::int64_t* others,
                              cuts& best) {
    const int end = tasks.end;
    const int most = std::min(tasks.size(), menu::longest_run_at(levels.begin));
    std::int64_t to_beat[menu::longest_run + 1]{};
    std::fill_n(to_beat, most + 1, unreachable);
    for (int level = levels.begin, hopeful = most; level < levels.end; ++level) {
      const menu::totals* const upto = menu_.striped_totals(level) + end;
      const auto is_faster = [&](int length) {
        return others[length] + upto->cycles - upto[-length].cycles < best.cycles[end];
      };
      // Priced levels only get slower, so a length that is hopeless stays so.
      if (level >= menu::priced_levels) hopeful = most;
      while (hopeful > 0 && !is_faster(hopeful)) --hopeful;
      int reach = hopeful;
      while (reach > 0 && (upto->staging_bytes - upto[-reach].staging_bytes > best.budget_bytes ||
                           !is_faster(reach)))
        --reach;
      const bool is_new = level == levels.begin || upto->changes > upto[-reach].changes;
      if (reach > 0 && is_new) offer_level(level, {end - reach, end}, to_beat, best);
    }
  }

  constexpr void offer_level(int level, interval tasks, std::int64_t* to_beat, cuts& best) {
    const int end = tasks.end;
    const vector<estimate>& known = estimates(end, level, tasks.size(), best.budget_bytes);
    for (int length = 1, most = std::min(tasks.size(), known.count()); length <= most; ++length) {
      const auto [sram_bytes, cycles] = known[length - 1];
      if (sram_bytes > best.budget_bytes || sram_bytes >= to_beat[length]) continue;
      to_beat[length] = sram_bytes;
      if (best.cycles[end - length] + cycles < best.cycles[end])
        best.offer({{end - length, end}, true, level, sram_bytes, cycles});
    }
  }

  /// Covers at least the runs of up to `reach` tasks that could fit in `most_bytes`.
  constexpr const vector<estimate>& estimates(int end, int level, int reach,
                                              std::int64_t most_bytes) {
    menu_.prepare_stripes();
    families_.resize(tasks_.size() * menu::levels);
    family& known = families_[std::ptrdiff_t{end - 1} * menu::levels + level];
    if (known.runs.count() >= reach || known.floor_bytes > most_bytes) return known.runs;
    // The estimator starts afresh, so each return to a family should take it much further.
    const int least = 2 * known.runs.count();
    const int most =
        std::min({std::max(reach, least), tasks_[end - 1].streamable, menu::longest_run});
    known.runs.clear();
    estimator_.start(end, level);
    std::int64_t whole_bytes = 0;
    for (int length = 1; length <= most; ++length) {
      const run r = estimator_.grow();
      whole_bytes = std::max(whole_bytes, tasks_[end - length].fastest_bytes);
      known.runs.push_back({r.sram_bytes < whole_bytes ? r.sram_bytes : unreachable, r.cycles});
      known.floor_bytes = estimator_.floor_bytes();
      if (length >= least && known.floor_bytes > most_bytes) break;
    }
    return known.runs;
  }

  const dataflow& flow_;
  menu& menu_;
  residence home_;
  vector<std::int64_t> spill_cycles_;  ///< For each access, if its storage is out of the cache.
  vector<task_facts> tasks_;
  detail::run_estimator estimator_;
  vector<vector<known_trace>> traces_;  ///< By first task.
  vector<family> families_;             ///< By last task and level.
  std::int64_t ample_bytes_ = 0;
};

}  // namespace carina::npu
