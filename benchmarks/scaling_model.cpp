// Writes an int8 network that is large in one way, at any fraction of its full size,
// and an input for it.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <random>
#include <string_view>

#include "carina/graph/builder.hpp"
#include "driver/io.hpp"
#include "engine/formats.hpp"
#include "gpu/npy.hpp"

namespace carina {
namespace {

/// Layers with bell-shaped random weights, scaled so that activations neither die nor saturate.
class network : public builder {
 public:
  int below(int bound) { return static_cast<int>(random_() % static_cast<unsigned>(bound)); }
  int depth_of(int x) const { return (*this)[x].shape[3]; }

  int image(int height, int width, int channels) {
    return input({.shape = {1, height, width, channels}, .quantisation = per_tensor(0.05F, 3)});
  }
  int conv(int x, int channels, int size = 1, int stride = 1) {
    return weighted<op::conv_2d>(x, {channels, size, size, depth_of(x)}, 0, stride);
  }
  int depthwise(int x, int size = 3) {
    return weighted<op::depthwise_conv_2d>(x, {1, size, size, depth_of(x)}, 3, 1);
  }
  int sum(int a, int b) { return apply<op::add>({a, b}, {}, {per_tensor(0.0617F, -5)}); }

 private:
  float about(float scale) {
    return scale * (0.75F + static_cast<float>(below(1 << 20)) * 0x1p-21F);
  }

  template <class Op>
  int weighted(int x, const shape& size, int axis, int stride) {
    const int channels = size[axis];
    const std::int64_t terms = size.elements() / channels;
    const float scale = 0.03F / std::sqrt(static_cast<float>(terms));
    vector<float> scales(channels);
    vector<float> bias_scales;
    for (float& each : scales) {
      each = about(scale);
      bias_scales.push_back(each * (*this)[x].scale());
    }
    const int filter =
        constant({.shape = size, .quantisation = per_channel(scales, axis)}, bell(size.elements()));
    const int bias = constant({.type = element_type::int32,
                               .shape = {channels},
                               .quantisation = per_channel(bias_scales)},
                              bell(channels));
    return apply<Op>({x, filter, bias}, {.padding = padding::same, .stride = {stride, stride}},
                     {per_tensor(0.0513F, 3)});
  }

  vector<std::int64_t> bell(std::int64_t count) {
    vector<std::int64_t> values(count);
    for (std::int64_t& value : values) value = below(64) + below(64) + below(64) - 94;
    return values;
  }

  std::mt19937 random_{1};
};

int scaled(int full, double fraction) {
  return std::max(static_cast<int>(std::lround(full * fraction)), 1);
}

/// ResNet-50's layers, with 25 MB of weights.
int heavy(network& n, double fraction) {
  const auto narrowed = [&](int channels) { return scaled(channels, std::sqrt(fraction)); };
  int x = n.conv(n.image(128, 128, 3), narrowed(64), 7, 2);
  x = n.apply<op::max_pool_2d>({x}, {.padding = padding::same, .stride = {2, 2}, .window = {3, 3}});
  int width = 64;
  for (const int blocks : {3, 4, 6, 3}) {
    for (int block = 0; block < blocks; ++block) {
      const int stride = block == 0 && width > 64 ? 2 : 1;
      const int inner = n.conv(n.conv(x, narrowed(width)), narrowed(width), 3, stride);
      const int skip = block == 0 ? n.conv(x, narrowed(4 * width), 1, stride) : x;
      x = n.sum(skip, n.conv(inner, narrowed(4 * width)));
    }
    width *= 2;
  }
  return n.conv(n.apply<op::average_pool_2d>({x}, {.window = {4, 4}}), narrowed(1000));
}

int u_net(network& n, int x, int levels) {
  const int channels = n.depth_of(x);
  x = n.sum(x, n.conv(n.depthwise(x), channels));
  if (levels == 0) return x;
  const shape size = n[x].shape;
  const int inner = n.conv(u_net(n, n.conv(x, 2 * channels, 3, 2), levels - 1), channels);
  const int grown = n.apply<op::resize_nearest_neighbor>({inner, n.integers({size[1], size[2]})});
  return n.conv(n.depthwise(n.sum(x, grown)), channels);
}

/// A U-Net on a 1080p image.
int large(network& n, double fraction) {
  const auto side = [&](int pixels) { return 8 * scaled(pixels / 8, std::sqrt(fraction)); };
  return n.conv(u_net(n, n.conv(n.image(side(1080), side(1920), 3), 8, 3), 3), 3, 3);
}

/// 5,000 operators in a chain of inverted residual blocks.
int deep(network& n, double fraction) {
  int x = n.image(24, 24, 16);
  for (int block = 0; block < scaled(1000, fraction); ++block) {
    const int expanded = n.apply<op::hard_swish>({n.conv(x, 24 + 8 * n.below(6))});
    x = n.sum(x, n.conv(n.depthwise(expanded, 3 + 2 * n.below(2)), 16));
  }
  return x;
}

/// 5,000 operators in parallel branches, which one concatenation joins.
int wide(network& n, double fraction) {
  const int x = n.conv(n.image(16, 16, 3), 16, 3);
  vector<int> branches(scaled(1666, fraction));
  for (int& branch : branches) branch = n.conv(n.depthwise(n.conv(x, 8 + 8 * n.below(4))), 8);
  return n.conv(n.apply<op::concatenation>(branches, {.axis = 3}), 8);
}

/// 5,000 operators in cells that each read the cell before, and any earlier one.
int tangled(network& n, double fraction) {
  vector<int> cells{n.image(16, 16, 16)};
  while (cells.count() <= scaled(1666, fraction)) {
    const int joined = n.sum(cells.back(), cells[n.below(cells.count())]);
    cells.push_back(n.conv(n.depthwise(joined), 16));
  }
  return cells.back();
}

struct kind {
  std::string_view name;
  int (*make)(network& n, double fraction);
};
constexpr kind kinds[] = {
    {"heavy", heavy}, {"large", large}, {"deep", deep}, {"wide", wide}, {"tangled", tangled}};

status write_input(network& n, const tensor& input, const std::string& path) {
  byte_vector pixels(input.size_bytes());
  for (char& pixel : pixels) pixel = static_cast<char>(n.below(256));
  const result<byte_vector> file = driver::write_npy(input.type, input.shape, pixels);
  return file ? driver::write_file(path, *file) : file.error();
}

status write_model(std::string_view name, double fraction, const std::string& path,
                   const std::string& input_path) {
  const kind* const wanted = std::ranges::find(kinds, name, &kind::name);
  if (wanted == std::end(kinds)) return fail("there is no kind of model called ", name);
  if (std::isnan(fraction) || fraction <= 0 || fraction > 10)
    return fail("the fraction must be from 0 to 10");
  network n;
  n.output(wanted->make(n, fraction));
  const result<model> built = n.finish();
  if (!built) return built.error();
  const result<byte_vector> file = engine::write(*built);
  if (!file) return file.error();
  if (status written = driver::write_file(path, *file); !written) return written;
  return write_input(n, n[built->main().inputs.front()], input_path);
}

}  // namespace
}  // namespace carina

int main(int argc, char** argv) {
  using namespace carina::driver;
  if (argc != 5) return report("usage: scaling_model KIND FRACTION MODEL INPUT", usage_status);
  return exit_status(carina::write_model(argv[1], std::strtod(argv[2], nullptr), argv[3], argv[4]));
}
