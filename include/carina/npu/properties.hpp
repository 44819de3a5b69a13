#pragma once

/// The states that passes bring a compilation into, once its graph is rewritten.
namespace carina {

/// Each node is either primitives or a CPU node.
struct lowered {};
/// The program is sorted into phases, and knows which buffers the CPU sees.
struct partitioned {};
/// The dataflow and the constant store describe the program.
struct analysed {};
/// Stripes, blocks, loads and addresses are chosen, within the limit on SRAM.
struct scheduled {};
/// The result is complete.
struct emitted {};

}  // namespace carina
