#include "kernels/conv/pooling.h"

#include "kernels/core/workgroup.h"
#include "treadle/lang/math.h"

namespace treadle::kernels {
namespace {

using namespace lang;

U32 get_order_key(F32 x) { return order_key(x); }
U64 get_order_key(F64 x) { return order_key_64(x); }

template <class T>
void emit_max_pool(LoweringContext& context, const Window& window) {
  using Key = BitsOf<T>;
  Stencil::emit_launch(context, "max_pool", window, [&](const Stencil& stencil) {
    // The state is the maximum, its index, and its integer order key, which is never zero.
    const auto update_max = [&](const Values& state, const Stencil::Tap& tap) {
      const Key key = select(tap.is_valid, get_order_key(T(tap.value)), 0);
      const Bool is_greater = key > Key(state[2]);
      return Values{select(is_greater, tap.value, state[0]),
                    select(is_greater, bitcast<I32>(tap.input_index), I32(state[1])),
                    max(key, Key(state[2]))};
    };
    const std::vector<Values> states =
        stencil.fold_taps(stencil.get_plane(), {T(-infinity), I32(-1), Key(0)}, update_max);
    stencil.store(context.outputs[0], states, 0);
    stencil.store(context.outputs[1], states, 1);
  });
}

void lower_max_pool(LoweringContext& context, const Window& window) {
  (context.inputs[0].get_dtype() == float64 ? emit_max_pool<F64> : emit_max_pool<F32>)(context,
                                                                                       window);
}

// One thread per input pixel sums the gradients of the windows whose argmax is that pixel.
void lower_max_pool_backward(LoweringContext& context, const Window& window) {
  const Shape& pooled_shape = context.inputs[0].shape;
  const Shape& shape = context.outputs[0].shape;
  const Indexing indexing = Stencil::make_plane_indexing(shape.size());
  context.emit_parallel_for("max_pool_backward", shape.product(), [&](U32 plane) {
    const U32 column = pop_coordinate(plane, shape[-1]);
    const U32 row = pop_coordinate(plane, shape[-2]);
    const I32 input_index = bitcast<I32>(row * add_size_argument(shape[-1]) + column);
    const Reader gradients(context.inputs[0], indexing);
    const Reader max_indices(context.inputs[1], indexing);
    const U32 last_row = add_size_argument(pooled_shape[-2] - 1);
    const U32 last_column = add_size_argument(pooled_shape[-1] - 1);

    Var<Value> sum(make_constant(context.inputs[0].get_value_type(), 0));
    for (const U32 i : range(0, ceil_div(window.height.get_dilated_size(), window.height.stride))) {
      for (const U32 j : range(0, ceil_div(window.width.get_dilated_size(), window.width.stride))) {
        const U32 y = (row + window.height.padding) / window.height.stride - i;
        const U32 x = (column + window.width.padding) / window.width.stride - j;
        const Index index{plane, min(y, last_row), min(x, last_column)};
        const Bool is_argmax =
            y <= last_row && x <= last_column && I32(max_indices(index)[0]) == input_index;
        const Value partial_sum = *sum;
        sum = add_values(partial_sum, zero_unless(is_argmax, gradients(index)[0]));
      }
    }
    Writer(context.outputs[0], indexing)({plane, row, column}, {*sum});
  });
}

}  // namespace

PrimitivePtr make_max_pool(const Window& window) {
  const bool windows_overlap = window.height.get_dilated_size() > window.height.stride ||
                               window.width.get_dilated_size() > window.width.stride;
  return make_primitive(
      {.reuses_inputs = windows_overlap, .axis_labels = "...__", .name = "max_pool2d"},
      lower_max_pool, window);
}

PrimitivePtr make_max_pool_backward(const Window& window) {
  return make_primitive({.reuses_inputs = true, .axis_labels = "...__", .name = "max_pool2d"},
                        lower_max_pool_backward, window);
}

}  // namespace treadle::kernels
