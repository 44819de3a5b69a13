#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>
#include <tuple>
#include <utility>
#include <vector>

#include "carina/npu/sim/byte_set.hpp"
#include "driver/report/account.hpp"

namespace carina::driver {

using npu::sim::byte_run;

/// Turns the uses of a memory, in order of time, into blocks. A byte is taken from an occupant's
/// first use of it to the last before another's.
///
/// Each use leaves one segment where there were any number, so the work and the blocks are linear
/// in the uses.
class occupancy {
 public:
  /// The occupant with the longest stretch of `run`, or `none`.
  int holder_of(byte_run run) const {
    int holder = none;
    std::int64_t longest = 0;
    for_each_in(run, [&](const memory_block& b) {
      const std::int64_t shared = std::min(b.high, run.end) - std::max(b.low, run.begin);
      if (shared > longest) std::tie(holder, longest) = std::pair{b.occupant, shared};
    });
    return holder;
  }

  /// The step after the latest use of any of `run`.
  int idle_from(byte_run run) const {
    int step = 0;
    for_each_in(run, [&](const memory_block& b) { step = std::max(step, b.steps.end); });
    return step;
  }

  void use(int occupant, byte_run run, interval steps) {
    if (run.size() <= 0) return;
    const auto first = split_at(run.begin);
    const auto end = split_at(run.end);
    for (auto each = first; each != end; ++each) {
      memory_block& b = each->second;
      if (b.occupant == occupant && b.high - b.low == run.size()) {
        b.steps.end = steps.end;
        return;
      }
      // An output that replaces its input in place takes over the step that they share.
      b.steps.end = b.occupant == occupant ? steps.begin : std::min(b.steps.end, steps.begin);
      close(b);
    }
    open_.erase(first, end);
    open_[run.begin] = {occupant, steps, run.begin, run.end};
  }

  std::vector<memory_block> finish() {
    for (const auto& [low, b] : open_) close(b);
    return std::move(closed_);
  }

 private:
  using segments = std::map<std::int64_t, memory_block>;

  void for_each_in(byte_run run, auto visit) const {
    auto each = open_.upper_bound(run.begin);
    if (each != open_.begin()) --each;
    for (; each != open_.end() && each->first < run.end; ++each) {
      if (run.overlaps({each->second.low, each->second.high})) visit(each->second);
    }
  }

  /// Returns the first segment from `address` on.
  segments::iterator split_at(std::int64_t address) {
    const auto next = open_.lower_bound(address);
    if (next == open_.begin() || std::prev(next)->second.high <= address) return next;
    memory_block& lower = std::prev(next)->second;
    memory_block upper = lower;
    lower.high = upper.low = address;
    return open_.emplace_hint(next, address, upper);
  }

  void close(const memory_block& b) {
    if (b.steps.empty()) return;
    memory_block* const last = closed_.empty() ? nullptr : &closed_.back();
    if (last != nullptr && last->occupant == b.occupant && last->steps == b.steps &&
        last->high == b.low) {
      last->high = b.high;
    } else {
      closed_.push_back(b);
    }
  }

  segments open_;  ///< By their lowest address.
  std::vector<memory_block> closed_;
};

}  // namespace carina::driver
