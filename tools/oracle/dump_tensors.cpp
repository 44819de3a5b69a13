// Runs a model for compare.py and tosa_compare.py.
//
//     dump_tensors MODEL [COMPILED] < INPUTS > TENSORS
//
// INPUTS holds the model's inputs end to end, for any number of inferences. After each, the name
// and the value of every tensor that the reference interpreter wrote go to TENSORS, as in
// records.py. Given the compiled model, it is simulated instead, and only the outputs are written.

#include <cstdint>
#include <iostream>
#include <iterator>
#include <string>

#include "carina/npu/sim/simulator.hpp"
#include "carina/reference/interpreter.hpp"
#include "driver/io.hpp"
#include "driver/raw_format.hpp"

namespace {

using namespace carina;

void write_record(int index, bytes value) {
  byte_vector record;
  append_integer<std::int32_t>(record, index);
  append_integer(record, static_cast<std::int32_t>(value.size()));
  record.append(value);
  std::cout.write(record.data(), record.size());
}

void write_tensor(const graph& g, int index, bytes value) {
  constexpr int name = -3;
  write_record(name, g.tensors[index].name);
  write_record(index, value);
}

status for_each_inference(const graph& g, auto run) {
  const std::string all{std::istreambuf_iterator<char>{std::cin}, {}};
  bytes rest = all;
  for (std::size_t before = SIZE_MAX;
       before != rest.size() && (!rest.empty() || g.inputs.empty());) {
    before = rest.size();
    vector<byte_vector> inputs;
    for (const int input : g.inputs) {
      const auto size = std::min<std::size_t>(g.tensors[input].size_bytes(), rest.size());
      inputs.push_back({}).append(rest.first(size));
      rest = rest.subspan(size);
    }
    if (status ran = run(inputs); !ran) return ran;
    write_record(none, {});
  }
  return {};
}

status interpret(const model& source) {
  const graph& g = source.main();
  reference::interpreter machine{source};
  return for_each_inference(g, [&](const vector<byte_vector>& inputs) -> status {
    for (int position = 0; position < inputs.count(); ++position) {
      if (status taken = machine.set_input(position, inputs[position]); !taken) return taken;
    }
    if (status ran = machine.run(); !ran) return ran;
    for (const node& n : g.nodes) {
      for (const int output : n.outputs) write_tensor(g, output, machine.value(output));
    }
    return {};
  });
}

status simulate(const graph& g, const std::string& compiled_path) {
  const result<driver::model_file> compiled = driver::read_compiled_model(compiled_path, &g);
  if (!compiled) return compiled.error();
  npu::sim::simulator machine{compiled->model};
  return for_each_inference(g, [&](const vector<byte_vector>& inputs) -> status {
    if (status ran = machine.run(inputs); !ran) return ran;
    if (!machine.findings().empty()) return fail(machine.findings().front());
    for (int position = 0; position < g.outputs.count(); ++position) {
      write_tensor(g, g.outputs[position], machine.output(position));
    }
    return {};
  });
}

}  // namespace

int main(int argc, char** argv) {
  std::ios::sync_with_stdio(false);
  if (argc != 2 && argc != 3) {
    std::cerr << "usage: dump_tensors MODEL [COMPILED] < INPUTS > TENSORS\n";
    return 2;
  }
  const result<driver::model_file> source = driver::read_model(argv[1]);
  status outcome = source.error();
  if (source)
    outcome = argc == 2 ? interpret(source->model) : simulate(source->model.main(), argv[2]);
  std::cerr << outcome.why.view();
  return outcome ? 0 : 1;
}
