#include "kernels/core/map.h"

#include <algorithm>

#include "base/check.h"

namespace treadle::kernels {
namespace {

using namespace lang;

std::string make_kernel_name(const OutputExpr& output) {
  std::string name = "map";
  int op_count = 0;
  for (const ExprNode& node : output.nodes) {
    if (node.op != nullptr && op_count++ < 4) name += fmt::format("_{}", node.op->get_name());
  }
  return name;
}

// Coalesced access: consecutive threads process consecutive vectors of the flattened array.
void emit_flat_elementwise(LoweringContext& context, const OutputExpr& output) {
  struct Config {
    int thread_count, vectors_per_thread, width = vector_width;

    auto list_fields() const {
      return std::to_array<ConfigField>({{"thread_count", thread_count},
                                         {"vectors_per_thread", vectors_per_thread},
                                         {"width", width}});
    }
  };
  const int64_t element_count = output.shape.product();
  const Dims axes = make_axis_range(0, output.shape.size());
  int64_t bytes_read = 0;
  for (const Leaf& leaf : output.leaves) {
    if (leaf.kind == Leaf::Kind::Buffer && leaf.layout.get_unique_element_count() == element_count)
      bytes_read += get_byte_count(leaf.dtype);
  }
  // Saturating the memory bandwidth takes about 32 bytes in flight per thread.
  const bool is_large = element_count >= 16 * saturation_thread_count;
  const int vectors_per_thread = is_large && bytes_read > 0 && bytes_read < 8 ? 2 : 1;
  std::vector<Config> configs{
      {.thread_count = default_workgroup_size, .vectors_per_thread = vectors_per_thread}};
  if (is_large) {
    configs.insert(configs.end(), {{.thread_count = 256, .vectors_per_thread = 1},
                                   {.thread_count = 256, .vectors_per_thread = 2},
                                   {.thread_count = 256, .vectors_per_thread = 4},
                                   {.thread_count = 128, .vectors_per_thread = 1},
                                   {.thread_count = 128, .vectors_per_thread = 2},
                                   {.thread_count = 256, .vectors_per_thread = 8, .width = 1}});
    if (context.get_target().max_workgroup_size >= 512)
      configs.push_back({.thread_count = 512, .vectors_per_thread = 1});
  }
  // Without vector stores, `vector_width` elements per thread would make the stores uncoalesced.
  const bool has_vector_stores = is_vectorizable(output.stores[0].layout, {{axes, vector_width}});
  if (!has_vector_stores && itemsize(output.nodes[output.stores[0].node_index].dtype) > 1)
    configs.insert(configs.begin(), {.thread_count = default_workgroup_size,
                                     .vectors_per_thread = is_large ? vector_width : 1,
                                     .width = 1});
  const Config config = context.select_config(
      has_vector_stores && has_vectorizable_loads(output, {{axes, vector_width}}) ? "map"
                                                                                  : "map strided",
      {element_count, bytes_read}, configs);

  const int64_t elements_per_workgroup =
      int64_t{config.thread_count} * config.vectors_per_thread * config.width;
  context.emit_launch(
      make_kernel_name(output), config.thread_count,
      ceil_div(element_count, elements_per_workgroup), [&] {
        const Writer write(output, {{axes, config.width}});
        const U32 last_index = add_size_argument((element_count - 1) / config.width * config.width);
        const U32 first_index =
            workgroup_index() * elements_per_workgroup + thread_index() * config.width;
        const auto get_flat_index = [&](int i) {
          return first_index + i * config.thread_count * config.width;
        };
        const auto get_clamped_index = [&](int i) {
          return Index{config.vectors_per_thread == 1 ? first_index
                                                      : min(get_flat_index(i), last_index)};
        };
        if (config.vectors_per_thread > 1) {
          for (int i = 0; i < config.vectors_per_thread; ++i) write.prefetch(get_clamped_index(i));
        }
        for (int i = 0; i < config.vectors_per_thread; ++i)
          when(get_flat_index(i) <= last_index, [&] { write(get_clamped_index(i), {}); });
      });
}

// Each thread transposes a 4 × 4 block in registers, so that loads and stores are both vectorized.
// If the output rows are not vectorizable, one column per thread is faster.
void emit_tiled_transpose(LoweringContext& context, const OutputExpr& output, Indexing indexing) {
  struct Config {
    int threads_x;  // threads along an output row
    int width;      // columns per thread

    auto list_fields() const {
      return std::to_array<ConfigField>({{"threads_x", threads_x}, {"width", width}});
    }
  };
  const auto get_extent = [&](int i) {
    return select_dims(output.shape, indexing[i].axes).product();
  };
  const int64_t row_count = get_extent(1);
  const int64_t column_count = get_extent(2);
  const auto make_config = [&](int threads_x, int width) {
    const int min_threads_x =
        default_workgroup_size /
        round_up_to_power_of_two(ceil_div(row_count, vector_width), 1, default_workgroup_size);
    return Config{.threads_x = std::min(std::max(threads_x, min_threads_x),
                                        round_up_to_power_of_two(ceil_div(column_count, width), 1,
                                                                 default_workgroup_size)),
                  .width = width};
  };
  const bool has_vector_stores = is_vectorizable(output.stores[0].layout, indexing);
  std::vector<Config> configs{make_config(8, vector_width), make_config(16, vector_width),
                              make_config(4, vector_width), make_config(32, vector_width)};
  if (!has_vector_stores)
    configs.insert(configs.begin(), {make_config(32, 1), make_config(16, 1), make_config(8, 1)});
  const Config config =
      context.select_config(has_vector_stores ? "transpose" : "transpose unaligned",
                            {get_extent(0), row_count, column_count}, configs);
  const int threads_y = default_workgroup_size / config.threads_x;
  indexing[2].width = config.width;

  const int64_t tile_count_x = ceil_div(column_count, int64_t{config.threads_x} * config.width);
  const int64_t tile_count_y = ceil_div(row_count, int64_t{threads_y} * vector_width);
  context.emit_launch(
      make_kernel_name(output) + "_tiled", default_workgroup_size,
      get_extent(0) * tile_count_y * tile_count_x, [&] {
        const Writer write(output, indexing);
        U32 tile = workgroup_index();
        const U32 column = (pop_coordinate(tile, tile_count_x) * config.threads_x +
                            thread_index() % config.threads_x) *
                           config.width;
        const U32 row =
            (pop_coordinate(tile, tile_count_y) * threads_y + thread_index() / config.threads_x) *
            vector_width;
        when(row < add_size_argument(row_count) && column < add_size_argument(column_count),
             [&] { write({tile, row, column}, {}); });
      });
}

// Returns (batch, row, column) coordinates if a large input is contiguous along the row coordinate
// while the output is stored along the column coordinate.
std::optional<Indexing> find_transpose_indexing(const OutputExpr& output) {
  const int rank = output.shape.size();
  for (const Leaf& leaf : output.leaves) {
    if (leaf.kind != Leaf::Kind::Buffer ||
        leaf.layout.get_unique_element_count() < std::max<int64_t>(output.shape.product(), 1024))
      continue;
    const auto& [shape, strides, offset] = leaf.layout;
    const int end = leaf.layout.get_innermost_axis() + 1;
    int begin = end - 1;
    while (begin > 0 && strides[begin - 1] == strides[begin] * shape[begin]) --begin;
    if (shape.slice(begin, end).product() >= vector_width &&
        shape.slice(end, rank).product() >= vector_width) {
      return Indexing{{make_axis_range(0, begin)},
                      {make_axis_range(begin, end), vector_width},
                      {make_axis_range(end, rank), vector_width}};
    }
  }
  return std::nullopt;
}

void lower_region_copy(LoweringContext& context, const std::vector<Layout>& regions) {
  const int output_slot = context.outputs[0].stores[0].slot;
  for (size_t i = 0; i < regions.size(); ++i) {
    const OutputExpr copy = OutputExpr::make(context.inputs[i], output_slot, regions[i]);
    context.restrict_byte_counts(copy);
    emit_elementwise(context, copy);
  }
}

}  // namespace

void emit_elementwise(LoweringContext& context, const OutputExpr& output) {
  if (const std::optional<Indexing> indexing = find_transpose_indexing(output)) {
    emit_tiled_transpose(context, output, *indexing);
  } else {
    emit_flat_elementwise(context, output);
  }
}

void emit_zero_fill(LoweringContext& context, int slot, int64_t vector_count) {
  context.emit_parallel_for("zero", vector_count, [&](U32 i) {
    store_elements(slot, uint32, i, Values(vector_width, U32(0)));
  });
}

PrimitivePtr make_region_copy(const std::vector<Layout>& regions) {
  return make_primitive(
      {.supports_epilogue = false, .binds_all_inputs = false, .output_regions = regions},
      lower_region_copy, regions);
}

}  // namespace treadle::kernels
