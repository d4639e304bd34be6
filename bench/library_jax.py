"""JAX, always under `jit`."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import NDArray

from case import Array, Case, Kind
from library import LEARNING_RATE, Call, Library, replace_float_inputs


def _standardize(x: Array, axes: tuple[int, ...]) -> Array:
    x_float32 = x.astype(jnp.float32)
    centered = x_float32 - x_float32.mean(axes, keepdims=True)
    return (centered * lax.rsqrt(x_float32.var(axes, keepdims=True) + 1e-5)).astype(x.dtype)


def _rms_norm(x: Array, weight: Array) -> Array:
    mean_square = jnp.square(x.astype(jnp.float32)).mean(-1, keepdims=True)
    return (x * lax.rsqrt(mean_square + 1e-5) * weight).astype(x.dtype)


def _conv2d(
    x: Array,
    weight: Array,
    bias: Array = None,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
    groups: int = 1,
) -> Array:
    pads = [(padding, padding)] * 2
    y = lax.conv_general_dilated(
        x, weight, (stride, stride), pads, rhs_dilation=[dilation] * 2, feature_group_count=groups
    )
    return y if bias is None else y + bias[:, None, None]


def _pool(start: float, combine: Any, x: Array, size: int, stride: int, padding: int) -> Array:
    pads = [(0, 0)] * 2 + [(padding, padding)] * 2
    return lax.reduce_window(x, start, combine, (1, 1, size, size), (1, 1, stride, stride), pads)


def _attention(query: Array, key: Array, value: Array, is_causal: bool = False) -> Array:
    has_cudnn = query.dtype == jnp.float16 and jax.default_backend() == "gpu"
    return jax.nn.dot_product_attention(
        *(x.swapaxes(1, 2) for x in (query, key, value)),
        is_causal=is_causal,
        implementation="cudnn" if has_cudnn else "xla",
    ).swapaxes(1, 2)


def _cross_entropy(logits: Array, labels: Array) -> Array:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


_NUMPY_NAMES = "float16 float32 exp tanh where sum mean amax argmax cumsum sort argsort reshape"
OPS = SimpleNamespace(
    **{name: getattr(jnp, name) for name in _NUMPY_NAMES.split()},
    **{name: getattr(jax.nn, name) for name in ("relu", "silu", "sigmoid", "logsumexp")},
    softmax=jax.nn.softmax,
    log_softmax=jax.nn.log_softmax,
    gelu=lambda x, approximate="none": jax.nn.gelu(x, approximate == "tanh"),
    var=partial(jnp.var, ddof=1),
    to=jnp.astype,
    contiguous=lambda x: x,
    permute=jnp.transpose,
    unbind=jnp.unstack,
    cat=jnp.concatenate,
    index_select=lambda x, dim, index: jnp.take(x, index, dim),
    gather=lambda x, dim, index: jnp.take_along_axis(x, index, dim),
    topk=lambda x, k, dim: lax.top_k(x.swapaxes(dim, -1), k)[0].swapaxes(dim, -1),
    layer_norm=lambda x, weight, bias: _standardize(x, (-1,)) * weight + bias,
    rms_norm=_rms_norm,
    batch_norm=lambda x, w, b: _standardize(x, (0, 2, 3)) * w[:, None, None] + b[:, None, None],
    linear=lambda x, weight, bias: x @ weight.T + bias,
    conv2d=_conv2d,
    max_pool2d=partial(_pool, -np.inf, lax.max),
    avg_pool2d=lambda x, size, *rest: _pool(0.0, lax.add, x, size, *rest) / size**2,
    global_avg_pool2d=lambda x: x.mean((2, 3), keepdims=True),
    scaled_dot_product_attention=_attention,
    cross_entropy=_cross_entropy,
    embedding=lambda index, table: table[index],
)


class Adapter(Library):
    ops = OPS
    startup_program = "import jax.numpy as jnp; print(float(jnp.ones(()) + 1))"

    def describe(self) -> dict[str, str]:
        return {"version": jax.__version__, "device": jax.devices()[0].device_kind}

    def upload(self, values: NDArray[Any]) -> Array:
        return jax.device_put(values, may_alias=False)

    def download(self, x: Array) -> NDArray[Any]:
        return np.asarray(x)

    def wait(self, last: Any = None) -> None:
        jax.block_until_ready(last)

    def sample_elements(self, x: Array) -> NDArray[Any]:
        return super().sample_elements(
            np.asarray(x)
        )  # quicker than compiling a slice for each shape

    def get_result_shape(self, case: Case, arrays: list[Array]) -> tuple[int, ...]:
        return tuple(jax.eval_shape(partial(case.function, OPS), *arrays).shape)

    def prepare(self, case: Case, mode: str, arrays: list[Array]) -> Call:
        # "highest" turns TF32 off; float16 keeps its tensor cores.
        precision = "default" if case.is_float16 else "highest"
        jax.config.update("jax_default_matmul_precision", precision)
        function = partial(case.function, OPS)
        if case.kind in (Kind.STEP, Kind.FIRST_STEP):
            return _make_step(function, arrays)

        def backward(*arrays: Array) -> list[Array]:
            *inputs, cotangent = arrays
            result, pullback = jax.vjp(
                lambda *floats: function(*replace_float_inputs(case, inputs, floats)),
                *(inputs[i] for i in case.float_indices),
            )
            return [result, *pullback(cotangent)]

        return partial(jax.jit(backward if case.kind is Kind.BACKWARD else function), *arrays)


def _make_step(compute_loss: Callable[..., Array], arrays: list[Array]) -> Call:
    @partial(jax.jit, donate_argnums=0)
    def adam(state: Any, data: Array, labels: Array) -> tuple[Any, Array]:
        count, parameters, means, squares = state
        loss, grads = jax.value_and_grad(lambda p: compute_loss(data, labels, *p))(parameters)
        count += 1
        means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, grads)
        squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, squares, grads)
        rate, correction = LEARNING_RATE / (1 - 0.9**count), 1 - 0.999**count
        parameters = jax.tree.map(
            lambda p, m, v: p - rate * m / (jnp.sqrt(v / correction) + 1e-8),
            *(parameters, means, squares),
        )
        return (count, parameters, means, squares), loss

    data, labels, *parameters = arrays
    moments = [[jax.device_put(np.zeros(x.shape, x.dtype)) for x in parameters] for _ in range(2)]
    state = (jax.device_put(np.float32(0)), parameters, *moments)

    def step() -> Array:
        nonlocal state
        state, loss = adam(state, data, labels)
        return loss

    return step
