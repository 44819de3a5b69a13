#pragma once

#include <cstdint>
#include <string_view>

#include "carina/core/bytes.hpp"

namespace carina {

/// Numbered as in TFLite, so that a type without a name here still passes through unchanged.
enum class element_type : std::uint8_t {
  float32 = 0,
  float16 = 1,
  int32 = 2,
  uint8 = 3,
  int64 = 4,
  string = 5,
  boolean = 6,
  int16 = 7,
  complex64 = 8,
  int8 = 9,
  float64 = 10,
  complex128 = 11,
  uint64 = 12,
  resource = 13,
  variant = 14,
  uint32 = 15,
  uint16 = 16,
  int4 = 17,
  bfloat16 = 18,
};

struct element_info {
  std::string_view name;
  int size_bytes;  ///< 0 when elements have no whole, fixed size.
};

namespace detail {

inline constexpr element_info element_infos[] = {
    {"float32", 4}, {"float16", 2},     {"int32", 4},  {"uint8", 1},     {"int64", 8},
    {"string", 0},  {"bool", 1},        {"int16", 2},  {"complex64", 8}, {"int8", 1},
    {"float64", 8}, {"complex128", 16}, {"uint64", 8}, {"resource", 0},  {"variant", 0},
    {"uint32", 4},  {"uint16", 2},      {"int4", 0},   {"bfloat16", 2},
};

}  // namespace detail

constexpr std::string_view name_of(element_type type) {
  if (type > element_type::bfloat16) return "an unknown type";
  return detail::element_infos[static_cast<int>(type)].name;
}

constexpr int size_of(element_type type) {
  if (type > element_type::bfloat16) return 0;
  return detail::element_infos[static_cast<int>(type)].size_bytes;
}

/// The types of quantised activations.
constexpr bool is_narrow_integer(element_type type) {
  return type == element_type::int8 || type == element_type::uint8 || type == element_type::int16;
}

/// The values from `min` to `max`, both included.
struct value_range {
  std::int64_t min = 0;
  std::int64_t max = 0;

  constexpr bool contains(std::int64_t value) const { return min <= value && value <= max; }
  constexpr std::int64_t clamp(std::int64_t value) const {
    if (value < min) return min;
    return value > max ? max : value;
  }
  friend constexpr bool operator==(value_range, value_range) = default;
};

/// The values of an integer or boolean type.
constexpr value_range range_of(element_type type) {
  switch (type) {
    case element_type::boolean: return {0, 1};
    case element_type::int8: return {-128, 127};
    case element_type::uint8: return {0, 255};
    case element_type::int16: return {-32768, 32767};
    case element_type::uint16: return {0, 65535};
    case element_type::int32: return {INT32_MIN, INT32_MAX};
    case element_type::uint32: return {0, UINT32_MAX};
    default: return {INT64_MIN, INT64_MAX};
  }
}

/// Element `index` of an array of integers or booleans.
constexpr std::int64_t load_element(const char* array, element_type type, std::int64_t index) {
  switch (type) {
    case element_type::int8: return static_cast<std::int8_t>(array[index]);
    case element_type::boolean:
    case element_type::uint8: return static_cast<std::uint8_t>(array[index]);
    case element_type::int16: return load<std::int16_t>(array + 2 * index);
    case element_type::uint16: return load<std::uint16_t>(array + 2 * index);
    case element_type::int32: return load<std::int32_t>(array + 4 * index);
    case element_type::uint32: return load<std::uint32_t>(array + 4 * index);
    default: return load<std::int64_t>(array + 8 * index);
  }
}

/// Stores the low bytes of `value` as element `index`.
constexpr void store_element(char* array, element_type type, std::int64_t index,
                             std::int64_t value) {
  switch (size_of(type)) {
    case 1: array[index] = static_cast<char>(value); break;
    case 2: store(array + 2 * index, static_cast<std::int16_t>(value)); break;
    case 4: store(array + 4 * index, static_cast<std::int32_t>(value)); break;
    default: store(array + 8 * index, value); break;
  }
}

}  // namespace carina
