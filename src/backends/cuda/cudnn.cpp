// Attention through cuDNN's backend graph API, if version 9.13 or later is installed. cuDNN
// compiles a kernel for each new shape, which takes about 0.25 s.
#include <bit>

#include "backends/cuda/cudnn_api.h"
#include "backends/cuda/library_calls.h"

namespace treadle::runtime::cuda {
namespace {

using namespace cudnn;

const Api& get_cudnn() {
  // Never destroyed, so that it outlives every program.
  static const auto* const api =
      new Api{DynamicLibrary::open_first(list_library_paths("libcudnn.so.9"), "cuDNN is optional")};
  return *api;
}

void check_status(int status, std::string_view operation_name) {
  if (status == 0) return;
  std::array<char, 1024> reason{};
  get_cudnn().get_last_error(reason.data(), reason.size() - 1);
  throw_error<DeviceError>("cuDNN failed with status {} while {}: {}", status, operation_name,
                           reason.data());
}

// Non-owning: `values` is valid only within the full expression that constructs it.
struct AttributeValue {
  AttributeValue(Attribute key, const auto& value)
      : attribute(key), count(1), values(static_cast<const void*>(&value)) {}
  AttributeValue(Attribute key, const Dims& dims)
      : attribute(key), count(dims.size()), values(dims.begin()) {}

  Attribute attribute;
  int64_t count;
  const void* values;
};

// Owns descriptors that reference each other, and so must share a lifetime.
class DescriptorArena {
 public:
  void* create_empty(DescriptorType descriptor_type) {
    void* descriptor = nullptr;
    check_status(get_cudnn().create_descriptor(static_cast<int>(descriptor_type), &descriptor),
                 "creating a descriptor");
    return descriptors_.emplace_back(descriptor, get_cudnn().destroy_descriptor).get();
  }

  void* create_finalized(DescriptorType descriptor_type, std::string_view operation_name,
                         std::initializer_list<AttributeValue> attributes) {
    void* descriptor = create_empty(descriptor_type);
    for (const auto& [attribute, count, values] : attributes)
      check_status(get_cudnn().set_attribute(descriptor, attribute.name,
                                             static_cast<int>(attribute.type), count, values),
                   operation_name);
    check_status(get_cudnn().finalize(descriptor), operation_name);
    return descriptor;
  }

 private:
  std::vector<std::unique_ptr<void, int (*)(void*)>> descriptors_;
};

// Returns the number of values written, or an upper bound on that number if `max_count` is 0.
int64_t read_attribute(void* descriptor, Attribute attribute, int64_t max_count, void* values) {
  int64_t count = 0;
  check_status(
      get_cudnn().get_attribute(descriptor, attribute.name, static_cast<int>(attribute.type),
                                max_count, &count, values),
      "reading an attribute");
  return count;
}

class CudnnAttention {
 public:
  CudnnAttention(const LibraryHandles& handles, const LibraryAttention& attention)
      : attention_(attention),
        planning_handle_(handles.get_planning_handle()),
        launch_handle_(handles.get_launch_handle()),
        plan_(build_execution_plan(build_operation_graph())) {}

  void launch(const std::uint64_t* words, RawStream stream) const {
    constexpr std::string_view operation_name = "launching attention";
    alignas(LibraryAttention::alignment) const auto scale =
        std::bit_cast<float>(static_cast<uint32_t>(words[5]));
    Dims addresses;
    for (const Layout& layout : attention_.layouts)
      addresses.push_back(static_cast<int64_t>(words[addresses.size()] +
                                               layout.offset * itemsize(attention_.dtype)));
    addresses.push_back(reinterpret_cast<std::intptr_t>(&scale));
    DescriptorArena launch_descriptors;
    void* const variant_pack =
        launch_descriptors.create_finalized(DescriptorType::VariantPack, operation_name,
                                            {{variant_pack_pointers, addresses},
                                             {variant_pack_ids, Dims{1, 2, 3, 4, 5}},
                                             {variant_pack_workspace, words[4]}});
    check_status(get_cudnn().set_stream(launch_handle_, stream), operation_name);
    check_status(get_cudnn().execute(launch_handle_, plan_, variant_pack), operation_name);
  }

 private:
  void* build_operation_graph() {
    const auto create_tensor = [&](int64_t id, int type, const Layout& layout) {
      return descriptors_.create_finalized(DescriptorType::Tensor, "describing a tensor",
                                           {{tensor_type, type},
                                            {tensor_shape, layout.shape},
                                            {tensor_strides, layout.strides},
                                            {tensor_id, id},
                                            {tensor_alignment, LibraryAttention::alignment},
                                            {tensor_is_by_value, type == real_float32}});
    };
    const int type = attention_.dtype == float16 ? real_float16 : real_bfloat16;
    const auto& [query, key, value, output] = attention_.layouts;
    void* const operation = descriptors_.create_finalized(
        DescriptorType::Attention, "describing attention",
        {{attention_query, create_tensor(1, type, query)},
         {attention_key, create_tensor(2, type, key)},
         {attention_value, create_tensor(3, type, value)},
         {attention_output, create_tensor(4, type, output)},
         {attention_scale, create_tensor(5, real_float32, {{1, 1, 1, 1}, {1, 1, 1, 1}})}});
    return descriptors_.create_finalized(
        DescriptorType::OperationGraph, "describing a graph",
        {{graph_operations, operation}, {graph_handle, planning_handle_}});
  }

  // The heuristic ranks engine configurations, but only finalizing an execution plan shows whether
  // one supports `graph`.
  void* build_execution_plan(void* graph) {
    void* const heuristic = descriptors_.create_finalized(
        DescriptorType::EngineHeuristic, "ranking engines",
        {{heuristic_graph, graph}, {heuristic_mode, heuristic_mode_a}});
    std::vector<void*> engines(read_attribute(heuristic, heuristic_engines, 0, nullptr));
    for (void*& engine : engines) engine = descriptors_.create_empty(DescriptorType::EngineConfig);
    engines.resize(read_attribute(heuristic, heuristic_engines, std::ssize(engines),
                                  static_cast<void*>(engines.data())));
    std::string engine_errors;
    for (void* const engine : engines) {
      try {
        void* const plan = descriptors_.create_finalized(
            DescriptorType::ExecutionPlan, "building an execution plan",
            {{plan_engine, engine}, {plan_handle, planning_handle_}});
        int64_t workspace_bytes = 0;
        read_attribute(plan, plan_workspace, 1, &workspace_bytes);
        if (workspace_bytes <= library_workspace_bytes) return plan;
        engine_errors += fmt::format("\n  the plan's workspace ({} bytes) exceeds {} bytes",
                                     workspace_bytes, library_workspace_bytes);
      } catch (const DeviceError& error) {
        engine_errors += fmt::format("\n  {}", error.what());
      }
    }
    throw_error<DeviceError>(
        "cuDNN has no engine for this attention graph; set CUDNN_LOGLEVEL_DBG=2 and "
        "CUDNN_LOGDEST_DBG=stderr for details{}",
        engine_errors);
  }

  LibraryAttention attention_;
  DescriptorArena descriptors_;
  void* planning_handle_;  // used only by the constructor
  void* launch_handle_;
  void* plan_;
};

}  // namespace

LibraryCall make_library_call(LibraryHandles& handles, const LibraryAttention& attention) {
  const auto lock =
      handles.lock_planning_handle(get_cudnn().create_handle, get_cudnn().destroy_handle);
  return std::bind_front(&CudnnAttention::launch,
                         std::make_shared<CudnnAttention>(handles, attention));
}

}  // namespace treadle::runtime::cuda
