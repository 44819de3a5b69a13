#pragma once

#include <algorithm>
#include <cstdint>

#include "carina/npu/schedule/shram.hpp"
#include "carina/npu/schedule/u85_blocks.hpp"
#include "carina/npu/timing/costs.hpp"

// Finds the block, and on a U85 the micro-block, in which a workload takes the fewest cycles.
namespace carina::npu {

struct block_choice {
  static constexpr std::int64_t impossible = INT64_MAX / (std::int64_t{1} << 20);

  extent block{};
  extent micro_block{};
  std::int64_t cycles = impossible;
  std::int64_t port_cycles[2]{};
};

class block_search {
 public:
  constexpr block_search(const workload& work, extent largest, bool has_table, const target& t,
                         int effort)
      : work_{work}, target_{t}, largest_{largest}, has_table_{has_table}, effort_{effort} {}

  /// Encoded weights fix the two depths; 0 leaves one free.
  constexpr block_choice run(int block_depth, int micro_depth) {
    if (!npu_.is_u85()) {
      search_depths(npu_.micro_block, block_depth);
      return best_;
    }
    for (const bool overlapped : {true, false}) {
      overlapped_ = overlapped;
      for (const micro_block_choice& micro : micro_blocks_of(npu_)) {
        const bool allowed = micro_depth == 0 || micro.shape.c == micro_depth;
        if (allowed && can_serve(micro, work_) && !(overlapped && has_better_twin(micro)))
          search_depths(micro.shape, block_depth);
      }
      if (best_.cycles < block_choice::impossible) break;
    }
    return best_;
  }

 private:
  /// Of two micro-blocks of one depth, only the one that pads the output less is worth a search.
  constexpr bool has_better_twin(const micro_block_choice& micro) const {
    const auto rank = [this](const micro_block_choice& m) {
      const extent out = work_.ofm.shape;
      return std::pair{std::int64_t{round_up(out.h, m.shape.h)} * round_up(out.w, m.shape.w), &m};
    };
    return std::ranges::any_of(micro_blocks_of(npu_), [&](const micro_block_choice& other) {
      return other.shape.c == micro.shape.c && can_serve(other, work_) && rank(other) < rank(micro);
    });
  }

  constexpr void search_depths(extent micro, int fixed_depth) {
    work_.micro_block = micro;
    if (fixed_depth > 0) return search_plane(fixed_depth);
    const int all = round_up(work_.ofm.shape.c, micro.c * npu_.cores);
    for (int depth = std::max(brick_channels, micro.c); depth < all && depth <= largest_.c;
         depth *= 2) {
      search_plane(depth);
    }
    if (all <= largest_.c) search_plane(all);
  }

  constexpr extent granule() const {
    return is_resize(work_.operation) ? extent{} : work_.micro_block;
  }

  /// The size of the pieces when `length` is cut as evenly as pieces of at most `most` allow.
  static constexpr int even_piece(int length, int most, int step) {
    return round_up(ceil_div(length, ceil_div(length, most)), step);
  }

  /// Tries each height with the widest block that fits, since every block has a fixed cost.
  constexpr void search_plane(int depth) {
    const extent micro = granule();
    const extent out = work_.ofm.shape;
    int widest = std::min(round_up(out.w, micro.w), largest_.w);
    int tried = 0;
    for (int most = micro.h; most <= largest_.h && tried < out.h; most += next_height_step(most)) {
      const int height = even_piece(out.h, most, micro.h);
      if (height == tried) continue;
      tried = height;
      work_.block = {height, widest, depth};
      widest = widest_that_fits();
      if (widest == 0) return;
      work_.block.w = even_piece(out.w, widest, micro.w);
      consider();
    }
  }

  constexpr int next_height_step(int height) const {
    return effort_ == 0 ? height : std::max(granule().h, round_down(height / 3, granule().h));
  }

  constexpr bool fits() const {
    return npu_.is_u85() ? fits_u85(work_, overlapped_, npu_)
                         : lay_out_shram(work_, has_table_, npu_).fits;
  }

  constexpr int widest_that_fits() {
    const int step = granule().w;
    int fitting = 0;
    int most = work_.block.w / step;
    for (int attempt = most; fitting < most; attempt = (fitting + most + 1) / 2) {
      work_.block.w = attempt * step;
      if (fits()) {
        fitting = attempt;
      } else {
        most = attempt - 1;
      }
    }
    return fitting * step;
  }

  constexpr void consider() {
    const kernel_cost cost = cost_of(work_, target_);
    // Part of the ends hides under the neighbours, and traffic slows the DMAs that run alongside.
    const std::int64_t cycles = cost.cycles + (cost.startup_cycles + cost.drain_cycles) * 2 / 3 +
                                (cost.port_cycles[0] + cost.port_cycles[1]) / 64;
    if (cycles < best_.cycles)
      best_ = {work_.block, work_.micro_block, cycles, {cost.port_cycles[0], cost.port_cycles[1]}};
  }

  workload work_;
  const target& target_;
  const accelerator& npu_ = target_.accelerator;
  extent largest_;
  bool has_table_;
  int effort_;
  bool overlapped_ = true;  ///< As in `fits_u85`.
  block_choice best_;
};

}  // namespace carina::npu
