#pragma once

#include "carina/core/status.hpp"
#include "carina/graph/graph.hpp"

/// The library's entry points, compiled once. Each header here is light and has one source file, so
/// a program that uses the engine builds quickly and a change rebuilds only the part that it
/// touches.
namespace carina::engine {

/// See `read_model`.
result<model> read(bytes contents);

/// See `write_tflite`.
result<byte_vector> write(const model& m);

}  // namespace carina::engine
