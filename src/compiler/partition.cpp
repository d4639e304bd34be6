// A launch binds one range of each buffer and uses 32-bit indices. A larger op is partitioned along
// the axes that its primitive labels (see `PrimitiveTraits::axis_labels`). If a reduced axis is
// split, the partitions write partial results and a final op reduces them. An operand whose
// unsplittable axes alone span more than a binding is staged through a contiguous copy, which is
// elementwise and can therefore always be partitioned.
#include "compiler/partition.h"

#include <algorithm>
#include <cstdlib>
#include <map>

#include "base/check.h"
#include "kernels/reduce/monoid.h"
#include "runtime/buffer.h"

namespace treadle::kernels {
namespace {

constexpr char unsplittable = '_';

using Partition = std::map<char, AxisRange>;  // keyed by axis label

// An InputExpr or OutputExpr, with one label per axis.
template <class Expr>
struct LabeledOperand {
  const Expr& expr;
  std::string labels;

  Layout slice(Layout layout, const Partition& partition) const {
    for (int axis = 0; axis < layout.shape.size(); ++axis) {
      if (const auto found = partition.find(labels[axis]); found != partition.end())
        layout = layout.slice_axis(axis, found->second.start, found->second.count);
    }
    return layout;
  }

  Expr slice(const Partition& partition) const {
    Expr part = expr;
    part.shape = slice(Layout::make_contiguous(expr.shape), partition).shape;
    for (Leaf& leaf : part.leaves) {
      if (leaf.has_layout()) leaf.layout = slice(leaf.layout, partition);
    }
    if constexpr (std::same_as<Expr, OutputExpr>) {
      for (Store& store : part.stores) {
        const int64_t end = store.layout.get_storage_end();
        store.layout = slice(store.layout, partition);
        store.fills_buffer = store.fills_buffer && store.layout.get_storage_end() == end;
      }
    }
    return part;
  }
};

template <class Expr>
std::vector<LabeledOperand<Expr>> parse_axis_labels(const std::vector<Expr>& exprs,
                                                    std::string_view subscripts) {
  std::vector<LabeledOperand<Expr>> operands;
  for (const Expr& expr : exprs) {
    std::string subscript(subscripts.substr(0, subscripts.find(',')));
    if (subscript.size() < subscripts.size()) subscripts.remove_prefix(subscript.size() + 1);
    if (subscript.starts_with("..."))
      subscript.replace(0, 3, make_axis_labels({}), 0, expr.shape.size() - (subscript.size() - 3));
    subscript.resize(expr.shape.size(), unsplittable);
    operands.push_back({expr, subscript});
  }
  return operands;
}

// A dtype as large as the one in which scratch buffers hold the values of `input`.
DType get_scratch_dtype(const InputExpr& input) {
  return lang::is_64_bit(input.get_value_type()) ? uint64 : uint32;
}

class BindingLimits {
 public:
  explicit BindingLimits(const Capabilities& device) : device_(device) {}

  // The limit scales with `max_binding_bytes`, so that tests can exceed it with small arrays.
  int64_t get_max_element_count() const {
    return std::min(max_indexable_elements, 16 * device_.max_binding_bytes);
  }
  // The largest span of elements that fits one binding at any start offset.
  int64_t get_max_span(DType dtype) const {
    const int64_t slack = runtime::BufferRange::alignment / get_byte_count(dtype);
    return get_max_binding_elements(device_, dtype) - slack;
  }

  template <class Expr>
  bool can_bind(const Expr& expr) const {
    bool is_within_limits = expr.shape.product() <= get_max_element_count();
    expr.for_each_buffer([&](int, DType dtype, const Layout& layout) {
      is_within_limits = is_within_limits &&
                         layout.get_storage_end() - get_binding_start(device_, dtype, layout) <=
                             get_max_binding_elements(device_, dtype);
    });
    return is_within_limits;
  }

  bool can_bind(const FusedOp& fused_op) const {
    const auto can_bind_expr = [&](const auto& expr) { return can_bind(expr); };
    const bool scratch_fits =
        !fused_op.primitive || !fused_op.primitive->traits.copies_input ||
        fused_op.inputs[0].shape.product() <=
            get_max_binding_elements(device_, get_scratch_dtype(fused_op.inputs[0]));
    return scratch_fits && std::ranges::all_of(fused_op.inputs, can_bind_expr) &&
           std::ranges::all_of(fused_op.outputs, can_bind_expr);
  }

  [[noreturn]] void throw_memory_error(std::string_view op, const Shape& shape) const {
    throw_error<MemoryError>(
        "{}: cannot split a partition of shape {} further: a launch on {} is limited to {} "
        "bytes per array (max_binding_bytes) and {} elements",
        op, shape, device_.name, device_.max_binding_bytes, get_max_element_count());
  }

 private:
  const Capabilities& device_;
};

// Computes the partition size along each axis label.
class Partitioner {
 public:
  Partitioner(const FusedOp& fused_op, const BindingLimits& limits)
      : limits_(limits),
        traits_(fused_op.primitive ? fused_op.primitive->traits
                                   : PrimitiveTraits{.axis_labels = "..."}) {
    const std::string_view axes = traits_.axis_labels;
    const size_t arrow = axes.find("->");
    inputs_ = parse_axis_labels(fused_op.inputs, axes.substr(0, arrow));
    outputs_ = parse_axis_labels(fused_op.outputs,
                                 arrow == std::string_view::npos ? axes : axes.substr(arrow + 2));
    for (const auto& [output, labels] : outputs_) add_labels(output.shape, labels, false);
    for (const auto& [input, labels] : inputs_) add_labels(input.shape, labels, true);
    // Power-of-two sizes keep every partition aligned.
    while (const std::optional<char> label = find_oversized_label()) {
      int64_t& count = first_partition_[*label].count;
      count = static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(count - 1)));
    }
  }

  // The partitions that write disjoint parts of the outputs.
  std::vector<Partition> list_output_partitions() const {
    return enumerate_partitions({}, kept_labels_);
  }
  // The partitions whose partial results are reduced into the outputs of `partition`.
  std::vector<Partition> list_reduction_partitions(const Partition& partition) const {
    return enumerate_partitions(partition, reduced_labels_);
  }

  FusedOp slice(PrimitivePtr primitive, const Partition& partition) const {
    FusedOp fused_op{partition.contains('T') ? traits_.make_for_range(partition.at('T'))
                                             : std::move(primitive)};
    for (const auto& input : inputs_) fused_op.inputs.push_back(input.slice(partition));
    for (const auto& output : outputs_) fused_op.outputs.push_back(output.slice(partition));
    return fused_op;
  }

 private:
  void add_labels(const Shape& shape, std::string_view labels, bool may_reduce) {
    for (int axis = 0; axis < shape.size(); ++axis) {
      const char label = labels[axis];
      if (label == unsplittable || shape[axis] == 0) continue;
      if (first_partition_.try_emplace(label, AxisRange{0, shape[axis], shape[axis]}).second)
        (may_reduce && label != 'T' ? reduced_labels_ : kept_labels_) += label;
    }
  }

  std::vector<Partition> enumerate_partitions(const Partition& base,
                                              std::string_view labels) const {
    std::vector<Partition> partitions{base};
    for (const char label : labels) {
      const auto [zero, step, axis_size] = first_partition_.at(label);
      for (Partition& partition : std::exchange(partitions, {})) {
        for (int64_t start = 0; start < axis_size; start += step) {
          partition[label] = {start, std::min(step, axis_size - start), axis_size};
          partitions.push_back(partition);
        }
      }
    }
    return partitions;
  }

  // A label along which `first_partition_` must shrink to fit the limits, if any.
  std::optional<char> find_oversized_label() const {
    for (const auto& input : inputs_) {
      const int64_t max_element_count = traits_.copies_input
                                            ? limits_.get_max_span(get_scratch_dtype(input.expr))
                                            : limits_.get_max_element_count();
      if (const auto label = find_oversized_label(input, input.expr.get_dtype(), max_element_count))
        return label;
    }
    // A partial state has the width of the first input's compute type.
    const int64_t max_state_count =
        limits_.get_max_span(inputs_.empty() ? uint32 : get_scratch_dtype(inputs_[0].expr));
    int64_t partial_count = 1;
    for (const char label : reduced_labels_)
      partial_count *=
          ceil_div(first_partition_.at(label).axis_size, first_partition_.at(label).count);
    for (const auto& output : outputs_) {
      const int64_t max_element_count =
          partial_count > 1 ? max_state_count / partial_count : limits_.get_max_element_count();
      if (const auto label =
              find_oversized_label(output, output.expr.result_dtype, max_element_count))
        return label;
    }
    return std::nullopt;
  }

  template <class Expr>
  std::optional<char> find_oversized_label(const LabeledOperand<Expr>& operand, DType dtype,
                                           int64_t max_element_count) const {
    const Expr part = operand.slice(first_partition_);
    Dims unsplittable_axes;
    for (int axis = 0; axis < part.shape.size(); ++axis) {
      if (operand.labels[axis] == unsplittable) unsplittable_axes.push_back(axis);
    }
    std::optional<Layout> oversized_layout;
    part.for_each_buffer([&](int, DType buffer_dtype, const Layout& layout) {
      if (layout.get_storage_span() <= limits_.get_max_span(buffer_dtype)) return;
      const Layout unsplittable_layout = layout.select_axes(unsplittable_axes);
      if (unsplittable_layout.get_storage_span() >
          std::max(limits_.get_max_span(buffer_dtype) / 2,
                   unsplittable_layout.get_unique_element_count())) {
        max_element_count = std::min(
            max_element_count, limits_.get_max_span(dtype));  // staged through a contiguous copy
      } else {
        oversized_layout = layout;
      }
    });
    if (!oversized_layout && part.shape.product() <= max_element_count) return std::nullopt;

    // Select the axis with the largest memory span, or without `oversized_layout` the longest axis.
    std::pair<int64_t, char> largest_span{0, unsplittable};
    for (int axis = 0; axis < part.shape.size(); ++axis) {
      const int64_t span = (part.shape[axis] - 1) *
                           (oversized_layout ? std::abs(oversized_layout->strides[axis]) : 1);
      if (!unsplittable_axes.contains(axis))
        largest_span = std::max(largest_span, {span, operand.labels[axis]});
    }
    if (largest_span.first == 0) limits_.throw_memory_error(traits_.name, part.shape);
    return largest_span.second;
  }

  const BindingLimits& limits_;
  PrimitiveTraits traits_;
  std::vector<LabeledOperand<InputExpr>> inputs_;
  std::vector<LabeledOperand<OutputExpr>> outputs_;
  std::string kept_labels_, reduced_labels_;
  Partition first_partition_;
};

class PartitionEmitter {
 public:
  PartitionEmitter(const Capabilities& device, std::vector<int64_t>& buffer_bytes)
      : limits_(device), buffer_bytes_(buffer_bytes) {}

  std::vector<FusedOp> emit_partitions(FusedOp fused_op) && {
    add_fused_op(std::move(fused_op));
    return std::move(fused_ops_);
  }

 private:
  void add_fused_op(FusedOp fused_op) {
    if (limits_.can_bind(fused_op)) return fused_ops_.push_back(std::move(fused_op));
    if (fused_op.primitive && !fused_op.primitive->traits.output_regions.empty()) {
      for (size_t i = 0; i < fused_op.inputs.size(); ++i)
        add_elementwise(OutputExpr::make(fused_op.inputs[i], fused_op.outputs[0].stores[0].slot,
                                         fused_op.primitive->traits.output_regions[i]));
      return;
    }
    const Partitioner partitioner(fused_op, limits_);
    for (const Partition& partition : partitioner.list_output_partitions()) {
      std::vector<FusedOp> parts;
      for (const Partition& part : partitioner.list_reduction_partitions(partition))
        parts.push_back(partitioner.slice(fused_op.primitive, part));
      parts.size() == 1 ? add_with_contiguous_copies(std::move(parts[0]))
                        : add_split_reduction(std::move(parts));
    }
  }

  void add_elementwise(OutputExpr output) { add_fused_op({nullptr, {}, {std::move(output)}}); }

  // Each of `parts` writes its reduction states to one row of a scratch buffer.
  void add_split_reduction(std::vector<FusedOp> parts) {
    const Reduction kind = parts[0].primitive->traits.partial_reduction;
    FusedOp final_reduction{make_state_reduction(kind), {}, parts[0].outputs};
    const Shape shape = final_reduction.outputs[0].shape;
    const bool returns_index = kind == Reduction::ArgMax || kind == Reduction::ArgMin;
    const DType element_dtype =
        returns_index ? parts[0].inputs[0].get_dtype() : final_reduction.outputs[0].result_dtype;
    const Monoid monoid =
        make_monoid(kind, get_compute_type(element_dtype), final_reduction.outputs.size());
    for (const DType dtype : monoid.state_dtypes)
      final_reduction.inputs.push_back(
          allocate_scratch(dtype, {std::ssize(parts), shape.product()}));
    int64_t offset = 0;
    for (FusedOp& part : parts) {
      part.outputs.clear();
      for (const InputExpr& states : final_reduction.inputs) {
        Store& store =
            part.outputs
                .emplace_back(OutputExpr::make(states.leaves[0].slot, states.get_dtype(), shape))
                .stores[0];
        store.layout.offset = offset;
        store.fills_buffer = false;
      }
      offset += shape.product();
      add_with_contiguous_copies(std::move(part));
    }
    add_with_contiguous_copies(std::move(final_reduction));
  }

  // Adds `fused_op`, staging through a contiguous copy each operand that still exceeds a binding.
  void add_with_contiguous_copies(FusedOp fused_op) {
    for (InputExpr& input : fused_op.inputs) {
      if (limits_.can_bind(input)) continue;
      InputExpr copy = allocate_scratch(input.get_dtype(), input.shape);
      add_elementwise(OutputExpr::make(input, copy.leaves[0].slot, copy.leaves[0].layout));
      input = std::move(copy);
    }
    std::vector<OutputExpr> epilogues;
    for (OutputExpr& output : fused_op.outputs) {
      if (limits_.can_bind(output)) continue;
      const Leaf copy = allocate_scratch(output.result_dtype, output.shape).leaves[0];
      *std::ranges::find(output.leaves, Leaf::Kind::Result, &Leaf::kind) = copy;
      epilogues.push_back(
          std::exchange(output, OutputExpr::make(copy.slot, output.result_dtype, output.shape)));
    }
    fused_ops_.push_back(std::move(fused_op));
    for (OutputExpr& epilogue : epilogues) add_elementwise(std::move(epilogue));
  }

  InputExpr allocate_scratch(DType dtype, const Shape& shape) {
    buffer_bytes_.push_back(get_byte_count(dtype, shape.product()));
    return InputExpr::make(static_cast<int>(buffer_bytes_.size()) - 1, dtype, shape);
  }

  BindingLimits limits_;
  std::vector<int64_t>& buffer_bytes_;
  std::vector<FusedOp> fused_ops_;
};

}  // namespace

std::vector<FusedOp> partition_fused_op(FusedOp fused_op, const Capabilities& device,
                                        std::vector<int64_t>& buffer_bytes) {
  fused_op.for_each_buffer([&](int slot, DType, const Layout&) {
    runtime::check_buffer_size(device, buffer_bytes[slot]);
  });
  return PartitionEmitter(device, buffer_bytes).emit_partitions(std::move(fused_op));
}

}  // namespace treadle::kernels
