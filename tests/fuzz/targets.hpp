#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "carina/core/bytes.hpp"
#include "carina/core/text.hpp"

/// Each target takes any bytes, and aborts if Carina breaks a promise on them. It returns whether
/// they were accepted, so that a test can tell that its seeds reach the code behind the parser.
namespace carina::fuzz {

/// A model file. One in eight of those accepted goes on to everything that takes a model.
bool tflite(bytes input);
bool tosa(bytes input);

/// A file of either format, which always goes on.
bool models(bytes input);

/// A model file that is still well formed after a few edits to its graph, or else nothing.
byte_vector edited(bytes file, std::uint64_t seed);

/// The sizes of the arena and of the driver's payload (two bytes each, in units of 16 and 4), the
/// payload, and the constants.
bool command_stream(bytes input);

/// A count of weights (two bytes), then a stream in the standard or the fast format.
bool weight_stream(bytes input);

/// A `side_file`, then its contents.
bool caches(bytes input);
enum class side_file : char { cache, cache_damage, ini, npy, npz };
inline constexpr int side_files = 5;

/// Deals out an input's leading bytes, and zeros once they run out.
struct input_reader {
  bytes rest;

  bytes take_bytes(std::size_t count) {
    const bytes taken = rest.first(std::min(count, rest.size()));
    rest = rest.subspan(taken.size());
    return taken;
  }

  template <std::integral T>
  T take() {
    char padded[sizeof(T)]{};
    std::ranges::copy(take_bytes(sizeof(T)), padded);
    return load<T>(padded);
  }
};

void require(bool holds, const auto&... complaint) {
  if (holds) return;
  const text line = text::of("Broken promise: ", complaint..., '\n');
  std::fwrite(line.view().data(), 1, line.view().size(), stderr);
  std::abort();
}

}  // namespace carina::fuzz
