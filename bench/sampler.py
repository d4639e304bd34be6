"""Sampling of realistic sizes, and of the variants (float16, backward, strided) of a case."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from case import Array, Case, Function, Input, Kind, Ops, Shape

T = TypeVar("T")


@dataclass(frozen=True)
class BaseCase:
    """A sampled case, before `apply_variant`."""

    name: str
    function: Function
    inputs: Sequence[Input]
    result_size: int = 0  # elements in the result, if it can be larger than the inputs
    flops: float = 0  # of a matmul, convolution or attention
    has_gradient: bool = True
    is_permutation: bool = False  # which a permuted input could undo, leaving no work
    strided_axis_order: Shape | None = (
        None  # of the first input's axes in memory, when it is strided
    )


class Sampler(random.Random):
    round_index = 0
    max_elements = 0

    def choose_round_robin(self, *options: T) -> T:
        """Selects round-robin, so that a few samples cover every option."""
        return options[self.round_index % len(options)]

    def sample_bernoulli(self, probability: float) -> bool:
        return self.random() < probability

    def sample_log_uniform(self, low: float, high: float) -> float:
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def sample_size(self, low: float, high: float) -> int:
        return self._snap_size(self.sample_log_uniform(low, high))

    def sample_shape(self, rank: int, low: float = 2**10) -> Shape:
        """The element count is log-uniform, and is split so that any axis may be short or long."""
        elements = self.sample_log_uniform(low, self.max_elements)
        cuts = [0, *sorted(self.random() for _ in range(rank - 1)), 1]
        return tuple(
            max(2, self._snap_size(elements ** (cuts[i + 1] - cuts[i]))) for i in range(rank)
        )

    def _snap_size(self, size: float) -> int:
        """Half are round (a power of two, or three times one), a quarter prime, the rest as is."""
        if self.sample_bernoulli(0.5):
            power = 1 << int(math.log2(size))
            return min(power, power * 3 // 2, power * 2, key=lambda item: abs(item - size))
        snapped = round(size)
        if self.sample_bernoulli(0.5):
            while any(snapped % factor == 0 for factor in range(2, math.isqrt(snapped) + 1)):
                snapped += 1
        return snapped


def apply_variant(sampler: Sampler, base_case: BaseCase, group: str) -> Case:
    """A quarter get float16 inputs, a quarter the backward pass, a fifth a strided input."""
    case = Case(base_case.name, base_case.function, base_case.inputs, group=group)
    if sampler.sample_bernoulli(0.25):
        inputs = [
            item if item.index_limit else replace(item, dtype="float16") for item in case.inputs
        ]
        case = replace(
            case, name=f"{case.name} f16", inputs=inputs, needs_tensor_cores=base_case.flops > 0
        )
    variant_sample = sampler.random()
    if variant_sample < 0.25 and base_case.has_gradient:
        return replace(case, name=f"{case.name} backward", kind=Kind.BACKWARD)
    if variant_sample < 0.8:
        return case
    rank = len(case.inputs[0].shape)
    if base_case.strided_axis_order:
        return _permute_first_input(case, base_case.strided_axis_order)
    if rank > 1 and not base_case.is_permutation and sampler.sample_bernoulli(0.5):
        return _permute_first_input(case, (*range(rank - 2), rank - 1, rank - 2))
    return _stride_first_input(case)


def _permute_first_input(case: Case, order: Shape) -> Case:
    storage_shape = tuple(case.inputs[0].shape[axis] for axis in order)
    inverse_order = tuple(order.index(axis) for axis in range(len(order)))
    return _view_first_input(
        case, "permuted", storage_shape, lambda ops, x: ops.permute(x, inverse_order)
    )


def _stride_first_input(case: Case) -> Case:
    *outer, last = case.inputs[0].shape
    return _view_first_input(case, "step 2", (*outer, 2 * last), lambda ops, x: x[..., ::2])


def _view_first_input(case: Case, label: str, storage_shape: Shape, view: Function) -> Case:
    inner = case.function

    def function(ops: Ops, x: Array, *others: Array) -> Array:
        return inner(ops, view(ops, x), *others)

    inputs = [replace(case.inputs[0], shape=storage_shape), *case.inputs[1:]]
    return replace(case, name=f"{case.name} {label}", function=function, inputs=inputs)
