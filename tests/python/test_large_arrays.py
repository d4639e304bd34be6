"""Arrays that exceed the binding size limit, or have more than 2**32 elements.

Each is an outer sum, so that the host can compute every expected value from two vectors.
"""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as tr

pytestmark = pytest.mark.xdist_group("large")  # allocate the arrays in one worker only


@dataclass
class OuterSum:
    x: tr.Array  # row_terms[:, None] + column_terms
    row_terms: np.ndarray
    column_terms: np.ndarray

    def get_expected(self, rows, columns):
        return self.row_terms[rows, None] + self.column_terms[columns]


@pytest.fixture(scope="module", params=["exceeds binding size", "exceeds 2**32 elements"])
def outer_sum(request):
    device = tr.default_device()
    if request.param == "exceeds binding size":
        if device.max_binding_bytes > 2**31:
            pytest.skip("max_binding_bytes exceeds the index range of one launch")
        size, dtype = int((device.max_binding_bytes / 4) ** 0.5) // 4 * 4, tr.float32
    else:
        if device.max_array_bytes < 2**34:
            pytest.skip("max_array_bytes is too small for the array and its copy")
        size, dtype = 2**16, tr.uint8
    if device.max_array_bytes < (size + 9) ** 2 * (4 if dtype == tr.float32 else 1):
        pytest.skip("max_array_bytes does not exceed max_binding_bytes")
    rng = np.random.default_rng(0)
    row_terms, column_terms = rng.integers(0, 50, size + 9), rng.integers(0, 50, size + 8)
    row_terms[-2], column_terms[-3] = 60, 70  # puts the unique maximum near the end of the array
    x = tr.asarray(row_terms, dtype=dtype)[:, None] + tr.asarray(column_terms, dtype=dtype)
    tr.eval(x)
    return OuterSum(x, row_terms, column_terms)


def assert_is_outer_sum(y, row_terms, column_terms):
    """Materializes `y`, and checks its corners and the sum of every row and column."""
    tr.eval(y)
    assert_array_equal(y[:5, :5], row_terms[:5, None] + column_terms[:5])
    assert_array_equal(y[-5:, -5:], row_terms[-5:, None] + column_terms[-5:])
    assert_array_equal(tr.sum(y, axis=1), row_terms * len(column_terms) + column_terms.sum())
    assert_array_equal(tr.sum(y, axis=0), column_terms * len(row_terms) + row_terms.sum())


def test_map(outer_sum):
    assert_is_outer_sum(outer_sum.x + 3, outer_sum.row_terms + 3, outer_sum.column_terms)


def test_transposed_copy(outer_sum):
    assert_is_outer_sum(outer_sum.x.T + 1, outer_sum.column_terms + 1, outer_sum.row_terms)


def test_views_at_large_offsets(outer_sum):
    assert_array_equal(outer_sum.x[-3:], outer_sum.get_expected(np.s_[-3:], np.s_[:]))
    assert_array_equal(
        tr.reshape(outer_sum.x, (-1,))[-10:] + 1, outer_sum.get_expected(-1, np.s_[-10:]) + 1
    )
    assert_array_equal(
        outer_sum.x[::-1, -1], outer_sum.row_terms[::-1] + outer_sum.column_terms[-1]
    )


def test_full_reductions(outer_sum):
    total = outer_sum.row_terms.sum() * len(
        outer_sum.column_terms
    ) + outer_sum.column_terms.sum() * len(outer_sum.row_terms)
    assert int(tr.sum(tr.astype(outer_sum.x, tr.uint32))) == total
    assert float(tr.mean(outer_sum.x)) == pytest.approx(total / outer_sum.x.size, rel=1e-5)
    assert int(tr.max(outer_sum.x)) == 130
    assert_array_equal(tr.argmax(outer_sum.x, axis=0), len(outer_sum.row_terms) - 2)


def test_take(outer_sum):
    rows = np.random.default_rng(1).integers(
        -len(outer_sum.row_terms), len(outer_sum.row_terms), 40
    )
    rows[:2] = 0, -1
    assert_array_equal(outer_sum.x[tr.asarray(rows)], outer_sum.get_expected(rows, np.s_[:]))


def test_matmul(outer_sum):
    # Sums of integers below 2**24 are exact in any order.
    w = np.random.default_rng(2).integers(0, 2, (len(outer_sum.row_terms), 8))
    x, weights = tr.astype(outer_sum.x, tr.float32), tr.asarray(w, dtype=tr.float32)
    assert_array_equal(
        x @ weights[1:],
        np.outer(outer_sum.row_terms, w[1:].sum(0)) + outer_sum.column_terms @ w[1:],
    )
    assert_array_equal(
        x.T @ weights, np.outer(outer_sum.column_terms, w.sum(0)) + outer_sum.row_terms @ w
    )


def test_transfers():
    values = np.arange(2**25 + 1001, dtype="i4")
    x = tr.asarray(values)
    assert_array_equal(x, values)
    assert_array_equal(tr.flip(x), values[::-1])


@pytest.mark.parametrize(
    "expression",
    [
        "tr.arange(2**31)",
        "tr.argmax(tr.zeros((2**16, 2**15)))",
        "tr.argsort(long)",
        "tr.take(long, i)",
        "tr.zeros((2**16, 2**15))[i, i]",
        "long.__setitem__(i, 1)",
        "tr.triu(long[None])",
    ],
)
def test_indices_beyond_int32_raise(expression):
    with pytest.raises(MemoryError, match="maximum for int32 indices"):
        eval(expression, dict(tr=tr, long=tr.zeros(2**31), i=tr.arange(2)))


def test_random_counter_does_not_wrap():
    samples = []
    for count in (2**31, 2**32):
        tr.random.seed(0)
        samples.append(np.asarray(tr.random.uniform(shape=count)[2**31 - 8 :][:16]))
    assert_array_equal(samples[0], samples[1][:8])
    assert len(set(samples[1])) == 16
    with pytest.raises(MemoryError, match="at most 4294967296 elements"):
        tr.random.uniform(shape=2**32 + 1)
