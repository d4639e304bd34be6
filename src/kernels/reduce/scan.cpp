// Reduce-then-scan. Each row is split into chunks, each scanned by `threads_per_chunk` threads.
// With more than one chunk, a first launch sums each chunk, the chunk sums are scanned recursively,
// and a last launch adds the carry to each chunk's prefix sums.
#include "kernels/reduce/scan.h"

#include "kernels/core/workgroup.h"

namespace treadle::kernels {

using namespace lang;

void emit_scan(LoweringContext& context, const InputExpr& input, const OutputExpr& output,
               int axis) {
  const Shape& shape = input.shape;
  const int64_t length = shape[axis];
  const int64_t row_count = shape.product() / length;
  // If `axis` is strided, consecutive threads take consecutive rows, so that loads coalesce.
  const bool is_contiguous = row_count == 1 || input.get_fastest_axis() == axis;
  const int items_per_thread = round_up_to_power_of_two(
      length, vector_width,
      is_contiguous ? 2 * vector_width
                    : (length <= int64_t{8} * vector_width ? 8 * vector_width : 4 * vector_width));
  const int threads_per_chunk =
      is_contiguous
          ? round_up_to_power_of_two(ceil_div(length, items_per_thread), 1, default_workgroup_size)
          : 1;
  const int64_t chunk_count = ceil_div(length, int64_t{items_per_thread} * threads_per_chunk);
  const Indexing indexing{{get_complement_axes({axis}, shape.size())}, {{axis}, vector_width}};

  // `epilogue` receives the row, the chunk, the thread's first index and its prefix sums.
  const auto emit_scan_kernel =
      [&](const char* name, const std::function<void(U32, U32, U32, const Values&)>& epilogue) {
        context.emit_launch(
            name, default_workgroup_size,
            ceil_div(row_count * chunk_count, default_workgroup_size / threads_per_chunk), [&] {
              const U32 flat_chunk =
                  workgroup_index() * (default_workgroup_size / threads_per_chunk) +
                  thread_index() / threads_per_chunk;
              U32 outer_index = min(flat_chunk, add_size_argument(row_count * chunk_count - 1));
              const U32 inner_index =
                  pop_coordinate(outer_index, is_contiguous ? chunk_count : row_count);
              const U32 row = is_contiguous ? outer_index : inner_index;
              const U32 chunk = is_contiguous ? inner_index : outer_index;
              const U32 first_index =
                  (chunk * threads_per_chunk + thread_index() % threads_per_chunk) *
                  items_per_thread;

              // Out-of-bounds elements affect only prefix sums that are out of bounds too.
              const Reader read(input, indexing);
              const U32 last_vector_index =
                  add_size_argument((length - 1) / vector_width * vector_width);
              Values sums;
              for (int i = 0; i < items_per_thread; i += vector_width) {
                for (const Value value : read({row, min(first_index + i, last_vector_index)}))
                  sums.push_back(sums.empty() ? value : add_values(sums.back(), value));
              }
              const Value prefix_sum = exclusive_sum(sums.back(), threads_per_chunk);
              for (Value& sum : sums) sum = add_values(prefix_sum, sum);
              when(flat_chunk < add_size_argument(row_count * chunk_count),
                   [&] { epilogue(row, chunk, first_index, sums); });
            });
      };

  const Shape carries_shape =
      is_contiguous ? Shape{row_count, chunk_count} : Shape{chunk_count, row_count};
  const Indexing chunk_indexing = is_contiguous ? Indexing{{{0}}, {{1}}} : Indexing{{{1}}, {{0}}};
  std::optional<LoweringContext::Scratch> carries;
  if (chunk_count > 1) {
    const LoweringContext::Scratch chunk_sums =
        context.allocate_scratch(get_storage_dtype(input.get_value_type()), carries_shape);
    emit_scan_kernel("scan_totals", [&](U32 row, U32 chunk, U32, const Values& sums) {
      when(thread_index() % threads_per_chunk == threads_per_chunk - 1,
           [&] { Writer(chunk_sums.output, chunk_indexing)({row, chunk}, {sums.back()}); });
    });
    carries = context.allocate_scratch(chunk_sums.input.get_dtype(), carries_shape);
    emit_scan(context, chunk_sums.input, carries->output, is_contiguous ? 1 : 0);
  }

  emit_scan_kernel("scan", [&](U32 row, U32 chunk, U32 first_index, Values sums) {
    if (carries) {
      const Value carry = Reader(carries->input, chunk_indexing)({row, max(chunk, 1) - 1})[0];
      for (Value& sum : sums) sum = select(chunk > 0, add_values(carry, sum), sum);
    }
    const Writer write(output, indexing);
    for (int i = 0; i < items_per_thread; i += vector_width) {
      when(first_index + i < add_size_argument(length), [&] {
        write({row, first_index + i}, {sums.begin() + i, sums.begin() + i + vector_width});
      });
    }
  });
}

PrimitivePtr make_scan(int axis) {
  const auto lower_scan = [](LoweringContext& context, const int& scan_axis) {
    emit_scan(context, context.inputs[0], context.outputs[0], scan_axis);
  };
  return make_primitive(
      {.extra_buffer_count = 1, .axis_labels = make_axis_labels({axis}), .name = "cumulative_sum"},
      +lower_scan, axis);
}

}  // namespace treadle::kernels
