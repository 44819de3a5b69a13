#include "carina/npu/schedule/allocator.hpp"

#include <doctest/doctest.h>

#include <cstdint>
#include <random>

#include "carina/npu/target/buffering.hpp"
#include "carina/npu/target/memory_area.hpp"

namespace {

using namespace carina;
using npu::memory_object;
using npu::rectangle;

static_assert(can_hold(area_of<area::off_chip_flash>, purpose_of<purpose::weights>));
static_assert(!can_hold(area_of<area::on_chip_flash>, purpose_of<purpose::feature_map>));
static_assert(can_hold(area_of<area::shram>, purpose_of<purpose::lut>));
static_assert(!can_hold(area_of<area::sram>, purpose_of<purpose::lut>));
static_assert(!can_hold(area_of<area::shram>, purpose_of<purpose::scratch>));

constexpr staging_times four_slices{
    .compute = 1000, .last_slice_compute = 250, .copy = 800, .first_slice_copy = 200, .slack = 100};
static_assert(double_buffered::cycles(four_slices) == 1100);
static_assert(single_buffered::cycles(four_slices) == 1700);

bool collide(const memory_object& a, std::int64_t at_a, const memory_object& b, std::int64_t at_b) {
  for (const rectangle& x : a.shape) {
    for (const rectangle& y : b.shape) {
      if (x.steps.overlaps(y.steps) && at_a + x.low < at_b + y.high && at_b + y.low < at_a + x.high)
        return true;
    }
  }
  return false;
}

void check_sound(const vector<memory_object>& objects, const npu::allocation& placed) {
  for (int i = 0; i < objects.count(); ++i) {
    REQUIRE_GE(placed.offsets[i], 0);
    REQUIRE_EQ(placed.offsets[i] % npu::address_alignment, 0);
    REQUIRE_LE(placed.offsets[i] + objects[i].size_bytes(), placed.size_bytes);
    for (int j = 0; j < i; ++j) {
      REQUIRE_FALSE(collide(objects[i], placed.offsets[i], objects[j], placed.offsets[j]));
    }
  }
}

/// Shapes of up to four rectangles, each of at most `longest` steps, that are born before step 40.
vector<memory_object> random_shapes(std::mt19937& random, int count, int longest) {
  const auto below = [&random](int bound) { return static_cast<int>(random() % bound); };
  vector<memory_object> objects(count);
  for (memory_object& object : objects) {
    object.belongs_high = below(2) == 0;
    for (int pieces = 1 + below(4), at = below(40); pieces > 0; --pieces) {
      const int low = below(500);
      const interval steps{at, at + 1 + below(longest)};
      object.shape.push_back({steps, low, low + 1 + below(2000)});
      at = steps.end + below(2);
    }
  }
  return objects;
}

TEST_CASE("random shapes never collide") {
  std::mt19937 random{7};  // NOLINT(cert-msc32-c, cert-msc51-cpp)
  for (int count = 1; count <= 60; ++count) {
    const vector<memory_object> objects = random_shapes(random, count, 5);
    const std::int64_t bound = npu::peak_of(objects, 70, {0, 70}).size_bytes;
    const npu::allocation placed = npu::allocate(objects, bound, 30);
    check_sound(objects, placed);
    CHECK_GE(placed.size_bytes, bound);
  }
}

TEST_CASE("a crowd is placed in time order, and reuses nearly all that it frees") {
  std::mt19937 random{7};  // NOLINT(cert-msc32-c, cert-msc51-cpp)
  vector<memory_object> objects = random_shapes(random, 500, 7);
  for (memory_object& object : objects) object.shape = {{object.life(), 0, object.size_bytes()}};
  REQUIRE(npu::detail::is_crowded(objects));
  const std::int64_t bound = npu::peak_of(objects, 80, {0, 80}).size_bytes;
  const npu::allocation placed = npu::allocate(objects, bound, 30);
  check_sound(objects, placed);
  CHECK_LE(placed.size_bytes, bound + bound / 10);
}

TEST_CASE(
    "a chain of layers whose outputs follow their inputs needs one row more than one tensor") {
  constexpr int rows = 8;
  constexpr std::int64_t row_bytes = 64;
  vector<memory_object> tensors(6);
  for (int layer = 0; layer + 1 < tensors.count(); ++layer) {
    for (int row = 0; row < rows; ++row) {
      const interval step{layer * rows + row, layer * rows + row + 1};
      const auto hold = [&](int tensor, int from, int to) {
        const interval live =
            layer % 2 == 0 ? interval{from, to} : interval{rows - to, rows - from};
        tensors[tensor].shape.push_back({step, live.begin * row_bytes, live.end * row_bytes});
      };
      hold(layer, row, rows);
      hold(layer + 1, 0, row + 1);
    }
  }
  const npu::allocation placed = npu::allocate(tensors, (rows + 1) * row_bytes, 30);
  check_sound(tensors, placed);
  CHECK_EQ(placed.size_bytes, (rows + 1) * row_bytes);
}

}  // namespace
