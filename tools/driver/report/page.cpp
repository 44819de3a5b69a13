#include "driver/report/page.hpp"

#include <cmath>
#include <nlohmann/json.hpp>
#include <string_view>
#include <utility>

namespace carina::driver {
namespace {

using json = nlohmann::json;

// The build makes a string literal of each file in page/.
constexpr const char* style =
#include "style.inc"
    ;
constexpr const char* scripts[] = {
#include "elements.inc"
    ,
#include "plot.inc"
    ,
#include "timeline.inc"
    ,
#include "contents.inc"
    ,
#include "memory.inc"
    ,
#include "cycles.inc"
    ,
#include "costs.inc"
    ,
#include "main.inc"
};

/// A model may give thousands of tensors one enormous name.
std::string shown(std::string_view name) {
  constexpr std::size_t longest = 400;
  return printable(name.substr(0, longest)) + (name.size() > longest ? "..." : "");
}

json list_of(const auto& items, const auto& json_of) {
  json list = json::array();
  for (const auto& item : items) list.push_back(json_of(item));
  return list;
}

// What a large model has tens of thousands of goes in as rows, which main.js names the columns of.
json row_of(const step_account& s) { return {s.layer, s.cpu_operator, std::llround(s.cycles)}; }

json row_of(const memory_block& b) {
  return {b.occupant, b.steps.begin, b.steps.end, b.low, b.high};
}

json row_of(const occupant& o) {
  constexpr const char* kinds[] = {"map", "state", "staged"};
  return {kinds[static_cast<int>(o.what)],
          shown(o.name),
          o.shape.view(),
          o.ring_rows,
          o.layer,
          o.first_use};
}

json row_of(const layer_account& l) {
  return {l.type.view(),
          shown(l.output),
          l.shape.view(),
          l.operations,
          l.macs,
          std::llround(l.cycles.total()),
          list_of(l.cycles.by_cause, [](double cycles) { return std::llround(cycles); })};
}

json row_of(const cpu_operator& o) {
  return {shown(o.name.view()), shown(o.output.view()), shown(o.reason.view()),
          shown(o.remedy.view())};
}

json row_of(const sweep_point& p) { return {p.sram_bytes, p.cycles, p.flash_bytes}; }

json rows_of(const auto& items) {
  return list_of(items, [](const auto& item) { return row_of(item); });
}

json json_of_memory(const memory_account& m) {
  return {{"name", m.name},
          {"area", memory_area_table[m.area].name},
          {"size", m.size_bytes},
          {"peak", m.peak_step},
          {"blocks", rows_of(m.blocks)}};
}

json json_of_flash(const flash_account& f) {
  return {{"weights", f.weights},   {"scales", f.scales}, {"tables", f.tables},
          {"operands", f.operands}, {"unread", f.unread}, {"commands", f.commands},
          {"cpu", f.cpu_constants}};
}

json json_of_build(const account& a) {
  const npu::target& t = a.chosen.target;
  return {{"label", shown(a.label)},
          {"accelerator", t.accelerator.name},
          {"macsPerCycle", t.accelerator.macs},
          {"hertz", t.clock_hz},
          {"system", shown(a.chosen.system)},
          {"mode", shown(a.chosen.memory_mode)},
          {"hasCache", t.has_cache()},
          {"ports",
           list_of(t.ports, [](const npu::memory& m) { return memory_area_table[m.area].name; })},
          {"constantsPort", t.mode.constants_port},
          {"sram", a.sram_bytes},
          {"cycles", a.cycles},
          {"file", a.file_bytes},
          {"flash", json_of_flash(a.flash)},
          {"memories", list_of(a.memories, json_of_memory)},
          {"occupants", rows_of(a.occupants)},
          {"steps", rows_of(a.steps)},
          {"layers", rows_of(a.layers)},
          {"cpu", rows_of(a.cpu_operators)}};
}

/// ASCII without a `<`, so that no name can end the element that holds it.
text data_of(const report_contents& contents) {
  const json whole{{"builds", list_of(contents.builds, json_of_build)},
                   {"curve", rows_of(contents.curve)},
                   {"goal", contents.goal},
                   {"limit", contents.sram_limit_bytes},
                   {"failure", shown(contents.failure)}};
  text data;
  for (const char character : whole.dump(-1, ' ', true, json::error_handler_t::replace)) {
    character == '<' ? data.append("\\u003c") : data.append(character);
  }
  return data;
}

}  // namespace

byte_vector page_of(const report_contents& contents) {
  text page = text::of(R"(<!DOCTYPE html>
<html lang="en-GB">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>Carina report</title>
<style>
)",
                       style, R"(</style>
<body>
<noscript>This report draws itself with JavaScript, which is turned off.</noscript>
<script id="data" type="application/json">)",
                       data_of(contents), "</script>\n<script>\n'use strict';\n");
  for (const char* script : scripts) page.append(script, '\n');
  return byte_vector{bytes{page.append("</script>\n</html>\n").view()}};
}

}  // namespace carina::driver
