"""Differentiation and compilation of functions of pytrees: nested lists, tuples and dicts."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from treadle._core import transforms
from treadle._core.arrays import Array, Parameter, asarray
from treadle._tree import get_array_leaves, get_leaves, replace_array_leaves
from treadle._types import Tree

Result = TypeVar("Result")


def _as_array(leaf: object) -> Array | None:
    if leaf is None or isinstance(leaf, Array):
        return leaf
    if isinstance(leaf, int | float | np.ndarray | np.generic):
        return asarray(leaf)
    raise TypeError(
        f"grad: expected arrays in lists, tuples and dicts, got {type(leaf).__name__}; "
        "for a module, use grad(f, module.parameters())"
    )


def _check_no_shared_parameters(arguments: tuple[Tree, ...], other_arguments: Tree) -> None:
    """A parameter is tracked by identity, so its uses through two arguments are not separable."""
    seen = {id(leaf) for leaf in get_leaves(other_arguments)}
    for argument in arguments:
        parameters = {id(leaf) for leaf in get_leaves(argument) if isinstance(leaf, Parameter)}
        if parameters & seen:
            raise ValueError(
                "grad: a differentiated Parameter is also in another argument; pass asarray(p) "
                "for the gradient of one argument, or use grad(f, [p]) for the total gradient"
            )
        seen |= parameters


class _DifferentiatedInputs:
    """Differentiated arguments. Parameters are tracked by identity, and other arrays by value."""

    def __init__(self, arguments: tuple[Tree, ...], other_arguments: Tree = ()) -> None:
        self.tree = transforms.map_leaves(_as_array, arguments)
        self.arrays = get_array_leaves(self.tree)
        self.primals = [x for x in self.arrays if not isinstance(x, Parameter)]
        self.parameters = [x for x in self.arrays if isinstance(x, Parameter)]
        if self.parameters:
            _check_no_shared_parameters(arguments, other_arguments)

    def replace_primals(self, primals: list[Array]) -> Tree:
        return self.unflatten([*primals, *self.parameters])

    def unflatten(self, flat: list[Array]) -> Tree:
        """Rebuilds the pytree from `flat`: one array per primal, then one per parameter."""
        primals, parameters = iter(flat), iter(flat[len(self.primals) :])
        ordered = (next(parameters if isinstance(x, Parameter) else primals) for x in self.arrays)
        return replace_array_leaves(self.tree, ordered)


def _normalize_argnums(argnums: list[int], argument_count: int) -> list[int]:
    if not all(-argument_count <= i < argument_count for i in argnums):
        raise ValueError(
            f"grad: argnums {argnums} out of range for {argument_count} positional arguments"
        )
    indices = [i % argument_count for i in argnums]
    if len(set(indices)) < len(indices):
        raise ValueError(f"grad: argnums {argnums} selects an argument twice")
    return indices


def _differentiate(
    f: Callable[[list[Array]], Any], primals: list[Array], variables: list[Any], has_aux: bool
) -> tuple[Any, list[Array]]:
    aux = None

    def compute_value(arguments: list[Array]) -> Array:
        nonlocal aux
        result = f(arguments)
        if has_aux:
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise TypeError("grad: with has_aux, the function must return a pair")
            result, aux = result
        if not isinstance(result, Array):
            raise TypeError(f"grad: the function must return an array, got {type(result).__name__}")
        return result

    value, grads = transforms.value_and_grad(compute_value, primals, variables)
    if not has_aux:
        return value, grads
    # Passing `aux` through a vjp detaches it from the tape, unless an outer gradient needs it.
    detached = transforms.Vjp(lambda _: get_array_leaves(aux), [], []).outputs
    return (value, replace_array_leaves(aux, detached)), grads


def value_and_grad(
    f: Callable[..., Any], argnums: int | Tree = 0, *, has_aux: bool = False
) -> Callable[..., tuple[Any, Tree]]:
    """A function that returns the value of `f`, which has one element, and its gradients.

    `argnums` is the index of a positional argument, or a tuple of indices. It may instead contain
    parameters, which are differentiated through every use in `f`:

        loss, grads = value_and_grad(loss_fn, model.parameters())(x, y)

    The gradients have the structure of the differentiated arguments. With `has_aux`, `f` returns a
    pair, and only its first element is differentiated.
    """
    argnums_tree = list(argnums) if isinstance(argnums, Iterator) else argnums
    targets = get_leaves(argnums_tree)

    def differentiate_variables(*args: Any, **kwargs: Any) -> tuple[Any, Tree]:
        value, grads = _differentiate(lambda _: f(*args, **kwargs), [], targets, has_aux)
        return value, replace_array_leaves(argnums_tree, grads)

    def differentiate_arguments(*args: Any, **kwargs: Any) -> tuple[Any, Tree]:
        indices = _normalize_argnums(targets, len(args))
        other_arguments = [argument for i, argument in enumerate(args) if i not in indices]
        inputs = _DifferentiatedInputs(tuple(args[i] for i in indices), (other_arguments, kwargs))

        def call_function(primals: list[Array]) -> Any:
            traced = dict(zip(indices, inputs.replace_primals(primals), strict=True))
            return f(*(traced.get(i, argument) for i, argument in enumerate(args)), **kwargs)

        value, flat = _differentiate(call_function, inputs.primals, inputs.parameters, has_aux)
        grads = inputs.unflatten(flat)
        return value, grads[0] if isinstance(argnums_tree, int) else grads

    if all(isinstance(target, Array) for target in targets):
        return differentiate_variables
    if all(isinstance(target, int) for target in targets):
        return differentiate_arguments
    raise TypeError("grad: argnums must contain only integers, or only arrays such as parameters")


def grad(
    f: Callable[..., Any], argnums: int | Tree = 0, *, has_aux: bool = False
) -> Callable[..., Tree]:
    """As `value_and_grad`, but the function returns only the gradients, or `(grads, aux)`."""
    value_and_grad_function = value_and_grad(f, argnums, has_aux=has_aux)

    def compute_gradients(*args: Any, **kwargs: Any) -> Tree:
        value, grads = value_and_grad_function(*args, **kwargs)
        return (grads, value[1]) if has_aux else grads

    return compute_gradients


def vjp(f: Callable[..., Tree], *primals: Tree) -> tuple[Tree, Callable[[Tree], tuple[Tree, ...]]]:
    """The result of `f(*primals)`, and its pullback.

    The pullback takes cotangents with the result's structure, and returns a gradient per primal.
    """
    inputs = _DifferentiatedInputs(primals)
    result = None

    def call_function(arguments: list[Array]) -> list[Array]:
        nonlocal result
        result = f(*inputs.replace_primals(arguments))
        return get_array_leaves(result)

    flat_vjp = transforms.Vjp(call_function, inputs.primals, inputs.parameters)

    def pullback(cotangents: Tree) -> tuple[Tree, ...]:
        return tuple(inputs.unflatten(flat_vjp.pullback(_flatten_cotangents(result, cotangents))))

    return replace_array_leaves(result, flat_vjp.outputs), pullback


def _flatten_cotangents(result: Tree, cotangents: Tree) -> list[Any]:
    """Returns the cotangent of each array in `result`, matched by dict key or sequence index."""
    if isinstance(result, Array):
        return [cotangents]
    if isinstance(result, dict):
        keys = list(result)
        matches = isinstance(cotangents, dict) and cotangents.keys() == result.keys()
    elif isinstance(result, list | tuple):
        keys = list(range(len(result)))
        matches = isinstance(cotangents, list | tuple) and len(cotangents) == len(result)
    else:
        return []
    if not matches:
        raise ValueError(
            "vjp: the cotangents must have the same structure as the function's result"
        )
    return [leaf for key in keys for leaf in _flatten_cotangents(result[key], cotangents[key])]


def compile(f: Callable[..., Result]) -> Callable[..., Result]:
    """Traces `f` once for each signature, and from then on replays its launches.

    The signature consists of the shapes, dtypes and devices of the array arguments, their container
    structure, and the value of every other argument. Pass a varying number as an array.

    A call gives what `f` would, or raises. Captured arrays, parameters, optimizer state, training
    flags and the random state are read on each call, and in-place updates to them are replayed.
    If any other Python state that `f` read has changed, or if `f` changes such state itself, it is
    traced again. Printing, logging and warnings happen only while tracing.

    It is a ValueError to read an array to the host inside `f`, or to use a value whose changes
    cannot be detected, such as a clock, a file, an iterator or another library's random generator.
    """
    return functools.update_wrapper(transforms.Compiled(f), f, updated=())
