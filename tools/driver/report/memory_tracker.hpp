#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "driver/compiled_file.hpp"
#include "driver/report/account.hpp"
#include "driver/report/occupancy.hpp"
#include "driver/report/spans.hpp"

namespace carina::driver {

/// The tensor that a kernel operation writes a part of.
struct destination {
  int key = 0;  ///< The same for each operation that is known to write it.
  occupant described{};
  double row_share = 1;  ///< Under 1 if it is guessed to be a part of a concatenation.
  const npu_buffer* planned = nullptr;
};

/// Follows a compiled model step by step, to find what lies where in the arena and the cache.
class memory_tracker {
 public:
  /// `planned` is empty unless the compiler is there to ask.
  memory_tracker(const graph& g, const compiled_sizes& sizes, std::span<const npu_buffer> planned,
                 account& out)
      : g_{g}, out_{out}, arena_{sizes.arena}, cache_{sizes.cache} {
    const auto runs = npu::isa::runs_of(g);
    separate_io_ = runs && runs->front().payload.separate_io;
    for (const npu_buffer& b : planned) {
      if (b.ring_rows == 0) planned_.emplace(std::pair{b.offset, b.name}, &b);
    }
    for (const int input : g.inputs) write_tensor(input, 0);
    for (int index = 0; index < g.tensors.count(); ++index) {
      if (g.tensors[index].variable) write_tensor(index, 0);
    }
  }

  void run_on_cpu(const node& n) {
    for (const int input : n.inputs) read_tensor(input, now());
    for (const int output : n.outputs) write_tensor(output, now());
  }

  void read(const npu::isa::kernel& k, int layer) {
    const auto note_use = [&](const npu::isa::byte_range& span) {
      occupant* const o = read(span, now());
      if (o == nullptr || o->what != occupant::kind::staged_constants || o->layer != none) return;
      o->layer = layer;
      o->first_use = now();
    };
    for_each_span(k.ifm, note_use);
    for_each_span(k.ifm2, note_use);
    for (const npu::isa::byte_range& stream : k.weights) note_use(stream);
    for (const npu::isa::byte_range& stream : k.scales) note_use(stream);
  }

  void write(const npu::isa::feature_map& map, const destination& to) {
    for_each_span(map, [&](const npu::isa::byte_range& span) {
      const auto [in, run] = locate(span);
      if (in == nullptr) return;
      const int holder = in->holder_of(run);
      const auto [known, fresh] = occupant_of_key_.try_emplace(to.key, holder);
      if (fresh && !continues(holder, to)) known->second = add(to.described, to.planned);
      if (fresh) notes_[known->second].filled += to.row_share;
      use(*in, is_state(holder) ? holder : known->second, run, now());
    });
  }

  /// A DMA runs under the operation before it, unless that is still using the bytes.
  void copy(const npu::isa::transfer& t, int run_began) {
    const npu::isa::byte_range from = span_of(t, t.from);
    const occupant* const source = read(from, now());
    if (t.indexed()) read(span_of(t, t.indices), now());
    const auto [in, run] = locate(span_of(t, t.to));
    if (in == nullptr || t.from == t.to) return;
    occupant copied{occupant::kind::staged_constants};
    if (!is_in(from, npu::region::constants))
      copied = {.layer = source == nullptr ? none : source->layer};
    const int holder = in->holder_of(run);
    const int begin = std::min(std::max({in->idle_from(run), now() - 1, run_began}), now());
    in->use(is_state(holder) ? holder : add(copied), run, {begin, now() + 1});
  }

  /// Tensors are read after their run's last step, or the model's.
  void hand_over(const vector<int>& tensors) {
    for (const int index : tensors) read_tensor(index, std::max(now() - 1, latest_));
  }

  /// The blocks of the arena, and those of the cache.
  std::pair<std::vector<memory_block>, std::vector<memory_block>> finish() {
    vector<int> kept = g_.outputs;
    for (int index = 0; index < g_.tensors.count(); ++index) {
      if (g_.tensors[index].variable) kept.push_back(index);
    }
    hand_over(kept);
    return {arena_.held.finish(), cache_.held.finish()};
  }

 private:
  struct memory {
    std::int64_t size_bytes;
    occupancy held{};
  };

  struct occupant_notes {
    const npu_buffer* planned = nullptr;
    double filled = 0;  ///< The share of each row that has a writer.
    byte_run reached{INT64_MAX, 0};
  };

  int now() const { return static_cast<int>(out_.steps.size()); }

  int add(occupant added, const npu_buffer* planned = nullptr) {
    out_.occupants.push_back(std::move(added));
    notes_.push_back({planned});
    return static_cast<int>(notes_.size()) - 1;
  }

  /// A planned buffer takes what the scheduler counts: whole rows, and all that a ring has reached.
  void use(occupancy& in, int index, byte_run run, int step) {
    if (auto& [b, filled, reached] = notes_[index]; b != nullptr) {
      run = {b->offset + round_down(run.begin - b->offset, b->row_bytes),
             b->offset + round_up(run.end - b->offset, b->row_bytes)};
      reached = {std::min(reached.begin, run.begin), std::max(reached.end, run.end)};
      if (b->ring_rows > 0) run = reached;
    }
    in.use(index, run, {step, step + 1});
    latest_ = step;
  }

  bool is_state(int index) const {
    return index != none && out_.occupants[index].what == occupant::kind::state;
  }

  /// True for a tensor of the graph that is overwritten in place, and for a concatenation with
  /// room.
  bool continues(int holder, const destination& to) const {
    if (holder == none) return false;
    const occupant& held = out_.occupants[holder];
    if (held.layer == none) return !held.name.empty() && held.name == to.described.name;
    return notes_[holder].filled > 0 && notes_[holder].filled + to.row_share < 1.001;
  }

  /// No memory, if the range is in neither.
  std::pair<occupancy*, byte_run> locate(const npu::isa::byte_range& range) {
    const bool cached = is_in(range, npu::region::cache);
    if (!cached && !is_in(range, npu::region::arena)) return {};
    memory& m = cached && cache_.size_bytes > 0 ? cache_ : arena_;
    const byte_run run{std::max<std::int64_t>(range.address, 0),
                       std::min(range.end(), m.size_bytes)};
    return {run.size() > 0 ? &m.held : nullptr, run};
  }

  occupant* read(const npu::isa::byte_range& range, int step) {
    const auto [in, run] = locate(range);
    if (in == nullptr) return nullptr;
    int holder = in->holder_of(run);
    if (holder == none) holder = add({});
    use(*in, holder, run, step);
    return &out_.occupants[holder];
  }

  npu::isa::byte_range place_of(int index) const {
    if (index == none || separate_io_ || g_.tensors[index].arena_offset == none) return {};
    const tensor& t = g_.tensors[index];
    return {static_cast<int>(npu::region::arena), t.arena_offset, t.size_bytes()};
  }

  void read_tensor(int index, int step) {
    occupant* const o = read(place_of(index), step);
    if (o == nullptr || !o->name.empty()) return;
    o->name = g_.tensors[index].name;
    o->shape = text::of(g_.tensors[index].shape);
  }

  void write_tensor(int index, int step) {
    const auto [in, run] = locate(place_of(index));
    if (in == nullptr) return;
    const tensor& t = g_.tensors[index];
    const auto what = t.variable ? occupant::kind::state : occupant::kind::feature_map;
    const npu_buffer* b = planned_[{t.arena_offset, t.name}];
    if (b != nullptr && t.size_bytes() % b->row_bytes != 0) b = nullptr;  // Names need not differ.
    use(*in, add({what, t.name, text::of(t.shape)}, b), run, step);
  }

  const graph& g_;
  account& out_;
  memory arena_;
  memory cache_;
  bool separate_io_ = false;  ///< Then the graph's tensors are not in the arena.
  int latest_ = 0;  ///< A DMA after a run's last operation counts towards the step after it.
  std::map<std::pair<std::int64_t, std::string_view>, const npu_buffer*> planned_;
  std::map<int, int> occupant_of_key_;
  std::vector<occupant_notes> notes_;
};

}  // namespace carina::driver
