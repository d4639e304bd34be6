"""Python's conventions: conversions, operators, protocols and errors."""

import array
import copy
import inspect
import json
import operator
import pickle
import subprocess
import sys

import numpy as np
import pytest

import treadle as tr
from treadle.nn import functional as F

DTYPES = list(tr.__array_namespace_info__().dtypes().values())


@pytest.mark.parametrize(
    ("codes", "dtype"),
    [
        ("?", tr.bool),
        ("u1", tr.uint8),
        ("i1", tr.int8),
        ("i2 >i2", tr.int16),
        ("i4 >i4", tr.int32),
        ("i8 >i8", tr.int64),
        ("u2", tr.uint16),
        ("u4", tr.uint32),
        ("u8", tr.uint64),
        ("f2 >f2", tr.float16),
        ("f4", tr.float32),
        *([("f8 >f8 g", tr.float64)] if tr.float64 in DTYPES else []),
    ],
)
def test_every_real_numpy_array_converts(codes, dtype):
    for code in codes.split():
        base = np.arange(24).reshape(2, 3, 4).astype(code)
        packed = np.zeros(4, [("pad", "u1"), ("value", code)])
        packed["value"] = base[1, 1]
        views = [base, base.T, base[::-1, 1:, ::2], base[:0], base[1, 1, 1, ...]]
        for host in (*views, np.broadcast_to(base[0, 0], (2, 4)), packed["value"]):
            x = tr.asarray(host)
            assert (x.dtype, x.shape, x.tolist()) == (dtype, host.shape, host.tolist())


@pytest.mark.parametrize(
    ("source", "dtype", "values"),
    [
        (True, tr.bool, True),
        (np.float16(1.5), tr.float16, 1.5),
        ([], tr.float32, []),
        ([(1, 2.5)], tr.float32, [[1, 2.5]]),
        (range(2), tr.int64, [0, 1]),
        (b"ab", tr.uint8, [97, 98]),
        (array.array("f", [0.5]), tr.float32, [0.5]),
        (np.array([1, 2], object), tr.int64, [1, 2]),
    ],
)
def test_other_objects_convert(source, dtype, values):
    x = tr.asarray(source)
    assert (x.dtype, x.tolist()) == (dtype, values)


def test_a_list_of_arrays_keeps_its_gradient():
    assert float(tr.grad(lambda x: tr.sum(tr.asarray([[x, 1], [x, x]])))(2.0)) == 3


def test_arrays_do_not_alias():
    host = np.array([1.0, 2.0], "f4")
    x = tr.asarray(host)
    copies = [x[:], tr.asarray(x), tr.asarray(x, copy=True), copy.copy(x), +x, np.asarray(x)]
    host[0] = 7
    x[1] = 9
    assert x.tolist() == [1, 9]
    assert [copied.tolist() for copied in copies] == [[1, 2]] * len(copies)


@pytest.mark.parametrize("dtype", DTYPES, ids=repr)
def test_pickle_and_dlpack_keep_the_dtype(dtype):
    class Foreign:
        def __init__(self, x):
            self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__

    x = tr.asarray([[1, 0, 1]], dtype=dtype)
    for clone in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x), tr.from_dlpack(Foreign(x))):
        assert clone.dtype is dtype
        assert clone.tolist() == [[1, 0, 1]]
    assert np.asarray(x).dtype == ("float32" if dtype is tr.bfloat16 else dtype.name)


def test_dlpack_with_numpy():
    host = np.arange(6).reshape(2, 3)[::-1, ::2]
    assert np.from_dlpack(tr.from_dlpack(host), device="cpu").tolist() == host.tolist()


def test_dlpack_propagates_producer_error():
    class Producer:
        __dlpack__ = np.ones(2, ">f4").__dlpack__
        __dlpack_device__ = np.ones(2).__dlpack_device__

    with pytest.raises(BufferError, match="byte order"):
        tr.from_dlpack(Producer())


@pytest.mark.parametrize("name", ["sub", "floordiv", "pow", "lshift", "xor", "lt", "matmul"])
def test_operators_take_host_operands_on_either_side(name):
    f, a, b = getattr(operator, name), np.array([7, 2]), np.array([2, 3])
    for actual in (f(a, tr.asarray(b)), f(tr.asarray(a), b), f(a.tolist(), tr.asarray(b))):
        assert isinstance(actual, tr.Array)
        assert actual.tolist() == f(a, b).tolist()


@pytest.mark.parametrize("number", [2, 2.0, True, np.float64(2), np.float32(2), np.int64(2)])
def test_numbers_take_the_arrays_dtype(number):
    x = tr.ones(2, dtype=tr.float16)
    assert (x * number).dtype is (number * x).dtype is tr.result_type(x, number) is tr.float16


def test_unsupported_operand_falls_back_to_reflected_operator():
    class Other:
        def __radd__(self, x):
            return "reflected"

    assert tr.ones(2) + Other() == "reflected"
    assert operator.eq(tr.ones(2), None) is False


def test_in_place_operators_keep_the_object_and_its_dtype():
    x = original = tr.asarray([1, 2], dtype=tr.float16)
    x += tr.asarray([0.5, 0.5])
    x *= 2
    assert x is original
    assert (x.dtype, x.tolist()) == (tr.float16, [3, 5])


@pytest.mark.parametrize(
    "key",
    [
        np.int64(1),
        (None, ..., -1),
        [1, 0],
        [],
        np.s_[np.array([1]), ::-1],
        np.s_[-(10**30) : 10**30],
    ],
    ids=repr,
)
def test_indices(key):
    host = np.arange(6).reshape(2, 3)
    x = tr.asarray(host)
    assert x[key].tolist() == host[key].tolist()
    x[key] = host[key] = 9
    assert x.tolist() == host.tolist()


def test_python_protocols():
    x = tr.asarray([[1.5, -2.5], [0, 4]])
    assert len(x) == 2
    assert [row.tolist() for row in x] == x.tolist()
    assert (float(x[0, 0]), int(x[0, 1]), bool(x[1, 0]), x[1, 1].item()) == (1.5, -2, False, 4)
    assert "abc"[tr.asarray(1)] == "b"
    assert f"{x[0, 0]:.2f} {x[0]}" == "1.50 [ 1.5, -2.5]"
    assert repr(x) == "Array([[ 1.5, -2.5],\n       [  0.,   4.]], dtype=float32)"
    assert repr(tr.nn.Parameter(tr.ones((0, 2)))) == "Parameter([], shape=(0, 2), dtype=float32)"


def test_introspection():
    x, info = tr.ones(1), tr.__array_namespace_info__()
    assert x.__array_namespace__(api_version="2024.12") is tr
    assert x.device == info.default_device() and x.device in set(info.devices())
    assert list(info.dtypes(kind=("bool", "signed integer"))) == [
        "bool",
        "int8",
        "int16",
        "int32",
        "int64",
    ]
    assert (tr.finfo(x).eps, tr.iinfo(np.uint8).max) == (2**-23, 255)
    assert tr.result_type(tr.uint8, 1.5) is tr.float32
    assert tr.can_cast(tr.uint8, tr.int32) and not tr.can_cast(x, tr.float16)


def test_same_padding_puts_extra_element_at_end():
    x, weight = tr.asarray([[1.0, 2, 3]]), tr.asarray([[[1.0, 10]]])
    assert F.conv1d(x, weight, padding="same").tolist() == [[21, 32, 3]]
    assert F.conv2d(x[None], weight[None], padding="same", dilation=2).tolist() == [[[20, 31, 2]]]
    assert F.conv2d(x[None], weight[None], padding="valid").shape == (1, 1, 2)


@pytest.mark.parametrize("widths", [1, (1, 2), ((0, 1), (2, 0)), [[1], [2]]])
def test_pad_widths_match_numpy(widths):
    assert tr.pad(tr.ones((2, 3)), widths).shape == np.pad(np.ones((2, 3)), widths).shape


def test_eval_traverses_containers_and_is_profiled(tmp_path):
    y = tr.asarray([1.0, 2.0]) * 2
    launches = tr.stats()["launches"]
    with tr.profile() as profile:
        tr.eval({"y": [y], "note": "skipped"})
    assert tr.stats()["launches"] == launches + 1
    (kernel,) = profile.kernels()
    assert kernel["launches"] == 1 and kernel["name"] in str(profile)
    profile.save_trace(tmp_path / "trace.json")
    assert json.loads((tmp_path / "trace.json").read_text())


@pytest.mark.parametrize("nested", [False, True])
def test_overlapping_profiles_record_their_own_intervals(nested):
    x = tr.asarray([1.0, 2.0])
    first = tr.profile()
    tr.eval(tr.sin(x))
    second = tr.profile()
    tr.eval(tr.cos(x))
    (second if nested else first).stop()
    tr.eval(tr.exp(x))
    (first if nested else second).stop()
    expected = ("sin cos exp", "cos") if nested else ("sin cos", "cos exp")
    for profile, names in zip((first, second), expected, strict=True):
        launches = {kernel["name"]: kernel["launches"] for kernel in profile.kernels()}
        assert launches == {f"map_{name}": 1 for name in names.split()}
        assert all(kernel["seconds"] > 0 for kernel in profile.kernels())


@pytest.mark.parametrize(
    ("statement", "error", "message"),
    [
        ("tr.asarray([1, 2**31], dtype=tr.int32)", ValueError, "does not fit"),
        ("tr.asarray([10**30])", OverflowError, "int"),
        ("tr.astype(x, tr.int32) + 2**40", ValueError, "does not fit"),
        ("x + 10**30", OverflowError, "int"),
        ("tr.asarray([[1], [1, 2]])", ValueError, "inhomogeneous"),
        ("tr.asarray([1j])", TypeError, "complex128"),
        ("tr.asarray([None])", TypeError, "NoneType"),
        ("tr.asarray('text')", TypeError, "real numbers"),
        ("tr.asarray([1], copy=False)", ValueError, "needs a copy"),
        ("np.asarray(x, copy=False)", ValueError, "needs a copy"),
        ("tr.zeros(2, dtype=np.complex64)", TypeError, "unsupported dtype complex64"),
        ("tr.complex64", AttributeError, "dtypes are bool, int8, int16"),
        ("tr.zeros(2.5)", TypeError, "integer"),
        ("tr.zeros((1,) * 9)", ValueError, "8"),
        ("tr.eval(tr.asarray(tr.ones(2**40), copy=True))", MemoryError, "bytes"),
        ("x += 0.5", TypeError, "cannot cast result dtype float32"),
        ("x += x[:, None]", ValueError, r"shape \(2, 2\)"),
        ("x[2]", IndexError, "out of range"),
        ("x[0.5]", IndexError, "float"),
        ("x[x > 0]", TypeError, "mask"),
        ("bool(x)", ValueError, "ambiguous"),
        ("iter(x[0])", TypeError, "rank 0"),
        ("range(tr.ones(()))", TypeError, "integer array"),
        ("hash(x)", TypeError, "unhashable"),
        ("x.__array_namespace__(api_version='2099.12')", ValueError, "2024.12"),
        ("tr.pad(x, 1, 'edge')", ValueError, "constant"),
        ("F.conv1d([[1.0]], [[[1.0]]], stride=2, padding='same')", ValueError, "stride"),
    ],
)
def test_invalid_arguments(statement, error, message):
    with pytest.raises(error, match=message):
        exec(statement, {"tr": tr, "np": np, "F": F, "x": tr.asarray([1, 2])})


@pytest.mark.parametrize("module", [tr, tr.random, tr.nn, F, tr.nn.fann, tr.optim])
def test_public_api_has_docstrings(module):
    for name in getattr(module, "__all__", vars(module)):
        value = getattr(module, name)
        if callable(value) and not name.startswith("_"):
            lines = inspect.getdoc(value).splitlines()
            assert any(not line.startswith(f"{name}(") for line in lines), name


def test_interpreter_exits_without_leak_warnings():
    script = """
import treadle as tr
class Model(tr.nn.Linear):
    forward = tr.compile(tr.nn.Linear.forward)
model = Model(2, 2)
optimizer = tr.optim.SGD(model.parameters())
step = tr.compile(lambda x, dtype: (model(x), dtype, model))
kept = step(tr.ones(2), tr.float32), tr.vjp(tr.sum, tr.ones(2)), tr.finfo(tr.float32)
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0
    assert "nanobind" not in process.stderr
