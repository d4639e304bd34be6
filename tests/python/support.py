"""Uploads of NumPy values, and comparisons of results and gradients with references."""

import logging
import math
import os
import re

import numpy as np

import treadle as tr

FLOATS = ("float32", "float16", "bfloat16")
INTEGERS = ("int32", "uint32", "uint8")
NUMERIC_DTYPES = FLOATS + INTEGERS
DTYPES = (*NUMERIC_DTYPES, "bool")
# The tuples above have one dtype for each 32-bit code path. These add the other widths.
ALL_FLOATS = (*FLOATS, "float64")
ALL_INTEGERS = (*INTEGERS, "int8", "int16", "uint16", "int64", "uint64")
ALL_DTYPES = (*ALL_FLOATS, *ALL_INTEGERS, "bool")
VIEWS = ("transposed", "sliced", "flipped", "offset")

EPS = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
TINY = {"float64": 2.0**-1022, "float32": 2.0**-126, "float16": 2.0**-24, "bfloat16": 2.0**-126}
MAX_ULP_ERROR = 4  # of a scalar math function
DIRECTION_COUNT = 4  # random directions per gradient check
MAX_GRADIENT_ERROR = 1 / 8  # relative to the gradient's norm, however small that is


class TraceCounter(logging.Logger):
    """Counts the runs of a function that calls `info`. `compile` does not replay logging."""

    def __init__(self):
        super().__init__("traces")
        self.count = 0

    def handle(self, record):
        self.count += 1


def is_cuda_emulator():
    return "emulator" in tr.default_device().name.lower()


def is_software():
    """Returns whether the default device runs on the CPU, which includes the CUDA emulator."""
    return tr.default_device().is_software or is_cuda_emulator()


def has_float64():
    return tr.default_device().has_float64


def get_seeds(default):
    """Returns a property test's seeds. TREADLE_TEST_SEEDS overrides the count `default`."""
    return range(int(os.environ.get("TREADLE_TEST_SEEDS", default)))


def round_to_dtype(values, dtype="float32"):
    """Rounds `values` to `dtype`. Floats are returned as float64, and integers wrap."""
    values = np.asarray(values)
    if dtype not in FLOATS:
        return values.astype(dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype == "bfloat16":
            fraction, exponent = np.frexp(values.astype("f8"))
            values = np.asarray(np.ldexp(np.round(fraction * 256), exponent - 8))
        return values.astype("f2" if dtype == "float16" else "f4").astype("f8")


def sample_normal(*shape, seed=0, dtype="float32"):
    return round_to_dtype(np.random.default_rng([seed, *shape]).standard_normal(shape), dtype)


def upload(values, dtype="float32", view=None):
    """Uploads `values`. For a `view`, the surrounding storage is filled with poison values."""
    values = np.asarray(values)
    poison = np.nan if dtype in ALL_FLOATS else np.array(99).astype(dtype)
    if view == "transposed":
        return tr.permute_dims(upload(values.T, dtype), tuple(reversed(range(values.ndim))))
    if view == "flipped":
        return tr.flip(upload(np.flip(values), dtype))
    if view == "offset":
        return tr.reshape(
            upload(np.concatenate([[poison], values.ravel()]), dtype)[1:], values.shape
        )
    if view == "sliced":
        storage = np.full([2 * size + 1 for size in values.shape], poison)
        odd_indices = (slice(1, None, 2),) * values.ndim
        storage[odd_indices] = values
        return upload(storage, dtype)[odd_indices]
    return tr.asarray(values.astype("f4" if dtype in FLOATS else dtype), dtype=getattr(tr, dtype))


def estimate_rounding_error(rounding_count, scale, dtype="float32"):
    """Bounds the error of `rounding_count` independent roundings of values of magnitude `scale`."""
    return MAX_ULP_ERROR * EPS[dtype] * math.sqrt(rounding_count) * scale


def get_max_magnitude(values):
    """Returns the largest finite magnitude, at least 1 to allow for cancellation of the inputs."""
    return np.abs(values, dtype="f8").max(initial=1, where=np.isfinite(values))


def assert_matches(actual, expected, dtype="float32", rounding_count=0, scale=None):
    """Checks the dtype, the shape and the values of an array.

    `rounding_count` is the number of roundings per element. With 0, `actual` must be correctly
    rounded. With 1, it must be within `MAX_ULP_ERROR`. With more, cancellation is possible, so the
    tolerance is relative to `scale`. Half-precision results are computed in float32 and get one
    additional rounding.
    """
    assert actual.dtype == getattr(tr, dtype)
    assert actual.shape == np.shape(expected)
    actual, expected = np.asarray(actual), np.asarray(expected)
    if dtype not in ALL_FLOATS or rounding_count == 0:
        np.testing.assert_array_equal(actual, round_to_dtype(expected, dtype))
        return
    nearest = round_to_dtype(expected, dtype)
    expected = np.where(np.isfinite(nearest), expected, nearest)
    magnitudes = np.abs(np.nan_to_num(expected, posinf=0, neginf=0))
    if scale is None:
        scale = magnitudes if rounding_count == 1 else get_max_magnitude(expected)
    compute_dtype = "float64" if dtype == "float64" else "float32"
    tolerance = (
        estimate_rounding_error(rounding_count, scale, compute_dtype)
        + EPS[dtype] / 2 * magnitudes
        + TINY[dtype]
    )
    with np.errstate(invalid="ignore"):
        is_close = np.abs(actual - expected) <= tolerance
    np.testing.assert_array_equal(np.where(is_close, expected, actual), expected)


def assert_identical(actual, expected, dtype="float32"):
    """Checks exact equality, including the signs of zeros."""
    assert_matches(actual, expected, dtype)
    is_zero = np.asarray(expected) == 0
    np.testing.assert_array_equal(
        np.signbit(np.asarray(actual)) & is_zero, np.signbit(expected) & is_zero
    )


def as_list(result):
    return list(result) if isinstance(result, (tuple, list)) else [result]


def compute_vjp(f, arrays, cotangents):
    """Returns the results of `f(*arrays)`, and the gradients of `arrays` for `cotangents`."""
    outputs, pullback = tr.vjp(lambda *primals: as_list(f(*primals)), *arrays)
    return outputs, list(pullback(cotangents))


def make_directional_derivative(f, values, index, cotangents):
    """Returns the function that differentiates <f(*values), cotangents> by `values[index]`.

    It takes a direction, and uses central differences.
    """
    step = 2.0**-26  # smaller than the distance from any test input to a non-differentiable point

    def differentiate(direction):
        forward, backward = (
            as_list(f(*values[:index], values[index] + offset, *values[index + 1 :]))
            for offset in (step * direction, -step * direction)
        )
        with np.errstate(invalid="ignore"):
            terms = zip(forward, backward, cotangents, strict=True)
            return sum(np.sum((a - b) * g) for a, b, g in terms) / (2 * step)

    return differentiate


def assert_gradient_close(
    gradient, shape, differentiate, dtype="float32", rounding_count=2, stored_shape=None
):
    """Compares <gradient, v> with the reference `differentiate(v)` for several random v.

    For standard normal v, the RMS of the reference derivatives estimates the norm of the true
    gradient, and the RMS of the differences estimates the norm of the error. The tolerance depends
    on the reference alone. The directions are sampled in `stored_shape` and broadcast to `shape`.
    """
    assert gradient.dtype == getattr(tr, dtype)
    assert gradient.shape == shape
    if gradient.size == 0:
        return
    rng = np.random.default_rng(202)
    samples = rng.standard_normal((DIRECTION_COUNT, *(stored_shape or shape)))
    directions = [np.broadcast_to(sample, shape) for sample in samples]
    expected = np.array([differentiate(direction) for direction in directions])
    assert np.isfinite(expected).all(), "the reference derivative is not finite"
    values = np.asarray(gradient).astype("f8")
    assert np.isfinite(values).all(), "the gradient is not finite"
    actual = np.array([np.sum(values * direction) for direction in directions])
    norm, error = (math.sqrt(np.mean(x**2)) for x in (expected, actual - expected))

    # Each element has a relative error, and an absolute one from terms near 1 that cancel.
    element_error = estimate_rounding_error(rounding_count, 1) + EPS[dtype]
    tolerance = element_error * (MAX_ULP_ERROR * norm + math.sqrt(gradient.size))
    # The absolute term must not hide a small gradient, unless that is zero to float32 precision.
    if norm > 16 * EPS["float32"] * math.sqrt(gradient.size):
        tolerance = min(tolerance, MAX_GRADIENT_ERROR * norm)
    assert error <= tolerance, f"gradient {error=:.3g} exceeds {tolerance=:.3g} ({norm=:.3g})"


def assert_gradients(f, reference, values, rounding_count, view=None):
    """Checks a float32 function's results, and the gradient of each argument."""
    expected_outputs = as_list(reference(*values))
    cotangents = [
        sample_normal(*np.shape(expected), seed=101 + i)
        for i, expected in enumerate(expected_outputs)
    ]
    outputs, gradients = compute_vjp(
        f, [upload(x, view=view) for x in values], [upload(g) for g in cotangents]
    )
    tr.eval(*outputs, *gradients)
    for actual, expected in zip(outputs, expected_outputs, strict=True):
        assert_matches(actual, expected, rounding_count=rounding_count)
    for i, gradient in enumerate(gradients):
        differentiate = make_directional_derivative(reference, values, i, cotangents)
        assert_gradient_close(
            gradient, values[i].shape, differentiate, rounding_count=max(rounding_count, 2)
        )


def assert_uses_tensor_cores(f, *arrays):
    plan = str(tr.explain(f, *arrays))
    assert "mma" in plan, f"no tensor-core kernel was selected:\n{plan[:500]}"


def assert_index_error_names(message, operation):
    """Checks that `message` names `operation`, and no other operation that checks indices."""
    pattern = r"\b(take_along_axis|take|indexing|index_add|embedding|one_hot|cross_entropy)\b"
    assert set(re.findall(pattern, message)) == {operation}, message
