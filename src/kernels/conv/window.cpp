#include "kernels/conv/window.h"

namespace treadle::kernels {

using namespace lang;

namespace {

constexpr int64_t max_unrolled_taps = 49;

}  // namespace

bool should_use_stencil(const Window& window, int64_t filter_count) {
  const bool adjacent_outputs_share_loads =
      window.width.stride == 1 && window.get_tap_count() <= max_unrolled_taps;
  return adjacent_outputs_share_loads || filter_count < 4 ||
         window.get_tap_count() < 256 / filter_count;
}

WindowIndexer::WindowIndexer(const WindowAxis& axis, int64_t input_size, int64_t output_size)
    : axis_(axis),
      last_index_(add_size_argument(input_size - 1)),
      is_always_in_bounds_(
          axis.padding <= 0 && axis.input_dilation == 1 &&
          (output_size - 1) * axis.stride + axis.get_dilated_size() - axis.padding <= input_size) {}

WindowIndexer::Tap WindowIndexer::operator()(U32 output, U32 offset) const {
  // A negative index wraps around to a large unsigned value, which fails the bounds check.
  const U32 dilated_index = output * axis_.stride + (offset - axis_.padding);
  if (is_always_in_bounds_) return {dilated_index, true};
  const U32 input_index = dilated_index / axis_.input_dilation;
  const Bool in_bounds = dilated_index <= last_index_ * axis_.input_dilation;
  return {min(input_index, last_index_), in_bounds && dilated_index % axis_.input_dilation == 0};
}

void Stencil::emit_launch(LoweringContext& context, const char* name, const Window& window,
                          const std::function<void(const Stencil&)>& body) {
  const InputExpr& input = context.inputs[0];
  const Shape& output_shape = context.outputs[0].shape;
  const int64_t height = output_shape[-2];
  std::vector<ThreadTile> tiles{{.rows = 1, .columns = 1}};
  if (output_shape.product() >= 2 * saturation_thread_count &&
      window.get_tap_count() <= max_unrolled_taps) {
    const auto get_tile_rows = [&](int max_rows) {
      return round_up_to_power_of_two(height / 2, 1,
                                      window.get_tap_count() <= 9 ? max_rows : max_rows / 2);
    };
    tiles = {{.rows = get_tile_rows(4), .columns = 1},
             {.rows = get_tile_rows(8), .columns = 1},
             {.rows = get_tile_rows(2), .columns = 1}};
    const bool is_vectorized =
        output_shape[-1] % vector_width == 0 && input.shape[-1] % vector_width == 0 &&
        has_vectorizable_loads(input, make_plane_indexing(input.shape.size(), vector_width));
    if (is_vectorized && window.width.input_dilation == 1 && window.width.stride <= 2) {
      tiles.insert(window.width.stride == 1 ? tiles.begin() : tiles.end(),
                   {{.rows = get_tile_rows(4), .columns = vector_width},
                    {.rows = get_tile_rows(2), .columns = vector_width},
                    {.rows = 1, .columns = vector_width}});
    }
  }
  const ThreadTile tile = context.select_config(
      name, {output_shape.product(), height, window.get_tap_count(), window.height.stride}, tiles);
  context.emit_parallel_for(
      name, output_shape.product() / height / tile.columns * ceil_div(height, tile.rows),
      [&](U32 thread) { body(Stencil(window, input, output_shape, tile, thread)); });
}

Indexing Stencil::make_plane_indexing(int rank, int width) {
  return {{make_axis_range(0, rank - 2)}, {{rank - 2}}, {{rank - 1}, width}};
}

Stencil::Stencil(const Window& window, const InputExpr& input, const Shape& output, ThreadTile tile,
                 U32 thread)
    : input_(input),
      y_indexer_(window.height, input.shape[-2], round_up(output[-2], tile.rows)),
      x_indexer_(window.width, input.shape[-1], output[-1]),
      tile_(tile),
      output_height_(output[-2]) {
  column_offset_ = pop_coordinate(thread, output[-1] / tile.columns) * tile.columns;
  row_offset_ = pop_coordinate(thread, ceil_div(output_height_, tile.rows)) * tile.rows;
  plane_ = thread;
}

std::vector<Values> Stencil::fold_taps(U32 input_plane, const Values& initial,
                                       const AccumulateFunction& accumulate) const {
  const WindowAxis& y_axis = y_indexer_.get_axis();
  const WindowAxis& x_axis = x_indexer_.get_axis();
  const Reader read(input_, make_plane_indexing(input_.shape.size(), tile_.columns));
  const U32 width = add_size_argument(input_.shape[-1]);
  // `offset` addresses the start of a vector, and the tap is element `component` of that vector.
  const auto accumulate_tap = [&](const Values& state, int row, U32 i, U32 j, U32 offset,
                                  int64_t component) {
    const WindowIndexer::Tap y = y_indexer_(row_offset_, i * y_axis.dilation + row * y_axis.stride);
    const WindowIndexer::Tap x = x_indexer_(column_offset_, offset);
    const U32 start = x.input_index & ~static_cast<uint32_t>(tile_.columns - 1);
    const Value value = read({input_plane, y.input_index, start})[component];
    return accumulate(state, {i * x_axis.kernel_size + j, y.input_index * width + start + component,
                              y.is_valid && x.is_valid, value});
  };

  if (y_axis.kernel_size * x_axis.kernel_size > max_unrolled_taps) {
    Vars state(initial);
    for (const U32 i : range(0, y_axis.kernel_size)) {
      for (const U32 j : range(0, x_axis.kernel_size))
        state = accumulate_tap(*state, 0, i, j, j * x_axis.dilation, 0);
    }
    return {*state};
  }
  std::vector<Values> states;
  for (int output = 0; output < tile_.rows * tile_.columns; ++output) {
    Values& state = states.emplace_back(initial);
    for (int64_t tap = 0; tap < y_axis.kernel_size * x_axis.kernel_size; ++tap) {
      const int64_t offset =
          output % tile_.columns * x_axis.stride + tap % x_axis.kernel_size * x_axis.dilation;
      const int64_t component = (offset - x_axis.padding) & (tile_.columns - 1);
      state = accumulate_tap(state, output / tile_.columns, tap / x_axis.kernel_size,
                             tap % x_axis.kernel_size, offset - component, component);
    }
  }
  return states;
}

void Stencil::store(const OutputExpr& output, const std::vector<Values>& states,
                    size_t value_index) const {
  if (output.stores.empty()) return;
  const Writer write(output, make_plane_indexing(output.shape.size(), tile_.columns));
  const U32 height = add_size_argument(output_height_);
  for (int row = 0; row < tile_.rows; ++row) {
    Values values;
    for (int column = 0; column < tile_.columns; ++column)
      values.push_back(states[row * tile_.columns + column][value_index]);
    when(row == 0 || output_height_ % tile_.rows == 0 ? true : row_offset_ + row < height,
         [&] { write({plane_, row_offset_ + row, column_offset_}, values); });
  }
}

}  // namespace treadle::kernels
