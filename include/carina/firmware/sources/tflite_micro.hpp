#pragma once

#include <algorithm>
#include <string_view>
#include <utility>

#include "carina/core/status.hpp"
#include "carina/firmware/sources/literals.hpp"
#include "carina/firmware/sources/tflite_micro_arena.hpp"
#include "carina/graph/graph.hpp"
#include "carina/graph/resources.hpp"

namespace carina::firmware {
namespace detail {

/// Each is a method of `MicroMutableOpResolver`, after "Add".
inline constexpr std::string_view micro_kernels =
    "Abs Add AddN ArgMax ArgMin AssignVariable AveragePool2D BatchMatMul BatchToSpaceNd "
    "BroadcastArgs BroadcastTo CallOnce Cast Ceil CircularBuffer Concatenation Conv2D Cos CumSum "
    "DepthToSpace DepthwiseConv2D Dequantize DetectionPostprocess Div DynamicUpdateSlice Elu "
    "EmbeddingLookup Equal EthosU Exp ExpandDims Fill Floor FloorDiv FloorMod FullyConnected "
    "Gather GatherNd Greater GreaterEqual HardSwish If L2Normalization L2Pool2D LeakyRelu Less "
    "LessEqual Log LogSoftmax LogicalAnd LogicalNot LogicalOr Logistic MaxPool2D Maximum Mean "
    "Minimum MirrorPad Mul Neg NotEqual Pack Pad PadV2 Prelu Quantize ReadVariable ReduceAll "
    "ReduceMax ReduceMin Relu Relu6 Reshape ResizeBilinear ResizeNearestNeighbor ReverseV2 Round "
    "Rsqrt SelectV2 Shape Sin Slice Softmax SpaceToBatchNd SpaceToDepth Split SplitV Sqrt Square "
    "SquaredDifference Squeeze StridedSlice Sub Sum Svdf Tanh Transpose TransposeConv "
    "UnidirectionalSequenceLSTM Unpack VarHandle While ZerosLike ";

/// Empty if there is none. The two spellings differ only in case and punctuation.
inline std::string_view micro_kernel_for(std::string_view operator_name) {
  if (operator_name.starts_with("TFLite_")) operator_name.remove_prefix(7);
  text letters;
  for (const char c : operator_name) {
    if (c != '_' && c != '-') letters.append(c);
  }
  const text wanted = upper_case(letters.view());
  for (std::string_view rest = micro_kernels; !rest.empty();) {
    const std::string_view kernel = rest.substr(0, rest.find(' '));
    if (upper_case(kernel) == wanted) return kernel;
    rest.remove_prefix(kernel.size() + 1);
  }
  return {};
}

inline result<vector<std::string_view>> micro_kernels_of(const model& compiled) {
  vector<std::string_view> kernels;
  for (const graph& g : compiled.graphs) {
    for (const node& n : g.nodes) {
      const std::string_view kernel = micro_kernel_for(n.name());
      if (kernel.empty()) {
        return fail(n.name(),
                    " stays on the CPU, and is not among TFLite Micro's standard kernels");
      }
      if (!kernels.contains(kernel)) kernels.push_back(kernel);
    }
  }
  return kernels;
}

inline int count_resource_variables(const model& compiled) {
  resource_table<bool> named;
  for (const graph& g : compiled.graphs) {
    for (const node& n : g.nodes) {
      if (n.is<op::var_handle>()) named.index_of(n);
    }
  }
  return named.count();
}

}  // namespace detail

/// NAME.h and NAME.cc for TFLite Micro: `file`, which is `compiled` as written, with a resolver for
/// just its operators and the size of its arena.
inline result<vector<source_file>> write_tflite_micro(const model& compiled, bytes file,
                                                      std::string_view name) {
  const result<vector<std::string_view>> kernels = detail::micro_kernels_of(compiled);
  if (!kernels) return kernels.error();

  text header = text::of(generated_notice, "#pragma once\n\n#include <cstddef>\n\n");
  header.append("#include \"tensorflow/lite/micro/micro_mutable_op_resolver.h\"\n\n");
  header.append("namespace ", name, " {\n\nextern const unsigned char data[", file.size(),
                "];\n\n");
  header.append("// Enough with the reference kernels, if aligned to 16 bytes.\n");
  header.append("constexpr std::size_t arena_bytes = ", tflite_micro_arena_bytes(compiled), ";\n");
  header.append("// For tflite::MicroResourceVariables::Create.\n");
  header.append("constexpr int resource_variables = ", detail::count_resource_variables(compiled));
  header.append(";\n\nusing resolver = tflite::MicroMutableOpResolver<", kernels->count(),
                ">;\n\n");
  header.append("inline TfLiteStatus add_operators(resolver& to) {\n");
  for (const std::string_view kernel : *kernels) {
    header.append("  TF_LITE_ENSURE_STATUS(to.Add", kernel, "());\n");
  }
  header.append("  return kTfLiteOk;\n}\n\n}  // namespace ", name, '\n');

  text source = text::of(generated_notice, "#include \"", name, ".h\"\n\n", default_model_section);
  source.append("\nalignas(16) CARINA_MODEL_SECTION const unsigned char ", name,
                "::data[] = ", byte_list{file}, ";\n");
  return vector<source_file>{{text::of(name, ".h"), std::move(header)},
                             {text::of(name, ".cc"), std::move(source)}};
}

}  // namespace carina::firmware
