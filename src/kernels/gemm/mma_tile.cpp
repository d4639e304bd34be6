#include "kernels/gemm/mma_tile.h"

namespace treadle::kernels {
namespace {

using namespace lang;

constexpr int mma_k = 16;  // K extent of one MMA instruction

bool has_wgmma() { return target().matrix_instructions == lang::MatrixInstructions::Wgmma; }

// Returns the (A, B) pairs of split terms whose products are significant, smallest product first:
// tensor cores truncate when they accumulate, with an error proportional to the accumulator's
// value.
std::vector<std::pair<int, int>> list_split_pairs(MmaPrecision precision, bool swaps_operands) {
  std::vector<std::pair<int, int>> split_pairs;
  for (int index_sum = precision.split_count - 1; index_sum >= 0; --index_sum) {
    for (int i = 0; i <= index_sum; ++i)
      split_pairs.emplace_back(swaps_operands ? index_sum - i : i,
                               swaps_operands ? i : index_sum - i);
  }
  return split_pairs;
}

SmemDescriptor make_descriptor(const SmemOperand& smem_operand, int split_index, U32 mn, U32 k) {
  const auto [smem_row, vector_column] = smem_operand.get_row_and_vector(mn, k);
  return smem_operand.smem_tile.make_descriptor(split_index, smem_row, vector_column);
}

// Loads fragments for the 16 rows or columns that start at `mn`. The four 8 × 8 matrices of a
// fragment are ordered with M or N varying fastest.
MmaTile::Fragments load_fragments(const SmemOperand& smem_operand, MmaPrecision precision, U32 mn,
                                  int k_extent) {
  const U32 matrix_index = thread_index() / 8 % 4;
  MmaTile::Fragments fragments;
  for (int split_index = 0; split_index < precision.split_count; ++split_index) {
    for (int k = 0; k < k_extent; k += mma_k) {
      const auto [smem_row, vector_column] =
          smem_operand.get_row_and_vector(mn + matrix_index % 2 * 8, k + matrix_index / 2 * 8);
      fragments.push_back(
          load_matrix(smem_operand.smem_tile.get_address(smem_operand.smem_tile.get_vector_index(
                          split_index, smem_row + thread_index() % 8, vector_column)),
                      smem_operand.major == Major::MN));
    }
  }
  return fragments;
}

}  // namespace

MmaTile::Fragments MmaTile::make_a_fragments(const SmemOperand& smem_operand,
                                             MmaPrecision precision, int k_extent) {
  return load_fragments(smem_operand, precision, thread_index() / 32 * 16, k_extent);
}

// The accumulator layout matches the A fragment layout, so no shuffle is needed.
MmaTile::Fragments MmaTile::make_a_fragments(const std::vector<F32>& elements,
                                             MmaPrecision precision) {
  const size_t row_length = elements.size() / 2;
  Fragments fragments;
  for (int split_index = 0; split_index < precision.split_count; ++split_index) {
    const auto pack_word = [&](size_t i) {
      return pack_split_term(elements[i], elements[i + 1], precision, split_index);
    };
    for (size_t i = 0; i < row_length; i += 4)
      fragments.push_back({pack_word(i), pack_word(row_length + i), pack_word(i + 2),
                           pack_word(row_length + i + 2)});
  }
  return fragments;
}

MmaTile::MmaTile(int column_count, MmaPrecision precision, bool swaps_operands)
    : Tile({workgroup_size() / warpgroup_size * warpgroup_rows, column_count, 2, column_count / 4,
            1}),
      precision_(precision),
      swaps_operands_(swaps_operands),
      accumulator_(column_count) {}

U32 MmaTile::get_row_index(int i) const {
  return thread_index() / 32 * 16 + thread_index() / 4 % 8 + 8 * i;
}
U32 MmaTile::get_column_index(int j) const { return thread_index() % 4 * 2 + (j / 2 * 8 + j % 2); }

// Adjacent threads exchange pairs of values, so that each holds four consecutive columns of a row.
std::vector<Tile::Subtile> MmaTile::get_subtiles() {
  std::vector<Subtile> subtiles;
  const Bool is_even = thread_index() % 2 == 0;
  const U32 first_column = thread_index() % 2 * 8 + thread_index() / 2 % 2 * vector_width;
  for (int j = 0; j < get_columns_per_thread(); j += vector_width) {
    for (int i = 0; i < get_rows_per_thread(); ++i) {
      Values subtile_values(vector_width, F32(0));
      for (int n = 0; n < 2; ++n) {
        const Value low_value = get_value(i, j + n);
        const Value high_value = get_value(i, j + 2 + n);
        const Value swapped = shuffle_xor(select(is_even, high_value, low_value), 1);
        subtile_values[n] = select(is_even, low_value, swapped);
        subtile_values[2 + n] = select(is_even, swapped, high_value);
      }
      subtiles.push_back({get_row_index(i), first_column + 4 * j, subtile_values});
    }
  }
  return subtiles;
}

void MmaTile::assign_matmul(const OperandA& a_operand, const SmemOperand& b_operand, int k_extent,
                            PendingCopies& pending_copies) {
  emit_mma(accumulator_, false, a_operand, b_operand, k_extent, pending_copies, 0);
}

void MmaTile::accumulate_matmul(const OperandA& a_operand, const SmemOperand& b_operand,
                                int k_extent, PendingCopies& pending_copies,
                                bool keeps_mma_in_flight) {
  if (precision_.split_count == 1)
    return emit_mma(accumulator_, true, a_operand, b_operand, k_extent, pending_copies,
                    keeps_mma_in_flight ? 1 : 0);
  // Truncation in the tensor core accumulator is a bias that grows with k, so each iteration
  // accumulates from zero and is added to the total in float32.
  Accumulator partial(get_column_count());
  emit_mma(partial, false, a_operand, b_operand, k_extent, pending_copies, 0);
  Vars& total = accumulator_.get_elements();
  for (size_t i = 0; i < total.size(); ++i)
    total[i] = F32(*total[i]) + F32(*partial.get_elements()[i]);
}

void MmaTile::wait_for_mma() const {
  if (has_wgmma()) accumulator_.wait_wgmma(0);
}

// If `accumulate` is false, `accumulator` must be newly constructed (all zeros).
void MmaTile::emit_mma(const Accumulator& accumulator, bool accumulate, const OperandA& a_operand,
                       const SmemOperand& b_operand, int k_extent, PendingCopies& pending_copies,
                       int max_pending_groups) const {
  const SmemOperand* a_in_smem = std::get_if<SmemOperand>(&a_operand);
  const int k_step_count = k_extent / mma_k;
  MmaConfig config{precision_.dtype == bfloat16,
                   a_in_smem != nullptr && a_in_smem->major == Major::MN,
                   b_operand.major == Major::MN};
  if (!has_wgmma()) {
    pending_copies.issue_all();
    const Fragments a = a_in_smem != nullptr ? make_a_fragments(*a_in_smem, precision_, k_extent)
                                             : std::get<Fragments>(a_operand);
    for (int n = 0; n < get_column_count(); n += 16) {
      const Fragments b = load_fragments(b_operand, precision_, n, k_extent);
      for (const auto& [i, j] : list_split_pairs(precision_, swaps_operands_)) {
        for (int step = 0; step < 2 * k_step_count; ++step) {
          const Fragment& words = b[j * k_step_count + step / 2];
          config.column_tile_index = static_cast<std::uint8_t>(n / 8 + step % 2);
          accumulator.emit_mma_sync(a[i * k_step_count + step / 2], words.at(step % 2),
                                    words.at(2 + step % 2), config);
        }
      }
    }
    return;
  }

  accumulator.fence_wgmma();
  int issued_count = 0;
  for (const auto& [i, j] : list_split_pairs(precision_, swaps_operands_)) {
    for (int step = 0; step < k_step_count; ++step) {
      const SmemDescriptor b = make_descriptor(b_operand, j, 0, step * mma_k);
      if (a_in_smem != nullptr) {
        accumulator.issue_wgmma(
            make_descriptor(*a_in_smem, i, thread_index() / warpgroup_size * warpgroup_rows,
                            step * mma_k),
            b, config, accumulate);
      } else {
        accumulator.issue_wgmma(std::get<Fragments>(a_operand)[i * k_step_count + step], b, config,
                                accumulate);
      }
      accumulate = true;
      if (a_in_smem != nullptr)
        pending_copies.issue_interleaved(
            ++issued_count / static_cast<double>(k_step_count * precision_.get_mma_count()));
    }
  }
  Accumulator::commit_wgmma();
  pending_copies.issue_all();
  accumulator.wait_wgmma(max_pending_groups);
}

}  // namespace treadle::kernels
