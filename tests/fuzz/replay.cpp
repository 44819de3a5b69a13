// Runs the fuzzers' targets without libFuzzer. A target aborts if a promise is broken.
#include <filesystem>

#include "fuzz/seeds.hpp"
#include "fuzz/targets.hpp"
#include "random/draft.hpp"
#include "support/files.hpp"

namespace carina::fuzz {
namespace {

TEST_CASE("each target accepts its seeds, and survives damage to them") {
  test::dice d{1};
  for (const target& each : targets()) {
    CAPTURE(each.name);
    for (byte_vector& input : each.seeds(16)) {
      CHECK(each.run(input));
      for (int turn = 0; turn < 4; ++turn) {
        input[d.between(0, input.size() - 1)] = static_cast<char>(d.between(0, 255));
        each.run(input);
      }
    }
  }
}

TEST_CASE("models that are edited into nonsense compile exactly or not at all") {
  const auto seeds = std::ranges::find(targets(), "models", &target::name)->seeds;
  int accepted = 0;
  for (std::uint64_t seed = 0; const byte_vector& file : seeds(100)) {
    CAPTURE(seed);
    accepted += models(edited(file, seed++)) ? 1 : 0;
  }
  CHECK_GT(accepted, 90);
}

TEST_CASE("what the fuzzers once found stays fixed") {
  int replayed = 0;
  for (const target& each : targets()) {
    const std::string folder = test::source_path("tests/fuzz/findings/" + std::string{each.name});
    if (!std::filesystem::exists(folder)) continue;
    for (const std::string& path : test::files_in(folder, ".bin")) {
      CAPTURE(path);
      each.run(test::load_file(path));
      ++replayed;
    }
  }
  CHECK_GT(replayed, 0);
}

}  // namespace
}  // namespace carina::fuzz
