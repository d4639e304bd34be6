"""Transforms of Python functions: pytrees, signatures, side effects and lifetimes."""

import dataclasses
import gc
import weakref
from collections import OrderedDict, namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import TraceCounter

import treadle as tr
from treadle import nn

Pair = namedtuple("Pair", "left right")
parametrize_modes = pytest.mark.parametrize(
    "mode", [lambda f: f, tr.compile], ids=["eager", "compiled"]
)


def make_vector(*values):
    return tr.asarray(values, dtype=tr.float32)


def test_gradients_are_nested_like_their_arguments():
    def f(tree, unused, scale):
        return tr.sum(tree["pair"].left * tree["pair"].right[0]) * scale

    tree = OrderedDict(pair=Pair(make_vector(1, 2), [np.float32([3, 4])]), nothing=None)
    value, (scale_gradient, tree_gradient) = tr.value_and_grad(f, (-1, 0))(tree, "text", 2.0)
    assert (float(value), float(scale_gradient)) == (22, 11)
    assert type(tree_gradient) is OrderedDict and tree_gradient["nothing"] is None
    assert (tree_gradient["pair"].left.tolist(), tree_gradient["pair"].right[0].tolist()) == (
        [6, 8],
        [2, 4],
    )


@parametrize_modes
def test_parameters_are_differentiated_by_identity_and_arrays_by_value(mode):
    def compute_gradient(x):
        return mode(tr.grad(lambda argument: tr.sum(argument * x)))(x).tolist()

    assert compute_gradient(make_vector(1, 2)) == [1, 2]
    assert compute_gradient(nn.Parameter([1.0, 2.0])) == [2, 4]


def test_gradients_of_parameters_that_are_not_arguments():
    used, unused = nn.Parameter([1.0, 2.0]), nn.Parameter([5.0])
    grads = tr.grad(lambda x: tr.sum(used * x), {"a": used, "b": unused})(make_vector(3, 4))
    assert {key: g.tolist() for key, g in grads.items()} == {"a": [3, 4], "b": [0]}


def test_aux_passes_through_and_stays_differentiable_from_outside():
    inner = tr.grad(lambda x: (x * x, {"cube": x * x * x, "note": "kept"}), has_aux=True)
    gradient, aux = inner(2.0)
    assert (float(gradient), float(aux["cube"]), aux["note"]) == (4, 8, "kept")
    assert float(tr.grad(lambda x: inner(x)[1]["cube"])(2.0)) == 12


def test_aux_carried_across_steps_does_not_retain_tape():
    step = tr.grad(lambda w, state: (tr.sum(w * state), w * state), has_aux=True)
    w = state = tr.asarray(np.ones(4096, "f4"))
    bytes_in_use = []
    for _ in range(10):
        _, state = step(w, state)
        state.tolist()
        bytes_in_use.append(tr.stats()["bytes_in_use"])
    assert bytes_in_use[-1] <= bytes_in_use[2]


def test_cotangents_are_matched_by_key():
    result, pullback = tr.vjp(lambda x, y: {"sum": x + y, "twice": 2 * x}, 1.0, 2.0)
    assert float(result["sum"]) == 3
    assert [float(g) for g in pullback({"twice": 10.0, "sum": 1.0})] == [21, 1]
    with pytest.raises(ValueError, match="must have the same structure"):
        pullback([1.0, 1.0])


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: tr.grad(tr.sum)(3), TypeError, "floating-point"),
        (lambda: tr.grad(tr.sum, 1)(3.0), ValueError, "out of range for 1 positional"),
        (lambda: tr.grad(tr.sum, (0, -1))(3.0), ValueError, "twice"),
        (lambda: tr.grad(tr.sum, "x"), TypeError, "argnums"),
        (lambda: tr.grad(tr.sum)(nn.ReLU()), TypeError, r"module\.parameters"),
        (lambda: tr.grad(tr.negative)(make_vector(1, 2)), ValueError, "one element"),
        (lambda: tr.grad(lambda x: None)(3.0), TypeError, "return an array"),
        (lambda: tr.grad(tr.sum, has_aux=True)(3.0), TypeError, "pair"),
    ],
)
def test_grad_invalid_arguments(action, error, message):
    with pytest.raises(error, match=message):
        action()


def test_each_signature_is_traced_once():
    counter = TraceCounter()

    @tr.compile
    def echo(x, option=None):
        counter.info("traced")
        return Pair(x, option)

    options = [1, 1.0, True, 0.0, -0.0, float("nan"), "1", None, [1], (1,), {1: 1}, {True: 1}]
    for _ in range(2):
        for option in options:
            assert repr(echo(make_vector(1), option).right) == repr(option)
    assert counter.count == len(options)
    assert echo(np.float32([5]), 1).left.tolist() == [5]
    assert counter.count == len(options)
    echo(make_vector(1, 2), 1)
    echo(make_vector(1), option=1)
    assert counter.count == len(options) + 2


@pytest.mark.filterwarnings("ignore:compile")
def test_old_signatures_are_evicted():
    class Option(str):
        pass

    f, first = tr.compile(lambda option: None), Option("first")
    f(first)
    first = weakref.ref(first)
    for option in range(100):
        f(option)
    assert first() is None


def test_captured_arrays_are_read_and_assigned_on_each_call():
    total, step = make_vector(0, 0), make_vector(1, 2)

    @tr.compile
    def advance():
        total[...] = total + step

    advance()
    step[0] = 10
    advance()
    assert total.tolist() == [11, 4]


@parametrize_modes
@pytest.mark.parametrize("make_array", [tr.asarray, nn.Parameter, np.float32])
def test_arguments_change_in_place(mode, make_array):
    @mode
    def increment(state, alias):
        state["x"] += 1
        return alias * 2

    x, other = make_array([1.0, 2.0]), make_array([0.0, 0.0])
    assert increment({"x": x}, x).tolist() == [4, 6]
    assert increment({"x": x}, x).tolist() == [6, 8]
    assert increment({"x": other}, x).tolist() == [6, 8]
    assert (x.tolist(), other.tolist()) == ([3, 4], [1, 1])


def test_a_returned_argument_is_the_callers_object():
    x = make_vector(1, 2)
    assert tr.compile(lambda x: [x])(x)[0] is x


def test_compiled_functions_nest_and_differentiate():
    square = tr.compile(lambda x: x * x)
    assert tr.compile(lambda x: square(square(x)))(make_vector(1, 2)).tolist() == [1, 16]
    assert tr.grad(lambda x: tr.sum(square(x)))(make_vector(1, 2)).tolist() == [2, 4]


class Scale(nn.Module):
    def __init__(self, factor):
        self.factor = nn.Parameter(factor)

    @tr.compile
    def forward(self, x):
        """Scales."""
        return x * self.factor


def test_compiled_method_is_per_instance_and_holds_weak_references():
    assert (Scale.forward.__name__, Scale.forward.__doc__) == ("forward", "Scales.")
    for factor in (2.0, 3.0, 4.0):  # successive instances may reuse one address
        module = Scale(factor)
        assert module(make_vector(1, 2)).tolist() == [factor, 2 * factor]
        module = weakref.ref(module)
        assert module() is None


def test_cycles_through_a_compiled_function_are_collected():
    owner = nn.Module()
    owner.f = tr.compile(lambda x, owner=owner: (x, owner))
    assert owner.f(make_vector(1))[1] is owner
    owner = weakref.ref(owner)
    gc.collect()
    assert owner() is None


@pytest.mark.parametrize("read", [float, bool, np.asarray, str, tr.Array.tolist])
def test_host_read_while_tracing_raises_and_rolls_back(read):
    count = tr.asarray(0)

    def f(x):
        count[...] = count + 1
        read(x)

    with pytest.raises(ValueError, match="inside a compiled function"):
        tr.compile(f)(make_vector(1))
    assert int(count) == 0


def test_an_escaped_array_is_an_error():
    escaped = [make_vector(0)]

    def leak(x):
        escaped[0] = x + 1

    tr.compile(leak)(make_vector(1))
    assert repr(escaped[0]) == "Array(<traced>, shape=(1,), dtype=float32)"
    with pytest.raises(ValueError, match="made inside a compiled function"):
        escaped[0].tolist()
    with pytest.raises(ValueError, match="made inside"):
        tr.compile(lambda x: x + escaped[0])(make_vector(1))


def make_mask(weight):
    mask = tr.zeros(2)
    mask[0] = 5
    return mask


def accumulate(total, x):
    total += x
    return total * 1


def step_optimizer(optimizer, x):
    optimizer.step([x])
    return optimizer.lr


@pytest.mark.parametrize(
    ("make_state", "use_state"),
    [
        (make_mask, tr.multiply),
        (make_mask, accumulate),
        (lambda weight: weight * 2, accumulate),
        (lambda weight: nn.LayerNorm(2, dtype=tr.float16), nn.LayerNorm.forward),
        (lambda weight: tr.optim.SGD([weight], lr=0.5, momentum=0.5), step_optimizer),
    ],
)
def test_lazily_initialized_state(make_state, use_state):
    def collect_results(mode):
        weight, state = nn.Parameter(make_vector(1, 2)), []

        @mode
        def f(x):
            if not state:
                state.append(make_state(weight))
            return use_state(state[0], x)

        return [(f(make_vector(i, 3)).tolist(), weight.tolist()) for i in range(3)]

    assert collect_results(tr.compile) == collect_results(lambda f: f)


def test_new_array_read_by_next_call():
    module = nn.Module()
    module.layer, module.seen = None, make_vector(0)

    def make_layer(x):
        module.layer = module.layer or nn.Linear(1, 1)
        return module.layer(x)

    def grow(x):
        module.seen = tr.concat([module.seen, x])

    def write_only(x):
        module.last = x + 1
        return module.last * 2

    apply_layer, append = tr.compile(make_layer), tr.compile(grow)
    for x in map(make_vector, (1, 2, 3)):
        np.testing.assert_allclose(apply_layer(x), module.layer(x), atol=1e-6)
        append(x)
    assert module.seen.tolist() == [0, 1, 2, 3]
    f = tr.compile(write_only)
    assert [f(make_vector(x)).tolist() for x in (1, 2)] == [[4], [6]]


@pytest.mark.parametrize("warms_up", [False, True])
def test_next_call_may_read_shape_of_and_overwrite_new_array(warms_up):
    module = nn.Module()
    module.register_buffer("latest", None)
    module.last = None

    @tr.compile
    def f(x):
        if module.last is not None and module.last.shape != x.shape:
            raise ValueError("the shape has changed")
        module.latest, module.last = x * 2, x * 3
        return module.latest + module.last

    if warms_up:
        tr.warmup(f, make_vector(0))
    assert [(f(make_vector(x)).item(), module.latest.item()) for x in (1, 2)] == [(5, 2), (10, 4)]


def test_unreplayable_calls_raise():
    with pytest.raises(ValueError, match="mutates a list or dict"):
        tr.compile(lambda state: state.update(x=state["x"] + 1))({"x": make_vector(1)})
    with pytest.raises(TypeError, match="hashable"):
        tr.compile(lambda option: None)(bytearray(1))
    cyclic = []
    cyclic.append(cyclic)
    with pytest.raises(RecursionError):
        tr.compile(lambda option: None)(cyclic)


def test_planning_runs_nothing():
    module, x = Scale(2.0), make_vector(1, 2, 3, 4, 5, 6, 7)

    def double(tree):
        tree["x"] *= 2

    assert tr.explain(double, {"x": x}).startswith("1 launch\n")
    tr.warmup(double, tree={"x": x})
    assert x.tolist() == [1, 2, 3, 4, 5, 6, 7]
    assert tr.estimate(lambda x: x, x) == 0

    module.factor[...] = np.array(2, "f4")
    tr.warmup(module.forward, x)
    compilations = tr.stats()["compilations"]
    assert module(x).tolist() == [2, 4, 6, 8, 10, 12, 14]
    assert tr.stats()["compilations"] == compilations


def test_planning_a_compiled_function_shares_its_trace():
    class SinCos:
        counter = TraceCounter()

        def eager(self, a, b):
            self.counter.info("traced")
            return tr.sin(a), tr.cos(b)

        compiled = tr.compile(eager)

    sin_cos, arguments = SinCos(), (make_vector(1, 2), make_vector(1, 2, 3))
    assert tr.explain(sin_cos.compiled, *arguments).startswith("1 launch\n")
    launches = tr.stats()["launches"]
    sin_cos.compiled(*arguments)
    assert (tr.stats()["launches"] - launches, sin_cos.counter.count) == (1, 1)
    assert tr.explain(sin_cos.eager, *arguments).startswith("2 launches\n")


@pytest.mark.parametrize("plan", [tr.warmup, tr.explain])
def test_planning_under_a_gradient_freezes_no_parameter(plan):
    module, x = Scale(2.0), make_vector(1, 2)

    def loss():
        plan(module.forward, x)
        return tr.sum(module(x))

    tr.grad(loss, module.parameters())()
    module.factor[...] = 3
    assert module(x).tolist() == [3, 6]


def test_threads_trace_and_replay_concurrently():
    f = tr.compile(lambda x, shift: x * x + shift)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: f(make_vector(i, 0), i % 8).tolist(), range(64)))
    assert results == [[i * i + i % 8, i % 8] for i in range(64)]


@pytest.mark.parametrize(
    "change",
    [
        lambda m: setattr(m[0], "weight", nn.Parameter(tr.ones((2, 2)))),
        lambda m: setattr(m[0], "bias", None),
        lambda m: setattr(m[1], "p", 1.0),
        lambda m: m.__setitem__(0, nn.Linear(2, 2)),
        lambda m: m.append(nn.Linear(2, 2)),
        lambda m: delattr(m, "0"),
    ],
)
@pytest.mark.parametrize(
    "get_callable", [lambda m: m, lambda m: m.forward], ids=["module", "method"]
)
def test_module_change_invalidates_trace(change, get_callable):
    model, x = nn.Sequential(nn.Linear(2, 2), nn.Dropout(0.0)), make_vector(1, 2)
    compiled = tr.compile(get_callable(model))
    before = compiled(x).tolist()
    change(model)
    assert model(x).tolist() != before
    np.testing.assert_allclose(compiled(x), model(x), atol=1e-6)


def test_value_updates_do_not_invalidate_trace():
    class Scale(nn.Module):
        def __init__(self):
            self.weight = nn.Parameter(make_vector(1))
            self.register_buffer("shift", make_vector(0))
            self.factors = (2.0, 3)
            self.counter = TraceCounter()

        def forward(self, x):
            self.counter.info("traced")
            return x * self.weight * self.factors[0] + self.shift

    model = Scale()
    compiled = tr.compile(model)
    for i in range(3):
        model.weight += 1
        model.shift = make_vector(i)
        model.factors = (float("2"), 3)
        model.train()
        assert compiled(make_vector(1)).tolist() == [2 * (i + 2) + i]
    assert model.counter.count == 1


def test_a_differentiated_parameter_cannot_be_in_two_arguments():
    def dot(a, b):
        return tr.sum(a * b)

    p = nn.Parameter(make_vector(1, 2))
    for ambiguous in (
        lambda: tr.grad(dot)(p, p),
        lambda: tr.grad(dot)(p, b=p),
        lambda: tr.grad(dot, (0, 1))(p, p),
        lambda: tr.vjp(dot, p, p),
    ):
        with pytest.raises(ValueError, match="also in another argument"):
            ambiguous()
    assert tr.grad(dot)(tr.asarray(p), p).tolist() == [1, 2]
    assert tr.grad(dot, [p])(p, p)[0].tolist() == [2, 4]


def test_repeated_retracing_warns():
    scaled, x = tr.compile(lambda x, factor: x * factor), tr.asarray(2.0)
    for factor in range(100):
        scaled(x, tr.asarray(factor))
    with pytest.warns(RuntimeWarning, match="traced again"):
        results = [scaled(x, factor) for factor in range(100)]
    assert [float(result) for result in results] == list(range(0, 200, 2))


def test_unhashable_object_argument_is_guarded():
    @dataclasses.dataclass
    class Options:
        scale: float

    multiply = tr.compile(lambda x, options: x * options.scale)
    options = Options(2.0)
    assert multiply(tr.ones(1), options).item() == 2
    options.scale = 3.0
    assert multiply(tr.ones(1), options).item() == 3
    assert multiply(tr.ones(1), Options(4.0)).item() == 4
