#pragma once

#include <cstdint>
#include <span>

#include "carina/core/integer.hpp"
#include "carina/core/vector.hpp"
#include "carina/npu/program/geometry.hpp"
#include "carina/npu/target/target.hpp"

// A program as the scheduler sees it: tasks that read and write rows of storage.
namespace carina::npu {

/// The memory of one buffer, or of several that overwrite each other in place.
///
/// It is counted in rows. Where its views do not agree on rows, a row is whatever they share.
struct storage {
  int rows = 0;
  int row_bytes = 1;    ///< When dense.
  int pixel_bytes = 0;  ///< 0 unless its views agree on pixels too.
  int element_bytes = 1;
  /// If only some rows are kept, in a ring, their number is a multiple of this. 0 forbids a ring.
  int ring_granule = 0;
  bool allows_bricks = false;
  bool visible = false;  ///< It is a tensor of the compiled model: whole, dense and in the arena.
  int tensor = none;     ///< For messages.
  interval life{};       ///< In tasks.
  vector<int> accesses{};
  /// `inputs` or `outputs` if it is one, and they have regions of their own.
  npu::region region = region::arena;

  constexpr std::int64_t size_bytes() const { return std::int64_t{rows} * row_bytes; }
  constexpr int width() const { return row_bytes / pixel_bytes; }
  constexpr int brick_bytes() const { return brick_channels * element_bytes; }
  constexpr std::int64_t row_bytes_in(layout l) const {
    if (l == layout::nhwc) return row_bytes;
    return std::int64_t{width()} * round_up(pixel_bytes, brick_bytes());
  }
};

/// One task's use of one storage.
struct access {
  int task = 0;
  int storage = 0;
  npu::role role = role::ifm;
  axis_window window{.stride = 0};  ///< From the task's rows to the view's.
  /// Row `y` of the view lies in the `span` rows of the storage from `first + y * step`.
  int first = 0;
  int step = 0;
  int span = 0;
  interval touched_in_all{};
  interval written_before{};  ///< The hull of the rows that earlier accesses write.
  interval needed_from{};     ///< The hull of the rows that this access and later ones touch.
  interval needed_after{};    ///< The same, without this one.

  constexpr bool writes() const { return role == role::ofm; }
  /// False when every row of the task touches the same rows of the storage.
  constexpr bool advances() const { return step > 0 && window.stride > 0; }

  /// The rows of the storage that the task touches in computing `outputs`.
  constexpr interval touched(interval outputs) const {
    const interval of_view = outputs.empty() ? interval{} : window.inputs(outputs);
    if (of_view.empty()) return {};
    return {first + of_view.begin * step, first + (of_view.end - 1) * step + span};
  }
};

/// A primitive, a CPU node, or a boundary at which tensors of the compiled model must be whole.
struct work_item {
  int primitive = none;
  int rows = 1;
  interval accesses{};      ///< Reads first.
  bool streams = false;     ///< Its rows may be interleaved with those of its neighbours.
  bool divisible = false;   ///< It can compute a stripe of its rows.
  bool row_by_row = false;  ///< Its stripes must be single rows.
  /// With an upscaled input, a stripe may start only at a row of this parity. Otherwise `none`.
  int stripe_parity = none;
};

/// The buffers that one command stream takes from, and leaves to, the rest of the model.
struct phase_interface {
  vector<int> inputs{};
  vector<int> outputs{};
};

struct dataflow {
  vector<work_item> tasks{};
  vector<access> accesses{};
  vector<storage> storages{};
  vector<int> storage_of{};  ///< For each buffer; `none` for constants and what the runtime places.
  vector<phase_interface> phases{};

  constexpr std::span<const access> accesses_of(int task) const {
    const interval range = tasks[task].accesses;
    return {accesses.data() + range.begin, accesses.data() + range.end};
  }
  /// True when a run of these tasks may keep only some of the storage's rows at a time.
  constexpr bool can_be_ring(int index, interval run) const {
    const storage& s = storages[index];
    return s.ring_granule > 0 && run.begin <= s.life.begin && s.life.end <= run.end;
  }
};

}  // namespace carina::npu
