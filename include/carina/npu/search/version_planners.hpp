#pragma once

#include "carina/npu/search/planner.hpp"

namespace carina::npu {

/// The planners for the two versions of a program, which may be the same one.
/// Each is made when it is first needed.
class version_planners {
 public:
  constexpr version_planners(const problem& plain, const problem& frugal, int most_buffers)
      : problems_{plain, frugal}, most_buffers_{most_buffers} {}
  version_planners(const version_planners&) = delete;
  version_planners(version_planners&&) = delete;
  version_planners& operator=(const version_planners&) = delete;
  version_planners& operator=(version_planners&&) = delete;
  constexpr ~version_planners() {
    for (const planner* each : made_) delete each;
  }

  constexpr bool differ() const { return &problems_[0].program != &problems_[1].program; }
  constexpr planner& plain() { return planner_for(0); }
  constexpr planner& frugal() { return planner_for(differ() ? 1 : 0); }

 private:
  constexpr planner& planner_for(int version) {
    if (made_[version] == nullptr) made_[version] = new planner{problems_[version], most_buffers_};
    return *made_[version];
  }

  problem problems_[2];
  int most_buffers_;
  planner* made_[2]{};
};

}  // namespace carina::npu
