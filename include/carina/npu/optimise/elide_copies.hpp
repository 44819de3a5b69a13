#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "carina/core/integer.hpp"
#include "carina/npu/optimise/program_pass.hpp"
#include "carina/npu/program/uses.hpp"

// Replaces copies by views: a producer writes straight into its part of a concatenation, and a
// consumer reads its slice from where it already is.
namespace carina::npu {

namespace detail {

/// Maps a buffer, which the view `whole` covers, onto the view `home` of the same shape.
class relocation {
 public:
  constexpr relocation(const view& whole, const view& home)
      : home_{home},
        run_bytes_{home.dense() ? whole.size_bytes()
                                : whole.pixel_bytes() * (home.dense_pixels() ? whole.shape.w : 1)},
        row_bytes_{std::max(run_bytes_, whole.pixel_bytes() * whole.shape.w)} {}

  /// Where the bytes of `v` are in their new home, if one view can still reach them.
  constexpr std::optional<view> operator()(view v) const {
    if (v.shape.h == 1) v.stride_y = 0;
    if (v.shape.w == 1) v.stride_x = 0;
    if (!home_.dense() && !keeps_strides(v)) return {};
    v.buffer = home_.buffer;
    v.offset = home_.offset + moved(v.offset);
    v.stride_x = v.shape.w == 1 ? v.pixel_bytes() : moved(v.stride_x);
    v.stride_y = v.shape.h == 1 ? v.shape.w * v.stride_x : moved(v.stride_y);
    const int size = v.element_bytes();
    if (v.offset % size != 0 || v.stride_y % size != 0 || v.stride_x % size != 0) return {};
    return v.without_idle_reversals();
  }

 private:
  /// A view stays strided if stepping through it never carries from a run of adjacent bytes into
  /// the next, nor from a row into the next.
  constexpr bool keeps_strides(const view& v) const {
    if (std::min({v.stride_y, v.stride_x, home_.stride_y, home_.stride_x}) < 0) return false;
    const auto last_within = [&v](std::int64_t period) {
      return v.offset % period + (v.shape.h - 1) * (v.stride_y % period) +
                 (v.shape.w - 1) * (v.stride_x % period) + v.pixel_bytes() <=
             period;
    };
    return last_within(run_bytes_) && last_within(row_bytes_);
  }

  constexpr std::int64_t moved(std::int64_t distance) const {
    if (home_.dense()) return distance;
    return distance / row_bytes_ * home_.stride_y +
           distance % row_bytes_ / run_bytes_ * home_.stride_x + distance % run_bytes_;
  }

  view home_;
  std::int64_t run_bytes_;
  std::int64_t row_bytes_;
};

class copy_elider {
 public:
  constexpr explicit copy_elider(program& p) : program_{p}, uses_{find_uses(p)}, work_before_{0} {
    for (const primitive& each : p.primitives) {
      work_before_.push_back(work_before_.back() + (each.is_copy() ? 0 : 1));
    }
  }

  constexpr void run() {
    for (int index = 0; index < program_.primitives.count(); ++index) {
      const primitive& copy = program_.primitives[index];
      if (!copy.is_copy() || copy.ifm.buffer == copy.ofm.buffer) continue;
      if (buffer_of(copy.ifm).variable || buffer_of(copy.ofm).variable) continue;
      if (!read_from_source(index)) write_to_destination(index);
    }
    program_.primitives.erase_if([](const primitive& each) { return !each.ofm.present(); });
  }

 private:
  constexpr const buffer& buffer_of(const view& v) const { return program_.buffers[v.buffer]; }
  constexpr bool removed(use u) const { return !program_.primitives[u.primitive].ofm.present(); }
  constexpr bool replaceable(const view& v) const {
    return buffer_of(v).internal() && covers_buffer(v, program_);
  }

  /// The first and the last primitive of those that remain.
  constexpr interval span_of(const vector<use>& uses) const {
    interval span{program_.primitives.count(), 0};
    for (const use u : uses) {
      if (!removed(u)) span = {std::min(span.begin, u.primitive), std::max(span.end, u.primitive)};
    }
    return span;
  }

  /// Whether it is worth holding all of `home`'s buffer, not just `home`, while the primitives
  /// strictly between `from` and `to` run. Adjacent rows can be held alone.
  constexpr bool worth_holding(const view& home, int from, int to) const {
    if (home.dense() || to <= from + 1 || work_before_[to] == work_before_[from + 1]) return true;
    const std::int64_t size = buffer_of(home).size_bytes;
    return program_.frugal ? 4 * home.size_bytes() >= 3 * size : 8 * home.size_bytes() >= size;
  }

  constexpr bool read_from_source(int index) {
    const primitive& copy = program_.primitives[index];
    // Constants are slower to read again than a copy of them.
    if (!replaceable(copy.ofm) || buffer_of(copy.ifm).constant()) return false;
    const int source_dies = span_of(uses_[copy.ifm.buffer].reads).end;
    return worth_holding(copy.ifm, source_dies, span_of(uses_[copy.ofm.buffer].reads).end) &&
           replace(index, copy.ofm, copy.ifm);
  }

  constexpr bool write_to_destination(int index) {
    const primitive& copy = program_.primitives[index];
    if (!replaceable(copy.ifm)) return false;
    const int source_born = span_of(uses_[copy.ifm.buffer].writes).begin;
    if (program_.primitives[source_born].phase != copy.phase) return false;
    return worth_holding(copy.ofm, source_born, span_of(uses_[copy.ofm.buffer].writes).begin) &&
           replace(index, copy.ifm, copy.ofm);
  }

  /// Moves every use of `whole`'s buffer to `home` and drops the copy, or changes nothing.
  constexpr bool replace(int copy, view whole, view home) {
    const relocation relocate{whole, home};
    vector<use> moving = uses_[whole.buffer].writes;
    moving.append(uses_[whole.buffer].reads);
    moving.erase_if([&](use u) { return u.primitive == copy || removed(u); });
    for (const use u : moving) {
      if (!relocate(u.in(program_))) return false;
    }
    for (const use u : moving) {
      u.in(program_) = relocate(u.in(program_)).value_or(view{});
      (u.writes() ? uses_[home.buffer].writes : uses_[home.buffer].reads).push_back(u);
    }
    program_.primitives[copy].ofm.buffer = none;
    return true;
  }

  program& program_;
  vector<buffer_uses> uses_;
  vector<int> work_before_;  ///< For each primitive, how many earlier ones are not copies.
};

}  // namespace detail

/// A view keeps the whole of its buffer alive. In a frugal program, a copy stays wherever that
/// would hold much more memory across other work.
struct elide_copies : program_pass<elide_copies> {
  static constexpr void improve(program& p, const target& /*t*/) { detail::copy_elider{p}.run(); }
};

}  // namespace carina::npu
