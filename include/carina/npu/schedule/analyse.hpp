#pragma once

#include <algorithm>
#include <numeric>
#include <utility>

#include "carina/graph/graph.hpp"
#include "carina/npu/program/uses.hpp"
#include "carina/npu/schedule/dataflow.hpp"

// Builds the dataflow of a partitioned program.
namespace carina::npu {

namespace detail {

/// True when the view's rows follow one another in memory. They may overlap by less than half.
constexpr bool has_ordered_rows(const view& v) {
  return v.shape.h > 1 && v.stride_y > 0 && v.stride_x >= 0 &&
         (v.shape.w - 1) * v.stride_x + v.pixel_bytes() < 2 * v.stride_y;
}

class dataflow_builder {
 public:
  constexpr dataflow_builder(const graph& g, const program& p, bool separate_io)
      : graph_{g},
        program_{p},
        uses_{find_uses(p)},
        last_cpu_phase_(p.buffers.size(), none),
        separate_io_{separate_io} {
    for (const cpu_node& c : p.cpu_nodes) {
      for (const int b : buffers_of(g.nodes[c.node].inputs)) last_cpu_phase_[b] = c.phase;
    }
    for (const int b : buffers_of(g.outputs)) last_cpu_phase_[b] = INT32_MAX;
  }

  constexpr dataflow build() {
    flow_.storage_of.resize(program_.buffers.size(), none);
    find_interfaces();
    add_tasks();
    if (separate_io_) {
      set_apart(graph_.outputs, region::outputs);
      set_apart(graph_.inputs, region::inputs);
    }
    for (storage& s : flow_.storages) {
      find_rows(s);
      find_pixels(s);
      find_hulls(s);
    }
    return std::move(flow_);
  }

 private:
  constexpr int phase_of(use u) const { return program_.primitives[u.primitive].phase; }

  constexpr vector<int> buffers_of(const vector<int>& tensors) const {
    vector<int> buffers;
    for (const int index : tensors) {
      if (index == none || program_.buffer_of[index] == none) continue;
      buffers.push_back(program_.buffer_of[index]);
    }
    return buffers;
  }

  constexpr void set_apart(const vector<int>& tensors, region where) {
    for (const int b : buffers_of(tensors)) {
      if (flow_.storage_of[b] != none) flow_.storages[flow_.storage_of[b]].region = where;
    }
  }

  constexpr void find_interfaces() {
    flow_.phases.resize(program_.primitives.empty() ? 0 : program_.primitives.back().phase + 1);
    for (int b = 0; b < program_.buffers.count(); ++b) {
      const buffer& each = program_.buffers[b];
      if (each.constant()) continue;
      const buffer_uses& uses = uses_[b];
      const int made_in = uses.writes.empty() || each.variable ? none : phase_of(uses.writes[0]);
      bool leaves = each.visible_as != none;
      const auto take_in = [&](use u) {
        if (phase_of(u) == made_in) return;
        vector<int>& inputs = flow_.phases[phase_of(u)].inputs;
        if (inputs.empty() || inputs.back() != b) inputs.push_back(b);
        leaves = true;
      };
      for (const use u : uses.reads) take_in(u);
      for (const use u : uses.writes) take_in(u);
      if (made_in != none && leaves) flow_.phases[made_in].outputs.push_back(b);
    }
  }

  constexpr void add_tasks() {
    vector<int> variables;
    for (int b = 0; b < program_.buffers.count(); ++b) {
      if (program_.buffers[b].variable && used_by_npu(b)) variables.push_back(b);
    }
    add_boundary({}, buffers_of(graph_.inputs));
    add_boundary(buffers_of(graph_.inputs), variables);
    const cpu_node* next_cpu = program_.cpu_nodes.begin();
    int next = 0;
    for (int phase = 0; phase <= flow_.phases.count(); ++phase) {
      const bool last = phase == flow_.phases.count();
      for (; next_cpu != program_.cpu_nodes.end() && (last || next_cpu->phase <= phase);
           ++next_cpu) {
        const node& n = graph_.nodes[next_cpu->node];
        add_boundary(buffers_of(n.inputs), buffers_of(n.outputs));
      }
      if (last) break;
      add_boundary(flow_.phases[phase].inputs, {});
      for (; next < program_.primitives.count() && program_.primitives[next].phase == phase;
           ++next) {
        add_primitive(next);
      }
      add_boundary({}, flow_.phases[phase].outputs);
    }
    variables.append(buffers_of(graph_.outputs));
    add_boundary(variables, {});
  }

  constexpr bool used_by_npu(int b) const {
    return !uses_[b].reads.empty() || !uses_[b].writes.empty();
  }

  /// False for constants, and for what only the runtime can or should place.
  constexpr bool needs_storage(int b) const {
    const buffer& each = program_.buffers[b];
    if (each.constant() || each.size_bytes == 0) return false;
    if (each.visible_as == none || used_by_npu(b)) return true;
    return !each.variable && !graph_.tensors[each.visible_as].opaque;
  }

  constexpr storage& add_access(int b, role which) {
    if (flow_.storage_of[b] == none) {
      flow_.storage_of[b] = flow_.storages.count();
      flow_.storages.push_back({.rows = static_cast<int>(program_.buffers[b].size_bytes),
                                .tensor = program_.buffers[b].tensor});
    }
    const int task = flow_.tasks.count();
    storage& s = flow_.storages[flow_.storage_of[b]];
    s.life = s.life.hull({task, task + 1});
    s.accesses.push_back(flow_.accesses.count());
    flow_.accesses.push_back({.task = task, .storage = flow_.storage_of[b], .role = which});
    return s;
  }

  constexpr void add_boundary(const vector<int>& reads, const vector<int>& writes) {
    const int first = flow_.accesses.count();
    for (const int b : reads) {
      if (needs_storage(b)) add_access(b, role::ifm).visible = true;
    }
    for (const int b : writes) {
      if (needs_storage(b)) add_access(b, role::ofm).visible = true;
    }
    flow_.tasks.push_back({.accesses = {first, flow_.accesses.count()}});
  }

  constexpr void add_primitive(int index) {
    const primitive& p = program_.primitives[index];
    for (const view* input : {&p.ifm2, &p.ifm}) {
      if (!can_overwrite(index, *input)) continue;
      flow_.storage_of[p.ofm.buffer] = flow_.storage_of[input->buffer];
      if (uses_[input->buffer].reads.size() == 1) break;
    }
    const int first = flow_.accesses.count();
    for (const role which : roles) {
      const view& v = p.view_of(which);
      if (v.present() && needs_storage(v.buffer)) add_access(v.buffer, which);
    }
    const axis_window window = rows_window(p, role::ifm);
    const int rows = p.ofm.shape.h;
    const bool upscales = p.window.upscale != upscale::off;
    // A stripe needs at least one real input row, and must start on one.
    const bool divisible = window.pad < window.size && window.pad_after({0, rows}) < window.size &&
                           (!upscales || window.stride == 1);
    flow_.tasks.push_back({.primitive = index,
                           .rows = rows,
                           .accesses = {first, flow_.accesses.count()},
                           .streams = !program_.buffers[p.ofm.buffer].variable,
                           .divisible = divisible && rows > 1 && has_ordered_rows(p.ofm),
                           .row_by_row = p.row_by_row,
                           .stripe_parity = upscales ? window.pad % 2 : none});
  }

  /// True when the primitive can write its output exactly over this input, which then dies.
  constexpr bool can_overwrite(int index, const view& input) const {
    const primitive& p = program_.primitives[index];
    const bool pools = p.operation == operation::max_pool || p.operation == operation::average_pool;
    // What a chain reads after its first member, it reads element for element.
    const bool read_late = &input == &p.ifm2 && p.chain != none &&
                           p.operation != operation::matrix_product && p.ifm.buffer != input.buffer;
    const bool pointwise = is_elementwise(p.operation) || read_late ||
                           (pools && p.window == window{} && p.pad == size_2d{0, 0});
    if (!pointwise || !input.present() || input.shape != p.ofm.shape) return false;
    if (!covers_buffer(input, program_) || !covers_buffer(p.ofm, program_)) return false;
    const buffer& from = program_.buffers[input.buffer];
    if (from.constant() || from.variable || program_.buffers[p.ofm.buffer].variable) return false;
    if (separate_io_ && !(from.internal() && program_.buffers[p.ofm.buffer].internal()))
      return false;
    const view& other = &input == &p.ifm ? p.ifm2 : p.ifm;
    if (other.buffer == input.buffer && (other.shape != input.shape || !other.dense()))
      return false;
    return input.element_bytes() == p.ofm.element_bytes() &&
           uses_[input.buffer].reads.back().primitive == index &&
           last_cpu_phase_[input.buffer] <= p.phase;
  }

  constexpr const view* view_of(const access& a) const {
    const int index = flow_.tasks[a.task].primitive;
    return index == none ? nullptr : &program_.primitives[index].view_of(a.role);
  }

  /// Until now `rows` has held the size in bytes.
  constexpr void find_rows(storage& s) {
    s.row_bytes = s.rows;
    for (const int index : s.accesses) {
      const view* v = view_of(flow_.accesses[index]);
      if (v != nullptr && has_ordered_rows(*v)) {
        s.row_bytes = std::gcd(s.row_bytes, static_cast<int>(v->stride_y));
      }
    }
    if (s.row_bytes == s.rows) find_single_rows(s);
    s.rows /= s.row_bytes;
    s.ring_granule = s.visible ? 0 : 1;
    for (const int index : s.accesses) locate(flow_.accesses[index], s);
  }

  /// A storage that is written a row at a time, as by the steps of an LSTM, grows row by row too.
  constexpr void find_single_rows(storage& s) const {
    for (const int index : s.accesses) {
      const view* v = view_of(flow_.accesses[index]);
      if (v == nullptr || !flow_.accesses[index].writes() || v->shape.h > 1) continue;
      if (byte_hull(*v).size() == v->stride_y && v->offset % v->stride_y == 0) {
        s.row_bytes = std::gcd(s.row_bytes, static_cast<int>(v->stride_y));
      }
    }
  }

  constexpr void locate(access& a, storage& s) const {
    const view* v = view_of(a);
    a.span = s.rows;
    if (v == nullptr) return;
    a.window = rows_window(program_.primitives[flow_.tasks[a.task].primitive], a.role);
    const bool ordered = has_ordered_rows(*v);
    const interval bytes =
        byte_hull(ordered ? v->part({0, 0, 0}, {1, v->shape.w, v->shape.c}) : *v);
    a.first = bytes.begin / s.row_bytes;
    a.step = ordered ? static_cast<int>(v->stride_y / s.row_bytes) : 0;
    a.span = ceil_div(bytes.end, s.row_bytes) - a.first;
    if (a.span == 1 || s.ring_granule == 0) return;
    // A ring may wrap only between two rows of a view.
    const bool aligned = ordered && a.first % a.step + a.span <= a.step && s.rows % a.step == 0;
    s.ring_granule = aligned ? std::lcm(s.ring_granule, a.step) : 0;
  }

  constexpr void find_pixels(storage& s) const {
    for (const int index : s.accesses) {
      const view* v = view_of(flow_.accesses[index]);
      if (v == nullptr || v->shape.w == 1 || v->stride_x <= 0) continue;
      s.pixel_bytes = std::gcd(s.pixel_bytes, static_cast<int>(v->stride_x));
      s.element_bytes = v->element_bytes();
    }
    if (s.pixel_bytes == 0 || s.row_bytes % s.pixel_bytes != 0) s.pixel_bytes = 0;
    s.allows_bricks = s.pixel_bytes > 0 && !s.visible &&
                      std::all_of(s.accesses.begin(), s.accesses.end(),
                                  [&](int index) { return fits_bricks(flow_.accesses[index], s); });
  }

  constexpr bool fits_bricks(const access& a, const storage& s) const {
    const primitive& p = program_.primitives[flow_.tasks[a.task].primitive];
    const view& v = p.view_of(a.role);
    if (a.writes() ? p.transposes : p.operation == operation::reduce_sum) return false;
    const std::int64_t in_pixel = v.offset % s.pixel_bytes;
    return a.span == 1 && (v.shape.h == 1 || a.step > 0) && v.element_bytes() == s.element_bytes &&
           (v.shape.w == 1 || v.stride_x == s.pixel_bytes) && in_pixel % s.brick_bytes() == 0 &&
           in_pixel + v.pixel_bytes() <= s.pixel_bytes;
  }

  constexpr void find_hulls(const storage& s) {
    interval hull;
    for (const int index : s.accesses) {
      access& a = flow_.accesses[index];
      a.touched_in_all = a.touched({0, flow_.tasks[a.task].rows});
      a.written_before = hull;
      if (a.writes()) hull = hull.hull(a.touched_in_all);
    }
    hull = {};
    for (int i = s.accesses.count() - 1; i >= 0; --i) {
      access& a = flow_.accesses[s.accesses[i]];
      a.needed_after = hull;
      a.needed_from = hull = hull.hull(a.touched_in_all);
    }
  }

  const graph& graph_;
  const program& program_;
  vector<buffer_uses> uses_;
  vector<int> last_cpu_phase_;  ///< For each buffer, when the CPU last reads it.
  bool separate_io_;
  dataflow flow_;
};

}  // namespace detail

constexpr dataflow analyse(const graph& g, const program& p, bool separate_io = false) {
  return detail::dataflow_builder{g, p, separate_io}.build();
}

}  // namespace carina::npu
