#include "kernels/movement/gather_scatter.h"

#include <algorithm>

#include "kernels/core/lowering_context.h"
#include "kernels/reduce/reduce.h"
#include "treadle/lang/math.h"
#include "treadle/lang/memory.h"

namespace treadle::kernels {
namespace {

using namespace lang;

// Three coordinates: the axes before `axis`, `axis`, and the axes after it.
Indexing make_indexing_around(int axis, int rank, int width) {
  return {{make_axis_range(0, axis)}, {{axis}}, {make_axis_range(axis + 1, rank), width}};
}

// The (outer, axis, inner) coordinates of a block of `width` elements, from its flat `block_index`.
Index unflatten_index(U32 block_index, const Shape& shape, int axis, int width) {
  const int64_t inner_count = shape.slice(axis + 1, shape.size()).product() / width;
  const U32 inner_index = inner_count == 1 ? 0 : pop_coordinate(block_index, inner_count) * width;
  const U32 axis_index = pop_coordinate(block_index, shape[axis]);
  return {block_index, axis_index, inner_index};
}

struct CheckedIndex {
  U32 index;  // relative to the table range, and clamped to it
  Bool is_valid;
  Bool is_in_range;  // true for exactly one range of the table, even if the index is not valid
};

CheckedIndex check_index(Value raw_index, int64_t extent, const AxisRange& table_range) {
  const bool is_full_table = table_range.count == table_range.axis_size;
  const U32 table_size = add_size_argument(is_full_table ? extent : table_range.axis_size);
  const U32 wrapped_index = bitcast<U32>(raw_index) + select(I32(raw_index) < 0, table_size, 0);
  const U32 clamped_index = min(wrapped_index, table_size - 1);
  if (is_full_table) return {clamped_index, wrapped_index < table_size, true};
  const U32 local_index = clamped_index - add_size_argument(table_range.start);
  const U32 last_index = add_size_argument(extent - 1);
  return {min(local_index, last_index), wrapped_index < table_size, local_index <= last_index};
}

void set_error_flag() {
  Pointer::make_output(runtime::error_flag_slot, Type::U32)
      .store(U32(Value(
                 Builder::get_current().add_parameter({Type::U32, 0, runtime::error_flag_slot}))),
             {U32(1)});
}

// Whether `indices` is broadcast along all axes after `axis`, as in an embedding lookup.
bool is_row_gather(const InputExpr& indices, int axis) {
  const Dims inner_axes = make_axis_range(axis + 1, indices.shape.size());
  return std::ranges::all_of(indices.leaves, [&](const Leaf& leaf) {
    return !leaf.has_layout() ||
           leaf.layout.select_axes(inner_axes).get_unique_element_count() == 1;
  });
}

void lower_gather(LoweringContext& context, const int& axis, const AxisRange& table_range) {
  const InputExpr& x = context.inputs[0];
  const InputExpr& indices = context.inputs[1];
  const int rank = x.shape.size();
  const int width =
      is_row_gather(indices, axis) && x.shape.slice(axis + 1, rank).product() % vector_width == 0
          ? vector_width
          : 1;
  const int64_t block_count = indices.shape.product() / width;
  // Each load depends on an index load, so a thread keeps several in flight to hide the latency.
  const int items_per_thread =
      block_count >= 4 * saturation_thread_count ? (width == 1 ? 4 : 2) : 1;

  context.emit_launch(
      "gather", default_workgroup_size,
      ceil_div(block_count, int64_t{items_per_thread} * default_workgroup_size), [&] {
        const Reader read_index(indices, make_indexing_around(axis, rank, 1));
        const Reader read(x, make_indexing_around(axis, rank, width));
        const Writer write(context.outputs[0], {{make_axis_range(0, rank), width}});
        const auto get_block_index = [&](int i) {
          return workgroup_index() * (items_per_thread * default_workgroup_size) + thread_index() +
                 i * default_workgroup_size;
        };
        const U32 last_index = add_size_argument(block_count - 1);

        std::vector<Values> gathered;
        std::vector<Bool> in_range;
        Bool all_valid = true;
        for (int i = 0; i < items_per_thread; ++i) {
          const Index index =
              unflatten_index(min(get_block_index(i), last_index), indices.shape, axis, width);
          const auto [table_index, is_valid, is_in_range] =
              check_index(read_index(index)[0], x.shape[axis], table_range);
          in_range.push_back(is_in_range);
          all_valid = all_valid && is_valid;
          for (Value& value : gathered.emplace_back(read({index[0], table_index, index[2]}))) {
            if (is_floating(x.get_dtype()))
              value =
                  select_exact(is_valid, value, cast_to_dtype(F32(not_a_number), x.get_dtype()));
          }
        }
        for (int i = 0; i < items_per_thread; ++i)
          when(get_block_index(i) <= last_index && in_range[i],
               [&] { write({get_block_index(i) * width}, gathered[i]); });
        when(!all_valid, set_error_flag);
      });
}

void lower_scatter(LoweringContext& context, const ScatterReduction& kind, const int& axis,
                   const AxisRange& table_range) {
  const Store& store = context.outputs[0].stores[0];
  const Shape& shape = context.outputs[0].shape;
  context.emit_parallel_for("zero", ceil_div(shape.product(), vector_width), [&](U32 block) {
    const Values zeros(vector_width, make_constant(context.inputs[0].get_value_type(), 0));
    Writer(context.outputs[0], {{make_axis_range(0, shape.size()), vector_width}})(
        {block * vector_width}, zeros);
  });

  const Indexing indexing = make_indexing_around(axis, shape.size(), 1);
  context.emit_parallel_for(
      kind == ScatterReduction::Add ? "scatter_add" : "scatter_max",
      context.inputs[0].shape.product(), [&](U32 element) {
        const Index index = unflatten_index(element, context.inputs[0].shape, axis, 1);
        const Value value = Reader(context.inputs[0], indexing)(index)[0];
        const CheckedIndex checked =
            check_index(Reader(context.inputs[1], indexing)(index)[0], shape[axis], table_range);
        const U32 address = AddressCalculator(store.layout, indexing, false)
                                .compute_address({index[0], checked.index, index[2]}, {0, 0, 0});
        const Pointer words = Pointer::make_output(store.slot, Type::U32);
        const auto combine = [&] {
          kind == ScatterReduction::Add ? words.atomic_add(address, F32(value))
                                        : words.atomic_max(address, U32(value));
        };
        when(checked.is_valid, [&] { when(checked.is_in_range, combine); }, set_error_flag);
      });
}

}  // namespace

PrimitivePtr make_gather(int axis, const AxisRange& table_range) {
  return make_primitive(
      {.checks_indices = true,
       .extra_buffer_count = 1,
       .axis_labels = make_axis_labels({axis}, 'T') + ",...->...",
       .name = "take",
       .make_for_range = [=](AxisRange subrange) { return make_gather(axis, subrange); }},
      lower_gather, axis, table_range);
}

PrimitivePtr make_scatter(ScatterReduction kind, int axis, const AxisRange& table_range) {
  return make_primitive(
      {.supports_epilogue = false,
       .checks_indices = true,
       .extra_buffer_count = 1,
       .axis_labels = "...->" + make_axis_labels({axis}, 'T'),
       .name = "scatter",
       .partial_reduction = kind == ScatterReduction::Add ? Reduction::Sum : Reduction::Max,
       .make_for_range = [=](AxisRange subrange) { return make_scatter(kind, axis, subrange); }},
      lower_scatter, kind, axis, table_range);
}

}  // namespace treadle::kernels
