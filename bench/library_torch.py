"""PyTorch: eager, through `torch.compile`, and that again inside a CUDA graph."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, cast

import torch
from numpy.typing import NDArray
from torch.nn import functional as F

import models_torch
from case import Array, Case, Kind
from library import LEARNING_RATE, Call, Library

_TORCH_NAMES = (
    "float16 float32 exp tanh sigmoid where sum mean amax var logsumexp argmax cumsum reshape "
    "permute unbind cat index_select gather softmax log_softmax"
)
_FUNCTIONAL_NAMES = (
    "relu gelu silu linear conv2d max_pool2d avg_pool2d scaled_dot_product_attention "
    "cross_entropy embedding conv_transpose2d"
)
# The operations that cases may use. The other libraries implement the same names.
OPS = SimpleNamespace(
    **{name: getattr(torch, name) for name in _TORCH_NAMES.split()},
    **{name: getattr(F, name) for name in _FUNCTIONAL_NAMES.split()},
    to=lambda x, dtype: x.to(dtype),
    contiguous=lambda x: x.clone(memory_format=torch.contiguous_format),
    sort=lambda x, dim: torch.sort(x, dim).values,
    argsort=lambda x, dim: torch.argsort(x, dim=dim, stable=True),
    topk=lambda x, k, dim: torch.topk(x, k, dim).values,
    layer_norm=lambda x, weight, bias: F.layer_norm(x, weight.shape, weight, bias),
    rms_norm=lambda x, weight: F.rms_norm(x, weight.shape, weight, 1e-5),
    batch_norm=lambda x, weight, bias: F.batch_norm(x, None, None, weight, bias, training=True),
    global_avg_pool2d=lambda x: F.adaptive_avg_pool2d(x, 1),
)


class Adapter(Library):
    ops = OPS

    def __init__(self) -> None:
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.startup_program = (
            f"import torch; print(float(torch.ones(1, device='{self.device}') + 1))"
        )
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True

    def describe(self) -> dict[str, str]:
        device = torch.cuda.get_device_name() if self.device == "cuda" else "CPU"
        return {"version": str(torch.__version__), "device": device}

    def upload(self, values: NDArray[Any]) -> Array:
        x = torch.from_numpy(values).to(self.device, copy=True)
        return x if x.is_floating_point() else x.long()

    def download(self, x: Array) -> NDArray[Any]:
        values: NDArray[Any] = x.numpy(force=True)
        return values

    def wait(self, last: Any = None) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()

    def prepare(self, case: Case, mode: str, arrays: list[Array]) -> Call:
        if case.kind is Kind.MODEL:
            return cast(Call, case.function(models_torch, *arrays))
        function = partial(case.function, OPS) if mode == "eager" else _compile(case)
        if case.kind in (Kind.STEP, Kind.FIRST_STEP):
            return _make_step(function, arrays, is_graph=mode == "graphs")
        if case.kind is not Kind.BACKWARD:
            return partial(function, *arrays)
        *inputs, cotangent = arrays
        floats = [inputs[i].requires_grad_() for i in case.float_indices]

        def backward() -> list[Array]:
            result = function(*inputs)
            return [result, *torch.autograd.grad(result, floats, cotangent)]

        return backward


def _compile(case: Case) -> Callable[..., Array]:
    torch.compiler.reset()  # cases share code, and would run into the limit on recompiling it
    # Launch sizes timed while many processes share the GPU are not worth keeping.
    options = {"autotune_local_cache": False}
    function = torch.compile(case.function, fullgraph=True, dynamic=False, options=options)
    return partial(function, OPS)


def _make_step(compute_loss: Callable[..., Array], arrays: list[Array], is_graph: bool) -> Call:
    parameters = [x.requires_grad_() for x in arrays[2:]]
    adam = torch.optim.Adam(parameters, LEARNING_RATE, fused=True, capturable=is_graph)

    def step() -> Array:
        adam.zero_grad()
        loss = compute_loss(*arrays)
        loss.backward()
        adam.step()
        return loss.detach()

    if not is_graph:
        return step
    initial = [x.detach().clone() for x in parameters]
    replay = _capture_graph(step)
    # Capturing took some steps, and the losses are compared from the first.
    for x, value in zip(parameters, initial, strict=True):
        x.detach().copy_(value)
        for state in adam.state[x].values():
            state.zero_()
    return replay


def _capture_graph(call: Call) -> Call:
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        result = call()

    def replay(_: Call = call) -> Array:  # `call` keeps alive the memory that the graph uses
        graph.replay()
        return result

    return replay
