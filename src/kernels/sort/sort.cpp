// Merge-path merge sort. Each thread produces `items_per_thread` consecutive elements of a merged
// run: a binary search finds its start in the two input runs, and it merges sequentially from
// there. Short runs merge in shared memory, and longer ones in one launch per pass. Rows that would
// need many passes use the radix sort.
#include "kernels/sort/sort.h"

#include <limits>
#include <utility>

#include "kernels/core/lowering_context.h"
#include "kernels/sort/radix_sort.h"
#include "treadle/lang/math.h"
#include "treadle/lang/memory.h"

namespace treadle::kernels {
namespace {

using namespace lang;

constexpr int items_per_thread = 8;

// One thread's keys, and their indices in the unsorted row.
struct ThreadItems {
  Values keys, indices;
};

using Lookup = std::function<Value(U32 element_index)>;

// Merges adjacent runs of `run_length` in a sequence that ends at `end`, and returns the items from
// `first_index` on. Ties select the left run, so the merge is stable.
template <class Key>
ThreadItems merge_path(U32 first_index, U32 run_length, U32 end, const Lookup& keys,
                       const Lookup& indices) {
  const U32 start = first_index & ~(2 * run_length - 1);
  const U32 middle = min(start + run_length, end);
  const U32 stop = min(middle + run_length, end);
  const auto load_key = [&](U32 element_index) { return Key(keys(min(element_index, end - 1))); };

  // The left and right indices sum to `diagonal` for every candidate split.
  const U32 diagonal = first_index + middle;
  Var<U32> low(max(diagonal - min(stop, diagonal), start));
  Var<U32> high(min(first_index, middle));
  when(*low < *high, [&] {
    emit_lower_bound(low, high,
                     [&](U32 probe) { return load_key(probe) <= load_key(diagonal - 1 - probe); });
  });

  ThreadItems items;
  U32 left = *low;
  U32 right = diagonal - left;
  Key left_key = load_key(left);
  Key right_key = load_key(right);
  for (int i = 0; i < items_per_thread; ++i) {
    const Bool from_left = right >= stop || (left < middle && left_key <= right_key);
    const U32 selected_index = select(from_left, left, right);
    items.keys.push_back(select(from_left, left_key, right_key));
    items.indices.push_back(indices(min(selected_index, end - 1)));
    const Key next_key = load_key(selected_index + 1);
    left = select(from_left, selected_index + 1, left);
    right = select(from_left, right, selected_index + 1);
    left_key = select(from_left, next_key, left_key);
    right_key = select(from_left, right_key, next_key);
  }
  return items;
}

// Odd-even transposition sort, which is stable.
template <class Key>
void sort_in_registers(ThreadItems& items, int segment_size) {
  for (int round = 0; round < std::min(segment_size, items_per_thread); ++round) {
    for (int i = round % 2; i + 1 < items_per_thread; i += 2) {
      if ((i + 1) % segment_size == 0) continue;
      const Bool swaps = Key(items.keys[i + 1]) < Key(items.keys[i]);
      for (Values* values : {&items.keys, &items.indices}) {
        const Value a = (*values)[i];
        const Value b = (*values)[i + 1];
        (*values)[i] = select(swaps, b, a);
        (*values)[i + 1] = select(swaps, a, b);
      }
    }
  }
}

// The keys and indices passed between two launches, of shape (row count, length).
struct SortBuffers {
  LoweringContext::Scratch keys, indices;
};

// `Key` is U32 or U64, and `Float` is the float of that size.
template <class Key, class Float>
class MergeSorter {
 public:
  MergeSorter(LoweringContext& context, bool descending)
      : context_(context),
        descending_(descending),
        row_count_(context.inputs[0].shape.product() / context.inputs[0].shape[-1]),
        output_length_(context.outputs[0].shape[-1]),
        chunk_size_(select_chunk_size(context.get_target().workgroup_memory)) {}

  void emit_launches() {
    int64_t length = context_.inputs[0].shape[-1];
    std::optional<SortBuffers> source_buffers;
    // Top-k: while k is small, keep only the first `output_length_` of each sorted chunk.
    while (length > chunk_size_ && 4 * output_length_ <= chunk_size_) {
      const int64_t kept_count = ceil_div(length, chunk_size_) * output_length_;
      SortBuffers destination_buffers = allocate_buffers(kept_count);
      sort_chunks(source_buffers, std::exchange(length, kept_count), destination_buffers,
                  output_length_);
      source_buffers = std::move(destination_buffers);
    }
    if (length <= chunk_size_)
      return sort_chunks(source_buffers, length, std::nullopt, output_length_);
    if (should_use_radix_sort(length)) return emit_radix_sort(context_, descending_);

    source_buffers = allocate_buffers(length);
    sort_chunks(std::nullopt, length, source_buffers, chunk_size_);
    for (int64_t run_length = chunk_size_; source_buffers; run_length *= 2) {
      std::optional<SortBuffers> destination_buffers =
          2 * run_length < length ? std::optional(allocate_buffers(length)) : std::nullopt;
      merge_runs(*source_buffers, run_length, destination_buffers);
      source_buffers = std::move(destination_buffers);
    }
  }

 private:
  using HostKey = Key::HostType;
  static constexpr HostKey max_key = std::numeric_limits<HostKey>::max();

  // Half of a full workgroup's items fit the 16 KiB that every device has, with either key size.
  static int select_chunk_size(int shared_bytes) {
    constexpr int size = items_per_thread * default_workgroup_size;
    constexpr int item_bytes = sizeof(HostKey) + sizeof(int32_t);
    return (size + size / 32) * item_bytes <= shared_bytes ? size : size / 2;
  }

  SortBuffers allocate_buffers(int64_t length) {
    return {context_.allocate_scratch(get_storage_dtype(Key::kind), {row_count_, length}),
            context_.allocate_scratch(int32, {row_count_, length})};
  }

  bool should_use_radix_sort(int64_t length) {
    // Costs are in units of the time in which a merge pass moves one element.
    constexpr int64_t launch_cost = 4 * saturation_thread_count;
    const int64_t element_count = row_count_ * length;
    const int64_t bytes = get_byte_count(context_.inputs[0].get_dtype());
    const int64_t merge_pass_count =
        std::bit_width(static_cast<uint32_t>((length - 1) / chunk_size_));
    const bool is_merge_faster = (3 + merge_pass_count) * (element_count + launch_cost) <=
                                 bytes * (3 * element_count / 2 + 4 * launch_cost);
    struct Config {
      int uses_radix_sort;

      auto list_fields() const {
        return std::to_array<ConfigField>({{"uses_radix_sort", uses_radix_sort}});
      }
    };
    const std::vector<Config> configs{{.uses_radix_sort = is_merge_faster ? 0 : 1},
                                      {.uses_radix_sort = is_merge_faster ? 1 : 0}};
    const char* kernel_name = context_.outputs[1].stores.empty() ? "sort" : "argsort";
    return context_.select_config(kernel_name, {row_count_, length, bytes}, configs)
               .uses_radix_sort != 0;
  }

  // Inverts `make_order_key`. Both zeros share one key and all NaNs another, so those are reloaded.
  Value decode_key(Key sorted_key, U32 row, Value source_index) const {
    constexpr HostKey zero_key = max_key / 2 + 1;
    const InputExpr& x = context_.inputs[0];
    const Key key = descending_ ? ~sorted_key : sorted_key;
    if (const Type type = x.get_value_type(); !is_float(type))
      return cast_to_dtype(type == Type::I32 || type == Type::I64 ? key ^ zero_key : key,
                           x.get_dtype());
    Var<Value> value(bitcast<Float>(select(key > zero_key, key - zero_key, 0 - key)));
    when(key == zero_key || key == max_key, [&] {
      value = Reader(x, make_row_indexing(x.shape))({row, bitcast<U32>(source_index)})[0];
    });
    return *value;
  }

  // Without `destination_buffers`, this is the last launch and stores to the op's outputs.
  void store_items(const std::optional<SortBuffers>& destination_buffers, U32 row,
                   U32 element_index, const ThreadItems& sorted) const {
    const auto store = [&](const OutputExpr& output, const Values& block) {
      if (output.stores.empty()) return;
      Writer(output, make_row_indexing(output.shape, static_cast<int>(block.size())))(
          {row, element_index}, block);
    };
    when(row < add_size_argument(row_count_) &&
             element_index < add_size_argument(destination_buffers
                                                   ? destination_buffers->keys.output.shape[1]
                                                   : output_length_),
         [&] {
           Values values = sorted.keys;
           if (!destination_buffers && !context_.outputs[0].stores.empty()) {
             for (size_t i = 0; i < values.size(); ++i)
               values[i] = decode_key(Key(values[i]), row, sorted.indices[i]);
           }
           store(destination_buffers ? destination_buffers->keys.output : context_.outputs[0],
                 values);
           store(destination_buffers ? destination_buffers->indices.output : context_.outputs[1],
                 sorted.indices);
         });
  }

  // Sorts each segment of each row, and stores its first `kept_count` elements. Rows are padded to
  // whole segments with the maximum key, and short rows share a workgroup.
  void sort_chunks(const std::optional<SortBuffers>& source_buffers, int64_t length,
                   const std::optional<SortBuffers>& destination_buffers, int64_t kept_count) {
    const int segment_size = round_up_to_power_of_two(length, 2, chunk_size_);
    const int64_t segment_count = ceil_div(length, segment_size);
    context_.emit_launch(
        "sort", chunk_size_ / items_per_thread,
        ceil_div(row_count_ * segment_count, chunk_size_ / segment_size), [&] {
          // One padding word after every 32 avoids bank conflicts in the blocked arrangement.
          const Shared keys(Key::kind, chunk_size_ + chunk_size_ / 32);
          const Shared indices(Type::I32, chunk_size_ + chunk_size_ / 32);
          const auto make_lookup = [](const Shared& memory) {
            return [&memory](U32 slot) { return memory.load(slot + slot / 32)[0]; };
          };
          const auto store_shared = [&](U32 slot, Value key, Value source_index) {
            keys.store(slot + slot / 32, {key});
            indices.store(slot + slot / 32, {source_index});
          };
          // Global memory is accessed in a striped arrangement, which coalesces.
          const auto for_each_slot = [&](const std::function<void(U32, U32, U32)>& visit) {
            for (int i = 0; i < items_per_thread; ++i) {
              const U32 slot = thread_index() + i * workgroup_size();
              U32 row = workgroup_index() * (chunk_size_ / segment_size) + slot / segment_size;
              const U32 segment_index = segment_count == 1 ? 0 : pop_coordinate(row, segment_count);
              visit(slot, row, segment_index);
            }
          };

          const InputExpr& input = source_buffers ? source_buffers->keys.input : context_.inputs[0];
          const Reader read_keys(input, make_row_indexing(input.shape));
          const U32 last_row = add_size_argument(row_count_ - 1);
          const U32 last_index = add_size_argument(length - 1);
          for_each_slot([&](U32 slot, U32 row, U32 segment_index) {
            const U32 element_index = segment_index * segment_size + slot % segment_size;
            const Index index{min(row, last_row), min(element_index, last_index)};
            const Key key(make_order_key(read_keys(index)[0]));
            store_shared(slot,
                         select(element_index <= last_index,
                                descending_ && !source_buffers ? ~key : key, max_key),
                         source_buffers ? Reader(source_buffers->indices.input,
                                                 make_row_indexing(input.shape))(index)[0]
                                        : bitcast<I32>(element_index));
          });
          barrier();

          const U32 first_index = thread_index() * items_per_thread;
          const auto store_thread_items = [&](const ThreadItems& items) {
            barrier();
            for (int i = 0; i < items_per_thread; ++i)
              store_shared(first_index + i, items.keys[i], items.indices[i]);
            barrier();
          };
          ThreadItems thread_items;
          for (int i = 0; i < items_per_thread; ++i) {
            thread_items.keys.push_back(make_lookup(keys)(first_index + i));
            thread_items.indices.push_back(make_lookup(indices)(first_index + i));
          }
          sort_in_registers<Key>(thread_items, segment_size);
          store_thread_items(thread_items);
          for (const U32 level : range(std::countr_zero<uint32_t>(items_per_thread),
                                       std::countr_zero<uint32_t>(segment_size))) {
            store_thread_items(merge_path<Key>(first_index, U32(1) << level, chunk_size_,
                                               make_lookup(keys), make_lookup(indices)));
          }

          const U32 count = add_size_argument(kept_count);
          for_each_slot([&](U32 slot, U32 row, U32 segment_index) {
            when(slot % segment_size < count, [&] {
              store_items(destination_buffers, row, segment_index * count + slot % segment_size,
                          {{make_lookup(keys)(slot)}, {make_lookup(indices)(slot)}});
            });
          });
        });
  }

  void merge_runs(const SortBuffers& source_buffers, int64_t run_length,
                  const std::optional<SortBuffers>& destination_buffers) {
    const int64_t length = source_buffers.keys.input.shape[1];
    const int64_t threads_per_row =
        ceil_div(destination_buffers ? length : output_length_, items_per_thread);
    context_.emit_parallel_for("sort_merge", row_count_ * threads_per_row, [&](U32 row) {
      const U32 first_index = pop_coordinate(row, threads_per_row) * items_per_thread;
      const auto make_lookup = [&](const InputExpr& input) {
        return [&row, read = Reader(input, make_row_indexing(input.shape))](U32 element_index) {
          return read({row, element_index})[0];
        };
      };
      const ThreadItems items = merge_path<Key>(
          first_index, add_size_argument(run_length), add_size_argument(length),
          make_lookup(source_buffers.keys.input), make_lookup(source_buffers.indices.input));
      for (int i = 0; i < items_per_thread; i += vector_width) {
        const auto slice_vector = [&](const Values& values) {
          return Values(values.begin() + i, values.begin() + i + vector_width);
        };
        store_items(destination_buffers, row, first_index + i,
                    {slice_vector(items.keys), slice_vector(items.indices)});
      }
    });
  }

  LoweringContext& context_;
  bool descending_;
  int64_t row_count_, output_length_;
  int chunk_size_;
};

void lower_sort(LoweringContext& context, const bool& descending) {
  if (is_64_bit(context.inputs[0].get_value_type())) {
    MergeSorter<U64, F64>(context, descending).emit_launches();
  } else {
    MergeSorter<U32, F32>(context, descending).emit_launches();
  }
}

}  // namespace

PrimitivePtr make_sort(bool descending) {
  return make_primitive(
      {.extra_buffer_count = 3, .axis_labels = "..._", .name = "sort", .copies_input = true},
      lower_sort, descending);
}

}  // namespace treadle::kernels
