#pragma once

#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <type_traits>
#include <utility>

#include "carina/firmware/build.hpp"
#include "carina/firmware/diagnostic.hpp"
#include "carina/npu/compile.hpp"

namespace carina {
namespace firmware::detail {

/// Memory from `new` cannot outlive constant evaluation, so an image leaves it in arrays that are
/// larger than any needs. What is spare costs nothing, and does not reach the object file.
inline constexpr extents room{4 << 20, 16 << 20, 4 << 20, 256, 256, 1024, 4096, 256};

struct staged_image : facts {
  carina::detail::frozen_status outcome{};
  extents sizes{};
  char commands[room.commands]{};
  char constants[room.constants]{};
  char cpu_data[room.cpu_data]{};
  tensor_info inputs[room.inputs]{};
  tensor_info outputs[room.outputs]{};
  step steps[room.steps]{};
  tensor_info operands[room.operands]{};
  variable variables[room.variables]{};
};

constexpr bool has_room(const extents& n) {
  return n.commands <= room.commands && n.constants <= room.constants &&
         n.cpu_data <= room.cpu_data && n.inputs <= room.inputs && n.outputs <= room.outputs &&
         n.steps <= room.steps && n.operands <= room.operands && n.variables <= room.variables;
}

template <class T>
constexpr void copy(const T* from, std::size_t count, T* to) {
  for (std::size_t i = 0; i < count; ++i) to[i] = from[i];
}

/// Between any two of `image`, `staged_image` and `program`.
constexpr void copy_arrays(const auto& from, const extents& n, auto& to) {
  const auto first_of = [](auto& array) {
    if constexpr (requires { array.view(); }) {
      return &array.data[0];
    } else {
      return std::data(array);
    }
  };
  static_cast<facts&>(to) = from;
  copy(first_of(from.commands), n.commands, first_of(to.commands));
  copy(first_of(from.constants), n.constants, first_of(to.constants));
  copy(first_of(from.cpu_data), n.cpu_data, first_of(to.cpu_data));
  copy(first_of(from.inputs), n.inputs, first_of(to.inputs));
  copy(first_of(from.outputs), n.outputs, first_of(to.outputs));
  copy(first_of(from.steps), n.steps, first_of(to.steps));
  copy(first_of(from.operands), n.operands, first_of(to.operands));
  copy(first_of(from.variables), n.variables, first_of(to.variables));
}

/// `#embed` fills unsigned bytes, and the reader takes plain ones.
template <const auto& File>
inline constexpr auto as_characters = std::bit_cast<std::array<char, sizeof File>>(File);

template <const auto& Model>
constexpr result<model> load_model() {
  if constexpr (std::invocable<decltype(Model)>) {
    result<model> made = Model();
    if (!made) return made;
    if (status sound = validate(*made); !sound) return sound;
    return made;
  } else if constexpr (std::convertible_to<decltype(Model), bytes>) {
    return read_model(Model);
  } else {
    return read_model(as_characters<Model>);
  }
}

template <board_type Board, const auto& Model, class Pipeline>
constexpr status stage_into(staged_image& out, const settings& wanted) {
  result<model> source = load_model<Model>();
  if (!source) return source.error();
  const result<build> built =
      build_image(*std::move(source), info_of<Board>(), wanted,
                  [](model m, const npu::target& target, const compile_options& options) {
                    return carina::compile(std::move(m), target, options, Pipeline{});
                  });
  if (!built) return built.error();
  if (!has_room(built->image.sizes())) {
    return fail("the model is too large for constant evaluation; use --output-format header");
  }
  out.sizes = built->image.sizes();
  copy_arrays(built->image, out.sizes, out);
  return {};
}

template <board_type Board, const auto& Model, class Pipeline>
constexpr staged_image stage(const settings& wanted) {
  staged_image out;
  out.outcome = carina::detail::frozen_status{stage_into<Board, Model, Pipeline>(out, wanted)};
  return out;
}

/// A variable is evaluated once. A lambda or a `consteval` function would be evaluated again.
template <board_type Board, const auto& Model, settings Settings, class Pipeline>
inline constexpr staged_image staged = stage<Board, Model, Pipeline>(Settings);

template <class Buffering>
struct pipeline_for {
  using type = decltype(standard_front_end | schedule<Buffering>{} | emit{});
};
template <>
struct pipeline_for<any_buffering> {
  using type = std::remove_const_t<decltype(standard_pipeline)>;
};

}  // namespace firmware::detail

/// Compiles a model while the application is being compiled, into a `firmware::program`.
///
/// `Model` is a constant array that holds a .tflite file, or a `constexpr` function that returns
/// `builder::finish()`. Whatever goes wrong stops the build, with the reason.
template <board_type Board, const auto& Model, settings Settings = settings{},
          class Pipeline = typename firmware::detail::pipeline_for<typename Board::buffering>::type>
constexpr auto compile(Pipeline /*passes*/ = {}) {
  static_cast<void>(info_of<Board>());
  static_cast<void>(need<Pipeline, emitted, Pipeline::template provides<emitted>>{});
  // After a mistake, going on would only bury its message under others.
  if constexpr (detail::is_sound<Board> && Pipeline::template provides<emitted>) {
    constexpr const auto& image = firmware::detail::staged<Board, Model, Settings, Pipeline>;
    detail::insist<firmware::detail::staged<Board, Model, Settings, Pipeline>>();
    firmware::program<image.sizes> exact;
    firmware::detail::copy_arrays(image, image.sizes, exact);
    return exact;
  } else {
    return firmware::program<firmware::extents{}>{};
  }
}

}  // namespace carina
