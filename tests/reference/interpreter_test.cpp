#include "carina/reference/interpreter.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "carina/firmware/edges.hpp"
#include "carina/formats/tflite_reader.hpp"
#include "carina/formats/tosa_reader.hpp"
#include "carina/graph/builder.hpp"
#include "reference/recorded_cases.hpp"
#include "support/files.hpp"

namespace {

using namespace carina;
using enum element_type;
using numbers = std::vector<std::int64_t>;

const std::vector<test::recorded_case>& recorded_cases() {
  static const std::vector<char> recording =
      test::load_file(test::source_path("tests/reference/recorded_cases.bin"));
  static const std::vector<test::recorded_case> cases = test::parse_cases(recording);
  return cases;
}

/// Integers must be equal. Reals may differ by the rounding of sums taken in another order.
bool matches(const tensor& found, bytes expected) {
  if (found.type != float32 || found.data.size() != expected.size()) {
    return std::ranges::equal(found.data, expected);
  }
  for (std::int64_t i = 0; i < found.shape.elements(); ++i) {
    const float ours = reference::real_at(found, i);
    const float theirs = reference::real_at({.data = expected}, i);
    const bool same = ours == theirs || (std::isnan(ours) && std::isnan(theirs));
    if (!same && !(std::abs(ours - theirs) <= 2e-6F * (1 + std::abs(theirs)))) return false;
  }
  return true;
}

/// The first output of a model for one input, as integers.
numbers run(const builder& b, const numbers& input) {
  const result<model> built = b.finish();
  REQUIRE_OK(built);
  const graph& g = built->main();
  const tensor& form = g.tensors[g.inputs[0]];
  byte_vector stored(form.size_bytes());
  for (std::size_t i = 0; i < input.size(); ++i)
    store_element(stored.data(), form.type, i, input[i]);
  reference::interpreter machine{*built};
  REQUIRE_OK(machine.set_input(0, stored));
  REQUIRE_OK(machine.run());
  const tensor& output = machine.main().tensors[g.outputs[0]];
  numbers values;
  for (int i = 0; i < output.shape.elements(); ++i) values.push_back(output.at(i));
  return values;
}

template <class Op>
numbers apply(element_type type, const quantisation& from, const quantisation& to,
              const numbers& input) {
  builder b;
  const int size = static_cast<int>(input.size());
  b.output(b.apply<Op>({b.input({.type = type, .shape = {size}, .quantisation = from})}, {}, {to}));
  return run(b, input);
}

/// Changes one thing in a graph of one node.
void damage(graph& g, std::mt19937& random) {
  const auto below = [&](std::int64_t limit) { return static_cast<int>(random() % limit); };
  const int odd = std::array{-9, -1, 0, 1, 2, 3, 7, 40, INT32_MAX, INT32_MIN}[below(10)];
  tensor& t = g.tensors[below(g.tensors.size())];
  node& n = g.nodes[0];
  attributes& a = n.attributes;
  switch (below(8)) {
    case 0: t.type = static_cast<element_type>(below(19)); break;
    case 1:
      t.shape = below(2) == 0 ? shape{} : t.shape.extended(std::min(t.shape.rank() + 2, 8));
      break;
    case 2:
      if (t.shape.rank() > 0) t.shape[below(t.shape.rank())] = below(7);
      break;
    case 3:
      t.quantisation = per_tensor(std::array{0.0F, 1e-44F, 1e-9F, 3e38F}[below(4)], below(2));
      break;
    case 4: n.kind = below(operator_table.size()); break;
    case 5: n.inputs[below(n.inputs.size())] = below(g.tensors.size() + 1) - 1; break;
    case 6:
      *std::array{&a.axis,          &a.batch_dims,      &a.block_size, &a.rank,
                  &a.stride.h,      &a.dilation.w,      &a.window.h,   &a.ellipsis_mask,
                  &a.new_axis_mask, &a.shrink_axis_mask}[below(10)] = odd;
      break;
    default:
      if (t.type != int32 || std::ssize(t.data) < 4) break;
      byte_vector changed{t.data};
      store_element(changed.data(), int32, below(changed.size() / 4), odd);
      t.data = g.pool.keep(std::move(changed));
  }
}

/// True if a model of one node passes its check, is not enormous, and runs.
bool runs(const model& m) {
  graph g = m.main();
  if (!reference::settle_shapes(g, g.nodes[0])) return false;
  if (std::ranges::any_of(g.tensors, [](const tensor& t) { return t.size_bytes() > 1 << 16; })) {
    return false;
  }
  reference::interpreter machine{m};
  for (const int input : g.inputs) {
    REQUIRE_OK(machine.set(input, byte_vector(machine.main().tensors[input].size_bytes(), 1)));
  }
  return static_cast<bool>(machine.run());
}

constexpr std::int64_t evaluated_at_compile_time() {
  builder b;
  const int x = b.input({.shape = {1, 1, 2, 1}, .quantisation = per_tensor(0.5F)});
  const int weights =
      b.constant({.shape = {2, 1, 2, 1}, .quantisation = per_tensor(0.5F)}, {1, 1, 1, 0});
  const int y = b.apply<op::conv_2d>({x, weights}, {}, {per_tensor(0.25F)});
  b.output(b.apply<op::softmax>({y}, {}, {per_tensor(1.0F / 256, -128)}));
  reference::interpreter machine{*b.finish()};
  if (!machine.set_input(0, byte_vector{3, 4}) || !machine.run()) return 0;
  return machine.output(0)[0];
}
// The sums are 1.75 and 0.75, and 256 / (1 + 1 / e) is 187.
static_assert(evaluated_at_compile_time() == 187 - 128);

}  // namespace

TEST_CASE("every kernel gives the recorded results of TensorFlow Lite or TFLite Micro") {
  std::set<std::string_view> unrecorded;
  for (const operator_info& info : operator_table) {
    if (info.tflite_code >= 0) unrecorded.insert(info.name);
  }
  for (const test::recorded_case& recorded : recorded_cases()) {
    CAPTURE(recorded.name);
    const result<model> loaded = read_tflite(recorded.file);
    REQUIRE_OK(loaded);
    unrecorded.erase(loaded->main().nodes[0].name());
    reference::interpreter machine{*loaded};
    for (const auto& [index, value] : recorded.steps) {
      if (index == none) {
        REQUIRE_OK(machine.run());
      } else if (loaded->main().inputs.contains(index)) {
        REQUIRE_OK(machine.set(index, value));
      } else {
        CHECK(matches(machine.main().tensors[index], value));
      }
    }
  }
  CHECK(unrecorded ==
        std::set<std::string_view>{"ASSIGN_VARIABLE", "CALL_ONCE", "READ_VARIABLE", "VAR_HANDLE"});
}

TEST_CASE("TOSA files give the recorded results of the TOSA reference model") {
  const std::vector<char> recording =
      test::load_file(test::source_path("tests/reference/recorded_tosa.bin"));
  int compared = 0;
  for (const test::recorded_case& recorded : test::parse_cases(recording)) {
    CAPTURE(recorded.name);
    const result<model> loaded = read_tosa(recorded.file);
    if (!loaded && !recorded.refusal.empty()) continue;
    REQUIRE_OK(loaded);
    const int inputs = loaded->main().inputs.count();
    reference::interpreter machine{*loaded};
    for (const auto& [position, value] : recorded.steps) {
      if (position == none) {
        REQUIRE_OK(machine.run());
      } else if (position < inputs) {
        REQUIRE_OK(machine.set_input(position, value));
      } else {
        CHECK(std::ranges::equal(machine.output(position - inputs), value));
        ++compared;
      }
    }
  }
  CHECK_GT(compared, 300);
}

TEST_CASE("a damaged node is refused or runs, and never crashes") {
  std::mt19937 random{7};
  int refused = 0;
  int accepted = 0;
  for (const test::recorded_case& recorded : recorded_cases()) {
    const model original = *read_tflite(recorded.file);
    for (int attempt = 0; attempt < 30; ++attempt) {
      model m = original;
      for (int change = 0; change <= attempt % 3; ++change) damage(m.main(), random);
      if (validate_structure(m)) ++(runs(m) ? accepted : refused);
    }
  }
  CHECK_GT(refused, 1000);
  CHECK_GT(accepted, 1000);
}

TEST_CASE("a type without a kernel can be told from a malformed node") {
  builder b;
  const int x = b.input({.shape = {2, 3}, .quantisation = per_tensor(1)});
  const int y = b.input({.shape = {2, 3}, .quantisation = per_tensor(1)});
  b.output(b.apply<op::add>({x, y}));
  graph g = b.finish()->main();
  CHECK(reference::check(g, g.nodes[0]));

  g.tensors[y].shape = {2, 4};
  const reference::verdict mismatch = reference::check(g, g.nodes[0]);
  CHECK(mismatch.malformed());
  CHECK_EQ(mismatch.why.view(), "the shapes 2x3 and 2x4 do not broadcast");

  for (tensor& t : g.tensors) t = {.type = complex64, .shape = {2, 3}};
  const reference::verdict complex = reference::check(g, g.nodes[0]);
  CHECK(complex.unsupported);
  CHECK_CONTAINS(complex.why.view(), "no reference kernel for complex64, complex64 to complex64");
}

TEST_CASE("results that no runtime defines are the natural ones") {
  CHECK(apply<op::neg>(int8, per_tensor(1, 10), per_tensor(2, -3), {10, 30, -128}) ==
        numbers{-3, -13, 66});
  CHECK(apply<op::neg>(int16, per_tensor(1), per_tensor(1), {5, -32768}) == numbers{-5, 32767});
  CHECK(apply<op::sqrt>(int8, per_tensor(1), per_tensor(0.5F), {16, 15, 0, -9}) ==
        numbers{8, 7, 0, 0});
  CHECK(apply<op::rsqrt>(int8, per_tensor(1), per_tensor(0.01F), {4, 0, -9}) ==
        numbers{50, 127, 127});
  const numbers gelu =
      apply<op::gelu>(int16, per_tensor(0x1p-12F), per_tensor(0x1p-12F), {4096, -4096, 20480});
  for (const auto& [found, exact] :
       {std::pair{gelu[0], 3446.1}, {gelu[1], -649.9}, {gelu[2], 20480}}) {
    CHECK_LT(std::abs(static_cast<double>(found) - exact), 1.5);  // The table interpolates.
  }

  builder b;
  const int x = b.input({.shape = {4}, .quantisation = per_tensor(1)});
  b.output(b.apply<op::div>({x, b.constant(b[x], {0, 0, 0, 2})}));
  CHECK(run(b, {5, -5, 0, 100}) == numbers{127, -128, 0, 50});
}

TEST_CASE("an index that turns out to be outside its axis is an error") {
  builder b;
  const int index = b.input({.type = int32, .shape = {1}});
  b.output(b.apply<op::gather>({b.integers({7, 8, 9}), index}, {}, {.name = "picked"}));
  CHECK(run(b, {2}) == numbers{9});

  reference::interpreter machine{*b.finish()};
  CHECK_CONTAINS(test::why(machine.run()), "an input has no value");
  CHECK_CONTAINS(test::why(machine.set_input(0, byte_vector{3})), "takes 4 bytes, not 1");
  REQUIRE_OK(machine.set_input(0, byte_vector{3, 0, 0, 0}));
  CHECK_CONTAINS(test::why(machine.run()), "'picked': the index 3 is outside an axis of 3");
}

TEST_CASE("resource variables are set up once, and keep their values") {
  builder setup;
  const attributes total{.shared_name = "total"};
  const auto handle = [&](builder& b) {
    return b.apply<op::var_handle>({}, total, {.shape = shape{}});
  };
  setup.apply_many<op::assign_variable>(0, {handle(setup), setup.integers({100})});

  builder b;
  const int variable = handle(b);
  const int old = b.apply<op::read_variable>({variable}, {}, {.type = int32, .shape = shape{1}});
  const int sum = b.apply<op::add>({old, b.integers({5})});
  b.apply_many<op::assign_variable>(0, {variable, sum});
  b.output(sum);

  model m = *b.finish();
  reference::interpreter without_setup{m};
  REQUIRE_OK(without_setup.run());
  CHECK_EQ(without_setup.main().tensors[sum].at(0), 5);

  m.graphs.push_back(setup.finish()->main());
  m.main().nodes.insert(0, {.kind = kind_of<op::call_once>, .attributes = {.subgraph = 1}});
  reference::interpreter machine{m};
  for (const int expected : {105, 110, 115}) {
    REQUIRE_OK(machine.run());
    CHECK_EQ(machine.main().tensors[sum].at(0), expected);
  }
}

TEST_CASE("firmware starts a resource variable of any type where the interpreter does") {
  for (const element_type type : {int8, uint8, int16}) {
    builder b;
    const int handle = b.apply<op::var_handle>({}, {.shared_name = "state"}, {.shape = shape{}});
    b.output(b.apply<op::read_variable>({handle}, {}, {per_tensor(1, 100), type, shape{2}}));
    model m = *b.finish();
    reference::interpreter machine{m};
    REQUIRE_OK(machine.run());
    const result<firmware::initial_values> first = firmware::trim_edges(m);
    REQUIRE_OK(first);
    CHECK(first->front() == byte_vector(2 * size_of(type), 100));
    CHECK(first->front() == byte_vector{machine.output(0)});
  }
}
