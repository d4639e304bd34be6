"""Benchmark cases and the generation of their inputs."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = Any  # of whichever library runs the case
Ops = Any  # that library's functions under PyTorch's names
Function = Callable[..., Array]  # of the `Ops`, then one array for each input
Shape = tuple[int, ...]

MAX_ELEMENTS = 2**26  # of one input
_INPUT_SPACING = 4099
_MAX_INPUTS = 1024


class Kind(Enum):
    """What is timed."""

    FORWARD = auto()  # the function
    BACKWARD = auto()  # the function, and the gradient of each floating-point input
    STEP = auto()  # a loss of (data, labels, *parameters), its gradients and Adam
    MODEL = auto()  # the call that the function makes from a models_NAME module and the inputs
    READ_BACK = auto()  # the function, and the download of its result
    UPLOAD = auto()  # of the first input
    START = auto()  # from the start of Python to a first result
    FIRST_STEP = auto()  # the first compiled step of a process whose caches are empty


@dataclass(frozen=True)
class Input:
    """Normal values times `scale` plus `shift`, or indices below `index_limit` if it is set."""

    shape: Shape
    dtype: str = "float32"
    scale: float = 1
    shift: float = 0
    index_limit: int | None = None

    def generate_values(self, input_index: int) -> NDArray[Any]:
        """The same in every process; `input_index` distinguishes the inputs of a case."""
        if self.index_limit:
            return np.random.default_rng(input_index).integers(
                self.index_limit, size=self.shape, dtype="i4"
            )
        values = get_value_pool()[input_index * _INPUT_SPACING :][: math.prod(self.shape)]
        if (self.scale, self.shift) != (1, 0):
            values = values * self.scale + self.shift
        return values.astype(self.dtype, copy=False).reshape(self.shape)


@dataclass(frozen=True)
class Case:
    name: str
    function: Function
    inputs: Sequence[Input]
    kind: Kind = Kind.FORWARD
    group: str = ""
    targets: dict[str, float] = field(default_factory=dict)  # in seconds, by back end
    transferred_bytes: int | None = None  # bytes, where the result is shown as a rate
    tokens: int | None = None  # likewise
    needs_tensor_cores: bool = False  # on WebGPU it is listed, but excluded from the totals

    @property
    def is_float16(self) -> bool:
        return any(item.dtype == "float16" for item in self.inputs)

    @property
    def float_indices(self) -> list[int]:
        """The indices of the inputs that have gradients."""
        return [i for i, item in enumerate(self.inputs) if not item.index_limit]


@dataclass(frozen=True)
class Selection:
    """Enough for any process to build the same cases."""

    suite: str
    seed: int
    count: int
    shrink: bool


@functools.cache
def get_value_pool() -> NDArray[np.float32]:
    size = MAX_ELEMENTS + _MAX_INPUTS * _INPUT_SPACING
    return np.random.default_rng(0).standard_normal(size, dtype=np.float32)


def normal_input(*shape: int) -> Input:
    return Input(shape)


def weight_input(*shape: int) -> Input:
    """Scaled so that a layer preserves the variance of its input."""
    return Input(shape, scale=math.prod(shape[1:]) ** -0.5)


def index_input(*shape: int, index_limit: int) -> Input:
    return Input(shape, "int32", index_limit=index_limit)


def format_shape(shape: Sequence[int]) -> str:
    return f"[{','.join(map(str, shape))}]"
