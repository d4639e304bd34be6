"""Checkpoints as other tools write them: shards, float8, .npz, and incomplete state dicts."""

import io
import json
import struct
import zipfile

import numpy as np
import pytest
from safetensors.numpy import save_file
from test_files import load_bytes, make_entry, make_npy, make_safetensors

import treadle as tr
from treadle import nn

INDEX_NAME = "model.safetensors.index.json"
SHARDS = {
    "model-00001-of-00002.safetensors": {"a": [[1, 2], [3, 4]], "b": [5]},
    "model-00002-of-00002.safetensors": {"c": [6, 7]},
}
WEIGHT_MAP = {key: name for name, values in SHARDS.items() for key in values}
ALL_VALUES = {"a": [[1, 2], [3, 4]], "b": [5], "c": [6, 7]}


def to_lists(arrays):
    return {name: x.tolist() for name, x in arrays.items()}


def write_shards(directory, shards=SHARDS, weight_map=WEIGHT_MAP):
    directory.mkdir(exist_ok=True)
    for name, values in shards.items():
        arrays = {key: np.array(value, "f4") for key, value in values.items()}
        save_file(arrays, directory / name, {"format": "pt"})
    index = {"metadata": {"total_size": 28}, "weight_map": weight_map}
    (directory / INDEX_NAME).write_text(json.dumps(index, indent=2))


@pytest.mark.parametrize("name", [INDEX_NAME, "."])
def test_sharded_checkpoint(tmp_path, name):
    write_shards(tmp_path)
    assert to_lists(tr.load(tmp_path / name)) == ALL_VALUES
    assert tr.load(tmp_path / name, dtype=tr.float16)["c"].dtype == tr.float16
    file = tr.SafetensorsFile(tmp_path / name)
    assert (file.keys(), file.metadata) == (["a", "b", "c"], {"format": "pt"})
    assert (file.load("c").tolist(), file.load_rows("a", 1, 2).tolist()) == ([6, 7], [[3, 4]])


def test_index_with_byte_order_mark_and_crlf(tmp_path):
    write_shards(tmp_path)
    index = tmp_path / INDEX_NAME
    index.write_text("\n" + index.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert to_lists(tr.load(index)) == ALL_VALUES


def test_symlinks_as_in_the_hugging_face_cache(tmp_path):
    write_shards(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for number, path in enumerate(sorted((tmp_path / "blobs").iterdir())):
        (tmp_path / "snapshot" / path.name).symlink_to(path.rename(path.with_name(str(number))))
    assert to_lists(tr.load(tmp_path / "snapshot")) == ALL_VALUES


def test_index_resolves_duplicates_and_unlisted_tensors_load(tmp_path):
    shards = {"1.safetensors": {"a": 1, "b": -1}, "2.safetensors": {"a": -1, "b": 2, "c": 3}}
    write_shards(tmp_path, shards, {"a": "1.safetensors", "b": "2.safetensors"})
    assert to_lists(tr.load(tmp_path)) == {"a": 1, "b": 2, "c": 3}


@pytest.mark.parametrize("shard", ["../x.safetensors", "a/../../x.safetensors", "..\\x", "", None])
def test_shard_outside_the_directory_is_rejected(tmp_path, shard):
    save_file({"x": np.float32([1])}, tmp_path / "x.safetensors")
    shard = str(tmp_path / "x.safetensors") if shard is None else shard
    write_shards(tmp_path / "model", {}, {"x": shard})
    with pytest.raises(ValueError, match="relative path inside the index's directory"):
        tr.load(tmp_path / "model")


def test_incomplete_sharded_checkpoint_is_reported(tmp_path):
    first, second = SHARDS
    write_shards(tmp_path, weight_map=WEIGHT_MAP | {"d": first})
    with pytest.raises(ValueError, match=f"assigns 'd' to {first}, which does not contain it"):
        tr.load(tmp_path)
    (tmp_path / second).write_bytes((tmp_path / second).read_bytes()[:-1])
    with pytest.raises(ValueError, match=f"{second}: the file is truncated"):
        tr.load(tmp_path)
    (tmp_path / second).unlink()
    with pytest.raises(FileNotFoundError, match=second):
        tr.load(tmp_path)
    (tmp_path / INDEX_NAME).unlink()
    with pytest.raises(ValueError, match=f"contains the shard '{first}', but no"):
        tr.load(tmp_path)


def test_directory_must_identify_one_checkpoint(tmp_path):
    with pytest.raises(ValueError, match=r"contains no \.safetensors file"):
        tr.load(tmp_path)
    save_file({"x": np.float32([1])}, tmp_path / "a.safetensors")
    assert to_lists(tr.load(tmp_path)) == {"x": [1]}
    save_file({"x": np.float32([2])}, tmp_path / "b.safetensors")
    with pytest.raises(ValueError, match=r"one of a\.safetensors, b\.safetensors"):
        tr.load(tmp_path)
    save_file({"x": np.float32([3])}, tmp_path / "model.safetensors")
    assert to_lists(tr.load(tmp_path)) == {"x": [3]}


@pytest.mark.parametrize("whitespace", [b" ", b"\n", b"\t\r\n", b" " * 100])
def test_header_with_leading_whitespace(tmp_path, whitespace):
    header = whitespace + json.dumps({"x": make_entry()}).encode()
    assert to_lists(load_bytes(tmp_path, make_safetensors(header, struct.pack("<f", 3)))) == {
        "x": [3]
    }


def test_header_length_that_begins_like_json(tmp_path):
    header = json.dumps({"x": make_entry()}).encode().ljust(ord("{"))
    assert to_lists(load_bytes(tmp_path, make_safetensors(header, bytes(4)))) == {"x": [0]}


def compute_float8_values(dtype):
    """Decodes every bit pattern by shifting it into a float16 or float32, and rescaling."""
    bits = np.arange(256, dtype="u2")
    if dtype == "F8_E8M0":
        return np.where(bits == 255, np.nan, 2.0 ** (bits - 127.0))
    sign, magnitude = np.where(bits < 128, 1.0, -1.0), bits & 127
    if dtype == "F8_E5M2":
        with np.errstate(invalid="ignore"):  # signaling NaNs
            return (bits << 8).view("f2").astype("f8")
    if dtype == "F8_E5M2FNUZ":
        values = (magnitude.astype("u4") << 21).view("f4").astype("f8") * 2.0 ** (127 - 16)
    else:
        values = (magnitude << 7).view("f2").astype("f8") * (256 if dtype == "F8_E4M3" else 128)
    return np.where(
        bits == 128 if dtype.endswith("UZ") else magnitude == 127, np.nan, sign * values
    )


@pytest.mark.parametrize(
    ("dtype", "maximum"),
    [
        ("F8_E4M3", 448),
        ("F8_E5M2", 57344),
        ("F8_E4M3FNUZ", 240),
        ("F8_E5M2FNUZ", 57344),
        ("F8_E8M0", 2**127),
    ],
)
def test_every_float8_bit_pattern(tmp_path, dtype, maximum):
    expected = compute_float8_values(dtype).reshape(16, 16)
    assert expected[np.isfinite(expected)].max() == maximum
    path = tmp_path / "x.safetensors"
    header = {"x": make_entry(0, 256, dtype=dtype, shape=[16, 16])}
    path.write_bytes(make_safetensors(header, bytes(range(256))))
    np.testing.assert_array_equal(np.asarray(tr.load(path, dtype=tr.float32)["x"]), expected)
    rows = tr.SafetensorsFile(path).load_rows("x", 3, 9, dtype=tr.bfloat16)
    assert rows.dtype == tr.bfloat16
    np.testing.assert_array_equal(np.asarray(rows), expected[3:9])
    with pytest.raises(TypeError, match=f"'x': elements of type {dtype} must be converted"):
        tr.load(path)


@pytest.mark.parametrize(("dtype", "size"), [("F8_E4M3", 4), ("C64", 32), ("F4", 2), ("NEW", 7)])
def test_unsupported_dtype_leaves_other_tensors_readable(tmp_path, dtype, size):
    header = {"other": make_entry(0, size, dtype=dtype, shape=[4]), "x": make_entry(size, size + 4)}
    (tmp_path / "file").write_bytes(make_safetensors(header, bytes(size) + struct.pack("<f", 3)))
    file = tr.SafetensorsFile(tmp_path / "file")
    assert (file.load("x").tolist(), file.shape("other")) == ([3], (4,))
    for load in lambda: file.load("other"), lambda: file.load_rows("other", 1, 2):
        with pytest.raises(TypeError, match=f"'other': elements of type {dtype}"):
            load()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(tmp_path, save):
    rng = np.random.default_rng(0)
    arrays = {
        "scalar": np.int32(-3),
        "empty": np.zeros((0, 2), "f2"),
        "layer/權重.npy": np.asfortranarray(rng.normal(size=(3, 5)).astype(">f4")),
        "mask": rng.random(7) < 0.5,
        "several_chunks": np.arange(2_500_000, dtype="u4") % 251,
    }
    save(tmp_path / "x.npz", np.uint8([1]), **arrays)
    loaded = tr.load(tmp_path / "x.npz")
    assert loaded.pop("arr_0").tolist() == [1]
    assert loaded.keys() == arrays.keys()
    for name, x in arrays.items():
        expected = x.astype(x.dtype.newbyteorder("="))
        np.testing.assert_array_equal(np.asarray(loaded[name]), expected, strict=True)

    save(tmp_path / "x.npz", weight=np.float32([0.5]), count=np.int32([70000]))
    loaded = tr.load(tmp_path / "x.npz", dtype=tr.float16)
    assert (loaded["weight"].dtype, loaded["count"].tolist()) == (tr.float16, [70000])
    save(tmp_path / "x.npz")
    assert tr.load(tmp_path / "x.npz") == {}


def make_archive(members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def test_npz_at_the_maximum_compression_ratio(tmp_path):
    np.savez_compressed(tmp_path / "x.npz", x=np.zeros(20_000_000, "u1"))
    assert (tmp_path / "x.npz").stat().st_size < 20_000
    assert tr.load(tmp_path / "x.npz")["x"].shape == (20_000_000,)


def test_zip64_records_are_read_or_reported(tmp_path, monkeypatch):
    """Which of the two happens depends on the version of minizip."""
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    np.savez_compressed(tmp_path / "x.npz", x=np.float32([1]), y=np.float32([2]))
    try:
        assert to_lists(tr.load(tmp_path / "x.npz")) == {"x": [1], "y": [2]}
    except ValueError as error:
        assert "ZIP64 records" in str(error)


def test_npz_skips_archiver_metadata(tmp_path):
    members = {"data/": b"", "__MACOSX/._x.npy": b"resource fork", "data/x.npy": make_npy()}
    assert to_lists(load_bytes(tmp_path, make_archive(members))) == {"data/x": [0]}


def patch_central_header(archive, offset, layout, *values):
    patched = bytearray(archive)
    struct.pack_into(layout, patched, archive.index(b"PK\1\2") + offset, *values)
    return bytes(patched)


STORED = make_archive({"x.npy": make_npy(data=b"data")})
DEFLATED = make_archive({"x.npy": make_npy(shape=f"({2**29},)")}, zipfile.ZIP_DEFLATED)
TWO_MEMBERS = make_archive({"x.npy": make_npy(), "y.npy": make_npy()})
INVALID_FILES = [
    (STORED[:-30], "truncated"),
    (STORED.replace(b"data", b"dada"), "'x': .* CRC-32 does not match"),
    (DEFLATED, "'x': the file is truncated"),
    (patch_central_header(DEFLATED, 24, "<I", 2**31), "declares 2147483648 bytes, more than"),
    (patch_central_header(TWO_MEMBERS, 20, "<I", len(TWO_MEMBERS)), "exceed the file size"),
    (patch_central_header(STORED, 8, "<H", 1), "encrypted"),
    (patch_central_header(STORED, 10, "<H", 14), "compression method 14"),
    (TWO_MEMBERS.replace(b"y.npy", b"x.npy"), "listed twice"),
    (make_archive({"notes.txt": b""}), "'notes.txt' does not end in .npy"),
    (b'{"model_type": "llama"}', "no 'weight_map' object"),
    (b'{"weight_map": {"x": 1}}', "shard of 'x' is not a string"),
    (b'{"weight_map": {"x": ', "not valid JSON"),
    (b'{"weight_map": {"x": "file"}}', "expected a .safetensors file, got a JSON file"),
    (make_safetensors({"x": make_entry(dtype="F8_E5M2")}, bytes(4)), "takes 1 bytes"),
    (make_safetensors({"x": make_entry(4, 0, dtype="C64")}, bytes(4)), "invalid 'data_offsets'"),
]


@pytest.mark.parametrize(
    ("content", "message"), INVALID_FILES, ids=[message for _, message in INVALID_FILES]
)
def test_invalid_file_reports_the_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=f"^load: .*file: .*{message}"):
        load_bytes(tmp_path, content)


def make_tied_model():
    model = nn.Sequential(nn.Embedding(2, 1), nn.Linear(1, 2, bias=False))
    model[1].weight = model[0].weight
    return model


@pytest.mark.parametrize("keys", [["0.weight"], ["1.weight"], ["0.weight", "1.weight"]])
def test_tied_weight_loads_from_any_of_its_keys(keys):
    model, weight = make_tied_model(), np.float32([[1], [np.nan]])
    assert model.load_state_dict(dict.fromkeys(keys, weight)) == ([], [])
    np.testing.assert_array_equal(np.asarray(model[1].weight), weight)


def test_tied_weight_must_be_present_and_consistent():
    model = make_tied_model()
    initial = model[0].weight.tolist()
    with pytest.raises(ValueError, match=r"missing keys: 0\.weight, 1\.weight"):
        model.load_state_dict({})
    with pytest.raises(
        ValueError, match=r"0\.weight and 1\.weight are tied, but their values differ"
    ):
        model.load_state_dict(
            {"0.weight": [[1.0], [2.0]], "1.weight": [[1.0], [3.0]]}, strict=False
        )
    assert model[0].weight.tolist() == initial


def test_batch_norm_without_batch_count():
    model = nn.Sequential(nn.BatchNorm1d(1))
    model(tr.asarray([[1.0], [2.0]]))
    state = {"0.weight": [2.0], "0.bias": [3.0], "0.running_mean": [4.0], "0.running_var": [5.0]}
    assert model.load_state_dict(state) == ([], [])
    assert to_lists(model.state_dict()) == state | {"0.num_batches_tracked": 1}
    del state["0.running_var"]
    with pytest.raises(ValueError, match=r"missing keys: 0\.running_var$"):
        model.load_state_dict(state)
