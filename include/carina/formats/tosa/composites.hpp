#pragma once

#include <cstdint>
#include <numeric>

#include "carina/formats/tosa/layers.hpp"
#include "carina/formats/tosa/translation.hpp"
#include "carina/graph/shape_inference.hpp"

/// Operators that the graph lacks, in terms of several that it has.
namespace carina::tosa {

/// Adds a node on the way to the output, whose shape follows from its operands.
template <operator_type Op>
constexpr int step(translation& t, element_type type, const vector<int>& operands,
                   const attributes& settings = {}) {
  const int to = t.temporary({}, type);
  if (!t.outcome) return to;
  const result<inferred_shape> found = infer_shape(t.g, t.emit<Op>(operands, settings, to), 0);
  if (t.require(found && *found, "its operands do not fit together"))
    t.g.tensors[to].shape = **found;
  t.require(static_cast<bool>(check_shape(t.g.tensors[to])), "it needs a tensor of ",
            t.g.tensors[to].shape, ", which is too large");
  return to;
}

/// For each frame of the output, the frames of the input under the kernel, side by side as
/// channels.
constexpr int stacked_frames(translation& t, int taps, const shape& pad, int stride, int dilation) {
  const shape clip = t.in().shape;
  const element_type type = t.in().type;
  const int frames = t.out().shape[1];
  const std::int64_t reach = std::int64_t{frames - 1} * stride + std::int64_t{taps - 1} * dilation;
  if (!t.require(reach + 1 == std::int64_t{clip[1]} + pad[0] + pad[1], "its kernel does not turn ",
                 clip, " into ", t.out().shape) ||
      !t.afford(std::int64_t{taps} * frames)) {
    return none;
  }
  const int amounts = add_integers(t.g, {5, 2}, vector{0, 0, pad[0], pad[1], 0, 0, 0, 0, 0, 0});
  const int padded =
      step<op::padv2>(t, type, {t.input(), amounts, t.scalar(t.zero_point(3, type), type)});
  vector<int> parts;
  for (int tap = 0; tap < taps && t.outcome; ++tap) {
    vector<int> taken;
    for (int frame = 0; frame < frames; ++frame) taken.push_back(frame * stride + tap * dilation);
    parts.push_back(
        step<op::gather>(t, type, {padded, add_integers(t.g, {frames}, taken)}, {.axis = 1}));
  }
  return step<op::concatenation>(t, type, parts, {.axis = 4});
}

/// A CONV2D over a batch of stacked frames.
constexpr void volume_convolution(translation& t) {
  const shape pad = t.numbers(0, "padding", 6, {0, max_step});
  const shape stride = t.numbers(1, "stride", 3, steps);
  const shape dilation = t.numbers(2, "dilation", 3, steps);
  if (!check_convolution(t, 5)) return;
  const shape clip = t.in().shape;
  const shape filter = t.in(1).shape;
  const shape size = t.out().shape;
  if (!t.require(filter[4] == clip[4] && size.rank() == 5 && size[0] == clip[0], "filters of ",
                 filter, " do not turn ", clip, " into ", size)) {
    return;
  }
  const int frames = stacked_frames(t, filter[1], pad, stride[0], dilation[0]);
  const int taps_last =
      step<op::transpose>(t, element_type::int8, {t.input(1), t.integers({0, 2, 3, 1, 4})});
  if (!t.outcome) return;
  const int images = size[0] * size[1];
  const int depth = filter[1] * filter[4];
  const int sums = t.temporary({images, size[2], size[3], size[4]}, t.out().type);
  emit_sums<op::conv_2d>(
      t,
      {t.view(frames, {images, clip[2], clip[3], depth}, zero_at(t.zero_point(3, t.in().type))),
       t.view(taps_last, {filter[0], filter[2], filter[3], depth},
              zero_at(t.zero_point(4, element_type::int8))),
       bias_of(t)},
      {.pad_before = {pad[2], pad[4]},
       .pad_after = {pad[3], pad[5]},
       .stride = {stride[1], stride[2]},
       .dilation = {dilation[1], dilation[2]}},
      sums);
  t.g.nodes.push_back(make_reshape(t.g, sums, t.output()));
}

/// Each row of the output gathers the update whose index it matches, if there is one.
constexpr void scatter(translation& t) {
  using enum element_type;
  if (!t.has_rank(0, 3) || !t.has_rank(1, 2) || !t.has_rank(2, 3)) return;
  const shape whole = t.in().shape;
  const int count = t.in(1).shape[1];
  if (!t.require(t.in(1).type == int32 && t.in(1).shape[0] == whole[0] &&
                     t.in(2).shape == shape{whole[0], count, whole[2]},
                 "its indices and updates do not fit ", whole) ||
      !t.afford(std::int64_t{whole[1]} + count)) {
    return;
  }
  const auto positions = [&t](const shape& size) {
    vector<int> values(size.elements());
    std::iota(values.begin(), values.end(), 0);
    return add_integers(t.g, size, values);
  };
  const int matches = step<op::equal>(
      t, boolean, {t.view(t.input(1), {whole[0], count, 1}), positions({whole[1]})});
  const int candidates =
      step<op::select_v2>(t, int32, {matches, positions({count, 1}), t.scalar(0, int32)});
  const int sources = step<op::reduce_max>(t, int32, {candidates, t.integers({1})});
  const int updates =
      step<op::gather>(t, t.in(2).type, {t.input(2), sources}, {.axis = 1, .batch_dims = 1});
  const int replaced = step<op::reduce_any>(t, boolean, {matches, t.integers({1})});
  t.emit<op::select_v2>({t.view(replaced, {whole[0], whole[1], 1}), updates, t.input()});
}

}  // namespace carina::tosa
