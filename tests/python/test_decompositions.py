"""Compares each fused kernel with its decomposition into simpler operations, on the device."""

import numpy as np
import pytest
from namespaces import evaluate_on_device
from support import assert_matches, compute_vjp, sample_normal, upload

import treadle as tr

ROW_AXES = "axis=-1, keepdims=True"
NON_CHANNEL_AXES = "axis=(0, 2), keepdims=True"
DEPTHWISE_SUM = " + ".join(
    f"x[..., {i}:{i + 7}, {j}:{j + 9}] * w[:, :, {i}, {j}, None]" for i, j in np.ndindex(2, 2)
)

DECOMPOSITIONS = {
    "softmax": ("F.softmax(x, -1)", f"exp(x) / sum(exp(x), {ROW_AXES})", dict(x=(5, 37))),
    "log_softmax": ("F.log_softmax(x, -1)", f"x - log(sum(exp(x), {ROW_AXES}))", dict(x=(5, 37))),
    "layer_norm": (
        "F.layer_norm(x, (37,), w)",
        f"(x - mean(x, {ROW_AXES})) * rsqrt(var(x, {ROW_AXES}) + 1e-5) * w",
        dict(x=(5, 37), w=(37,)),
    ),
    "rms_norm": (
        "F.rms_norm(x, (37,), eps=1e-5)",
        f"x * rsqrt(mean(x * x, {ROW_AXES}) + 1e-5)",
        dict(x=(5, 37)),
    ),
    "batch_norm": (
        "F.batch_norm(x, None, None, training=True)",
        f"(x - mean(x, {NON_CHANNEL_AXES})) * rsqrt(var(x, {NON_CHANNEL_AXES}) + 1e-5)",
        dict(x=(3, 5, 11)),
    ),
    "attention": (
        "F.scaled_dot_product_attention(q, k, v)",
        "F.softmax(q @ k.mT / 8**0.5, -1) @ v",
        dict(q=(2, 9, 8), k=(2, 37, 8), v=(2, 37, 8)),
    ),
    "depthwise": ("F.conv2d(x, w, groups=3)", DEPTHWISE_SUM, dict(x=(2, 3, 8, 10), w=(3, 1, 2, 2))),
    "convolution": (
        "F.conv2d(x, w, groups=3)",
        "F.conv2d(x, w * eye(3)[:, :, None, None])",
        dict(x=(2, 3, 8, 10), w=(3, 1, 2, 2)),
    ),
    "matmul": ("x @ y", "sum(x[:, :, None] * y, axis=1)", dict(x=(35, 37), y=(37, 9))),
}


@pytest.mark.parametrize("name", DECOMPOSITIONS)
def test_fused_kernel_matches_decomposition(name):
    *expressions, shapes = DECOMPOSITIONS[name]
    arrays = [upload(sample_normal(*shape, seed=i)) for i, shape in enumerate(shapes.values())]

    def compute_results(expression):
        def f(*inputs):
            return evaluate_on_device(expression, **dict(zip(shapes, inputs, strict=True)))

        outputs, gradients = compute_vjp(
            f, arrays, [upload(sample_normal(*f(*arrays).shape, seed=9))]
        )
        tr.eval(*outputs, *gradients)
        return outputs + gradients

    for fused, decomposed in zip(*map(compute_results, expressions), strict=True):
        # rounding_count is twice the length of the longest sum.
        assert_matches(fused, np.asarray(decomposed), rounding_count=2 * 126)
