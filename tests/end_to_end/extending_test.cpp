// The operator, board and GPU policy of docs/extending.md. None needs a change to the library.
#include <cstdint>
#include <string_view>

#include "carina/firmware/board.hpp"
#include "carina/gpu/policy/policy.hpp"
#include "carina/reference/evaluate.hpp"
#include "engine/formats.hpp"
#include "extending/sign.hpp"
#include "support/sketch.hpp"

template <>
struct carina::gpu::gemm_policy<carina::gpu::g610, float> {
  static constexpr gemm_variant select(gemm_shape s) {
    if (s.m == 1) return {.name = "one_row", .rows = 1, .depth = 16, .panel = 16};
    return default_gemm<g610>(api::opencl, number::f32, s);
  }
};

namespace carina {
namespace {

using enum element_type;

struct doorbell : board {
  static constexpr std::string_view name = "doorbell";
  using accelerator = ethos_u55_64;
  static constexpr double clock_hz = 200e6;
  static constexpr npu::memory ports[2] = {
      {.area = area_of<area::sram>, .burst_bytes = 32, .read_latency = 16, .write_latency = 16},
      {.area = area_of<area::on_chip_flash>, .clock_scale = 0.25, .read_latency = 40}};
  using constants = area::on_chip_flash;
  static constexpr std::int64_t sram_bytes = 4096;
};

/// Takes the place of a built-in operator, and has an option but no lowering.
struct scaled_instead {
  static constexpr operator_info info{"LEAKY_RELU", 98, 1, 1, family::pointwise};
  static constexpr std::uint8_t tflite_options_type = 75;
  static constexpr void options(attributes& a, auto slots) { slots(a.alpha); }

  static constexpr bool inspect(reference::inspection& c) {
    return c.supports_types(c.in().type == float32) && c.keeps_type() && c.yields(c.in().shape);
  }
  static constexpr void run(reference::execution& e) {
    e.generate(
        [&](std::int64_t i) { return e.n.attributes.alpha * reference::real_at(e.in(), i); });
  }
};

constexpr int add_sign(builder& b, int x) {
  return b.add_node({.inputs = {x}, .definition = &definition_of<op::sign>}).front();
}

constexpr bool gives_signs() {
  builder b;
  b.output(add_sign(b, b.integers({-70000, 0, 1, 9})));
  const graph g = b.finish()->main();
  const result<reference::evaluation> done = reference::evaluate(g, g.nodes[0]);
  const tensor signs{.type = int32, .data = done->outputs[0]};
  return signs.at(0) == -1 && signs.at(1) == 0 && signs.at(2) == 1 && signs.at(3) == 1;
}
static_assert(gives_signs());

byte_vector file_of(const builder& b) {
  const result<model> built = b.finish();
  REQUIRE_OK(built);
  result<byte_vector> written = engine::write(*built);
  REQUIRE_OK(written);
  return *std::move(written);
}

model with_sign(const byte_vector& file) {
  const result<model> source = read_tflite(file, definitions_of<op::sign>);
  REQUIRE_OK(source);
  return *source;
}

TEST_CASE("an added operator is read, lowered and verified on every accelerator") {
  builder b;
  b.output(add_sign(b, b.input({.type = int32, .shape = {2, 5, 7}})));
  const byte_vector file = file_of(b);
  CHECK_CONTAINS(test::wholly_exact(*read_tflite(file), 0), "SIGN is on the CPU");
  for (int variant = 0; variant < accelerator_table.size(); ++variant) {
    CHECK_EQ(test::wholly_exact(with_sign(file), variant), "");
  }
  CHECK_EQ(engine::compile(with_sign(file), {})->layers.front().name, "SIGN");
}

TEST_CASE("its kernel alone makes a table of it, and what it cannot lower stays on the CPU") {
  builder b;
  const int real =
      b.apply<op::dequantize>({b.input({.shape = {4, 16}, .quantisation = per_tensor(0.1F, 3)})});
  const int signs = add_sign(b, real);
  builder quantised = b;
  quantised.output(quantised.apply<op::quantize>({signs}, {}, {per_tensor(0.01F)}));
  const byte_vector table = file_of(quantised);
  CHECK_EQ(test::wholly_exact(with_sign(table), 0), "");

  b.output(signs);
  const byte_vector floats = file_of(b);
  const test::trial outcome{with_sign(floats), 0};
  CHECK_CONTAINS(outcome.on_cpu, "SIGN is on the CPU: a tensor is float32, not int32");
  CHECK_EQ(outcome.faults, "");
}

TEST_CASE("an added operator is validated like any other") {
  builder b;
  const int x = b.input({.type = int32, .shape = {3}});
  b.add_node({.inputs = {x}, .foreign_name = "SIGN"}, 0);
  b.output(x);
  CHECK_CONTAINS(test::why(read_tflite(file_of(b), definitions_of<op::sign>)),
                 "(SIGN) has 0 outputs instead of 1");
}

TEST_CASE("an added operator has its options read, and may replace a built-in one") {
  builder b;
  b.output(b.apply<op::leaky_relu>({b.floats({1}, {8})}, {.alpha = 0.25F}));
  const byte_vector file = file_of(b);
  result<model> source = read_tflite(file, definitions_of<op::sign, scaled_instead>);
  REQUIRE_OK(source);
  graph& g = source->main();
  CHECK_EQ(reference::real_at({.data = reference::evaluate(g, g.nodes[0])->outputs[0]}, 0), 2);

  const result<byte_vector> copy = engine::write(*source);
  REQUIRE_OK(copy);
  CHECK_EQ(read_tflite(*copy)->main().nodes[0].attributes.alpha, 0.25F);
  g.nodes[0].source = none;
  CHECK_CONTAINS(test::why(engine::write(*source)), "can only be copied from a source file");
}

TEST_CASE("an added board sets the target and the limits") {
  const auto build_for = [](int width) {
    builder b;
    const int x = b.input({.shape = {1, 16, width, 8}, .quantisation = per_tensor(1)});
    b.output(b.apply<op::max_pool_2d>({x}, {.stride = {2, 2}, .window = {2, 2}}));
    return engine::build_image(*b.finish(), info_of<doorbell>(), {});
  };
  const result<firmware::build> small = build_for(8);
  REQUIRE_OK(small);
  CHECK(small->image.wiring == firmware::wiring{.product = 55, .macs = 64, .constants_port = 1});
  CHECK_CONTAINS(test::why(build_for(64)), "only 4096 are available");
}

TEST_CASE("an added policy serves its GPU, and no other") {
  const auto chosen_for = [](std::string_view device, int rows) {
    const gpu::policy_set policies = gpu::policies_for({.target = gpu::identify(device)});
    return policies.gemm(gpu::number::f32, {rows, 1000, 1280}).name;
  };
  static_assert(gpu::gemm_for<gpu::g610, float, gpu::gemm_shape{1, 1000, 1280}>.depth == 16);
  CHECK_EQ(chosen_for("Mali-G610 r0p0", 1), "one_row");
  CHECK_EQ(chosen_for("Mali-G610 r0p0", 49), "valhall");
  CHECK_EQ(chosen_for("Mali-G710 r0p0", 1), "valhall");
}

}  // namespace
}  // namespace carina
