#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include "carina/core/status.hpp"
#include "carina/formats/tosa/block.hpp"
#include "carina/graph/construction.hpp"

namespace carina::tosa {

/// What the translation of one operator reads, and how it adds nodes. Each test returns false once
/// it has recorded a fault.
class translation {
 public:
  graph& g;
  status outcome{};

  constexpr translation(flat::file& file, block& source, const operation& op)
      : g{source.g}, file_{file}, source_{source}, operation_{op} {}

  constexpr const vector<int>& inputs() const { return operation_.inputs; }
  constexpr int input(int index = 0) const { return operation_.inputs[index]; }
  constexpr int output() const { return operation_.outputs[0]; }
  /// These last until a tensor is added.
  constexpr const tensor& in(int index = 0) const { return g.tensors[input(index)]; }
  constexpr const tensor& out() const { return g.tensors[output()]; }
  constexpr const flat::table& options() const { return operation_.options; }

  constexpr bool has_one_use(int tensor) const { return source_.uses[tensor] == 1; }
  constexpr bool is_exported(int tensor) const { return source_.exported[tensor]; }
  constexpr bool is_imported(int tensor) const { return source_.imported[tensor]; }

  constexpr bool require(bool holds, const auto&... why) {
    if (!holds && outcome) outcome = fail(why...);
    return holds;
  }

  /// For work that the size of the file does not bound by itself.
  constexpr bool afford(std::int64_t cost) {
    return require(file_.afford(cost), "it is too large");
  }

  constexpr bool has_rank(int index, int rank) {
    return require(in(index).shape.rank() == rank, "input ", index, " is ", in(index).shape,
                   ", but must have ", rank, " dimensions");
  }

  constexpr bool yields(element_type type) {
    return require(out().type == type, "its output is ", name_of(out().type), ", not ",
                   name_of(type));
  }

  constexpr bool is_constant(int index, std::string_view what, std::int64_t count = 1) {
    return require(in(index).constant(), "its ", what, " must be a constant") &&
           require(in(index).shape.elements() == count, "its ", what, " has ",
                   in(index).shape.elements(), " values instead of ", count);
  }

  /// The zero point in input `index`, for values of the type. Only 8-bit ones may have any.
  constexpr std::int32_t zero_point(int index, element_type type) {
    if (!is_constant(index, "zero point")) return 0;
    const bool is_unsigned = range_of(type).min == 0;
    const std::int64_t value = in(index).at(0) & (is_unsigned ? range_of(type).max : -1);
    const bool allowed = size_of(type) == 1 ? range_of(type).clamp(value) == value
                                            : value == 0 || (is_unsigned && value == 32768);
    require(allowed, "its ", name_of(type), " values cannot have the zero point ", value);
    return allowed ? static_cast<std::int32_t>(value) : 0;
  }

  /// A list of `count` numbers among the options, each within `range`.
  constexpr shape numbers(int slot, std::string_view what, int count, value_range range) {
    const auto stored = options().list<int>(slot);
    require(stored.size() == count, "its ", what, " has ", stored.size(), " values instead of ",
            count);
    shape found;
    for (int i = 0; i < count; ++i) {
      const int value = outcome ? stored[i] : 1;
      require(range.clamp(value) == value, "its ", what, " has the value ", value,
              "; the range is ", range.min, " to ", range.max);
      found.push_back(outcome ? value : 1);
    }
    return found;
  }

  /// The axis in the first slot of the options.
  constexpr int axis() {
    const int value = options().scalar<int>(0);
    require(value >= 0 && value < in().shape.rank(), in().shape, " has no axis ", value);
    return value;
  }

  constexpr int integers(const shape& values) { return add_integers(g, {values.rank()}, values); }

  constexpr int scalar(std::int64_t value, element_type type) {
    byte_vector contents(size_of(type));
    store_element(contents.data(), type, 0, value);
    return g.add({.type = type, .data = g.pool.keep(std::move(contents))});
  }

  /// A tensor for a step on the way to the output.
  constexpr int temporary(const shape& dimensions, element_type type) {
    return g.add({out().name, type, dimensions});
  }

  /// The same elements under another shape and quantisation.
  constexpr int view(int from, shape dimensions, quantisation meaning = {}) {
    const tensor& source = g.tensors[from];
    const int to = g.add({source.name, source.type, dimensions, std::move(meaning), source.data});
    if (!g.tensors[to].constant()) g.nodes.push_back(make_reshape(g, from, to));
    return to;
  }

  /// Adds a node that writes `to`, or else the output.
  template <operator_type Op>
  constexpr node& emit(vector<int> operands, attributes settings = {}, int to = none) {
    settings.stated = true;
    return g.nodes.push_back(
        {kind_of<Op>, std::move(operands), {to == none ? output() : to}, settings});
  }

 private:
  flat::file& file_;
  block& source_;
  const operation& operation_;
};

}  // namespace carina::tosa
