#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>
#include <string_view>
#include <tuple>
#include <vector>

#include "carina/formats/tflite_carry_over.hpp"
#include "carina/formats/tflite_options.hpp"
#include "carina/graph/graph.hpp"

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
