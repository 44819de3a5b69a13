#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "carina/core/status.hpp"
#include "carina/graph/graph.hpp"
#include "carina/graph/validation.hpp"
#include "carina/pipeline/pipeline.hpp"
#include "carina/reference/parameters/window.hpp"
#include "carina/rewrite/editor.hpp"
#include "carina/rewrite/properties.hpp"

namespace carina {

/// Turns SPACE_TO_BATCH_ND, a convolution and BATCH_TO_SPACE_ND, which is how TensorFlow spells a
/// dilated convolution in one or two dimensions, back into one.
struct restore_dilation {
  using needs = properties<shapes_settled, constants_folded, transposes_merged>;
  using provides = properties<>;
  using invalidates = properties<no_dead_nodes>;

  static constexpr status run(graph& g) {
    if (!g.contains<op::batch_to_space_nd>()) return {};
    rewrite::editor edit{g};
    edit.sweep([&](const node& n) {
      if (!n.is<op::batch_to_space_nd>() || !rewrite::is_rewritable(g, n)) return false;
      std::optional<dilated> found = match(edit, n);
      if (found) emit(edit, *found, n.outputs[0]);
      return found.has_value();
    });
    return {};
  }

 private:
  struct dilated {
    node convolution{};
    int source = none;
    shape image{};
    int pads[4][2]{};
  };

  /// A sequence is an image of one row.
  static constexpr shape as_image(const shape& s) {
    return s.rank() == 3 ? shape{s[0], 1, s[1], s[2]} : s;
  }

  static constexpr bool is_plain(const attributes& options) {
    return options.padding == padding::valid && options.stride == size_2d{} &&
           options.dilation == size_2d{};
  }

  static constexpr std::optional<dilated> match(rewrite::editor& edit, const node& gather) {
    using namespace rewrite;
    const graph& g = edit.g;
    const int filtered = edit.before_reshape(gather.inputs[0]);
    const node* const layer = edit.producer<op::conv_2d, op::depthwise_conv_2d>(filtered);
    if (layer == nullptr || !is_plain(layer->attributes) || !edit.has_one_use(filtered)) return {};
    const node* const spread =
        edit.producer<op::space_to_batch_nd>(edit.before_reshape(layer->inputs[0]));
    if (spread == nullptr || !has_constant_parameters(g, *spread) ||
        !has_constant_parameters(g, gather) ||
        g.input_of(*spread).shape.rank() != g.output_of(gather).shape.rank() ||
        as_image(g.output_of(*spread).shape) != g.input_of(*layer).shape ||
        as_image(g.input_of(gather).shape) != g.output_of(*layer).shape ||
        g.output_of(*spread).quantisation != g.input_of(*layer).quantisation) {
      return {};
    }

    dilated found{*layer, spread->inputs[0], as_image(g.input_of(*spread).shape)};
    const int axes = g.input_of(*spread).shape.rank() - 2;
    for (int i = 0; i < axes; ++i) {
      const std::int64_t block = g.input_of(*spread, 1).at(i);
      if (block != g.input_of(gather, 1).at(i) || block > max_step) return {};
      const int axis = 3 - axes + i;
      size_2d& dilation = found.convolution.attributes.dilation;
      (axis == 1 ? dilation.h : dilation.w) = static_cast<int>(block);
      for (const int side : {0, 1}) {
        const int at = 2 * i + side;
        const std::int64_t pad = g.input_of(*spread, 2).at(at) - g.input_of(gather, 2).at(at);
        if (pad < 0) return {};
        found.pads[axis][side] = static_cast<int>(pad);
      }
    }
    return found;
  }

  static constexpr bool pads_as(const graph& g, const dilated& found, padding mode) {
    const shape& filter = g.input_of(found.convolution, 1).shape;
    const size_2d dilation = found.convolution.attributes.dilation;
    bool same = true;
    for (const int axis : {1, 2}) {
      const reference::window_axis window = reference::slide(
          mode, found.image[axis], filter[axis], 1, axis == 1 ? dilation.h : dilation.w);
      same = same && window.before == found.pads[axis][0] && window.after == found.pads[axis][1];
    }
    return same;
  }

  static constexpr int padded(rewrite::editor& edit, int image, const dilated& found) {
    shape grown = found.image;
    vector<int> amounts;
    for (int axis = 0; axis < 4; ++axis) {
      for (const int amount : found.pads[axis]) grown[axis] += amounts.push_back(amount);
    }
    const int result = add_like(edit.g, image, grown);
    edit.emit({kind_of<op::pad>, {image, add_integers(edit.g, {4, 2}, amounts)}, {result}});
    return result;
  }

  static constexpr void emit(rewrite::editor& edit, dilated& found, int output) {
    graph& g = edit.g;
    node& layer = found.convolution;
    layer.source = none;
    layer.inputs[0] = edit.reshaped(found.source, layer.inputs[0], found.image);
    if (pads_as(g, found, padding::same)) {
      layer.attributes.padding = padding::same;
    } else if (!pads_as(g, found, padding::valid)) {
      layer.inputs[0] = padded(edit, layer.inputs[0], found);
    }
    const shape image = as_image(g.tensors[output].shape);
    const bool direct = image == g.tensors[output].shape &&
                        g.output_of(layer).quantisation == g.tensors[output].quantisation;
    const int filtered = direct ? output : add_like(g, layer.outputs[0], image);
    layer.outputs[0] = filtered;
    edit.emit(std::move(layer));
    if (!direct) edit.forward(filtered, output);
  }
};

}  // namespace carina
