#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "carina/core/bytes.hpp"
#include "carina/core/status.hpp"

/// NumPy's .npy files, of elements in C order.
namespace carina::driver {

struct npy_contents {
  std::string type;  ///< Such as `<i8`. Empty for records.
  std::vector<std::int64_t> shape{};
  bytes elements{};  ///< The rest of the file, however long that is.
};

result<npy_contents> parse_npy(bytes file);

/// What comes before the elements. `type` is a Python literal, such as `'<i8'` with its quotes.
byte_vector npy_header(std::string_view type, const std::vector<std::int64_t>& shape);

}  // namespace carina::driver
