// Runs a model on the reference interpreter for compare.py.
//
//     dump_tensors MODEL < INPUTS > TENSORS
//
// INPUTS holds the model's inputs end to end, for any number of inferences. After each, every
// tensor that a node wrote goes to TENSORS as its index and size (32 bits each) and its bytes,
// followed by an index of -1.

#include <cstdint>
#include <fstream>
#include <iostream>
#include <iterator>
#include <string>

#include "carina/formats/model_reader.hpp"
#include "carina/reference/interpreter.hpp"

namespace {

using namespace carina;

std::string contents_of(std::istream& stream) {
  return {std::istreambuf_iterator<char>{stream}, {}};
}

void write_record(int index, bytes value) {
  byte_vector record;
  append_integer<std::int32_t>(record, index);
  append_integer(record, static_cast<std::int32_t>(value.size()));
  record.append(value);
  std::cout.write(record.data(), record.size());
}

status dump(bytes file, bytes inputs) {
  const result<model> loaded = read_model(file);
  if (!loaded) return loaded.error();
  const graph& g = loaded->main();
  reference::interpreter machine{*loaded};
  for (std::size_t left = 0; left != inputs.size() && !inputs.empty();) {
    left = inputs.size();
    for (const int input : g.inputs) {
      const auto size = std::min<std::size_t>(g.tensors[input].size_bytes(), inputs.size());
      if (status taken = machine.set(input, inputs.first(size)); !taken) return taken;
      inputs = inputs.subspan(size);
    }
    if (status ran = machine.run(); !ran) return ran;
    for (const node& n : g.nodes) {
      for (const int output : n.outputs) write_record(output, machine.value(output));
    }
    write_record(none, {});
  }
  return {};
}

}  // namespace

int main(int argc, char** argv) {
  std::ios::sync_with_stdio(false);
  std::ifstream file{argc == 2 ? argv[1] : "", std::ios::binary};
  if (!file) {
    std::cerr << "usage: dump_tensors MODEL < INPUTS > TENSORS\n";
    return 2;
  }
  const status outcome = dump(contents_of(file), contents_of(std::cin));
  std::cerr << outcome.why.view();
  return outcome ? 0 : 1;
}
