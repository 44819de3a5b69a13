#pragma once

#include "carina/core/status.hpp"
#include "carina/graph/tensor.hpp"

/// A model's inputs and outputs as .npy files.
namespace carina::driver {

/// The elements in a file, which must have the type and shape of `wanted`. Leading axes of 1 may be
/// added or left out.
result<bytes> read_npy(bytes file, const tensor& wanted);

result<byte_vector> write_npy(element_type type, const shape& sizes, bytes elements);

}  // namespace carina::driver
