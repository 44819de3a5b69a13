#include "driver/reports.hpp"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <utility>
#include <variant>

namespace carina::driver {
namespace {

using json = nlohmann::ordered_json;
using cell = std::variant<std::string, std::int64_t, double>;
/// Headings with their values.
using csv_row = std::vector<std::pair<std::string, cell>>;

constexpr int area_count = reported_areas.size();

double real(std::int64_t value) { return static_cast<double>(value); }
double percent(std::int64_t part, std::int64_t whole) {
  return whole == 0 ? 0 : 100 * real(part) / real(whole);
}

std::string dump(const json& value, int indent = -1) {
  return value.dump(indent, ' ', true, json::error_handler_t::replace);
}

/// "ethos-u55-256" becomes "Ethos_U55_256".
std::string vela_name_of(const npu::accelerator& npu) {
  std::string name = "Ethos_U" + std::string{npu.name.substr(npu.name.find("-u") + 2)};
  std::ranges::replace(name, '-', '_');
  return name;
}

double gib_per_second(const npu::target& t, int area) {
  for (const int port : {0, 1}) {
    if (t.ports[port].area == area) return t.bytes_per_cycle(port) * t.clock_hz / (1 << 30);
  }
  return 0;
}

csv_row summary_of(const figures& all) {
  const chosen_target& chosen = all.job.chosen;
  const npu::target& t = chosen.target;
  csv_row cells;
  const auto add = [&](std::string heading, cell value) {
    cells.emplace_back(std::move(heading), std::move(value));
  };
  const auto column = [](int area, const char* suffix) {
    return std::string{reported_areas[area].column} + suffix;
  };
  const auto title = [](int area) { return std::string{reported_areas[area].title}; };
  const std::int64_t address_space = std::int64_t{1}
                                     << (t.accelerator.product == npu::product::u55 ? 32 : 40);
  const std::int64_t limit = all.job.sram_limit_bytes;

  add("experiment", "default");
  add("network", all.job.network);
  add("accelerator_configuration", vela_name_of(t.accelerator));
  add("system_config", chosen.system);
  add("memory_mode", chosen.memory_mode);
  add("core_clock", t.clock_hz);
  add("arena_cache_size", real(limit > 0 ? limit : address_space) / 1024);
  for (int a = 0; a < area_count; ++a) add(column(a, "_bandwidth"), gib_per_second(t, a));
  add("weights_storage_area", title(all.memory.back().area));
  add("feature_map_storage_area", title(all.memory.front().area));
  add("inferences_per_second", all.per_second());
  add("batch_size", 1);
  add("inference_time", all.seconds());
  add("passes_before_fusing", all.job.operators);
  add("passes_after_fusing", std::ssize(all.layers));
  for (int a = 0; a < area_count; ++a) add(column(a, "_memory_used"), real(all.bytes_in(a)) / 1024);
  add("total_original_weights", all.job.weight_bytes);
  add("total_npu_encoded_weights", all.compiled.constant_bytes);
  for (int a = 0; a < area_count; ++a) {
    const area_traffic& traffic = all.whole.traffic[a];
    const bool holds_commands = a == t.memory_of(npu::region::constants).area;
    const std::int64_t commands = holds_commands ? all.compiled.command_bytes : 0;
    add(column(a, "_feature_map_read_bytes"),
        std::max<std::int64_t>(traffic.read - traffic.weights_read - commands, 0));
    add(column(a, "_feature_map_write_bytes"), traffic.written - traffic.weights_written);
    add(column(a, "_weight_read_bytes"), traffic.weights_read);
    add(column(a, "_weight_write_bytes"), traffic.weights_written);
    add(column(a, "_total_bytes"), traffic.read + traffic.written);
  }
  add("nn_macs", all.whole.macs);
  add("nn_tops", 2 * real(all.whole.macs) * all.per_second() / 1e12);
  add("cycles_npu", all.whole.compute_cycles);
  for (int a = 0; a < area_count; ++a) {
    add("cycles_" + column(a, "_access"), all.whole.traffic[a].cycles);
  }
  add("cycles_total", all.whole.cycles);
  return cells;
}

csv_row row_for(const layer_figures& layer, const figures& all) {
  const work_figures& work = layer.work;
  return {{"Original Operator", std::string{layer.type}},
          {"NNG Operator", std::string{layer.type}},
          {"Target", layer.on_npu ? "NPU" : "CPU"},
          {"Staging Usage", layer.sram_bytes},
          {"Peak% (Staging)", percent(layer.sram_bytes, all.bytes_in(area_of<area::sram>))},
          {"Op Cycles", work.cycles},
          {"Network% (cycles)", percent(work.cycles, all.whole.cycles)},
          {"NPU", work.compute_cycles},
          {"SRAM AC", work.traffic[area_of<area::sram>].cycles},
          {"DRAM AC", work.traffic[area_of<area::dram>].cycles},
          {"OnFlash AC", work.traffic[area_of<area::on_chip_flash>].cycles},
          {"OffFlash AC", work.traffic[area_of<area::off_chip_flash>].cycles},
          {"MAC Count", work.macs},
          {"Network% (MAC)", percent(work.macs, all.whole.macs)},
          {"Util% (MAC)", percent(work.macs, work.cycles * all.job.chosen.target.accelerator.macs)},
          {"Name", std::string{layer.output}}};
}

/// A name stays one field of valid UTF-8, which no spreadsheet takes for a formula.
std::string csv_field(const std::string& name) {
  std::string field = printable(json::parse(dump(name)).get<std::string>());
  if (const std::size_t first = field.find_first_not_of(' ');
      first != std::string::npos &&
      std::string_view{"=+-@"}.find(field[first]) != std::string::npos) {
    field.insert(0, "'");
  }
  if (field.find_first_of(",;\"") == std::string::npos) return field;
  std::string quoted = "\"";
  for (const char character : field) quoted.append(character == '"' ? 2 : 1, character);
  return quoted + '"';
}

std::string csv_field(std::int64_t value) { return std::to_string(value); }

std::string csv_field(double value) {
  char digits[400];
  const std::string field{
      digits, std::to_chars(digits, std::end(digits), value, std::chars_format::fixed).ptr};
  return field.find('.') == std::string::npos ? field + ".0" : field;
}

byte_vector csv_of(const csv_row& headings, const std::vector<csv_row>& rows) {
  text out;
  const auto add_line = [&out](const csv_row& cells, auto field_of) {
    for (const auto& each : cells) out.append(&each == cells.data() ? "" : ",", field_of(each));
    out.append('\n');
  };
  add_line(headings, [](const auto& each) { return each.first; });
  for (const csv_row& cells : rows) {
    add_line(cells, [](const auto& each) {
      return std::visit([](const auto& value) { return csv_field(value); }, each.second);
    });
  }
  return byte_vector{bytes{out.view()}};
}

std::vector<csv_row> layer_rows(const figures& all) {
  std::vector<csv_row> rows;
  rows.reserve(all.layers.size());
  for (const layer_figures& layer : all.layers) rows.push_back(row_for(layer, all));
  return rows;
}

std::string shown(const cell& value) {
  if (const auto* const name = std::get_if<std::string>(&value)) return printable(*name);
  if (const auto* const share = std::get_if<double>(&value)) return decimal(*share, 2);
  return std::to_string(std::get<std::int64_t>(value));
}

}  // namespace

output_file summary_csv(const figures& all) {
  std::string system = all.job.chosen.system;
  std::ranges::replace(system, '/', '_');
  const csv_row cells = summary_of(all);
  return {all.job.network + "_summary_" + system + ".csv", csv_of(cells, {cells})};
}

output_file per_layer_csv(const figures& all) {
  return {all.job.network + "_per-layer.csv", csv_of(row_for({}, all), layer_rows(all))};
}

void print_layer_table(const figures& all) {
  static constexpr std::size_t widths[] = {20, 20, 6,  13, 16, 10, 17, 10,
                                           10, 10, 10, 11, 10, 14, 12, 4};
  const csv_row headings = row_for({}, all);
  const auto print_row = [&](auto field_at) {
    std::string line;
    for (std::size_t i = 0; i < headings.size(); ++i) {
      const std::string field = field_at(i);
      const std::string gap(widths[i] - std::min(widths[i], field.size()), ' ');
      const bool is_name = std::holds_alternative<std::string>(headings[i].second);
      line.append(i == 0 ? "" : " ").append(is_name ? field + gap : gap + field);
    }
    print_line(line);
  };
  print_line("Performance for NPU Graph ", printable(all.job.network), " (modelled)");
  print_row([&](std::size_t i) { return headings[i].first; });
  print_row([](std::size_t i) { return std::string(widths[i], '-'); });
  for (const csv_row& cells : layer_rows(all)) {
    print_row([&](std::size_t i) { return shown(cells[i].second); });
  }
  print_line();
}

void print_json(const figures& all, const std::vector<std::string>& paths) {
  const compiled_model& compiled = all.compiled;
  const chosen_target& chosen = all.job.chosen;
  json whole{{"network", all.job.network},
             {"files", paths},
             {"accelerator", chosen.target.accelerator.name},
             {"system_config", chosen.system},
             {"memory_mode", chosen.memory_mode},
             {"sram_bytes", all.bytes_in(area_of<area::sram>)},
             {"arena_bytes", compiled.arena_bytes},
             {"cache_bytes", compiled.cache_bytes},
             {"constant_bytes", compiled.constant_bytes},
             {"command_bytes", compiled.command_bytes},
             {"cycles", compiled.cycles},
             {"milliseconds", 1000 * all.seconds()},
             {"macs", all.whole.macs},
             {"npu_runs", compiled.npu_runs},
             {"npu_operators", compiled.npu_operators}};
  json on_cpu = json::array();
  for (const auto& [name, output, reason, remedy] : compiled.cpu_operators) {
    on_cpu.push_back({{"operator", name.view()},
                      {"output", output.view()},
                      {"reason", reason.view()},
                      {"remedy", remedy.view()}});
  }
  json layers = json::array();
  for (const layer_figures& layer : all.layers) {
    if (!layer.on_npu) continue;
    layers.push_back({{"operator", layer.type},
                      {"output", layer.output},
                      {"sram_bytes", layer.sram_bytes},
                      {"cycles", layer.work.cycles},
                      {"macs", layer.work.macs}});
  }
  whole["cpu_operators"] = std::move(on_cpu);
  whole["layers"] = std::move(layers);
  print_line(dump(whole, 2));
}

}  // namespace carina::driver
