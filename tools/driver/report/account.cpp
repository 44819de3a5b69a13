#include "driver/report/account.hpp"

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

#include "carina/npu/timing/model_profile.hpp"
#include "driver/compiled_file.hpp"
#include "driver/report/flash_census.hpp"
#include "driver/report/memory_tracker.hpp"

namespace carina::driver {
namespace {

namespace isa = npu::isa;

/// Goes through a compiled model once. `known` is what the compiler knew of it, or null.
class accountant {
 public:
  accountant(const model& m, const npu::model_profile& timed, const compiled_model* known,
             compiled_sizes sizes, account& out)
      : model_{m},
        g_{m.main()},
        timed_{timed},
        known_{known},
        sizes_{sizes},
        out_{out},
        tracker_{g_, sizes, known == nullptr ? std::span<const npu_buffer>{} : known->buffers,
                 out} {}

  void run() {
    list_layers();
    for (const node& n : g_.nodes) n.is<op::ethos_u>() ? follow_run(n) : follow_cpu_operator(n);
    if (known_ != nullptr) out_.cpu_operators = known_->cpu_operators;
    out_.cycles = timed_.cycles;
    out_.flash = census_.finish(model_);
    auto [arena, cache] = tracker_.finish();
    if (sizes_.cache > 0) add_memory("cache", npu::region::cache, sizes_.cache, std::move(cache));
    add_memory("arena", npu::region::arena, sizes_.arena, std::move(arena));
  }

 private:
  void list_layers() {
    if (known_ == nullptr) {
      for (const npu::layer_profile& l : timed_.layers)
        out_.layers.push_back({l.title, {}, text::of(l.output)});
      return;
    }
    for (const npu_layer& l : known_->layers) {
      out_.layers.push_back({text::of(l.name), l.output, text::of(l.shape)});
    }
  }

  void follow_cpu_operator(const node& n) {
    tracker_.run_on_cpu(n);
    out_.steps.push_back({.cpu_operator = out_.cpu_operators.count()});
    out_.cpu_operators.push_back(
        {text::of(n.name()), text::of(n.outputs.empty() ? "" : g_.output_of(n).name)});
  }

  void follow_run(const node& n) {
    const isa::payload payload = *isa::payload_of(g_, n);
    const int began = static_cast<int>(out_.steps.size());
    census_.begin_run(g_, n);
    for (isa::decoder d{payload.commands, payload.accelerator}; d.next_action();) {
      if (d.starts_kernel()) follow_kernel(d.kernel());
      if (d.command().code != isa::opcode::dma_start) continue;
      census_.add(d.transfer());
      tracker_.copy(d.transfer(), began);
    }
    tracker_.hand_over(n.outputs);
  }

  void follow_kernel(const isa::kernel& k) {
    // Only a chain that never ends has no operation left.
    if (operation_ == timed_.operations.count()) return;
    const npu::operation_profile& timed = timed_.operations[operation_];
    const int layer = known_ == nullptr ? timed.layer : known_->operations[operation_].layer;
    census_.add(k);
    tracker_.read(k, layer);
    if (k.ofm.chained) return;
    tracker_.write(k.ofm, destination_of(k.ofm, layer));
    out_.steps.push_back({.layer = layer, .cycles = timed.cycles.total()});
    ++out_.layers[layer].operations;
    out_.layers[layer].macs += timed.tally.macs;
    out_.layers[layer].cycles += timed.cycles;
    ++operation_;
  }

  destination destination_of(const isa::feature_map& map, int layer) const {
    if (known_ != nullptr) {
      const int index = known_->operations[operation_].buffer;
      const npu_buffer& b = known_->buffers[index];
      return {.key = index,
              .described = {.name = b.name,
                            .shape = text::of(b.shape),
                            .ring_rows = b.ring_rows,
                            .layer = layer},
              .planned = &b};
    }
    const extent output = timed_.layers[layer].output;
    const double row_bytes = static_cast<double>(output.w) * output.c * map.element_bytes;
    const bool has_rows = map.stride_y > 0 && !map.reordered();
    return {layer,
            {.shape = text::of(output), .layer = layer},
            has_rows ? row_bytes / static_cast<double>(map.stride_y) : 1};
  }

  void add_memory(std::string_view name, npu::region where, std::int64_t size_bytes,
                  std::vector<memory_block> blocks) {
    const npu::target& t = out_.chosen.target;
    std::vector<std::int64_t> needed = needed_bytes(blocks);
    if (known_ != nullptr && t.has_cache() == (where == npu::region::cache)) use_planned(needed);
    const auto peak = static_cast<int>(std::ranges::max_element(needed) - needed.begin());
    out_.memories.push_back({name, t.memory_of(where).area, size_bytes, std::move(blocks), peak});
    if (t.memory_of(where).area == area_of<area::sram>) out_.sram_bytes += size_bytes;
  }

  /// At each step. Constants that come more than a step early are only using idle room.
  std::vector<std::int64_t> needed_bytes(const std::vector<memory_block>& blocks) const {
    std::vector<std::int64_t> needed(out_.steps.size() + 2);
    for (const memory_block& b : blocks) {
      needed[std::clamp(out_.occupants[b.occupant].first_use - 1, b.steps.begin, b.steps.end)] +=
          b.high - b.low;
      needed[b.steps.end] -= b.high - b.low;
    }
    std::partial_sum(needed.begin(), needed.end(), needed.begin());
    needed.resize(std::max<std::size_t>(out_.steps.size(), 1));
    return needed;
  }

  /// The scheduler knows which copies it could do without, and its peak is the one in its messages.
  void use_planned(std::vector<std::int64_t>& needed) const {
    const npu_operation* operation = known_->operations.data();
    for (std::size_t step = 0; step < out_.steps.size(); ++step) {
      if (out_.steps[step].layer != none) needed[step] = operation++->sram_bytes;
    }
  }

  const model& model_;
  const graph& g_;
  const npu::model_profile& timed_;
  const compiled_model* known_;
  compiled_sizes sizes_;
  account& out_;
  memory_tracker tracker_;
  flash_census census_;
  int operation_ = 0;
};

}  // namespace

result<account> account_of(const figures& all) {
  const compiled_model& compiled = all.compiled;
  result<npu::model_profile> timed = npu::model_profile{};
  if (compiled.npu_runs > 0) timed = npu::profile_model(compiled.model, all.job.chosen.target);
  if (!timed) return timed.error();
  account made{.label = all.job.network, .chosen = all.job.chosen};
  const compiled_sizes sizes{.arena = compiled.arena_bytes, .cache = compiled.cache_bytes};
  accountant{compiled.model, *timed, &compiled, sizes, made}.run();
  made.sram_bytes = all.bytes_in(area_of<area::sram>);
  return made;
}

result<account> account_of(const model_file& file, const chosen_target& chosen) {
  const result<npu::model_profile> timed = npu::profile_model(file.model, chosen.target);
  if (!timed) return timed.error();
  const graph& g = file.model.main();
  account made{.chosen = chosen, .file_bytes = file.contents.size()};
  accountant{file.model, *timed, nullptr, sizes_of(g, *isa::runs_of(g)), made}.run();
  return made;
}

}  // namespace carina::driver
