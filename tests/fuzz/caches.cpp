#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string>

#include "carina/gpu/cache.hpp"
#include "driver/raw_format.hpp"
#include "driver/reference_systems.hpp"
#include "driver/target_flags.hpp"
#include "fuzz/targets.hpp"
#include "gpu/npy.hpp"

namespace carina::fuzz {
namespace {

namespace fs = std::filesystem;

/// Owns a cache folder, in which the other readers get their files too.
struct idle_device : gpu::device {
  idle_device() {
    cache_folder = fs::temp_directory_path() / ("carina-fuzz-" + std::to_string(getpid()));
  }
  ~idle_device() override { fs::remove_all(cache_folder); }
  result<std::unique_ptr<gpu::program>> load(const gpu::plan& /*p*/) override {
    return fail("it runs nothing");
  }
};

/// Puts a new file there, since truncating one makes some file systems wait for the disk.
void save(const fs::path& path, std::string_view contents) {
  fs::remove(path);
  std::ofstream{path, std::ios::binary} << contents;
}

/// `damage` is a list of a place and the bits to flip there; an odd byte at its end cuts the file.
bool damaged_cache(const gpu::detail::cache_entry& entry, const fs::path& file, bytes damage) {
  const result<byte_vector> whole = driver::read_file(file, 1024);
  std::string contents{whole->begin(), whole->end()};
  const std::string binary = entry.read();
  input_reader in{damage};
  while (in.rest.size() > 1) {
    char& victim = contents[in.take<std::uint8_t>() % contents.size()];
    victim = static_cast<char>(victim ^ in.take<char>());
  }
  if (!in.rest.empty()) contents.resize(in.take<std::uint8_t>());
  save(file, contents);
  const bool intact = std::ranges::equal(contents, *whole);
  require(entry.read() == (intact ? binary : ""), "a damaged binary would reach the driver");
  return intact;
}

bool configuration(const std::string& path) {
  const auto sections = driver::sections_in(path);
  if (!sections) return false;
  driver::target_flags flags{.configs = {std::string{driver::reference_config}, path},
                             .system = "Ethos_U55_High_End_Embedded",
                             .memory_mode = "Shared_Sram"};
  for (const std::string& name : *sections) {
    const bool system = name.starts_with(driver::system_prefix);
    (system ? flags.system : flags.memory_mode) = name.substr(name.find('.') + 1);
  }
  const result<driver::chosen_target> chosen = driver::choose_target(flags);
  require(!chosen || (chosen->target.bytes_per_cycle(0) > 0 && chosen->target.clock_hz > 0),
          "the target stands still");
  return !!chosen;
}

}  // namespace

bool caches(bytes input) {
  static const idle_device device;
  input_reader in{input};
  const auto kind = static_cast<side_file>(in.take<std::uint8_t>() % side_files);
  if (kind == side_file::npy) {
    const result<bytes> elements = driver::read_npy(in.rest, {.shape = {2, 3}});
    require(!elements || elements->size() == 6, "an array has ", elements->size(), " bytes");
    return !!elements;
  }

  constexpr std::string_view binary = "a binary";
  const gpu::detail::cache_entry entry{device, "a kernel"};
  entry.write(binary);
  const fs::path file = fs::directory_iterator { device.cache_folder } -> path();
  if (kind == side_file::cache_damage) return damaged_cache(entry, file, in.rest);
  const std::string_view contents{in.rest.data(), in.rest.size()};
  save(file, contents);
  if (kind == side_file::ini) return configuration(file);
  if (kind == side_file::npz) return !!driver::read_compiled_model(file);
  const std::string found = entry.read();
  require(contents.ends_with(found), "the cache invents a binary");
  return !found.empty();
}

}  // namespace carina::fuzz
