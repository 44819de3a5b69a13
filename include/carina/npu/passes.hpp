#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <utility>

#include "carina/npu/compiled_model.hpp"
#include "carina/npu/emit/layers.hpp"
#include "carina/npu/emit/link.hpp"
#include "carina/npu/lower/lower.hpp"
#include "carina/npu/optimise/partition.hpp"
#include "carina/npu/properties.hpp"
#include "carina/npu/schedule/analyse.hpp"
#include "carina/npu/search/search.hpp"
#include "carina/pipeline/pipeline.hpp"
#include "carina/rewrite/properties.hpp"

// The passes from a rewritten graph to a compiled model, and their contracts.
namespace carina {

struct program_version {
  npu::program program{};  ///< `lowered`
  npu::dataflow flow{};    ///< `analysed`
};

/// All that passes work on. Each member means something once the property beside it holds.
struct compilation {
  carina::graph graph{};
  npu::target target{};
  compile_options options{};
  vector<program_version> versions{};  ///< `lowered`
  npu::constant_store constants{};     ///< `analysed`
  npu::candidate chosen{};             ///< `scheduled`
  compiled_model result{};             ///< `emitted`; its model has only the main graph.

  constexpr npu::problem problem(int version) {
    return {versions[version].program,
            versions[version].flow,
            target,
            constants,
            options.effort,
            options.convention,
            version};
  }

  /// Over every version of the program.
  constexpr npu::schedule_search search(int most_buffers) {
    return {problem(0), problem(versions.count() - 1), most_buffers};
  }
};

struct lower {
  using needs = properties<shapes_settled>;
  using provides = properties<lowered>;
  using invalidates = properties<partitioned, analysed, scheduled, emitted>;

  static constexpr status run(compilation& c) {
    c.versions.clear();
    const npu::program& p =
        c.versions.push_back({npu::lower(c.graph, c.target.accelerator)}).program;
    if (p.primitives.size() > npu::most_primitives) {
      return fail("the model needs more than the limit of ", npu::most_primitives,
                  " NPU operations");
    }
    if (c.graph.cpu_fallback || p.cpu_nodes.empty()) return {};
    const npu::cpu_node& first = p.cpu_nodes.front();
    status refusal = reference::failure_of(c.graph, c.graph.nodes[first.node], first.reason);
    refusal.why.append(". TOSA has no CPU fallback", first.remedy.empty() ? "" : "; ",
                       first.remedy);
    return refusal;
  }
};

struct partition {
  using needs = properties<lowered>;
  using provides = properties<partitioned>;
  using invalidates = properties<analysed, scheduled, emitted>;

  static constexpr status run(compilation& c) {
    npu::program& p = c.versions.front().program;
    npu::partition(c.graph, p);
    if (!c.options.convention.separates_io()) return {};
    if (!p.cpu_nodes.empty()) {
      return fail("separate input and output regions need every operator on the NPU, but ",
                  c.graph.nodes[p.cpu_nodes.front().node].name(),
                  " stays on the CPU: ", p.cpu_nodes.front().reason);
    }
    for (const npu::buffer& b : p.buffers) {
      if (b.variable)
        return fail("separate input and output regions have no place for the model's state");
    }
    return {};
  }
};

/// Makes the program frugal for the least SRAM. Under a limit either kind may be the faster, so
/// both go on. Later passes may add to a frugal program's constants, but not to the other's.
struct fork_frugal_version {
  using needs = properties<partitioned>;
  using provides = properties<>;
  using invalidates = properties<analysed, scheduled, emitted>;

  static constexpr status run(compilation& c) {
    const bool limited = c.options.sram_limit_bytes > 0;
    if (limited) c.versions.push_back(c.versions.front());
    c.versions.back().program.frugal = limited || c.options.optimise == goal::size;
    return {};
  }
};

struct analyse {
  using needs = properties<partitioned>;
  using provides = properties<analysed>;
  using invalidates = properties<scheduled, emitted>;

  static constexpr status run(compilation& c) {
    if (c.versions.size() > 1 &&
        c.versions[0].program.primitives == c.versions[1].program.primitives) {
      c.versions.pop_back();
    }
    for (program_version& version : c.versions)
      version.flow = npu::analyse(c.graph, version.program, c.options.convention.separates_io());
    c.constants = npu::constant_store{c.versions.back().program};
    return {};
  }
};

/// Chooses the schedule. Each operation stages its weights by `Buffering` or a simpler strategy.
template <buffering Buffering = double_buffered>
struct schedule {
  using needs = properties<analysed>;
  using provides = properties<scheduled>;
  using invalidates = properties<emitted>;

  static constexpr status run(compilation& c) {
    std::int64_t& limit = c.options.sram_limit_bytes;
    const std::int64_t capacity = c.options.sram_capacity_bytes;
    npu::schedule_search search = c.search(Buffering::info.buffers);
    c.chosen = search.choose(c.options.optimise, limit);
    if (limit == 0 && capacity > 0 && c.chosen.sram_bytes > capacity) {
      limit = capacity;
      c.chosen = search.choose(c.options.optimise, limit);
    }
    if (limit > 0 && c.chosen.sram_bytes > limit && !c.options.may_exceed_limit)
      return does_not_fit(c);
    if (c.chosen.schedule.arena_bytes > INT32_MAX) {
      return fail("the model needs an arena of ", c.chosen.schedule.arena_bytes,
                  " bytes, and a memory plan can describe at most ", INT32_MAX);
    }
    return {};
  }

 private:
  static constexpr status does_not_fit(const compilation& c) {
    status outcome = fail("the model needs ", c.chosen.sram_bytes, " bytes of SRAM but only ",
                          c.options.sram_limit_bytes, " are available; live at the peak:");
    const int shown = std::min(c.chosen.at_peak.count(), 8);
    for (int i = 0; i < shown; ++i) {
      const auto [size_bytes, index] = c.chosen.at_peak[i];
      outcome.why.append("\n  ", size_bytes, " bytes of ");
      if (index == none) {
        outcome.why.append("staged weights");
      } else {
        outcome.why.append('"', c.graph.tensors[index].name, "\" (", c.graph.tensors[index].shape,
                           ')');
      }
    }
    if (shown < c.chosen.at_peak.count())
      outcome.why.append("\n  and ", c.chosen.at_peak.count() - shown, " smaller");
    return outcome;
  }
};

struct emit {
  using needs = properties<scheduled>;
  using provides = properties<emitted>;
  using invalidates = properties<>;

  static constexpr status run(compilation& c) {
    const npu::problem problem = c.problem(c.chosen.version);
    const npu::schedule& plan = c.chosen.schedule;
    npu::constant_region constants{c.constants};
    const vector<byte_vector> streams = npu::emit_streams(problem, plan, constants);
    compiled_model& out =
        c.result = {.arena_bytes = plan.arena_bytes,
                    .cache_bytes = plan.cache_bytes,
                    .sram_lower_bound_bytes = c.chosen.lower_bound_bytes,
                    .cycles = c.chosen.cycles,
                    .npu_operators = c.graph.nodes.count() - problem.program.cpu_nodes.count()};
    for (const byte_vector& stream : streams) {
      if (stream.size() > npu::isa::max_stream_bytes) {
        return fail("the model needs a command stream of ", stream.size(),
                    " bytes, and the most is ", npu::isa::max_stream_bytes);
      }
      if (stream.empty()) continue;
      ++out.npu_runs;
      out.command_bytes += npu::isa::header_bytes_of(c.options.convention.payload) + stream.size();
      out.constant_bytes = constants.size_bytes();
    }
    for (const npu::cpu_node& stays : problem.program.cpu_nodes) {
      const node& n = c.graph.nodes[stays.node];
      const std::string_view output = n.outputs.empty() ? "" : c.graph.output_of(n).name;
      out.cpu_operators.push_back(
          {text::of(n.name()), text::of(output), stays.reason, stays.remedy});
    }
    npu::list_layers(c.graph, problem, plan, out);
    out.model.graphs.push_back(npu::link(c.graph, problem, plan, streams, constants.contents()));
    return {};
  }
};

}  // namespace carina
