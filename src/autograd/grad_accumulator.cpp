#include "autograd/grad_accumulator.h"

#include "ops/elementwise/elementwise.h"
#include "ops/shape/view.h"

namespace treadle::ops {
namespace {

// A slice's bounding range, numbering only the sliced axes. Slices of the same axes are disjoint if
// their ranges are.
struct SliceRange {
  uint32_t axis_mask = 0;
  int64_t first = 0, last = 0;

  auto operator<=>(const SliceRange&) const = default;
};

SliceRange get_slice_range(std::span<const AxisSlice> slices, const Shape& shape) {
  SliceRange range;
  for (const auto& [axis, start, count, step] : slices) {
    const int64_t stop = start + (count - 1) * step;
    range.axis_mask |= 1U << axis;
    range.first = range.first * shape[axis] + std::min(start, stop);
    range.last = range.last * shape[axis] + std::max(start, stop);
  }
  return range;
}

struct DisjointGroup {
  SliceRange last_range;
  int64_t element_count = 0;
  std::vector<SliceUpdate> updates{};
};

}  // namespace

void GradAccumulator::add_slice(GradAccumulator sliced, const AxisSlice& axis_slice,
                                const graph::Operand& primal) {
  if (sliced.dense_sum_) {
    slice_gradients_.push_back({{axis_slice}, *std::move(sliced).finalize(primal)});
    return;
  }
  // A slice of a slice, as in x[i, j], is composed, so that x[i] gets no dense gradient.
  for (SliceGradient& inner : sliced.slice_gradients_) {
    const auto slice =
        std::ranges::lower_bound(inner.slices, axis_slice.axis, {}, &AxisSlice::axis);
    if (slice != inner.slices.end() && slice->axis == axis_slice.axis) {
      slice->start = axis_slice.start + slice->start * axis_slice.step;
      slice->step = slice->count > 1 ? slice->step * axis_slice.step : 1;
    } else {
      inner.slices.insert(slice, axis_slice);
    }
    slice_gradients_.push_back(std::move(inner));
  }
}

std::optional<Array> GradAccumulator::finalize(const graph::Operand& primal) && {
  std::erase_if(slice_gradients_,
                [](const SliceGradient& part) { return part.gradient.size() == 0; });
  if (slice_gradients_.empty()) return std::move(dense_sum_);
  const Shape& shape = primal.layout.shape;
  const auto get_range = [&](const SliceGradient& part) {
    return get_slice_range(part.slices, shape);
  };
  std::ranges::stable_sort(slice_gradients_, {}, get_range);
  // Use the axis order of the primal's memory, so that the backward of a transpose is a view.
  Dims order = make_axis_range(0, shape.size());
  std::ranges::stable_sort(order, std::greater{},
                           [&](int64_t axis) { return primal.layout.strides[axis]; });
  const Layout dense_layout = Layout::make_contiguous(select_dims(shape, order));

  // First fit, among the latest groups only, which keeps the search linear.
  constexpr size_t max_search_distance = 64;
  std::vector<DisjointGroup> groups;
  for (const SliceGradient& part : slice_gradients_) {
    const SliceRange range = get_range(part);
    const auto first_candidate =
        groups.end() - static_cast<int64_t>(std::min(groups.size(), max_search_distance));
    auto group = std::find_if(first_candidate, groups.end(), [&](const DisjointGroup& candidate) {
      return candidate.last_range.axis_mask == range.axis_mask &&
             candidate.last_range.last < range.first;
    });
    if (group == groups.end()) group = groups.insert(group, {range});
    Layout region = dense_layout;
    for (const auto& [axis, start, count, step] : part.slices) {
      const auto permuted_axis = static_cast<int>(std::ranges::find(order, axis) - order.begin());
      region = region.slice_axis(permuted_axis, start, count, step);
    }
    group->last_range = range;
    group->element_count += part.gradient.size();
    group->updates.push_back({permute_dims(part.gradient, order), region});
  }

  std::optional<Array> total;
  if (dense_sum_) total = permute_dims(*dense_sum_, order);
  for (DisjointGroup& group : groups) {
    // A small group is added to its own regions only, which continues a chain of slice updates.
    if (total && group.element_count * 4 <= total->size()) {
      // All reads come first, so that at most one version of the array is materialized for them.
      for (auto& [values, region] : group.updates) values = read_region(*total, region) + values;
      for (const SliceUpdate& update : group.updates) total = update_slices(*total, {update});
      continue;
    }
    const Array scattered = update_slices(
        make_constant(0, primal.node->dtype, dense_layout.shape, primal.node->context),
        group.updates);
    total = total ? *total + scattered : scattered;
  }
  return moveaxis(*total, Axes(), order);
}

}  // namespace treadle::ops
