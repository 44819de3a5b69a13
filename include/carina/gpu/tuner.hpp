#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "carina/gpu/device.hpp"

/// Searches for better variants than the policies choose, by timing them.
namespace carina::gpu {

/// One shape that a model needs, and the best variant for it so far.
struct tuning_task {
  number type = number::f32;
  bool is_depthwise = false;
  gemm_shape gemm_size{};
  depthwise_shape depthwise_size{};
  gemm_variant gemm{};
  depthwise_variant depthwise{};
  /// Makes a plan that has this shape and no other.
  std::function<result<plan>(const plan_options&)> make_plan{};
  double policy_seconds = 0;  ///< 0 until it has been timed.
  double best_seconds = 0;

  bool improved() const { return best_seconds < policy_seconds; }
};

namespace detail {

inline void nudge(int& value, int most, std::mt19937& random) {
  value = random() % 2 == 0 ? std::min(2 * value, most) : std::max(value / 2, 1);
}

inline void mutate(gemm_variant& v, std::mt19937& random) {
  if (v.local == driver_chooses && random() % 4 == 0) v.local = {8, 8};
  switch (random() % 12) {
    case 0: return nudge(v.columns, 8, random);
    case 1: return nudge(v.rows, 8, random);
    case 2: return nudge(v.depth, 64, random);
    case 3: return nudge(v.a_lanes, 16, random);
    case 4: return nudge(v.b_lanes, 8, random);
    case 5: return v.local == driver_chooses ? void() : nudge(v.local.x, 64, random);
    case 6: return v.local == driver_chooses ? void() : nudge(v.local.y, 32, random);
    case 7: return nudge(v.slices, 128, random);
    case 8: return nudge(v.unroll, 8, random);
    case 9: v.panel = v.panel == 0 ? 4 * v.columns : 0; break;
    case 10: v.interleave = v.reshaped() ? 0 : 1; break;
    default: v.staged = !v.staged;
  }
}

inline void mutate(depthwise_variant& v, std::mt19937& random) {
  switch (random() % 5) {
    case 0: return nudge(v.channels, 4, random);
    case 1: return nudge(v.width, 4, random);
    case 2: return nudge(v.height, 8, random);
    case 3: v.weights = static_cast<depthwise_weights>(random() % 3); break;
    default: v.group = 32 << random() % 4;
  }
}

/// The task with a valid variant near its own, or unchanged if none turns up.
inline tuning_task neighbour_of(const tuning_task& task, std::mt19937& random) {
  for (int attempt = 0; attempt < 100; ++attempt) {
    tuning_task next = task;
    for (auto changes = 1 + random() % 3; changes > 0; --changes) {
      task.is_depthwise ? mutate(next.depthwise, random) : mutate(next.gemm, random);
    }
    if (next.gemm == task.gemm && next.depthwise == task.depthwise) continue;
    next.gemm.name = next.depthwise.name = "tuned";
    if (task.is_depthwise ? is_valid(next.depthwise, task.type, task.depthwise_size)
                          : is_valid(next.gemm, task.type)) {
      return next;
    }
  }
  return task;
}

inline result<double> time_task(device& d, plan_options options, const tuning_task& task) {
  options.gemm = [&](number, gemm_shape) { return task.gemm; };
  options.depthwise = [&](number, const depthwise_shape&) { return task.depthwise; };
  const result<plan> made = task.make_plan(options);
  if (!made) return made.error();
  const result<std::unique_ptr<program>> loaded = d.load(*made);
  if (!loaded) return loaded.error();
  for (int i = 0; i < std::ssize(made->inputs); ++i) {
    const byte_vector ones(made->inputs[i].size_bytes(), 0x3c);  // An ordinary number in any type.
    if (status set = (*loaded)->set_input(i, ones); !set) return set;
  }
  return time_runs(**loaded, 0.02);
}

}  // namespace detail

/// Times each task's own variant and then tries neighbours of the best, giving slow tasks the most
/// turns. No trial but the first starts after `seconds`. `progress` is given the time spent and the
/// trials made.
inline status tune(device& d, const plan_options& options, std::vector<tuning_task>& tasks,
                   double seconds, const std::function<void(double, int)>& progress) {
  const auto start = std::chrono::steady_clock::now();
  const auto spent = [&] {
    return std::chrono::duration<double>{std::chrono::steady_clock::now() - start}.count();
  };
  std::mt19937 random{1};
  std::vector<double> weights;
  for (int trial = 0; !tasks.empty() && (trial == 0 || spent() < seconds);
       progress(spent(), ++trial)) {
    // At most every other trial times a new task, so that a short search still improves some.
    if (weights.size() < tasks.size() && trial % 2 == 0) {
      tuning_task& task = tasks[weights.size()];
      const result<double> taken = detail::time_task(d, options, task);
      if (!taken) return taken.error();
      weights.push_back(task.best_seconds = task.policy_seconds = *taken);
      continue;
    }
    tuning_task& task = tasks[std::discrete_distribution{weights.begin(), weights.end()}(random)];
    tuning_task next = detail::neighbour_of(task, random);
    // A variant that the device refuses is simply not better; nor is one within the noise.
    const result<double> taken = detail::time_task(d, options, next);
    if (!taken || *taken > 0.97 * task.best_seconds) continue;
    if (next.gemm == task.gemm && next.depthwise == task.depthwise) continue;
    next.best_seconds = *taken;
    task = std::move(next);
  }
  return {};
}

}  // namespace carina::gpu
