#include <deque>
#include <filesystem>
#include <utility>

#include "driver/commands.hpp"
#include "driver/compiled_file.hpp"
#include "driver/progress.hpp"
#include "driver/raw_format.hpp"
#include "driver/report/page.hpp"
#include "driver/source_model.hpp"
#include "engine/compiler.hpp"

namespace carina::driver {
namespace {

namespace fs = std::filesystem;

result<vector<sweep_point>> curve_of(const std::string& path, const npu::target& target) {
  result<model_file> original = read_source_model(path);
  if (!original) return original.error();
  result<vector<sweep_point>> curve = engine::sweep(std::move(original->model), target);
  if (!curve) return about(path, curve.error());
  return curve;
}

result<byte_vector> page_for(const report_arguments& arguments) {
  progress shown{"Reading the commands"};
  std::deque<model_file> files;  // The accounts borrow from them.
  report_contents contents;
  for (const std::string& path : arguments.compiled) {
    result<model_file> read = read_compiled_model(path);
    if (!read) return read.error();
    const model_file& file = files.emplace_back(*std::move(read));
    const result<chosen_target> chosen = target_of(path, file.model.main(), arguments.target);
    if (!chosen) return chosen.error();
    result<account> made = account_of(file, *chosen);
    if (!made) return about(path, made.error());
    contents.builds.emplace_back(*std::move(made)).label = path;
  }
  if (!arguments.model.empty()) {
    shown.update("Sweeping SRAM against cycles");
    result<vector<sweep_point>> curve =
        curve_of(arguments.model, contents.builds.front().chosen.target);
    if (!curve) return curve.error();
    contents.curve = *std::move(curve);
  }
  return page_of(contents);
}

std::string path_for(const report_arguments& arguments) {
  if (!arguments.output.empty()) return arguments.output;
  const char* const ending = arguments.compiled.size() == 1 ? "_report.html" : "_comparison.html";
  return "output/" + fs::path{arguments.compiled.front()}.stem().string() + ending;
}

}  // namespace

status run_report(const report_arguments& arguments) {
  const std::string path = path_for(arguments);
  for (const std::string& input :
       {arguments.compiled.front(), arguments.compiled.back(), arguments.model}) {
    std::error_code absent;
    if (fs::equivalent(path, input, absent))
      return fail(path, ": the report would replace its own input");
  }
  const result<byte_vector> page = page_for(arguments);
  if (!page) return page.error();
  status written = write_file(path, *page);
  if (written) print_line("Wrote ", printable(path));
  return written;
}

}  // namespace carina::driver
