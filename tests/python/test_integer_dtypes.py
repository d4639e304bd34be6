"""Integer dtypes of every width against Python's exact integers, and their host conversions."""

import itertools
import math

import numpy as np
import pytest
from namespaces import check_expression
from support import ALL_INTEGERS, assert_matches, upload

import treadle as tr
from treadle.nn import functional as F

WIDE_INTEGERS = ("int64", "uint64")


def make_edge_values(dtype):
    """Returns the values around each word boundary, and random values of every bit length."""
    limits = np.iinfo(dtype)
    rng = np.random.default_rng(0)
    magnitudes = {2**bit + delta for bit in (0, 7, 15, 16, 31, 32, 33, 63) for delta in (-1, 0, 1)}
    magnitudes |= {int(rng.integers(2**63)) >> shift for shift in range(0, 63, 3)}
    values = magnitudes | {-x for x in magnitudes} | {limits.min, limits.max, limits.max - 2**31}
    return np.array(sorted(x for x in values if limits.min <= x <= limits.max), dtype)


@pytest.mark.parametrize("dtype", ["int8", "int16", "uint16", *WIDE_INTEGERS])
def test_binary_operations_on_all_pairs_of_edge_values(dtype):
    values = make_edge_values(dtype)
    x, y = values[:, None], values[None, :]
    arithmetic = "x + y, x - y, x * y, x // y, x % y, maximum(x, y), minimum(x, y), x ^ ~y & x"
    check_expression(arithmetic, dtype, x=x, y=y)
    check_expression("x < y, x <= y, x == y, x != y", "bool", x=x, y=y)
    counts = np.arange(70).astype(dtype)
    check_expression("x << n, x >> n, x**n, -x, abs(x), sign(x)", dtype, x=x, n=counts)


@pytest.mark.parametrize("dtype", WIDE_INTEGERS)
def test_division_of_random_operands(dtype):
    rng = np.random.default_rng(1)
    x, y = (
        rng.integers(2**64, size=100_000, dtype="uint64").view(dtype)
        >> rng.integers(0, max_shift, 100_000).astype(dtype)
        for max_shift in (8, 64)
    )
    check_expression("x // y, x % y", dtype, x=x, y=y)


@pytest.mark.parametrize("dtype", ALL_INTEGERS)
def test_astype_wraps_integers_and_rounds_floats_correctly(dtype):
    values = make_edge_values(dtype)
    if dtype in WIDE_INTEGERS:  # float32 ties, and values that a discarded low bit decides
        values = np.concatenate(
            [values, np.array([2**60 + 2**36 + delta for delta in (-1, 0, 1)], dtype)]
        )
    x = tr.asarray(values)
    targets = (*ALL_INTEGERS, "bool", "float32")
    results = [tr.astype(x, target) for target in targets]
    tr.eval(*results)
    for target, actual in zip(targets, results, strict=True):
        assert_matches(actual, values.astype(target), target)


@pytest.mark.parametrize("dtype", ALL_INTEGERS)
def test_astype_saturates_floats(dtype):
    limits = np.iinfo(dtype)
    values = np.float32(
        [0, -0.9, 1.9, -129, 4e4, -3e9, 2**40 + 2**17, 2**63, -(2**63), 2**64, 3e38]
    )
    expected = [min(max(int(x), limits.min), limits.max) for x in values]
    actual = tr.astype(tr.asarray(np.append(values, np.float32([np.nan, -np.inf]))), dtype)
    assert actual.tolist() == [*expected, 0, limits.min]


@pytest.mark.parametrize("dtype", ALL_INTEGERS)
def test_host_conversions_keep_every_value(dtype, tmp_path):
    values = make_edge_values(dtype)
    expected = values.tolist()
    x = tr.asarray(values)
    tr.save(tmp_path / "x.npy", x)
    tr.save(tmp_path / "x.safetensors", {"x": x, "flag": tr.asarray([True])})
    for copy in (
        x,
        tr.asarray(values[::-1].copy()[::-1]),
        tr.asarray(expected, dtype=dtype),
        tr.from_dlpack(values),
        tr.load(tmp_path / "x.npy"),
        tr.load(tmp_path / "x.safetensors")["x"],
    ):
        assert (copy.dtype, copy.tolist()) == (getattr(tr, dtype), expected)
    assert np.from_dlpack(x, device="cpu").tolist() == expected
    for index in (0, -1, -2):
        value = expected[index]
        assert x[index].item() == int(x[index]) == x[index].__index__() == value
        assert str(value) in repr(x[index])
        assert tr.full(2, value, dtype=dtype).tolist() == [value] * 2
        assert (x == value).tolist() == [element == value for element in expected]
    for value in (expected[0] - 1, expected[-1] + 1):
        with pytest.raises((ValueError, OverflowError), match=f"{value} does not fit"):
            tr.full(2, value, dtype=dtype)


def test_python_integers_are_int64():
    assert (tr.asarray([2**60 + 1]) - 2**60).tolist() == [1]
    assert (tr.asarray([1_800_000_000]) * 1000).tolist() == [1_800_000_000_000]
    for x in (tr.asarray(3), tr.asarray([[3]]), tr.arange(3), tr.full(1, 3), tr.add(1, 2)):
        assert x.dtype == tr.int64
    mixed = tr.asarray([1, 2**64 - 1])  # NumPy would infer float64
    assert (mixed.dtype, mixed.tolist()) == (tr.uint64, [1, 2**64 - 1])
    with pytest.raises(OverflowError):
        tr.asarray([-1, 2**64 - 1])


def test_integer_sums_do_not_wrap_at_32_bits():
    assert tr.sum(tr.asarray(np.arange(100_000, dtype="int32"))).item() == 4_999_950_000
    assert tr.sum(tr.asarray(np.full(160_000, 20_000, np.int16))).item() == 3_200_000_000
    assert tr.sum(tr.full(5, 2**32 - 1, dtype=tr.uint32)).item() == 5 * (2**32 - 1)
    assert tr.prod(tr.arange(1, 21, dtype=tr.int8)).item() == math.factorial(20)
    prefix_sums = tr.cumulative_sum(tr.full(5_000, -(2**31), dtype=tr.int32))
    assert prefix_sums.tolist() == [-(2**31) * i for i in range(1, 5_001)]


@pytest.mark.parametrize("dtype", ["int8", "int16", "uint16", *WIDE_INTEGERS])
@pytest.mark.parametrize("shape", [(3, 101), (70_001,)])
def test_ordering_uses_every_bit(dtype, shape):
    x = np.random.default_rng(2).choice(make_edge_values(dtype), shape)
    check_expression("max(x, axis=-1), min(x, axis=0), sort(x), topk(x, 5)[0]", dtype, x=x)
    indices = "argmax(x, axis=-1), argmin(x), argsort(x, descending=True)"
    check_expression(indices, "int64", x=x)


@pytest.mark.parametrize(
    ("arguments", "dtype"),
    [
        ((2**60 + 1, 2**60 + 8, 3), "int64"),
        ((2**63 - 1, -(2**63), -(2**62) - 1), "int64"),
        ((-(2**63), 2**63 - 1, 2**63 - 1), "int64"),
        ((2**64 - 1, 2**64 - 6, -2), "uint64"),
        ((2**32 - 3, 2**32), "uint32"),
        ((-(2**31), 2**31, 2**32 - 1), "int32"),
        ((5, 5), "int64"),
        ((5, -5), "int64"),
    ],
)
def test_arange_is_exact(arguments, dtype):
    x = tr.arange(*arguments, dtype=dtype)
    assert (x.dtype, x.tolist()) == (getattr(tr, dtype), list(range(*arguments)))


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [(-(2**62), 2**63, "int64"), (2**60, 2**60 + 3, "int64"), (1, 2**64 - 1, "uint64")],
)
def test_randint_is_uniform_over_wide_ranges(low, high, dtype):
    tr.random.seed(0)
    samples = tr.random.randint(low, high, (9_000,), dtype=dtype).tolist()
    thirds = np.bincount([(x - low) * 3 // (high - low) for x in samples])
    residues = np.bincount([x % 3 for x in samples])
    # 250 is 5.6 standard deviations.
    np.testing.assert_allclose([thirds, residues], np.full((2, 3), 3_000), atol=250)


@pytest.mark.parametrize(
    ("index", "dtype"),
    [(2**32, "int64"), (2**32 + 1, "uint64"), (-(2**32), "int64"), (2**64 - 1, "uint64")],
)
@pytest.mark.parametrize(
    "operation",
    [
        lambda x, i: tr.take(x, i, axis=0),
        lambda x, i: x[i, i * 0],
        lambda x, i: tr.index_add(x, 0, i, 1.0),
        lambda x, i: F.embedding(i, x),
        lambda x, i: F.cross_entropy(x, i),
    ],
)
def test_indices_are_checked_in_full_width(operation, index, dtype):
    """Each `index` would be in range if it were truncated to 32 bits."""
    with pytest.raises(IndexError):
        np.asarray(operation(tr.ones((2, 3)), tr.asarray([0, index], dtype=dtype)))


def test_indices_may_have_any_integer_dtype():
    x = upload([10, 20, 30])
    for dtype in ALL_INTEGERS:
        assert x[upload([2, 0], dtype)].tolist() == [30, 10]
    assert x[upload([-1, -3], "int64")].tolist() == [30, 10]


def test_compiled_function_keeps_64_bit_constants():
    shift = tr.compile(lambda x: x * (2**33 + 1) - (2**62 + 5))
    for value in (3, -(2**20)):
        assert shift(tr.asarray([value])).tolist() == [value * (2**33 + 1) - (2**62 + 5)]


def test_integer_promotion_matches_numpy():
    for a, b in itertools.product(ALL_INTEGERS, repeat=2):
        expected = np.result_type(a, b)
        assert tr.can_cast(a, b) == np.can_cast(a, b)
        if expected.kind == "f":
            with pytest.raises(TypeError, match="no common dtype"):
                tr.result_type(a, b)
        else:
            assert tr.result_type(a, b).name == expected.name


def test_assigned_list_is_converted_to_the_array_dtype():
    x = tr.zeros(2, dtype=tr.int64)
    x[:] = [16777217.0, 1]
    assert x.tolist() == [16777217, 1]
    small = tr.zeros(2, dtype=tr.int8)
    with pytest.raises(ValueError, match="300"):
        small[:] = [300, 1]
