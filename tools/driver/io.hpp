#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "carina/core/status.hpp"
#include "carina/graph/graph.hpp"

/// Files and the terminal. Every failure here names its file.
namespace carina::driver {

/// Puts the file's name before a failure's cause.
status about(const std::string& path, const status& failure);

result<byte_vector> read_file(const std::string& path, std::int64_t max_bytes);

/// A model with the bytes that it borrows, which stay in place when this is moved.
struct model_file {
  byte_vector contents;
  carina::model model;
};

result<model_file> read_model(const std::string& path);

struct output_file {
  std::string name;
  byte_vector contents;
};

/// Replaces the file whole or not at all, creating its folder if need be.
status write_file(const std::string& path, bytes contents);

/// Replaces all of the files or none of them, even if the disk fills or the program is interrupted.
/// A name is a path from `folder`, or an absolute one.
status write_files(const std::string& folder, const std::vector<output_file>& files);

/// Escapes control characters, so that a name from a file cannot forge lines or steer a terminal.
std::string printable(std::string_view name);

/// A number with a fixed count of decimals.
std::string decimal(double value, int decimals);

std::string kib(std::int64_t size_bytes);

void print(const text& lines);

/// Prints a line of anything that `text` can join.
void print_line(const auto&... parts) { print(text::of(parts..., '\n')); }

inline constexpr int failure_status = 1;
inline constexpr int usage_status = 2;

/// Prints the cause of a failure, and returns the status to exit with.
int report(std::string_view cause, int exit_status);
int exit_status(const status& outcome);

/// All of a `main`: calls `run`, and reports running out of memory or of room for what is printed.
int run_program(int (*run)(int, char**), int argc, char** argv);

}  // namespace carina::driver
