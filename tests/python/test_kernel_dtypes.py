"""The multi-launch paths of each kernel family, for 8-, 16- and 64-bit dtypes at odd sizes.

`test_partition.py` runs this file with 16 KiB bindings too.
"""

import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import has_float64

import treadle as tr

IS_SPLIT = os.environ.get("TREADLE_LIMITS") == "split"


@pytest.fixture(params=["int8", "int16", "uint16", "int64", "uint64", "float64"])
def dtype(request):
    if request.param == "float64" and not has_float64():
        pytest.skip("the device has no float64")
    return request.param


def sample_full_range(shape, dtype):
    """Values that differ in every byte, with ties, and with the dtype's extremes."""
    rng = np.random.default_rng(0)
    if dtype == "float64":
        values = rng.normal(size=shape) * 10.0 ** rng.integers(-200, 200, shape)
        special = [np.inf, -np.inf, 0.0, 1.0, 1 + 2.0**-52]
    else:
        info = np.iinfo(dtype)
        values = rng.integers(info.min, info.max, shape, dtype, endpoint=True)
        special = [info.min, info.max, 0, 1, info.max - 1]
    is_special = rng.integers(8, size=shape) == 0
    values[is_special] = rng.choice(np.array(special, dtype), is_special.sum())
    return values


def assert_same(actual, expected):
    assert_array_equal(np.asarray(actual), expected, strict=True)


@pytest.mark.parametrize(("shape", "axis"), [((3, 20011), 1), ((2051, 12), 0)])
def test_reductions_and_scan(dtype, shape, axis):
    values = sample_full_range(shape, dtype)
    for name in ["max", "argmin"]:
        actual = getattr(tr, name)(tr.asarray(values), axis=axis)
        assert_same(actual, getattr(np, name)(values, axis=axis))
    if dtype == "float64":  # exact in any order, but not in float32
        values = np.random.default_rng(0).integers(-(2**36), 2**36, shape).astype(dtype)
    assert_same(tr.sum(tr.asarray(values), axis=axis), values.sum(axis))
    if IS_SPLIT:  # the scanned axis must fit a binding
        values = values[:1001, :1001]
    assert_same(tr.cumulative_sum(tr.asarray(values), axis=axis), values.cumsum(axis))


@pytest.mark.skipif(IS_SPLIT, reason="the scanned axis must fit a binding")
@pytest.mark.parametrize(("name", "value"), [("int16", -(2**15)), ("uint16", 2**16 - 1)])
@pytest.mark.parametrize("count", [2**16, 2**16 + 3])
def test_sums_around_the_limit_of_a_32_bit_accumulator(name, value, count):
    x = tr.asarray(np.full(count, value, name))
    assert int(tr.sum(x)) == int(tr.cumulative_sum(x)[-1]) == value * count


def compute_stable_order(values, descending):
    ranks = np.unique(values, return_inverse=True)[1].reshape(values.shape)
    return np.argsort(-ranks if descending else ranks, axis=-1, kind="stable")


# One workgroup; then merge passes, or the radix sort for 8 and 16 bits.
@pytest.mark.parametrize(
    ("length", "descending"), [(37, False), (1001 if IS_SPLIT else 4501, True)]
)
def test_sort_and_top_k(dtype, length, descending):
    values = sample_full_range((3, length), dtype)
    if dtype == "float64":
        values[:, 5::17] = np.nan
    order = compute_stable_order(values, descending)
    for k in [length, 5]:
        top = tr.topk(tr.asarray(values), k, largest=descending)
        assert_same(top.indices, order[:, :k])
        assert_same(top.values, np.take_along_axis(values, order[:, :k], -1))


def test_gather_and_assignment(dtype):
    values = sample_full_range((2999, 7), dtype)
    rng = np.random.default_rng(1)
    indices = rng.permutation(2999)[:501] - 1500
    x = tr.asarray(values)
    assert_same(x[tr.asarray(indices)], values[indices])
    assert_same(
        tr.concat([x[::-2, 1:4].T, x[:3]], axis=1), np.hstack([values[::-2, 1:4].T, values[:3]])
    )
    x[tr.asarray(indices)] = x[:501]
    values[indices] = values[:501].copy()
    x[5:900:3, 2] = x[1, 1]
    values[5:900:3, 2] = values[1, 1]
    assert_same(x, values)


@pytest.mark.parametrize("dtype", ["float64"], indirect=True)
def test_index_add_and_max_pool(dtype):
    rng = np.random.default_rng(0)
    source = rng.integers(-(2**40), 2**40, (777, 3)).astype(dtype)
    indices = rng.integers(-11, 11, 777)
    expected = np.zeros((11, 3))
    np.add.at(expected, indices, source)
    zeros = tr.zeros((11, 3), dtype=tr.float64)
    assert_same(tr.index_add(zeros, 0, tr.asarray(indices), tr.asarray(source)), expected)

    image = sample_full_range((2, 3, 11, 9), dtype)
    windows = np.lib.stride_tricks.sliding_window_view(image, (3, 3), (2, 3))[:, :, ::2, ::2]
    assert_same(tr.nn.functional.max_pool2d(tr.asarray(image), 3, stride=2), windows.max((4, 5)))
