#pragma once

#include <string_view>
#include <utility>

#include "carina/npu/lower/lowering.hpp"
#include "carina/npu/lower/movement/pick.hpp"
#include "carina/npu/lower/u85/resize.hpp"
#include "carina/reference/parameters/resize.hpp"

namespace carina::npu {

template <>
struct lowering<op::resize_nearest_neighbor> {
  static constexpr std::string_view method =
      "The hardware's upscaling for a factor of 2, and strided copies for any other ratio. "
      "The U85 has an operation for most ratios.";
  static constexpr constraint constraints[] = {integer_output, constant_parameters<>};

  static constexpr void lower(context& c) {
    if (try_native_resize(c, operation::resize_nearest)) return;
    const array from = c.input();
    const array to = c.output();
    vector<index_map> maps;
    bool doubles = to.element_bytes() <= 2 && c.accelerator().upscales();
    for (const int axis : {1, 2}) {
      const reference::resize_axis geometry{c.attributes(), axis, from.shape[axis], to.shape[axis]};
      vector<int> sources;
      doubles = doubles && to.shape[axis] == 2 * from.shape[axis];
      for (int i = 0; i < to.shape[axis]; ++i) {
        doubles = sources.push_back(geometry.nearest(i)) == i / 2 && doubles;
      }
      maps.push_back({axis, std::move(sources)});
    }
    if (!doubles) return pick(c, to, from, maps);
    c.emit({.ifm = from.with_zero_point(to.zero_point).map(),
            .ofm = to.map(),
            .window = {.upscale = upscale::nearest}});
  }
};

}  // namespace carina::npu
