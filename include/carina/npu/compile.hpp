#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "carina/formats/model_reader.hpp"
#include "carina/graph/validation.hpp"
#include "carina/npu/optimise/accumulate_rows.hpp"
#include "carina/npu/optimise/elide_copies.hpp"
#include "carina/npu/optimise/form_chains.hpp"
#include "carina/npu/optimise/fuse_output_stages.hpp"
#include "carina/npu/optimise/recompute.hpp"
#include "carina/npu/optimise/regroup.hpp"
#include "carina/npu/optimise/reorder.hpp"
#include "carina/npu/optimise/simplify_tables.hpp"
#include "carina/npu/optimise/stream_columns.hpp"
#include "carina/npu/passes.hpp"
#include "carina/rewrite/standard_rewrites.hpp"

namespace carina {

/// Everything up to the choice of a schedule.
inline constexpr auto standard_front_end =
    standard_rewrites | lower{} | partition{} | npu::fuse_output_stages{} | fork_frugal_version{} |
    npu::elide_copies{} | npu::reorder{} | npu::simplify_tables{} | npu::form_chains{} |
    npu::regroup{} | npu::recompute{} | npu::stream_columns{} | npu::accumulate_rows{} | analyse{};

inline constexpr auto standard_pipeline = standard_front_end | schedule<double_buffered>{} | emit{};

namespace detail {

constexpr status check_compilable(const model& source, const npu::target& target) {
  if (status sound = validate(source); !sound) return sound;
  for (const graph& g : source.graphs) {
    if (g.contains<op::ethos_u>()) {
      return fail("the model is already compiled for an Ethos-U; give the original model");
    }
  }
  const int arena_area = target.memory_of(npu::region::arena).area;
  if (!can_hold(arena_area, purpose_of<purpose::feature_map>)) {
    return fail("the arena cannot be in ", memory_area_table[arena_area].name);
  }
  return {};
}

}  // namespace detail

/// Compiles the main graph of a model. The result borrows from whatever the model borrows from.
template <class Pipeline = std::remove_const_t<decltype(standard_pipeline)>>
constexpr result<compiled_model> compile(model source, const npu::target& target,
                                         const compile_options& options = {},
                                         Pipeline passes = {}) {
  static_cast<void>(need<Pipeline, emitted, Pipeline::template provides<emitted>>{});
  if (status sound = detail::check_compilable(source, target); !sound) return sound;
  if (const int unit = options.convention.tensor_alignment; unit < 16 || (unit & (unit - 1)) != 0) {
    return fail("a tensor alignment of ", unit, " is not a power of two from 16 up");
  }
  compilation state{std::move(source.main()), target, options};
  if (status outcome = passes.run(state); !outcome) return outcome;
  source.main() = std::move(state.result.model.main());
  state.result.model = std::move(source);
  return std::move(state.result);
}

/// Compiles a .tflite or .tosa file, which must outlive the result.
constexpr result<compiled_model> compile(bytes file, const npu::target& target,
                                         const compile_options& options = {}) {
  result<model> source = read_model(file);
  if (!source) return source.error();
  return compile(*std::move(source), target, options);
}

/// The curve of SRAM against cycles, least SRAM first. Compiling with a point's SRAM as the limit
/// gives that point or, rarely, a faster one.
constexpr result<vector<sweep_point>> sweep(model source, const npu::target& target,
                                            int effort = 1) {
  if (status sound = detail::check_compilable(source, target); !sound) return sound;
  compilation state{
      std::move(source.main()), target, {.sram_limit_bytes = INT64_MAX, .effort = effort}};
  if (status outcome = standard_front_end.run(state); !outcome) return outcome;
  vector<sweep_point> points;
  for (const npu::trade_off::point& p : state.search(double_buffered::info.buffers).survey())
    points.push_back({p.sram_bytes, p.cycles, p.flash_bytes});
  sort_stably(points, [](const sweep_point& p) { return std::pair{p.sram_bytes, p.cycles}; });
  std::int64_t fewest = INT64_MAX;
  points.erase_if([&fewest](const sweep_point& p) {
    return p.cycles >= std::exchange(fewest, std::min(fewest, p.cycles));
  });
  return points;
}

}  // namespace carina
