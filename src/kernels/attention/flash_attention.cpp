// Each workgroup keeps a block of rows resident (queries, or keys in the dK/dV pass) and iterates
// over blocks of the other sequence. Each iteration computes a tile of scores S, converts it to
// probabilities P in registers (online softmax), and uses P as operand A of a second matmul.
#include "kernels/attention/flash_attention.h"

#include <algorithm>
#include <numbers>

#include "kernels/attention/config.h"
#include "kernels/core/lowering_context.h"
#include "kernels/core/workgroup.h"
#include "treadle/lang/math.h"

namespace treadle::kernels {
namespace {

using namespace lang;

// Indices into AttentionOperands::streamed: K and V, or Q and dO in the dK/dV pass.
constexpr size_t key_operand = 0, value_operand = 1, query_operand = 0, grad_output_operand = 1;

// The state of one workgroup, in any of the three passes.
class AttentionBlock {
 public:
  static void emit_kernel(LoweringContext& context, const char* name, AttentionPass pass,
                          const GemmDTypes& dtypes, AttentionMasking masking,
                          const std::function<void(AttentionBlock&)>& body) {
    const std::optional<AttentionPlan> plan =
        select_attention_plan(context, name, pass, dtypes, masking.is_causal);
    if (!plan) return;
    const Shape& resident_shape = plan->operands.resident[0]->shape;
    const int64_t head_dim_tile_count = ceil_div(plan->head_dim, plan->config.block_head_dim);
    const int64_t row_block_count = ceil_div(resident_shape[-2], plan->config.block_m);
    context.emit_launch(
        name, plan->config.thread_layout.get_thread_count(),
        resident_shape.slice(0, resident_shape.size() - 2).product() * row_block_count *
            head_dim_tile_count,
        [&] {
          Builder::get_current().set_min_workgroups_per_multiprocessor(plan->config.occupancy);
          AttentionBlock block(context, masking, plan->config, plan->operands, head_dim_tile_count,
                               row_block_count);
          body(block);
        },
        plan->flops, plan->speedup);
  }

  AttentionMainloop& get_mainloop() const { return *mainloop_; }
  F32 load_scale() const {
    return F32(Reader(inputs_[3], make_matrix_indexing(1))({block_coord_.batch, 0, 0})[0]);
  }

  // Calls `body` with the offset of each column block that is not entirely causally masked.
  void for_each_column_block(const std::function<void(U32)>& body) const {
    const U32 column_count = add_size_argument(column_count_);
    const U32 row_offset = block_coord_.row_offset;
    const bool is_causal = masking_.is_causal;
    mainloop_->for_each_block(
        is_causal && is_transposed_ ? row_offset / config_.block_n * config_.block_n : 0,
        is_causal && !is_transposed_ ? min(column_count, row_offset + config_.block_m)
                                     : column_count,
        body);
  }

  // Without an additive mask, the softmax scale is folded into the multiplication by log2(e).
  // Probabilities near zero need no relative accuracy, so the native exp2 is sufficient.
  F32 compute_probability(F32 score_minus_max, F32 log2_row_sum = 0) const {
    const F32 score_scale = masking_.has_mask ? 1 : load_scale();
    return native::exp2(native::fma(opaque(score_minus_max),
                                    score_scale * std::numbers::log2e_v<float>, -log2_row_sum));
  }

  // Returns this thread's scores in row-major order, scaled only if there is an additive mask.
  // Out-of-range and causally masked scores are -infinity.
  std::vector<F32> compute_scores(U32 column_offset) const {
    const TilePtr tile = mainloop_->compute_dot_products(0);
    const int subtile_size = tile->get_subtile_size();
    const U32 column_count = add_size_argument(column_count_);
    const F32 softmax_scale = load_scale();
    const std::optional<Reader> mask =
        masking_.has_mask ? std::optional(Reader(inputs_[4], make_matrix_indexing(subtile_size)))
                          : std::nullopt;
    std::vector<F32> masked_scores;
    for_each_element(*tile, [&](int i, int j) {
      F32 score(tile->get_value(i, j));
      if (mask) {
        const U32 row = get_subtile_row(*tile, i);
        const U32 column = get_subtile_column(*tile, column_offset, j);
        score = score * softmax_scale +
                F32(is_transposed_
                        ? (*mask)({block_coord_.batch, column,
                                   row})[j % subtile_size * subtile_size + i % subtile_size]
                        : (*mask)({block_coord_.batch, row,
                                   column})[i % subtile_size * subtile_size + j % subtile_size]);
      }
      const U32 row = block_coord_.row_offset + tile->get_row_index(i);
      const U32 column = column_offset + tile->get_column_index(j);
      Bool attends = column_count_ % config_.block_n == 0 ? true : column < column_count;
      if (masking_.is_causal) attends = attends && (is_transposed_ ? row <= column : column <= row);
      masked_scores.push_back(select(attends, score, -infinity));
    });
    return masked_scores;
  }

  // Returns P and dS for the column block at `column_offset`.
  std::pair<std::vector<F32>, std::vector<F32>> compute_score_gradients(U32 column_offset) const {
    std::vector<F32> probabilities = compute_scores(column_offset);
    const TilePtr tile = mainloop_->compute_dot_products(1);
    const int subtile_size = tile->get_subtile_size();
    const Reader statistics(inputs_.back(),
                            {{batch_axes_}, {{rank_ - 2}}, {{rank_ - 1}, subtile_size}});
    const U32 column_count = add_size_argument(column_count_);
    const F32 softmax_scale = load_scale();
    std::vector<F32> score_gradients;
    for_each_element(*tile, [&](int i, int j) {
      const U32 query =
          is_transposed_ ? get_subtile_column(*tile, column_offset, j) : get_subtile_row(*tile, i);
      const auto load_statistic = [&](int statistic_index) {
        return F32(statistics(
            {block_coord_.batch, statistic_index, query})[(is_transposed_ ? j : i) % subtile_size]);
      };
      // The statistics are arbitrary for out-of-range columns.
      const Bool is_in_bounds = column_count_ % config_.block_n == 0
                                    ? true
                                    : column_offset + tile->get_column_index(j) < column_count;
      F32& probability = probabilities[score_gradients.size()];
      probability = select(
          is_in_bounds, compute_probability(probability - load_statistic(0), load_statistic(1)), 0);
      score_gradients.push_back(select(
          is_in_bounds,
          probability * (F32(tile->get_value(i, j)) - load_statistic(2)) * softmax_scale, 0));
    });
    return {probabilities, score_gradients};
  }

  void store_output(Tile& accumulator, const OutputExpr& output) const {
    when(block_coord_.head_dim_offset < add_size_argument(output.shape[-1]), [&] {
      accumulator.store({output,
                         {batch_axes_, {rank_ - 2}, {rank_ - 1}},
                         block_coord_.batch,
                         block_coord_.row_offset,
                         block_coord_.head_dim_offset});
    });
  }

  void store_row_statistic(const Tile& tile, const Values& row_values,
                           const OutputExpr& output) const {
    if (output.stores.empty()) return;
    const Writer writer(output, make_matrix_indexing(1));
    for (int i = 0; i < tile.get_rows_per_thread(); ++i) {
      const U32 row = block_coord_.row_offset + tile.get_row_index(i);
      when(block_coord_.head_dim_offset == 0 && tile.get_column_index(0) == 0 &&
               row < add_size_argument(row_count_),
           [&] { writer({block_coord_.batch, row, 0}, {row_values[i]}); });
    }
  }

 private:
  AttentionBlock(const LoweringContext& context, AttentionMasking masking,
                 const AttentionConfig& config, const AttentionOperands& operands,
                 int64_t head_dim_tile_count, int64_t row_block_count)
      : inputs_(context.inputs),
        is_transposed_(operands.is_transposed),
        masking_(masking),
        config_(config),
        rank_(inputs_[0].shape.size()),
        batch_axes_(make_axis_range(0, rank_ - 2)),
        row_count_(operands.resident[0]->shape[-2]),
        column_count_(operands.streamed[0]->shape[-2]),
        last_row_(add_size_argument(row_count_ - 1)),
        last_column_(add_size_argument(column_count_ - 1)),
        block_coord_{workgroup_index(), 0, 0} {
    if (head_dim_tile_count > 1)
      block_coord_.head_dim_offset =
          pop_coordinate(block_coord_.batch, head_dim_tile_count) * config.block_head_dim;
    const U32 block_index = pop_coordinate(block_coord_.batch, row_block_count);
    // Under a causal mask the last query blocks have the most work, so they are scheduled first.
    block_coord_.row_offset =
        (is_transposed_ ? block_index : add_size_argument(row_block_count - 1) - block_index) *
        config.block_m;
    mainloop_ = make_attention_mainloop(config, operands, block_coord_);
  }

  Indexing make_matrix_indexing(int width) const {
    return {{batch_axes_}, {{rank_ - 2}, width}, {{rank_ - 1}, width}};
  }

  // Returns the first row of the subtile that contains row `i`, clamped to the sequence length.
  U32 get_subtile_row(const Tile& tile, int i) const {
    const int subtile_size = tile.get_subtile_size();
    return min(block_coord_.row_offset + tile.get_row_index(i / subtile_size * subtile_size),
               last_row_ / subtile_size * subtile_size);
  }
  U32 get_subtile_column(const Tile& tile, U32 column_offset, int j) const {
    const int subtile_size = tile.get_subtile_size();
    const U32 column = column_offset + tile.get_column_index(j / subtile_size * subtile_size);
    return column_count_ % config_.block_n == 0
               ? column
               : min(column, last_column_ / subtile_size * subtile_size);
  }

  static void for_each_element(const Tile& tile, const std::function<void(int, int)>& visit) {
    for (int i = 0; i < tile.get_rows_per_thread(); ++i) {
      for (int j = 0; j < tile.get_columns_per_thread(); ++j) visit(i, j);
    }
  }

  std::span<const InputExpr> inputs_;
  bool is_transposed_;  // rows are keys and columns are queries
  AttentionMasking masking_;
  AttentionConfig config_;
  int rank_;
  Dims batch_axes_;
  int64_t row_count_, column_count_;
  U32 last_row_, last_column_;
  BlockCoord block_coord_;
  std::unique_ptr<AttentionMainloop> mainloop_;
};

void lower_forward(LoweringContext& context, const GemmDTypes& dtypes,
                   const AttentionMasking& masking) {
  AttentionBlock::emit_kernel(
      context, "attention", AttentionPass::Forward, dtypes, masking,
      [&](const AttentionBlock& block) {
        const TilePtr accumulator = block.get_mainloop().make_accumulator();
        const int rows_per_thread = accumulator->get_rows_per_thread();
        const uint32_t thread_mask = accumulator->get_row_thread_mask();
        const auto emit_max = [](Value a, Value b) { return emit(Op::Max, Type::F32, a, b); };
        // Finite, so that a row that is fully masked so far has probabilities of 0 instead of NaN.
        Vars row_max(Values(rows_per_thread, F32(std::numeric_limits<float>::lowest())));
        Vars row_sum(Values(rows_per_thread, F32(0)));  // partial sums over this thread's columns

        block.for_each_column_block([&](U32 column_offset) {
          std::vector<F32> scores = block.compute_scores(column_offset);
          const auto get_row_scores = [&, columns_per_thread =
                                              std::ssize(scores) / rows_per_thread](int i) {
            return std::span(scores).subspan(i * columns_per_thread, columns_per_thread);
          };
          Values new_row_max;
          for (int i = 0; i < rows_per_thread; ++i)
            new_row_max.push_back(emit_max(
                *row_max[i],
                reduce_tree<Value>(Values(get_row_scores(i).begin(), get_row_scores(i).end()),
                                   emit_max)));
          new_row_max = all_reduce(new_row_max, make_componentwise_combine(emit_max), thread_mask);

          for (int i = 0; i < rows_per_thread; ++i) {
            const F32 rescale = block.compute_probability(F32(*row_max[i]) - F32(new_row_max[i]));
            row_max[i] = new_row_max[i];
            for (F32& score : get_row_scores(i))
              score = block.compute_probability(score - F32(new_row_max[i]));
            row_sum[i] = multiply_add(
                *row_sum[i], rescale,
                reduce_tree<Value>(Values(get_row_scores(i).begin(), get_row_scores(i).end()),
                                   add_values));
            for (int j = 0; j < accumulator->get_columns_per_thread(); ++j)
              accumulator->at(i, j) = F32(accumulator->get_value(i, j)) * rescale;
          }
          block.get_mainloop().accumulate_weighted(*accumulator, scores, value_operand);
        });

        Values log2_row_sums;
        const Values reduced_row_sum =
            all_reduce(*row_sum, make_componentwise_combine(add_values), thread_mask);
        for (int i = 0; i < rows_per_thread; ++i) {
          const F32 denominator =
              select_bits(magnitude_bits(F32(reduced_row_sum[i])) == 0, 1, F32(reduced_row_sum[i]));
          const F32 inverse = divide(1, denominator);
          for (int j = 0; j < accumulator->get_columns_per_thread(); ++j)
            accumulator->at(i, j) = F32(accumulator->get_value(i, j)) * inverse;
          log2_row_sums.push_back(log2(denominator));
        }
        block.store_output(*accumulator, context.outputs[0]);
        block.store_row_statistic(*accumulator, *row_max, context.outputs[1]);
        block.store_row_statistic(*accumulator, log2_row_sums, context.outputs[2]);
      });
}

void lower_query_gradient(LoweringContext& context, const GemmDTypes& dtypes,
                          const AttentionMasking& masking) {
  AttentionBlock::emit_kernel(
      context, "attention_query_gradient", AttentionPass::QueryGradient, dtypes, masking,
      [&](const AttentionBlock& block) {
        const TilePtr accumulator = block.get_mainloop().make_accumulator();
        block.for_each_column_block([&](U32 column_offset) {
          block.get_mainloop().accumulate_weighted(
              *accumulator, block.compute_score_gradients(column_offset).second, key_operand);
        });
        block.store_output(*accumulator, context.outputs[0]);
      });
}

void lower_key_gradients(LoweringContext& context, const GemmDTypes& dtypes,
                         const AttentionMasking& masking) {
  AttentionBlock::emit_kernel(
      context, "attention_key_gradients", AttentionPass::KeyGradients, dtypes, masking,
      [&](const AttentionBlock& block) {
        const TilePtr key_gradient = block.get_mainloop().make_accumulator();
        const TilePtr value_gradient = block.get_mainloop().make_accumulator();
        block.for_each_column_block([&](U32 column_offset) {
          const auto [probabilities, score_gradients] =
              block.compute_score_gradients(column_offset);
          block.get_mainloop().accumulate_weighted(*value_gradient, probabilities,
                                                   grad_output_operand);
          block.get_mainloop().accumulate_weighted(*key_gradient, score_gradients, query_operand);
        });
        block.store_output(*key_gradient, context.outputs[0]);
        block.store_output(*value_gradient, context.outputs[1]);
      });
}

}  // namespace

PrimitivePtr make_attention(const GemmDTypes& dtypes, AttentionMasking masking) {
  return make_primitive({.reuses_inputs = true, .axis_labels = "...__", .name = "attention"},
                        lower_forward, dtypes, masking);
}

PrimitivePtr make_attention_query_gradient(const GemmDTypes& dtypes, AttentionMasking masking) {
  return make_primitive({.reuses_inputs = true, .axis_labels = "...__", .name = "attention"},
                        lower_query_gradient, dtypes, masking);
}

PrimitivePtr make_attention_key_gradients(const GemmDTypes& dtypes, AttentionMasking masking) {
  return make_primitive({.reuses_inputs = true, .axis_labels = "...__", .name = "attention"},
                        lower_key_gradients, dtypes, masking);
}

}  // namespace treadle::kernels
