#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "carina/core/integer.hpp"
#include "carina/core/status.hpp"
#include "carina/graph/axes.hpp"
#include "carina/graph/graph.hpp"
#include "carina/graph/operands.hpp"
#include "carina/graph/shape_algebra.hpp"

namespace carina {

/// Empty when the shape depends on data, or when there is no rule for the operator.
using inferred_shape = std::optional<shape>;

namespace detail {

/// Works out a node's output shape from its inputs, checking on the way that they fit together.
class shape_rules : shape_algebra {
 public:
  constexpr shape_rules(const graph& g, const node& n) : shape_algebra{g, n}, a_{n.attributes} {}

  constexpr result<inferred_shape> infer(int output) {
    const inferred_shape found = apply(output);
    if (!outcome_) return outcome_;
    return found;
  }

 private:
  constexpr inferred_shape apply(int output) {
    if (n_.info().family == family::reduction) return reduced();
    switch (n_.kind) {
      case kind_of<op::conv_2d>:
      case kind_of<op::depthwise_conv_2d>: return convolution();
      case kind_of<op::transpose_conv>: return transposed_convolution();
      case kind_of<op::average_pool_2d>:
      case kind_of<op::max_pool_2d>: return windowed(a_.window, in(0).from_back(0));
      case kind_of<op::fully_connected>: return fully_connected();
      case kind_of<op::batch_matmul>: return matrix_product();
      case kind_of<op::resize_bilinear>:
      case kind_of<op::resize_nearest_neighbor>: return resized();
      case kind_of<op::plain_sum>:
      case kind_of<op::arg_max>:
      case kind_of<op::arg_min>: return reduced();
      case kind_of<op::softmax>:
      case kind_of<op::log_softmax>:
      case kind_of<op::l2_normalization>:
      case kind_of<op::zeros_like>:
      case kind_of<op::table>:
      case kind_of<op::lookup>: return in(0);
      case kind_of<op::select>: return broadcast(in(1), in(2));
      case kind_of<op::reverse_v2>: return reversed();
      case kind_of<op::concatenation>: return concatenated();
      case kind_of<op::pack>: return packed();
      case kind_of<op::unpack>: return unpacked();
      case kind_of<op::split>: return split_evenly();
      case kind_of<op::split_v>: return split_by_sizes(output);
      case kind_of<op::slice>: return sliced();
      case kind_of<op::pad>:
      case kind_of<op::padv2>:
      case kind_of<op::mirror_pad>: return padded();
      case kind_of<op::transpose>: return transposed();
      case kind_of<op::tile>: return tiled();
      case kind_of<op::gather>: return gathered();
      case kind_of<op::depth_to_space>:
      case kind_of<op::space_to_depth>: return rearranged();
      case kind_of<op::shape>: return shape{in(0).rank()};
      default: return n_.info().family == family::pointwise ? pointwise() : inferred_shape{};
    }
  }

  // Layers.

  constexpr inferred_shape convolution() {
    if (!has_rank(0, 4) || !has_rank(1, 4)) return {};
    const shape& weights = in(1);
    const bool depthwise = n_.is<op::depthwise_conv_2d>();
    const int depth = in(0)[3];
    const int channels = weights[filter_output_axis(n_)];
    const bool fits = depthwise
                          ? weights[0] == 1 && divides(depth, channels)
                          : divides(weights[3], depth) && divides(depth / weights[3], channels);
    if (!check_filter(fits)) return {};
    return windowed({weights[1], weights[2]}, channels);
  }

  constexpr inferred_shape transposed_convolution() {
    if (!has_rank(1, 4) || !has_rank(2, 4)) return {};
    if (!check_filter(in(1)[3] == in(2)[3]) || !known(0, 4)) return {};
    return shape{in(2)[0], dimension(value(0, 1)), dimension(value(0, 2)), in(1)[0]};
  }

  constexpr inferred_shape fully_connected() {
    if (!has_rank(1, 2)) return {};
    const int depth = in(1)[1];
    const bool fits = a_.keep_dims ? in(0).rank() > 0 && in(0).from_back(0) == depth
                                   : divides(depth, in(0).elements());
    if (!check_filter(fits)) return {};
    if (!a_.keep_dims) return shape{dimension(in(0).elements() / depth), in(1)[0]};
    return replaced(in(0), in(0).rank() - 1, in(1)[0]);
  }

  constexpr bool check_filter(bool fits) {
    const int bias = bias_operand(n_);
    const quantisation& q = g_.input_of(n_, 1).quantisation;
    const int channels = in(1)[filter_output_axis(n_)];
    return require(fits && in(1).elements() > 0, "has weights of ", in(1), " for an input of ",
                   in(data_operand(n_))) &&
           require(!q.per_channel() || q.scales.size() == channels, "has ", q.scales.size(),
                   " weight scales for ", channels, " channels") &&
           (!n_.has_input(bias) || in(bias).elements() == 0 ||
            require(in(bias).elements() == channels, "has ", in(bias).elements(), " biases for ",
                    channels, " channels"));
  }

  constexpr inferred_shape windowed(size_2d window, int channels) {
    if (!has_rank(0, 4)) return {};
    const auto along = [&](std::int64_t size, std::int64_t taps, int dilation, int stride) {
      const std::int64_t lost = a_.padding == padding::same ? 0 : (taps - 1) * dilation;
      require(lost < size, "has a window of ", window, " that does not fit its input, ", in(0));
      return dimension(ceil_div(size - lost, stride));
    };
    const std::int64_t rows = std::int64_t{in(0)[1]} + a_.pad_before.h + a_.pad_after.h;
    const std::int64_t columns = std::int64_t{in(0)[2]} + a_.pad_before.w + a_.pad_after.w;
    return shape{in(0)[0], along(rows, window.h, a_.dilation.h, a_.stride.h),
                 along(columns, window.w, a_.dilation.w, a_.stride.w), channels};
  }

  constexpr inferred_shape matrix_product() {
    const int row = a_.adjoint_lhs ? 0 : 1;
    const int column = a_.adjoint_rhs ? 1 : 0;
    if (!require(in(0).rank() >= 2 && in(1).rank() >= 2 &&
                     in(0).from_back(1 - row) == in(1).from_back(1 - column),
                 "cannot multiply ", in(0), " by ", in(1))) {
      return {};
    }
    shape out = broadcast(part(in(0), 0, in(0).rank() - 2), part(in(1), 0, in(1).rank() - 2));
    out.push_back(in(0).from_back(row));
    out.push_back(in(1).from_back(column));
    return out;
  }

  constexpr inferred_shape resized() {
    if (!has_rank(0, 4) || !known(1, 2)) return {};
    return shape{in(0)[0], dimension(value(1, 0)), dimension(value(1, 1)), in(0)[3]};
  }

  constexpr inferred_shape reduced() {
    if (!known(1)) return {};
    if (in(0).rank() == 0) return in(0);
    check_axes();
    return reduced_shape(in(0), g_.input_of(n_, 1), a_.keep_dims);
  }

  /// Those that input 1 lists.
  constexpr void check_axes() {
    for (int i = 0; i < in(1).elements(); ++i) axis(value(1, i), in(0).rank());
  }

  constexpr shape pointwise() {
    shape out = in(0);
    for (int i = 1; i < n_.inputs.count(); ++i) out = broadcast(out, in(i));
    return out;
  }

  // Movement.

  constexpr shape reversed() {
    if (known(1)) check_axes();
    return in(0);
  }

  constexpr shape concatenated() {
    const int along = axis(a_.axis, in(0).rank());
    std::int64_t total = 0;
    for (int i = 0; i < n_.inputs.count(); ++i) {
      require(replaced(in(i), along, 0) == replaced(in(0), along, 0), "cannot join ", in(0),
              " and ", in(i), " along axis ", along);
      total += in(i)[along];
    }
    return replaced(in(0), along, dimension(total));
  }

  constexpr shape packed() {
    for (int i = 1; i < n_.inputs.count(); ++i) {
      require(in(i) == in(0), "cannot stack ", in(0), " and ", in(i));
    }
    const int along = axis(a_.axis, in(0).rank() + 1);
    return spliced(in(0), along, along, {n_.inputs.count()});
  }

  constexpr shape unpacked() {
    const int along = axis(a_.axis, in(0).rank());
    require(in(0)[along] == n_.outputs.size(), "has ", n_.outputs.size(), " outputs for axis ",
            along, " of ", in(0));
    return spliced(in(0), along, along + 1, {});
  }

  constexpr inferred_shape split_evenly() {
    if (!known(0, 1)) return {};
    const int along = axis(value(0, 0), in(1).rank());
    const int parts = n_.outputs.count();
    require(divides(parts, in(1)[along]), "cannot split axis ", along, " of ", in(1), " in ",
            parts);
    return replaced(in(1), along, in(1)[along] / parts);
  }

  constexpr inferred_shape split_by_sizes(int output) {
    if (!known(1, n_.outputs.count()) || !known(2, 1)) return {};
    const int along = axis(value(2, 0), in(0).rank());
    // The sizes are added up only where that is needed, lest many outputs take quadratic time.
    if (output > 0 && value(1, output) != -1)
      return replaced(in(0), along, dimension(value(1, output)));
    std::int64_t rest = in(0)[along];
    int open = 0;
    for (int i = 0; i < n_.outputs.count(); ++i) {
      if (value(1, i) == -1) {
        ++open;
      } else {
        rest -= dimension(value(1, i));
      }
    }
    require(open == 1 || (open == 0 && rest == 0), "has sizes that do not add up to axis ", along,
            " of ", in(0));
    return replaced(in(0), along, dimension(value(1, output) == -1 ? rest : value(1, output)));
  }

  constexpr inferred_shape sliced() {
    if (!known(1, in(0).rank()) || !known(2, in(0).rank())) return {};
    shape out = in(0);
    for (int i = 0; i < out.rank(); ++i) {
      const int rest = in(0)[i] - dimension(value(1, i));
      out[i] = dimension(value(2, i) == -1 ? rest : value(2, i));
      require(out[i] <= rest, "reaches beyond axis ", i, " of ", in(0));
    }
    return out;
  }

  constexpr inferred_shape padded() {
    if (!known(1, 2 * in(0).rank())) return {};
    shape out = in(0);
    for (int i = 0; i < out.rank(); ++i) {
      const int before = dimension(value(1, 2 * i));
      const int after = dimension(value(1, 2 * i + 1));
      const int mirrored = in(0)[i] - (a_.mirror_mode == mirror_mode::reflect ? 1 : 0);
      require(!n_.is<op::mirror_pad>() || std::max(before, after) <= std::max(mirrored, 0),
              "mirrors more than axis ", i, " of ", in(0), " holds");
      out[i] = dimension(std::int64_t{out[i]} + before + after);
    }
    return out;
  }

  constexpr inferred_shape transposed() {
    if (!known(1, in(0).rank())) return {};
    bool taken[shape::max_rank]{};
    shape out;
    for (int i = 0; i < in(0).rank(); ++i) {
      const int from = axis(value(1, i), in(0).rank());
      require(!taken[from], "has axis ", from, " twice in its permutation");
      taken[from] = true;
      out.push_back(in(0)[from]);
    }
    return out;
  }

  constexpr inferred_shape tiled() {
    if (!known(1, in(0).rank())) return {};
    shape out = in(0);
    for (int i = 0; i < out.rank(); ++i) {
      out[i] = dimension(std::int64_t{out[i]} * dimension(value(1, i)));
    }
    return out;
  }

  constexpr shape gathered() {
    const int along = axis(a_.axis, in(0).rank());
    const int batches =
        a_.batch_dims == in(1).rank() ? a_.batch_dims : axis(a_.batch_dims, in(1).rank());
    require(batches <= along && part(in(0), 0, batches) == part(in(1), 0, batches),
            "has batches that differ between ", in(0), " and ", in(1));
    return spliced(in(0), along, along + 1, part(in(1), batches, in(1).rank()));
  }

  constexpr inferred_shape rearranged() {
    const std::int64_t block = a_.block_size;
    if (!has_rank(0, 4) || !require(block > 0, "has no block size")) return {};
    const shape& s = in(0);
    const bool widens = n_.is<op::depth_to_space>();
    require(widens ? s[3] % (block * block) == 0 : s[1] % block == 0 && s[2] % block == 0,
            "cannot cut ", s, " into blocks of ", block);
    const auto grown = [&](int size, std::int64_t factor, bool up) {
      return dimension(up ? size * factor : size / factor);
    };
    return shape{s[0], grown(s[1], block, widens), grown(s[2], block, widens),
                 grown(s[3], block * block, !widens)};
  }

  const attributes& a_;
};

}  // namespace detail

/// The shape of one output of a node, or why its inputs and attributes do not fit together.
/// The node must have its operator's number of operands.
constexpr result<inferred_shape> infer_shape(const graph& g, const node& n, int output = 0) {
  return detail::shape_rules{g, n}.infer(output);
}

}  // namespace carina
