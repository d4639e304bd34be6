"""Dtype promotion and introspection."""

import itertools

import numpy as np
import pytest
from namespaces import evaluate_on_device
from support import DTYPES, EPS, FLOATS, INTEGERS, assert_matches, round_to_dtype, upload

import treadle as tr

PROMOTION_ORDER = ["bool", "uint8", "int32", "uint32", "float16", "bfloat16", "float32"]


@pytest.mark.parametrize(("low", "high"), list(itertools.combinations(PROMOTION_ORDER, 2)))
def test_dtype_promotion(low, high):
    a, b = getattr(tr, low), getattr(tr, high)
    dtype = {("float16", "bfloat16"): "float32", ("int32", "uint32"): "int64"}.get(
        (low, high), high
    )
    assert tr.result_type(a, b) == tr.result_type(b, a) == getattr(tr, dtype)
    x, y = round_to_dtype([[0, 1, 3]], low), round_to_dtype([[2, 5, 7]], high)
    assert_matches(upload(x, low) - upload(y, high), x - y, dtype)
    assert (upload(x, low) @ upload(y.T, high)).dtype == getattr(tr, dtype)
    assert tr.concat([upload(y, high), upload(x, low)]).dtype == getattr(tr, dtype)


@pytest.mark.parametrize(
    ("expression", "input_dtype", "result_dtype", "expected"),
    [
        ("x + 1", "bool", "int64", 2),
        ("x - 2", "uint8", "uint8", 255),
        ("x + 4_000_000_000", "uint32", "uint32", 4_000_000_001),
        ("x * 0.5", "int32", "float32", 0.5),
        ("x * 1e5 / 1e5", "bfloat16", "bfloat16", 1),
        ("x / 1e5", "float16", "float16", 1e-5),
        ("(x + 4096) - 4096", "float16", "float16", 0),  # each step rounds, fused or not
        ("sum(broadcast_to(x, (70_000,)), dtype=float32)", "float16", "float32", 70_000),
        ("sum(broadcast_to(x, (300,)), dtype=uint8)", "uint8", "uint8", 44),
        ("mean(broadcast_to(x * 2**30, (8,)))", "int32", "float32", 2**30),
    ],
)
def test_scalars_take_the_dtype_of_the_array(expression, input_dtype, result_dtype, expected):
    assert_matches(evaluate_on_device(expression, x=upload(1, input_dtype)), expected, result_dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_introspection(dtype):
    treadle_dtype = getattr(tr, dtype)
    if dtype in FLOATS:
        assert tr.finfo(treadle_dtype).eps == EPS[dtype]
        assert round_to_dtype(tr.finfo(treadle_dtype).max, dtype) == tr.finfo(treadle_dtype).max
        assert round_to_dtype(tr.finfo(treadle_dtype).max * (1 + EPS[dtype]), dtype) == np.inf
    if dtype in INTEGERS:
        assert (tr.iinfo(treadle_dtype).min, tr.iinfo(treadle_dtype).max) == (
            np.iinfo(dtype).min,
            np.iinfo(dtype).max,
        )
    assert tr.isdtype(treadle_dtype, "real floating") == (dtype in FLOATS)
    assert tr.isdtype(treadle_dtype, "integral") == (dtype in INTEGERS)
    assert tr.can_cast(treadle_dtype, tr.float32) == (dtype in FLOATS)
    assert tr.can_cast(treadle_dtype, tr.int32) == (dtype in ("uint8", "int32"))
