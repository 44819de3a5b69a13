#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/core/status.hpp"
#include "carina/core/text.hpp"
#include "carina/core/vector.hpp"
#include "carina/graph/graph.hpp"
#include "carina/npu/isa/disassemble.hpp"
#include "carina/npu/isa/operands.hpp"
#include "carina/npu/timing/profile.hpp"

namespace carina::npu {

/// The kernel operations that are stripes or depth slices of one piece of work.
struct layer_profile {
  int node = none;     ///< Its `ethos-u` operator.
  isa::position at{};  ///< Of its first operation.
  text title{};
  extent output{};  ///< With the stripes stacked.
  int operations = 0;
  cycle_account cycles{};
  bus_bytes bus{};
};

/// A kernel operation or a chain.
struct operation_profile : kernel_profile {
  int layer = 0;
};

/// All the NPU runs of a compiled model. Operators on the CPU, and the driver, are not timed.
struct model_profile {
  std::int64_t cycles = 0;
  cycle_account causes{};
  bus_bytes bus{};
  int runs = 0;
  int cpu_operators = 0;
  vector<layer_profile> layers{};
  vector<operation_profile> operations{};  ///< Of each run, in turn.
};

namespace detail {

/// Recovers layers from a stream, which does not name them.
class layer_finder {
 public:
  constexpr layer_finder(int node, vector<layer_profile>& layers) : node_{node}, layers_{layers} {}

  /// For a chain, `k` is its first member with its last one's output. Returns its layer.
  constexpr int add(const isa::kernel& k, const text& title, const kernel_profile& timed) {
    int layer = layers_.count();
    if (continues_depth(k)) {
      layer = slices_.back().layer;
      layers_[layer].output.c += k.ofm.shape.c;
      slices_.push_back({k, layer, false});
    } else if (const slice* const repeated = find_stripe(k)) {
      layer = repeated->layer;
      if (repeated->first_of_layer) layers_[layer].output.h += k.ofm.shape.h;
    } else {
      layers_.push_back({node_, timed.at, title, k.ofm.shape});
      slices_.push_back({k, layer, true});
    }
    ++layers_[layer].operations;
    layers_[layer].cycles += timed.cycles;
    layers_[layer].bus += timed.bus;
    return layer;
  }

 private:
  /// Stripes of several layers take turns, so a stripe's forerunner may be some way back.
  static constexpr int search_depth = 128;

  struct slice {
    isa::kernel example{};
    int layer = 0;
    bool first_of_layer = false;
  };

  static constexpr bool computes_alike(const isa::kernel& a, const isa::kernel& b) {
    return a.operation == b.operation && a.window == b.window && a.ofm.shape.w == b.ofm.shape.w &&
           a.ifm.zero_point == b.ifm.zero_point && a.ofm.zero_point == b.ofm.zero_point &&
           a.ifm.stride_y == b.ifm.stride_y && a.ofm.stride_y == b.ofm.stride_y &&
           a.output_scale == b.output_scale && a.first_scale == b.first_scale;
  }

  /// True if `k` writes the channels after the latest slice's, in the same pixels.
  constexpr bool continues_depth(const isa::kernel& k) const {
    if (slices_.empty() || !has_weights(k.operation) || k.ofm.reordered()) return false;
    const isa::kernel& before = slices_.back().example;
    const isa::feature_map& map = k.ofm;
    const int done = layers_[slices_.back().layer].output.c;
    const bool pixel_has_room =
        map.layout == layout::nhwc
            ? std::int64_t{done} * map.element_bytes < map.stride_x
            : ceil_div(done, brick_channels) * map.stride_brick < map.stride_y;
    return pixel_has_room && computes_alike(before, k) && before.ofm.shape.h == map.shape.h &&
           before.ofm.address(0, 0, before.ofm.shape.c) == map.base[0];
  }

  constexpr const slice* find_stripe(const isa::kernel& k) const {
    for (int i = slices_.count() - 1; i >= std::max(slices_.count() - search_depth, 0); --i) {
      const isa::kernel& earlier = slices_[i].example;
      if (computes_alike(earlier, k) && earlier.ofm.shape.c == k.ofm.shape.c &&
          earlier.ifm.shape.c == k.ifm.shape.c && earlier.scalar == k.scalar &&
          earlier.weights[0].length == k.weights[0].length && is_stripe(earlier, k)) {
        return &slices_[i];
      }
    }
    return nullptr;
  }

  /// Two operations that are both padded above and below are whole layers, however alike.
  static constexpr bool is_stripe(const isa::kernel& earlier, const isa::kernel& k) {
    return earlier.padding.bottom == 0 || k.padding.top == 0;
  }

  int node_;
  vector<layer_profile>& layers_;
  vector<slice> slices_{};
};

}  // namespace detail

/// The accelerator is the one that the model was compiled for; `system` gives the memories.
constexpr result<model_profile> profile_model(const model& compiled, target system) {
  const auto runs = isa::runs_of(compiled.main());
  if (!runs) return runs.error();
  model_profile whole{.runs = runs->count(),
                      .cpu_operators = compiled.main().nodes.count() - runs->count()};
  for (const isa::compiled_run& run : *runs) {
    system.accelerator = run.payload.accelerator;
    const result<stream_profile> stream = profile_stream(run.payload.commands, system);
    if (!stream) return fail("operator ", run.node, ", ", stream.error().why);
    whole.cycles += stream->cycles;
    whole.causes += stream->causes;
    whole.bus += stream->bus;

    detail::layer_finder finder{run.node, whole.layers};
    const kernel_profile* timed = stream->kernels.data();
    isa::kernel chain;
    text title;
    for (isa::decoder d{run.payload.commands, system.accelerator}; d.next_action();) {
      if (!d.starts_kernel()) continue;
      if (!chain.ofm.chained) chain = d.kernel();
      title = chain.ofm.chained && d.kernel().continues_chain()
                  ? text::of(title, " + ", isa::title_of(d.kernel()))
                  : isa::title_of(chain);
      chain.ofm = d.kernel().ofm;
      if (chain.ofm.chained) continue;
      whole.operations.push_back({*timed, finder.add(chain, title, *timed)});
      ++timed;
    }
  }
  return whole;
}

}  // namespace carina::npu
