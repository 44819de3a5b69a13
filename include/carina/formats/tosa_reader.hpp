#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <utility>

#include "carina/core/status.hpp"
#include "carina/formats/flatbuffer.hpp"
#include "carina/formats/tosa/block.hpp"
#include "carina/formats/tosa/composites.hpp"
#include "carina/formats/tosa/elementwise.hpp"
#include "carina/formats/tosa/layers.hpp"
#include "carina/formats/tosa/movement.hpp"
#include "carina/graph/validation.hpp"

namespace carina {
namespace tosa {

constexpr unsigned set_of(std::initializer_list<element_type> types) {
  unsigned set = 0;
  for (const element_type type : types) set |= 1U << static_cast<int>(type);
  return set;
}

inline constexpr unsigned booleans = set_of({element_type::boolean});
inline constexpr unsigned narrow = set_of({element_type::int8, element_type::int16});
inline constexpr unsigned wide = set_of({element_type::int32});
inline constexpr unsigned integers = narrow | wide;
inline constexpr unsigned sums = set_of({element_type::int64});
inline constexpr unsigned anything = booleans | integers | sums;

struct operator_form {
  std::string_view name;
  void (*translate)(translation&) = nullptr;  ///< Null for what an Ethos-U is not given.
  int inputs = 0;
  unsigned types = anything;  ///< Those that the first input may have.
};

/// TOSA 1.0's operators, each at its code.
// clang-format off
inline constexpr operator_form operator_forms[] = {
    {"an unknown operator"},
    {"ARGMAX", along_axis<op::arg_max>, 1, narrow},
    {"AVG_POOL2D", average_pool, 3, narrow},
    {"CONV2D", convolution, 5, narrow},
    {"CONV3D", volume_convolution, 5, narrow},
    {"DEPTHWISE_CONV2D", depthwise_convolution, 5, narrow},
    {"FFT2D"},
    {"MATMUL", matrix_product, 4, narrow},
    {"MAX_POOL2D", max_pool, 1, narrow},
    {"RFFT2D"},
    {"TRANSPOSE_CONV2D", transposed_convolution, 5, narrow},
    {"CLAMP", clamp, 1, narrow},
    {"ERF"}, {"SIGMOID"}, {"TANH"},
    {"ADD", as<op::plain_add>, 2, wide},
    {"ARITHMETIC_RIGHT_SHIFT", shift_right, 2, integers},
    {"BITWISE_AND", as<op::bitwise_and>, 2, integers},
    {"BITWISE_OR", as<op::bitwise_or>, 2, integers},
    {"BITWISE_XOR", as<op::bitwise_xor>, 2, integers},
    {"INTDIV", as<op::div>, 2, wide},
    {"LOGICAL_AND", as<op::logical_and>, 2, booleans},
    {"LOGICAL_LEFT_SHIFT", as<op::logical_left_shift>, 2, integers},
    {"LOGICAL_RIGHT_SHIFT", as<op::logical_right_shift>, 2, integers},
    {"LOGICAL_OR", as<op::logical_or>, 2, booleans},
    {"LOGICAL_XOR", as<op::not_equal>, 2, booleans},
    {"MAXIMUM", as<op::maximum>, 2, integers},
    {"MINIMUM", as<op::minimum>, 2, integers},
    {"MUL", multiply, 3, integers},
    {"POW"},
    {"SUB", as<op::plain_sub>, 2, wide},
    {"TABLE", look_up, 2, narrow},
    {"ABS", magnitude, 1, wide},
    {"BITWISE_NOT", complement, 1, integers},
    {"CEIL"},
    {"CLZ", as<op::clz>, 1, wide},
    {"COS"}, {"EXP"}, {"FLOOR"}, {"LOG"},
    {"LOGICAL_NOT", as<op::logical_not>, 1, booleans},
    {"NEGATE", negate, 3, integers},
    {"RECIPROCAL"}, {"RSQRT"}, {"SIN"},
    {"SELECT", as<op::select_v2>, 3, booleans},
    {"EQUAL", as<op::equal>, 2, wide},
    {"GREATER", as<op::greater>, 2, wide},
    {"GREATER_EQUAL", as<op::greater_equal>, 2, wide},
    {"REDUCE_ALL", along_axis<op::reduce_all>, 1, booleans},
    {"REDUCE_ANY", along_axis<op::reduce_any>, 1, booleans},
    {"REDUCE_MAX", along_axis<op::reduce_max>, 1, integers},
    {"REDUCE_MIN", along_axis<op::reduce_min>, 1, integers},
    {"REDUCE_PRODUCT"},
    {"REDUCE_SUM", along_axis<op::plain_sum>, 1, wide},
    {"CONCAT", concatenate, op::many},
    {"PAD", pad, 3},
    {"RESHAPE", reshape, 2},
    {"REVERSE", along_axis<op::reverse_v2>, 1},
    {"SLICE", as<op::slice>, 3},
    {"TILE", as<op::tile>, 2},
    {"TRANSPOSE", transpose, 1},
    {"GATHER", gather, 2},
    {"SCATTER", scatter, 3, integers},
    {"RESIZE", resize, 4, narrow},
    {"CAST", cast, 1, booleans | integers},
    {"RESCALE", rescale, 5, integers | sums},
    {"CONST", constant},
    {"IDENTITY", reshape, 1},
    {"CUSTOM"}, {"COND_IF"}, {"WHILE_LOOP"}, {"VARIABLE"}, {"VARIABLE_WRITE"}, {"VARIABLE_READ"},
    {"CONST_SHAPE", constant},
};
// clang-format on

constexpr void translate(translation& t, const operator_form& form) {
  const int count = t.inputs().count();
  if (t.require(form.translate != nullptr,
                "Carina cannot put it on the NPU, and TOSA has no CPU fallback") &&
      t.require(form.inputs == op::many ? count > 0 : count == form.inputs, "it has ", count,
                " inputs") &&
      (count == 0 || t.require((form.types & set_of({t.in().type})) != 0,
                               "TOSA does not define it for ", name_of(t.in().type)))) {
    form.translate(t);
  }
}

/// The runtime expects the NPU to write every output, even one that is a constant, an input or
/// another output. ExecuTorch makes whole graphs of the first kind.
constexpr void copy_shared_outputs(block& source) {
  graph& g = source.g;
  vector<bool> taken = source.imported;
  for (int& output : g.outputs) {
    if (!std::exchange(taken[output], true) && !g.tensors[output].constant()) continue;
    tensor copy = g.tensors[output];
    copy.data = {};
    const int original = std::exchange(output, g.add(std::move(copy)));
    g.nodes.push_back(make_reshape(g, original, output));
  }
}

constexpr status translate(flat::file& file, block& source) {
  for (const operation& each : source.operations) {
    const operator_form& form =
        operator_forms[each.code < std::size(operator_forms) ? each.code : 0];
    if (each.outputs.empty()) return fail(form.name, " has no output, or needs an extension");
    const int first = source.g.nodes.count();
    translation t{file, source, each};
    if (t.require(each.outputs.size() == 1 || form.translate == nullptr, "it has several outputs"))
      translate(t, form);
    if (!t.outcome) return fail(form.name, " that writes '", t.out().name, "': ", t.outcome.why);
    for (int i = first; i < source.g.nodes.count(); ++i) source.g.nodes[i].source = each.position;
    if (source.g.nodes.size() > max_operators) {
      return fail("the model has more than the limit of ", max_operators, " operators");
    }
  }
  copy_shared_outputs(source);
  return {};
}

}  // namespace tosa

/// Reads and validates a `.tosa` file of the integer profile. The model borrows from `contents`.
///
/// The translation is literal, so the reference interpreter runs the file as TOSA defines it, and
/// `verify` also checks what `fuse_rescales` makes of it.
constexpr result<model> read_tosa(bytes contents) {
  if (!flat::has_identifier(contents, tosa::identifier)) return fail("not a TOSA file");
  flat::file file{contents};
  tosa::block source{file};
  status outcome = source.read();
  if (outcome && file.soundness()) outcome = tosa::translate(file, source);
  // Damage comes first, since it makes nonsense of everything read after it.
  if (status sound = file.soundness(); !sound) return sound;
  if (!outcome) return outcome;
  model loaded;
  loaded.graphs.push_back(std::move(source.g));
  if (status valid = validate(loaded); !valid) return valid;
  return loaded;
}

}  // namespace carina
