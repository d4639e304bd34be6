"""DLPack on the CUDA emulator. Its memory is host memory, so NumPy acts as the other library."""

import ctypes
import subprocess
import sys
import threading
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import DTYPES, is_cuda_emulator

import treadle as tr

pytestmark = pytest.mark.skipif(not is_cuda_emulator(), reason="requires the CUDA emulator")
CPU, CUDA = 1, 2
Pointer = ctypes.c_void_p
get_capsule_pointer = ctypes.PYFUNCTYPE(Pointer, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def call_driver(name, *arguments):
    """Calls the driver function `name`. An argument `...` is an output, which is returned."""
    driver, context, output = ctypes.CDLL("libcuda.so.1"), Pointer(), Pointer()
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    driver.cuCtxPushCurrent_v2(context)
    raw_arguments = [
        ctypes.byref(output) if argument is ... else Pointer(argument) for argument in arguments
    ]
    assert getattr(driver, name)(*raw_arguments) == 0
    driver.cuCtxPopCurrent_v2(None)
    return output.value


def enqueue_deferred_copy(destination, source, stream):
    call_driver(
        "emulatorCopyDeferred",
        destination.ctypes.data,
        source.ctypes.data,
        destination.nbytes,
        stream,
    )


def copy_to_gpu(values):
    address = call_driver("cuMemAlloc_v2", ..., (values.nbytes // 16 + 1) * 16)
    array = np.ndarray(values.shape, values.dtype, (ctypes.c_char * 4096).from_address(address))
    array[...] = values
    return array


def set_device_type(capsule, device_type):
    ctypes.c_int.from_address(get_capsule_pointer(capsule, b"dltensor") + 8).value = device_type
    return capsule


class DLPackProducer:
    """Exports memory from `copy_to_gpu` through the protocol that precedes DLPack 1.0."""

    def __init__(self, array, stream=1):
        self.array, self.stream = array, stream

    def __dlpack_device__(self):
        return CUDA, 0

    def __dlpack__(self, stream=None):
        event = call_driver("cuEventCreate", ..., 0)
        call_driver("cuEventRecord", event, self.stream)
        call_driver("cuStreamWaitEvent", stream, event, 0)
        return set_device_type(self.array.__dlpack__(), CUDA)


class VersionedProducer(DLPackProducer):
    """Also accepts the keywords of DLPack 1.0, and counts its copies to the host."""

    host_copy_count = 0

    def __dlpack__(self, stream=None, max_version=None, dl_device=None):
        if dl_device != (CPU, 0):
            return super().__dlpack__(stream)
        self.host_copy_count += 1
        return self.array.copy().__dlpack__(max_version=max_version)


def export_to_numpy(x, **options):
    """Imports `x` as a CUDA consumer would, and returns a NumPy view of the exported memory."""
    assert x.__dlpack_device__() == (CUDA, 0)
    capsule = set_device_type(x.__dlpack__(stream=1, **options), CPU)
    return np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))


def make_views(x):
    broadcast = np.lib.stride_tricks.as_strided(x[0, 1], (2, 4), (0, x.itemsize))
    return x, x.T, x[1:, ::2, 1:], x[::-1, :, ::-2], x[:0], x[1, 1, 1, ...], broadcast


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8", "bool", "int64", "float64"])
def test_strided_import_matches_host_import(dtype):
    for view in make_views(copy_to_gpu((np.arange(24).reshape(2, 3, 4) % 7).astype(dtype))):
        for copy in (None, False):
            x = tr.from_dlpack(DLPackProducer(view), copy=copy)
            assert x.device == tr.default_device()
            np.testing.assert_array_equal(np.asarray(x), np.asarray(tr.asarray(view)), strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_round_trip_keeps_the_dtype(dtype):
    x = tr.asarray([[1, 0, 1], [0, 0, 1]], dtype=getattr(tr, dtype))
    round_tripped = tr.from_dlpack(tr.share(x.T), copy=False)
    assert (round_tripped.dtype, round_tripped.tolist()) == (x.dtype, x.T.tolist())


def test_conversions_are_checked():
    with pytest.raises(ValueError, match="int32"):
        tr.asarray(DLPackProducer(copy_to_gpu(np.array([2**40]))), dtype=tr.int32)
    with pytest.raises(ValueError, match="uint8"):
        tr.asarray(DLPackProducer(copy_to_gpu(np.array([300], "i4"))), dtype=tr.uint8)
    with pytest.raises(ValueError, match="needs a copy"):
        tr.asarray(DLPackProducer(copy_to_gpu(np.ones(2, "f4"))), dtype=tr.float16, copy=False)
    assert tr.asarray(
        DLPackProducer(copy_to_gpu(np.ones(2, "f4"))), dtype=tr.bfloat16
    ).tolist() == [1, 1]


def test_misaligned_elements_are_copied():
    misaligned = copy_to_gpu(np.zeros(13, "u1"))[1:].view("f4")
    misaligned[:] = 1, 2, 3
    assert tr.asarray(DLPackProducer(misaligned)).tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="need a copy"):
        tr.from_dlpack(DLPackProducer(misaligned), copy=False)


def test_memory_is_shared_only_on_request():
    external = copy_to_gpu(np.ones(5, "f4"))[1:]
    copied, shared = (
        tr.from_dlpack(DLPackProducer(external)),
        tr.from_dlpack(DLPackProducer(external), copy=False),
    )
    assert export_to_numpy(shared, copy=False).ctypes.data == external.ctypes.data
    assert export_to_numpy(tr.share(shared)).ctypes.data == external.ctypes.data
    ctypes.memset(export_to_numpy(shared).ctypes.data, 0, 16)
    external += 1
    assert (copied.tolist(), shared.tolist()) == ([1] * 4, [2] * 4)


def test_export_of_any_layout():
    x = tr.reshape(tr.arange(24.0), (2, 3, 4)) + 1
    for array in x, x.mT, x[1:, ::2], x[:0], x[1, 1, 1], tr.ones((2, 3)), tr.arange(3):
        for copy in None, False:
            np.testing.assert_array_equal(
                export_to_numpy(array, copy=copy), np.asarray(array), strict=True
            )
    assert export_to_numpy(tr.flip(x)).tolist() == tr.flip(x).tolist()
    with pytest.raises(BufferError, match="flipped"):
        export_to_numpy(tr.flip(x), copy=False)


def test_export_invalid_arguments():
    x = tr.ones(3)
    for copy in None, False:
        with pytest.raises(IndexError):
            export_to_numpy(tr.take(x, tr.asarray([3])) + 1, copy=copy)
    with pytest.raises(ValueError, match="compiled function"):
        tr.compile(export_to_numpy)(x)
    with pytest.raises(BufferError, match="cannot export an array on"):
        x.__dlpack__(dl_device=(CUDA, 1))
    with pytest.raises(BufferError, match="needs a copy"):
        x.__dlpack__(dl_device=(CPU, 0), copy=False)
    with pytest.raises(ValueError, match="stream"):
        x.__dlpack__(stream=-2)


@pytest.mark.parametrize(
    ("options", "name", "tensor_offset"),
    [({}, b"dltensor", 0), ({"max_version": (1, 0)}, b"dltensor_versioned", 32)],
)
def test_default_export_is_on_the_reported_device(options, name, tensor_offset):
    x = tr.asarray([1.0, 2.0])
    capsule = x.__dlpack__(**options)
    tensor = get_capsule_pointer(capsule, name) + tensor_offset
    assert tuple((ctypes.c_int * 2).from_address(tensor + 8)) == x.__dlpack_device__() == (CUDA, 0)
    call_driver("cuCtxSynchronize")
    assert list((ctypes.c_float * 2).from_address(Pointer.from_address(tensor).value)) == [1, 2]


def test_host_consumer_requests_the_cpu():
    assert np.from_dlpack(tr.arange(3), device="cpu").tolist() == [0, 1, 2]


def test_import_to_another_backend():
    device = next(device for device in tr.devices() if device.api != "CUDA")
    external = copy_to_gpu(np.arange(3, dtype="f4"))
    versioned = VersionedProducer(external)
    for producer in DLPackProducer(external), versioned:
        x = tr.asarray(producer, device=device)
        assert (x.device, x.tolist(), x.__dlpack_device__()) == (device, [0, 1, 2], (CPU, 0))
    assert tr.asarray(versioned).tolist() == [0, 1, 2]
    assert versioned.host_copy_count == 1


@pytest.mark.parametrize("name", ["torch", "jax.numpy"])
def test_cpu_only_consumer_gets_host_copy(name):
    assert pytest.importorskip(name).from_dlpack(tr.arange(3)).tolist() == [0, 1, 2]


@pytest.mark.parametrize(("dtype", "copy"), [("f4", None), ("f4", False), ("i8", None)])
def test_an_import_waits_for_the_producer(dtype, copy):
    stream, result = call_driver("cuStreamCreate", ..., 1), np.ones(4, dtype)
    external = copy_to_gpu(np.zeros(4, dtype))
    enqueue_deferred_copy(external, result, stream)
    assert tr.from_dlpack(DLPackProducer(external, stream), copy=copy).tolist() == [1] * 4


def test_exported_memory_is_reused_only_after_consumer_reads():
    tr.clear_caches()
    before, read_values = tr.stats()["bytes_in_use"], np.zeros(777, "f4")
    exported = export_to_numpy(tr.asarray(np.ones(777, "f4")), copy=False)
    address = exported.ctypes.data
    enqueue_deferred_copy(read_values, exported, call_driver("cuStreamCreate", ..., 1))
    del exported
    assert export_to_numpy(tr.asarray(np.full(777, 2, "f4")), copy=False).ctypes.data == address
    call_driver("cuCtxSynchronize")
    assert (read_values == 1).all()
    tr.synchronize()
    assert tr.stats()["bytes_in_use"] == before


def test_imported_memory_outlives_queued_kernels():
    external = copy_to_gpu(np.ones(4, "f4"))
    weak_reference = weakref.ref(external)
    y = tr.from_dlpack(DLPackProducer(external), copy=False) + 1
    del external
    tr.eval(y)
    assert weak_reference() is not None
    tr.synchronize()
    assert y.tolist() == [2] * 4
    assert weak_reference() is None


def test_concurrent_import_and_export():
    def run_worker():
        for _ in range(200):
            x = tr.from_dlpack(DLPackProducer(copy_to_gpu(np.ones(4, "f4"))), copy=False)
            totals.append(export_to_numpy(x + 1).sum())
            tr.stats()  # waits for the device mutex while holding the GIL

    totals, threads = [], [threading.Thread(target=run_worker) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert totals == [8] * 600


def test_process_exits_with_live_imports_and_exports():
    script = """
from test_cuda_dlpack import *
imported = tr.from_dlpack(DLPackProducer(copy_to_gpu(np.ones(4, "f4"))), copy=False)
exported = export_to_numpy(imported, copy=False), imported.__dlpack__(stream=1, max_version=(1, 0))
tr.eval(tr.from_dlpack(DLPackProducer(copy_to_gpu(np.ones(4, "f4"))), copy=False) + 1)
"""
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parent, capture_output=True, timeout=60
    )
    assert (process.returncode, process.stderr) == (0, b"")
