#include <doctest/doctest.h>

#include <string>
#include <vector>

#include "engine/formats.hpp"
#include "reference/recorded_cases.hpp"
#include "support/files.hpp"
#include "support/sketch.hpp"

// The interpreter's own test holds it to the TOSA reference model on these files.
namespace {

using namespace carina;

constexpr int first_u85 = row_of<ethos_u85_128>(accelerators);

std::vector<test::recorded_case> recorded_cases() {
  static const std::vector<char> recording =
      test::load_file(test::source_path("tests/reference/recorded_tosa.bin"));
  return test::parse_cases(recording);
}

TEST_CASE("TOSA files are exact on a U55 or U65, and on a U85") {
  constexpr int products = accelerator_table.size();
  int turn = 0;
  for (const test::recorded_case& recorded : recorded_cases()) {
    CAPTURE(recorded.name);
    const bool needs_u85 = recorded.refusal.find("U85") != std::string::npos;
    if (!recorded.refusal.empty() && !needs_u85) continue;
    const result<model> source = engine::read(recorded.file);
    REQUIRE_OK(source);
    const int goal = ++turn % 7 % 2 * products;
    if (!needs_u85) CHECK_EQ(test::wholly_exact(*source, goal + turn % first_u85), "");
    CHECK_EQ(test::wholly_exact(*source, goal + first_u85 + turn % (products - first_u85)), "");
  }
  CHECK_GT(turn, 100);
}

TEST_CASE("an operator that a converter spells out becomes one layer again") {
  int fused = 0;
  for (const test::recorded_case& recorded : recorded_cases()) {
    if (!recorded.name.starts_with("fused_")) continue;
    CAPTURE(recorded.name);
    const result<compiled_model> compiled =
        engine::compile(*engine::read(recorded.file), {.accelerator = accelerator_table[0]});
    REQUIRE_OK(compiled);
    CHECK_EQ(compiled->layers.size(), 1);
    ++fused;
  }
  CHECK_GT(fused, 10);
}

TEST_CASE("the bundled model costs the same from TOSA as from TFLite") {
  const auto cost_from = [](const char* path) {
    const std::vector<char> file = test::load_file(test::source_path(path));
    const result<compiled_model> compiled =
        engine::compile(*engine::read(file), {.accelerator = accelerator_table[0]});
    REQUIRE_OK(compiled);
    return std::vector{compiled->arena_bytes, compiled->cycles, compiled->constant_bytes};
  };
  CHECK(cost_from("examples/shapes/shapes.tosa") == cost_from("examples/shapes/shapes.tflite"));
}

TEST_CASE("what the NPU cannot run is refused by name, as TOSA has no CPU fallback") {
  int refused = 0;
  for (const test::recorded_case& recorded : recorded_cases()) {
    if (recorded.refusal.empty()) continue;
    CAPTURE(recorded.name);
    const result<model> source = engine::read(recorded.file);
    const npu::target u55{.accelerator = accelerator_table[0]};
    CHECK_CONTAINS(source ? test::why(engine::compile(*source, u55)) : test::why(source),
                   recorded.refusal);
    ++refused;
  }
  CHECK_GT(refused, 4);
}

}  // namespace
