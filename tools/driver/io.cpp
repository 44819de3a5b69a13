#include "driver/io.hpp"

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <memory>
#include <new>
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

/// The model that was read last, which is the likely reason if memory runs out.
std::string latest_model;

int give_up(std::string_view cause) {
  return exit_status(latest_model.empty() ? fail(cause) : about(latest_model, fail(cause)));
}

/// How many bytes at the start of `rest` are a character that steers a terminal: a control, a line
/// break, or a change in the direction of writing.
std::size_t steering_bytes(std::string_view rest) {
  constexpr std::pair<std::string_view, std::string_view> ranges[] = {
      {{"\0", 1}, "\x1F"},
      {"\x7F", "\x7F"},
      {"\xC2\x80", "\xC2\x9F"},
      {"\xE2\x80\xA8", "\xE2\x80\xAE"},   // NOLINT(misc-misleading-bidirectional)
      {"\xE2\x81\xA6", "\xE2\x81\xA9"}};  // NOLINT(misc-misleading-bidirectional)
  for (const auto& [first, last] : ranges) {
    const std::string_view start = rest.substr(0, first.size());
    if (start >= first && start <= last) return start.size();
  }
  return 0;
}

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
  latest_model = path;
  result<byte_vector> contents = read_file(path, tflite::max_file_bytes);
  if (!contents) return contents.error();
  result<model> loaded = engine::read(*contents);
  if (!loaded) return about(path, loaded.error());
  return model_file{*std::move(contents), *std::move(loaded)};
}

std::string printable(std::string_view name) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string shown;
  for (std::size_t at = 0, escaped_until = 0; at < name.size(); ++at) {
    const auto code = static_cast<unsigned char>(name[at]);
    const bool plain = code >= ' ' && code <= '~';
    if (!plain) escaped_until = std::max(escaped_until, at + steering_bytes(name.substr(at)));
    if (at < escaped_until) {
      shown += {'\\', 'x', digits[code / 16], digits[code % 16]};
    } else {
      shown += name[at];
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

int run_program(int (*run)(int, char**), int argc, char** argv) {
  // A write past the limit on file size then fails like one to a full disk, and is undone.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    const int outcome = run(argc, argv);
    if (outcome != 0 || (std::fflush(stdout) == 0 && std::ferror(stdout) == 0)) return outcome;
    return exit_status(fail("cannot write to standard output: ", last_error().message()));
  } catch (const std::bad_alloc&) {
    return give_up("out of memory");
  } catch (const std::exception& error) {  // Such as when there is no room for another thread.
    return give_up(error.what());
  }
}

}  // namespace carina::driver
