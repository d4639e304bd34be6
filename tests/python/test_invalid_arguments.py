"""Invalid arguments raise the right exception: at the call, or for an index array at the read."""

import numpy as np
import pytest
from cases.invalid_arguments import INVALID_CALLS
from namespaces import evaluate_on_device
from support import assert_index_error_names, assert_matches, upload

import treadle as tr


@pytest.fixture(scope="module")
def arrays():
    x = upload([[1, 2, 3], [4, 5, 6]])
    return dict(x=x, v=x[0], image=upload(np.ones((1, 2, 4, 4))), i=upload([0, 1, 0], "int32"))


@pytest.mark.parametrize(("expression", "error"), INVALID_CALLS)
def test_invalid_call_raises(expression, error, arrays):
    with pytest.raises(error) as raised:
        evaluate_on_device(expression, **arrays)
    assert "incompatible function arguments" not in str(raised.value)


@pytest.mark.parametrize(
    ("expression", "suffix"),
    [
        ("x.sum()", "'Array' object has no attribute 'sum': use the function tr.sum"),
        ("x.relu()", "use the function tr.nn.functional.relu"),
        ("x.numpy()", "use np.asarray(x)"),
        ("tr.nn.Parameter(x).detach()", "use tr.stop_gradient"),
        ("x.pi", "has no attribute 'pi'"),
        ("tr.cat", "use tr.concat"),
        ("tr.softmax", "use the function tr.nn.functional.softmax"),
        ("tr.nothing", "module 'treadle' has no attribute 'nothing'"),
    ],
)
def test_attribute_error_suggests_treadle_equivalent(expression, suffix, arrays):
    with pytest.raises(AttributeError) as raised:
        evaluate_on_device(expression, tr=tr, **arrays)
    assert str(raised.value).endswith(suffix)


INDEXING_EXPRESSIONS = [
    "take(v, i)",
    "take(astype(x, uint8), i, axis=1)",
    "take_along_axis(x, i[None], axis=1)",
    "x[i * 0, i]",
    "assign_at(v, i, 0)",
    "sum(F.embedding(i, x.T))",
    "F.cross_entropy(x, i)",
    "F.one_hot(i, 3)",
    "index_add(v, 0, i, 1)",
    "grad(lambda w, i: sum(w[i]))(v, i)",
]


@pytest.mark.parametrize("invalid_index", [3, -4, 2**31 - 1, -(2**31)])
@pytest.mark.parametrize("expression", INDEXING_EXPRESSIONS)
def test_an_index_out_of_range_raises_once(expression, invalid_index, arrays):
    with pytest.raises(IndexError, match="out of range"):
        np.asarray(
            evaluate_on_device(expression, **arrays | dict(i=upload([0, invalid_index], "int32")))
        )
    assert_matches(tr.take(arrays["v"], arrays["i"]), [1, 2, 1])


@pytest.mark.parametrize(
    ("expression", "operation"),
    [
        ("take(v, i)", "take"),
        ("index_add(v, 0, i, 1)", "index_add"),
        ("F.one_hot(i, 3)", "one_hot"),
        ("F.embedding(i, x)", "embedding"),
        ("F.cross_entropy(x, i)", "cross_entropy"),
    ],
)
def test_an_index_error_names_the_operation(expression, operation, arrays):
    with pytest.raises(IndexError) as raised:
        np.asarray(evaluate_on_device(expression, **arrays | dict(i=upload([0, 3], "int32"))))
    assert_index_error_names(str(raised.value), operation)


@pytest.mark.parametrize(
    ("expression", "invalid_index", "dtype"),
    [
        ("take(v, i)", 2**32 - 1, "uint32"),
        ("take(v, i)", 255, "uint8"),
        ("x[i, i * 0]", 2, "int32"),
        ("F.embedding(i, x)", -1, "int32"),
        ("F.one_hot(i, 3)", -1, "int32"),
        ("F.cross_entropy(x, i)", -1, "int32"),
    ],
)
def test_an_index_does_not_wrap_into_range(expression, invalid_index, dtype, arrays):
    with pytest.raises(IndexError, match="out of range"):
        np.asarray(
            evaluate_on_device(expression, **arrays | dict(i=upload([0, invalid_index], dtype)))
        )
