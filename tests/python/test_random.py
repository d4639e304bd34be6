"""The random stream against Threefry in NumPy, and its distributions."""

import math
import subprocess
import sys

import numpy as np
import pytest
from reference import erfc
from support import EPS, FLOATS, assert_matches
from threefry import Stream, threefry

import treadle as tr

SAMPLE_COUNT = 200_000


def test_reference_matches_known_answer_vector():
    assert threefry((0, 0), (0, 0)) == (0x6B200159, 0x99BA4EFE)


@pytest.mark.parametrize("seed", [0, 1, 2**32 + 5, 2**64 - 1])
def test_successive_samples_follow_the_stream(seed):
    tr.random.seed(seed)
    stream = Stream(seed)
    shape = (3, 7)
    assert_matches(tr.random.uniform(shape=shape), stream.uniform(shape=shape))
    assert_matches(tr.random.normal(shape=shape), stream.normal(shape=shape), rounding_count=4)
    for low, high, dtype in [
        (0, 2**32, "uint32"),
        (-(2**31), 2**31, "int32"),
        (-9, 2**31, "int32"),
    ]:
        actual = tr.random.randint(low, high, shape=shape, dtype=getattr(tr, dtype))
        assert_matches(actual, stream.randint(low, high, shape=shape), dtype)
    assert_matches(tr.random.permutation(2_000), stream.permutation(2_000), "int64")


def test_samples_do_not_depend_on_evaluation_order():
    tr.random.seed(4)
    first, second = (tr.random.uniform(shape=(5, 6)) for _ in range(2))
    tr.random.seed(9)
    stream = Stream(4)
    expected = [stream.uniform(shape=(5, 6)) for _ in range(2)]
    assert_matches(second.T[::2], expected[1].T[::2])
    assert_matches(first, expected[0])


def assert_uniform(values):
    """Kolmogorov-Smirnov test with a significance level of 1e-5."""
    distance = np.abs(np.sort(values) - (np.arange(values.size) + 0.5) / values.size).max()
    assert distance < math.sqrt(math.log(2e5) / 2 / values.size)


def test_distributions():
    tr.random.seed(1)
    uniform = np.asarray(tr.random.uniform(-3.0, 5.0, shape=(SAMPLE_COUNT,))).astype("f8")
    normal = np.asarray(tr.random.normal(2.0, 3.0, shape=(SAMPLE_COUNT,))).astype("f8")
    assert_uniform((uniform + 3) / 8)
    assert_uniform(erfc((2 - normal) / 3 / math.sqrt(2)) / 2)
    for a, b in [(uniform, normal), (uniform[1:], uniform[:-1]), (normal[1:], normal[:-1])]:
        assert abs(np.corrcoef(a, b)[0, 1]) < 5 / math.sqrt(SAMPLE_COUNT)

    counts = np.bincount(np.asarray(tr.random.randint(-2, 5, shape=(SAMPLE_COUNT,))) + 2)
    assert counts.size == 7
    assert np.abs(counts - SAMPLE_COUNT / 7).max() < 5 * math.sqrt(SAMPLE_COUNT / 7)


@pytest.mark.parametrize("dtype", FLOATS)
def test_rounding_never_reaches_the_upper_bound(dtype):
    tr.random.seed(2)
    high = 1 + 4 * EPS[dtype]
    values = np.asarray(tr.random.uniform(1.0, high, shape=(1_000,), dtype=getattr(tr, dtype)))
    np.testing.assert_array_equal(np.unique(values), 1 + np.arange(4) * EPS[dtype])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("low", [1.0, -1.5])
def test_each_value_of_a_narrow_interval_is_equally_likely(low, dtype):
    high = low + 4 * EPS[dtype]
    samples = tr.random.uniform(low, high, shape=(SAMPLE_COUNT,), dtype=getattr(tr, dtype))
    values, counts = np.unique(np.asarray(samples), return_counts=True)
    np.testing.assert_array_equal(values, low + np.arange(4) * EPS[dtype])
    assert np.abs(counts - SAMPLE_COUNT / 4).max() < 5 * math.sqrt(SAMPLE_COUNT / 4)


def test_bounds_must_be_finite_in_the_dtype():
    with pytest.raises(ValueError, match="finite in float16"):
        tr.random.uniform(0, 1e6, dtype=tr.float16)


def test_unseeded_processes_differ():
    command = [sys.executable, "-c", "import treadle as tr; print(tr.random.uniform(shape=(4,)))"]
    assert subprocess.check_output(command) != subprocess.check_output(command)


def test_dropout_boundary_probabilities():
    x = tr.asarray([1.0, math.inf, math.nan])
    assert_matches(tr.nn.functional.dropout(x, 1.0), [0, 0, 0])
    assert_matches(tr.nn.functional.dropout(x, 0.0), [1, math.inf, math.nan])
    assert_matches(tr.nn.functional.dropout(x, 0.5, training=False), [1, math.inf, math.nan])
