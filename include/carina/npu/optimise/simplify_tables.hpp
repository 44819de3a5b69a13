#pragma once

#include <cstdint>

#include "carina/npu/lower/pointwise/gain.hpp"
#include "carina/npu/optimise/program_pass.hpp"
#include "carina/npu/program/program.hpp"

// A table holds the output stage to an element a cycle, and has to be fetched. Many, such as those
// that convert a model's input from uint8, are only a straight line, which needs none.
namespace carina::npu {

namespace detail {

/// An 8-bit table as a function of its index less the zero point.
struct table_function {
  bytes entries;
  element_type entry_type;
  value_range domain;

  constexpr std::int64_t operator()(std::int64_t x) const {
    return load_element(entries.data(), entry_type, x - domain.min);
  }
  constexpr value_range range() const { return {(*this)(domain.min), (*this)(domain.max)}; }

  constexpr bool is_offset_by(std::int64_t zero_point) const {
    for (std::int64_t x = domain.min; x <= domain.max; ++x) {
      if ((*this)(x) != range().clamp(x + zero_point)) return false;
    }
    return true;
  }

  /// The multiplier is 0 unless the function is one factor, a zero point and a clamp.
  constexpr scaling gain_around(std::int64_t zero_point) const {
    const value_range limits{range().min - zero_point, range().max - zero_point};
    gain_range gains;
    for (std::int64_t x = domain.min; x <= domain.max && !gains.empty(); ++x) {
      const std::int64_t wanted = (*this)(x)-zero_point;
      if (!limits.contains(wanted)) return {0, 0};
      gains.require(x, wanted, limits);
    }
    return gains.pick();
  }
};

/// Tries to do without the table, taking its entries as `entry_type`.
constexpr bool try_without_table(primitive& p, bytes entries, element_type entry_type) {
  const table_function f{entries, entry_type, centred_range(array::of(p.ofm))};
  if (f(f.domain.min) > f(f.domain.max)) return false;
  const std::int64_t zero_point = f(0);
  // Only pools can take any factor, since others have already rounded when the table applies.
  if (!f.is_offset_by(zero_point)) {
    const scaling gain = p.only_maps_values() ? f.gain_around(zero_point) : scaling{0, 0};
    if (gain.multiplier == 0) return false;
    p.operation = operation::average_pool;
    p.output_scale = gain;
    p.rounding = rounding::natural;
  }
  p.ofm.type = entry_type;
  p.ofm.zero_point = static_cast<std::int32_t>(zero_point);
  p.clamp = f.range();
  p.curve = curve::identity;
  p.table = none;
  return true;
}

}  // namespace detail

/// Runs after tables are fused, since a producer takes a table for less than a pass of its own.
struct simplify_tables : program_pass<simplify_tables> {
  static constexpr void improve(program& whole, const target& /*t*/) {
    for (primitive& p : whole.primitives) {
      if (p.curve != curve::table || p.ofm.element_bytes() != 1 || p.clamps()) continue;
      // These are known to work only when all their zero points are equal.
      if (p.operation == operation::min || p.operation == operation::max) continue;
      const bytes entries = whole.tables[p.table];
      if (!detail::try_without_table(p, entries, element_type::int8))
        detail::try_without_table(p, entries, element_type::uint8);
    }
  }
};

}  // namespace carina::npu
