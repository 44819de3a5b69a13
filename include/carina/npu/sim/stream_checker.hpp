#pragma once

#include <string>
#include <utility>
#include <vector>

#include "carina/graph/limits.hpp"
#include "carina/npu/isa/decoder.hpp"
#include "carina/npu/sim/findings.hpp"
#include "carina/npu/sim/footprint.hpp"
#include "carina/npu/sim/handover_checker.hpp"
#include "carina/npu/sim/operation_checker.hpp"
#include "carina/npu/sim/order_checker.hpp"
#include "carina/npu/sim/provenance.hpp"

namespace carina::npu::sim {

/// A tensor that is needed after a run, and that the run has no business writing.
struct bystander {
  std::string name;
  byte_run run;
};

/// What a command stream finds around it.
struct run_environment {
  address_map addresses{};
  std::vector<bystander> bystanders{};
};

/// Makes every check on a command stream that does not depend on the data.
class stream_checker {
 public:
  stream_checker(const accelerator& npu, const run_environment& environment, provenance& origins,
                 finding_log& log)
      : npu_{npu},
        addresses_{environment.addresses},
        bystanders_{environment.bystanders},
        origins_{origins},
        log_{log},
        operations_{npu, addresses_, log},
        handovers_{log},
        order_{npu, addresses_, log} {}

  /// False if a finding makes it impossible to execute the stream.
  bool check(bytes commands) {
    origins_.mark(addresses_.regions[isa::shram_region], origin::nothing);
    isa::decoder d{commands, npu_};
    while (d.next_action()) {
      log_.move_to(d.at());
      if (!check_action(d)) return false;
    }
    log_.move_to(d.at());
    if (!d.outcome()) return log_.report(hazard::bad_command, d.outcome().why);
    if (d.end() < std::ssize(commands)) {
      log_.report(hazard::bad_command, std::ssize(commands) - d.end(), " bytes follow STOP");
    }
    return true;
  }

 private:
  /// A stream may do several times the arithmetic of its source, and counts its reads too.
  static constexpr double most_steps = 20 * max_run_steps;

  bool check_action(const isa::decoder& d) {
    const isa::command& c = d.command();
    if (d.steps() > most_steps) {
      return log_.report(hazard::bad_command, "the stream is too much work to simulate");
    }
    if (npu_.is_u85() && !handovers_.check(d)) return false;
    if (d.starts_kernel()) return check_kernel(d.kernel(), d.at());
    if (c.code == isa::opcode::dma_start) return check_transfer(d.transfer(), d.at());
    if (c.code == isa::opcode::kernel_wait) order_.wait_for_kernels(c.parameter);
    if (c.code == isa::opcode::dma_wait) order_.wait_for_dmas(c.parameter);
    if (c.code == isa::opcode::irq || (c.code == isa::opcode::stop && c != isa::stop_command)) {
      log_.report(hazard::bad_command, "the driver expects one interrupt, from STOP 65535");
    }
    return true;
  }

  bool check_kernel(const isa::kernel& k, isa::position at) {
    if (!operations_.check(k)) return false;
    const kernel_bytes touched{k, npu_, addresses_};
    check_bystanders(touched.clobbered);
    order_.start(k, touched, at);
    for (const byte_set* input : {&touched.ifm, &touched.ifm2, &touched.streams})
      check_written(*input);
    if (const auto address = origins_.first_below(origin::data, byte_set::of(touched.table))) {
      log_.report(hazard::missing_table, "the table at ", addresses_.name_of(*address),
                  " has not been loaded, or has since been destroyed");
    }
    // Weights are decoded only once, so they must not change between inferences.
    if (const auto address = origins_.first_below(origin::constant, touched.streams)) {
      return log_.report(hazard::bad_weights, addresses_.name_of(*address),
                         " does not hold a copy of a constant");
    }
    origins_.mark(touched.clobbered, origin::nothing);
    origins_.mark(touched.ofm, origin::data);
    return true;
  }

  bool check_transfer(const isa::transfer& t, isa::position at) {
    if (!operations_.check(t)) return false;
    footprint touched = footprint_of(t, at, addresses_);
    if (!changes_nothing(t, addresses_)) check_bystanders(touched.writes);
    if (t.indexed()) check_written(touched.reads);
    order_.start(t, std::move(touched));
    origins_.copy(t, addresses_);
    return true;
  }

  void check_written(const byte_set& read) {
    if (const auto address = origins_.first_below(origin::leftover, read)) {
      log_.report(hazard::unwritten_read, "nothing has written ", addresses_.name_of(*address));
    }
  }

  /// Bytes that hold no value yet are exempt: several runs may each write part of one tensor.
  void check_bystanders(const byte_set& written) {
    for (const bystander& tensor : bystanders_) {
      if (const auto address = origins_.first_destroyed(tensor.run, written)) {
        log_.report(hazard::bad_plan, "writing ", addresses_.name_of(*address), " destroys ",
                    tensor.name, ", which is needed later");
      }
    }
  }

  const accelerator& npu_;
  const address_map& addresses_;
  const std::vector<bystander>& bystanders_;
  provenance& origins_;
  finding_log& log_;
  operation_checker operations_;
  handover_checker handovers_;
  order_checker order_;
};

}  // namespace carina::npu::sim
