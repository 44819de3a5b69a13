#include "driver/products.hpp"

#include <filesystem>
#include <utility>

#include "carina/firmware/edges.hpp"
#include "carina/firmware/sources/c_source.hpp"
#include "carina/firmware/sources/cpp_header.hpp"
#include "carina/firmware/sources/tflite_micro.hpp"
#include "driver/raw_format.hpp"
#include "engine/compiler.hpp"
#include "engine/formats.hpp"

namespace carina::driver {
namespace {

bool is_for_runtime(const std::string& format) { return format == "header" || format == "c"; }

using sources = result<vector<firmware::source_file>>;

result<products> with_sources(compiled_model compiled, const sources& written) {
  if (!written) return written.error();
  products made{std::move(compiled), {}};
  for (const auto& [name, contents] : *written) {
    made.files.push_back({std::string{name.view()}, byte_vector{bytes{contents.view()}}});
  }
  return made;
}

result<products> for_runtime(model source, const board_info& hardware, const settings& wanted,
                             std::string_view format, std::string_view name) {
  result<firmware::build> built = engine::build_image(std::move(source), hardware, wanted);
  if (!built) return built.error();
  const sources written =
      format == "c" ? firmware::write_c_source(built->image, name)
                    : vector<firmware::source_file>{firmware::write_cpp_header(built->image, name)};
  return with_sources(std::move(built->compiled), written);
}

result<calling_convention> convention_of(const compile_arguments& arguments) {
  using enum payload_format;
  const std::string& format = arguments.output_format;
  const bool second = arguments.cop_format == "COP2";
  if (arguments.separate_io && !second)
    return fail("--separate-io-regions needs --cop-format COP2");
  if (arguments.separate_io && format == "tflite-micro") {
    return fail("--separate-io-regions does not apply to --output-format ", format);
  }
  if ((second || arguments.tensor_alignment != 16) && is_for_runtime(format)) {
    return fail("--cop-format and --cpu-tensor-alignment do not apply to --output-format ", format);
  }
  if (!second) return calling_convention{arguments.tensor_alignment, cop1};
  return calling_convention{arguments.tensor_alignment,
                            arguments.separate_io ? cop2_separate_io : cop2};
}

result<products> for_interpreter(model source, const board_info& hardware, const settings& wanted,
                                 calling_convention convention, const std::string& file_name) {
  compile_options options = firmware::options_for(hardware, wanted);
  options.convention = convention;
  result<compiled_model> compiled = engine::compile(std::move(source), hardware.target, options);
  if (!compiled) return compiled.error();
  if (status allowed = firmware::check_cpu_operators(*compiled, wanted); !allowed) return allowed;
  result<byte_vector> file =
      file_name.ends_with(".npz") ? write_raw(*compiled) : engine::write(compiled->model);
  if (!file) return file.error();
  status fits = firmware::check_budgets({.flash_bytes = file->size()}, hardware, wanted);
  if (!fits) return fits;
  products made{*std::move(compiled), {}};
  made.files.push_back({file_name, *std::move(file)});
  return made;
}

}  // namespace

result<products> make_products(model source, const board_info& hardware, const settings& wanted,
                               const compile_arguments& arguments) {
  const std::string& format = arguments.output_format;
  const std::string stem = std::filesystem::path{arguments.model}.stem().string();
  const text name =
      arguments.name.empty() ? firmware::identifier_for(stem) : text::of(arguments.name);
  if (!firmware::is_identifier(name.view())) return fail("--name ", name, " is not an identifier");
  const result<calling_convention> convention = convention_of(arguments);
  if (!convention) return convention.error();
  if (is_for_runtime(format)) {
    return for_runtime(std::move(source), hardware, wanted, format, name.view());
  }

  result<products> made = for_interpreter(std::move(source), hardware, wanted, *convention,
                                          stem + (format == "raw" ? "_vela.npz" : "_vela.tflite"));
  if (!made || format != "tflite-micro") return made;
  const sources written =
      firmware::write_tflite_micro(made->compiled.model, made->files.front().contents, name.view());
  return with_sources(std::move(made->compiled), written);
}

result<model> part_to_compile(model source, const compile_arguments& arguments) {
  if (!is_for_runtime(arguments.output_format)) return source;
  if (const auto trimmed = firmware::trim_edges(source); !trimmed) return trimmed.error();
  return source;
}

result<compiled_model> compile_regardless(model part, const board_info& hardware,
                                          const settings& wanted,
                                          const compile_arguments& arguments) {
  const result<calling_convention> convention = convention_of(arguments);
  if (!convention) return convention.error();
  compile_options options = firmware::options_for(hardware, wanted);
  options.convention = *convention;
  options.may_exceed_limit = true;
  return engine::compile(std::move(part), hardware.target, options);
}

}  // namespace carina::driver
