"""Stateless layers. `inplace` is accepted for PyTorch compatibility, and ignored given fusion."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from treadle._core import functional as F
from treadle._core.arrays import Array, asarray
from treadle._core.modules import flatten
from treadle._types import ArrayLike, Integers
from treadle.nn._module import Module

__all__ = [
    "GELU",
    "AdaptiveAvgPool2d",
    "AvgPool2d",
    "Dropout",
    "Flatten",
    "Identity",
    "LeakyReLU",
    "LogSoftmax",
    "MaxPool2d",
    "ReLU",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Tanh",
    "Upsample",
]


class Identity(Module):
    """Returns its input."""

    def forward(self, input: ArrayLike) -> Array:
        return asarray(input)


@dataclass(eq=False, repr=False)
class ReLU(Module):
    """`functional.relu` as a module."""

    inplace: bool = False

    def forward(self, input: ArrayLike) -> Array:
        return F.relu(input)


@dataclass(eq=False, repr=False)
class LeakyReLU(Module):
    """`functional.leaky_relu` as a module."""

    negative_slope: float = 0.01
    inplace: bool = False

    def forward(self, input: ArrayLike) -> Array:
        return F.leaky_relu(input, self.negative_slope)


@dataclass(eq=False, repr=False)
class GELU(Module):
    """`functional.gelu` as a module."""

    approximate: str = "none"

    def forward(self, input: ArrayLike) -> Array:
        return F.gelu(input, self.approximate)


@dataclass(eq=False, repr=False)
class SiLU(Module):
    """`functional.silu` as a module."""

    inplace: bool = False

    def forward(self, input: ArrayLike) -> Array:
        return F.silu(input)


class Sigmoid(Module):
    """`functional.sigmoid` as a module."""

    def forward(self, input: ArrayLike) -> Array:
        return F.sigmoid(input)


class Tanh(Module):
    """`functional.tanh` as a module."""

    def forward(self, input: ArrayLike) -> Array:
        return F.tanh(input)


@dataclass(eq=False, repr=False)
class Softplus(Module):
    """`functional.softplus` as a module."""

    beta: float = 1.0
    threshold: float = 20.0

    def forward(self, input: ArrayLike) -> Array:
        return F.softplus(input, self.beta, self.threshold)


@dataclass(eq=False, repr=False)
class Softmax(Module):
    """`functional.softmax` as a module."""

    dim: int

    def forward(self, input: ArrayLike) -> Array:
        return F.softmax(input, self.dim)


@dataclass(eq=False, repr=False)
class LogSoftmax(Module):
    """`functional.log_softmax` as a module."""

    dim: int

    def forward(self, input: ArrayLike) -> Array:
        return F.log_softmax(input, self.dim)


@dataclass(eq=False, repr=False)
class Dropout(Module):
    """`functional.dropout` in training mode, and the identity otherwise."""

    p: float = 0.5
    inplace: bool = False

    def forward(self, input: ArrayLike) -> Array:
        return F.dropout(input, self.p, self.training)


@dataclass(eq=False, repr=False)
class Flatten(Module):
    """Merges the axes from `start_dim` to `end_dim`."""

    start_dim: int = 1
    end_dim: int = -1

    def forward(self, input: ArrayLike) -> Array:
        return flatten(input, self.start_dim, self.end_dim)


@dataclass(eq=False, repr=False)
class MaxPool2d(Module):
    """`functional.max_pool2d` as a module."""

    kernel_size: Integers
    stride: Integers | None = None
    padding: Integers = 0
    dilation: Integers = 1
    ceil_mode: bool = field(default=False, kw_only=True)

    def forward(self, input: ArrayLike) -> Array:
        return F.max_pool2d(
            input, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        )


@dataclass(eq=False, repr=False)
class AvgPool2d(Module):
    """`functional.avg_pool2d` as a module."""

    kernel_size: Integers
    stride: Integers | None = None
    padding: Integers = 0
    ceil_mode: bool = False
    count_include_pad: bool = True

    def forward(self, input: ArrayLike) -> Array:
        return F.avg_pool2d(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.ceil_mode,
            self.count_include_pad,
        )


@dataclass(eq=False, repr=False)
class AdaptiveAvgPool2d(Module):
    """`functional.adaptive_avg_pool2d` as a module."""

    output_size: Integers

    def forward(self, input: ArrayLike) -> Array:
        return F.adaptive_avg_pool2d(input, self.output_size)


@dataclass(eq=False, repr=False)
class Upsample(Module):
    """`functional.interpolate` as a module."""

    size: Integers | None = None
    scale_factor: float | Sequence[float] | None = None
    mode: str = "nearest"
    align_corners: bool | None = None

    def forward(self, input: ArrayLike) -> Array:
        return F.interpolate(input, self.size, self.scale_factor, self.mode, self.align_corners)
