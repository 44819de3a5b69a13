#pragma once

#include "carina/npu/search/planner.hpp"

namespace carina::npu {

/// The planners for the two versions of a program, which may be the same one.
/// Each is made when it is first needed.
class version_planners {
 public:
  constexpr version_planners(const problem& plain, const problem& frugal, int most_buffers)
      : plain_{plain}, frugal_{frugal}, most_buffers_{most_buffers} {}
  version_planners(const version_planners&) = delete;
  version_planners(version_planners&&) = delete;
  version_planners& operator=(const version_planners&) = delete;
  version_planners& operator=(version_planners&&) = delete;
  constexpr ~version_planners() {
    for (const planner* each : made_) delete each;
  }

  constexpr bool differ() const { return plain_.version != frugal_.version; }
  constexpr planner& plain() { return planner_for(plain_); }
  constexpr planner& frugal() { return planner_for(frugal_); }

 private:
  constexpr planner& planner_for(const problem& p) {
    if (made_[p.version] == nullptr) made_[p.version] = new planner{p, most_buffers_};
    return *made_[p.version];
  }

  problem plain_;
  problem frugal_;
  int most_buffers_;
  planner* made_[2]{};  ///< By version.
};

}  // namespace carina::npu
