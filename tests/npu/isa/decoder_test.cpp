#include "carina/npu/isa/decoder.hpp"

#include <string>
#include <vector>

#include "carina/npu/isa/disassemble.hpp"
#include "carina/npu/isa/payload.hpp"
#include "support/assembler.hpp"
#include "support/files.hpp"

namespace carina::npu::isa {
namespace {

using test::assembler;

static_assert(config_word(ethos_u55_32::info) == 0x1005);
static_assert(config_word(ethos_u55_128::info) == 0x1807);
static_assert(config_word(ethos_u65_256::info) == 0x10003008);
static_assert(config_word(ethos_u65_512::info) == 0x10006009);
static_assert(config_word(ethos_u85_128::info) == 0x20000117);
static_assert(config_word(ethos_u85_512::info) == 0x20001119);
static_assert(config_word(ethos_u85_2048::info) == 0x2000261B);

constexpr kernel last_kernel(const assembler& a) {
  const byte_vector stream = a.finish();
  decoder d{stream, a.accelerator()};
  while (d.next()) {
  }
  return d.kernel();
}

// The input's size follows from the output's: 7 * 2 + 3 rows, less one of padding.
static_assert(last_kernel(assembler{}
                              .prepare(operation::max_pool, {.shape = {16, 10, 16}}, {})
                              .window({3, 3})
                              .set(opcode::kernel_stride, kernel_stride::y_low(1))
                              .set(opcode::ifm_pad_bottom, 1)
                              .start())
                  .ifm.shape == extent{16, 10, 16});

std::string listing_or_fault(bytes stream, const accelerator& npu = ethos_u55_128::info) {
  text listing;
  const status outcome = disassemble(stream, npu, listing);
  return outcome ? std::string{listing.view()} : test::why(outcome);
}

TEST_CASE("a payload gives back its accelerator and a stream of more than 65535 words") {
  const byte_vector stream(4 * 70000, 'x');
  for (const accelerator& npu : accelerator_table) {
    const byte_vector built = build_payload(npu, stream);
    const result<payload> parsed = parse_payload(built);
    REQUIRE_OK(parsed);
    CHECK(parsed->accelerator.name == npu.name);
    CHECK(byte_vector{parsed->commands} == stream);
  }
}

TEST_CASE("a payload that is cut short or is for another NPU is refused") {
  byte_vector built = build_payload(ethos_u55_64::info, assembler{}.finish());
  for (std::size_t size = 0; std::cmp_less(size, built.size()); ++size) {
    CHECK_FALSE(parse_payload(bytes{built}.first(size)));
  }
  built[11] = 0x20;
  CHECK_CONTAINS(test::why(parse_payload(built)), "for no known Ethos-U");
}

TEST_CASE("a stream past the driver's limit is refused") {
  // Given a constant, the compiler would try to build all 16 MiB itself.
  std::vector<char> stream(max_stream_bytes + 64);
  const byte_vector payload = build_payload(ethos_u55_128::info, stream);
  CHECK_CONTAINS(test::why(parse_payload(payload)), "the limit for a stream is 16777216");
}

TEST_CASE("a COP2 payload gives its accelerator, its addressing and its stream") {
  const accelerator& npu = ethos_u85_256::info;
  const std::uint32_t words[] = {
      0x32504F43,   1, 52, 0, 1,          44,        36, 0x4D554556, 1, 20, config_word(npu),
      id_word(npu), 2, 0,  0, UINT32_MAX, 0xFFFF0000};
  byte_vector built;
  for (const std::uint32_t word : words) append_integer(built, word);
  const result<payload> parsed = parse_payload(built);
  REQUIRE_OK(parsed);
  CHECK(parsed->accelerator.name == npu.name);
  CHECK(parsed->separate_io);
  CHECK(byte_vector{parsed->commands} == assembler{}.finish());
  for (std::size_t size = 0; std::cmp_less(size, built.size()); ++size)
    CHECK_FALSE(parse_payload(bytes{built}.first(size)));
}

TEST_CASE("every stride and dilation survives the register") {
  for (int i = 0; i < 36; ++i) {
    const window w{{3, 2}, {i % 3 + 1, i / 3 % 3 + 1}, {i / 9 % 2 + 1, i / 18 + 1}};
    assembler a;
    a.prepare(operation::convolution, {.shape = {64, 64, 16}}, {}).streams({}, {});
    a.window(w.dilated())
        .set(opcode::kernel_stride, kernel_stride::of(w, weight_order::part_kernel));
    const kernel k = last_kernel(a.start());
    CHECK(k.window == w);
    CHECK(k.order == weight_order::part_kernel);
  }
}

TEST_CASE("addresses follow tiles, bricks and negative strides") {
  assembler a;
  a.prepare_copy({.base = 1000, .shape = {4, 4, 32}, .element_bytes = 2, .layout = layout::bricks},
                 {.base = 500, .shape = {4, 4, 32}});
  a.set(opcode::ifm_height0_m1, 2).set(opcode::ifm_base2, 64).set(opcode::ofm_stride_x, -32);
  const kernel k = last_kernel(a.start());
  CHECK(k.ifm.address(2, 1, 17) == 1000 + 2 * 256 + 128 + 32 + 2);
  CHECK(k.ifm.address(3, 0, 0) == 64);
  CHECK(k.ofm.address(0, 3, 1) == 500 - 96 + 1);
}

TEST_CASE("the listing shows registers and what each operation does") {
  const std::string listing =
      listing_or_fault(assembler{}.load_table().copy({}, {.base = 1024}).finish());
  CHECK_CONTAINS(listing, "0x000020  DMA_START  ; 256 bytes: r0+0 -> SHRAM+22528\n");
  CHECK_CONTAINS(listing, "    OFM_BASE0 1024\n");
  CHECK_CONTAINS(listing,
                 "average pool 1x1: 8x8x16 int8 r1+0 -> 8x8x16 int8 r1+1024; block 2x8x16");
}

TEST_CASE("decoding stops at the first command that makes no sense") {
  const auto fault = [](const assembler& a) { return listing_or_fault(a.finish()); };
  CHECK(fault(assembler{}.set(opcode::conv, 0)) ==
        "command 0x000000: OFM_HEIGHT_M1 has never been set");
  CHECK_CONTAINS(fault(assembler{}.put({opcode{0x106}})), "there is no command 262");
  CHECK_CONTAINS(fault(assembler{}.set(opcode::blockdep, 4)), "BLOCKDEP has reserved bits");
  CHECK_CONTAINS(fault(assembler{}.set(opcode::parallel_mode, 0)), "a U55 has no PARALLEL_MODE");
  CHECK_CONTAINS(fault(assembler{}.set(opcode::elementwise, 10)), "ELEMENTWISE has no mode 10");
  CHECK_CONTAINS(fault(assembler{}.prepare_copy({}, {}).set(opcode::ifm_upscale, 3).start()),
                 "IFM_UPSCALE has 3");
  CHECK_CONTAINS(fault(assembler{}.prepare_copy({}, {}).set(opcode::ifm_height0_m1, 3).start()),
                 "IFM_BASE2 has never been set");
  assembler vast;
  vast.prepare(operation::max_pool, {.shape = {30256, 30256, 1}}, {.shape = {30001, 30001, 1}})
      .window({256, 256});
  for (int turn = 0; turn < 17; ++turn) vast.start();
  CHECK_CONTAINS(fault(vast), "the limit of 10^15 steps");
  const byte_vector stream = assembler{}.set(opcode::ifm_base0, 0).finish();
  CHECK_CONTAINS(listing_or_fault(bytes{stream}.first(8)), "ends without STOP");
  CHECK_CONTAINS(listing_or_fault(bytes{stream}.first(6)), "ends inside IFM_BASE0");
}

TEST_CASE("a U85 has commands of its own, and a chain uses up its members' registers") {
  const assembler u85{ethos_u85_512::info};
  const auto listing = [](const assembler& a) {
    return listing_or_fault(a.finish(), a.accelerator());
  };
  CHECK_CONTAINS(listing(assembler{u85}.set(opcode::ifm_ib_end, 0)), "a U85 has no IFM_IB_END");
  CHECK_CONTAINS(listing(assembler{}.set(opcode::resize, 0)), "a U55 has no RESIZE");
  CHECK_CONTAINS(listing(assembler{u85}.set(opcode::ab_start, 5)), "RESIZE_Y_OFFSET 5");
  CHECK_CONTAINS(listing(assembler{u85}.set(opcode::elementwise, 12)), "has no mode 12");

  assembler a = assembler{u85}.copy({}, test::chained(1));
  CHECK_CONTAINS(listing(a),
                 "sum pool 1x1: 8x8x16 int8 r1+0 -> 8x8x16 int8 chain1; block 2x8x16 of 2x2x16");
  CHECK_CONTAINS(listing(a.start()), "OFM_PRECISION has not been set since a chain used it");
}

}  // namespace
}  // namespace carina::npu::isa
