#include "kernels/gemm/gemm.h"

#include <utility>

#include "base/check.h"
#include "kernels/gemm/mainloop.h"
#include "kernels/library/library_call.h"
#include "kernels/reduce/reduce.h"

namespace treadle::kernels {
namespace {

using namespace lang;

// Threadblock rasterization: pops a tile's (row, column) from `flat_index`. With
// `use_grouped_order`, tiles are visited column by column within groups of `group_size` rows, so
// that concurrent workgroups share operand tiles in the L2 cache.
std::pair<U32, U32> rasterize_tile(U32& flat_index, int64_t tiles_m, int64_t tiles_n,
                                   bool use_grouped_order) {
  constexpr int group_size = 8;
  if (!use_grouped_order) {
    const U32 column = pop_coordinate(flat_index, tiles_n);
    return {pop_coordinate(flat_index, tiles_m), column};
  }
  const U32 tile_index = pop_coordinate(flat_index, tiles_m * tiles_n);
  const U32 first_row = tile_index / add_size_argument(group_size * tiles_n) * group_size;
  const U32 index_in_group = tile_index - first_row * add_size_argument(tiles_n);
  const U32 group_height = min(add_size_argument(tiles_m) - first_row, group_size);
  return {first_row + index_in_group % group_height, index_in_group / group_height};
}

// `axes` are the batch, M and N axes of `output`. With split-K, `axes[0]` is the split axis
// followed by the batch axes.
void emit_gemm_kernel(LoweringContext& context, const GemmProblem& problem,
                      const GemmShape& gemm_shape, const GemmConfig& config,
                      const GemmMainloop& mainloop, const OutputExpr& output,
                      const std::array<Dims, 3>& axes) {
  const MmaPrecision precision = mainloop.get_precision();
  const auto body = [&] {
    U32 flat_index = workgroup_index();
    const auto [row, column] =
        rasterize_tile(flat_index, ceil_div(gemm_shape.m, config.block_m),
                       ceil_div(gemm_shape.n, config.block_n), config.uses_tensor_cores());
    const U32 m_offset = row * config.block_m;
    const U32 n_offset = column * config.block_n;
    U32 split_index = flat_index;
    const U32 batch = config.split_k == 1 ? std::exchange(split_index, 0)
                                          : pop_coordinate(split_index, gemm_shape.batch);
    const U32 k_per_split = add_size_argument(config.get_k_per_split(problem.k));
    const U32 k_begin = split_index * k_per_split;
    const U32 k_end = config.split_k == 1
                          ? add_size_argument(problem.k)
                          : min(k_begin + k_per_split, add_size_argument(problem.k));
    const WorkTile work_tile{batch, m_offset, n_offset, k_begin, k_end};

    if (config.uses_tensor_cores())
      Builder::get_current().set_min_workgroups_per_multiprocessor(
          estimate_occupancy(context.get_target(), config, precision));
    const Shared shared_memory(get_compute_type(problem.dtypes.accumulator),
                               config.get_smem_vector_count(precision), vector_width);
    const TilePtr tile = mainloop.emit(work_tile, shared_memory);

    const Tile::OutputTile destination{output, axes, flat_index, m_offset, n_offset};
    if (!config.uses_smem_epilogue()) return tile->store(destination);
    tile->store_via_shared_memory(
        shared_memory, config.thread_layout.get_slice_index(), config.thread_layout.k_slices,
        config.smem_epilogue_width != 0 ? config.smem_epilogue_width : vector_width, destination);
  };
  const double flops =
      2 * static_cast<double>(problem.output.shape.product()) * static_cast<double>(gemm_shape.k);
  context.emit_launch(problem.name, config.thread_layout.get_thread_count(),
                      gemm_shape.get_tile_count(config) * config.split_k, body, flops,
                      precision.get_speedup(context.get_target()));
}

GemmConfig select_gemm_config(LoweringContext& context, const GemmProblem& problem,
                              const GemmShape& gemm_shape) {
  const auto& [batch_axes, m_axes, n_axes] = problem.axes;
  const EpilogueTraits epilogue{
      is_vectorizable(Layout::make_contiguous(problem.output.shape),
                      {{batch_axes}, {m_axes, vector_width}, {n_axes, vector_width}}),
      problem.output.get_cost() > 32};
  std::string kernel_name =
      fmt::format("{} {} accumulator={}{}", problem.name, problem.variant,
                  problem.dtypes.accumulator, epilogue.is_vectorized ? "" : " unaligned");
  std::optional<MmaOptions> mma_options;
  // The error of BF16x3 is nearly independent of k. For k < 256 it can be more than twice the error
  // of float32 FMA.
  if (problem.precision && gemm_shape.k >= (problem.precision->split_count == 1 ? 16 : 256)) {
    mma_options = {*problem.precision};
    kernel_name +=
        fmt::format(" {}x{}{}", mma_options->precision.dtype, mma_options->precision.split_count,
                    epilogue.is_expensive ? " expensive_epilogue" : "");
    if (const std::optional<PackedGemmProblem>& packed = problem.packed;
        packed && packed->a.storage.fits_binding_limit(context.get_target()) &&
        packed->b.storage.fits_binding_limit(context.get_target())) {
      mma_options->packed_k = packed->k;
      mma_options->packing_bytes = {packed->a.storage.get_packing_bytes(),
                                    packed->b.storage.get_packing_bytes()};
      if (mma_options->packing_bytes == std::array{0.0, 0.0}) kernel_name += " in_place";
    }
  }
  std::vector<GemmConfig> candidates = list_gemm_configs(
      context.get_target(), gemm_shape, problem.dtypes.accumulator, epilogue, mma_options);
  if (problem.library_call) add_library_candidate(kernel_name, candidates);
  return context.select_config(
      kernel_name, {gemm_shape.batch, gemm_shape.m, gemm_shape.n, gemm_shape.k}, candidates);
}

void lower_matmul(LoweringContext& context, const GemmDTypes& dtypes) {
  const InputExpr& a = context.inputs[0];
  const InputExpr& b = context.inputs[1];
  const int rank = a.shape.size();
  const Dims batch_axes = make_axis_range(0, rank - 2);
  const Dims m_axes{rank - 2};
  const Dims n_axes{rank - 1};
  const Major a_major = get_load_order(a, n_axes).vector_major;
  const Major b_major = get_load_order(b, m_axes).vector_major;
  const auto get_major_code = [](Major major) { return major == Major::K ? "k" : "mn"; };
  GemmProblem problem{
      "matmul",
      fmt::format("a={} b={} {}", get_major_code(a_major), get_major_code(b_major), a.get_dtype()),
      dtypes,
      a.shape[-1],
      [&](U32 batch_index) { return make_operand(a, batch_axes, m_axes, n_axes, batch_index); },
      [&](U32 batch_index) { return make_operand(b, batch_axes, n_axes, m_axes, batch_index); },
      context.outputs[0],
      {batch_axes, m_axes, n_axes}};
  problem.library_call = match_library_gemm(context, dtypes);
  problem.precision = select_mma_precision(context.get_target(), dtypes);
  if (const std::optional<MmaPrecision>& precision = problem.precision) {
    problem.packed = {make_packed_operand(a, *precision, a_major, batch_axes, m_axes, n_axes),
                      make_packed_operand(b, *precision, b_major, batch_axes, n_axes, m_axes),
                      problem.k, n_axes};
  }
  emit_gemm(context, std::move(problem));
}

}  // namespace

PackedGemmOperand make_packed_operand(const InputExpr& input, MmaPrecision precision, Major major,
                                      const Dims& batch_axes, const Dims& mn_axes,
                                      const Dims& k_axes) {
  const Dims& row_axes = major == Major::K ? mn_axes : k_axes;
  const Dims& vector_axes = major == Major::K ? k_axes : mn_axes;
  return {PackedOperand(input, precision, static_cast<int>(vector_axes[-1])), major,
          [=](const PackedOperand& packed_operand, U32 batch) {
            return packed_operand.make_matrix_indexer(batch_axes, row_axes, vector_axes, batch);
          }};
}

void emit_gemm(LoweringContext& context, GemmProblem problem) {
  const Shape& shape = problem.output.shape;
  const auto get_extent = [&](size_t axis_group) {
    return select_dims(shape, problem.axes.at(axis_group)).product();
  };
  const GemmShape gemm_shape{get_extent(0), get_extent(1), get_extent(2), problem.k};
  const GemmConfig config = select_gemm_config(context, problem, gemm_shape);
  if (problem.library_call && config.uses_library != 0 &&
      context.emit_library_call("matmul", *problem.library_call,
                                problem.library_call->count_flops()))
    return;
  const std::unique_ptr<GemmMainloop> mainloop = make_gemm_mainloop(problem, config);
  mainloop->prepare_operands(context);
  if (config.split_k == 1)
    return emit_gemm_kernel(context, problem, gemm_shape, config, *mainloop, problem.output,
                            problem.axes);

  // Split-K: write partial sums to a workspace, then reduce over its first axis. The other axes are
  // those of the output, in the same order, without the axes of size 1.
  Shape partial_shape{config.split_k};
  std::array<Dims, 3> partial_axes{Dims{0}};
  Dims partial_axis_indices = shape;
  for (int axis = 0; axis < shape.size(); ++axis) {
    partial_axis_indices[axis] = partial_shape.size();
    if (shape[axis] != 1) partial_shape.push_back(shape[axis]);
  }
  for (size_t i = 0; i < partial_axes.size(); ++i) {
    for (const int64_t axis : problem.axes.at(i)) {
      if (shape[axis] != 1) partial_axes.at(i).push_back(partial_axis_indices[axis]);
    }
  }
  const LoweringContext::Scratch partials =
      context.allocate_scratch(problem.dtypes.accumulator, partial_shape);
  emit_gemm_kernel(context, problem, gemm_shape, config, *mainloop, partials.output, partial_axes);
  emit_reduction(context, Reduction::Sum, {0}, {&partials.input, 1}, {&problem.output, 1});
}

PrimitivePtr make_matmul(const GemmDTypes& dtypes) {
  const auto make_uncached = [](const GemmDTypes& key) {
    return make_primitive(
        {.reuses_inputs = true, .axis_labels = "...ik,...kj->...ij", .name = "matmul"},
        lower_matmul, key);
  };
  // The common case is cached, because this runs on every eager call.
  constexpr GemmDTypes float32_dtypes{float32, float32, float32};
  static const PrimitivePtr float32_primitive = make_uncached(float32_dtypes);
  return dtypes == float32_dtypes ? float32_primitive : make_uncached(dtypes);
}

}  // namespace treadle::kernels
