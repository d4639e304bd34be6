// Plans a function for an export target, and writes the plan in the format of docs/export.md.
#include "treadle/export.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <set>

#include "codegen/cuda.h"
#include "codegen/printer.h"
#include "compiler/planner.h"
#include "ops/core/array_state.h"
#include "trace/export_target.h"
#include "trace/tracer.h"

namespace treadle {
namespace {

using graph::Node;
using graph::NodePtr;
using ops::VariableCapture;
using Json = nlohmann::ordered_json;

constexpr int format_version = 1;
constexpr size_t max_name_length = 48;

const Node* get_node(const Array& x) { return ops::get_operand(x).node.get(); }

// Each output of an exported plan is a buffer of its own, so views, constants and unmodified inputs
// are copied.
Array make_output(const Array& x) {
  const graph::Operand& operand = ops::get_operand(x);
  const bool has_own_buffer =
      operand.node->is_from_trace && operand.node->is_pending() && operand.is_full_view();
  return ops::wrap_operand(has_own_buffer ? operand : graph::make_copy(operand));
}

// A traced function whose results and assigned variables are each a full view of a buffer.
struct ExportedFunction {
  ExportedFunction(const FlatFunction& f, const Arrays& arguments) {
    if (graph::TracingScope::is_active())
      throw_error("export: it cannot be called inside a compiled function");
    trace::TracedFunction traced = trace::trace_function(f, arguments);
    const graph::TracingScope tracing;
    inputs = std::move(traced.arguments);
    for (const Array& result : traced.outputs.arrays) outputs.push_back(make_output(result));

    for (auto& [variable, placeholder, new_value, assignments] : traced.variables) {
      if (!placeholder) continue;  // it is never read, so its assignment has no effect
      if (new_value && (new_value->dtype() != placeholder->dtype() ||
                        new_value->shape() != placeholder->shape())) {
        throw_error(
            "export: the function changes a variable from {} {} to {} {}, so it could run only "
            "once",
            placeholder->dtype(), placeholder->shape(), new_value->dtype(), new_value->shape());
      }
      variables.push_back({variable, placeholder,
                           new_value ? std::optional(make_output(*new_value)) : std::nullopt});
    }
    for (const auto& [cell, read, assigned] : traced.flags) {
      if (read && assigned && read != assigned)
        throw_error(
            "export: the function changes a training flag or hyperparameter that it reads, so it "
            "could run only once");
    }
  }

  std::vector<NodePtr> get_roots() const {
    std::vector<NodePtr> nodes;
    const auto add = [&](const Array& x) {
      if (x.size() > 0) nodes.push_back(ops::get_operand(x).node);
    };
    std::ranges::for_each(outputs, add);
    for (const VariableCapture::VariableAccess& access : variables) {
      if (access.assigned) add(*access.assigned);
    }
    return nodes;
  }

  Arrays inputs, outputs;
  std::vector<VariableCapture::VariableAccess> variables;
};

// Prints each object of a list on its own line.
std::string format_plan(const Json& plan) {
  std::vector<std::string> members;
  for (const auto& [key, value] : plan.items()) {
    std::string text = value.dump();
    if (value.is_array() && !value.empty() && value[0].is_object()) {
      std::vector<std::string> entries;
      for (const Json& entry : value) entries.push_back(entry.dump());
      text = fmt::format("[\n    {}\n  ]", fmt::join(entries, ",\n    "));
    }
    members.push_back(fmt::format("  \"{}\": {}", key, text));
  }
  return fmt::format("{{\n{}\n}}\n", fmt::join(members, ",\n"));
}

class Exporter {
 public:
  explicit Exporter(const ExportOptions& options)
      : names_(options.names),
        export_target_(trace::get_export_target(options.target)),
        target_(trace::describe_export_target(export_target_, options.limits)),
        plan_({{"generator", "treadle"},
               {"format", format_version},
               {"target", export_target_.name}}) {
    plan_["requires"] = {{"max_array_bytes", 0},  {"max_buffers", 0},   {"max_workgroup_size", 0},
                         {"workgroup_memory", 0}, {"subgroup_size", 1}, {"has_float16", false}};
    if (architecture_ != 0) {
      plan_["requires"]["cuda_architecture"] = architecture_;
      plan_["compile_options"] = codegen::get_cuda_options(architecture_);
    }
    for (const char* list :
         {"buffers", "inputs", "outputs", "weights", "kernels", "launches", "updates"})
      plan_[list] = Json::array();
    plan_["fault"] = nullptr;

    std::set<std::string> unique_names;
    for (const auto& [name, variable] : names_) {
      if (!unique_names.insert(name).second)
        throw_error("export: two weights have the name '{}'", name);
    }
  }

  Export describe(const ExportedFunction& traced) && {
    const std::vector<NodePtr> roots = traced.get_roots();
    trace::evaluate_captured(roots);

    for (const Array& input : traced.inputs) plan_["inputs"].push_back(describe(input));
    if (!roots.empty()) add_plan(fuse(graph::Graph(roots, target_)), traced);
    for (const Array& output : traced.outputs) plan_["outputs"].push_back(describe(output));
    for (const auto& [variable, placeholder, new_value, assignments] : traced.variables) {
      if (!placeholder || !new_value || new_value->size() == 0 ||
          !buffers_.contains(get_node(*placeholder)))
        continue;
      plan_["updates"].push_back({{"from", buffers_.at(get_node(*new_value))},
                                  {"to", buffers_.at(get_node(*placeholder))}});
    }
    files_.plan = format_plan(plan_);
    return std::move(files_);
  }

 private:
  // Raises the plan's requirement for `limit` to `amount`.
  void require_limit(const char* limit, int64_t amount, int64_t allowed,
                     std::string_view consumer) {
    if (amount > allowed)
      throw_error("export: {} needs {} to be {}, and it is {}", consumer, limit, amount, allowed);
    Json& required = plan_["requires"][limit];
    required = std::max(required.get<int64_t>(), amount);
  }

  int64_t require_buffer_size(int64_t bytes) {
    // A vector access may extend past the last element.
    const int64_t padded = round_up(std::max<int64_t>(bytes, 1), kernels::max_vector_bytes);
    require_limit("max_array_bytes", padded, target_.max_array_bytes, "an array");
    return padded;
  }

  int add_buffer(int64_t bytes) {
    plan_["buffers"].push_back(require_buffer_size(bytes));
    return static_cast<int>(plan_["buffers"].size()) - 1;
  }

  int get_buffer_index(const Node* node) {
    const auto [entry, is_new] = buffers_.try_emplace(node);
    if (is_new) entry->second = add_buffer(node->get_byte_count());
    return entry->second;
  }

  Json describe(const Array& x) {
    return {{"buffer", get_buffer_index(get_node(x))},
            {"dtype", name(x.dtype())},
            {"shape", std::vector(x.shape().begin(), x.shape().end())}};
  }

  std::string make_unique_name(std::string_view prefix) const {
    for (int i = 0;; ++i) {
      std::string name = fmt::format("{}.{}", prefix, i);
      if (!files_.weights.contains(name) &&
          std::ranges::count(names_, name, &nn::NamedVariables::value_type::first) == 0)
        return name;
    }
  }

  void add_weight(const NodePtr& node, const ExportedFunction& traced) {
    const auto add = [&](const std::string& name, const Array& value) {
      Json entry = describe(ops::wrap_operand(graph::make_full_view(node)));
      entry["name"] = name;
      plan_["weights"].push_back(std::move(entry));
      files_.weights.emplace(name, value);
    };
    if (node->kind == Node::Kind::Materialized)
      return add(make_unique_name("constant"), ops::wrap_operand(graph::make_full_view(node)));

    const auto access = std::ranges::find(traced.variables, node.get(),
                                          [](const VariableCapture::VariableAccess& candidate) {
                                            return get_node(*candidate.placeholder);
                                          });
    if (access == traced.variables.end())
      throw_error("export: the function uses an array that was made inside a compiled function");
    const auto name_entry =
        std::ranges::find(names_, access->variable, &nn::NamedVariables::value_type::second);
    add(name_entry != names_.end() ? name_entry->first
                                   : make_unique_name(access->assigned ? "state" : "variable"),
        access->variable.cell()->load());
  }

  void add_plan(const graph::FusedGraph& graph, const ExportedFunction& traced) {
    // Checked before planning, whose own error would not name the export limit.
    for (const kernels::FusedOp& op : graph.ops)
      op.for_each_buffer([&](int slot, DType, const Layout&) {
        require_buffer_size(graph.nodes[slot]->get_byte_count());
      });
    runtime::PipelineCache pipelines(export_target_.generate_source);
    const graph::Plan plan =
        graph::Planner(target_, pipelines).make_plan(graph, {.static_shapes = true});
    std::vector<int> buffers;  // by slot
    for (const int id : plan.inputs) {
      if (!buffers_.contains(graph.nodes[id].get())) add_weight(graph.nodes[id], traced);
      buffers.push_back(get_buffer_index(graph.nodes[id].get()));
    }
    for (const int id : plan.outputs) buffers.push_back(get_buffer_index(graph.nodes[id].get()));
    for (const int64_t bytes : plan.byte_counts | std::views::drop(plan.outputs.size()))
      buffers.push_back(add_buffer(bytes));

    const size_t digit_count = std::max<size_t>(std::to_string(plan.launches.size()).size(), 2);
    for (const runtime::Launch& launch : plan.launches) {
      Json bindings = Json::array();
      for (const auto& [slot, is_written, range] : launch.buffers) {
        if (range.offset != 0)
          throw_error("export: a plan binds whole arrays, of at most {} elements",
                      max_indexable_elements);
        if (slot == runtime::error_flag_slot && plan_["fault"].is_null())
          plan_["fault"] = add_buffer(4);
        bindings.push_back(slot == runtime::error_flag_slot ? plan_["fault"].get<int>()
                                                            : buffers[slot]);
      }
      Json words = Json::array();
      for (const lang::Parameter& parameter : launch.parameters) {
        if (parameter.slot == runtime::error_flag_slot) {
          words.push_back(0);  // an exported plan has one error flag
        } else {
          words.push_back(
              parameter.slot < 0
                  ? parameter.bits
                  : parameter.extract_word(graph.nodes[plan.scalars[parameter.slot]]->bits));
        }
      }

      const auto [entry, is_new] = kernels_.try_emplace(launch.pipeline.get(), kernels_.size());
      if (is_new)
        add_kernel(launch.pipeline->kernel, fmt::format("{:0{}}", entry->second, digit_count));
      const int64_t grid_width = architecture_ != 0 ? launch.workgroup_count : lang::grid_width;
      plan_["launches"].push_back({{"kernel", entry->second},
                                   {"buffers", bindings},
                                   {"parameters", words},
                                   {"grid",
                                    {std::min(launch.workgroup_count, grid_width),
                                     ceil_div(launch.workgroup_count, grid_width)}}});
    }
  }

  void add_kernel(lang::Kernel kernel, std::string_view number) {
    const Capabilities& device = target_;
    const std::string consumer = "the kernel " + kernel.name;
    const int shared_bytes = kernel.get_shared_bytes();
    for (const lang::BufferDecl& buffer : kernel.buffers) {
      if (buffer.type == lang::Type::F16) plan_["requires"]["has_float16"] = true;
    }
    require_limit("max_buffers", kernel.get_binding_count(), device.max_buffers, consumer);
    require_limit("max_workgroup_size", kernel.workgroup_size, device.max_workgroup_size, consumer);
    require_limit("workgroup_memory", shared_bytes, device.workgroup_memory, consumer);
    for (const lang::Instruction& instruction : kernel.code) {
      if (instruction.op != lang::Op::ShuffleXor) continue;
      require_limit("subgroup_size", 2 * int64_t{std::bit_floor(instruction.immediate)},
                    device.subgroup_size, consumer);
    }

    const std::string name = kernel.name;
    kernel.name =
        fmt::format("{}_{:.{}}", number, codegen::make_identifier(kernel), max_name_length);
    const std::string file = fmt::format("{}.{}", kernel.name, export_target_.extension);
    files_.kernels.emplace(file, export_target_.generate_source(kernel));
    plan_["kernels"].push_back({{"name", name},
                                {"file", file},
                                {"entry", export_target_.get_entry_name(kernel)},
                                {"threads", kernel.workgroup_size}});
    if (architecture_ != 0) plan_["kernels"].back()["shared_bytes"] = shared_bytes;
  }

  const nn::NamedVariables& names_;
  const trace::ExportTarget& export_target_;
  codegen::TargetDescription target_;
  int architecture_ = target_.cuda_architecture;
  Json plan_;
  Export files_;
  std::map<const Node*, int> buffers_;
  std::map<const runtime::Pipeline*, size_t> kernels_;
};

}  // namespace

Export make_export(const FlatFunction& f, const Arrays& arguments, const ExportOptions& options) {
  return Exporter(options).describe(ExportedFunction(f, arguments));
}

}  // namespace treadle
