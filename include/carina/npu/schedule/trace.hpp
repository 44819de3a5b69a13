#pragma once

#include <algorithm>
#include <cstdint>
#include <tuple>
#include <utility>

#include "carina/npu/schedule/runs.hpp"

// Plays a run stripe by stripe, to learn the order of its stripes and which rows are live.
namespace carina::npu {

/// Runs go down and up by turns. An output that follows its input through memory ends up at the
/// far end of it, where only a run in the other direction can follow it in turn.
enum class direction : std::uint8_t { down, up };

struct played_run {
  npu::run run{};
  direction way = direction::down;

  constexpr bool operator==(const played_run& other) const {
    return run.same_as(other.run) && way == other.way;
  }
};

struct stripe {
  int task = 0;
  interval rows{};
};

/// The live rows of a storage that a stripe touches.
struct holding {
  int stripe = 0;
  int storage = 0;
  interval during{};
  interval after{};
};

/// What a run does to one storage.
struct storage_trace {
  int storage = 0;
  interval before{};    ///< The rows that are live when the run starts.
  interval written{};   ///< The hull of all rows written so far.
  interval after{};     ///< The rows that are live when it ends.
  interval accesses{};  ///< Those of the run, as positions in the storage's list.
  int most_rows = 0;
  int ring_rows = 0;  ///< 0 if it is not a ring.
};

struct trace {
  vector<stripe> stripes{};
  vector<holding> holdings{};
  vector<storage_trace> storages{};
  int consumed = none;  ///< The storage whose freed rows an output can take.
  int produced = none;  ///< That output.
  std::int64_t sram_bytes = 0;
};

namespace detail {

/// Computes rows on demand: a stripe first pulls from its producers whatever it lacks.
class tracer {
 public:
  constexpr tracer(const dataflow& flow, const menu& m, const residence& home, const run& r,
                   direction way)
      : flow_{flow},
        menu_{m},
        home_{home},
        run_{r},
        up_{way == direction::up},
        first_access_{flow.tasks[r.tasks.begin].accesses.begin},
        done_(r.tasks.size()) {
    for (int task = r.tasks.begin; task < r.tasks.end; ++task) {
      for (const access& a : flow.accesses_of(task)) local_of_.push_back(enrol(a));
    }
  }

  constexpr trace play() {
    vector<int> sinks;
    for (int task = run_.tasks.begin; task < run_.tasks.end; ++task) {
      if (is_sink(task)) sinks.push_back(task);
    }
    // The sinks keep pace with each other, so that the rows they share die early.
    for (int task = laggard(sinks); task != none; task = laggard(sinks))
      advance(task, stripe_rows(task));
    for (int task = run_.tasks.begin; task < run_.tasks.end; ++task) {
      while (!remaining(task).empty()) advance(task, stripe_rows(task));
    }
    find_rings();
    measure();
    return std::move(trace_);
  }

 private:
  constexpr int index_of(const access& a) const {
    return static_cast<int>(&a - flow_.accesses.data());
  }
  constexpr storage_trace& local(const access& a) {
    return trace_.storages[local_of_[index_of(a) - first_access_]];
  }
  constexpr const access& access_at(const storage_trace& s, int position) const {
    return flow_.accesses[flow_.storages[s.storage].accesses[position]];
  }
  constexpr int stripe_rows(int task) const { return run_.method_of(task, menu_).stripe_rows; }
  constexpr int& done(int task) { return done_[task - run_.tasks.begin]; }

  /// The rows that come `from` to `to` in the order of computation.
  constexpr interval in_order(int task, int from, int to) const {
    const int rows = flow_.tasks[task].rows;
    return up_ ? interval{rows - to, rows - from} : interval{from, to};
  }
  constexpr interval remaining(int task) {
    return in_order(task, done(task), flow_.tasks[task].rows);
  }

  constexpr int enrol(const access& a) {
    const vector<int>& all = flow_.storages[a.storage].accesses;
    const auto position =
        static_cast<int>(std::lower_bound(all.begin(), all.end(), index_of(a)) - all.begin());
    if (position > 0 && all[position - 1] >= first_access_) {
      const int known = local_of_[all[position - 1] - first_access_];
      ++trace_.storages[known].accesses.end;
      return known;
    }
    trace_.storages.push_back({.storage = a.storage,
                               .before = a.written_before.intersection(a.needed_from),
                               .written = a.written_before,
                               .accesses = {position, position + 1}});
    return trace_.storages.count() - 1;
  }

  constexpr bool is_sink(int task) {
    const std::span<const access> accesses = flow_.accesses_of(task);
    if (!run_.streamed || accesses.empty()) return true;
    const storage_trace& output = local(accesses.back());
    for (int i = output.accesses.begin; i < output.accesses.end; ++i) {
      if (access_at(output, i).task > task && !access_at(output, i).writes()) return false;
    }
    return true;
  }

  /// The unfinished task whose next stripe reaches least far into its first feature map.
  constexpr int laggard(const vector<int>& tasks) {
    int best = none;
    double least = 2;
    for (const int task : tasks) {
      if (remaining(task).empty()) continue;
      const double share = tasks.size() == 1 ? 0 : reach_of_next_stripe(task);
      if (share < least) std::tie(best, least) = std::pair{task, share};
    }
    return best;
  }

  constexpr double reach_of_next_stripe(int task) {
    const int until = std::min(done(task) + stripe_rows(task), flow_.tasks[task].rows);
    const access& a = flow_.accesses_of(task).front();
    const interval rows = a.touched(in_order(task, done(task), until));
    const int all = flow_.storages[a.storage].rows;
    return (up_ ? all - rows.begin : rows.end) / static_cast<double>(all);
  }

  /// Computes about `count` more rows of the task, as one stripe.
  constexpr void advance(int task, int count) {
    const work_item& item = flow_.tasks[task];
    int until =
        item.divisible || item.row_by_row ? std::min(done(task) + count, item.rows) : item.rows;
    if (item.stripe_parity != none && until < item.rows &&
        (up_ ? item.rows - until : until) % 2 != item.stripe_parity) {
      until += until - done(task) > 1 && until - done(task) == stripe_rows(task) ? -1 : 1;
    }
    const interval rows = in_order(task, done(task), until);
    for (const access& a : flow_.accesses_of(task)) wait_for_earlier(a, rows);
    record({task, rows});
  }

  /// A read waits for the writes of its rows; a write in place waits for the reads of them.
  constexpr void wait_for_earlier(const access& a, interval rows) {
    const interval wanted = a.touched(rows);
    const storage_trace& s = local(a);
    for (int i = s.accesses.begin; access_at(s, i).task < a.task; ++i) {
      const access& earlier = access_at(s, i);
      if (earlier.writes() && !a.writes()) {
        pull(earlier, wanted, stripe_rows(a.task) * a.window.stride * a.step / a.window.upscale);
      } else if (!earlier.writes() && a.writes() && overwrites_in_place(a)) {
        while (earlier.touched(remaining(earlier.task)).overlaps(wanted)) {
          advance(earlier.task, stripe_rows(earlier.task));
        }
      }
    }
  }

  constexpr bool overwrites_in_place(const access& write) const {
    const std::span<const access> accesses = flow_.accesses_of(write.task);
    return std::any_of(accesses.begin(), accesses.end() - 1,
                       [&](const access& a) { return a.storage == write.storage; });
  }

  /// Makes a writer cover the `wanted` rows, for a reader that usually asks for `chunk` new ones.
  constexpr void pull(const access& write, interval wanted, int chunk) {
    const int task = write.task;
    if (!write.touched(remaining(task)).overlaps(wanted)) return;
    const int rows = flow_.tasks[task].rows;
    const int most = stripe_rows(task);
    int until = rows;
    if (write.advances()) {
      const int unwanted_above = std::max(wanted.begin - write.first - write.span + write.step, 0);
      until =
          up_ ? rows - unwanted_above / write.step : ceil_div(wanted.end - write.first, write.step);
      until = std::min(until + std::max(most - ceil_div(chunk, write.step), 0), rows);
    }
    // The short stripe comes first, so that the later ones line up with the reader's.
    while (done(task) < until) {
      advance(task, until == rows ? most : (until - done(task) - 1) % most + 1);
    }
  }

  constexpr interval live_rows(const storage_trace& s) {
    interval needed = access_at(s, s.accesses.end - 1).needed_after;
    for (int i = s.accesses.begin; i < s.accesses.end; ++i) {
      needed = needed.hull(access_at(s, i).touched(remaining(access_at(s, i).task)));
    }
    return s.written.intersection(needed);
  }

  constexpr void record(stripe added) {
    const std::span<const access> accesses = flow_.accesses_of(added.task);
    const int first = trace_.holdings.count();
    for (const access& a : accesses) {
      if (a.writes()) local(a).written = local(a).written.hull(a.touched(added.rows));
    }
    for (const access& a : accesses) {
      const interval during = live_rows(local(a)).hull(a.touched(added.rows));
      local(a).most_rows = std::max(local(a).most_rows, during.size());
      trace_.holdings.push_back(
          {trace_.stripes.count(), local_of_[index_of(a) - first_access_], during});
    }
    done(added.task) += added.rows.size();
    for (int i = first; i < trace_.holdings.count(); ++i) {
      storage_trace& s = trace_.storages[trace_.holdings[i].storage];
      trace_.holdings[i].after = s.after = live_rows(s);
    }
    trace_.stripes.push_back(added);
  }

  constexpr void find_rings() {
    std::int64_t most_consumed = 0;
    std::int64_t most_produced = 0;
    for (storage_trace& s : trace_.storages) {
      const storage& whole = flow_.storages[s.storage];
      if (flow_.can_be_ring(s.storage, run_.tasks)) {
        const int rows = round_up(s.most_rows, whole.ring_granule);
        s.ring_rows = rows < whole.rows ? rows : 0;
      }
      const std::int64_t growth = home_.sram_bytes(s.storage, s.after.size()) -
                                  home_.sram_bytes(s.storage, s.before.size());
      if (-growth > most_consumed) {
        most_consumed = -growth;
        trace_.consumed = s.storage;
      } else if (growth > most_produced) {
        most_produced = growth;
        trace_.produced = s.storage;
      }
    }
  }

  /// Counts only what an allocator can exploit: one output can follow one input, and rings that
  /// are empty can share. Every other storage keeps its largest size throughout.
  constexpr std::int64_t held_bytes(const storage_trace& s, interval live) const {
    if (s.ring_rows > 0) return live.empty() ? 0 : home_.ring_bytes(s.storage, s.ring_rows);
    const bool exact = s.storage == trace_.consumed || s.storage == trace_.produced ||
                       (live.empty() && s.before.empty() && s.after.empty());
    return home_.sram_bytes(s.storage, exact ? live.size() : s.most_rows);
  }

  constexpr void measure() {
    std::int64_t total = home_.held_before(run_.tasks.begin);
    for (int task = run_.tasks.begin; task < run_.tasks.end; ++task) {
      total += run_.method_of(task, menu_).staging_bytes;
    }
    vector<std::int64_t> held;
    for (const storage_trace& s : trace_.storages) {
      total +=
          held.push_back(held_bytes(s, s.before)) - home_.sram_bytes(s.storage, s.before.size());
    }
    const auto hold = [&](int index, interval live) {
      const std::int64_t now = held_bytes(trace_.storages[index], live);
      total += now - std::exchange(held[index], now);
    };
    trace_.sram_bytes = total;
    for (const holding* first = trace_.holdings.begin(); first != trace_.holdings.end();) {
      const holding* last = first;
      for (; last != trace_.holdings.end() && last->stripe == first->stripe; ++last) {
        hold(last->storage, last->during);
      }
      trace_.sram_bytes = std::max(trace_.sram_bytes, total);
      for (; first != last; ++first) hold(first->storage, first->after);
    }
  }

  const dataflow& flow_;
  const menu& menu_;
  const residence& home_;
  run run_;
  bool up_;
  int first_access_;
  vector<int> done_;      ///< For each task, how many rows it has computed.
  vector<int> local_of_;  ///< For each access of the run, its storage's place in the trace.
  trace trace_;
};

}  // namespace detail

/// In the result, a holding's `storage` is a position in `trace::storages`.
constexpr trace trace_run(const dataflow& flow, const menu& m, const residence& home, const run& r,
                          direction way) {
  return detail::tracer{flow, m, home, r, way}.play();
}

}  // namespace carina::npu
