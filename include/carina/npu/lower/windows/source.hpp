#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "carina/npu/lower/windows/slide.hpp"
#include "carina/npu/lower/windows/window_job.hpp"
#include "carina/reference/parameters/activation.hpp"
#include "carina/reference/parameters/resize.hpp"
#include "carina/reference/parameters/window.hpp"

// A window can pad and double its input by itself, so it reads from before the operators that do
// only that. If nothing else needs their results, their primitives are dropped later.
namespace carina::npu {

/// The job of a convolution or a pool, still without its operation.
constexpr window_job window_job_of(context& c) {
  constexpr std::int64_t longest_span = 1 << 24;
  const attributes& options = c.attributes();
  const reference::window_geometry window = reference::window_of(c.graph(), c.node());
  if (std::max(std::int64_t{window.taps.h} * options.dilation.h,
               std::int64_t{window.taps.w} * options.dilation.w) > longest_span) {
    c.refuse("its dilated window spans more than ", longest_span, " pixels");
  }
  return {c.input(),
          c.output(),
          {window.taps.h, options.stride.h, options.dilation.h, window.rows.before},
          {window.taps.w, options.stride.w, options.dilation.w, window.columns.before},
          {.clamp = reference::output_range(c.node(), c.output_tensor())}};
}

namespace detail {

/// The node that makes `tensor_index` from an image that keeps its type and stays unchanged.
constexpr const node* image_producer(const context& c, int tensor_index) {
  const node* const n = c.producer(tensor_index);
  if (n == nullptr || !n->is<op::pad, op::padv2, op::resize_nearest_neighbor>()) return nullptr;
  const tensor& from = c.graph().input_of(*n);
  const tensor& to = c.graph().tensors[tensor_index];
  const bool plain = from.type == to.type && from.shape.rank() == 4 && !from.variable &&
                     !to.variable && !from.opaque && from.shape.elements() > 0 &&
                     from.shape[image::batches] == to.shape[image::batches] &&
                     from.shape[image::channels] == to.shape[image::channels];
  return plain ? n : nullptr;
}

constexpr bool pads_with(const graph& g, const node& n, std::int64_t value) {
  const tensor& amounts = g.input_of(n, 1);
  if (!n.is<op::pad, op::padv2>() || !amounts.constant() || amounts.shape.elements() != 8)
    return false;
  if (!n.has_input(2)) return g.output_of(n).zero_point() == value;
  return g.input_of(n, 2).constant() && g.input_of(n, 2).at(0) == value;
}

constexpr bool doubles(const graph& g, const node& n) {
  if (!n.is<op::resize_nearest_neighbor>()) return false;
  for (const int axis : {image::rows, image::columns}) {
    const int size = g.output_of(n).shape[axis];
    if (size != 2 * g.input_of(n).shape[axis] || size > largest_dimension) return false;
    const reference::resize_axis positions{n.attributes, axis, size / 2, size};
    for (int i = 0; i < size; ++i) {
      if (positions.nearest(i) != i / 2) return false;
    }
  }
  return true;
}

/// What a table adds to every 8-bit value, if that is all that it does.
constexpr std::optional<std::int32_t> offset_of(const graph& g, const node& n) {
  if (!n.is<op::lookup>() || g.input_of(n).type == element_type::boolean || g.input_of(n).variable)
    return {};
  const tensor& table = g.input_of(n, 1);
  for (int i = 1; i < table.shape.elements(); ++i) {
    if (table.at(i) != table.at(0) + i) return {};
  }
  return static_cast<std::int32_t>(table.at(0) - range_of(g.input_of(n).type).min);
}

/// A change between uint8 and int8, as at the start of many models, is only another zero point.
constexpr void absorb_offset(const context& c, window_job& job, int source) {
  const node* const n = c.producer(source);
  if (n == nullptr || !job.weighted() || job.input.element_bytes() != 1 ||
      c.graph().tensors[source].variable)
    return;
  if (const std::optional<std::int32_t> offset = offset_of(c.graph(), *n)) {
    job.input = c.contents(n->inputs[0])
                    .reshaped(job.input.shape)
                    .with_zero_point(job.input.zero_point - *offset);
  }
}

/// A 1x1 convolution of a doubled image gives each result four times. With few channels it is
/// fastest to make two at once, as the channels of a wide pixel, for even rows and then odd ones.
constexpr void convolve_then_double(context& c, window_job job) {
  const filter single = c.filter_at(job.settings.filter);
  job.settings.filter = c.add_filter(computed_filter(
      c, repeated_channels(single, 2), {}, single.inputs, [&](int output, int, int, int input) {
        return single.at(output % single.outputs(), 0, 0, input);
      }));
  const array pairs = with_wide_pixels(job.output, 2, 2);
  for (const int parity : {0, 1}) {
    job.output = pairs.slice(image::rows, parity, job.input.shape[image::rows], 2);
    slide(c, job);
  }
}

}  // namespace detail

/// Makes the job read from before a PAD with `value` that makes `source`, and updates `source`.
constexpr bool absorb_padding(const context& c, window_job& job, int& source, std::int64_t value) {
  const node* const n = detail::image_producer(c, source);
  if (n == nullptr || !detail::pads_with(c.graph(), *n, value)) return false;
  window_job inner = job;
  inner.input = c.contents(n->inputs[0]).with_zero_point(job.input.zero_point);
  for (const int axis : {image::rows, image::columns}) {
    const std::int64_t before = c.graph().input_of(*n, 1).at(std::int64_t{2} * axis);
    if (before < 0 || before > job.input.shape[axis] - inner.input.shape[axis]) return false;
    inner.along(axis).before += static_cast<int>(before);
    if (!detail::hardware_can_pad(inner, axis)) return false;
  }
  job = inner;
  source = n->inputs[0];
  return true;
}

/// Computes a job whose input is the node's first, and whose padding acts as the stored `value`.
constexpr void slide_over_source(context& c, window_job job, std::int64_t value) {
  if (c.refused()) return;
  int source = c.node().inputs[0];
  while (absorb_padding(c, job, source, value)) continue;

  const node* const n = detail::image_producer(c, source);
  const auto is_plain = [](const sliding& s) {
    return s.stride == 1 && s.dilation == 1 && s.taps <= sub_kernel_size;
  };
  if (n == nullptr || !c.accelerator().upscales() || !is_plain(job.down) || !is_plain(job.across) ||
      !detail::doubles(c.graph(), *n) ||
      std::max(job.input.shape[image::channels], job.output.shape[image::channels]) >
          largest_dimension) {
    detail::absorb_offset(c, job, source);
    return slide(c, job);
  }
  job.input = c.contents(n->inputs[0]).with_zero_point(job.input.zero_point);
  if (job.settings.operation == operation::convolution && job.down.taps * job.across.taps == 1 &&
      job.output.shape[image::channels] < mac_lanes) {
    return detail::convolve_then_double(c, job);
  }
  job.settings.window.upscale = upscale::nearest;
  for (int batch = 0; batch < job.output.shape[image::batches] && !c.refused(); ++batch) {
    c.emit(job.as_primitive(batch));
  }
}

}  // namespace carina::npu
