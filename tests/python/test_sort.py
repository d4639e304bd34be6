"""Rows that are long enough for the radix sort, against NumPy's stable sort."""

import numpy as np
import pytest
from namespaces import check_expression, evaluate_on_device, evaluate_on_host
from support import DTYPES, FLOATS, assert_identical, assert_matches, round_to_dtype, upload

import treadle as tr

# The CUDA emulator runs these tests.
slow_to_compile = pytest.mark.skipif(
    tr.default_device().is_software, reason="a software device takes seconds for each kernel"
)


def sample_keys(shape, dtype):
    """Half of the keys are random bit patterns, and the others repeat a few values."""
    rng = np.random.default_rng(shape)
    bits = rng.integers(0, 2**32, shape, dtype="u4")
    if dtype not in FLOATS:
        values = np.where(rng.random(shape) < 0.5, bits, rng.choice([0, 1, 2**31, -1], shape))
        return round_to_dtype(values, dtype)
    with np.errstate(invalid="ignore"):
        random_floats = (
            bits.astype("u2").view("f2") if dtype == "float16" else bits.view("f4")
        ).astype("f8")
    random_floats[abs(random_floats) < 2.0**-126] = 0  # devices may flush subnormals
    random_floats[np.isnan(random_floats)] = np.nan  # NumPy warns about signaling NaNs
    repeated = rng.choice([0.0, -0.0, 1, np.inf, -np.inf, np.nan, -np.nan], shape)
    return round_to_dtype(np.where(rng.random(shape) < 0.5, random_floats, repeated), dtype)


def get_radix_sort_length(dtype):
    """Returns a length that selects radix sort: each byte's pass must replace several merges."""
    return {1: 7_001, 2: 70_001, 4: 600_001}[getattr(tr, dtype).itemsize]


@pytest.mark.parametrize(
    "dtype", [pytest.param(d, marks=[] if d == "float16" else slow_to_compile) for d in DTYPES]
)
def test_every_dtype(dtype):
    x = sample_keys((get_radix_sort_length(dtype),), dtype)
    array = upload(x, dtype)
    expression = f"topk(x, {x.size}, largest={dtype in ('float32', 'bfloat16', 'uint32', 'bool')})"
    assert "sort_move" in str(tr.explain(lambda: tuple(evaluate_on_device(expression, x=array))))
    (values, indices), expected = (
        evaluate_on_device(expression, x=array),
        evaluate_on_host(expression, x=x),
    )
    tr.eval(values, indices)
    assert_identical(values, expected[0], dtype)
    assert_matches(indices, expected[1], "int64")


@slow_to_compile
@pytest.mark.parametrize("length", [3_327, 3_328, 3_329, 6_656, 30_000])
def test_tile_boundaries(length):
    check_expression("argsort(x)", result_dtype="int64", x=sample_keys((3, length), "uint8"))


@slow_to_compile
def test_sort_and_argsort_along_strided_axis():
    x = sample_keys((70_001, 2), "float16")
    check_expression("sort(-x, axis=0, descending=True)", "float16", x=x)
    check_expression("argsort(x, axis=0) + 1", "float16", result_dtype="int64", x=x)


@slow_to_compile
def test_topk_with_large_k_and_its_gradient():
    x = sample_keys((2, 70_001), "bfloat16")
    expected, indices = evaluate_on_host("topk(x, 5_001)", x=x)
    values, pullback = tr.vjp(lambda x: tr.topk(x, 5_001).values, upload(x, "bfloat16"))
    assert_identical(values, expected, "bfloat16")
    weights = np.random.default_rng(0).integers(1, 256, values.shape)
    gradient = np.zeros(x.shape)
    np.put_along_axis(gradient, indices, weights, 1)
    assert_matches(pullback(upload(weights, "bfloat16"))[0], gradient, "bfloat16")


@pytest.mark.parametrize("dtype", ["float16", "int32", "uint32", "bool"])
def test_merge_sort_recovers_values_from_keys(dtype):
    x = sample_keys((2, 500), dtype)
    assert_identical(tr.sort(upload(x, dtype)), evaluate_on_host("sort(x)", x=x), dtype)
