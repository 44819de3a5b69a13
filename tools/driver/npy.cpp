#include "driver/npy.hpp"

#include <algorithm>
#include <sstream>

namespace carina::driver {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
/// The magic, a version and the header's length, which takes two bytes more after version 1.
constexpr std::size_t short_prefix_bytes = 10;
constexpr std::size_t long_prefix_bytes = 12;

/// What lies between `key`, which ends with an opening character, and `closing`.
std::string field(std::string_view header, std::string_view key, char closing) {
  const std::size_t at = header.find(key);
  if (at == std::string_view::npos) return {};
  header.remove_prefix(at + key.size());
  return std::string{header.substr(0, header.find(closing))};
}

}  // namespace

result<npy_contents> parse_npy(bytes file) {
  if (file.size() < long_prefix_bytes || !std::ranges::equal(file.first(magic.size()), magic) ||
      file[6] < 1 || file[6] > 3) {
    return fail("not a .npy file");
  }
  const std::size_t start = file[6] == 1 ? short_prefix_bytes : long_prefix_bytes;
  const std::size_t length =
      file[6] == 1 ? load<std::uint16_t>(&file[8]) : load<std::uint32_t>(&file[8]);
  if (length > file.size() - start) return fail("its header is cut short");
  std::string header{file.data() + start, length};
  std::erase(header, ' ');
  std::ranges::replace(header, '"', '\'');
  if (!field(header, "'fortran_order':", ',').starts_with("False")) {
    return fail("it is not in C order; save numpy.ascontiguousarray of it");
  }
  npy_contents found{.type = field(header, "'descr':'", '\''),
                     .elements = file.subspan(start + length)};
  std::istringstream sizes{field(header, "'shape':(", ')')};
  for (std::int64_t size = 0; sizes >> size; sizes.ignore()) found.shape.push_back(size);
  return found;
}

byte_vector npy_header(std::string_view type, const std::vector<std::int64_t>& shape) {
  constexpr std::size_t alignment = 64;
  text fields = text::of("{'descr': ", type, ", 'fortran_order': False, 'shape': (");
  for (const std::int64_t size : shape) fields.append(size, ',');
  fields.append("), }");
  while ((short_prefix_bytes + fields.view().size() + 1) % alignment != 0) fields.append(' ');
  fields.append('\n');
  byte_vector header{magic};
  append_integer<std::uint16_t>(header, 1);
  append_integer(header, static_cast<std::uint16_t>(fields.view().size()));
  header.append(fields.view());
  return header;
}

}  // namespace carina::driver
