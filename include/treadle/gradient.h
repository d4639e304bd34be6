// Reverse-mode automatic differentiation. Gradients are ordinary lazy arrays, so they can be fused,
// compiled and differentiated again.
#pragma once

#include <functional>

#include "treadle/variable.h"

namespace treadle {

// Returns `x` detached from the tape, so that differentiation treats it as a constant.
Array stop_gradient(const Array& x);

// Returns `result` with a custom vector-Jacobian product. `backward` receives the gradient of the
// result and the result, and returns one gradient for each of `inputs`.
using Backward = std::function<Arrays(const Array& gradient, const Array& result)>;
Array with_gradient(const Array& result, const Arrays& inputs, Backward backward);

// An absent gradient corresponds to PyTorch's None: it holds zeros, and optimizers skip its
// parameter. `vjp` returns one for each array that the outputs do not depend on. It stays absent
// through views, `astype`, clipping, multiplication, division by another array, addition of another
// absent gradient, and compiled functions.
bool is_absent_gradient(const Array& gradient);
Array make_absent_gradient(const Array& parameter);

struct Vjp {
  Arrays outputs;
  // Maps one cotangent per output to the gradients of the primals, then those of the variables.
  std::function<Arrays(const Arrays& cotangents)> pullback;
};

// Runs `f` on the primals. The variables are differentiated wherever `f` reads them.
Vjp vjp(const std::function<Arrays(const Arrays&)>& f, const Arrays& primals,
        const Variables& variables = {});

struct ValueAndGrad {
  Array value;
  Arrays grads;
};

// `f` returns a floating-point array of one element. The gradients are in `vjp`'s order.
ValueAndGrad value_and_grad(const std::function<Array(const Arrays&)>& f, const Arrays& primals,
                            const Variables& variables = {});
ValueAndGrad value_and_grad(const std::function<Array()>& f, const Variables& variables);

// The derivative of a function of one array.
std::function<Array(const Array&)> grad(std::function<Array(const Array&)> f);

}  // namespace treadle
