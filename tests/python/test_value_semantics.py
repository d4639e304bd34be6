"""Writes that could have no effect, and inputs that could lose information, raise or are exact."""

import math
import operator

import numpy as np
import pytest

import treadle as tr
from treadle import nn
from treadle.nn import functional as F


@pytest.mark.parametrize(
    "statement",
    [
        "x[0][1] = 5",
        "x[0][1] += 5",
        "x[:, :1][...] = 5",
        "x[[0, 1]][0] = 5",
        "x.T[0] = 1",
        "tr.reshape(x, (-1,))[0] = 1",
        "x[0].__iadd__(1)",
        "x[0].__setitem__(0, 1)",
        "model.state_dict()['weight'][0] = 1",
        "tr.compile(lambda y: y[0].__imul__(2))(x)",
    ],
)
def test_write_to_a_temporary_raises(statement):
    x = tr.zeros((2, 2))
    with pytest.raises(TypeError, match=r"no effect.*x\[0, 1\] = value"):
        exec(statement, {"tr": tr, "x": x, "model": nn.Linear(2, 2)})
    assert x.tolist() == [[0, 0], [0, 0]]


def test_write_to_a_referenced_array_takes_effect():
    x = tr.zeros((2, 2))
    x[0] += 1
    x[1, 1] = 5
    x.__imul__(2)
    operator.setitem(x, (1, 0), 3)
    row = x[0]
    row[0] = 7
    assert (x.tolist(), row.tolist()) == ([[2, 2], [3, 10]], [7, 2])

    arrays, model = {"x": [tr.zeros(1)]}, nn.BatchNorm1d(1)
    arrays["x"][0][0] = 4
    model.weight[0] = 5
    model.buffers()[0][0] = 6
    assert [a.item() for a in (arrays["x"][0], model.weight, model.running_mean)] == [4, 5, 6]


@pytest.mark.parametrize(
    "convert",
    [
        tr.asarray,
        tr.from_dlpack,
        tr.mean,
        lambda masked: tr.ones(3) + masked,
        lambda masked: tr.asarray([masked, masked]),
        lambda masked: tr.asarray(list(masked)),
        lambda masked: tr.compile(tr.sum)(masked),
    ],
)
def test_masked_elements_raise(convert):
    values = np.float32([2, -9999, 4])
    with pytest.raises(TypeError, match=r"mask.*filled"):
        convert(np.ma.array(values, mask=[0, 1, 0]))
    actual = convert(np.ma.array(values, mask=[0, 0, 0]))
    assert actual.tolist() == convert(values).tolist()


@pytest.mark.parametrize("length", [1, 2, 5_000])
@pytest.mark.parametrize("special", [math.nan, math.inf, -math.inf])
def test_statistics_of_a_non_finite_element_are_nan(special, length):
    x = tr.asarray(np.float32([1] * (length - 1) + [special]))
    for result in (tr.var(x), tr.std(x), F.layer_norm(x, (length,))[0]):
        assert math.isnan(result.item())


@pytest.mark.parametrize(
    "reduce",
    [
        *(tr.sum, tr.prod, tr.mean, tr.max, tr.min, tr.logsumexp, tr.cumulative_sum),
        lambda x: F.softmax(x, 0),
        lambda x: F.log_softmax(x, 0),
        lambda x: F.rms_norm(x, (1,)),
        lambda x: F.max_pool2d(x[None, None], 1),
        lambda x: F.scaled_dot_product_attention(tr.ones((8, 1)), x[None], tr.ones((1, 1)))[0],
    ],
)
def test_reduction_of_one_nan_is_nan(reduce):
    assert math.isnan(reduce(tr.asarray([math.nan])).item())


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32", "uint32"])
def test_clip_accepts_bounds_outside_the_dtype(dtype):
    values = [np.iinfo(dtype).min, 7, np.iinfo(dtype).max]
    x = tr.asarray(np.array(values, dtype))
    for low, high in [(-(2**40), 2**40), (-(2**40), 5), (9, 2**40), (-500, 500)]:
        clipped = tr.clip(x, low, high)
        assert clipped.dtype == x.dtype
        assert clipped.tolist() == [min(max(value, low), high) for value in values]
    with pytest.raises(ValueError, match="does not fit"):
        tr.clip(x, 2**40, 2**41)


def test_negative_power_of_integers_raises():
    with pytest.raises(ValueError, match="requires x2 >= 0, got -1"):
        tr.asarray([2]) ** -1
    assert (tr.asarray([2]) ** -1.0).tolist() == [0.5]
