"""The published optimizer algorithms in float64, and the inputs that their tests share."""

import numpy as np
import pytest

import treadle as tr

SHAPES = [(3, 4), (4,)]
parametrize_modes = pytest.mark.parametrize(
    "mode", [lambda f: f, tr.compile], ids=["eager", "compiled"]
)


def sample_arrays(seed):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(shape).astype("f4") for shape in SHAPES]


def step_sgd(p, g, state, t, lr, momentum=0, dampening=0, weight_decay=0, nesterov=False):
    g = g + weight_decay * p
    if momentum:
        state["b"] = g if t == 1 else momentum * state["b"] + (1 - dampening) * g
        g = g + momentum * state["b"] if nesterov else state["b"]
    return p - lr * g


def step_adam(p, g, state, t, lr, betas=(0.9, 0.999), eps=1e-8, weight_decay=0, amsgrad=False):
    g = g + weight_decay * p
    m = state["m"] = betas[0] * state.get("m", 0) + (1 - betas[0]) * g
    v = state["v"] = betas[1] * state.get("v", 0) + (1 - betas[1]) * g**2
    if amsgrad:
        v = state["max_v"] = np.maximum(state.get("max_v", 0), v)
    return p - lr * m / (1 - betas[0] ** t) / (np.sqrt(v / (1 - betas[1] ** t)) + eps)


def step_adamw(p, g, state, t, lr, weight_decay=0.01, **options):
    return step_adam(p * (1 - lr * weight_decay), g, state, t, lr, **options)


def assert_close(actual, expected):
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(np.asarray(a), b, rtol=2e-6, atol=2e-6)
