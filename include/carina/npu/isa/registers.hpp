#pragma once

#include <cstdint>

#include "carina/core/bytes.hpp"
#include "carina/npu/target/operation.hpp"

// The command set of the Ethos-U55, U65 and U85: all that the emitter and the simulator share.
namespace carina::npu::isa {

/// The low half of a command's first word. The high half is its parameter.
///
/// Codes with `payload_flag` are followed by a 32-bit payload. Codes from 0x100 up set the register
/// of that name, which keeps its value until it is set again. A few codes mean something else on a
/// U85, and so have two names.
enum class opcode : std::uint16_t {
  stop = 0x000,
  irq = 0x001,
  conv = 0x002,
  depthwise = 0x003,
  pool = 0x005,
  elementwise = 0x006,
  resize = 0x007,
  dma_start = 0x010,
  dma_wait = 0x011,
  kernel_wait = 0x012,
  pmu_mask = 0x013,

  ifm_pad_top = 0x100,
  ifm_pad_left = 0x101,
  ifm_pad_right = 0x102,
  ifm_pad_bottom = 0x103,
  ifm_depth_m1 = 0x104,
  ifm_precision = 0x105,
  ifm_upscale = 0x107,
  ifm_broadcast = 0x108,
  ifm_zero_point = 0x109,
  ifm_width0_m1 = 0x10A,
  ifm_height0_m1 = 0x10B,
  ifm_height1_m1 = 0x10C,
  ifm_ib_end = 0x10D,
  ifm_region = 0x10F,
  ofm_width_m1 = 0x111,
  ofm_height_m1 = 0x112,
  ofm_depth_m1 = 0x113,
  ofm_precision = 0x114,
  ofm_blk_width_m1 = 0x115,
  ofm_blk_height_m1 = 0x116,
  ofm_blk_depth_m1 = 0x117,
  ofm_zero_point = 0x118,
  ofm_width0_m1 = 0x11A,
  ofm_height0_m1 = 0x11B,
  ofm_height1_m1 = 0x11C,
  ofm_region = 0x11F,
  kernel_width_m1 = 0x120,   ///< Dilated.
  kernel_height_m1 = 0x121,  ///< Dilated.
  kernel_stride = 0x122,
  parallel_mode = 0x123,  ///< U65 only: cores - 1.
  acc_format = 0x124,     ///< 0 for 32 bits, 1 for 40.
  activation = 0x125,
  activation_min = 0x126,
  activation_max = 0x127,
  weight_region = 0x128,
  scale_region = 0x129,
  resize_x_scale_n_m1 = 0x12A,
  resize_y_scale_n_m1 = 0x12B,
  resize_x_offset = 0x12C,
  resize_y_offset = 0x12D,
  ab_start = 0x12D,
  weight_format = 0x12E,
  blockdep = 0x12F,
  dma0_src_region = 0x130,
  dma0_dst_region = 0x131,
  dma0_size0 = 0x132,
  dma0_size1 = 0x133,
  dma0_idx_region = 0x134,
  ifm2_broadcast = 0x180,
  ifm2_scalar = 0x181,
  ifm2_precision = 0x185,
  ifm2_zero_point = 0x189,
  ifm2_width0_m1 = 0x18A,
  ifm2_height0_m1 = 0x18B,
  ifm2_height1_m1 = 0x18C,
  ifm2_ib_start = 0x18D,
  ifm2_region = 0x18F,

  ifm_base0 = 0x4000,
  ifm_base1 = 0x4001,
  ifm_base2 = 0x4002,
  ifm_base3 = 0x4003,
  ifm_stride_x = 0x4004,
  ifm_stride_y = 0x4005,
  ifm_stride_c = 0x4006,
  ofm_base0 = 0x4010,
  ofm_base1 = 0x4011,
  ofm_base2 = 0x4012,
  ofm_base3 = 0x4013,
  ofm_stride_x = 0x4014,
  ofm_stride_y = 0x4015,
  ofm_stride_c = 0x4016,
  weight_base = 0x4020,
  weight_length = 0x4021,
  scale_base = 0x4022,
  scale_length = 0x4023,
  ofm_scale = 0x4024,  ///< The payload is the multiplier and the parameter the shift.
  opa_scale = 0x4025,
  opb_scale = 0x4026,
  ifm_scale = 0x4025,
  ifm2_scale = 0x4026,
  op_scalar = 0x4027,
  dma0_src = 0x4030,
  dma0_dst = 0x4031,
  dma0_len = 0x4032,
  dma0_skip0 = 0x4033,
  dma0_skip1 = 0x4034,
  dma0_src_stride0 = 0x4033,
  dma0_src_stride1 = 0x4034,
  dma0_dst_stride0 = 0x4035,
  dma0_dst_stride1 = 0x4036,
  dma0_idx = 0x4037,
  dma0_idx_max = 0x4038,
  dma0_idx_skip1 = 0x4039,
  ifm2_base0 = 0x4080,
  ifm2_base1 = 0x4081,
  ifm2_base2 = 0x4082,
  ifm2_base3 = 0x4083,
  ifm2_stride_x = 0x4084,
  ifm2_stride_y = 0x4085,
  ifm2_stride_c = 0x4086,
  weight1_base = 0x4090,
  weight1_length = 0x4091,
  scale1_base = 0x4092,
  scale1_length = 0x4093,
  weight2_base = 0x4092,
  weight2_length = 0x4093,
  weight3_base = 0x4094,
  weight3_length = 0x4095,
  resize_x_step = 0x4096,
  resize_y_step = 0x4097,
};

inline constexpr unsigned payload_flag = 0x4000;

constexpr bool has_payload(opcode code) {
  return (static_cast<unsigned>(code) & payload_flag) != 0;
}
constexpr bool sets_register(opcode code) { return code >= opcode::ifm_pad_top; }

/// Enough places for `slot_of` every register.
inline constexpr int register_slots = 0x200;

/// A register's place in a dense array.
constexpr int slot_of(opcode code) { return static_cast<int>(code) & (register_slots - 1); }

struct command {
  opcode code = opcode::stop;
  std::uint16_t parameter = 0;
  std::uint32_t payload = 0;

  /// Sets a 16-bit register, signed or not, or starts an operation.
  static constexpr command with_value(opcode code, std::int64_t value) {
    return {code, static_cast<std::uint16_t>(value), 0};
  }
  /// Sets an address, length or stride. These have 40 bits; the top eight go in the parameter.
  static constexpr command with_address(opcode code, std::int64_t value) {
    return {code, static_cast<std::uint8_t>(value >> 32), static_cast<std::uint32_t>(value)};
  }
  static constexpr command with_scaling(opcode code, scaling value) {
    return {code, static_cast<std::uint16_t>(value.shift), value.multiplier};
  }

  constexpr int size_bytes() const { return has_payload(code) ? 8 : 4; }
  constexpr void append_to(byte_vector& stream) const {
    append_integer(stream, static_cast<std::uint16_t>(code));
    append_integer(stream, parameter);
    if (has_payload(code)) append_integer(stream, payload);
  }
  friend constexpr bool operator==(const command&, const command&) = default;
};

inline constexpr command stop_command{opcode::stop, 0xFFFF, 0};

/// The command that starts `op`.
constexpr command start_command(operation op) {
  const auto with_mode = [op](opcode code, operation first, int first_mode) {
    return command::with_value(code, first_mode + static_cast<int>(op) - static_cast<int>(first));
  };
  if (op == operation::bit_and_not) return with_mode(opcode::elementwise, op, 42);
  if (op >= operation::bit_and) return with_mode(opcode::elementwise, operation::bit_and, 33);
  if (op >= operation::equal) return with_mode(opcode::elementwise, operation::equal, 16);
  if (is_elementwise(op)) return with_mode(opcode::elementwise, operation::mul, 0);
  if (is_resize(op)) return with_mode(opcode::resize, operation::resize_bilinear, 0);
  if (is_pooling(op)) return with_mode(opcode::pool, operation::max_pool, 0);
  if (op == operation::matrix_product) return with_mode(opcode::conv, op, 1);
  return {op == operation::convolution ? opcode::conv : opcode::depthwise, 0, 0};
}

/// Some adjacent bits of a parameter.
struct bit_field {
  int low;
  int width = 1;

  constexpr int mask() const { return ((1 << width) - 1) << low; }
  /// `value`, a number or an enumerator, moved into place.
  constexpr int operator()(auto value) const { return (static_cast<int>(value) << low) & mask(); }
  constexpr int in(int parameter) const { return (parameter & mask()) >> low; }
};

/// IFM_PRECISION; IFM2_PRECISION has the first three.
namespace input_precision {
inline constexpr bit_field is_signed{0};
inline constexpr bit_field size{2, 2};  ///< log2 of the element's bytes.
inline constexpr bit_field layout{6, 2};
inline constexpr bit_field operand_scaling{8, 2};
inline constexpr bit_field rounding{14, 2};
}  // namespace input_precision

namespace output_precision {
inline constexpr bit_field is_signed{0};
inline constexpr bit_field size{1, 2};
inline constexpr bit_field layout{6, 2};
inline constexpr bit_field global_scale{8};  ///< OFM_SCALE applies, not the scale stream.
inline constexpr bit_field rounding{14, 2};
}  // namespace output_precision

/// KERNEL_STRIDE. Each stride, less one, is split into a low and a high bit.
namespace kernel_stride {
inline constexpr bit_field x_low{0};
inline constexpr bit_field y_low{1};
inline constexpr bit_field part_kernel{2};
inline constexpr bit_field dilate_x{3};
inline constexpr bit_field dilate_y{4};
inline constexpr bit_field x_high{6};
inline constexpr bit_field y_high{9};

constexpr int of(const window& w, weight_order order) {
  return x_low(w.stride.w - 1) | x_high((w.stride.w - 1) >> 1) | y_low(w.stride.h - 1) |
         y_high((w.stride.h - 1) >> 1) | dilate_x(w.dilation.w - 1) | dilate_y(w.dilation.h - 1) |
         part_kernel(order == weight_order::part_kernel);
}
}  // namespace kernel_stride

namespace activation {
inline constexpr bit_field function{0, 5};
inline constexpr int linear = 0;
inline constexpr int tanh = 3;
inline constexpr int sigmoid = 4;
inline constexpr int first_table = 16;  ///< Plus the slot.

inline constexpr bit_field clip_range{12, 3};
inline constexpr int clip_to_output = 0;
inline constexpr int clip_to_uint8 = 2;
inline constexpr int clip_to_int8 = 3;
inline constexpr int clip_to_int16 = 5;
}  // namespace activation

/// IFM2_BROADCAST.
namespace broadcast {
inline constexpr bit_field height{0};
inline constexpr bit_field width{1};
inline constexpr bit_field depth{2};
inline constexpr bit_field swap_operands{6};
inline constexpr bit_field scalar{7};
}  // namespace broadcast

/// DMA0_SRC_REGION and DMA0_DST_REGION.
namespace dma_region {
inline constexpr bit_field index{0, 3};
inline constexpr bit_field internal{8};
inline constexpr bit_field dimensions_m1{9, 2};
inline constexpr int shram = 0x103;
}  // namespace dma_region

inline constexpr int region_count = 8;
inline constexpr int max_blockdep = 3;

/// The registers that describe one feature map.
struct map_registers {
  opcode region;
  opcode precision;
  opcode zero_point;
  opcode width0_m1;
  opcode height0_m1;
  opcode height1_m1;
  opcode base[4];
  opcode stride_x;
  opcode stride_y;
  opcode stride_c;
};

// clang-format off
inline constexpr map_registers ifm_registers{
    opcode::ifm_region, opcode::ifm_precision, opcode::ifm_zero_point,
    opcode::ifm_width0_m1, opcode::ifm_height0_m1, opcode::ifm_height1_m1,
    {opcode::ifm_base0, opcode::ifm_base1, opcode::ifm_base2, opcode::ifm_base3},
    opcode::ifm_stride_x, opcode::ifm_stride_y, opcode::ifm_stride_c};
inline constexpr map_registers ifm2_registers{
    opcode::ifm2_region, opcode::ifm2_precision, opcode::ifm2_zero_point,
    opcode::ifm2_width0_m1, opcode::ifm2_height0_m1, opcode::ifm2_height1_m1,
    {opcode::ifm2_base0, opcode::ifm2_base1, opcode::ifm2_base2, opcode::ifm2_base3},
    opcode::ifm2_stride_x, opcode::ifm2_stride_y, opcode::ifm2_stride_c};
inline constexpr map_registers ofm_registers{
    opcode::ofm_region, opcode::ofm_precision, opcode::ofm_zero_point,
    opcode::ofm_width0_m1, opcode::ofm_height0_m1, opcode::ofm_height1_m1,
    {opcode::ofm_base0, opcode::ofm_base1, opcode::ofm_base2, opcode::ofm_base3},
    opcode::ofm_stride_x, opcode::ofm_stride_y, opcode::ofm_stride_c};
// clang-format on

/// The registers that locate one core's weights and scales.
struct core_registers {
  opcode weight_base;
  opcode weight_length;
  opcode scale_base;
  opcode scale_length;
};

inline constexpr core_registers registers_of_core[2] = {
    {opcode::weight_base, opcode::weight_length, opcode::scale_base, opcode::scale_length},
    {opcode::weight1_base, opcode::weight1_length, opcode::scale1_base, opcode::scale1_length}};

}  // namespace carina::npu::isa
