#pragma once

#include <span>

#include "carina/formats/tflite_reader.hpp"
#include "carina/formats/tosa_reader.hpp"

namespace carina {

/// Reads a `.tflite` or a `.tosa` file, whichever `contents` is. The model borrows from it.
/// `added` is as in `read_tflite`.
constexpr result<model> read_model(bytes contents,
                                   std::span<const operator_definition> added = {}) {
  if (flat::has_identifier(contents, tosa::identifier)) return read_tosa(contents);
  return read_tflite(contents, added);
}

}  // namespace carina
