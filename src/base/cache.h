// A bounded map with approximate least-recently-used (LRU) eviction.
#pragma once

#include <unordered_map>
#include <utility>

#include "base/hash.h"

namespace treadle {

// Entries are stored in two generations. A hit moves its entry to the young generation; when that
// is full, the old generation is evicted. Lookups therefore maintain no recency list.
template <class Value>
class LruCache {
 public:
  // The part of `generation_capacity` that one entry uses. Without this function, each costs 1.
  using EntryCostFunction = size_t (*)(const Value&);
  explicit LruCache(size_t generation_capacity, EntryCostFunction get_entry_cost = nullptr)
      : generation_capacity_(generation_capacity), get_entry_cost_(get_entry_cost) {}

  // Returns null on a miss. The pointer is valid until the next call on this cache.
  Value* find(Digest key) {
    if (const auto young_entry = young_.find(key); young_entry != young_.end())
      return &young_entry->second;
    auto old_entry = old_.extract(key);
    return old_entry ? &insert(key, std::move(old_entry.mapped())) : nullptr;
  }

  Value& insert(Digest key, Value value) {
    if (young_cost_ >= generation_capacity_) {
      old_ = std::exchange(young_, {});
      young_cost_ = 0;
    }
    young_cost_ += get_entry_cost_ != nullptr ? get_entry_cost_(value) : 1;
    return young_.insert_or_assign(key, std::move(value)).first->second;
  }

  template <class Factory>
  Value& find_or_create(Digest key, const Factory& factory) {
    Value* found = find(key);
    return found != nullptr ? *found : insert(key, factory());
  }

  void clear() {
    young_.clear();
    old_.clear();
    young_cost_ = 0;
  }

 private:
  std::unordered_map<Digest, Value, Digest::Hash> young_, old_;
  size_t generation_capacity_, young_cost_ = 0;
  EntryCostFunction get_entry_cost_;
};

}  // namespace treadle
