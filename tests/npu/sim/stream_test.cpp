// The simulator on streams for the U55 and U65, and the rules that all products share.
#include <algorithm>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "carina/npu/weights/encode.hpp"
#include "npu/sim/bench.hpp"
#include "support/files.hpp"

namespace carina::npu::sim {
namespace {

TEST_CASE("a finding says where it is") {
  assembler a;
  const int position = a.prepare_copy(first, second).position();
  const std::vector<finding> found = bench{}.run(a.start().finish(), a.accelerator());
  REQUIRE(found.size() == 1);
  CHECK(found[0].command == position);
  CHECK_CONTAINS(text::of(found[0]).view(), "unwritten read: nothing has written r1+8192");
}

TEST_CASE("reads of unwritten bytes are found through strides and DMAs") {
  const auto even_rows = [] {
    return assembler{}.prepare_copy(input, first).set(opcode::ofm_stride_y, 256).start();
  };
  CHECK(hazards(even_rows().copy(first, second)) == "unwritten read");
  CHECK(hazards(even_rows().prepare_copy(first, second).set(opcode::ifm_stride_y, 256).start()) ==
        "");
  const assembler moved = assembler{}.dma({1, 4096 - 512, 1024}, 1, 8192).set(opcode::dma_wait, 0);
  CHECK(hazards(moved) == "");
  CHECK(hazards(assembler{moved}.copy(first, second)) == "unwritten read");
}

TEST_CASE("accesses stay inside their regions and off live tensors") {
  CHECK(hazards(assembler{}.copy({.base = 65536 - 1024}, first)) == "");
  CHECK(hazards(assembler{}.copy({.base = 65536 - 1023}, first)) == "out of region");
  CHECK(hazards(assembler{}.prepare_copy(input, first).set(opcode::ifm_stride_y, -128).start()) ==
        "out of region");
  CHECK(hazards(assembler{}.copy(input, {.region = 0})) == "out of region");
  CHECK(hazards(assembler{}.copy(input, {.region = 5})) == "out of region");
  CHECK(hazards(assembler{}.copy(input, {.base = 61440 - 1024})) == "");
  CHECK(hazards(assembler{}.copy(input, {.base = 61440 - 1023})) == "bad memory plan");
}

TEST_CASE("alignment depends on the layout, the element and the product") {
  CHECK(hazards(assembler{}.copy(input, {.base = 8200, .layout = layout::bricks})) == "misaligned");
  CHECK(hazards(assembler{}.copy(input, {.base = 8193, .element_bytes = 2})) == "misaligned");
  CHECK(hazards(assembler{}.dma({0, 0, 20}, 1, 8192)) == "misaligned");
  CHECK(hazards(assembler{ethos_u65_256::info}.dma({0, 0, 20}, 1, 8192)) == "");
}

TEST_CASE("a block must fit its banks") {
  const auto with_block = [](extent block) {
    return hazards(assembler{}.prepare_copy(input, first).block(block).start());
  };
  CHECK(with_block({8, 8, 16}) == "");
  CHECK(with_block({9, 8, 16}) == "bad SHRAM layout");
  CHECK(with_block({2, 3, 16}) == "bad SHRAM layout");
  CHECK(with_block({2, 8, 8}) == "bad SHRAM layout");
  CHECK(hazards(assembler{}.prepare_copy(input, first).set(opcode::ifm_ib_end, 4).start()) ==
        "bad SHRAM layout");
  CHECK(hazards(assembler{}.dma({0, 0, 256}, isa::dma_region::shram, 4096)) == "bad SHRAM layout");
}

TEST_CASE("a table must be loaded, and on 16 banks any other operation destroys it") {
  const auto look_up = [](assembler& a) {
    return a.prepare_copy(input, first).use_table().start();
  };
  const auto twice = [&](const accelerator& npu) {
    assembler a{npu};
    look_up(a.load_table());
    return hazards(look_up(a.copy(input, second)));
  };
  assembler unloaded;
  CHECK(hazards(look_up(unloaded)) == "missing table");
  CHECK(twice(ethos_u55_128::info) == "");
  CHECK(twice(ethos_u55_64::info) == "missing table");

  assembler small{ethos_u55_64::info};
  look_up(small.load_table());
  CHECK(hazards(assembler{small}.load_table()) == "missing wait");
  CHECK(hazards(small.prepare_copy(input, second).set(opcode::blockdep, 1).start()) ==
        "unsafe BLOCKDEP");
}

TEST_CASE("a kernel waits for the DMAs that it conflicts with, unless the queue implies it") {
  const auto after_two_dmas = [](const accelerator& npu, const map_at& source, int unfinished) {
    assembler a{npu};
    a.dma({0, 0, 1024}, 1, first.base).dma({0, 0, 1024}, 1, second.base);
    if (unfinished < 2) a.set(opcode::dma_wait, unfinished);
    return hazards(a.copy(source, input));
  };
  CHECK(after_two_dmas(ethos_u55_128::info, first, 2) == "");
  CHECK(after_two_dmas(ethos_u55_128::info, second, 2) == "missing wait");
  CHECK(after_two_dmas(ethos_u65_256::info, first, 2) == "missing wait");
  CHECK(after_two_dmas(ethos_u65_256::info, first, 1) == "");
  CHECK(after_two_dmas(ethos_u65_256::info, second, 1) == "missing wait");
  CHECK(after_two_dmas(ethos_u65_256::info, second, 0) == "");
}

TEST_CASE("a DMA waits for the kernels and DMAs that it conflicts with") {
  const auto overwrite_input = [](assembler a) { return hazards(a.dma({0, 0, 16}, 1, 1008)); };
  assembler a;
  a.copy(input, first).copy(first, second);
  CHECK(overwrite_input(a) == "missing wait");
  CHECK(overwrite_input(assembler{a}.set(opcode::kernel_wait, 1)) == "");
  CHECK(overwrite_input(a.copy(second, first)) == "");

  const auto relay = [](const accelerator& npu) {
    return hazards(assembler{npu}.dma({0, 0, 16}, 1, 8192).dma({1, 8192, 16}, 1, 0));
  };
  CHECK(relay(ethos_u55_128::info) == "");
  CHECK(relay(ethos_u65_256::info) == "missing wait");
}

TEST_CASE("BLOCKDEP is limited by the bytes that the first jobs read") {
  // The producer writes four blocks of two rows.
  assembler a;
  a.copy(input, first);
  const auto from_row = [&](int row) {
    return assembler{a}.prepare_copy({first.base + 128 * row, {2, 8, 16}},
                                     {second.base, {2, 8, 16}});
  };
  CHECK(largest_blockdep(assembler{a}.prepare_copy(first, second)) == 3);
  CHECK(largest_blockdep(from_row(1)) == 2);
  CHECK(largest_blockdep(from_row(4)) == 1);
  CHECK(largest_blockdep(from_row(5)) == 0);
  // A window reaches further down, and a ring buffer's second tile wraps round.
  CHECK(largest_blockdep(
            assembler{a}.prepare_copy(first, {second.base, {6, 8, 16}}).window({3, 1})) == 2);
  CHECK(largest_blockdep(from_row(0)
                             .set(opcode::ifm_height0_m1, 0)
                             .set(opcode::ifm_base2, first.base + 7 * 128)) == 0);
  CHECK(largest_blockdep(assembler{a}
                             .prepare(operation::add, input, second, first)
                             .set(opcode::ifm2_stride_y, 0)
                             .set(opcode::ifm2_base0, first.base + 7 * 128)) == 0);
}

TEST_CASE("interleaved maps share addresses but no bytes") {
  const auto half = [](std::int64_t to) {
    assembler a;
    a.prepare_copy(input, {.base = to}).set(opcode::ifm_stride_x, 32).set(opcode::ofm_stride_x, 32);
    return hazards(a.set(opcode::ifm_stride_y, 256).set(opcode::ofm_stride_y, 256).start());
  };
  CHECK(half(16) == "");
  CHECK(half(15) == "unsafe overlap");
}

TEST_CASE("an output may coincide with an input, but overlap it in no other way") {
  CHECK(hazards(assembler{}.copy(input, input)) == "");
  CHECK(hazards(assembler{}.prepare(operation::mul, {.base = 1024}, input, input).start()) == "");
  CHECK(hazards(assembler{}.copy({.base = 128}, input)) == "unsafe overlap");
  CHECK(hazards(assembler{}.prepare_copy(input, {.shape = {7, 8, 16}}).window({2, 1}).start()) ==
        "unsafe overlap");
  CHECK(hazards(assembler{}.prepare_copy(input, first).set(opcode::ofm_stride_x, 8).start()) ==
        "unsafe overlap");
  CHECK(hazards(assembler{}.dma({1, 0, 32}, 1, 16)) == "unsafe overlap");
}

TEST_CASE("settings beyond the hardware's limits, or beyond what is known of it, are reported") {
  CHECK(hazards(assembler{}.copy({.element_bytes = 4}, first)) == "bad command");
  CHECK(hazards(assembler{}.put(isa::stop_command)) == "bad command");
  CHECK(hazards(assembler{}
                    .load_table()
                    .prepare_copy(input, first)
                    .use_table()
                    .set(opcode::activation_min, 0)
                    .start()) == "unconfirmed behaviour");
  CHECK(hazards(assembler{}
                    .prepare(operation::max_pool, input, first)
                    .scale(opcode::ofm_scale, {3, 1})
                    .start()) == "unconfirmed behaviour");
}

/// One operation on two int32 values: its result, or else what was found.
std::string int32_result(operation op, std::int32_t a, std::int32_t b, scaling by = {}) {
  const auto at = [](std::int64_t base) { return map_at{base, {1, 1, 1}, 4}; };
  bench device;
  store(device.arena(), a);
  store(device.arena() + 16, b);
  const std::string found = device.run(
      assembler{}.prepare(op, at(0), at(32), at(16)).scale(opcode::ofm_scale, by).start());
  return found.empty() ? std::to_string(load<std::int32_t>(device.arena() + 32)) : found;
}

TEST_CASE("32-bit arithmetic, and the values at which its behaviour is unknown") {
  const std::string unknown = "unconfirmed behaviour";
  CHECK(int32_result(operation::mul, 1 << 30, 7, {12345, 31}) == "4");  // Only the shift applies.
  CHECK(int32_result(operation::sub, INT32_MIN + 1, 1) == "-2147483648");
  CHECK(int32_result(operation::sub, INT32_MIN, 1) == unknown);
  CHECK(int32_result(operation::shift_left, 1, 30) == "1073741824");
  CHECK(int32_result(operation::shift_left, 1, 31) == unknown);
  CHECK(int32_result(operation::shift_right, 6, 2) == "2");
  CHECK(int32_result(operation::shift_right, -6, 2) == unknown);
  CHECK(int32_result(operation::clz, 1, 0) == "31");
  CHECK(int32_result(operation::clz, 0, 0) == unknown);
}

TEST_CASE("each rounding treats ties and signs in its own way") {
  doubt doubts;
  const auto quarter = [&](int value, rounding mode) {
    return scale(value, {{1U << 30, 32}, mode}, doubts);
  };
  CHECK(quarter(5, rounding::natural) == 1);
  CHECK(quarter(5, rounding::double_round) == 2);
  CHECK(quarter(-6, rounding::natural) == -1);
  CHECK(quarter(-6, rounding::double_round) == -2);
  CHECK(quarter(-6, rounding::symmetric) == -2);
  CHECK(quarter(-7, rounding::towards_zero) == -1);
  CHECK(quarter(-5, rounding::floor) == -2);
  // With headroom the first rounding, of 2.5 to 3, comes lower down.
  CHECK(scale(5, {{1U << 10, 12}, rounding::double_round, 20}, doubts) == 2);
  CHECK(scale(std::int64_t{1} << 39, {{UINT32_MAX, 63}, rounding::natural}, doubts) == 256);
  CHECK_FALSE(doubts.raised());
}

/// A random filter, and the command stream that applies it to one window.
struct filter_case {
  std::vector<char> values;
  filter source{};
  assembler stream;
  map_at in;

  filter_case(std::mt19937& random, const accelerator& npu, bench& device) : stream{npu} {
    const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
    const auto order = static_cast<weight_order>(up_to(3) - 1);
    const bool depthwise = order == weight_order::depthwise;
    const int outputs = up_to(40);
    const window w{.size = {up_to(10), up_to(3)}, .dilation = {up_to(2), 1}};
    source.size = w.size;
    source.inputs = depthwise ? 1 : up_to(35);
    source.step = {w.size.area() * source.inputs, w.size.w * source.inputs, source.inputs, 1};
    const int spread = 1 << up_to(8);
    const int sparsity = up_to(4);
    for (int c = 0; c < outputs; ++c) source.channels.push_back({up_to(999) - 500, {}});
    values.resize(source.weight_count());
    for (char& v : values)
      v = static_cast<char>(up_to(sparsity) > 1 ? 0 : up_to(spread) - spread / 2);
    source.data = values;

    in = {0,
          {w.dilated().h, w.size.w, depthwise ? outputs : source.inputs},
          npu.banks > 16 ? up_to(2) : 1};
    in.region = 0;
    in.base = 49152;
    stream.prepare(depthwise ? operation::depthwise : operation::convolution, in,
                   {8192, {1, 1, outputs}, 4});
    stream.window(w.dilated()).set(opcode::kernel_stride, isa::kernel_stride::of(w, order));
    stream.block({2, 2, 16});
    const encoded_weights encoded = encode_weights(
        source, {0, outputs}, {order, 16, in.element_bytes, w.dilation}, npu, up_to(2) - 1);
    std::int64_t end = 0;
    const auto put = [&](const byte_vector& part) {
      std::copy(part.begin(), part.end(), device.constants() + end);
      return isa::byte_range{0, std::exchange(end, end + part.size()), part.size()};
    };
    for (int core = 0; core < npu.cores; ++core) {
      const isa::byte_range weights = put(encoded.weights[core]);
      stream.streams(weights, put(encoded.scales[core]), core);
    }
    stream.start();
    std::generate_n(device.constants() + in.base, 8192,
                    [&] { return static_cast<char>(random()); });
    dilation = w.dilation.h;
  }

  std::int64_t expected(int output, const char* constants) const {
    const element_type type = in.element_bytes == 1 ? element_type::int8 : element_type::int16;
    std::int64_t sum = source.channels[output].bias;
    for (int i = 0; i < source.size.area() * source.inputs; ++i) {
      const int y = i / source.inputs / source.size.w;
      const int x = i / source.inputs % source.size.w;
      const int c = i % source.inputs;
      const int pixel = (y * dilation * in.shape.w + x) * in.shape.c;
      sum += source.at(output, y, x, c) *
             load_element(constants + in.base, type,
                          pixel + (in.shape.c > source.inputs ? output : c));
    }
    return sum;
  }

  int dilation = 1;
};

TEST_CASE("encoded filters convolve correctly in every order on every accelerator") {
  std::mt19937 random{1};
  for (int i = 0; i < 120; ++i) {
    CAPTURE(i);
    bench device;
    const filter_case c{random, shram_accelerators[i % shram_accelerators.size()], device};
    REQUIRE(device.run(c.stream) == "");
    for (int output = 0; output < c.source.outputs(); ++output) {
      REQUIRE(load<std::int32_t>(device.arena() + 8192 + 4 * output) ==
              c.expected(output, device.constants()));
    }
  }
}

TEST_CASE("damaged streams draw findings, and never crash the simulator") {
  std::mt19937 random{2};
  int reported = 0;
  for (int i = 0; i < 300; ++i) {
    bench device;
    filter_case c{random, shram_accelerators[i % shram_accelerators.size()], device};
    byte_vector stream = c.stream.load_table().copy(input, second).finish();
    char* const target =
        i % 3 == 0 ? device.constants() + random() % 32 : stream.data() + random() % stream.count();
    *target = static_cast<char>(*target ^ (1 + random() % 255));
    reported += device.run(stream, c.stream.accelerator()).empty() ? 0 : 1;
  }
  CHECK(reported > 150);
}

}  // namespace
}  // namespace carina::npu::sim
