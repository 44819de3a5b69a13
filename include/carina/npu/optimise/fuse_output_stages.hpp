#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "carina/npu/optimise/program_pass.hpp"
#include "carina/npu/program/uses.hpp"
#include "carina/npu/target/accelerator.hpp"

// Moves a table or a clamp that runs as a pass of its own onto the primitives that make its input.
namespace carina::npu {

namespace detail {

/// What the clamp and the table of an 8-bit output stage make of a value, as a stored byte.
constexpr char output_stage(const primitive& p, const program& whole, std::int64_t value) {
  const std::int64_t clamped = p.clamp.clamp(value);
  if (p.curve == curve::identity) return static_cast<char>(clamped);
  return whole.tables[p.table][static_cast<std::size_t>(clamped - range_of(p.ofm.type).min)];
}

constexpr bool can_absorb(const primitive& producer, const primitive& stage) {
  const int size = stage.ofm.element_bytes();
  if (producer.phase != stage.phase || producer.ofm.element_bytes() != size) return false;
  if (is_resize(producer.operation)) return false;
  const bool same_type = producer.ofm.type == stage.ifm.type;
  if (stage.curve == curve::identity && producer.curve == curve::identity) return same_type;
  // Tables are known to work only between feature maps of one width.
  if (producer.ifm.element_bytes() != size) return false;
  if (size == 1) return producer.curve == curve::identity || producer.curve == curve::table;
  return producer.curve == curve::identity && !producer.clamps() && !stage.clamps();
}

/// True when every reader does what `stage` does, as the parts of one rearrangement would.
constexpr bool all_apply(const primitive& stage, const vector<use>& reads, const program& whole) {
  return std::all_of(reads.begin(), reads.end(), [&](use read) {
    const primitive& other = whole.primitives[read.primitive];
    return other.only_maps_values() && other.ifm.type == stage.ifm.type &&
           other.clamp == stage.clamp && other.curve == stage.curve &&
           (other.table == stage.table ||
            std::ranges::equal(whole.tables[other.table], whole.tables[stage.table]));
  });
}

constexpr void absorb(primitive& producer, const primitive& stage, program& whole) {
  if (stage.curve == curve::identity && producer.curve == curve::identity) {
    producer.clamp = {stage.clamp.clamp(producer.clamp.min), stage.clamp.clamp(producer.clamp.max)};
    return;
  }
  int table = stage.table;
  if (stage.ofm.element_bytes() == 1) {
    byte_vector entries(table_slot_bytes);
    for (int i = 0; i < table_slot_bytes; ++i) {
      const char between = output_stage(producer, whole, range_of(producer.ofm.type).min + i);
      entries[i] = output_stage(stage, whole, load_element(&between, stage.ifm.type, 0));
    }
    table = whole.tables.count();
    whole.tables.push_back(whole.pool.keep(std::move(entries)));
  }
  producer.curve = curve::table;
  producer.table = table;
  producer.clamp = primitive{}.clamp;
}

}  // namespace detail

/// What was a table or a clamp becomes a plain copy, for `elide_copies` to remove.
struct fuse_output_stages : program_pass<fuse_output_stages> {
  static constexpr void improve(program& p, const target& /*t*/) {
    const vector<buffer_uses> uses = find_uses(p);
    // Going backwards carries a stage up through a chain of copies.
    for (int index = p.primitives.count() - 1; index >= 0; --index) {
      primitive& stage = p.primitives[index];
      if (!stage.only_maps_values() || stage.is_copy()) continue;
      if (stage.curve != curve::identity && stage.curve != curve::table) continue;
      const buffer_uses& input = uses[stage.ifm.buffer];
      if (!p.buffers[stage.ifm.buffer].internal() || !detail::all_apply(stage, input.reads, p))
        continue;
      if (!std::all_of(input.writes.begin(), input.writes.end(), [&](use write) {
            return detail::can_absorb(p.primitives[write.primitive], stage);
          })) {
        continue;
      }
      for (const use write : input.writes) detail::absorb(p.primitives[write.primitive], stage, p);
      for (const use read : input.reads) {
        primitive& reader = p.primitives[read.primitive];
        reader.curve = curve::identity;
        reader.table = none;
        reader.clamp = primitive{}.clamp;
      }
    }
  }
};

}  // namespace carina::npu
