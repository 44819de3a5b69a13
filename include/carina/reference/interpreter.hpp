#pragma once

#include <cstdint>
#include <utility>

#include "carina/core/bytes.hpp"
#include "carina/core/status.hpp"
#include "carina/graph/graph.hpp"
#include "carina/graph/resources.hpp"
#include "carina/reference/evaluate.hpp"

namespace carina::reference {

/// Runs a model that has passed `validate`. Variables keep their contents from one run to the next,
/// and every tensor of the main graph can be read afterwards.
class interpreter {
 public:
  constexpr explicit interpreter(const model& m) {
    for (const graph& g : m.graphs) {
      frame& added = frames_.push_back(
          {g, vector<byte_vector>(g.tensors.size()), vector<int>(g.tensors.size(), none)});
      for (int index = 0; index < g.tensors.count(); ++index) {
        if (g.tensors[index].variable) added.assign(index, initial_variable(g.tensors[index]));
      }
    }
  }
  // Tensors point into the interpreter's own buffers.
  interpreter(const interpreter&) = delete;
  interpreter& operator=(const interpreter&) = delete;
  constexpr interpreter(interpreter&&) noexcept = default;
  constexpr interpreter& operator=(interpreter&&) noexcept = default;
  constexpr ~interpreter() = default;

  /// The main graph, with the latest shapes and values in its tensors.
  constexpr const graph& main() const { return frames_[0].g; }
  constexpr bytes value(int tensor) const { return main().tensors[tensor].data; }
  constexpr bytes output(int position) const { return value(main().outputs[position]); }

  /// Copies `contents` into a tensor of the main graph.
  constexpr status set(int tensor, bytes contents) {
    const std::int64_t size = main().tensors[tensor].size_bytes();
    if (std::cmp_not_equal(contents.size(), size)) {
      return fail(tensor_label{main(), tensor}, " takes ", size, " bytes, not ", contents.size());
    }
    frames_[0].assign(tensor, byte_vector{contents});
    return {};
  }
  constexpr status set_input(int position, bytes contents) {
    return set(main().inputs[position], contents);
  }

  /// One inference.
  constexpr status run() { return run_graph(frames_[0]); }

  /// Runs one node of the main graph, for callers that run the others by different means.
  constexpr status run_node(int index) { return run_node(frames_[0], main().nodes[index]); }

 private:
  struct frame {
    graph g{};
    vector<byte_vector> values{};
    vector<int> handles{};  ///< The resource that each tensor stands for, or `none`.
    bool called = false;

    constexpr void assign(int tensor, byte_vector contents) {
      values[tensor] = std::move(contents);
      g.tensors[tensor].data = values[tensor];
    }
  };

  constexpr status run_graph(frame& f) {
    for (const node& n : f.g.nodes) {
      if (status outcome = run_node(f, n); !outcome) return outcome;
    }
    return {};
  }

  constexpr status run_node(frame& f, const node& n) {
    if (const verdict sound = settle_shapes(f.g, n); !sound) return failure_of(f.g, n, sound.why);
    if (n.is<op::call_once>()) {
      frame& callee = frames_[n.attributes.subgraph];
      return std::exchange(callee.called, true) ? status{} : run_graph(callee);
    }
    if (n.is<op::var_handle>()) {
      f.handles[n.outputs[0]] = resources_.index_of(n);
      return {};
    }
    if (n.is<op::read_variable, op::assign_variable>()) {
      const status outcome = access_resource(f, n);
      return outcome ? outcome : failure_of(f.g, n, outcome.why);
    }
    result<evaluation> done = evaluate(f.g, n);
    if (!done) return done.error();
    for (state_update& update : done->updates) {
      f.assign(n.inputs[update.operand], std::move(update.contents));
    }
    for (int i = 0; i < n.outputs.count(); ++i) f.assign(n.outputs[i], std::move(done->outputs[i]));
    return {};
  }

  constexpr status access_resource(frame& f, const node& n) {
    const int handle = f.handles[n.inputs[0]];
    if (handle == none) return fail("its handle does not come from VAR_HANDLE");
    byte_vector& contents = resources_[handle];
    if (n.is<op::assign_variable>()) {
      contents = byte_vector{f.g.input_of(n, 1).data};
      return {};
    }
    // As in TFLite Micro. Vela relies on it: it may move CALL_ONCE after the first reads.
    if (contents.empty()) contents = initial_resource(f.g.output_of(n));
    if (contents.size() != f.g.output_of(n).size_bytes()) {
      return fail("the variable holds ", contents.size(), " bytes instead of ",
                  f.g.output_of(n).size_bytes());
    }
    f.assign(n.outputs[0], contents);
    return {};
  }

  vector<frame> frames_;
  resource_table<byte_vector> resources_;
};

}  // namespace carina::reference
