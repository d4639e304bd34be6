"""Partitioning of ops that exceed a binding, with TREADLE_LIMITS=split (16 KiB bindings).

`test_with_small_bindings` runs the other tests in a subprocess with that setting.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from namespaces import check_expression, check_gradients
from support import assert_matches, sample_normal, upload

import treadle as tr

IS_SPLIT = os.environ.get("TREADLE_LIMITS") == "split"
requires_split_limits = pytest.mark.skipif(not IS_SPLIT, reason="runs in a subprocess")

rng = np.random.default_rng(0)


@pytest.mark.skipif(IS_SPLIT, reason="already in the subprocess")
@pytest.mark.parametrize(
    ("file_name", "skipped_count"), [("test_partition.py", 2), ("test_kernel_dtypes.py", 4)]
)
def test_with_small_bindings(file_name, skipped_count):
    # Bounds checks turn a read outside the bound buffer range into a wrong value.
    env_overrides = {
        "TREADLE_LIMITS": "split",
        "TREADLE_BOUNDS_CHECKS": "1",
        "TREADLE_DEVICE": "webgpu:0",
    }
    process = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name(file_name)],
        env=os.environ | env_overrides,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout
    assert f" {skipped_count} skipped" in process.stdout


@requires_split_limits
@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
def test_copies(dtype):
    x = rng.integers(0, 99, (131, 131)).astype("f8")
    check_expression(
        "x.T + flip(x), x[-1, -10:] + x[0, :10], triu(x), concat([x, x[:3]])", dtype, x=x
    )


@requires_split_limits
@pytest.mark.parametrize("axis", [0, 1, None])
def test_reductions(axis):
    x = sample_normal(3, 5001) + 3
    check_expression(
        f"sum(x, axis={axis}), var(x, axis={axis}), logsumexp(x, axis={axis})",
        rounding_count=5001,
        x=x,
    )


@requires_split_limits
def test_argmax_returns_first_index_across_partitions():
    x = rng.integers(0, 2000, (90, 131)).astype("f8")
    check_expression("argmax(x), argmin(x.T), argmax(x, axis=0)", result_dtype="int64", x=x)
    check_expression("max(x), min(x, axis=0)", x=x)


@requires_split_limits
def test_more_elements_than_one_launch_can_index():
    check_expression(
        "sum(a[:, None] * b, axis=0) + 1",
        rounding_count=601,
        a=sample_normal(601),
        b=sample_normal(603),
    )


@requires_split_limits
def test_large_broadcast_is_not_materialized():
    a, b = sample_normal(500), sample_normal(400, 2)
    shared = tr.sin(upload(a)[:, None] - tr.sum(upload(b), axis=1))
    before = tr.stats()["bytes_in_use"]
    tr.reset_peak_bytes()
    rows, columns = tr.sum(shared, axis=1), tr.sum(shared, axis=0)
    tr.eval(rows, columns)
    assert tr.stats()["peak_bytes"] - before < shared.nbytes / 4
    assert_matches(rows, np.sin(a[:, None] - b.sum(1)).sum(1), rounding_count=400)


@requires_split_limits
@pytest.mark.parametrize(
    ("expression", "rounding_count", "shapes"),
    [
        ("tanh(x @ w / 9)", 128, dict(x=(64, 128), w=(128, 64))),
        ("F.softmax(x, 0)", 5, dict(x=(5, 2001))),
        ("F.layer_norm(x, (50,), w)", 100, dict(x=(100, 50), w=(50,))),
        ("cumulative_sum(x, axis=0)", 70, dict(x=(70, 80))),
        ("F.max_pool2d(x, 2)", 2, dict(x=(2, 3, 32, 32))),
        ("F.interpolate(x, (25, 31), mode='bilinear')", 400, dict(x=(3, 5, 20, 20))),
        ("F.interpolate(x, 4200, mode='linear')", 4, dict(x=(1, 2, 2100))),
        ("F.conv2d(x, w)", 1800, dict(x=(2, 6, 32, 32), w=(2, 6, 3, 3))),
        ("F.scaled_dot_product_attention(x, x, x)", 32, dict(x=(4, 4, 32, 16))),
    ],
)
def test_layers_and_their_gradients(expression, rounding_count, shapes):
    check_gradients(
        expression,
        rounding_count,
        **{name: sample_normal(*shape) for name, shape in shapes.items()},
    )


@requires_split_limits
def test_sort():
    check_expression("sort(x, axis=0)", "uint8", x=rng.integers(0, 256, (128, 100)).astype("f8"))


@requires_split_limits
@pytest.mark.parametrize(("shape", "count"), [((700, 12), 500), ((9001,), 5000)])
def test_take_and_its_gradient(shape, count):
    i = rng.integers(-shape[0], shape[0], count, dtype="i4")
    check_gradients("x[i] * 2", 8, x=sample_normal(*shape), i=i)
    i[-1] = shape[0]
    with pytest.raises(IndexError, match="out of range"):
        np.asarray(upload(sample_normal(*shape))[tr.asarray(i)])


@requires_split_limits
def test_last_assignment_wins_across_partitions():
    i = rng.integers(0, 9001, 5000, dtype="i4")
    check_expression("assign_at(x, i, v)", x=sample_normal(9001), i=i, v=sample_normal(5000))


@requires_split_limits
def test_compiled_launches_keep_their_buffer_ranges():
    x = sample_normal(9000)
    results = tr.compile(lambda x: (x[:8] + 1, x[-12:] + 1, x * 2))(upload(x))
    for actual, expected in zip(results, (x[:8] + 1, x[-12:] + 1, x * 2), strict=True):
        assert_matches(actual, expected)


@requires_split_limits
@pytest.mark.parametrize("name", ["sort", "cumulative_sum"])
def test_unpartitionable_op_raises(name):
    x = upload(sample_normal(5000))
    with pytest.raises(MemoryError, match=rf"{name}: .*\(5000,\).* 16384 bytes"):
        tr.eval(getattr(tr, name)(x))
    assert_matches(x + 0, sample_normal(5000))
