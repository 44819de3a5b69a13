#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <deque>
#include <filesystem>
#include <system_error>
#include <utility>
#include <vector>

#include "driver/io.hpp"

namespace carina::driver {
namespace {

namespace fs = std::filesystem;

/// Postpones the signals that ask a program to stop. Blocking them would not do, since a GPU's
/// driver has threads of its own that would take them.
class postponed_interrupts {
 public:
  postponed_interrupts() {
    for (auto& [number, handler] : handlers_) {
      handler = std::signal(number, [](int received) { pending = received; });
      if (handler == SIG_IGN) std::signal(number, SIG_IGN);
    }
  }
  postponed_interrupts(const postponed_interrupts&) = delete;
  postponed_interrupts& operator=(const postponed_interrupts&) = delete;
  ~postponed_interrupts() {
    for (const auto& [number, handler] : handlers_) std::signal(number, handler);
    if (pending != 0) std::raise(pending.exchange(0));
  }

  static inline std::atomic<int> pending = 0;

 private:
  std::pair<int, void (*)(int)> handlers_[3]{{SIGINT, {}}, {SIGTERM, {}}, {SIGHUP, {}}};
};

/// Makes folders, and in the end removes those that are still empty.
class new_folders {
 public:
  new_folders() = default;
  new_folders(const new_folders&) = delete;
  new_folders& operator=(const new_folders&) = delete;
  ~new_folders() {
    for (; !made_.empty(); made_.pop_back()) rmdir(made_.back().c_str());
  }

  status make(const fs::path& folder) {
    std::error_code error;
    fs::path so_far;
    for (const fs::path& part : folder) {
      so_far /= part;
      if (fs::create_directory(so_far, error)) made_.push_back(so_far);
      if (error) return fail(folder.string(), ": cannot create the folder: ", error.message());
    }
    return {};
  }

 private:
  std::vector<fs::path> made_;
};

/// A file that is written under a temporary name and then renamed, in a way that can be undone.
class replacement {
 public:
  replacement(fs::path path, std::size_t serial) : path_{std::move(path)}, target_{path_} {
    // A symbolic link stays, and what it points to is replaced.
    std::error_code error;
    if (fs::is_symlink(path_, error) && fs::is_regular_file(path_, error)) {
      target_ = fs::canonical(path_, error);
    }
    fresh_ = target_.parent_path() / text::of(".carina-", getpid(), '-', serial).view();
    earlier_ = fresh_.string() + ".earlier";
    discard_spares();  // A process of the same number may have been killed here.
  }
  replacement(const replacement&) = delete;
  replacement& operator=(const replacement&) = delete;
  ~replacement() { discard_spares(); }

  status prepare(bytes contents) const {
    std::error_code ignored;
    if (fs::is_other(fs::status(target_, ignored))) return failure("it is not a regular file");
    std::FILE* const file = std::fopen(fresh_.c_str(), "wbx");
    if (file == nullptr) return failure();
    const bool whole =
        contents.empty() || std::fwrite(contents.data(), contents.size(), 1, file) == 1;
    return std::fclose(file) == 0 && whole ? status{} : failure();
  }

  status commit() {
    std::error_code error;
    if (link(target_.c_str(), earlier_.c_str()) != 0 && fs::is_regular_file(target_, error) &&
        !fs::copy_file(target_, earlier_, error)) {
      return failure(error.message());
    }
    committed_ = std::rename(fresh_.c_str(), target_.c_str()) == 0;
    return committed_ ? status{} : failure();
  }

  void undo() const {
    if (committed_ && std::rename(earlier_.c_str(), target_.c_str()) != 0) unlink(target_.c_str());
  }

 private:
  status failure(const std::string& cause = std::generic_category().message(errno)) const {
    return fail(path_.string(), ": cannot write it: ", cause);
  }

  void discard_spares() const {
    unlink(fresh_.c_str());
    unlink(earlier_.c_str());
  }

  fs::path path_;
  fs::path target_;
  fs::path fresh_;
  fs::path earlier_;
  bool committed_ = false;
};

}  // namespace

status write_file(const std::string& path, bytes contents) {
  return write_files("", {{path, byte_vector{contents}}});
}

status write_files(const std::string& folder, const std::vector<output_file>& files) {
  // In this order, so that an interrupt takes effect once everything has been tidied away.
  const postponed_interrupts interrupts;
  new_folders folders;
  std::deque<replacement> prepared;
  for (const auto& [name, contents] : files) {
    const fs::path path = fs::path{folder} / name;
    status outcome = folders.make(path.parent_path());
    if (outcome) outcome = prepared.emplace_back(path, prepared.size()).prepare(contents);
    if (!outcome) return outcome;
    if (postponed_interrupts::pending != 0) return fail("interrupted");
  }
  for (replacement& each : prepared) {
    status outcome = each.commit();
    if (outcome) continue;
    for (; !prepared.empty(); prepared.pop_back()) prepared.back().undo();
    return outcome;
  }
  return {};
}

}  // namespace carina::driver
