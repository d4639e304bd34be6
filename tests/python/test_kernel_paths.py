"""Sizes on both sides of every threshold at which an operation selects a different kernel."""

import numpy as np
import pytest
from namespaces import check_expression, check_gradients, evaluate_on_device
from reference import layer_norm
from support import VIEWS, assert_matches, round_to_dtype, sample_normal, upload

import treadle as tr


def sample_integers(*shape, dtype="int32"):
    """Integer sums are exact, so they expose an element that is skipped or counted twice."""
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype)


REDUCTIONS = [
    ((3, 2), 1),
    ((5, 33), 1),
    ((700, 64), 1),
    ((2, 8_200), 1),
    ((1, 300_001), 1),
    ((3, 140_000), 1),
    ((2, 1_030), 0),
    ((130, 12), 0),
    ((70_001, 3), 0),
    ((20_000, 8), 0),
    ((9, 40, 30), (0, 2)),
    ((5, 3_000, 4), 1),
]


@pytest.mark.parametrize(("shape", "axis"), REDUCTIONS, ids=str)
def test_reduction_thread_layouts_and_splits(shape, axis):
    check_expression(f"sum(x, axis={axis})", "int64", x=sample_integers(*shape))
    check_expression(
        f"var(x, axis={axis})",
        rounding_count=np.prod(np.take(shape, axis)),
        x=sample_normal(*shape) + 1000,
    )
    if isinstance(axis, int):
        check_expression(
            f"argmax(x, axis={axis})",
            result_dtype="int64",
            x=sample_integers(*shape, dtype="uint8"),
        )


def test_integer_prod_wraps():
    check_expression("prod(x, axis=1)", "int64", x=sample_integers(3, 9_000) | 1)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_long_sums_keep_their_accuracy(dtype):
    """Sequential summation would be off by percents; a tree's error is bounded by its depth."""
    count = 2**22
    x = round_to_dtype(np.full(count, 0.1), dtype)
    chain_length = 512 + 22  # upper bound on the additions between an input and the result
    check_expression("mean(x), mean(reshape(x, (-1, 4)), axis=0)", dtype, chain_length, x=x)
    check_expression("cumulative_sum(x[:2**19])[1023::1024]", dtype, chain_length, x=x)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((70, 3), 1),
        ((5, 9), 1),
        ((3, 2_048), 1),
        ((3, 2_049), 1),
        ((1, 2_048 * 2_048 + 5), 1),
        ((16, 5), 0),
        ((17, 5), 0),
        ((3, 4_100, 3), 1),
    ],
    ids=str,
)
def test_scan_chunk_boundaries(shape, axis):
    check_expression(f"cumulative_sum(x, axis={axis})", "int64", x=sample_integers(*shape))


@pytest.mark.parametrize("length", [1, 2, 3, 33, 1_024, 1_025, 2_048, 2_049, 4_097, 70_001])
def test_sort_pass_boundaries(length):
    x = sample_integers(3, length, dtype="uint8").astype("uint32")  # with many ties
    check_expression("argsort(x)", result_dtype="int64", x=x)
    check_expression(
        "argsort(x, descending=True)", result_dtype="int64", x=x // 64
    )  # and the largest key


ROWS = [(70, 2), (9, 128), (3, 129), (2, 1_000), (2, 4_099), (2, 16_384), (2, 16_385)]


@pytest.mark.parametrize(("shape", "dim"), [(s, 1) for s in ROWS] + [((32, 6), 0), ((33, 6), 0)])
def test_softmax_row_lengths(shape, dim):
    # Scale the outputs to about 1, the minimum scale of the tolerance.
    check_gradients(f"F.softmax(x, {dim}) * {shape[dim]}", shape[dim], x=sample_normal(*shape))


@pytest.mark.parametrize("shape", [(70, 3), (3, 129), (2, 1_000), (2, 16_385)], ids=str)
def test_layer_norm_row_lengths(shape):
    x, w = sample_normal(*shape), sample_normal(shape[1])
    check_gradients(f"F.layer_norm(x, {w.shape}, w)", max(shape), x=x, w=w)


@pytest.mark.parametrize("length", [3, 1_000, 16_385])
def test_layer_norm_with_large_mean(length):
    """The variance stays accurate. A row too long for registers is centered by a float32 mean."""
    x = round_to_dtype(sample_normal(2, length) + 10_000)
    actual, expected = (
        evaluate_on_device(f"F.layer_norm(x, ({length},))", x=upload(x)),
        layer_norm(x, (length,)),
    )
    assert_matches(
        actual, expected, rounding_count=2, scale=10_000 / 4 if length > 16_384 else None
    )
    assert_matches(tr.var(actual, axis=1), expected.var(1), rounding_count=length)


def test_other_rows_too_long_for_registers():
    x = sample_normal(2, 16_385)
    check_gradients("F.log_softmax(x, 1), F.rms_norm(x, (16_385,))", 16_385, x=x)


@pytest.mark.parametrize(
    ("shape", "axes", "dtype"),
    [
        ((32, 32), (1, 0), "int32"),
        ((67, 131), (1, 0), "int32"),
        ((4, 1_001), (1, 0), "int32"),
        ((1_001, 3), (1, 0), "int32"),
        ((3, 37, 5, 9), (0, 2, 3, 1), "int32"),
        ((3, 5, 9, 37), (3, 1, 0, 2), "int32"),
        ((64, 68), (1, 0), "uint8"),
        ((67, 37), (1, 0), "uint8"),
    ],
    ids=str,
)
def test_tiled_transposes(shape, axes, dtype):
    x, y = sample_integers(*shape, dtype=dtype), sample_integers(*np.take(shape, axes), dtype=dtype)
    check_expression(
        f"permute_dims(x, {axes}) + y, concat([permute_dims(x, {axes}), y], axis=-1)",
        dtype,
        x=x,
        y=y,
    )


@pytest.mark.parametrize("dtype", ["uint8", "float16", "bfloat16"])
def test_partial_vectors_of_packed_dtypes(dtype):
    """Adjacent elements of one 32-bit word are written by different threads or launches."""
    x = round_to_dtype(np.arange(1, 36).reshape(5, 7), dtype)
    slices = "[x[0, :n] for n in range(8)]"
    check_expression(
        f"concat({slices}), concat([x, x[:, :2]], axis=1), max(x, axis=1), x[1:] + 1", dtype, x=x
    )
    check_expression("[x[0, start:] for start in range(5)]", dtype, x=x)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((4, 9), (9, 8)),  # the largest matmul that is lowered to a reduction
        ((3, 9), (9, 11)),
        ((9, 1), (1, 9)),
        ((32, 32), (32, 32)),
        ((33, 65), (65, 31)),
        ((130, 2), (2, 129)),
        ((8, 16_385), (16_385, 8)),  # this and the next use split-K
        ((2, 7, 40_001), (2, 40_001, 5)),
    ],
    ids=str,
)
def test_matmul_tile_edges_and_split_k(left, right):
    check_expression("x @ y + 1", "int32", x=sample_integers(*left), y=sample_integers(*right))


@pytest.mark.parametrize("epilogue", ["{} * r", "F.gelu({}) * r"], ids=["short", "long"])
@pytest.mark.parametrize("columns", [764, 765])
def test_epilogues_that_load_at_the_edges_of_tiles(epilogue, columns):
    """Large enough for tensor cores. Inputs are +1 or -1, so only `gelu` rounds."""
    shapes = dict(x=(701, 64), w=(columns, 64), b=(columns,), r=(701, columns))
    values = {name: np.sign(sample_normal(*shape)) for name, shape in shapes.items()}
    check_expression(epilogue.format("F.linear(x, w, b)"), "float16", rounding_count=2, **values)


def test_matmul_with_large_k_keeps_accuracy():
    x = np.full((6, 2**18), 0.1)
    check_expression("x @ x.T", rounding_count=2**18, x=x)
    check_expression("x @ x.T", "float16", 2**18, x=x)


@pytest.mark.parametrize("filters", [3, 29])
@pytest.mark.parametrize(
    ("kernel_size", "stride"), [((3, 3), 2), ((7, 7), 2), ((1, 65), 1)], ids=str
)
def test_many_filters_over_one_channel(filters, kernel_size, stride):
    values = dict(
        x=sample_normal(2, 2, 9, 67),
        w=sample_normal(2 * filters, 1, *kernel_size),
        b=sample_normal(2 * filters),
    )
    check_gradients(f"F.conv2d(x, w, b, {stride}, 1, groups=2)", 2_000, **values)


def test_filter_gradient_with_split_k():
    values = dict(x=sample_normal(5, 2, 60, 60), w=sample_normal(3, 2, 2, 2))
    check_gradients("F.conv2d(x, w)", 18_000, **values)


def test_large_windows():
    x = sample_normal(2, 2, 20, 21)
    check_gradients("F.conv2d(x, w, padding=3, groups=2)", 800, x=x, w=sample_normal(6, 1, 9, 8))
    check_gradients("F.max_pool2d(x, (9, 8), 3, 4), F.avg_pool2d(x, (20, 21))", 420, x=x)


@pytest.mark.parametrize("view", VIEWS)
def test_views_with_vectorizable_sizes(view):
    x, y = sample_integers(8, 12), sample_integers(12, 8)
    check_expression("x + y.T, x @ y, x[y[0] % 8]", "int32", view=view, x=x, y=y)
    sums = "sum(x, axis=0), sum(x, axis=1), cumulative_sum(x, axis=1)"
    check_expression(sums, "int32", view=view, result_dtype="int64", x=x)
    check_expression("F.softmax(x, 1)", "float16", 12, view, x=sample_normal(8, 12))


def test_rank_8():
    x = sample_normal(2, 3, 1, 2, 3, 2, 5, 7)
    shuffled = "permute_dims(x, (7, 0, 5, 2, 3, 6, 1, 4))"
    check_gradients(f"sum({shuffled} * 2, axis=(1, 3, 6)), x @ x.mT, x[..., :1, :] @ x.mT", 42, x=x)
    movement_ops = (
        "tile(x, (2, 1)), repeat(x, 2, axis=3), roll(x, 1, axis=4), sort(x, axis=1), pad(x, 1)"
    )
    check_expression(f"{movement_ops}, take(x, i, axis=1), x[:, i, ::-1]", x=x, i=np.int32([2, 0]))
    check_expression(
        "F.softmax(x, 4), F.layer_norm(x, (5, 7)), cumulative_sum(x, axis=1)",
        rounding_count=35,
        x=x,
    )
    check_expression("F.scaled_dot_product_attention(x, x, x)", rounding_count=35, x=x)


# Inputs are computed from indices and results are bool, so these need little memory.
WORKGROUP_COUNT = 65_600


@pytest.mark.parametrize(
    ("expression", "expected_count"),
    [
        (
            f"arange({WORKGROUP_COUNT * 1024}, dtype=uint32) % 3 == 0",
            -(-WORKGROUP_COUNT * 1024 // 3),
        ),
        (
            f"any(reshape(arange({WORKGROUP_COUNT * 256 * 2}), (2, -1)) % 2 == 1, axis=0)",
            WORKGROUP_COUNT * 128,
        ),
        (
            f"take(asarray([False, True]), arange({WORKGROUP_COUNT * 256}) % 2)",
            WORKGROUP_COUNT * 128,
        ),
        (
            f"ones(({WORKGROUP_COUNT}, 6, 2)) @ ones(({WORKGROUP_COUNT}, 2, 6)) == 2",
            WORKGROUP_COUNT * 36,
        ),
    ],
    ids=["map", "reduction", "gather", "matmul"],
)
def test_workgroup_count_exceeds_grid_dimension_limit(expression, expected_count):
    assert np.count_nonzero(np.asarray(evaluate_on_device(expression))) == expected_count


def test_the_same_array_as_several_inputs():
    x = sample_normal(8, 8)
    expressions = (
        "x * x + x.T, x @ x, concat([x, x]), F.linear(x, x, x[0]), F.softmax_backward(x, x, 1)"
    )
    check_gradients(expressions, 16, x=x)
    check_gradients("F.conv2d(x, x, padding=1)", 36, x=sample_normal(2, 2, 3, 3))
    check_expression("take(i, i), assign_at(i, i, i)", "int32", i=np.int32([2, 0, 0]))


def test_more_inputs_and_outputs_than_a_kernel_has_buffers():
    values = {f"x{i}": sample_normal(8, 8, seed=i) / 8 for i in range(30)}
    names = list(values)
    a, b = (f"({' + '.join(part)})" for part in (names[:7], names[7:14]))
    check_expression(
        f"{' + '.join(names)}, stack([{', '.join(names)}])", rounding_count=30, **values
    )
    check_expression("[x0 * i for i in range(30)]", **values)
    kernels = (
        f"{a} @ {b} + {' * '.join(names[14:21])}, sum({a} * {b}, axis=0), F.softmax({a} + x7, 1)"
    )
    check_expression(
        f"{kernels}, F.layer_norm({a}, (8,), x8[0], x9[0]), cumulative_sum({a}, axis=1)",
        rounding_count=56,
        **values,
    )
    differentiated_values = {name: values[name] for name in names[:9]}
    attention = "F.scaled_dot_product_attention(x0 + x1, x2 + x3, x4 + x5, attn_mask=x9 > 0)"
    check_gradients(
        f"{attention} * x6 + x7 * x8", 64, **differentiated_values, x9=sample_integers(8, 8)
    )


def test_epilogue_fusion_reserves_bindings_for_other_outputs():
    check_gradients(
        "[y * i for y in [F.layer_norm(x, (8,))] for i in range(30)]", 240, x=sample_normal(3, 8)
    )


def test_a_chain_longer_than_one_kernel_and_one_graph():
    x = upload([0, 1, 2], "int32")
    for _ in range(5_000):
        x = x + 1
    assert_matches(x, [5_000, 5_001, 5_002], "int32")


@pytest.mark.parametrize(
    "expression",
    [
        "pad(x, 1), x[:, ::2], x[i], assign_at(x, at[i], 0)",
        "x @ x.mT, sum(x), F.softmax(x, -1)",
        "F.max_pool2d(x, 2, 3), F.conv2d(x, x[:, None, :2, :2], stride=3, groups=3)",
        "F.scaled_dot_product_attention(x, x, x, is_causal=True)",
    ],
)
def test_results_do_not_depend_on_recycled_memory(expression):
    sizes = [size for size in range(64, 1_024, 64) for _ in range(16)]
    tr.eval(*[upload(np.full(size, np.nan)) for size in sizes])
    assert tr.stats()["bytes_cached"] >= 4 * sum(sizes)
    check_gradients(expression, 63, x=sample_normal(3, 7, 9), i=np.int32([2, 2]))


def test_results_are_deterministic():
    x = upload(sample_normal(3, 70_001))
    expression = "sum(x), var(x, axis=1), cumulative_sum(x, axis=1), F.softmax(x, 1), x @ x.T"
    for first, second in zip(
        evaluate_on_device(expression, x=x), evaluate_on_device(expression, x=x), strict=True
    ):
        np.testing.assert_array_equal(np.asarray(first), np.asarray(second))


@pytest.mark.parametrize("k", [64, 255, 256])
def test_float32_matmul_with_small_k_does_not_use_tensor_cores(k):
    """For k < 256, the BF16x3 split would have over twice the error of FMA on mixed magnitudes."""
    if tr.default_device().cuda_architecture != 90:
        pytest.skip("requires sm_90")
    a, b = upload(np.zeros((2048, k))), upload(np.zeros((k, 2048)))
    assert ("mma" in str(tr.explain(tr.matmul, a, b))) == (k == 256)
