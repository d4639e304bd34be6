"""Treadle: evaluated on each call, or compiled."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

import models_treadle
import treadle as tr
from case import Array, Case, Kind
from library import LEARNING_RATE, Call, Library, replace_float_inputs
from treadle.nn import functional as F

_TREADLE_NAMES = "float16 float32 exp tanh where reshape"
_FUNCTIONAL_NAMES = (
    "relu gelu silu sigmoid softmax log_softmax linear conv2d max_pool2d avg_pool2d "
    "scaled_dot_product_attention cross_entropy embedding conv_transpose2d"
)
OPS = SimpleNamespace(
    **{name: getattr(tr, name) for name in _TREADLE_NAMES.split()},
    **{name: getattr(F, name) for name in _FUNCTIONAL_NAMES.split()},
    sum=lambda x, dim: tr.sum(x, axis=dim),
    mean=lambda x, dim: tr.mean(x, axis=dim),
    amax=lambda x, dim: tr.max(x, axis=dim),
    var=lambda x, dim: tr.var(x, axis=dim, correction=1),
    logsumexp=lambda x, dim: tr.logsumexp(x, axis=dim),
    argmax=lambda x, dim: tr.argmax(x, axis=dim),
    cumsum=lambda x, dim: tr.cumulative_sum(x, axis=dim),
    sort=lambda x, dim: tr.sort(x, axis=dim),
    argsort=lambda x, dim: tr.argsort(x, axis=dim),
    topk=lambda x, k, dim: tr.topk(x, k, axis=dim)[0],
    to=tr.astype,
    contiguous=lambda x: tr.asarray(x, copy=True),
    permute=tr.permute_dims,
    unbind=tr.unstack,
    cat=lambda arrays, dim: tr.concat(arrays, axis=dim),
    index_select=lambda x, dim, index: tr.take(x, index, axis=dim),
    gather=lambda x, dim, index: tr.take_along_axis(x, index, axis=dim),
    layer_norm=lambda x, weight, bias: F.layer_norm(x, weight.shape, weight, bias),
    rms_norm=lambda x, weight: F.rms_norm(x, weight.shape, weight, 1e-5),
    batch_norm=lambda x, weight, bias: F.batch_norm(x, None, None, weight, bias, training=True),
    global_avg_pool2d=lambda x: F.adaptive_avg_pool2d(x, 1),
)


class Adapter(Library):
    ops = OPS
    startup_program = "import treadle as tr; print(float(tr.asarray(1.0) + 1))"

    def describe(self) -> dict[str, str]:
        device = tr.default_device()
        driver = f"{device.api}, {device.driver}"
        return {
            "version": tr.__version__,
            "device": device.name,
            "driver": driver,
            "back end": device.id.split(":")[0],
        }

    def upload(self, values: NDArray[Any]) -> Array:
        return tr.asarray(values)

    def download(self, x: Array) -> NDArray[Any]:
        return np.asarray(x)

    def wait(self, last: Any = None) -> None:
        tr.synchronize()

    def prepare(self, case: Case, mode: str, arrays: list[Array]) -> Call:
        if case.kind is Kind.MODEL:
            return cast(Call, case.function(models_treadle, *arrays))
        function, arguments = _make_function(case, arrays)
        if mode == "compiled":
            function = tr.compile(function)
        if case.kind is not Kind.FIRST_STEP:
            tr.warmup(function, *arguments)
        if mode == "compiled":
            return partial(function, *arguments)

        def eager() -> Any:
            results = function(*arguments)
            tr.eval(results)
            return results

        return eager

    def estimate(self, case: Case) -> float:
        function, arguments = _make_function(case, self.upload_inputs(case))
        return tr.estimate(function, *arguments)

    def profile(self, case: Case, mode: str) -> str:
        call = self.prepare(case, mode, self.upload_inputs(case))
        self.wait(call())
        with tr.profile() as profile:
            call()
        return profile.table()


def _make_function(case: Case, arrays: list[Array]) -> tuple[Callable[..., Any], list[Array]]:
    """All that one call does, and its arguments."""
    function = partial(case.function, OPS)
    if case.kind in (Kind.STEP, Kind.FIRST_STEP):
        return _make_step(function, arrays[2:]), arrays[:2]

    def backward(*arrays: Array) -> list[Array]:
        *inputs, cotangent = arrays
        result, pullback = tr.vjp(
            lambda *floats: function(*replace_float_inputs(case, inputs, floats)),
            *(inputs[i] for i in case.float_indices),
        )
        return [result, *pullback(cotangent)]

    return backward if case.kind is Kind.BACKWARD else function, arrays


def _make_step(compute_loss: Callable[..., Array], parameters: list[Array]) -> Callable[..., Array]:
    adam = tr.optim.Adam(parameters, lr=LEARNING_RATE)
    loss_and_grads = tr.value_and_grad(compute_loss, parameters)

    def step(data: Array, labels: Array) -> Array:
        loss, grads = loss_and_grads(data, labels, *parameters)
        adam.step(grads)
        return loss

    return step
