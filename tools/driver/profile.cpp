#include <cmath>
#include <cstdint>
#include <iomanip>
#include <nlohmann/json.hpp>
#include <sstream>
#include <string>

#include "carina/npu/timing/model_profile.hpp"
#include "driver/commands.hpp"
#include "driver/compiled_file.hpp"
#include "driver/io.hpp"
#include "driver/raw_format.hpp"

namespace carina::driver {
namespace {

using json = nlohmann::ordered_json;

std::string string_of(const auto&... parts) { return std::string{text::of(parts...).view()}; }

double milliseconds(const npu::model_profile& profile, const npu::target& t) {
  return 1000 * static_cast<double>(profile.cycles) / t.clock_hz;
}

void add_details(json& to, const npu::cycle_account& cycles, const npu::bus_bytes& bus) {
  for (int i = 0; i < npu::cause_count; ++i) {
    to["causes"][std::string{name_of(static_cast<npu::cause>(i))}] =
        std::llround(cycles.by_cause[i]);
  }
  for (int port = 0; port < 2; ++port) {
    to["bus"][string_of("axi", port)] = {{"read_bytes", bus.read[port]},
                                         {"written_bytes", bus.written[port]}};
  }
}

void print_json(const npu::model_profile& profile, const chosen_target& chosen) {
  json whole{{"accelerator", chosen.target.accelerator.name},
             {"system_config", chosen.system},
             {"memory_mode", chosen.memory_mode},
             {"has_cache", chosen.target.has_cache()},
             {"cycles", profile.cycles},
             {"milliseconds", milliseconds(profile, chosen.target)},
             {"npu_runs", profile.runs},
             {"cpu_operators", profile.cpu_operators}};
  add_details(whole, profile.causes, profile.bus);
  json& layers = whole["layers"] = json::array();
  for (const npu::layer_profile& layer : profile.layers) {
    json entry{{"operator", layer.node},
               {"command", layer.at.offset},
               {"name", layer.title.view()},
               {"output", {layer.output.h, layer.output.w, layer.output.c}},
               {"operations", layer.operations},
               {"cycles", std::llround(layer.cycles.total())}};
    add_details(entry, layer.cycles, layer.bus);
    layers.push_back(std::move(entry));
  }
  print_line(whole.dump(2, ' ', false, json::error_handler_t::replace));
}

std::string share_of(double cycles, const npu::model_profile& profile) {
  return decimal(100 * cycles / static_cast<double>(profile.cycles), 1) + '%';
}

void print_layers(const npu::model_profile& profile) {
  std::ostringstream out;
  const auto row = [&out](const auto& place, const auto& title, const auto& output,
                          const auto& operations, const auto& cycles, const auto& share,
                          const auto& limit) {
    out << std::left << std::setw(13) << place << std::setw(36) << title << std::setw(15) << output
        << std::right << std::setw(5) << operations << std::setw(11) << cycles << std::setw(8)
        << share << "  " << limit << '\n';
  };
  row("Command", "Layer", "Output", "Ops", "Cycles", "Share", "Main cause");
  for (const npu::layer_profile& layer : profile.layers) {
    row(string_of(layer.node, ':', layer.at), layer.title.view(), string_of(layer.output),
        layer.operations, std::llround(layer.cycles.total()),
        share_of(layer.cycles.total(), profile), name_of(layer.cycles.largest()));
  }
  print_line(out.str());
}

void print_summary(const npu::model_profile& profile, const chosen_target& chosen) {
  const npu::target& t = chosen.target;
  print_line("Target  ", t.accelerator.name, ", ", printable(chosen.system), ", ",
             printable(chosen.memory_mode));
  for (int port = 0; port < 2; ++port) {
    print_line("AXI", port, "    ", memory_area_table[t.ports[port].area].name, ": ",
               profile.bus.read[port], " bytes read, ", profile.bus.written[port], " written");
  }
  text causes;
  for (int i = 0; i < npu::cause_count; ++i) {
    causes.append(i > 0 ? ", " : "", name_of(static_cast<npu::cause>(i)), ' ',
                  share_of(profile.causes.by_cause[i], profile));
  }
  print_line("Causes  ", causes);
  print_line("Cycles  ", profile.cycles, " (modelled; ", decimal(milliseconds(profile, t), 3),
             " ms at ", decimal(t.clock_hz / 1e6, 0), " MHz)");
  if (profile.cpu_operators > 0) {
    print_line("Not timed: ", profile.cpu_operators, " on the CPU, of ",
               profile.cpu_operators + profile.runs, " operators");
  }
}

}  // namespace

status run_profile(const profile_arguments& arguments) {
  const result<model_file> file = read_compiled_model(arguments.compiled);
  if (!file) return file.error();
  const result<chosen_target> chosen =
      target_of(arguments.compiled, file->model.main(), arguments.target);
  if (!chosen) return chosen.error();

  const result<npu::model_profile> profile = npu::profile_model(file->model, chosen->target);
  if (!profile) return about(arguments.compiled, profile.error());
  if (arguments.json) {
    print_json(*profile, *chosen);
  } else {
    print_layers(*profile);
    print_summary(*profile, *chosen);
  }
  return {};
}

}  // namespace carina::driver
