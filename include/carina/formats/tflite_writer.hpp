#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "carina/core/status.hpp"
#include "carina/formats/tflite_carry_over.hpp"
#include "carina/formats/tflite_node_writer.hpp"
#include "carina/graph/graph.hpp"
#include "carina/graph/validation.hpp"

namespace carina {
namespace tflite {

/// Arm's driver refuses a command stream or constants at any lesser alignment.
inline constexpr int buffer_alignment = 16;

class writer {
 public:
  writer(const model& m, std::int64_t expected_bytes)
      : model_{m},
        out_{static_cast<std::size_t>(expected_bytes)},
        source_{m.source},
        nodes_{out_, source_} {
    if (!m.source.empty()) root_ = source_.root();
    // By convention the first buffer is empty, and serves every tensor without data.
    buffers_.push_back(flat::fields{}.write(out_));
  }

  result<byte_vector> write() {
    // What is written first ends up last, so the bulk leaves the structure together at the front.
    for (const graph& g : model_.graphs) {
      for (const tensor& t : g.tensors) tensor_buffers_.push_back(buffer_of(t.data));
    }
    flat::fields root;
    root.link(model_slot::metadata, write_metadata())
        .link(model_slot::signatures, write_signatures());
    std::vector<flat::reference> subgraphs;
    for (int index = 0; index < model_.graphs.count(); ++index) {
      const result<flat::reference> subgraph =
          write_graph(model_.graphs[index], stored_graph(index));
      if (!subgraph) return in_subgraph(index, subgraph.error());
      subgraphs.push_back(*subgraph);
    }
    root.scalar(model_slot::version, schema_version)
        .link(model_slot::subgraphs, flat::write_list(out_, subgraphs))
        .link(model_slot::codes, nodes_.write_codes())
        .link(model_slot::buffers, flat::write_list(out_, buffers_))
        .link(model_slot::description, write_description());
    if (source_.damaged()) return fail("the file is damaged: it refers to data outside itself");
    if (!has_room()) return outcome_;
    out_.Finish(root.write(out_), identifier);
    return byte_vector{
        bytes{reinterpret_cast<const char*>(out_.GetBufferPointer()), out_.GetSize()}};
  }

 private:
  static flat::table entry_of(const flat::table& owner, int slot, int index) {
    const auto entries = owner.list<flat::table>(slot);
    return index >= 0 && index < entries.size() ? entries[index] : flat::table{};
  }

  flat::table stored_graph(int index) const {
    return entry_of(root_, model_slot::subgraphs, index);
  }

  bool compiled() const {
    return std::ranges::any_of(model_.main().nodes,
                               [](const node& n) { return n.is<op::ethos_u>(); });
  }

  flat::reference write_description() {
    if (compiled()) return flat::write_string(out_, "Carina");
    return flat::copy_string(out_, root_, model_slot::description);
  }

  /// Equal contents share one buffer.
  int buffer_of(bytes data) {
    if (data.empty()) return 0;
    const auto [known, added] =
        buffer_indices_.try_emplace({data.data(), data.size()}, static_cast<int>(buffers_.size()));
    if (added && has_room(std::ssize(data))) {
      out_.ForceVectorAlignment(data.size(), 1, buffer_alignment);
      buffers_.push_back(
          flat::fields{}.link(buffer_slot::data, flat::write_list(out_, data)).write(out_));
    }
    return known->second;
  }

  /// Source tables can share what their copies do not, so the size has no bound but this check.
  bool has_room(std::int64_t added = 0) {
    constexpr std::int64_t limit = max_file_bytes;
    static_assert(limit <= flat::max_copied_bytes);
    if (out_.GetSize() + added > limit)
      outcome_ = fail("the output would exceed the limit of ", limit, " bytes");
    return static_cast<bool>(outcome_);
  }

  result<flat::reference> write_graph(const graph& g, const flat::table& stored) {
    std::vector<flat::reference> tensors;
    for (const tensor& t : g.tensors) {
      if (!has_room()) return outcome_;
      tensors.push_back(write_tensor(t, entry_of(stored, subgraph_slot::tensors, t.source)));
    }
    std::vector<flat::reference> nodes;
    for (int index = 0; index < g.nodes.count(); ++index) {
      if (!has_room()) return outcome_;
      const node& n = g.nodes[index];
      const auto written = nodes_.write(g, n, entry_of(stored, subgraph_slot::nodes, n.source));
      if (!written) return fail(node_label{g, index}, ' ', written.error().why);
      nodes.push_back(*written);
    }
    return flat::fields{}
        .link(subgraph_slot::tensors, flat::write_list(out_, tensors))
        .link(subgraph_slot::inputs, flat::write_list(out_, g.inputs))
        .link(subgraph_slot::outputs, flat::write_list(out_, g.outputs))
        .link(subgraph_slot::nodes, flat::write_list(out_, nodes))
        .link(subgraph_slot::name, flat::copy_string(out_, stored, subgraph_slot::name))
        .write(out_);
  }

  static bool is_unchanged(const tensor& t, const flat::table& stored) {
    const auto dimensions = stored.list<int>(tensor_slot::shape);
    bool same = stored && stored.scalar<element_type>(tensor_slot::type) == t.type &&
                dimensions.size() == t.shape.rank();
    for (int axis = 0; same && axis < t.shape.rank(); ++axis)
      same = dimensions[axis] == t.shape[axis];
    return same;
  }

  flat::reference write_tensor(const tensor& t, flat::table stored) {
    if (!is_unchanged(t, stored)) stored = {};
    flat::fields written;
    carry_tensor_details(out_, stored, written);
    return written
        .link(tensor_slot::shape, flat::write_list(out_, std::span{t.shape.begin(), t.shape.end()}))
        .scalar(tensor_slot::type, t.type)
        .scalar(tensor_slot::buffer, tensor_buffers_[tensors_written_++])
        .link(tensor_slot::name, flat::write_string(out_, t.name))
        .link(tensor_slot::quantisation,
              write_quantisation(t.quantisation, stored.child(tensor_slot::quantisation)))
        .scalar(tensor_slot::variable, t.variable)
        .write(out_);
  }

  flat::reference write_quantisation(const quantisation& q, const flat::table& stored) {
    if (!q.present() && stored.slots() == 0) return {};
    flat::fields written;
    carry_quantisation_details(out_, stored, written);
    if (q.present()) {
      std::vector<std::int64_t> zero_points(q.zero_points.begin(), q.zero_points.end());
      zero_points.resize(q.scales.size(), q.zero_point());
      written.link(quantisation_slot::scales, flat::write_list(out_, q.scales))
          .link(quantisation_slot::zero_points, flat::write_list(out_, zero_points))
          .scalar(quantisation_slot::axis, q.axis);
    }
    return written.write(out_);
  }

  flat::reference write_metadata() {
    std::vector<flat::reference> entries;
    const auto add = [&](std::string_view name, bytes data) {
      entries.push_back(flat::fields{}
                            .scalar(metadata_slot::buffer, buffer_of(data))
                            .link(metadata_slot::name, flat::write_string(out_, name))
                            .write(out_));
    };
    for (const flat::table entry : root_.list<flat::table>(model_slot::metadata)) {
      const std::string_view name = entry.string(metadata_slot::name);
      if (name == offline_plan_name || !has_room()) continue;
      const int buffer = entry.scalar<int>(metadata_slot::buffer);
      add(name, contents_of_buffer(source_, entry_of(root_, model_slot::buffers, buffer)));
    }
    plan_ = offline_plan();
    if (!plan_.empty()) add(offline_plan_name, plan_);
    return entries.empty() ? flat::reference{} : flat::write_list(out_, entries);
  }

  /// Empty when no tensor has a place.
  byte_vector offline_plan() const {
    byte_vector plan;
    for (const int word : {0, model_.graphs.count(), static_cast<int>(tensor_buffers_.size())})
      append_integer(plan, word);
    bool planned = false;
    for (const graph& g : model_.graphs) {
      for (const tensor& t : g.tensors) {
        append_integer(plan, t.arena_offset);
        planned |= t.arena_offset != none;
      }
    }
    if (!planned) plan.clear();
    return plan;
  }

  flat::reference write_signatures() {
    std::vector<flat::reference> signatures;
    for (const flat::table stored : root_.list<flat::table>(model_slot::signatures)) {
      const int subgraph = stored.scalar<int>(signature_slot::subgraph);
      if (subgraph >= model_.graphs.size()) continue;
      const auto moved = moved_tensors(model_.graphs[subgraph], stored_graph(subgraph));
      flat::fields written;
      for (const int side : {signature_slot::inputs, signature_slot::outputs}) {
        written.link(side, write_signature_side(stored.list<flat::table>(side), moved));
      }
      signatures.push_back(
          written.link(signature_slot::key, flat::copy_string(out_, stored, signature_slot::key))
              .scalar(signature_slot::subgraph, subgraph)
              .write(out_));
    }
    return signatures.empty() ? flat::reference{} : flat::write_list(out_, signatures);
  }

  /// From each tensor's index in the source to its index now. Inputs and outputs go by position,
  /// since a pass may have put another tensor in their place.
  static std::unordered_map<int, int> moved_tensors(const graph& g, const flat::table& stored) {
    std::unordered_map<int, int> moved;
    const auto match = [&](flat::array<int> before, const vector<int>& after) {
      if (before.size() != after.size()) return;
      for (int i = 0; i < before.size(); ++i) moved.try_emplace(before[i], after[i]);
    };
    match(stored.list<int>(subgraph_slot::inputs), g.inputs);
    match(stored.list<int>(subgraph_slot::outputs), g.outputs);
    for (int index = 0; index < g.tensors.count(); ++index)
      moved.try_emplace(g.tensors[index].source, index);
    return moved;
  }

  flat::reference write_signature_side(flat::array<flat::table> stored,
                                       const std::unordered_map<int, int>& moved) {
    std::vector<flat::reference> entries;
    for (const flat::table entry : stored) {
      const auto found = moved.find(entry.scalar<int>(signature_entry_slot::tensor));
      if (found == moved.end() || !has_room()) continue;
      entries.push_back(flat::fields{}
                            .link(signature_entry_slot::name,
                                  flat::copy_string(out_, entry, signature_entry_slot::name))
                            .scalar(signature_entry_slot::tensor, found->second)
                            .write(out_));
    }
    return flat::write_list(out_, entries);
  }

  const model& model_;
  flat::builder out_;
  flat::file source_;
  flat::table root_;
  node_writer nodes_;
  std::vector<flat::reference> buffers_;
  std::unordered_map<std::string_view, int> buffer_indices_;
  std::vector<int> tensor_buffers_;  ///< For the tensors of all graphs, in order.
  std::size_t tensors_written_ = 0;
  byte_vector plan_;
  status outcome_;
};

}  // namespace tflite

/// Writes a model, compiled or not, as a `.tflite` file. Host only; needs the FlatBuffers headers.
///
/// Whatever a graph does not represent is carried over from `model::source`: the options of nodes
/// that have a `source`, signatures, metadata, shape signatures and sparse layouts.
inline result<byte_vector> write_tflite(const model& m) {
  std::int64_t expected_bytes = 1 << 16;
  for (const graph& g : m.graphs) {
    for (const tensor& t : g.tensors) expected_bytes += 256 + std::ssize(t.data);
  }
  return tflite::writer{m, std::min<std::int64_t>(expected_bytes, 1 << 28)}.write();
}

}  // namespace carina
