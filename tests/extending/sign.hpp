#pragma once

#include <cstdint>
#include <string_view>

#include "carina/npu/define_operator.hpp"

// The operator that docs/extending.md adds.
namespace carina::op {

struct sign {
  static constexpr operator_info info{"SIGN", 158, 1, 1, family::pointwise};

  /// The types that the kernel takes, and the shape that it gives.
  static constexpr bool inspect(reference::inspection& c) {
    const element_type type = c.in().type;
    return c.supports_types(type == element_type::float32 || type == element_type::int32) &&
           c.keeps_type() && c.yields(c.in().shape);
  }

  /// The reference kernel, which defines the result.
  static constexpr void run(reference::execution& e) {
    const auto sign_of = [](auto x) { return decltype(x)((x > 0 ? 1 : 0) - (x < 0 ? 1 : 0)); };
    if (e.in().type == element_type::float32) {
      e.generate([&](std::int64_t i) { return sign_of(reference::real_at(e.in(), i)); });
    } else {
      e.generate([&](std::int64_t i) { return sign_of(e.in().at(i)); });
    }
  }

  static constexpr std::string_view method = "A MIN and a MAX.";
  static constexpr npu::constraint constraints[] = {
      {"The data is int32.", "quantise this operator to int8, where it is a table",
       [](const npu::context& c) {
         return npu::check_type(c.input_tensor(), {element_type::int32});
       }}};

  static constexpr void lower(npu::context& c) {
    const npu::array at_most_one = c.let(npu::minimum(c.input().raw(), 1));
    c.store(c.output().raw(), npu::maximum(at_most_one, -1));
  }
};

}  // namespace carina::op
