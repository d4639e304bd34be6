"""Expressions that together cover every kernel family, forward and backward."""

from dataclasses import dataclass

import numpy as np
from support import round_to_dtype, sample_normal


@dataclass
class Case:
    """See `assert_matches` for `rounding_count`. The export must contain all of `kernels`."""

    name: str
    expression: str
    rounding_count: int
    values: dict
    kernels: str = ""
    dtype: str = "float32"  # of the floating-point inputs
    gradients: bool = False


def sample_integers(*shape, dtype="int32"):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype)


def make_gradient_case(*fields):
    return Case(*fields, gradients=True)


SPECIAL_VALUES = np.array(
    [0, -0.0, 0.5, 1.5, 2.5, -2.5, -3, 1e-30, 1e30, np.inf, -np.inf, np.nan, 7]
)
INT32_EDGE_VALUES = np.int32([-(2**31), 2**31 - 1, -7, 7, 0, -1, 46_341])
INT64_EDGE_VALUES = np.int64([-(2**63), 2**63 - 1, -7, 2**32, 0, -1, 2**45 + 12_345])
ATTENTION_INPUTS = {name: sample_normal(2, 37, 4, seed=i) for i, name in enumerate("qkv")}
IMAGES = sample_normal(2, 4, 9, 10)

CASES = [
    Case(
        "exponentials",
        "exp(x), expm1(x), log(x), log1p(x), log2(x), log10(x), sqrt(x), rsqrt(x), pow(x, x[::-1]),"
        "logaddexp(x, x[::-1]), hypot(x, x[::-1]), x / x[::-1], erf(x)",
        1,
        {"x": SPECIAL_VALUES},
    ),
    Case(
        "trigonometry",
        "sin(x), cos(x), tan(x), asin(x), acos(x), atan2(x, x[::-1]), sinh(x), cosh(x), tanh(x),"
        "asinh(x), acosh(x), atanh(x)",
        1,
        {"x": SPECIAL_VALUES},
    ),
    Case(
        "special values",
        "round(x), floor(x), ceil(x), trunc(x), maximum(x, 1), isnan(x - x), x != x, max(x),"
        "astype(x, int32), astype(x, uint8), where(x > 1, x, -inf), x % 2, x // 2, fma(x, 2, x)",
        0,
        {"x": SPECIAL_VALUES},
    ),
    Case(
        "integers that overflow",
        "i + j, i - j, i * i, -i, abs(i), i << (j & 31), i >> (j & 31), i // j, i % j, ~i ^ j,"
        "(i < j) & (i != 0) | (j == 7), minimum(i, j), astype(i, float32)",
        0,
        {"i": INT32_EDGE_VALUES, "j": np.roll(INT32_EDGE_VALUES, 2)},
    ),
    Case(
        "64-bit and 16-bit integers",
        "i * j + 2**40, i // j, i >> (j & 63), sum(i), argmax(i), sort(i), k * k",
        0,
        {"i": INT64_EDGE_VALUES, "j": np.roll(INT64_EDGE_VALUES, 2), "k": np.int16([-300, 7, 181])},
    ),
    make_gradient_case(
        "activations",
        "F.gelu(x * y + 1) * F.silu(y), F.softplus(x)",
        7,
        {"x": sample_normal(7, 9), "y": sample_normal(9)},
    ),
    *(
        Case(
            dtype,
            "x + 1, x.T + 1, concat([x, x[:, :2]], axis=1), max(x, axis=1), x[:, :4] @ x[:4]",
            0,
            {"x": round_to_dtype(np.arange(35).reshape(5, 7) % 6, dtype)},
            dtype=dtype,
        )
        for dtype in ("uint8", "float16", "bfloat16")
    ),
    Case(
        "rounding to half precision",
        "astype(x, float16), astype(x, bfloat16), astype(astype(x, float16)[::-1], float32)",
        0,
        {"x": np.concatenate([SPECIAL_VALUES, [65_519, 65_520, 1e-6, 1 + 2**-11, 0.1]])},
    ),
    Case(
        "transposes",
        "x.T + 1, b.T + 1",
        0,
        {"x": sample_integers(67, 131), "b": sample_integers(68, 64, dtype="uint8")},
        "map_add_tiled",
    ),
    Case(
        "reductions",
        "sum(x, axis=0), sum(x, axis=1), prod(x | 1, axis=1), min(x), argmax(x, axis=1),"
        "any(x > 2**31 - 2**22, axis=1)",
        0,
        {"x": sample_integers(37, 130)},
        "sum prod min argmax",
    ),
    Case(
        "split reductions",
        "sum(x), argmin(x, axis=0)",
        0,
        {"x": sample_integers(30_001, 3)},
        "sum_finish argmin_finish",
    ),
    make_gradient_case(
        "statistics",
        "var(x, axis=1), logsumexp(x, axis=0), max(x, axis=1)",
        300,
        {"x": sample_normal(5, 300)},
    ),
    make_gradient_case(
        "matmul",
        "F.linear(x, w, b)",
        130,
        {"x": sample_normal(2, 65, 37), "w": sample_normal(70, 37), "b": sample_normal(70)},
        "matmul",
    ),
    Case(
        "large tiles",
        "x @ y",
        0,
        {"x": sample_integers(600, 3), "y": sample_integers(3, 640)},
        "matmul",
    ),
    Case(
        "split-K",
        "x @ y + 1",
        0,
        {"x": sample_integers(9, 1_500), "y": sample_integers(1_500, 10)},
        "matmul sum",
    ),
    make_gradient_case(
        "softmax",
        "F.softmax(x, 1) * 300, F.log_softmax(x, 0)",
        300,
        {"x": sample_normal(5, 300)},
        "softmax softmax_backward log_softmax log_softmax_backward",
    ),
    make_gradient_case(
        "norms",
        "F.layer_norm(x, (130,), w, w), F.rms_norm(x, (130,), w)",
        130,
        {"x": sample_normal(5, 130), "w": sample_normal(130)},
        "layer_norm layer_norm_backward rms_norm rms_norm_backward",
    ),
    make_gradient_case(
        "batch norm",
        "F.batch_norm(x, None, None, w, w, training=True)",
        180,
        {"x": IMAGES, "w": sample_normal(4)},
    ),
    make_gradient_case(
        "convolution",
        "F.conv2d(x, w, stride=2, padding=1)",
        54,
        {"x": IMAGES, "w": sample_normal(6, 4, 3, 3)},
        "convolution filter_gradient",
    ),
    make_gradient_case(
        "depthwise convolution",
        "F.conv2d(x, w, padding=1, groups=4)",
        180,
        {"x": IMAGES, "w": sample_normal(4, 1, 3, 3)},
        "depthwise_convolution",
    ),
    make_gradient_case(
        "pooling",
        "F.max_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 2)",
        9,
        {"x": IMAGES},
        "max_pool max_pool_backward",
    ),
    make_gradient_case(
        "attention",
        "F.scaled_dot_product_attention(q, k, v, is_causal=True)",
        37 * 4,
        ATTENTION_INPUTS,
        "attention attention_query_gradient attention_key_gradients",
    ),
    make_gradient_case(
        "indexing",
        "F.embedding(i, x), F.cross_entropy(x, i), assign_at(x, i, x[::-1])",
        40,
        {"x": sample_normal(5, 8), "i": np.int32([4, 0, 4, 1, 4])},
        "gather zero scatter_add scatter_max",
    ),
    make_gradient_case(
        "interpolation",
        "F.interpolate(x, (13, 7), mode='bilinear')",
        90,
        {"x": IMAGES},
        "interpolate interpolate_search interpolate_gradient",
    ),
    Case(
        "scans",
        "cumulative_sum(x, axis=1), cumulative_sum(x, axis=0)",
        0,
        {"x": sample_integers(2, 2_100)},
        "scan scan_totals",
    ),
    Case(
        "sorts",
        "argsort(b), sort(n), sort(x, descending=True)",
        0,
        {
            "b": sample_integers(2_100, dtype="uint8"),
            "n": sample_integers(2_100),
            "x": SPECIAL_VALUES,
        },
        "sort sort_merge sort_count sort_move",
    ),
    Case(
        "random numbers",
        "random.uniform(shape=(9,)), random.randint(-5, 1000, shape=(9,))",
        0,
        {},
    ),
]
