"""NaN, infinities, signed zeros and the limits of each dtype, through every kernel family."""

from math import inf, nan

import numpy as np
import pytest
from namespaces import check_expression, evaluate_on_device, evaluate_on_host
from support import (
    DTYPES,
    FLOATS,
    INTEGERS,
    assert_identical,
    assert_matches,
    round_to_dtype,
    sample_normal,
    upload,
)

import treadle as tr

SPECIAL_VALUES = np.array([nan, inf, -inf, 0.0, -0.0, 1, -1, 0.5, -0.5, 2.5, -3])
LEFT, RIGHT = (grid.ravel() for grid in np.meshgrid(SPECIAL_VALUES, SPECIAL_VALUES))

EXACT = """x+y x-y x*y x//y x%y copysign(x,y) x-x x*0 x+0 x*1 0-x -x abs(x) square(x) ceil(x)
floor(x) round(x) trunc(x) where(y>0,x,y) F.leaky_relu(x,0.5)"""
ROUNDED = """x/y x/x 0/x x**y atan2(x,y) hypot(x,y) reciprocal(x) sqrt(x) rsqrt(x) fma(x,y,x)"""
UNSPECIFIED_ZERO_SIGN = "maximum(x,y) minimum(x,y) clip(x,y,1) sign(x) F.relu(x)"
PREDICATES = """x==y x!=y x<y x<=y x>y x>=y x==x x!=x x<=x isnan(x) isinf(x) isfinite(x)
signbit(x) logical_and(x,y) logical_not(x) isnan(x-x) isnan(x*0)"""


@pytest.fixture(scope="module", params=["lazy", "compiled"])
def pairwise_results(request):
    """Every expression on every pair of special values, evaluated together."""

    def apply(x, y):
        expressions = f"{EXACT} {ROUNDED} {UNSPECIFIED_ZERO_SIGN} {PREDICATES}".split()
        return {expression: evaluate_on_device(expression, x=x, y=y) for expression in expressions}

    run = tr.compile(apply) if request.param == "compiled" else apply
    results = run(upload(LEFT), upload(RIGHT))
    tr.eval(*results.values())
    return {
        expression: (actual, evaluate_on_host(expression, x=LEFT, y=RIGHT))
        for expression, actual in results.items()
    }


@pytest.mark.parametrize("expression", EXACT.split())
def test_exact_arithmetic(expression, pairwise_results):
    assert_identical(*pairwise_results[expression])


@pytest.mark.parametrize("expression", f"{ROUNDED} {UNSPECIFIED_ZERO_SIGN}".split())
def test_other_arithmetic(expression, pairwise_results):
    assert_matches(*pairwise_results[expression], rounding_count=int(expression in ROUNDED.split()))


@pytest.mark.parametrize("expression", PREDICATES.split())
def test_predicates(expression, pairwise_results):
    assert_matches(*pairwise_results[expression], "bool")


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_edge_values(dtype):
    limits = np.iinfo(dtype)
    edge_values = np.array([limits.min, limits.min + 1, -1, 0, 1, 2, 7, 31, 32, limits.max]).astype(
        dtype
    )
    x, y = np.meshgrid(edge_values, edge_values)
    expressions = (
        "x + y, x - y, x * y, x // y, x % y, x << y, x >> y, -x, abs(x), sign(x), x ** (y & 63)"
    )
    check_expression(expressions, dtype, x=x, y=y)
    check_expression("max(x[:, :1], axis=0), min(x[:, -1:], axis=0), sort(x[0])", dtype, x=x)
    check_expression("x < 300, x >= -1, x == 2**32, x < y", result_dtype="bool", x=x, y=y)


@pytest.mark.parametrize("dtype", DTYPES)
def test_conversion_rounds_to_even_and_saturates(dtype):
    halfway = [1 + 2.0**-11, 1 + 3 * 2.0**-11, 1 + 2.0**-8, 1 + 3 * 2.0**-8, 2.0**-25, 3 * 2.0**-25]
    edge_values = [255.9, 256, 65519, 65520, 2**31 - 128, 2**31, 2**32 - 256, 2**32, 3.4e38, 6e-5]
    x = round_to_dtype(
        np.concatenate([SPECIAL_VALUES, halfway, edge_values, -np.array(halfway + edge_values)])
    )
    expression = f"astype(x, {dtype})"
    assert_identical(
        evaluate_on_device(expression, x=upload(x)), evaluate_on_host(expression, x=x), dtype
    )


@pytest.mark.parametrize("dtype", FLOATS)
def test_nextafter_takes_one_step(dtype):
    x = np.array([1, 1, -1, -1, inf, 3, nan, 1])
    target = np.array([2, 0, 0, -inf, 0, 3, 1, nan])
    info = tr.finfo(getattr(tr, dtype))
    expected = [
        1 + info.eps,
        1 - info.eps / 2,
        info.eps / 2 - 1,
        -1 - info.eps,
        info.max,
        3,
        nan,
        nan,
    ]
    assert_matches(tr.nextafter(upload(x, dtype), upload(target, dtype)), expected, dtype)


def inject_special_values(length):
    """Returns rows with NaN or infinity at the start, in the middle, at the end or throughout."""
    rows = [
        sample_normal(length),
        np.full(length, -inf),
        np.full(length, inf),
        np.full(length, nan),
    ]
    for index in (0, length // 2, length - 1):
        for value in (nan, inf, -inf):
            rows.append(sample_normal(length, seed=len(rows)))
            rows[-1][index] = value
    for first, last in [(inf, -inf), (inf, nan), (nan, nan)]:
        rows.append(sample_normal(length, seed=len(rows)))
        rows[-1][[1, -1]] = first, last
    return np.array(rows)


# One thread, several threads and several workgroups per row; contiguous and strided axes.
@pytest.fixture(params=[(3, 1), (300, 1), (20_001, 1), (5, 0), (4_100, 0)], ids=str)
def special_rows(request):
    length, axis = request.param
    return (
        (inject_special_values(length) if axis else inject_special_values(length).T),
        axis,
        length,
    )


def test_reductions(special_rows):
    x, axis, length = special_rows
    check_expression(f"max(x, axis={axis}), min(x, axis={axis})", x=x)
    check_expression(f"argmax(x, axis={axis}), argmin(x, axis={axis})", result_dtype="int64", x=x)
    check_expression(
        f"[f(x, axis={axis}) for f in (sum, var, logsumexp, cumulative_sum)]",
        rounding_count=length,
        x=x,
    )
    check_expression(f"prod(x / 1024 + 1, axis={axis})", rounding_count=length, x=x)


def test_softmax(special_rows):
    x, axis, length = special_rows
    check_expression(f"F.softmax(x, {axis}), F.log_softmax(x, {axis})", rounding_count=length, x=x)


@pytest.mark.parametrize("length", [5, 300, 20_001])
def test_norms(length):
    expression = f"F.layer_norm(x, ({length},)), F.rms_norm(x, ({length},))"
    check_expression(expression, rounding_count=length, x=inject_special_values(length))


@pytest.mark.parametrize("length", [5, 2_500])
@pytest.mark.parametrize("descending", [False, True])
def test_sorting_puts_nan_last_and_keeps_the_order_of_zeros(length, descending):
    x = np.random.default_rng(0).choice(np.append(SPECIAL_VALUES, -nan), (9, length))
    expression = f"sort(x, descending={descending})"
    assert_identical(evaluate_on_device(expression, x=upload(x)), evaluate_on_host(expression, x=x))
    check_expression("arg" + expression, result_dtype="int64", x=x)


def test_signed_zeros_are_equal_in_reductions():
    x = np.array([[-0.0, 0.0, -1], [0.0, -0.0, -1]])
    check_expression("argmax(x, axis=1), argmin(-x, axis=1)", result_dtype="int64", x=x)
    check_expression("any(x, axis=0), all(x * nan, axis=0)", result_dtype="bool", x=x)


@pytest.mark.parametrize("dtype", FLOATS)
def test_movement_ops_preserve_special_values(dtype):
    expression = (
        "concat([take(x, i), pad(x, 1, constant_values=-0.0), x[::-1], max(x[None], axis=0)])"
    )
    i = np.arange(SPECIAL_VALUES.size)
    actual = evaluate_on_device(expression, x=upload(SPECIAL_VALUES, dtype), i=upload(i, "int32"))
    assert_identical(actual, evaluate_on_host(expression, x=SPECIAL_VALUES, i=i), dtype)


def test_pooling():
    x = inject_special_values(35).reshape(-1, 5, 7)
    check_expression("F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, 2, ceil_mode=True)", x=x)
    check_expression(
        "F.avg_pool2d(x, 3, 2, 1), F.adaptive_avg_pool2d(x, (2, 3))", rounding_count=9, x=x
    )


def test_special_value_affects_only_dependent_matmul_and_conv_outputs():
    check_expression(
        "x @ y, y.T @ x.T", rounding_count=37, x=inject_special_values(37), y=sample_normal(37, 9)
    )
    image = inject_special_values(70).reshape(-1, 2, 5, 7)
    check_expression(
        "F.conv2d(x, w, stride=2, padding=1)",
        rounding_count=18,
        x=image,
        w=sample_normal(3, 2, 3, 3),
    )
    check_expression(
        "F.conv2d(x, w, padding=1, groups=2)",
        rounding_count=9,
        x=image,
        w=sample_normal(2, 1, 3, 3),
    )
    check_expression(
        "F.conv_transpose2d(x, w, stride=2)",
        rounding_count=18,
        x=image,
        w=sample_normal(2, 3, 3, 3),
    )


@pytest.mark.parametrize("query_count", [2, 9], ids=["decomposed", "fused"])
@pytest.mark.parametrize("special_input", ["q", "k", "v", "bias"])
def test_attention(special_input, query_count):
    shapes = dict(q=(query_count, 3), k=(37, 3), v=(37, 3), bias=(query_count, 37))
    values = {name: sample_normal(16, *shape, seed=len(name)) for name, shape in shapes.items()}
    values[special_input] = inject_special_values(np.prod(shapes[special_input])).reshape(
        16, *shapes[special_input]
    )
    check_expression(
        "F.scaled_dot_product_attention(q, k, v, attn_mask=bias)", rounding_count=111, **values
    )
