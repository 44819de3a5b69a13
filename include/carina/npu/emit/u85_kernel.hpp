#pragma once

#include <cstdint>

#include "carina/npu/emit/kernel_registers.hpp"
#include "carina/npu/isa/u85_registers.hpp"

// The registers of a kernel operation, where the U85's differ from the U55's.
namespace carina::npu::detail {

/// A U85 takes no negative stride, but can store an axis backwards.
constexpr reversal straighten(located_map& map) {
  view& v = map.part;
  const bool rows = v.stride_y < 0;
  if (!rows && v.stride_x >= 0) return reversal::off;
  std::int64_t& stride = rows ? v.stride_y : v.stride_x;
  map.tiles[0].base += ((rows ? v.shape.h : v.shape.w) - 1) * stride;
  stride = -stride;
  return rows ? reversal::height : reversal::width;
}

struct input_registers {
  const isa::map_registers& map;
  isa::opcode broadcast;
  isa::opcode scale;
};

inline constexpr input_registers u85_inputs[] = {
    {isa::ifm_registers, isa::opcode::ifm_broadcast, isa::opcode::ifm_scale},
    {isa::ifm2_registers, isa::opcode::ifm2_broadcast, isa::opcode::ifm2_scale}};

/// Each member of a chain has its own copy of these, so they are written for each and afterwards.
constexpr void forget_chained_registers(command_writer& out) {
  out.forget(isa::opcode::ofm_precision);
  for (const input_registers& input : u85_inputs) {
    const isa::map_registers& r = input.map;
    for (const isa::opcode code : {r.region, r.precision, r.zero_point, r.width0_m1, r.height0_m1,
                                   r.height1_m1, r.stride_x, r.stride_y, r.stride_c}) {
      out.forget(code);
    }
    for (const isa::opcode code : r.base) out.forget(code);
  }
}

/// Sets up one member of a chain. Member `i` hands its results on in chaining buffer `i`.
class u85_kernel_writer {
 public:
  constexpr u85_kernel_writer(command_writer& out, const primitive& whole,
                              const chain_member& member, int position)
      : out_{out}, whole_{whole}, feeds_{member.inputs}, p_{member.settings}, position_{position} {}

  constexpr void set_data(const located_operands& maps, bool last, int table_slot) {
    // There is no bit to swap the operands, but either may be broadcast.
    set_input(u85_inputs[p_.swapped ? 1 : 0], p_.ifm, feeds_[0], maps);
    if (is_binary(p_.operation) || p_.operation == operation::matrix_product)
      set_input(u85_inputs[p_.swapped ? 0 : 1], p_.ifm2, feeds_[1], maps);
    if (is_elementwise(p_.operation) && p_.operation != operation::mul) set_input_scales();
    set_output(maps[2], last);
    set_activation(table_slot);
  }

  /// Later members keep the first one's.
  constexpr void set_geometry(const box& outputs, const workload& work) {
    using enum isa::opcode;
    set_sizes(out_, work, mixes_channels(p_.operation));
    out_.set(acc_format, isa::u85::acc_format::of(work.micro_block, work.wide_accumulators));
    if (p_.operation <= operation::matrix_product)
      out_.set(isa::opcode::weight_format, isa::u85::weight_format::of(work.coding));
    if (!is_resize(p_.operation)) {
      const box computed{outputs.rows, {0, work.ofm.shape.w}, outputs.channels};
      return set_window(out_, whole_, computed, work.order);
    }
    for (const isa::opcode unused : {ifm_pad_top, ifm_pad_left, ifm_pad_bottom, ifm_pad_right,
                                     kernel_stride, ifm_upscale, ifm2_zero_point}) {
      out_.set(unused, 0);
    }
    set_resize(isa::u85::resize_rows, rows_window(whole_, role::ifm), outputs.rows, work.block.h);
    set_resize(isa::u85::resize_columns, columns_window(whole_, role::ifm), outputs.columns,
               work.block.w);
  }

 private:
  using storage = isa::u85::storage;

  constexpr void set_resize(const isa::u85::resize_registers& r, const axis_window& axis,
                            interval outputs, int block) {
    constexpr isa::bit_field offset{0, 12};
    const interval inputs = axis.inputs(outputs);
    out_.set(r.input_size_m1, inputs.size() - 1);
    out_.set(r.scale_n_m1, axis.upscale - 1);
    out_.set(r.offset, offset(axis.padded(outputs).begin - inputs.begin * axis.upscale));
    out_.set(isa::u85::resize_step(r.step, axis.stride, axis.upscale, block));
  }

  constexpr void set_input(const input_registers& r, const view& v, feed from,
                           const located_operands& maps) {
    int precision = precision_of(v, layout::nhwc, isa::input_precision::size);
    int broadcast = 0;
    if (from == feed::scalar) {
      out_.set({isa::opcode::op_scalar, 0, static_cast<std::uint32_t>(p_.scalar)});
      precision |= isa::u85::precision::storage(storage::absent);
      broadcast = isa::u85::broadcast_scalar;
    } else if (from == feed::previous_member) {
      out_.set(r.map.region, position_ - 1);
      precision |= isa::u85::precision::storage(storage::chained);
    } else {
      const located_map& map = maps[static_cast<std::size_t>(from)];
      set_map(out_, r.map, map);
      precision |= isa::input_precision::layout(map.layout);
      broadcast = broadcast_axes(from == feed::whole_ifm ? whole_.ifm : whole_.ifm2, whole_.ofm);
    }
    out_.set(r.map.zero_point, v.zero_point);
    out_.set(r.map.precision, precision);
    if (is_elementwise(p_.operation)) out_.set(r.broadcast, broadcast);
  }

  constexpr void set_input_scale(int input, scaling by, rounding how = rounding::double_round,
                                 int headroom_bits = 0) {
    out_.set(isa::u85::scale::of(u85_inputs[input].scale, by, how, headroom_bits));
  }

  constexpr void set_input_scales() {
    if (p_.operand_scaling != operand_scaling::both_16_bit) {
      const int headroom_bits = p_.ifm.element_bytes() == 1 ? 20 : 15;
      const int scaled = p_.operand_scaling == operand_scaling::first_32_bit ? 0 : 1;
      const bool twice = p_.operand_rounding == rounding::double_round;
      set_input_scale(scaled, p_.operand_scale, p_.operand_rounding, twice ? headroom_bits : 0);
      return set_input_scale(1 - scaled, {1U << (headroom_bits - 1), 0});
    }
    set_input_scale(0, p_.operand_scale, rounding::double_round, p_.operand_headroom);
    if (p_.operation == operation::leaky_relu) {
      set_input_scale(1, p_.output_scale, p_.rounding);
    } else if (is_binary(p_.operation)) {
      set_input_scale(1, p_.second_operand_scale, rounding::double_round, p_.operand_headroom);
    }
  }

  constexpr bool stores_wide_values() const { return p_.ofm.element_bytes() == 4; }

  constexpr void set_output(located_map map, bool to_memory) {
    namespace field = isa::u85::precision;
    int precision = precision_of(p_.ofm, layout::nhwc, isa::output_precision::size) |
                    isa::output_precision::global_scale(!has_weights(p_.operation));
    if (to_memory) {
      precision |= field::reversal(straighten(map)) | isa::output_precision::layout(map.layout) |
                   field::transposition(p_.transposes ? transposition::hcw : transposition::hwc);
      set_map(out_, isa::ofm_registers, map);
    } else {
      precision |= field::storage(storage::chained);
      out_.set(isa::opcode::ofm_region, position_);
    }
    out_.set(isa::opcode::ofm_precision, precision);
    const bool own_scale = !has_weights(p_.operation) && p_.operation != operation::leaky_relu;
    out_.set(isa::u85::scale::of(isa::opcode::ofm_scale, own_scale ? p_.output_scale : scaling{},
                                 p_.rounding));
    out_.set(isa::opcode::ofm_zero_point,
             stores_wide_values() && !p_.has_table() ? 0 : p_.ofm.zero_point);
  }

  constexpr isa::u85::table_kind table_kind() const {
    using enum isa::u85::table_kind;
    if (p_.curve == curve::tanh) return tanh;
    if (p_.curve == curve::sigmoid) return sigmoid;
    if (p_.ofm.element_bytes() > 1) return stores_wide_values() ? int8_to_int32 : int16_to_int16;
    return p_.ofm.type == element_type::uint8 ? uint8_to_uint8 : int8_to_int8;
  }

  constexpr void set_activation(int table_slot) {
    namespace field = isa::u85::activation;
    using enum isa::opcode;
    if (stores_wide_values() && !p_.has_table()) {
      out_.initialise(activation_min, INT16_MIN);
      out_.initialise(activation_max, INT16_MAX);
      return out_.set(activation, field::no_clip(true));
    }
    const int slots_per_table = p_.ofm.element_bytes() == 2 ? 8 : p_.ofm.element_bytes();
    const int table = field::function(table_kind()) | field::table(table_slot / slots_per_table);
    out_.set(activation, p_.has_table() ? table : 0);
    const value_range limits = range_of(stores_wide_values() ? element_type::int8 : p_.ofm.type);
    out_.set(activation_min, limits.clamp(p_.clamp.min));
    out_.set(activation_max, limits.clamp(p_.clamp.max));
  }

  command_writer& out_;
  const primitive& whole_;
  const feed* feeds_;
  const primitive& p_;
  int position_;
};

constexpr void set_u85_streams(command_writer& out, const weight_slice& slice, std::int64_t weights,
                               std::int64_t scales, const accelerator& npu) {
  out.set(isa::opcode::scale_base, scales);
  out.set(isa::opcode::scale_length, slice.scale_bytes[0]);
  for (int decoder = 0; decoder < npu.decoders; weights += slice.weight_bytes[decoder++]) {
    const isa::u85::decoder_registers& r = isa::u85::registers_of_decoder[decoder];
    if (slice.weight_bytes[decoder] > 0) out.set(r.base, weights);
    out.initialise(r.base, 0);
    out.set(r.length, slice.weight_bytes[decoder]);
  }
}

}  // namespace carina::npu::detail
