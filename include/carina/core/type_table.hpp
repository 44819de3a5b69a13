#pragma once

#include <type_traits>

#include <boost/hana/tuple.hpp>
#include <boost/hana/type.hpp>
#include <boost/hana/unpack.hpp>

namespace carina {

namespace hana = boost::hana;

template <class Type, class... Types>
concept one_of = (std::is_same_v<Type, Types> || ...);

/// The facts of a list of types, as rows that ordinary functions can index and search.
template <class Row, int Size>
struct type_table {
  Row rows[Size];

  static constexpr int size() { return Size; }
  constexpr const Row& operator[](int index) const { return rows[index]; }
  constexpr const Row* begin() const { return rows; }
  constexpr const Row* end() const { return rows + Size; }
};

/// One row for each type of the Hana tuple `types`; `make_row` is called with a value of the type.
constexpr auto tabulate(const auto& types, auto make_row) {
  return hana::unpack(types, [make_row]<class First, class... Rest>(hana::basic_type<First>,
                                                                    hana::basic_type<Rest>...) {
    using row = decltype(make_row(First{}));
    return type_table<row, 1 + sizeof...(Rest)>{{make_row(First{}), make_row(Rest{})...}};
  });
}

/// The position of `Type` in the Hana tuple `types`, or -1.
template <class Type, class... Tags>
constexpr int row_of(const hana::tuple<Tags...>& /*types*/) {
  // The builtin, because `std::is_same_v` would be instantiated for every pair of operators.
  const bool matches[] = {__is_same(hana::type<Type>, Tags)...};
  for (int row = 0; row < static_cast<int>(sizeof...(Tags)); ++row) {
    if (matches[row]) return row;
  }
  return -1;
}

}  // namespace carina
