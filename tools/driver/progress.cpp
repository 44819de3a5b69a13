#include "driver/progress.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string>
#include <system_error>
#include <thread>

namespace carina::driver {
namespace {

using clock = std::chrono::steady_clock;
using seconds = std::chrono::duration<double>;

seconds delay() {
  const char* const chosen = std::getenv("CARINA_PROGRESS_DELAY");
  const double wanted = chosen == nullptr ? 0.5 : std::strtod(chosen, nullptr);
  return seconds{wanted > 0 ? std::min(wanted, 86'400.0) : 0};
}

bool in_background() {
  const pid_t foreground = tcgetpgrp(STDERR_FILENO);
  return foreground > 0 && foreground != getpgrp();
}

/// A line that wrapped could not be overwritten.
std::size_t usable_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col - 1 : 79;
}

std::string bar_of(double done) {
  constexpr std::size_t width = 20;
  std::string bar(static_cast<std::size_t>(std::min(done, 1.0) * width), '#');
  bar.resize(width, '.');
  return '[' + bar + ']';
}

}  // namespace

/// Redraws from a thread of its own, so that the job need not report to it.
class progress::display {
 public:
  explicit display(std::string_view activity)
      : activity_{activity}, painter_{[this] { paint_until_finished(); }} {}
  display(const display&) = delete;
  display& operator=(const display&) = delete;

  ~display() {
    {
      const std::scoped_lock lock{mutex_};
      finished_ = true;
    }
    woken_.notify_one();
    painter_.join();
  }

  void update(std::string_view activity, double done) {
    const std::scoped_lock lock{mutex_};
    activity_ = activity;
    done_ = done;
  }

 private:
  void paint_until_finished() {
    std::unique_lock lock{mutex_};
    const auto outlasts = [&](seconds pause) {
      return pause.count() == 0 || !woken_.wait_for(lock, pause, [this] { return finished_; });
    };
    for (seconds pause = delay(); outlasts(pause); pause = seconds{0.1}) {
      if (!in_background()) paint();
    }
    if (painted_ > 0) std::fprintf(stderr, "\r%*s\r", static_cast<int>(painted_), "");
  }

  /// With spaces rather than escape codes, so that any terminal will do.
  void paint() {
    const int tenths = static_cast<int>(10 * seconds{clock::now() - start_}.count());
    std::string line = done_ < 0 ? std::string(1, "|/-\\"[tenths % 4]) : bar_of(done_);
    line += ' ' + activity_ + ", " + std::to_string(tenths / 10) + " s";
    painted_ = std::min(std::max(painted_, line.size()), usable_columns());
    line.resize(painted_, ' ');
    std::fprintf(stderr, "\r%s", line.c_str());
  }

  const clock::time_point start_ = clock::now();
  std::mutex mutex_;
  std::condition_variable woken_;
  std::string activity_;
  double done_ = -1;
  bool finished_ = false;
  std::size_t painted_ = 0;  ///< Columns.
  std::thread painter_;      ///< Last, since it uses the rest.
};

progress::progress(std::string_view activity) {
  if (isatty(STDERR_FILENO) == 0) return;
  try {
    display_ = std::make_unique<display>(activity);
  } catch (const std::system_error&) {
    display_ = nullptr;  // The job matters more than the line, if there is no thread to be had.
  }
}

progress::~progress() = default;

void progress::update(std::string_view activity, double done) {
  if (display_) display_->update(activity, done);
}

}  // namespace carina::driver
