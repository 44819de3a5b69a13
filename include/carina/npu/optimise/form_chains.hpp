#pragma once

#include <utility>

#include "carina/npu/isa/u85_registers.hpp"
#include "carina/npu/optimise/program_pass.hpp"
#include "carina/npu/program/uses.hpp"

// Joins an elementwise primitive to the one before, when only it reads that one's output. The
// values between them then take no memory, and the second works while the MAC array does.
namespace carina::npu {

namespace detail {

class chain_former {
 public:
  constexpr explicit chain_former(program& p) : program_{p}, uses_{find_uses(p)} {}

  constexpr void run() {
    vector<primitive> joined;
    for (const primitive& p : program_.primitives) {
      if (joined.empty() || !try_appending(joined.back(), p)) joined.push_back(p);
    }
    program_.primitives = std::move(joined);
  }

 private:
  static constexpr bool same_elements(const view& a, const view& b) {
    return a.present() && a.buffer == b.buffer && a.offset == b.offset && a.shape == b.shape &&
           a.element_bytes() == b.element_bytes() && (a.shape.h == 1 || a.stride_y == b.stride_y) &&
           (a.shape.w == 1 || a.stride_x == b.stride_x);
  }

  constexpr int length_of(const primitive& whole) const {
    return whole.chain == none ? 1 : program_.chains[whole.chain].count();
  }

  constexpr int inputs_of(const primitive& whole) const {
    if (whole.chain == none) return whole.ifm2.present() ? 2 : 1;
    int count = 0;
    for (const chain_member& member : program_.chains[whole.chain]) {
      for (const feed from : member.inputs) count += from <= feed::whole_ifm2 ? 1 : 0;
    }
    return count;
  }

  constexpr bool can_lead(const primitive& whole, const primitive& next) const {
    const buffer_uses& between = uses_[whole.ofm.buffer];
    return is_elementwise(next.operation) && next.phase == whole.phase &&
           next.ofm.shape == whole.ofm.shape && program_.buffers[whole.ofm.buffer].internal() &&
           between.reads.size() == 1 && between.writes.size() == 1 &&
           length_of(whole) < isa::u85::max_chain_length && !is_resize(whole.operation) &&
           !whole.transposes && whole.ofm.stride_y >= 0 && whole.ofm.stride_x >= 0 &&
           !whole.row_by_row && !next.row_by_row && !(whole.has_table() && next.has_table()) &&
           next.ofm.buffer != whole.ifm.buffer && next.ofm.buffer != whole.ifm2.buffer;
  }

  constexpr bool try_appending(primitive& whole, const primitive& next) {
    if (!can_lead(whole, next)) return false;
    const int chained = next.ifm.buffer == whole.ofm.buffer ? 0 : 1;
    const view& passed = chained == 0 ? next.ifm : next.ifm2;
    const view& other = chained == 0 ? next.ifm2 : next.ifm;
    if (!same_elements(passed, whole.ofm) || passed.type != whole.ofm.type) return false;

    chain_member added{next, {feed::scalar, feed::scalar}};
    added.inputs[chained] = feed::previous_member;
    const chain_member first = as_member(whole);
    if (other.present() && !try_reading(whole, other, added.inputs[1 - chained])) return false;
    if (whole.chain == none) {
      program_.chains.push_back({first});
      whole.chain = program_.chains.count() - 1;
    }
    program_.chains[whole.chain].push_back(added);
    whole.ofm = next.ofm;
    if (next.has_table()) {
      whole.curve = next.curve;
      whole.table = next.table;
    }
    return true;
  }

  /// Succeeds if the operand is one of the chain's two inputs, or can become the second.
  constexpr bool try_reading(primitive& whole, const view& operand, feed& from) const {
    if (inputs_of(whole) == isa::u85::max_chain_inputs) return false;
    const bool shares_first = is_elementwise(whole.operation) && same_elements(operand, whole.ifm);
    from = shares_first ? feed::whole_ifm : feed::whole_ifm2;
    if (shares_first) return true;
    if (whole.operation == operation::matrix_product) return false;
    if (!whole.ifm2.present()) whole.ifm2 = operand;
    return same_elements(operand, whole.ifm2);
  }

  program& program_;
  vector<buffer_uses> uses_;
};

}  // namespace detail

struct form_chains : program_pass<form_chains> {
  static constexpr void improve(program& p, const target& t) {
    if (t.accelerator.is_u85()) detail::chain_former{p}.run();
  }
};

}  // namespace carina::npu
