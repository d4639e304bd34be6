// CUDA graph cache. A sequence of kernels seen for the second time is captured as a CUDA graph,
// whose launch costs the host as much as one kernel launch. Buffers may differ between runs: a
// loop's state alternates between two sets of buffers, each of which gets its own graph, and other
// differences are applied with `cuGraphExecKernelNodeSetParams`.
#pragma once

#include "backends/cuda/launch_batch.h"
#include "base/cache.h"

namespace treadle::runtime::cuda {

class CudaGraphCache {
 public:
  void launch(LaunchBatch& batch, RawStream stream);

 private:
  struct CapturedGraph {
    LaunchBatch batch;  // its program pointers may dangle
    std::vector<RawGraphNode> nodes;
    Graph graph{};
    GraphExec executable{};
  };

  struct CacheEntry {
    bool was_seen = false;
    int failure_count = 0;
    std::vector<CapturedGraph> graphs;
  };

  CapturedGraph* try_get_graph(LaunchBatch& batch);
  CapturedGraph* get_or_capture_graph(LaunchBatch& batch, std::vector<CapturedGraph>& graphs);
  CapturedGraph capture_graph(LaunchBatch& batch);

  // A separate stream: another thread may be synchronizing the launch stream, which is not allowed
  // during a capture.
  Stream capture_stream_ = make_stream();
  LruCache<CacheEntry> entries_{64};
};

}  // namespace treadle::runtime::cuda
