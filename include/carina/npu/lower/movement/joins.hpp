#pragma once

#include <string_view>
#include <utility>

#include "carina/graph/axes.hpp"
#include "carina/npu/lower/lowering.hpp"
#include "carina/npu/lower/movement/reshape.hpp"
#include "carina/npu/lower/pointwise/lookup.hpp"
#include "carina/reference/responses.hpp"

namespace carina::npu {

template <one_of<op::concatenation, op::pack> Op>
struct lowering<Op> {
  static constexpr std::string_view method =
      "A copy for each input, unless its producer can write in place. A table rescales it if need "
      "be.";
  static constexpr constraint constraints[] = {
      integer_output,
      {"int16 inputs have the output's scale.", "add a QUANTIZE before each input that does not"}};

  static constexpr void lower(context& c) {
    const array whole = c.output();
    const int axis = resolve_axis(c.attributes().axis, whole.rank());
    int first = 0;
    for (int index = 0; index < c.node().inputs.count() && !c.refused(); ++index) {
      const array to = whole.slice(axis, first, stacks ? 1 : c.input_tensor(index).shape[axis]);
      const array from = c.input(index).reshaped(to.shape);
      first += to.shape[axis];
      if (to.shape[axis] == 0) continue;
      if (!c.attributes().stated && rescales(c.input_tensor(index), c.output_tensor())) {
        rescale_input(c, to, from, index);
      } else if (to.shape == whole.shape) {
        pass_through(c, from);
      } else {
        c.copy(to, from);
      }
    }
  }

 private:
  static constexpr bool stacks = std::same_as<Op, op::pack>;

  static constexpr bool rescales(const tensor& input, const tensor& output) {
    const auto scaled = [](const tensor& t) {
      return reference::is_quantised(t) && !t.quantisation.per_channel();
    };
    return !stacks && scaled(input) && scaled(output) &&
           (input.scale() != output.scale() || input.zero_point() != output.zero_point());
  }

  static constexpr void rescale_input(context& c, const array& to, const array& from, int index) {
    if (from.element_bytes() > 1) return c.refuse("input ", index, " is int16, on another scale");
    result<byte_vector> table = reference::joining_table(c.graph(), c.node(), index);
    if (!table) return c.require(table.error());
    look_up(c, to, from, c.add_table(c.keep(*std::move(table))));
  }
};

}  // namespace carina::npu
