#include <unistd.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <functional>
#include <memory>
#include <utility>

#include "driver/commands.hpp"
#include "driver/io.hpp"
#include "driver/vela_flags.hpp"

namespace carina::driver {
namespace {

/// What the parsed command line asks for.
using action = std::function<status()>;

/// Makes `command` choose `run`, and returns the arguments for its options to fill in.
template <class Arguments>
Arguments& bind(CLI::App& command, action& chosen, status (*run)(const Arguments&)) {
  const auto arguments = std::make_shared<Arguments>();
  command.callback([&chosen, run, arguments] {
    // A subcommand is called before its parent, and takes precedence.
    if (!chosen) chosen = [run, arguments] { return run(*arguments); };
  });
  return *arguments;
}

void add_system_flags(CLI::App& command, target_flags& flags) {
  command
      .add_option("--config", flags.configs,
                  "A Vela .ini file; may be repeated (default: Arm's reference systems)")
      ->type_name("FILE")
      ->allow_extra_args(false)
      ->take_all();
  command.add_option("--system-config", flags.system, "A System_Config section")->type_name("NAME");
  command.add_option("--memory-mode", flags.memory_mode, "A Memory_Mode section")
      ->type_name("NAME");
}

void add_target_flags(CLI::App& command, target_flags& flags) {
  command
      .add_option("--accelerator-config", flags.accelerator,
                  "ethos-u55-32, -64, -128 or -256 (the default); ethos-u65-256 or -512; "
                  "ethos-u85-128, -256, -512, -1024 or -2048")
      ->type_name("NAME");
  add_system_flags(command, flags);
  command
      .add_option(
          "--board", flags.board,
          "A ready-made board, such as corstone_300, in place of the accelerator and system")
      ->type_name("NAME")
      ->excludes("--accelerator-config", "--config", "--system-config", "--memory-mode");
}

/// For a command that finds the accelerator in a compiled file.
void add_memory_flags(CLI::App& command, target_flags& flags) {
  add_target_flags(command, flags);
  command.get_option("--accelerator-config")->description("Optional; it must match the file's");
}

/// CLI11 would read a leading zero as octal.
std::string check_byte_count(std::string& digits) {
  digits.erase(0, digits.find_first_not_of('0'));
  const bool whole = !digits.empty() && digits.size() <= 15 &&
                     digits.find_first_not_of("0123456789") == std::string::npos;
  return whole ? "" : "must be a positive number of bytes, such as 262144";
}

void add_firmware_flags(CLI::App& command, compile_arguments& arguments) {
  command
      .add_option("--output-format", arguments.output_format,
                  "A .tflite file (the default), a NumPy archive, or source for Carina's runtime, "
                  "C or TFLite Micro")
      ->transform(
          CLI::IsMember({"tflite", "raw", "header", "c", "tflite-micro"}, CLI::ignore_case));
  command
      .add_option("--name", arguments.name,
                  "Of the model in generated source, and of the files (default: MODEL_model)")
      ->type_name("IDENTIFIER");
  command.add_flag("--npu-only", arguments.npu_only, "Fail if an operator would stay on the CPU");
  command
      .add_option("--effort", arguments.effort,
                  "1 (the default), or 0 for the quicker searches of constant evaluation")
      ->check(CLI::Range(0, 1));
}

/// CLI11 gives a flag that has no value the value "true".
void add_report_flag(CLI::App& command, compile_arguments& arguments) {
  command.add_flag("--report")
      ->description(
          "Write MODEL_report.html, or the FILE.html that follows, even if the model "
          "does not fit")
      ->each([&arguments](const std::string& value) {
        arguments.report = true;
        if (value == "true") return;
        if (!names_a_page(value)) throw CLI::ValidationError{"its file's name must end in .html"};
        arguments.report_path = value;
      });
}

compile_arguments& add_compile(CLI::App& command, action& chosen) {
  compile_arguments& arguments = bind(command, chosen, run_compile);
  command.add_option("model", arguments.model, "A quantised .tflite file to compile")
      ->type_name("FILE");
  add_target_flags(command, arguments.target);
  command
      .add_option("--optimise,--optimize", arguments.optimise,
                  "Fewest cycles (the default), or least SRAM")
      ->transform(CLI::IsMember({"Performance", "Size"}, CLI::ignore_case));
  command
      .add_option("--arena-cache-size", arguments.arena_cache_size,
                  "Give the fastest schedule within so much SRAM, or fail")
      ->type_name("BYTES")
      ->transform(CLI::Validator{check_byte_count, ""});
  command
      .add_option("--output-dir", arguments.output_dir,
                  "Where MODEL_vela.tflite goes (default: output)")
      ->type_name("DIR");
  add_report_flag(command, arguments);
  add_firmware_flags(command, arguments);
  return arguments;
}

void add_compiled_file(CLI::App& command, std::string& path) {
  command.add_option("compiled", path, "A .tflite or .npz file from Carina or Vela")
      ->type_name("FILE")
      ->required();
}

void add_verify(CLI::App& app, action& chosen) {
  CLI::App& command = *app.add_subcommand(
      "verify", "Simulate a compiled model, check it for hazards and compare it with the original");
  verify_arguments& arguments = bind(command, chosen, run_verify);
  command.add_option("original", arguments.original, "The .tflite file that was compiled")
      ->type_name("FILE")
      ->required();
  add_compiled_file(command, arguments.compiled);
  command.add_option("--seed", arguments.seed, "For the inputs (default: 1)");
  command
      .add_option("--inferences", arguments.inferences,
                  "How many to compare (default: 3 to 48, by the model's size)")
      ->check(CLI::Range(1, 1'000'000));
}

void add_inspect(CLI::App& app, action& chosen) {
  CLI::App& command =
      *app.add_subcommand("inspect", "Show a compiled model's target, sizes and commands");
  add_compiled_file(command, bind(command, chosen, run_inspect).compiled);
}

void add_profile(CLI::App& app, action& chosen) {
  CLI::App& command =
      *app.add_subcommand("profile", "Model a compiled model's NPU cycles, by layer and cause");
  profile_arguments& arguments = bind(command, chosen, run_profile);
  add_compiled_file(command, arguments.compiled);
  add_memory_flags(command, arguments.target);
  command.add_flag("--json", arguments.json, "Print JSON");
}

void add_report(CLI::App& app, action& chosen) {
  CLI::App& command = *app.add_subcommand(
      "report", "Draw a compiled model's memory and cycles as HTML, or compare two");
  report_arguments& arguments = bind(command, chosen, run_report);
  command
      .add_option("compiled", arguments.compiled,
                  "One or two .tflite or .npz files from Carina or Vela")
      ->type_name("FILE")
      ->required()
      ->expected(1, 2)
      ->multi_option_policy(CLI::MultiOptionPolicy::Throw);
  add_memory_flags(command, arguments.target);
  command
      .add_option("--model", arguments.model,
                  "The original, to add its curve of SRAM against cycles")
      ->type_name("FILE");
  command
      .add_option("-o,--output", arguments.output,
                  "Default: output/NAME_report.html, or NAME_comparison.html")
      ->type_name("FILE");
}

void add_sweep(CLI::App& app, action& chosen) {
  CLI::App& command = *app.add_subcommand("sweep", "Print the curve of SRAM against cycles");
  sweep_arguments& arguments = bind(command, chosen, run_sweep);
  command.add_option("model", arguments.model, "A quantised .tflite file")
      ->type_name("FILE")
      ->required();
  add_target_flags(command, arguments.target);
  command.add_flag("--json", arguments.json, "Print JSON");
}

constexpr std::pair<const char*, const char*> gpu_commands[] = {
    {"run", "Run a model on a GPU, or on the reference kernels"},
    {"devices", "List the GPUs, and the policies that each gets"},
    {"tune", "Search for faster GPU kernels for a model's layers"}};

/// The GPU commands are a program beside this one, so that compiling loads no shared libraries.
int hand_over_to_gpu_program(char** argv) {
  std::error_code error;
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe", error);
  const std::string sibling = ((error ? argv[0] : self).parent_path() / "carina-gpu").string();
  execvp(sibling.c_str(), argv);
  return exit_status(
      fail("cannot start ", sibling, ": ", std::strerror(errno),
           "; it is built where OpenCL-CLHPP, an OpenCL loader and libepoxy are found"));
}

int run(int argc, char** argv) {
  CLI::App app{"Compiles neural networks for Arm Ethos-U NPUs.", "carina"};
  app.set_version_flag("--version", CARINA_VERSION);
  app.option_defaults()->take_last();
  app.require_subcommand(0, 1);

  action chosen;
  compile_arguments& compiling = add_compile(app, chosen);
  if (needs_vela_flags(app, argc, argv)) add_vela_flags(app, compiling);
  add_verify(app, chosen);
  add_inspect(app, chosen);
  add_profile(app, chosen);
  add_report(app, chosen);
  add_sweep(app, chosen);
  for (const auto& [name, summary] : gpu_commands) {
    if (argc > 1 && argv[1] == std::string_view{name}) return hand_over_to_gpu_program(argv);
    app.add_subcommand(name, summary)->callback([&] {
      chosen = [] { return fail("a GPU command must be the first argument"); };
    });
  }

  try {
    app.parse(completed_words(app, argc, argv));
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    return report(std::string{error.what()} + "; see carina --help", usage_status);
  }
  if (app.get_subcommands().empty() && app.count("model") == 0 && !compiling.asked.any()) {
    return report("name a model to compile; see carina --help", usage_status);
  }
  return exit_status(chosen());
}

}  // namespace
}  // namespace carina::driver

int main(int argc, char** argv) {
  return carina::driver::run_program(carina::driver::run, argc, argv);
}
