#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "carina/core/bytes.hpp"
#include "carina/core/status.hpp"
#include "carina/npu/isa/command_table.hpp"
#include "carina/npu/isa/operations.hpp"
#include "carina/npu/isa/register_file.hpp"
#include "carina/npu/isa/u55_reader.hpp"
#include "carina/npu/isa/u85_reader.hpp"
#include "carina/npu/target/accelerator.hpp"

namespace carina::npu::isa {

/// A byte offset in a command stream. It prints as the disassembler prints it.
struct position {
  int offset = 0;

  constexpr void describe(text& out) const {
    out.append("0x");
    for (int shift = 20; shift >= 0; shift -= 4) {
      out.append("0123456789abcdef"[offset >> shift & 15]);
    }
  }
};

/// Walks a command stream, keeping track of the registers.
///
///     for (decoder d{commands, npu}; d.next();) {
///       if (d.starts_kernel()) use(d.kernel());
///     }
///
/// The walk ends after STOP, or at the first command that makes no sense; `outcome` tells which.
class decoder {
 public:
  constexpr decoder(bytes commands, const accelerator& npu) : commands_{commands}, npu_{npu} {}

  /// Moves to the next command.
  constexpr bool next() {
    if (stopped_ || !outcome()) return false;
    at_.offset = end_;
    if (!fetch()) return false;
    if (sets_register(command_.code)) {
      registers_.set(command_);
    } else if (starts_kernel()) {
      kernel_ = npu_.is_u85() ? u85_reader{registers_, npu_}.read_kernel(command_)
                              : u55_reader{registers_, npu_}.read_kernel(command_);
      if (outcome()) count(kernel_.steps());
    } else if (command_.code == opcode::dma_start) {
      transfer_ = npu_.is_u85() ? u85_reader{registers_, npu_}.read_transfer()
                                : u55_reader{registers_, npu_}.read_transfer();
      count(transfer_.steps());
    } else {
      stopped_ = command_.code == opcode::stop;
    }
    return static_cast<bool>(outcome());
  }

  /// Moves to the next command that does more than set a register.
  constexpr bool next_action() {
    while (next()) {
      if (!sets_register(command_.code)) return true;
    }
    return false;
  }

  constexpr position at() const { return at_; }
  /// The offset just past the current command.
  constexpr int end() const { return end_; }
  constexpr const isa::command& command() const { return command_; }
  constexpr bool starts_kernel() const {
    return command_.code >= opcode::conv && command_.code <= opcode::resize;
  }
  /// The latest kernel operation.
  constexpr const isa::kernel& kernel() const { return kernel_; }
  /// The latest DMA.
  constexpr const isa::transfer& transfer() const { return transfer_; }
  /// Of all the operations so far.
  constexpr double steps() const { return steps_; }
  /// What is wrong with the command at `at()`, if anything.
  constexpr const status& outcome() const { return registers_.fault(); }

 private:
  /// Minutes of work for the largest NPU. It keeps counts of bytes and cycles within 64 bits.
  static constexpr double max_steps = 1e15;

  constexpr bool reject(const auto&... parts) {
    registers_.reject(parts...);
    return false;
  }

  constexpr void count(double steps) {
    steps_ += steps;
    if (steps_ > max_steps) reject("the stream asks for more than the limit of 10^15 steps");
  }

  constexpr bool fetch() {
    const auto left = static_cast<std::ptrdiff_t>(commands_.size()) - end_;
    if (left < 4) return reject("the stream ends without STOP");
    const char* const word = commands_.data() + end_;
    command_ = {static_cast<opcode>(load<std::uint16_t>(word)), load<std::uint16_t>(word + 2), 0};
    const command_info* const info = info_of(command_.code, npu_.product);
    if (info == nullptr) return reject_unknown();
    if (left < command_.size_bytes()) return reject("the stream ends inside ", info->name);
    if ((command_.parameter & ~info->parameter_bits) != 0) {
      return reject(info->name, " has reserved bits set in its parameter, ", command_.parameter);
    }
    if (has_payload(command_.code)) command_.payload = load<std::uint32_t>(word + 4);
    end_ += command_.size_bytes();
    return true;
  }

  constexpr bool reject_unknown() {
    for (const command_info& row : command_table) {
      if (row.code != command_.code) continue;
      constexpr std::string_view products[] = {"U55", "U65", "U85"};
      return reject("a ", products[static_cast<int>(npu_.product)], " has no ", row.name);
    }
    return reject("there is no command ", static_cast<int>(command_.code));
  }

  bytes commands_;
  accelerator npu_;
  register_file registers_{npu_.product};
  position at_{};
  int end_ = 0;
  double steps_ = 0;
  bool stopped_ = false;
  isa::command command_{};
  isa::kernel kernel_{};
  isa::transfer transfer_{};
};

}  // namespace carina::npu::isa
