#pragma once

#include <string_view>
#include <vector>

#include "carina/core/bytes.hpp"

namespace carina::fuzz {

struct target {
  std::string_view name;
  bool (*run)(bytes input);
  /// About `count` inputs that the target accepts, made from the project's own generators.
  std::vector<byte_vector> (*seeds)(int count);
};

const std::vector<target>& targets();

}  // namespace carina::fuzz
