"""Types of the case table: operations, call forms, input specifications and test configurations."""

import math
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from support import ALL_FLOATS, DTYPES, FLOATS, VIEWS, has_float64

# The size variables available to shapes and expressions. Only `n` is ever zero.
_ODD = dict(b=3, n=7, m=11, k=5, h=7, w=9)
# Multiples of the vector width, so that only a view's strides and offset prevent vectorization.
_ALIGNED = dict(b=2, n=8, m=12, k=4, h=8, w=8)
SIZES = {
    "empty": _ODD | dict(n=0),
    "rank-0": dict.fromkeys(_ODD, 1),
    "odd": _ODD,
    "broadcast": _ODD,
    "large": dict(b=2, n=132, m=260, k=20, h=12, w=16),
    **dict.fromkeys(VIEWS, _ALIGNED),
}


def get_same_dtype(dtype):
    return dtype


def get_floating_dtype(dtype):
    return dtype if dtype in ALL_FLOATS else "float32"


def get_accumulator_dtype(dtype):
    if dtype in ALL_FLOATS:
        return dtype
    return "uint64" if dtype.startswith("uint") else "int64"


def make_constant_dtype_rule(result_dtype):
    return lambda dtype: result_dtype


@dataclass(frozen=True)
class Input:
    """Specifies an argument.

    `shape` is a space-separated list of size expressions, "any" for the default shape, or
    "broadcastable" for a shape that broadcasts against the default.
    """

    shape: str = "any"
    bounds: tuple | None = None  # default: [-2, 2) for floats, the full range for integers
    step: float | None = None  # floats are multiples of it; default: midpoints of a fine grid
    distinct: bool = False  # no ties, for the gradients of selections such as max and sort
    dtype: str | None = None  # default: CaseConfig.dtype

    def get_shape(self, kind):
        shape = self.shape
        if shape in ("any", "broadcastable"):
            is_broadcast = shape == "broadcastable" and kind == "broadcast"
            shape = "" if kind == "rank-0" else "n 1" if is_broadcast else "b n m"
        return tuple(eval(size, {}, SIZES[kind]) for size in shape.split())

    def sample_values(self, rng, shape, dtype, sizes, small_integers):
        low, high = (eval(str(bound), {}, sizes) for bound in self.bounds or (-2, 2))
        if dtype == "bool":
            return rng.random(shape) < 0.6
        if dtype not in ALL_FLOATS:
            limits = np.iinfo(dtype)
            small = rng.integers(max(math.floor(low), limits.min), max(math.ceil(high), 1), shape)
            full_range = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
            use_full_range = not (small_integers or self.bounds) and rng.random(shape) < 0.5
            return np.where(use_full_range, full_range, small.astype(dtype))
        if self.distinct:
            count = math.prod(shape)
            ranks = rng.permutation(count).reshape(shape) - count // 2
            return np.asarray(ranks / 2.0 ** (count.bit_length() - 2))
        step = self.step or ({"float64": 2.0**-17, "float32": 2.0**-17}.get(dtype, 2.0**-5))
        steps = rng.integers(math.ceil(low / step), math.floor(high / step), shape)
        return np.asarray((steps + (0 if self.step else 0.5)) * step)


def make_index_input(shape, low, high):
    return Input(shape, (low, high), dtype="int64")


def make_mask_input(shape):
    return Input(shape, dtype="bool")


class CallForm:
    """One way to call an operation. Inputs `x`, `y` and `z` have default specifications."""

    def __init__(self, expression, rounding_count=None, **inputs):
        self.expression = expression
        self.rounding_count = rounding_count  # overrides Operation.rounding_count
        self.inputs = {
            name: Input(spec) if isinstance(spec, str) else spec for name, spec in inputs.items()
        }


@dataclass(eq=False)
class Operation:
    name: str
    forms: list  # forms[0] must accept rank-0 and empty inputs
    dtypes: tuple = DTYPES  # every other dtype must raise TypeError
    get_result_dtype: Callable = get_same_dtype  # input dtype -> result dtype, or a tuple of them
    rounding_count: int | str = 0  # see `assert_matches`; a string is a size expression
    inputs: dict = field(default_factory=dict)  # shared by all forms
    has_gradient: bool = True
    checks_second_derivative: bool = False

    def __post_init__(self):
        self.forms = [CallForm(form) if isinstance(form, str) else form for form in self.forms]
        default_inputs = CallForm(
            "", **dict(x="any", y="broadcastable", z="broadcastable") | self.inputs
        ).inputs
        for form in self.forms:
            identifiers = re.findall(r"\b[a-z]\w*\b(?!=)", form.expression)
            form.inputs = {
                name: default_inputs[name] for name in identifiers if name in default_inputs
            } | form.inputs

    def list_configs(self):
        """Covers every form, dtype and input kind at least once, but not every combination."""
        rotation = zlib.crc32(self.name.encode()) % 12
        kinds = ["odd", VIEWS[rotation % 4], "broadcast"]
        floats = [dtype for dtype in self.dtypes if dtype in FLOATS]
        non_floats = [dtype for dtype in self.dtypes if dtype not in FLOATS]
        primary_dtypes = floats or non_floats
        pairs = [(primary_dtypes[0], "large")]
        pairs += [
            (primary_dtypes[(rotation + i) % len(primary_dtypes)], kind)
            for i, kind in enumerate(kinds)
        ]
        pairs += [(primary_dtypes[0], "odd")] * (len(self.forms) - len(pairs))
        pairs += [(dtype, kinds[(rotation + i) % 3]) for i, dtype in enumerate(non_floats)]
        first_form = self.forms[0]
        configs = [
            CaseConfig(self, self.forms[i % len(self.forms)], *pair) for i, pair in enumerate(pairs)
        ]
        configs += [
            CaseConfig(self, first_form, primary_dtypes[rotation % len(primary_dtypes)], "rank-0")
        ]
        # One configuration each for int64, float64 and one other width, to bound the run time.
        other_dtypes = []
        if "int32" in self.dtypes:
            other_dtypes += ["int64", ("int8", "int16", "uint16", "uint64")[rotation % 4]]
        if "float32" in self.dtypes and has_float64():
            other_dtypes += ["float64"]
        configs += [
            CaseConfig(self, self.forms[(rotation + i) % len(self.forms)], dtype, "odd")
            for i, dtype in enumerate(other_dtypes)
        ]
        configs += [
            CaseConfig(self, first_form, dtype, "empty") for dtype in (*self.dtypes, *other_dtypes)
        ]
        configs += [CaseConfig(self, form, primary_dtypes[0], "empty") for form in self.forms]
        return list(dict.fromkeys(configs))


@dataclass(frozen=True)
class CaseConfig:
    operation: Operation
    form: CallForm
    dtype: str
    kind: str

    def __str__(self):
        return f"{self.form.expression}-{self.dtype}-{self.kind}"

    @property
    def sizes(self):
        return SIZES[self.kind]

    @property
    def rounding_count(self):
        rounding_count = self.form.rounding_count or self.operation.rounding_count
        return (
            rounding_count
            if isinstance(rounding_count, int)
            else max(eval(rounding_count, {}, self.sizes), 2)
        )
