#include <algorithm>
#include <iomanip>
#include <nlohmann/json.hpp>
#include <sstream>
#include <utility>

#include "driver/commands.hpp"
#include "driver/progress.hpp"
#include "driver/source_model.hpp"
#include "engine/compiler.hpp"

namespace carina::driver {
namespace {

void print_json(const vector<sweep_point>& curve) {
  auto points = nlohmann::ordered_json::array();
  for (const sweep_point& point : curve) {
    points.push_back({{"sram_bytes", point.sram_bytes},
                      {"cycles", point.cycles},
                      {"flash_bytes", point.flash_bytes}});
  }
  print_line(points.dump(2));
}

void print_table(const vector<sweep_point>& curve) {
  const auto row = [](const auto&... cells) {
    std::ostringstream line;
    ((line << std::setw(16) << cells), ...);
    print_line(line.str());
  };
  row("SRAM bytes", "Modelled cycles", "Over fastest", "Flash bytes");
  for (const sweep_point& point : curve) {
    const double slowdown = static_cast<double>(point.cycles) /
                            static_cast<double>(std::max<std::int64_t>(curve.back().cycles, 1));
    row(point.sram_bytes, point.cycles, decimal(slowdown, 3), point.flash_bytes);
  }
  print_line("To compile a row, pass its SRAM to --arena-cache-size.");
}

}  // namespace

status run_sweep(const sweep_arguments& arguments) {
  const result<chosen_target> chosen = choose_target(arguments.target);
  if (!chosen) return chosen.error();
  result<model_file> input = read_source_model(arguments.model);
  if (!input) return input.error();
  const result<vector<sweep_point>> curve = with_progress("Sweeping SRAM against cycles", [&] {
    return engine::sweep(std::move(input->model), chosen->target);
  });
  if (!curve) return about(arguments.model, curve.error());
  arguments.json ? print_json(*curve) : print_table(*curve);
  return {};
}

}  // namespace carina::driver
