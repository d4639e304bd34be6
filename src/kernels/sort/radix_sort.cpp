// Each pass sorts every row by one digit, least significant first. Rows are split into tiles: one
// launch computes each tile's digit histogram, a scan sums the histograms, and another launch
// scatters the elements. No workgroup waits for another, since WebGPU does not guarantee forward
// progress between workgroups.
#include "kernels/sort/radix_sort.h"

#include "kernels/core/workgroup.h"
#include "kernels/reduce/scan.h"
#include "treadle/lang/math.h"
#include "treadle/lang/memory.h"

namespace treadle::kernels {
namespace {

using namespace lang;

using Words = std::vector<U32>;

// A workgroup has a thread for each digit.
constexpr int radix = 256;
static_assert(radix == default_workgroup_size);
// Must be odd, be large enough for the rank counters, and fit (with the prefix sum's storage) in
// the 16 KiB of shared memory that every device has.
constexpr int items_per_thread = 13;

// Word `word_index` of an unsigned key of one or two words, whose `itemsize(dtype)` most
// significant bytes have the same order as `x`.
U32 make_radix_key(Value x, DType dtype, int word_index) {
  if (is_64_bit(x.get_type())) return convert<U32>(order_key_64(x) >> (32 * word_index));
  if (dtype == float16)
    return select(isnan(F32(x)), UINT32_MAX, order_key(bitcast<F32>(pack_f16x2(0, F32(x)))));
  if (is_floating(dtype)) return order_key(x);
  const U32 unused_bit_count = 32 - 8 * itemsize(dtype);
  return x.get_type() == Type::I32 ? order_key(I32(x) << unused_bit_count)
                                   : order_key(x) << unused_bit_count;
}

// A tile in shared memory, one word per element. Threads access it in a striped arrangement, which
// coalesces in global memory, or in a blocked one, which ranking needs. An odd `items_per_thread`
// avoids bank conflicts in the blocked arrangement.
class SharedTile {
 public:
  using SlotFunction = std::function<U32(int)>;

  static U32 get_striped_slot(int i) { return thread_index() + i * radix; }

  // Each thread stores `items` in the striped arrangement, and loads the words at `slots`.
  Words exchange(const Words& items, const SlotFunction& slots) const {
    store_items(items, get_striped_slot);
    return load_items(slots);
  }

  // The same for `items` that are to be stored as `dtype`. 64-bit ones take two exchanges.
  Values exchange_values(const Values& items, DType dtype, const SlotFunction& slots) const {
    const auto exchange_word = [&](const std::function<U32(Value)>& get_word) {
      Words words;
      for (const Value item : items) words.push_back(get_word(item));
      return exchange(words, slots);
    };
    Values results;
    if (itemsize(dtype) < 8) {
      const bool is_f32 = is_floating(dtype);
      for (const U32 word :
           exchange_word([&](Value x) { return is_f32 ? bitcast<U32>(x) : convert<U32>(x); }))
        results.push_back(is_f32 ? bitcast<F32>(word) : cast_to_dtype(word, dtype));
      return results;
    }
    const Words low = exchange_word([](Value x) { return convert<U32>(bitcast<U64>(x)); });
    const Words high = exchange_word([](Value x) { return convert<U32>(bitcast<U64>(x) >> 32); });
    for (size_t i = 0; i < items.size(); ++i) {
      const U64 bits = convert<U64>(high[i]) << 32 | convert<U64>(low[i]);
      results.push_back(dtype == float64 ? bitcast<F64>(bits) : cast_to_dtype(bits, dtype));
    }
    return results;
  }

  // Stable sort of the striped `items` by their top byte, in two passes of 4 bits.
  Words sort_by_digit(const Words& items) const {
    store_items(items, get_striped_slot);
    for (const U32 shift : range(24, 32, 4)) {
      const Words words = load_items([&](int i) { return thread_index() * items_per_thread + i; });
      const Words ranks = compute_ranks(words, shift);
      store_items(words, [&](int i) { return ranks[i]; });
    }
    return load_items(get_striped_slot);
  }

 private:
  U32 load(U32 slot) const { return U32(words_.load(slot)[0]); }

  void store_items(const Words& words, const SlotFunction& slots) const {
    for (int i = 0; i < std::ssize(words); ++i) words_.store(slots(i), {words[i]});
    barrier();
  }

  Words load_items(const SlotFunction& slots) const {
    Words words;
    for (int i = 0; i < items_per_thread; ++i) words.push_back(load(slots(i)));
    barrier();
    return words;
  }

  // The rank of each of the blocked `words`, ordered by the 4 bits at `shift`. Each thread has a
  // column of 16-bit counters, two per word: row r counts the values r and r + 8. A prefix sum over
  // the concatenated rows turns counts into ranks, and leaves the totals in a ninth row.
  Words compute_ranks(const Words& words, U32 shift) const {
    constexpr int row_count = 9;
    const auto get_counter_slot = [&](U32 word) {
      return (word >> shift & 7) * radix + thread_index();
    };
    const auto get_half_shift = [&](U32 word) { return word >> (shift - 1) & 16; };

    for (int row = 0; row < row_count; ++row) words_.store(get_striped_slot(row), {U32(0)});
    Words ranks;
    for (const U32 word : words) {
      ranks.push_back(load(get_counter_slot(word)));
      words_.store(get_counter_slot(word), {ranks.back() + (U32(1) << get_half_shift(word))});
    }
    barrier();

    const U32 first = thread_index() * row_count;
    Words sums{0};
    for (int i = 0; i < row_count; ++i) sums.push_back(sums.back() + load(first + i));
    const U32 prefix_sum(exclusive_sum(sums.back(), radix));
    for (int i = 0; i < row_count; ++i) words_.store(first + i, {prefix_sum + sums[i]});
    barrier();

    const U32 lower_half_total = load((row_count - 1) * radix) << 16;
    for (int i = 0; i < items_per_thread; ++i)
      ranks[i] = (lower_half_total + load(get_counter_slot(words[i])) + ranks[i]) >>
                     get_half_shift(words[i]) &
                 0xffff;
    barrier();
    return ranks;
  }

  Shared words_{Type::U32, items_per_thread * radix};
};

// The input of a pass. `indices` is empty in the first pass, and if the op stores no indices.
struct SortBuffers {
  InputExpr values;
  std::optional<InputExpr> indices;
};

class RadixPass {
 public:
  RadixPass(LoweringContext& context, bool descending, int byte, SortBuffers buffers)
      : context_(context),
        descending_(descending),
        byte_(byte),
        input_(std::move(buffers)),
        length_(input_.values.shape[-1]),
        row_count_(input_.values.shape.product() / length_),
        tile_count_(ceil_div(length_, int64_t{items_per_thread} * radix)) {}

  void emit_launches(const OutputExpr& values, const OutputExpr& indices) const {
    const LoweringContext::Scratch counts =
        context_.allocate_scratch(uint32, {row_count_, radix, tile_count_});
    const LoweringContext::Scratch sums = context_.allocate_scratch(uint32, counts.input.shape);
    context_.emit_launch("sort_count", radix, row_count_ * tile_count_,
                         [&] { emit_histogram(counts.output); });
    emit_scan(context_, counts.input, sums.output, 2);
    context_.emit_launch("sort_move", radix, row_count_ * tile_count_,
                         [&] { emit_scatter(sums.input, values, indices); });
  }

 private:
  U32 get_row() const { return workgroup_index() / add_size_argument(tile_count_); }
  U32 get_tile() const { return workgroup_index() - get_row() * add_size_argument(tile_count_); }
  U32 get_element_index(U32 slot) const { return get_tile() * (items_per_thread * radix) + slot; }

  Value load_element(const InputExpr& input, int i) const {
    return Reader(input, make_row_indexing(input.shape))(
        {get_row(), min(get_element_index(SharedTile::get_striped_slot(i)),
                        add_size_argument(length_ - 1))})[0];
  }

  // The last tile is padded with the largest digit, so its padding sorts past the end of the row.
  U32 extract_digit(int i) const {
    const U32 key =
        make_radix_key(load_element(input_.values, i), context_.inputs[0].get_dtype(), byte_ / 4);
    return select(
        get_element_index(SharedTile::get_striped_slot(i)) < add_size_argument(length_),
        (descending_ ? ~key : key) >> add_size_argument(int64_t{8} * (byte_ % 4)) & (radix - 1),
        radix - 1);
  }

  void emit_histogram(const OutputExpr& output) const {
    const Shared counts(Type::U32, radix);
    counts.store(thread_index(), {U32(0)});
    Words digits;
    for (int i = 0; i < items_per_thread; ++i) digits.push_back(extract_digit(i));
    barrier();
    for (const U32 digit : digits) counts.atomic_add(digit, U32(1));
    barrier();
    Writer(output, make_axis_indexing(3))({get_row(), thread_index(), get_tile()},
                                          counts.load(thread_index()));
  }

  // For this thread's digit, the offset from an index in the sorted tile to that in the sorted row.
  U32 compute_digit_offset(const InputExpr& sums) const {
    const auto load_prefix_sum = [&, read = Reader(sums, make_axis_indexing(3))](U32 last) {
      return U32(read({get_row(), thread_index(), last})[0]);
    };
    const U32 preceding_count = select(get_tile() > 0, load_prefix_sum(max(get_tile(), 1) - 1), 0);
    const U32 other_tiles_count = load_prefix_sum(add_size_argument(tile_count_ - 1)) -
                                  (load_prefix_sum(get_tile()) - preceding_count);
    return U32(exclusive_sum(other_tiles_count, radix)) + preceding_count;
  }

  // Sorts the tile in shared memory first, so that the global stores coalesce.
  void emit_scatter(const InputExpr& sums, const OutputExpr& values,
                    const OutputExpr& indices) const {
    // Without this bound, register usage lowers occupancy too far to hide the barrier latency.
    Builder::get_current().set_min_workgroups_per_multiprocessor(3);
    const SharedTile shared;
    Words tags;  // the digit in the top byte, and the source slot in the low 16 bits
    for (int i = 0; i < items_per_thread; ++i)
      tags.push_back(extract_digit(i) << 24 | SharedTile::get_striped_slot(i));
    const U32 digit_offset = compute_digit_offset(sums);
    tags = shared.sort_by_digit(tags);
    const Words offsets = shared.exchange({digit_offset}, [&](int i) { return tags[i] >> 24; });

    const auto scatter_items = [&](const OutputExpr& output,
                                   const std::function<Value(int)>& element) {
      if (output.stores.empty()) return;
      Values items;
      for (int i = 0; i < items_per_thread; ++i) items.push_back(element(i));
      items = shared.exchange_values(items, output.result_dtype,
                                     [&](int i) { return tags[i] & 0xffff; });
      const Writer write(output, make_row_indexing(output.shape));
      for (int i = 0; i < items_per_thread; ++i) {
        const U32 destination = SharedTile::get_striped_slot(i) + offsets[i];
        when(destination < add_size_argument(output.shape[-1]),
             [&] { write({get_row(), destination}, {items[i]}); });
      }
    };
    scatter_items(values, [&](int i) { return load_element(input_.values, i); });
    scatter_items(indices, [&](int i) {
      return input_.indices ? load_element(*input_.indices, i)
                            : get_element_index(SharedTile::get_striped_slot(i));
    });
  }

  LoweringContext& context_;
  bool descending_;
  int byte_;
  SortBuffers input_;
  int64_t length_, row_count_, tile_count_;
};

}  // namespace

void emit_radix_sort(LoweringContext& context, bool descending) {
  const InputExpr& x = context.inputs[0];
  const bool has_indices = !context.outputs[1].stores.empty();
  SortBuffers buffers{x, std::nullopt};
  const auto pass_count = static_cast<int>(itemsize(x.get_dtype()));
  const int last_byte = std::max(pass_count, 4) - 1;
  for (int byte = last_byte + 1 - pass_count; byte < last_byte; ++byte) {
    // Use whole words, since WebGPU needs atomics for narrower stores.
    const LoweringContext::Scratch values =
        context.allocate_scratch(get_storage_dtype(x.get_value_type()), x.shape);
    const LoweringContext::Scratch indices =
        has_indices ? context.allocate_scratch(int32, x.shape) : LoweringContext::Scratch{};
    RadixPass(context, descending, byte, buffers).emit_launches(values.output, indices.output);
    buffers.values = values.input;
    if (has_indices) buffers.indices = indices.input;
  }
  RadixPass(context, descending, last_byte, buffers)
      .emit_launches(context.outputs[0], context.outputs[1]);
}

}  // namespace treadle::kernels
