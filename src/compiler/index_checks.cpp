#include "compiler/index_checks.h"

namespace treadle::graph {

IndexChecks find_index_checks(const Graph& graph, std::span<const int> inputs,
                              std::span<const int> outputs,
                              std::unordered_map<int, uint32_t>& flags) {
  constexpr size_t max_flag_count = 1024;  // further checks share the last flag
  std::vector<OutputSet> dependents(graph.size());
  for (size_t i = 0; i < outputs.size(); ++i) dependents[outputs[i]].set(i % OutputSet().size());

  IndexChecks checks;
  for (int id = graph.size() - 1; id >= 0; --id) {
    const Node& node = *graph[id];
    for (const Operand& input : node.inputs) dependents[input.node->id] |= dependents[id];
    if (node.index_check_name.empty()) continue;
    size_t flag = 0;
    while (flag < checks.op_names.size() && flag + 1 < max_flag_count &&
           (checks.op_names[flag] != node.index_check_name ||
            checks.flag_dependents[flag] != dependents[id]))
      ++flag;
    if (flag == checks.op_names.size()) {
      checks.op_names.push_back(node.index_check_name);
      checks.flag_dependents.emplace_back();
    }
    checks.flag_dependents[flag] |= dependents[id];
    flags[id] = static_cast<uint32_t>(flag);
  }
  for (const int id : inputs) checks.input_dependents.push_back(dependents[id]);
  return checks;
}

}  // namespace treadle::graph
