#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "carina/core/status.hpp"
#include "carina/graph/connections.hpp"
#include "carina/graph/graph.hpp"
#include "carina/graph/limits.hpp"
#include "carina/npu/lower/array.hpp"
#include "carina/npu/lower/formula.hpp"
#include "carina/npu/lower/limits.hpp"
#include "carina/npu/lower/traversal.hpp"
#include "carina/npu/program/program.hpp"
#include "carina/npu/target/accelerator.hpp"

namespace carina::npu {

/// A node that needs more primitives than this would swamp the command stream.
inline constexpr int most_primitives_per_node = 32768;

/// What the lowering of one node reads, and how it adds to the program.
///
/// The first failure sticks and later primitives are dropped, so a lowering need not check each
/// step. A loop that may be long should stop once `refused()`.
class context {
 public:
  constexpr context(const carina::graph& g, const connections& links, const npu::accelerator& npu,
                    program& out, int node_index)
      : graph_{&g},
        links_{&links},
        accelerator_{&npu},
        program_{&out},
        node_{node_index},
        first_primitive_{out.primitives.count()} {}

  // The node.

  constexpr const carina::graph& graph() const { return *graph_; }
  constexpr const connections& links() const { return *links_; }
  constexpr const npu::accelerator& accelerator() const { return *accelerator_; }
  constexpr const carina::node& node() const { return graph_->nodes[node_]; }
  constexpr const carina::attributes& attributes() const { return node().attributes; }
  constexpr const tensor& input_tensor(int index = 0) const {
    return graph_->input_of(node(), index);
  }
  constexpr const tensor& output_tensor(int index = 0) const {
    return graph_->output_of(node(), index);
  }

  /// The node that writes a tensor of the graph, or null.
  constexpr const carina::node* producer(int tensor_index) const {
    const int index = links_->producer[tensor_index];
    return index == none ? nullptr : &graph_->nodes[index];
  }

  // Failure.

  constexpr bool refused() const { return !outcome_; }
  constexpr const status& outcome() const { return outcome_; }
  constexpr void require(status condition) {
    if (outcome_) outcome_ = std::move(condition);
  }
  constexpr void refuse(const auto&... reason) { require(fail(reason...)); }

  // Data. `map()` turns an array into a view. Booleans appear as uint8.

  /// A tensor of this node or an earlier one.
  constexpr array contents(int tensor_index) const {
    const tensor& t = graph_->tensors[tensor_index];
    const element_type type = t.type == element_type::boolean ? element_type::uint8 : t.type;
    return array{program_->buffer_of[tensor_index], type, t.zero_point()}.reshaped(t.shape);
  }
  constexpr array input(int index = 0) const { return contents(node().inputs[index]); }
  constexpr array output(int index = 0) const { return contents(node().outputs[index]); }
  constexpr const buffer& storage(const array& a) const { return program_->buffers[a.buffer]; }

  constexpr array temporary(const shape& size, element_type type, std::int32_t zero_point = 0) {
    return array{add_buffer(size.elements() * size_of(type), {}), type, zero_point}.reshaped(size);
  }
  constexpr view temporary_map(extent size, element_type type, std::int32_t zero_point = 0) {
    return temporary({size.h, size.w, size.c}, type, zero_point).map();
  }

  /// Keeps computed bytes, such as weights, for as long as the program lives.
  constexpr bytes keep(byte_vector data) { return program_->pool.keep(std::move(data)); }

  /// A constant whose element `i` is `value_at(i)`.
  constexpr array constant(const shape& size, element_type type, auto value_at) {
    byte_vector data(size.elements() * size_of(type));
    for (std::int64_t i = 0, count = size.elements(); i < count; ++i) {
      store_element(data.data(), type, i, value_at(i));
    }
    const std::int64_t size_bytes = data.size();
    return array{add_buffer(size_bytes, keep(std::move(data))), type}.reshaped(size);
  }
  constexpr array constant(std::int64_t value, element_type type = element_type::int32) {
    return constant(shape{}, type, [value](std::int64_t) { return value; });
  }

  /// `data` is as the hardware holds it, and must outlive the program or come from `keep`.
  constexpr int add_table(bytes data) {
    program_->tables.push_back(data);
    return program_->tables.count() - 1;
  }

  constexpr int add_filter(filter added) {
    require(detail::check_filter(added));
    program_->filters.push_back(std::move(added));
    return program_->filters.count() - 1;
  }

  /// Valid until the next `add_filter`.
  constexpr const filter& filter_at(int index) const { return program_->filters[index]; }

  /// Makes the node's output another name for the buffer of `source`. No work may follow.
  constexpr void alias_output(const array& source) {
    if (!refused()) program_->buffer_of[node().outputs[0]] = source.buffer;
  }

  // Work.

  constexpr void emit(primitive added) {
    if (program_->primitives.count() - first_primitive_ == most_primitives_per_node) {
      refuse("it needs more than ", most_primitives_per_node, " NPU operations");
    }
    if (!refused()) require(check_limits(added, *program_));
    if (refused()) return;
    added.node = node_;
    program_->primitives.push_back(added);
  }

  /// Removes the node's primitives so far, so that they can be emitted again in another form.
  constexpr vector<primitive> take_primitives() {
    vector<primitive> taken;
    taken.append({program_->primitives.begin() + first_primitive_, program_->primitives.end()});
    program_->primitives.resize(first_primitive_);
    return taken;
  }

  /// Computes `f` into `to`.
  constexpr void store(const array& to, formula f) {
    const bool binary = is_binary(f.settings.operation);
    if (binary) arrange_operands(f, to.shape);
    const array& first = f.first.values;
    const array& second = f.second.values;
    if (!first.broadcasts_to(to.shape) || !second.broadcasts_to(to.shape)) {
      refuse("it would compute ", to.shape, " values from ",
             broadcast_shape(first.shape, second.shape));
    }
    if (refused() || to.shape.elements() == 0) return;
    const traversal maps{first.broadcast(to.shape), second.broadcast(to.shape), to};
    maps.for_each(largest_dimension, [&](const view& ifm, const view& ifm2, const view& ofm) {
      f.settings.ifm = ifm;
      f.settings.ofm = ofm;
      if (binary) f.settings.ifm2 = ifm2;
      emit(f.settings);
      return !refused();
    });
  }

  /// Computes `f` into a new temporary.
  constexpr array let(const formula& f, element_type type = element_type::int32,
                      std::int32_t zero_point = 0) {
    const array result = temporary(f.size(), type, zero_point);
    store(result, f);
    return result;
  }

  /// Copies elements of any size, repeating `from` if it broadcasts to `to`.
  constexpr void copy(const array& to, const array& from) {
    if (to.element_bytes() != from.element_bytes() || !from.broadcasts_to(to.shape)) {
      refuse("it would copy ", from.shape, ' ', name_of(from.type), " to ", to.shape, ' ',
             name_of(to.type));
    }
    if (refused() || to.shape.elements() == 0) return;
    // Pooling takes at most 16 bits, so wider elements go as several channels.
    const int halves = to.element_bytes() > 2 ? to.element_bytes() / 2 : 1;
    const auto as_copied = [&](view v) {
      v.type = to.element_bytes() > 1 ? element_type::int16 : to.type;
      v.zero_point = halves > 1 ? 0 : to.zero_point;
      v.shape.c *= halves;
      return v;
    };
    const traversal maps{from.broadcast(to.shape), {}, to};
    maps.for_each(largest_dimension / halves, [&](const view& ifm, const view&, const view& ofm) {
      emit({.ifm = as_copied(ifm), .ofm = as_copied(ofm)});
      return !refused();
    });
  }

  /// Gives the node's int32 numbers their place. Reading each from flash would take longer than a
  /// small operation does, so when there are several, one copy brings them all to SRAM.
  constexpr void finish() {
    constexpr int fewest_to_copy = 4;
    if (refused() || numbers_.empty()) return;
    const array stored = constant({numbers_.count()}, element_type::int32,
                                  [this](std::int64_t i) { return numbers_[i]; });
    if (number_uses_ < fewest_to_copy) {
      program_->buffers[number_buffer_].data = storage(stored).data;
      return;
    }
    array staged = stored;
    staged.buffer = number_buffer_;
    copy(staged, stored);
    vector<primitive>& all = program_->primitives;
    std::rotate(all.begin() + first_number_use_, all.end() - 1, all.end());
  }

 private:
  constexpr int add_buffer(std::int64_t size_bytes, bytes data) {
    if (size_bytes > max_tensor_bytes) refuse("it needs a temporary of ", size_bytes, " bytes");
    program_->buffers.push_back(
        {.size_bytes = size_bytes, .data = data, .tensor = node().outputs[0]});
    return program_->buffers.count() - 1;
  }

  constexpr array pooled(std::int32_t number) {
    if (number_uses_++ == 0) {
      number_buffer_ = add_buffer(0, {});
      first_number_use_ = program_->primitives.count();
    }
    const std::ptrdiff_t index =
        std::find(numbers_.begin(), numbers_.end(), number) - numbers_.begin();
    if (index == numbers_.size()) numbers_.push_back(number);
    program_->buffers[number_buffer_].size_bytes = 4 * numbers_.size();
    return {.buffer = number_buffer_, .type = element_type::int32, .offset = 4 * index};
  }

  /// How well an operand suits the first input, which the hardware cannot broadcast along channels.
  static constexpr std::int64_t fullness(const operand& o, const shape& size) {
    if (o.is_number()) return -1;
    const bool all_channels = o.values.shape.from_back(0) == size.from_back(0);
    return o.values.shape.elements() + (all_channels ? size.elements() : 0);
  }

  /// Puts the operand that is broadcast second, and in the scalar register if it fits.
  constexpr void arrange_operands(formula& f, const shape& size) {
    if (fullness(f.second, size) > fullness(f.first, size)) {
      std::swap(f.first, f.second);
      f.settings.swapped = true;
    }
    const element_type type = f.first.values.type;
    array& second = f.second.values;
    // Only a U85's scalar register has 32 bits.
    const bool fits = type != element_type::int32 || accelerator_->is_u85();
    if (f.second.is_number()) {
      if (!fits) {
        second = pooled(f.second.number);
      } else {
        second.type = type;
        f.settings.scalar = f.second.number;
      }
    } else if (fits && second.shape.elements() == 1 && storage(second).constant()) {
      const char* const value = storage(second).data.data() + second.offset;
      f.settings.scalar = static_cast<std::int32_t>(load_element(value, second.type, 0));
      second = {none, second.type, second.zero_point};
    }
  }

  const carina::graph* graph_;
  const connections* links_;
  const npu::accelerator* accelerator_;
  program* program_;
  int node_;
  int first_primitive_;
  status outcome_;
  vector<std::int32_t> numbers_;
  int number_buffer_ = none;
  int number_uses_ = 0;
  int first_number_use_ = 0;  ///< A primitive.
};

}  // namespace carina::npu
