// Compiles a .tflite file inside the C++ compiler, and runs it.
#include <algorithm>
#include <cstdio>

#include "../shapes/picture.hpp"
#include "carina/carina.hpp"
#include "shapes_tflite.hpp"  // From carina_add_model.

namespace {

constexpr auto program = carina::compile<carina::boards::corstone_300, shapes_tflite>();
static_assert(program.sram_bytes <= 16 * 1024);
static_assert(program.inputs[0].shape == carina::shape{1, 24, 24, 1});
static_assert(program.outputs[0].type == carina::element_type::int8);

carina::arena<program> memory;

}  // namespace

int main() {
  carina::runner<program> network{memory};
  picture::draw_cross(network.input());
  if (network.invoke() != carina::run_status::done) return 1;

  float chances[4];
  network.read_output(chances);
  std::printf("a cross, with a probability of %.2f\n", chances[3]);
  return std::ranges::equal(network.output(), picture::cross_scores) ? 0 : 1;
}
