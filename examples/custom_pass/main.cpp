// Adds a pass of one's own to the pipeline, for a model from the builder and a board of one's own.
#include <algorithm>

#include "carina/carina.hpp"

namespace {

using namespace carina;

constexpr result<model> make_network() {
  builder b;
  const int x = b.input({.shape = {1, 2, 2, 4}, .quantisation = per_tensor(0.5F)});
  const int peaks = b.apply<op::max_pool_2d>({x}, {.window = {2, 2}});
  b.output(b.apply<op::softmax>({b.reshape(peaks, {1, 4})}, {}, {per_tensor(1.0F / 256, -128)}));
  return b.finish();
}

/// An application that only wants the best class can do without the last softmax.
struct drop_last_softmax {
  using needs = properties<>;
  using provides = properties<>;
  using invalidates = properties<no_dead_nodes>;

  static constexpr status run(graph& g) {
    if (!g.nodes.back().is<op::softmax>()) return fail("the model does not end in a softmax");
    g.outputs = {g.nodes.back().inputs[0]};
    return {};
  }
};

struct my_board : boards::renesas_ra8p1 {
  using constants = area::sram;  // Also arena, cache, tables and buffering.
  static constexpr std::int64_t sram_bytes = 256 * boards::kib;
};

constexpr auto passes = pipeline{} | drop_last_softmax{} | standard_pipeline;
constexpr auto program = compile<my_board, make_network, settings{.sram_bytes = 1024}>(passes);
static_assert(program.outputs[0].scale == 0.5F);

arena<program> memory;

}  // namespace

int main() {
  runner<program> network{memory};
  std::ranges::fill(network.input(), 1);
  network.input()[6] = 40;
  return network.invoke() == run_status::done && network.output()[2] == 40 ? 0 : 1;
}
