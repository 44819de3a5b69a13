#include "driver/io.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <deque>
#include <filesystem>
#include <memory>
#include <system_error>
#include <utility>

#include "carina/formats/tflite_schema.hpp"
#include "engine/formats.hpp"

namespace carina::driver {
namespace {

namespace fs = std::filesystem;

struct file_closer {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using open_file = std::unique_ptr<std::FILE, file_closer>;

std::error_code last_error() { return {errno, std::generic_category()}; }

std::error_code write_new_file(const fs::path& path, bytes contents) {
  open_file file{std::fopen(path.c_str(), "wb")};
  if (!file || std::fwrite(contents.data(), 1, contents.size(), file.get()) != contents.size() ||
      std::fclose(file.release()) != 0) {
    return last_error();
  }
  return {};
}

/// A file that is written under a temporary name and then renamed, in a way that can be undone.
class replacement {
 public:
  replacement(fs::path target, std::size_t serial)
      : target_{std::move(target)},
        fresh_{target_.parent_path() / text::of(".carina-", getpid(), '-', serial).view()},
        earlier_{fresh_.string() + ".earlier"} {}
  replacement(const replacement&) = delete;
  replacement& operator=(const replacement&) = delete;
  ~replacement() {
    unlink(fresh_.c_str());
    unlink(earlier_.c_str());
  }

  const fs::path& target() const { return target_; }
  std::error_code prepare(bytes contents) const { return write_new_file(fresh_, contents); }

  std::error_code commit() {
    std::error_code error;
    fs::create_hard_link(target_, earlier_, error);
    if (error && fs::is_regular_file(target_, error)) fs::copy_file(target_, earlier_, error);
    fs::rename(fresh_, target_, error);
    committed_ = !error;
    return error;
  }

  void undo() const {
    if (committed_ && std::rename(earlier_.c_str(), target_.c_str()) != 0) unlink(target_.c_str());
  }

 private:
  fs::path target_;
  fs::path fresh_;
  fs::path earlier_;
  bool committed_ = false;
};

}  // namespace

status about(const std::string& path, const status& failure) {
  return fail(path, ": ", failure.why);
}

result<byte_vector> read_file(const std::string& path, std::int64_t max_bytes) {
  std::error_code error;
  const std::uintmax_t size = fs::file_size(path, error);
  if (error == std::errc::not_supported) return fail(path, ": not a regular file");
  if (error) return fail(path, ": cannot read it: ", error.message());
  if (std::cmp_greater(size, max_bytes)) {
    return fail(path, ": the file has ", size, " bytes; the limit is ", max_bytes);
  }
  byte_vector contents(static_cast<std::ptrdiff_t>(size));
  const open_file file{std::fopen(path.c_str(), "rb")};
  if (!file || (size > 0 && std::fread(contents.data(), 1, size, file.get()) != size)) {
    return fail(path, ": cannot read it: ", last_error().message());
  }
  return contents;
}

result<model_file> read_model(const std::string& path) {
  result<byte_vector> contents = read_file(path, tflite::max_file_bytes);
  if (!contents) return contents.error();
  result<model> loaded = engine::read(*contents);
  if (!loaded) return about(path, loaded.error());
  return model_file{*std::move(contents), *std::move(loaded)};
}

status write_file(const std::string& path, bytes contents) {
  const fs::path whole{path};
  return write_files(whole.parent_path().string(),
                     {{whole.filename().string(), byte_vector{contents}}});
}

status write_files(const std::string& folder, const std::vector<output_file>& files) {
  std::error_code error;
  if (!folder.empty()) fs::create_directories(folder, error);
  if (error) return fail(folder, ": cannot create the folder: ", error.message());

  std::deque<replacement> pending;
  const auto failure = [&](const replacement& culprit) {
    return fail(culprit.target().string(), ": cannot write it: ", error.message());
  };
  for (const auto& [name, contents] : files) {
    replacement& next = pending.emplace_back(fs::path{folder} / name, pending.size());
    error = next.prepare(contents);
    if (error) return failure(next);
  }
  for (replacement& each : pending) {
    error = each.commit();
    if (!error) continue;
    for (replacement& earlier : pending) earlier.undo();
    return failure(each);
  }
  return {};
}

std::string printable(std::string_view name) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string shown;
  for (const char character : name) {
    const auto code = static_cast<unsigned char>(character);
    if (code < ' ' || code == 0x7F) {
      shown += {'\\', 'x', digits[code / 16], digits[code % 16]};
    } else {
      shown += character;
    }
  }
  return shown;
}

std::string decimal(double value, int decimals) {
  char digits[64];
  std::snprintf(digits, sizeof digits, "%.*f", decimals, value);
  return digits;
}

std::string kib(std::int64_t size_bytes) {
  return decimal(static_cast<double>(size_bytes) / 1024, 2) + " KiB";
}

void print(const text& lines) {
  if (!lines.empty()) std::fwrite(lines.view().data(), 1, lines.view().size(), stdout);
}

int report(std::string_view cause, int exit_status) {
  constexpr std::string_view continuation = "\n  ";
  std::string shown;
  for (std::size_t end = 0; (end = cause.find(continuation)) != std::string_view::npos;) {
    shown.append(printable(cause.substr(0, end))).append(continuation);
    cause.remove_prefix(end + continuation.size());
  }
  std::fflush(stdout);
  std::fprintf(stderr, "carina: %s%s\n", shown.c_str(), printable(cause).c_str());
  return exit_status;
}

int exit_status(const status& outcome) {
  return outcome ? 0 : report(outcome.why.view(), failure_status);
}

}  // namespace carina::driver
