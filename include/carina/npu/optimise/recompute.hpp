#pragma once

#include <utility>

#include "carina/npu/optimise/program_pass.hpp"
#include "carina/npu/program/uses.hpp"

// A skip connection holds a tensor across much of the network. If that tensor is a cheap expansion
// of a smaller one, the smaller can be held instead and expanded again.
namespace carina::npu {

namespace detail {

/// True when the primitive alone makes a buffer, pixel by pixel, from one at most half its size.
constexpr bool is_cheap_expansion(const primitive& p, const program& whole) {
  const buffer& input = whole.buffers[p.ifm.buffer];
  return p.window.size == size_2d{} && !p.ifm2.present() && !input.variable && !p.row_by_row &&
         whole.buffers[p.ofm.buffer].internal() && covers_buffer(p.ofm, whole) &&
         2 * input.size_bytes <= p.ofm.size_bytes();
}

}  // namespace detail

struct recompute : program_pass<recompute> {
  static constexpr void improve(program& whole, const target& /*t*/) {
    if (!whole.frugal) return;
    // Over fewer primitives, the tensor is likely to be a ring of a few rows anyway.
    constexpr int least_distance = 24;
    const vector<buffer_uses> uses = find_uses(whole);
    vector<primitive> rewritten;
    for (int index = 0; index < whole.primitives.count(); ++index) {
      primitive reader = whole.primitives[index];
      for (view* input : {&reader.ifm, &reader.ifm2}) {
        if (!input->present()) continue;
        const auto& [writes, reads] = uses[input->buffer];
        if (writes.size() != 1 || reads.size() < 2 || reads.back().primitive != index) continue;
        primitive again = whole.primitives[writes[0].primitive];
        if (index - reads[reads.size() - 2].primitive < least_distance ||
            again.phase != reader.phase || !detail::is_cheap_expansion(again, whole)) {
          continue;
        }
        whole.buffers.push_back(whole.buffers[input->buffer]);
        input->buffer = again.ofm.buffer = whole.buffers.count() - 1;
        // With a filter of its own, each use can stage its weights as it sees fit.
        if (again.filter != none) {
          whole.filters.push_back(whole.filters[again.filter]);
          again.filter = whole.filters.count() - 1;
        }
        rewritten.push_back(again);
      }
      rewritten.push_back(reader);
    }
    whole.primitives = std::move(rewritten);
  }
};

}  // namespace carina::npu
