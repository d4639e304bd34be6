// GEMM through cuBLASLt, if it is installed. Its kernels multicast loads across SMs, which saves
// enough power to raise the throughput of a long sequence of large GEMMs.
#include "backends/cuda/cublaslt_api.h"
#include "backends/cuda/library_calls.h"

namespace treadle::runtime::cuda {
namespace {

using namespace cublaslt;

const Api& get_cublaslt() {
  // Never destroyed, so that it outlives every program.
  static const auto* const api = new Api{DynamicLibrary::open_first(
      list_versioned_library_paths("libcublasLt.so"), "cuBLASLt is optional")};
  return *api;
}

void check_status(int status) {
  if (status == status_alloc_failed) throw_error<MemoryError>("cuBLASLt is out of memory");
  if (status != 0) throw_error<DeviceError>("cuBLASLt failed with status {}", status);
}

using Descriptor = std::unique_ptr<void, int (*)(void*)>;

Descriptor create_descriptor(auto create, int (*destroy)(void*), auto... arguments) {
  void* raw = nullptr;
  check_status(create(&raw, arguments...));
  return {raw, destroy};
}

void set_attribute(const auto& setter, const Descriptor& descriptor, int attribute, auto value) {
  check_status(setter(descriptor.get(), attribute, &value, sizeof(value)));
}

// cuBLAS is column-major, so this computes C^T = B^T x A^T: cuBLAS's A is `gemm.b`, and its B is
// `gemm.a`.
class CublasLtGemm {
 public:
  CublasLtGemm(const LibraryHandles& handles, const LibraryGemm& gemm)
      : launch_handle_(handles.get_launch_handle()),
        matmul_descriptor_(create_descriptor(get_cublaslt().create_matmul_descriptor,
                                             get_cublaslt().destroy_matmul_descriptor,
                                             compute_float32, real_float32)),
        a_layout_(create_matrix_layout(gemm, gemm.b, gemm.n, gemm.k)),
        b_layout_(create_matrix_layout(gemm, gemm.a, gemm.k, gemm.m)),
        output_layout_(
            create_matrix_layout(gemm, {false, gemm.n, gemm.m * gemm.n}, gemm.n, gemm.m)) {
    set_attribute(get_cublaslt().set_matmul_attribute, matmul_descriptor_, matmul_desc_transa,
                  gemm.b.is_transposed ? operation_transpose : operation_none);
    set_attribute(get_cublaslt().set_matmul_attribute, matmul_descriptor_, matmul_desc_transb,
                  gemm.a.is_transposed ? operation_transpose : operation_none);

    const Descriptor preference =
        create_descriptor(get_cublaslt().create_preference, get_cublaslt().destroy_preference);
    set_attribute(get_cublaslt().set_preference_attribute, preference, pref_max_workspace_bytes,
                  std::uint64_t{library_workspace_bytes});
    set_attribute(get_cublaslt().set_preference_attribute, preference, pref_reduction_scheme_mask,
                  reduction_scheme_compute_type);
    for (const int min_alignment_attribute :
         {pref_min_alignment_a_bytes, pref_min_alignment_b_bytes})
      set_attribute(get_cublaslt().set_preference_attribute, preference, min_alignment_attribute,
                    uint32_t{16});
    int result_count = 0;
    check_status(get_cublaslt().get_heuristic(
        handles.get_planning_handle(), matmul_descriptor_.get(), a_layout_.get(), b_layout_.get(),
        output_layout_.get(), output_layout_.get(), preference.get(), 1, &heuristic_,
        &result_count));
    if (result_count == 0) {
      throw_error<DeviceError>("cuBLASLt has no algorithm for batch_count={}, m={}, n={}, k={}",
                               gemm.batch_count, gemm.m, gemm.n, gemm.k);
    }
  }

  void launch(const std::uint64_t* buffers, RawStream stream) const {
    constexpr float alpha = 1;
    constexpr float beta = 0;
    check_status(get_cublaslt().matmul(
        launch_handle_, matmul_descriptor_.get(), &alpha, buffers[1], a_layout_.get(), buffers[0],
        b_layout_.get(), &beta, buffers[2], output_layout_.get(), buffers[2], output_layout_.get(),
        heuristic_.algorithm.data(), buffers[3], library_workspace_bytes, stream));
  }

 private:
  static Descriptor create_matrix_layout(const LibraryGemm& gemm, const LibraryGemm::Matrix& matrix,
                                         int64_t row_count, int64_t column_count) {
    if (matrix.is_transposed) std::swap(row_count, column_count);
    Descriptor descriptor =
        create_descriptor(get_cublaslt().create_layout, get_cublaslt().destroy_layout,
                          gemm.dtype == float16 ? real_float16 : real_bfloat16, row_count,
                          column_count, matrix.leading_dimension);
    set_attribute(get_cublaslt().set_layout_attribute, descriptor, matrix_layout_batch_count,
                  static_cast<int>(gemm.batch_count));
    set_attribute(get_cublaslt().set_layout_attribute, descriptor,
                  matrix_layout_strided_batch_offset, matrix.batch_stride);
    return descriptor;
  }

  void* launch_handle_;
  Descriptor matmul_descriptor_, a_layout_, b_layout_, output_layout_;
  HeuristicResult heuristic_{};
};

}  // namespace

LibraryCall make_library_call(LibraryHandles& handles, const LibraryGemm& gemm) {
  const auto lock =
      handles.lock_planning_handle(get_cublaslt().create_handle, get_cublaslt().destroy_handle);
  return std::bind_front(&CublasLtGemm::launch, std::make_shared<CublasLtGemm>(handles, gemm));
}

}  // namespace treadle::runtime::cuda
