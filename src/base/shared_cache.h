// A thread-safe LruCache.
#pragma once

#include <mutex>
#include <optional>

#include "base/cache.h"

namespace treadle {

// Values are returned by copy, so `Value` should be a pointer or a scalar.
template <class Value>
class SharedCache {
 public:
  explicit SharedCache(size_t generation_capacity,
                       LruCache<Value>::EntryCostFunction get_entry_cost = nullptr)
      : cache_(generation_capacity, get_entry_cost) {}

  std::optional<Value> find(Digest key) {
    const std::scoped_lock lock(mutex_);
    const Value* found = cache_.find(key);
    return found != nullptr ? std::optional(*found) : std::nullopt;
  }

  // Returns the cached value, which is `value` unless another thread inserted one first.
  Value insert(Digest key, Value value) {
    const std::scoped_lock lock(mutex_);
    return cache_.find_or_create(key, [&] { return std::move(value); });
  }

  // `factory` runs without the lock, so a slow one delays no other thread.
  Value find_or_create(Digest key, const auto& factory) {
    std::optional<Value> found = find(key);
    return found ? *std::move(found) : insert(key, factory());
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    cache_.clear();
  }

 private:
  std::mutex mutex_;
  LruCache<Value> cache_;
};

}  // namespace treadle
