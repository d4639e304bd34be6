"""Gradients at singular points, infinities and overflows, against their limits or subgradients."""

import itertools
import math
from math import inf, nan

import numpy as np
import pytest

import treadle as tr
from treadle.nn import functional as F

NAMES = {**vars(tr), "F": F, "inf": inf}
SQRT_HALF = math.sqrt(0.5)


def assert_close(actual, expected):
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=3e-5, atol=1e-37)


# (expression of x, x, gradient of its sum)
UNARY_CASES = [
    ("sqrt(x)", [0, inf], [inf, 0]),
    ("rsqrt(x)", [0, inf], [-inf, 0]),
    ("reciprocal(x)", [0, inf, 1e-19], [-inf, 0, -1e38]),
    ("log(x)", [0, inf], [inf, 0]),
    ("log1p(x)", [-1, inf], [inf, 0]),
    ("exp(x)", [-inf, 100], [0, inf]),
    ("abs(x)", [0, -inf], [0, -1]),
    ("asin(x)", [-1, 1], [inf, inf]),
    ("atanh(x)", [-1, 1], [inf, inf]),
    ("acosh(x)", [1, 1e30, inf], [inf, 1e-30, 0]),
    ("asinh(x)", [-1e30, inf], [1e-30, 0]),
    ("atan(x)", [1e30, -inf], [0, 0]),
    ("erf(x)", [1e30, -inf], [0, 0]),
    ("tanh(x)", [1e30, -inf], [0, 0]),
    ("F.sigmoid(x)", [1e30, -1e30, inf, -inf], [0, 0, 0, 0]),
    *[
        (expression, [3e38, -3e38, inf, -inf], [1, 0, 1, 0])
        for expression in ("F.softplus(x)", "F.silu(x)", "F.gelu(x)", "F.gelu(x, 'tanh')")
    ],
    ("F.relu(x)", [0, inf, -inf], [0, 1, 0]),
    ("nn.fann.gaussian(x)", [inf, -1e30], [0, 0]),
    ("nn.fann.elliott(x)", [inf, -1e30], [0, 0]),
    ("clip(x, 0, 1)", [0, 1, -inf, inf], [1, 1, 0, 0]),
    ("max(x)", [inf, 1, inf], [0.5, 0, 0.5]),
    ("min(x)", [1, nan], [0, 1]),
    ("std(x)", [3, 3], [0, 0]),
    ("cumulative_sum(x)", [inf, 0, -inf], [3, 2, 1]),
    ("logsumexp(x)", [-inf, 0, 0], [0, 0.5, 0.5]),
    ("logsumexp(x)", [-inf, -inf], [0.5, 0.5]),
    ("logsumexp(x)", [inf, 1, inf], [0.5, 0, 0.5]),
    ("logsumexp(x)", [1e30, 1e30], [0.5, 0.5]),
    ("F.softmax(x, 0)[1]", [-inf, 0, 0], [0, 0.25, -0.25]),
    ("F.log_softmax(x, 0)[1]", [-inf, 0, 0], [0, 0.5, -0.5]),
    ("F.cross_entropy(x, asarray([0.0, 1, 0]))", [-inf, 0, 0], [0, -0.5, 0.5]),
    ("F.binary_cross_entropy_with_logits(x, ones(2))", [-1e30, 1e30], [-0.5, 0]),
    # An element that the output does not depend on has the gradient 0.
    ("where(x > 0, sqrt(x), 0)", [-1, 0, 4], [0, 0, 0.25]),
    ("where(x > 0, x * log(x), 0)", [0, 1], [0, 1]),
    ("where(x != 0, sin(x) / x, 1)", [0], [0]),
    ("where(x < 20, log1p(exp(x)), x)", [0, 1000], [0.5, 1]),
    ("where(isnan(x), 0, (x - 1) ** 2)", [nan, 3], [0, 4]),
    ("log(x)[1]", [0, 2], [0, 0.5]),
    ("maximum(log(x), -100)", [0, 2], [0, 0.5]),
    ("std(x, axis=1)[1]", [[nan, 0], [0, 2]], [[0, 0], [-0.5, 0.5]]),
    ("F.cross_entropy(x, asarray([-100, 0]))", [[-inf, -inf], [0, 0]], [[0, 0], [-0.5, 0.5]]),
    # NaN still propagates from an element that the output depends on.
    ("sqrt(x)", [-1, nan], [nan, nan]),
    ("logsumexp(x)", [nan, 0], [nan, nan]),
]


@pytest.mark.parametrize(("expression", "values", "expected"), UNARY_CASES)
def test_unary_gradient(expression, values, expected):
    gradient = tr.grad(lambda x: tr.sum(eval(expression, NAMES, {"x": x})))
    assert_close(gradient(tr.asarray(np.float32(values))), expected)


# name: [(x1, x2, gradient of x1, gradient of x2)]
BINARY_CASES = {
    "atan2": [(0, 0, 0, 0), (inf, 1, 0, 0), (inf, inf, 0, 0), (1e-30, 1e-30, 5e29, -5e29)],
    "hypot": [
        (0, 0, 0, 0),
        (3, -4, 0.6, -0.8),
        (-inf, 1, -1, 0),
        (inf, inf, SQRT_HALF, SQRT_HALF),
        (3e38, -3e38, SQRT_HALF, -SQRT_HALF),
        (3e-30, 4e-30, 0.6, 0.8),
    ],
    "logaddexp": [(-inf, -inf, 0.5, 0.5), (inf, inf, 0.5, 0.5), (-inf, 0, 0, 1), (inf, 0, 1, 0)],
    "pow": [
        (0, 0, 0, 0),
        (0, 1, 1, 0),
        (0, 3, 0, 0),
        (0, 0.5, inf, 0),
        (inf, -1, 0, 0),
        (0.5, inf, 0, 0),
        (2, -inf, 0, 0),
        (-2, 3, 12, nan),
    ],
    "divide": [(1, inf, 0, 0), (1, 0, inf, -inf), (1e30, 1e30, 1e-30, -1e-30)],
    "remainder": [(1, inf, 1, 0)],
    "maximum": [(1, 1, 0.5, 0.5), (inf, inf, 0.5, 0.5)],
    "copysign": [(0, -1, 0, 0), (inf, -1, -1, 0)],
}


@pytest.mark.parametrize("name", BINARY_CASES)
def test_binary_gradient(name):
    x1, x2, *expected = np.float32(BINARY_CASES[name]).T
    gradients = tr.grad(lambda a, b: tr.sum(getattr(tr, name)(a, b)), (0, 1))(x1, x2)
    assert_close(gradients, expected)


def test_hypot_gradient_survives_float16_overflow():
    x = tr.asarray(60_000.0, dtype=tr.float16)
    assert tr.grad(tr.hypot)(x, x).item() == np.float16(SQRT_HALF)


def test_prod_gradient_is_the_product_of_the_other_elements():
    rows = np.float32(list(itertools.product([0, -3, 1e20, -1e-30, inf, nan], repeat=4)))
    with np.errstate(all="ignore"):
        others = [np.delete(rows, i, axis=1).prod(axis=1, dtype="f8") for i in range(4)]
        expected = np.stack(others, axis=1).astype("f4")
    assert_close(tr.grad(lambda x: tr.sum(tr.prod(x, axis=1)))(rows), expected)


@pytest.mark.parametrize(
    ("expression", "values", "expected"),
    [
        ("prod(x)", [0, 0, -3], [[0, -3, 0], [-3, 0, 0], [0, 0, 0]]),
        ("prod(x)", [0, 2, -3], [[0, -3, 2], [-3, 0, 0], [2, 0, 0]]),
        ("logsumexp(x)", [1e30, 1e30], [[0.25, -0.25], [-0.25, 0.25]]),
        ("sum(where(x > 0, sqrt(x), 0))", [0, 1], [[0, 0], [0, -0.25]]),
        # At a minimum the cotangent of `exp` is 0, but the curvature is not.
        ("sum((exp(x) - 1) ** 2)", [0], [[2]]),
    ],
)
def test_hessian(expression, values, expected):
    gradient = tr.grad(lambda x: eval(expression, NAMES, {"x": x}))
    rows = [tr.grad(lambda x, i=i: gradient(x)[i])(np.float32(values)) for i in range(len(values))]
    assert_close(rows, expected)
