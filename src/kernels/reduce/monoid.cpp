#include "kernels/reduce/monoid.h"

#include <numbers>

#include "treadle/lang/math.h"

namespace treadle::kernels {
namespace {

using namespace lang;

// The identity of max (the lowest value) or of min (the highest).
Value get_min_max_identity(Type type, bool is_max) {
  if (is_float(type))
    return cast_to_dtype(F32(is_max ? -infinity : infinity), get_storage_dtype(type));
  const IntegerInfo range = iinfo(get_storage_dtype(type));
  return make_constant(type, is_max ? static_cast<uint64_t>(range.min) : range.max);
}

// A monoid whose state is one value of `type` per input.
Monoid make_simple_monoid(Type type, size_t input_count, const std::function<Value()>& identity,
                          const std::function<Value(Value, Value)>& combine) {
  return {[=] { return Values(input_count, identity()); },
          [](const Values& elements) { return elements; }, make_componentwise_combine(combine),
          std::vector(input_count, get_storage_dtype(type))};
}

Monoid make_min_max_monoid(Type type, bool is_max) {
  return make_simple_monoid(
      type, 1, [=] { return get_min_max_identity(type, is_max); },
      [=](Value a, Value b) {
        return visit(a, [&]<class T>(T x) { return is_max ? maximum(x, T(b)) : minimum(x, T(b)); });
      });
}

// The state is the selected element's index and its unsigned order key.
template <class Key, class Float>
Monoid make_arg_min_max_monoid(bool is_max) {
  const auto lift = [=](const Values& elements) {
    const Value x = elements[0];
    const Key key = is_max ? Key(make_order_key(x)) : ~Key(make_order_key(x));
    return Values{elements[1],
                  is_float(x.get_type()) ? select(isnan(Float(x)), ~Key(0), key) : key};
  };
  const auto combine = [](const Values& a, const Values& b) {
    const Bool selects_b =
        Key(b[1]) > Key(a[1]) || (Key(b[1]) == Key(a[1]) && I32(b[0]) < I32(a[0]));
    return Values{select(selects_b, b[0], a[0]), select(selects_b, b[1], a[1])};
  };
  return {[] { return Values{I32(INT32_MAX), Key(0)}; },
          lift,
          combine,
          {int32, get_storage_dtype(Key::kind)}};
}

// Online softmax. The maximum is clamped to finite values, which avoids inf - inf. An element of
// +inf makes the sum infinite instead, and a NaN makes it NaN.
Monoid make_sum_exp_monoid() {
  constexpr float max_float = std::numeric_limits<float>::max();
  const auto lift = [=](const Values& elements) {
    const F32 x(elements[0]);
    const Bool finite = isfinite(x);
    return Values{select_bits(finite, x, copysign(max_float, x)),
                  select_bits(finite, 1, select_bits(signbit(x) && isinf(x), 0, x))};
  };
  const auto combine = [](const Values& a, const Values& b) {
    const Bool a_is_greater = F32(a[0]) > F32(b[0]);
    const F32 scale =
        native::exp2(max(abs(F32(a[0]) - F32(b[0])) * -std::numbers::log2e_v<float>, -150));
    return Values{max(F32(a[0]), F32(b[0])), multiply_add(select(a_is_greater, b[1], a[1]), scale,
                                                          select(a_is_greater, a[1], b[1]))};
  };
  return {[=] { return Values{F32(-max_float), F32(0)}; }, lift, combine, {float32, float32}};
}

// Parallel Welford update (Chan, Golub and LeVeque) of the mean, the squared deviations and count.
Monoid make_moments_monoid() {
  const auto lift = [](const Values& elements) { return Values{elements[0], F32(0), F32(1)}; };
  const auto combine = [](const Values& a, const Values& b) {
    const F32 count = F32(a[2]) + F32(b[2]);
    const F32 delta = F32(b[0]) - F32(a[0]);
    const F32 shift = delta * (F32(b[2]) / max(count, 1));
    return Values{F32(a[0]) + shift,
                  native::fma(opaque(shift * F32(a[2])), delta, F32(a[1]) + F32(b[1])), count};
  };
  return {
      [] { return Values(3, opaque(F32(0))); }, lift, combine, {float32, float32, float32}, true};
}

}  // namespace

std::string_view get_reduction_name(Reduction kind) {
  constexpr std::array names{"sum", "prod", "max", "min", "argmax", "argmin", "sum_exp", "moments"};
  return names.at(static_cast<size_t>(kind));
}

Monoid make_monoid(Reduction kind, Type type, size_t input_count) {
  switch (kind) {
    case Reduction::Sum:
      return make_simple_monoid(
          type, input_count, [=] { return make_constant(type, 0); }, add_values);
    case Reduction::Product:
      return make_simple_monoid(
          type, 1,
          [=] {
            return visit(make_constant(type, 0),
                         []<class T>(T) { return T(typename T::HostType{1}); });
          },
          [=](Value a, Value b) { return emit(Op::Multiply, type, a, b); });
    case Reduction::Max:
    case Reduction::Min: return make_min_max_monoid(type, kind == Reduction::Max);
    case Reduction::ArgMax:
    case Reduction::ArgMin:
      return is_64_bit(type) ? make_arg_min_max_monoid<U64, F64>(kind == Reduction::ArgMax)
                             : make_arg_min_max_monoid<U32, F32>(kind == Reduction::ArgMax);
    case Reduction::SumExp: return make_sum_exp_monoid();
    default: return make_moments_monoid();
  }
}

}  // namespace treadle::kernels
