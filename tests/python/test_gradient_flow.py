"""A gradient is never dropped without an error: by a host conversion, or by an earlier result."""

import copy
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import treadle as tr
from treadle import nn
from treadle.nn import functional as F

IMPLICIT_CONVERSIONS = {
    "float": float,
    "complex": complex,
    "math": math.exp,
    "ufunc": np.exp,
    "asarray": np.asarray,
    "numpy_list": lambda x: np.array([x, x]),
    "numpy_scalar": np.float32,
    "dlpack": lambda x: x.__dlpack__(),
    "pickle": pickle.dumps,
    "fill_value": lambda x: tr.full((2,), x),
    "pad_value": lambda x: tr.pad(tr.ones(1), 1, constant_values=x),
    "arange_step": lambda x: tr.arange(0.0, 3.0, x),
}


@pytest.mark.parametrize("name", IMPLICIT_CONVERSIONS)
def test_implicit_conversion_raises(name):
    convert = IMPLICIT_CONVERSIONS[name]
    convert(tr.asarray(1.0))
    with pytest.raises(TypeError, match=r"drop its gradient.*stop_gradient\(x\), x\.item\(\)"):
        tr.grad(lambda x: (convert(x * 2), x)[1])(1.0)


@pytest.mark.parametrize("suffix", ["npy", "safetensors"])
def test_saving_a_differentiated_array_raises(suffix, tmp_path):
    def save(x):
        tr.save(tmp_path / f"x.{suffix}", x if suffix == "npy" else {"x": x})
        return x

    with pytest.raises(TypeError, match="drop its gradient"):
        tr.grad(save)(1.0)


def test_differentiated_array_is_not_a_float_option():
    with pytest.raises(TypeError):
        tr.grad(lambda slope: F.leaky_relu(tr.asarray(-1.0), slope))(0.5)


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x.item(),
        lambda x: x.tolist(),
        lambda x: float(tr.stop_gradient(x)),
        lambda x: np.asarray(tr.stop_gradient(x)),
        lambda x: float(f"{x:.1f}"),
        lambda x: float(str(x)),
        lambda x: 3 if x > 0 and x and "3." in repr(x) else 0,
        lambda x: np.asarray(tr.astype(x, tr.int32)),
        int,
    ],
)
def test_explicit_or_discrete_read_is_a_constant(read):
    assert tr.grad(lambda x: x * read(x))(3.0).item() == 3


@pytest.fixture
def weight():
    return nn.Parameter([[1.0, 2.0], [3.0, 4.0]])


def differentiate_product(weight, other):
    return tr.grad(lambda: tr.sum(weight * other), [weight])()[0].tolist()


@pytest.mark.parametrize(
    "derive",
    [
        lambda w: w.T,
        lambda w: w[0],
        lambda w: tr.reshape(w, (2, 2)),
        lambda w: tr.astype(w, tr.float16),
        lambda w: tr.exp(w @ tr.ones((2, 2))) + 1,
        lambda w: tr.stack([tr.ones(2), F.softmax(w, 0)[1]]),
        lambda w: tr.asarray([w[0], w[1]]),
        lambda w: tr.compile(lambda: w * 2)(),
        lambda w: tr.compile(lambda x: x * 2)(w),
        lambda w: tr.compile(lambda x: x * 2)(w.T),
    ],
)
def test_earlier_result_of_a_parameter_raises(derive, weight):
    earlier = derive(weight)
    tr.eval(earlier)
    with pytest.raises(ValueError, match=r"before this call.*stop_gradient"):
        differentiate_product(weight, earlier)
    expected = np.broadcast_to(np.asarray(earlier), (2, 2)).tolist()
    assert differentiate_product(weight, tr.stop_gradient(earlier)) == expected


def test_earlier_view_raises_after_the_parameter_changes(weight):
    transposed = weight.T
    weight += 1
    with pytest.raises(ValueError, match="before this call"):
        differentiate_product(weight, transposed)
    with pytest.raises(ValueError, match="before this call"):
        tr.compile(lambda: tr.grad(lambda: tr.sum(weight * transposed), [weight])())()


def test_compiled_step_checks_its_arguments_on_each_call(weight):
    step = tr.compile(lambda x: tr.grad(lambda: tr.sum(weight * (x + 0)), [weight])()[0])
    assert step(tr.ones((2, 2))).tolist() == [[1, 1], [1, 1]]
    with pytest.raises(ValueError, match="before this call"):
        step(weight.T)
    assert step(tr.stop_gradient(weight.T)).tolist() == [[1, 3], [2, 4]]


def test_earlier_view_raises_through_an_in_place_update(weight):
    transposed = weight.T

    def compute_loss():
        total = tr.zeros((2, 2))
        total += transposed
        return tr.sum(total * weight)

    with pytest.raises(ValueError, match="before this call"):
        tr.grad(compute_loss, [weight])()


def test_view_cached_by_an_earlier_gradient_raises(weight):
    cache = {}
    gradient = tr.grad(lambda: tr.sum(weight * cache.setdefault("T", weight.T)), [weight])
    assert gradient()[0].tolist() == [[2, 6], [4, 8]]
    with pytest.raises(ValueError, match="before this call"):
        gradient()


def test_result_from_another_thread_raises(weight):
    with ThreadPoolExecutor(1) as pool, pytest.raises(ValueError, match="another thread"):
        tr.grad(lambda: tr.sum(weight * pool.submit(tr.exp, weight).result()), [weight])()


def test_earlier_attention_mask_raises():
    bias, query = nn.Parameter(tr.ones((8, 8))), tr.ones((8, 4))
    mask = bias * 2

    def compute_loss():
        return tr.sum(F.scaled_dot_product_attention(query * bias[0, 0], query, query, mask))

    with pytest.raises(ValueError, match="before this call"):
        tr.grad(compute_loss, [bias])()


def test_inner_gradient_rejects_a_result_of_the_outer(weight):
    def compute_outer():
        transposed = weight.T
        return tr.sum(tr.grad(lambda: tr.sum(weight * transposed), [weight])()[0])

    with pytest.raises(ValueError, match="before this call"):
        tr.grad(compute_outer, [weight])()


def make_moving_average(weight):
    average = tr.zeros((2, 2))
    average += 0.5 * (2 * weight - average)
    return average


def get_state_dict_value(weight):
    model = nn.Module()
    model.weight = weight
    return model.state_dict()["weight"]


@pytest.mark.parametrize(
    "make_constant",
    [
        tr.asarray,
        tr.stop_gradient,
        copy.deepcopy,
        make_moving_average,
        get_state_dict_value,
        lambda w: tr.round(w),
        lambda w: tr.grad(lambda x: tr.sum(x * w))(tr.ones((2, 2))),
        lambda w: tr.grad(lambda: (tr.sum(w), w + 0), [w], has_aux=True)()[1],
        lambda w: tr.compile(lambda x: tr.stop_gradient(x) + 0)(w + 0),
        lambda w: nn.Parameter(w) + 0,
    ],
)
def test_copies_and_state_are_constants(make_constant, weight):
    assert differentiate_product(weight, make_constant(weight)) == [[1, 2], [3, 4]]


def test_only_the_source_parameters_are_rejected():
    parameters = [nn.Parameter(float(i)) for i in range(7)]
    sources = [5, 0, 3, 1]
    earlier = sum(parameters[i] for i in sources)
    for i, parameter in enumerate(parameters):
        if i in sources:
            with pytest.raises(ValueError, match="before this call"):
                differentiate_product(parameter, earlier)
        else:
            assert differentiate_product(parameter, earlier) == 9


def test_earlier_result_is_an_independent_argument(weight):
    gradients = tr.grad(lambda x, w: tr.sum(x * w), (0, 1))(weight.T, weight)
    assert [g.tolist() for g in gradients] == [[[1, 2], [3, 4]], [[1, 3], [2, 4]]]
