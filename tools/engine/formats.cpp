#include "engine/formats.hpp"

#include "carina/formats/model_reader.hpp"
#include "carina/formats/tflite_writer.hpp"

namespace carina::engine {

result<model> read(bytes contents) { return read_model(contents); }

result<byte_vector> write(const model& m) { return write_tflite(m); }

}  // namespace carina::engine
