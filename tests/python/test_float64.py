"""float64 arrays: precision, conversions, defaults, and the error where a device has none."""

import os
import subprocess
import sys

import numpy as np
import pytest
from namespaces import check_expression
from support import ALL_INTEGERS, assert_identical, assert_matches, has_float64

import treadle as tr
from treadle.nn import functional as F

requires_float64 = pytest.mark.skipif(not has_float64(), reason="the device has no float64")

SPECIAL_VALUES = np.array(
    [
        0,
        -0.0,
        0.5,
        -1.5,
        2**31 + 0.5,
        1 + 2**-52,
        2**52 + 1,
        1e-300,
        -1e300,
        np.inf,
        -np.inf,
        np.nan,
    ]
)


def test_python_floats_are_float32():
    for x in (tr.asarray(0.1), tr.asarray([[0.1, 1]]), tr.asarray([]), tr.linspace(0, 1, 3)):
        assert x.dtype == tr.float32
    assert tr.asarray(np.arange(3.0), dtype=tr.float32).dtype == tr.float32


@requires_float64
def test_host_conversions_keep_every_bit(tmp_path):
    x = tr.asarray(SPECIAL_VALUES)
    tr.save(tmp_path / "x.npy", x)
    tr.save(tmp_path / "x.safetensors", {"x": x})
    for copy in (
        x,
        tr.from_dlpack(SPECIAL_VALUES),
        tr.asarray(list(SPECIAL_VALUES)),
        tr.asarray(SPECIAL_VALUES.tolist(), dtype=tr.float64),
        tr.load(tmp_path / "x.npy"),
        tr.load(tmp_path / "x.safetensors")["x"],
    ):
        assert_identical(copy, SPECIAL_VALUES, "float64")
    assert x[5].item() == 1 + 2**-52
    assert "1.0000000000000002" in repr(x)
    assert tr.finfo(tr.float64)[:5] == (
        64,
        2**-52,
        sys.float_info.max,
        -sys.float_info.max,
        2**-1022,
    )


@requires_float64
def test_scalars_keep_float64_precision():
    timestamps = tr.asarray(1.8e9 + np.arange(3.0) * 10)
    assert (timestamps - timestamps[0]).tolist() == [0, 10, 20]
    assert (timestamps * 0 + 0.1).tolist() == [0.1] * 3
    assert (
        tr.compile(lambda x: x * 0.1)(timestamps).tolist()
        == (np.asarray(timestamps) * 0.1).tolist()
    )
    assert_matches(tr.linspace(0, 1, 7, dtype=tr.float64), np.linspace(0, 1, 7), "float64")
    assert_matches(tr.arange(0, 1, 0.1, dtype=tr.float64), np.arange(0, 1, 0.1), "float64")


@requires_float64
def test_basic_operations_are_correctly_rounded():
    x, y = SPECIAL_VALUES[:, None], SPECIAL_VALUES[None, :]
    arithmetic = "x + y, x - y, x * y, x / y, maximum(x, y), minimum(x, y), copysign(x, y)"
    check_expression(f"{arithmetic}, nextafter(x + 3, y)", "float64", x=x, y=y)
    unary = "sqrt(x), -x, abs(x), sign(x), floor(x), ceil(x), round(x), trunc(x), x - x, sort(x)"
    check_expression(unary, "float64", x=SPECIAL_VALUES)
    predicates = "x < y, x >= y, x == y, x != y, isnan(x), isinf(x), isfinite(x), signbit(x)"
    check_expression(predicates, "float64", result_dtype="bool", x=x, y=y)


@requires_float64
def test_astype():
    # A first rounding to float32 would turn these into ties.
    near_ties = tr.asarray(np.array([1 + 2**-11 + 2**-40, 1 + 3 * 2**-11 - 2**-40, 1e300, np.nan]))
    assert_matches(
        tr.astype(near_ties, tr.float16), [1 + 2**-10, 1 + 2**-10, np.inf, np.nan], "float16"
    )
    values = np.array([-0.9, 2**31 - 0.5, -(2**40) - 1.5, 2**53 + 2, 2**63, 2**64 - 2**11, -1e300])
    for dtype in ALL_INTEGERS:
        limits = np.iinfo(dtype)
        expected = [min(max(int(x), limits.min), limits.max) for x in values]
        integers = tr.astype(tr.asarray(values), dtype)
        assert integers.tolist() == expected
        assert tr.astype(integers, tr.float64).tolist() == [float(x) for x in expected]


@requires_float64
def test_scatter_add_sums_in_float64():
    rng = np.random.default_rng(0)
    values = {"x": rng.random((3, 50)), "y": rng.random((3, 1_000))}
    indices = rng.integers(-50, 40, 1_000)
    check_expression("index_add(x, 1, i, y)", "float64", 100, i=indices, **values)
    with pytest.raises(IndexError):
        np.asarray(tr.index_add(tr.asarray(values["x"]), 1, tr.asarray([0, -51]), 1.0))


@requires_float64
def test_uniform_has_53_random_bits():
    tr.random.seed(0)
    samples = np.asarray(tr.random.uniform(shape=(10_000,), dtype=tr.float64)) * 2**53
    for bit in (0, 20, 52):
        assert abs(np.mean(samples.astype("u8") >> bit & 1) - 0.5) < 0.03


@requires_float64
def test_norms_cast_a_float64_input_to_the_dtype_of_their_weight():
    x = np.random.default_rng(0).standard_normal((4, 6))
    for layer in (
        tr.nn.LayerNorm(6),
        tr.nn.RMSNorm(6),
        tr.nn.GroupNorm(2, 6),
        tr.nn.BatchNorm1d(6),
    ):
        assert_matches(layer(tr.asarray(x)), np.asarray(layer(tr.asarray(x, dtype=tr.float32))))
    assert F.layer_norm(tr.asarray(x), (6,)).dtype == tr.float64


@requires_float64
@pytest.mark.parametrize("target", ["wgsl", "msl"])
def test_export_without_float64_raises(target, tmp_path):
    with pytest.raises(TypeError, match=r"dtype=tr\.float32"):
        tr.export(lambda x: x + 1, [tr.zeros(3, dtype=tr.float64)], tmp_path, target=target)


def test_device_without_float64_raises():
    script = """
import numpy as np, pytest, treadle as tr
assert "float64" not in tr.__array_namespace_info__().dtypes()
for create in (
    lambda: tr.asarray(np.arange(3.0)),
    lambda: tr.zeros(3, dtype=tr.float64),
    lambda: tr.astype(tr.arange(3), tr.float64),
):
    with pytest.raises(TypeError, match="pass dtype=tr.float32"):
        create()
assert tr.sum(tr.full(3, 2**60)).item() == 3 * 2**60
"""
    environment = os.environ | {"TREADLE_LIMITS": "minimal", "TREADLE_DEVICE": "webgpu"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


@requires_float64
def test_list_operands_are_not_rounded_to_float32():
    values = [0.1, 1e300, 16777217.0]
    zeros = tr.zeros(3, dtype=tr.float64)
    assigned = zeros + 0
    assigned[:] = values
    accumulated = zeros + 0
    accumulated += values
    for result in (
        assigned,
        accumulated,
        zeros + values,
        values + zeros,
        tr.maximum(values, zeros),
        tr.where(zeros == 0, values, zeros),
        tr.clip(zeros, values),
        tr.concat([zeros, values])[3:],
        tr.eye(3, dtype=tr.float64) @ values,
    ):
        assert result.tolist() == values
