#include "kernels/reduce/rowwise.h"

#include "kernels/core/lowering_context.h"
#include "kernels/core/workgroup.h"
#include "treadle/lang/math.h"

namespace treadle::kernels {
namespace {

using namespace lang;

constexpr int64_t max_row_length = int64_t{64} * default_workgroup_size;
constexpr int64_t max_strided_row_length = 32;

// This thread's elements of a row.
using Fragment = std::vector<F32>;

template <class F, class... Rest>
Fragment map_fragments(const F& f, const Fragment& first, const Rest&... rest) {
  Fragment results;
  for (size_t i = 0; i < first.size(); ++i) results.push_back(f(first[i], rest[i]...));
  return results;
}

struct RowConfig {
  int threads_per_row;
  int width;  // elements per load
  int loads_per_thread;

  auto list_fields() const {
    return std::to_array<ConfigField>({{"threads_per_row", threads_per_row},
                                       {"width", width},
                                       {"loads_per_thread", loads_per_thread}});
  }
};

bool is_innermost(const Shape& shape, const Dims& axes) {
  return axes.contains(Layout::make_contiguous(shape).get_innermost_axis());
}

class RowTile {
 public:
  RowTile(const Shape& shape, const Dims& axes, const RowConfig& config)
      : config_(config),
        outer_axes_(get_complement_axes(axes, shape.size())),
        indexing_{{outer_axes_}, {axes, config.width}},
        thread_in_row_(thread_index() % config.threads_per_row) {
    const int64_t length = select_dims(shape, axes).product();
    const U32 row = workgroup_index() * (default_workgroup_size / config.threads_per_row) +
                    thread_index() / config.threads_per_row;
    const U32 last_row = add_size_argument(shape.product() / length - 1);
    row_ = min(row, last_row);
    is_row_valid_ = row <= last_row;
    row_length_ = convert<F32>(add_size_argument(length));

    const bool is_exact_fit =
        length == int64_t{config.threads_per_row} * config.width * config.loads_per_thread;
    const U32 last_column = add_size_argument(length - config.width);
    for (int i = 0; i < config.loads_per_thread; ++i) {
      const U32 column = thread_in_row_ * config.width + i * config.threads_per_row * config.width;
      columns_.push_back(is_exact_fit ? column : min(column, last_column));
      is_column_valid_.push_back(is_exact_fit ? true : column <= last_column);
    }
  }

  Fragment load(const InputExpr& input) const {
    const Reader read(input, indexing_);
    for (const U32 column : columns_) read.prefetch({row_, column});
    Fragment fragment;
    for (const U32 column : columns_) {
      for (const Value value : read({row_, column})) fragment.emplace_back(value);
    }
    return fragment;
  }

  // Out-of-bounds loads are clamped to the row's last elements, which cannot change the maximum.
  F32 reduce_max(const Fragment& fragment) const {
    const auto take_max = [](Value a, Value b) { return emit(Op::Max, Type::F32, a, b); };
    const Values values(fragment.begin(), fragment.end());
    return F32(all_reduce({reduce_tree<Value>(values, take_max)},
                          make_componentwise_combine(take_max), config_.threads_per_row - 1)[0]);
  }

  // The row sum of each of `fragments`. All sums share the same barriers.
  Fragment reduce_sums(std::initializer_list<Fragment> fragments) const {
    Values thread_sums;
    for (const Fragment& fragment : fragments) {
      Values vector_sums;
      for (size_t i = 0; i < columns_.size(); ++i) {
        const Values elements(fragment.begin() + static_cast<int64_t>(i) * config_.width,
                              fragment.begin() + static_cast<int64_t>(i + 1) * config_.width);
        vector_sums.push_back(
            select(is_column_valid_[i], F32(reduce_tree<Value>(elements, add_values)), 0));
      }
      thread_sums.push_back(reduce_tree<Value>(vector_sums, add_values));
    }
    const Values row_sums = all_reduce(thread_sums, make_componentwise_combine(add_values),
                                       config_.threads_per_row - 1);
    return Fragment(row_sums.begin(), row_sums.end());
  }

  Fragment reduce_means(std::initializer_list<Fragment> fragments) const {
    return map_fragments([&](F32 row_sum) { return divide(row_sum, row_length_); },
                         reduce_sums(fragments));
  }

  void store(const OutputExpr& output, const Fragment& fragment) const {
    const Writer write(output, indexing_);
    for (size_t i = 0; i < columns_.size(); ++i) {
      const auto first = fragment.begin() + static_cast<int64_t>(i) * config_.width;
      when(is_row_valid_ && is_column_valid_[i],
           [&] { write({row_, columns_[i]}, Values(first, first + config_.width)); });
    }
  }

  void store_statistic(const OutputExpr& output, F32 value) const {
    if (output.stores.empty()) return;
    when(is_row_valid_ && thread_in_row_ == 0,
         [&] { Writer(output, {{outer_axes_}})({row_}, {value}); });
  }

 private:
  RowConfig config_;
  Dims outer_axes_;
  Indexing indexing_;
  U32 thread_in_row_;
  U32 row_ = 0;
  Bool is_row_valid_ = true;
  F32 row_length_ = 0;
  std::vector<U32> columns_;
  std::vector<Bool> is_column_valid_;
};

void emit_rowwise_kernel(LoweringContext& context, const char* name, const Dims& axes,
                         const std::function<void(const RowTile&)>& body) {
  const Shape& shape = context.inputs[0].shape;
  const int64_t length = select_dims(shape, axes).product();
  const int64_t row_count = shape.product() / length;
  const bool innermost = is_innermost(shape, axes);
  const int width = innermost && length % vector_width == 0 ? vector_width : 1;

  const auto make_config = [&](int64_t items_per_thread) {
    const int threads_per_row =
        innermost
            ? round_up_to_power_of_two(ceil_div(length, std::max<int64_t>(items_per_thread, width)),
                                       1, default_workgroup_size)
            : 1;
    const int64_t load_count = ceil_div(length, int64_t{threads_per_row} * width);
    // Round the load count up to few distinct values, so that few kernels cover all row lengths.
    return RowConfig{.threads_per_row = threads_per_row,
                     .width = width,
                     .loads_per_thread = static_cast<int>(
                         round_up(load_count, round_up_to_power_of_two(load_count / 4, 1, 16)))};
  };
  std::vector<RowConfig> configs{make_config(
      std::clamp<int64_t>(shape.product() / saturation_thread_count, 2, length > 128 ? 16 : 4))};
  if (shape.product() >= saturation_thread_count)
    configs.insert(configs.end(),
                   {make_config(4), make_config(8), make_config(16), make_config(32)});
  const RowConfig config = context.select_config(name, {row_count, length}, configs);

  context.emit_launch(name, default_workgroup_size,
                      ceil_div(row_count, default_workgroup_size / config.threads_per_row),
                      [&] { body(RowTile(shape, axes, config)); });
}

void lower_softmax(LoweringContext& context, const Dims& axes, const bool& is_log) {
  emit_rowwise_kernel(context, is_log ? "log_softmax" : "softmax", axes, [&](const RowTile& row) {
    const Fragment x = row.load(context.inputs[0]);
    const F32 row_max = opaque(row.reduce_max(x));
    const Fragment shifted = map_fragments([&](F32 value) { return opaque(value - row_max); }, x);
    const Fragment exponentials = map_fragments([](F32 value) { return exp(value); }, shifted);
    const F32 row_sum = row.reduce_sums({exponentials})[0];
    if (is_log) {
      const F32 log_sum = log(row_sum);
      row.store(context.outputs[0],
                map_fragments([&](F32 value) { return value - log_sum; }, shifted));
    } else {
      const F32 scale = divide(1, row_sum);
      row.store(context.outputs[0],
                map_fragments([&](F32 exponential) { return exponential * scale; }, exponentials));
    }
  });
}

void lower_softmax_backward(LoweringContext& context, const Dims& axes, const bool& is_log) {
  emit_rowwise_kernel(
      context, is_log ? "log_softmax_backward" : "softmax_backward", axes, [&](const RowTile& row) {
        const Fragment gradient = row.load(context.inputs[0]);
        const Fragment y = row.load(context.inputs[1]);
        const F32 row_sum =
            row.reduce_sums({is_log ? gradient : map_fragments(std::multiplies{}, gradient, y)})[0];
        row.store(context.outputs[0], map_fragments(
                                          [&](F32 g, F32 value) {
                                            return is_log ? g - exp(value) * row_sum
                                                          : value * (g - row_sum);
                                          },
                                          gradient, y));
      });
}

void lower_normalize(LoweringContext& context, const Dims& axes, const bool& subtract_mean) {
  emit_rowwise_kernel(
      context, subtract_mean ? "layer_norm" : "rms_norm", axes, [&](const RowTile& row) {
        Fragment x = row.load(context.inputs[0]);
        const F32 initial_mean = subtract_mean ? row.reduce_means({x})[0] : 0;
        if (subtract_mean)
          x = map_fragments([&](F32 value) { return opaque(value - initial_mean); }, x);
        // Corrected two-pass variance: the deviations are exact if the mean is large, so their mean
        // is the rounding error of `initial_mean`.
        const Fragment squares = map_fragments(std::multiplies{}, x, x);
        const Fragment moments =
            subtract_mean ? row.reduce_means({squares, x}) : row.reduce_means({squares});
        const F32 mean_correction = subtract_mean ? moments[1] : 0;
        const F32 variance =
            subtract_mean ? maximum(moments[0] - mean_correction * mean_correction, 0) : moments[0];
        const F32 scale = rsqrt(variance + row.load(context.inputs[1])[0]);

        row.store(context.outputs[0],
                  map_fragments(
                      [&](F32 value) {
                        return (subtract_mean ? value - mean_correction : value) * scale;
                      },
                      x));
        row.store_statistic(context.outputs[1], initial_mean + mean_correction);
        row.store_statistic(context.outputs[2], scale);
      });
}

void lower_normalize_backward(LoweringContext& context, const Dims& axes,
                              const bool& subtract_mean) {
  emit_rowwise_kernel(
      context, subtract_mean ? "layer_norm_backward" : "rms_norm_backward", axes,
      [&](const RowTile& row) {
        const Fragment gradient = row.load(context.inputs[0]);
        const Fragment y = row.load(context.inputs[1]);
        const F32 scale = row.load(context.inputs[2])[0];
        const Fragment products = map_fragments(std::multiplies{}, gradient, y);
        const Fragment means =
            subtract_mean ? row.reduce_means({products, gradient}) : row.reduce_means({products});
        row.store(context.outputs[0],
                  map_fragments(
                      [&](F32 g, F32 value) {
                        return ((subtract_mean ? g - means[1] : g) - value * means[0]) * scale;
                      },
                      gradient, y));
      });
}

}  // namespace

bool can_use_rowwise_kernel(DType dtype, const Shape& shape, const Dims& axes) {
  return dtype != float64 &&
         select_dims(shape, axes).product() <=
             (is_innermost(shape, axes) ? max_row_length : max_strided_row_length);
}

PrimitivePtr make_softmax(const Dims& axes, bool is_log) {
  return make_primitive({.axis_labels = make_axis_labels(axes), .name = "softmax"}, lower_softmax,
                        axes, is_log);
}

PrimitivePtr make_softmax_backward(const Dims& axes, bool is_log) {
  return make_primitive({.axis_labels = make_axis_labels(axes), .name = "softmax"},
                        lower_softmax_backward, axes, is_log);
}

PrimitivePtr make_normalize(const Dims& axes, bool subtract_mean) {
  return make_primitive({.axis_labels = make_axis_labels(axes), .name = "norm"}, lower_normalize,
                        axes, subtract_mean);
}

PrimitivePtr make_normalize_backward(const Dims& axes, bool subtract_mean) {
  return make_primitive({.axis_labels = make_axis_labels(axes), .name = "norm"},
                        lower_normalize_backward, axes, subtract_mean);
}

}  // namespace treadle::kernels
