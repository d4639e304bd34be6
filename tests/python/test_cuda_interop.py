"""DLPack with PyTorch, JAX and CuPy on a real GPU. Tests are skipped if their library is missing.

Ordering tests run twice, because the first load of a kernel can synchronize the device.
"""

import os

import numpy as np
import pytest
from support import DTYPES, is_software

import treadle as tr

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
pytestmark = [
    pytest.mark.skipif(tr.default_device().api != "CUDA" or is_software(), reason="requires CUDA"),
    pytest.mark.filterwarnings("default"),  # the other libraries emit warnings
]
ELEMENT_COUNT = 1 << 20
DELAY_CYCLES = 200_000_000  # about 0.1 s


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no CUDA")
    return torch


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("JAX has no CUDA")
    return jax


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def make_filled_array(value):
    x = tr.zeros(ELEMENT_COUNT) + value
    tr.eval(x)
    return x


def make_delayed_array(value):
    """Like `make_filled_array`, but enqueued after long-running kernels."""
    large = tr.zeros(1 << 28) + 1
    for _ in range(100):
        large = large + 1
        tr.eval(large)
    return make_filled_array(value)


def is_filled_with(x, value):
    return bool((np.asarray(x) == value).all())


@pytest.mark.parametrize("dtype", DTYPES)
def test_pytorch_shares_any_view(torch, dtype):
    host = (torch.arange(24).reshape(2, 3, 4) % 7).to(getattr(torch, dtype))
    base = host.cuda()
    for view in (
        lambda t: t,
        lambda t: t.mT,
        lambda t: t[1:, ::2, 1:],
        lambda t: t[1, 1, 1],
        lambda t: t[0, 1].expand(2, 4),
        lambda t: t[:0],
    ):
        tensor, expected = view(base), view(host).tolist()
        x = tr.from_dlpack(tensor, copy=False)
        assert (x.dtype, x.shape, x.tolist()) == (getattr(tr, dtype), tensor.shape, expected)
        round_tripped = torch.from_dlpack(tr.share(x))
        assert (round_tripped.device, round_tripped.dtype, round_tripped.shape) == (
            tensor.device,
            tensor.dtype,
            tensor.shape,
        )
        assert round_tripped.cpu().tolist() == expected
        if tensor.numel():
            assert round_tripped.data_ptr() == tensor.data_ptr()


def test_pytorch_import_and_export_copy_by_default(torch):
    tensor = torch.ones(4, device="cuda")
    x = tr.from_dlpack(tensor)
    tensor += 1
    assert torch.from_dlpack(x).zero_().is_cuda
    assert x.tolist() == np.from_dlpack(x, device="cpu").tolist() == [1] * 4


def test_pytorch_64_bit_dtypes_are_kept(torch):
    labels = tr.asarray(torch.tensor([[3, -1], [4, 5]], device="cuda").T)
    assert (labels.dtype, labels.tolist()) == (tr.int64, [[3, 4], [-1, 5]])
    assert tr.asarray(torch.tensor([0.5], dtype=torch.float64, device="cuda")).tolist() == [0.5]
    with pytest.raises(ValueError, match="int32"):
        tr.asarray(torch.tensor([2**40], device="cuda"), dtype=tr.int32)


def test_matmul_reads_imported_slice_in_place(torch):
    flat = (torch.arange(512 * 512 + 8, device="cuda") % 5).half()
    for start in 1, 8:
        tensor = flat[start : start + 512 * 512].view(512, 512)
        x, exact = tr.from_dlpack(tensor, copy=False), tensor.cpu().double().numpy()
        np.testing.assert_allclose(np.asarray(x @ x), exact @ exact, rtol=2**-10)


@pytest.mark.parametrize("copy", [None, False])
def test_import_waits_for_pytorch_stream(torch, copy):
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.zeros(ELEMENT_COUNT, device="cuda")
        for value in 1, 2:
            torch.cuda._sleep(DELAY_CYCLES)
            assert is_filled_with(tr.from_dlpack(tensor.fill_(value), copy=copy) + 1, value + 1)


def test_a_copy_is_done_before_pytorch_writes_again(torch):
    tensor = torch.zeros(ELEMENT_COUNT, device="cuda")
    for value in 0, 1:
        make_delayed_array(0)
        x = tr.asarray(tensor)
        tensor += 1
        assert is_filled_with(x, value)


@pytest.mark.parametrize("is_default", [True, False])
def test_pytorch_stream_waits_for_export(torch, is_default):
    with torch.cuda.stream(None if is_default else torch.cuda.Stream()):
        for value in 3 + is_default, 5 + is_default:
            assert is_filled_with(
                torch.from_dlpack(tr.share(make_delayed_array(value))).cpu(), value
            )


def test_exported_memory_is_reused_only_after_pytorch_kernels(torch):
    read_values = torch.zeros(ELEMENT_COUNT, device="cuda")
    for value in 7, 8:
        tensor = torch.from_dlpack(tr.share(make_filled_array(value)))
        address = tensor.data_ptr()
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):  # not the stream passed to __dlpack__
            torch.cuda._sleep(DELAY_CYCLES)
            read_values.copy_(tensor)
        del tensor
        new_arrays = [make_filled_array(-1) for _ in range(16)]
        torch.cuda.synchronize()
        assert address in [torch.from_dlpack(tr.share(x)).data_ptr() for x in new_arrays]
        assert is_filled_with(read_values.cpu(), value)
        del new_arrays


def test_imported_memory_outlives_queued_kernels(torch):
    tr.synchronize()
    before = torch.cuda.memory_allocated()
    for value in 9.0, 10.0:
        make_delayed_array(0)
        y = tr.from_dlpack(torch.full((ELEMENT_COUNT,), value, device="cuda"), copy=False) + 1
        tr.eval(y)
        for _ in range(4):
            torch.full((ELEMENT_COUNT,), -1.0, device="cuda")
        assert is_filled_with(y, value + 1)
    tr.synchronize()
    assert is_filled_with(y, 11)
    assert torch.cuda.memory_allocated() <= before


def test_jax_shares_both_ways(jax):
    external = jax.device_put(np.arange(24, dtype="f4").reshape(4, 6))
    x = tr.from_dlpack(external, copy=False)
    round_tripped = jax.dlpack.from_dlpack(tr.share(x))
    assert round_tripped.unsafe_buffer_pointer() == external.unsafe_buffer_pointer()
    assert (
        round_tripped.tolist() == x.tolist() == tr.asarray(external).tolist() == external.tolist()
    )
    copied = jax.dlpack.from_dlpack(tr.astype(x.T, tr.bfloat16))
    assert (copied.devices(), copied.dtype.name) == (external.devices(), "bfloat16")
    assert copied.tolist() == np.asarray(external).T.tolist()


def test_jax_stream_synchronization(jax):
    @jax.jit
    def add_after_delay(ones, x):
        product = jax.lax.fori_loop(0, 100, lambda _, a: a @ a / 4096, ones)
        return x + product[0, 0]

    ones = jax.device_put(np.ones((4096, 4096), "f4"))
    for value in 11, 13:
        # JAX releases the exported array while its kernels are still queued.
        result = add_after_delay(ones, jax.dlpack.from_dlpack(tr.share(make_delayed_array(value))))
        new_arrays = [make_filled_array(-1) for _ in range(16)]
        assert is_filled_with(tr.from_dlpack(result, copy=False), value + 1)
        del new_arrays


def test_cupy_shares_both_ways(cupy):
    host = np.arange(24, dtype="f4").reshape(4, 6)
    external = cupy.asarray(host)
    x = tr.from_dlpack(external[1:, 1::2], copy=False)
    round_tripped = cupy.from_dlpack(x, copy=False)
    assert round_tripped.data.ptr == external[1:, 1::2].data.ptr
    assert x.tolist() == cupy.from_dlpack(x).get().tolist() == host[1:, 1::2].tolist()
    assert tr.from_dlpack(external[::-1], copy=False).tolist() == host[::-1].tolist()


def test_cupy_stream_synchronization(cupy):
    fill_after_delay = cupy.RawKernel(
        f"""extern "C" __global__ void fill_after_delay(float* x, float value) {{
          for (long long start = clock64(); clock64() - start < {DELAY_CYCLES};) {{}}
          x[threadIdx.x] = value;
        }}""",
        "fill_after_delay",
    )
    with cupy.cuda.Stream(non_blocking=True):
        external = cupy.zeros(32, "f4")
        for value in 15, 16:
            fill_after_delay((1,), (32,), (external, np.float32(value)))
            assert is_filled_with(tr.from_dlpack(external, copy=False), value)
            assert is_filled_with(
                cupy.from_dlpack(make_delayed_array(value), copy=False).get(), value
            )
