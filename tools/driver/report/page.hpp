#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "driver/report/account.hpp"

namespace carina::driver {

struct report_contents {
  std::vector<account> builds{};  ///< One, or two to compare.
  vector<sweep_point> curve{};    ///< Empty without the original model.
  std::string goal{};             ///< What the compiler was asked for, if that is known.
  std::int64_t sram_limit_bytes = 0;
  std::string failure{};  ///< Why no model was written, if none was.
};

/// One HTML file that needs no other. The contents go in as JSON, which the scripts in page/ draw.
byte_vector page_of(const report_contents& contents);

}  // namespace carina::driver
