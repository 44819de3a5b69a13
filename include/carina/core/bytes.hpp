#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "carina/core/vector.hpp"

namespace carina {

/// Borrowed bytes. They are `char` because constant evaluation embeds a model as a string literal
/// and cannot reinterpret it.
using bytes = std::span<const char>;
using byte_vector = vector<char>;

/// Reads a little-endian integer.
template <std::integral T>
constexpr T load(const char* from) {
  std::uint64_t value = 0;
#pragma GCC unroll 8
  for (std::size_t i = 0; i < sizeof(T); ++i) {
    value |= std::uint64_t{static_cast<std::uint8_t>(from[i])} << (8 * i);
  }
  return static_cast<T>(value);
}

/// Writes a little-endian integer.
template <std::integral T>
constexpr void store(char* to, T value) {
#pragma GCC unroll 8
  for (std::size_t i = 0; i < sizeof(T); ++i) {
    to[i] = static_cast<char>(static_cast<std::uint64_t>(value) >> (8 * i));
  }
}

template <std::integral T>
constexpr void append_integer(byte_vector& to, T value) {
  char stored[sizeof(T)]{};
  store(stored, value);
  to.append(stored, stored + sizeof(T));
}

/// Keeps computed bytes alive at a fixed address. Copies of a pool share the bytes, so a copied
/// graph stays valid after the original is gone; such copies belong to one thread.
class byte_pool {
 public:
  constexpr byte_pool() = default;
  constexpr byte_pool(const byte_pool& other) : blocks_{other.blocks_} {
    for (block* shared : blocks_) ++shared->owners;
  }
  constexpr byte_pool(byte_pool&&) noexcept = default;
  constexpr byte_pool& operator=(byte_pool other) noexcept {
    blocks_.swap(other.blocks_);
    return *this;
  }
  constexpr ~byte_pool() {
    for (block* shared : blocks_) {
      if (--shared->owners == 0) delete shared;
    }
  }

  constexpr bytes keep(byte_vector contents) {
    return blocks_.push_back(new block{std::move(contents)})->contents;
  }

 private:
  struct block {
    byte_vector contents;
    int owners = 1;
  };

  vector<block*> blocks_;
};

}  // namespace carina
