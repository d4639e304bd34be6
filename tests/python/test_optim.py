"""Optimizers and clipping, against the published algorithms in float64."""

import numpy as np
import pytest
from optimizer_reference import (
    assert_close,
    parametrize_modes,
    sample_arrays,
    step_adam,
    step_adamw,
    step_sgd,
)

import treadle as tr
from treadle import nn, optim

STEPS = 20


def clip_norm(grads, max_norm, order=2):
    norm = np.linalg.norm(np.concatenate([g.ravel() for g in grads]), order)
    return [g * min(1, max_norm / (norm + 1e-6)) for g in grads], norm


def check_training(mode, make_optimizer, reference_step, options, clip=list, reference_clip=list):
    """Minimizes the squared distance to changing targets, with a decaying learning rate."""
    expected, states = [p.astype("f8") for p in sample_arrays(0)], [{}, {}]
    parameters = [nn.Parameter(p) for p in sample_arrays(0)]
    optimizer = make_optimizer(parameters, **options)

    def loss(targets):
        return sum(tr.sum(tr.square(p - x)) for p, x in zip(parameters, targets, strict=True))

    step = mode(lambda targets: optimizer.step(clip(tr.grad(loss, parameters)(targets))))
    for t in range(1, STEPS + 1):
        lr, targets = 0.1 / t**0.5, sample_arrays(t)
        optimizer.lr = lr
        step(targets)
        grads = reference_clip([2 * (p - x) for p, x in zip(expected, targets, strict=True)])
        expected = [
            reference_step(*arguments, t, lr, **options)
            for arguments in zip(expected, grads, states, strict=True)
        ]
        assert_close(parameters, expected)
        if t == 1:
            compilations = tr.stats()["compilations"]
    assert tr.stats()["compilations"] == compilations


@parametrize_modes
@pytest.mark.parametrize(
    ("make_optimizer", "reference_step", "options"),
    [
        (optim.SGD, step_sgd, {}),
        (optim.SGD, step_sgd, {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
        (optim.SGD, step_sgd, {"momentum": 0.8, "nesterov": True}),
        (optim.Adam, step_adam, {}),
        (optim.Adam, step_adam, {"betas": (0.0, 0.5), "weight_decay": 0.1, "amsgrad": True}),
        (optim.AdamW, step_adamw, {}),
    ],
)
def test_steps_match_the_reference(mode, make_optimizer, reference_step, options):
    check_training(mode, make_optimizer, reference_step, options)


@parametrize_modes
def test_steps_with_clipping(mode):
    check_training(
        mode,
        optim.SGD,
        step_sgd,
        {},
        lambda grads: optim.clip_grad_norm(optim.clip_grad_value(grads, 3), 8)[0],
        lambda grads: clip_norm([np.clip(g, -3, 3) for g in grads], 8)[0],
    )


@pytest.mark.parametrize("order", [1, np.inf])
def test_clipping_by_other_norms_keeps_the_nesting(order):
    a, b = sample_arrays(1)
    grads, norm = optim.clip_grad_norm({"a": tr.asarray(a), "b": [tr.asarray(b)]}, 0.5, order)
    expected, expected_norm = clip_norm([a, b], 0.5, order)
    assert_close([grads["a"], grads["b"][0], norm], [*expected, expected_norm])


def test_saved_state_resumes_exactly():
    first = [nn.Parameter(p) for p in sample_arrays(0)]
    original = optim.Adam(first, lr=0.25)
    original.step(sample_arrays(1))
    second = [nn.Parameter(p) for p in first]
    resumed = optim.Adam(second)
    resumed.load_state_dict({k: np.asarray(v) for k, v in original.state_dict().items()})
    assert float(resumed.lr) == 0.25
    original.step(sample_arrays(2))
    resumed.step(sample_arrays(2))
    assert [p.tolist() for p in first] == [p.tolist() for p in second]
    with pytest.raises(ValueError, match=r"unexpected keys: state\.1\.exp_avg"):
        optim.Adam(first[:1]).load_state_dict(original.state_dict())


def test_half_precision_parameters_have_float32_moments():
    parameter = nn.Parameter([1.0, 1.0], dtype=tr.float16)
    optimizer = optim.Adam([parameter], lr=0.5)
    optimizer.step([tr.asarray([1e-4, -300], dtype=tr.float16)])  # squares are out of float16 range
    assert parameter.dtype == tr.float16
    assert parameter.tolist() == [0.5, 1.5]
    assert optimizer.state_dict()["state.0.exp_avg_sq"].dtype == tr.float32


def test_invalid_step_changes_nothing():
    parameters = [nn.Parameter(p) for p in sample_arrays(0)]
    optimizer = optim.Adam(parameters)
    with pytest.raises(ValueError, match="got 1 gradients for 2"):
        optimizer.step(sample_arrays(1)[:1])
    with pytest.raises(ValueError, match=r"gradient 1 has shape \(1,\), expected \(4,\)"):
        optimizer.step([sample_arrays(1)[0], tr.ones(1)])
    assert int(optimizer.state_dict()["step"]) == 0
    assert_close(parameters, sample_arrays(0))


@pytest.mark.parametrize(
    ("make_optimizer", "error", "message"),
    [
        (lambda p: optim.SGD([]), ValueError, "no parameters"),
        (lambda p: optim.SGD([p, p]), ValueError, "listed twice"),
        (lambda p: optim.SGD([p], lr=-1), ValueError, "lr must be"),
        (lambda p: optim.SGD([p], nesterov=True), ValueError, "requires momentum"),
        (lambda p: optim.Adam([p], betas=(0.9, 1)), ValueError, "betas"),
        (lambda p: optim.Adam([tr.arange(2)]), TypeError, "int64"),
        (lambda p: optim.Adam([{"params": [p], "lr": 1.0}]), TypeError, "one optimizer per group"),
        (lambda p: optim.clip_grad_norm([p], -1), ValueError, "max_norm"),
        (lambda p: optim.clip_grad_value([np.ones(2)], 1), TypeError, "must be arrays"),
    ],
)
def test_invalid_arguments(make_optimizer, error, message):
    with pytest.raises(error, match=message):
        make_optimizer(nn.Parameter([1.0]))


@parametrize_modes
@pytest.mark.parametrize("optimizer_class", [optim.SGD, optim.Adam, optim.AdamW])
def test_gradients_in_dicts_are_matched_by_key(mode, optimizer_class):
    a, b, c = (nn.Parameter(tr.zeros(2)) for _ in range(3))
    optimizer = optimizer_class({"a": a, "rest": [{"b": b, "c": c}]}, lr=1)
    one = tr.ones(2)
    mode(optimizer.step)({"rest": [{"c": -one, "b": 0 * one}], "a": one})
    np.testing.assert_allclose(
        [a.tolist(), b.tolist(), c.tolist()], [[-1] * 2, [0] * 2, [1] * 2], atol=1e-5
    )
    with pytest.raises(ValueError, match="step: the gradients have the keys"):
        optimizer.step({"a": one, "rest": [{"b": one, "d": one}]})
