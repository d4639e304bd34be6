// Which outputs of a plan depend on which of its index checks and inputs. An out-of-range index
// thereby invalidates only the results that were computed from it, however they were fused.
#pragma once

#include <bitset>
#include <unordered_map>

#include "graph/graph.h"

namespace treadle::graph {

// Output i is bit i % 512, so beyond 512 outputs an error also reaches outputs that share a bit.
using OutputSet = std::bitset<512>;

struct IndexChecks {
  // For each error flag. Checks with the same operation name and dependents share a flag.
  std::vector<std::string_view> op_names;
  std::vector<OutputSet> flag_dependents;
  std::vector<OutputSet> input_dependents;
};

// `inputs` and `outputs` are node ids. `flags` receives the flag of each node that checks indices.
IndexChecks find_index_checks(const Graph& graph, std::span<const int> inputs,
                              std::span<const int> outputs,
                              std::unordered_map<int, uint32_t>& flags);

}  // namespace treadle::graph
