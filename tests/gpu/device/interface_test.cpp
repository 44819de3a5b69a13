#include <filesystem>
#include <fstream>

#include "carina/gpu/gles/device.hpp"
#include "carina/gpu/model.hpp"
#include "carina/gpu/opencl/device.hpp"
#include "carina/gpu/policy_header.hpp"
#include "carina/gpu/tuner.hpp"
#include "carina/graph/builder.hpp"
#include "gpu/device/harness.hpp"
#include "gpu/npy.hpp"

namespace carina::test {
namespace {

using namespace gpu;

constexpr float row[] = {1, 2, 3, 4};
constexpr float column[] = {1, 10, 100, 1000};
const bytes row_bytes{reinterpret_cast<const char*>(row), sizeof row};

result<plan> dot_product(const plan_options& options) {
  return engine::plan_gemm({1, 1, 4}, options, column);
}
plan dot_product() { return *dot_product(options_for(device().info.capabilities)); }

result<byte_vector> infer(gpu::device& device, const model& network, bytes input) {
  const result<gpu::plan> plan = plan_model(network, options_for(device.info.capabilities));
  if (!plan) return plan.error();
  const auto program = device.load(*plan);
  if (!program) return program.error();
  if (status set = (*program)->set_input(0, input); !set) return set;
  if (status queued = (*program)->enqueue(); !queued) return queued;
  return (*program)->output(0);
}

TEST_CASE("a model runs through the library's own entry points") {
  builder b;
  const int x = b.input({.type = element_type::float32, .shape = {1, 4}});
  b.output(b.apply<op::mul>({x, x}));
  const result<byte_vector> squares = infer(device(), *b.finish(), row_bytes);
  REQUIRE_OK(squares);
  CHECK_EQ(floats_of(*squares), std::vector<float>{1, 4, 9, 16});
}

TEST_CASE("kernels are cached, and a damaged or stale cache is rebuilt") {
  const scratch_folder folder;
  gpu::device& d = device();
  d.cache_folder = folder.path();
  const auto compiles = [&] {
    const int before = d.builds.compiled;
    CHECK_EQ(floats_of(run(dot_product(), {byte_vector{row_bytes}})[0])[0], 4321);
    return d.builds.compiled > before;
  };
  CHECK(compiles());
  CHECK_FALSE(compiles());
  for (const auto& entry : std::filesystem::directory_iterator{folder.path()}) {
    std::fstream{entry.path()}.seekp(-9, std::ios::end) << "damage";
  }
  CHECK(compiles());
  CHECK_FALSE(compiles());
  d.info.driver += " updated";
  CHECK(compiles());
  d.cache_folder.clear();
}

TEST_CASE("a model's names do not reach the kernels' source") {
  const auto source_with = [](std::string_view name) {
    builder b;
    const int x = b.input({.name = name, .type = element_type::float32, .shape = {1, 4}});
    const int weights = b.floats({1, 4}, {1, 2, 3, 4});
    b.output(b.apply<op::fully_connected>({x, weights}, {}, {.name = name}));
    const plan made = plan_of(*b.finish(), options_for(device().info.capabilities));
    return made.prelude + made.launches.at(0).source;
  };
  CHECK_EQ(source_with("*/\n#error $"), source_with("plain"));
}

TEST_CASE("mistakes are reported") {
  plan broken = dot_product();
  CHECK_CONTAINS(why((*device().load(broken))->set_input(0, row_bytes.first(3))), "takes 16 bytes");
  broken.launches[0].source += "nonsense here\n";
  CHECK_CONTAINS(why(device().load(broken)), "cannot build");
  CHECK_CONTAINS(why(engine::open_device(broken.api, 99)), "device 99");
  plan_options options = options_for(device().info.capabilities);
  options.gemm = [](number, gemm_shape) { return gemm_variant{.columns = 3}; };
  CHECK_CONTAINS(why(dot_product(options)), "invalid GEMM variant");
}

TEST_CASE("a program runs in the caller's context and on the caller's buffer") {
  const plan p = dot_product();
  const auto check = [&](auto&& own_device, const auto& own_buffer) {
    const auto built = own_device.build(p);
    REQUIRE_OK(built);
    REQUIRE_OK((*built)->bind(p.inputs[0], own_buffer));
    REQUIRE_OK((*built)->enqueue());
    CHECK_EQ(floats_of(*(*built)->output(0))[0], 4321);
  };
  if (p.api == api::gles) {
    GLuint name = 0;
    glGenBuffers(1, &name);
    glBindBuffer(GL_SHADER_STORAGE_BUFFER, name);
    glBufferData(GL_SHADER_STORAGE_BUFFER, sizeof row, row, GL_STATIC_DRAW);
    check(gles::device{}, name);
    return;
  }
  const std::vector<cl::Device> all = opencl::all_devices();
  const cl::Context context{*std::ranges::find(
      all, device().info.name, [](const cl::Device& d) { return opencl::describe(d).name; })};
  float copy[] = {1, 2, 3, 4};
  check(opencl::device{cl::CommandQueue{context}},
        cl::Buffer{context, CL_MEM_COPY_HOST_PTR, sizeof copy, copy});
}

TEST_CASE("the tuner stops in time, and writes what improved as a policy") {
  std::vector<tuning_task> tasks{
      {.gemm_size = {1, 1, 4}, .make_plan = [](const plan_options& o) { return dot_product(o); }}};
  int trials = 0;
  REQUIRE_OK(tune(device(), options_for(device().info.capabilities), tasks, 0,
                  [&](double /*spent*/, int made) { trials = made; }));
  CHECK_EQ(trials, 1);
  CHECK_GT(tasks[0].policy_seconds, 0);
  const capabilities mali{.target = target_of<g52>};
  CHECK_EQ(policy_header(mali, tasks).view().find("template"), std::string::npos);
  tasks[0].best_seconds /= 2;
  CHECK_CONTAINS(policy_header(mali, tasks).view(), "struct gemm_policy<g52, float, api::opencl>");
  CHECK_CONTAINS(policy_header(mali, tasks).view(), "if (s == gemm_shape{1, 1, 4})");
}

TEST_CASE(".npy files must have the model's type and shape") {
  const tensor wanted{.type = element_type::float32, .shape = {1, 2, 2}};
  const auto read = [&](element_type type, const shape& sizes, std::size_t cut = 0) {
    const byte_vector file = *driver::write_npy(type, sizes, row_bytes);
    const result<bytes> elements = driver::read_npy(bytes{file}.first(file.size() - cut), wanted);
    return elements && std::ranges::equal(*elements, row_bytes) ? "the same" : why(elements);
  };
  CHECK_EQ(read(wanted.type, {2, 2}), "the same");
  CHECK_CONTAINS(read(element_type::int32, {2, 2}), "takes float32");
  CHECK_CONTAINS(read(wanted.type, {4}), "takes 1x2x2");
  CHECK_CONTAINS(read(wanted.type, {2, 2}, 1), "15 bytes of data");
  CHECK_CONTAINS(read(wanted.type, {2, 2}, 30), "cut short");
}

}  // namespace
}  // namespace carina::test
