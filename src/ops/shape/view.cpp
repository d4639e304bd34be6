// View operations, which change only the layout.
#include "ops/shape/view.h"

#include "graph/slice_update.h"
#include "ops/elementwise/elementwise.h"

namespace treadle {
namespace ops {
namespace {

Array with_layout(const Array& x, const Layout& layout) {
  return wrap_operand({get_operand(x).node, layout});
}

}  // namespace

Array make_view(const Array& x, const Layout& index_layout) {
  if (const std::optional<Layout> composed = compose_layouts(index_layout, get_layout(x)))
    return with_layout(x, *composed);
  return wrap_operand({graph::make_copy(get_operand(x)).node, index_layout});
}

Array forward_slice_updates(Array view) {
  std::optional<graph::Operand> forwarded = graph::forward_slice_updates(view.state().operand);
  if (!forwarded) return view;
  Array::State state = view.state();
  state.operand = std::move(*forwarded);
  return Array(std::make_shared<const Array::State>(std::move(state)));
}

Array read_region(const Array& x, const Layout& region) {
  return record_gradient(
      forward_slice_updates(make_view(x, region)), {x},
      [region, shape = x.shape()](const Array& g, const Array&) {
        return Arrays{update_slices(make_constant(0, g.dtype(), shape), {{g, region}})};
      });
}

Array slice_axis(const Array& x, const AxisSlice& slice) {
  if (slice.count == x.shape()[slice.axis] && slice.step == 1) return x;
  Array result = record_gradient(
      with_layout(x, get_layout(x).slice_axis(slice.axis, slice.start, slice.count, slice.step)),
      {x}, nullptr);
  if (const std::shared_ptr<GradNode>& grad_node = result.state().grad_node)
    grad_node->slice = slice;
  return result;
}

Array make_axis_iota(std::string_view op, int axis, int rank, int64_t count,
                     runtime::Context* context) {
  check_index_range(op, count);
  Shape shape = Dims::filled(rank, 1);
  shape[axis] = count;
  return reshape(wrap_operand(graph::make_iota(int32, count, context)), shape);
}

Shape with_unit_axes(Shape shape, const Dims& axes) {
  for (const int64_t axis : axes) shape[axis] = 1;
  return shape;
}

}  // namespace ops

using namespace ops;

Array copy(const Array& x) {
  return record_gradient(wrap_operand(graph::make_copy(get_operand(x))), {x},
                         [](const Array& g, const Array&) { return Arrays{g}; });
}

Array reshape(const Array& x, const Shape& shape) {
  Shape target = shape;
  int64_t* const inferred_size = std::ranges::find(target, -1);
  if (inferred_size != target.end()) *inferred_size = 1;
  check_shape("reshape", target);
  if (inferred_size != target.end() && target.product() != 0)
    *inferred_size = x.size() / target.product();
  if (target.product() != x.size() ||
      (inferred_size != target.end() && *inferred_size == 1 && x.size() == 0))
    throw_error("reshape: cannot reshape an array of shape {} to shape {}", x.shape(), shape);
  if (target == x.shape()) return x;
  return record_gradient(make_view(x, Layout::make_contiguous(target)), {x},
                         [input_shape = x.shape()](const Array& g, const Array&) {
                           return Arrays{reshape(g, input_shape)};
                         });
}

Array permute_dims(const Array& x, const Dims& axes) {
  const Dims order = normalize_axes("permute_dims", axes, x.ndim());
  if (order.size() != x.ndim())
    throw_error("permute_dims: axes {} must be a permutation of the axes of shape {}", axes,
                x.shape());
  Dims inverse = order;
  for (int axis = 0; axis < order.size(); ++axis) inverse[order[axis]] = axis;
  return record_gradient(
      with_layout(x, get_layout(x).select_axes(order)), {x},
      [inverse](const Array& g, const Array&) { return Arrays{permute_dims(g, inverse)}; });
}

Array matrix_transpose(const Array& x) {
  if (x.ndim() < 2) throw_error("matrix_transpose: x must have rank >= 2, got shape {}", x.shape());
  return moveaxis(x, -1, -2);
}

Array Array::mT() const { return matrix_transpose(*this); }

Array Array::T() const {
  if (ndim() != 2)
    throw_error("T: the array must have rank 2, got shape {}; use mT or permute_dims", shape());
  return mT();
}

Array moveaxis(const Array& x, const Axes& source, const Axes& destination) {
  const Dims source_axes = normalize_axes("moveaxis", source, x.ndim());
  const Dims destination_axes = normalize_axes("moveaxis", destination, x.ndim());
  if (source_axes.size() != destination_axes.size())
    throw_error("moveaxis: source {} and destination {} must have the same length", source_axes,
                destination_axes);
  const Dims sources = source_axes + get_complement_axes(source_axes, x.ndim());
  const Dims destinations = destination_axes + get_complement_axes(destination_axes, x.ndim());
  Dims order = sources;
  for (int i = 0; i < order.size(); ++i) order[destinations[i]] = sources[i];
  return permute_dims(x, order);
}

Array expand_dims(const Array& x, int64_t axis) {
  Shape shape = x.shape();
  shape.insert(normalize_axis("expand_dims", axis, x.ndim() + 1), 1);
  return reshape(x, shape);
}

Array squeeze(const Array& x, const Axes& axis) {
  Dims axes;
  for (const int64_t candidate : normalize_axes("squeeze", axis, x.ndim())) {
    if (x.shape()[candidate] == 1) {
      axes.push_back(candidate);
    } else if (axis.explicit_axes) {
      throw_error("squeeze: axis {} of shape {} must have size 1", candidate, x.shape());
    }
  }
  return reshape(x, select_dims(x.shape(), get_complement_axes(axes, x.ndim())));
}

Array broadcast_to(const Array& x, const Shape& shape) {
  if (shape == x.shape()) return x;
  check_shape("broadcast_to", shape);
  if (broadcast_shapes("broadcast_to", x.shape(), shape) != shape)
    throw_error("broadcast_to: cannot broadcast {} to {}", x.shape(), shape);
  return record_gradient(with_layout(x, get_layout(x).broadcast_to(shape)), {x},
                         [](const Array& g, const Array&) { return Arrays{g}; });
}

Arrays broadcast_arrays(const Arrays& arrays) {
  Shape shape;
  for (const Array& x : arrays) shape = broadcast_shapes("broadcast_arrays", shape, x.shape());
  Arrays results;
  for (const Array& x : arrays) results.push_back(broadcast_to(x, shape));
  return results;
}

Array flip(const Array& x, const Axes& axis) {
  Layout flipped = get_layout(x);
  for (const int64_t flipped_axis : normalize_axes("flip", axis, x.ndim())) {
    flipped = flipped.slice_axis(static_cast<int>(flipped_axis), x.shape()[flipped_axis] - 1,
                                 x.shape()[flipped_axis], -1);
  }
  return record_gradient(with_layout(x, flipped), {x},
                         [axis](const Array& g, const Array&) { return Arrays{flip(g, axis)}; });
}

Arrays unstack(const Array& x, int64_t axis) {
  const int axis_index = normalize_axis("unstack", axis, x.ndim());
  Arrays slices;
  for (int64_t i = 0; i < x.shape()[axis_index]; ++i)
    slices.push_back(squeeze(slice_axis(x, {axis_index, i, 1}), axis_index));
  return slices;
}

}  // namespace treadle
