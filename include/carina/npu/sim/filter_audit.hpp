#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <span>
#include <unordered_map>
#include <vector>

#include "carina/graph/graph.hpp"
#include "carina/graph/operands.hpp"
#include "carina/graph/validation.hpp"
#include "carina/npu/sim/filter_bank.hpp"
#include "carina/npu/sim/findings.hpp"
#include "carina/reference/parameters/weighted.hpp"

namespace carina::npu::sim {

/// Finds damage to weights, biases and scales that no input may reveal, by comparing them with the
/// original model's.
///
/// A compiler may reorder, fold, split or invent filters, so a difference alone proves nothing.
/// What no compiler does is reproduce most of a layer's channels exactly and one of them nearly.
/// Channels are therefore recognised by their non-zero weights, in any order, and a bank is judged
/// only where three quarters of its channels line up with one layer's.
class filter_audit {
 public:
  explicit filter_audit(const graph& original) : g_{original} {
    for (const node& n : g_.nodes) {
      if (!has_plain_filter(n)) continue;
      for (int c = 0; c < outputs_of(n); ++c) {
        const auto [entry, is_new] = by_fingerprint_.try_emplace(fingerprint(weights_of({&n, c})));
        entry->second = is_new ? source{&n, c} : source{};  // One that recurs identifies nothing.
      }
    }
  }

  /// True when the bank is some adjacent channels of one layer, unchanged.
  bool holds(const filter_bank& bank) const {
    const source first = locate(bank);
    bool same = has_channels(first, bank.channels.count());
    for (int c = 0; same && c < bank.channels.count(); ++c) {
      same = fingerprint(bank.row(c)) == fingerprint(weights_of(first + c)) &&
             has_same_scale(bank.channels[c], first + c);
    }
    return same;
  }

  void check(const filter_bank& bank, finding_log& log) const {
    const int count = bank.channels.count();
    const source first = locate(bank);
    if (!has_channels(first, count)) return;
    std::vector<int> other_weights;
    std::vector<int> other_scale;
    for (int c = 0; c < count; ++c) {
      if (fingerprint(bank.row(c)) != fingerprint(weights_of(first + c))) {
        other_weights.push_back(c);
      } else if (!has_same_scale(bank.channels[c], first + c)) {
        other_scale.push_back(c);
      }
    }
    if (4 * std::ssize(other_weights) > count) return;
    for (const int c : other_weights) check_weights(bank.row(c), first + c, log);
    if (4 * std::ssize(other_weights) + 4 * std::ssize(other_scale) > count) return;
    for (const int c : other_scale) {
      const filter_bank::channel& own = bank.channels[c];
      report(first + c, log, "the bias ", own.bias, " and the scale ", own.scaling.multiplier,
             " >> ", own.scaling.shift);
    }
  }

 private:
  /// An output channel of the original model.
  struct source {
    const node* layer = nullptr;
    int channel = 0;

    source operator+(int channels) const { return {layer, channel + channels}; }
    friend bool operator==(source, source) = default;
  };

  static std::uint64_t fingerprint(const auto& weights) {
    std::uint64_t sum = 0;
    for (const std::int16_t weight : weights) {
      const std::uint64_t spread = static_cast<std::uint64_t>(weight) * 0x9E3779B97F4A7C15;
      sum += (spread ^ spread >> 29) * (spread | 1);  // Zero adds nothing.
    }
    return sum;
  }

  /// What the bank's first channel is, if all those that can be recognised agree on it.
  source locate(const filter_bank& bank) const {
    source first;
    for (int c = 0; c < bank.channels.count(); ++c) {
      const auto entry = by_fingerprint_.find(fingerprint(bank.row(c)));
      if (entry == by_fingerprint_.end() || entry->second.layer == nullptr) continue;
      const source implied{entry->second.layer, entry->second.channel - c};
      if (first.layer != nullptr && first != implied) return {};
      first = implied;
    }
    return first;
  }

  bool has_channels(source first, int count) const {
    return first.layer != nullptr && first.channel >= 0 &&
           first.channel + count <= outputs_of(*first.layer);
  }

  int outputs_of(const node& n) const { return g_.output_of(n).shape.from_back(0); }

  bool has_plain_filter(const node& n) const {
    if (!has_filter(n)) {
      return false;
    }
    const tensor& weights = g_.input_of(n, 1);
    const int axis = filter_output_axis(n);
    return weights.constant() && !weights.opaque && size_of(weights.type) == 1 &&
           weights.shape[axis] == outputs_of(n) && weights.quantisation.present() &&
           (!weights.quantisation.per_channel() || weights.quantisation.axis == axis) &&
           g_.output_of(n).scale() > 0;
  }

  std::vector<std::int16_t> weights_of(source s) const {
    const tensor& weights = g_.input_of(*s.layer, 1);
    const std::int64_t outputs = outputs_of(*s.layer);
    const std::int64_t length = weights.shape.elements() / outputs;
    const bool channels_last = s.layer->is<op::depthwise_conv_2d>();
    const int zero_point = weights.zero_point();
    std::vector<std::int16_t> row(static_cast<std::size_t>(length));
    std::int64_t index = channels_last ? s.channel : s.channel * length;
    for (std::int16_t& weight : row) {
      weight = static_cast<std::int16_t>(weights.at(index) - zero_point);
      index += channels_last ? outputs : 1;
    }
    return row;
  }

  /// Dropping weights can be exact, as for an input that is always zero. Changing them cannot.
  void check_weights(std::span<const std::int16_t> row, source s, finding_log& log) const {
    std::vector<std::int16_t> own(row.begin(), row.end());
    std::vector<std::int16_t> original = weights_of(s);
    std::erase(own, 0);
    std::sort(own.begin(), own.end());
    std::sort(original.begin(), original.end());
    std::vector<std::int16_t> foreign;
    std::set_difference(own.begin(), own.end(), original.begin(), original.end(),
                        std::back_inserter(foreign));
    if (!foreign.empty() && 2 * foreign.size() < original.size()) {
      report(s, log, "the weight ", foreign.front());
    }
  }

  bool has_same_scale(const filter_bank::channel& own, source s) const {
    const node& n = *s.layer;
    const quantised_multiplier wanted = reference::channel_multiplier(g_, n, s.channel);
    const double scale = std::ldexp(wanted.value, wanted.shift - 31);
    // Compilers differ in what they write for a channel that is scaled to almost nothing.
    if (scale < 0x1p-24) return true;
    const int bias = bias_operand(n);
    if (n.has_input(bias) && !has_element(g_.input_of(n, bias), s.channel)) return true;
    // The multiplier of a 16-bit layer may be cut to 15 bits.
    const double error = std::ldexp(own.scaling.multiplier, -own.scaling.shift) / scale - 1;
    return std::abs(error) <= (reference::has_wide_sums(g_, n) ? 0x1p-13 : 0) &&
           own.bias == (n.has_input(bias) ? g_.input_of(n, bias).at(s.channel) : 0);
  }

  static bool has_element(const tensor& t, int index) {
    return t.constant() && !t.opaque && index < t.shape.elements() &&
           (t.type == element_type::int32 || t.type == element_type::int64);
  }

  void report(source s, finding_log& log, const auto&... what) const {
    log.report(hazard::bad_weights, "channel ", s.channel, " of the layer that makes ",
               tensor_label{g_, s.layer->outputs[0]}, " has ", what...,
               ", unlike in the original model");
  }

  const graph& g_;
  std::unordered_map<std::uint64_t, source> by_fingerprint_;
};

}  // namespace carina::npu::sim
