#pragma once

#include <string_view>
#include <vector>

#include "carina/core/text.hpp"
#include "carina/gpu/tuner.hpp"

/// Writes what the tuner found as C++ source.
namespace carina::gpu {

namespace detail {

inline text initialiser(const gemm_variant& v) {
  const auto word = [](bool flag) { return flag ? "true" : "false"; };
  return text::of("{.name = \"tuned\", .columns = ", v.columns, ", .rows = ", v.rows,
                  ", .depth = ", v.depth, ", .a_lanes = ", v.a_lanes, ", .b_lanes = ", v.b_lanes,
                  ",\n              .panel = ", v.panel, ", .interleave = ", v.interleave,
                  ", .local = {", v.local.x, ", ", v.local.y, "}, .slices = ", v.slices,
                  ", .unroll = ", v.unroll, ",\n              .staged = ", word(v.staged),
                  ", .fused = ", word(v.fused), ", .half_sums = ", word(v.half_sums), '}');
}

inline text initialiser(const depthwise_variant& v) {
  constexpr const char* layouts[] = {"unshaped", "plain", "transposed"};
  return text::of("{.name = \"tuned\", .channels = ", v.channels, ", .width = ", v.width,
                  ", .height = ", v.height, ",\n              .weights = depthwise_weights::",
                  layouts[static_cast<int>(v.weights)], ", .group = ", v.group,
                  ", .rolled = ", v.rolled ? "true" : "false", '}');
}

inline text case_of(const tuning_task& task) {
  const auto pair = [](size_2d size) { return text::of('{', size.h, ", ", size.w, "}, "); };
  const gemm_shape& g = task.gemm_size;
  const depthwise_shape& d = task.depthwise_size;
  const text size =
      task.is_depthwise
          ? text::of("depthwise_shape{{", d.output.h, ", ", d.output.w, ", ", d.output.c, "}, ",
                     pair(d.taps), pair(d.stride), pair(d.dilation), d.multiplier,
                     d.dot8 ? ", true}" : ", false}")
          : text::of("gemm_shape{", g.m, ", ", g.n, ", ", g.k, g.constant_b ? "}" : ", false}");
  return text::of("    if (s == ", size, ") {\n      return ",
                  task.is_depthwise ? initialiser(task.depthwise) : initialiser(task.gemm),
                  ";\n    }\n");
}

}  // namespace detail

/// A header that specialises the device's policies with the tasks that improved.
inline text policy_header(const capabilities& device, const std::vector<tuning_task>& tasks) {
  constexpr const char* elements[] = {"float", "half", "quantised"};
  const std::string_view target = target_names[device.target];
  const char* const through = device.api == api::opencl ? "api::opencl" : "api::gles";
  text header = text::of(
      "// Written by `carina tune`. Include it before any use of the policies, in every file.\n"
      "#pragma once\n\n#include <carina/gpu/policy/policy.hpp>\n\nnamespace carina::gpu {\n");
  for (const bool depthwise : {false, true}) {
    for (const number type : {number::f32, number::f16, number::q8}) {
      text cases;
      for (const tuning_task& task : tasks) {
        if (task.improved() && task.type == type && task.is_depthwise == depthwise) {
          cases.append(detail::case_of(task));
        }
      }
      if (cases.empty()) continue;
      const char* const kind = depthwise ? "depthwise" : "gemm";
      const char* const element = elements[static_cast<int>(type)];
      header.append("\ntemplate <>\nstruct ", kind, "_policy<", target, ", ", element, ", ",
                    through, "> {\n  static constexpr ", kind, "_variant select(const ", kind,
                    "_shape& s) {\n", cases, "    return default_", kind, '<', target, ">(",
                    through, ", number_of<", element, ">, s);\n  }\n};\n");
    }
  }
  return header.append("\n}  // namespace carina::gpu\n");
}

}  // namespace carina::gpu
