#pragma once

#include <cstdint>

#include "carina/graph/attributes.hpp"
#include "carina/graph/operators.hpp"

namespace carina {

// The graph only carries these to the layers that use them.
namespace tflite {
struct options_reader;
}
namespace reference::detail {
struct kernel;
}
namespace npu {
struct lowering_info;
}

/// All that the compiler needs to know of an operator that is not in `operators`.
/// `definition_of`, in npu/define_operator.hpp, makes one from a type.
struct operator_definition {
  operator_info info;
  std::uint8_t tflite_options_type;  ///< 0 if it has no options.
  void (*read_options)(const tflite::options_reader&, attributes&);
  const reference::detail::kernel* kernel;
  const npu::lowering_info* lowering;
};

}  // namespace carina
