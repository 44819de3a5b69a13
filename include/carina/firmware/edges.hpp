#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "carina/core/status.hpp"
#include "carina/graph/connections.hpp"
#include "carina/graph/graph.hpp"
#include "carina/graph/resources.hpp"
#include "carina/reference/interpreter.hpp"

// Takes off a model's edges what the runtime does without an interpreter: converting floats, and
// keeping resource variables.
namespace carina::firmware {

/// The first value of each resource variable. The graph's last inputs are their old values, and
/// its last outputs their new ones, in this order.
using initial_values = vector<byte_vector>;

namespace detail {

constexpr bool replace(vector<int>& tensors, int old_one, int new_one) {
  int* const found = std::find(tensors.begin(), tensors.end(), old_one);
  if (found != tensors.end()) *found = new_one;
  return found != tensors.end();
}

constexpr void drop_float_conversions(graph& g) {
  const connections links{g};
  const auto uses = [&](int index) {
    return links.readers[index].size() + std::count(g.outputs.begin(), g.outputs.end(), index);
  };
  const auto converts = [&](int real, int stored) {
    return g.tensors[real].type == element_type::float32 && uses(real) == 1 &&
           g.tensors[stored].quantisation.scales.size() == 1 && !g.tensors[stored].constant();
  };
  g.nodes.erase_if([&](const node& n) {
    if (!n.is<op::quantize, op::dequantize>()) return false;
    const int from = n.inputs[0];
    const int to = n.outputs[0];
    if (n.is<op::quantize>()) return converts(from, to) && replace(g.inputs, from, to);
    return converts(to, from) && replace(g.outputs, to, from);
  });
}

/// Turns the first read of each resource variable into an input, and its last write into an output.
class variable_exposer {
 public:
  constexpr explicit variable_exposer(model& m)
      : model_{m}, g_{m.main()}, resource_of_(g_.tensors.size(), none) {
    for (int index = 0; index < g_.tensors.count(); ++index) stands_for_.push_back(index);
  }

  constexpr result<initial_values> run() {
    vector<node> kept;
    for (node& n : g_.nodes) {
      for (int& input : n.inputs) input = input == none ? none : stands_for_[input];
      if (!manages_resources(n)) {
        kept.push_back(std::move(n));
      } else if (status done = absorb(n); !done) {
        return done;
      }
    }
    g_.nodes = std::move(kept);
    for (int& output : g_.outputs) output = stands_for_[output];

    initial_values values;
    for (int index = 0; index < resources_.count(); ++index) {
      resource& r = resources_[index];
      if (r.first_read == none) continue;
      const tensor& old_value = g_.tensors[r.first_read];
      if (r.initial.empty()) r.initial = initial_resource(old_value);
      if (r.initial.size() != old_value.size_bytes() ||
          g_.tensors[r.latest].size_bytes() != old_value.size_bytes()) {
        return fail("variable \"", resources_.name_of(index), "\" changes its size");
      }
      g_.inputs.push_back(r.first_read);
      g_.outputs.push_back(r.latest);
      values.push_back(std::move(r.initial));
    }
    return values;
  }

 private:
  struct resource {
    byte_vector initial{};
    int first_read = none;  ///< `none` if it is written first, and so is no state.
    int latest = none;
  };

  constexpr status absorb(const node& n) {
    if (n.is<op::call_once>()) return initialise(model_.graphs[n.attributes.subgraph]);
    if (n.is<op::var_handle>()) {
      resource_of_[n.outputs[0]] = resources_.index_of(n);
      return {};
    }
    const int handle = resource_of_[n.inputs[0]];
    if (handle == none) return fail(n.name(), " has a handle that does not come from VAR_HANDLE");
    resource& r = resources_[handle];
    if (n.is<op::assign_variable>()) {
      r.latest = n.inputs[1];
    } else if (r.latest == none) {
      r.first_read = r.latest = n.outputs[0];
    } else {
      const tensor& held = g_.tensors[r.latest];
      const tensor& read = g_.output_of(n);
      if (held.type != read.type || held.shape != read.shape ||
          held.quantisation != read.quantisation) {
        return fail("variable \"", resources_.name_of(handle),
                    "\" is read as another type than it was written");
      }
      stands_for_[n.outputs[0]] = r.latest;
    }
    return {};
  }

  constexpr status initialise(const graph& setup) {
    if (setup.contains<op::call_once>()) {
      return fail("a graph that CALL_ONCE runs has a CALL_ONCE of its own");
    }
    model alone;
    alone.graphs.push_back(setup);
    reference::interpreter once{alone};
    if (status done = once.run(); !done) return done;
    vector<int> resource_of(setup.tensors.size(), none);
    for (const node& n : setup.nodes) {
      if (n.is<op::var_handle>()) resource_of[n.outputs[0]] = resources_.index_of(n);
      if (n.is<op::assign_variable>()) {
        resources_[resource_of[n.inputs[0]]].initial = byte_vector{once.value(n.inputs[1])};
      }
    }
    return {};
  }

  model& model_;
  graph& g_;
  vector<int> resource_of_;  ///< For each handle.
  vector<int> stands_for_;
  resource_table<resource> resources_;
};

}  // namespace detail

/// The model must have passed `validate`.
constexpr result<initial_values> trim_edges(model& m) {
  detail::drop_float_conversions(m.main());
  return detail::variable_exposer{m}.run();
}

}  // namespace carina::firmware
