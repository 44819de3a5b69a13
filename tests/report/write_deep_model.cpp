// write_deep_model BLOCKS [NAME] >FILE: a residual network of four layers to a block, whose
// tensors' names begin with NAME. Its float output keeps one more operator on the CPU.
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <random>

#include "carina/graph/builder.hpp"
#include "engine/formats.hpp"

namespace carina {
namespace {

class network {
 public:
  explicit network(std::string_view prefix) : prefix_{prefix} {}

  result<model> of(int blocks) {
    int x = b_.input(
        {.name = name("image"), .shape = {1, 24, 24, 16}, .quantisation = per_tensor(0.05F)});
    for (int block = 0; block < blocks; ++block)
      x = residual(x, block == blocks / 3 ? 96 : 16 + 24 * (block % 3));
    b_.output(
        b_.apply<op::dequantize>({x}, {}, {.type = element_type::float32, .name = name("scores")}));
    return b_.finish();
  }

 private:
  std::string_view name(std::string_view role) {
    return names_.emplace_back(text::of(prefix_, role, '_', names_.size())).view();
  }

  /// Each has its own scale, as in a trained network.
  output_spec output(std::string_view role) {
    return {.quantisation = per_tensor(0.05F + 1e-4F * static_cast<float>(random_() % 100),
                                       static_cast<int>(random_() % 32)),
            .name = name(role)};
  }

  int filter(const shape& dimensions) {
    vector<std::int64_t> values(dimensions.elements());
    for (std::int64_t& value : values) value = static_cast<std::int64_t>(random_() % 63) - 31;
    return b_.constant({.shape = dimensions, .quantisation = per_tensor(0.01F)}, values);
  }

  int residual(int x, int width) {
    const int wide = b_.apply<op::conv_2d>({x, filter({width, 1, 1, 16})}, {}, output("expand"));
    const int mixed = b_.apply<op::depthwise_conv_2d>({wide, filter({1, 3, 3, width})},
                                                      {.padding = padding::same}, output("mix"));
    const int narrow =
        b_.apply<op::conv_2d>({mixed, filter({16, 1, 1, width})}, {}, output("project"));
    return b_.apply<op::add>({x, narrow}, {}, output("sum"));
  }

  std::string_view prefix_;
  std::deque<text> names_;
  std::mt19937 random_;
  builder b_;
};

}  // namespace
}  // namespace carina

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  carina::network maker{argc > 2 ? argv[2] : ""};
  const auto made = maker.of(std::atoi(argv[1]));
  const auto file = made ? carina::engine::write(*made) : made.error();
  const carina::bytes shown = file ? carina::bytes{*file} : carina::bytes{file.error().why.view()};
  std::fwrite(shown.data(), 1, shown.size(), file ? stdout : stderr);
  return file ? 0 : 1;
}
