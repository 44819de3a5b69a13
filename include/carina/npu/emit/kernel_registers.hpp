#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "carina/npu/emit/addresses.hpp"
#include "carina/npu/emit/command_writer.hpp"
#include "carina/npu/schedule/shram.hpp"

// The registers of a kernel operation, a group at a time.
namespace carina::npu::detail {

/// By `role`.
using located_operands = std::array<located_map, 3>;

constexpr int precision_of(const view& v, layout l, isa::bit_field size) {
  return isa::input_precision::is_signed(v.type != element_type::uint8) |
         size(std::countr_zero(static_cast<unsigned>(v.element_bytes()))) |
         isa::input_precision::layout(l);
}

constexpr void set_map(command_writer& out, const isa::map_registers& r, const located_map& map) {
  const view& v = map.part;
  out.set(r.region, static_cast<int>(map.region));
  out.set(r.base[0], map.tiles[0].base);
  out.set_at_least(r.width0_m1, v.shape.w - 1);
  out.initialise(r.height1_m1, v.shape.h - 1);
  if (map.tiles[1].rows > 0) {
    out.set(r.base[2], map.tiles[1].base);
    out.set(r.height0_m1, map.tiles[0].rows - 1);
  } else {
    out.set_at_least(r.height0_m1, v.shape.h - 1);
  }
  for (const isa::opcode base : r.base) out.initialise(base, 0);
  const bool bricks = map.layout == layout::bricks;
  const int alignment = bricks ? brick_channels : v.element_bytes();
  out.set_stride(r.stride_y, v.stride_y, v.shape.h, alignment);
  // Each layout ignores one stride.
  if (bricks) {
    out.set(r.stride_c, map.stride_c);
  } else {
    out.set_stride(r.stride_x, v.stride_x, v.shape.w, alignment);
  }
  out.initialise(bricks ? r.stride_x : r.stride_c, bricks ? v.stride_x : map.stride_c);
}

constexpr void set_window(command_writer& out, const primitive& p, const box& outputs,
                          weight_order order) {
  using enum isa::opcode;
  const axis_window rows = rows_window(p, role::ifm);
  const axis_window columns = columns_window(p, role::ifm);
  const auto set = [&](isa::opcode code, int value) {
    is_elementwise(p.operation) ? out.initialise(code, 0) : out.set(code, value);
  };
  set(ifm_pad_top, rows.pad_before(outputs.rows));
  set(ifm_pad_left, columns.pad_before(outputs.columns));
  set(ifm_pad_bottom, rows.pad_after(outputs.rows));
  set(ifm_pad_right, columns.pad_after(outputs.columns));
  set(kernel_height_m1, rows.size - 1);
  set(kernel_width_m1, columns.size - 1);
  set(isa::opcode::kernel_stride, isa::kernel_stride::of(p.window, order));
  out.set(ifm_upscale, static_cast<int>(p.window.upscale));
}

constexpr void set_sizes(command_writer& out, const workload& work, bool needs_ifm_depth) {
  using enum isa::opcode;
  out.set(ofm_height_m1, work.ofm.shape.h - 1);
  out.set(ofm_width_m1, work.ofm.shape.w - 1);
  out.set(ofm_depth_m1, work.ofm.shape.c - 1);
  out.initialise(ifm_depth_m1, work.ifm.shape.c - 1);
  if (needs_ifm_depth) out.set(ifm_depth_m1, work.ifm.shape.c - 1);
  out.set(ofm_blk_height_m1, work.block.h - 1);
  out.set(ofm_blk_width_m1, work.block.w - 1);
  out.set(ofm_blk_depth_m1, work.block.c - 1);
}

constexpr void set_banks(command_writer& out, const primitive& p, const workload& work,
                         const accelerator& npu) {
  using enum isa::opcode;
  const shram_layout banks = lay_out_shram(work, p.curve == curve::table, npu);
  out.set(ifm_ib_end, banks.ifm_end);
  out.set(ab_start, banks.accumulators_start);
  if (p.ifm2.present()) out.set(ifm2_ib_start, banks.ifm2_start);
  out.set(acc_format, work.wide_accumulators ? 1 : 0);
}

constexpr int broadcast_axes(const view& in, const view& result) {
  namespace broadcast = isa::broadcast;
  return broadcast::height(in.shape.h != result.shape.h) |
         broadcast::width(in.shape.w != result.shape.w) |
         broadcast::depth(in.shape.c != result.shape.c);
}

constexpr void set_second_operand(command_writer& out, const primitive& p, layout l) {
  using enum isa::opcode;
  namespace broadcast = isa::broadcast;
  out.set(ifm2_broadcast,
          broadcast::swap_operands(p.swapped) |
              (p.ifm2.present() ? broadcast_axes(p.ifm2, p.ofm) : broadcast::scalar(true)));
  if (!p.ifm2.present()) out.set(ifm2_scalar, p.scalar);
  out.set(ifm2_zero_point, p.ifm2.zero_point);
  out.set(ifm2_precision, precision_of(p.ifm2, l, isa::input_precision::size));
}

constexpr bool uses_global_scale(operation op) {
  using enum operation;
  return op == average_pool || op == reduce_sum || op == mul || op == add || op == sub ||
         op == leaky_relu || op == abs;
}

constexpr void set_scaling(command_writer& out, const primitive& p, layout in, layout result) {
  using enum isa::opcode;
  const bool scales_operands = p.operation == operation::add || p.operation == operation::sub;
  if (scales_operands) {
    out.set(isa::command::with_scaling(opa_scale, p.operand_scale));
    if (p.operand_scaling == operand_scaling::both_16_bit) {
      out.set(opb_scale, p.second_operand_scale.multiplier);
    } else {
      out.initialise(opb_scale, 0);
    }
  }
  if (!has_weights(p.operation)) out.set(isa::command::with_scaling(ofm_scale, p.output_scale));
  out.set(ifm_zero_point, p.ifm.zero_point);
  out.set(ofm_zero_point, p.ofm.zero_point);
  out.set(ifm_precision,
          precision_of(p.ifm, in, isa::input_precision::size) |
              (scales_operands ? isa::input_precision::operand_scaling(p.operand_scaling) |
                                     isa::input_precision::rounding(p.operand_rounding)
                               : 0));
  out.set(ofm_precision, precision_of(p.ofm, result, isa::output_precision::size) |
                             isa::output_precision::global_scale(uses_global_scale(p.operation)) |
                             isa::output_precision::rounding(p.rounding));
}

constexpr void set_activation(command_writer& out, const primitive& p, int table_slot) {
  namespace field = isa::activation;
  int function = field::linear;
  value_range limits =
      range_of(p.ofm.type == element_type::int32 ? element_type::int16 : p.ofm.type);
  if (p.curve == curve::tanh) function = field::tanh;
  if (p.curve == curve::sigmoid) function = field::sigmoid;
  if (p.curve == curve::table) function = field::first_table + table_slot;
  if (p.curve == curve::table && p.ofm.type == element_type::int32) {
    function |= field::clip_range(field::clip_to_int8);
    limits = range_of(element_type::int8);
  }
  out.set(isa::opcode::activation, function);
  out.set(isa::opcode::activation_min, limits.clamp(p.clamp.min));
  out.set(isa::opcode::activation_max, limits.clamp(p.clamp.max));
}

/// All that a U55 or U65 needs to know of a kernel, apart from its window and its weights.
constexpr void set_kernel(command_writer& out, const primitive& p, const located_operands& maps,
                          const workload& work, int table_slot, const accelerator& npu) {
  const auto& [ifm, ifm2, ofm] = maps;
  set_map(out, isa::ifm_registers, ifm);
  set_map(out, isa::ofm_registers, ofm);
  if (p.ifm2.present()) set_map(out, isa::ifm2_registers, ifm2);
  if (is_binary(p.operation)) set_second_operand(out, p, ifm2.layout);
  set_sizes(out, work, true);
  set_banks(out, p, work, npu);
  set_scaling(out, p, ifm.layout, ofm.layout);
  set_activation(out, p, table_slot);
}

}  // namespace carina::npu::detail
