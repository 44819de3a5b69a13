#pragma once

#include <cstdint>
#include <string_view>

#include "carina/core/shape.hpp"
#include "carina/graph/element_type.hpp"

namespace carina {

// These enumerations are numbered as in TFLite.
enum class activation : std::uint8_t { identity, relu, relu_n1_to_1, relu6, tanh, sign_bit };
enum class padding : std::uint8_t { same, valid };
enum class mirror_mode : std::uint8_t { reflect, symmetric };

/// Where a resize finds its outputs along one axis, in equal fractions of an input pixel.
struct resize_steps {
  int per_input = 1;
  int per_output = 1;
  int first = 0;

  friend constexpr bool operator==(resize_steps, resize_steps) = default;
};

/// The options of a node. Each operator reads only the few that concern it.
struct attributes {
  carina::activation activation = activation::identity;

  // Convolutions and pooling.
  carina::padding padding = padding::valid;
  size_2d pad_before{0, 0};  ///< If `stated`, in place of `padding`.
  size_2d pad_after{0, 0};
  size_2d stride{};
  size_2d dilation{};
  size_2d window{};
  element_type bias_type = element_type::float32;  ///< float32 means that none is declared.
  bool shuffled_weights = false;

  // Axes and blocks.
  int axis = 0;
  int batch_dims = 0;
  int block_size = 0;
  bool keep_dims = false;
  carina::mirror_mode mirror_mode = mirror_mode::reflect;

  // STRIDED_SLICE.
  int begin_mask = 0;
  int end_mask = 0;
  int ellipsis_mask = 0;
  int new_axis_mask = 0;
  int shrink_axis_mask = 0;
  bool end_is_offset = false;

  // Resizes.
  bool align_corners = false;
  bool half_pixel_centers = false;
  resize_steps resize_rows{};  ///< If `stated`.
  resize_steps resize_columns{};

  // BATCH_MATMUL.
  bool adjoint_lhs = false;
  bool adjoint_rhs = false;

  // Functions of one value.
  float alpha = 0;                 ///< LEAKY_RELU.
  float beta = 1;                  ///< SOFTMAX.
  bool approximate = false;        ///< GELU.
  bool power_of_two_scale = true;  ///< int16 ADD and SUB.

  // Recurrent layers and variables.
  bool time_major = false;
  float cell_clip = 0;
  float projection_clip = 0;
  int rank = 0;
  int subgraph = 0;
  std::string_view container{};
  std::string_view shared_name{};

  // Arithmetic as TOSA states it: in integers, with the node's `factors`, whatever the scales.
  bool stated = false;
  bool rounds_once = false;          ///< Ties upwards; otherwise twice, as in `rescale`.
  bool operands_round_once = false;  ///< ADD and SUB.
  bool rounds_shift = false;         ///< ARITHMETIC_RIGHT_SHIFT.
  int shift = 0;  ///< Rightwards in `op::plain_mul`; leftwards, on the operands of ADD and SUB.
  std::int32_t input_zero_point = 0;  ///< RESCALE, which ignores those of its tensors.
  std::int32_t output_zero_point = 0;
  value_range clamp = range_of(element_type::int64);  ///< On stored results.

  friend constexpr bool operator==(const attributes&, const attributes&) = default;
};

}  // namespace carina
