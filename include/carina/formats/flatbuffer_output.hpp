#pragma once

#include <flatbuffers/flatbuffers.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "carina/formats/flatbuffer.hpp"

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
