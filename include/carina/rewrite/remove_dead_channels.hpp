#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "carina/core/status.hpp"
#include "carina/graph/axes.hpp"
#include "carina/graph/connections.hpp"
#include "carina/graph/graph.hpp"
#include "carina/graph/operands.hpp"
#include "carina/pipeline/pipeline.hpp"
#include "carina/rewrite/channel_ranges.hpp"
#include "carina/rewrite/editor.hpp"
#include "carina/rewrite/properties.hpp"

namespace carina {
namespace rewrite {

/// Works on chains: a layer that makes channels, nodes that keep them apart, and a layer that mixes
/// them, with nothing else reading the tensors in between.
class channel_pruner {
 public:
  constexpr explicit channel_pruner(graph& g) : g_{g}, links_{g} {}

  /// Prunes the chain that starts at this node, if any, and says whether that changed anything.
  constexpr bool prune(int first) {
    const vector<node*> chain = chain_from(first);
    if (chain.empty()) return false;
    const vector<value_range> bounds = bounds_along(chain);
    node& last = *chain.back();
    const vector<bool> live = live_channels(last, bounds);
    if (!live.contains(false) || !fold_into_bias(last, bounds, live)) return false;

    keep_channels(last.inputs[1], g_.input_of(last, 1).shape.rank() - 1, live);
    narrow_chain(chain, live);
    return true;
  }

 private:
  constexpr bool owns_weights(const node& n) const {
    return has_constant_parameters(g_, n) && links_.sole_reader(n.inputs[1]) != none &&
           is_rewritable(g_, n);
  }

  constexpr bool mixes_channels(const node& n) const {
    return n.is<op::conv_2d, op::fully_connected>() && owns_weights(n) &&
           g_.input_of(n).shape.from_back(0) == g_.input_of(n, 1).shape.from_back(0) &&
           g_.output_of(n).shape.from_back(0) == g_.input_of(n, 1).shape[0];
  }

  /// A reshape may flatten pixels into the last axis, where the channels then repeat.
  constexpr bool keeps_apart(const node& n, int channels) const {
    if (n.info().family != family::reshape &&
        !n.is<op::depthwise_conv_2d, op::average_pool_2d, op::max_pool_2d, op::mean, op::pad,
              op::padv2, op::lookup>()) {
      return false;
    }
    if (!has_constant_parameters(g_, n) || !is_rewritable(g_, n) ||
        !reference::is_quantised(g_.output_of(n))) {
      return false;
    }
    const shape& input = g_.input_of(n).shape;
    const int depth = g_.output_of(n).shape.from_back(0);
    if (n.info().family == family::reshape) return depth % channels == 0;
    if (n.is<op::mean>() && has_bit(axis_mask(g_.input_of(n, 1), input.rank()), input.rank() - 1)) {
      return false;
    }
    return depth == channels && input.from_back(0) == channels &&
           (!n.is<op::depthwise_conv_2d>() || owns_weights(n));
  }

  constexpr vector<node*> chain_from(int first) const {
    if (!mixes_channels(g_.nodes[first])) return {};
    const int channels = g_.output_of(g_.nodes[first]).shape.from_back(0);
    vector<node*> chain{&g_.nodes[first]};
    while (channels > min_channels) {
      const int next = links_.sole_reader(chain.back()->outputs[0]);
      if (next == none) break;
      const node& n = *chain.push_back(&g_.nodes[next]);
      if (mixes_channels(n)) return chain;
      if (!keeps_apart(n, channels)) break;
    }
    return {};
  }

  /// The bounds of each channel as it reaches the last node.
  constexpr vector<value_range> bounds_along(const vector<node*>& chain) const {
    const node& first = *chain.front();
    vector<value_range> bounds(g_.output_of(first).shape.from_back(0),
                               range_of(g_.input_of(first).type));
    for (int i = 0; i + 1 < chain.count(); ++i) {
      const node& n = *chain[i];
      if (i == 0 || n.is<op::depthwise_conv_2d>()) {
        const layer_bounds layer{g_, n};
        for (int c = 0; c < bounds.count(); ++c) bounds[c] = layer(c, bounds[c]);
      } else {
        for (value_range& channel : bounds) channel = bounds_after(g_, n, channel);
      }
    }
    return bounds;
  }

  /// The channels that the layer has a weight for, and whose part its bias cannot play.
  constexpr vector<bool> live_channels(const node& layer, const vector<value_range>& bounds) const {
    const tensor& weights = g_.input_of(layer, 1);
    const std::int64_t count = weights.shape.elements();
    const bool can_fold = layer.has_input(2) && !reads_padding(g_, layer);
    vector<bool> live(bounds.size());
    for (int c = 0; c < bounds.count(); ++c) {
      const value_range channel = bounds[c];
      if (channel.min == channel.max &&
          (can_fold || channel.min == g_.input_of(layer).zero_point())) {
        continue;
      }
      for (std::int64_t at = c; at < count && !live[c]; at += bounds.size()) {
        live[c] = weights.at(at) != weights.zero_point();
      }
    }
    for (int c = 0; std::ranges::count(live, true) < min_channels; ++c) live[c] = true;
    return live;
  }

  /// Adds what the dead channels contribute to the bias, unless that would overflow it.
  constexpr bool fold_into_bias(node& layer, const vector<value_range>& bounds,
                                const vector<bool>& live) {
    if (!layer.has_input(2)) return true;
    const tensor& weights = g_.input_of(layer, 1);
    const tensor& bias = g_.input_of(layer, 2);
    const std::int64_t row = weights.shape.elements() / weights.shape[0];
    const std::int32_t zero_point = g_.input_of(layer).zero_point();
    vector<int> contributing;
    for (int c = 0; c < live.count(); ++c) {
      if (!live[c] && bounds[c].min != zero_point) contributing.push_back(c);
    }
    byte_vector folded(bias.size_bytes());
    for (int unit = 0; unit < weights.shape[0]; ++unit) {
      std::int64_t sum = bias_of(g_, layer, unit);
      for (const int c : contributing) {
        for (std::int64_t at = c; at < row; at += live.size()) {
          sum +=
              (bounds[c].min - zero_point) * (weights.at(unit * row + at) - weights.zero_point());
        }
      }
      if (sum != saturate<std::int32_t>(sum)) return false;
      store_element(folded.data(), bias.type, unit, sum);
    }
    layer.inputs[2] = add_constant_like(g_, layer.inputs[2], bias.shape, std::move(folded));
    return true;
  }

  /// Drops the dead channels from every node of the chain but the last.
  constexpr void narrow_chain(const vector<node*>& chain, const vector<bool>& live) {
    for (int i = 0; i + 1 < chain.count(); ++i) {
      node& n = *chain[i];
      keep_channels(n.outputs[0], g_.output_of(n).shape.rank() - 1, live);
      if (n.info().family == family::reshape) {
        n = make_reshape(g_, n.inputs[0], n.outputs[0]);
      } else if (i == 0 || n.is<op::depthwise_conv_2d>()) {
        keep_channels(n.inputs[1], filter_output_axis(n), live);
        if (n.factors.size() > 1) n.factors = selected(n.factors.data(), n.factors.size(), 1, live);
        if (!n.has_input(2)) continue;
        tensor bias = g_.input_of(n, 2);  // Layers often share a bias, so each gets its own.
        bias.shape = {live.count()};
        bias.quantisation.axis = 0;
        n.inputs[2] = g_.add(std::move(bias));
        keep_channels(n.inputs[2], 0, live);
      }
    }
  }

  /// Keeps the blocks of `size` values whose positions, counted round and round, are live.
  template <class T>
  static constexpr vector<T> selected(const T* values, std::int64_t count, std::int64_t size,
                                      const vector<bool>& live) {
    vector<T> kept(count / live.size() * std::ranges::count(live, true));
    for (T* to = kept.begin(); to != kept.end();) {
      for (const bool keep : live) {
        for (std::int64_t i = 0; keep && i < size; ++i) *to++ = values[i];
        values += size;
      }
    }
    return kept;
  }

  constexpr void keep_channels(int index, int axis, const vector<bool>& live) {
    tensor& t = g_.tensors[index];
    t.source = none;
    if (t.constant()) {
      const std::int64_t block = reference::stride_of(t.shape, axis) * size_of(t.type);
      t.data = g_.pool.keep(selected(t.data.data(), t.size_bytes(), block, live));
    }
    quantisation& q = t.quantisation;
    if (q.per_channel() && q.axis == axis) {
      q.scales = selected(q.scales.data(), q.scales.size(), 1, live);
      if (q.zero_points.size() > 1) {
        q.zero_points = selected(q.zero_points.data(), q.zero_points.size(), 1, live);
      }
    }
    t.shape[axis] = t.shape[axis] / live.count() * static_cast<int>(std::ranges::count(live, true));
  }

  /// With a single scale, a FULLY_CONNECTED would round its multiplier differently.
  static constexpr int min_channels = 2;

  graph& g_;
  connections links_;
};

}  // namespace rewrite

/// Removes the channels that hold one value whatever the input, which training with weight decay
/// leaves in plenty, and those that no weight reads. The next layer's bias takes over their part.
struct remove_dead_channels {
  using needs = properties<shapes_settled, constants_folded, functions_tabulated, no_dead_nodes>;
  using provides = properties<>;
  using invalidates = properties<>;

  static constexpr status run(graph& g) {
    rewrite::channel_pruner pruner{g};
    bool changed = false;
    for (int index = 0; index < g.nodes.count(); ++index) changed = pruner.prune(index) || changed;
    // Filters that have gone may have been the only readers of earlier channels.
    for (int index = g.nodes.count() - 1; changed && index >= 0; --index) pruner.prune(index);
    return {};
  }
};

}  // namespace carina
