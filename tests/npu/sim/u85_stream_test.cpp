// The simulator on what only the U85 has.
#include <doctest/doctest.h>

#include <algorithm>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "npu/sim/bench.hpp"

namespace carina::npu::sim {
namespace {

using isa::u85::storage;
using test::chained;

assembler u85() { return assembler{ethos_u85_512::info}; }

/// Runs on bytes that start the arena, and gives `count` bytes from `first`, or else what was
/// found.
std::string bytes_after(const assembler& a, const std::vector<int>& given, int count) {
  bench device;
  std::ranges::transform(given, device.arena(), [](int value) { return static_cast<char>(value); });
  if (std::string found = device.run(a); !found.empty()) return found;
  text values;
  for (int i = 0; i < count; ++i)
    values.append(i > 0 ? " " : "", int{load<std::int8_t>(device.arena() + first.base + i)});
  return std::string{values.view()};
}

constexpr map_at row_at(std::int64_t base, int width, int depth = 1) {
  return {base, {1, width, depth}};
}

TEST_CASE("a U85 compares, masks and takes its scalar on either side") {
  const auto apply = [](operation op) {
    return u85().prepare(op, row_at(0, 3), row_at(first.base, 3), row_at(3, 3));
  };
  const std::vector<int> given{1, 6, -3, 2, 6, -4};
  CHECK(bytes_after(apply(operation::greater).start(), given, 3) == "0 0 -1");
  CHECK(bytes_after(apply(operation::equal).start(), given, 3) == "0 -1 0");
  CHECK(bytes_after(apply(operation::bit_and_not).start(), given, 3) == "1 0 1");
  CHECK(bytes_after(apply(operation::sub).set(opcode::ifm_broadcast, 2).start(), given, 3) ==
        "-1 -5 5");
  assembler scalar = apply(operation::sub).set(opcode::ifm_broadcast, isa::u85::broadcast_scalar);
  scalar.set(opcode::ifm_precision,
             isa::input_precision::is_signed(1) | isa::u85::precision::storage(storage::absent));
  CHECK(bytes_after(scalar.set(opcode::op_scalar, 12).set(opcode::ifm_zero_point, 2).start(), given,
                    3) == "8 4 14");

  assembler product = apply(operation::mul).scale(opcode::ofm_scale, {8, 0});
  CHECK(bytes_after(assembler{product}.start(), given, 3) == "16 127 96");
  product.set(opcode::activation, isa::u85::activation::no_clip(true));
  CHECK(bytes_after(product.start(), given, 3) == "16 32 96");
}

TEST_CASE("a U85 transposes, reverses, finds maxima and multiplies matrices") {
  const std::vector<int> given{1, 7, 3, 4, 7, 2};
  const auto reordered = [](int order, int stored_depth) {
    assembler a = u85().prepare_copy(row_at(0, 2, 3), row_at(first.base, 2, 3));
    a.set(opcode::ofm_precision,
          isa::output_precision::is_signed(1) | isa::output_precision::global_scale(1) | order);
    return a.set(opcode::ofm_stride_x, stored_depth).set(opcode::ofm_width0_m1, 2).start();
  };
  CHECK(bytes_after(reordered(isa::u85::precision::transposition(transposition::hcw), 2), given,
                    6) == "1 4 7 7 3 2");
  CHECK(bytes_after(reordered(isa::u85::precision::reversal(reversal::width), 3), given, 6) ==
        "4 7 2 1 7 3");

  assembler arg_max = u85().prepare(operation::arg_max_x, row_at(0, 6), row_at(first.base, 1));
  arg_max.window({1, 6}).put(isa::u85::scale::of(opcode::ofm_scale, {1, 16}, rounding::floor));
  CHECK(bytes_after(arg_max.start(), given, 1) == "1");

  assembler product = u85().prepare(operation::matrix_product, row_at(0, 2, 3),
                                    row_at(first.base, 2, 2), row_at(0, 2, 3));
  CHECK(bytes_after(product.set(opcode::ifm2_zero_point, 1).start(), given, 4) == "48 48 46 56");
}

TEST_CASE("a U85 resizes between half-pixel centres") {
  const auto doubled = [](operation op, int shift) {
    assembler a = u85().prepare(op, row_at(0, 2), row_at(first.base, 4));
    a.block({1, 4, 16}).window({1, 2}).scale(opcode::ofm_scale, {1, shift});
    a.set(opcode::resize_y_scale_n_m1, 0).set(opcode::resize_y_offset, 0);
    a.set(opcode::resize_x_scale_n_m1, 3).set(opcode::resize_x_offset, 0xFFF);
    a.put(isa::u85::resize_step(opcode::resize_y_step, 1, 1, 1));
    return bytes_after(a.put(isa::u85::resize_step(opcode::resize_x_step, 2, 4, 4)).start(),
                       {8, 24}, 4);
  };
  CHECK(doubled(operation::resize_bilinear, 18) == "8 12 20 24");
  CHECK(doubled(operation::resize_nearest, 16) == "8 8 24 24");
  CHECK(doubled(operation::resize_nearest, 15) == "bad command");
}

TEST_CASE("accumulators are kept only from an operation that leaves them") {
  const auto add_second = [](assembler a) {
    a.prepare_copy(row_at(2, 2), row_at(first.base, 2)).accumulators(accumulator_start::kept);
    return bytes_after(a.start(), {1, 2, 30, 40, 5, 0, 0, 0, 6}, 2);
  };
  const auto leave = [](int width) {
    return u85().copy(row_at(0, width), {.shape = {1, width, 1}, .storage = storage::absent});
  };
  CHECK(add_second(leave(2)) == "31 42");
  CHECK(add_second(leave(3)) == "bad command");
  CHECK(add_second(u85().copy(row_at(0, 2), row_at(second.base, 2))) == "bad command");
  CHECK(hazards(leave(9)) == "bad command");
  const auto load_words = [](int element_bytes) {
    assembler a =
        u85().prepare(operation::no_pool, {}, {.shape = {1, 2, 1}, .storage = storage::absent},
                      {4, {1, 2, 1}, element_bytes});
    return a.accumulators(accumulator_start::from_ifm2, false).start();
  };
  CHECK(add_second(load_words(4)) == "35 46");
  CHECK(add_second(load_words(2)) == "bad command");
}

TEST_CASE("a chain computes as its members would, and is checked as one operation") {
  const auto then_add = [](assembler a, const map_at& out) {
    return a.prepare(operation::add, chained(0), out, input).start();
  };
  const assembler head = u85().copy({.base = 1}, chained(0));
  CHECK(bytes_after(then_add(head, first), {1, 2, 4}, 2) == "3 6");
  CHECK(hazards(then_add(head, input)) == "unsafe overlap");
  CHECK(hazards(then_add(u85().copy(input, chained(0)), input)) == "");
  CHECK(hazards(then_add(head, first).dma({0, 0, 1}, 1, 1024)) == "missing wait");
  CHECK(hazards(head) == "bad command");
  CHECK(hazards(then_add(u85(), first)) == "bad command");
  CHECK(hazards(then_add(assembler{head}.set(opcode::kernel_wait, 0), first)) == "bad command");
  CHECK(hazards(then_add(then_add(head, chained(0)), first)) == "");
  CHECK(hazards(then_add(then_add(then_add(head, chained(0)), chained(0)), first)) ==
        "bad command");
}

TEST_CASE("a U85 gathers and scatters by indices in memory") {
  const auto indexed = [](int source_bit, int destination_bit) {
    assembler a = u85().dma({1, 0, 16}, 1, first.base).set(opcode::dma_wait, 0);
    a.set(opcode::dma0_src_region, 1 | isa::dma_region::dimensions_m1(1) | source_bit)
        .set(opcode::dma0_dst_region, 1 | destination_bit);
    a.set(opcode::dma0_src, 8).set(opcode::dma0_len, 1).set(opcode::dma0_size0, 2);
    a.set(opcode::dma0_src_stride0, 1).set(opcode::dma0_dst_stride0, 1);
    return a.set(opcode::dma0_idx_region, 1)
        .set(opcode::dma0_idx, 0)
        .set(opcode::dma0_idx_max, 2)
        .set(opcode::dma_start, 0);
  };
  const int bit = isa::u85::dma_indexed(true);
  const std::vector<int> given{2, 0, 0, 0, 1, 0, 0, 0, 10, 11, 12};
  CHECK(bytes_after(indexed(bit, 0), given, 3) == "12 11 0");
  CHECK(bytes_after(indexed(0, bit), given, 3) == "2 11 10");
  CHECK(bytes_after(indexed(bit, 0), {3}, 3) == "unconfirmed behaviour");
}

TEST_CASE("a U85's blocks, waits and BLOCKDEP have rules of their own") {
  const auto with_block = [](extent block) {
    return hazards(u85().prepare_copy(input, first).block(block).start());
  };
  CHECK(with_block({16, 32, 16}) == "");
  CHECK(with_block({18, 32, 16}) == "bad block");
  CHECK(with_block({3, 8, 16}) == "bad block");
  CHECK(hazards(assembler{ethos_u85_256::info}.copy(input, first)) == "bad block");

  assembler a = u85().dma({0, 0, 1024}, 1, first.base);
  CHECK(hazards(assembler{a}.dma({0, 0, 16}, 1, first.base)) == "missing wait");
  for (int i = 0; i < 3; ++i) a.dma({0, 0, 16}, 1, second.base + 16 * i);
  CHECK(hazards(assembler{a}.copy(first, input)) == "missing wait");
  CHECK(hazards(a.set(opcode::dma_wait, 3).copy(first, input)) == "");

  // Reversed, the last block is the one that writes the first rows.
  assembler producer = u85().prepare_copy(input, first);
  CHECK(largest_blockdep(assembler{producer}.start().prepare_copy(first, second)) == 3);
  producer.set(opcode::ofm_precision, isa::output_precision::is_signed(1) |
                                          isa::output_precision::global_scale(1) |
                                          isa::u85::precision::reversal(reversal::height));
  CHECK(largest_blockdep(producer.start().prepare_copy(first, second)) == 0);
}

TEST_CASE("what only the U85's documents describe is reported") {
  const std::string unknown = "unconfirmed behaviour";
  CHECK(hazards(u85().prepare_copy({.base = 896}, first).set(opcode::ifm_stride_y, -128).start()) ==
        unknown);
  CHECK(hazards(u85().prepare_copy(input, first).set(opcode::ifm_upscale, 1).start()) == unknown);
  CHECK(hazards(u85().prepare(operation::bit_xor, input, first).start()) == unknown);
  const map_at word{0, {1, 1, 1}, 4};
  const assembler doubling =
      u85().prepare(operation::add, word, {first.base, {1, 1, 1}, 4}, word).start();
  CHECK(bytes_after(doubling, {0, 0, 0, 63}, 4) == "0 0 0 126");
  CHECK(bytes_after(doubling, {0, 0, 0, 64}, 4) == unknown);
}

TEST_CASE("the fast format gives raw or palette weights") {
  byte_vector stream(64);
  stream[0] = 1;
  stream[13] = -5;
  stream[32] = -128;
  CHECK(*decode_fast_weights(stream, 2) == std::vector<std::int16_t>{-123, 5});
  CHECK_FALSE(decode_fast_weights(stream, 33));
  stream[0] = 2;
  CHECK_FALSE(decode_fast_weights(stream, 2));
  stream[13] = 0;
  store<std::uint32_t>(stream.data() + 14, (2 * 200) << 18 | (2 * 7 + 1));
  CHECK(*decode_fast_weights(stream, 4) == std::vector<std::int16_t>{-7, -7, -7, 200});
}

TEST_CASE("damaged U85 streams draw findings, and never crash the simulator") {
  assembler a = u85().load_table().copy(input, chained(0));
  a.prepare(operation::sub, chained(0), first, input).start();
  a.copy(row_at(0, 2), {.shape = {1, 2, 1}, .storage = storage::absent});
  a.prepare(operation::matrix_product, row_at(0, 2, 3), row_at(second.base, 2, 1), row_at(0, 1, 3));
  a.accumulators(accumulator_start::kept).start();
  REQUIRE(hazards(a) == "");
  std::mt19937 random{3};
  int reported = 0;
  for (int i = 0; i < 300; ++i) {
    byte_vector stream = a.finish();
    char& target = stream[static_cast<int>(random() % stream.count())];
    target = static_cast<char>(target ^ 1 << random() % 8);
    reported += bench{}.run(stream, a.accelerator()).empty() ? 0 : 1;
  }
  CHECK(reported > 150);
}

}  // namespace
}  // namespace carina::npu::sim
