#include "kernels/gemm/tile.h"

#include "kernels/core/workgroup.h"

namespace treadle::kernels {
namespace {

using namespace lang;

// Approximately the number of registers that become free when the mainloop ends.
constexpr int max_prefetched_values = 32;
// Large enough to overlap the epilogue's loads, and small enough to keep the loop body short.
constexpr int max_elements_per_iteration = 8;

}  // namespace

// Compilers do not hoist a load above a store, so without prefetching the epilogue would stall on
// memory at every subtile.
void Tile::emit_epilogue(const OutputTile& destination, const std::vector<Subtile>& subtiles,
                         int height, int width) const {
  const auto& [output, axes, batch, row_offset, column_offset] = destination;
  const size_t prefetch_distance =
      output.get_buffer_count() == 0
          ? 0
          : max_prefetched_values / (output.get_buffer_count() * height * width);
  std::vector<Index> indices;
  std::vector<Bool> in_bounds_flags;
  for (const Subtile& subtile : subtiles) {
    Bool& is_in_bounds = in_bounds_flags.emplace_back(true);
    const auto clamp_coordinate = [&](U32 coordinate, const Dims& coordinate_axes, int tile_extent,
                                      int subtile_extent) {
      const int64_t extent = select_dims(output.shape, coordinate_axes).product();
      if (extent % tile_extent == 0) return coordinate;
      is_in_bounds = is_in_bounds && coordinate < add_size_argument(extent);
      return prefetch_distance == 0
                 ? coordinate
                 : min(coordinate,
                       add_size_argument((extent - 1) / subtile_extent * subtile_extent));
    };
    indices.push_back(
        {batch, clamp_coordinate(row_offset + subtile.row, axes[1], get_row_count(), height),
         clamp_coordinate(column_offset + subtile.column, axes[2], get_column_count(), width)});
  }

  const Writer writer(output, {{axes[0]}, {axes[1], height}, {axes[2], width}});
  for (size_t i = 0, prefetched_count = 0; i < subtiles.size(); ++i) {
    while (prefetch_distance != 0 &&
           prefetched_count < std::min(i + prefetch_distance, subtiles.size()))
      writer.prefetch(indices[prefetched_count++]);
    when(in_bounds_flags[i], [&] { writer(indices[i], subtiles[i].values); });
  }
}

void Tile::store(const OutputTile& destination) {
  emit_epilogue(destination, get_subtiles(), get_subtile_size(), vector_width);
}

void Tile::store_via_shared_memory(const Pointer& memory, U32 slice_index, int k_slices, int width,
                                   const OutputTile& destination) {
  const int vectors_per_row = get_column_count() / vector_width;
  const int vector_count = get_row_count() * vectors_per_row;
  for (auto [row, column, values] : get_subtiles()) {
    for (auto first = values.begin(); first != values.end(); first += vector_width, row = row + 1)
      memory.store(slice_index * vector_count + row * vectors_per_row + column / vector_width,
                   {first, first + vector_width});
  }
  barrier();

  const int item_count = vector_count * vector_width / width;
  const int items_per_iteration =
      destination.output.get_buffer_count() == 0
          ? 1
          : std::clamp(item_count / workgroup_size(), 1, max_elements_per_iteration / width);
  for (const U32 item_index :
       range(thread_index(), item_count, items_per_iteration * workgroup_size())) {
    std::vector<Subtile> reduced_subtiles;
    for (int n = 0; n < items_per_iteration; ++n) {
      const U32 first = (item_index + n * workgroup_size()) * width;
      std::vector<Values> partial_sums;
      for (int source_slice = 0; source_slice < k_slices; ++source_slice) {
        const Values loaded_vector =
            memory.load(first / vector_width + source_slice * vector_count);
        const auto select_from_pair = [&](int i) {
          return select(first % 2 == 0, loaded_vector[i], loaded_vector[i + 1]);
        };
        partial_sums.push_back(width == vector_width
                                   ? loaded_vector
                                   : Values{select(first % vector_width < 2, select_from_pair(0),
                                                   select_from_pair(2))});
      }
      reduced_subtiles.push_back(
          {first / get_column_count(), first % get_column_count(),
           reduce_tree<Values>(partial_sums, make_componentwise_combine(add_values))});
    }
    emit_epilogue(destination, reduced_subtiles, 1, width);
  }
}

}  // namespace treadle::kernels
