#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>
#include <set>
#include <utility>

#include "carina/npu/isa/operands.hpp"
#include "carina/npu/sim/byte_set.hpp"
#include "driver/report/account.hpp"
#include "driver/report/spans.hpp"

namespace carina::driver {

/// Sorts a compiled model's constants by what its commands use them for.
class flash_census {
 public:
  void begin_run(const graph& g, const node& n) {
    const bytes payload = g.input_of(n, npu::isa::operand::payload).data;
    const bytes constants = g.input_of(n, npu::isa::operand::constants).data;
    if (payloads_.insert(payload.data()).second) command_bytes_ += std::ssize(payload);
    const auto [place, added] = starts_.try_emplace(constants.data(), constant_bytes_);
    if (added) constant_bytes_ += std::ssize(constants);
    region_ = {place->second, place->second + std::ssize(constants)};
    copies_.clear();
  }

  void add(const npu::isa::kernel& k) {
    for (const npu::isa::byte_range& stream : k.weights) note(weights, origin_of(stream));
    for (const npu::isa::byte_range& stream : k.scales) note(scales, origin_of(stream));
    for (const npu::isa::feature_map* map : {&k.ifm, &k.ifm2}) {
      for_each_span(*map, [this](const npu::isa::byte_range& span) { note(operands, span); });
    }
  }

  void add(const npu::isa::transfer& t) {
    const npu::isa::byte_range from = span_of(t, t.from);
    const npu::isa::byte_range to = span_of(t, t.to);
    note(to.region == npu::isa::shram_region ? tables : operands, from);
    if (t.indexed()) note(operands, span_of(t, t.indices));
    copies_.erase(copies_.lower_bound({to.region, to.address}),
                  copies_.lower_bound({to.region, to.end()}));
    copies_[{to.region, to.address}] = from;
  }

  flash_account finish(const model& m) {
    // A byte with several uses counts towards the first.
    npu::sim::byte_set seen;
    const auto unseen = [&](use kind) {
      const std::int64_t before = seen.size();
      seen = npu::sim::byte_set::of(seen, used_[kind].finish());
      return seen.size() - before;
    };
    return {unseen(weights),
            unseen(scales),
            unseen(tables),
            unseen(operands),
            constant_bytes_ - seen.size(),
            command_bytes_,
            cpu_constant_bytes(m)};
  }

 private:
  enum use : std::uint8_t { weights, scales, tables, operands, use_count };

  /// Where the bytes were before a DMA brought them.
  npu::isa::byte_range origin_of(const npu::isa::byte_range& range) const {
    const auto after = copies_.upper_bound({range.region, range.address});
    if (after == copies_.begin() || std::prev(after)->first.first != range.region) return range;
    const auto& [to, from] = *std::prev(after);
    return {from.region, from.address + range.address - to.second, range.length};
  }

  void note(use kind, const npu::isa::byte_range& range) {
    if (!is_in(range, npu::region::constants)) return;
    used_[kind].add({region_.begin + std::max<std::int64_t>(range.address, 0),
                     std::min(region_.begin + range.end(), region_.end)});
  }

  std::int64_t cpu_constant_bytes(const model& m) const {
    std::set<const char*> counted = payloads_;
    for (const auto& [constants, start] : starts_) counted.insert(constants);
    std::int64_t sum = 0;
    for (const graph& g : m.graphs) {
      for (const tensor& t : g.tensors) {
        if (counted.insert(t.data.data()).second) sum += std::ssize(t.data);
      }
    }
    return sum;
  }

  std::set<const char*> payloads_;
  /// The runs' distinct constants are numbered as if they lay end to end.
  std::map<const char*, std::int64_t> starts_;
  npu::sim::byte_run region_;
  std::map<std::pair<int, std::int64_t>, npu::isa::byte_range> copies_;  ///< By region and address.
  npu::sim::byte_set::builder used_[use_count];
  std::int64_t constant_bytes_ = 0;
  std::int64_t command_bytes_ = 0;
};

}  // namespace carina::driver
