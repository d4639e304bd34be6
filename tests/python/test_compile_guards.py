"""A compiled function gives what the uncompiled one would after Python state changes, or raises."""

import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import json
import logging
import math
import operator
import os
import random
import sys
import types
import typing
import weakref

import numpy as np
import pytest
from support import TraceCounter, get_seeds

import treadle as tr
from treadle import nn

# Executed in a new module for each test. Every location holds 1 at first.
STATE_SOURCE = """
scale = 1.0
array = tr.ones(2)
arrays = {"w": [tr.ones(2)]}
host = np.ones((2, 3), "f4")
masked = np.ma.array([1.0, 1.0], mask=[0, 1])
octets = bytearray([1])
items, table, members = [1.0, 1.0], {"a": 1.0, "b": 1.0}, {1}
queue, ordered = collections.deque([1.0]), collections.OrderedDict(a=1.0, b=2.0)
defaults = collections.defaultdict(float, a=1.0)
chained = collections.ChainMap({}, table)
named = collections.namedtuple("Named", "items")([1.0])
settings = types.ModuleType("settings")
settings.scale = 1.0
namespace = types.SimpleNamespace(scale=1.0, inner=types.SimpleNamespace(scale=1.0))
namespaces = [types.SimpleNamespace(scale=1.0) for _ in range(2)]

@dataclasses.dataclass
class Config:
    scale: float = 1.0

class Slotted:
    __slots__ = ("scale",)

class Base:
    factor = 1.0
    def get_factor(self):
        return self.factor

class Derived(Base):
    def __init__(self):
        self._hidden = 1.0
    @property
    def hidden(self):
        return self._hidden
    def get_factor(self):
        return super().get_factor() * super().factor
    def __call__(self, x):
        return x * self._hidden
    def __getitem__(self, key):
        return self._hidden
    def __getattr__(self, name):
        return table[name]

class Layer(nn.Module):
    gain = 1.0
    def __init__(self):
        self.scale, self.options = 1.0, {"scale": 1.0}
    def forward(self, x):
        return x * self.scale * self.options["scale"] * self.gain

class Mode(enum.Enum):
    ONE, TWO = 1.0, 2.0

@typing.runtime_checkable
class HasBias(typing.Protocol):
    bias: float

def toggle_bias(owner):
    delattr(owner, "bias") if hasattr(owner, "bias") else setattr(owner, "bias", 1.0)
def read_scale():
    return scale
def read_default(value=1.0, *, keyword=[1.0]):
    return value * keyword[0]
def read_config():
    return config
def generate():
    yield from items
def make_closure(value):
    def set_value(new):
        nonlocal value
        value = new
    return lambda: (lambda: value)(), set_value
@contextlib.contextmanager
def provide():
    yield scale
@functools.cache
def get_cached_config():
    return Config()
@functools.lru_cache(maxsize=4)
def get_cached_options(name):
    return {"scale": scale}

polynomial, legacy_polynomial = np.polynomial.Polynomial([1.0]), np.poly1d([1.0])
config, slotted, derived, mode = Config(), Slotted(), Derived(), Mode.ONE
slotted.scale = 1.0
read_closure, set_closure = make_closure(1.0)
bound, partial = derived.get_factor, functools.partial(math.prod, items)
get_item, reference = table.get, weakref.ref(config)
model = nn.Sequential(Layer(), nn.LeakyReLU(1.0))
weight = tr.ones(2)
left, right = types.SimpleNamespace(sign=1), types.SimpleNamespace(sign=1)
read_field, get_attribute = functools.partial(getattr, config), getattr
format_left, get_inner_scale = functools.partial(str, left), operator.attrgetter("inner.scale")
get_first, proxy, view = operator.itemgetter(0), types.MappingProxyType(table), table.values()
document, optional_bias, equals_left = "[1.0]", HasBias | None, left.__eq__
gradient = tr.grad(lambda x: tr.sum(x * x) * scale)
inner = tr.compile(lambda x: x * config.scale)
"""

# An expression, and a statement that changes its value to one that depends on `value`.
READS_AND_CHANGES = [
    ("scale", "scale = value"),
    ("read_scale()", "scale = value"),
    ("read_scale()", "read_scale = lambda value=value: value"),
    ("read_closure()", "set_closure(value)"),
    ("read_default()", "read_default.__defaults__ = (value,)"),
    ("read_default()", "read_default.__kwdefaults__['keyword'][0] = value"),
    ("abs(-1.0)", "abs = lambda _, value=value: value"),
    ("array", "array = tr.full((2,), value)"),
    ("array", "array[...] = value"),
    ("arrays['w'][0]", "arrays = {'w': [tr.full((2,), value)]}"),
    ("sum(arrays['w'])", "arrays['w'].append(tr.full((2,), value))"),
    ("host[:, 0]", "host[1] = value"),
    ("host.T[0]", "host[1] = value"),
    ("Base.__dict__['factor']", "Base.factor = value"),
    ("host.sum()", "host = np.full((2, 3), value, 'f4')"),
    ("host.shape[0] + len(host)", "host = np.ones((int(value) + 1, 3), 'f4')"),
    ("float(masked.sum())", "masked.mask[1] ^= True"),
    ("octets[0]", "octets[0] = int(value)"),
    ("items[-1]", "items.append(value)"),
    ("sum(items)", "items[0] = value"),
    ("sum(generate())", "items[1] = value"),
    ("sum(items[i] for i in range(2))", "items[1] = value"),
    ("partial()", "items[0] = value"),
    ("table['a']", "table['a'] = value"),
    ("table.get('c', 1.0)", "table['c'] = value"),
    ("get_item('b')", "table['b'] = value"),
    ("chained['a']", "table['a'] = value"),
    ("max(members)", "members.add(value)"),
    ("queue[0]", "queue.appendleft(value)"),
    ("next(iter(ordered.values()))", "ordered.move_to_end(next(iter(ordered)))"),
    ("defaults['a']", "defaults['a'] = value"),
    ("named.items[0]", "named.items[0] = value"),
    ("settings.scale", "settings.scale = value"),
    ("namespace.inner.scale", "namespace.inner.scale = value"),
    ("(namespace if scale else config).scale", "namespace.scale = value"),
    ("sum([each.scale for each in namespaces])", "namespaces[1].scale = value"),
    ("namespaces[2 - 1 * len(octets)].scale", "namespaces[1].scale = value"),
    ("config.scale", "config.scale = value"),
    ("read_config().scale", "config = Config(value)"),
    ("read_config().scale", "config.scale = value"),
    ("reference().scale", "reference().scale = value"),
    ("getattr(config, 'other', 1.0)", "config.other = value"),
    ("getattr(read_config(), 'SCALE'.lower())", "config.scale = value"),
    ("sum(getattr(each, 'scale', 0) for each in namespaces)", "namespaces[1].scale = value"),
    ("sum([getattr(each, 'other', 1) for each in namespaces])", "namespaces[1].other = value"),
    ("next(getattr(each, 'SCALE'.lower()) for each in namespaces)", "namespaces[0].scale = value"),
    ("get_cached_config().scale", "get_cached_config().scale = value"),
    ("get_cached_options('a')['scale']", "get_cached_options('a')['scale'] = value"),
    ("float(polynomial(1))", "polynomial.coef[0] = value"),
    ("float(legacy_polynomial(1))", "legacy_polynomial[0] = value"),
    ("vars(config)['scale']", "config.scale = value"),
    ("dataclasses.astuple(config)[0]", "config.scale = value"),
    ("copy.copy(config).scale", "config.scale = value"),
    ("copy.deepcopy(namespace).inner.scale", "namespace.inner.scale = value"),
    ("slotted.scale", "slotted.scale = value"),
    ("derived.factor", "Base.factor = value"),
    ("derived.factor", "derived.factor = value"),
    ("Derived().factor", "Base.factor = value"),
    ("bound()", "Base.factor = value"),
    ("derived.get_factor()", "Base.get_factor = lambda self, value=value: value"),
    ("derived.hidden", "derived._hidden = value"),
    ("derived(x) + derived[0]", "derived._hidden = value"),
    ("derived(x)", "Derived.__call__ = lambda self, x, value=value: x * value"),
    ("derived.b", "table['b'] = value"),
    ("mode.value", "mode = Mode(3 - mode.value)"),
    ("provide().__enter__()", "scale = value"),
    ("float(os.environ.get('TREADLE_TEST_SCALE', 1))", "setenv('TREADLE_TEST_SCALE', str(value))"),
    ("model(x)", "model[0].scale = value"),
    ("model(x)", "model[0].options['scale'] = value"),
    ("model(x)", "Layer.gain = value"),
    ("model(x)", "Layer.forward = lambda self, x, value=value: x * value"),
    ("model(x)", "model[0].forward = lambda x, value=value: x * value"),
    ("model(-x)", "model[1].negative_slope = value"),
    ("model[0].scale", "model[0].scale = value"),
    ("gradient(x)", "scale = value"),
    ("inner(x)", "config.scale = value"),
    ("float(left == right)", "left.sign *= -1"),
    ("float([left] != [right])", "right.sign *= -1"),
    ("float((lambda: left)() in [right])", "left.sign *= -1"),
    ("float(left.__eq__(right))", "right.sign *= -1"),
    ("float(equals_left(right))", "left.sign *= -1"),
    ("len(operator.mod('%s', left))", "left.sign *= -1"),
    ("len(str(left))", "left.sign *= -1"),
    ("len(f'{left}')", "left.sign *= -1"),
    ("len('%s' % left)", "left.sign *= -1"),
    ("len(format_left())", "left.sign *= -1"),
    ("len(repr(namespace))", "namespace.inner.scale = 10**value"),
    ("read_field('scale')", "config.scale = value"),
    ("sum(map(read_field, ['scale']))", "config.scale = value"),
    ("get_attribute(read_config(), 'scale')", "config.scale = value"),
    ("float(isinstance(config, HasBias))", "toggle_bias(config)"),
    ("float(isinstance(read_config(), (int, HasBias)))", "toggle_bias(config)"),
    ("float(isinstance(config, optional_bias))", "toggle_bias(config)"),
    ("get_inner_scale(namespace)", "namespace.inner.scale = value"),
    ("get_first(items)", "items[0] = value"),
    ("proxy['a']", "table['a'] = value"),
    ("proxy.get('a')", "table['a'] = value"),
    ("sum(view)", "table['a'] = value"),
    ("sum(table.values())", "table['a'] = value"),
    ("json.loads(document)[0]", "document = str([value])"),
]


@pytest.fixture
def state(monkeypatch):
    """The globals of a new module that has run STATE_SOURCE."""
    module = types.ModuleType("captured_state")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for dependency in collections, contextlib, copy, dataclasses, enum, functools, math, os:
        setattr(module, dependency.__name__, dependency)
    for dependency in json, logging, operator, typing:
        setattr(module, dependency.__name__, dependency)
    names = dict(types=types, weakref=weakref, np=np, tr=tr, nn=nn, setenv=monkeypatch.setenv)
    vars(module).update(names, counter=TraceCounter())
    exec(STATE_SOURCE, vars(module))
    return vars(module)


def define_function(state, expression):
    exec(f"def f(x):\n    counter.info('traced')\n    return x * ({expression})", state)
    return state["f"]


def change_state(state, statement, value):
    state["value"] = float(value)
    exec(statement, state)


@pytest.mark.parametrize(("expression", "statement"), READS_AND_CHANGES)
def test_changed_state_is_read_and_unchanged_state_is_replayed(state, expression, statement):
    f, x = define_function(state, expression), tr.asarray([1.0, 2.0])
    compiled = tr.compile(f)
    previous = compiled(x).tolist()
    for value in 2, 3, 4:
        change_state(state, statement, value)
        expected = f(x).tolist()
        assert expected != previous
        assert compiled(x).tolist() == expected
        previous, run_count = expected, state["counter"].count
        assert compiled(x).tolist() == expected
        assert state["counter"].count == run_count


@pytest.mark.parametrize("seed", get_seeds(8))
def test_random_changes_give_the_uncompiled_results(state, seed):
    rng = random.Random(seed)
    cases = [case for case in READS_AND_CHANGES if "host" not in case[0]]
    reads = rng.sample(cases, 5)
    f = define_function(state, " + ".join(f"x * ({expression})" for expression, _ in reads))
    compiled = tr.compile(f)
    for _ in range(25):
        for _ in range(rng.randint(0, 2)):
            _, statement = rng.choice(reads if rng.random() < 0.7 else cases)
            with contextlib.suppress(AttributeError):  # the weak reference may be dead
                change_state(state, statement, rng.randint(1, 3))
        x = tr.asarray([1.0, rng.randint(-3, 3)])
        try:
            expected = f(x).tolist()
        except AttributeError:
            with pytest.raises(AttributeError):
                compiled(x)
        else:
            assert compiled(x).tolist() == expected


@pytest.mark.parametrize(
    ("expression", "statement"),
    [
        ("table['a']", "table['b'] = value"),
        ("config.scale", "config.step = value"),
        ("model(x)", "model[0].step = value"),
        ("(lambda each: each.scale)(namespace)", "namespace.step = value"),
        ("float(namespace.scale == 1)", "namespace.step = value"),
        ("scale", "counter.setLevel(int(value))"),
        ("sum(items) * scale", "items, scale = [float('1'), 1.0], float('1')"),
        ("host.shape[0] + len(host)", "host[...] = value"),
        ("array", "array[...] = value"),
    ],
)
def test_irrelevant_change_does_not_retrace(state, expression, statement):
    compiled = tr.compile(define_function(state, expression))
    for value in range(3):
        compiled(tr.ones(2))
        change_state(state, statement, value)
    assert state["counter"].count == 1


@pytest.mark.parametrize(
    ("expression", "statement"),
    [
        ("array", "array = array + 1"),
        ("sum(arrays['w'])", "arrays = {'w': [arrays['w'][0] + 1]}"),
    ],
)
def test_rebound_array_is_retraced_once(state, expression, statement):
    compiled = tr.compile(define_function(state, expression))
    for step in range(1, 50):
        assert compiled(tr.ones(2)).tolist() == [step, step]
        change_state(state, statement, 0)
    assert state["counter"].count == 2


def test_rebound_array_keeps_its_old_value_and_receives_assignments():
    history = [tr.zeros(())]

    def increment():
        history[-1] += 1

    compiled, double = tr.compile(increment), tr.compile(lambda: history[-1] * 2)
    for start in 10, 20, 30:
        history.append(tr.asarray(float(start)))
        compiled()
        compiled()
        assert double().item() == 2 * (start + 2)
    assert [x.item() for x in history] == [0, 12, 22, 32]


@pytest.mark.parametrize("maxsize", [None, 4])
def test_lru_cache_is_retraced_after_clearing_but_not_after_insertion(maxsize):
    scale, counter = 1.0, TraceCounter()

    @functools.lru_cache(maxsize)
    def make_table(size):
        return tr.ones(size) * scale

    @tr.compile
    def f(x):
        counter.info("traced")
        return x * make_table(2)

    for scale in 2.0, 3.0:
        make_table.cache_clear()
        assert [f(tr.ones(2)).tolist() for _ in range(3)] == [[scale, scale]] * 3
        run_count = counter.count
        make_table(3)
        assert f(tr.ones(2)).tolist() == [scale, scale]
        assert counter.count == run_count


@pytest.mark.parametrize(
    "expression",
    [
        "log.isEnabledFor(logging.INFO)",
        "log.getEffectiveLevel()",
        "log.parent.level",
        "'DEBUG' in str(log)",
        "logging.getLogger('guards').level",
        "logging.getLogger('guards.child').isEnabledFor(logging.INFO)",
        "logging.LoggerAdapter(log).isEnabledFor(logging.INFO)",
    ],
)
def test_changed_log_level_is_read(state, expression):
    parent, state["log"] = logging.getLogger("guards"), logging.getLogger("guards.child")
    f, x = define_function(state, f"float({expression})"), tr.ones(1)
    compiled = tr.compile(f)
    for level in logging.DEBUG, logging.ERROR, logging.INFO:
        parent.setLevel(level)
        assert compiled(x).item() == f(x).item()
        run_count = state["counter"].count
        compiled(x)
        assert state["counter"].count == run_count


def test_failed_optional_import_is_replayed():
    counter = TraceCounter()

    @tr.compile
    def f(x):
        counter.info("traced")
        with contextlib.suppress(ImportError):
            import treadle_missing_module  # noqa: F401
        return x + 1

    assert [f(tr.ones(1)).item() for _ in range(3)] == [2, 2, 2]
    assert counter.count == 1


def test_argument_that_is_also_captured():
    captured, other = tr.asarray(1.0), tr.asarray(1.0)

    @tr.compile
    def f(x):
        x += 1
        captured[...] = captured * 2
        return x + 0

    assert [f(x).item() for x in (other, captured, other, captured)] == [2, 6, 3, 26]
    assert (captured.item(), other.item()) == (26, 3)


def test_object_argument():
    @dataclasses.dataclass(frozen=True)
    class Options:
        scale: float = dataclasses.field(compare=False)

    class Batch:
        x = tr.asarray(1.0)

    batch, f = Batch(), tr.compile(lambda batch, options: batch.x * options.scale)
    assert f(batch, Options(2)).item() == 2
    assert f(batch, Options(3)).item() == 3
    batch.x = tr.asarray(5.0)
    assert f(batch, Options(3)).item() == 15


class ForeignTensor:
    def __init__(self, values):
        self.values = np.array(values, "f4")

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.values.__dlpack_device__()


def test_tensor_of_another_library():
    tensor = ForeignTensor([1])
    as_argument = tr.compile(lambda x: tr.asarray(x) * 2)
    as_captured = tr.compile(lambda: tr.asarray(tensor) * 2)
    for value in 1, 2, 3:
        tensor.values[0] = value
        assert as_argument(tensor).item() == as_captured().item() == 2 * value


@pytest.mark.parametrize(
    "statement",
    [
        "global scale; scale += 1",
        "config.scale += 1",
        "read_config().scale += 1",
        "Base.factor += 1",
        "items.append(len(items))",
        "table['a'] += 1",
        "host[0] += 1",
        "set_closure(read_closure() + 1)",
        "setattr(config, 'SCALE'.lower(), config.scale + 1)",
        "model[1].negative_slope += 1",
    ],
)
def test_change_to_python_state_is_made_on_every_call(state, statement):
    total = "scale + config.scale + Base.factor + len(items) + table['a'] + host[0, 0]"
    total += " + read_closure() + model[1].negative_slope"
    exec(f"def f(x):\n    {statement}\n    return x + 1", state)
    compiled, initial = tr.compile(state["f"]), eval(total, state)
    for call_count in range(1, 4):
        assert compiled(tr.asarray(call_count)).item() == call_count + 1
        assert eval(total, state) == initial + call_count
