#pragma once

#include "carina/core/type_table.hpp"
#include "carina/graph/operators.hpp"
#include "carina/reference/kernel.hpp"
#include "carina/reference/kernels/binary.hpp"
#include "carina/reference/kernels/blocks.hpp"
#include "carina/reference/kernels/conversion.hpp"
#include "carina/reference/kernels/convolution.hpp"
#include "carina/reference/kernels/indexing.hpp"
#include "carina/reference/kernels/joining.hpp"
#include "carina/reference/kernels/logic.hpp"
#include "carina/reference/kernels/lstm.hpp"
#include "carina/reference/kernels/matmul.hpp"
#include "carina/reference/kernels/normalisation.hpp"
#include "carina/reference/kernels/plain.hpp"
#include "carina/reference/kernels/pooling.hpp"
#include "carina/reference/kernels/rearranging.hpp"
#include "carina/reference/kernels/reduction.hpp"
#include "carina/reference/kernels/resize.hpp"
#include "carina/reference/kernels/shapes.hpp"
#include "carina/reference/kernels/svdf.hpp"
#include "carina/reference/kernels/unary.hpp"

namespace carina::reference::detail {

constexpr bool inspect_resource(inspection& c) {
  if (c.n.is<op::call_once>()) return true;
  const tensor& handle = c.n.is<op::var_handle>() ? c.out() : c.in();
  return c.require(handle.type == resource, "its handle is ", name_of(handle.type));
}

/// These act on the model as a whole, so the interpreter runs them itself.
constexpr kernel kernel_for(
    one_of<op::call_once, op::var_handle, op::read_variable, op::assign_variable> auto /*type*/) {
  return {inspect_resource, [](execution& e) { e.outcome = fail("it needs an interpreter"); }};
}

constexpr kernel kernel_for(one_of<op::ethos_u, op::foreign> auto /*type*/) {
  return {[](inspection& c) { return c.supports(false, "this operator"); }, nullptr};
}

/// One row per operator type. An operator without a `kernel_for` does not compile.
inline constexpr auto kernel_table =
    tabulate(operators, [](auto type) { return kernel_for(type); });

constexpr const kernel& kernel_of(const node& n) {
  return n.definition != nullptr ? *n.definition->kernel : kernel_table[n.kind];
}

}  // namespace carina::reference::detail
