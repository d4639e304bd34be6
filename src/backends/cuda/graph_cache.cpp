#include "backends/cuda/graph_cache.h"

#include <algorithm>

namespace treadle::runtime::cuda {
namespace {

constexpr size_t min_launch_count = 4;
constexpr size_t max_graphs_per_entry = 4;
// A capture is retried, because another thread invalidates it if it synchronizes the context, as
// unloading a module or creating a vendor library's handle may.
constexpr int max_failure_count = 3;

// The update cost of a changed library call, whose graph nodes cannot be updated.
constexpr size_t infinite_update_cost = 1 << 30;

size_t compute_update_cost(const LaunchBatch& batch, const LaunchBatch& captured_batch) {
  size_t cost = 0;
  for (size_t i = 0; i < batch.size(); ++i) {
    if (batch.has_different_arguments(i, captured_batch))
      cost += batch.is_library_call(i) ? infinite_update_cost : 1;
  }
  return cost;
}

}  // namespace

void CudaGraphCache::launch(LaunchBatch& batch, RawStream stream) {
  if (const CapturedGraph* captured = try_get_graph(batch)) {
    check_result(get_driver().launch_graph(captured->executable.get(), stream),
                 "launching a graph");
  } else {
    for (size_t i = 0; i < batch.size(); ++i) batch.launch(i, stream);
  }
}

// Returns null if `batch` must be launched directly. A failed capture has executed nothing, and if
// the cause is a device error, the direct launches report it.
CudaGraphCache::CapturedGraph* CudaGraphCache::try_get_graph(LaunchBatch& batch) {
  if (batch.size() < min_launch_count) return nullptr;
  CacheEntry& entry = entries_.find_or_create(batch.hash_programs(), [] { return CacheEntry(); });
  if (!std::exchange(entry.was_seen, true) || entry.failure_count >= max_failure_count)
    return nullptr;
  try {
    return get_or_capture_graph(batch, entry.graphs);
  } catch (const Error&) {
    ++entry.failure_count;
    return nullptr;
  }
}

CudaGraphCache::CapturedGraph* CudaGraphCache::get_or_capture_graph(
    LaunchBatch& batch, std::vector<CapturedGraph>& graphs) {
  const auto get_update_cost = [&](const CapturedGraph& captured) {
    return compute_update_cost(batch, captured.batch);
  };
  auto nearest = std::ranges::min_element(graphs, {}, get_update_cost);
  const size_t update_cost = graphs.empty() ? infinite_update_cost : get_update_cost(*nearest);
  if (update_cost == 0) return &*nearest;
  if (graphs.size() < max_graphs_per_entry && 3 * update_cost > batch.size())
    return &graphs.emplace_back(capture_graph(batch));
  if (update_cost >= infinite_update_cost) return nullptr;

  for (size_t i = 0; i < batch.size(); ++i) {
    if (batch.has_different_arguments(i, nearest->batch))
      batch.update_graph_node(i, nearest->executable.get(), nearest->nodes[i]);
  }
  nearest->batch = batch;
  return &*nearest;
}

CudaGraphCache::CapturedGraph CudaGraphCache::capture_graph(LaunchBatch& batch) {
  constexpr std::string_view operation_name = "recording a graph";
  CapturedGraph captured{batch, std::vector<RawGraphNode>(batch.size())};
  // In relaxed mode, other threads may call CUDA during the capture.
  check_result(get_driver().begin_capture(capture_stream_.get(), cu::stream_capture_mode_relaxed),
               operation_name);
  {
    const auto end_capture = [&](RawStream stream) {
      RawGraph graph = nullptr;
      get_driver().end_capture(stream, &graph);
      captured.graph.reset(graph);
    };
    const std::unique_ptr<CUstream_st, decltype(end_capture)> capture(capture_stream_.get(),
                                                                      end_capture);
    for (size_t i = 0; i < batch.size(); ++i) {
      batch.launch(i, capture.get());
      if (batch.is_library_call(i)) continue;
      int status = 0;
      const RawGraphNode* dependencies = nullptr;
      size_t dependency_count = 0;
      check_result(get_driver().get_capture_info(capture.get(), &status, nullptr, nullptr,
                                                 &dependencies, &dependency_count),
                   operation_name);
      if (dependency_count != 1) throw_error<DeviceError>("the graph capture was invalidated");
      captured.nodes[i] = *dependencies;
    }
  }
  captured.executable = create_handle<GraphExec>(operation_name, get_driver().instantiate_graph,
                                                 captured.graph.get(), 0);
  return captured;
}

}  // namespace treadle::runtime::cuda
