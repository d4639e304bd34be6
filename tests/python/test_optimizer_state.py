"""Optimizer hyperparameters, skipped parameters, master weights and checkpoints."""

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
from safetensors.numpy import load_file, save_file

import treadle as tr
from treadle import nn, optim

SGD_OPTIONS = {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}
ADAM_OPTIONS = {"betas": (0.8, 0.99), "eps": 0.01, "weight_decay": 0.2, "amsgrad": True}
parametrize_optimizers = pytest.mark.parametrize(
    ("optimizer_class", "reference_step", "options"),
    [
        (optim.SGD, step_sgd, SGD_OPTIONS),
        (optim.Adam, step_adam, ADAM_OPTIONS),
        (optim.AdamW, step_adamw, ADAM_OPTIONS),
    ],
    ids=["SGD", "Adam", "AdamW"],
)


class Reference:
    """Float64 training with a step count for each parameter, as in PyTorch."""

    def __init__(self, reference_step):
        self.reference_step = reference_step
        self.values = [x.astype("f8") for x in sample_arrays(0)]
        self.states, self.step_counts = [{}, {}], [0, 0]

    def step(self, grads, **options):
        for i, grad in enumerate(grads):
            if grad is not None:
                self.step_counts[i] += 1
                self.values[i] = self.reference_step(
                    self.values[i], grad, self.states[i], self.step_counts[i], 0.1, **options
                )


def make_model(dtype=tr.float32):
    model = nn.Linear(4, 3)
    model.weight, model.bias = (nn.Parameter(x, dtype=dtype) for x in sample_arrays(0))
    return model


def to_arrays(grads):
    return [None if grad is None else tr.asarray(grad, dtype=tr.float32) for grad in grads]


@parametrize_modes
@pytest.mark.parametrize(
    ("optimizer_class", "reference_step", "options", "changes"),
    [
        (
            optim.SGD,
            step_sgd,
            {"momentum": 0.5},
            {"dampening": 0.25, "weight_decay": 0.1, "momentum": 0.0},
        ),
        (optim.SGD, step_sgd, {"momentum": 0.5}, {"nesterov": True, "momentum": 0.75}),
        (optim.Adam, step_adam, {}, ADAM_OPTIONS),
        (optim.AdamW, step_adamw, {}, ADAM_OPTIONS),
    ],
)
def test_assigned_hyperparameters_apply_to_the_next_step(
    mode, optimizer_class, reference_step, options, changes
):
    parameters, reference = make_model().parameters(), Reference(reference_step)
    optimizer = optimizer_class(parameters, lr=0.1, **options)
    step = mode(optimizer.step)
    for seed, (name, value) in enumerate([("lr", 0.1), *changes.items()], 1):
        if name != "lr":
            setattr(optimizer, name, value)
            assert getattr(optimizer, name) == value
            options = options | {name: value}
        step(to_arrays(sample_arrays(seed)))
        reference.step(sample_arrays(seed), **options)
        assert_close(parameters, reference.values)


@parametrize_modes
def test_first_step_with_momentum_is_not_dampened(mode):
    weight = nn.Parameter([0.0])
    optimizer = optim.SGD([weight], lr=1, dampening=0.5)
    step = mode(lambda: optimizer.step([tr.ones(1)]))
    step()
    optimizer.momentum = 0.25
    step()
    assert weight.item() == -2
    step()
    assert weight.item() == -2.75


@parametrize_modes
def test_hyperparameter_assigned_inside_the_step(mode):
    weight = nn.Parameter([1.0])
    optimizer = optim.SGD([weight], lr=1)

    @mode
    def step():
        optimizer.weight_decay = 0.5
        optimizer.step([tr.zeros(1)])

    for _ in range(3):
        optimizer.weight_decay = 0.0
        step()
        assert optimizer.weight_decay == 0.5
    assert weight.item() == 0.125


def test_invalid_hyperparameter_changes_nothing():
    optimizer = optim.SGD([nn.Parameter([1.0])], momentum=0.5, nesterov=True)
    for name, value in ("momentum", 0.0), ("weight_decay", -1.0), ("dampening", float("nan")):
        with pytest.raises(ValueError, match=name):
            setattr(optimizer, name, value)
    assert (optimizer.momentum, optimizer.weight_decay, optimizer.dampening) == (0.5, 0, 0)


@pytest.mark.parametrize(
    ("make_object", "name"),
    [
        (optim.SGD, "learning_rate"),
        (optim.SGD, "betas"),
        (optim.Adam, "momentum"),
        (optim.AdamW, "beta1"),
        (lambda parameters: parameters[0], "grad"),
        (lambda parameters: parameters[0].device, "memory_limit"),
        (lambda parameters: parameters[0].dtype, "precision"),
    ],
)
def test_assigning_an_unknown_attribute_raises(make_object, name):
    target = make_object([nn.Parameter([1.0])])
    with pytest.raises(AttributeError, match=name):
        setattr(target, name, 0.5)


def test_subclass_may_add_attributes():
    class WarmupSGD(optim.SGD):
        def __init__(self, parameters):
            self.warmup_steps = 10
            super().__init__(parameters)

    assert WarmupSGD([nn.Parameter([1.0])]).warmup_steps == 10


@parametrize_modes
@parametrize_optimizers
@pytest.mark.parametrize("source", ["unused", "None"])
def test_skipped_parameter_keeps_its_state(mode, optimizer_class, reference_step, options, source):
    parameters, reference = make_model().parameters(), Reference(reference_step)
    optimizer = optimizer_class(parameters, lr=0.1, **options)

    def compute_loss(grads):
        return sum(tr.sum(p * g) for p, g in zip(parameters, grads, strict=True) if g is not None)

    @mode
    def step(grads):
        optimizer.step(grads if source == "None" else tr.grad(compute_loss, parameters)(grads))

    for seed, skipped_index in enumerate([1, 1, None, 0, None, 1, None], 1):
        grads = [None if i == skipped_index else g for i, g in enumerate(sample_arrays(seed))]
        step(to_arrays(grads))
        reference.step(grads, **options)
        assert_close(parameters, reference.values)


@parametrize_modes
@pytest.mark.parametrize(
    "transform",
    [
        list,
        lambda grads: optim.clip_grad_norm(grads, 0.5)[0],
        lambda grads: optim.clip_grad_value(grads, 0.5),
        lambda grads: [tr.astype((g + 2 * g) / 3, tr.bfloat16) for g in grads],
    ],
    ids=["identity", "clip_grad_norm", "clip_grad_value", "arithmetic"],
)
def test_unused_parameter_is_skipped_across_functions(mode, transform):
    used, other = nn.Parameter([1.0]), nn.Parameter([1.0])
    optimizer = optim.AdamW([used, other], lr=0.5, weight_decay=1)
    step, transform = mode(optimizer.step), mode(transform)
    grads = mode(tr.grad(lambda: tr.sum(used), [used, other]))()
    assert grads[1].tolist() == [0]
    step(transform(grads))
    assert other.item() == 1
    # A parameter that is read has a gradient, even if that is zero.
    step(transform(mode(tr.grad(lambda: tr.sum(used + 0 * other), [used, other]))()))
    assert other.item() == 0.5


def test_compiled_step_guards_captured_absent_gradients():
    used, other = nn.Parameter([1.0]), nn.Parameter([1.0])
    optimizer = optim.SGD([used, other], lr=0.5, weight_decay=1)
    grads = tr.grad(lambda: tr.sum(used), [used, other])()
    step = tr.compile(lambda: optimizer.step(grads))
    step()
    step()
    assert other.item() == 1
    grads[1][0] = 0.0
    step()
    assert other.item() == 0.5


def test_none_skips_a_whole_subtree():
    a, b, c = (nn.Parameter([1.0]) for _ in range(3))
    optimizer = optim.SGD({"a": a, "rest": [b, c]}, lr=0.5, weight_decay=1)
    optimizer.step(optim.clip_grad_norm({"rest": None, "a": tr.zeros(1)}, 1)[0])
    assert [a.item(), b.item(), c.item()] == [0.5, 1, 1]


@parametrize_modes
@pytest.mark.parametrize("dtype", [tr.float16, tr.bfloat16])
def test_master_weights_accumulate_small_updates_and_follow_assignments(mode, dtype):
    weight = nn.Parameter([1.0, 1.0], dtype=dtype)
    optimizer = optim.SGD([weight], lr=2**-14)
    step = mode(lambda: optimizer.step([tr.full(2, -1, dtype=dtype)]))
    for _ in range(64):
        step()
    weight[0] = 2.0
    assert optimizer.state_dict()["state.0.master_weight"].tolist() == [2, 1 + 2**-8]
    for _ in range(64):
        step()
    assert optimizer.state_dict()["state.0.master_weight"].tolist() == [2 + 2**-8, 1 + 2**-7]
    assert (weight.dtype, weight[1].item()) == (dtype, 1 + 2**-7)


def test_master_weights_follow_a_later_cast_and_load():
    model = nn.Linear(1, 1, bias=False)
    optimizer = optim.SGD(model.parameters(), lr=2**-10)
    model.to(tr.bfloat16)
    for value in 1.0, -1.5:
        model.load_state_dict({"weight": [[value]]})
        for _ in range(8):
            optimizer.step([-tr.ones((1, 1))])
        assert model.weight.item() == value + 2**-7


@parametrize_optimizers
@pytest.mark.parametrize("dtype", [tr.float32, tr.bfloat16])
def test_checkpoint_restores_all_state(tmp_path, optimizer_class, reference_step, options, dtype):
    model, reference = make_model(dtype), Reference(reference_step)
    reference.values = [np.asarray(p).astype("f8") for p in model.parameters()]
    optimizer = optimizer_class(model.parameters(), lr=0.1, **options)
    for grads in [sample_arrays(1)[0], None], sample_arrays(2):
        optimizer.step(to_arrays(grads))
        reference.step(grads, **options)
    tr.save_checkpoint(tmp_path / "run.safetensors", model, optimizer)

    resumed_model = make_model(dtype)
    resumed = optimizer_class(resumed_model.parameters())
    tr.load_checkpoint(tmp_path / "run.safetensors", resumed_model, resumed)
    assert {name: getattr(resumed, name) for name in options} == options
    for each in optimizer, resumed:
        each.step(to_arrays(sample_arrays(3)))
    reference.step(sample_arrays(3), **options)
    state = resumed.state_dict()
    values = [state.get(f"state.{i}.master_weight", p) for i, p in enumerate(model.parameters())]
    assert_close(values, reference.values)
    assert {key: x.tolist() for key, x in state.items()} == {
        key: x.tolist() for key, x in optimizer.state_dict().items()
    }


def test_rejected_state_changes_no_hyperparameter():
    parameters = make_model().parameters()
    optimizer = optim.Adam(parameters)
    state = optim.Adam(parameters[:1], eps=0.5).state_dict()
    with pytest.raises(ValueError, match=r"missing keys: state\.1\.exp_avg"):
        optimizer.load_state_dict(state)
    with pytest.raises(ValueError, match="betas must be in"):
        optimizer.load_state_dict(optimizer.state_dict() | {"eps": 0.5, "beta1": 1.0})
    with pytest.raises(ValueError, match="unexpected keys: amsgrad, beta1"):
        optim.SGD(parameters).load_state_dict(optimizer.state_dict())
    assert optimizer.eps == 1e-8


@pytest.mark.parametrize("dtype", [tr.float32, tr.float16])
def test_checkpoint_without_hyperparameters_or_master_weights_loads(tmp_path, dtype):
    """Writes the format of version 0.1, which has only "lr", "step" and the moments."""
    path, model, reference = tmp_path / "old.safetensors", make_model(dtype), Reference(step_adamw)
    for seed in 1, 2:
        reference.step(sample_arrays(seed), **ADAM_OPTIONS)
    reference.values = [x.astype(str(dtype).split(".")[-1]) for x in reference.values]
    tr.save(path, {"random": tr.random.get_state()})
    arrays = load_file(path) | {"optimizer.lr": np.array(0.1, "f4")}
    arrays["optimizer.step"] = np.array(2, "i4")
    for i, name in enumerate(["weight", "bias"]):
        arrays[f"model.{name}"] = reference.values[i]
        for key, moment in ("exp_avg", "m"), ("exp_avg_sq", "v"), ("max_exp_avg_sq", "max_v"):
            arrays[f"optimizer.state.{i}.{key}"] = reference.states[i][moment].astype("f4")
    save_file(arrays, path)

    with pytest.raises(ValueError, match=r"unexpected keys: state\.0\.max_exp_avg_sq"):
        tr.load_checkpoint(path, model, optim.AdamW(model.parameters()))
    optimizer = optim.AdamW(model.parameters(), **ADAM_OPTIONS)
    optimizer.step([None, tr.ones(4)])  # loading must discard this step's state
    tr.load_checkpoint(path, model, optimizer)
    optimizer.step(to_arrays(sample_arrays(3)))
    reference.values = [x.astype("f8") for x in reference.values]
    reference.step(sample_arrays(3), **ADAM_OPTIONS)
    state = optimizer.state_dict()
    values = [state.get(f"state.{i}.master_weight", p) for i, p in enumerate(model.parameters())]
    assert_close(values, reference.values)
