#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/npu/isa/u85_registers.hpp"
#include "carina/npu/schedule/problem.hpp"
#include "carina/npu/schedule/shram.hpp"
#include "carina/npu/schedule/u85_blocks.hpp"

// How far a kernel may run ahead of the one before it without reading what is not yet written.
namespace carina::npu {

namespace detail {

/// The bytes of a view, and their places within a row and within a pixel of its storage. Two views
/// can share a byte only if all three ranges meet.
struct patch {
  interval bytes{};
  interval in_row{};
  interval in_pixel{};

  constexpr bool overlaps(const patch& other) const {
    return bytes.overlaps(other.bytes) && in_row.overlaps(other.in_row) &&
           in_pixel.overlaps(other.in_pixel);
  }
};

constexpr patch patch_of(const view& v, const storage& s) {
  if (v.shape.elements() <= 0) return {};
  const auto within = [&v](int period) -> interval {
    if (period == 0) return {0, 1};
    view folded = v;
    folded.offset %= period;
    folded.stride_y %= period;
    folded.stride_x %= period;
    const interval hull = byte_hull(folded);
    return hull.begin >= 0 && hull.end <= period ? hull : interval{0, period};
  };
  return {byte_hull(v), within(s.row_bytes), within(s.pixel_bytes)};
}

/// The blocks of a step, in the order of computation: depth fastest, then across, then down.
class block_grid {
 public:
  constexpr block_grid(const box& outputs, extent block)
      : outputs_{outputs},
        block_{block},
        counts_{ceil_div(outputs.rows.size(), block.h), ceil_div(outputs.columns.size(), block.w),
                ceil_div(outputs.channels.size(), block.c)} {}

  constexpr std::int64_t size() const { return counts_.elements(); }

  /// Blocks at the edges reach past the outputs.
  constexpr box whole_block(std::int64_t index) const {
    const auto nth = [](interval axis, std::int64_t position, int length) {
      const int begin = axis.begin + static_cast<int>(position) * length;
      return interval{begin, begin + length};
    };
    return {nth(outputs_.rows, index / counts_.c / counts_.w, block_.h),
            nth(outputs_.columns, index / counts_.c % counts_.w, block_.w),
            nth(outputs_.channels, index % counts_.c, block_.c)};
  }
  constexpr box operator[](std::int64_t index) const {
    return whole_block(index).intersection(outputs_);
  }

 private:
  box outputs_;
  extent block_;
  extent counts_;
};

/// What job number `job` of a step reads of an operand. The hardware fetches whole micro-blocks.
constexpr view read_by_job(const problem& p, const step& s, const workload& work, role which,
                           int job) {
  const primitive& reader = p.primitive_of(s);
  const accelerator& npu = p.target.accelerator;
  const int depth = npu.is_u85() ? u85_input_block(work, npu).c : input_block(work, npu).c;
  const int jobs_per_block =
      mixes_channels(reader.operation) ? ceil_div(reader.ifm.shape.c, depth) : 1;
  const block_grid blocks{p.outputs_of(s), s.block};
  if (job / jobs_per_block >= blocks.size()) return {.shape = {0, 0, 0}};
  box read = touched_box(reader, which, blocks.whole_block(job / jobs_per_block));
  if (!is_elementwise(reader.operation)) {
    const extent unit = npu.is_u85() ? largest_input_unit : npu.micro_block;
    read.rows.end += unit.h - 1;
    read.columns.end += unit.w - 1;
  }
  // A U85 goes through the slices of every other block backwards.
  if (jobs_per_block > 1 && (!npu.is_u85() || job < jobs_per_block))
    read.channels = {job % jobs_per_block * depth, (job % jobs_per_block + 1) * depth};
  return part_of(reader.view_of(which),
                 read.intersection(touched_box(reader, which, p.outputs_of(s))));
}

}  // namespace detail

/// Job `j` may read its input while the last `BLOCKDEP - j` blocks of `previous` are unwritten.
constexpr int blockdep_between(const problem& p, const step& previous, const step& next,
                               const workload& work) {
  const primitive& writer = p.primitive_of(previous);
  // Without a table of its own, a kernel on the smallest parts overwrites the one still in use.
  if (!p.target.accelerator.has_table_banks() && writer.curve == curve::table &&
      p.primitive_of(next).curve != curve::table) {
    return 0;
  }
  // Nothing confirms how far a chain may overlap its neighbours.
  if (writer.chain != none || p.primitive_of(next).chain != none) return 0;
  const int written = p.flow.storage_of[writer.ofm.buffer];
  const storage& shared = p.flow.storages[written];
  const detail::block_grid blocks{p.outputs_of(previous), previous.block};
  int allowed = p.target.accelerator.is_u85() ? isa::u85::max_blockdep : isa::max_blockdep;
  for (const access& a : p.flow.accesses_of(next.task)) {
    if (a.writes() || a.storage != written) continue;
    if (writer.transposes || p.primitive_of(next).transposes) return 0;
    for (int job = 0; job < allowed; ++job) {
      const detail::patch read =
          detail::patch_of(detail::read_by_job(p, next, work, a.role, job), shared);
      for (int back = 0; job + back < allowed && back < blocks.size(); ++back) {
        const view block = part_of(writer.ofm, blocks[blocks.size() - 1 - back]);
        if (detail::patch_of(block, shared).overlaps(read)) allowed = job + back;
      }
    }
  }
  return allowed;
}

}  // namespace carina::npu
