#pragma once

#include "carina/formats/tflite_reader.hpp"
#include "carina/formats/tosa_reader.hpp"

namespace carina {

/// Reads a `.tflite` or a `.tosa` file, whichever `contents` is. The model borrows from it.
constexpr result<model> read_model(bytes contents) {
  if (flat::has_identifier(contents, tosa::identifier)) return read_tosa(contents);
  return read_tflite(contents);
}

}  // namespace carina
