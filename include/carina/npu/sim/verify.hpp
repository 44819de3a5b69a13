#pragma once

#include <algorithm>
#include <cstdint>
#include <future>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>

#include "carina/core/status.hpp"
#include "carina/graph/graph.hpp"
#include "carina/graph/operands.hpp"
#include "carina/graph/validation.hpp"
#include "carina/npu/sim/cpu.hpp"
#include "carina/npu/sim/simulator.hpp"
#include "carina/npu/sim/test_inputs.hpp"
#include "carina/npu/sim/verification.hpp"
#include "carina/reference/interpreter.hpp"
#include "carina/rewrite/standard_rewrites.hpp"

namespace carina::npu::sim {

namespace detail {

/// An application must be able to use either model in the same way.
inline status check_interface(const graph& original, const graph& compiled, std::string_view what,
                              vector<int> graph::* list) {
  const int count = (original.*list).count();
  if ((compiled.*list).size() != count) {
    return fail("the original has ", count, ' ', what, "s and the compiled model ",
                (compiled.*list).size());
  }
  for (int i = 0; i < count; ++i) {
    const tensor& a = original.tensors[(original.*list)[i]];
    const tensor& b = compiled.tensors[(compiled.*list)[i]];
    const bool same_size = a.shape.elements() == b.shape.elements() || stands_for(a.shape, b.shape);
    if (a.type != b.type || !same_size) {
      return fail(what, ' ', i, " is ", name_of(a.type), ' ', a.shape, " in the original and ",
                  name_of(b.type), ' ', b.shape, " in the compiled model");
    }
    if (is_narrow_integer(a.type) && a.quantisation.present() &&
        (a.scale() != b.scale() || a.zero_point() != b.zero_point())) {
      return fail(what, ' ', i, " is quantised differently in the two models");
    }
  }
  return {};
}

inline constexpr int most_inferences = 8 * pattern_count;

/// Many for a small model and few for a large one, so that verifying takes seconds.
inline int inferences_for(const graph& g) {
  constexpr double macs_per_element = 32;  // As much work as producing an element.
  double macs = 1;
  for (const node& n : g.nodes) {
    if (n.outputs.empty()) continue;
    const shape& out = g.output_of(n).shape;
    double per_element = macs_per_element;
    if (has_filter(n)) {
      per_element +=
          static_cast<double>(g.input_of(n, 1).shape.elements()) / std::max(out.from_back(0), 1);
    }
    macs += per_element * static_cast<double>(out.elements());
  }
  const int least = macs > 2e9 ? pattern_count / 2 : pattern_count;
  return static_cast<int>(std::clamp<double>(1e9 / macs, least, most_inferences));
}

inline std::string element_text(element_type type, bytes values, std::int64_t index) {
  std::ostringstream out;
  out.precision(9);
  if (type == element_type::float32) {
    out << reference::real_at({.data = values}, index);
  } else {
    // `load_element` reads the 16-bit floats' bits only under an integer's name.
    const bool half = type == element_type::float16 || type == element_type::bfloat16;
    out << load_element(values.data(), half ? element_type::uint16 : type, index);
  }
  return out.str();
}

/// Empty if they agree.
inline text difference(element_type type, bytes expected, bytes actual) {
  if (expected.size() != actual.size()) {
    return text::of("has ", actual.size(), " bytes instead of ", expected.size());
  }
  if (std::ranges::equal(expected, actual)) return {};
  if (size_of(type) == 0) type = element_type::uint8;
  const int size = size_of(type);
  std::int64_t count = 0;
  std::int64_t first = 0;
  for (std::int64_t i = std::ssize(expected) / size - 1; i >= 0; --i) {
    if (std::equal(&expected[i * size], &expected[i * size] + size, &actual[i * size])) continue;
    ++count;
    first = i;
  }
  return text::of("differs in ", count, " of ", std::ssize(expected) / size, " values; value ",
                  first, " is ", element_text(type, actual, first), " instead of ",
                  element_text(type, expected, first));
}

class verifier {
 public:
  verifier(const model& original, const model& compiled)
      : original_{original}, expected_{original}, actual_{compiled} {}

  result<verification> run(const verify_options& options) {
    const graph& g = original_.main();
    const status refusal = run_inferences(options);
    graph rewritten = g;
    actual_.audit_filters(g, standard_rewrites.run(rewritten) ? rewritten : g);
    seen_.findings = actual_.findings();
    if (seen_.inferences == 0 && seen_.passed()) {
      return fail("the original model does not run: ", refusal.why);
    }
    for (const node& n : expected_.main().nodes) {
      if (needs_stand_in(expected_.main(), n)) seen_.stand_ins.emplace_back(n.name());
    }
    return std::move(seen_);
  }

 private:
  /// What the original makes of one set of inputs.
  struct expectation {
    vector<byte_vector> inputs;
    vector<byte_vector> outputs{};
    status outcome{};
  };

  /// An original that is slow enough to be worth a thread runs an inference ahead on one.
  /// Returns its last refusal, if any.
  status run_inferences(const verify_options& options) {
    const graph& g = original_.main();
    input_maker maker{g, options.seed};
    const int usual = inferences_for(g);
    const int attempts = options.inferences > 0 ? options.inferences : usual;
    const auto pattern_of = [](int i) { return static_cast<pattern>(i % pattern_count); };
    const auto start = [&](int i) {
      return std::async([&, i] { return expect(maker.make(pattern_of(i))); });
    };
    status refusal;
    std::future<expectation> next;
    for (int i = 0; i < attempts && actual_.runnable() && seen_.differences.empty(); ++i) {
      if (options.progress) options.progress(i, attempts);
      expectation wanted = next.valid() ? next.get() : expect(maker.make(pattern_of(i)));
      if (!wanted.outcome) {
        // Such as a division by zero. The original defines no result, so both start afresh.
        refusal = std::move(wanted.outcome);
        expected_ = reference::interpreter{original_};
        actual_.reset();
        continue;
      }
      if (usual < most_inferences && i + 1 < attempts) next = start(i + 1);
      compare(wanted.outputs, actual_.run(wanted.inputs),
              text::of("inference ", i + 1, " (", name_of(pattern_of(i)), "): "));
    }
    return refusal;
  }

  expectation expect(vector<byte_vector> inputs) {
    expectation made{std::move(inputs)};
    made.outcome = run_original(made.inputs);
    for (int position = 0; position < original_.main().outputs.count(); ++position)
      made.outputs.push_back(byte_vector{expected_.output(position)});
    return made;
  }

  status run_original(const vector<byte_vector>& inputs) {
    for (int position = 0; position < inputs.count(); ++position) {
      if (status given = expected_.set_input(position, inputs[position]); !given) return given;
    }
    for (int index = 0; index < original_.main().nodes.count(); ++index) {
      if (status done = run_on_cpu(expected_, index); !done) return done;
    }
    return {};
  }

  void compare(const vector<byte_vector>& outputs, const status& simulated, const text& when) {
    const auto note = [&](const auto&... parts) {
      seen_.differences.emplace_back(text::of(when, parts...).view());
    };
    if (!simulated) {
      if (actual_.runnable()) note("the compiled model fails: ", simulated.why);
      return;
    }
    ++seen_.inferences;
    const graph& g = original_.main();
    for (int position = 0; position < g.outputs.count(); ++position) {
      const bytes expected = outputs[position];
      const int output = g.outputs[position];
      const text wrong = difference(g.tensors[output].type, expected, actual_.output(position));
      if (!wrong.empty()) note("output ", position, ", ", tensor_label{g, output}, ", ", wrong);
      seen_.compared_bytes += std::ssize(expected);
    }
  }

  const model& original_;
  reference::interpreter expected_;
  simulator actual_;
  verification seen_;
};

}  // namespace detail

/// Runs `original` on the reference interpreter and `compiled` on the simulator, on one sequence of
/// seeded inputs, until their outputs differ. Fails if the two cannot be compared at all.
inline result<verification> verify(const model& original, const model& compiled,
                                   const verify_options& options = {}) {
  for (const node& n : original.main().nodes) {
    if (n.is<op::ethos_u>()) return fail("the original model is itself a compiled one");
  }
  for (const model* each : {&original, &compiled}) {
    if (status within = check_runnable(*each); !within) return within;
  }
  const graph& a = original.main();
  const graph& b = compiled.main();
  if (status same = detail::check_interface(a, b, "input", &graph::inputs); !same) return same;
  if (status same = detail::check_interface(a, b, "output", &graph::outputs); !same) return same;
  return detail::verifier{original, compiled}.run(options);
}

}  // namespace carina::npu::sim
