// Changing bytes at random seldom leaves shapes that fit together. These edits do, so their
// nonsense reaches the rewrites, the lowerings and the kernels.
#include <cfloat>
#include <cmath>
#include <concepts>
#include <type_traits>

#include "carina/formats/tflite_options.hpp"
#include "carina/graph/validation.hpp"
#include "engine/formats.hpp"
#include "fuzz/targets.hpp"
#include "random/draft.hpp"

namespace carina::fuzz {
namespace {

using enum element_type;

int extreme_size(test::dice& d) {
  if (d.one_in(2)) return d.between(0, 5);
  const int power = 1 << d.between(2, 30);
  return power + d.between(-1, 1);
}

/// There is no writer of TOSA, so this finds the shapes in the file and changes a size in them.
byte_vector with_another_size(bytes file, const graph& g, test::dice d) {
  const shape& chosen = g.tensors[d.between(0, g.tensors.size() - 1)].shape;
  const int before = chosen.from_back(d.between(0, chosen.rank()));
  const int after = extreme_size(d);
  byte_vector changed{file};
  for (const tensor& t : g.tensors) {
    byte_vector stored;
    append_integer(stored, t.shape.rank());
    for (const int size : t.shape) append_integer(stored, size);
    char* const list = std::ranges::search(changed, stored).begin();
    for (int axis = 0; list != changed.end() && axis < t.shape.rank(); ++axis) {
      if (t.shape[axis] == before && !t.constant()) store(list + 4 * (axis + 1), after);
    }
  }
  return changed;
}

class vandal : test::dice {
 public:
  vandal(graph& g, std::uint64_t seed) : dice{seed}, g_{g} {}

  void edit() {
    using edit_function = void (vandal::*)();
    for (int edits = pick({1, 1, 2, 3}); edits > 0; --edits) {
      (this->*pick<edit_function>({&vandal::resize, &vandal::resize, &vandal::resize,
                                   &vandal::reshape, &vandal::rescale, &vandal::rescale,
                                   &vandal::retype, &vandal::set_option, &vandal::set_option,
                                   &vandal::set_values, &vandal::set_values, &vandal::rewire,
                                   &vandal::change_role}))();
    }
  }

  /// Gives outputs the shapes that their inputs imply, or leaves them open, as some converters do.
  void follow_shapes() {
    bool open = false;
    for (const node& n : g_.nodes) {
      for (int i = 0; i < n.outputs.count(); ++i) {
        tensor& output = g_.tensors[n.outputs[i]];
        const result<inferred_shape> inferred = infer_shape(g_, n, i);
        open = open || (inferred && !*inferred && one_in(3));
        if (open) {
          output.shape = {};
        } else if (inferred && *inferred) {
          output.shape = **inferred;
        }
        if (!check_shape(output)) return;
      }
    }
  }

 private:
  static constexpr std::int64_t most_constant_bytes = 4096;

  int any_index() { return between(0, g_.tensors.size() - 1); }
  tensor& any_tensor() { return g_.tensors[any_index()]; }
  node& any_node() { return g_.nodes[between(0, g_.nodes.size() - 1)]; }

  int any_size() { return extreme_size(*this); }
  std::int64_t any_integer() {
    if (one_in(8)) return pick<std::int64_t>({INT32_MIN, INT32_MAX, INT64_MIN, INT64_MAX});
    return one_in(4) ? -any_size() : any_size();
  }
  float any_real() {
    if (one_in(4)) return pick({0.0F, FLT_TRUE_MIN, FLT_MIN, FLT_MAX});
    return std::ldexp(factor(1), one_in(2) ? between(-40, 40) : between(-126, 126));
  }

  /// Repeats or cuts a constant's data and scales to suit its shape.
  void refit(tensor& t) {
    quantisation& q = t.quantisation;
    if (!check_shape(t) || (t.constant() && t.size_bytes() > most_constant_bytes)) return;
    if (q.per_channel() && q.axis < t.shape.rank() && t.constant()) {
      q.scales.resize(t.shape[q.axis], q.scale());
      q.zero_points.resize(t.shape[q.axis], q.zero_point());
    }
    if (!t.constant()) return;
    byte_vector data(t.size_bytes());
    for (int i = 0; i < data.count(); ++i) data[i] = t.data[i % t.data.size()];
    t.data = g_.pool.keep(std::move(data));
  }

  /// Changes one size wherever it occurs, so that operands still agree.
  void resize() {
    const shape chosen = any_tensor().shape;
    if (chosen.rank() == 0) return;
    const int axis = between(0, chosen.rank() - 1);
    const int size = any_size();
    const bool constants_too = one_in(2);
    for (tensor& t : g_.tensors) {
      if (t.constant() && !constants_too) continue;
      for (int i = 0; i < t.shape.rank(); ++i) {
        if (t.shape[i] == chosen[axis] && (i == axis || chosen[axis] > 4)) t.shape[i] = size;
      }
      refit(t);
    }
  }

  void reshape() {
    tensor& t = any_tensor();
    shape other;
    for (int back = between(0, shape::max_rank) - 1; back >= 0; --back) {
      other.push_back(one_in(6) ? any_size() : t.shape.from_back(back));
    }
    t.shape = other;
    refit(t);
  }

  /// Changes one tensor's quantisation, or that of all that share it.
  void rescale() {
    tensor& chosen = any_tensor();
    const quantisation before = chosen.quantisation;
    quantisation& q = chosen.quantisation;
    if (!q.present() || one_in(10)) {
      q = q.present() ? quantisation{} : quantisation{{any_real()}, {0}};
    } else if (one_in(4)) {
      const std::int64_t point = range_of(chosen.type).clamp(any_integer());
      q.zero_points = vector<std::int32_t>(q.scales.size(), static_cast<std::int32_t>(point));
    } else {
      q.scales[between(0, q.scales.size() - 1)] = any_real();
    }
    if (one_in(2)) return;
    for (tensor& t : g_.tensors) {
      if (t.quantisation == before) t.quantisation = q;
    }
  }

  void retype() {
    tensor& chosen = any_tensor();
    const element_type before = chosen.type;
    const element_type after = one_in(4) ? static_cast<element_type>(between(0, 19))
                                         : pick({int8, uint8, int16, int32, int64, float32});
    const bool all = one_in(2);
    for (tensor& t : g_.tensors) {
      if (&t != &chosen && (!all || t.type != before)) continue;
      t.type = after;
      for (std::int32_t& point : t.quantisation.zero_points) {
        point = static_cast<std::int32_t>(range_of(after).clamp(point));
      }
      refit(t);
    }
  }

  template <class Option>
  void scramble(Option&& option) {
    using type = std::remove_cvref_t<Option>;
    if constexpr (requires { option.value; }) {
      scramble(option.value);
    } else if constexpr (std::same_as<type, float>) {
      option = one_in(3) ? -any_real() : any_real();
    } else if constexpr (std::same_as<type, int>) {
      option = static_cast<int>(any_integer());
    } else if constexpr (std::is_scalar_v<type>) {
      option = static_cast<type>(between(0, one_in(2) ? 1 : 5));
    }
  }

  void set_option() {
    node& n = any_node();
    n.source = none;
    tflite::map_options(n.kind, n.attributes, [this](auto&&... options) {
      ((one_in(static_cast<int>(sizeof...(options))) ? scramble(options) : void()), ...);
    });
  }

  void set_values() {
    tensor& t = any_tensor();
    if (!t.constant() || size_of(t.type) == 0) return;
    byte_vector data{t.data};
    const int count = data.count() / size_of(t.type);
    const int only = one_in(3) ? none : between(0, count);
    const std::int64_t value = range_of(t.type).clamp(any_integer());
    for (int i = 0; i < count; ++i) {
      if (only == none || i == only) store_element(data.data(), t.type, i, value);
    }
    t.data = g_.pool.keep(std::move(data));
  }

  void rewire() {
    node& n = any_node();
    if (n.inputs.empty() || one_in(2)) {
      const int kind = between(0, operator_table.size() - 1);
      if (operator_table[kind].tflite_code < 0) return;
      n = {kind, n.inputs, n.outputs, n.attributes};
      while (n.inputs.size() < n.info().min_inputs) n.inputs.push_back(any_index());
      if (n.inputs.size() > n.info().max_inputs) n.inputs.resize(n.info().max_inputs);
    } else {
      n.inputs[between(0, n.inputs.size() - 1)] = one_in(4) ? none : any_index();
    }
  }

  /// Makes a tensor an input, an output, a variable or a constant.
  void change_role() {
    const int index = any_index();
    tensor& t = g_.tensors[index];
    switch (between(0, 3)) {
      case 0:
        t.data = {};
        g_.inputs.push_back(index);
        break;
      case 1: g_.outputs.push_back(index); break;
      case 2: t.variable = !t.variable; break;
      default:
        t.data = std::string_view{"\1\0\0\0", 4};
        refit(t);
        g_.inputs.erase_if([index](int input) { return input == index; });
    }
  }

  graph& g_;
};

}  // namespace

byte_vector edited(bytes file, std::uint64_t seed) {
  constexpr std::uint64_t attempts = 20;
  const result<model> original = engine::read(file);
  if (!original || original->main().nodes.empty() || original->main().tensors.empty()) return {};
  for (std::uint64_t attempt = 0; attempt < attempts; ++attempt) {
    if (original->source.empty()) {
      byte_vector changed =
          with_another_size(file, original->main(), test::dice{seed * attempts + attempt});
      if (engine::read(changed)) return changed;
      continue;
    }
    model copy = *original;
    vandal edits{copy.main(), seed * attempts + attempt};
    edits.edit();
    if (!validate_structure(copy)) continue;
    edits.follow_shapes();
    if (!validate(copy)) continue;
    if (result<byte_vector> written = engine::write(copy)) return *std::move(written);
  }
  return {};
}

}  // namespace carina::fuzz
