#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "carina/npu/sim/npu_run.hpp"
#include "carina/npu/sim/stream_checker.hpp"
#include "support/assembler.hpp"

// Checks and runs hand-assembled command streams.
namespace carina::npu::sim {

using isa::opcode;
using test::assembler;
using test::map_at;

/// Constants in region 0, and an arena whose first 4 KiB are written and whose last is a bystander.
class bench {
 public:
  static constexpr std::int64_t region_bytes = 1 << 16;

  char* constants() { return memory_.data() + region_bytes; }
  char* arena() { return memory_.data() + 2 * region_bytes; }

  std::vector<finding> run(bytes stream, const accelerator& npu) {
    const byte_run kept{3 * region_bytes - 4096, 3 * region_bytes};
    run_environment environment{.bystanders = {{"the bystander", kept}}};
    address_map& addresses = environment.addresses;
    addresses.regions[0] = {region_bytes, 2 * region_bytes};
    addresses.regions[1] = {2 * region_bytes, 3 * region_bytes};
    addresses.regions[isa::shram_region] = {0, table_area(npu).end()};
    provenance origins{std::ssize(memory_)};
    origins.mark(addresses.regions[0], origin::constant);
    origins.mark(byte_set::of(addresses.run_of({1, 0, 4096}), kept), origin::data);
    finding_log log;
    if (stream_checker{npu, environment, origins, log}.check(stream)) {
      npu_run{{npu, stream}, addresses}.execute(memory_.data(), log);
    }
    return log.findings();
  }

  /// The kinds of the findings, in order.
  std::string run(const assembler& a) {
    text kinds;
    for (const finding& f : run(a.finish(), a.accelerator())) {
      kinds.append(kinds.empty() ? "" : ", ", name_of(f.kind));
    }
    return std::string{kinds.view()};
  }

 private:
  std::vector<char> memory_ = std::vector<char>(3 * region_bytes);
};

inline std::string hazards(const assembler& a) { return bench{}.run(a); }

inline constexpr map_at input{};
inline constexpr map_at first{.base = 8192};
inline constexpr map_at second{.base = 16384};

/// The largest BLOCKDEP that draws no finding.
inline int largest_blockdep(const assembler& prepared) {
  int blockdep = isa::max_blockdep;
  while (hazards(assembler{prepared}.set(opcode::blockdep, blockdep).start()) ==
         "unsafe BLOCKDEP") {
    --blockdep;
  }
  return blockdep;
}

}  // namespace carina::npu::sim
