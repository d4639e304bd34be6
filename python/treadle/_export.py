"""Ahead-of-time export of a function to files that run without Treadle."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from treadle._core import transforms
from treadle._core.arrays import Array, Parameter, asarray
from treadle._tree import get_array_leaves, get_leaves
from treadle._types import Tree
from treadle.nn import Module


def _is_input(leaf: object) -> bool:
    return isinstance(leaf, Array | np.ndarray) and not isinstance(leaf, Parameter)


def export(
    f: Callable[..., Tree],
    args: tuple[Tree, ...] | list[Tree],
    folder: str | os.PathLike[str],
    target: str = "wgsl",
    *,
    names: Module | Mapping[str, Array] | None = None,
    limits: Mapping[str, Any] | None = None,
) -> None:
    """Writes `f(*args)` as kernel sources in "wgsl", "msl" or "cuda", a launch plan, and weights.

    The arrays in `args` are the plan's inputs, of which only the shapes and dtypes matter, and
    those in the result are its outputs, both in depth-first order. Parameters and arrays that `f`
    captures are weights. Their names come from `names`, or from `f` itself if it is a module.

    `limits` may set max_array_bytes, max_buffers, max_workgroup_size, workgroup_memory,
    subgroup_size, has_float16 and cuda_architecture. By default "wgsl" targets WebGPU's default
    limits, and "cuda" targets sm_75.

    A previous export in the directory `folder` is replaced. No other file is overwritten.
    """
    if not isinstance(args, tuple | list):
        raise TypeError(f"export: args must be a tuple or list, got {type(args).__name__}")

    def flat_function(inputs: list[Array]) -> list[Array]:
        remaining = iter(inputs)
        result = f(*transforms.map_leaves(lambda x: next(remaining) if _is_input(x) else x, args))
        for leaf in get_leaves(result):
            if not isinstance(leaf, Array | None):
                raise TypeError(f"export: f must return arrays, got {type(leaf).__name__}")
        return get_array_leaves(result)

    if names is None and isinstance(f, Module):
        names = f
    if isinstance(names, Module):
        names = dict([*names.named_parameters(), *names.named_buffers()])
    transforms.export(
        flat_function,
        [asarray(leaf) for leaf in get_leaves(args) if _is_input(leaf)],
        folder,
        target,
        list((names or {}).items()),
        transforms.ExportLimits(**(limits or {})),
    )
