#pragma once

#include <string_view>

#include "carina/core/bytes.hpp"
#include "carina/core/vector.hpp"
#include "carina/graph/graph.hpp"

// Resource variables: state that belongs to the whole model, and that nodes reach through handles.
namespace carina {

/// True for the nodes that set up, name, read or write resource variables.
constexpr bool manages_resources(const node& n) {
  return n.is<op::call_once, op::var_handle, op::read_variable, op::assign_variable>();
}

/// What one holds before it is written. TFLite Micro fills each byte with the zero point.
constexpr byte_vector initial_resource(const tensor& value) {
  byte_vector contents(value.size_bytes(), static_cast<char>(value.zero_point()));
  return contents;
}

/// The same for a variable tensor, such as an LSTM's, which it zeroes unless the type is int8.
constexpr byte_vector initial_variable(const tensor& t) {
  if (t.type == element_type::int8) return initial_resource(t);
  return byte_vector(t.size_bytes());
}

/// A `State` for each resource variable, in the order in which they are first named.
template <class State>
class resource_table {
 public:
  /// The index of the variable that a VAR_HANDLE names.
  constexpr int index_of(const node& handle) {
    const name wanted{handle.attributes.container, handle.attributes.shared_name};
    for (int index = 0; index < names_.count(); ++index) {
      if (names_[index] == wanted) return index;
    }
    names_.push_back(wanted);
    states_.push_back({});
    return count() - 1;
  }

  constexpr int count() const { return states_.count(); }
  constexpr State& operator[](int index) { return states_[index]; }
  constexpr std::string_view name_of(int index) const { return names_[index].own; }

 private:
  struct name {
    std::string_view container{};
    std::string_view own{};

    friend constexpr bool operator==(const name&, const name&) = default;
  };

  vector<name> names_;
  vector<State> states_;
};

}  // namespace carina
