#include "treadle/elementwise.h"

#include "operand.h"

namespace treadle::python {
namespace {

void bind_unary(nb::module_& module) {
  const auto def = [&](const char* name, Array (*f)(const Array&), const char* doc) {
    module.def(name, f, "x"_a, doc);
  };
  def("abs", abs, "The absolute value.");
  def("acos", acos, "The inverse cosine.");
  def("acosh", acosh, "The inverse hyperbolic cosine.");
  def("asin", asin, "The inverse sine.");
  def("asinh", asinh, "The inverse hyperbolic sine.");
  def("atan", atan, "The inverse tangent.");
  def("atanh", atanh, "The inverse hyperbolic tangent.");
  def("bitwise_invert", bitwise_invert, "~x.");
  def("ceil", ceil, "Rounds up to an integer.");
  def("conj", positive, "The complex conjugate, which for a real array is itself.");
  def("cos", cos, "The cosine.");
  def("cosh", cosh, "The hyperbolic cosine.");
  def("erf", erf, "The error function.");
  def("exp", exp, "e to the power x.");
  def("expm1", expm1, "exp(x) - 1, accurate near zero.");
  def("floor", floor, "Rounds down to an integer.");
  def("isfinite", isfinite, "Whether each element is neither infinite nor NaN.");
  def("isinf", isinf, "Whether each element is infinite.");
  def("isnan", isnan, "Whether each element is NaN.");
  def("log", log, "The natural logarithm.");
  def("log10", log10, "The logarithm to base 10.");
  def("log1p", log1p, "log(1 + x), accurate near zero.");
  def("log2", log2, "The logarithm to base 2.");
  def("logical_not", logical_not, "Whether each element is false or zero.");
  def("negative", negative, "-x.");
  def("positive", positive, "+x.");
  def("real", positive, "The real part, which for a real array is itself.");
  def("reciprocal", reciprocal, "1 / x.");
  def("round", round, "Rounds to the nearest integer, with ties to even.");
  def("rsqrt", rsqrt, "1 / sqrt(x).");
  def("sign", sign, "-1, 0 or 1, and NaN for NaN.");
  def("signbit", signbit, "Whether the sign bit is set, as it is for -0.0.");
  def("sin", sin, "The sine.");
  def("sinh", sinh, "The hyperbolic sine.");
  def("sqrt", sqrt, "The square root.");
  def("square", square, "x * x.");
  def("tan", tan, "The tangent.");
  def("tanh", tanh, "The hyperbolic tangent.");
  def("trunc", trunc, "Rounds towards zero.");
}

void bind_binary(nb::module_& module) {
  const auto def = [&](const char* name, Array (*f)(const Array&, const Array&), const char* doc) {
    module.def(name, promote_lists(f), "x1"_a, "x2"_a, doc);
  };
  def("add", add, "x1 + x2. Integers wrap.");
  def("atan2", atan2, "The angle of the point (x2, x1), from -pi to pi.");
  def("bitwise_and", bitwise_and, "x1 & x2.");
  def("bitwise_left_shift", bitwise_left_shift, "x1 << x2.");
  def("bitwise_or", bitwise_or, "x1 | x2.");
  def("bitwise_right_shift", bitwise_right_shift,
      "x1 >> x2, which keeps the sign of a signed integer.");
  def("bitwise_xor", bitwise_xor, "x1 ^ x2.");
  def("copysign", copysign, "The magnitude of x1 with the sign of x2.");
  def("divide", divide, "x1 / x2. Integers give float32.");
  def("equal", equal, "x1 == x2.");
  def("floor_divide", floor_divide, "x1 // x2. An integer divided by zero gives 0.");
  def("greater", greater, "x1 > x2.");
  def("greater_equal", greater_equal, "x1 >= x2.");
  def("hypot", hypot, "sqrt(x1**2 + x2**2), without intermediate overflow.");
  def("less", less, "x1 < x2.");
  def("less_equal", less_equal, "x1 <= x2.");
  def("logaddexp", logaddexp, "log(exp(x1) + exp(x2)), without intermediate overflow.");
  def("logical_and", logical_and, "Whether both are true.");
  def("logical_or", logical_or, "Whether either is true.");
  def("logical_xor", logical_xor, "Whether exactly one is true.");
  def("maximum", maximum, "The larger of each pair, or NaN if either is.");
  def("minimum", minimum, "The smaller of each pair, or NaN if either is.");
  def("multiply", multiply, "x1 * x2. Integers wrap.");
  def("nextafter", nextafter, "The next float after x1 in the direction of x2.");
  def("not_equal", not_equal, "x1 != x2.");
  def("pow", pow, "x1 ** x2.");
  def("remainder", remainder, "x1 % x2, with the sign of x2.");
  def("subtract", subtract, "x1 - x2. Integers wrap.");
}

}  // namespace

void bind_elementwise(nb::module_ module) {
  bind_unary(module);
  bind_binary(module);
  module.def("fma", promote_lists(fma), "x1"_a, "x2"_a, "x3"_a, "x1 * x2 + x3, rounded once.");
  module.def("where", promote_lists(where), "condition"_a, "x1"_a, "x2"_a,
             "x1 where the condition holds, else x2.");
  module.def(
      "clip",
      [](const Array& x, const std::optional<Operand>& min, const std::optional<Operand>& max) {
        const auto promote = [&](const Operand& bound) {
          return bound.promote(x.dtype() == float64);
        };
        return clip(x, min.transform(promote), max.transform(promote));
      },
      "x"_a, "min"_a = nb::none(), "max"_a = nb::none(),
      "Clamps each element to [min, max]. NaN propagates.");
}

}  // namespace treadle::python
