#include "graph/slice_update.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "kernels/core/map.h"

namespace treadle::graph {
namespace {

// A launch takes at least as long as copying this many bytes.
constexpr int64_t launch_cost_bytes = 64 << 10;

// The indices [start, start + shape) of an array.
struct Box {
  Dims start;
  Shape shape;

  // Restricts `layout`, which holds the elements of this box, to those of `part`.
  Layout slice(Layout layout, const Box& part) const {
    for (int axis = 0; axis < shape.size(); ++axis)
      layout = layout.slice_axis(axis, part.start[axis] - start[axis], part.shape[axis]);
    return layout;
  }

  Box intersect(const Box& other) const {
    Box result;
    for (int axis = 0; axis < shape.size(); ++axis) {
      result.start.push_back(std::max(start[axis], other.start[axis]));
      const int64_t end =
          std::min(start[axis] + shape[axis], other.start[axis] + other.shape[axis]);
      result.shape.push_back(std::max<int64_t>(end - result.start[axis], 0));
    }
    return result;
  }
};

Box make_full_box(const Shape& shape) { return {Dims::filled(shape.size(), 0), shape}; }

struct BoxView {
  Box box;
  Layout layout;  // indexes the row-major order of `box`
};

// Expresses `view`, which indexes the row-major order of `shape`, over its bounding box.
std::optional<BoxView> find_bounding_box(const Layout& view, const Shape& shape) {
  BoxView result{{}, {view.shape, Dims::filled(view.shape.size(), 0)}};
  for (int axis = 0; axis < shape.size(); ++axis) {
    Layout coordinate{shape, Dims::filled(shape.size(), 0)};
    coordinate.strides[axis] = 1;
    const std::optional<Layout> viewed = compose_layouts(view, coordinate);
    if (!viewed) return std::nullopt;
    const int64_t start = viewed->get_storage_begin();
    const int64_t extent = viewed->get_storage_span();
    result.box.start.push_back(start);
    result.box.shape.push_back(extent);
    result.layout.offset = result.layout.offset * extent + viewed->offset - start;
    for (int i = 0; i < view.shape.size(); ++i)
      result.layout.strides[i] = result.layout.strides[i] * extent + viewed->strides[i];
  }
  return result;
}

// The elements of `box` are those of an operand. The reference is weak, so that it neither retains
// the operand's buffer nor makes it a live output.
struct Write {
  Box box;
  std::weak_ptr<Node> node;
  Layout layout;

  Operand read(const Box& part) const { return {node.lock(), box.slice(layout, part)}; }
};

}  // namespace

// The writes of one chain of slice updates, indexed by location. It describes only the chain's
// latest version.
class UpdateLog {
 public:
  // Elements are numbered in an axis order in which writes like `first_box` are contiguous ranges,
  // whether they are rows, columns or single elements.
  UpdateLog(const Operand& base, const Box& first_box)
      : root_{make_full_box(base.layout.shape), base.node, base.layout} {
    const Shape& shape = base.layout.shape;
    Dims order = make_axis_range(0, shape.size());
    std::ranges::stable_sort(order, {}, [&](int64_t axis) {
      return std::pair(first_box.shape[axis] == shape[axis], first_box.shape[axis] > 1);
    });
    numbering_ = Layout::make_contiguous(shape);
    int64_t stride = 1;
    for (int i = order.size() - 1; i >= 0; --i) {
      numbering_.strides[order[i]] = stride;
      stride *= shape[order[i]];
    }
  }

  // Records `write`, which turns `previous` (null for the root) into `next`. Fails if `previous` is
  // not the latest version, or if the box is not a contiguous range.
  bool try_append(const Node* previous, const Node& next, const Write& write) {
    const Layout range = root_.box.slice(numbering_, write.box);
    const std::scoped_lock lock(mutex_);
    if (previous != latest_ || root_.node.expired() ||
        range.get_storage_span() != write.box.shape.product())
      return false;
    const auto first = split_segment(range.get_storage_begin());
    const auto last = split_segment(range.get_storage_end());
    segments_.emplace_hint(segments_.erase(first, last), range.get_storage_begin(),
                           Segment{range.get_storage_end(), ++write_count_, write});
    latest_ = &next;
    return true;
  }

  // The writes that determine `box` in `version`, oldest first, starting with one that covers it.
  // Empty if `version` is not the latest, or if there may be more than `max_count`.
  std::vector<Write> find_writes(const Node& version, const Box& box, int64_t max_count) const {
    const Layout range = root_.box.slice(numbering_, box);
    const std::scoped_lock lock(mutex_);
    if (&version != latest_) return {};
    auto entry = segments_.upper_bound(range.get_storage_begin());
    if (entry != segments_.begin() && std::prev(entry)->second.end > range.get_storage_begin())
      --entry;
    std::map<int64_t, const Write*> by_age;
    for (int64_t count = 0; entry != segments_.end() && entry->first < range.get_storage_end();
         ++entry) {
      if (++count > max_count) return {};
      by_age.emplace(entry->second.sequence_number, &entry->second.write);
    }
    std::vector<Write> writes{root_};
    for (const auto& [sequence_number, write] : by_age) {
      const int64_t overlap_count = write->box.intersect(box).shape.product();
      if (overlap_count == box.shape.product()) writes.clear();
      if (overlap_count > 0) writes.push_back(*write);
    }
    return writes;
  }

 private:
  // A range of `numbering_` that `write` was the last to store to.
  struct Segment {
    int64_t end, sequence_number;
    Write write;
  };
  using Segments = std::map<int64_t, Segment>;  // disjoint, keyed by their start

  // Returns the first segment at or after `index`, after splitting one that straddles it.
  Segments::iterator split_segment(int64_t index) {
    const auto next = segments_.lower_bound(index);
    if (next == segments_.begin() || std::prev(next)->second.end <= index) return next;
    const auto tail = segments_.emplace_hint(next, index, std::prev(next)->second);
    std::prev(tail)->second.end = index;
    return tail;
  }

  Write root_;
  Layout numbering_;
  mutable std::mutex mutex_;
  const Node* latest_ = nullptr;
  int64_t write_count_ = 0;
  Segments segments_;
};

Operand make_slice_update(const Operand& base, Operand values, const Layout& region) {
  const Shape& shape = base.layout.shape;
  // A forwarded scalar must report the array's device.
  if (const Node& node = *values.node; node.kind == Node::Kind::Constant && node.context == nullptr)
    values = make_constant(node.dtype, node.bits, region.shape, base.node->context);

  // The Call node owns the log through its primitive, so that evaluating the chain frees it.
  struct LoggedPrimitive {
    kernels::PrimitivePtr primitive;
    std::shared_ptr<UpdateLog> log{};
  };
  const auto owner = std::make_shared<LoggedPrimitive>(
      LoggedPrimitive{kernels::make_region_copy({Layout::make_contiguous(shape), region})});
  Operand result = make_call("set", {owner, owner->primitive.get()}, {base, values},
                             {{base.node->dtype, shape}})[0];

  const std::optional<BoxView> target = find_bounding_box(region, shape);
  if (!target || !target->layout.is_contiguous() ||
      target->box.shape.product() != region.shape.product())
    return result;
  const std::optional<Layout> layout = reshape(values.layout, target->box.shape);
  if (!layout) return result;
  const Write write{target->box, values.node, *layout};
  if (base.node->is_pending() && base.node->shape == shape && base.is_full_view())
    owner->log = base.node->update_log.lock();
  if (!owner->log || !owner->log->try_append(base.node.get(), *result.node, write)) {
    owner->log = std::make_shared<UpdateLog>(base, write.box);
    if (!owner->log->try_append(nullptr, *result.node, write)) return result;
  }
  result.node->update_log = owner->log;
  return result;
}

std::optional<Operand> forward_slice_updates(const Operand& view) {
  const Node& node = *view.node;
  const std::shared_ptr<UpdateLog> log = node.is_pending() ? node.update_log.lock() : nullptr;
  if (!log || view.layout.shape.product() == 0) return std::nullopt;
  const std::optional<BoxView> source = find_bounding_box(view.layout, node.shape);
  if (!source) return std::nullopt;
  const Box& box = source->box;
  // Assembling the box takes a launch per write, in place of one copy of the whole array.
  const int64_t saved_bytes =
      node.get_byte_count() - get_byte_count(node.dtype, box.shape.product());
  const int64_t max_launch_count = std::max<int64_t>(saved_bytes / launch_cost_bytes, 1);
  const std::vector<Write> writes = log->find_writes(node, box, max_launch_count);
  if (writes.empty() || std::ssize(writes) > max_launch_count) return std::nullopt;

  Operands parts;
  std::vector<Layout> regions;
  for (const Write& write : writes) {
    const Box part = write.box.intersect(box);
    parts.push_back(write.read(part));
    if (!parts.back().node || parts.back().node->context != node.context) return std::nullopt;
    regions.push_back(box.slice(Layout::make_contiguous(box.shape), part));
  }
  const Operand assembled = parts.size() == 1
                                ? parts[0]
                                : make_call("index", kernels::make_region_copy(regions), parts,
                                            {{node.dtype, box.shape}})[0];
  const std::optional<Layout> layout = compose_layouts(source->layout, assembled.layout);
  return layout ? std::optional(Operand{assembled.node, *layout}) : std::nullopt;
}

}  // namespace treadle::graph
