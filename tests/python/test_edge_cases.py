"""Edge cases that GPU libraries often get wrong, with expected values from PyTorch and NumPy."""

from math import inf, nan

import numpy as np
import pytest
from namespaces import evaluate_on_device

import treadle as tr

ATTENTION = "F.scaled_dot_product_attention"

EXPECTED_VALUES = {
    "tanh(a([1000., -1000, 1e-6]))": [1, -1, 1e-6],
    "F.gelu(a([20.625, -13.24, 1]), approximate='tanh')": [20.625, 0, 0.841192],
    "F.gelu(a([1.]))": [0.8413447],
    "F.sigmoid(a([-20., 200, -200]))": [2.0611537e-9, 1, 0],
    "F.softplus(a([100., -20]))": [100, 2.0611537e-9],
    "pow(a([-2., -2, -4, 0]), a([3., 2, 1.5, 0]))": [-8, 4, nan, 1],
    "a([1., 1, 0, 1e38]) / a([1e-10, -0., 0, 2e38])": [1e10, -inf, nan, 0.5],
    "sin(a([1e-6, 1e4]))": [1e-6, -0.30561439],
    "log(a([1.0001, 0, -1]))": [1.0001159e-4, -inf, nan],
    "F.relu(a([nan, -1, inf]))": [nan, 0, inf],
    "clip(a([nan, 1, 200]), -100, 100)": [nan, 1, 100],
    "full((2,), -inf) + 1": [-inf, -inf],
    "a([-7, 7]) // a([2, -3])": [-4, -3],
    "a([-7, 7]) % a([2, -3])": [1, -2],
    "fann.sigmoid_symmetric(a([0., -1]), steepness=1.0)": [0, -0.7615942],
    # Reductions
    "sum(ones(2**25))": 2**25,
    "mean(a(np.full(3_000_001, 0.1, 'f4')))": 0.1,
    "max(a([3., nan, 1, 5]))": nan,
    "max(a([-inf]))": -inf,
    "argmax(a([3., nan, 1, 5]))": 1,
    "argmax(a([0., 5, 5]))": 1,
    "argmax(ones(100_000))": 0,
    "any(a([0, 1]))": True,
    "prod(a([[2, 3], [4, -5]]), axis=0)": [8, -15],
    "logsumexp(a([inf, 2, 3]))": inf,
    "var(a([40000., 40001, 40002, 40003]))": 1.25,
    "sum(ones((65536, 2)), axis=1)": np.full(65536, 2),
    # Normalization
    "F.softmax(zeros(128), dim=0)": np.full(128, 1 / 128),
    "F.softmax(a([[100., 100], [-200, -200]]), dim=1)": np.full((2, 2), 0.5),
    "F.softmax(a([-inf] * 4096 + [0.]), dim=0)": [0] * 4096 + [1],
    "F.layer_norm(a([0., 1, 2, 3]) + 40000, (4,))": [-1.341635, -0.447212, 0.447212, 1.341635],
    "F.layer_norm(a(np.float16([-800, 800])), (2,))": [-1, 1],
    "F.batch_norm(a([[1., 10]]), a([1., 10]), a([1., 1]))": [[0, 0]],
    f"{ATTENTION}(a([[[[10.]]]]), a([[[[10.]]]]), a([[[[7.]]]]))": [[[[7]]]],
    f"{ATTENTION}(*[ones((1, 1, 2, 1))] * 3, attn_mask=a([[0, 0], [1, 1]]) > 0)": [[[[0], [1]]]],
    # Matmul, convolution and pooling
    "a([[1., 2]]) @ a([[3.], [4]])": [[11]],
    "ones((2, 0)) @ ones((0, 2))": np.zeros((2, 2)),
    "ones((70000, 1, 3)) @ ones((70000, 3, 1))": np.full((70000, 1, 1), 3),
    "vecdot(a(np.float16([300, 300])), a(np.float16([300, -300])))": 0,
    "F.conv2d(*[ones((1, 1, 1, 1))] * 2, a([2.]), padding=1)": [[[[2] * 3, [2, 3, 2], [2] * 3]]],
    "F.conv1d(ones((1, 1, 3)), ones((65537, 1, 3)), padding=1)": np.tile([2, 3, 2], (1, 65537, 1)),
    "F.avg_pool2d(a([[[[4.]]]]), 3, 1, 1, count_include_pad=False)": [[[[4]]]],
    "F.avg_pool2d(a([[[[1., 2, 3, 4, 5]]]]), (1, 2), ceil_mode=True)": [[[[1.5, 3.5, 5]]]],
    # Layouts
    "a([1., 2, 3, 4, 5]) + a([1., 2, 3, 4, 5])": [2, 4, 6, 8, 10],
    "reshape(a([[1., 2, 3], [4, 5, 6]]).T, (6,))": [1, 4, 2, 5, 3, 6],
    "(ones(2**24 + 1) + 1)[-2:]": [2, 2],
    "concat([a([1., 2])] * 2)": [1, 2, 1, 2],
    "total([a([float(i)]) for i in range(40)])": [780],
    "sum(ones((3, 0)), axis=1)": [0, 0, 0],
    "a(np.float16([1, 2, 3]))[1:]": [2, 3],
    "a(np.arange(6, dtype='f4').reshape(2, 3)[:, ::-1])": [[2, 1, 0], [5, 4, 3]],
    "concat([minimum(a([2e6]), a(v)) - 1e6 for v in (1000015., 1000025.)])": [15, 25],
    # Gradients
    "grad(lambda x: sum(F.softplus(x)))(a([100.]))": [1],
    "grad(lambda x: sum(x * x + x))(a([3.]))": [7],
    "grad(lambda b: sum(ones((4, 2)) + b))(zeros(2))": [4, 4],
    "grad(lambda w: sum(F.embedding(a([1, 1, 0]), w)))(zeros((3, 1)))": [[1], [2], [0]],
    "grad(lambda x: F.batch_norm(x, None, None, training=True)[0, 0])(a([[1.], [2], [4]]))": [
        [0.229082],
        [-0.343620],
        [0.114538],
    ],
    # Gradients with infinite intermediates, ties or non-differentiable points
    "grad(max)(a([1., 3, 3]))": [0, 0.5, 0.5],
    "grad(prod)(a([2., 0, 3]))": [0, 6, 0],
    "grad(prod)(a([2., 0, 0]))": [0, 0, 0],
    "grad(std)(a([2., 2]))": [0, 0],
    "grad(logsumexp)(a([-inf, 0, 0]))": [0, 0.5, 0.5],
    "grad(lambda x: sum(F.relu(x) + abs(x)))(a([0.]))": [0],
    "grad(lambda x: sum(clip(x, 0, 1)))(a([0., 1, 2]))": [1, 1, 0],
    "grad(lambda x: sum(x ** a([0., 1, 2])))(zeros(3))": [0, 1, 0],
    "grad(lambda y: sum(zeros(1) ** y))(a([2.]))": [0],
    "grad(lambda x: sum(F.gelu(x, approximate='tanh')))(a([-1e20, 1e20]))": [0, 1],
    "grad(lambda x: sum(F.gelu(x) + F.silu(x)))(a([-1e20, 1e20]))": [0, 2],
    "grad(lambda x: sum(astype(x, float16) * 3))(a([1.]))": [3],
    "grad(lambda x: sum(nextafter(x, 5.)))(a([1.]))": [1],
    "grad(lambda x: sum(stop_gradient(x) * x))(a([3.]))": [3],
    "grad(lambda x: sum(F.max_pool2d(x, 2)))(ones((1, 2, 2)))": [[[1, 0], [0, 0]]],
    "grad(lambda x: F.cross_entropy(x, a([1])))(a([[-inf, 0, 0]]))": [[0, -0.5, 0.5]],
}


@pytest.mark.parametrize("expression", EXPECTED_VALUES)
def test_value(expression):
    actual = np.asarray(evaluate_on_device(expression, a=tr.asarray, np=np, total=sum))
    assert actual.shape == np.shape(EXPECTED_VALUES[expression])
    # EXPECTED_VALUES has six or seven significant digits.
    np.testing.assert_allclose(
        actual.astype("f8"), EXPECTED_VALUES[expression], rtol=1e-5, atol=2.0**-126
    )


def test_out_of_range_integer_raises():
    with pytest.raises(ValueError, match="fit"):
        tr.asarray(np.int64([2**40]), dtype=tr.int32)
