"""Tensor core accuracy. Float32 on tensor cores must be as accurate as float32 FMA."""

import numpy as np
import pytest
from support import EPS, assert_uses_tensor_cores, is_software, round_to_dtype, upload

import treadle as tr

F = tr.nn.functional
MATRIX_SIZE = 2048
SAMPLE_SIZE = 48  # rows and columns that are checked

pytestmark = pytest.mark.skipif(
    tr.default_device().api != "CUDA" or is_software(), reason="needs a real CUDA device"
)


def run_on_tensor_cores(f, *arrays):
    if tr.default_device().cuda_architecture not in (80, 90, 100):
        pytest.skip("only sm_80, sm_90 and sm_100 run float32 on tensor cores")
    arguments = [tr.asarray(x) for x in arrays]
    assert_uses_tensor_cores(f, *arguments)
    return np.asarray(f(*arguments))


def matmul_on_tensor_cores(a, b):
    """Tiles `a` and `b` to a size at which tensor cores are selected."""
    repeats = MATRIX_SIZE // SAMPLE_SIZE

    def matmul(x, y):
        return (tr.tile(x, (repeats, 1)) @ tr.tile(y, (1, repeats)))[:SAMPLE_SIZE, :SAMPLE_SIZE] * 1

    return run_on_tensor_cores(matmul, a, b)


def matmul_sequential_fma(a, b):
    """Accumulates in float32 with one fused multiply-add per step of k."""
    total = np.zeros((a.shape[0], b.shape[1]), "f4")
    with np.errstate(over="ignore", invalid="ignore"):
        for column, row in zip(a.T.astype("f8"), b.astype("f8"), strict=True):
            total = (total + np.outer(column, row)).astype("f4")
    return total


def sample_operands(kind, k):
    rng = np.random.default_rng(k)
    a, b = rng.standard_normal((SAMPLE_SIZE, k)), rng.standard_normal((k, SAMPLE_SIZE))
    if kind == "positive":
        a, b = np.abs(a), np.abs(b)
    elif kind == "mixed":
        a *= 10 ** rng.uniform(-30, 30, a.shape)
    elif kind == "opposed":  # scales cancel, so the smallest elements contribute equally
        scales = 10 ** rng.uniform(-30, 30, k)
        a, b = a * scales, b / scales[:, None]
    return a.astype("f4"), b.astype("f4")


@pytest.mark.parametrize("k", [256, 1000, 4096, 65536])
@pytest.mark.parametrize("kind", ["normal", "positive", "mixed", "opposed"])
def test_matmul_error_is_at_most_twice_that_of_fma(kind, k):
    a, b = sample_operands(kind, k)
    exact = a.astype("f8") @ b.astype("f8")
    actual_error, baseline_error = (
        np.linalg.norm(c - exact) / np.linalg.norm(exact)
        for c in (matmul_on_tensor_cores(a, b), matmul_sequential_fma(a, b))
    )
    print(f"{kind}, k={k}: tensor cores {actual_error:.1e}, FMA {baseline_error:.1e}")
    assert actual_error <= 2 * baseline_error


def test_infinities_nan_and_overflow():
    a, b = sample_operands("normal", 512)
    largest = np.finfo("f4").max
    a[0, 3], a[1, 3], a[2, 70], a[3, 9], a[4, 11], a[5, 12] = (
        np.inf,
        -np.inf,
        np.nan,
        0,
        1e30,
        largest,
    )
    a[6, 3], a[6, 200] = np.inf, np.inf
    b[3, 0], b[3, 1], b[3, 2], b[9, 3], b[11, 4], b[11, 5] = 0, 1, -np.inf, np.inf, 1e30, -1.1e30
    b[12] = np.clip(b[12], -0.99, 0.99)
    actual, expected = matmul_on_tensor_cores(a, b), matmul_sequential_fma(a, b)
    assert np.isnan(expected).any() and np.isposinf(expected).any() and np.isneginf(expected).any()
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-4)


def test_convolution():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((16, 100, 30, 31), "f4")
    w = rng.standard_normal((130, 100, 3, 3), "f4")
    actual = run_on_tensor_cores(lambda x, w: F.conv2d(x, w, padding=1), x, w)[-1]
    padded = np.pad(x[-1].astype("f8"), ((0, 0), (1, 1), (1, 1)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    exact = np.tensordot(w.astype("f8"), windows, ((1, 2, 3), (0, 3, 4)))
    assert np.linalg.norm(actual - exact) <= 4e-7 * np.linalg.norm(exact)


def test_attention():
    q, k, v = np.random.default_rng(0).standard_normal((3, 16, 1000, 72), "f4")
    actual = run_on_tensor_cores(F.scaled_dot_product_attention, q, k, v)[-1]
    weights = np.exp(q[-1].astype("f8") @ k[-1].T / np.sqrt(72))
    exact = weights / weights.sum(-1, keepdims=True) @ v[-1]
    assert np.linalg.norm(actual - exact) <= 6e-7 * np.linalg.norm(exact)


def sample_attention_inputs(kind, length, head_dim):
    rng = np.random.default_rng(head_dim)
    q, k, v = rng.standard_normal((3, length, head_dim))
    scales = 10 ** rng.uniform(-30, 30, q.shape)
    if kind == "positive":
        q, k, v = np.abs([q, k, v])
    elif kind == "mixed queries":  # one term dominates each score, and scores stay moderate
        q *= scales
        q *= np.sqrt(head_dim) / np.abs(q).max(-1, keepdims=True)
    elif kind == "mixed values":
        v *= scales
    elif kind == "opposed":
        q, k = q * scales[0], k / scales[0]
    return np.array([q, k, v], "f4")


@pytest.mark.parametrize(("length", "head_dim"), [(192, 16), (192, 128), (1000, 72)])
@pytest.mark.parametrize("kind", ["normal", "positive", "mixed queries", "mixed values", "opposed"])
def test_attention_error_is_at_most_twice_that_of_fma(kind, length, head_dim):
    q, k, v = sample_attention_inputs(kind, length, head_dim)

    def compute_attention(matmul):
        scores = matmul(q, k.T) * head_dim**-0.5
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return matmul(weights, v) / matmul(weights, np.ones((length, 1), "f4"))

    exact = compute_attention(lambda a, b: a.astype("f8") @ b)
    actual_error, baseline_error = (
        np.linalg.norm(result - exact) / np.linalg.norm(exact)
        for result in (
            run_on_tensor_cores(F.scaled_dot_product_attention, q, k, v),
            compute_attention(matmul_sequential_fma),
        )
    )
    print(f"{kind}, {length=}, {head_dim=}: {actual_error:.1e}, FMA {baseline_error:.1e}")
    assert actual_error <= 2 * baseline_error


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("head_dim", [64, 80, 128])
def test_half_precision_attention_rounds_its_weights_once(dtype, head_dim):
    q, k, v, g = round_to_dtype(
        np.random.default_rng(0).standard_normal((4, 3, 333, head_dim)), dtype
    )
    scores = np.where(np.tri(333), q @ k.mT / np.sqrt(head_dim), -np.inf)
    weights = np.exp(scores) / np.exp(scores).sum(-1, keepdims=True)
    exact = weights @ v
    score_gradients = weights * (g @ v.mT - (g * exact).sum(-1, keepdims=True)) / np.sqrt(head_dim)

    result, pullback = tr.vjp(
        lambda *x: F.scaled_dot_product_attention(*x, is_causal=True),
        *(upload(x, dtype) for x in (q, k, v)),
    )
    results = [np.asarray(tr.astype(x, tr.float32)) for x in (result, *pullback(upload(g, dtype)))]
    # Tolerance: half an ULP of each term, plus half an ULP of the sum.
    assert (
        np.abs(results[0] - exact) <= EPS[dtype] / 2 * (weights @ np.abs(v) + np.abs(exact))
    ).all()
    for actual, expected in zip(
        results[1:], (score_gradients @ k, score_gradients.mT @ q, weights.mT @ g), strict=True
    ):
        assert np.linalg.norm(actual - expected) <= EPS[dtype] / 2 * np.linalg.norm(expected)


def test_upcast_operands_use_float32_precision():
    a, b = (np.abs(x).astype("f2") for x in sample_operands("normal", 16384))
    a, b = np.tile(a, (16, 1)), np.tile(b, (1, 16))
    actual = run_on_tensor_cores(lambda x, y: tr.astype(x, tr.float32) @ y, a, b)
    np.testing.assert_allclose(actual, a.astype("f8") @ b.astype("f8"), rtol=1e-6)
