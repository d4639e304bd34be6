"""Pytree utilities: extracting and replacing the arrays in nested containers."""

from collections.abc import Iterable
from typing import Any

from treadle._core.arrays import Array
from treadle._core.transforms import map_leaves
from treadle._types import Tree


def get_leaves(tree: Tree) -> list[Any]:
    collected: list[Any] = []
    map_leaves(collected.append, tree)
    return collected


def get_array_leaves(tree: Tree) -> list[Array]:
    return [leaf for leaf in get_leaves(tree) if isinstance(leaf, Array)]


def replace_array_leaves(tree: Tree, arrays: Iterable[Array]) -> Tree:
    remaining = iter(arrays)
    return map_leaves(lambda leaf: next(remaining) if isinstance(leaf, Array) else leaf, tree)
