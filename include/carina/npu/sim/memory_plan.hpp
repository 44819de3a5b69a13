#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "carina/core/integer.hpp"
#include "carina/graph/graph.hpp"
#include "carina/npu/isa/operands.hpp"
#include "carina/npu/sim/address_map.hpp"

namespace carina::npu::sim {

/// The tensors that the driver makes regions of, in order, as far as there are regions.
inline vector<int> region_tensors(const node& n) {
  vector<int> tensors{std::span{n.inputs}.subspan(isa::operand::constants)};
  tensors.append(n.outputs);
  tensors.resize(std::min(tensors.count(), isa::region_count));
  return tensors;
}

/// Lays a compiled model out in one flat memory.
///
/// SHRAM comes first, then the arena as the offline plan has it. A tensor outside the plan gets
/// bytes of its own, as it would from the runtime, and so does a dedicated cache.
///
/// With separate I/O regions every tensor has bytes of its own. The offsets then say where a run's
/// inputs are copied to in region 3, and where its outputs are copied from in region 4.
class memory_plan {
 public:
  enum class io : std::uint8_t { inputs, outputs };

  explicit memory_plan(const graph& g)
      : g_{g}, places_(g.tensors.size()), last_use_(g.tensors.size(), none) {
    find_last_uses();
    place_tensors();
  }

  std::int64_t size_bytes() const { return size_; }
  /// Empty for a constant that only the CPU reads.
  byte_run place_of(int tensor) const { return places_[tensor]; }
  /// An operator's index: one past the last for outputs and variables, `none` if unused.
  int last_use_of(int tensor) const { return last_use_[tensor]; }

  address_map regions_of(const node& n, const accelerator& npu) const {
    address_map addresses;
    byte_run* region = addresses.regions;
    for (const int tensor : region_tensors(n)) *region++ = places_[tensor];
    if (separate_io_) {
      addresses.regions[3] = io_region(n, io::inputs);
      addresses.regions[4] = io_region(n, io::outputs);
    }
    addresses.regions[isa::shram_region] = {0, table_area(npu).end()};
    return addresses;
  }

  /// Calls `copy(from, to)` for each tensor that goes into a run's I/O region, or comes out of it.
  void for_each_io_copy(const node& n, io which, auto copy) const {
    if (!separate_io_) return;
    for (const int tensor : io_tensors(n, which)) {
      const std::int64_t inside = io_region(n, which).begin + offset_of(tensor);
      const byte_run own = places_[tensor];
      which == io::inputs ? copy(own, inside)
                          : copy(byte_run{inside, inside + own.size()}, own.begin);
    }
  }

 private:
  /// The caller writes even an input that nothing reads.
  static constexpr int before_start = -2;
  static constexpr std::int64_t shram_bytes = std::int64_t{64} * bank_bytes;

  void find_last_uses() {
    const int end = g_.nodes.count();
    for (const int input : g_.inputs) last_use_[input] = before_start;
    for (int index = 0; index < end; ++index) {
      const node& n = g_.nodes[index];
      for (const vector<int>* operands : {&n.inputs, &n.outputs}) {
        for (const int t : *operands) {
          if (t != none) last_use_[t] = g_.tensors[t].variable ? end : index;
        }
      }
    }
    for (const int output : g_.outputs) last_use_[output] = end;
  }

  void place_tensors() {
    vector<bool> apart(g_.tensors.size());
    for (const node& n : g_.nodes) {
      if (!n.is<op::ethos_u>()) continue;
      for (const int tensor : region_tensors(n)) {
        if (g_.tensors[tensor].constant()) apart[tensor] = true;
      }
      if (const auto payload = isa::payload_of(g_, n)) separate_io_ |= payload->separate_io;
      const int cache = n.inputs[isa::operand::cache];
      if (cache != n.inputs[isa::operand::scratch]) apart[cache] = true;
    }
    for (int index = 0; index < g_.tensors.count(); ++index) {
      const tensor& t = g_.tensors[index];
      if (apart[index] || t.constant() || last_use_[index] == none) continue;
      if (t.arena_offset == none || separate_io_) {
        apart[index] = true;
      } else {
        place(index, shram_bytes + t.arena_offset);
      }
    }
    for (int index = 0; index < g_.tensors.count(); ++index) {
      if (apart[index]) place(index, round_up(size_, 16));
    }
    if (separate_io_) place_io_regions();
  }

  static std::span<const int> io_tensors(const node& n, io which) {
    if (which == io::outputs) return n.outputs;
    return std::span<const int>{n.inputs}.subspan(isa::operand::first_input);
  }
  std::int64_t offset_of(int tensor) const {
    return std::max<std::int64_t>(g_.tensors[tensor].arena_offset, 0);
  }

  byte_run io_region(const node& n, io which) const {
    std::int64_t size = 0;
    for (const int tensor : io_tensors(n, which))
      size = std::max(size, offset_of(tensor) + g_.tensors[tensor].size_bytes());
    const std::int64_t begin = io_starts_[static_cast<int>(which)];
    return {begin, begin + round_up(size, 16)};
  }

  void place_io_regions() {
    for (const io which : {io::inputs, io::outputs}) {
      io_starts_[static_cast<int>(which)] = round_up(size_, 16);
      for (const node& n : g_.nodes) {
        if (n.is<op::ethos_u>()) size_ = std::max(size_, io_region(n, which).end);
      }
    }
  }

  void place(int tensor, std::int64_t address) {
    places_[tensor] = {address, address + g_.tensors[tensor].size_bytes()};
    size_ = std::max(size_, places_[tensor].end);
  }

  const graph& g_;
  vector<byte_run> places_;
  vector<int> last_use_;
  std::int64_t size_ = shram_bytes;
  bool separate_io_ = false;
  std::int64_t io_starts_[2]{};
};

}  // namespace carina::npu::sim
