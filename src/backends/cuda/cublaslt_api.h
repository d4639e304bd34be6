// The subset of the cuBLASLt API that Treadle uses. tests/cpp/nvidia_abi_test.cpp checks it against
// cublasLt.h.
#pragma once

#include "backends/cuda/driver.h"

namespace treadle::runtime::cuda::cublaslt {

inline constexpr int status_alloc_failed = 3;
inline constexpr int real_float32 = 0, real_float16 = 2, real_bfloat16 = 14;
inline constexpr int compute_float32 = 68;
inline constexpr int operation_none = 0, operation_transpose = 1;
inline constexpr int matmul_desc_transa = 3, matmul_desc_transb = 4;
inline constexpr int matrix_layout_batch_count = 5, matrix_layout_strided_batch_offset = 6;
inline constexpr int pref_max_workspace_bytes = 1, pref_reduction_scheme_mask = 3;
inline constexpr int pref_min_alignment_a_bytes = 5, pref_min_alignment_b_bytes = 6;
inline constexpr std::uint32_t reduction_scheme_compute_type = 2;

struct HeuristicResult {
  std::array<std::uint64_t, 8> algorithm;
  std::array<std::uint64_t, 4> unused;
};

struct Api {
  DynamicLibrary library;

  Function<"cublasLtCreate", void**> create_handle{library};
  Function<"cublasLtDestroy", void*> destroy_handle{library};
  Function<"cublasLtMatmulDescCreate", void**, int, int> create_matmul_descriptor{library};
  Function<"cublasLtMatmulDescSetAttribute", void*, int, const void*, size_t> set_matmul_attribute{
      library};
  Function<"cublasLtMatmulDescDestroy", void*> destroy_matmul_descriptor{library};
  Function<"cublasLtMatrixLayoutCreate", void**, int, std::uint64_t, std::uint64_t, int64_t>
      create_layout{library};
  Function<"cublasLtMatrixLayoutSetAttribute", void*, int, const void*, size_t>
      set_layout_attribute{library};
  Function<"cublasLtMatrixLayoutDestroy", void*> destroy_layout{library};
  Function<"cublasLtMatmulPreferenceCreate", void**> create_preference{library};
  Function<"cublasLtMatmulPreferenceSetAttribute", void*, int, const void*, size_t>
      set_preference_attribute{library};
  Function<"cublasLtMatmulPreferenceDestroy", void*> destroy_preference{library};
  Function<"cublasLtMatmulAlgoGetHeuristic", void*, void*, void*, void*, void*, void*, void*, int,
           HeuristicResult*, int*>
      get_heuristic{library};
  Function<"cublasLtMatmul", void*, void*, const float*, DevicePointer, void*, DevicePointer, void*,
           const float*, DevicePointer, void*, DevicePointer, void*, const void*, DevicePointer,
           size_t, RawStream>
      matmul{library};
};

}  // namespace treadle::runtime::cuda::cublaslt
