#pragma once

#include "carina/core/type_table.hpp"
#include "carina/graph/operators.hpp"
#include "carina/npu/lower/layers/bilinear.hpp"
#include "carina/npu/lower/layers/convolution.hpp"
#include "carina/npu/lower/layers/interpolate.hpp"
#include "carina/npu/lower/layers/lstm.hpp"
#include "carina/npu/lower/layers/matrix_product.hpp"
#include "carina/npu/lower/layers/mean.hpp"
#include "carina/npu/lower/layers/pooling.hpp"
#include "carina/npu/lower/layers/svdf.hpp"
#include "carina/npu/lower/layers/transpose_conv.hpp"
#include "carina/npu/lower/lowering.hpp"
#include "carina/npu/lower/movement/gather.hpp"
#include "carina/npu/lower/movement/joins.hpp"
#include "carina/npu/lower/movement/pad.hpp"
#include "carina/npu/lower/movement/rearrange.hpp"
#include "carina/npu/lower/movement/reshape.hpp"
#include "carina/npu/lower/movement/resize_nearest.hpp"
#include "carina/npu/lower/movement/slices.hpp"
#include "carina/npu/lower/plain/arithmetic.hpp"
#include "carina/npu/lower/plain/bitwise.hpp"
#include "carina/npu/lower/plain/rescale.hpp"
#include "carina/npu/lower/plain/shifts.hpp"
#include "carina/npu/lower/plain/table.hpp"
#include "carina/npu/lower/pointwise/arithmetic.hpp"
#include "carina/npu/lower/pointwise/comparisons.hpp"
#include "carina/npu/lower/pointwise/conversions.hpp"
#include "carina/npu/lower/pointwise/division.hpp"
#include "carina/npu/lower/pointwise/functions.hpp"
#include "carina/npu/lower/pointwise/lookup.hpp"
#include "carina/npu/lower/pointwise/prelu.hpp"
#include "carina/npu/lower/rows/extremes.hpp"
#include "carina/npu/lower/rows/l2_normalisation.hpp"
#include "carina/npu/lower/rows/log_softmax.hpp"
#include "carina/npu/lower/rows/softmax.hpp"

namespace carina::npu {

/// One row for each row of `operator_table`. Every specialisation must be included above.
inline constexpr auto lowering_table =
    tabulate(operators, []<class Op>(Op) { return lowering_info::of<lowering<Op>>(); });

constexpr const lowering_info& lowering_of(const node& n) {
  return n.definition != nullptr ? *n.definition->lowering : lowering_table[n.kind];
}

}  // namespace carina::npu
