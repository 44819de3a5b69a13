#include "carina/npu/lower/lower.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include "carina/graph/builder.hpp"
#include "carina/npu/lower/documentation.hpp"
#include "carina/npu/optimise/regroup.hpp"
#include "carina/npu/optimise/simplify_tables.hpp"
#include "support/files.hpp"

namespace {

using namespace carina;
using npu::operation;

constexpr tensor int8_tensor(const shape& size, float scale = 0.05F) {
  return {.shape = size, .quantisation = per_tensor(scale, 3)};
}

/// A model and its program, which borrows from it.
struct lowered {
  model source;
  npu::program program;

  explicit lowered(const builder& b) {
    result<model> built = b.finish();
    REQUIRE_OK(built);
    source = *built;
    program = npu::lower(source.main(), ethos_u55_128::info);
  }

  int primitives() const {
    REQUIRE(program.cpu_nodes.empty());
    return program.primitives.count();
  }
  std::string reason() const {
    REQUIRE_EQ(program.cpu_nodes.size(), 1);
    CHECK(!program.cpu_nodes[0].remedy.empty());
    return std::string{program.cpu_nodes[0].reason.view()};
  }
};

/// Lowers one operator of each kind, and two that must be refused.
constexpr int nodes_left_on_the_cpu() {
  using enum element_type;
  builder b;
  const int x = b.input(int8_tensor({1, 8, 8, 4}));
  const int y = b.input(int8_tensor({4}, 0.031F));
  const int wide = b.input({.type = int16, .shape = {3, 4}, .quantisation = per_tensor(1e-4F)});
  const int factors = b.constant(int8_tensor({4}, 0.011F), {-20, 9, 50, 120});
  const int places = b.apply<op::arg_min>({x, b.integer(3)});
  b.apply<op::add>({x, y});
  b.apply<op::mul>({places, places});
  b.apply<op::squared_difference>({x, y});
  b.apply<op::div>({x, factors});
  b.apply<op::prelu>({x, factors});
  b.apply<op::select_v2>({b.apply<op::equal>({x, y}), x, x});
  b.apply<op::cast>({places}, {}, {.type = int64});
  b.apply<op::leaky_relu>({wide}, {.alpha = 0.1F}, {per_tensor(2e-4F)});
  b.apply<op::softmax>({x});
  b.apply<op::log_softmax>({y});
  b.apply<op::l2_normalization>({y});
  b.apply<op::reduce_min>({x, b.integer(1)});
  b.apply<op::concatenation>({y, factors});
  b.apply<op::transpose>({x, b.integers({0, 3, 1, 2})});
  b.apply<op::reverse_v2>({x, b.integers({3})});
  b.apply<op::pad>({y, b.integers({1, 2}, {1, 2})});
  b.apply<op::gather>({y, b.integers({3, 0, 1})});
  b.apply<op::gather>({y, places});
  b.apply<op::resize_nearest_neighbor>({x, b.integers({11, 24})});
  b.apply<op::reduce_max>({b.input(int8_tensor({70001})), b.integer(0)});
  b.output(b.apply<op::sqrt>({wide}));
  const result<model> built = b.finish();
  return npu::lower(built->main(), ethos_u55_128::info).cpu_nodes.count();
}
static_assert(nodes_left_on_the_cpu() == 2);

TEST_CASE("docs/operators.md is current") {
  const std::string expected{npu::operator_documentation().view()};
  const std::string fresh = test::binary_path("operators.md");
  std::ofstream{fresh} << expected;
  const std::vector<char> actual = test::load_file(test::source_path("docs/operators.md"));
  const bool current = std::string{actual.begin(), actual.end()} == expected;
  CHECK_MESSAGE(current, "replace it with ", fresh);
}

TEST_CASE("a reshape shares memory, unless the caller sees both tensors") {
  builder b;
  const int x = b.input(int8_tensor({2, 6}));
  const int sum = b.apply<op::add>({x, x});
  const int first = b.reshape(sum, {12});
  const int second = b.reshape(sum, {3, 4});
  const int of_input = b.reshape(x, {12});
  for (const int output : {first, second, of_input}) b.output(output);
  const lowered l{b};
  const vector<int>& buffer_of = l.program.buffer_of;
  CHECK_EQ(buffer_of[first], buffer_of[sum]);
  CHECK_NE(buffer_of[second], buffer_of[sum]);
  CHECK_NE(buffer_of[of_input], buffer_of[x]);
  CHECK_EQ(l.primitives(), 3);
}

TEST_CASE("a refused node leaves nothing behind, and says why with the numbers") {
  builder b;
  const int x = b.input(int8_tensor({1, 40000}));
  const int sum = b.apply<op::add>({x, x});
  SUBCASE("by a constraint") {
    b.output(b.apply<op::l2_normalization>({sum}));
    CHECK_CONTAINS(lowered{b}.reason(), "rows have 40000 elements, and the most is 2048");
  }
  SUBCASE("by the lowering") {
    b.output(b.apply<op::arg_max>({sum, b.integer(1)}));
    CHECK_CONTAINS(lowered{b}.reason(), "axis has 40000 elements");
  }
  SUBCASE("after some primitives") {
    b.output(b.apply<op::reduce_min>({b.input(int8_tensor({70001})), b.integer(0)}));
    CHECK_CONTAINS(lowered{b}.reason(), "1x70001x1, and each side must be 1 to 65536");
  }
  SUBCASE("for its type") {
    b.output(b.apply<op::tanh>({b.input({.type = element_type::float32, .shape = {4}})}));
    CHECK_CONTAINS(lowered{b}.reason(), "float32");
  }
  const lowered l{b};
  CHECK_EQ(l.program.primitives.size(), 1);
  for (const npu::buffer& storage : l.program.buffers) {
    CHECK_EQ(storage.size_bytes, l.source.main().tensors[storage.tensor].size_bytes());
  }
}

TEST_CASE("a node that needs absurdly many primitives stays on the CPU") {
  builder b;
  const int x = b.input(int8_tensor({40, 40, 40, 40, 40, 2}));
  b.output(b.apply<op::transpose>({x, b.integers({4, 3, 2, 1, 0, 5})}));
  CHECK_CONTAINS(lowered{b}.reason(), "more than 32768 NPU operations");
}

TEST_CASE("elementwise operators keep a tensor's geometry and broadcast the second input") {
  builder b;
  b.output(b.apply<op::sub>({b.input(int8_tensor({7})), b.input(int8_tensor({2, 3, 5, 7}))}));
  const lowered l{b};
  REQUIRE_EQ(l.primitives(), 1);
  const npu::primitive& p = l.program.primitives[0];
  CHECK(p.ifm.shape == extent{6, 5, 7});
  CHECK(p.ifm2.shape == extent{1, 1, 7});
  CHECK(p.swapped);
}

TEST_CASE("a dimension beyond the registers is cut") {
  builder b;
  const int x = b.input(int8_tensor({150000}));
  b.output(b.apply<op::mul>({x, x}));
  CHECK_EQ(lowered{b}.primitives(), 3);
}

TEST_CASE("a reader that can broadcast looks through TILE") {
  builder b;
  const int gains = b.input(int8_tensor({1, 1, 1, 16}));
  const int tiled = b.apply<op::tile>({gains, b.integers({1, 8, 8, 1})});
  b.output(b.apply<op::mul>({tiled, b.input(int8_tensor({1, 8, 8, 16}))}));
  const lowered l{b};
  CHECK_EQ(l.program.primitives.back().ifm2.buffer, l.program.buffer_of[gains]);
}

TEST_CASE("transposes with a reshape between them merge into one copy") {
  builder b;
  const int x = b.input(int8_tensor({1, 6, 6, 18}));
  const int planes =
      b.reshape(b.apply<op::transpose>({x, b.integers({0, 3, 1, 2})}), {1, 3, 6, 36});
  b.output(b.apply<op::transpose>({planes, b.integers({0, 1, 3, 2})}));
  const npu::primitive last = lowered{b}.program.primitives.back();
  CHECK(last.is_copy());
  CHECK(last.ifm.shape == extent{3, 36, 6});
  CHECK_EQ(last.ifm.buffer, lowered{b}.program.buffer_of[x]);
}

TEST_CASE("channels move together, by a convolution") {
  builder b;
  b.output(b.apply<op::reverse_v2>({b.input(int8_tensor({1, 8, 8, 24})), b.integers({3})}));
  const lowered l{b};
  REQUIRE_EQ(l.primitives(), 1);
  CHECK(l.program.primitives[0].operation == operation::convolution);
}

TEST_CASE("a softmax over two classes is a subtraction and a table for each") {
  builder b;
  b.output(b.apply<op::softmax>({b.input(int8_tensor({1, 2}, 0.2F))}, {},
                                {.quantisation = per_tensor(1.0F / 256, -128)}));
  CHECK_EQ(lowered{b}.primitives(), 2);
}

TEST_CASE("a node's several int32 numbers reach SRAM in one copy") {
  builder b;
  b.output(b.apply<op::softmax>({b.input(int8_tensor({1, 10}))}));
  const lowered l{b};
  int reading_constants = 0;
  for (const npu::primitive& p : l.program.primitives) {
    for (const npu::view& v : {p.ifm, p.ifm2})
      reading_constants += v.present() && l.program.buffers[v.buffer].constant() ? 1 : 0;
  }
  CHECK_EQ(reading_constants, 1);
}

/// The primitive that looks up `function` of each uint8 value of an image, once it is tuned.
npu::primitive tuned_lookup(std::int64_t (*function)(std::int64_t)) {
  builder b;
  vector<std::int64_t> entries;
  for (int x = 0; x < 256; ++x) entries.push_back(range_of(element_type::int8).clamp(function(x)));
  const int image = b.input({.type = element_type::uint8, .shape = {1, 5, 32, 3}});
  b.output(b.apply<op::lookup>({image, b.constant({.shape = {256}}, entries)}, {},
                               {.type = element_type::int8}));
  lowered l{b};
  npu::simplify_tables::improve(l.program, {});
  npu::regroup::improve(l.program, {.accelerator = ethos_u55_128::info});
  return l.program.primitives.front();
}

TEST_CASE("a table that is a straight line is dropped, and shallow pixels are regrouped") {
  const npu::primitive offset = tuned_lookup([](std::int64_t x) { return x - 128; });
  CHECK(offset.operation == operation::max_pool);
  CHECK_EQ(offset.table, none);
  CHECK(offset.ofm.shape == extent{5, 6, 16});

  const npu::primitive third = tuned_lookup([](std::int64_t x) { return (x + 1) / 3 - 7; });
  CHECK(third.operation == operation::average_pool);
  CHECK_EQ(third.table, none);

  CHECK_NE(tuned_lookup([](std::int64_t x) { return x * x / 600; }).table, none);
}

constexpr int filled(builder& b, const shape& size, std::int64_t value = 1) {
  return b.constant({.shape = size, .quantisation = per_tensor(0.01F)},
                    vector<std::int64_t>(size.elements(), value));
}

constexpr int convolved(builder& b, int x, const shape& kernels, const attributes& options = {}) {
  return b.apply<op::conv_2d>({x, filled(b, kernels)}, options);
}

/// Lowers each kind of layer, in the forms that take the longest ways round.
constexpr int layers_left_on_the_cpu() {
  using enum element_type;
  builder b;
  const int x = b.input(int8_tensor({1, 32, 10, 1}));
  const int deep = convolved(b, x, {64, 10, 4, 1}, {.padding = padding::same, .stride = {2, 2}});
  const int few = convolved(b, x, {4, 3, 3, 1}, {.padding = padding::same, .stride = {5, 5}});
  convolved(b, few, {2, 3, 3, 2}, {.padding = padding::same, .dilation = {3, 3}});
  b.apply<op::depthwise_conv_2d>({few, filled(b, {1, 2, 2, 8})});
  b.apply<op::transpose_conv>({b.integers({1, 14, 4, 2}), filled(b, {2, 3, 3, 4}), few},
                              {.padding = padding::same, .stride = {2, 2}});
  for (const int side : {3, 7}) {
    b.apply<op::average_pool_2d>({x}, {.padding = padding::same, .window = {side, side}});
    b.apply<op::max_pool_2d>({x}, {.padding = padding::same, .window = {side, side}});
    b.apply<op::resize_bilinear>({few, b.integers({2 * side, 4})}, {.half_pixel_centers = true});
  }
  b.apply<op::mean>({deep, b.integers({1, 2})});
  b.apply<op::sum>({deep, b.integers({1, 3})}, {}, {per_tensor(0.3F)});

  const int wide = b.input({.type = int16, .shape = {3, 3}, .quantisation = per_tensor(1e-4F)});
  b.apply<op::batch_matmul>({wide, wide});
  const int row = b.apply<op::fully_connected>({few, filled(b, {2, 56})});
  const auto state = [&b](element_type type) {
    return b.variable({.type = type, .shape = {1, 2}, .quantisation = per_tensor(0x1p-7F)});
  };
  const int square = filled(b, {2, 2});
  const int bias = b.integers({INT32_MAX, 0});
  b.apply<op::svdf>({row, square, filled(b, {2, 1}), bias, state(int8)}, {.rank = 1},
                    {.shape = shape{1, 2}});
  vector<int> operands(20, none);
  operands[0] = b.reshape(row, {1, 1, 2});
  std::fill_n(&operands[1], 8, square);
  std::fill_n(&operands[12], 4, b.integers({5, -5}));
  operands[18] = state(int8);
  operands[19] = state(int16);
  b.output(b.apply<op::unidirectional_sequence_lstm>(operands, {.activation = activation::tanh},
                                                     {.shape = shape{1, 1, 2}}));
  const result<model> built = b.finish();
  return npu::lower(built->main(), ethos_u55_128::info).cpu_nodes.count();
}
static_assert(layers_left_on_the_cpu() == 0);

TEST_CASE("a window reads from before a PAD and a doubling") {
  builder b;
  const int x = b.input(int8_tensor({1, 4, 4, 32}));
  const int doubled = b.apply<op::resize_nearest_neighbor>({x, b.integers({8, 8})});
  b.output(convolved(b, b.apply<op::pad>({doubled, b.integers({4, 2}, {0, 0, 2, 0, 1, 1, 0, 0})}),
                     {16, 3, 3, 32}));
  const lowered l{b};
  const npu::primitive& last = l.program.primitives.back();
  CHECK_EQ(last.ifm.buffer, l.program.buffer_of[x]);
  CHECK(last.pad == size_2d{2, 1});
  CHECK(last.window.upscale == npu::upscale::nearest);
}

TEST_CASE("pixels become channels where lanes would be idle") {
  const auto only_primitive = [](const shape& image, const shape& kernels, int stride) {
    builder b;
    b.output(convolved(b, b.input(int8_tensor(image)), kernels,
                       {.padding = padding::same, .stride = {stride, stride}}));
    const lowered l{b};
    REQUIRE_EQ(l.primitives(), 1);
    return l.program.primitives.front();
  };
  CHECK(only_primitive({1, 96, 96, 3}, {8, 3, 3, 3}, 2).ifm.shape == extent{96, 48, 6});
  CHECK_GT(only_primitive({1, 96, 96, 16}, {1, 1, 1, 16}, 1).ofm.shape.c, 1);
  CHECK(only_primitive({1, 96, 96, 32}, {32, 3, 3, 32}, 2).ifm.shape == extent{96, 96, 32});
}

TEST_CASE("a transposed convolution multiplies no zeros") {
  builder b;
  const int x = b.input(int8_tensor({1, 8, 8, 32}));
  b.output(b.apply<op::transpose_conv>({b.integers({1, 16, 16, 32}), filled(b, {32, 3, 3, 32}), x},
                                       {.padding = padding::same, .stride = {2, 2}}));
  const lowered l{b};
  int taps = 0;
  for (const npu::primitive& p : l.program.primitives) taps += p.window.size.area();
  CHECK_EQ(taps, 3 * 3);
}

TEST_CASE("layers that could overflow or round otherwise stay on the CPU") {
  builder heavy;
  heavy.output(heavy.apply<op::fully_connected>(
      {heavy.input(int8_tensor({1, 65536})), filled(heavy, {1, 65536}, -128)}));
  CHECK_CONTAINS(lowered{heavy}.reason(), "add up to 8388608");

  builder wide;
  const int rows = wide.input(
      {.type = element_type::int16, .shape = {1, 509}, .quantisation = per_tensor(1e-4F)});
  wide.output(wide.apply<op::batch_matmul>({rows, rows}, {.adjoint_rhs = true}));
  CHECK_CONTAINS(lowered{wide}.reason(), "sums of 509 products");

  builder thirds;
  const int image = thirds.input(
      {.type = element_type::uint8, .shape = {1, 2, 2, 1}, .quantisation = per_tensor(1)});
  thirds.output(thirds.apply<op::resize_bilinear>({image, thirds.integers({6, 6})}));
  CHECK_CONTAINS(lowered{thirds}.reason(), "floating point");
}

}  // namespace
