#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "carina/core/bytes.hpp"
#include "carina/graph/tensor.hpp"

namespace carina::test {

/// A small model, and what TensorFlow 2.19, TFLite Micro or the TOSA reference model made of it.
struct recorded_case {
  /// The value of an input or an output; or, with no tensor, the point at which the model runs.
  struct step {
    int tensor;
    bytes value;
  };

  std::string name;
  bytes file{};
  std::vector<step> steps{};
  std::string refusal{};  ///< Part of the reason why an Ethos-U55 cannot have it, if it cannot.
};

/// Reads what the generators in tools/oracle/ record. The cases borrow from `recording`.
inline std::vector<recorded_case> parse_cases(bytes recording) {
  constexpr int refusal = -4;
  constexpr int name = -3;
  constexpr int model = -2;
  std::vector<recorded_case> cases;
  while (!recording.empty()) {
    const int index = load<std::int32_t>(recording.data());
    const bytes contents = recording.subspan(8, load<std::uint32_t>(recording.data() + 4));
    recording = recording.subspan(8 + contents.size());
    if (index == name) {
      cases.push_back({{contents.begin(), contents.end()}});
    } else if (index == model) {
      cases.back().file = contents;
    } else if (index == refusal) {
      cases.back().refusal = {contents.begin(), contents.end()};
    } else {
      cases.back().steps.push_back({index, contents});
    }
  }
  return cases;
}

}  // namespace carina::test
