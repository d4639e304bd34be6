// Bindings of reductions, sorting, matmul and tensor contractions.
#include "operand.h"
#include "treadle/linalg.h"
#include "treadle/reduction.h"

namespace treadle::python {

template <>
struct Conversion<TopK> {
  static constexpr auto name = const_name("treadle._types.TopK");
  static nb::object dump(const TopK& result) {
    return make_named_tuple("TopK", result.values, result.indices);
  }
};

namespace {

using OptionalAxis = std::optional<std::int64_t>;

// One overload for each options struct, whose fields become keyword arguments.

void def_reduction(nb::module_& module, const char* name,
                   Array (*f)(const Array&, const ReduceOptions&), const char* doc) {
  module.def(
      name, [f](const Array& x, const Axes& axis, bool keepdims) { return f(x, {axis, keepdims}); },
      "x"_a, "axis"_a = nb::none(), nb::kw_only(), "keepdims"_a = false, doc);
}

void def_reduction(nb::module_& module, const char* name,
                   Array (*f)(const Array&, const SumOptions&), const char* doc) {
  module.def(
      name,
      [f](const Array& x, const Axes& axis, std::optional<DType> dtype, bool keepdims) {
        return f(x, {axis, dtype, keepdims});
      },
      "x"_a, "axis"_a = nb::none(), nb::kw_only(), "dtype"_a = nb::none(), "keepdims"_a = false,
      doc);
}

void def_reduction(nb::module_& module, const char* name,
                   Array (*f)(const Array&, const VarianceOptions&), const char* doc) {
  module.def(
      name,
      [f](const Array& x, const Axes& axis, double correction, bool keepdims) {
        return f(x, {axis, correction, keepdims});
      },
      "x"_a, "axis"_a = nb::none(), nb::kw_only(), "correction"_a = 0.0, "keepdims"_a = false, doc);
}

void def_reduction(nb::module_& module, const char* name,
                   Array (*f)(const Array&, const SearchOptions&), const char* doc) {
  module.def(
      name,
      [f](const Array& x, OptionalAxis axis, bool keepdims) { return f(x, {axis, keepdims}); },
      "x"_a, "axis"_a = nb::none(), nb::kw_only(), "keepdims"_a = false, doc);
}

void def_reduction(nb::module_& module, const char* name,
                   Array (*f)(const Array&, const SortOptions&), const char* doc) {
  module.def(
      name,
      [f](const Array& x, std::int64_t axis, bool descending, bool /*stable*/) {
        return f(x, {axis, descending});
      },
      "x"_a, "axis"_a = -1, nb::kw_only(), "descending"_a = false, "stable"_a = true, doc);
}

Array call_tensordot(const Array& x1, const Array& x2, nb::handle axes) {
  if (PySequence_Check(axes.ptr()) == 0) return tensordot(x1, x2, load<Dims>(axes)[0]);
  if (nb::len(axes) != 2) {
    throw ValueError("tensordot: axes must be an integer or a pair of axis lists, got length " +
                     std::to_string(nb::len(axes)));
  }
  return tensordot(x1, x2, load<Dims>(axes[0]), load<Dims>(axes[1]));
}

}  // namespace

void bind_reductions(nb::module_ module) {
  def_reduction(module, "sum", sum,
                "The sum over some axes, or all. Integers sum as int64, or uint64 if unsigned.");
  def_reduction(module, "prod", prod, "The product over some axes, or all.");
  def_reduction(module, "mean", mean, "The mean over some axes, or all. Integers give float32.");
  def_reduction(module, "max", max, "The maximum over some axes, or all. NaN propagates.");
  def_reduction(module, "min", min, "The minimum over some axes, or all. NaN propagates.");
  def_reduction(module, "any", any, "Whether any element is true, over some axes or all.");
  def_reduction(module, "all", all, "Whether every element is true, over some axes or all.");
  def_reduction(module, "logsumexp", logsumexp, "log(sum(exp(x))), without intermediate overflow.");
  def_reduction(module, "var", var, "The variance of N elements, with divisor N - `correction`.");
  def_reduction(module, "std", treadle::std, "The square root of `var`.");
  def_reduction(module, "argmax", argmax, "The index of the first maximum, or of the first NaN.");
  def_reduction(module, "argmin", argmin, "The index of the first minimum, or of the first NaN.");
  def_reduction(module, "sort", sort,
                "Sorts along an axis, always stably. NaN compares as the largest value.");
  def_reduction(module, "argsort", argsort, "The indices that sort `x` along an axis.");
  module.def(
      "cumulative_sum",
      [](const Array& x, OptionalAxis axis, std::optional<DType> dtype, bool include_initial) {
        return cumulative_sum(x, {axis, dtype, include_initial});
      },
      "x"_a, "axis"_a = nb::none(), nb::kw_only(), "dtype"_a = nb::none(),
      "include_initial"_a = false,
      "The cumulative sum along `axis`, which is optional for a 1-D array.");
  module.def(
      "topk",
      [](const Array& x, std::int64_t k, std::int64_t axis, bool largest) {
        return topk(x, k, {axis, largest});
      },
      "x"_a, "k"_a, "axis"_a = -1, "largest"_a = true,
      "The `k` largest or smallest values along an axis, sorted, and their indices.");

  module.def("matmul", promote_lists(matmul), "x1"_a, "x2"_a,
             "Matrix multiplication of vectors, matrices, or batches of matrices that broadcast.");
  module.def(
      "vecdot",
      [](const Operand& x1, const Operand& x2, std::int64_t axis) {
        return vecdot(x1.promote(x2.value.dtype() == float64),
                      x2.promote(x1.value.dtype() == float64), axis);
      },
      "x1"_a, "x2"_a, "axis"_a = -1, "Dot products along an axis.");
  module.def(
      "tensordot", call_tensordot, "x1"_a, "x2"_a, "axes"_a = 2,
      "Contracts the last `axes` axes of x1 with the first of x2, or those listed for each.");
}

}  // namespace treadle::python
