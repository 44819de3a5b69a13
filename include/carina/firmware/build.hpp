#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <utility>

#include "carina/core/integer.hpp"
#include "carina/core/status.hpp"
#include "carina/firmware/edges.hpp"
#include "carina/firmware/image.hpp"
#include "carina/firmware/settings.hpp"
#include "carina/graph/resources.hpp"
#include "carina/npu/compiled_model.hpp"
#include "carina/npu/isa/operands.hpp"

namespace carina::firmware {
namespace detail {

/// Flattens a compiled graph.
class image_builder {
 public:
  constexpr explicit image_builder(const graph& g) : g_{g} {}

  constexpr result<image> build(const initial_values& resources) {
    const int inputs = g_.inputs.count() - resources.count();
    const int outputs = g_.outputs.count() - resources.count();
    for (int i = 0; i < inputs; ++i) out_.inputs.push_back(info_of(g_.inputs[i]));
    for (int i = 0; i < outputs; ++i) out_.outputs.push_back(info_of(g_.outputs[i]));
    for (int i = 0; i < resources.count(); ++i) {
      add_variable(g_.inputs[inputs + i], g_.outputs[outputs + i], resources[i]);
    }
    for (int index = 0; index < g_.tensors.count(); ++index) {
      const tensor& t = g_.tensors[index];
      if (t.variable) add_variable(index, index, initial_variable(t));
    }
    for (const node& n : g_.nodes) n.is<op::ethos_u>() ? add_npu_step(n) : add_cpu_step(n);
    if (!outcome_) return outcome_;
    return std::move(out_);
  }

 private:
  static constexpr std::int32_t append_aligned(byte_vector& to, bytes added, int alignment) {
    to.resize(round_up(to.size(), alignment));
    const std::int32_t offset = to.count();
    to.append(added);
    return offset;
  }

  constexpr std::int32_t offset_of(int index) {
    const tensor& t = g_.tensors[index];
    if (t.arena_offset == none && outcome_) {
      outcome_ =
          fail("tensor \"", t.name,
               "\" has no fixed place in the arena, so only an interpreter can run the model");
    }
    return t.arena_offset;
  }

  /// An omitted operand has no elements.
  constexpr tensor_info info_of(int index) {
    if (index == none) return {.shape = {0}};
    const tensor& t = g_.tensors[index];
    const bool constant = t.constant() && !t.variable;
    return {.type = t.type,
            .shape = t.shape,
            .scale = t.quantisation.per_channel() ? 0 : t.scale(),
            .zero_point = t.zero_point(),
            .offset = constant ? append_aligned(out_.cpu_data, t.data, 8) : offset_of(index),
            .constant = constant};
  }

  constexpr void add_variable(int read, int written, bytes initial) {
    if (initial.empty()) return;
    const bool uniform =
        std::all_of(initial.begin(), initial.end(), [&](char c) { return c == initial[0]; });
    const auto size_bytes = static_cast<std::int32_t>(initial.size());
    out_.variables.push_back(
        {size_bytes, offset_of(read), offset_of(written),
         append_aligned(out_.cpu_data, uniform ? initial.first(1) : initial, 1), uniform});
    out_.state_bytes += size_bytes;
  }

  constexpr void add_npu_step(const node& n) {
    const bytes payload = g_.input_of(n, npu::isa::operand::payload).data;
    out_.steps.push_back(
        {append_aligned(out_.commands, payload, 16), static_cast<std::int32_t>(payload.size())});
    out_.constants = g_.input_of(n, npu::isa::operand::constants).data;
  }

  constexpr void add_cpu_step(const node& n) {
    const std::string_view name = n.name();
    out_.steps.push_back({.name_offset = append_aligned(out_.cpu_data, name, 1),
                          .name_bytes = static_cast<std::int32_t>(name.size()),
                          .first_operand = out_.operands.count(),
                          .inputs = n.inputs.count(),
                          .outputs = n.outputs.count()});
    for (const int input : n.inputs) out_.operands.push_back(info_of(input));
    for (const int output : n.outputs) out_.operands.push_back(info_of(output));
    ++out_.cpu_operators;
  }

  const graph& g_;
  image out_;
  status outcome_;
};

/// State that is not updated in place is kept beside the arena, and so counts as SRAM with it.
constexpr std::int64_t sram_beside_arena(const initial_values& resources, const npu::target& t) {
  std::int64_t total = 0;
  for (const byte_vector& value : resources) total += value.size();
  return t.has_cache() ? 0 : total;
}

constexpr void fill_in_facts(image& out, const compiled_model& compiled, const npu::target& t) {
  constexpr int product_numbers[] = {55, 65, 85};
  out.wiring = {product_numbers[static_cast<int>(t.accelerator.product)], t.accelerator.macs,
                t.mode.constants_port, t.mode.arena_port, t.mode.cache_port};
  out.arena_bytes = static_cast<std::int32_t>(compiled.arena_bytes);
  out.cache_bytes = static_cast<std::int32_t>(compiled.cache_bytes);
  const std::int32_t saved_bytes = updates_in_place(out.variables) ? 0 : out.state_bytes;
  out.sram_bytes = t.has_cache() ? out.cache_bytes : out.arena_bytes + saved_bytes;
  out.flash_bytes =
      out.commands.count() + static_cast<std::int32_t>(out.constants.size()) + out.cpu_data.count();
  out.cycles = compiled.cycles;
}

}  // namespace detail

/// Compiles a valid model for the runtime, and holds it to the board's sizes and the budgets.
/// `compile` takes a model, a target and options, as `carina::compile` does.
constexpr result<build> build_image(model source, const board_info& hardware,
                                    const settings& wanted, auto compile) {
  const result<initial_values> resources = trim_edges(source);
  if (!resources) return resources.error();
  const std::int64_t beside_bytes = detail::sram_beside_arena(*resources, hardware.target);
  result<compiled_model> compiled =
      compile(std::move(source), hardware.target, options_for(hardware, wanted, beside_bytes));
  if (!compiled) return compiled.error();
  if (status allowed = check_cpu_operators(*compiled, wanted); !allowed) return allowed;

  result<image> flat = detail::image_builder{compiled->model.main()}.build(*resources);
  if (!flat) return flat.error();
  detail::fill_in_facts(*flat, *compiled, hardware.target);
  status fits =
      check_budgets({flat->sram_bytes, flat->cycles, flat->flash_bytes}, hardware, wanted);
  if (!fits) return fits;
  return build{*std::move(compiled), *std::move(flat)};
}

}  // namespace carina::firmware
