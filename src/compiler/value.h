// The values that a plan computes, before they are assigned to buffers.
#pragma once

#include <utility>

#include "runtime/launch.h"

namespace treadle::graph {

// A node's id, or, from the graph's size on, a temporary that partitioning or lowering added. Each
// value is written once, before it is read.
enum class ValueId : int {                // NOLINT(performance-enum-size)
  ErrorFlags = runtime::error_flag_slot,  // the device's error flags, which belong to no plan
};

// A vector that only a ValueId can index.
template <class T>
struct ValueMap {
  std::vector<T> items;

  T& operator[](ValueId id) { return items[std::to_underlying(id)]; }
  const T& operator[](ValueId id) const { return items[std::to_underlying(id)]; }
  size_t size() const { return items.size(); }
  ValueId append(T item) {
    items.push_back(std::move(item));
    return static_cast<ValueId>(items.size() - 1);
  }
};

using ValueArgument = runtime::BasicBufferArgument<ValueId>;
using ValueLaunch = runtime::BasicLaunch<ValueId>;

}  // namespace treadle::graph
