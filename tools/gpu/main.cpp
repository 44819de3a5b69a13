#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "driver/io.hpp"
#include "gpu/commands.hpp"

namespace carina::driver {
namespace {

void add_model_and_device(CLI::App& command, std::string& model, device_flags& flags,
                          const std::vector<std::string>& backends) {
  command.add_option("model", model, "A .tflite file")->type_name("FILE")->required();
  command.add_option("--backend", flags.backend, "(default: opencl)")
      ->check(CLI::IsMember(backends));
  command.add_option("--device", flags.device, "As `carina devices` numbers them (default: 0)");
  command.add_option("--precision", flags.precision, "Of float tensors and weights (default: f32)")
      ->check(CLI::IsMember(std::vector<std::string>{"f32", "f16"}));
  command.add_option("--policies", flags.target, "Another GPU's, instead of the device's own")
      ->check(CLI::IsMember(
          std::vector<std::string>{gpu::target_names.begin(), gpu::target_names.end()}));
}

int run(int argc, char** argv) {
  CLI::App app{"Runs neural networks on GPUs.", "carina"};
  app.option_defaults()->take_last();
  app.require_subcommand(1);

  run_arguments running;
  CLI::App& run = *app.add_subcommand("run", "Run a model on a GPU, or on the reference kernels");
  add_model_and_device(run, running.model, running.device, {"opencl", "gles", "reference"});
  run.add_option("--input", running.inputs, "A .npy file; give one for each input, in order")
      ->type_name("FILE")
      ->allow_extra_args(false)
      ->take_all();
  run.add_option("--output-dir", running.output_dir, "For output_0.npy and so on (default: output)")
      ->type_name("DIR");
  run.add_flag("--time", running.time, "Time start-up and inference; inputs default to zeros");
  run.add_flag("--no-cache", running.no_cache, "Neither read nor write compiled kernels");

  tune_arguments tuning;
  CLI::App& tune = *app.add_subcommand("tune", "Search for faster kernels for a model's layers");
  add_model_and_device(tune, tuning.model, tuning.device, {"opencl", "gles"});
  tune.add_option("--seconds,--time-limit", tuning.seconds, "The time limit (default: 60)")
      ->check(CLI::Range(0.1, 86400.0));
  tune.add_option("--header", tuning.header, "Write the result as policies")->type_name("FILE");

  app.add_subcommand("devices", "List the GPUs, and the policies that each gets");

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    return report(std::string{error.what()} + "; see carina --help", usage_status);
  }
  if (run.parsed()) return exit_status(run_model(running));
  return exit_status(tune.parsed() ? run_tune(tuning) : list_devices());
}

}  // namespace
}  // namespace carina::driver

int main(int argc, char** argv) {
  return carina::driver::run_program(carina::driver::run, argc, argv);
}
