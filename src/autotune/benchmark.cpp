#include "autotune/benchmark.h"

#include <algorithm>

#include "autotune/device_lowering.h"
#include "autotune/peak_performance.h"
#include "autotune/validation.h"

namespace treadle::autotune {
namespace {

using namespace kernels;
using namespace lang;
using runtime::BufferPtr;

// Benchmarking doubles the op's memory use, which could make a later allocation fail.
constexpr int64_t max_benchmark_bytes = int64_t{2} << 30;
// Each thread's ErrorStatistics are downloaded, so more would cost more than they save.
constexpr int64_t max_comparison_threads = 1 << 14;

struct BufferExtent {
  DType dtype = float32;
  int64_t count = 0;
  bool is_output = false;

  int64_t bytes() const { return get_byte_count(dtype, count); }
};

class CandidateRunner {
 public:
  CandidateRunner(const FusedOp& op, runtime::Context& context)
      : context_(context), extents_(op.get_slot_count()), unit_error_(get_unit_error(op)) {
    const auto cover = [&](int slot, DType dtype, const Layout& layout, bool is_output) {
      extents_[slot] = {dtype, std::max(extents_[slot].count, layout.get_storage_end()), is_output};
    };
    op.for_each_leaf([&](const Leaf& leaf) {
      if (leaf.kind == Leaf::Kind::Buffer) cover(leaf.slot, leaf.dtype, leaf.layout, false);
      if (leaf.kind != Leaf::Kind::Scalar) return;
      scalars_.resize(std::max<size_t>(scalars_.size(), leaf.slot + 1));
      scalars_[leaf.slot] =
          leaf.dtype == float64
              ? std::bit_cast<uint64_t>(double{test_scalar})
              : (is_floating(leaf.dtype) ? std::bit_cast<uint32_t>(test_scalar) : 1);
    });
    for (const OutputExpr& output : op.outputs) {
      for (const Store& store : output.stores)
        cover(store.slot, output.nodes[store.node_index].dtype, store.layout, true);
    }
    int64_t bytes = 0;
    for (const BufferExtent& extent : extents_) bytes += extent.bytes();
    if (bytes > max_benchmark_bytes)
      throw MemoryError("the op's buffers are too large to benchmark");
  }

  // Generates the inputs, and runs `reference` on them. Returns its buffers, or nullopt if an
  // output is mostly NaN or infinite for every distribution, so that a match would prove nothing.
  std::optional<std::vector<BufferPtr>> run_reference(const BoundOp& reference) {
    for (const Distribution& distribution : input_distributions) {
      buffers_.clear();
      for (const BufferExtent& extent : extents_)
        buffers_.push_back(extent.is_output ? nullptr : make_random_buffer(extent, distribution));
      std::vector<BufferPtr> buffers = run(reference);
      if (has_finite_outputs(buffers)) return buffers;
    }
    return std::nullopt;
  }

  // Runs a candidate into new outputs, and returns all its buffers.
  std::vector<BufferPtr> run(const BoundOp& lowered) {
    std::vector<BufferPtr> buffers = buffers_;
    for (size_t slot = 0; slot < extents_.size(); ++slot) {
      if (extents_[slot].is_output)
        buffers[slot] = make_random_buffer(extents_[slot], initial_output_distribution);
    }
    for (const int64_t bytes : lowered.scratch_bytes) buffers.push_back(context_.allocate(bytes));
    context_.run_unprofiled([&] { context_.run_launches(lowered.launches, buffers, scalars_); });
    return buffers;
  }

  std::optional<std::string> find_mismatch(const std::vector<BufferPtr>& expected,
                                           const std::vector<BufferPtr>& actual) {
    for (size_t slot = 0; slot < extents_.size(); ++slot) {
      if (!extents_[slot].is_output) continue;
      if (std::optional<std::string> violation =
              compare_buffers(extents_[slot], expected[slot], actual[slot])
                  .find_violation(unit_error_))
        return violation;
    }
    return std::nullopt;
  }

  std::vector<LaunchTiming> measure_launches(const BoundOp& lowered,
                                             const std::vector<BufferPtr>& buffers) {
    double min_seconds = 0;
    for (const runtime::Launch& launch : lowered.launches)
      min_seconds += launch.cost.estimate_min_seconds();
    const int repeat_count = std::clamp(static_cast<int>(2e-3 / (min_seconds + 1e-9)), 2, 12);
    if (const double host_seconds = context_.get_target().timed_launch_host_seconds;
        host_seconds > 0)
      enqueue_busy_kernel(
          context_, host_seconds * repeat_count * static_cast<double>(lowered.launches.size()));
    const std::vector<runtime::LaunchRecord> timed = context_.time_launches([&] {
      for (int i = 0; i < repeat_count; ++i)
        context_.run_launches(lowered.launches, buffers, scalars_);
    });
    std::vector<LaunchTiming> medians;
    for (const runtime::Launch& launch : lowered.launches) {
      std::vector<double> seconds;
      for (size_t i = medians.size(); i < timed.size(); i += lowered.launches.size())
        seconds.push_back(timed[i].interval.end - timed[i].interval.start);
      std::ranges::sort(seconds);
      medians.push_back({launch.pipeline->kernel.name, launch.cost, launch.workgroup_count,
                         seconds[(seconds.size() - 1) / 2]});
    }
    return medians;
  }

 private:
  void run_elementwise(const char* name, int64_t count, const std::vector<BufferPtr>& buffers,
                       const std::function<void(U32)>& body) {
    const std::vector<runtime::Launch> launches = compile_parallel_for(context_, name, count, body);
    context_.run_unprofiled([&] { context_.run_launches(launches, buffers, {}); });
  }

  // Every call uses a new seed.
  BufferPtr make_random_buffer(const BufferExtent& extent, Distribution distribution) {
    BufferPtr buffer = context_.allocate(extent.bytes());
    const int64_t seed = ++pattern_count_;
    run_elementwise("fill", ceil_div(extent.count, vector_width), {buffer},
                    [&](U32 i) { emit_random_fill(i, extent.dtype, distribution, seed); });
    return buffer;
  }

  ErrorStatistics compare_buffers(const BufferExtent& extent, const BufferPtr& expected,
                                  const BufferPtr& actual) {
    const int64_t thread_count = std::min(extent.count, max_comparison_threads);
    std::vector<ErrorStatistics> partials(thread_count);
    const std::span<std::byte> bytes = std::as_writable_bytes(std::span(partials));
    const BufferPtr buffer = context_.allocate(std::ssize(bytes));
    run_elementwise("compare", thread_count, {expected, actual, buffer}, [&](U32 thread) {
      emit_error_statistics(thread, thread_count, extent.dtype, extent.count, unit_error_);
    });
    context_.download(*buffer, 0, bytes);
    ErrorStatistics total;
    for (const ErrorStatistics& partial : partials) total.merge(partial);
    return total;
  }

  // An eighth suffices: each `sqrt` of an independent signed input halves the finite elements.
  bool has_finite_outputs(const std::vector<BufferPtr>& buffers) {
    for (size_t slot = 0; slot < extents_.size(); ++slot) {
      const BufferExtent& extent = extents_[slot];
      if (extent.is_output && is_floating(extent.dtype) &&
          8 * compare_buffers(extent, buffers[slot], buffers[slot]).finite_count <
              static_cast<float>(extent.count))
        return false;
    }
    return true;
  }

  runtime::Context& context_;
  std::vector<BufferExtent> extents_;
  float unit_error_;
  std::vector<BufferPtr> buffers_;
  std::vector<uint64_t> scalars_;
  int64_t pattern_count_ = 0;
};

// Fills in `results` one by one, so that they keep what was measured before an exception.
void run_candidates(const FusedOp& op, runtime::Context& context, bool static_shapes,
                    bool should_time, std::span<CandidateResult> results) {
  const size_t candidate_count = results.size();
  std::vector<BoundOp> lowered_ops;
  std::vector<runtime::Launch> launches;
  for (size_t i = 0; i < candidate_count; ++i) {
    LoweringOptions options = make_lowering_options(context, static_shapes);
    options.select_candidate = [&](const TuningProblem&) { return i; };
    lowered_ops.emplace_back(op.lower(options), context.get_pipeline_cache());
    launches.insert(launches.end(), lowered_ops.back().launches.begin(),
                    lowered_ops.back().launches.end());
  }
  CandidateRunner runner(op, context);
  context.compile_pipelines(launches);
  const std::optional<std::vector<BufferPtr>> expected = runner.run_reference(lowered_ops[0]);
  if (!expected) {
    std::ranges::fill(results, CandidateResult{"no test input gives finite outputs", {}});
    return;
  }
  for (size_t i = 0; i < candidate_count; ++i) {
    const std::vector<BufferPtr> buffers = runner.run(lowered_ops[i]);
    results[i].rejection_reason = runner.find_mismatch(*expected, buffers);
    if (results[i].rejection_reason || !should_time) continue;
    if (i == 0) warm_up_device(context);
    results[i].timings = runner.measure_launches(lowered_ops[i], buffers);
  }
}

}  // namespace

std::vector<CandidateResult> check_candidates(const FusedOp& op, runtime::Context& context,
                                              bool static_shapes, size_t candidate_count) {
  std::vector<CandidateResult> results(candidate_count);
  run_candidates(op, context, static_shapes, false, results);
  return results;
}

std::vector<CandidateResult> time_candidates(const FusedOp& op, runtime::Context& context,
                                             bool static_shapes, size_t candidate_count) {
  std::vector<CandidateResult> results(candidate_count);
  try {
    run_candidates(op, context, static_shapes, true, results);
  } catch (const MemoryError&) {
    return results;  // the op itself may still fit
  } catch (const DeviceError&) {
    return results;  // the default may still compile; a lost device is reported when the op runs
  }
  return results;
}

}  // namespace treadle::autotune
