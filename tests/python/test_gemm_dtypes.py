"""Matmul in every integer dtype, and matmul and network functions in float64, against NumPy."""

import numpy as np
import pytest
import reference
from support import has_float64

import treadle as tr
from treadle import nn
from treadle.nn import functional

needs_float64 = pytest.mark.skipif(not has_float64(), reason="the device has no float64")
# Partial tiles, a vector-aligned shape, a skinny shape, and a K that is long enough for split-K.
MATMUL_SHAPES = [(37, 45, 35), (64, 32, 68), (1, 50, 9), (9, 20000, 8)]


def sample(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def assert_float64_close(actual, expected):
    """The tolerance is 10^5 times below the error of a single float32 rounding."""
    assert actual.dtype == tr.float64
    np.testing.assert_allclose(actual, expected, rtol=0, atol=5e-13 * np.abs(expected).max())


@pytest.mark.parametrize("dtype", ["int8", "int16", "uint16", "int64", "uint64"])
@pytest.mark.parametrize(("m", "k", "n"), MATMUL_SHAPES)
def test_integer_matmul_wraps_like_numpy(dtype, m, k, n):
    generator, limits = np.random.default_rng(0), np.iinfo(dtype)
    a, b = (
        generator.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        for shape in [(m, k), (k, n)]
    )
    np.testing.assert_array_equal(np.asarray(tr.asarray(a) @ tr.asarray(b)), a @ b, strict=True)


@needs_float64
@pytest.mark.parametrize(("m", "k", "n"), MATMUL_SHAPES)
def test_float64_matmul(m, k, n):
    a, b = sample(2, m, k), sample(2, n, k, seed=1)
    assert_float64_close(tr.asarray(a) @ tr.asarray(b).mT, a @ b.mT)


MASK = sample(9, 11) > -1
# The function's name, the shapes of its arrays, and its other arguments.
NETWORK_CASES = [
    ("linear", [(3, 9, 20), (7, 20), (7,)], {}),
    ("conv1d", [(2, 3, 17), (5, 3, 4), (5,)], {"dilation": 2}),
    ("conv2d", [(2, 6, 9, 8), (4, 3, 3, 3), (4,)], {"stride": 2, "padding": 1, "groups": 2}),
    ("conv2d", [(2, 4, 9, 8), (4, 1, 3, 3)], {"padding": 1, "groups": 4}),
    ("conv_transpose2d", [(2, 4, 5, 6), (4, 3, 3, 3)], {"stride": 2}),
    ("scaled_dot_product_attention", [(2, 9, 12), (2, 11, 12), (2, 11, 5)], {"is_causal": True}),
    ("scaled_dot_product_attention", [(9, 12), (11, 12), (11, 5)], {"attn_mask": MASK}),
    ("max_pool2d", [(2, 3, 9, 8), 3], {"stride": 2, "padding": 1}),
    ("avg_pool2d", [(2, 3, 9, 8), 3], {"stride": 2, "padding": 1, "count_include_pad": False}),
    ("adaptive_avg_pool2d", [(2, 3, 9, 8), 5], {}),
    ("interpolate", [(2, 3, 7, 6)], {"size": (10, 13), "mode": "bilinear"}),
    ("gelu", [(50,)], {"approximate": "tanh"}),
    ("softplus", [(50,)], {"beta": 0.3}),
    ("leaky_relu", [(50,)], {"negative_slope": 0.1}),
]


@needs_float64
@pytest.mark.parametrize(("name", "arguments", "options"), NETWORK_CASES)
def test_float64_network_function_and_gradient(name, arguments, options):
    shapes = [argument for argument in arguments if isinstance(argument, tuple)]
    settings = arguments[len(shapes) :]
    values = [sample(*shape, seed=i) for i, shape in enumerate(shapes)]
    device_options = {
        key: tr.asarray(value) if isinstance(value, np.ndarray) else value
        for key, value in options.items()
    }

    def compute_actual(*arrays):
        return getattr(functional, name)(*arrays, *settings, **device_options)

    def compute_expected(*arrays):
        return getattr(reference, name)(*arrays, *settings, **options)

    arrays = [tr.asarray(value) for value in values]
    expected = compute_expected(*values)
    assert_float64_close(compute_actual(*arrays), expected)

    cotangent = sample(*expected.shape, seed=7)
    gradients = tr.grad(
        lambda *x: tr.sum(compute_actual(*x) * tr.asarray(cotangent)), tuple(range(len(arrays)))
    )(*arrays)
    step = 1e-4
    for i, gradient in enumerate(gradients):
        direction = sample(*shapes[i], seed=8)
        losses = []
        for offset in (-2, -1, 1, 2):
            shifted = [*values[:i], values[i] + offset * step * direction, *values[i + 1 :]]
            losses.append(np.sum(compute_expected(*shifted) * cotangent))
        derivative = np.dot([1, -8, 8, -1], losses) / (12 * step)
        assert gradient.dtype == tr.float64
        terms = np.asarray(gradient) * direction
        assert abs(terms.sum() - derivative) < 1e-10 * np.linalg.norm(terms)


@needs_float64
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("name", "input_shape", "weight_shape"),
    [
        ("linear", (9, 20), (7, 20)),
        ("conv2d", (1, 3, 6, 6), (4, 3, 3, 3)),
        ("conv_transpose2d", (1, 3, 4, 4), (3, 2, 3, 3)),
    ],
)
def test_float64_input_is_cast_to_the_weight_dtype(name, input_shape, weight_shape, dtype):
    x, weight = sample(*input_shape), sample(*weight_shape).astype(dtype)
    actual = np.asarray(getattr(functional, name)(tr.asarray(x), tr.asarray(weight)))
    expected = getattr(reference, name)(x.astype(dtype).astype("f8"), weight.astype("f8"))
    assert actual.dtype == dtype
    tolerance = 4 * np.finfo(dtype).eps * np.abs(expected).max()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


@needs_float64
def test_multihead_attention_casts_float64_inputs():
    layer, x = nn.MultiheadAttention(8, 2), sample(6, 8)
    x64, x32 = tr.asarray(x), tr.asarray(x.astype("f4"))
    for actual, expected in zip(
        layer(x64, x64, x64, attn_mask=tr.asarray(x[:, :6])),
        layer(x32, x32, x32, attn_mask=x32[:, :6]),
        strict=True,
    ):
        assert actual.dtype == tr.float32
        np.testing.assert_allclose(actual, expected, atol=1e-6)
