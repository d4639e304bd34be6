#include "kernels/core/access.h"

#include <algorithm>

#include "treadle/lang/control.h"

namespace treadle::kernels {
namespace {

std::vector<Layout> split_by_coordinate(const Layout& layout, const Indexing& indexing) {
  std::vector<Layout> layouts;
  for (const Coordinate& coordinate : indexing)
    layouts.push_back(layout.select_axes(coordinate.axes).coalesce_axes());
  return layouts;
}

std::optional<size_t> find_vector_coordinate(const std::vector<Layout>& layouts,
                                             const Indexing& indexing, bool may_overrun) {
  int64_t misaligned_count = layouts.front().offset % vector_width != 0 ? 1 : 0;
  for (const Layout& coordinate_layout : layouts)
    misaligned_count += std::ranges::count_if(
        coordinate_layout.strides, [](int64_t stride) { return stride % vector_width != 0; });

  for (size_t i = 0; i < layouts.size(); ++i) {
    const Layout& coordinate_layout = layouts[i];
    if (indexing[i].width != vector_width || coordinate_layout.shape.empty() ||
        coordinate_layout.strides[-1] != 1)
      continue;
    const bool has_full_vectors = coordinate_layout.shape[-1] % vector_width == 0 ||
                                  (may_overrun && coordinate_layout.shape.size() == 1);
    if (has_full_vectors && misaligned_count == 1)
      return i;  // only this coordinate's unit stride is misaligned
  }
  return std::nullopt;
}

// Strides 0 and 1 are common and simplify the address, so they are compile-time constants.
U32 make_stride_value(int64_t value) {
  return value == 0 || value == 1 ? U32(value) : lang::add_size_argument(value);
}

}  // namespace

Indexing make_axis_indexing(int rank) {
  Indexing indexing;
  for (int axis = 0; axis < rank; ++axis) indexing.push_back({{axis}});
  return indexing;
}

bool is_vectorizable(const Layout& layout, const Indexing& indexing) {
  return find_vector_coordinate(split_by_coordinate(layout, indexing), indexing, true).has_value();
}

bool has_vectorizable_loads(const Expression& expression, const Indexing& indexing) {
  const Leaf* largest = expression.find_largest_buffer();
  return largest == nullptr || is_vectorizable(largest->layout, indexing);
}

AddressCalculator::AddressCalculator(const Layout& layout, const Indexing& indexing,
                                     bool may_overrun) {
  const std::vector<Layout> layouts = split_by_coordinate(layout, indexing);
  vector_coordinate_ = find_vector_coordinate(layouts, indexing, may_overrun);
  const int elements_per_access = vector_coordinate_ ? vector_width : 1;
  if (layout.offset != 0) offset_ = lang::add_size_argument(layout.offset / elements_per_access);

  for (size_t i = 0; i < layouts.size(); ++i) {
    const auto& [shape, strides, offset] = layouts[i];
    CoordinateLayout& coordinate_layout = coordinate_layouts_.emplace_back();
    for (int axis = shape.size() - 1; axis >= 0; --axis) {
      const bool is_vector_axis = vector_coordinate_ == i && coordinate_layout.axes.empty();
      const int64_t stride = is_vector_axis ? 1 : strides[axis] / elements_per_access;
      // A stride of one vector on an outer axis depends on the shape, so do not specialize on it.
      coordinate_layout.axes.push_back(
          {lang::add_size_argument(shape[axis] / (is_vector_axis ? vector_width : 1)),
           stride == 1 && vector_coordinate_ && !is_vector_axis ? lang::add_size_argument(1)
                                                                : make_stride_value(stride)});
    }
    if (!shape.empty() && vector_coordinate_ != i && shape[-1] % indexing[i].width != 0)
      coordinate_layout.last_index = lang::add_size_argument(shape.product() - 1);
  }
}

U32 AddressCalculator::compute_address(const Index& index, const Dims& component) const {
  U32 address = offset_;
  U32 block_offset = 0;
  for (size_t i = 0; i < coordinate_layouts_.size(); ++i) {
    const auto& [axes, last_index] = coordinate_layouts_[i];
    if (axes.empty()) continue;
    const int64_t component_offset = component[static_cast<int64_t>(i)];
    U32 remaining = index[i];
    if (vector_coordinate_ == i) {
      remaining = remaining / vector_width;
    } else if (!last_index) {
      block_offset = block_offset + axes.front().stride * component_offset;
    } else if (component_offset != 0) {
      remaining = min(remaining + component_offset, *last_index);
    }
    for (size_t axis = 0; axis + 1 < axes.size(); ++axis) {
      const U32 quotient = remaining / axes[axis].size;
      address = address + (remaining - quotient * axes[axis].size) * axes[axis].stride;
      remaining = quotient;
    }
    address = address + remaining * axes.back().stride;
  }
  return address + block_offset;
}

ExprEvaluator::ExprEvaluator(const Expression& expression, Indexing indexing)
    : expression_(expression), indexing_(std::move(indexing)), components_(1) {
  for (const Coordinate& coordinate : indexing_) {
    std::vector<Dims> extended_components;
    for (const Dims& component : components_) {
      for (int i = 0; i < coordinate.width; ++i) extended_components.push_back(component + Dims{i});
    }
    components_ = std::move(extended_components);
  }
  for (const Leaf& leaf : expression.leaves) {
    auto& addresses = leaf_addresses_.emplace_back();
    if (leaf.has_layout()) addresses.emplace(leaf.layout, indexing_, true);
  }
}

Value ExprEvaluator::load_leaf(size_t leaf_index, const Index& index, Dims component) const {
  const auto& [kind, dtype, slot, layout] = expression_.leaves[leaf_index];
  const std::optional<AddressCalculator>& addresses = leaf_addresses_[leaf_index];
  if (!addresses) return lang::add_scalar_argument(get_compute_type(dtype), slot);

  // Every component of a vector emits the same load; value numbering keeps only one.
  const std::optional<size_t> vector_coordinate = addresses->get_vector_coordinate();
  const int width = vector_coordinate ? vector_width : 1;
  const int64_t vector_component =
      vector_coordinate ? component[static_cast<int64_t>(*vector_coordinate)] : 0;
  const U32 address = addresses->compute_address(index, component);
  if (kind == Leaf::Kind::Iota) return cast_to_dtype(address * width + vector_component, dtype);
  return load_elements(slot, dtype, address, width)[vector_component];
}

void ExprEvaluator::prefetch(const Index& index) const {
  for (size_t leaf = 0; leaf < leaf_addresses_.size(); ++leaf) {
    if (expression_.leaves[leaf].kind != Leaf::Kind::Buffer) continue;
    for (const Dims& component : components_) load_leaf(leaf, index, component);
  }
}

Values ExprEvaluator::evaluate(const Index& index, const Dims& component,
                               std::optional<Value> result) const {
  Values values;
  for (const auto& [op, dtype, arity, operand_indices] : expression_.nodes) {
    if (op != nullptr) {
      Values arguments;
      for (int i = 0; i < arity; ++i) arguments.push_back(values[operand_indices.at(i)]);
      values.push_back((*op)(arguments, dtype));
    } else if (result && expression_.leaves[operand_indices[0]].kind == Leaf::Kind::Result) {
      values.push_back(expression_.nodes.size() > 1 ? make_opaque_if_float(*result) : *result);
    } else {
      values.push_back(load_leaf(operand_indices[0], index, component));
    }
  }
  return values;
}

Values Reader::operator()(const Index& index) const {
  prefetch(index);
  Values block;
  for (const Dims& component : get_components())
    block.push_back(evaluate(index, component, std::nullopt).back());
  return block;
}

Writer::Writer(const OutputExpr& output, Indexing indexing)
    : ExprEvaluator(output, std::move(indexing)), output_(output) {
  const Indexing& coordinates = ExprEvaluator::get_indexing();
  for (const Store& store : output.stores)
    store_addresses_.emplace_back(store.layout, coordinates, store.fills_buffer);
  for (const auto& [axes, width] : coordinates) {
    const int64_t extent = select_dims(output.shape, axes).product();
    ragged_extents_.push_back(extent % width == 0 ? std::nullopt
                                                  : std::optional(lang::add_size_argument(extent)));
  }
}

Bool Writer::is_in_bounds(const Index& index, const Dims& component) const {
  Bool in_bounds = true;
  for (int i = 0; i < component.size(); ++i) {
    if (const std::optional<U32>& extent = ragged_extents_[i]; extent && component[i] != 0)
      in_bounds = in_bounds && index[i] + component[i] < *extent;
  }
  return in_bounds;
}

void Writer::operator()(const Index& index, const Values& results) const {
  prefetch(index);
  std::vector<Values> node_values;
  for (const Dims& component : get_components()) {
    node_values.push_back(
        evaluate(index, component,
                 results.empty() ? std::nullopt : std::optional(results.at(node_values.size()))));
  }
  for (size_t i = 0; i < store_addresses_.size(); ++i) {
    const Store& store = output_.stores[i];
    const std::optional<size_t> vector_coordinate = store_addresses_[i].get_vector_coordinate();
    for (Dims component : get_components()) {
      // Component 0 stores the whole vector.
      if (vector_coordinate && component[static_cast<int64_t>(*vector_coordinate)] != 0) continue;
      const Bool in_bounds = is_in_bounds(index, component);
      const U32 address = store_addresses_[i].compute_address(index, component);
      Values values;
      for (int vector_component = 0; vector_component < (vector_coordinate ? vector_width : 1);
           ++vector_component) {
        if (vector_coordinate)
          component[static_cast<int64_t>(*vector_coordinate)] = vector_component;
        values.push_back(node_values[std::ranges::find(get_components(), component) -
                                     get_components().begin()][store.node_index]);
      }
      when(in_bounds, [&] {
        store_elements(store.slot, output_.nodes[store.node_index].dtype, address, values);
      });
    }
  }
}

}  // namespace treadle::kernels
