#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

#include "carina/core/fixed_point.hpp"
#include "carina/core/integer.hpp"
#include "carina/graph/operands.hpp"
#include "carina/reference/kernel.hpp"
#include "carina/reference/parameters/weighted.hpp"

/// What the layers with weights share. `Value` is `float`, or `std::int16_t` for quantised values
/// less their zero points, which compilers multiply and add eight at a time.
namespace carina::reference::detail {

template <class Value>
using sum_of = std::conditional_t<std::same_as<Value, float>, float, std::int64_t>;

/// Rows of values, padded with zeros to a whole number of chunks.
template <class Value>
class matrix {
 public:
  static constexpr int chunk = 16;

  constexpr matrix() = default;
  constexpr matrix(std::int64_t rows, std::int64_t columns)
      : columns_{columns}, pitch_{round_up(columns, chunk)}, values_(rows * pitch_) {}

  /// The tensor's elements in rows of `columns`, which are `step` apart in it: 1 for plain rows,
  /// or the last dimension to transpose the last two.
  constexpr matrix(const tensor& t, std::int64_t columns, std::int64_t step = 1)
      : matrix{t.shape.elements() / columns, columns} {
    const std::int32_t zero_point = t.zero_point();
    for (std::int64_t r = 0, rows = t.shape.elements() / columns; r < rows; ++r) {
      const std::int64_t first = r / step * step * columns + r % step;
      Value* const to = row(r);
      for (std::int64_t c = 0; c < columns; ++c) {
        if constexpr (std::same_as<Value, float>) {
          to[c] = real_at(t, first + c * step);
        } else {
          to[c] = static_cast<Value>(t.at(first + c * step) - zero_point);
        }
      }
    }
  }

  constexpr Value* row(std::int64_t index) { return values_.data() + index * pitch_; }
  constexpr const Value* row(std::int64_t index) const { return values_.data() + index * pitch_; }

  /// Row `index` times a row of the same length. `Partial` must hold a chunk's products.
  template <class Partial = std::int32_t>
  constexpr sum_of<Value> dot(std::int64_t index, const Value* other) const {
    const Value* own = row(index);
    sum_of<Value> sum = 0;
    for (const Value* const end = own + pitch_; own != end; own += chunk, other += chunk) {
      if constexpr (std::same_as<Value, float>) {
        for (int i = 0; i < chunk; ++i) sum += own[i] * other[i];
      } else {
        Partial partial = 0;
        for (int i = 0; i < chunk; ++i) partial += own[i] * other[i];
        sum += partial;
      }
    }
    return sum;
  }

  /// Adds row `index` times a row of the same length, element by element, to whole chunks of sums.
  constexpr void multiply_add(std::int64_t index, const Value* other, sum_of<Value>* sums) const {
    constexpr int half = chunk / 2;
    const Value* own = row(index);
    for (std::int64_t left = columns_; left > 0; left -= half) {
      decltype(*own * *other) products[half];
      for (int i = 0; i < half; ++i) products[i] = own[i] * other[i];
      for (int i = 0; i < half; ++i) sums[i] += products[i];
      own += half;
      other += half;
      sums += half;
    }
  }

  /// The values in the type and with the zero point of `like`.
  constexpr byte_vector stored_as(const tensor& like) const {
    const std::int64_t count = values_.size() / pitch_ * columns_;
    byte_vector stored(count * size_of(like.type));
    for (std::int64_t i = 0; i < count; ++i) {
      const Value value = row(i / columns_)[i % columns_];
      if constexpr (std::same_as<Value, float>) {
        store_real(stored.data(), i, value);
      } else {
        store_element(stored.data(), like.type, i, value + like.zero_point());
      }
    }
    return stored;
  }

 private:
  std::int64_t columns_ = 0;
  std::int64_t pitch_ = 0;
  vector<Value> values_;
};

/// Turns a layer's sums into its output, in order: bias, scaling and activation.
class layer_output {
 public:
  constexpr layer_output(execution& e, int channels)
      : to_{e.outputs[0].data()},
        type_{e.out().type},
        rounded_{e.g, e.n},
        bounds_{bounds_of(e.n)},
        finish_{e.n, e.out()},
        channels_(channels) {
    const int bias = bias_operand(e.n);
    for (int c = 0; c < channels; ++c) {
      if (type_ != float32) channels_[c].factor = channel_multiplier(e.g, e.n, c);
      if (!e.n.has_input(bias)) continue;
      if (type_ == float32) {
        channels_[c].real_bias = real_at(e.in(bias), c);
      } else {
        channels_[c].bias = static_cast<std::uint64_t>(e.in(bias).at(c));
      }
    }
  }

  constexpr void append(int c, float sum) {
    store_real(to_, written_++, bounds_.clamp(sum + channels_[c].real_bias));
  }

  constexpr void append(int c, std::int64_t sum) {
    const channel& own = channels_[c];
    const auto biased = static_cast<std::int64_t>(static_cast<std::uint64_t>(sum) + own.bias);
    store_element(to_, type_, written_++,
                  type_ == int64 ? biased : finish_(rounded_(biased, own.factor)));
  }

 private:
  struct channel {
    quantised_multiplier factor{};
    std::uint64_t bias = 0;  ///< Unsigned, so that an absurd one wraps.
    float real_bias = 0;
  };

  char* to_;
  element_type type_;
  sum_rounding rounded_;
  real_range bounds_;
  output_stage finish_;
  vector<channel> channels_;
  std::int64_t written_ = 0;
};

/// Stated arithmetic may also keep its sums as they are.
constexpr bool has_scaled_output(const site& s) {
  return is_scaled(s.out()) ||
         (s.n.attributes.stated && (s.out().type == int32 || s.out().type == int64));
}

/// Checks the types of a layer that `has_filter`.
constexpr bool inspect_weights(inspection& c) {
  const int axis = filter_output_axis(c.n);
  const tensor& input = c.in(data_operand(c.n));
  const tensor& weights = c.in(1);
  const int bias = bias_operand(c.n);
  const bool biased = c.n.has_input(bias);
  const element_type bias_type = biased ? c.in(bias).type : int32;
  const bool real =
      is_real(input) && is_real(weights) && is_real(c.out()) && (!biased || bias_type == float32);
  const bool scaled = is_scaled(input) && has_scaled_output(c) && is_quantised(weights) &&
                      is_8_bit(weights) &&
                      (bias_type == int32 || (bias_type == int64 && input.type == int16));
  return c.supports_types(real || scaled) &&
         c.supports(!c.n.attributes.shuffled_weights, "shuffled weights") &&
         c.require(weights.shape.elements() > 0, "its weights are empty") &&
         c.require(!weights.quantisation.per_channel() ||
                       weights.quantisation.scales.size() == weights.shape[axis],
                   "its weights do not have one scale for each output channel") &&
         (!biased || c.has_size(bias, weights.shape[axis]));
}

/// A kernel that runs `Layer<float>` or `Layer<std::int16_t>`, whichever suits the node.
template <template <class> class Layer>
constexpr void run_layer(execution& e) {
  if (is_real(e.out())) {
    Layer<float>::run(e);
  } else {
    Layer<std::int16_t>::run(e);
  }
}

}  // namespace carina::reference::detail
