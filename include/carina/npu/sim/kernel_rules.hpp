#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "carina/npu/isa/operations.hpp"
#include "carina/npu/sim/arithmetic.hpp"
#include "carina/npu/sim/findings.hpp"

// Which combinations of a kernel's settings exist, and which of those have a known result.
namespace carina::npu::sim {

namespace detail {

inline bool is_unity(const isa::rescaling& s) {
  return s.by.multiplier == std::uint64_t{1} << s.by.shift;
}

inline bool has_empty_window(const isa::kernel& k) {
  const isa::padding& pad = k.padding;
  return std::max(pad.top, pad.bottom) >= k.window.size.h ||
         std::max(pad.left, pad.right) >= k.window.size.w;
}

inline bool has_uint32(const isa::kernel& k) {
  return std::ranges::any_of(std::array{&k.ifm, &k.ifm2, &k.ofm}, [](const isa::feature_map* map) {
    return map->element_bytes >= 4 && !map->is_signed;
  });
}

/// Tables go from 8 bits to the same type, from int16 to int16, or from int8 to 32 bits.
inline bool has_known_table(const isa::kernel& k) {
  if (k.ofm.element_bytes == 4) return k.output.clip_range == isa::activation::clip_to_int8;
  return clip_range_of(k) == range_of(k.ofm) && (k.ofm.element_bytes == 1 || k.ofm.is_signed);
}

inline void check_confirmed_pooling(const isa::kernel& k, finding_log& log) {
  const bool is_max = k.operation == operation::max_pool;
  const bool unscaled = is_max || (k.operation == operation::average_pool && k.padding.any());
  log.enforce(hazard::unconfirmed,
              {{unscaled && !is_unity(k.output_scale), "a maximum or a padded average is scaled"},
               {!unscaled && !k.global_scale, "a sum is not given the global scale"},
               {unscaled && k.window.upscale == upscale::zeros,
                "a maximum or a padded average is upscaled with zeros"},
               {has_empty_window(k), "a pooling window holds only padding"},
               {k.ifm.element_bytes == 4 && (k.ifm.layout != layout::nhwc || k.wide_accumulators),
                "a 32-bit REDUCE_SUM is not NHWC with 32-bit accumulators"}});
}

inline void check_confirmed_elementwise(const isa::kernel& k, finding_log& log) {
  const operation op = k.operation;
  const bool selects = op == operation::min || op == operation::max;
  const bool adds = op == operation::add || op == operation::sub;
  const bool scaled = !selects && op < operation::clz;
  const bool scales_operands =
      adds && (k.operand_scaling != operand_scaling::both_16_bit ||
               k.first_scale.by.multiplier != 1 || k.second_scale.by.multiplier != 1);
  const bool wide_input = k.ifm.element_bytes == 4;
  const bool widens = !wide_input && k.ofm.element_bytes == 4 && !k.output.has_table();
  log.enforce(hazard::unconfirmed,
              {{scaled && !k.global_scale, "a scaled operation is not given the global scale"},
               {!scaled && !is_unity(k.output_scale), "an unscaled operation is given a scale"},
               {selects && !k.has_scalar && k.ifm.zero_point != k.ifm2.zero_point,
                "MIN or MAX has maps with unequal zero points"},
               {wide_input && scales_operands, "32-bit operands are scaled"},
               {widens && (scales_operands ||
                           (k.output_scale.by.multiplier != 1 && !is_unity(k.output_scale))),
                "a narrower input has a multiplier on its way to a 32-bit output"},
               {wide_input && k.has_scalar, "a scalar stands for a 32-bit operand"}});
}

}  // namespace detail

/// The limits that all products share. False if the hardware has no such operation.
inline bool check_common_limits(const isa::kernel& k, finding_log& log) {
  const operation op = k.operation;
  const window& w = k.window;
  const bool divides = op == operation::average_pool && (k.on_u85 || k.padding.any());
  return log.enforce(
      hazard::bad_command,
      {{w.stride.h > 3 || w.stride.w > 3, "the stride is over 3"},
       {!has_weights(op) && w.dilation != size_2d{}, "only convolutions can be dilated"},
       {divides && std::max(w.size.h, w.size.w) > 8,
        "an average that divides by itself has a window over 8x8"},
       {op == operation::reduce_sum && (w.size != size_2d{} || k.ofm.shape.c != 1),
        "REDUCE_SUM needs a 1x1 kernel and one output channel"},
       {k.output.clips && k.output.min > k.output.max, "ACTIVATION_MIN is above ACTIVATION_MAX"}});
}

inline bool check_u55_limits(const isa::kernel& k, finding_log& log) {
  const operation op = k.operation;
  const window& w = k.window;
  const bool wide_input = k.ifm.element_bytes == 4;
  const bool is_curve = k.output.function != isa::activation::linear && !k.output.has_table();
  return log.enforce(
      hazard::bad_command,
      {{has_weights(op) && (w.dilated().h > 64 || w.dilated().area() > 4096),
        "a convolution's kernel is over 64 high or 4096 in area"},
       {w.size.h > 256, "a pooling window is over 256 high"},
       {!mixes_channels(op) && k.ifm.shape.c != k.ofm.shape.c, "the IFM and OFM differ in depth"},
       {wide_input && !is_elementwise(op) && op != operation::reduce_sum,
        "only elementwise operations and REDUCE_SUM take a 32-bit IFM"},
       {wide_input && (k.ifm.zero_point != 0 || k.ifm2.zero_point != 0),
        "a 32-bit input has a zero point"},
       {op >= operation::clz && !wide_input, "CLZ, SHR and SHL need a 32-bit IFM"},
       {(op == operation::clz || op == operation::shift_left) && k.ofm.element_bytes != 4,
        "CLZ and SHL need a 32-bit OFM"},
       {is_curve && k.ofm.element_bytes != 2, "tanh and sigmoid need a 16-bit OFM"},
       {k.output.has_table() && !detail::has_known_table(k), "no table has these types"}});
}

/// Reports settings whose effect is not publicly documented, and on which Vela does not rely.
inline void check_u55_confirmed(const isa::kernel& k, finding_log& log) {
  const value_range range = clip_range_of(k);
  const value_range clamp{k.output.min, k.output.max};
  log.enforce(
      hazard::unconfirmed,
      {{k.output.has_table() && (clamp.min > range.min || clamp.max < range.max),
        "a clamp narrower than the type is combined with a table"},
       {!k.output.has_table() && range != range_of(k.ofm), "the clip range is not the OFM's type"},
       {k.ofm.element_bytes == 1 && (!range.contains(clamp.min) || !range.contains(clamp.max)),
        "the clamp is outside the OFM's type"},
       {detail::has_uint32(k), "a 32-bit map is unsigned"},
       {has_weights(k.operation) && k.global_scale, "a convolution is given the global scale"}});
  if (is_elementwise(k.operation)) {
    detail::check_confirmed_elementwise(k, log);
  } else if (!has_weights(k.operation)) {
    detail::check_confirmed_pooling(k, log);
  }
}

}  // namespace carina::npu::sim
