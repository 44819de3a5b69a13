// Generated from include/ by tools/amalgamate.py. Do not edit.
// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <flatbuffers/flatbuffers.h>
#include <iterator>
#include <map>
#include <span>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <vector>
#include "carina.hpp"

// carina/formats/flatbuffer_output.hpp

/// Writing of FlatBuffers with no schema. Host only.
namespace carina::flat {

using builder = flatbuffers::FlatBufferBuilder;
/// Something already written; null by default.
using reference = flatbuffers::Offset<void>;

/// The fields of a table. They are gathered first because what they refer to has to be written
/// before the table starts.
class fields {
 public:
  /// Stores nothing for a value that equals the schema's default, `absent`.
  template <class T>
  fields& scalar(int slot, T value, std::type_identity_t<T> absent = {}) {
    if (value == absent) return *this;
    if constexpr (std::is_same_v<T, float>) {
      return raw(slot, sizeof(T), std::bit_cast<std::uint32_t>(value));
    } else {
      return raw(slot, sizeof(T), static_cast<std::uint64_t>(value));
    }
  }

  fields& raw(int slot, int width, std::uint64_t bits) {
    fields_.push_back({.slot = slot, .width = width, .bits = bits});
    return *this;
  }

  fields& link(int slot, reference target) {
    if (!target.IsNull()) fields_.push_back({.slot = slot, .width = 4, .target = target});
    return *this;
  }

  reference write(builder& out) {
    // Widest first, so that no padding falls between them.
    std::ranges::sort(fields_, {}, [](const field& f) { return std::pair{-f.width, f.slot}; });
    const flatbuffers::uoffset_t start = out.StartTable();
    for (const field& f : fields_) add(out, f);
    return {out.EndTable(start)};
  }

 private:
  struct field {
    int slot;
    int width;
    std::uint64_t bits = 0;
    reference target{};
  };

  static void add(builder& out, const field& f) {
    const auto at = flatbuffers::FieldIndexToOffset(static_cast<flatbuffers::voffset_t>(f.slot));
    if (!f.target.IsNull()) return out.AddOffset(at, f.target);
    switch (f.width) {
      case 1: return out.AddElement(at, static_cast<std::uint8_t>(f.bits));
      case 2: return out.AddElement(at, static_cast<std::uint16_t>(f.bits));
      case 4: return out.AddElement(at, static_cast<std::uint32_t>(f.bits));
      default: return out.AddElement(at, f.bits);
    }
  }

  std::vector<field> fields_;
};

/// Writes any contiguous range of scalars or references.
reference write_list(builder& out, const auto& values) {
  return out.CreateVector(values.data(), static_cast<std::size_t>(values.size())).Union();
}

inline reference write_string(builder& out, std::string_view characters) {
  return out.CreateString(characters.empty() ? "" : characters.data(), characters.size()).Union();
}

/// Tables can share what their copies do not, so a small file can have a copy of any size. Copying
/// stops here, short of what would overflow an offset; the caller must check the size in the end.
inline constexpr std::uint32_t max_copied_bytes = 1 << 29;

inline bool is_full(const builder& out) { return out.GetSize() > max_copied_bytes; }

inline reference copy_string(builder& out, const table& from, int slot) {
  return from.has(slot) && !is_full(out) ? write_string(out, from.string(slot)) : reference{};
}

template <class T>
reference copy_list(builder& out, const table& from, int slot) {
  if (!from.has(slot) || is_full(out)) return {};
  const array<T> stored = from.list<T>(slot);
  std::uint8_t* place = nullptr;
  const reference copy{
      out.CreateUninitializedVector(static_cast<std::size_t>(stored.size()), sizeof(T), &place)};
  std::ranges::copy(stored.contents(), place);
  return copy;
}

/// Copies a table that holds no other tables.
///
/// `layout` has a character for each slot: `s` for a string, `1`, `2`, `4` or `8` for a vector with
/// elements of that size, and `.` for a scalar, as are all the slots past its end. The width of a
/// scalar is unknown, so 8 bytes are copied if they fit, and else 4 even if fields overlap; any
/// excess is only padding.
inline reference copy_table(builder& out, const table& from, std::string_view layout) {
  constexpr int max_slots = 64;
  if (!from || is_full(out)) return {};
  fields copy;
  for (int slot = 0; slot < std::min(from.slots(), max_slots); ++slot) {
    if (!from.has(slot)) continue;
    switch (slot < std::ssize(layout) ? layout[slot] : '.') {
      case 's': copy.link(slot, copy_string(out, from, slot)); break;
      case '1': copy.link(slot, copy_list<std::uint8_t>(out, from, slot)); break;
      case '2': copy.link(slot, copy_list<std::uint16_t>(out, from, slot)); break;
      case '4': copy.link(slot, copy_list<std::uint32_t>(out, from, slot)); break;
      case '8': copy.link(slot, copy_list<std::uint64_t>(out, from, slot)); break;
      default: {
        const int width = from.room_of(slot) >= 8 ? 8 : 4;
        copy.raw(slot, width, from.bits(slot, width));
      }
    }
  }
  return copy.write(out);
}

}  // namespace carina::flat

// carina/formats/tflite_carry_over.hpp

/// Copies the parts of a source file that a graph does not represent. Host only.
namespace carina::tflite {

inline constexpr int last_options_type = 126;

/// Where the few options tables that hold more than scalars do so; see `flat::copy_table`.
constexpr std::string_view options_layout(int type) {
  switch (type) {
    case 3: return ".44";   // CONCAT_EMBEDDINGS
    case 17:                // RESHAPE
    case 30:                // SQUEEZE
    case 115: return "4";   // BUCKETIZE
    case 111: return "ss";  // VAR_HANDLE
    default: return "";
  }
}

/// The same for each member of the second union of options, which serves the StableHLO operators.
inline constexpr std::string_view options_2_layouts[] = {
    "",       "",      "8",     "888",   "88881..8..8..8..4",
    "s.s.41", "8",     ".888",  "",      "8",
    "888",    "",      "88884", "88888", "",
    "",       "888.8", "8",     "",      "",
    "",       "s.1",   ""};

inline status carry_options(flat::builder& out, flat::file& source, const flat::table& from,
                            flat::fields& to) {
  const auto type = from.scalar<std::uint8_t>(node_slot::options_type);
  const auto type_2 = from.scalar<std::uint8_t>(node_slot::options_2_type);
  if (type > last_options_type || type_2 >= std::size(options_2_layouts)) {
    return fail("has options of a kind newer than TensorFlow 2.19, which cannot be copied safely");
  }
  if (const bytes custom = custom_options_of(source, from); !custom.empty()) {
    to.link(node_slot::custom_options, flat::write_list(out, custom));
  }
  to.scalar(node_slot::options_type, type)
      .link(node_slot::options,
            flat::copy_table(out, from.child(node_slot::options), options_layout(type)))
      .scalar(node_slot::options_2_type, type_2)
      .link(node_slot::options_2,
            flat::copy_table(out, from.child(node_slot::options_2), options_2_layouts[type_2]))
      .scalar(node_slot::custom_format, from.scalar<std::uint8_t>(node_slot::custom_format))
      .link(node_slot::mutated_inputs,
            flat::copy_list<std::uint8_t>(out, from, node_slot::mutated_inputs));
  return {};
}

inline flat::reference carry_sparse_dimension(flat::builder& out, const flat::table& from) {
  constexpr std::string_view index_layouts[] = {"", "4", "2", "1"};
  flat::fields to;
  to.scalar(dimension_slot::format, from.scalar<std::uint8_t>(dimension_slot::format))
      .scalar(dimension_slot::dense_size, from.scalar<int>(dimension_slot::dense_size));
  for (const int slot : {dimension_slot::segments_type, dimension_slot::indices_type}) {
    const auto type = from.scalar<std::uint8_t>(slot);
    if (type >= std::size(index_layouts)) continue;
    to.scalar(slot, type)
        .link(slot + 1, flat::copy_table(out, from.child(slot + 1), index_layouts[type]));
  }
  return to.write(out);
}

inline flat::reference carry_sparsity(flat::builder& out, const flat::table& from) {
  if (!from) return {};
  std::vector<flat::reference> dimensions;
  for (const flat::table dimension : from.list<flat::table>(sparsity_slot::dimensions)) {
    dimensions.push_back(carry_sparse_dimension(out, dimension));
  }
  return flat::fields{}
      .link(sparsity_slot::order, flat::copy_list<int>(out, from, sparsity_slot::order))
      .link(sparsity_slot::block_map, flat::copy_list<int>(out, from, sparsity_slot::block_map))
      .link(sparsity_slot::dimensions, flat::write_list(out, dimensions))
      .write(out);
}

/// For a tensor that still has the shape and type that it was read with.
inline void carry_tensor_details(flat::builder& out, const flat::table& from, flat::fields& to) {
  to.link(tensor_slot::shape_signature,
          flat::copy_list<int>(out, from, tensor_slot::shape_signature))
      .scalar(tensor_slot::has_rank, from.scalar<bool>(tensor_slot::has_rank))
      .link(tensor_slot::sparsity, carry_sparsity(out, from.child(tensor_slot::sparsity)));
  if (!from.has(tensor_slot::variants)) return;
  std::vector<flat::reference> variants;
  for (const flat::table variant : from.list<flat::table>(tensor_slot::variants)) {
    variants.push_back(flat::copy_table(out, variant, "4"));
  }
  to.link(tensor_slot::variants, flat::write_list(out, variants));
}

inline void carry_quantisation_details(flat::builder& out, const flat::table& from,
                                       flat::fields& to) {
  for (const int slot : {quantisation_slot::min, quantisation_slot::max}) {
    to.link(slot, flat::copy_list<float>(out, from, slot));
  }
  constexpr std::uint8_t custom_details = 1;  // The other kind, blockwise, holds only scalars.
  const auto type = from.scalar<std::uint8_t>(quantisation_slot::details_type);
  to.scalar(quantisation_slot::details_type, type)
      .link(quantisation_slot::details,
            flat::copy_table(out, from.child(quantisation_slot::details),
                             type == custom_details ? "1" : ""));
}

}  // namespace carina::tflite

// carina/formats/tflite_node_writer.hpp

namespace carina::tflite {

/// Stores the attributes that `map_options` names in the slots of an options table.
struct options_writer {
  flat::builder& out;
  flat::fields& options;

  void operator()(const auto&... members) const {
    [[maybe_unused]] int slot = 0;
    (write(slot++, members), ...);
  }

  void write(int slot, const auto& member) const { options.scalar(slot, member); }
  template <class T>
  void write(int slot, const default_one<const T>& member) const {
    options.scalar(slot, member.value, T{1});
  }
  void write(int slot, const std::string_view& member) const {
    options.link(slot, flat::write_string(out, member));
  }
  void write(int /*slot*/, const unmapped& /*member*/) const {}
};

/// The axes that SQUEEZE must drop to turn `from` into `to`.
inline std::vector<int> squeezed_axes(const shape& from, const shape& to) {
  std::vector<int> axes;
  int kept = 0;
  for (int axis = 0; axis < from.rank(); ++axis) {
    if (kept < to.rank() && from[axis] == to[kept]) {
      ++kept;
    } else {
      axes.push_back(axis);
    }
  }
  return axes;
}

/// The options that repeat what the operands say, and so are not attributes.
inline void add_implied_options(flat::builder& out, const graph& g, const node& n,
                                flat::fields& options) {
  constexpr int depth_multiplier_slot = 3;
  if (n.is<op::depthwise_conv_2d>()) {
    options.scalar(depth_multiplier_slot, g.output_of(n).shape.from_back(0) /
                                              std::max(g.input_of(n).shape.from_back(0), 1));
  } else if (n.is<op::split, op::split_v, op::unpack>()) {
    options.scalar(0, n.outputs.count());
  } else if (n.is<op::pack>()) {
    options.scalar(0, n.inputs.count());
  } else if (n.is<op::arg_max, op::arg_min, op::shape>()) {
    options.scalar(0, g.output_of(n).type);
  } else if (n.is<op::reshape>()) {
    options.link(0, flat::write_list(
                        out, std::span{g.output_of(n).shape.begin(), g.output_of(n).shape.end()}));
  } else if (n.is<op::squeeze>()) {
    options.link(0,
                 flat::write_list(out, squeezed_axes(g.input_of(n).shape, g.output_of(n).shape)));
  }
}

/// Writes operators, and gathers the table of the codes that they use.
class node_writer {
 public:
  node_writer(flat::builder& out, flat::file& source) : out_{out}, source_{source} {}

  /// `stored` is the node's table in the source file, or absent.
  result<flat::reference> write(const graph& g, const node& n, const flat::table& stored) {
    if (n.is<op::lookup>()) return fail("has no counterpart in TFLite");
    flat::fields written;
    if (stored && !n.is<op::ethos_u>()) {
      written.scalar(node_slot::code, index_of(stored_code(stored)));
      if (status copied = carry_options(out_, source_, stored, written); !copied) return copied;
    } else if (n.definition != nullptr && n.definition->tflite_options_type != 0) {
      return fail("has options that can only be copied from a source file");
    } else {
      written.scalar(node_slot::code, index_of(fresh_code(n)));
      add_options(g, n, written);
    }
    if (!n.intermediates.empty()) {
      written.link(node_slot::intermediates, flat::write_list(out_, n.intermediates));
    }
    return written.link(node_slot::inputs, flat::write_list(out_, n.inputs))
        .link(node_slot::outputs, flat::write_list(out_, n.outputs))
        .write(out_);
  }

  flat::reference write_codes() {
    std::vector<flat::reference> written(codes_.size());
    for (const auto& [used, index] : codes_) {
      const auto& [builtin, version, custom_name] = used;
      flat::fields entry;
      if (builtin == custom_code)
        entry.link(code_slot::custom_name, flat::write_string(out_, custom_name));
      written[index] =
          entry.scalar(code_slot::short_code, static_cast<std::int8_t>(std::min(builtin, INT8_MAX)))
              .scalar(code_slot::version, version, 1)
              .scalar(code_slot::code, builtin)
              .write(out_);
    }
    return flat::write_list(out_, written);
  }

 private:
  /// The builtin code, the version and the name of a custom operator.
  using code = std::tuple<int, int, std::string_view>;

  int index_of(const code& used) {
    return codes_.try_emplace(used, static_cast<int>(codes_.size())).first->second;
  }

  code stored_code(const flat::table& stored) {
    const flat::table entry =
        source_.root().list<flat::table>(model_slot::codes)[stored.scalar<int>(node_slot::code)];
    return {builtin_code_of(entry), entry.scalar<int>(code_slot::version, 1),
            entry.string(code_slot::custom_name)};
  }

  /// A runtime registers one kernel for all the versions of an operator, so the oldest version that
  /// is still registered runs everywhere.
  static code fresh_code(const node& n) {
    if (n.info().tflite_code >= 0)
      return {n.info().tflite_code, n.is<op::broadcast_to>() ? 2 : 1, {}};
    const auto* const builtin = std::ranges::find(builtin_names, n.name());
    if (builtin == std::end(builtin_names)) return {custom_code, 1, n.name()};
    return {static_cast<int>(builtin - std::begin(builtin_names)), 1, {}};
  }

  void add_options(const graph& g, const node& n, flat::fields& written) {
    if (n.is<op::ethos_u>()) {
      constexpr std::string_view flexbuffer_one = "\x01\x04\x01";  // Tells the kernel "Ethos-U".
      written.link(node_slot::custom_options, flat::write_list(out_, flexbuffer_one));
    } else if (const std::uint8_t type = options_type_of(n.kind); type != 0) {
      flat::fields options;
      map_options(n.kind, n.attributes, options_writer{out_, options});
      add_implied_options(out_, g, n, options);
      written.scalar(node_slot::options_type, type).link(node_slot::options, options.write(out_));
    }
  }

  flat::builder& out_;
  flat::file& source_;
  std::map<code, int> codes_;
};

}  // namespace carina::tflite

// carina/formats/tflite_writer.hpp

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
