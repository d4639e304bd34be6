"""The types of arguments and results."""

from collections.abc import Sequence
from typing import Any, NamedTuple, SupportsIndex, TypeAlias

import numpy as np
import numpy.typing as npt

from treadle._core.arrays import Array
from treadle._core.dtypes import DType

ArrayLike: TypeAlias = Array | float | np.generic | npt.NDArray[Any] | Sequence[Any]
DTypeLike: TypeAlias = DType | str | type | np.dtype[Any]
Integers: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
# Nested lists, tuples, named tuples and dicts.
Tree: TypeAlias = Any


class TopK(NamedTuple):
    """The result of `topk`."""

    values: Array
    indices: Array


class LayerGradients(NamedTuple):
    """`weight` and `bias` have the parameters' shapes even if the layer was given none."""

    input: Array
    weight: Array
    bias: Array


class IncompatibleKeys(NamedTuple):
    """The keys that `load_state_dict` skipped."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class FloatInfo(NamedTuple):
    """The result of `finfo`."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


class IntegerInfo(NamedTuple):
    """The result of `iinfo`."""

    bits: int
    max: int
    min: int
    dtype: DType
