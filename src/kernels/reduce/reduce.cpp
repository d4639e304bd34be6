// `threads_per_row` threads reduce each output. Consecutive threads run along the reduced axes (row
// reduction) or the kept axes (column reduction), whichever are contiguous, so that loads coalesce.
// If there are too few outputs to fill the device, the reduced axes are also split across
// workgroups, and a second launch reduces their partial states.
#include "kernels/reduce/reduce.h"

#include <algorithm>
#include <utility>

#include "base/check.h"
#include "kernels/reduce/monoid.h"

namespace treadle::kernels {
namespace {

using namespace lang;

struct ReduceConfig {
  int width;            // elements in one load
  int threads_per_row;  // threads along the reduced axes
  int split_count;      // workgroups along the reduced axes
  int unroll;           // loads in flight

  auto list_fields() const {
    return std::to_array<ConfigField>({{"width", width},
                                       {"threads_per_row", threads_per_row},
                                       {"split_count", split_count},
                                       {"unroll", unroll}});
  }
};

struct ReduceProblem {
  ReduceProblem(Reduction reduction_kind, const Monoid& reduction_monoid,
                std::span<const InputExpr> input_exprs, const Dims& axes)
      : kind(reduction_kind),
        monoid(reduction_monoid),
        inputs(input_exprs),
        kept_axes(get_complement_axes(axes, input_exprs[0].shape.size())),
        reduced_axes(axes),
        output_count(select_dims(input_exprs[0].shape, kept_axes).product()),
        reduced_size(select_dims(input_exprs[0].shape, axes).product()),
        is_row_reduction(output_count == 1 || axes.contains(input_exprs[0].get_fastest_axis())) {}

  Indexing make_indexing(int width) const {
    return {{kept_axes, is_row_reduction ? 1 : width},
            {reduced_axes, is_row_reduction ? width : 1}};
  }
  // In loads, along the kept and the reduced axes.
  int64_t get_column_count(int width) const {
    return is_row_reduction ? output_count : output_count / width;
  }
  int64_t get_step_count(int width) const {
    return is_row_reduction ? reduced_size / width : reduced_size;
  }

  Reduction kind;
  const Monoid& monoid;
  std::span<const InputExpr> inputs;
  Dims kept_axes, reduced_axes;
  int64_t output_count, reduced_size;
  bool is_row_reduction;           // the contiguous axis is a reduced axis
  bool inputs_are_states = false;  // the inputs are the partial states of an earlier launch
};

// The closest config to `target_loads_per_thread` and `target_thread_count` that the shape allows.
ReduceConfig make_config(const ReduceProblem& problem, int width, int64_t target_loads_per_thread,
                         int64_t target_thread_count, int unroll) {
  const int64_t column_count = problem.get_column_count(width);
  const int64_t step_count = problem.get_step_count(width);
  int threads_per_row =
      round_up_to_power_of_two(std::max(step_count / target_loads_per_thread,
                                        std::min(target_thread_count / column_count, step_count)),
                               1, default_workgroup_size);
  if (problem.is_row_reduction) {
    threads_per_row =
        std::max(threads_per_row, round_up_to_power_of_two(step_count / 2, 1, 32 / width));
  } else {
    const bool is_large = column_count * step_count > 4 * saturation_thread_count;
    threads_per_row =
        std::min(threads_per_row,
                 default_workgroup_size /
                     round_up_to_power_of_two(column_count, 1, (is_large ? 128 : 32) / width));
  }
  const int64_t loads_per_thread = ceil_div(step_count, threads_per_row);
  // Split for occupancy only if the loads amortize a second launch. Always split above 512 loads
  // per thread, since a long sequential sum loses accuracy.
  const int64_t occupancy_split_count =
      loads_per_thread <= 32
          ? 1
          : std::min(target_thread_count / (column_count * threads_per_row), loads_per_thread / 8);
  const int64_t split_count =
      problem.inputs_are_states
          ? 1
          : std::max({occupancy_split_count, ceil_div(loads_per_thread, 512), int64_t{1}});
  return {.width = width,
          .threads_per_row = threads_per_row,
          .split_count = static_cast<int>(split_count),
          .unroll = loads_per_thread / split_count < unroll ? 1 : unroll};
}

std::vector<ReduceConfig> list_configs(const LoweringContext& context,
                                       const ReduceProblem& problem) {
  const int64_t contiguous_size =
      problem.is_row_reduction ? problem.reduced_size : problem.output_count;
  const bool is_vectorized =
      contiguous_size % vector_width == 0 &&
      has_vectorizable_loads(problem.inputs[0], problem.make_indexing(vector_width));
  // Without subgroup shuffles, every state value passes through shared memory.
  int64_t shared_bytes = 0;
  for (const DType dtype : problem.monoid.state_dtypes)
    shared_bytes += get_byte_count(dtype, int64_t{vector_width} * default_workgroup_size);
  const int width = is_vectorized && (problem.is_row_reduction ||
                                      shared_bytes <= context.get_target().workgroup_memory)
                        ? vector_width
                        : 1;
  const int unroll = context.get_target().is_software ? 2 : (width == 1 ? 8 : 4);

  std::vector<ReduceConfig> configs{
      make_config(problem, width, 8, saturation_thread_count, unroll)};
  if (problem.output_count * problem.reduced_size < saturation_thread_count) return configs;
  for (const int64_t target_loads_per_thread : {4, 16, 64}) {
    for (const int64_t target_thread_count :
         {saturation_thread_count / 2, 2 * saturation_thread_count, 8 * saturation_thread_count}) {
      configs.push_back(make_config(problem, width, target_loads_per_thread, target_thread_count,
                                    target_loads_per_thread == 64 ? 2 * unroll : unroll));
    }
  }
  return configs;
}

// Reduces this split's part of the reduced axes. Returns the concatenated states of this thread's
// outputs.
Values accumulate(const ReduceProblem& problem, const ReduceConfig& config, U32 column,
                  U32 first_step) {
  const Monoid& monoid = problem.monoid;
  const int reduced_width = problem.is_row_reduction ? config.width : 1;
  const int outputs_per_thread = config.width / reduced_width;
  std::vector<Reader> readers;
  for (const InputExpr& input : problem.inputs)
    readers.emplace_back(input, problem.make_indexing(config.width));

  const bool is_centered = monoid.is_centered && !problem.inputs_are_states;
  const Values centers = is_centered ? readers[0]({column, 0}) : Values{};
  std::vector<Vars> states;
  for (int i = 0; i < outputs_per_thread; ++i) states.emplace_back(monoid.identity());

  const U32 stride =
      add_size_argument(int64_t{config.threads_per_row} * config.split_count * reduced_width);
  const auto accumulate_loads = [&](U32 first_index, int load_count) {
    for (int load = 0; load < load_count; ++load) {
      for (const Reader& reader : readers) reader.prefetch({column, first_index + stride * load});
    }
    std::vector<std::vector<Values>> lifted(outputs_per_thread);
    for (int load = 0; load < load_count; ++load) {
      const U32 load_index = first_index + stride * load;
      std::vector<Values> elements(config.width);
      for (const Reader& reader : readers) {
        const Values block = reader({column, load_index});
        for (int component = 0; component < config.width; ++component)
          elements[component].push_back(block[component]);
      }
      for (int component = 0; component < config.width; ++component) {
        if (is_centered)
          elements[component][0] =
              opaque(F32(elements[component][0]) - F32(centers[component / reduced_width]));
        lifted[component / reduced_width].push_back(
            problem.inputs_are_states ? elements[component] : monoid.lift(elements[component]));
      }
    }
    for (int i = 0; i < outputs_per_thread; ++i) {
      const Values batch = reduce_tree<Values>(lifted[i], monoid.combine);
      states[i] = monoid.combine(*states[i], batch);
    }
  };

  // The unrolled loop needs no bounds check; the remainder loop does one load per iteration.
  const int64_t unrolled_stride =
      int64_t{config.threads_per_row} * config.split_count * reduced_width * config.unroll;
  const U32 first = first_step * reduced_width;
  const U32 unrolled_end =
      config.unroll == 1
          ? U32(0)
          : add_size_argument(problem.reduced_size / unrolled_stride * unrolled_stride);
  if (config.unroll > 1) {
    for (const U32 base : range(0, unrolled_end, stride * config.unroll))
      accumulate_loads(base + first, config.unroll);
  }
  for (const U32 base : range(unrolled_end, add_size_argument(problem.reduced_size), stride)) {
    when(base + first < add_size_argument(problem.reduced_size),
         [&] { accumulate_loads(base + first, 1); });
  }

  const uint32_t thread_mask =
      problem.is_row_reduction
          ? config.threads_per_row - 1
          : default_workgroup_size - default_workgroup_size / config.threads_per_row;
  Values final_states;
  for (int i = 0; i < outputs_per_thread; ++i) {
    Values state = all_reduce(*states[i], monoid.combine, thread_mask);
    if (is_centered) state[0] = add_values(state[0], centers[i]);
    final_states.insert(final_states.end(), state.begin(), state.end());
  }
  return final_states;
}

// With `split_count > 1`, `outputs` receive partial states, of shape (split_count, output_count).
void emit_reduction_kernel(LoweringContext& context, const ReduceProblem& problem,
                           const ReduceConfig& config, std::span<const OutputExpr> outputs) {
  const int outputs_per_thread = problem.is_row_reduction ? 1 : config.width;
  const int rows_per_workgroup = default_workgroup_size / config.threads_per_row;
  const int64_t tile_count = ceil_div(problem.get_column_count(config.width), rows_per_workgroup);
  const std::string kernel_name = fmt::format("{}{}", get_reduction_name(problem.kind),
                                              problem.inputs_are_states ? "_finish" : "");

  context.emit_launch(kernel_name, default_workgroup_size, tile_count * config.split_count, [&] {
    const U32 thread_in_row = problem.is_row_reduction ? thread_index() % config.threads_per_row
                                                       : thread_index() / rows_per_workgroup;
    const U32 local_row = problem.is_row_reduction ? thread_index() / config.threads_per_row
                                                   : thread_index() % rows_per_workgroup;
    U32 split = workgroup_index();
    const U32 tile =
        config.split_count == 1 ? std::exchange(split, 0) : pop_coordinate(split, tile_count);
    const U32 column = (tile * rows_per_workgroup + local_row) * outputs_per_thread;
    const U32 last_column = add_size_argument(problem.output_count - outputs_per_thread);
    const Values states = accumulate(problem, config, min(column, last_column),
                                     split * config.threads_per_row + thread_in_row);

    when(thread_in_row == 0 && column <= last_column, [&] {
      for (size_t i = 0; i < outputs.size(); ++i) {
        Values results;
        for (int component = 0; component < outputs_per_thread; ++component)
          results.push_back(states[component * problem.monoid.state_dtypes.size() + i]);
        const int split_axis_count = config.split_count > 1 ? 1 : 0;
        Writer(outputs[i], {{make_axis_range(0, split_axis_count)},
                            {make_axis_range(split_axis_count, outputs[i].shape.size()),
                             outputs_per_thread}})({split, column}, results);
      }
    });
  });
}

void emit_state_reduction(LoweringContext& context, Reduction kind,
                          std::span<const InputExpr> states, std::span<const OutputExpr> outputs) {
  const Monoid reduction_monoid = make_monoid(kind, states.back().get_value_type(), states.size());
  ReduceProblem problem(kind, reduction_monoid, states, {0});
  problem.inputs_are_states = true;
  emit_reduction_kernel(context, problem, list_configs(context, problem).front(), outputs);
}

void lower_state_reduction(LoweringContext& context, const Reduction& kind) {
  emit_state_reduction(context, kind, context.inputs, context.outputs);
}

void lower_reduction(LoweringContext& context, const Reduction& kind, const Dims& axes) {
  emit_reduction(context, kind, axes, context.inputs, context.outputs);
}

}  // namespace

void emit_reduction(LoweringContext& context, Reduction kind, const Dims& axes,
                    std::span<const InputExpr> inputs, std::span<const OutputExpr> outputs) {
  const Monoid reduction_monoid = make_monoid(kind, inputs[0].get_value_type(), inputs.size());
  const ReduceProblem problem(kind, reduction_monoid, inputs, axes);
  const std::string kernel_name =
      fmt::format("{} {}", get_reduction_name(kind), problem.is_row_reduction ? "rows" : "columns");
  const ReduceConfig config = context.select_config(
      kernel_name, {problem.output_count, problem.reduced_size, inputs[0].get_buffer_count()},
      list_configs(context, problem));
  if (config.split_count == 1) return emit_reduction_kernel(context, problem, config, outputs);

  std::vector<InputExpr> states;
  std::vector<OutputExpr> partials;
  for (const DType dtype : reduction_monoid.state_dtypes) {
    LoweringContext::Scratch scratch =
        context.allocate_scratch(dtype, {config.split_count, problem.output_count});
    states.push_back(std::move(scratch.input));
    partials.push_back(std::move(scratch.output));
  }
  emit_reduction_kernel(context, problem, config, partials);
  emit_state_reduction(context, kind, states, outputs);
}

PrimitivePtr make_reduction(Reduction kind, const Dims& axes) {
  return make_primitive({.extra_buffer_count = 2,
                         .axis_labels = "...->" + make_axis_labels(axes),
                         .name = get_reduction_name(kind),
                         .partial_reduction = kind},
                        lower_reduction, kind, axes);
}

PrimitivePtr make_state_reduction(Reduction kind) {
  return make_primitive({}, lower_state_reduction, kind);
}

}  // namespace treadle::kernels
