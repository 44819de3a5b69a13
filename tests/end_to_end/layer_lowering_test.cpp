// Layers with windows or weights, over seeded shapes, types and scales: each must run wholly on the
// NPU and give the reference's results.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "support/sketch.hpp"

namespace {

using namespace carina;
using namespace carina::test;
using enum element_type;

/// A scale at which sums of `terms` products, in steps of `step`, use the range of `type`.
quantisation scale_for_sums(sketch& s, element_type type, float step, std::int64_t terms) {
  const float spread =
      std::sqrt(static_cast<float>(terms)) * static_cast<float>(s.between(400000, 2000000)) / 9973;
  return per_tensor(step * spread,
                    type == int16 ? 0 : s.between(-40, 40) + (type == uint8 ? 128 : 0));
}

/// Constant weights that suit the data, with a scale of about 1/128.
int weights_for(sketch& s, element_type data, const shape& size, int channel_axis,
                int largest = 127) {
  if (data == uint8) {
    return s.constant(
        {.type = uint8, .shape = size, .quantisation = per_tensor(0.008F, s.between(100, 150))},
        s.values(size.elements(), {128 - largest, 128 + largest}));
  }
  vector<float> scales(channel_axis != none && s.chance() ? size[channel_axis] : 1);
  for (float& scale : scales) scale = static_cast<float>(s.between(4000, 12000)) * 1e-6F;
  return s.constant({.shape = size, .quantisation = per_channel(scales, std::max(channel_axis, 0))},
                    s.values(size.elements(), {-largest, largest}));
}

int bias_for(sketch& s, element_type type, int channels) {
  return s.constant({.type = type, .shape = {channels}}, s.values(channels, {-9000, 9000}));
}

/// Adds weights of `size`, and perhaps a bias, to `inputs`, whose last is the data.
template <class Op>
void finish_layer(sketch& s, vector<int> inputs, const shape& size, attributes options,
                  int largest = 127) {
  const tensor data = s[inputs.back()];
  const int axis = std::same_as<Op, op::depthwise_conv_2d> ? 3 : 0;
  const std::int64_t terms = size.elements() / size[axis];
  inputs.insert(1, weights_for(s, data.type, size, axis, largest));
  if (s.between(0, 3) > 0) {
    const bool wide = data.type == int16 && (terms > 400 || s.chance());
    options.bias_type = wide ? int64 : int32;
    inputs.push_back(bias_for(s, options.bias_type, size[axis]));
  }
  options.activation = s.any_of({activation::identity, activation::identity, activation::relu});
  const float step = data.scale() * static_cast<float>(largest) / (128 * 128);
  s.finish_with<Op>(inputs, options, {scale_for_sums(s, data.type, step, terms)});
}

struct windowed {
  attributes options;
  size_2d image;
};

/// Half of these are windows that the hardware can take as they are.
windowed any_window(sketch& s, bool dilated) {
  const bool wild = s.chance();
  const auto pair = [&](int most) { return size_2d{s.between(1, most), s.between(1, most)}; };
  windowed w{{.padding = s.any_of({padding::same, padding::valid})}, pair(24)};
  w.options.window = pair(wild ? 11 : 4);
  if (s.chance()) w.options.stride = pair(wild ? 9 : 3);
  if (dilated && s.between(0, 2) == 0) w.options.dilation = pair(wild ? 8 : 2);
  if (w.options.padding == padding::valid) {
    w.image.h += (w.options.window.h - 1) * w.options.dilation.h;
    w.image.w += (w.options.window.w - 1) * w.options.dilation.w;
  }
  return w;
}

/// Images, which may come from a QUANTIZE, a nearest resize or a PAD that the window could absorb.
int images(sketch& s, size_2d size, int channels) {
  const element_type type = s.quantised_type();
  const int batches = s.any_of({1, 1, 1, 3});
  const bool padded = s.between(0, 2) == 0;
  const auto margin = [&](int length) {
    return padded ? s.between(0, std::min(3, (length - 1) / 2)) : 0;
  };
  const numbers pads{0, 0, margin(size.h), margin(size.h), margin(size.w), margin(size.w), 0, 0};
  const size_2d inner{size.h - static_cast<int>(pads[2] + pads[3]),
                      size.w - static_cast<int>(pads[4] + pads[5])};
  const int factor = inner.h % 2 == 0 && inner.w % 2 == 0 && s.chance() ? 2 : 1;
  int x = s.data(type, {batches, inner.h / factor, inner.w / factor, channels});
  if (type == int8 && s.one_in(4)) {
    const tensor wanted = s[x];
    x = s.input({.type = uint8,
                 .shape = wanted.shape,
                 .quantisation = per_tensor(wanted.scale(), wanted.zero_point() + 128)});
    x = s.apply<op::quantize>({x}, {}, {wanted.quantisation, int8});
  }
  if (factor == 2) {
    x = s.apply<op::resize_nearest_neighbor>({x, s.integers({inner.h, inner.w})},
                                             {.half_pixel_centers = s.chance()});
  }
  if (!padded) return x;
  if (s.chance()) return s.apply<op::pad>({x, s.integers({4, 2}, pads)});
  const int least =
      s.constant({.type = type, .quantisation = s[x].quantisation}, {range_of(type).min});
  return s.apply<op::padv2>({x, s.integers({4, 2}, pads), least});
}

TEST_CASE("CONV_2D") {
  check_seeds([](sketch& s) {
    const windowed w = any_window(s, true);
    const int groups = s.any_of({1, 1, 1, 2, 5});
    const int depth = s.between(1, s.chance() ? 4 : 36 / groups);
    const shape size{groups * s.between(1, 40 / groups), w.options.window.h, w.options.window.w,
                     depth};
    finish_layer<op::conv_2d>(s, {images(s, w.image, groups * depth)}, size, w.options);
  });
}

TEST_CASE("CONV_2D with few channels, on images large enough to fold") {
  check_seeds([](sketch& s) {
    const int stride = s.any_of({1, 1, 2, 2, 3, 4});
    const int most = s.any_of({1, 7, 7});
    const shape size{s.any_of({1, 2, 4, 12, 24}), s.between(1, most), s.between(1, most),
                     s.any_of({1, 1, 3, 16, 20})};
    const size_2d image{s.between(30, 50), s.chance() ? 96 : s.between(60, 90)};
    finish_layer<op::conv_2d>(
        s, {images(s, image, size[3])}, size,
        {.padding = s.any_of({padding::same, padding::valid}), .stride = {stride, stride}});
  });
}

TEST_CASE("CONV_2D with a tall kernel over a spectrogram") {
  check_seeds([](sketch& s) {
    const shape size{s.between(50, 90), s.between(5, 12), s.between(2, 5), s.between(1, 2)};
    const attributes options{.padding = s.any_of({padding::same, padding::valid}),
                             .stride = {s.between(1, 2), s.between(1, 2)}};
    finish_layer<op::conv_2d>(s, {images(s, {s.between(30, 50), s.between(8, 14)}, size[3])}, size,
                              options);
  });
}

TEST_CASE("DEPTHWISE_CONV_2D") {
  check_seeds([](sketch& s) {
    const windowed w = any_window(s, true);
    const int depth = s.any_of({1, s.between(2, 40), s.between(2, 40)});
    const shape size{1, w.options.window.h, w.options.window.w, depth * s.any_of({1, 1, 2, 3})};
    finish_layer<op::depthwise_conv_2d>(s, {images(s, w.image, depth)}, size, w.options);
  });
}

TEST_CASE("TRANSPOSE_CONV") {
  check_seeds([](sketch& s) {
    const attributes options{.padding = s.any_of({padding::same, padding::valid}),
                             .stride = {s.between(1, 4), s.between(1, 4)}};
    const shape from{s.between(1, 2), s.between(1, 9), s.between(1, 16), s.between(1, 20)};
    const shape size{s.any_of({1, 3, 8, 19}), s.between(1, 6), s.between(1, 6), from[3]};
    const auto length = [&](int axis, int stride) {
      const int taps = options.padding == padding::same ? 1 : size[axis];
      return (from[axis] - 1) * stride + taps +
             (s.chance() ? stride - 1 : s.between(0, stride - 1));
    };
    const int to =
        s.integers({from[0], length(1, options.stride.h), length(2, options.stride.w), size[0]});
    finish_layer<op::transpose_conv>(s, {to, s.data(s.quantised_type(), from)}, size, options);
  });
}

TEST_CASE("pools") {
  check_seeds([](sketch& s) {
    for (int i = 0; i < 2; ++i) {
      windowed w = any_window(s, false);
      w.options.activation = s.any_of({activation::identity, activation::relu});
      s.finish_with<op::average_pool_2d, op::max_pool_2d>({images(s, w.image, s.between(1, 20))},
                                                          w.options);
    }
  });
}

TEST_CASE("windows and tensors beyond the hardware's limits") {
  int variant = 0;
  const auto check = [&](auto draw) {
    CAPTURE(variant);
    sketch s{static_cast<unsigned>(variant)};
    draw(s);
    const result<model> built = s.finish();
    REQUIRE_OK(built);
    CHECK_EQ(wholly_exact(*built, variant++), "");
  };
  const auto convolve = [&](element_type type, const shape& image, const shape& size,
                            padding mode) {
    check([&](sketch& s) {
      finish_layer<op::conv_2d>(s, {s.data(type, image)}, size, {.padding = mode}, 3);
    });
  };
  convolve(int8, {1, 90, 2, 3}, {5, 70, 2, 3}, padding::same);
  convolve(uint8, {1, 71, 69, 2}, {5, 70, 66, 2}, padding::valid);
  convolve(int16, {1, 71, 69, 2}, {5, 70, 66, 2}, padding::valid);
  convolve(int8, {1, 1, 400, 9}, {9, 1, 300, 9}, padding::same);
  convolve(int8, {1, 1, 70001, 8}, {8, 1, 3, 8}, padding::same);
  convolve(int8, {1, 1, 1, 70000}, {2, 1, 1, 70000}, padding::same);
  convolve(int8, {1, 1, 1, 2}, {66000, 1, 1, 2}, padding::same);

  const auto pool = [&](const shape& image, size_2d window, padding mode) {
    check([&](sketch& s) {
      const int x = s.data(int8, image);
      s.finish_with<op::average_pool_2d>({x}, {.padding = mode, .window = window});
      s.finish_with<op::max_pool_2d>({x}, {.padding = mode, .window = window});
    });
  };
  pool({1, 300, 1, 3}, {280, 1}, padding::same);
  pool({1, 301, 291, 2}, {300, 290}, padding::valid);
}

TEST_CASE("MEAN and SUM") {
  check_seeds([](sketch& s) {
    const element_type type = s.quantised_type();
    const int x = s.data(type, s.any_shape());
    const int axes = s.integers(s.some_axes(s[x].shape.rank()));
    s.finish_with<op::mean>({x, axes}, {.keep_dims = s.chance()},
                            {scale_for_sums(s, type, s[x].scale() / 128, 1)});
    // At a whole ratio, many sums lie on ties, which rounding errors in float break either way.
    s.finish_with<op::sum>(
        {x, axes}, {},
        {per_tensor(s[x].scale() * static_cast<float>(s.between(1, 40)), s[x].zero_point())});
    s.finish_with<op::sum>({x, axes}, {.keep_dims = s.chance()},
                           {scale_for_sums(s, type, s[x].scale(), 1)});
  });
}

TEST_CASE("FULLY_CONNECTED") {
  check_seeds([](sketch& s) {
    const element_type type = s.quantised_type();
    const int x = s.data(type, s.any_shape(1, 4));
    const shape size{s.between(1, 50), s[x].shape.from_back(0)};
    finish_layer<op::fully_connected>(s, {x}, size, {.keep_dims = s.chance()});

    const int weights = s.data(type == int16 ? int8 : type, size);
    const int bias = s.chance() ? none : bias_for(s, type == int16 ? int64 : int32, size[0]);
    s.finish_with<op::fully_connected>(
        {x, weights, bias}, {},
        {scale_for_sums(s, type, s[x].scale() * s[weights].scale(), size[1])});
  });
}

TEST_CASE("BATCH_MATMUL") {
  check_seeds([](sketch& s) {
    const element_type type = s.any_of({int8, int16});
    const attributes options{.adjoint_lhs = s.chance(), .adjoint_rhs = s.chance()};
    const shape batches{s.between(1, 2), s.between(1, 3)};
    const int terms = s.between(1, s.between(0, 5) == 0 ? 508 : 40);
    const int constant_side = s.between(0, 3);
    const auto operand = [&](int side, bool terms_last) {
      shape size = s.thinned(batches);
      const int rows = s.between(1, 12);
      size.push_back(terms_last ? rows : terms);
      size.push_back(terms_last ? terms : rows);
      return side == constant_side ? s.data_or_constant(type, size) : s.data(type, size);
    };
    const int a = operand(0, !options.adjoint_lhs);
    const int b = operand(1, options.adjoint_rhs);
    // Some of the int16 scales are fine enough for most sums to saturate.
    const float step =
        s[a].scale() * s[b].scale() * (type == int16 ? s.any_of({256.0F, 256.0F, 0.5F}) : 1);
    s.finish_with<op::batch_matmul>({a, b}, options, {scale_for_sums(s, type, step, terms)});
  });
}

TEST_CASE("RESIZE_BILINEAR") {
  check_seeds([](sketch& s) {
    const element_type type = s.quantised_type();
    const int mode = s.between(0, 2);
    const attributes options{.align_corners = mode == 1, .half_pixel_centers = mode == 2};
    const shape from{s.between(1, 2), s.between(1, 9), s.between(1, 9), s.between(1, 20)};
    const bool doubling = type == uint8 || s.chance();
    const auto length = [&](int size) {
      const int edge = options.align_corners ? 1 : 0;
      return doubling ? ((size - edge) << s.between(0, 3)) + edge : s.between(1, 30);
    };
    s.finish_with<op::resize_bilinear>(
        {s.data(type, from), s.integers({length(from[1]), length(from[2])})}, options);
  });
}

TEST_CASE("SVDF") {
  check_seeds([](sketch& s) {
    const int batches = s.between(1, 2);
    const int units = s.between(1, 20);
    const int rank = s.between(1, 3);
    const shape times{units * rank, s.between(1, 10)};
    const int x = s.data(int8, {batches, s.between(1, 40)});
    const element_type type = s.any_of({int8, int16});
    // At the finest scale, sums overflow.
    const float fineness = type == int16 ? s.any_of({1.0F / 32, 1.0F / 256}) : 1;
    const int state = s.variable({.type = type,
                                  .shape = {batches, times[0] * times[1]},
                                  .quantisation = per_tensor(s[x].scale() * 4 * fineness)});
    const auto largest = static_cast<int>(127 / fineness);
    s.finish_with<op::svdf>(
        {x, weights_for(s, int8, {times[0], s[x].shape[1]}, none),
         s.constant({.type = type, .shape = times, .quantisation = per_tensor(0.008F * fineness)},
                    s.values(times.elements(), {-largest, largest})),
         s.chance() ? none : bias_for(s, int32, units), state},
        {.rank = rank},
        {.quantisation = scale_for_sums(s, int8, s[x].scale() / 32, times[1]),
         .shape = shape{batches, units}});
  });
}

void draw_lstm(sketch& s) {
  const element_type type = s.any_of({int8, int8, int16});
  const attributes options{.activation = activation::tanh,
                           .time_major = s.chance(),
                           .cell_clip = s.any_of({0.0F, 1.5F})};
  const shape sequence{s.between(1, 4), s.between(1, 4), s.between(1, 90)};
  const int units = s.between(1, s.chance() ? 3 : 24);
  const shape state{sequence[options.time_major ? 1 : 0], units};
  const quantisation hidden =
      type == int16 ? per_tensor(1.0F / 32000) : per_tensor(1.0F / 120, s.between(-5, 5));
  vector<int> inputs(24, none);
  inputs[0] = s.data(type, sequence);
  for (int gate = 0; gate < 4; ++gate) {
    inputs[1 + gate] = weights_for(s, type, {units, sequence[2]}, none);
    inputs[5 + gate] = weights_for(s, type, {units, units}, none);
    inputs[12 + gate] = bias_for(s, type == int16 ? int64 : int32, units);
  }
  inputs[18] = s.variable({.type = type, .shape = state, .quantisation = hidden});
  inputs[19] = s.variable({.type = int16,
                           .shape = state,
                           .quantisation = per_tensor(std::ldexp(1.0F, -s.between(10, 15)))});
  s.finish_with<op::unidirectional_sequence_lstm>(
      inputs, options, {.quantisation = hidden, .shape = shape{sequence[0], sequence[1], units}});
}

TEST_CASE("UNIDIRECTIONAL_SEQUENCE_LSTM") { check_seeds(draw_lstm); }

int convolved(sketch& s, int x, int outputs, size_2d taps, const attributes& options = {}) {
  const shape size{outputs, taps.h, taps.w, s[x].shape[3]};
  const int weights = weights_for(s, s[x].type, size, 0);
  return s.apply<op::conv_2d>(
      {x, weights, bias_for(s, int32, outputs)}, options,
      {scale_for_sums(s, s[x].type, s[x].scale() / 128, size.elements() / outputs)});
}

TEST_CASE("what Vela 5.1 miscompiles for the U85") {
  check_on_u85("an int16 convolution with an int32 bias", [](sketch& s) {
    s.output(convolved(s, s.data(int16, {1, 6, 7, 5}), 20, {3, 3}, {.bias_type = int32}));
  });
  check_on_u85("FULLY_CONNECTED with run-time weights and a bias", [](sketch& s) {
    for (const element_type type : {int8, int16}) {
      const int x = s.data(type, {3, 20});
      const int weights = s.input({.shape = {9, 20}, .quantisation = per_tensor(0.008F)});
      s.finish_with<op::fully_connected>({x, weights, bias_for(s, int32, 9)}, {.bias_type = int32},
                                         {scale_for_sums(s, type, s[x].scale() / 128, 20)});
    }
  });
  check_on_u85("a nearest resize by a fraction", [](sketch& s) {
    s.finish_with<op::resize_nearest_neighbor>({s.data(int8, {1, 6, 4, 5}), s.integers({10, 7})});
  });
  check_on_u85("a comparison of two scales", [](sketch& s) {
    const int a = s.input({.shape = {64, 1, 4}, .quantisation = per_tensor(0.00213F, 3)});
    const int b = s.input({.shape = {1, 64, 4}, .quantisation = per_tensor(0.00171F, -9)});
    s.finish_with<op::equal>({a, b});
    s.finish_with<op::less>({a, b});
  });
  check_on_u85("SUM over two axes", [](sketch& s) {
    const int x = s.data(int8, {1, 5, 6, 7});
    s.finish_with<op::sum>({x, s.integers({1, 2})}, {},
                           {per_tensor(8 * s[x].scale(), s[x].zero_point())});
  });
  check_on_u85("extremes over channels, without keep_dims", [](sketch& s) {
    const int x = s.data(int8, {1, 5, 6, 7});
    s.finish_with<op::reduce_max>({x, s.integers({3})});
    s.finish_with<op::reduce_min>({x, s.integers({3})});
  });
  check_on_u85("MIRROR_PAD of channels", [](sketch& s) {
    s.finish_with<op::mirror_pad>(
        {s.data(int8, {1, 4, 5, 6}), s.integers({4, 2}, {0, 0, 1, 1, 2, 0, 2, 3})});
  });
  check_on_u85("BATCH_MATMUL by one constant for all batches", [](sketch& s) {
    const int x = s.data(int8, {3, 5, 12});
    s.finish_with<op::batch_matmul>({x, weights_for(s, int8, {1, 12, 7}, none)}, {},
                                    {scale_for_sums(s, int8, s[x].scale() / 128, 12)});
  });
  check_on_u85("DIV of uint8", [](sketch& s) {
    const int divisors = s.constant(
        {.type = uint8, .shape = {6}, .quantisation = per_tensor(0.02F)}, s.values(6, {30, 255}));
    const int x = s.data(uint8, {9, 6});
    s.finish_with<op::div>({x, divisors}, {}, {per_tensor(s[x].scale() / 5, 128)});
  });
  check_on_u85("EXP of int16", [](sketch& s) {
    s.finish_with<op::exp>({s.data(int16, {40, 50})}, {}, {s.any_scale(int16)});
  });
  check_on_u85("an LSTM", draw_lstm);
  check_on_u85("CAST from int32 to int64", [](sketch& s) {
    s.finish_with<op::cast>({s.data(int32, {5, 9})}, {}, {.type = int64});
  });
  check_on_u85("channels reversed after a convolution", [](sketch& s) {
    const int x = convolved(s, s.data(int8, {1, 6, 6, 8}), 40, {1, 1});
    s.finish_with<op::reverse_v2>({x, s.integers({3})});
  });
  check_on_u85(
      "BLOCKDEP after a transposition, for a long stride, and for a product", [](sketch& s) {
        const int x = convolved(s, s.data(int8, {1, 24, 40, 8}), 32, {1, 1});
        const int turned = s.apply<op::transpose>({x, s.integers({0, 3, 1, 2})});
        const int strided =
            convolved(s, convolved(s, turned, 16, {1, 1}), 16, {1, 1}, {.stride = {3, 3}});
        s.finish_with<op::batch_matmul>({s.data(int8, {1, 1, 5, 16}), strided},
                                        {.adjoint_rhs = true},
                                        {scale_for_sums(s, int8, s[strided].scale() / 20, 16)});
      });
}

TEST_CASE("a layer whose bias could overflow TFLite's sum stays on the CPU") {
  const auto with_weight = [](std::int64_t weight) {
    sketch s{0};
    const int x = s.input({.shape = {1, 4}, .quantisation = per_tensor(0x1p-13F)});
    const int weights = s.constant({.shape = {2, 4}, .quantisation = per_tensor(0x1p-13F)},
                                   {1, 2, 3, 4, weight, 0, 0, 0});
    const int bias = s.constant({.type = int32, .shape = {2}}, {0, INT32_MIN});
    s.finish_with<op::fully_connected>({x, weights, bias}, {}, {per_tensor(1)});
    return trial{*s.finish(), 0};
  };
  const trial overflowing = with_weight(100);
  CHECK_CONTAINS(overflowing.on_cpu, "could overflow");
  CHECK_EQ(overflowing.faults, "");
  // Converters give dead channels just such a bias.
  const trial dead = with_weight(0);
  CHECK_EQ(dead.on_cpu + dead.faults, "");
}

}  // namespace
