// The set of variables that an array was computed from. `vjp` uses it to detect an array that
// depends on a differentiated variable but is not on its tape, whose gradient would be lost.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace treadle::ops {

// An immutable set of variable ids. Ids are sequential, so a model's parameters form few ranges.
// The empty set allocates nothing.
class VariableSet {
 public:
  VariableSet() = default;
  // Returns a set that holds one newly allocated id.
  static VariableSet make_unique_id();
  // Returns a set that stands for argument `index` of a traced function.
  static VariableSet make_argument_id(std::size_t index);

  bool empty() const { return ranges_ == nullptr; }
  bool intersects(const VariableSet& other) const;
  // Returns one of the operands, without allocating, if it contains the other.
  friend VariableSet operator|(const VariableSet& a, const VariableSet& b) {
    return b.empty() || a.is_same(b) ? a : (a.empty() ? b : a.merge(b));
  }
  // Whether both share one representation, which implies that they are equal.
  bool is_same(const VariableSet& other) const { return ranges_ == other.ranges_; }

  // Removes the ids of `make_argument_id`, and returns their indices.
  std::vector<std::size_t> extract_argument_indices();

 private:
  struct Range {
    std::uint64_t begin, end;
  };
  using Ranges = std::vector<Range>;  // sorted, disjoint and not adjacent

  explicit VariableSet(Ranges ranges);
  bool contains(const VariableSet& other) const;
  VariableSet merge(const VariableSet& other) const;

  std::shared_ptr<const Ranges> ranges_;
};

}  // namespace treadle::ops
