#include <filesystem>
#include <string>

#include "carina/graph/builder.hpp"
#include "support/workplace.hpp"

namespace carina {
namespace {

namespace fs = std::filesystem;

using test::bundled;
using test::contents_of;
using test::ending;
using test::workplace;

std::int64_t number_after(const std::string& output, const std::string& phrase) {
  const std::size_t at = output.find(phrase);
  REQUIRE_MESSAGE(at != std::string::npos, output);
  return std::stoll(output.substr(at + phrase.size()));
}

TEST_CASE_FIXTURE(workplace, "the defaults are Vela's, and the output verifies") {
  const ending compiled = carina("net.tflite");
  REQUIRE_MESSAGE(compiled.status == 0, compiled.error);
  CHECK_CONTAINS(compiled.out,
                 "ethos-u55-256, Ethos_U55_High_End_Embedded, Shared_Sram, Performance");
  CHECK_CONTAINS(compiled.out, "CPU operators = 0");
  CHECK_CONTAINS(compiled.out, "Total SRAM used  ");
  CHECK_EQ(carina("verify net.tflite output/net_vela.tflite").status, 0);

  const std::string inspected = carina("inspect output/net_vela.tflite").out;
  CHECK_EQ(number_after(compiled.out, "(arena "), number_after(inspected, "Arena"));
  CHECK_EQ(number_after(compiled.out, "(constants "), number_after(inspected, "Constants"));
}

TEST_CASE_FIXTURE(workplace,
                  "profile finds the accelerator in the file, and the compiler's cycles") {
  const ending compiled = carina("net.tflite --accelerator-config ethos-u65-512");
  const std::int64_t cycles = number_after(compiled.out, "NPU cycles, modelled");
  const std::string json = carina("profile output/net_vela.tflite --json").out;
  CHECK_CONTAINS(json, R"("accelerator": "ethos-u65-512")");
  CHECK_EQ(number_after(json, R"("cycles":)"), cycles);
  CHECK_EQ(number_after(carina("profile output/net_vela.tflite").out, "\nCycles"), cycles);
}

TEST_CASE_FIXTURE(workplace, "bad input is refused by name and cause, and earlier output is kept") {
  REQUIRE_EQ(carina("net.tflite").status, 0);
  const std::string good = contents_of(path("output/net_vela.tflite"));
  const std::string whole = contents_of(bundled);
  builder floats;
  floats.output(
      floats.apply<op::relu>({floats.input({.type = element_type::float32, .shape = {4}})}));
  save_model("floats", floats);

  const std::pair<std::string, std::string> cases[] = {
      {"", "empty"},
      {whole.substr(0, whole.size() / 2), "truncated"},
      {"<html>Not found</html>", "not a TFLite model"},
      {"version https://git-lfs.github.com/spec/v1\n", "Git LFS"},
      {contents_of(path("floats")), "floating point"},
      {good, "already compiled"},
  };
  for (const auto& [contents, cause] : cases) {
    save("net.tflite", contents);
    const ending refused = carina("net.tflite");
    CHECK_EQ(refused.status, 1);
    CHECK_CONTAINS(refused.error, "net.tflite: ");
    CHECK_CONTAINS(refused.error, cause);
    CHECK(contents_of(path("output/net_vela.tflite")) == good);
    CHECK_EQ(std::distance(fs::directory_iterator{path("output")}, {}), 2);
  }
}

TEST_CASE_FIXTURE(workplace, "paths that cannot be used are reported") {
  CHECK_CONTAINS(carina("absent.tflite").error, "absent.tflite: cannot read it");
  CHECK_CONTAINS(carina(".").error, "Is a directory");
  CHECK_CONTAINS(carina("net.tflite --output-dir net.tflite").error, "cannot create the folder");
  CHECK_FALSE(fs::exists(path("output")));
  fs::create_directories(path("output/net_vela.tflite"));
  CHECK_CONTAINS(carina("net.tflite").error, "net_vela.tflite: cannot write it");
  CHECK_EQ(std::distance(fs::directory_iterator{path("output")}, {}), 1);
}

TEST_CASE_FIXTURE(workplace, "mistakes on the command line exit with 2") {
  for (const char* arguments :
       {"", "net.tflite --optimise Speed", "net.tflite --arena-cache-size 64K",
        "net.tflite --arena-cache-size=-1", "net.tflite net.tflite", "verify net.tflite"}) {
    CAPTURE(arguments);
    CHECK_EQ(carina(arguments).status, 2);
  }
}

TEST_CASE_FIXTURE(workplace, "the SRAM limit is hard, and the flag overrides the file") {
  save("tight.ini",
       std::string_view{
           "[Memory_Mode.Tight]\ninherit=Memory_Mode.Shared_Sram\narena_cache_size=100\n"});
  const std::string tight =
      "--config Arm/vela.ini --config tight.ini net.tflite --memory-mode Tight "
      "--system-config=Ethos_U55_Deep_Embedded";
  const ending refused = carina(tight);
  CHECK_EQ(refused.status, 1);
  CHECK_CONTAINS(refused.error, "only 100 are available; live at the peak:\n");
  CHECK_FALSE(fs::exists(path("output")));

  const std::int64_t least = number_after(carina("net.tflite --optimise size").out, "(arena ");
  CHECK_LE(
      number_after(carina(tight + " --arena-cache-size 0" + std::to_string(least)).out, "(arena "),
      least);
}

TEST_CASE_FIXTURE(workplace, "a point of the sweep is what compiling to its SRAM gives") {
  const std::string curve = carina("sweep net.tflite --json").out;
  const std::int64_t sram = number_after(curve, "\"sram_bytes\":");
  const std::string summary = carina("net.tflite --arena-cache-size " + std::to_string(sram)).out;
  CHECK_EQ(number_after(summary, "(arena "), sram);
  CHECK_EQ(number_after(summary, "modelled"), number_after(curve, "\"cycles\":"));
  CHECK_CONTAINS(carina("sweep net.tflite").out, std::to_string(sram));
}

TEST_CASE_FIXTURE(workplace, "operators left on the CPU are listed, and their names stay text") {
  builder b;
  const int x = b.input({.shape = {1, 8}, .quantisation = per_tensor(0.5F)});
  const int y = b.add_node({.inputs = {x}, .foreign_name = "Mine\x1b[2J"}, 1,
                           {.shape = b[x].shape, .name = "y\nCPU operators = 0"})[0];
  b.output(b.apply<op::add>({x, y}));
  save_model("mixed.tflite", b);
  const ending compiled = carina("mixed.tflite");
  CHECK_EQ(compiled.status, 0);
  CHECK_CONTAINS(compiled.out, "\nCPU operators = 1");
  CHECK_CONTAINS(compiled.out, "Mine\\x1b[2J 'y\\x0aCPU operators = 0': ");
}

}  // namespace
}  // namespace carina
