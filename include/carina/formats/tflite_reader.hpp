#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include "carina/core/bytes.hpp"
#include "carina/core/status.hpp"
#include "carina/formats/flatbuffer.hpp"
#include "carina/formats/tflite_options.hpp"
#include "carina/formats/tflite_schema.hpp"
#include "carina/graph/graph.hpp"
#include "carina/graph/validation.hpp"

namespace carina {

namespace tflite {

/// One for each tensor, and as many again for metadata and for what converters leave behind.
inline constexpr int max_buffers = 2 * max_tensors;

/// Explains why `contents` cannot be a TFLite file, judging by its first bytes.
constexpr status check_identifier(bytes contents) {
  const std::string_view start{contents.data(), contents.size()};
  if (start.empty()) return fail("the file is empty");
  if (start.starts_with("version https://git-lfs")) {
    return fail("the file is a Git LFS pointer, not a model; fetch it with `git lfs pull`");
  }
  if (start.size() < 8) return fail("the file is truncated: it has only ", start.size(), " bytes");
  if (start.substr(4, 4) != identifier) {
    return fail("not a TFLite model: bytes 4 to 7 are not \"", identifier, '"');
  }
  if (std::ssize(start) > max_file_bytes) {
    return fail("the file has ", start.size(), " bytes; the limit is ", max_file_bytes);
  }
  return {};
}

/// Assigns the slots of an options table to the attributes that `map_options` names.
struct options_reader {
  flat::table options;

  constexpr void operator()(auto&&... members) const {
    [[maybe_unused]] int slot = 0;
    (read(slot++, members), ...);
  }

  template <class T>
  constexpr void read(int slot, T& member) const {
    member = options.scalar<T>(slot);
  }
  /// Without any table the runtimes zero every option, whatever its default.
  template <class T>
  constexpr void read(int slot, default_one<T> member) const {
    member.value = options.scalar<T>(slot, static_cast<T>(static_cast<bool>(options)));
  }
  constexpr void read(int slot, std::string_view& member) const { member = options.string(slot); }
  constexpr void read(int /*slot*/, unmapped /*member*/) const {}
};

class reader {
 public:
  constexpr reader(bytes contents, std::span<const operator_definition> added)
      : file_{contents}, source_{contents}, added_{added} {}

  constexpr result<model> read() {
    model loaded{.source = source_};
    const status outcome = read_model(loaded);
    // Damage comes first, since it makes nonsense of everything read after it.
    if (status sound = file_.soundness(); !sound) return sound;
    if (!outcome) return outcome;
    if (status valid = validate(loaded); !valid) return valid;
    return loaded;
  }

 private:
  static constexpr flat::array<flat::table> entries(const flat::table& owner, int slot) {
    return owner.charged_list<flat::table>(slot);
  }

  template <class T>
  static constexpr vector<T> values(const flat::table& owner, int slot) {
    const flat::array<T> stored = owner.charged_list<T>(slot);
    vector<T> copy(stored.size());
    const char* from = stored.contents().data();
    for (T& value : copy) {
      value = flat::load_scalar<T>(from);
      from += sizeof(T);
    }
    return copy;
  }

  static constexpr status check_counts(const flat::table& root) {
    const auto subgraphs = root.list<flat::table>(model_slot::subgraphs);
    model_counts counts{subgraphs.size()};
    for (int index = 0; index < std::min(subgraphs.size(), max_subgraphs); ++index) {
      counts.operators += subgraphs[index].list<flat::table>(subgraph_slot::nodes).size();
      counts.tensors += subgraphs[index].list<flat::table>(subgraph_slot::tensors).size();
    }
    const auto count = [&root](int slot) { return root.list<flat::table>(slot).size(); };
    status within = counts.check();
    if (within) within = check_limit(count(model_slot::buffers), "buffers", max_buffers);
    if (within) within = check_limit(count(model_slot::signatures), "signatures", max_subgraphs);
    return within;
  }

  constexpr status read_model(model& loaded) {
    const flat::table root = file_.root();
    if (const auto version = root.scalar<std::uint32_t>(model_slot::version);
        version != schema_version) {
      return fail("the model has schema version ", version, "; only ", schema_version, " is read");
    }
    if (status within = check_counts(root); !within) return within;
    codes_ = root.list<flat::table>(model_slot::codes);
    buffers_ = root.list<flat::table>(model_slot::buffers);
    for (const flat::table buffer : buffers_) contents_of_buffer(file_, buffer);

    for (const flat::table subgraph : entries(root, model_slot::subgraphs)) {
      if (status outcome = read_graph(subgraph, loaded.graphs.push_back({})); !outcome) {
        return in_subgraph(loaded.graphs.count() - 1, outcome);
      }
    }
    if (status outcome = check_signatures(root, loaded); !outcome) return outcome;
    return read_metadata(root, loaded);
  }

  constexpr status read_graph(const flat::table& subgraph, graph& g) {
    const auto tensors = entries(subgraph, subgraph_slot::tensors);
    g.tensors.resize(tensors.size());
    for (int index = 0; index < tensors.size(); ++index) {
      g.tensors[index].source = index;
      if (const status outcome = read_tensor(tensors[index], g.tensors[index]); !outcome) {
        return fail(tensor_label{g, index}, ' ', outcome.why);
      }
    }
    const auto nodes = entries(subgraph, subgraph_slot::nodes);
    g.nodes.resize(nodes.size());
    for (int index = 0; index < nodes.size(); ++index) {
      g.nodes[index].source = index;
      if (const status outcome = read_node(nodes[index], g.nodes[index]); !outcome) {
        return fail("operator ", index, ' ', outcome.why);
      }
    }
    g.inputs = values<int>(subgraph, subgraph_slot::inputs);
    g.outputs = values<int>(subgraph, subgraph_slot::outputs);
    return {};
  }

  constexpr status read_tensor(const flat::table& stored, tensor& t) {
    t.name = stored.charged_string(tensor_slot::name);
    t.type = stored.scalar<element_type>(tensor_slot::type);
    t.variable = stored.scalar<bool>(tensor_slot::variable);

    const auto dimensions = stored.list<int>(tensor_slot::shape);
    if (dimensions.size() > shape::max_rank) {
      return fail("has ", dimensions.size(), " dimensions; the limit is ", shape::max_rank);
    }
    for (const int dimension : dimensions) t.shape.push_back(dimension);

    const flat::table parameters = stored.child(tensor_slot::quantisation);
    // Only the writer looks at these, but they count against the budget.
    entries(stored.child(tensor_slot::sparsity), sparsity_slot::dimensions);
    t.opaque = !entries(stored, tensor_slot::variants).empty() ||
               stored.has(tensor_slot::sparsity) || parameters.has(quantisation_slot::details) ||
               t.type > element_type::bfloat16;

    const result<bytes> data = buffer(stored.scalar<std::uint32_t>(tensor_slot::buffer));
    if (!data) return data.error();
    // The runtimes start a variable at zero whatever its buffer holds.
    if (!t.variable) t.data = *data;
    if (status sound = check_shape(t); !sound) return sound;
    if (!t.opaque && size_of(t.type) > 0 && std::ssize(t.data) > t.size_bytes()) {
      t.data = t.data.first(static_cast<std::size_t>(t.size_bytes()));
    }
    return read_quantisation(parameters, t);
  }

  static constexpr status read_quantisation(const flat::table& stored, tensor& t) {
    quantisation& q = t.quantisation;
    q.scales = values<float>(stored, quantisation_slot::scales);
    if (!q.present()) return {};
    for (const std::int64_t point : values<std::int64_t>(stored, quantisation_slot::zero_points)) {
      if (!std::in_range<std::int32_t>(point)) return fail("has the zero point ", point);
      q.zero_points.push_back(static_cast<std::int32_t>(point));
    }
    if (q.zero_points.size() <= 1) q.zero_points.resize(q.scales.size(), q.zero_point());
    // Some converters give a bias the axis of its weights.
    if (q.per_channel() && t.shape.rank() > 1) q.axis = stored.scalar<int>(quantisation_slot::axis);
    return {};
  }

  constexpr status read_node(const flat::table& stored, node& n) {
    const auto code = stored.scalar<std::uint32_t>(node_slot::code);
    if (std::cmp_greater_equal(code, codes_.size())) {
      return fail("uses operator code ", code, " of only ", codes_.size());
    }
    identify(codes_[static_cast<int>(code)], n);
    n.inputs = values<int>(stored, node_slot::inputs);
    n.outputs = values<int>(stored, node_slot::outputs);
    n.intermediates = values<int>(stored, node_slot::intermediates);
    custom_options_of(file_, stored);

    const auto options_of_type = [&](std::uint8_t type) {
      const flat::table options = stored.child(node_slot::options);
      const bool matches = stored.scalar<std::uint8_t>(node_slot::options_type) == type;
      return options_reader{matches ? options : flat::table{}};
    };
    for (const operator_definition& added : added_) {
      if (added.info.name != n.name()) continue;
      n.kind = kind_of<op::foreign>;
      n.definition = &added;
      added.read_options(options_of_type(added.tflite_options_type), n.attributes);
      return {};
    }
    map_options(n.kind, n.attributes, options_of_type(options_type_of(n.kind)));
    return {};
  }

  static constexpr void identify(const flat::table& stored, node& n) {
    const int code = builtin_code_of(stored);
    if (code == custom_code) {
      const std::string_view custom = stored.charged_string(code_slot::custom_name);
      if (custom == op::ethos_u::info.name) {
        n.kind = kind_of<op::ethos_u>;
      } else {
        n.foreign_name = custom.empty() ? op::foreign::info.name : custom;
      }
    } else if (code < builtin_count) {
      n.kind = builtin_kinds[code];
      if (n.is<op::foreign>()) n.foreign_name = builtin_names[code];
    } else {
      n.foreign_name = "UNKNOWN_BUILTIN";
    }
  }

  static constexpr status check_signatures(const flat::table& root, const model& loaded) {
    for (const flat::table signature : entries(root, model_slot::signatures)) {
      const std::string_view key = signature.charged_string(signature_slot::key);
      const auto subgraph = signature.scalar<std::uint32_t>(signature_slot::subgraph);
      if (subgraph >= loaded.graphs.size()) {
        return fail("signature '", key, "' names subgraph ", subgraph, ", which does not exist");
      }
      for (const int side : {signature_slot::inputs, signature_slot::outputs}) {
        for (const flat::table entry : entries(signature, side)) {
          const auto index = entry.scalar<std::uint32_t>(signature_entry_slot::tensor);
          if (index < loaded.graphs[subgraph].tensors.size()) continue;
          return fail("signature '", key, "' names tensor ", index, ", which does not exist");
        }
      }
    }
    return {};
  }

  constexpr status read_metadata(const flat::table& root, model& loaded) {
    bytes plan;
    for (const flat::table entry : entries(root, model_slot::metadata)) {
      const std::string_view key = entry.charged_string(metadata_slot::name);
      const result<bytes> data = buffer(entry.scalar<std::uint32_t>(metadata_slot::buffer));
      if (!data) return fail("metadata '", key, "' ", data.error().why);
      file_.afford(std::ssize(*data));
      if (key == offline_plan_name) plan = *data;
    }
    if (plan.empty()) return {};
    return apply_offline_plan(plan, loaded);
  }

  static constexpr status apply_offline_plan(bytes plan, model& loaded) {
    std::int64_t words = offline_plan_header_words;
    for (const graph& g : loaded.graphs) words += g.tensors.size();
    if (std::ssize(plan) < 4 * words) {
      return fail("the offline memory plan has ", plan.size(), " bytes, but needs ", 4 * words);
    }
    std::int64_t word = offline_plan_header_words;
    for (graph& g : loaded.graphs) {
      for (tensor& t : g.tensors) t.arena_offset = load<std::int32_t>(plan.data() + 4 * word++);
    }
    return {};
  }

  constexpr result<bytes> buffer(std::uint32_t index) {
    if (index == 0) return bytes{};
    if (std::cmp_greater_equal(index, buffers_.size())) {
      return fail("uses buffer ", index, " of only ", buffers_.size());
    }
    return contents_of_buffer(file_, buffers_[static_cast<int>(index)]);
  }

  flat::file file_;
  bytes source_;
  std::span<const operator_definition> added_;
  flat::array<flat::table> codes_;
  flat::array<flat::table> buffers_;
};

}  // namespace tflite

/// Reads and validates a `.tflite` file, compiled or not. The model borrows from both arguments.
/// An operator that has the name of one of the `added` ones takes that definition.
constexpr result<model> read_tflite(bytes contents,
                                    std::span<const operator_definition> added = {}) {
  if (status recognised = tflite::check_identifier(contents); !recognised) return recognised;
  return tflite::reader{contents, added}.read();
}

}  // namespace carina
