"""Randomized convolution, pooling and indexing parameters, which have too many cases to list."""

import random

import numpy as np
import pytest
from namespaces import check_gradients
from support import get_seeds, sample_normal


def sample_pair(rng, low, high):
    return rng.randint(low, high), rng.randint(low, high)


def sample_image(rng, channels, kernel, dilation):
    size = [(k - 1) * d + rng.randint(1, 9) for k, d in zip(kernel, dilation, strict=True)]
    return sample_normal(rng.randint(1, 3), channels, *size)


@pytest.mark.parametrize("seed", get_seeds(3))
def test_convolution(seed):
    rng = random.Random(seed)
    groups, in_channels, out_channels = (rng.choice([1, 1, 2, 3, 4]) for _ in range(3))
    kernel, stride, dilation = (
        sample_pair(rng, 1, 4),
        sample_pair(rng, 1, 3),
        sample_pair(rng, 1, 2),
    )
    options = f"{stride=}, {dilation=}, {groups=}, padding={sample_pair(rng, 0, 4)}"
    x, w = (
        sample_image(rng, groups * in_channels, kernel, dilation),
        sample_normal(groups * out_channels, in_channels, *kernel),
    )
    check_gradients(f"F.conv2d(x, w, {options})", x.size + w.size, x=x, w=w)


@pytest.mark.parametrize("seed", get_seeds(3))
def test_pooling(seed):
    rng = random.Random(seed)
    kernel, stride, dilation = (
        sample_pair(rng, 1, 4),
        sample_pair(rng, 1, 4),
        sample_pair(rng, 1, 2),
    )
    padding = tuple(rng.randint(0, size // 2) for size in kernel)
    window = f"x, {kernel}, {stride}, {padding}, ceil_mode={rng.random() < 0.5}"
    pools = [
        f"F.max_pool2d({window}, {dilation=})",
        f"F.avg_pool2d({window}, count_include_pad={rng.random() < 0.5})",
        f"F.adaptive_avg_pool2d(x, {sample_pair(rng, 1, 6)})",
    ]
    check_gradients(", ".join(pools), 256, x=sample_image(rng, 2, kernel, dilation))


@pytest.mark.parametrize("seed", get_seeds(8))
def test_indexing_and_assignment(seed):
    rng = random.Random(seed)

    def sample_index_entry():
        start, stop = (rng.choice(["", "", rng.randint(-7, 7)]) for _ in range(2))
        slice_text = f"{start}:{stop}:{rng.choice([1, 1, 2, -1, -3])}"
        return rng.choice([slice_text, slice_text, ":", "i", "j", "None", str(rng.randint(-3, 2))])

    entries = [sample_index_entry() for _ in range(rng.randint(1, 4))]
    if rng.random() < 0.4:
        entries.insert(rng.randint(0, len(entries)), "...")
    index = ", ".join(entries)
    arrays = dict(i=np.int32([2, -1, 0]), j=np.int32([[1], [-3]]))
    expression = f"x[{index}], assign_at(x, at[{index}], y[{index}] * 2)"
    check_gradients(
        expression, 36, x=sample_normal(3, 4, 5, 6), y=sample_normal(3, 4, 5, 6, seed=1), **arrays
    )
