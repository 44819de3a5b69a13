#pragma once

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "carina/core/bytes.hpp"
#include "carina/core/status.hpp"

/// Bounds-checked reading of FlatBuffers, with no schema.
///
/// A read that would leave the file gives an empty value and marks the `file` as damaged, so a
/// reader walks straight through and asks once, at the end.
namespace carina::flat {

template <class T>
constexpr T load_scalar(const char* from) {
  if constexpr (std::same_as<T, float>) {
    return std::bit_cast<float>(load<std::uint32_t>(from));
  } else if constexpr (std::is_enum_v<T>) {
    return static_cast<T>(load<std::underlying_type_t<T>>(from));
  } else {
    return load<T>(from);
  }
}

/// True when bytes 4 to 7 name this kind of file.
constexpr bool has_identifier(bytes contents, std::string_view identifier) {
  return contents.size() >= 8 && std::string_view{contents.data() + 4, 4} == identifier;
}

class table;

/// Must outlive the tables and arrays read from it.
class file {
 public:
  constexpr explicit file(bytes contents)
      : data_{contents.data()},
        size_{static_cast<std::int64_t>(contents.size())},
        budget_{4 * size_ + (1 << 22)} {}

  constexpr std::int64_t size() const { return size_; }
  constexpr bool damaged() const { return damaged_; }
  constexpr table root();

  /// Tables may share their vectors, so a small file can describe an enormous model. A reader pays
  /// for what it copies, which keeps time and memory proportional to the size of the file.
  constexpr bool afford(std::int64_t cost) {
    if (budget_ >= 0) budget_ -= cost;
    return budget_ >= 0;
  }

  constexpr status soundness() const {
    if (damaged_) {
      return fail("the file is truncated or damaged: it refers to data outside its ", size_,
                  " bytes");
    }
    if (budget_ < 0) return fail("the file is damaged: it describes far more than it can hold");
    return {};
  }

  constexpr bytes slice(std::int64_t position, std::int64_t size) {
    if (!holds(position, size)) return {};
    return {data_ + position, static_cast<std::size_t>(size)};
  }

  template <class T>
  constexpr T scalar(std::int64_t position) {
    return holds(position, sizeof(T)) ? load_scalar<T>(data_ + position) : T{};
  }

  /// The position that the offset stored at `position` refers to.
  constexpr std::int64_t follow(std::int64_t position) {
    return position + scalar<std::uint32_t>(position);
  }

  constexpr bool holds(std::int64_t position, std::int64_t size) {
    const bool inside = position >= 0 && size >= 0 && position <= size_ && size <= size_ - position;
    if (!inside) damaged_ = true;
    return inside;
  }

 private:
  const char* data_;
  std::int64_t size_;
  std::int64_t budget_;
  bool damaged_ = false;
};

/// A vector of scalars, strings or tables.
template <class T>
class array {
 public:
  struct iterator {
    const array* owner;
    int index;

    constexpr T operator*() const { return (*owner)[index]; }
    constexpr void operator++() { ++index; }
    friend constexpr bool operator==(iterator, iterator) = default;
  };

  constexpr array() = default;
  constexpr array(file& source, std::int64_t position) : file_{&source}, first_{position + 4} {
    const std::int64_t count = source.scalar<std::uint32_t>(position);
    if (source.holds(first_, count * stride)) size_ = static_cast<int>(count);
  }

  constexpr int size() const { return size_; }
  constexpr bool empty() const { return size_ == 0; }
  constexpr iterator begin() const { return {this, 0}; }
  constexpr iterator end() const { return {this, size_}; }
  constexpr bytes contents() const {
    return empty() ? bytes{} : file_->slice(first_, size_ * stride);
  }

  constexpr T operator[](int index) const {
    if constexpr (std::same_as<T, table>) {
      return T{*file_, file_->follow(first_ + index * stride)};
    } else if constexpr (std::same_as<T, std::string_view>) {
      const bytes characters =
          array<char>{*file_, file_->follow(first_ + index * stride)}.contents();
      return {characters.data(), characters.size()};
    } else {
      return file_->scalar<T>(first_ + index * stride);
    }
  }

 private:
  static constexpr std::int64_t stride = std::is_class_v<T> ? 4 : sizeof(T);

  file* file_ = nullptr;
  std::int64_t first_ = 0;
  int size_ = 0;
};

/// A table whose fields are named by slot number. Every field of an absent table is absent.
class table {
 public:
  constexpr table() = default;
  constexpr table(file& source, std::int64_t position)
      : file_{&source},
        position_{position},
        layout_{position - source.scalar<std::int32_t>(position)} {
    const int layout_bytes = source.scalar<std::uint16_t>(layout_);
    if (source.holds(layout_, layout_bytes) && layout_bytes > 4) slots_ = (layout_bytes - 4) / 2;
  }

  constexpr explicit operator bool() const { return file_ != nullptr; }
  constexpr int slots() const { return slots_; }
  constexpr bool has(int slot) const { return offset_of(slot) != 0; }

  template <class T>
  constexpr T scalar(int slot, T absent = {}) const {
    const int offset = offset_of(slot);
    return offset == 0 ? absent : file_->scalar<T>(position_ + offset);
  }

  template <class T>
  constexpr array<T> list(int slot) const {
    return has(slot) ? array<T>{*file_, target_of(slot)} : array<T>{};
  }

  /// A list that the reader will copy. Empty once the file cannot afford that.
  template <class T>
  constexpr array<T> charged_list(int slot) const {
    const array<T> stored = list<T>(slot);
    const std::int64_t cost_each = std::is_class_v<T> ? 16 : sizeof(T);
    return stored.empty() || file_->afford(stored.size() * cost_each) ? stored : array<T>{};
  }

  constexpr std::string_view charged_string(int slot) const {
    const std::string_view stored = string(slot);
    return stored.empty() || file_->afford(std::ssize(stored)) ? stored : std::string_view{};
  }

  constexpr table child(int slot) const {
    return has(slot) ? table{*file_, target_of(slot)} : table{};
  }

  constexpr std::string_view string(int slot) const {
    const bytes characters = list<char>(slot).contents();
    return {characters.data(), characters.size()};
  }

  /// The first `width` bytes of a field that is present, as a number; zeros beyond the file's end.
  constexpr std::uint64_t bits(int slot, int width) const {
    std::uint64_t value = 0;
    const std::int64_t first = position_ + offset_of(slot);
    for (int i = 0; i < width && (i == 0 || first + i < file_->size()); ++i) {
      value |= std::uint64_t{file_->scalar<std::uint8_t>(first + i)} << (8 * i);
    }
    return value;
  }

  /// An upper bound on the size of a field that is present: the distance to whatever follows it.
  constexpr int room_of(int slot) const {
    const int offset = offset_of(slot);
    int next = file_->scalar<std::uint16_t>(layout_ + 2);
    for (int other = 0; other < slots_; ++other) {
      if (offset_of(other) > offset && offset_of(other) < next) next = offset_of(other);
    }
    return next - offset;
  }

 private:
  constexpr int offset_of(int slot) const {
    return slot < slots_ ? file_->scalar<std::uint16_t>(layout_ + 4 + std::int64_t{2} * slot) : 0;
  }
  constexpr std::int64_t target_of(int slot) const {
    return file_->follow(position_ + offset_of(slot));
  }

  file* file_ = nullptr;
  std::int64_t position_ = 0;
  std::int64_t layout_ = 0;
  int slots_ = 0;
};

constexpr table file::root() { return {*this, follow(0)}; }

}  // namespace carina::flat
