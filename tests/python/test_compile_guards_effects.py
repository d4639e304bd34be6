"""Side effects, unguardable values and resource use of compiled functions."""

import datetime
import gc
import itertools
import random
import sys
import time
import types
import weakref
from pathlib import Path

import numpy as np
import pytest
from support import TraceCounter

import treadle as tr
from treadle import nn


@pytest.mark.parametrize(
    ("mutate", "container"),
    [
        (lambda items: items.append(1), [1]),
        (lambda table: table.update(a=2), {"a": 1}),
        (lambda table: table["a"].clear(), {"a": [1]}),
    ],
)
def test_mutating_a_container_argument_raises(mutate, container):
    with pytest.raises(ValueError, match="mutates a list or dict argument"):
        tr.compile(mutate)(container)


def test_python_counter_selects_the_updated_element():
    class Cache(nn.Module):
        def __init__(self):
            self.length = 0
            self.register_buffer("values", tr.zeros(3))

        def forward(self, x):
            self.values[self.length] = x
            self.length += 1
            return self.values + 0

    cache = Cache()
    append = tr.compile(cache)
    assert [append(tr.asarray(i + 1.0)).tolist() for i in range(3)][-1] == [1, 2, 3]
    cache.length = 0
    assert (append(tr.asarray(7.0)).tolist(), cache.length) == ([7, 2, 3], 1)
    with pytest.raises(ValueError, match=r"without being run, because it changes Cache\.length"):
        tr.warmup(append, tr.asarray(7.0))


def test_assignment_of_a_constant_is_repeated_after_an_outside_change():
    config = types.SimpleNamespace(mode="train")
    set_mode = tr.compile(lambda: setattr(config, "mode", "train"))
    for _ in range(2):
        set_mode()
        assert config.mode == "train"
        config.mode = "eval"


def test_layer_changed_by_another_compiled_function():
    layer = nn.LeakyReLU(1.0)
    forward, x = tr.compile(layer), tr.asarray(-1.0)
    assert forward(x).item() == -1
    tr.compile(lambda: setattr(layer, "negative_slope", 3.0))()
    assert forward(x).item() == -3


def test_new_arrays_kept_on_every_call_have_their_values():
    losses, holder = [], types.SimpleNamespace(step=tr.zeros(()))

    @tr.compile
    def f(x):
        holder.step = holder.step + 1
        losses.append(x * holder.step)
        return types.SimpleNamespace(doubled=x * 2)

    assert [f(tr.asarray(x)).doubled.item() for x in (1.0, 2.0, 3.0)] == [2, 4, 6]
    assert [loss.item() for loss in losses] == [1, 4, 9]
    with pytest.raises(ValueError, match=r"changes (losses|holder\.step) on every call"):
        tr.warmup(f, tr.asarray(1.0))


def test_first_call_takes_the_initializing_branch():
    state, counter = {}, TraceCounter()

    @tr.compile
    def update_average(x):
        counter.info("traced")
        if not state:
            state["average"] = x + 0
            return x * 10
        state["average"] += (x - state["average"]) / 2
        return state["average"] + 0

    assert [update_average(tr.asarray(x)).item() for x in (4.0, 8.0, 2.0, 0.0)] == [40, 6, 4, 2]
    assert counter.count == 2


def test_overwritten_attribute_with_alternating_shapes():
    holder, counter = types.SimpleNamespace(last=None), TraceCounter()

    @tr.compile
    def f(x):
        counter.info("traced")
        holder.last = x * 2
        return holder.last + 1

    assert [f(tr.ones(n)).tolist() for n in (1, 2, 1)] == [[3], [3, 3], [3]]
    run_count = counter.count
    assert [f(tr.ones(n)).tolist() for n in (1, 2)] == [[3], [3, 3]]
    assert counter.count == run_count


GENERATOR, ITERATOR = np.random.default_rng(0), itertools.count()


def call_local_import():
    from time import time as get_time

    return get_time()


@pytest.mark.parametrize(
    ("get_value", "name"),
    [
        (lambda: random.random(), r"random\.random"),
        (lambda: random.randint(0, 9), r"random\.randint"),
        (lambda: random.Random().random(), "unseeded"),
        (lambda: np.random.rand(), r"np\.random\.rand"),
        (lambda: np.random.default_rng().random(), "urandom"),
        (lambda: GENERATOR.normal(), "GENERATOR"),
        (lambda: next(ITERATOR), "ITERATOR"),
        (lambda: time.time(), r"time\.time"),
        (call_local_import, r"time\.time"),
        (lambda: datetime.datetime.now().second, r"datetime\.now"),
        (lambda: len(Path(__file__).read_text()), r"io\."),
    ],
)
def test_impure_call_raises_and_names_the_value(get_value, name):
    with pytest.raises(ValueError, match=f"the function uses .*{name}"):
        tr.compile(lambda x: x * get_value())(tr.ones(1))


def test_pure_uses_of_random_generators_and_printing_are_allowed(capsys):
    cache = {}

    def f(x, is_noisy=False):
        print("tracing", x.shape)
        if is_noisy:
            return x * random.random()
        if not cache:
            cache["noise"] = tr.asarray(np.random.rand(2), dtype=tr.float32)
        return x * np.random.default_rng(1).random() * random.Random(1).random() + cache["noise"]

    compiled, x = tr.compile(f), tr.ones(2)
    for _ in range(2):  # the first call fills the cache, and the second traces
        np.testing.assert_allclose(compiled(x), f(x), rtol=1e-6)
    assert "tracing (2,)" in capsys.readouterr().out
    compiled(x)
    assert capsys.readouterr().out == ""


def test_returned_mutable_object_is_not_shared():
    f = tr.compile(lambda: np.zeros(2))
    f()[0] = 1
    assert f().tolist() == [0, 0]


def test_retracing_on_every_call_warns_with_the_cause():
    step = 0
    f = tr.compile(lambda x: x + step)
    with pytest.warns(RuntimeWarning, match="on every call, because step changes"):
        for step in range(40):  # noqa: B007
            f(tr.ones(1))


def test_traces_share_one_upload_of_a_large_numpy_array():
    table = np.arange(1 << 20, dtype="f4")
    f = tr.compile(lambda indices: tr.asarray(table)[indices])
    before = tr.stats()["bytes_in_use"]
    for count in range(1, 7):
        assert f(tr.arange(count)).tolist() == list(range(count))
    assert tr.stats()["bytes_in_use"] - before < 2 * table.nbytes


def test_guards_keep_no_instance_alive():
    class Model(nn.Module):
        def __init__(self):
            self.owners, self.scale = [self], 2.0

        @tr.compile
        def forward(self, x):
            return x * sum([owner.scale for owner in self.owners])

    model = Model()
    assert model(tr.ones(())).item() == 2
    model = weakref.ref(model)
    gc.collect()
    assert model() is None


def test_trace_hook_is_restored():
    def hook(*arguments):
        return None

    previous = sys.gettrace()
    sys.settrace(hook)
    try:
        tr.compile(lambda x: x + 1)(tr.ones(1))
        assert sys.gettrace() is hook
    finally:
        sys.settrace(previous)
