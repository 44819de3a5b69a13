#pragma once

#include <algorithm>
#include <cstdint>
#include <tuple>

#include "carina/npu/schedule/blocks.hpp"
#include "carina/npu/schedule/dataflow.hpp"
#include "carina/npu/target/buffering.hpp"

// The ways in which each task can run, with what each costs in SRAM and in cycles.
namespace carina::npu {

struct method {
  int stripe_rows = 1;
  int slice_depth = 0;  ///< Output channels for each weight stream.
  int block_depth = 0;
  int buffers = 0;  ///< Of staged weights.
  std::int64_t staging_bytes = 0;
  std::int64_t cycles = 0;

  friend constexpr bool operator==(const method&, const method&) = default;
};

/// Bricks are free when the channels fill them, and otherwise need room to spare.
constexpr bool prefers_bricks(const storage& s) {
  return s.allows_bricks && s.pixel_bytes > s.brick_bytes();
}
constexpr layout compact_layout(const storage& s) {
  return prefers_bricks(s) && s.pixel_bytes % s.brick_bytes() == 0 ? layout::bricks : layout::nhwc;
}

class menu {
 public:
  /// Each level values a byte of SRAM at more cycles than the one before, so has thinner stripes.
  static constexpr int priced_levels = 12;
  /// Those beyond always stage weights, which a price per byte never favours between thick stripes
  /// and thin ones, though a budget may. Their stripes halve from one to the next.
  static constexpr int levels = priced_levels + 6;
  /// The most tasks that stream together.
  static constexpr int longest_run = 64;
  static constexpr int longest_run_at(int level) { return level < priced_levels ? longest_run : 3; }

  /// Of the striped methods of some tasks, at one level.
  struct totals {
    std::int64_t cycles = 0;
    std::int64_t staging_bytes = 0;
    int changes = 0;  ///< How many differ from the level before.
  };

  constexpr menu(const program& p, const dataflow& flow, const target& t, int most_buffers,
                 block_chooser& blocks)
      : program_{p},
        flow_{flow},
        target_{t},
        blocks_{blocks},
        whole_(flow.tasks.size()),
        most_buffers_{t.mode.constants_port == t.mode.cache_port ? 0 : most_buffers},
        filter_users_(p.filters.size()) {
    for (const primitive& each : p.primitives) {
      if (each.filter != none) ++filter_users_[each.filter];
    }
    price_flash();
    std::int64_t slack = 0;
    for (int task = 0; task < flow.tasks.count(); ++task) slack = list_whole_methods(task, slack);
  }

  /// Ways to compute all rows at once. Each takes more SRAM and fewer cycles than the one before.
  constexpr const vector<method>& whole(int task) const { return whole_[task]; }

  /// How the task streams at a level. Call `prepare_stripes` first.
  constexpr const method& striped(int task, int level) const {
    return striped_[std::ptrdiff_t{task} * levels + level];
  }

  /// Element `n` covers the first `n` tasks.
  constexpr const totals* striped_totals(int level) const {
    return totals_.data() + level * (flow_.tasks.size() + 1);
  }

  constexpr void prepare_stripes() {
    if (!striped_.empty()) return;
    striped_.resize(flow_.tasks.size() * levels);
    for (int task = 0; task < flow_.tasks.count(); ++task) {
      if (flow_.tasks[task].streams) choose_stripes(task);
    }
    totals_.reserve((flow_.tasks.size() + 1) * levels);
    for (int level = 0; level < levels; ++level) add_totals(level);
  }

  /// All of the task, with its feature maps where they are fastest.
  constexpr kernel_setting ideal_setting(int task) const {
    const primitive& p = primitive_of(task);
    kernel_setting setting{.rows = p.ofm.shape.h, .channels = p.ofm.shape.c};
    for (kernel_setting::place& place : setting.places) place.port = target_.mode.constants_port;
    setting.weight_port = can_stage(task) ? target_.mode.cache_port : target_.mode.constants_port;
    for (const access& a : flow_.accesses_of(task)) {
      const storage& s = flow_.storages[a.storage];
      setting[a.role] = {prefers_bricks(s) ? layout::bricks : layout::nhwc,
                         s.visible ? target_.mode.arena_port : target_.mode.cache_port};
    }
    return setting;
  }

  /// The cycles that a task loses if one of its feature maps is held in a poorer place.
  constexpr std::int64_t penalty(const access& a, kernel_setting::place poorer) {
    const int index = flow_.tasks[a.task].primitive;
    kernel_setting setting = ideal_setting(a.task);
    const std::int64_t ideal = blocks_.choose(index, setting).cycles;
    setting[a.role] = poorer;
    return std::max<std::int64_t>(blocks_.choose(index, setting).cycles - ideal, 0);
  }

  /// What it costs to load the task's table again for each stripe.
  constexpr std::int64_t table_reload_cycles(int task, const method& m) const {
    const primitive& p = primitive_of(task);
    if (!p.has_table()) return 0;
    const std::int64_t once = dma_cycles(std::ssize(program_.tables[p.table]),
                                         target_.mode.constants_port, shram_port, target_);
    return (once + price_of(transfer_command_bytes)) * ceil_div(p.ofm.shape.h, m.stripe_rows);
  }

  constexpr weight_format format_for(int task, int block_depth) const {
    weight_format format = blocks_.weights_of(flow_.tasks[task].primitive).format;
    format.block_depth = block_depth;
    return format;
  }

  constexpr bool stages_constants() const { return most_buffers_ > 0; }
  constexpr bool shares_filter(const primitive& p) const { return filter_users_[p.filter] > 1; }
  /// The size of all the weights and scales, as estimated.
  constexpr std::int64_t constant_bytes() const { return constant_bytes_; }
  /// Estimates for the whole program, with no stripes and with weights fetched once, in good time.
  constexpr std::int64_t ideal_cycles() const { return ideal_cycles_; }
  constexpr std::int64_t ideal_flash_bytes() const { return ideal_flash_bytes_; }

 private:
  // Typical sizes in the command stream; a slice also starts a new weight stream.
  static constexpr int stripe_command_bytes = 110;
  static constexpr int slice_bytes = 90;
  static constexpr int transfer_command_bytes = 32;

  constexpr const primitive& primitive_of(int task) const {
    return program_.primitives[flow_.tasks[task].primitive];
  }

  /// Shared weights are left to the prefetcher, which can hold them across tasks.
  constexpr bool can_stage(int task) const {
    const primitive& p = primitive_of(task);
    return stages_constants() && p.filter != none && !reads_weights_once(p) && !shares_filter(p);
  }

  constexpr std::int64_t stream_bytes(int task) const {
    return blocks_.weights_of(flow_.tasks[task].primitive).size_bytes +
           round_up(std::int64_t{scale_record_bytes} * primitive_of(task).ofm.shape.c, 16);
  }
  constexpr std::int64_t copy_cycles(std::int64_t size_bytes) const {
    return dma_cycles(size_bytes, target_.mode.constants_port, target_.mode.cache_port, target_);
  }

  /// Values 1% more flash like a quarter of 1% more cycles.
  constexpr void price_flash() {
    for (int task = 0; task < flow_.tasks.count(); ++task) {
      if (flow_.tasks[task].primitive == none) continue;
      ideal_cycles_ += blocks_.choose(flow_.tasks[task].primitive, ideal_setting(task)).cycles;
      ideal_flash_bytes_ += stripe_command_bytes;
      if (primitive_of(task).filter != none) constant_bytes_ += stream_bytes(task);
    }
    ideal_flash_bytes_ += constant_bytes_;
    ideal_cycles_ = std::max(ideal_cycles_, command_cycles(ideal_flash_bytes_, target_));
    cycles_per_flash_byte_ =
        0.25 * static_cast<double>(ideal_cycles_) / static_cast<double>(ideal_flash_bytes_);
  }
  constexpr std::int64_t price_of(int size_bytes) const {
    return command_cycles(size_bytes, target_) / 2 +
           static_cast<std::int64_t>(cycles_per_flash_byte_ * size_bytes);
  }

  /// Returns the time that the task leaves free for copying the next one's weights.
  constexpr std::int64_t list_whole_methods(int task, std::int64_t slack) {
    vector<method>& methods = whole_[task];
    const int index = flow_.tasks[task].primitive;
    if (index == none) {
      methods.push_back({});
      return 0;
    }
    kernel_setting setting = ideal_setting(task);
    if (flow_.tasks[task].row_by_row) {
      methods.push_back(striped_method(task, 1, false));
      return 0;
    }
    const block_choice ideal = blocks_.choose(index, setting);
    vector<method> all;
    if (can_stage(task)) list_staged_methods(task, slack, all);
    setting.weight_port = target_.mode.constants_port;
    const block_choice direct = blocks_.choose(index, setting);
    all.push_back({setting.rows, setting.channels, direct.block.c, 0, 0, direct.cycles});
    std::sort(all.begin(), all.end(), [](const method& a, const method& b) {
      return std::tie(a.staging_bytes, a.cycles, a.slice_depth, a.buffers) <
             std::tie(b.staging_bytes, b.cycles, b.slice_depth, b.buffers);
    });
    for (const method& m : all) {
      if (methods.empty() || m.cycles < methods.back().cycles) methods.push_back(m);
    }
    const std::int64_t busy = can_stage(task) ? copy_cycles(stream_bytes(task))
                                              : ideal.port_cycles[target_.mode.constants_port];
    return std::max(ideal.cycles - busy + slack / 2, can_stage(task) ? ideal.cycles / 4 : 0);
  }

  constexpr void list_staged_methods(int task, std::int64_t slack, vector<method>& out) {
    kernel_setting setting = ideal_setting(task);
    const int channels = setting.channels;
    const std::int64_t size_bytes = stream_bytes(task);
    for (int depth = std::max(brick_channels, format_for(task, 0).micro_depth);; depth *= 2) {
      setting.channels = std::min(depth, channels);
      const int slices = ceil_div(channels, depth);
      const block_choice slice = blocks_.choose(flow_.tasks[task].primitive, setting);
      const std::int64_t slice_size = round_up(size_bytes * setting.channels / channels, 16) + 16;
      const std::int64_t compute = slice.cycles * channels / setting.channels;
      const staging_times times{.compute = compute,
                                .last_slice_compute = compute - (slices - 1) * slice.cycles,
                                .copy = slices * copy_cycles(size_bytes / slices),
                                .first_slice_copy = copy_cycles(slice_size),
                                .slack = slack};
      for (const buffering_info& strategy : buffering_table) {
        if (strategy.buffers == 0 || strategy.buffers > std::min(slices, most_buffers_)) continue;
        out.push_back({setting.rows, setting.channels, slice.block.c, strategy.buffers,
                       std::min(strategy.buffers * slice_size, size_bytes + 16 * slices),
                       strategy.cycles(times) + price_of(transfer_command_bytes) +
                           (slices - 1) * price_of(slice_bytes)});
      }
      if (slices == 1) return;
    }
  }

  constexpr method striped_method(int task, int stripe_rows, bool staged) {
    const int index = flow_.tasks[task].primitive;
    kernel_setting setting = ideal_setting(task);
    const int rows = setting.rows;
    setting.rows = stripe_rows;
    if (!staged) setting.weight_port = target_.mode.constants_port;
    const block_choice stripe = blocks_.choose(index, setting);
    // Neighbouring windows make the first and the last stripe short.
    const std::int64_t stripes = stripe_rows == rows ? 2 : 2 * ceil_div(rows, stripe_rows) + 1;
    method m{stripe_rows, setting.channels, stripe.block.c, staged ? 1 : 0};
    m.cycles = stripe.cycles * (2 * rows + (stripe_rows < rows ? stripe_rows / 2 : 0)) /
                   (2 * stripe_rows) +
               (stripes - 2) * price_of(stripe_command_bytes) / 2;
    if (!target_.accelerator.has_table_banks()) m.cycles += table_reload_cycles(task, m);
    if (staged) {
      m.staging_bytes = stream_bytes(task) + 16;
      m.cycles += copy_cycles(m.staging_bytes) * 3 / 4 + price_of(transfer_command_bytes);
    }
    return m;
  }

  constexpr void choose_stripes(int task) {
    const work_item& item = flow_.tasks[task];
    vector<method> methods;
    const int thinnest = item.stripe_parity == none ? 1 : 2;
    for (int rows = item.divisible || item.row_by_row ? thinnest : item.rows;; rows *= 2) {
      methods.push_back(striped_method(task, std::min(rows, item.rows), false));
      if (can_stage(task)) methods.push_back(striped_method(task, std::min(rows, item.rows), true));
      if (rows >= item.rows || item.row_by_row) break;
    }
    // Each ring is shared by a writer and a reader, so each answers for half of it.
    double row_bytes = 0;
    for (const access& a : flow_.accesses_of(task)) {
      row_bytes +=
          0.5 * flow_.storages[a.storage].row_bytes * a.step * a.window.stride / a.window.upscale;
    }
    double cycles_per_byte = 1.0 / 256;
    for (int level = 0; level < priced_levels; ++level, cycles_per_byte *= 3) {
      const auto value = [&](const method& m) {
        return static_cast<double>(m.cycles) +
               cycles_per_byte * (row_bytes * m.stripe_rows + static_cast<double>(m.staging_bytes));
      };
      striped_[std::ptrdiff_t{task} * levels + level] =
          *std::min_element(methods.begin(), methods.end(),
                            [&](const method& a, const method& b) { return value(a) < value(b); });
    }
    const int variants = can_stage(task) ? 2 : 1;
    for (int level = priced_levels; level < levels; ++level) {
      const int from_thickest = variants * (level - priced_levels + 1);
      striped_[std::ptrdiff_t{task} * levels + level] =
          methods[std::max(methods.count() - 1 - from_thickest, variants - 1)];
    }
  }

  constexpr void add_totals(int level) {
    totals sum = totals_.push_back({});
    for (int task = 0; task < flow_.tasks.count(); ++task) {
      const method& m = striped(task, level);
      sum.cycles += m.cycles;
      sum.staging_bytes += m.staging_bytes;
      sum.changes += level > 0 && m != striped(task, level - 1) ? 1 : 0;
      totals_.push_back(sum);
    }
  }

  const program& program_;
  const dataflow& flow_;
  const target& target_;
  block_chooser& blocks_;
  vector<vector<method>> whole_;
  vector<method> striped_;
  vector<totals> totals_;
  int most_buffers_;
  vector<int> filter_users_;
  std::int64_t constant_bytes_ = 0;
  std::int64_t ideal_cycles_ = 1;
  std::int64_t ideal_flash_bytes_ = 1;
  double cycles_per_flash_byte_ = 0;
};

}  // namespace carina::npu
