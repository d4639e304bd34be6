// Workgroup collectives (all-reduce and exclusive prefix sum): shuffles within a subgroup, shared
// memory across subgroups. Every thread of the workgroup must call them.
#pragma once

#include "kernels/core/element.h"

namespace treadle::kernels {

using CombineFunction = std::function<Values(const Values&, const Values&)>;

// Reduces `values` over the threads whose indices differ only in the bits of `thread_mask`, and
// returns the result in each of those threads.
Values all_reduce(Values values, const CombineFunction& combine, uint32_t thread_mask);

// Extends the scalar function `combine` to `Values`, component by component.
CombineFunction make_componentwise_combine(const std::function<Value(Value, Value)>& combine);

// Reduces `items` as a balanced tree, which has less rounding error and more instruction-level
// parallelism than a sequential reduction.
template <class Item, class F>
Item reduce_tree(std::span<const Item> items, const F& combine) {
  if (items.size() == 1) return items.front();
  const Item front = reduce_tree(items.first(items.size() / 2), combine);
  return combine(front, reduce_tree(items.subspan(items.size() / 2), combine));
}

Value add_values(Value a, Value b);

// Exclusive prefix sum within each group of `thread_count` consecutive threads, a power of two.
Value exclusive_sum(Value value, int thread_count);

}  // namespace treadle::kernels
