#pragma once

#include "carina/pipeline/pipeline.hpp"
#include "carina/rewrite/absorb_transposes.hpp"
#include "carina/rewrite/cancel_transposes.hpp"
#include "carina/rewrite/fold_constants.hpp"
#include "carina/rewrite/fuse_rescales.hpp"
#include "carina/rewrite/merge_transposes.hpp"
#include "carina/rewrite/remove_dead_channels.hpp"
#include "carina/rewrite/remove_dead_nodes.hpp"
#include "carina/rewrite/remove_duplicate_nodes.hpp"
#include "carina/rewrite/restore_dilation.hpp"
#include "carina/rewrite/tabulate_functions.hpp"

namespace carina {

/// The exact, target-independent rewrites of a graph that has passed `validate`.
///
/// They fail on a malformed node, so there is no need to call `reference::check` first; before them
/// it would reject shapes that exporters leave open. Afterwards a node that it still rejects is one
/// without a reference kernel, which belongs on the CPU.
inline constexpr auto standard_rewrites =
    // Tables come first as well as last: they swallow the float nodes that would pin an order of
    // axes.
    pipeline{} | fuse_rescales{} | fold_constants{} | remove_duplicate_nodes{} |
    remove_dead_nodes{} | tabulate_functions{} | merge_transposes{} | remove_dead_nodes{} |
    cancel_transposes{} | fold_constants{} | merge_transposes{} | remove_dead_nodes{} |
    absorb_transposes{} | restore_dilation{} | remove_duplicate_nodes{} | remove_dead_nodes{} |
    tabulate_functions{} | remove_dead_nodes{} | remove_dead_channels{};

}  // namespace carina
