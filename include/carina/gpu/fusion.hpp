#pragma once

#include <algorithm>
#include <vector>

#include "carina/gpu/support.hpp"
#include "carina/graph/axes.hpp"
#include "carina/graph/connections.hpp"
#include "carina/reference/parameters/slices.hpp"

/// Which nodes share a kernel.
namespace carina::gpu::detail {

struct fused_group {
  const node* root = nullptr;
  const node* padding = nullptr;         ///< A PAD that widens the root's own.
  std::vector<const node*> followers{};  ///< Pointwise; each is the only reader of the last.
};

/// The length of the rows that a node's kernel writes. Nodes that drop axes keep their input's.
inline int natural_columns(const graph& g, const node& n) {
  const generator kind = generator_of(g, n);
  if (n.is<op::fully_connected>()) return g.input_of(n, 1).shape[0];
  if (kind == generator::slice) return reference::resolve_slice(g, n)->axes.back().count;
  if (kind != generator::reduction) return g.output_of(n).shape.from_back(0);
  const shape& input = g.input_of(n).shape;
  const int mask = axis_mask(g.input_of(n, 1), input.rank());
  return has_bit(mask, input.rank() - 1) ? 1 : input.from_back(0);
}

/// True for a PAD of an image's plane that only a convolution reads.
inline bool pads_convolution(const graph& g, const connections& links, const node& n) {
  if (!n.is<op::pad>()) return false;
  const int reader = links.sole_reader(n.outputs[0]);
  if (reader == none || !g.nodes[reader].is<op::conv_2d, op::depthwise_conv_2d>()) return false;
  const shape& before = g.input_of(n).shape;
  const shape& after = g.output_of(n).shape;
  return before[0] == after[0] && before[3] == after[3];
}

/// Extends a group while its kernel has arguments to spare. Returns the index of its last node.
inline int add_followers(const graph& g, const connections& links, int root, fused_group& group,
                         std::vector<bool>& taken) {
  const node& n = g.nodes[root];
  const generator kind = generator_of(g, n);
  const shape& sizes = g.output_of(n).shape;
  if (kind == generator::alias || kind == generator::split ||
      natural_columns(g, n) != sizes.from_back(0)) {
    return root;
  }
  int arguments = std::max(kind == generator::join ? n.inputs.count() + 1 : 0, 4);
  for (int last = root;;) {
    const int next = links.sole_reader(g.nodes[last].outputs[0]);
    if (next == none || taken[next]) return last;
    const node& follower = g.nodes[next];
    arguments += follower.inputs.count() - 1;
    // QUANTIZE stays apart because float kernels may write two lanes, which is half a word.
    if (!has_stage(g, follower) || follower.is<op::quantize>() ||
        g.output_of(follower).shape != sizes || arguments > writer::max_arguments) {
      return last;
    }
    group.followers.push_back(&follower);
    taken[last = next] = true;
  }
}

/// The groups in an order in which they can run: that of their last nodes.
inline std::vector<fused_group> fuse(const graph& g, const connections& links) {
  std::vector<fused_group> groups(g.nodes.size());
  std::vector<bool> taken(g.nodes.size());
  for (int index = 0; index < g.nodes.count(); ++index) {
    const node& n = g.nodes[index];
    if (taken[index] || pads_convolution(g, links, n)) continue;
    fused_group group{&n};
    const int source = links.producer[n.inputs[0]];
    if (source != none && pads_convolution(g, links, g.nodes[source])) {
      group.padding = &g.nodes[source];
    }
    const int last = add_followers(g, links, index, group, taken);
    groups[last] = std::move(group);
  }
  std::erase_if(groups, [](const fused_group& group) { return group.root == nullptr; });
  return groups;
}

}  // namespace carina::gpu::detail
