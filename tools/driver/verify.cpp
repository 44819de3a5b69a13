#include "engine/verify.hpp"

#include <algorithm>

#include "driver/commands.hpp"
#include "driver/io.hpp"
#include "driver/progress.hpp"
#include "driver/raw_format.hpp"

namespace carina::driver {
namespace {

/// A compiler may leave every operator on the CPU, but it still plans the memory.
bool is_compiled(const graph& g) {
  return std::ranges::any_of(g.nodes, [](const node& n) { return n.is<op::ethos_u>(); }) ||
         std::ranges::any_of(g.tensors, [](const tensor& t) { return t.arena_offset != none; });
}

result<npu::sim::verification> simulate(const model& original, const model& compiled,
                                        const verify_arguments& arguments) {
  progress shown{"Verifying"};
  const auto show = [&shown](int done, int total) {
    shown.update(text::of("Verifying inference ", done + 1, " of ", total).view(),
                 1.0 * done / total);
  };
  return engine::verify(
      original, compiled,
      {.seed = arguments.seed, .inferences = arguments.inferences, .progress = show});
}

void print_details(const npu::sim::verification& seen) {
  for (const std::string& name : seen.stand_ins) {
    print_line("Not run: ", printable(name), " has no reference kernel; its inputs were compared.");
  }
  for (const npu::sim::finding& f : seen.findings) print_line(printable(text::of(f).view()));
  for (const std::string& difference : seen.differences) print_line(printable(difference));
}

}  // namespace

status run_verify(const verify_arguments& arguments) {
  const result<model_file> original = read_model(arguments.original);
  if (!original) return original.error();
  const result<model_file> compiled =
      read_compiled_model(arguments.compiled, &original->model.main());
  if (!compiled) return compiled.error();
  if (!is_compiled(compiled->model.main())) {
    return fail(arguments.compiled, ": not a compiled model; the original comes first");
  }
  const auto seen = simulate(original->model, compiled->model, arguments);
  if (!seen) {
    return fail("cannot compare ", arguments.compiled, " with ", arguments.original, ": ",
                seen.error().why);
  }
  print_details(*seen);
  if (!seen->differences.empty()) {
    return fail(arguments.compiled, ": differs from ", arguments.original, " in ",
                seen->differences.front());
  }
  if (!seen->findings.empty()) return fail(arguments.compiled, ": ", seen->findings.front());
  print_line("Verified in simulation: ", seen->inferences, " inferences agree bit for bit (",
             seen->compared_bytes, " output bytes), with no hazards.");
  return {};
}

}  // namespace carina::driver
