// Operands of a function that promotes them to one dtype. A list of Python floats is float32 on its
// own, but must not be rounded to float32 on its way to float64.
#pragma once

#include "casters.h"
#include "host.h"

namespace treadle::python {

struct Operand {
  Array value;
  nb::handle object;

  // Converts a list again if `has_float64_operand`.
  Array promote(bool has_float64_operand) const {
    const bool is_rounded_list = value.dtype() == float32 && is_sequence(object);
    return has_float64_operand && is_rounded_list ? from_python(object, {.dtype = float64}) : value;
  }
};

template <>
struct Conversion<Operand> : Conversion<Array> {
  static Operand load(nb::handle object) { return {Conversion<Array>::load(object), object}; }
  static nb::object dump(const Operand& operand) { return Conversion<Array>::dump(operand.value); }
};

// Wraps a function of arrays.
template <class... Arrays>
auto promote_lists(Array (*f)(const Arrays&...)) {
  return [f](std::conditional_t<true, const Operand&, Arrays>... operands) {
    const bool has_float64_operand = ((operands.value.dtype() == float64) || ...);
    return f(operands.promote(has_float64_operand)...);
  };
}

}  // namespace treadle::python
