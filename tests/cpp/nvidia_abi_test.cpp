// Checks Treadle's declarations of NVIDIA's APIs against NVIDIA's headers, at compile time. Each
// test is skipped if its header is not installed.
#include <gtest/gtest.h>

#include <cstddef>
#include <type_traits>
#include <utility>

// Included first, so that Treadle's `struct CUctx_st*` and the like name the same types.
#if __has_include(<cudaTypedefs.h>)
#include <cudaTypedefs.h>
#endif
#if __has_include(<nvrtc.h>)
#include <nvrtc.h>
#endif
#if __has_include(<cublasLt.h>)
#include <cublasLt.h>
#endif
#if __has_include(<cudnn_graph.h>)
#include <cudnn_graph.h>
#endif

#include "backends/cuda/cublaslt_api.h"
#include "backends/cuda/cudnn_api.h"
#include "backends/cuda/nvrtc.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace treadle::tests {
namespace {

using namespace runtime::cuda;

template <class T>
concept Complete = requires { sizeof(T); };

// Whether a value of type `Declared` can be passed as `Actual`. Treadle declares enums as integers,
// some handles as `void*`, and device addresses as integers.
template <class Declared, class Actual>
constexpr bool is_abi_compatible() {
  using D = std::remove_cv_t<Declared>;
  using A = std::remove_cv_t<Actual>;
  if constexpr (std::is_same_v<D, A> || std::is_void_v<D> || std::is_void_v<A>) {
    return true;
  } else if constexpr (std::is_pointer_v<A> && std::is_pointer_v<D>) {
    return is_abi_compatible<std::remove_pointer_t<D>, std::remove_pointer_t<A>>();
  } else if constexpr (std::is_pointer_v<A>) {
    return std::is_same_v<D, DevicePointer>;
  } else if constexpr (!Complete<D> || !Complete<A>) {
    return std::is_same_v<D*, NvrtcApi::RawProgram>;
  } else {
    return sizeof(D) == sizeof(A) && alignof(D) == alignof(A) &&
           (std::is_class_v<A> ? std::is_class_v<D>
                               : std::is_integral_v<D> && !std::is_floating_point_v<A>);
  }
}

template <class Result, class... Arguments, class ActualResult, class... ActualArguments>
constexpr bool matches_signature(Result (*)(Arguments...), ActualResult (*)(ActualArguments...)) {
  if constexpr (sizeof...(Arguments) != sizeof...(ActualArguments)) {
    return false;
  } else {
    return std::is_void_v<Result> == std::is_void_v<ActualResult> &&
           is_abi_compatible<Result, ActualResult>() &&
           (is_abi_compatible<Arguments, ActualArguments>() && ...);
  }
}

template <class Declared, class ActualPointer>
constexpr bool matches_function(std::string_view name) {
  static_assert(matches_signature(typename Declared::Pointer{}, ActualPointer{}));
  return Declared::name == name;
}

// Whether `results` has one entry for each function of `Api`, and all are true.
template <class Api>
constexpr bool covers_api(std::initializer_list<bool> results) {
  return sizeof(Api) == sizeof(DynamicLibrary) + results.size() * sizeof(void*) &&
         !std::ranges::contains(results, false);
}

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name, not an expression
#define MATCHES(member, function) matches_function<decltype(member), decltype(&function)>(#function)
#define MATCHES_FIELD(Declared, field, Actual, actual_field) \
  (offsetof(Declared, field) == offsetof(Actual, actual_field))

TEST(NvidiaAbi, ComparisonDetectsMismatches) {
  using Declared = int (*)(int*, unsigned);
  EXPECT_TRUE(matches_signature(Declared{}, std::add_pointer_t<int(unsigned*, int)>{}));
  EXPECT_FALSE(matches_signature(Declared{}, std::add_pointer_t<int(int*)>{}));
  EXPECT_FALSE(matches_signature(Declared{}, std::add_pointer_t<int(int*, size_t)>{}));
  EXPECT_FALSE(matches_signature(Declared{}, std::add_pointer_t<int(size_t*, unsigned)>{}));
  EXPECT_FALSE(matches_signature(Declared{}, std::add_pointer_t<int(int*, float)>{}));
  EXPECT_FALSE(matches_signature(Declared{}, std::add_pointer_t<void(int*, unsigned)>{}));
  EXPECT_FALSE((is_abi_compatible<RawStream, RawEvent>()));
  EXPECT_FALSE(covers_api<NvrtcApi>({true}));
}

TEST(NvidiaAbi, Driver) {
#if CUDA_VERSION >= 12050
  static_assert(cu::success == CUDA_SUCCESS);
  static_assert(cu::error_out_of_memory == CUDA_ERROR_OUT_OF_MEMORY);
  static_assert(cu::error_not_ready == CUDA_ERROR_NOT_READY);
  static_assert(cu::device_attribute_multiprocessor_count ==
                CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  static_assert(cu::device_attribute_compute_capability_major ==
                CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  static_assert(cu::device_attribute_compute_capability_minor ==
                CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  static_assert(cu::device_attribute_max_shared_memory_per_block_optin ==
                CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  static_assert(cu::func_attribute_max_dynamic_shared_size_bytes ==
                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
  static_assert(cu::launch_attribute_programmatic_stream_serialization ==
                CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
  static_assert(cu::stream_capture_mode_relaxed == CU_STREAM_CAPTURE_MODE_RELAXED);
  static_assert(cu::stream_non_blocking == CU_STREAM_NON_BLOCKING);
  static_assert(cu::event_disable_timing == CU_EVENT_DISABLE_TIMING);

  static_assert(is_abi_compatible<LaunchAttribute, CUlaunchAttribute>());
  static_assert(MATCHES_FIELD(LaunchAttribute, id, CUlaunchAttribute, id));
  static_assert(MATCHES_FIELD(LaunchAttribute, value, CUlaunchAttribute, value));
  static_assert(is_abi_compatible<LaunchConfig, CUlaunchConfig>());
  static_assert(MATCHES_FIELD(LaunchConfig, dims.grid, CUlaunchConfig, gridDimX));
  static_assert(MATCHES_FIELD(LaunchConfig, dims.block, CUlaunchConfig, blockDimX));
  static_assert(MATCHES_FIELD(LaunchConfig, dims.shared_bytes, CUlaunchConfig, sharedMemBytes));
  static_assert(MATCHES_FIELD(LaunchConfig, stream, CUlaunchConfig, hStream));
  static_assert(MATCHES_FIELD(LaunchConfig, attributes, CUlaunchConfig, attrs));
  static_assert(MATCHES_FIELD(LaunchConfig, attribute_count, CUlaunchConfig, numAttrs));
  static_assert(is_abi_compatible<KernelNodeParams, CUDA_KERNEL_NODE_PARAMS_v2>());
  static_assert(MATCHES_FIELD(KernelNodeParams, function, CUDA_KERNEL_NODE_PARAMS_v2, func));
  static_assert(MATCHES_FIELD(KernelNodeParams, dims.grid, CUDA_KERNEL_NODE_PARAMS_v2, gridDimX));
  static_assert(MATCHES_FIELD(KernelNodeParams, dims.block, CUDA_KERNEL_NODE_PARAMS_v2, blockDimX));
  static_assert(MATCHES_FIELD(KernelNodeParams, dims.shared_bytes, CUDA_KERNEL_NODE_PARAMS_v2,
                              sharedMemBytes));
  static_assert(
      MATCHES_FIELD(KernelNodeParams, arguments, CUDA_KERNEL_NODE_PARAMS_v2, kernelParams));
  static_assert(MATCHES_FIELD(KernelNodeParams, unused, CUDA_KERNEL_NODE_PARAMS_v2, extra));

  // cuda.h 13 declares only newer versions of the two functions that are checked by their PFN
  // types.
  static_assert(covers_api<DriverApi>({
      MATCHES(DriverApi::init, cuInit),
      MATCHES(DriverApi::get_version, cuDriverGetVersion),
      MATCHES(DriverApi::get_error_string, cuGetErrorString),
      MATCHES(DriverApi::get_device_count, cuDeviceGetCount),
      MATCHES(DriverApi::get_device, cuDeviceGet),
      MATCHES(DriverApi::get_device_name, cuDeviceGetName),
      MATCHES(DriverApi::get_device_attribute, cuDeviceGetAttribute),
      MATCHES(DriverApi::get_device_total_memory, cuDeviceTotalMem_v2),
      MATCHES(DriverApi::retain_primary_context, cuDevicePrimaryCtxRetain),
      MATCHES(DriverApi::push_context, cuCtxPushCurrent_v2),
      MATCHES(DriverApi::pop_context, cuCtxPopCurrent_v2),
      MATCHES(DriverApi::synchronize_context, cuCtxSynchronize),
      MATCHES(DriverApi::record_context_event, cuCtxRecordEvent),
      MATCHES(DriverApi::create_stream, cuStreamCreate),
      MATCHES(DriverApi::destroy_stream, cuStreamDestroy_v2),
      MATCHES(DriverApi::synchronize_stream, cuStreamSynchronize),
      MATCHES(DriverApi::query_stream, cuStreamQuery),
      MATCHES(DriverApi::stream_wait_event, cuStreamWaitEvent),
      MATCHES(DriverApi::create_event, cuEventCreate),
      MATCHES(DriverApi::destroy_event, cuEventDestroy_v2),
      MATCHES(DriverApi::record_event, cuEventRecord),
      MATCHES(DriverApi::synchronize_event, cuEventSynchronize),
      MATCHES(DriverApi::query_event, cuEventQuery),
      matches_function<decltype(DriverApi::get_elapsed_time), PFN_cuEventElapsedTime_v2000>(
          "cuEventElapsedTime"),
      MATCHES(DriverApi::allocate, cuMemAlloc_v2),
      MATCHES(DriverApi::free, cuMemFree_v2),
      MATCHES(DriverApi::allocate_pinned, cuMemHostAlloc),
      MATCHES(DriverApi::free_pinned, cuMemFreeHost),
      MATCHES(DriverApi::copy_to_device, cuMemcpyHtoDAsync_v2),
      MATCHES(DriverApi::copy_to_host, cuMemcpyDtoHAsync_v2),
      MATCHES(DriverApi::load_module, cuModuleLoadData),
      MATCHES(DriverApi::unload_module, cuModuleUnload),
      MATCHES(DriverApi::get_function, cuModuleGetFunction),
      MATCHES(DriverApi::set_function_attribute, cuFuncSetAttribute),
      MATCHES(DriverApi::launch_kernel, cuLaunchKernelEx),
      MATCHES(DriverApi::begin_capture, cuStreamBeginCapture_v2),
      MATCHES(DriverApi::end_capture, cuStreamEndCapture),
      matches_function<decltype(DriverApi::get_capture_info), PFN_cuStreamGetCaptureInfo_v11030>(
          "cuStreamGetCaptureInfo_v2"),
      MATCHES(DriverApi::destroy_graph, cuGraphDestroy),
      MATCHES(DriverApi::instantiate_graph, cuGraphInstantiateWithFlags),
      MATCHES(DriverApi::destroy_graph_exec, cuGraphExecDestroy),
      MATCHES(DriverApi::set_kernel_node_params, cuGraphExecKernelNodeSetParams_v2),
      MATCHES(DriverApi::launch_graph, cuGraphLaunch),
  }));
#else
  GTEST_SKIP() << "needs cuda.h 12.5 or later";
#endif
}

TEST(NvidiaAbi, Nvrtc) {
#if __has_include(<nvrtc.h>)
  static_assert(0 == NVRTC_SUCCESS);
  static_assert(covers_api<NvrtcApi>({
      MATCHES(NvrtcApi::get_version, nvrtcVersion),
      MATCHES(NvrtcApi::get_architecture_count, nvrtcGetNumSupportedArchs),
      MATCHES(NvrtcApi::get_architectures, nvrtcGetSupportedArchs),
      MATCHES(NvrtcApi::create_program, nvrtcCreateProgram),
      MATCHES(NvrtcApi::destroy_program, nvrtcDestroyProgram),
      MATCHES(NvrtcApi::compile_program, nvrtcCompileProgram),
      MATCHES(NvrtcApi::get_log_size, nvrtcGetProgramLogSize),
      MATCHES(NvrtcApi::get_log, nvrtcGetProgramLog),
      MATCHES(NvrtcApi::get_cubin_size, nvrtcGetCUBINSize),
      MATCHES(NvrtcApi::get_cubin, nvrtcGetCUBIN),
      MATCHES(NvrtcApi::get_ptx_size, nvrtcGetPTXSize),
      MATCHES(NvrtcApi::get_ptx, nvrtcGetPTX),
  }));
#else
  GTEST_SKIP() << "needs nvrtc.h";
#endif
}

TEST(NvidiaAbi, CublasLt) {
#if __has_include(<cublasLt.h>)
  using namespace cublaslt;
  static_assert(0 == CUBLAS_STATUS_SUCCESS);
  static_assert(status_alloc_failed == CUBLAS_STATUS_ALLOC_FAILED);
  static_assert(real_float32 == CUDA_R_32F);
  static_assert(real_float16 == CUDA_R_16F);
  static_assert(real_bfloat16 == CUDA_R_16BF);
  static_assert(compute_float32 == CUBLAS_COMPUTE_32F);
  static_assert(operation_none == CUBLAS_OP_N);
  static_assert(operation_transpose == CUBLAS_OP_T);
  static_assert(matmul_desc_transa == CUBLASLT_MATMUL_DESC_TRANSA);
  static_assert(matmul_desc_transb == CUBLASLT_MATMUL_DESC_TRANSB);
  static_assert(matrix_layout_batch_count == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
  static_assert(matrix_layout_strided_batch_offset == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
  static_assert(reduction_scheme_compute_type == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  static_assert(pref_max_workspace_bytes == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
  static_assert(pref_reduction_scheme_mask == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK);
  static_assert(pref_min_alignment_a_bytes == CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES);
  static_assert(pref_min_alignment_b_bytes == CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES);

  static_assert(is_abi_compatible<HeuristicResult, cublasLtMatmulHeuristicResult_t>());
  static_assert(MATCHES_FIELD(HeuristicResult, algorithm, cublasLtMatmulHeuristicResult_t, algo));
  static_assert(
      MATCHES_FIELD(HeuristicResult, unused, cublasLtMatmulHeuristicResult_t, workspaceSize));

  static_assert(covers_api<Api>({
      MATCHES(Api::create_handle, cublasLtCreate),
      MATCHES(Api::destroy_handle, cublasLtDestroy),
      MATCHES(Api::create_matmul_descriptor, cublasLtMatmulDescCreate),
      MATCHES(Api::set_matmul_attribute, cublasLtMatmulDescSetAttribute),
      MATCHES(Api::destroy_matmul_descriptor, cublasLtMatmulDescDestroy),
      MATCHES(Api::create_layout, cublasLtMatrixLayoutCreate),
      MATCHES(Api::set_layout_attribute, cublasLtMatrixLayoutSetAttribute),
      MATCHES(Api::destroy_layout, cublasLtMatrixLayoutDestroy),
      MATCHES(Api::create_preference, cublasLtMatmulPreferenceCreate),
      MATCHES(Api::set_preference_attribute, cublasLtMatmulPreferenceSetAttribute),
      MATCHES(Api::destroy_preference, cublasLtMatmulPreferenceDestroy),
      MATCHES(Api::get_heuristic, cublasLtMatmulAlgoGetHeuristic),
      MATCHES(Api::matmul, cublasLtMatmul),
  }));
#else
  GTEST_SKIP() << "needs cublasLt.h";
#endif
}

TEST(NvidiaAbi, Cudnn) {
#if CUDNN_VERSION >= 91300
  using namespace cudnn;
  static_assert(int{std::to_underlying(DescriptorType::EngineConfig)} ==
                CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  static_assert(int{std::to_underlying(DescriptorType::EngineHeuristic)} ==
                CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  static_assert(int{std::to_underlying(DescriptorType::ExecutionPlan)} ==
                CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  static_assert(int{std::to_underlying(DescriptorType::OperationGraph)} ==
                CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  static_assert(int{std::to_underlying(DescriptorType::VariantPack)} ==
                CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  static_assert(int{std::to_underlying(DescriptorType::Tensor)} == CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  static_assert(int{std::to_underlying(DescriptorType::Attention)} ==
                CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR);
  static_assert(int{std::to_underlying(AttributeType::Handle)} == CUDNN_TYPE_HANDLE);
  static_assert(int{std::to_underlying(AttributeType::DataType)} == CUDNN_TYPE_DATA_TYPE);
  static_assert(int{std::to_underlying(AttributeType::Boolean)} == CUDNN_TYPE_BOOLEAN);
  static_assert(int{std::to_underlying(AttributeType::Int64)} == CUDNN_TYPE_INT64);
  static_assert(int{std::to_underlying(AttributeType::Pointer)} == CUDNN_TYPE_VOID_PTR);
  static_assert(int{std::to_underlying(AttributeType::HeuristicMode)} == CUDNN_TYPE_HEUR_MODE);
  static_assert(int{std::to_underlying(AttributeType::Descriptor)} ==
                CUDNN_TYPE_BACKEND_DESCRIPTOR);
  static_assert(heuristic_mode.name == CUDNN_ATTR_ENGINEHEUR_MODE);
  static_assert(heuristic_graph.name == CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
  static_assert(heuristic_engines.name == CUDNN_ATTR_ENGINEHEUR_RESULTS);
  static_assert(plan_handle.name == CUDNN_ATTR_EXECUTION_PLAN_HANDLE);
  static_assert(plan_engine.name == CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
  static_assert(plan_workspace.name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
  static_assert(graph_handle.name == CUDNN_ATTR_OPERATIONGRAPH_HANDLE);
  static_assert(graph_operations.name == CUDNN_ATTR_OPERATIONGRAPH_OPS);
  static_assert(tensor_alignment.name == CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT);
  static_assert(tensor_type.name == CUDNN_ATTR_TENSOR_DATA_TYPE);
  static_assert(tensor_shape.name == CUDNN_ATTR_TENSOR_DIMENSIONS);
  static_assert(tensor_strides.name == CUDNN_ATTR_TENSOR_STRIDES);
  static_assert(tensor_id.name == CUDNN_ATTR_TENSOR_UNIQUE_ID);
  static_assert(tensor_is_by_value.name == CUDNN_ATTR_TENSOR_IS_BY_VALUE);
  static_assert(variant_pack_ids.name == CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  static_assert(variant_pack_pointers.name == CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  static_assert(variant_pack_workspace.name == CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
  static_assert(attention_query.name == CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC);
  static_assert(attention_key.name == CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC);
  static_assert(attention_value.name == CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC);
  static_assert(attention_output.name == CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC);
  static_assert(attention_scale.name == CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC);
  static_assert(real_float32 == CUDNN_DATA_FLOAT);
  static_assert(real_float16 == CUDNN_DATA_HALF);
  static_assert(real_bfloat16 == CUDNN_DATA_BFLOAT16);
  static_assert(heuristic_mode_a == CUDNN_HEUR_MODE_A);
  static_assert(0 == CUDNN_STATUS_SUCCESS);

  static_assert(covers_api<Api>({
      MATCHES(Api::create_handle, cudnnCreate),
      MATCHES(Api::destroy_handle, cudnnDestroy),
      MATCHES(Api::set_stream, cudnnSetStream),
      MATCHES(Api::get_last_error, cudnnGetLastErrorString),
      MATCHES(Api::create_descriptor, cudnnBackendCreateDescriptor),
      MATCHES(Api::destroy_descriptor, cudnnBackendDestroyDescriptor),
      MATCHES(Api::set_attribute, cudnnBackendSetAttribute),
      MATCHES(Api::get_attribute, cudnnBackendGetAttribute),
      MATCHES(Api::finalize, cudnnBackendFinalize),
      MATCHES(Api::execute, cudnnBackendExecute),
  }));
#else
  GTEST_SKIP() << "needs cudnn_graph.h 9.13 or later";
#endif
}

}  // namespace
}  // namespace treadle::tests
