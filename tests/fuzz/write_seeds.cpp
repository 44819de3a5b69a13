#include <string>

#include "driver/io.hpp"
#include "fuzz/seeds.hpp"

/// Writes each target's seeds to a folder of its name, under the current one.
int main() {
  using namespace carina;
  constexpr int seeds_each = 400;
  for (const fuzz::target& target : fuzz::targets()) {
    std::vector<driver::output_file> files;
    for (byte_vector& seed : target.seeds(seeds_each)) {
      files.push_back({"seed" + std::to_string(files.size()), std::move(seed)});
    }
    const status written = driver::write_files(std::string{target.name}, files);
    if (!written) return driver::exit_status(written);
  }
}
