#include <functional>
#include <string_view>

#include "carina/npu/isa/disassemble.hpp"
#include "carina/npu/timing/model_profile.hpp"
#include "driver/io.hpp"
#include "engine/compiler.hpp"
#include "engine/formats.hpp"
#include "engine/verify.hpp"
#include "fuzz/targets.hpp"
#include "gpu/engine.hpp"

namespace carina::fuzz {
namespace {

namespace isa = npu::isa;

/// More than this is compiled but not run, which would only slow the search.
constexpr std::int64_t most_bytes_to_run = 1 << 18;
constexpr double most_work_to_run = 1 << 21;

/// Makes the choices that a user would make with flags.
std::size_t hash_of(bytes input) {
  return std::hash<std::string_view>{}({input.data(), input.size()});
}

bool is_small(const model& m) {
  std::int64_t total = 0;
  for (const graph& g : m.graphs) {
    for (const tensor& t : g.tensors) total += t.size_bytes() + t.arena_offset;
  }
  return total <= most_bytes_to_run;
}

/// A model with the same inputs and outputs, against which `verify` runs the simulator.
model stand_in_for(const graph& compiled) {
  model made;
  graph& g = made.graphs.push_back({});
  for (const auto list : {&graph::inputs, &graph::outputs}) {
    for (const int index : compiled.*list) {
      const tensor& t = compiled.tensors[index];
      (g.*list).push_back(
          g.add({.type = t.type, .shape = t.shape, .quantisation = t.quantisation}));
    }
  }
  g.nodes.push_back({.inputs = g.inputs, .outputs = g.outputs, .foreign_name = "unknown"});
  return made;
}

/// What `inspect`, `profile` and `verify` do. True if the commands make sense.
bool examine(const model& compiled) {
  const auto runs = isa::runs_of(compiled.main());
  if (!runs) return false;
  bool listed = true;
  double work = 0;
  for (const auto& [node, payload] : *runs) {
    text listing;
    listed = isa::disassemble(payload.commands, payload.accelerator, listing) && listed;
    isa::decoder d{payload.commands, payload.accelerator};
    while (d.next_action()) {
    }
    work += d.steps();
  }
  const result<npu::model_profile> profile = npu::profile_model(compiled, {});
  require(listed || !profile, "a stream that cannot be listed has a profile");
  require(!profile || profile->cycles >= 0, "the profile has ", profile->cycles, " cycles");
  if (is_small(compiled) && work <= most_work_to_run) {
    static_cast<void>(engine::verify(stand_in_for(compiled.main()), compiled, {.inferences = 1}));
  }
  return listed;
}

/// The writer may refuse a model, but the reader must take whatever it writes.
result<driver::model_file> write_and_read(const model& m) {
  result<byte_vector> file = engine::write(m);
  if (!file) return file.error();
  result<model> loaded = engine::read(*file);
  require(!!loaded, "a file that was just written is refused: ", loaded.error().why);
  return driver::model_file{*std::move(file), *std::move(loaded)};
}

/// Exactness is not promised where a 32-bit sum overflows, where a shape depends on the data, or
/// where a custom operator is given memory that nothing writes.
bool has_excuse(const model& source, const npu::sim::verification& seen) {
  const auto may_overflow = [](const tensor& t) {
    constexpr value_range safe{INT32_MIN + (1 << 24), INT32_MAX - (1 << 24)};
    const bool is_bias =
        t.constant() && !t.opaque && t.type == element_type::int32 && t.quantisation.present();
    for (int i = 0; is_bias && i < t.shape.elements(); ++i) {
      if (!safe.contains(t.at(i))) return true;
    }
    return false;
  };
  using npu::sim::hazard;
  const bool has_custom = std::ranges::any_of(source.main().nodes, &node::is_unknown);
  return seen.found(hazard::unconfirmed) || (has_custom && seen.found(hazard::unwritten_read)) ||
         std::ranges::any_of(source.main().tensors, may_overflow) ||
         text::of(seen).view().find("bytes instead of") != std::string_view::npos;
}

void compile_and_verify(const model& source, std::size_t choices) {
  const auto choose = [&choices](int count) {
    return static_cast<int>(std::exchange(choices, choices / count) % count);
  };
  const npu::target target{.accelerator = accelerator_table[choose(accelerator_table.size())],
                           .mode = choose(4) == 0 ? npu::dedicated_sram : npu::shared_sram};
  const result<compiled_model> compiled =
      engine::compile(source, target,
                      {.optimise = choose(3) == 0 ? goal::size : goal::performance,
                       .sram_limit_bytes = choose(8) == 0 ? 4096 : 0});
  if (!compiled) return;
  const result<driver::model_file> file = write_and_read(compiled->model);
  if (!file || !is_small(source) || !is_small(file->model)) return;
  const auto seen = engine::verify(source, file->model, {.seed = choices, .inferences = 2});
  require(!seen || seen->passed() || has_excuse(source, *seen), "on ", target.accelerator.name,
          ", ", *seen);
}

void plan_for_gpu(graph g, std::size_t choices) {
  if (!engine::prepare(g)) return;
  gpu::capabilities device;
  device.target = static_cast<int>(choices % gpu::target_names.size());
  static_cast<void>(engine::plan_graph(g, gpu::options_for(device, gpu::precision::f32)));
}

bool read_and_use(bytes input, std::size_t one_in) {
  const result<model> loaded = engine::read(input);
  if (!loaded) return false;
  if (!loaded->source.empty()) static_cast<void>(write_and_read(*loaded));
  const std::size_t choices = hash_of(input);
  if (choices % one_in != 0 || examine(*loaded)) return true;
  compile_and_verify(*loaded, choices / one_in);
  plan_for_gpu(loaded->main(), choices / one_in);
  return true;
}

}  // namespace

bool tflite(bytes input) { return read_and_use(input, 8); }
bool tosa(bytes input) { return read_and_use(input, 8); }
bool models(bytes input) { return read_and_use(input, 1); }

bool command_stream(bytes input) {
  input_reader in{input};
  const int arena_bytes = 16 * (in.take<std::uint16_t>() % 4096 + 1);
  const bytes payload = in.take_bytes(std::size_t{4} * in.take<std::uint16_t>());
  model compiled;
  graph& g = compiled.graphs.push_back({});
  const auto constant = [&g](bytes data) {
    return g.add({.shape = {static_cast<int>(data.size())}, .data = data});
  };
  // The input fills the arena, so that whatever the stream reads there has a value.
  const tensor arena{.shape = {arena_bytes}, .arena_offset = 0};
  const int scratch = g.add(arena);
  g.inputs = {g.add(arena)};
  g.outputs = {g.add(arena)};
  g.nodes.push_back({kind_of<op::ethos_u>,
                     {constant(payload), constant(in.rest), scratch, scratch, g.inputs[0]},
                     g.outputs});
  return examine(compiled);
}

}  // namespace carina::fuzz
