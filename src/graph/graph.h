// The subgraph that some nodes depend on, in topological order. The compiler refers to a node by
// its index in that order, its id.
#pragma once

#include <mutex>
#include <span>

#include "graph/node.h"
#include "treadle/device.h"

namespace treadle::graph {

// The graph lock guards the edges of all nodes. It is held to traverse, fuse or update the graph,
// and never while lowering, tuning, compiling or launching. It is not recursive.
std::unique_lock<std::mutex> lock_graph();

// Holds the graph lock until `take_nodes` or its destruction.
class Graph {
 public:
  // `limits` are those of the device that will compute `roots`.
  Graph(std::span<const NodePtr> roots, const Capabilities& limits);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  int size() const { return static_cast<int>(nodes_.size()); }
  const NodePtr& operator[](int id) const { return nodes_[id]; }
  // Whether the node must be materialized. Roots that were no longer pending are not outputs.
  bool is_output(int id) const { return entries_[id].is_output; }
  int get_use_count(int id) const { return entries_[id].use_count; }
  // Whether the node exceeds the largest buffer, or is so large by broadcasting that recomputing it
  // at each use is cheaper.
  bool is_too_large(int id) const;
  // Whether `input`, of a region copy, is all of another region copy's result and its only use.
  bool is_foldable_copy(const Operand& input) const;
  bool has_placeholder() const;
  const Capabilities& get_limits() const { return limits_; }

  // Marks a node of `context` as an output if an `Array` outside the graph references it, and it
  // depends on a non-elementwise op or was already computed once.
  void mark_live_outputs(const runtime::Context& context);

  // The bytes of the materialized nodes that only this graph references, which evaluation frees.
  int64_t get_reclaimable_bytes() const;

  // Equal for graphs that the same plan computes.
  Digest compute_key() const;

  // Releases the graph lock, and returns the nodes by id.
  std::vector<NodePtr> take_nodes() &&;

 private:
  struct Entry {
    int64_t max_input_element_count;  // of the largest array that it is an elementwise function of
    int use_count = 0;
    bool is_output = false;
    bool is_root = false;
  };

  void add_subgraph(const NodePtr& root);

  const Capabilities& limits_;
  std::vector<NodePtr> nodes_;
  std::vector<Entry> entries_;
  // Last, so that it is released before `nodes_`, whose buffers take their context's lock.
  std::unique_lock<std::mutex> lock_ = lock_graph();
};

}  // namespace treadle::graph
