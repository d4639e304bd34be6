// The GEMM mainloop: the loop over K that accumulates one workgroup's output tile.
//
// To add one, add a GemmMainloopKind, implement GemmMainloop with a Tile for its accumulators,
// return it from `make_gemm_mainloop`, and offer configurations of that kind in
// `list_gemm_configs`. Rasterization, split-K and the epilogue in gemm.cpp are common to all.
#pragma once

#include "kernels/gemm/config.h"
#include "kernels/gemm/gemm.h"

namespace treadle::kernels {

// The output tile and the K range that one workgroup computes.
struct WorkTile {
  U32 batch, m_offset, n_offset, k_begin, k_end;
};

class GemmMainloop {
 public:
  GemmMainloop() = default;
  GemmMainloop(const GemmMainloop&) = delete;
  GemmMainloop& operator=(const GemmMainloop&) = delete;
  virtual ~GemmMainloop() = default;

  // Emits the launches that must precede the GEMM kernel. May pad the problem's `k` and permute its
  // N axes.
  virtual void prepare_operands(LoweringContext& context) = 0;
  // The precision of the matrix instructions; the default value if the mainloop uses FMA.
  virtual MmaPrecision get_precision() const = 0;
  // Call while building the kernel. Returns the accumulated tile. If the configuration's epilogue
  // uses `shared_memory`, the mainloop ends with a barrier.
  virtual TilePtr emit(const WorkTile& work_tile, const lang::Shared& shared_memory) const = 0;
};

// Returns the mainloop of `config.mainloop_kind`, which refers to `problem` and `config`.
std::unique_ptr<GemmMainloop> make_gemm_mainloop(GemmProblem& problem, const GemmConfig& config);

}  // namespace treadle::kernels
