#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/npu/schedule/dataflow.hpp"
#include "carina/npu/schedule/menu.hpp"

// The runs that a program can be cut into, with estimates of their SRAM and cycles.
namespace carina::npu {

/// Consecutive tasks whose stripes are interleaved, or one task that computes all its rows at once.
struct run {
  interval tasks{};
  bool streamed = false;
  int option = 0;  ///< The menu's level if `streamed`, or else one of the task's whole methods.
  std::int64_t sram_bytes = 0;
  std::int64_t cycles = 0;

  constexpr const method& method_of(int task, const menu& m) const {
    return streamed ? m.striped(task, option) : m.whole(task)[option];
  }
  constexpr bool same_as(const run& other) const {
    return tasks == other.tasks && streamed == other.streamed && option == other.option;
  }
};

/// Which storages take SRAM. With a cache, those that are whole and large stay in the arena.
class residence {
 public:
  constexpr residence(const dataflow& flow, bool has_cache, std::int64_t largest_cached_bytes)
      : flow_{&flow},
        has_cache_{has_cache},
        largest_cached_bytes_{largest_cached_bytes},
        held_before_(flow.tasks.size() + 1) {
    for (const access& a : flow.accesses) {
      const interval written =
          a.writes() ? a.written_before.hull(a.touched_in_all) : a.written_before;
      const interval before = a.written_before.intersection(a.needed_from);
      const auto beyond_before = [&](interval rows) {
        return sram_bytes(a.storage, rows.size()) - sram_bytes(a.storage, before.size());
      };
      growth_bytes_.push_back(beyond_before(before.hull(a.touched_in_all)));
      held_before_[a.task + 1] += beyond_before(written.intersection(a.needed_after));
    }
    for (int task = 0; task < flow.tasks.count(); ++task)
      held_before_[task + 1] += held_before_[task];
  }

  constexpr bool in_sram(int index) const {
    const storage& s = flow_->storages[index];
    return !has_cache_ || (!s.visible && s.size_bytes() <= largest_cached_bytes_);
  }
  /// The SRAM that so many rows take, if the storage is not a ring.
  constexpr std::int64_t sram_bytes(int index, int rows) const {
    return in_sram(index) ? ring_bytes(index, rows) : 0;
  }
  constexpr std::int64_t ring_bytes(int index, int rows) const {
    return round_up(std::int64_t{rows} * flow_->storages[index].row_bytes, 16);
  }
  /// What an access adds to the SRAM held before it.
  constexpr std::int64_t growth_bytes(const access& a) const {
    return growth_bytes_[&a - flow_->accesses.data()];
  }
  /// The SRAM that is live between a task and the one before.
  constexpr std::int64_t held_before(int task) const { return held_before_[task]; }
  constexpr std::int64_t largest_cached_bytes() const { return largest_cached_bytes_; }

 private:
  const dataflow* flow_;
  bool has_cache_;
  std::int64_t largest_cached_bytes_;
  vector<std::int64_t> held_before_;
  vector<std::int64_t> growth_bytes_;
};

namespace detail {

/// Estimates a streamed run as it grows backwards from its last task, in constant time per task.
///
/// It follows the first stripe of each last reader back through the run. How far ahead that pulls
/// a storage's writer, and how far behind its slowest reader then is, gives the depth of its ring.
class run_estimator {
 public:
  constexpr run_estimator(const program& p, const dataflow& flow, const menu& m,
                          const residence& home, const vector<std::int64_t>& spill_cycles)
      : program_{p},
        flow_{flow},
        menu_{m},
        home_{home},
        spill_cycles_{spill_cycles},
        states_(flow.storages.size()) {}

  constexpr void start(int end, int level) {
    run_ = {{end, end}, true, level};
    sums_ = sums{};
    ++generation_;
  }

  /// The SRAM that no longer run can do without.
  constexpr std::int64_t floor_bytes() const {
    return sums_.lasting_bytes + sums_.passing_peak_bytes;
  }

  constexpr run grow() {
    const int task = --run_.tasks.begin;
    const method& m = menu_.striped(task, run_.option);
    const std::span<const access> accesses = flow_.accesses_of(task);
    const int ahead = rows_ahead(accesses.back(), m.stripe_rows);
    const std::int64_t passing_before = sums_.passing_bytes;
    for (auto a = accesses.rbegin(); a != accesses.rend(); ++a) {
      add(*a, {ahead - m.stripe_rows, ahead});
    }
    const std::int64_t passing = sums_.passing_bytes - passing_before;
    sums_.passing_peak_bytes =
        std::max(sums_.passing_peak_bytes, passing + sums_.last_passing_bytes);
    sums_.last_passing_bytes = passing;
    sums_.lasting_bytes += m.staging_bytes;
    add_cycles(task, m);

    run estimate = run_;
    estimate.sram_bytes = home_.held_before(task) + sums_.grown_bytes + sums_.lasting_bytes +
                          sums_.passing_peak_bytes - std::min(freed_bytes(), sums_.deferred_bytes);
    if (sums_.table_bytes > table_banks * bank_bytes) estimate.cycles += sums_.reload_cycles;
    return estimate;
  }

 private:
  /// What the tasks so far do to one storage during their first stripes.
  struct state {
    int generation = 0;
    int top = 0;
    int bottom = 0;
    int chunk = 0;  ///< The most new rows that a reader asks for at once.
    std::int64_t grown_bytes = 0;
    std::int64_t spill_cycles = 0;
  };
  struct input {
    int storage = none;
    std::int64_t sram_bytes = 0;
  };
  struct sums {
    std::int64_t lasting_bytes = 0;  ///< Staged weights, and rings that are never empty.
    std::int64_t passing_bytes = 0;  ///< Rings that are empty between stripes, so share memory.
    std::int64_t last_passing_bytes = 0;
    std::int64_t passing_peak_bytes = 0;
    std::int64_t grown_bytes = 0;     ///< Whole storages written in the run.
    std::int64_t deferred_bytes = 0;  ///< The most of one of them that the first stripe leaves.
    std::int64_t table_bytes = 0;
    std::int64_t reload_cycles = 0;
    input dying[4]{};  ///< The largest that the run consumes.
  };

  constexpr int rows_ahead(const access& write, int stripe_rows) const {
    const state& s = states_[write.storage];
    if (s.generation != generation_ || !write.advances()) return stripe_rows;
    const auto in_steps = [step = write.step](int rows) {
      return step == 1 ? rows : ceil_div(rows, step);
    };
    return in_steps(std::max(s.top - write.first, 0)) +
           std::max(stripe_rows - in_steps(s.chunk), 0);
  }

  constexpr void add(const access& a, interval stripe) {
    const storage& whole = flow_.storages[a.storage];
    interval read = a.window.padded(stripe);
    int chunk = stripe.size() * a.window.stride * a.step;
    if (const int upscale = a.window.upscale; upscale > 1) {
      read = {read.begin / upscale, ceil_div(read.end, upscale)};
      chunk /= upscale;
    }
    interval rows{a.first + read.begin * a.step, a.first + (read.end - 1) * a.step + a.span};
    // A border that another task has left out is done in passing, wherever it lies.
    const int in_all = a.touched_in_all.size();
    if (!a.advances() || 4 * in_all <= whole.rows) rows = {0, in_all};
    state& s = states_[a.storage];
    if (s.generation != generation_) {
      s = {generation_, rows.end, rows.begin};
      if (whole.life.end <= run_.tasks.end) note_dying(a.storage);
    }
    s.top = std::min(std::max(s.top, rows.end), 4 * std::min<int>(whole.rows, INT32_MAX / 16));
    s.bottom = std::min(s.bottom, rows.begin);
    s.chunk = std::max(s.chunk, chunk);
    s.spill_cycles += spill_cycles_[&a - flow_.accesses.data()];
    run_.cycles += spill_cycles_[&a - flow_.accesses.data()];
    if (!a.writes()) return;
    const std::int64_t growth = home_.growth_bytes(a);
    s.grown_bytes += growth;
    sums_.grown_bytes += growth;
    if (whole.life.begin == a.task && a.written_before.empty()) add_born(a);
    if (a.advances() && whole.life.end > run_.tasks.end) {
      const int first_rows = std::max(rows.size(), s.top - s.bottom);
      sums_.deferred_bytes =
          std::max(sums_.deferred_bytes, s.grown_bytes - home_.sram_bytes(a.storage, first_rows));
    }
  }

  constexpr void add_born(const access& write) {
    for (input& each : sums_.dying) {
      if (each.storage == write.storage) each = {};
    }
    if (!flow_.can_be_ring(write.storage, run_.tasks)) return;
    const storage& whole = flow_.storages[write.storage];
    const state& s = states_[write.storage];
    const int depth = std::clamp(s.top - s.bottom, 1, whole.rows);
    if (depth == whole.rows && !home_.in_sram(write.storage)) return;
    (depth > s.chunk ? sums_.lasting_bytes : sums_.passing_bytes) +=
        home_.ring_bytes(write.storage, round_up(depth, whole.ring_granule));
    sums_.grown_bytes -= s.grown_bytes;
    run_.cycles -= s.spill_cycles;
  }

  constexpr void note_dying(int index) {
    const input added{index, home_.sram_bytes(index, flow_.storages[index].rows)};
    input* least = sums_.dying;
    for (input& each : sums_.dying) {
      if (each.sram_bytes < least->sram_bytes) least = &each;
    }
    if (added.sram_bytes > least->sram_bytes) *least = added;
  }

  /// An output can grow into the rows that one input frees.
  constexpr std::int64_t freed_bytes() const {
    std::int64_t most = 0;
    for (const auto [index, whole_bytes] : sums_.dying) {
      if (whole_bytes <= most) continue;
      const int kept = states_[index].top - states_[index].bottom;
      most =
          std::max(most, home_.ring_bytes(index, std::max(flow_.storages[index].rows - kept, 0)));
    }
    return most;
  }

  constexpr void add_cycles(int task, const method& m) {
    run_.cycles += m.cycles;
    const primitive& p = program_.primitives[flow_.tasks[task].primitive];
    if (!p.has_table()) return;
    sums_.table_bytes += std::ssize(program_.tables[p.table]);
    sums_.reload_cycles += menu_.table_reload_cycles(task, m) / 2;
  }

  const program& program_;
  const dataflow& flow_;
  const menu& menu_;
  const residence& home_;
  const vector<std::int64_t>& spill_cycles_;
  vector<state> states_;
  int generation_ = 0;
  run run_;
  sums sums_;
};

}  // namespace detail

}  // namespace carina::npu
