#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/core/status.hpp"
#include "carina/npu/program/geometry.hpp"
#include "carina/npu/program/program.hpp"

// What the registers can hold and the hardware can do. Every primitive is checked against these.
namespace carina::npu {

inline constexpr int largest_dimension = 65536;
inline constexpr int largest_stride = 3;
inline constexpr int largest_dilation = 2;
inline constexpr int largest_shift = 63;
inline constexpr int largest_leading_pad = 127;
inline constexpr int largest_trailing_pad = 255;
inline constexpr int largest_filter_height = 64;
inline constexpr int largest_filter_area = 4096;
inline constexpr int largest_pool_height = 256;
inline constexpr int largest_pool_area = 65536;
inline constexpr int largest_padded_average = 8;

namespace detail {

constexpr status check_view(const view& v, const program& p) {
  const int bytes = v.element_bytes();
  if (v.type != element_type::int8 && v.type != element_type::uint8 &&
      v.type != element_type::int16 && v.type != element_type::int32) {
    return fail("it needs a feature map of type ", name_of(v.type));
  }
  const extent size = v.shape;
  if (std::min({size.h, size.w, size.c}) < 1 ||
      std::max({size.h, size.w, size.c}) > largest_dimension) {
    return fail("it needs a feature map of ", size, ", and each side must be 1 to ",
                largest_dimension);
  }
  if (!range_of(bytes == 4 ? element_type::int16 : v.type).contains(v.zero_point)) {
    return fail("the zero point ", v.zero_point, " is outside the range of ", name_of(v.type));
  }
  if (!v.present()) return {};
  if (const auto [first, last] = byte_extremes(v);
      first < 0 || last >= p.buffers[v.buffer].size_bytes) {
    return fail("it would touch bytes ", first, " to ", last + 1, " of a tensor of ",
                p.buffers[v.buffer].size_bytes);
  }
  if (v.offset % bytes != 0 || v.stride_y % bytes != 0 || v.stride_x % bytes != 0) {
    return fail("it needs a misaligned ", name_of(v.type), " feature map");
  }
  return {};
}

constexpr bool within(size_2d size, value_range range) {
  return range.contains(size.h) && range.contains(size.w);
}

constexpr status check_window(const primitive& p) {
  const window& w = p.window;
  const bool weighted = has_weights(p.operation);
  if (!within(w.stride, {1, largest_stride})) {
    return fail("it needs a stride of ", w.stride, ", and the most is ", largest_stride);
  }
  if (!within(w.dilation, {1, weighted ? largest_dilation : 1})) {
    return fail("it needs a dilation of ", w.dilation, ", and the most is ",
                weighted ? largest_dilation : 1);
  }
  const int height = weighted ? largest_filter_height : largest_pool_height;
  const int area = weighted ? largest_filter_area : largest_pool_area;
  if (!within(w.size, {1, area}) || w.dilated().h > height || w.dilated().area() > area) {
    return fail("it needs a window of ", w.size, ", and the most is ", height, " rows and ", area,
                " taps");
  }
  const size_2d after = trailing_pad(p);
  if (!within(p.pad, {0, largest_leading_pad}) ||
      std::max(after.h, after.w) > largest_trailing_pad) {
    return fail("it needs padding of ", p.pad, " before and ", after, " after, and the most is ",
                largest_leading_pad, " and ", largest_trailing_pad);
  }
  if (p.operation == operation::average_pool && is_padded(p) &&
      !within(w.size, {1, largest_padded_average})) {
    return fail("it needs a padded average over ", w.size, ", and the most is ",
                largest_padded_average, " a side");
  }
  return {};
}

constexpr status check_operands(const primitive& p, const program& whole) {
  const bool wide = p.ifm.type == element_type::int32;
  if (wide && !is_elementwise(p.operation) && p.operation != operation::reduce_sum) {
    return fail("it needs a window over int32 values");
  }
  if (!wide && p.operation >= operation::clz && p.operation <= operation::divide)
    return fail("it needs a shift of ", name_of(p.ifm.type), " values");
  if (wide && p.ifm.zero_point != 0)
    return fail("an int32 input has the zero point ", p.ifm.zero_point);
  if (is_elementwise(p.operation) && p.ifm.shape != p.ofm.shape) {
    return fail("it would compute ", p.ofm.shape, " values from ", p.ifm.shape);
  }
  if (!is_binary(p.operation) && p.operation != operation::matrix_product) return {};
  if (p.ifm2.element_bytes() != p.ifm.element_bytes()) {
    return fail("it mixes ", name_of(p.ifm.type), " and ", name_of(p.ifm2.type), " operands");
  }
  if (!p.ifm2.present() && !range_of(p.ifm2.type).contains(p.scalar)) {
    return fail("the scalar ", p.scalar, " does not fit its register");
  }
  return check_view(p.ifm2, whole);
}

inline constexpr value_range possible_shifts{0, largest_shift};
inline constexpr value_range possible_biases{-(std::int64_t{1} << 39), (std::int64_t{1} << 39) - 1};

constexpr status check_scaling(scaling s) {
  if (possible_shifts.contains(s.shift)) return {};
  return fail("its scales need a shift of ", s.shift, ", and the range is 0 to ", largest_shift);
}

constexpr status check_filter(const filter& f) {
  for (const channel_scale& channel : f.channels) {
    if (!possible_shifts.contains(channel.scaling.shift)) return check_scaling(channel.scaling);
    if (!possible_biases.contains(channel.bias)) {
      return fail("the bias ", channel.bias, " needs more than 40 bits");
    }
  }
  return {};
}

}  // namespace detail

/// Fails if the hardware cannot run the primitive, or if it strays outside its buffers.
constexpr status check_limits(const primitive& p, const program& whole) {
  status outcome = detail::check_view(p.ifm, whole);
  if (outcome) outcome = detail::check_view(p.ofm, whole);
  if (outcome) outcome = detail::check_operands(p, whole);
  const bool slides = !is_elementwise(p.operation) && !is_resize(p.operation) && !p.transposes;
  if (outcome && slides) outcome = detail::check_window(p);
  if (outcome) outcome = detail::check_scaling(p.output_scale);
  if (outcome) outcome = detail::check_scaling(p.operand_scale);
  if (outcome) outcome = detail::check_scaling(p.second_operand_scale);
  if (outcome && whole.buffers[p.ofm.buffer].constant()) outcome = fail("its output is a constant");
  return outcome;
}

}  // namespace carina::npu
