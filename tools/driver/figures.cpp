#include "driver/figures.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "carina/npu/isa/operands.hpp"
#include "carina/npu/timing/profile.hpp"

namespace carina::driver {
namespace {

static_assert(area_of<area::sram> == 0 && area_of<area::dram> == 1 &&
              area_of<area::on_chip_flash> == 2 && area_of<area::off_chip_flash> == 3);

/// Kernel operations, summed.
struct total {
  double cycles = 0;
  npu::bus_bytes bus{};
  npu::tally tally{};

  void add(const npu::kernel_profile& kernel) {
    cycles += kernel.cycles.total();
    bus += kernel.bus;
    tally += kernel.tally;
  }

  work_figures on(const npu::target& t) const {
    work_figures work{std::llround(cycles), tally.compute_cycles, tally.macs};
    for (const int port : {0, 1}) {
      area_traffic& traffic = work.traffic[t.ports[port].area];
      traffic.read += bus.read[port];
      traffic.written += bus.written[port];
      traffic.weights_read += std::min(tally.weights.read[port], bus.read[port]);
      traffic.weights_written += tally.weights.written[port];
      const auto moved = static_cast<double>(bus.read[port] + bus.written[port]);
      traffic.cycles += std::llround(moved / t.bytes_per_cycle(port));
    }
    return work;
  }
};

std::int64_t end_of(const graph& g, const vector<int>& tensors) {
  std::int64_t end = 0;
  for (const int index : tensors) {
    end = std::max(end, g.tensors[index].arena_offset + g.tensors[index].size_bytes());
  }
  return end;
}

std::vector<memory_use> memory_of(const compiled_model& compiled, const npu::target& t,
                                  bool separate_io) {
  const int arena = t.memory_of(npu::region::arena).area;
  std::vector<memory_use> uses{{arena, "arena", compiled.arena_bytes}};
  if (separate_io) {
    const graph& g = compiled.model.main();
    uses.push_back({arena, "inputs", end_of(g, g.inputs)});
    uses.push_back({arena, "outputs", end_of(g, g.outputs)});
  }
  if (t.has_cache()) {
    uses.push_back({t.memory_of(npu::region::cache).area, "cache", compiled.cache_bytes});
  }
  // Build scripts size their arena by the SRAM figure, so Vela keeps constants out of it.
  int constants = t.memory_of(npu::region::constants).area;
  if (constants == area_of<area::sram>) constants = area_of<area::on_chip_flash>;
  uses.push_back({constants, "constants", compiled.constant_bytes});
  uses.push_back({constants, "commands", compiled.command_bytes});
  return uses;
}

}  // namespace

std::int64_t figures::bytes_in(int area) const {
  std::int64_t sum = 0;
  for (const memory_use& use : memory) sum += use.area == area ? use.size_bytes : 0;
  return sum;
}

std::int64_t filter_bytes_of(const graph& g) {
  std::set<const char*> counted;
  std::int64_t sum = 0;
  for (const node& n : g.nodes) {
    if (!n.is<op::conv_2d, op::depthwise_conv_2d, op::transpose_conv, op::fully_connected,
              op::batch_matmul, op::svdf, op::unidirectional_sequence_lstm>()) {
      continue;
    }
    for (const int input : n.inputs) {
      if (input == none || g.tensors[input].shape.rank() < 2) continue;
      const bytes data = g.tensors[input].data;
      if (counted.insert(data.data()).second) sum += std::ssize(data);
    }
  }
  return sum;
}

status measure(figures& made) {
  const compiled_model& compiled = made.compiled;
  const npu::target& t = made.job.chosen.target;
  const graph& g = compiled.model.main();
  std::vector<total> layers(compiled.layers.size());
  total whole;
  bool separate_io = false;
  int run = 0;
  for (const node& n : g.nodes) {
    if (!n.is<op::ethos_u>()) continue;
    const result<npu::isa::payload> payload = npu::isa::payload_of(g, n);
    if (!payload) return payload.error();
    separate_io = payload->separate_io;
    const result<npu::stream_profile> stream = npu::profile_stream(payload->commands, t);
    if (!stream) return stream.error();
    for (const npu::kernel_profile& kernel : stream->kernels) {
      const int layer = compiled.operations[std::ssize(made.operations)].layer;
      made.operations.push_back({run, kernel.at.offset, layer});
      layers[layer].add(kernel);
      whole.add(kernel);
    }
    ++run;
  }

  made.memory = memory_of(compiled, t, separate_io);
  made.whole = whole.on(t);
  made.whole.cycles = compiled.cycles;
  for (int i = 0; i < compiled.layers.count(); ++i) {
    const npu_layer& layer = compiled.layers[i];
    made.layers.push_back({layer.name, layer.output, true, layer.sram_bytes, layers[i].on(t)});
  }
  for (const cpu_operator& stays : compiled.cpu_operators) {
    made.layers.push_back({stays.name.view(), stays.output.view(), false});
  }
  return {};
}

}  // namespace carina::driver
