#pragma once

#include <CLI/App.hpp>
#include <algorithm>
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include "driver/commands.hpp"
#include "driver/spelling.hpp"

/// The flags that existing build scripts pass to Vela, beyond those that choose the hardware.
/// This is a part of main.cpp, which alone pays for compiling the parser.
namespace carina::driver {

/// CLI11 would read a leading zero as octal.
inline std::string check_alignment(std::string& digits) {
  digits.erase(0, digits.find_first_not_of('0'));
  for (int unit = 16; unit <= 65536; unit *= 2) {
    if (digits == std::to_string(unit)) return "";
  }
  return "must be a power of two from 16 to 65536";
}

inline void add_output_flags(CLI::App& command, compile_arguments& arguments) {
  command
      .add_option("--ignore-ops", arguments.ignored_operators,
                  "Keep these TFLite operators on the CPU; may be repeated")
      ->type_name("A,B")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->take_all();
  command
      .add_option("--cpu-tensor-alignment", arguments.tensor_alignment,
                  "Of tensors in the arena (default: 16)")
      ->type_name("BYTES")
      ->transform(CLI::Validator{check_alignment, ""});
  command.add_option("--cop-format", arguments.cop_format, "Of the driver's payload")
      ->transform(CLI::IsMember({"COP1", "COP2"}, CLI::ignore_case));
  command.add_flag("--separate-io-regions", arguments.separate_io,
                   "Put inputs in region 3 and outputs in region 4; needs COP2");
  command.add_flag("--enable-debug-db", arguments.debug_database,
                   "Write MODEL_debug.xml, which maps commands to operators");
  command.add_flag("--json", arguments.json, "Print JSON, and nothing else");
}

inline void add_verbose_flags(CLI::App& command, verbosity& wanted) {
  static constexpr struct {
    topic shown;
    const char* names;
    const char* description;
  } flags[] = {{topic::all, "--verbose-all", "All of the below"},
               {topic::configuration, "--verbose-config", "The system and memory mode in effect"},
               {topic::graph, "--verbose-graph", "The model's operators and their operands"},
               {topic::quantisation, "--verbose-quantization", "Scales and zero points"},
               {topic::placement, "--show-cpu-operations,--verbose-operators,--verbose-packing",
                "Where each layer runs"},
               {topic::tensors,
                "--verbose-allocation,--verbose-tensor-purpose,--verbose-tensor-format,"
                "--show-subgraph-io-summary",
                "The compiled model's tensors, with their offsets"},
               {topic::weights, "--verbose-weights", "The weights' size before and after coding"},
               {topic::schedule, "--verbose-schedule,--verbose-high-level-command-stream",
                "SRAM and cycles by layer"},
               {topic::performance, "--verbose-performance", "The same, and MODEL_per-layer.csv"},
               {topic::cycles, "--verbose-cycle-estimate", "Cycles by unit and memory"},
               {topic::commands, "--verbose-register-command-stream", "A disassembly"},
               {topic::timing, "--timing,--verbose-progress", "How long compiling took"}};
  for (const auto& flag : flags) {
    command
        .add_flag_callback(
            flag.names, [&wanted, &flag] { wanted.add(flag.shown); }, flag.description)
        ->group("Reports");
  }
}

inline void add_query_flags(CLI::App& command, query& asked) {
  const char* const group = "Without a model";
  command.add_option("--list-configs", asked.configs_of, "List the sections of an .ini file")
      ->type_name("FILE")
      ->group(group);
  command.add_flag("--list-config-files", asked.config_files, "List the built-in .ini files")
      ->group(group);
  command.add_flag("--supported-ops-report", asked.operators, "Write SUPPORTED_OPS.md")
      ->group(group);
  command.add_flag("--api-version", asked.api_version)->group("");
}

/// These steer parts of Vela that Carina does not have. Those
/// that would have changed what Vela writes give a warning.
inline void add_obsolete_flags(CLI::App& command, std::vector<std::string>& warnings) {
  const char* const group = "Accepted for old scripts, without effect";
  const auto warn = [&warnings](const std::string& name, const std::string& because) {
    warnings.push_back(name + " has no effect: " + because);
  };
  const auto add_number = [&](const char* name) {
    return command.add_option(name)->check(CLI::Number)->group(group);
  };
  command.add_flag("--debug-force-regor,--debug-force-legacy-core")->group(group);
  add_number("--recursion-limit");
  add_number("--hillclimb-max-iterations");
  command.add_option("--tensor-allocator")
      ->check(CLI::IsMember({"HillClimb", "LinearAlloc", "Greedy"}, CLI::ignore_case))
      ->each([warn](const std::string& name) {
        if (!equal_ignoring_case(name, "HillClimb"))
          warn("--tensor-allocator", "there is only one");
      })
      ->group(group);
  add_number("--max-block-dependency")
      ->check(CLI::IsMember({"0", "1", "2", "3"}))
      ->each([warn](const std::string& most) {
        if (most != "3") warn("--max-block-dependency", "operations overlap as far as is safe");
      });
  add_number("--experimental-softmax-int16-neg-exp-range")->check([](const std::string& range) {
    return std::strtod(range.c_str(), nullptr) == 10 ? "" : "must be 10, as in TFLite's kernel";
  });
  constexpr const char* always_on = "the scheduler's methods cannot be turned off";
  constexpr std::pair<const char*, const char*> switches[] = {
      {"--disable-chaining", always_on},
      {"--disable-fwd", always_on},
      {"--disable-cascading", always_on},
      {"--disable-buffering", always_on},
      {"--disable-ifm-reuse", "a layer's output may still overwrite its input"},
      {"--force-symmetric-int-weights", "weights keep their zero points"}};
  for (const auto& each : switches) {
    command.add_flag_callback(each.first, [warn, each] { warn(each.first, each.second); })
        ->group(group);
  }
}

inline void add_vela_flags(CLI::App& command, compile_arguments& arguments) {
  add_output_flags(command, arguments);
  add_verbose_flags(command, arguments.verbose);
  add_query_flags(command, arguments.asked);
  add_obsolete_flags(command, arguments.warnings);
}

/// False if `command` already knows every flag given. Adding the above takes a few per cent of the
/// time that a small model does, which the usual command line need not pay.
inline bool needs_vela_flags(const CLI::App& command, int argc, char** argv) {
  return std::any_of(argv + std::min(argc, 1), argv + argc, [&](const std::string& word) {
    if (!word.starts_with('-')) return false;
    const CLI::Option* const known = command.get_option_no_throw(word.substr(0, word.find('=')));
    return known == nullptr || known == command.get_help_ptr();
  });
}

/// Spells out a flag that is cut short, as Python's parser allows. An unknown one is an error.
inline void complete_flag(const CLI::App& command, std::string& word) {
  const std::size_t length = std::min(word.find('='), word.size());
  const std::string typed = word.substr(0, length);
  // CLI11 would take the next word instead, as when a script's variable is unset.
  if (length + 1 == word.size()) throw CLI::ValidationError{typed, "the value is empty"};
  if (command.get_option_no_throw(typed) != nullptr) return;
  std::vector<std::string> names;
  std::vector<std::string> matches;
  for (const CLI::Option* option : command.get_options()) {
    const std::size_t before = matches.size();
    for (const std::string& name : option->get_lnames()) {
      names.push_back("--" + name);
      if (names.back().starts_with(typed) && matches.size() == before)
        matches.push_back(names.back());
    }
  }
  if (matches.empty()) {
    const std::string advice = suggestion(typed, names);
    throw CLI::ValidationError{
        typed, advice.ends_with('?') ? "unknown flag (" + advice + ")" : "unknown flag"};
  }
  if (matches.size() > 1)
    throw CLI::ValidationError{typed, "ambiguous; " + suggestion("", matches)};
  word.replace(0, length, matches.front());
}

inline bool names_a_page(const std::string& word) { return word.ends_with(".html"); }

/// `--report` takes the next word only if that cannot be the model.
inline void join_report_to_its_file(std::vector<std::string>& words) {
  const auto flag = std::ranges::adjacent_find(words, [](const auto& word, const auto& next) {
    return word == "--report" && names_a_page(next);
  });
  if (flag == words.end()) return;
  *flag += '=' + flag[1];
  words.erase(flag + 1);
}

/// The words of a command line, last first, as CLI11 takes them.
inline std::vector<std::string> completed_words(const CLI::App& app, int argc, char** argv) {
  std::vector<std::string> words{argv + std::min(argc, 1), argv + argc};
  // Compiling needs no subcommand, but people guess that it has one.
  if (words.size() > 1 && words.front() == "compile") words.erase(words.begin());
  const CLI::App* command = &app;
  for (const CLI::App* each : app.get_subcommands(nullptr)) {
    if (!words.empty() && each->check_name(words.front())) command = each;
  }
  for (std::string& word : words) {
    if (word == "--") break;
    if (word.starts_with("--")) complete_flag(*command, word);
  }
  join_report_to_its_file(words);
  std::ranges::reverse(words);
  return words;
}

}  // namespace carina::driver
