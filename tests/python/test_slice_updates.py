"""Loops of slice assignments and concatenations: their values, gradients and scaling."""

import numpy as np
import pytest
from support import get_seeds

import treadle as tr


def assign_rows(xp, x, rows):
    for i in range(len(rows)):
        x[i] = rows[i] * 2
    return x


def assign_columns(xp, x, rows):
    x = xp.zeros((x.shape[1], x.shape[0]), dtype=x.dtype)
    for i in range(len(rows)):
        x[:, i] = rows[i]
    return x


def add_to_rows(xp, x, rows):
    for i in range(len(rows)):
        x[i] += rows[i]
    return x


def add_to_one_row(xp, x, rows):
    for i in range(len(rows)):
        x[0] += rows[i]
    return x


def run_recurrence(xp, x, rows):
    for i in range(2, len(rows)):
        x[i] = x[i - 1] - x[i - 2] + rows[i]
    return x


def assign_batched_rows(xp, x, rows):
    x = xp.stack([x, rows])
    for i in range(1, len(rows)):
        x[0, i] = x[0, i - 1] + x[1, i]
    return x


def append_rows(xp, x, rows):
    result = x[:1]
    for i in range(len(rows)):
        result = xp.concat([result, rows[i : i + 1]])
    return result


def stack_rows(xp, x, rows):
    return xp.stack([x[i] + rows[i] for i in range(len(rows))])


LOOPS = [
    assign_rows,
    assign_columns,
    add_to_rows,
    add_to_one_row,
    run_recurrence,
    assign_batched_rows,
    append_rows,
    stack_rows,
]


def sample_integers(shape, seed):
    """Small integers, which every loop computes exactly in float32."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype("f4")


def run_numpy(loop, x, rows):
    return loop(np, x.copy(), rows)


def compute_linear_gradients(f, inputs, cotangent):
    """The gradients of sum(f(*inputs) * cotangent) for an affine `f`, from unit vectors."""
    origin = [np.zeros_like(x) for x in inputs]
    offset = np.sum(f(*origin) * cotangent)
    gradients = [np.zeros_like(x) for x in inputs]
    for x, gradient in zip(origin, gradients, strict=True):
        for index in np.ndindex(x.shape):
            x[index] = 1
            gradient[index] = np.sum(f(*origin) * cotangent) - offset
            x[index] = 0
    return gradients


def make_runner(loop, mode):
    def forward(x, rows):
        return loop(tr, x[...], rows)

    if mode == "grad":
        return tr.grad(lambda x, rows: tr.sum(tr.square(forward(x, rows))), argnums=(0, 1))
    return tr.compile(forward) if mode == "compile" else forward


@pytest.mark.parametrize("loop", LOOPS)
def test_values_and_gradients_match_numpy(loop):
    inputs = sample_integers((9, 4), 0), sample_integers((9, 4), 1)
    expected = run_numpy(loop, *inputs)
    arrays = [tr.asarray(x) for x in inputs]
    for mode in ["eager", "compile"]:
        np.testing.assert_array_equal(make_runner(loop, mode)(*arrays), expected)
    gradients = compute_linear_gradients(lambda *x: run_numpy(loop, *x), inputs, 2 * expected)
    for actual, gradient in zip(make_runner(loop, "grad")(*arrays), gradients, strict=True):
        np.testing.assert_array_equal(actual, gradient)


def measure_work(f, row_count):
    """Returns the launches and the bytes that they move."""
    x, rows = (tr.asarray(sample_integers((row_count, 64), seed)) for seed in range(2))
    with tr.profile() as profile:
        tr.eval(f(x, rows))
    kernels = profile.kernels()
    return sum(k["launches"] for k in kernels), sum(k["bytes"] for k in kernels)


@pytest.mark.parametrize("mode", ["eager", "compile", "grad"])
@pytest.mark.parametrize("loop", LOOPS)
def test_work_is_linear_in_the_row_count(loop, mode):
    small, large = (measure_work(make_runner(loop, mode), count) for count in (24, 96))
    # Four times the rows: 4 times the work if it is linear, and up to 16 times if quadratic.
    assert 0 < large[0] <= 5 * small[0]
    assert 0 < large[1] <= 5 * small[1]


def test_reading_a_row_leaves_the_array_pending():
    def read_each_row(x, rows):
        for i in range(1, len(rows)):
            x[i] = x[i - 1] + rows[i]
            tr.eval(x[i])
        return x

    assert measure_work(read_each_row, 96)[1] <= 5 * measure_work(read_each_row, 24)[1]


def test_sliding_window_reads_only_its_rows():
    x, expected = tr.zeros((64, 2048)), np.zeros((64, 2048), "f4")
    with tr.profile() as profile:
        for i in range(3, 64):
            x[i] = tr.max(x[i - 3 : i], axis=0) + 1
            expected[i] = expected[i - 3 : i].max(0) + 1
        tr.eval(x)
    np.testing.assert_array_equal(x, expected)
    assert sum(k["bytes"] for k in profile.kernels()) < 20 * x.nbytes


def sample_index(rng, shape):
    def sample_axis(length):
        kind = rng.integers(6)
        if kind < 2:
            return int(rng.integers(length))
        if kind < 4:
            return slice(None)
        start, stop = sorted(rng.integers(0, length + 1, 2).tolist())
        return slice(start, stop) if kind == 4 else slice(start, None, int(rng.choice([-1, 2])))

    return tuple(sample_axis(length) for length in shape)


@pytest.mark.parametrize("seed", get_seeds(6))
def test_random_writes_and_reads_keep_value_semantics(seed):
    rng = np.random.default_rng(seed)
    # The larger shape lets a read be assembled from several writes.
    shape = (6, 5, 4) if seed % 2 else (24, 8, 512)
    dtype = ["float32", "uint8", "float16"][seed % 3]
    expected = rng.integers(0, 9, shape).astype(dtype)
    x = tr.asarray(expected)
    snapshots = []
    for _ in range(24):
        index = sample_index(rng, shape[: rng.integers(1, 4)])
        action = rng.integers(8)
        if action < 2:
            x[index] = expected[index] = int(rng.integers(9))
        elif action < 5:
            values = rng.integers(0, 9, expected[index].shape).astype(dtype)
            x[index] += tr.asarray(values)
            expected[index] += values
        elif action == 5:
            snapshots.append((x[...], expected.copy()))
        else:
            snapshots.append((x[index], expected[index].copy()))
        if snapshots and rng.integers(6) == 0:
            tr.eval(snapshots[rng.integers(len(snapshots))][0])
    for actual, values in [(x, expected), *snapshots]:
        np.testing.assert_array_equal(actual, values)


@pytest.mark.parametrize("seed", get_seeds(3))
def test_gradient_of_random_nested_slices(seed):
    rng = np.random.default_rng(seed)
    shape = (7, 6, 5)
    positions = np.arange(np.prod(shape)).reshape(shape)
    reads, expected = [], np.ones(positions.size)
    for weight in range(1, 11):
        outer = sample_index(rng, shape)
        if positions[outer].size:
            inner = sample_index(rng, positions[outer].shape)
            reads.append((outer, inner, weight))
            expected[positions[outer][inner]] += weight

    def f(x):
        return tr.sum(x) + sum(tr.sum(x[outer][inner]) * weight for outer, inner, weight in reads)

    np.testing.assert_array_equal(tr.grad(f)(tr.zeros(shape)), expected.reshape(shape))


def test_nested_concat_and_pad_write_in_order():
    a, b = sample_integers((3, 4), 0), sample_integers((3, 2), 1)

    def f(xp, a, b):
        left = xp.concat([a, b], axis=1)
        left[1, 2:5] = 7
        base = xp.ones((8, 8), dtype=a.dtype)
        base[2:7] = xp.pad(left, [(1, 1), (1, 1)])
        return xp.concat([xp.reshape(xp.stack([b, b]), (3, 4)), base[:3]], axis=1), base

    for actual, expected in zip(f(tr, tr.asarray(a), tr.asarray(b)), f(np, a, b), strict=True):
        np.testing.assert_array_equal(actual, expected)
