#pragma once

#include <sys/wait.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "carina/graph/builder.hpp"
#include "engine/formats.hpp"
#include "support/files.hpp"

namespace carina::test {

inline const std::string bundled = source_path("examples/shapes/shapes.tflite");

inline std::string contents_of(const std::string& path) {
  const std::vector<char> contents = load_file(path);
  return {contents.begin(), contents.end()};
}

struct ending {
  int status;
  std::string out;
  std::string error;
};

/// Runs the real program in a folder of its own, which starts with the bundled model as net.tflite.
struct workplace : scratch_folder {
  workplace() { save("net.tflite", load_file(bundled)); }

  /// Runs a line of shell, in which `$CARINA` is the program.
  ending shell(const std::string& commands) const {
    const std::string line = "cd '" + path() + "' && CARINA='" + binary_path("carina") + "' && (" +
                             commands + ") >out 2>error";
    const int status = std::system(line.c_str());
    return {WEXITSTATUS(status), contents_of(path("out")), contents_of(path("error"))};
  }

  ending carina(const std::string& arguments) const { return shell("\"$CARINA\" " + arguments); }

  void save_model(const std::string& name, const model& m) const {
    const result<byte_vector> file = engine::write(m);
    REQUIRE_OK(file);
    save(name, *file);
  }

  void save_model(const std::string& name, const builder& b) const {
    const result<model> built = b.finish();
    REQUIRE_OK(built);
    save_model(name, *built);
  }
};

}  // namespace carina::test
