#pragma once

#include <memory>
#include <string_view>

namespace carina::driver {

/// A line on standard error that says what a long job is doing, and for how long it has run.
///
/// It appears only on a terminal, after half a second or `CARINA_PROGRESS_DELAY` seconds, and goes
/// with this object. Nothing else may be printed meanwhile.
class progress {
 public:
  explicit progress(std::string_view activity);
  progress(const progress&) = delete;
  progress& operator=(const progress&) = delete;
  ~progress();

  /// `done` is the share of the job that is, from 0 to 1. Without it there is no bar.
  void update(std::string_view activity, double done = -1);

 private:
  class display;
  std::unique_ptr<display> display_;
};

/// Returns `job()`, showing progress until then.
auto with_progress(std::string_view activity, const auto& job) {
  const progress shown{activity};
  return job();
}

}  // namespace carina::driver
