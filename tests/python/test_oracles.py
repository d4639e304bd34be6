"""The checks in support.py accept a correct result, and reject one with an injected fault."""

import numpy as np
import pytest
from support import (
    EPS,
    assert_gradient_close,
    assert_index_error_names,
    assert_uses_tensor_cores,
    make_directional_derivative,
    sample_normal,
    upload,
)

import treadle as tr


def set_first_element(values, value):
    return np.concatenate([[value], values[1:]])


GRADIENT_FAULTS = {
    "zeros": np.zeros_like,
    "zeros and one infinity": lambda g: set_first_element(np.zeros_like(g), np.inf),
    "one NaN": lambda g: set_first_element(g, np.nan),
    "one huge element": lambda g: set_first_element(g, 6e4),
    "negated": np.negative,
    "scaled by 1.25": lambda g: g * 1.25,
    "last quarter missing": lambda g: np.where(np.arange(g.size) < g.size * 3 // 4, g, 0),
}


def check_sine_gradient(inject_fault, dtype, size, scale):
    """Checks the analytic gradient of <scale * sin(x), cotangent> after `inject_fault`."""
    x, cotangent = sample_normal(size), sample_normal(size, seed=1)
    differentiate = make_directional_derivative(lambda x: scale * np.sin(x), [x], 0, [cotangent])
    gradient = upload(inject_fault(scale * np.cos(x) * cotangent), dtype)
    assert_gradient_close(gradient, x.shape, differentiate, dtype, rounding_count=size)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(("size", "scale"), [(1, 1), (231, 1), (231, 1 / 231), (20_000, 1e-4)])
@pytest.mark.parametrize("fault", GRADIENT_FAULTS)
def test_gradient_check_rejects_faults(fault, size, scale, dtype):
    check_sine_gradient(np.copy, dtype, size, scale)
    with pytest.raises(AssertionError, match=r"gradient (error|is not finite)"):
        check_sine_gradient(GRADIENT_FAULTS[fault], dtype, size, scale)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_gradient_check_rejects_an_error_of_eight_ulps(dtype):
    with pytest.raises(AssertionError, match="gradient error"):
        check_sine_gradient(lambda g: g * (1 + 8 * EPS[dtype]), dtype, 231, 1)


def test_gradient_check_rejects_a_nonzero_gradient_of_a_constant():
    assert_gradient_close(upload(np.zeros(9)), (9,), lambda direction: 0.0)
    with pytest.raises(AssertionError, match="gradient error"):
        assert_gradient_close(upload(np.full(9, 1e-4)), (9,), lambda direction: 0.0)


def test_tensor_core_check_rejects_a_plan_without_tensor_cores():
    x = tr.asarray(np.ones((64, 64), "i4"))  # integer matmul never uses tensor cores
    with pytest.raises(AssertionError, match="no tensor-core kernel"):
        assert_uses_tensor_cores(tr.matmul, x, x)


@pytest.mark.parametrize(
    "message", ["an index is out of range", "take_along_axis: bad index", "in take or one_hot"]
)
def test_index_error_check_rejects_a_missing_wrong_or_ambiguous_name(message):
    assert_index_error_names("take: an index is out of range", "take")
    with pytest.raises(AssertionError):
        assert_index_error_names(message, "take")
