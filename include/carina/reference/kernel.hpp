#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <utility>

#include "carina/core/bytes.hpp"
#include "carina/core/status.hpp"
#include "carina/core/vector.hpp"
#include "carina/graph/graph.hpp"
#include "carina/graph/operands.hpp"
#include "carina/graph/shape_inference.hpp"
#include "carina/reference/parameters/activation.hpp"

namespace carina::reference {

/// Whether a node can be computed and, if not, why.
struct [[nodiscard]] verdict {
  text why{};
  /// The node may well be valid, but has no kernel here. Any other failure is a malformed node.
  bool unsupported = false;

  constexpr explicit operator bool() const { return why.empty(); }
  constexpr bool malformed() const { return !why.empty() && !unsupported; }
};

/// The new contents of a variable that a node has changed.
struct state_update {
  int operand = none;
  byte_vector contents{};
};

/// True when the tensor's values are at hand.
constexpr bool has_values(const tensor& t) { return t.constant() || t.shape.elements() == 0; }

constexpr float real_at(const tensor& t, std::int64_t index) {
  return std::bit_cast<float>(load<std::uint32_t>(t.data.data() + 4 * index));
}

constexpr void store_real(char* array, std::int64_t index, float value) {
  store(array + 4 * index, std::bit_cast<std::uint32_t>(value));
}

namespace detail {

using enum element_type;

constexpr bool is_real(const tensor& t) { return t.type == float32; }
constexpr bool is_integer(const tensor& t) {
  return t.type == int8 || t.type == uint8 || t.type == int16 || t.type == uint16 ||
         t.type == int32 || t.type == uint32 || t.type == int64;
}
constexpr bool is_number(const tensor& t) { return is_real(t) || is_integer(t); }
constexpr bool is_8_bit(const tensor& t) { return t.type == int8 || t.type == uint8; }
/// Quantised with one scale, and symmetric if it has 16 bits.
constexpr bool is_scaled(const tensor& t) {
  return is_quantised(t) && !t.quantisation.per_channel() &&
         (t.type != int16 || t.zero_point() == 0);
}

constexpr shape with(shape dimensions, int axis, std::int64_t size) {
  dimensions[axis] = saturate<int>(size);
  return dimensions;
}

/// The number of elements in a shape that may be too large for `shape::elements`.
constexpr double count_of(const shape& dimensions) {
  double count = 1;
  for (const int size : dimensions) count *= size;
  return count;
}

/// A node in its graph.
struct site {
  const graph& g;
  const node& n;

  constexpr const tensor& in(int index = 0) const { return g.input_of(n, index); }
  constexpr const tensor& out(int index = 0) const { return g.output_of(n, index); }
};

/// A kernel's examination of its operands. Each test returns false once it has recorded a fault.
struct inspection : site {
  verdict outcome{};
  /// What the outputs' shapes must be. Stays empty if they depend on values that are not at hand.
  vector<shape> shapes{};

  constexpr bool require(bool holds, const auto&... why) {
    if (!holds) outcome.why = text::of(why...);
    return holds;
  }

  constexpr bool supports(bool holds, std::string_view what) {
    if (!holds) outcome = {text::of("there is no reference kernel for ", what), true};
    return holds;
  }

  constexpr bool supports_types(bool holds) {
    if (holds) return true;
    text types;
    for (const int input : n.inputs) {
      if (input != none) types.append(types.empty() ? "" : ", ", name_of(g.tensors[input].type));
    }
    types.append(" to ", name_of(out().type), " with this quantisation");
    return supports(false, types.view());
  }

  constexpr bool has_rank(int operand, int least, int most) {
    const shape& found = in(operand).shape;
    return require(found.rank() >= least && found.rank() <= most, "input ", operand,
                   " has the wrong number of axes: ", found);
  }

  constexpr bool has_shape(int operand, const shape& expected) {
    return require(in(operand).shape == expected, "input ", operand, " is ", in(operand).shape,
                   " instead of ", expected);
  }

  constexpr bool has_size(int operand, std::int64_t expected) {
    return require(in(operand).shape.elements() == expected, "input ", operand, " has ",
                   in(operand).shape.elements(), " values instead of ", expected);
  }

  /// The operand holds axes, sizes or indices: `count` of them, or any number.
  constexpr bool has_indices(int operand, std::int64_t count = none) {
    return require(is_integer(in(operand)), "input ", operand, " must hold integers, not ",
                   name_of(in(operand).type)) &&
           (count == none || has_size(operand, count));
  }

  /// Every output has the operand's type, whose elements have a size.
  constexpr bool keeps_type(int operand = 0) {
    for (int output = 0; output < n.outputs.count(); ++output) {
      if (!require(out(output).type == in(operand).type, "input ", operand, " is ",
                   name_of(in(operand).type), " but an output is ", name_of(out(output).type))) {
        return false;
      }
    }
    return supports_types(size_of(in(operand).type) > 0);
  }

  constexpr bool knows(std::initializer_list<int> operands) const {
    bool known = true;
    for (const int operand : operands) known = known && has_values(in(operand));
    return known;
  }

  constexpr bool yields(const shape& next_output) {
    shapes.push_back(next_output);
    return true;
  }

  /// For operators that `infer_shape` has a rule for. It also checks that the operands fit
  /// together.
  constexpr bool yields_inferred() {
    for (int output = 0; output < n.outputs.count(); ++output) {
      const result<inferred_shape> inferred = infer_shape(g, n, output);
      if (!inferred) return require(false, "it ", inferred.error().why);
      if (const inferred_shape& found = *inferred) yields(*found);
    }
    return true;
  }

  /// For operators whose output converters arrange in more than one way.
  constexpr bool yields_as_many_as(const shape& natural) {
    return yields(count_of(natural) == count_of(out().shape) ? out().shape : natural);
  }
};

/// Enough for an operator that moves the values of one input, and has a rule for its shape.
constexpr bool inspect_movement(inspection& c) {
  return c.keeps_type(data_operand(c.n)) && c.yields_inferred();
}

/// A kernel's run on a node that passed inspection, and whose inputs all have values.
struct execution : site {
  vector<byte_vector> outputs{};  ///< Already of the right size, and zeroed.
  vector<state_update> updates{};
  status outcome{};

  constexpr void put(std::int64_t index, std::int64_t value) {
    store_element(outputs[0].data(), out().type, index, value);
  }
  constexpr void put_real(std::int64_t index, float value) {
    store_real(outputs[0].data(), index, value);
  }

  /// Sets each element of the output to `value_at(index)`, an integer, a boolean or a `float`.
  constexpr void generate(auto value_at) {
    char* const to = outputs[0].data();
    const element_type type = out().type;
    for (std::int64_t i = 0, count = out().shape.elements(); i < count; ++i) {
      if constexpr (std::same_as<decltype(value_at(i)), float>) {
        store_real(to, i, value_at(i));
      } else {
        store_element(to, type, i, value_at(i));
      }
    }
  }
};

/// What `kernel_for` gives for each operator type.
struct kernel {
  bool (*inspect)(inspection&);
  void (*run)(execution&);
};

}  // namespace detail
}  // namespace carina::reference
