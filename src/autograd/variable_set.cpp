#include "autograd/variable_set.h"

#include <algorithm>
#include <atomic>
#include <iterator>

namespace treadle::ops {
namespace {

constexpr std::uint64_t first_variable_id = std::uint64_t{1} << 32U;  // lower ids are arguments

}  // namespace

VariableSet::VariableSet(Ranges ranges)
    : ranges_(ranges.empty() ? nullptr : std::make_shared<const Ranges>(std::move(ranges))) {}

VariableSet VariableSet::make_unique_id() {
  static std::atomic<std::uint64_t> next_id = first_variable_id;
  const std::uint64_t id = next_id++;
  return VariableSet(Ranges{{id, id + 1}});
}

VariableSet VariableSet::make_argument_id(std::size_t index) {
  return VariableSet(Ranges{{index, index + 1}});
}

bool VariableSet::intersects(const VariableSet& other) const {
  return !empty() && !other.empty() && std::ranges::any_of(*other.ranges_, [&](Range range) {
    const auto candidate = std::ranges::upper_bound(*ranges_, range.begin, {}, &Range::end);
    return candidate != ranges_->end() && candidate->begin < range.end;
  });
}

bool VariableSet::contains(const VariableSet& other) const {
  return std::ranges::all_of(*other.ranges_, [&](Range range) {
    const auto candidate = std::ranges::lower_bound(*ranges_, range.end, {}, &Range::end);
    return candidate != ranges_->end() && candidate->begin <= range.begin;
  });
}

VariableSet VariableSet::merge(const VariableSet& other) const {
  if (contains(other)) return *this;
  if (other.contains(*this)) return other;
  Ranges merged;
  merged.reserve(ranges_->size() + other.ranges_->size());
  std::ranges::merge(*ranges_, *other.ranges_, std::back_inserter(merged), {}, &Range::begin,
                     &Range::begin);
  auto last = merged.begin();
  for (const Range range : merged) {
    if (range.begin > last->end) {
      *++last = range;
    } else {
      last->end = std::max(last->end, range.end);
    }
  }
  merged.erase(last + 1, merged.end());
  return VariableSet(std::move(merged));
}

std::vector<std::size_t> VariableSet::extract_argument_indices() {
  std::vector<std::size_t> indices;
  if (empty()) return indices;
  auto range = ranges_->begin();
  for (; range != ranges_->end() && range->begin < first_variable_id; ++range) {
    for (std::uint64_t index = range->begin; index < range->end; ++index) indices.push_back(index);
  }
  *this = VariableSet(Ranges(range, ranges_->end()));
  return indices;
}

}  // namespace treadle::ops
