#pragma once

#include <cstdint>
#include <string_view>

#include "carina/core/type_table.hpp"

namespace carina {

/// What a pass may assume about an operator without knowing which one it is.
enum class family : std::uint8_t {
  layer,      ///< A pure function of its inputs.
  pointwise,  ///< Each output element depends only on the inputs' elements at its position.
  reduction,  ///< Combines the values along the axes that input 1 lists.
  reshape,    ///< The output is the first input's bytes.
  movement,   ///< Output elements are input elements, or padding.
  stateful,   ///< Has effects, so it is never removed, folded or reordered among its kind.
};

struct operator_info {
  std::string_view name;
  int tflite_code;  ///< Negative when TFLite has no builtin operator for it.
  int min_inputs;
  int max_inputs;
  carina::family family;
};

namespace op {

inline constexpr int many = 1 << 16;

// clang-format off
// Layers with weights.
struct conv_2d { static constexpr operator_info info{"CONV_2D", 3, 2, 3, family::layer}; };
struct depthwise_conv_2d {
  static constexpr operator_info info{"DEPTHWISE_CONV_2D", 4, 2, 3, family::layer};
};
struct transpose_conv {
  static constexpr operator_info info{"TRANSPOSE_CONV", 67, 3, 4, family::layer};
};
struct fully_connected {
  static constexpr operator_info info{"FULLY_CONNECTED", 9, 2, 3, family::layer};
};
struct batch_matmul {
  static constexpr operator_info info{"BATCH_MATMUL", 126, 2, 2, family::layer};
};
struct svdf { static constexpr operator_info info{"SVDF", 27, 5, 5, family::stateful}; };
struct unidirectional_sequence_lstm {
  static constexpr operator_info info{"UNIDIRECTIONAL_SEQUENCE_LSTM", 44, 20, 24, family::stateful};
};

// Pooling, resizing and reductions.
struct average_pool_2d {
  static constexpr operator_info info{"AVERAGE_POOL_2D", 1, 1, 1, family::layer};
};
struct max_pool_2d { static constexpr operator_info info{"MAX_POOL_2D", 17, 1, 1, family::layer}; };
struct resize_bilinear {
  static constexpr operator_info info{"RESIZE_BILINEAR", 23, 2, 2, family::layer};
};
struct mean { static constexpr operator_info info{"MEAN", 40, 2, 2, family::reduction}; };
struct sum { static constexpr operator_info info{"SUM", 74, 2, 2, family::reduction}; };
struct reduce_prod {
  static constexpr operator_info info{"REDUCE_PROD", 81, 2, 2, family::reduction};
};
struct reduce_max {
  static constexpr operator_info info{"REDUCE_MAX", 82, 2, 2, family::reduction};
};
struct reduce_min {
  static constexpr operator_info info{"REDUCE_MIN", 89, 2, 2, family::reduction};
};
struct reduce_any {
  static constexpr operator_info info{"REDUCE_ANY", 91, 2, 2, family::reduction};
};
struct reduce_all {
  static constexpr operator_info info{"REDUCE_ALL", 140, 2, 2, family::reduction};
};
struct arg_max { static constexpr operator_info info{"ARG_MAX", 56, 2, 2, family::layer}; };
struct arg_min { static constexpr operator_info info{"ARG_MIN", 79, 2, 2, family::layer}; };
struct softmax { static constexpr operator_info info{"SOFTMAX", 25, 1, 1, family::layer}; };
struct log_softmax { static constexpr operator_info info{"LOG_SOFTMAX", 50, 1, 1, family::layer}; };
struct l2_normalization {
  static constexpr operator_info info{"L2_NORMALIZATION", 11, 1, 1, family::layer};
};

// Functions of two or three values, with broadcasting.
struct add { static constexpr operator_info info{"ADD", 0, 2, 2, family::pointwise}; };
struct sub { static constexpr operator_info info{"SUB", 41, 2, 2, family::pointwise}; };
struct mul { static constexpr operator_info info{"MUL", 18, 2, 2, family::pointwise}; };
struct div { static constexpr operator_info info{"DIV", 42, 2, 2, family::pointwise}; };
struct floor_div { static constexpr operator_info info{"FLOOR_DIV", 90, 2, 2, family::pointwise}; };
struct floor_mod { static constexpr operator_info info{"FLOOR_MOD", 95, 2, 2, family::pointwise}; };
struct pow { static constexpr operator_info info{"POW", 78, 2, 2, family::pointwise}; };
struct maximum { static constexpr operator_info info{"MAXIMUM", 55, 2, 2, family::pointwise}; };
struct minimum { static constexpr operator_info info{"MINIMUM", 57, 2, 2, family::pointwise}; };
struct squared_difference {
  static constexpr operator_info info{"SQUARED_DIFFERENCE", 99, 2, 2, family::pointwise};
};
struct prelu { static constexpr operator_info info{"PRELU", 54, 2, 2, family::pointwise}; };
struct equal { static constexpr operator_info info{"EQUAL", 71, 2, 2, family::pointwise}; };
struct not_equal { static constexpr operator_info info{"NOT_EQUAL", 72, 2, 2, family::pointwise}; };
struct less { static constexpr operator_info info{"LESS", 58, 2, 2, family::pointwise}; };
struct less_equal {
  static constexpr operator_info info{"LESS_EQUAL", 63, 2, 2, family::pointwise};
};
struct greater { static constexpr operator_info info{"GREATER", 61, 2, 2, family::pointwise}; };
struct greater_equal {
  static constexpr operator_info info{"GREATER_EQUAL", 62, 2, 2, family::pointwise};
};
struct logical_and {
  static constexpr operator_info info{"LOGICAL_AND", 86, 2, 2, family::pointwise};
};
struct logical_or {
  static constexpr operator_info info{"LOGICAL_OR", 84, 2, 2, family::pointwise};
};
struct select { static constexpr operator_info info{"SELECT", 64, 3, 3, family::pointwise}; };
struct select_v2 {
  static constexpr operator_info info{"SELECT_V2", 123, 3, 3, family::pointwise};
};

// Functions of one value.
struct quantize { static constexpr operator_info info{"QUANTIZE", 114, 1, 1, family::pointwise}; };
struct dequantize {
  static constexpr operator_info info{"DEQUANTIZE", 6, 1, 1, family::pointwise};
};
struct cast { static constexpr operator_info info{"CAST", 53, 1, 1, family::pointwise}; };
struct relu { static constexpr operator_info info{"RELU", 19, 1, 1, family::pointwise}; };
struct relu6 { static constexpr operator_info info{"RELU6", 21, 1, 1, family::pointwise}; };
struct relu_n1_to_1 {
  static constexpr operator_info info{"RELU_N1_TO_1", 20, 1, 1, family::pointwise};
};
struct relu_0_to_1 {
  static constexpr operator_info info{"RELU_0_TO_1", 152, 1, 1, family::pointwise};
};
struct leaky_relu {
  static constexpr operator_info info{"LEAKY_RELU", 98, 1, 1, family::pointwise};
};
struct hard_swish {
  static constexpr operator_info info{"HARD_SWISH", 117, 1, 1, family::pointwise};
};
struct logistic { static constexpr operator_info info{"LOGISTIC", 14, 1, 1, family::pointwise}; };
struct tanh { static constexpr operator_info info{"TANH", 28, 1, 1, family::pointwise}; };
struct elu { static constexpr operator_info info{"ELU", 111, 1, 1, family::pointwise}; };
struct gelu { static constexpr operator_info info{"GELU", 150, 1, 1, family::pointwise}; };
struct exp { static constexpr operator_info info{"EXP", 47, 1, 1, family::pointwise}; };
struct log { static constexpr operator_info info{"LOG", 73, 1, 1, family::pointwise}; };
struct sqrt { static constexpr operator_info info{"SQRT", 75, 1, 1, family::pointwise}; };
struct rsqrt { static constexpr operator_info info{"RSQRT", 76, 1, 1, family::pointwise}; };
struct square { static constexpr operator_info info{"SQUARE", 92, 1, 1, family::pointwise}; };
struct abs { static constexpr operator_info info{"ABS", 101, 1, 1, family::pointwise}; };
struct neg { static constexpr operator_info info{"NEG", 59, 1, 1, family::pointwise}; };
struct sin { static constexpr operator_info info{"SIN", 66, 1, 1, family::pointwise}; };
struct cos { static constexpr operator_info info{"COS", 108, 1, 1, family::pointwise}; };
struct floor { static constexpr operator_info info{"FLOOR", 8, 1, 1, family::pointwise}; };
struct ceil { static constexpr operator_info info{"CEIL", 104, 1, 1, family::pointwise}; };
struct round { static constexpr operator_info info{"ROUND", 116, 1, 1, family::pointwise}; };
struct logical_not {
  static constexpr operator_info info{"LOGICAL_NOT", 87, 1, 1, family::pointwise};
};

// The same bytes under another shape.
struct reshape { static constexpr operator_info info{"RESHAPE", 22, 1, 2, family::reshape}; };
struct squeeze { static constexpr operator_info info{"SQUEEZE", 43, 1, 1, family::reshape}; };
struct expand_dims {
  static constexpr operator_info info{"EXPAND_DIMS", 70, 2, 2, family::reshape};
};

// Movement of values.
struct concatenation {
  static constexpr operator_info info{"CONCATENATION", 2, 1, many, family::movement};
};
struct pack { static constexpr operator_info info{"PACK", 83, 1, many, family::movement}; };
struct unpack { static constexpr operator_info info{"UNPACK", 88, 1, 1, family::movement}; };
struct split { static constexpr operator_info info{"SPLIT", 49, 2, 2, family::movement}; };
struct split_v { static constexpr operator_info info{"SPLIT_V", 102, 3, 3, family::movement}; };
struct slice { static constexpr operator_info info{"SLICE", 65, 3, 3, family::movement}; };
struct strided_slice {
  static constexpr operator_info info{"STRIDED_SLICE", 45, 4, 4, family::movement};
};
struct pad { static constexpr operator_info info{"PAD", 34, 2, 2, family::movement}; };
struct padv2 { static constexpr operator_info info{"PADV2", 60, 3, 3, family::movement}; };
struct mirror_pad {
  static constexpr operator_info info{"MIRROR_PAD", 100, 2, 2, family::movement};
};
struct transpose { static constexpr operator_info info{"TRANSPOSE", 39, 2, 2, family::movement}; };
struct reverse_v2 {
  static constexpr operator_info info{"REVERSE_V2", 105, 2, 2, family::movement};
};
struct tile { static constexpr operator_info info{"TILE", 69, 2, 2, family::movement}; };
struct broadcast_to {
  static constexpr operator_info info{"BROADCAST_TO", 130, 2, 2, family::movement};
};
struct gather { static constexpr operator_info info{"GATHER", 36, 2, 2, family::movement}; };
struct gather_nd { static constexpr operator_info info{"GATHER_ND", 107, 2, 2, family::movement}; };
struct scatter_nd {
  static constexpr operator_info info{"SCATTER_ND", 122, 3, 3, family::movement};
};
struct depth_to_space {
  static constexpr operator_info info{"DEPTH_TO_SPACE", 5, 1, 1, family::movement};
};
struct space_to_depth {
  static constexpr operator_info info{"SPACE_TO_DEPTH", 26, 1, 1, family::movement};
};
struct space_to_batch_nd {
  static constexpr operator_info info{"SPACE_TO_BATCH_ND", 38, 3, 3, family::movement};
};
struct batch_to_space_nd {
  static constexpr operator_info info{"BATCH_TO_SPACE_ND", 37, 3, 3, family::movement};
};
struct resize_nearest_neighbor {
  static constexpr operator_info info{"RESIZE_NEAREST_NEIGHBOR", 97, 2, 2, family::movement};
};

// Arithmetic on shapes, which exporters leave in models.
struct shape { static constexpr operator_info info{"SHAPE", 77, 1, 1, family::layer}; };
struct fill { static constexpr operator_info info{"FILL", 94, 2, 2, family::layer}; };
struct range { static constexpr operator_info info{"RANGE", 96, 3, 3, family::layer}; };
struct zeros_like { static constexpr operator_info info{"ZEROS_LIKE", 93, 1, 1, family::layer}; };
struct broadcast_args {
  static constexpr operator_info info{"BROADCAST_ARGS", 145, 2, 2, family::layer};
};

// Resource variables.
struct call_once { static constexpr operator_info info{"CALL_ONCE", 129, 0, 0, family::stateful}; };
struct var_handle {
  static constexpr operator_info info{"VAR_HANDLE", 142, 0, 0, family::stateful};
};
struct read_variable {
  static constexpr operator_info info{"READ_VARIABLE", 143, 1, 1, family::stateful};
};
struct assign_variable {
  static constexpr operator_info info{"ASSIGN_VARIABLE", 144, 2, 2, family::stateful};
};

// TOSA's operators that differ from all of TFLite's. They work on stored values, broadcast, and
// define no result for a sum that overflows or a shift by less than 0.
/// (x - input_zero_point) * factors[channel], rounded, + output_zero_point, clamped.
struct rescale { static constexpr operator_info info{"RESCALE", -1, 1, 1, family::pointwise}; };
/// Interpolates int16 values between the 513 points of input 1, in units of 2^-7.
struct table { static constexpr operator_info info{"TABLE", -1, 2, 2, family::layer}; };
struct plain_add { static constexpr operator_info info{"ADD", -1, 2, 2, family::pointwise}; };
struct plain_sub { static constexpr operator_info info{"SUB", -1, 2, 2, family::pointwise}; };
/// The int32 product, divided by 2^shift with ties upwards. Without a shift it wraps.
struct plain_mul { static constexpr operator_info info{"MUL", -1, 2, 2, family::pointwise}; };
struct plain_sum { static constexpr operator_info info{"REDUCE_SUM", -1, 2, 2, family::layer}; };
struct arithmetic_right_shift {
  static constexpr operator_info info{"ARITHMETIC_RIGHT_SHIFT", -1, 2, 2, family::pointwise};
};
struct logical_left_shift {
  static constexpr operator_info info{"LOGICAL_LEFT_SHIFT", -1, 2, 2, family::pointwise};
};
struct logical_right_shift {
  static constexpr operator_info info{"LOGICAL_RIGHT_SHIFT", -1, 2, 2, family::pointwise};
};
struct bitwise_and {
  static constexpr operator_info info{"BITWISE_AND", -1, 2, 2, family::pointwise};
};
struct bitwise_or {
  static constexpr operator_info info{"BITWISE_OR", -1, 2, 2, family::pointwise};
};
struct bitwise_xor {
  static constexpr operator_info info{"BITWISE_XOR", -1, 2, 2, family::pointwise};
};
struct clz { static constexpr operator_info info{"CLZ", -1, 1, 1, family::pointwise}; };
/// A bilinear resize whose sums are not divided, but scaled by the node's one factor.
struct interpolate { static constexpr operator_info info{"RESIZE", -1, 1, 1, family::layer}; };

/// Any function of one 8-bit or boolean tensor. Input 1 is a constant of the output's type with 256
/// entries, indexed from the least value of input 0's type.
struct lookup { static constexpr operator_info info{"LOOKUP", -1, 2, 2, family::layer}; };
/// A compiled run. Its inputs are the payload, constants, scratch, fast scratch, then the real ones.
struct ethos_u { static constexpr operator_info info{"ethos-u", -1, 4, many, family::stateful}; };
/// Any other operator. Without an `operator_definition`, it is carried over from the file untouched.
struct foreign { static constexpr operator_info info{"CUSTOM", -1, 0, many, family::stateful}; };
// clang-format on

}  // namespace op

inline constexpr auto operators = hana::tuple_t<
    op::conv_2d, op::depthwise_conv_2d, op::transpose_conv, op::fully_connected, op::batch_matmul,
    op::svdf, op::unidirectional_sequence_lstm, op::average_pool_2d, op::max_pool_2d,
    op::resize_bilinear, op::mean, op::sum, op::reduce_prod, op::reduce_max, op::reduce_min,
    op::reduce_any, op::reduce_all, op::arg_max, op::arg_min, op::softmax, op::log_softmax,
    op::l2_normalization, op::add, op::sub, op::mul, op::div, op::floor_div, op::floor_mod, op::pow,
    op::maximum, op::minimum, op::squared_difference, op::prelu, op::equal, op::not_equal, op::less,
    op::less_equal, op::greater, op::greater_equal, op::logical_and, op::logical_or, op::select,
    op::select_v2, op::quantize, op::dequantize, op::cast, op::relu, op::relu6, op::relu_n1_to_1,
    op::relu_0_to_1, op::leaky_relu, op::hard_swish, op::logistic, op::tanh, op::elu, op::gelu,
    op::exp, op::log, op::sqrt, op::rsqrt, op::square, op::abs, op::neg, op::sin, op::cos,
    op::floor, op::ceil, op::round, op::logical_not, op::reshape, op::squeeze, op::expand_dims,
    op::concatenation, op::pack, op::unpack, op::split, op::split_v, op::slice, op::strided_slice,
    op::pad, op::padv2, op::mirror_pad, op::transpose, op::reverse_v2, op::tile, op::broadcast_to,
    op::gather, op::gather_nd, op::scatter_nd, op::depth_to_space, op::space_to_depth,
    op::space_to_batch_nd, op::batch_to_space_nd, op::resize_nearest_neighbor, op::shape, op::fill,
    op::range, op::zeros_like, op::broadcast_args, op::call_once, op::var_handle, op::read_variable,
    op::assign_variable, op::rescale, op::table, op::plain_add, op::plain_sub, op::plain_mul,
    op::plain_sum, op::arithmetic_right_shift, op::logical_left_shift, op::logical_right_shift,
    op::bitwise_and, op::bitwise_or, op::bitwise_xor, op::clz, op::interpolate, op::lookup,
    op::ethos_u, op::foreign>;

/// One row per operator type; a node's `kind` is its row.
inline constexpr auto operator_table = tabulate(operators, [](auto type) { return type.info; });

template <class Op>
concept operator_type = row_of<Op>(operators) >= 0;

template <class Op, family Family>
concept in_family = operator_type<Op> && Op::info.family == Family;

template <operator_type Op>
inline constexpr int kind_of = row_of<Op>(operators);

}  // namespace carina
