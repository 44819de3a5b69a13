#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/npu/isa/operations.hpp"
#include "carina/npu/sim/arithmetic.hpp"
#include "carina/npu/sim/findings.hpp"
#include "carina/npu/sim/kernel_rules.hpp"

// Which combinations of a U85's settings exist, and which of those have a known result.
namespace carina::npu::sim {

namespace detail {

inline bool takes_input(operation op, const isa::feature_map& map) {
  const int size = map.element_bytes;
  if (op <= operation::matrix_product || is_resize(op))
    return size == 1 || (size == 2 && map.is_signed);
  const bool takes_32_bits = is_elementwise(op) || op == operation::max_pool ||
                             op == operation::min_pool || op == operation::reduce_sum;
  return size <= (takes_32_bits ? 4 : 2);
}

inline bool has_zero_point_for_type(const isa::feature_map& map, bool is_output) {
  if (map.zero_point == 0 || !map.present()) return true;
  if (map.zero_point == 32768) return is_output || map.element_bytes == 2;
  return (is_output || map.element_bytes == 1) &&
         range_of_bits(8, map.is_signed).contains(map.zero_point);
}

inline bool table_suits_output(const isa::kernel& k) {
  using enum isa::table_kind;
  const isa::table_kind kind = k.output.table;
  if (kind == off) return true;
  const int wide_size = kind == int8_to_int32 || kind == int16_to_int32 ? 4 : 2;
  const int size = kind <= int8_to_int8 ? 1 : wide_size;
  return k.ofm.element_bytes == size && k.ofm.is_signed == (kind != uint8_to_uint8);
}

inline bool can_reorder(const isa::kernel& k) {
  const transposition order = k.ofm.transposition;
  const bool reverses = k.ofm.reversal != reversal::off;
  if (k.ofm.chained || k.ofm.element_bytes == 8) return false;
  if (order == transposition::hwc) return !is_elementwise(k.operation);
  if (reverses || is_resize(k.operation)) return false;
  return !is_elementwise(k.operation) || order == transposition::hcw || order == transposition::chw;
}

inline bool check_matrix_product(const isa::kernel& k, finding_log& log) {
  return log.enforce(
      hazard::bad_command,
      {{k.window != window{} || k.padding.any() || k.ofm.shape.h != 1,
        "a matrix product has one row and a plain 1x1 window"},
       {k.ifm2.element_bytes != k.ifm.element_bytes || !takes_input(k.operation, k.ifm2),
        "the two matrices' elements differ"},
       {k.start == accumulator_start::from_ifm2, "a matrix product cannot load its accumulators"},
       {k.ofm.present() && !k.global_scale, "a matrix product needs the global scale"}});
}

inline bool check_resize(const isa::kernel& k, finding_log& log) {
  const auto last_before = [](const isa::resize_axis& axis, int outputs) {
    return axis.at(outputs - 1, INT32_MAX).after - 1;
  };
  const int last_column = last_before(k.resize_columns, k.ofm.shape.w);
  return log.enforce(
      hazard::bad_command,
      {{k.output_scale.by.shift < 16, "a resize shifts by at least 16"},
       {k.ifm.zero_point != 0 || k.ifm2.zero_point != 0,
        "a resize needs both input zero points to be 0"},
       {last_column >= k.ifm.shape.w || last_before(k.resize_rows, k.ofm.shape.h) >= k.ifm.shape.h,
        "a resize runs off its input"},
       {k.ifm.shape.w > last_column + 2,
        "a resize's input must end at the last column that it uses"}});
}

inline bool has_backward_stride(const isa::feature_map& map) {
  return std::min({map.stride_x, map.stride_y, map.stride_brick}) < 0;
}

inline void check_confirmed_maps(const isa::kernel& k, finding_log& log) {
  for (const isa::feature_map& map : {k.ifm, k.ifm2, k.ofm.stored()}) {
    if (!map.in_memory()) continue;
    log.enforce(hazard::unconfirmed,
                {{has_backward_stride(map), "a stride is negative"},
                 {map.left_width < map.shape.w, "a map is split into left and right tiles"}});
  }
}

inline void check_confirmed_output(const isa::kernel& k, finding_log& log) {
  const operation op = k.operation;
  const rounding mode = k.output_scale.mode;
  const bool needs_unit = op == operation::average_pool || op == operation::divide;
  const bool reverses_across =
      k.ofm.reversal == reversal::height || k.ofm.reversal == reversal::depth;
  log.enforce(
      hazard::unconfirmed,
      {{mode == rounding::double_asymmetric || mode == rounding::towards_zero,
        "the rounding is asymmetric or towards zero"},
       {k.output.table == isa::table_kind::int8_to_int16 ||
            k.output.table == isa::table_kind::int16_to_int32,
        "a table doubles the width"},
       {!has_weights(op) && !k.global_scale,
        "an operation without weights is not given the global scale"},
       {needs_unit && !is_unity(k.output_scale), "an average or a quotient is given a scale"},
       {is_resize(op) && reverses_across, "a resize reverses rows or channels"}});
}

}  // namespace detail

/// False if the hardware has no such operation.
inline bool check_u85_limits(const isa::kernel& k, finding_log& log) {
  using namespace detail;
  const operation op = k.operation;
  const bool loads = k.start == accumulator_start::from_ifm2 && op != operation::matrix_product;
  const bool finds_index = op == operation::arg_max_x || op == operation::arg_max_y;
  const size_2d taps = k.window.size;
  const bool sound = log.enforce(
      hazard::bad_command,
      {{!takes_input(op, k.ifm), "the operation does not take the IFM's type"},
       {!has_zero_point_for_type(k.ifm, false) || !has_zero_point_for_type(k.ifm2, false) ||
            !has_zero_point_for_type(k.ofm, true),
        "a zero point does not suit its type"},
       {op != operation::convolution && k.coding != weight_coding{},
        "only CONV has fast or sparse weights"},
       {loads && k.ifm2.element_bytes != (k.wide_accumulators ? 8 : 4),
        "IFM2 does not have the accumulators' width"},
       {op == operation::reduce_sum && k.wide_accumulators, "REDUCE_SUM needs 32-bit accumulators"},
       {finds_index && ((op == operation::arg_max_x ? taps.h : taps.w) != 1 || taps.area() > 32768),
        "ARGMAX looks along one axis, at most 32768 far"},
       {!k.ofm.present() && k.blocks().elements() > 1,
        "accumulators can be left only from a single block"},
       {k.ofm.reordered() && !can_reorder(k),
        "the operation cannot store its output in this order"},
       {!table_suits_output(k), "the table does not give the OFM's type"}});
  if (op == operation::matrix_product) return sound && check_matrix_product(k, log);
  return sound && (!is_resize(op) || check_resize(k, log));
}

/// Reports settings that only the documents describe, and on which Vela does not rely.
inline void check_u85_confirmed(const isa::kernel& k, finding_log& log) {
  const operation op = k.operation;
  const int size = k.ifm.element_bytes;
  const bool whole = k.ofm.present() && k.start == accumulator_start::reset;
  const bool wants_32_bits = op >= operation::clz && op <= operation::divide;
  const bool finds_index = op == operation::arg_max_x;
  detail::check_confirmed_maps(k, log);
  if (k.ofm.present()) detail::check_confirmed_output(k, log);
  log.enforce(
      hazard::unconfirmed,
      {{op == operation::logical_shift_right || op == operation::bit_xor ||
            op == operation::arg_max_y || op == operation::resize_replicate,
        "the operation is LSR, XOR, ARGMAX_Y or a replicating resize"},
       {k.window.upscale != upscale::off, "the input is upscaled"},
       {detail::has_uint32(k), "a 32-bit map is unsigned"},
       {is_pooling(op) && whole && detail::has_empty_window(k),
        "a pooling window holds only padding"},

       {finds_index && size == 2, "ARGMAX has a 16-bit input"},
       {(finds_index || op == operation::average_pool) && k.start != accumulator_start::reset,
        "ARGMAX or an average does not reset its accumulators"},
       {wants_32_bits && size != 4, "a shift, CLZ or DIV has a narrow input"},
       {has_weights(op) && size == 2 && !k.wide_accumulators,
        "a 16-bit convolution has 32-bit accumulators"},
       {is_elementwise(op) && op != operation::mul && size == 2 && !k.ifm.is_signed,
        "an elementwise input is uint16"}});
}

inline void check_u85_confirmed(const isa::transfer& t, finding_log& log) {
  log.enforce(
      hazard::unconfirmed,
      {{std::min({t.from.row_stride, t.from.plane_stride, t.to.row_stride, t.to.plane_stride}) < 0,
        "a stride is negative"},
       {t.pieces() > 1 && !t.indexed(), "a DMA has several dimensions but no indices"},
       {t.planes > 1 && t.to.indexed, "a scatter has three dimensions"}});
}

}  // namespace carina::npu::sim
