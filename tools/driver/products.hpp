#pragma once

#include <string>
#include <vector>

#include "carina/firmware/settings.hpp"
#include "carina/npu/compiled_model.hpp"
#include "driver/commands.hpp"
#include "driver/io.hpp"

namespace carina::driver {

struct products {
  compiled_model compiled;
  std::vector<output_file> files;
};

/// Compiles a model into the files that `--output-format` asks for, without writing them.
result<products> make_products(model source, const board_info& hardware, const settings& wanted,
                               const compile_arguments& arguments);

/// What `make_products` gives the compiler: for Carina's runtime, the model without its float
/// edges.
result<model> part_to_compile(model source, const compile_arguments& arguments);

/// Compiles as `make_products` does, but past the limits on SRAM, flash and CPU operators.
result<compiled_model> compile_regardless(model part, const board_info& hardware,
                                          const settings& wanted,
                                          const compile_arguments& arguments);

}  // namespace carina::driver
