"""Optimizers with PyTorch's update rules, and gradient clipping."""

from treadle._core import optimizers
from treadle._core.arrays import Array
from treadle._core.optimizers import SGD, Adam, AdamW, Optimizer
from treadle._tree import get_leaves, replace_array_leaves
from treadle._types import Tree

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "clip_grad_norm", "clip_grad_value"]


def _flatten_gradients(name: str, grads: Tree) -> list[Array]:
    flat = [leaf for leaf in get_leaves(grads) if leaf is not None]
    if not all(isinstance(leaf, Array) for leaf in flat):
        raise TypeError(f"{name}: grads must be arrays in lists, tuples and dicts")
    return flat


def clip_grad_value(grads: Tree, clip_value: float) -> Tree:
    """New gradients, with each element clamped to [-clip_value, clip_value]."""
    flat = _flatten_gradients("clip_grad_value", grads)
    return replace_array_leaves(grads, optimizers.clip_grad_value(flat, clip_value))


def clip_grad_norm(grads: Tree, max_norm: float, norm_type: float = 2.0) -> tuple[Tree, Array]:
    """The gradients scaled to a global norm of at most `max_norm`, and the norm before clipping."""
    flat = _flatten_gradients("clip_grad_norm", grads)
    clipped, total_norm = optimizers.clip_grad_norm(flat, max_norm, norm_type)
    return replace_array_leaves(grads, clipped), total_norm
