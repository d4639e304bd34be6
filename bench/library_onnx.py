"""ONNX Runtime's WebGPU provider (onnxruntime-ep-webgpu), replaying a captured graph."""

import io
import warnings
from collections.abc import Sequence
from importlib import metadata
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnxruntime as ort
import onnxruntime_ep_webgpu as webgpu
import torch
from numpy.typing import NDArray

import library_torch
from case import Array, Case
from library import Call, Library


def _emit_operator(name: str, shape: Sequence[int], *inputs: Array, **attributes: Any) -> Array:
    """A result that exports as one ONNX operator."""

    class Operator(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, *inputs: Array) -> Array:
            return inputs[0].new_empty(shape)

        @staticmethod
        def symbolic(graph: Any, *inputs: Any) -> Any:
            node = graph.op(name, *inputs, **attributes)
            return node.setType(inputs[0].type().with_sizes(shape))

    return Operator.apply(*inputs)


def _attention(query: Array, key: Array, value: Array, is_causal: bool = False) -> Array:
    """ONNX Runtime's fused operator, where PyTorch's export would store the scores."""
    batch, heads, length, width = map(int, query.shape)
    result = _emit_operator(
        "com.microsoft::MultiHeadAttention",
        (batch, length, heads * width),
        *(x.transpose(1, 2).reshape(batch, -1, heads * width) for x in (query, key, value)),
        num_heads_i=heads,
        unidirectional_i=int(is_causal),
    )
    return result.reshape(batch, length, heads, width).transpose(1, 2)


def _conv2d(
    x: Array,
    weight: Array,
    bias: Array = None,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
    groups: int = 1,
) -> Array:
    """PyTorch's own cannot be traced without data."""
    batch, _, *image = map(int, x.shape)
    filters, _, *kernel = map(int, weight.shape)
    sizes = [
        (size + 2 * padding - dilation * (taps - 1) - 1) // stride + 1
        for size, taps in zip(image, kernel, strict=True)
    ]
    return _emit_operator(
        "Conv",
        (batch, filters, *sizes),
        *(item for item in (x, weight, bias) if item is not None),
        kernel_shape_i=kernel,
        strides_i=[stride] * 2,
        pads_i=[padding] * 4,
        dilations_i=[dilation] * 2,
        group_i=groups,
    )


_OVERRIDES = {"conv2d": _conv2d, "scaled_dot_product_attention": _attention}
OPS = SimpleNamespace(**vars(library_torch.OPS) | _OVERRIDES)


def _export(case: Case, arrays: list[NDArray[Any]]) -> tuple[bytes, Array]:
    """The model and its result. Tensors on PyTorch's meta device have a shape and no data."""

    class Model(torch.nn.Module):
        def forward(self, *inputs: Array) -> Array:
            return case.function(OPS, *inputs)

    inputs = tuple(torch.from_numpy(x).to("meta") for x in arrays)
    names = {"input_names": [f"x{i}" for i in range(len(arrays))], "output_names": ["y"]}
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(Model(), inputs, file, dynamo=False, opset_version=20, **names)
    return file.getvalue(), Model()(*inputs)


class Adapter(Library):
    """Device memory belongs to a session, so arrays stay on the host until `prepare`."""

    ops = OPS

    def __init__(self) -> None:
        ort.set_default_logger_severity(4)  # errors arrive as exceptions too
        ort.register_execution_provider_library("webgpu", webgpu.get_library_path())
        self.device = next(d for d in ort.get_ep_devices() if d.ep_name == webgpu.get_ep_name())
        self.marker: Array = None

    def describe(self) -> dict[str, str]:
        provider = metadata.version("onnxruntime-ep-webgpu")
        return {"version": f"{ort.__version__} with WebGPU provider {provider}"}

    def upload(self, values: NDArray[Any]) -> Array:
        return values.astype(np.int64) if values.dtype == np.int32 else values

    def download(self, x: Array) -> NDArray[Any]:
        values: NDArray[Any] = x.copy_outputs_to_cpu()[0]
        return values

    def sample_elements(self, x: Array) -> NDArray[Any]:
        return super().sample_elements(self.download(x))

    def wait(self, last: Any = None) -> None:
        # `synchronize_outputs` returns at once on this provider, but a read waits for the queue.
        if self.marker is not None:
            ort.copy_tensors([self.marker], [ort.OrtValue.ortvalue_from_numpy(np.zeros(1, "f4"))])

    def prepare(self, case: Case, mode: str, arrays: list[Array]) -> Call:
        model, result = _export(case, arrays)
        call = self._create_session(model, arrays, result, "NHWC")
        if not any(name in model for name in (b"Conv", b"Pool")):
            return call
        return min(
            call,
            self._create_session(model, arrays, result, "NCHW"),
            key=self.measure_seconds_per_call,
        )

    def _create_session(
        self, model: bytes, arrays: list[Array], result: Array, layout: str
    ) -> Call:
        options = ort.SessionOptions()
        options.enable_mem_pattern = False
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        settings = {"enableGraphCapture": "1", "enableInt64": "1", "validationMode": "disabled"}
        options.add_provider_for_devices([self.device], settings | {"preferredLayout": layout})
        session = ort.InferenceSession(model, options, enable_fallback=False)

        def allocate(shape: Any, dtype: Any) -> Array:
            return session.create_ortvalue_from_shape_and_type(list(shape), dtype, "webgpu")

        binding = session.io_binding()
        for i, values in enumerate(arrays):
            on_device = allocate(values.shape, values.dtype)
            ort.copy_tensors([ort.OrtValue.ortvalue_from_numpy(values)], [on_device])
            binding.bind_ortvalue_input(f"x{i}", on_device)
        dtype = np.dtype(str(result.dtype).removeprefix("torch."))
        binding.bind_ortvalue_output("y", allocate(result.shape, dtype))
        self.marker = allocate([1], np.float32)

        def call() -> Array:
            session.run_with_iobinding(binding)
            return binding

        return call
