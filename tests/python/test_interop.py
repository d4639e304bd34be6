"""Interoperability with buffers, NumPy and PyTorch. PyTorch tests are skipped if it is missing."""

import array
import ctypes

import numpy as np
import pytest
from support import DTYPES

import treadle as tr


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_any_buffer_converts():
    grid = memoryview(array.array("i", range(6))).cast("B").cast("i", (2, 3))
    assert tr.asarray(grid).tolist() == [[0, 1, 2], [3, 4, 5]]
    assert tr.asarray(memoryview(bytearray([1, 2, 3]))[::-2]).tolist() == [3, 1]
    assert tr.asarray((ctypes.c_float * 2)(0.5, 2)).tolist() == [0.5, 2]


@pytest.mark.parametrize("dtype", [name for name in DTYPES if name != "bfloat16"])
def test_numpy_through_dlpack(dtype):
    host = np.arange(6).reshape(2, 3).astype(dtype).T
    host.flags.writeable = False
    round_tripped = np.from_dlpack(tr.from_dlpack(host), device="cpu")
    np.testing.assert_array_equal(round_tripped, host, strict=True)


@pytest.mark.parametrize("device_type", [1, 3, 13], ids=["cpu", "cuda_host", "cuda_managed"])
def test_producer_older_than_dlpack_1(device_type):
    class LegacyProducer:
        def __dlpack_device__(self):
            return device_type, 0

        def __dlpack__(self, stream=None):
            return np.float32([1, 2]).__dlpack__()

    assert tr.from_dlpack(LegacyProducer()).tolist() == [1, 2]


@pytest.mark.parametrize("dtype", DTYPES)
def test_pytorch_round_trip(torch, dtype):
    base = (torch.arange(24).reshape(2, 3, 4) * 1.37).to(getattr(torch, dtype))
    views = base, base.mT, base[1:, ::2], base[:0], base[1, 1, 1], base[0, 0].expand(2, 4)
    for tensor in views:
        x = tr.asarray(tensor)
        assert (x.dtype, x.shape, x.tolist()) == (getattr(tr, dtype), tensor.shape, tensor.tolist())
        round_tripped = torch.from_dlpack(x)
        assert (round_tripped.dtype, round_tripped.shape) == (tensor.dtype, tensor.shape)
        assert round_tripped.tolist() == tensor.tolist()


def test_pytorch_64_bit_dtypes_are_kept(torch):
    if tr.default_device().has_float64:
        assert tr.asarray(torch.tensor([0.1], dtype=torch.float64)).tolist() == [0.1]
    assert tr.asarray(torch.tensor([-(2**60) - 1])).tolist() == [-(2**60) - 1]
    with pytest.raises(ValueError, match="int32"):
        tr.asarray(torch.tensor([2**40]), dtype=tr.int32)
    with pytest.raises(TypeError, match="real"):
        tr.asarray(torch.tensor([1j]))


def test_pytorch_shares_no_memory(torch):
    tensor = torch.ones(2)
    x = tr.asarray(tensor)
    tensor += 1
    torch.from_dlpack(x).zero_()
    assert x.tolist() == [1, 1]


def test_pytorch_state_dict_loads_without_conversion(torch):
    torch_layer, treadle_layer = torch.nn.Linear(3, 2), tr.nn.Linear(3, 2)
    treadle_layer.load_state_dict(torch_layer.state_dict())
    x = torch.ones(4, 3)
    torch.testing.assert_close(
        torch.from_dlpack(treadle_layer(tr.asarray(x))).cpu(), torch_layer(x)
    )
