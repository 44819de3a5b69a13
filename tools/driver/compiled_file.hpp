#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "carina/npu/isa/operands.hpp"
#include "driver/io.hpp"
#include "driver/target_flags.hpp"

/// What a compiled file says of itself, whoever compiled it.
namespace carina::driver {

/// In bytes.
struct compiled_sizes {
  std::int64_t arena = 0;
  std::int64_t state = 0;  ///< That the runtime adds to the arena.
  std::int64_t cache = 0;
  std::int64_t constants = 0;
  std::int64_t commands = 0;  ///< Without the driver's headers.
};

inline compiled_sizes sizes_of(const graph& g, const vector<npu::isa::compiled_run>& runs) {
  namespace operand = npu::isa::operand;
  compiled_sizes sizes;
  vector<const char*> counted;
  vector<bool> is_cache(g.tensors.size());
  for (const npu::isa::compiled_run& run : runs) {
    const node& n = g.nodes[run.node];
    sizes.commands += std::ssize(run.payload.commands);
    // Runs usually share their constants.
    if (const bytes data = g.input_of(n, operand::constants).data; !counted.contains(data.data())) {
      counted.push_back(data.data());
      sizes.constants += std::ssize(data);
    }
    if (n.inputs[operand::cache] != n.inputs[operand::scratch]) {
      is_cache[n.inputs[operand::cache]] = true;
      sizes.cache = std::max(sizes.cache, g.input_of(n, operand::cache).size_bytes());
    }
  }
  for (int index = 0; index < g.tensors.count(); ++index) {
    const tensor& t = g.tensors[index];
    if (t.variable && t.arena_offset == none) sizes.state += t.size_bytes();
    if (t.arena_offset == none || is_cache[index]) continue;
    if (runs.front().payload.separate_io && (g.inputs.contains(index) || g.outputs.contains(index)))
      continue;
    sizes.arena = std::max(sizes.arena, t.arena_offset + t.size_bytes());
  }
  return sizes;
}

/// The accelerator comes from the file, and the memories from the flags.
inline result<chosen_target> target_of(const std::string& path, const graph& g,
                                       target_flags flags) {
  const auto runs = npu::isa::runs_of(g);
  if (!runs) return about(path, runs.error());
  const std::string_view accelerator = runs->front().payload.accelerator.name;
  if (flags.accelerator.empty() && flags.board.empty()) flags.accelerator = accelerator;
  result<chosen_target> chosen = choose_target(flags);
  if (chosen && chosen->target.accelerator.name != accelerator) {
    return fail(path, ": compiled for ", accelerator, ", not ", chosen->target.accelerator.name);
  }
  return chosen;
}

}  // namespace carina::driver
