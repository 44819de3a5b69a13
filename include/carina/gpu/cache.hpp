#pragma once

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <string>
#include <string_view>
#include <system_error>

#include "carina/gpu/device.hpp"

namespace carina::gpu {

/// CARINA_CACHE_DIR, or else carina/ in the user's cache folder; empty if there is none.
inline std::string default_cache_folder() {
  if (const char* chosen = std::getenv("CARINA_CACHE_DIR")) return chosen;
  const char* const caches = std::getenv("XDG_CACHE_HOME");
  if (caches != nullptr && *caches != 0) return std::string{caches} + "/carina";
  const char* const home = std::getenv("HOME");
  return home != nullptr ? std::string{home} + "/.cache/carina" : "";
}

namespace detail {

/// The file for one compiled program: a checksum, then the device, driver and source in full, then
/// the binary. Drivers trust binaries, so one that fails either comparison never reaches them.
/// The cache only saves time, so failures to read or write it are not errors.
class cache_entry {
 public:
  cache_entry(const device& owner, std::string_view source)
      : key_{owner.info.name + '\n' + owner.info.driver + '\n' + std::string{source} + '\0'} {
    if (owner.cache_folder.empty()) return;
    path_ = std::filesystem::path{owner.cache_folder} / (digest(key_) + ".bin");
  }

  bool enabled() const { return !path_.empty(); }

  /// The binary, or nothing.
  std::string read() const {
    std::error_code error;
    const std::uintmax_t size = std::filesystem::file_size(path_, error);
    if (error || size > max_bytes) return {};
    std::string file(size, '\0');
    std::ifstream{path_, std::ios::binary}.read(file.data(), std::ssize(file));
    const std::string_view checksum = std::string_view{file}.substr(0, file.find('\n') + 1);
    const std::string_view contents = std::string_view{file}.substr(checksum.size());
    if (checksum != digest(contents) + '\n' || !contents.starts_with(key_)) return {};
    return std::string{contents.substr(key_.size())};
  }

  /// Needs no temporary file that an interrupt could strand: the checksum exposes an unfinished
  /// one, also to other processes that share the folder.
  void write(std::string_view binary) const {
    if (!enabled() || binary.empty()) return;
    std::error_code error;
    std::filesystem::create_directories(path_.parent_path(), error);
    std::filesystem::remove(path_, error);
    const std::string contents = key_ + std::string{binary};
    std::ofstream file{path_, std::ios::binary};
    file << digest(contents) << '\n' << contents;
    file.close();
    if (!file) std::filesystem::remove(path_, error);
  }

 private:
  static constexpr std::uintmax_t max_bytes = std::uintmax_t{256} << 20;

  static std::string digest(std::string_view contents) {
    return std::to_string(std::hash<std::string_view>{}(contents));
  }

  std::string key_;
  std::filesystem::path path_;
};

}  // namespace detail
}  // namespace carina::gpu
