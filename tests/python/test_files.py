"""Loading and saving, checked against NumPy and the safetensors package, and malformed files."""

import io
import json
import os
import pickle
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import safetensors
from safetensors.numpy import load_file, save_file
from support import is_software

import treadle as tr

NUMPY_DTYPES = [name for name in tr.__array_namespace_info__().dtypes() if name != "bfloat16"]
SHAPES = [(), (0,), (3, 0, 2), (1,), (7,), (3, 5), (2, 3, 1, 2, 1, 1, 2, 3)]
NAMES = ["", "a.b", "權重/é 🧵", 'quote"\\\n\0', "dtype"]


def sample_array(shape, dtype):
    rng = np.random.default_rng(0)
    kind = np.dtype(dtype).kind
    if kind == "f":
        return np.asarray(rng.normal(size=shape), dtype)
    if kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    return np.asarray(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype))


def assert_same(actual, expected):
    converted = expected.astype(expected.dtype.name)  # in native byte order
    np.testing.assert_array_equal(np.asarray(actual), converted, strict=True)


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
@pytest.mark.parametrize(("version", "order"), [(1, "<C"), (2, ">C"), (3, "<F"), (1, ">F")])
def test_reads_what_numpy_writes(tmp_path, dtype, version, order):
    for shape in SHAPES:
        x = sample_array(shape, dtype).astype(
            np.dtype(dtype).newbyteorder(order[0]), order=order[1]
        )
        with open(tmp_path / "x.npy", "wb") as file:
            np.lib.format.write_array(file, x, version=(version, 0))
        assert_same(tr.load(tmp_path / "x.npy"), x)


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_numpy_reads_what_is_written(tmp_path, dtype):
    for shape in SHAPES:
        x = sample_array(shape, dtype)
        tr.save(tmp_path / "x.npy", tr.flip(tr.asarray(x)))
        assert_same(np.load(tmp_path / "x.npy"), np.flip(x))


def test_safetensors_round_trip(tmp_path):
    arrays = {
        f"{dtype}{shape}": sample_array(shape, dtype) for dtype in NUMPY_DTYPES for shape in SHAPES
    }
    arrays |= {name: sample_array((3,), "uint8") for name in NAMES}
    metadata = {name: name[::-1] for name in NAMES}
    reference_path, treadle_path = (
        tmp_path / "reference.safetensors",
        tmp_path / "treadle.safetensors",
    )
    save_file(arrays, reference_path, metadata)
    assert tr.SafetensorsFile(reference_path).metadata == metadata

    loaded = tr.load(reference_path)
    tr.save(treadle_path, loaded, metadata)
    reloaded = load_file(treadle_path)
    assert safetensors.safe_open(treadle_path, "numpy").metadata() == metadata
    assert loaded.keys() == reloaded.keys() == arrays.keys()
    for name, x in arrays.items():
        assert_same(loaded[name], x)
        assert_same(reloaded[name], x)


def test_no_arrays(tmp_path):
    tr.save(tmp_path / "x.safetensors", {})
    assert load_file(tmp_path / "x.safetensors") == tr.load(tmp_path / "x.safetensors") == {}


def make_safetensors(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def make_entry(start=0, stop=4, **overrides):
    return {"dtype": "F32", "shape": [1], "data_offsets": [start, stop]} | overrides


def make_npy(
    descr="'<f4'", order="False", shape="(1,)", extra_fields="", data=bytes(4), version=b"\1\0"
):
    fields = f"'descr': {descr}, 'fortran_order': {order}, 'shape': {shape}, {extra_fields}"
    text = f"{{{fields}}}\n".encode()
    return b"\x93NUMPY" + version + struct.pack("<H", len(text)) + text + data


def load_bytes(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    return tr.load(tmp_path / "file")


def test_bfloat16_keeps_every_bit(tmp_path):
    bits = np.arange(2**16, dtype="<u2").tobytes()
    header = {"x": make_entry(0, len(bits), dtype="BF16", shape=[2**16])}
    loaded = load_bytes(tmp_path, make_safetensors(header, bits))
    assert loaded["x"].dtype == tr.bfloat16
    assert float(loaded["x"][0x3FC0]) == 1.5
    tr.save(tmp_path / "x.safetensors", loaded)
    ((_, saved),) = safetensors.deserialize((tmp_path / "x.safetensors").read_bytes())
    assert (saved["dtype"], saved["data"]) == ("BF16", bits)
    with pytest.raises(TypeError, match="NumPy has no bfloat16"):
        tr.save(tmp_path / "x.npy", loaded["x"])


def test_dtype_converts_only_the_floats_of_a_dict(tmp_path):
    save_file({"w": np.array([0.1]), "n": np.array(70000)}, tmp_path / "x.safetensors")
    loaded = tr.load(tmp_path / "x.safetensors", dtype=tr.float16)
    assert_same(loaded["w"], np.array([0.1], "float16"))
    assert_same(loaded["n"], np.array(70000))


def test_unusual_but_valid_files(tmp_path):
    assert load_bytes(tmp_path, make_npy('"<i2"', shape="(2L,1L)")).tolist() == [[0], [0]]
    booleans = load_bytes(tmp_path, make_npy("'|b1'", shape="(4,)", data=bytes([0, 1, 2, 255])))
    assert int(tr.sum(booleans)) == 3
    header = json.dumps({"__metadata__": None, "x": make_entry(other={"shape": [[-1]]})}).encode()
    # The header length, 0x280, has the same first bytes as a pickle.
    assert load_bytes(tmp_path, make_safetensors(header.ljust(640), bytes(4)))["x"].shape == (1,)


def make_zip(name):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, b"")
    return buffer.getvalue()


MALFORMED_FILES = [
    (b"", "truncated"),
    (b"some other kind of file", "not a .npy, .npz or .safetensors"),
    (pickle.dumps({"a": 1}, 2), "safetensors.torch.save_file"),
    (make_zip("archive/data.pkl"), "safetensors.torch.save_file"),
    (make_zip("arr_0.npy"), "'arr_0': the member is not a .npy file"),
    (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    (make_npy(version=b"\4\0"), "version 4.0"),
    (make_npy(data=bytes(5)), "too long"),
    (make_npy(shape="(1000000, 1000000)"), "truncated"),
    (make_npy(shape=f"({2**32}, {2**32})", data=b""), "exceeds the maximum file size"),
    (make_npy(shape=f"({2**64},)"), "expected a size"),
    (make_npy(shape="(-1,)"), "expected a size"),
    (make_npy(shape=str((1,) * 9)), "at most 8 axes"),
    (make_npy(order="0"), "expected True or False"),
    (make_npy(extra_fields="'shape': (1,)"), "repeated key 'shape'"),
    (struct.pack("<Q", 2**63) + b"{}", "too large"),
    (make_safetensors(b'{"a'), "not valid JSON"),
    (make_safetensors(b'{"\xff": 1}'), "not valid JSON in UTF-8"),
    (make_safetensors(b"{}\0}"), "zero byte"),
    (make_safetensors(b'{"a":' + b"[" * 100_000), "'a' is not a JSON object"),
    (make_safetensors(b'{"__metadata__": {}, "__metadata__": {}}'), "listed twice"),
    (make_safetensors({"__metadata__": {"a": 1}}), "'a' is not a string"),
    (make_safetensors({"a": {"dtype": "F32"}}), "'a' lacks 'shape'"),
    (make_safetensors({"a": make_entry(shape=[-1])}), "'a' has invalid 'shape'"),
    (make_safetensors({"a": make_entry(shape=[1.0])}), "'a' has invalid 'shape'"),
    (make_safetensors({"a": make_entry(shape=[2])}, bytes(4)), "takes 8 bytes"),
    (make_safetensors({"a": make_entry(4, 0)}, bytes(4)), "takes 4 bytes"),
    (make_safetensors({"a": make_entry(), "b": make_entry(2, 6)}, bytes(6)), "'b' overlaps"),
    (make_safetensors({"a": make_entry(4, 8)}, bytes(8)), "4 bytes before 'a' belong to no array"),
    (make_safetensors({"a": make_entry()}, bytes(5)), "too long"),
]
UNSUPPORTED_FILES = [
    (make_npy("'<c8'"), "'<c8' are not supported"),
    (make_npy("'|O'"), "pickled Python objects"),
    (make_npy("'<V2'"), "save bfloat16 as .safetensors"),
    (make_npy("[('a', '<f4')]"), "structured arrays"),
    (make_safetensors({"a": make_entry(dtype="X32")}, bytes(4)), "X32 are not supported"),
]


@pytest.mark.parametrize(
    ("error", "content", "message"),
    [(ValueError, *case) for case in MALFORMED_FILES]
    + [(TypeError, *case) for case in UNSUPPORTED_FILES],
    ids=[message for _, message in MALFORMED_FILES + UNSUPPORTED_FILES],
)
def test_invalid_file_reports_the_cause(tmp_path, error, content, message):
    with pytest.raises(error, match=f"^load: .*file: .*{message}"):
        load_bytes(tmp_path, content)


@pytest.mark.parametrize("content", [make_npy(), make_safetensors({"a": make_entry()}, bytes(4))])
def test_every_truncated_prefix_is_reported(tmp_path, content):
    for length in range(len(content)):
        with pytest.raises(ValueError, match="truncated"):
            load_bytes(tmp_path, content[:length])


def test_system_errors_raise_os_error(tmp_path):
    with pytest.raises(FileNotFoundError) as caught:
        tr.load(tmp_path / "absent.npy")
    assert caught.value.filename == str(tmp_path / "absent.npy")
    with pytest.raises(FileNotFoundError):
        tr.save(tmp_path / "absent" / "x.npy", tr.ones(1))
    (tmp_path / "directory.npy").mkdir()
    with pytest.raises(IsADirectoryError):
        tr.save(tmp_path / "directory.npy", tr.ones(1))
    os.mkfifo(tmp_path / "pipe.npy")
    with pytest.raises(OSError, match="seek"):
        tr.load(tmp_path / "pipe.npy")
    with pytest.raises(OSError, match="seek"):
        tr.save(tmp_path / "pipe.npy", tr.ones(1))


def test_file_extension_must_match_value_type(tmp_path):
    with pytest.raises(ValueError, match=r"ends in \.safetensors"):
        tr.save(tmp_path / "x.pt", {"x": tr.ones(1)})
    with pytest.raises(ValueError, match=r"ends in \.npy"):
        tr.save(tmp_path / "x.safetensors", tr.ones(1))
    with pytest.raises(TypeError, match="metadata requires a dict"):
        tr.save(tmp_path / "x.npy", tr.ones(1), {"a": "b"})
    assert not list(tmp_path.iterdir())


def test_array_larger_than_one_transfer_chunk(tmp_path):
    x = np.asfortranarray(sample_array((1501, 1499), "int64").astype(">i8"))
    assert_same(tr.asarray(x.astype("<i8")), x)
    np.save(tmp_path / "x.npy", x)
    tr.save(tmp_path / "x.npy", tr.load(tmp_path / "x.npy"))
    assert_same(np.load(tmp_path / "x.npy"), x)


PEAK_MEMORY_SCRIPT = """
import re, sys, treadle as tr
get_peak = lambda: 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
tr.save(sys.argv[2], tr.asarray([1.0]))
before = get_peak()
tr.save(sys.argv[2], tr.load(sys.argv[1]))
print(get_peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
def test_load_and_save_make_no_full_host_copy(tmp_path):
    count = 30_000_000
    np.lib.format.open_memmap(tmp_path / "x.npy", "w+", ">f4", (count,)).flush()
    command = [sys.executable, "-c", PEAK_MEMORY_SCRIPT, tmp_path / "x.npy", tmp_path / "y.npy"]
    growth = int(subprocess.run(command, check=True, capture_output=True).stdout)
    # A software device allocates the array itself in host memory.
    copies = 2 if is_software() else 1
    assert growth < copies * 4 * count


def test_training_resumes_bit_for_bit(tmp_path):
    def make_trainer(seed):
        tr.random.seed(seed)
        model = tr.nn.Sequential(tr.nn.Linear(4, 8), tr.nn.Dropout(), tr.nn.Linear(8, 1))
        adam = tr.optim.Adam(model.parameters())

        @tr.compile
        def step():
            x = tr.random.normal(shape=(16, 4))
            loss, grads = tr.value_and_grad(lambda: tr.var(model(x)), model.parameters())()
            adam.step(grads)
            return loss

        return model, adam, lambda: [float(step()) for _ in range(3)]

    model, adam, train = make_trainer(1)
    train()
    tr.save_checkpoint(tmp_path / "x.safetensors", model, adam, {"epoch": "1"})
    losses = train()
    model, adam, train = make_trainer(2)
    assert tr.load_checkpoint(tmp_path / "x.safetensors", model, adam) == {"epoch": "1"}
    assert train() == losses
