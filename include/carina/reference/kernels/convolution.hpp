#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/core/fixed_point.hpp"
#include "carina/reference/kernel.hpp"
#include "carina/reference/kernels/matrix.hpp"
#include "carina/reference/kernels/window_walk.hpp"
#include "carina/reference/parameters/window.hpp"

namespace carina::reference::detail {

template <class Value>
struct convolution {
  static constexpr void run(execution& e) {
    const shape& filter = e.in(1).shape;
    const int depth = filter[3];
    const int groups = e.in().shape[3] / depth;
    const int filters_per_group = filter[0] / groups;
    const matrix<Value> image{e.in(), depth};
    const matrix<Value> weights{e.in(1), filter.elements(1, 4)};
    matrix<Value> patch{1, filter.elements(1, 4)};
    layer_output output{e, filter[0]};

    for_each_window(e, [&](const vector<tap>& taps) {
      if (taps.size() < filter.elements(1, 3)) std::fill_n(patch.row(0), filter.elements(1, 4), 0);
      for (int group = 0, channel = 0; group < groups; ++group) {
        for (const tap& t : taps) {
          std::copy_n(image.row(t.pixel * groups + group), depth, patch.row(0) + t.index * depth);
        }
        for (const int end = channel + filters_per_group; channel < end; ++channel) {
          output.append(channel, weights.dot(channel, patch.row(0)));
        }
      }
    });
  }
};

constexpr bool inspect_convolution(inspection& c) {
  return inspect_weights(c) && c.yields_inferred();
}

constexpr kernel kernel_for(op::conv_2d /*type*/) {
  return {inspect_convolution, run_layer<convolution>};
}

template <class Value>
struct depthwise_convolution {
  static constexpr void run(execution& e) {
    const int channels = e.in(1).shape[3];
    const int depth = e.in().shape[3];
    const int multiplier = channels / depth;
    const matrix<Value> image{e.in(), depth};
    const matrix<Value> weights{e.in(1), channels};
    layer_output output{e, channels};
    vector<sum_of<Value>> sums(round_up(channels, matrix<Value>::chunk));

    for_each_window(e, [&](const vector<tap>& taps) {
      std::fill(sums.begin(), sums.end(), 0);
      for (const tap& t : taps) {
        const Value* const pixel = image.row(t.pixel);
        if (multiplier == 1) {
          weights.multiply_add(t.index, pixel, sums.data());
          continue;
        }
        for (int copy = 0; copy < multiplier; ++copy) {
          const Value* weight = weights.row(t.index) + copy;
          sum_of<Value>* sum = sums.data() + copy;
          for (int c = 0, at = 0; c < depth; ++c, at += multiplier)
            sum[at] += pixel[c] * weight[at];
        }
      }
      for (int c = 0; c < channels; ++c) output.append(c, sums[c]);
    });
  }
};

constexpr kernel kernel_for(op::depthwise_conv_2d /*type*/) {
  return {inspect_convolution, run_layer<depthwise_convolution>};
}

template <class Value>
struct transposed_convolution {
  static constexpr void run(execution& e) {
    const shape& filter = e.in(1).shape;
    const matrix<Value> image{e.in(2), filter[3]};
    const matrix<Value> weights{e.in(1), filter[3]};
    layer_output output{e, filter[0]};

    for_each_window(e, [&, area = filter.elements(1, 3)](const vector<tap>& taps) {
      for (int channel = 0; channel < filter[0]; ++channel) {
        sum_of<Value> sum = 0;
        for (const tap& t : taps) sum += weights.dot(channel * area + t.index, image.row(t.pixel));
        output.append(channel, sum);
      }
    });
  }
};

constexpr bool inspect_transposed(inspection& c) {
  if (!c.has_indices(0, 4) || !c.has_rank(1, 4, 4) || !c.has_rank(2, 4, 4) || !inspect_weights(c)) {
    return false;
  }
  const shape& filter = c.in(1).shape;
  const shape& image = c.in(2).shape;
  if (!c.require(filter[3] == image[3], "filters of ", filter, " do not fit an input of ", image)) {
    return false;
  }
  const auto size = [&](int axis) {
    return c.knows({0}) ? saturate<int>(c.in().at(axis)) : c.out().shape[axis];
  };
  return c.yields({image[0], size(1), size(2), filter[0]});
}

constexpr kernel kernel_for(op::transpose_conv /*type*/) {
  return {inspect_transposed, run_layer<transposed_convolution>};
}

}  // namespace carina::reference::detail
