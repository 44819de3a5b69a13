#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <utility>

#include "carina/core/sort.hpp"
#include "carina/core/status.hpp"
#include "carina/formats/flatbuffer.hpp"
#include "carina/graph/graph.hpp"
#include "carina/graph/validation.hpp"

/// The tensors of a TOSA file, and its operators with their operands found by name.
namespace carina::tosa {

inline constexpr std::string_view identifier = "TOSA";

// The numbering of the serialisation schema.
// clang-format off
namespace file_slot { inline constexpr int version = 0, regions = 1; }
namespace version_slot { inline constexpr int major = 0, minor = 1; }
namespace region_slot { inline constexpr int blocks = 1; }
namespace block_slot {
inline constexpr int operators = 1, tensors = 2, inputs = 3, outputs = 4, shapes = 5;
}
namespace operator_slot { inline constexpr int code = 0, options = 2, inputs = 3, outputs = 4; }
namespace tensor_slot {
inline constexpr int name = 0, shape = 1, type = 2, data = 3, variable = 4, offset = 7, size = 8;
}
namespace shape_slot { inline constexpr int name = 0, rank = 1, data = 2; }
// clang-format on

/// One of TOSA's integer types, and what holds it in a graph.
struct stored_type {
  element_type type;
  int bits;
};

/// From code 1 on: BOOL, INT4, INT8, INT16, INT32 and INT48.
inline constexpr stored_type integer_types[] = {
    {element_type::boolean, 8}, {element_type::int8, 4},   {element_type::int8, 8},
    {element_type::int16, 16},  {element_type::int32, 32}, {element_type::int64, 48}};

struct operation {
  std::uint32_t code = 0;
  flat::table options{};
  vector<int> inputs{};
  vector<int> outputs{};
  int position = 0;  ///< In the file.
};

/// Reads the first block of the first region, which is the one that runs.
class block {
 public:
  graph g{.cpu_fallback = false};  ///< Still without nodes. Shapes are int64 constants.
  vector<operation> operations{};  ///< In an order in which they can run.
  vector<int> uses{};              ///< By operations, and as an output of the graph.

  vector<bool> imported{};
  vector<bool> exported{};

  constexpr explicit block(flat::file& file) : file_{file} {}

  constexpr status read() {
    const flat::table root = file_.root();
    const flat::table version = root.child(file_slot::version);
    if (const int major = version.scalar(version_slot::major, -1); major != 1) {
      return fail("the file has TOSA version ", major, '.', version.scalar(version_slot::minor, -1),
                  "; export it as TOSA 1.0");
    }
    const flat::table stored = first(first(root, file_slot::regions), region_slot::blocks);
    if (!stored) return fail("the file has no graph");
    status outcome = check_counts(stored);
    if (outcome) outcome = read_tensors(stored);
    if (outcome) outcome = find(stored, block_slot::inputs, g.inputs);
    if (outcome) outcome = find(stored, block_slot::outputs, g.outputs);
    if (outcome) outcome = read_operations(stored);
    return outcome ? sort_operations() : outcome;
  }

 private:
  static constexpr flat::table first(const flat::table& owner, int slot) {
    const auto all = owner.list<flat::table>(slot);
    return all.empty() ? flat::table{} : all[0];
  }

  /// A constant takes an operator here but none in the graph, so those are counted later.
  static constexpr status check_counts(const flat::table& stored) {
    const auto count = [&stored](int slot) -> std::int64_t {
      return stored.list<flat::table>(slot).size();
    };
    status within =
        check_limit(count(block_slot::tensors) + count(block_slot::shapes), "tensors", max_tensors);
    if (!within) return within;
    return check_limit(count(block_slot::operators), "operators and constants", max_tensors);
  }

  constexpr status read_tensors(const flat::table& stored) {
    for (const flat::table entry : stored.charged_list<flat::table>(block_slot::tensors)) {
      tensor& t = g.tensors.push_back({.name = entry.charged_string(tensor_slot::name)});
      if (const status outcome = read_tensor(entry, t); !outcome) {
        return fail("tensor '", t.name, "' ", outcome.why);
      }
    }
    for (const flat::table entry : stored.charged_list<flat::table>(block_slot::shapes)) {
      const bytes data = entry.list<char>(shape_slot::data).contents();
      const auto rank =
          std::min<std::size_t>(entry.scalar<std::uint32_t>(shape_slot::rank), data.size() / 8);
      g.add({.name = entry.charged_string(tensor_slot::name),
             .type = element_type::int64,
             .shape = {static_cast<int>(rank)},
             .data = data.first(8 * rank)});
    }
    by_name_ = order_by(g.tensors.count(), [&](int index) { return g.tensors[index].name; });
    const auto name = [&](int index) { return g.tensors[index].name; };
    const int* const twin = std::ranges::adjacent_find(by_name_, {}, name);
    if (twin != by_name_.end()) return fail("two tensors are named '", name(*twin), '\'');
    return {};
  }

  constexpr status read_tensor(const flat::table& stored, tensor& t) {
    const std::uint32_t code = stored.scalar<std::uint32_t>(tensor_slot::type) - 1;
    if (code >= std::size(integer_types)) {
      return fail(
          "is not of an integer type of TOSA 1.0. Only those run on the NPU, and there is "
          "no CPU fallback: quantise the whole model, its inputs and outputs too");
    }
    if (stored.scalar<bool>(tensor_slot::variable)) {
      return fail("is a variable, which needs an extension; make it an input and an output");
    }
    const auto dimensions = stored.list<int>(tensor_slot::shape);
    if (dimensions.size() > shape::max_rank) {
      return fail("has ", dimensions.size(), " dimensions; the limit is ", shape::max_rank);
    }
    for (const int dimension : dimensions) t.shape.push_back(dimension);
    if (std::ranges::any_of(t.shape, [](int size) { return size < 1; })) {
      return fail("has the shape ", t.shape, "; export the model with fixed, positive sizes");
    }
    t.type = integer_types[code].type;
    if (status sound = check_shape(t); !sound) return sound;
    return read_data(stored, t, integer_types[code].bits);
  }

  constexpr status read_data(const flat::table& stored, tensor& t, int bits) {
    bytes data = stored.list<char>(tensor_slot::data).contents();
    if (const auto offset = stored.scalar<std::int64_t>(tensor_slot::offset); offset > 1) {
      data = file_.slice(offset, stored.scalar<std::int64_t>(tensor_slot::size));
    }
    if (data.empty()) return {};
    const std::int64_t needed = (t.shape.elements() * bits + 7) / 8;
    if (std::ssize(data) < needed) {
      return fail("has ", data.size(), " bytes of data, but ", t.shape, " needs ", needed);
    }
    if (bits == 8 * size_of(t.type)) {
      t.data = data.first(static_cast<std::size_t>(needed));
    } else if (file_.afford(needed)) {
      t.data = g.pool.keep(unpacked(data, bits, t));
    }
    return {};
  }

  /// Values of 4 or 48 bits, lowest bits first, as whole elements.
  static constexpr byte_vector unpacked(bytes data, int bits, const tensor& t) {
    byte_vector elements(t.size_bytes());
    for (std::int64_t i = 0, count = t.shape.elements(); i < count; ++i) {
      const char* const at = data.data() + i * bits / 8;
      const std::int64_t value =
          bits == 4 ? static_cast<std::int8_t>(*at << (i % 2 == 0 ? 4 : 0)) >> 4
                    : std::int64_t{load<std::int16_t>(at + 4)} << 32 | load<std::uint32_t>(at);
      store_element(elements.data(), t.type, i, value);
    }
    return elements;
  }

  constexpr status find(const flat::table& owner, int slot, vector<int>& found) {
    const auto name_at = [&](int index) { return g.tensors[index].name; };
    for (const std::string_view name : owner.charged_list<std::string_view>(slot)) {
      if (!file_.afford(std::ssize(name))) break;
      const int* const at = std::ranges::lower_bound(by_name_, name, {}, name_at);
      if (at == by_name_.end() || name_at(*at) != name) {
        return fail("the graph uses a tensor '", name, "' that it does not declare");
      }
      found.push_back(*at);
    }
    return {};
  }

  constexpr status read_operations(const flat::table& stored) {
    for (const flat::table entry : stored.charged_list<flat::table>(block_slot::operators)) {
      operation& added = operations.push_back(
          {entry.scalar<std::uint32_t>(operator_slot::code), entry.child(operator_slot::options)});
      added.position = operations.count() - 1;
      status outcome = find(entry, operator_slot::inputs, added.inputs);
      if (outcome) outcome = find(entry, operator_slot::outputs, added.outputs);
      if (!outcome) return outcome;
    }
    uses.resize(g.tensors.size());
    imported.resize(g.tensors.size());
    exported.resize(g.tensors.size());
    for (const int output : g.outputs) {
      ++uses[output];
      exported[output] = true;
    }
    for (const operation& each : operations) {
      for (const int input : each.inputs) ++uses[input];
    }
    for (const int input : g.inputs) {
      imported[input] = true;
      g.tensors[input].data = {};  // Some writers store test data there.
    }
    return {};
  }

  /// A file may list its operators in any order. Each moves only as far as it must.
  constexpr status sort_operations() {
    vector<int> writer(g.tensors.size(), none);
    for (int index = 0; index < operations.count(); ++index) {
      for (const int output : operations[index].outputs) writer[output] = index;
    }
    vector<int> missing(operations.size());
    vector<vector<int>> waiting(operations.size());
    vector<bool> placed(operations.size());
    vector<int> order;
    for (int index = 0, released = 0; index < operations.count(); ++index) {
      for (const int input : operations[index].inputs) {
        if (writer[input] == none || placed[writer[input]]) continue;
        waiting[writer[input]].push_back(index);
        ++missing[index];
      }
      if (missing[index] == 0) order.push_back(index);
      for (; released < order.count(); ++released) {
        placed[order[released]] = true;
        for (const int reader : waiting[order[released]]) {
          if (--missing[reader] == 0) order.push_back(reader);
        }
      }
    }
    if (order.size() < operations.size()) return fail("its operators form a cycle");
    permute(operations, order);
    return {};
  }

  flat::file& file_;
  vector<int> by_name_;
};

}  // namespace carina::tosa
