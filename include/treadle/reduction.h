// Reductions, scans and sorting.
#pragma once

#include "treadle/array.h"

namespace treadle {

struct ReduceOptions {
  Axes axis{};
  bool keepdims = false;
};

// Without a dtype, bool and signed integers sum as int64, and unsigned integers as uint64.
struct SumOptions {
  Axes axis{};
  std::optional<DType> dtype{};
  bool keepdims = false;
};

struct VarianceOptions {
  Axes axis{};
  double correction = 0;
  bool keepdims = false;
};

// Without `axis`, the result is an index into the flattened array.
struct SearchOptions {
  std::optional<std::int64_t> axis{};
  bool keepdims = false;
};

Array sum(const Array& x, const SumOptions& options = {});
Array prod(const Array& x, const SumOptions& options = {});
Array mean(const Array& x, const ReduceOptions& options = {});
Array max(const Array& x, const ReduceOptions& options = {});
Array min(const Array& x, const ReduceOptions& options = {});
Array any(const Array& x, const ReduceOptions& options = {});
Array all(const Array& x, const ReduceOptions& options = {});
Array logsumexp(const Array& x, const ReduceOptions& options = {});
Array var(const Array& x, const VarianceOptions& options = {});
Array std(const Array& x, const VarianceOptions& options = {});

// Ties return the first index. NaN takes precedence over every other value.
Array argmax(const Array& x, const SearchOptions& options = {});
Array argmin(const Array& x, const SearchOptions& options = {});

struct CumulativeOptions {
  std::optional<std::int64_t> axis{};  // optional if x has rank 1
  std::optional<DType> dtype{};
  bool include_initial = false;
};
Array cumulative_sum(const Array& x, const CumulativeOptions& options = {});

// Sorting is always stable, and orders NaN as the largest value.
struct SortOptions {
  std::int64_t axis = -1;
  bool descending = false;
};
Array sort(const Array& x, const SortOptions& options = {});
Array argsort(const Array& x, const SortOptions& options = {});

struct TopKOptions {
  std::int64_t axis = -1;
  bool largest = true;
};
struct TopK {
  Array values, indices;
};
TopK topk(const Array& x, std::int64_t k, const TopKOptions& options = {});

}  // namespace treadle
