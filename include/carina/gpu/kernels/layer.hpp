#pragma once

#include <cstdint>
#include <cstring>
#include <vector>

#include "carina/gpu/kernels/pointwise.hpp"
#include "carina/graph/operands.hpp"
#include "carina/reference/parameters/weighted.hpp"
#include "carina/reference/parameters/window.hpp"

/// What the layers with windows or weights share.
///
/// Their integer kernels see every byte as signed, so uint8 has its top bit flipped. They sum
/// x * (w - w0) over every tap, with x0 standing in for padding; the bias takes x0's share back.
namespace carina::gpu::detail {

/// How the pixels of an output draw on those of an image.
struct window {
  int batches = 1;
  size_2d input{};
  size_2d output{};
  size_2d taps{};
  size_2d stride{};
  size_2d dilation{};
  size_2d before{0, 0};
  bool transposed = false;

  bool pointwise() const {
    return taps == size_2d{} && stride == size_2d{} && input == output && before == size_2d{0, 0};
  }
};

inline window window_of(const graph& g, const node& n) {
  const reference::window_geometry geometry = reference::window_of(g, n);
  const shape& input = g.input_of(n, data_operand(n)).shape;
  const shape& output = g.output_of(n).shape;
  return {input[0],
          {input[1], input[2]},
          {output[1], output[2]},
          geometry.taps,
          n.attributes.stride,
          n.attributes.dilation,
          {geometry.rows.before, geometry.columns.before},
          n.is<op::transpose_conv>()};
}

/// A pixel of the image, which may be in the padding.
struct tap_source {
  code row;     ///< Always in bounds.
  code inside;  ///< Empty if it always is.
};

/// The window of one output pixel, in a kernel.
class window_cursor {
 public:
  window_cursor(writer& w, const window& geometry, const code& pixel) : window_{geometry} {
    const std::vector<code> at =
        unravel(w, pixel, {geometry.batches, geometry.output.h, geometry.output.w}, 3);
    const char* const origin = geometry.transposed ? "$0 + $2" : "$0 * $1 - $2";
    first_ = w.integer("$ * $", {at[0], geometry.input.area()});
    y_ = w.integer(origin, {at[1], geometry.stride.h, geometry.before.h});
    x_ = w.integer(origin, {at[2], geometry.stride.w, geometry.before.w});
  }

  tap_source source(writer& w, const code& tap) const {
    code inside;
    const code y =
        along(w, &size_2d::h, y_, format("quotient($, $)", {tap, window_.taps.w}), inside);
    const code x = along(w, &size_2d::w, x_, format("modulo($, $)", {tap, window_.taps.w}), inside);
    if (!inside.empty()) inside = w.let("bool", inside);
    return {w.integer(inside.empty() ? "$0 + $1 * $2 + $3" : "$4 ? $0 + $1 * $2 + $3 : 0",
                      {first_, y, window_.input.w, x, inside}),
            inside};
  }

 private:
  code along(writer& w, int size_2d::* axis, const code& origin, const code& tap,
             code& inside) const {
    const int size = window_.input.*axis;
    const int stride = window_.stride.*axis;
    if (window_.transposed) {
      const code spread = w.integer("$ - $", {origin, tap});
      inside = both(inside, format("$0 >= 0 && modulo($0, $1) == 0 && quotient($0, $1) < $2",
                                   {spread, stride, size}));
      return w.integer("quotient($, $)", {spread, stride});
    }
    code at = w.integer("$ + $ * $", {origin, tap, window_.dilation.*axis});
    const std::int64_t last = std::int64_t{window_.output.*axis - 1} * stride +
                              std::int64_t{window_.taps.*axis - 1} * window_.dilation.*axis;
    if (window_.before.*axis > 0) inside = both(inside, at + " >= 0");
    inside = both(inside, below(at, last + 1 - window_.before.*axis, size));
    return at;
  }

  window window_;
  code first_;
  code y_;
  code x_;
};

/// A node with weights, and where its input is.
struct layer {
  const graph& g;
  const node& n;
  view input;
  window geometry;
  number type;

  const tensor& weights() const { return g.input_of(n, 1); }
  bool integer() const { return type == number::q8; }
  element_type real_type() const {
    return type == number::f16 ? element_type::float16 : element_type::float32;
  }

  static int signed_zero(const tensor& t) {
    return t.zero_point() - (t.type == element_type::uint8 ? 128 : 0);
  }
  int input_zero() const { return signed_zero(g.input_of(n, data_operand(n))); }
  int weight_zero() const { return integer() ? signed_zero(weights()) : 0; }

  /// The weights as `float` or as signed bytes, in the file's order.
  template <class Value>
  std::vector<Value> weight_values() const {
    std::vector<Value> values(weights().shape.elements());
    std::memcpy(values.data(), weights().data.data(), values.size() * sizeof(Value));
    if constexpr (sizeof(Value) == 1) {
      const int flip = weights().type == element_type::uint8 ? 0x80 : 0;
      for (Value& value : values) value = static_cast<Value>(value ^ flip);
    }
    return values;
  }

  /// A quad or word of the input as the kernel multiplies it: signed, and zero in the padding.
  code operand(writer& w, code raw, const code& inside) const {
    if (input.type == element_type::uint8)
      raw = w.integer("$ ^ $", {raw, 0x80808080 - (1LL << 32)});
    if (inside.empty()) return raw;
    if (!integer()) return w.let("vec4", "$ ? $ : vec4_of(0.0f)", {inside, raw});
    const auto zeros = static_cast<std::int32_t>((input_zero() & 255) * 0x01010101U);
    return w.integer("$ ? $ : $", {inside, raw, zeros});
  }
};

/// The sum of w - w0 over the weights of each output channel.
inline std::vector<std::int64_t> weight_sums(const layer& l, int channels) {
  const std::vector<std::int8_t> weights = l.weight_values<std::int8_t>();
  const std::int64_t each = std::ssize(weights) / channels;
  const bool interleaved = l.n.is<op::depthwise_conv_2d>();
  std::vector<std::int64_t> sums(channels, -each * l.weight_zero());
  for (int c = 0; c < channels; ++c) {
    for (std::int64_t i = 0; i < each; ++i) {
      sums[c] += weights[interleaved ? i * channels + c : c * each + i];
    }
  }
  return sums;
}

inline stage real_output_stage(plan& p, const layer& l, int channels) {
  std::vector<float> values(round_up(channels, 4));
  if (const int bias = bias_operand(l.n); l.n.has_input(bias)) {
    std::memcpy(values.data(), l.g.input_of(l.n, bias).data.data(), channels * sizeof(float));
  }
  const view biases = add_constant(p, element_type::float32, values, round_up(channels, 4));
  return [l, biases](writer& w, const code& sums, const place& at) {
    const code biased =
        w.let("vec4", "$ + $", {sums, load_quad(w, biases, {"0", at.packet, at.lanes})});
    return activated(w, biased, l.n, l.g.output_of(l.n), 0);
  };
}

/// From sums to the node's output: bias, scaling and activation.
inline stage output_stage(plan& p, const layer& l, int channels) {
  if (!l.integer()) return real_output_stage(p, l, channels);
  const int pitch = round_up(channels, 4);
  const int bias = bias_operand(l.n);
  const std::vector<std::int64_t> totals = weight_sums(l, channels);
  std::vector<std::int32_t> rows(3 * pitch);  // Biases, factors and shifts.
  bool down = true;
  for (int c = 0; c < channels; ++c) {
    const quantised_multiplier factor = reference::channel_multiplier(l.g, l.n, c);
    const std::int64_t given = l.n.has_input(bias) ? l.g.input_of(l.n, bias).at(c) : 0;
    rows[c] = static_cast<std::int32_t>(given - l.input_zero() * totals[c]);
    rows[pitch + c] = factor.value;
    rows[2 * pitch + c] = factor.value == 0 ? -1 : factor.shift;
    down = down && rows[2 * pitch + c] < 0;
  }
  for (int c = 0; down && c < channels; ++c) rows[2 * pitch + c] = ~rows[2 * pitch + c];
  const view table = add_constant(p, element_type::int32, rows, pitch);
  return [l, table, down](writer& w, const code& sums, const place& at) {
    const tensor& output = l.g.output_of(l.n);
    const code scaled =
        w.let("ivec4", "$($ + $, $, $)",
              {down ? "scale_down" : "rescale", sums, load_quad(w, table, {"0", at.packet}),
               load_quad(w, table, {"1", at.packet}), load_quad(w, table, {"2", at.packet})});
    return activated(w, scaled, l.n, output, output.zero_point());
  };
}

}  // namespace carina::gpu::detail
