#include "gpu/commands.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "carina/gpu/cache.hpp"
#include "carina/gpu/policy_header.hpp"
#include "carina/gpu/tuner.hpp"
#include "carina/graph/limits.hpp"
#include "carina/graph/operands.hpp"
#include "driver/io.hpp"
#include "driver/progress.hpp"
#include "gpu/engine.hpp"
#include "gpu/npy.hpp"

namespace carina::driver {
namespace {

using outputs = std::vector<engine::output_tensor>;

class stopwatch {
 public:
  /// Seconds since the last call.
  double lap() {
    const auto before = std::exchange(last_, std::chrono::steady_clock::now());
    return std::chrono::duration<double>{last_ - before}.count();
  }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

result<model_file> read_runnable_model(const std::string& path, bool for_gpu) {
  result<model_file> file = read_model(path);
  if (!file) return file;
  status usable = for_gpu ? engine::prepare(file->model.main()) : status{};
  if (usable) usable = check_runnable(file->model);
  if (!usable) return about(path, usable);
  return file;
}

result<std::vector<byte_vector>> read_inputs(const run_arguments& arguments, const graph& g) {
  const bool zeros = arguments.time && arguments.inputs.empty();
  if (!zeros && std::ssize(arguments.inputs) != g.inputs.size()) {
    return fail(arguments.model, ": it takes ", g.inputs.size(), " --input files, not ",
                arguments.inputs.size());
  }
  std::vector<byte_vector> inputs;
  for (int position = 0; position < g.inputs.count(); ++position) {
    const tensor& wanted = g.tensors[g.inputs[position]];
    if (zeros) {
      inputs.emplace_back(wanted.size_bytes());
      continue;
    }
    const std::string& path = arguments.inputs[position];
    const result<byte_vector> file = read_file(path, INT32_MAX);
    if (!file) return file.error();
    const result<bytes> elements = read_npy(*file, wanted);
    if (!elements) return about(path, elements.error());
    inputs.emplace_back(*elements);
  }
  return inputs;
}

result<outputs> infer(gpu::program& program, const std::vector<byte_vector>& inputs) {
  for (int position = 0; position < std::ssize(inputs); ++position) {
    if (status set = program.set_input(position, inputs[position]); !set) return set;
  }
  if (status queued = program.enqueue(); !queued) return queued;
  outputs results;
  for (const gpu::port& end : program.outputs()) {
    result<byte_vector> contents = program.output(static_cast<int>(results.size()));
    if (!contents) return contents.error();
    results.push_back({end.type, end.shape, *std::move(contents)});
  }
  return results;
}

result<outputs> run_on_gpu(const run_arguments& arguments, const graph& prepared,
                           const std::vector<byte_vector>& inputs, stopwatch& clock) {
  const double reading = clock.lap();
  const result<opened_device> opened = open_device(arguments.device);
  if (!opened) return opened.error();
  gpu::device& device = *opened->device;
  if (!arguments.no_cache) device.cache_folder = gpu::default_cache_folder();
  const double context = clock.lap();
  const result<gpu::plan> plan = engine::plan_graph(prepared, opened->options);
  if (!plan) return plan.error();
  const result<std::unique_ptr<gpu::program>> program = device.load(*plan);
  if (!program) return program.error();
  result<outputs> results = infer(**program, inputs);
  if (!results || !arguments.time) return results;

  const double start_up = reading + clock.lap();
  const result<double> seconds = gpu::time_runs(**program, 0.5);
  if (!seconds) return seconds.error();
  print_line("device     ", printable(device.info.name), ", with the policies of ",
             gpu::target_names[opened->options.device.target]);
  print_line("context    ", decimal(context, 3), " s");
  print_line("start-up   ", decimal(start_up, 3),
             " s to the first result; programs: ", device.builds.compiled, " compiled, ",
             device.builds.cached, " cached");
  print_line("inference  ", decimal(*seconds * 1e3, 4), " ms without transfers, in ",
             plan->launches.size(), " launches");
  return results;
}

result<outputs> run_on_cpu(const run_arguments& arguments, const model& m,
                           const std::vector<byte_vector>& inputs, stopwatch& clock) {
  if (arguments.device.precision != "f32") return fail("the reference computes only in f32");
  clock.lap();
  result<outputs> results = engine::run_reference(m, inputs);
  if (results && arguments.time) print_line("inference  ", decimal(clock.lap() * 1e3, 1), " ms");
  return results;
}

status write_outputs(const std::string& folder, const outputs& results) {
  std::vector<output_file> files;
  text listing;
  for (const engine::output_tensor& t : results) {
    const std::string name = "output_" + std::to_string(files.size()) + ".npy";
    const std::string path = (std::filesystem::path{folder} / name).string();
    result<byte_vector> file = write_npy(t.type, t.shape, t.contents);
    if (!file) return about(path, file.error());
    files.push_back({name, *std::move(file)});
    listing.append(printable(path), ": ", name_of(t.type), ' ', t.shape, '\n');
  }
  status written = write_files(folder, files);
  if (written) print(listing);
  return written;
}

/// A task for each distinct shape that the policies are asked about.
std::vector<gpu::tuning_task> tasks_of(const graph& prepared, const gpu::plan_options& options) {
  std::vector<gpu::tuning_task> tasks;
  for (const node& n : prepared.nodes) {
    if (!has_filter(n)) continue;
    gpu::tuning_task task;
    task.make_plan = [alone = engine::isolate(prepared, n)](const gpu::plan_options& chosen) {
      return engine::plan_graph(alone, chosen);
    };
    gpu::plan_options listening = options;
    listening.gemm = [&](gpu::number type, gpu::gemm_shape s) {
      return task.gemm = options.gemm(task.type = type, task.gemm_size = s);
    };
    listening.depthwise = [&](gpu::number type, const gpu::depthwise_shape& s) {
      task.is_depthwise = true;
      return task.depthwise = options.depthwise(task.type = type, task.depthwise_size = s);
    };
    const auto same = [&](const gpu::tuning_task& other) {
      return other.type == task.type && other.is_depthwise == task.is_depthwise &&
             other.gemm_size == task.gemm_size && other.depthwise_size == task.depthwise_size;
    };
    if (task.make_plan(listening) && std::ranges::none_of(tasks, same)) tasks.push_back(task);
  }
  return tasks;
}

status search(const opened_device& opened, std::vector<gpu::tuning_task>& tasks, double seconds) {
  progress shown{"Tuning"};
  return gpu::tune(*opened.device, opened.options, tasks, seconds, [&](double spent, int trials) {
    const auto improved = std::ranges::count_if(tasks, &gpu::tuning_task::improved);
    shown.update(text::of("Tuning: ", trials, " trials, ", improved, " of ", tasks.size(),
                          " shapes improved")
                     .view(),
                 spent / seconds);
  });
}

void print_tasks(const std::vector<gpu::tuning_task>& tasks) {
  for (const gpu::tuning_task& task : tasks) {
    const gpu::gemm_shape& s = task.gemm_size;
    const text name = task.is_depthwise ? text::of("depthwise ", task.depthwise_size.output)
                                        : text::of("GEMM ", s.m, 'x', s.n, 'x', s.k);
    if (task.policy_seconds == 0) {
      print_line(name, ": not reached in the time");
    } else {
      print_line(name, ": ", decimal(task.policy_seconds * 1e6, 1), " us by the policy, best ",
                 decimal(task.best_seconds * 1e6, 1), " us");
    }
  }
}

}  // namespace

result<opened_device> open_device(const device_flags& flags) {
  result<std::unique_ptr<gpu::device>> device = engine::open_device(
      flags.backend == "gles" ? gpu::api::gles : gpu::api::opencl, flags.device);
  if (!device) return device.error();
  gpu::capabilities can = (*device)->info.capabilities;
  for (int row = 0; row < gpu::target_names.size(); ++row) {
    if (gpu::target_names[row] == flags.target) can.target = row;
  }
  return opened_device{
      *std::move(device),
      gpu::options_for(can, flags.precision == "f16" ? gpu::precision::f16 : gpu::precision::f32)};
}

status run_model(const run_arguments& arguments) {
  stopwatch clock;
  const bool on_cpu = arguments.device.backend == "reference";
  const result<model_file> file = read_runnable_model(arguments.model, !on_cpu);
  if (!file) return file.error();
  const graph& g = file->model.main();
  const result<std::vector<byte_vector>> inputs = read_inputs(arguments, g);
  if (!inputs) return inputs.error();
  const result<outputs> results = on_cpu ? run_on_cpu(arguments, file->model, *inputs, clock)
                                         : run_on_gpu(arguments, g, *inputs, clock);
  if (!results) return about(arguments.model, results.error());
  return arguments.inputs.empty() && arguments.time ? status{}
                                                    : write_outputs(arguments.output_dir, *results);
}

status list_devices() {
  int listed = 0;
  for (const gpu::api through : {gpu::api::opencl, gpu::api::gles}) {
    for (int index = 0, count = engine::count_devices(through); index < count; ++index, ++listed) {
      const text flags = text::of("--backend ", through == gpu::api::gles ? "gles" : "opencl",
                                  " --device ", index, ": ");
      const result<std::unique_ptr<gpu::device>> opened = engine::open_device(through, index);
      if (!opened) {
        print_line(flags, opened.error().why);
        continue;
      }
      const gpu::device_info& info = (*opened)->info;
      const gpu::capabilities& can = info.capabilities;
      print_line(flags, printable(info.name), "\n  driver    ", printable(info.driver),
                 "\n  policies  ", gpu::target_names[can.target],
                 can.half_arithmetic ? ", f16 arithmetic" : "",
                 can.dot != gpu::dot8::absent ? ", dot8" : "");
    }
  }
  return listed > 0 ? status{} : fail("no OpenCL or GLES device was found; is a driver installed?");
}

status run_tune(const tune_arguments& arguments) {
  const result<model_file> file = read_runnable_model(arguments.model, true);
  if (!file) return file.error();
  const graph& g = file->model.main();
  const result<opened_device> opened = open_device(arguments.device);
  if (!opened) return opened.error();

  std::vector<gpu::tuning_task> tasks = tasks_of(g, opened->options);
  if (tasks.empty()) return fail(arguments.model, ": it has no layers with weights to tune");
  const status searched = search(*opened, tasks, arguments.seconds);
  if (!searched) return about(arguments.model, searched);
  print_tasks(tasks);
  if (arguments.header.empty()) return {};
  return write_file(arguments.header, gpu::policy_header(opened->options.device, tasks).view());
}

}  // namespace carina::driver
