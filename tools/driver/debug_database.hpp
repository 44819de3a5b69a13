#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "driver/figures.hpp"
#include "driver/io.hpp"

/// MODEL_debug.xml: the tables with which trace viewers map command offsets to operators. It has
/// Vela's names for its tables and columns, and counts from 1 as they do.
namespace carina::driver {

/// CSV inside CDATA.
class debug_tables {
 public:
  void begin(std::string_view name, std::string_view columns) {
    end_table();
    xml_.append("<table name=\"", name, "\">\n<![CDATA[\n", columns, '\n');
    open_ = true;
  }

  void add(const auto& first, const auto&... rest) {
    xml_.append(first);
    (xml_.append(',', rest), ...);
    xml_.append('\n');
  }

  /// Plain ASCII, with nothing that could end a field or the CDATA.
  static std::string quoted(std::string_view name) {
    std::string field = printable(name);
    std::ranges::replace_if(
        field, [](char c) { return c < ' ' || c > '~' || c == '"' || c == '>'; }, '?');
    return '"' + field + '"';
  }

  byte_vector finish() {
    end_table();
    return byte_vector{bytes{xml_.append("</debug>\n").view()}};
  }

 private:
  void end_table() { xml_.append(open_ ? "]]>\n</table>\n" : ""); }

  text xml_ = text::of("<?xml version='1.0' encoding='UTF-8'?>\n<debug>\n");
  bool open_ = false;
};

/// For each layer, the id of its operator in the file, or 0. One that a rewrite made or changed is
/// known by the name of its output.
inline std::vector<int> sources_of(const compiled_model& compiled, const graph& source) {
  std::map<std::string_view, int> by_output;
  for (const node& n : source.nodes) {
    for (const int output : n.outputs) by_output.emplace(source.tensors[output].name, n.source + 1);
  }
  std::vector<int> ids;
  for (const npu_layer& l : compiled.layers) {
    ids.push_back(l.source != none ? l.source + 1 : by_output[l.output]);
  }
  return ids;
}

inline output_file debug_database(const figures& all, const graph& source) {
  const auto quoted = debug_tables::quoted;
  const auto size_of_output = [](const shape& s) {
    return text::of(s.from_back(1), ',', s.from_back(2), ',', s.from_back(0));
  };
  const std::vector<int> sources = sources_of(all.compiled, source);
  const int layers = all.compiled.layers.count();

  debug_tables tables;
  tables.begin("source", "id,operator,ofm_w,ofm_h,ofm_d,ext_key");
  // A TOSA operator may have been read as several nodes, and then the last stands for it.
  std::map<int, const node*> operators;
  for (const node& n : source.nodes) operators[n.source] = &n;
  operators.erase(none);
  for (const auto& [index, n] : operators) {
    const shape output = n->outputs.empty() ? shape{} : source.output_of(*n).shape;
    tables.add(index + 1, quoted(n->name()), size_of_output(output), index);
  }
  tables.begin("optimised", "id,source_id,operator,ofm_w,ofm_h,ofm_d");
  for (int i = 0; i < layers; ++i) {
    tables.add(i + 1, sources[i], quoted(all.layers[i].type),
               size_of_output(all.compiled.layers[i].shape));
  }
  tables.begin(
      "perf",
      "id,source_id,optimised_id,operator,name,staging_usage,op_cycles,npu_cycles,mac_count");
  for (int i = 0; i < layers; ++i) {
    const layer_figures& l = all.layers[i];
    tables.add(i + 1, sources[i], i + 1, quoted(l.type), quoted(l.output), l.sram_bytes,
               l.work.cycles, l.work.compute_cycles, l.work.macs);
  }
  // A chain is one entry of the queue, so each layer is a group by itself.
  tables.begin("group", "id,group_id");
  for (int id = 1; id <= layers; ++id) tables.add(id, id);
  tables.begin("cmdstream", "id");
  for (int id = 1; id <= all.compiled.npu_runs; ++id) tables.add(id);
  tables.begin("queue", "offset,cmdstream_id,optimised_id,scheduled_id");
  for (const auto& [run, offset, layer] : all.operations)
    tables.add(offset, run + 1, layer + 1, layer + 1);
  return {all.job.network + "_debug.xml", tables.finish()};
}

}  // namespace carina::driver
