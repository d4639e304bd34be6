// The subset of cuDNN's backend graph API that Treadle uses. tests/cpp/nvidia_abi_test.cpp checks
// it against cudnn_graph.h.
#pragma once

#include "backends/cuda/driver.h"

namespace treadle::runtime::cuda::cudnn {

// Values of cudnnBackendDescriptorType_t. Every object in this API is a descriptor whose attributes
// are typed arrays.
enum class DescriptorType : std::uint8_t {
  EngineConfig = 3,
  EngineHeuristic = 4,
  ExecutionPlan = 5,
  OperationGraph = 15,
  VariantPack = 16,
  Tensor = 17,
  Attention = 41,
};
// Values of cudnnBackendAttributeType_t.
enum class AttributeType : std::uint8_t {
  Handle = 0,
  DataType = 1,
  Boolean = 2,
  Int64 = 3,
  Pointer = 6,
  HeuristicMode = 8,
  Descriptor = 15,
};
struct Attribute {
  int name;
  AttributeType type;
};
inline constexpr Attribute heuristic_mode{200, AttributeType::HeuristicMode};
inline constexpr Attribute heuristic_graph{201, AttributeType::Descriptor};
inline constexpr Attribute heuristic_engines{202, AttributeType::Descriptor};
inline constexpr Attribute plan_handle{400, AttributeType::Handle};
inline constexpr Attribute plan_engine{401, AttributeType::Descriptor};
inline constexpr Attribute plan_workspace{402, AttributeType::Int64};
inline constexpr Attribute graph_handle{800, AttributeType::Handle};
inline constexpr Attribute graph_operations{801, AttributeType::Descriptor};
inline constexpr Attribute tensor_alignment{900, AttributeType::Int64};
inline constexpr Attribute tensor_type{901, AttributeType::DataType};
inline constexpr Attribute tensor_shape{902, AttributeType::Int64};
inline constexpr Attribute tensor_strides{903, AttributeType::Int64};
inline constexpr Attribute tensor_id{906, AttributeType::Int64};
inline constexpr Attribute tensor_is_by_value{908, AttributeType::Boolean};
inline constexpr Attribute variant_pack_ids{1000, AttributeType::Int64};
inline constexpr Attribute variant_pack_pointers{1001, AttributeType::Pointer};
inline constexpr Attribute variant_pack_workspace{1003, AttributeType::Pointer};
inline constexpr Attribute attention_query{2800, AttributeType::Descriptor};
inline constexpr Attribute attention_key{2801, AttributeType::Descriptor};
inline constexpr Attribute attention_value{2802, AttributeType::Descriptor};
inline constexpr Attribute attention_output{2803, AttributeType::Descriptor};
inline constexpr Attribute attention_scale{2805, AttributeType::Descriptor};

inline constexpr int real_float32 = 0, real_float16 = 2, real_bfloat16 = 9;
inline constexpr int heuristic_mode_a = 3;

struct Api {
  DynamicLibrary library;

  Function<"cudnnCreate", void**> create_handle{library};
  Function<"cudnnDestroy", void*> destroy_handle{library};
  Function<"cudnnSetStream", void*, RawStream> set_stream{library};
  DynamicFunction<"cudnnGetLastErrorString", void(char*, size_t)> get_last_error{library};
  Function<"cudnnBackendCreateDescriptor", int, void**> create_descriptor{library};
  Function<"cudnnBackendDestroyDescriptor", void*> destroy_descriptor{library};
  Function<"cudnnBackendSetAttribute", void*, int, int, int64_t, const void*> set_attribute{
      library};
  Function<"cudnnBackendGetAttribute", void*, int, int, int64_t, int64_t*, void*> get_attribute{
      library};
  Function<"cudnnBackendFinalize", void*> finalize{library};
  Function<"cudnnBackendExecute", void*, void*, void*> execute{library};
};

}  // namespace treadle::runtime::cuda::cudnn
