#pragma once

#include <cstdint>

#include "carina/core/status.hpp"
#include "carina/gpu/kernels/pointwise.hpp"
#include "carina/graph/operands.hpp"
#include "carina/reference/parameters/weighted.hpp"

/// Which nodes have kernels.
namespace carina::gpu::detail {

/// Kernels index with `int`, and rows grow to a multiple of four.
inline constexpr std::int64_t max_elements = 1 << 28;

/// The sets of operators that one generator serves.
enum class generator : std::uint8_t {
  absent,
  alias,
  pointwise,
  weighted,
  pool,
  reduction,
  softmax,
  bilinear,
  rearrangement,
  slice,
  join,
  split,
};

inline generator generator_of(const graph& g, const node& n) {
  using enum generator;
  if (n.info().family == family::reshape) return alias;
  if (has_stage(g, n)) return pointwise;
  if (has_filter(n)) {
    return weighted;
  }
  if (n.is<op::average_pool_2d, op::max_pool_2d>()) return pool;
  if (n.is<op::mean, op::sum, op::reduce_max, op::reduce_min>()) return reduction;
  if (n.is<op::softmax>()) return softmax;
  if (n.is<op::resize_bilinear>()) return bilinear;
  if (n.is<op::slice, op::strided_slice>()) return slice;
  if (n.is<op::concatenation, op::pack>()) return join;
  if (n.is<op::split, op::split_v, op::unpack>()) return split;
  const bool moves = n.is<op::pad, op::padv2, op::mirror_pad, op::transpose, op::tile,
                          op::depth_to_space, op::space_to_depth, op::resize_nearest_neighbor>();
  return moves ? rearrangement : absent;
}

inline bool is_data(generator kind, const node& n, int operand) {
  return operand == data_operand(n) || kind == generator::join ||
         (kind == generator::pointwise && !n.is<op::lookup>());
}

inline status check_tensor(const tensor& t) {
  if (!is_real(t) && t.type != element_type::int8 && t.type != element_type::uint8) {
    return fail("there are no GPU kernels for ", name_of(t.type));
  }
  if (t.variable) return fail("it has state");
  if (t.quantisation.per_channel()) return fail("its data has a scale for each channel");
  if (t.shape.elements() == 0 || t.shape.elements() > max_elements) {
    return fail("a tensor must have from 1 to ", max_elements, " elements");
  }
  return {};
}

inline status check_operands(const graph& g, const node& n, generator kind) {
  for (int operand = 0; operand < n.inputs.count(); ++operand) {
    if (!n.has_input(operand)) continue;
    const tensor& input = g.input_of(n, operand);
    if (is_data(kind, n, operand)) {
      if (status usable = check_tensor(input); !usable) return usable;
    } else if (!input.constant() && input.shape.elements() > 0) {
      return fail("input ", operand, " must be a constant");
    }
  }
  for (const int output : n.outputs) {
    if (status usable = check_tensor(g.tensors[output]); !usable) return usable;
  }
  return {};
}

/// Why a node that the reference accepts cannot run on a GPU, if it cannot.
inline status check_node(const graph& g, const node& n) {
  const generator kind = generator_of(g, n);
  if (kind == generator::absent) return fail("there is no GPU kernel for it");
  if (status usable = check_operands(g, n, kind); !usable) return usable;
  const tensor& input = g.input_of(n, data_operand(n));
  if (n.is<op::conv_2d>() && g.input_of(n, 1).shape[3] != input.shape[3]) {
    return fail("there is no GPU kernel for grouped convolutions");
  }
  if ((kind == generator::bilinear && input.type == element_type::uint8) ||
      (n.is<op::sum>() && !is_real(input))) {
    return fail("on ", name_of(input.type),
                " it is defined by float rounding, which GPUs do not reproduce");
  }
  if (n.is<op::mean>() && !is_real(input) && !reference::is_quantised(input)) {
    return fail("its integers have no scale");
  }
  const bool needs_axes =
      kind == generator::rearrangement || kind == generator::slice || kind == generator::reduction;
  if (needs_axes && input.shape.rank() == 0) return fail("its input has no axes");
  const size_2d window = n.attributes.window;
  if (kind == generator::pool && std::int64_t{window.h} * window.w > 1 << 22) {
    return fail("its window is too large");
  }
  return {};
}

}  // namespace carina::gpu::detail
