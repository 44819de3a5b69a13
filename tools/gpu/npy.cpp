#include "gpu/npy.hpp"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "driver/npy.hpp"

namespace carina::driver {
namespace {

/// NumPy's name for the type, without its byte order; empty if it has none.
std::string code_of(element_type type) {
  const std::string_view name = name_of(type);
  const bool known = name.starts_with("float") || name.starts_with("int") ||
                     name.starts_with("uint") || name == "bool";
  return known && size_of(type) > 0 ? name[0] + std::to_string(size_of(type)) : "";
}

std::vector<std::int64_t> without_leading_ones(const auto& sizes) {
  return {std::ranges::find_if(sizes, [](auto size) { return size != 1; }), sizes.end()};
}

}  // namespace

result<bytes> read_npy(bytes file, const tensor& wanted) {
  const result<npy_contents> parsed = parse_npy(file);
  if (!parsed) return parsed.error();
  const auto& [type, sizes, elements] = *parsed;
  const std::string code = code_of(wanted.type);
  if (code.empty() || (type != '<' + code && type != '|' + code)) {
    return fail("its type is '", type.substr(0, 20), "', but the model takes ",
                name_of(wanted.type));
  }
  if (without_leading_ones(sizes) != without_leading_ones(wanted.shape)) {
    text listed;
    for (const std::int64_t size : sizes) listed.append(listed.empty() ? "" : ",", size);
    return fail("its shape is (", listed.view().substr(0, 80), "), but the model takes ",
                wanted.shape);
  }
  if (std::ssize(elements) != wanted.size_bytes()) {
    return fail("it has ", elements.size(), " bytes of data instead of ", wanted.size_bytes());
  }
  return elements;
}

result<byte_vector> write_npy(element_type type, const shape& sizes, bytes elements) {
  if (code_of(type).empty()) return fail("NumPy has no type for ", name_of(type));
  byte_vector file = npy_header("'<" + code_of(type) + '\'', {sizes.begin(), sizes.end()});
  file.append(elements);
  return file;
}

}  // namespace carina::driver
