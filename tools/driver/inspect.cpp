#include <string_view>

#include "carina/npu/isa/disassemble.hpp"
#include "carina/npu/isa/operands.hpp"
#include "driver/commands.hpp"
#include "driver/compiled_file.hpp"
#include "driver/io.hpp"
#include "driver/raw_format.hpp"

namespace carina::driver {
namespace {

namespace isa = npu::isa;

void print_sizes(const model_file& file, const vector<isa::compiled_run>& runs) {
  const auto [arena, state, cache, constants, commands] = sizes_of(file.model.main(), runs);
  print_line("Target     ", runs.front().payload.accelerator.name);
  print_line("Arena      ", arena, " bytes");
  if (state > 0) print_line("State      ", state, " bytes, which the runtime adds to the arena");
  if (cache > 0) print_line("Cache      ", cache, " bytes");
  print_line("Constants  ", constants, " bytes");
  print_line("Commands   ", commands, " bytes");
  print_line("File       ", file.contents.size(), " bytes");
}

void print_tensors(std::string_view heading, std::string_view place, const graph& g,
                   const vector<int>& tensors) {
  for (const int index : tensors) {
    const tensor& t = g.tensors[index];
    text line = text::of(heading, '\'', printable(t.name), "' ", name_of(t.type), ' ', t.shape);
    if (t.arena_offset != none) line.append(" at ", place, " offset ", t.arena_offset);
    print_line(line);
  }
}

}  // namespace

status run_inspect(const inspect_arguments& arguments) {
  const result<model_file> file = read_compiled_model(arguments.compiled);
  if (!file) return file.error();
  const graph& g = file->model.main();
  const auto runs = isa::runs_of(g);
  if (!runs) return about(arguments.compiled, runs.error());

  print_sizes(*file, *runs);
  const bool separate = runs->front().payload.separate_io;
  print_tensors("Input      ", separate ? "region 3" : "arena", g, g.inputs);
  print_tensors("Output     ", separate ? "region 4" : "arena", g, g.outputs);
  print_line();
  const isa::compiled_run* run = runs->data();
  for (int index = 0; index < g.nodes.count(); ++index) {
    if (!g.nodes[index].is<op::ethos_u>()) {
      print_line("Operator ", index, ": ", printable(g.nodes[index].name()), " on the CPU");
      continue;
    }
    text listing = text::of("Operator ", index, ": ethos-u\n");
    const status whole = isa::disassemble(run->payload.commands, run->payload.accelerator, listing);
    print(listing);
    if (!whole) return fail(arguments.compiled, ": operator ", index, ", ", whole.why);
    ++run;
  }
  return {};
}

}  // namespace carina::driver
