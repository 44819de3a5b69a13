#include <algorithm>
#include <chrono>
#include <cstdio>
#include <filesystem>

#include "driver/commands.hpp"
#include "driver/debug_database.hpp"
#include "driver/io.hpp"
#include "driver/listings.hpp"
#include "driver/products.hpp"
#include "driver/progress.hpp"
#include "driver/reference_systems.hpp"
#include "driver/report/page.hpp"
#include "driver/reports.hpp"
#include "driver/source_model.hpp"
#include "engine/compiler.hpp"

namespace carina::driver {
namespace {

/// The flag asks for the fastest schedule that fits. A file's limit only describes the board, so it
/// leaves the goal alone.
settings settings_of(const compile_arguments& arguments, const chosen_target& chosen) {
  const bool flag = arguments.arena_cache_size > 0;
  return {.optimise = arguments.optimise == "Size" && !flag ? goal::size : goal::performance,
          .sram_bytes = flag ? arguments.arena_cache_size : chosen.sram_limit_bytes,
          .allow_cpu_operators = !arguments.npu_only && arguments.output_format != "c" &&
                                 arguments.output_format != "raw",
          .effort = arguments.effort};
}

text describe(const settings& options) {
  text goal_name = text::of(options.optimise == goal::size ? "Size" : "Performance");
  if (options.sram_bytes > 0) goal_name.append(" within ", options.sram_bytes, " B");
  return goal_name;
}

/// Vendors' scripts match the "Total ... used" and "CPU operators" lines.
void print_memory(const figures& all) {
  const int constants = all.job.chosen.target.memory_of(npu::region::constants).area;
  for (int area = 0; area < std::ssize(reported_areas); ++area) {
    text parts;
    for (const memory_use& use : all.memory) {
      if (use.area == area)
        parts.append(parts.empty() ? "" : ", ", use.what, ' ', use.size_bytes, " B");
    }
    if (parts.empty()) continue;
    print_line("Total ", reported_areas[area].title, " used  ", kib(all.bytes_in(area)), "  (",
               parts, ')');
  }
  if (constants == area_of<area::sram>) {
    print_line("This memory mode expects the constants and commands in SRAM too");
  }
}

void print_allocation_gap(const compiled_model& compiled, const npu::target& target) {
  const std::int64_t allocated = target.has_cache() ? compiled.cache_bytes : compiled.arena_bytes;
  if (const std::int64_t bound = compiled.sram_lower_bound_bytes; allocated > bound) {
    print_line("SRAM lost to allocation  ", allocated - bound, " B  (at most ", bound,
               " B is live at once)");
  }
}

void print_cycles(std::int64_t cycles, double clock_hz) {
  text line = text::of("NPU cycles, modelled  ", cycles);
  if (clock_hz > 1) {
    line.append("  (", decimal(1e3 * static_cast<double>(cycles) / clock_hz, 3), " ms at ",
                decimal(clock_hz / 1e6, 0), " MHz)");
  }
  print_line(line);
}

void print_operators(const compiled_model& compiled) {
  const int on_cpu = compiled.cpu_operators.count();
  const auto share = [&](int count) {
    return decimal(100.0 * count / std::max(on_cpu + compiled.npu_operators, 1), 1);
  };
  print_line("NPU operators = ", compiled.npu_operators, " (", share(compiled.npu_operators),
             "%) in ", compiled.npu_runs, compiled.npu_runs == 1 ? " run" : " runs");
  print_line("CPU operators = ", on_cpu, " (", share(on_cpu), "%)");
  const auto shown = [](const auto& words) { return printable(text::of(words).view()); };
  for (const auto& [name, output, reason, remedy] : compiled.cpu_operators) {
    print_line("  ", shown(name), " '", shown(output), "': ", shown(reason));
    if (!remedy.empty()) print_line("    remedy: ", shown(remedy));
  }
}

void print_summary(const figures& all) {
  const npu::target& target = all.job.chosen.target;
  print_memory(all);
  print_allocation_gap(all.compiled, target);
  print_cycles(all.compiled.cycles, target.clock_hz);
  print_operators(all.compiled);
}

status answer(const query& asked) {
  if (asked.api_version) print_line("Carina has no Python API but ethosu.vela.vela.main(argv)");
  if (asked.config_files) print_line("Available config files:\n", reference_config);
  if (!asked.configs_of.empty()) {
    const auto names = sections_in(asked.configs_of);
    if (!names) return names.error();
    print_line("Configurations defined in ", printable(asked.configs_of), ':');
    for (const std::string& name : *names) print_line("   ", printable(name));
  }
  if (!asked.operators) return {};
  status written = write_file("SUPPORTED_OPS.md", engine::operator_documentation().view());
  if (written) print_line("Wrote SUPPORTED_OPS.md");
  return written;
}

/// A request, with what has been read for it.
struct compile_job {
  const compile_arguments& arguments;
  job_facts facts;
  board_info hardware;
  settings wanted;
  model source;  ///< Kept only for the reports that need it.

  /// As `write_files` takes it.
  std::string report_name() const {
    if (arguments.report_path.empty()) return facts.network + "_report.html";
    std::error_code ignored;
    return std::filesystem::absolute(arguments.report_path, ignored).string();
  }

  std::string path_of(const output_file& file) const {
    return (std::filesystem::path{arguments.output_dir} / file.name).string();
  }
};

result<output_file> html_report(const compile_job& job, const compiled_model& compiled,
                                std::int64_t file_bytes, std::string_view failure = {}) {
  const progress shown{"Sweeping SRAM against cycles for the report"};
  figures all{job.facts, compiled};
  if (status measured = measure(all); !measured) return measured;
  result<account> build = account_of(all);
  if (!build) return build.error();
  build->file_bytes = file_bytes;
  result<model> part = part_to_compile(job.source, job.arguments);
  if (!part) return part.error();
  result<vector<sweep_point>> curve = engine::sweep(*std::move(part), job.hardware.target);
  if (!curve) return curve.error();
  report_contents contents{
      .curve = *std::move(curve),
      .goal = std::string{describe(job.wanted).view()},
      .sram_limit_bytes = firmware::tighter(job.wanted.sram_bytes, job.hardware.sram_bytes),
      .failure = std::string{failure.substr(0, failure.find("; live at the peak"))}};
  contents.builds.push_back(*std::move(build));
  return output_file{job.report_name(), page_of(contents)};
}

/// A model that was refused for what it needs gets a report of the nearest miss.
status with_report(const compile_job& job, status refusal) {
  result<model> part = part_to_compile(job.source, job.arguments);
  if (!part) return refusal;
  const result<compiled_model> nearest =
      with_progress("Compiling without limits for the report", [&] {
        return compile_regardless(*std::move(part), job.hardware, job.wanted, job.arguments);
      });
  if (!nearest) return refusal;
  const result<output_file> page = html_report(job, *nearest, 0, refusal.why.view());
  const status written = page ? write_file(job.path_of(*page), page->contents) : page.error();
  if (!written) return fail(refusal.why, "\n  and there is no report: ", written.why);
  return fail(refusal.why, "\n  see ", job.path_of(*page));
}

/// Adds those that the command line asks for.
status add_reports(const compile_job& job, const figures& all, std::vector<output_file>& files) {
  const compile_arguments& arguments = job.arguments;
  const bool is_model_file =
      arguments.output_format == "tflite" || arguments.output_format == "raw";
  if (is_model_file) files.push_back(summary_csv(all));
  if (arguments.verbose.has(topic::performance)) files.push_back(per_layer_csv(all));
  if (arguments.debug_database) files.push_back(debug_database(all, job.source.main()));
  if (!arguments.report) return {};
  result<output_file> page =
      html_report(job, all.compiled, is_model_file ? files.front().contents.size() : 0);
  if (!page) return about(arguments.model, page.error());
  files.push_back(*std::move(page));
  return {};
}

/// Writes the compiled model together with its reports, and says so.
status deliver(const compile_job& job, const figures& all, std::vector<output_file> files) {
  const compile_arguments& arguments = job.arguments;
  const std::size_t products = files.size();
  if (status added = add_reports(job, all, files); !added) return added;
  if (status written = write_files(arguments.output_dir, files); !written) return written;

  std::vector<std::string> paths;
  paths.reserve(files.size());
  for (const output_file& file : files) paths.push_back(job.path_of(file));
  if (arguments.json) {
    print_json(all, paths);
    return {};
  }
  const chosen_target& chosen = all.job.chosen;
  for (std::size_t i = 0; i < products; ++i) {
    print_line("Wrote ", printable(paths[i]), " (", kib(files[i].contents.size()), ") for ",
               chosen.target.accelerator.name, ", ", printable(chosen.system), ", ",
               printable(chosen.memory_mode), ", ", describe(job.wanted));
  }
  if (arguments.report) print_line("Wrote ", printable(paths.back()));
  print_summary(all);
  return {};
}

}  // namespace

status run_compile(const compile_arguments& arguments) {
  if (arguments.asked.any()) return answer(arguments.asked);
  const auto start = std::chrono::steady_clock::now();
  for (const std::string& warning : arguments.warnings) {
    std::fprintf(stderr, "carina: warning: %s\n", warning.c_str());
  }
  const result<chosen_target> chosen = choose_target(arguments.target);
  if (!chosen) return chosen.error();
  result<model_file> input = read_source_model(arguments.model);
  if (!input) return input.error();
  graph& source = input->model.main();
  if (status marked = keep_on_cpu(source, arguments.ignored_operators); !marked) return marked;

  const settings wanted = settings_of(arguments, *chosen);
  const compile_job job{arguments,
                        {std::filesystem::path{arguments.model}.stem().string(), *chosen,
                         wanted.sram_bytes, source.nodes.count(), filter_bytes_of(source)},
                        {chosen->system, chosen->target, chosen->sram_bytes, chosen->flash_bytes},
                        wanted,
                        arguments.report || arguments.debug_database ? input->model : model{}};
  const verbosity shown = arguments.json ? verbosity{} : arguments.verbose;
  list_before_compiling(shown, job.facts, source);

  result<products> made = with_progress("Compiling", [&] {
    return make_products(std::move(input->model), job.hardware, wanted, arguments);
  });
  if (!made)
    return about(arguments.model, arguments.report ? with_report(job, made.error()) : made.error());
  figures all{job.facts, made->compiled};
  if (const status measured = measure(all); !measured) return about(arguments.model, measured);
  status outcome = list_after_compiling(shown, all);
  if (outcome) outcome = deliver(job, all, std::move(made->files));
  if (outcome && shown.has(topic::timing)) {
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    print_line("Compiling took ", decimal(taken.count(), 3), " s");
  }
  return outcome;
}

}  // namespace carina::driver
