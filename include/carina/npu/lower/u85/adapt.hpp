#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "carina/npu/lower/context.hpp"
#include "carina/npu/lower/u85/curve_table.hpp"
#include "carina/npu/lower/windows/partial_sums.hpp"

// Lowerings are written once for all products. This restates the few primitives that a U85 cannot
// run as they are, in terms of others that give the same values.
namespace carina::npu {

namespace detail {

/// Each rule either replaces the primitive and returns true, or at most adjusts it.
class u85_adapter {
 public:
  constexpr explicit u85_adapter(context& c) : c_{c} {}

  constexpr void run() {
    for (bool again = true; again && !c_.refused();) {
      again = false;
      for (primitive& p : c_.take_primitives()) {
        const bool replaced = replace_scales(p) || replace_curve(p) || replace_zero_points(p) ||
                              replace_types(p) || replace_reversal(p);
        if (!replaced) c_.emit(p);
        again = again || replaced;
      }
    }
  }

 private:
  /// Emits `p` with a temporary as its output, and without its clamp or table.
  constexpr array into_temporary(primitive p, element_type type) {
    p.ofm = c_.temporary_map(p.ofm.shape, type);
    p.clamp = primitive{}.clamp;
    p.curve = curve::identity;
    p.table = none;
    c_.emit(p);
    return array::of(p.ofm);
  }

  /// Stores `f` where `p` would have stored its result, through the same clamp and table.
  constexpr void finish_like(const primitive& p, formula f) {
    f.settings.curve = p.curve;
    f.settings.table = p.table;
    c_.store(array::of(p.ofm), f.clamped(p.clamp));
  }

  /// Multipliers have 31 bits, so lowerings' way to round ties away from zero becomes a mode.
  static constexpr bool only_rounds(scaling s, rounding mode) {
    return s.multiplier == 1U << 31 && s.shift >= 31 && mode == rounding::double_round;
  }

  constexpr bool replace_scales(primitive& p) {
    if (p.filter != none) return replace_channel_scales(p);
    if (is_elementwise(p.operation) && p.ifm.type == element_type::int32)
      p.output_scale.multiplier = 1;
    if (only_rounds(p.output_scale, p.rounding)) {
      p.output_scale = {1, p.output_scale.shift - 31};
      p.rounding = rounding::symmetric;
    }
    if (p.output_scale.multiplier > INT32_MAX) c_.refuse("it needs a multiplier of 32 bits");
    return false;
  }

  /// A scale record has 32 bits of bias and 31 of multiplier or, for 16-bit inputs, 48 and 15.
  constexpr bool replace_channel_scales(primitive& p) {
    const bool wide = p.ifm.element_bytes() == 2;
    const auto fits = [wide](const channel_scale& s) {
      return wide ? s.scaling.multiplier <= INT16_MAX
                  : s.scaling.multiplier <= INT32_MAX && s.bias == saturate<std::int32_t>(s.bias);
    };
    if (std::ranges::all_of(c_.filter_at(p.filter).channels, fits)) return false;
    filter plain = c_.filter_at(p.filter);
    const bool rounds = std::ranges::all_of(plain.channels, [&p](const channel_scale& s) {
      return only_rounds(s.scaling, p.rounding);
    });
    vector<channel_scale> scales;
    for (channel_scale& s : plain.channels) {
      scales.push_back({0, s.scaling});
      s.scaling = {1, rounds ? s.scaling.shift - 31 : 0};
      if (!rounds && (!fits(s) || scales.back().scaling.multiplier > INT32_MAX))
        c_.refuse("it needs a bias of over 32 bits, or a multiplier of over 31");
    }
    p.filter = c_.add_filter(std::move(plain));
    if (rounds) {
      p.rounding = rounding::symmetric;
      return false;
    }
    scale_sums(p, into_temporary(p, element_type::int32), scales);
    return true;
  }

  /// With a shift for each channel, TFLite's steps go one by one.
  constexpr void scale_sums(const primitive& p, array sums, const vector<channel_scale>& scales) {
    const auto [least, most] =
        std::ranges::minmax(scales, {}, [](const channel_scale& s) { return s.scaling.shift; });
    if (least.scaling.shift == most.scaling.shift || p.rounding != rounding::double_round)
      return finish_sums(c_, array::of(p.ofm), sums, scales, p);
    const auto per_channel = [&](auto value_of) {
      return c_.constant({scales.count()}, element_type::int32,
                         [&](std::int64_t i) { return value_of(scales[i].scaling); });
    };
    if (least.scaling.shift < 31)
      sums = c_.let(sums << per_channel([](scaling s) { return std::max(31 - s.shift, 0); }));
    // A shift of 32 leaves nothing.
    const array multipliers =
        per_channel([](scaling s) { return s.shift < largest_shift ? s.multiplier : 0; });
    const array shifts = per_channel([](scaling s) { return std::clamp(s.shift - 31, 0, 31); });
    finish_like(p,
                (c_.let((sums * multipliers).shifted(31)) >> shifts).rounded(rounding::symmetric));
  }

  /// The curves come from a table, and ignore the clamp.
  constexpr bool replace_curve(primitive& p) {
    if (p.curve != curve::tanh && p.curve != curve::sigmoid) return false;
    if (!p.has_table()) p.table = c_.add_table(curve_table);
    if (!p.clamps()) return false;
    const view to = std::exchange(p.ofm, c_.temporary_map(p.ofm.shape, p.ofm.type));
    const value_range clamp = std::exchange(p.clamp, primitive{}.clamp);
    c_.emit(p);
    c_.store(array::of(to), (array::of(p.ofm) + 0).clamped(clamp));
    return true;
  }

  static constexpr bool only_scales(const primitive& p) {
    if (p.operation == operation::average_pool)
      return p.window == window{} && p.ifm.shape == p.ofm.shape;
    return p.operation == operation::add && !p.ifm2.present() && p.scalar == p.ifm2.zero_point &&
           p.operand_scaling == operand_scaling::both_16_bit && p.operand_scale == scaling{} &&
           p.second_operand_scale == scaling{};
  }

  /// An int16 input has no zero point, and an int16 output one of at most 8 bits.
  constexpr bool replace_zero_points(primitive& p) {
    const bool wide = p.ifm.type == element_type::int16;
    if (wide && p.operation == operation::max_pool && p.ifm.zero_point == p.ofm.zero_point)
      p.ifm.zero_point = p.ofm.zero_point = 0;
    if (wide && p.ifm.zero_point != 0 && only_scales(p)) {
      p.operation = operation::sub;
      p.swapped = false;
      p.ifm2 = {.type = element_type::int16};
      p.scalar = std::exchange(p.ifm.zero_point, 0);
    }
    if (wide && (p.ifm.zero_point != 0 || p.ifm2.zero_point != 0)) {
      c_.refuse("an int16 input has the zero point ",
                p.ifm.zero_point != 0 ? p.ifm.zero_point : p.ifm2.zero_point,
                ", and the Ethos-U85 takes only 0");
    }
    if (p.ofm.type != element_type::int16 ||
        range_of(element_type::int8).contains(p.ofm.zero_point))
      return false;
    const std::int32_t zero_point = std::exchange(p.ofm.zero_point, 0);
    finish_like(p, into_temporary(p, element_type::int32) + zero_point);
    return true;
  }

  /// Two operands have one type, and a sum over channels of bytes is a convolution.
  constexpr bool replace_types(primitive& p) {
    if (p.operation == operation::reduce_sum && p.ifm.element_bytes() == 1) {
      filter ones = uniform_filter(c_, 1, {0, std::exchange(p.output_scale, {})}, {},
                                   [](int, int) { return 1; });
      ones.step = {};
      ones.inputs = p.ifm.shape.c;
      p.operation = operation::convolution;
      p.filter = c_.add_filter(std::move(ones));
    }
    const bool takes_two = is_binary(p.operation) || p.operation == operation::matrix_product;
    if (!takes_two || p.ifm2.type == p.ifm.type) return false;
    const int offset = p.ifm.type == element_type::uint8 ? -INT8_MIN : INT8_MIN;
    if (p.ifm2.present()) {
      p.ifm2 = c_.let(converted(array::of(p.ifm2)), p.ifm.type, p.ifm2.zero_point + offset).map();
    } else {
      p.ifm2.type = p.ifm.type;
      p.ifm2.zero_point += offset;
      p.scalar += offset;
    }
    c_.emit(p);
    return true;
  }

  /// Only a pool can run backwards, and along only one axis.
  constexpr bool replace_reversal(primitive& p) {
    for (view* v : p.views()) *v = v->without_idle_reversals();
    if (std::min({p.ifm.stride_y, p.ifm.stride_x, p.ifm2.stride_y, p.ifm2.stride_x}) < 0)
      c_.refuse("it would read a tensor backwards");
    const bool pools = is_pooling(p.operation);
    if ((pools ? std::max(p.ofm.stride_y, p.ofm.stride_x)
               : std::min(p.ofm.stride_y, p.ofm.stride_x)) >= 0) {
      return false;
    }
    const array to = array::of(p.ofm);
    const array between = c_.temporary(to.shape, to.type, to.zero_point);
    p.ofm = (pools ? between.reversed(1) : between).map();
    c_.emit(p);
    c_.copy(pools ? to.reversed(1) : to, between);
    return true;
  }

  context& c_;
};

}  // namespace detail

/// Rewrites the primitives of the context's node, or refuses it.
constexpr void adapt_to_u85(context& c) { detail::u85_adapter{c}.run(); }

}  // namespace carina::npu
