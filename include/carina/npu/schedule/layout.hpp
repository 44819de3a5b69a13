#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "carina/npu/schedule/allocator.hpp"
#include "carina/npu/schedule/problem.hpp"
#include "carina/npu/schedule/tables.hpp"
#include "carina/npu/schedule/trace.hpp"

// Turns traced runs into steps, and gives every storage and planned weight buffer its address.
namespace carina::npu {

struct traced_run : played_run {
  const npu::trace* trace = nullptr;
};

/// A part of SRAM that is taken for a time.
struct obstacle {
  rectangle where{};
  int load = none;  ///< The load for which it is reserved, if any.
};

/// A schedule whose loads are not yet timed, and whose blocks are known only in depth.
struct memory_layout {
  npu::schedule schedule{};
  vector<obstacle> obstacles{};
  std::int64_t lower_bound_bytes = 0;  ///< The most SRAM that is live at once.
  int tallest_task = 0;                ///< One during which the top of SRAM is in use.
  /// What is live at the peak, largest first: sizes, with tensors or `none` for staged weights.
  vector<std::pair<std::int64_t, int>> at_peak{};
};

namespace detail {

class layout_builder {
 public:
  constexpr layout_builder(const problem& p, const menu& m, const residence& home,
                           const vector<layout>& layouts)
      : problem_{p},
        menu_{m},
        objects_(p.flow.storages.size()),
        open_(p.flow.storages.size()),
        last_load_(p.constants.count(), none) {
    for (int i = 0; i < layouts.count(); ++i) {
      region where = p.flow.storages[i].region;
      if (where == region::arena && home.in_sram(i)) where = sram_region(p.target);
      result_.schedule.placements.push_back({.region = where, .layout = layouts[i]});
    }
  }

  constexpr void add(const traced_run& r) {
    for (const storage_trace& s : r.trace->storages) {
      if (s.ring_rows > 0) make_ring(s, r.way);
    }
    if (r.trace->consumed != none && r.trace->produced != none) {
      objects_[r.trace->consumed].belongs_high = r.way == direction::down;
      objects_[r.trace->produced].belongs_high = r.way == direction::up;
    }
    const holding* next = r.trace->holdings.begin();
    for (int i = 0; i < r.trace->stripes.count(); ++i) {
      const int begin = steps().count();
      add_steps(r.trace->stripes[i], r.run, i == 0);
      const holding* first = next;
      for (; next != r.trace->holdings.end() && next->stripe == i; ++next) {
        hold(r.trace->storages[next->storage].storage, begin, next->during);
      }
      for (; first != next; ++first) {
        hold(r.trace->storages[first->storage].storage, steps().count(), first->after);
      }
    }
    goal_bytes_ = std::max(goal_bytes_, r.trace->sram_bytes);
  }

  constexpr memory_layout finish() {
    for (int i = 0; i < objects_.count(); ++i) hold(i, steps().count(), {});
    merge_table_loads();
    place_region(region::arena);
    if (problem_.target.has_cache()) place_region(region::cache);
    if (problem_.convention.separates_io()) {
      place_in_turn(region::inputs);
      place_in_turn(region::outputs);
    }
    return std::move(result_);
  }

 private:
  /// The rows of a storage that have been live since a step.
  struct open_rectangle {
    int since = 0;
    interval slots{};
    interval rows_hull{};  ///< For a ring: the rows that have passed through it.
  };

  constexpr vector<step>& steps() { return result_.schedule.steps; }
  constexpr vector<dma_load>& loads() { return result_.schedule.loads; }
  constexpr placement& placement_of(int index) { return result_.schedule.placements[index]; }

  constexpr void make_ring(const storage_trace& s, direction way) {
    placement& place = placement_of(s.storage);
    place.region = sram_region(problem_.target);
    place.ring_rows = s.ring_rows;
    // A ring fills from the end that its run starts at.
    const int spare = s.ring_rows - problem_.flow.storages[s.storage].rows % s.ring_rows;
    place.ring_shift = way == direction::up ? spare : 0;
  }

  /// From `at` on, these rows of the storage are live.
  constexpr void hold(int index, int at, interval rows) {
    const placement& place = placement_of(index);
    open_rectangle& open = open_[index];
    interval slots = rows;
    if (place.ring_rows > 0 && !rows.empty()) {
      open.rows_hull = open.rows_hull.hull(rows);
      const int first = place.slot_of(open.rows_hull.begin);
      const bool wrapped = first + open.rows_hull.size() > place.ring_rows;
      slots =
          wrapped ? interval{0, place.ring_rows} : interval{first, first + open.rows_hull.size()};
    }
    if (slots == open.slots) return;
    if (!open.slots.empty() && open.since < at) {
      const std::int64_t row_bytes = problem_.flow.storages[index].row_bytes_in(place.layout);
      const rectangle closed{
          {open.since, at}, open.slots.begin * row_bytes, open.slots.end * row_bytes};
      vector<rectangle>& shape = objects_[index].shape;
      if (!shape.empty() && shape.back().steps.end == open.since &&
          shape.back().low == closed.low && shape.back().high == closed.high) {
        shape.back().steps.end = at;
      } else {
        shape.push_back(closed);
      }
    }
    open.since = at;
    open.slots = slots;
  }

  constexpr void add_steps(const stripe& s, const run& r, bool opens_run) {
    step added{.task = s.task, .rows = s.rows};
    if (!problem_.on_npu(added)) {
      stream_begin_ = steps().count() + 1;
      steps().push_back(added);
      return;
    }
    const method& m = r.method_of(s.task, menu_);
    const primitive& p = problem_.primitive_of(added);
    for (int first = 0; first < p.ofm.shape.c; first += m.slice_depth) {
      added.channels = {first, std::min(first + m.slice_depth, p.ofm.shape.c)};
      if (p.filter != none) {
        added.block.c = m.block_depth;
        added.weights = problem_.constants.encode(
            problem_.program, p.filter + (p.row_by_row ? s.rows.begin : 0), added.channels,
            menu_.format_for(s.task, m.block_depth), problem_.target.accelerator, problem_.effort);
      }
      // With a second buffer, or among other tasks' stripes, a copy runs under the step before.
      const bool early = !opens_run || (m.buffers == 2 && first > 0);
      added.load = menu_.stages_constants() ? load_for(added, m.buffers > 0, early) : none;
      steps().push_back(added);
    }
  }

  constexpr int load_for(const step& s, bool planned, bool early) {
    const primitive& p = problem_.primitive_of(s);
    const int at = steps().count();
    dma_load wanted{.uses = {at, at + 1}, .issue = std::max(at - (early ? 1 : 0), stream_begin_)};
    if (s.weights != none) {
      if (reads_weights_once(p) && !menu_.shares_filter(p)) return none;
      wanted.constants[0] = problem_.constants.slice(s.weights).weights;
      wanted.constants[1] = problem_.constants.slice(s.weights).scales;
    } else {
      const std::int64_t elements = p.ifm2.shape.elements();
      if (elements == 1 || elements == p.ofm.shape.elements()) return none;
      wanted.constants[0] = problem_.constants.of_buffer(p.ifm2.buffer);
      if (wanted.constants[0] == none || problem_.constants[wanted.constants[0]].is_scalar())
        return none;
    }
    last_load_.resize(problem_.constants.count(), none);
    int& known = last_load_[wanted.constants[0]];
    if (known != none && can_extend(loads()[known], wanted, s.task, planned)) {
      loads()[known].uses.end = at + 1;
      return known;
    }
    for (const int index : wanted.constants) {
      if (index != none) wanted.size_bytes += round_up(problem_.constants[index].size_bytes(), 16);
    }
    if (planned) wanted.address = 0;
    known = loads().count();
    loads().push_back(wanted);
    return known;
  }

  /// A planned copy is budgeted for one task only.
  constexpr bool can_extend(const dma_load& known, const dma_load& wanted, int task, bool planned) {
    if (known.uses.begin < stream_begin_ || known.constants[1] != wanted.constants[1]) return false;
    if (!known.made() && !planned) return true;
    const step& first = steps()[known.uses.begin];
    return first.task == task && first.channels.size() == problem_.primitive_of(first).ofm.shape.c;
  }

  constexpr void merge_table_loads() {
    const vector<dma_load> tables = place_tables(problem_, steps());
    vector<dma_load> merged;
    vector<int> moved_to;
    const dma_load* table = tables.begin();
    for (const dma_load& each : loads()) {
      for (; table != tables.end() && table->uses.begin <= each.uses.begin; ++table)
        merged.push_back(*table);
      moved_to.push_back(merged.count());
      merged.push_back(each);
    }
    merged.append({table, tables.end()});
    for (step& s : steps()) {
      if (s.load != none) s.load = moved_to[s.load];
    }
    loads() = std::move(merged);
  }

  constexpr void place_in_turn(region where) {
    std::int64_t end = 0;
    for (int i = 0; i < objects_.count(); ++i) {
      if (placement_of(i).region != where) continue;
      placement_of(i).offset = round_up(end, problem_.convention.tensor_alignment);
      end = placement_of(i).offset + problem_.flow.storages[i].size_bytes();
    }
  }

  constexpr void place_region(region where) {
    const bool is_sram = where == sram_region(problem_.target);
    vector<memory_object> objects;
    vector<int> storages;
    vector<int> reserved;
    for (int i = 0; i < objects_.count(); ++i) {
      if (placement_of(i).region != where || objects_[i].shape.empty()) continue;
      storages.push_back(i);
      objects.push_back(std::move(objects_[i]));
    }
    for (int i = 0; is_sram && i < loads().count(); ++i) {
      const dma_load& l = loads()[i];
      if (l.is_table || !l.made()) continue;
      reserved.push_back(i);
      objects.push_back({{rectangle{{l.issue, l.uses.end}, 0, l.size_bytes}}});
    }
    if (const int unit = problem_.convention.tensor_alignment;
        where == region::arena && unit > address_alignment) {
      for (memory_object& object : objects) object.widen_to(unit);
    }
    const memory_peak peak = peak_of(objects, steps().count(), {0, steps().count()});
    const int full_patience = is_sram ? 200 : 50;
    const int patience = problem_.effort == 0 ? 16 : full_patience;
    const allocation placed =
        allocate(objects, std::max(peak.size_bytes, is_sram ? goal_bytes_ : 0), patience);
    (where == region::arena ? result_.schedule.arena_bytes : result_.schedule.cache_bytes) =
        placed.size_bytes;
    for (int i = 0; i < objects.count(); ++i) {
      const bool is_storage = i < storages.count();
      const int load_index = is_storage ? none : reserved[i - storages.count()];
      (is_storage ? placement_of(storages[i]).offset : loads()[load_index].address) =
          placed.offsets[i];
      if (!is_sram) continue;
      add_obstacles(objects[i], placed.offsets[i], load_index);
      note_if_at_peak(objects[i], peak,
                      is_storage ? problem_.flow.storages[storages[i]].tensor : none);
    }
    if (!is_sram) return;
    result_.lower_bound_bytes = peak.size_bytes;
    result_.schedule.sram_growth = growth_of(objects, steps().count());
    result_.tallest_task = steps()[tightest_step(objects, placed)].task;
    std::sort(result_.at_peak.begin(), result_.at_peak.end());
    std::reverse(result_.at_peak.begin(), result_.at_peak.end());
  }

  /// Of the steps at which the highest object is alive, the one with the most SRAM live.
  constexpr int tightest_step(const vector<memory_object>& objects, const allocation& placed) {
    for (int i = 0; i < objects.count(); ++i) {
      if (placed.offsets[i] + objects[i].size_bytes() == placed.size_bytes) {
        return peak_of(objects, steps().count(), objects[i].life()).step;
      }
    }
    return 0;
  }

  /// A few rectangles around a fine staircase are as good for finding room, and faster.
  constexpr void add_obstacles(const memory_object& object, std::int64_t offset, int load_index) {
    const int group = ceil_div(object.shape.count(), 6);
    for (int first = 0; first < object.shape.count(); first += group) {
      rectangle bounds = object.shape[first];
      for (int i = first + 1; i < std::min(first + group, object.shape.count()); ++i) {
        const rectangle& r = object.shape[i];
        bounds = {bounds.steps.hull(r.steps), std::min(bounds.low, r.low),
                  std::max(bounds.high, r.high)};
      }
      result_.obstacles.push_back(
          {{bounds.steps, offset + round_down(bounds.low, address_alignment),
            offset + round_up(bounds.high, address_alignment)},
           load_index});
    }
  }

  constexpr void note_if_at_peak(const memory_object& object, memory_peak peak, int tensor) {
    if (!object.life().overlaps({peak.step, peak.step + 1})) return;
    for (const rectangle& r : object.shape) {
      if (r.steps.overlaps({peak.step, peak.step + 1}))
        result_.at_peak.push_back({r.high - r.low, tensor});
    }
  }

  const problem& problem_;
  const menu& menu_;
  vector<memory_object> objects_;  ///< One for each storage.
  vector<open_rectangle> open_;
  vector<int> last_load_;  ///< For each constant.
  int stream_begin_ = 0;
  std::int64_t goal_bytes_ = 0;
  memory_layout result_;
};

}  // namespace detail

constexpr memory_layout lay_out(const problem& p, const menu& m, const residence& home,
                                const vector<traced_run>& runs, const vector<layout>& layouts) {
  detail::layout_builder builder{p, m, home, layouts};
  for (const traced_run& r : runs) builder.add(r);
  return builder.finish();
}

}  // namespace carina::npu
