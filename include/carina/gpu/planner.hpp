#pragma once

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "carina/gpu/buffer_reuse.hpp"
#include "carina/gpu/fusion.hpp"
#include "carina/gpu/kernels/bilinear.hpp"
#include "carina/gpu/kernels/convolution.hpp"
#include "carina/gpu/kernels/depthwise.hpp"
#include "carina/gpu/kernels/movement.hpp"
#include "carina/gpu/kernels/prelude.hpp"
#include "carina/gpu/kernels/reduction.hpp"
#include "carina/graph/axes.hpp"
#include "carina/graph/operands.hpp"
#include "carina/reference/parameters/slices.hpp"

namespace carina::gpu {
namespace detail {

/// Turns a graph whose nodes all pass `check_node` into launches.
class planner {
 public:
  planner(const graph& g, const plan_options& options)
      : g_{g}, links_{g}, shop_{options}, placed_(g.tensors.size()) {}

  result<plan> run() && {
    plan& p = shop_.made;
    p.api = shop_.options.device.api;
    p.prelude = prelude_for(shop_.options.device);
    for (const int index : g_.inputs) {
      const tensor& t = g_.tensors[index];
      const int columns = t.shape.from_back(0);
      placed_[index] = view{add_buffer(p, t.size_bytes()), t.type, columns, columns};
      p.inputs.push_back({placed_[index]->buffer, t.type, t.shape, columns});
    }
    for (const fused_group& group : fuse(g_, links_)) {
      if (status added = add(group); !added) return added;
    }
    for (const int index : g_.outputs) add_output(index);
    reuse_buffers(p);
    return std::move(p);
  }

 private:
  int elements(int index) const { return static_cast<int>(g_.tensors[index].shape.elements()); }
  bool halves() const { return shop_.options.precision == precision::f16; }

  /// The tensor as rows of `columns`. Only a change of length with padding costs a copy.
  view rows_of(int index, int columns) {
    const tensor& t = g_.tensors[index];
    std::optional<view>& known = placed_[index];
    if (!known) known = upload(t, columns);
    if (known->columns == columns) return *known;
    if (!contiguous(index)) known = add_flattening(shop_, *known, elements(index), known->type);
    return {known->buffer, known->type, columns, columns};
  }
  view rows_of(int index) { return rows_of(index, g_.tensors[index].shape.from_back(0)); }

  bool contiguous(int index) const {
    return placed_[index]->dense() || placed_[index]->columns == elements(index);
  }

  view upload(const tensor& t, int columns) {
    const int pitch = round_up(columns, 4);
    const int size = size_of(t.type);
    const std::int64_t rows = t.shape.elements() / columns;
    std::vector<char> padded(rows * pitch * size);
    for (std::int64_t row = 0; row < rows; ++row) {
      std::copy_n(t.data.data() + row * columns * size, columns * size,
                  padded.data() + row * pitch * size);
    }
    return {add_constant(shop_.made, t.type, padded, pitch).buffer, t.type, columns, pitch};
  }

  void add_output(int index) {
    const tensor& t = g_.tensors[index];
    view held = placed_[index] ? *placed_[index] : rows_of(index);
    const auto shares = [&](const port& other) { return other.buffer == held.buffer; };
    plan& p = shop_.made;
    if (!contiguous(index) || held.type != t.type || !p.buffers[held.buffer].contents.empty() ||
        std::ranges::any_of(p.inputs, shares) || std::ranges::any_of(p.outputs, shares)) {
      held = add_flattening(shop_, held, elements(index), t.type);
    }
    p.outputs.push_back({held.buffer, t.type, t.shape, t.shape.from_back(0)});
  }

  destination make_room(int index, int columns, std::string_view label) {
    const tensor& t = g_.tensors[index];
    const bool narrow = is_real(t) && halves() && !links_.exported[index];
    const int rows = elements(index) / columns;
    placed_[index] = add_rows(shop_.made, narrow ? element_type::float16 : t.type, rows, columns);
    return {*placed_[index], rows, {}, std::string{label}};
  }

  stage stage_of(const node& n, int carried) {
    if (n.is<op::lookup>() || n.inputs.count() == 1) return unary_stage(shop_.made, g_, n);
    const int operand = n.inputs[0] == carried ? 0 : 1;
    return binary_stage(g_, n, operand, rows_of(n.inputs[1 - operand]));
  }

  /// Where the group's root sends its results: through its followers, to the last one's output.
  destination destination_of(const fused_group& group) {
    const node& root = *group.root;
    const node& last = group.followers.empty() ? root : *group.followers.back();
    destination out = make_room(last.outputs[0], natural_columns(g_, root), root.name());
    for (int carried = root.outputs[0]; const node* follower : group.followers) {
      out.stages.push_back(stage_of(*follower, carried));
      out.label.append("+").append(follower->name());
      carried = follower->outputs[0];
    }
    return out;
  }

  status add(const fused_group& group) {
    const node& n = *group.root;
    const int data = n.inputs[data_operand(n)];
    const generator kind = generator_of(g_, n);
    if (kind == generator::alias) {
      placed_[n.outputs[0]] = placed_[data] ? *placed_[data] : rows_of(data);
      return {};
    }
    if (kind == generator::split) {
      add_split(n);
      return {};
    }
    destination out = destination_of(group);
    switch (kind) {
      case generator::weighted: return add_weighted(group, std::move(out));
      case generator::pointwise: add_pointwise(n, std::move(out)); break;
      case generator::pool: add_pool(shop_, g_, n, rows_of(data), out); break;
      case generator::reduction: add_reduction(shop_, g_, n, rows_of(data), out); break;
      case generator::softmax: add_softmax(shop_, g_, n, rows_of(data), out); break;
      case generator::bilinear: add_bilinear(shop_, g_, n, rows_of(data), out); break;
      case generator::slice: add_slice(n, out); break;
      case generator::join: add_join(n, out); break;
      default:
        add_movement(shop_, g_.output_of(n).shape, {route_of(shop_.made, g_, n, rows_of(data))},
                     fill_of(g_, n), out);
    }
    return {};
  }

  status add_weighted(const fused_group& group, destination out) {
    const node& n = *group.root;
    int data = n.inputs[data_operand(n)];
    number type = halves() ? number::f16 : number::f32;
    if (!is_real(g_.tensors[data])) type = number::q8;
    if (n.is<op::fully_connected>()) {
      const layer dense{g_, n, rows_of(data, g_.input_of(n, 1).shape[1]), {}, type};
      return add_convolution(shop_, dense, std::move(out));
    }
    window geometry = window_of(g_, n);
    if (group.padding != nullptr) {
      data = group.padding->inputs[0];
      const shape before = padding_before(g_, *group.padding);
      geometry.input = {g_.tensors[data].shape[1], g_.tensors[data].shape[2]};
      geometry.before = {geometry.before.h + before[1], geometry.before.w + before[2]};
    }
    const layer l{g_, n, rows_of(data), geometry, type};
    return n.is<op::depthwise_conv_2d>() ? add_depthwise(shop_, l, std::move(out))
                                         : add_convolution(shop_, l, std::move(out));
  }

  void add_pointwise(const node& n, destination out) {
    const view input = rows_of(n.inputs[0]);
    out.stages.insert(out.stages.begin(), stage_of(n, n.inputs[0]));
    shop_.map(out, [&](writer& w, const place& at) {
      return load_broadcast(w, input, g_.input_of(n).shape, g_.output_of(n).shape, at);
    });
  }

  void add_slice(const node& n, const destination& out) {
    const vector<reference::slice_axis> axes = reference::resolve_slice(g_, n)->axes;
    shape sizes;
    for (const reference::slice_axis& axis : axes) sizes.push_back(axis.count);
    add_movement(shop_, sizes, {slice_route(rows_of(n.inputs[0]), g_.input_of(n).shape, axes)},
                 fill_of(g_, n), out);
  }

  void add_join(const node& n, const destination& out) {
    const shape& whole = g_.output_of(n).shape;
    const int axis = resolve_axis(n.attributes.axis, whole.rank());
    shape offsets = whole;
    for (int i = 0; i < whole.rank(); ++i) offsets[i] = 0;
    std::vector<route> routes;
    for (const int input : n.inputs) {
      shape part = whole;
      part[axis] = n.is<op::pack>() ? 1 : g_.tensors[input].shape[axis];
      routes.push_back(inset_route(rows_of(input, part.from_back(0)), part, offsets, whole));
      offsets[axis] += part[axis];
    }
    add_movement(shop_, whole, routes, fill_of(g_, n), out);
  }

  void add_split(const node& n) {
    const int data = n.inputs[data_operand(n)];
    const shape& whole = g_.tensors[data].shape;
    const int axis = parted_axis(g_, n);
    vector<reference::slice_axis> axes(whole.rank());
    for (const int output : n.outputs) {
      shape part = whole;
      part[axis] = n.is<op::unpack>() ? 1 : g_.tensors[output].shape[axis];
      if (links_.exported[output] || !links_.readers[output].empty()) {
        const destination out = make_room(output, part.from_back(0), n.name());
        add_movement(shop_, part, {slice_route(rows_of(data), whole, axes)}, fill_of(g_, n), out);
      }
      axes[axis].first += part[axis];
    }
  }

  const graph& g_;
  connections links_;
  workshop shop_;
  std::vector<std::optional<view>> placed_;
};

}  // namespace detail

/// Chooses and writes the kernels of a graph that has passed `prepare`, and packs its weights.
inline result<plan> plan_graph(const graph& g, const plan_options& options) {
  return detail::planner{g, options}.run();
}

}  // namespace carina::gpu
