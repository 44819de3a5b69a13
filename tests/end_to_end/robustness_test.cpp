// The promises of docs/robustness.md, through the real program.
#include <sys/stat.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "driver/io.hpp"
#include "support/workplace.hpp"

namespace carina::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

#ifdef CARINA_SANITIZED
constexpr bool sanitized = true;  // Which reserves more address space than any cap allows.
#else
constexpr bool sanitized = false;
#endif

const std::string capped = sanitized ? "\"$CARINA\" " : "ulimit -v 2000000 && \"$CARINA\" ";
const bool has_gpu_commands = fs::exists(binary_path("carina-gpu"));

using snapshot = std::map<std::string, std::string>;

snapshot files_under(const std::string& folder) {
  snapshot found;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator{folder}) {
    const std::string name = entry.path().lexically_relative(folder);
    found[name] = entry.is_regular_file() ? contents_of(entry.path()) : "";
  }
  return found;
}

/// Tensor 0 goes through a convolution by tensor 1 to tensor 2, and is added to that for tensor 3.
model two_layers(const shape& size = {1, 4, 4, 2}) {
  builder b;
  const int x = b.input({.shape = size, .quantisation = per_tensor(0.5F)});
  const int filter =
      b.constant({.shape = {2, 1, 1, 2}, .quantisation = per_tensor(0.25F)}, {1, 2, 3, 4});
  b.output(b.apply<op::add>({x, b.apply<op::conv_2d>({x, filter})}));
  return *b.finish();
}

struct spoilt_model {
  std::string cause;
  std::function<void(model&, graph&)> spoil;
};

void check_refusal(const workplace& w, const std::string& command, const std::string& cause) {
  CAPTURE(command);
  const ending refused = w.shell(capped + command);
  CHECK_EQ(refused.status, 1);
  CHECK_CONTAINS(refused.error, "bad.tflite");
  CHECK_CONTAINS(refused.error, cause);
  CHECK_FALSE(fs::exists(w.path("output")));
}

void save_spoilt(const workplace& w, const spoilt_model& how) {
  model m = two_layers();
  m.graphs.reserve(max_subgraphs + 1);
  how.spoil(m, m.main());
  w.save_model("bad.tflite", m);
}

TEST_CASE_FIXTURE(workplace, "nonsense in a well-formed file is refused by every command") {
  const auto scale = [](int index, float value) {
    return [=](model&, graph& g) { g.tensors[index].quantisation.scales[0] = value; };
  };
  const spoilt_model cases[] = {
      {"names tensor 99", [](model&, graph& g) { g.nodes[1].inputs[1] = 99; }},
      {"names tensor -7", [](model&, graph& g) { g.outputs[0] = -7; }},
      {"which is a constant", [](model&, graph& g) { g.inputs.push_back(1); }},
      {"no earlier operator writes", [](model&, graph& g) { g.nodes[0].inputs[0] = 3; }},
      {"which it or an earlier operator needs",
       [](model&, graph& g) {
         g.nodes[0] = {.inputs = {3}, .outputs = {2}, .foreign_name = "Mine"};
       }},
      {"already has a value", [](model&, graph& g) { g.nodes[1].outputs[0] = 2; }},
      {"does not fit its input", [](model&, graph& g) { g.tensors[0].shape[1] = 0; }},
      {"negative dimension", [](model&, graph& g) { g.tensors[0].shape[1] = -4; }},
      {"beyond the limit", [](model&, graph& g) { g.tensors[0].shape[1] = INT32_MAX; }},
      {"but its inputs give", [](model&, graph& g) { g.tensors[2].shape[1] = 3; }},
      {"has 3 bytes of data", [](model&, graph& g) { g.tensors[1].data = {"abc", 3}; }},
      {"stride 0x1", [](model&, graph& g) { g.nodes[0].attributes.stride.h = 0; }},
      {"zero point 128", [](model&, graph& g) { g.tensors[2].quantisation.zero_points = {128}; }},
      {"scale of zero", scale(2, 0)},
      {"negative or non-finite scale", scale(1, -1)},
      {"negative or non-finite scale", scale(0, NAN)},
      {"negative or non-finite scale", scale(3, INFINITY)},
  };
  std::vector<std::string> commands{
      "bad.tflite",         "verify bad.tflite net.tflite", "verify net.tflite bad.tflite",
      "inspect bad.tflite", "profile bad.tflite",           "sweep bad.tflite",
      "report bad.tflite",  "bad.tflite --report"};
  if (has_gpu_commands) {
    commands.insert(commands.end(),
                    {"run bad.tflite --time --backend reference", "tune bad.tflite"});
  }
  for (const spoilt_model& each : cases) {
    save_spoilt(*this, each);
    for (const std::string& command : commands) check_refusal(*this, command, each.cause);
  }
}

TEST_CASE_FIXTURE(workplace, "a model past a limit is refused") {
  const std::string megabyte(1 << 20, 0);
  const spoilt_model cases[] = {
      {"1001 subgraphs", [](model& m, graph&) { m.graphs.resize(max_subgraphs + 1); }},
      {"100001 operators", [](model&, graph& g) { g.nodes.resize(max_operators + 1, g.nodes[1]); }},
      {"500001 tensors", [](model&, graph& g) { g.tensors.resize(max_tensors + 1); }},
      {"16385 inputs and outputs",
       [](model&, graph& g) {
         g.nodes[1] = {kind_of<op::concatenation>, vector<int>(max_operands, 2), {3}};
       }},
      {"bytes of constants, counting each use",
       [&](model&, graph& g) {
         const int shared = g.add({.shape = {1 << 20}, .data = megabyte});
         g.nodes[1] = {.inputs = vector<int>(4097, shared), .outputs = {3}, .foreign_name = "Mine"};
       }},
  };
  for (const spoilt_model& each : cases) {
    // Writing half a million tensors takes long with the sanitizers, and shows them nothing new.
    if (sanitized && each.cause.ends_with("tensors")) continue;
    save_spoilt(*this, each);
    check_refusal(*this, "bad.tflite", each.cause);
  }
  fs::resize_file(path("bad.tflite"), (std::uintmax_t{512} << 20) + 1);
  check_refusal(*this, "bad.tflite", "the limit is 536870912");
}

TEST_CASE_FIXTURE(workplace, "a small file that asks for years of work is not run") {
  builder b;
  const int x = b.input({.shape = {1, 16000, 16000, 1}, .quantisation = per_tensor(0.5F)});
  b.output(b.apply<op::max_pool_2d>({x}, {.padding = padding::same, .window = {9000, 9000}}));
  save_model("bad.tflite", b);
  REQUIRE_EQ(shell(capped + "bad.tflite --output-dir compiled").status, 0);
  check_refusal(*this, "verify bad.tflite compiled/bad_vela.tflite", "steps of arithmetic");
  if (has_gpu_commands)
    check_refusal(*this, "run bad.tflite --time --backend reference", "steps of arithmetic");
}

TEST_CASE_FIXTURE(workplace, "a small file that asks for too many NPU operations is not compiled") {
  builder b;
  int x = b.input({.shape = {30000, 4, 4, 1}, .quantisation = per_tensor(0.5F)});
  for (int layer = 0; layer < 100; ++layer) {
    x = b.apply<op::max_pool_2d>({x}, {.padding = padding::same, .window = {3, 3}});
  }
  b.output(x);
  save_model("bad.tflite", b);
  check_refusal(*this, "bad.tflite", "250000 NPU operations");
}

TEST_CASE_FIXTURE(workplace, "an operator whose working data would be vast stays on the CPU") {
  builder b;
  const quantisation q = per_tensor(0.5F);
  const int rows = b.input({.shape = {1 << 14, 1 << 10, 32}, .quantisation = q});
  b.output(b.apply<op::softmax>({rows}, {}, {per_tensor(1.0F / 256, -128)}));
  b.output(b.apply<op::batch_matmul>({b.input({.shape = {1, 2}, .quantisation = q}),
                                      b.input({.shape = {2, 1 << 27}, .quantisation = q})}));
  save_model("vast.tflite", b);
  const ending compiled = shell(capped + "vast.tflite");
  CHECK_CONTAINS(compiled.out, "it needs a temporary of 2147483648 bytes");
  CHECK_CONTAINS(compiled.out, "its output has 134217728 columns");
}

TEST_CASE_FIXTURE(workplace, "running out of memory is an error" * doctest::skip(sanitized)) {
  save_model("bad.tflite", two_layers({1, 8192, 8192, 2}));
  REQUIRE_EQ(carina("bad.tflite").status, 0);
  const ending refused =
      shell("ulimit -v 100000 && \"$CARINA\" verify bad.tflite output/bad_vela.tflite");
  CHECK_EQ(refused.status, 1);
  CHECK_CONTAINS(refused.error, ".tflite: out of memory");
}

TEST_CASE_FIXTURE(workplace, "a full disk leaves every earlier file whole, and nothing else") {
  for (const char* format : {"tflite", "raw", "header", "c", "tflite-micro"}) {
    CAPTURE(format);
    const std::string compile = R"("$CARINA" net.tflite --output-format )"s + format;
    REQUIRE_EQ(shell(compile).status, 0);
    const snapshot before = files_under(path("output"));
    // Room for the small files, but not for the model.
    for (const char* flag : {" --optimise Size", " --output-dir output/new/deeper"}) {
      const ending refused = shell("ulimit -f 8 && " + compile + flag);
      CHECK_EQ(refused.status, 1);
      CHECK_CONTAINS(refused.error, "cannot write it: File too large");
      CHECK(files_under(path("output")) == before);
    }
  }
  const ending unprinted = carina("inspect output/net_vela.tflite >/dev/full");
  CHECK_EQ(unprinted.status, 1);
  CHECK_CONTAINS(unprinted.error, "standard output: No space left");
}

TEST_CASE_FIXTURE(workplace, "if one file cannot be replaced, none is") {
  REQUIRE_EQ(carina("net.tflite").status, 0);
  const std::string last = path("output/net_per-layer.csv");
  SUBCASE("a folder") { fs::create_directory(last); }
  SUBCASE("a pipe") { REQUIRE_EQ(mkfifo(last.c_str(), 0600), 0); }
  const snapshot before = files_under(path("output"));
  CHECK_CONTAINS(carina("net.tflite --optimise Size --verbose-performance").error,
                 "net_per-layer.csv: cannot write it");
  CHECK(files_under(path("output")) == before);
}

TEST_CASE_FIXTURE(workplace,
                  "the outputs of a run are replaced together" * doctest::skip(!has_gpu_commands)) {
  builder b;
  const int x = b.integers({1, 2});
  b.output(b.apply<op::add>({x, x}));
  b.output(b.apply<op::mul>({x, x}));
  save_model("pair.tflite", b);
  fs::create_directories(path("output/output_1.npy"));
  CHECK_CONTAINS(carina("run pair.tflite --backend reference").error, "output_1.npy: cannot write");
  CHECK_FALSE(fs::exists(path("output/output_0.npy")));
}

std::vector<driver::output_file> three_files_of(char filler) {
  const byte_vector contents(1 << 16, filler);
  return {{"a", contents}, {"b", contents}, {"c", contents}};
}

TEST_CASE_FIXTURE(scratch_folder, "an unwritable folder keeps its files") {
  REQUIRE_OK(driver::write_files(path(), three_files_of('1')));
  const snapshot before = files_under(path());
  fs::permissions(path(), fs::perms{0555});
  constexpr uid_t nobody = 65534;
  const uid_t user = geteuid();
  REQUIRE_EQ(seteuid(user == 0 ? nobody : user), 0);  // Permissions do not bind root.
  const status refused = driver::write_files(path(), three_files_of('2'));
  REQUIRE_EQ(seteuid(user), 0);
  fs::permissions(path(), fs::perms::owner_all);
  CHECK_CONTAINS(why(refused), "/a: cannot write it: Permission denied");
  CHECK(files_under(path()) == before);
}

TEST_CASE_FIXTURE(scratch_folder, "an interrupt at any moment leaves one whole set of files") {
  const std::vector<driver::output_file> versions[] = {three_files_of('1'), three_files_of('2')};
  for (int round = 0; round < 30; ++round) {
    const int interrupt = std::array{SIGINT, SIGTERM, SIGHUP}[round % 3];
    save("a", "not yet"s);
    const pid_t writer = fork();
    REQUIRE_GE(writer, 0);
    if (writer == 0) {
      std::signal(interrupt, SIG_DFL);
      for (int turn = 0; driver::write_files(path(), versions[turn]);) turn = 1 - turn;
      _exit(1);
    }
    int ending = 0;
    while (fs::file_size(path("a")) < 100 && waitpid(writer, &ending, WNOHANG) == 0) usleep(100);
    usleep(50 * round);
    REQUIRE_EQ(ending, 0);
    kill(writer, interrupt);
    waitpid(writer, &ending, 0);
    CHECK((WIFSIGNALED(ending) && WTERMSIG(ending) == interrupt));
    const std::string a = contents_of(path("a"));
    CHECK(files_under(path()) == snapshot{{"a", a}, {"b", a}, {"c", a}});
  }
}

TEST_CASE_FIXTURE(workplace, "a link to an output stays a link") {
  save("elsewhere", "earlier"s);
  fs::create_symlink("elsewhere", path("link"));
  REQUIRE_OK(driver::write_file(path("link"), "later"s));
  CHECK(fs::is_symlink(path("link")));
  CHECK_EQ(contents_of(path("elsewhere")), "later");
}

TEST_CASE("characters that steer a terminal are escaped, and other languages are not") {
  CHECK_EQ(driver::printable("a\0\n\x1b\x7f"s), R"(a\x00\x0a\x1b\x7f)");
  CHECK_EQ(driver::printable("\xc2\x9b[2J"), R"(\xc2\x9b[2J)");
  CHECK_EQ(driver::printable("\xe2\x80"s + "\xae!"), R"(\xe2\x80\xae!)");
  CHECK_EQ(driver::printable("größe…层"), "größe…层");
}

TEST_CASE_FIXTURE(workplace, "hostile names stay text in everything that is written or printed") {
  const std::string hostile = "=cmd|'x',\"*/\\\n#error INJECTED\r\x1b[2J\xc2\x9b%s%n$(id);\xff";
  model m = two_layers();
  for (tensor& t : m.main().tensors) t.name = hostile;
  std::string stem = hostile;
  std::erase(stem, '/');
  fs::create_directory(path("in"));
  save_model("in/" + stem + ".tflite", m);
  m.main().nodes[1] = {.inputs = {2}, .outputs = {3}, .foreign_name = hostile};
  save_model("mixed.tflite", m);

  std::string printed;
  for (const char* command :
       {"in/* --verbose-all", "in/* --output-format c", "in/* --output-format tflite-micro",
        "mixed.tflite --output-format header --output-dir header", "mixed.tflite --verbose-all",
        "inspect output/mixed_vela.tflite", "profile output/=*.tflite", "sweep in/*",
        "report output/=*.tflite", "verify mixed.tflite output/mixed_vela.tflite",
        "in/* --json | tee compile.json", "mixed.tflite --json | tee mixed.json",
        "sweep in/* --json | tee sweep.json"}) {
    const ending done = carina(command);
    REQUIRE_MESSAGE(done.status == 0, done.error);
    printed += done.out + done.error;
  }
  for (const char* command :
       {"in/* --arena-cache-size 1", "mixed.tflite --npu-only", "inspect in/*",
        "mixed.tflite --output-format tflite-micro", "run mixed.tflite"}) {
    printed += carina(command).error;
  }
  CHECK_CONTAINS(printed, R"(\x0a#error INJECTED\x0d\x1b[2J)");
  for (const char* live : {"\n#error", "\r", "\x1b", "\xc2\x9b"}) {
    CHECK_EQ(printed.find(live), std::string::npos);
  }

  // Sources keep names out of their text altogether, but for the letters of the file's.
  CHECK_EQ(
      shell("grep -r -e '#error' -e '%s' header output --include '*.[ch]' --include '*.[ch][cp]*'")
          .status,
      1);
  save("check.py", R"(import csv, glob, json
for name in glob.glob('*.json'): json.load(open(name, encoding='utf-8'))
rows = [list(csv.reader(open(name, encoding='utf-8'))) for name in glob.glob('output/*.csv')]
assert all(len(row) == len(table[0]) for table in rows for row in table)
named = [cell for table in rows for row in table for cell in row if 'INJECTED' in cell]
assert len(named) > 3 and all(cell.startswith("'=cmd|'x',\"*") for cell in named), named
)"s);
  const ending parsed = shell("python3 check.py");
  CHECK_MESSAGE(parsed.status == 0, parsed.error);
}

TEST_CASE_FIXTURE(workplace, "output is the same from run to run, on one core or all") {
  const char* const other = std::getenv("CARINA_OTHER_DRIVER");  // Built by another compiler.
  const std::string programs[] = {"\"$CARINA\"",
                                  R"(MALLOC_PERTURB_=85 taskset -c "$core" "$CARINA")",
                                  other != nullptr ? "\"$CARINA_OTHER_DRIVER\"" : "\"$CARINA\""};
  std::vector<snapshot> results;
  for (const std::string& program : programs) {
    const ending done = shell(R"(set -e; rm -rf all; mkdir all; cd all
core=$(taskset -cp $$ | grep -o '[0-9]*$')
run() { )" + program + R"( "$@"; }
for npu in u55-64 u65-512 u85-256; do
  for flag in --verbose-performance --optimise=Size --output-format=raw --output-format=c; do
    run ../net.tflite --accelerator-config ethos-$npu $flag --output-dir=$npu$flag --json
  done
done >printed
run ../net.tflite --report --enable-debug-db >>printed
run sweep ../net.tflite --json >>printed)");
    REQUIRE_MESSAGE(done.status == 0, done.error);
    results.push_back(files_under(path("all")));
    CHECK(results.back() == results.front());
  }
}

}  // namespace
}  // namespace carina::test
