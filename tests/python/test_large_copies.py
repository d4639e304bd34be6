"""Copies and transfers that are large enough to take specialized code paths."""

import numpy as np
import pytest

import treadle as tr

rng = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("shapes", "axis"),
    [
        ([(30001, 2, 3), (30001, 1, 3)], 1),
        ([(40000, 1)] * 3, 1),
        ([(300, 300, 2), (300, 300, 0), (300, 300, 2)], 2),
    ],
)
def test_concat_of_short_rows(shapes, axis):
    arrays = [rng.normal(size=shape).astype("f4") for shape in shapes]
    concatenated, pullback = tr.vjp(lambda *x: tr.concat(x, axis=axis), *map(tr.asarray, arrays))
    np.testing.assert_array_equal(concatenated, np.concatenate(arrays, axis))
    for gradient, expected in zip(pullback(concatenated), arrays, strict=True):
        np.testing.assert_array_equal(gradient, expected)


@pytest.mark.parametrize("columns", [531, 512])
def test_gather_and_transpose(columns):
    table = rng.normal(size=(859, columns)).astype("f4")
    rows = rng.integers(-859, 859, 4999)
    np.testing.assert_array_equal(tr.asarray(table)[tr.asarray(rows)], table[rows])
    np.testing.assert_array_equal(tr.asarray(table).T + 1, table.T + 1)
    rows[-1] = 859
    with pytest.raises(IndexError):
        np.asarray(tr.asarray(table)[tr.asarray(rows)])


def test_transfers_longer_than_the_staging_buffers():
    values = rng.integers(0, 256, 70_000_003, dtype="u1")
    np.testing.assert_array_equal(tr.asarray(values)[5:], values[5:])


@pytest.mark.parametrize("k", [2, 200, 900])
def test_topk_of_long_rows(k):
    values = rng.integers(0, 5000, (2, 30011)).astype("f4")
    expected = np.argsort(-values, kind="stable")[:, :k]
    np.testing.assert_array_equal(tr.topk(tr.asarray(values), k).indices, expected)


def test_launches_stay_ordered_with_transfers():
    total = tr.zeros(300, dtype=tr.int32)
    for iteration in range(1, 6):
        for _ in range(500):
            total = total + 1
            tr.eval(total)
        total = total + tr.asarray(np.full(300, 7, "i4"))
        assert (np.asarray(total) == 507 * iteration).all()
