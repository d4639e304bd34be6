"""Evaluates an expression such as "sum(x, axis=0)" with Treadle, and with NumPy in float64."""

import math
import warnings

import numpy as np
import reference
from support import (
    ALL_DTYPES,
    ALL_FLOATS,
    as_list,
    assert_gradients,
    assert_matches,
    round_to_dtype,
    upload,
)
from threefry import stream

import treadle as tr


def _astype(x, dtype):
    if x.dtype.kind == "f" and dtype not in (*ALL_FLOATS, "bool"):
        limits = np.iinfo(dtype)
        saturate = np.vectorize(lambda v: min(max(int(v), limits.min), limits.max), [dtype])
        return saturate(np.nan_to_num(x))
    return round_to_dtype(x, dtype)


def _logsumexp(x, axis=None, keepdims=False):
    maximum = np.max(x, axis, keepdims=True, initial=-np.inf)
    maximum = np.where(np.isfinite(maximum), maximum, 0)
    result = maximum + np.log(np.sum(np.exp(x - maximum), axis, keepdims=True))
    return result if keepdims else np.squeeze(result, axis)


def _argsort(x, axis=-1, descending=False):
    if not descending:
        return np.argsort(x, axis, stable=True)
    return x.shape[axis] - 1 - np.flip(_argsort(np.flip(x, axis), axis), axis)


def _sort(x, axis=-1, descending=False):
    return np.take_along_axis(x, _argsort(x, axis, descending), axis)


def _topk(x, k, axis=-1, largest=True):
    indices = np.take(_argsort(x, axis, largest), range(k), axis)
    return np.take_along_axis(x, indices, axis), indices


def _index_add(x, axis, index, source):
    result = np.array(x)
    np.add.at(result, (slice(None),) * (axis % x.ndim) + (index,), source)
    return result


def _make_assign_at(copy):
    def assign_at(x, index, value):
        result = copy(x)
        result[index] = value
        return result

    return assign_at


_COMMON = {"inf": math.inf, "nan": math.nan, "at": np.s_}

# `compile` rejects a function that uses a whole dict with an impure function in it.
_IMPURE = "load", "load_checkpoint", "stats"

TREADLE = {
    **{name: x for name, x in vars(tr).items() if name not in _IMPURE and name[0] != "_"},
    **_COMMON,
    "F": tr.nn.functional,
    "fann": tr.nn.fann,
    "assign_at": _make_assign_at(lambda x: x[...]),
}

NUMPY = {
    **vars(np),
    **_COMMON,
    **{dtype: dtype for dtype in ALL_DTYPES},
    "F": reference,
    "fann": reference.fann,
    "assign_at": _make_assign_at(np.array),
    "random": stream,
    "arange": lambda *bounds, dtype: np.arange(*bounds),
    "argsort": _argsort,
    "astype": _astype,
    "empty": np.zeros,
    "empty_like": np.zeros_like,
    "erf": np.vectorize(math.erf, otypes=["f8"]),
    "fma": lambda a, b, c: a * b + c,
    "index_add": _index_add,
    "logsumexp": _logsumexp,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sort": _sort,
    "topk": _topk,
}


def evaluate_on_device(expression, **names):
    return eval(expression, TREADLE | names)


def evaluate_on_host(expression, **names):
    # NumPy warns about the infinities and NaNs that tests produce intentionally.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return eval(expression, NUMPY | names)


def check_expression(
    expression, dtype="float32", rounding_count=0, view=None, result_dtype=None, **values
):
    """Compares Treadle with NumPy. Float `values` are uploaded as `dtype`, the others unchanged."""
    host, device = {}, {}
    for name, value in values.items():
        input_dtype = dtype if value.dtype.kind == "f" else value.dtype.name
        host[name] = round_to_dtype(value, input_dtype)
        device[name] = upload(host[name], input_dtype, view)
    outputs = as_list(evaluate_on_device(expression, **device))
    tr.eval(*outputs)
    for actual, expected in zip(
        outputs, as_list(evaluate_on_host(expression, **host)), strict=True
    ):
        assert_matches(actual, expected, result_dtype or dtype, rounding_count)


def check_gradients(expression, rounding_count, view=None, **values):
    """Like `check_expression` in float32, and also checks the gradient of each float argument."""
    floats = {name: x for name, x in values.items() if x.dtype.kind == "f"}
    constants = {name: x for name, x in values.items() if name not in floats}
    uploaded = {name: upload(x, x.dtype.name) for name, x in constants.items()}
    assert_gradients(
        lambda *x: evaluate_on_device(expression, **uploaded, **dict(zip(floats, x, strict=True))),
        lambda *x: evaluate_on_host(expression, **constants, **dict(zip(floats, x, strict=True))),
        list(floats.values()),
        rounding_count,
        view,
    )
