"""The train_mlp example, on a small synthetic data set and on corrupted files."""

import gzip
import struct
import subprocess

import numpy as np
import pytest
from exported.model import BUILD


def encode_idx(values):
    return (
        struct.pack(f">{1 + values.ndim}I", 0x800 + values.ndim, *values.shape) + values.tobytes()
    )


LABELS = np.arange(2560, dtype="u1") % 8
IMAGES = np.eye(16, dtype="u1")[LABELS].reshape(-1, 4, 4) * 255  # one-hot encodings of LABELS


@pytest.fixture
def data_directory(tmp_path):
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(encode_idx(IMAGES)))
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(encode_idx(LABELS))
    (tmp_path / "t10k-images.idx3-ubyte").write_bytes(encode_idx(IMAGES[:50]))
    (tmp_path / "t10k-labels-idx1-ubyte").write_bytes(encode_idx(LABELS[:50]))
    return tmp_path


def run_training(data_directory):
    return subprocess.run(
        [BUILD / "examples/train_mlp", data_directory], capture_output=True, text=True
    )


def test_training_converges(data_directory):
    assert run_training(data_directory).stdout.endswith("test accuracy: 100.0%\n")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("train-labels-idx1-ubyte", None, "has no file train-labels"),
        ("train-labels-idx1-ubyte", b"", "too short"),
        ("train-labels-idx1-ubyte", b"<html>Not found</html>", "not an IDX file"),
        ("train-labels-idx1-ubyte", encode_idx(LABELS)[:-1], "less data"),
        ("train-labels-idx1-ubyte", encode_idx(LABELS[:9]), "9 labels for 2560 images"),
        ("train-labels-idx1-ubyte", encode_idx(LABELS + 3), "label 10"),
        ("train-images-idx3-ubyte.gz", gzip.compress(encode_idx(IMAGES))[:-30], "truncated"),
        (
            "train-images-idx3-ubyte.gz",
            struct.pack(">4I", 0x803, *[1 << 20] * 3),
            "invalid size",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_corrupted_data_reports_the_cause(data_directory, name, content, message):
    if content is None:
        (data_directory / name).unlink()
    else:
        (data_directory / name).write_bytes(content)
    process = run_training(data_directory)
    assert process.returncode == 1
    assert message in process.stderr
