#include "fuzz/seeds.hpp"

#include <filesystem>
#include <string>

#include "carina/npu/isa/decoder.hpp"
#include "carina/npu/isa/operands.hpp"
#include "carina/npu/weights/compress.hpp"
#include "carina/npu/weights/fast.hpp"
#include "driver/raw_format.hpp"
#include "engine/compiler.hpp"
#include "engine/formats.hpp"
#include "fuzz/targets.hpp"
#include "gpu/npy.hpp"
#include "random/draft.hpp"
#include "random/random_model.hpp"
#include "reference/recorded_cases.hpp"

namespace carina::fuzz {
namespace {

using inputs = std::vector<byte_vector>;

/// Small inputs run faster, and a change to one is likelier to matter.
inputs small_models(int count) {
  constexpr std::int64_t most_bytes = 4000;
  inputs files;
  for (std::uint64_t seed = 0; std::ssize(files) < count; ++seed) {
    if (seed % 5 == 4) continue;  // Image networks are never small.
    const result<model> made = test::random_model(seed);
    std::int64_t size_bytes = 0;
    for (const tensor& t : made->main().tensors) size_bytes += t.size_bytes();
    if (size_bytes <= most_bytes) files.push_back(*engine::write(*made));
  }
  return files;
}

/// What `convert` makes of small models that run wholly on the NPU, for each accelerator in turn.
inputs from_compiled_models(int count, auto convert) {
  inputs made;
  for (int turn = 0; const byte_vector& file : small_models(count)) {
    const result<compiled_model> compiled = engine::compile(
        *engine::read(file), {.accelerator = accelerator_table[turn++ % accelerator_table.size()]});
    if (compiled->npu_runs == 1 && compiled->cpu_operators.empty()) {
      made.push_back(convert(*compiled));
    }
  }
  return made;
}

inputs tflite_seeds(int count) {
  inputs files = from_compiled_models(
      count / 8, [](const compiled_model& compiled) { return *engine::write(compiled.model); });
  for (byte_vector& file : small_models(count)) files.push_back(std::move(file));
  return files;
}

inputs tosa_seeds(int count) {
  const byte_vector recording =
      *driver::read_file(CARINA_SOURCE_DIR "/tests/reference/recorded_tosa.bin", INT32_MAX);
  inputs files;
  const std::vector<test::recorded_case> cases = test::parse_cases(recording);
  for (std::size_t at = 0; at < cases.size(); at += cases.size() / count + 1) {
    if (cases[at].refusal.empty()) files.emplace_back(cases[at].file);
  }
  return files;
}

inputs model_seeds(int count) {
  inputs files = small_models(count);
  for (byte_vector& file : tosa_seeds(count / 2)) files.push_back(std::move(file));
  return files;
}

inputs command_seeds(int count) {
  return from_compiled_models(count, [](const compiled_model& compiled) {
    const graph& g = compiled.model.main();
    const bytes payload = g.input_of(g.nodes[0], npu::isa::operand::payload).data;
    byte_vector input;
    append_integer(input, static_cast<std::uint16_t>(compiled.arena_bytes / 16));
    append_integer(input, static_cast<std::uint16_t>(payload.size() / 4));
    input.append(payload);
    input.append(g.input_of(g.nodes[0], npu::isa::operand::constants).data);
    return input;
  });
}

inputs weight_seeds(int count) {
  inputs streams;
  for (test::dice d{1}; std::ssize(streams) < count;) {
    vector<npu::folded_weight> weights(32 * d.size(40));
    const int largest = (1 << d.between(0, 7)) - 1;
    const int sparsity = d.pick({1, 1, 3, 20});
    for (npu::folded_weight& weight : weights) {
      const int magnitude = d.one_in(sparsity) ? d.between(0, largest) : 0;
      weight =
          static_cast<npu::folded_weight>(magnitude == 0 ? 0 : 2 * magnitude + d.between(0, 1));
    }
    byte_vector& input = streams.emplace_back();
    append_integer(input, static_cast<std::uint16_t>(weights.size()));
    input.append(d.one_in(4) ? npu::fast_format::code{weights, false}.write(weights)
                             : npu::mlw::compress(weights, d.between(0, 1)));
  }
  return streams;
}

byte_vector tagged(side_file kind, bytes contents) {
  byte_vector input{static_cast<char>(kind)};
  input.append(contents);
  return input;
}

inputs cache_seeds(int count) {
  constexpr std::string_view configuration = R"([System_Config.Board]
inherit = System_Config.Ethos_U55_Deep_Embedded
core_clock = 400e6
axi1_port: Dram  ; A comment.
Dram_clock_scale = 0.25
Dram_burst_length = 128
Dram_read_latency = 500
Dram_max_reads = 8
[Memory_Mode.Small]
const_mem_area = Axi1
arena_cache_size = 65536
)";
  inputs files = from_compiled_models(count / 8, [](const compiled_model& compiled) {
    return tagged(side_file::npz, *driver::write_raw(compiled));
  });
  files.push_back(tagged(side_file::cache_damage, {}));
  files.push_back(tagged(side_file::ini, configuration));
  files.push_back(tagged(
      side_file::npy, *driver::write_npy(element_type::int8, {2, 3}, std::string_view{"abcdef"})));
  return files;
}

}  // namespace

const std::vector<target>& targets() {
  static const std::vector<target> all{{"tflite", tflite, tflite_seeds},
                                       {"tosa", tosa, tosa_seeds},
                                       {"models", models, model_seeds},
                                       {"command_stream", command_stream, command_seeds},
                                       {"weight_stream", weight_stream, weight_seeds},
                                       {"caches", caches, cache_seeds}};
  return all;
}

}  // namespace carina::fuzz
