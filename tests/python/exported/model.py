"""Code shared by the runners: reading plan.json, and converting arrays to and from bytes."""

import json
import math
import os
from pathlib import Path

import numpy as np
import pytest

import treadle as tr

BUILD = Path(tr.__file__).parents[2]
FORMAT_1 = Path(__file__).parent / "format_1"
skip_with_minimal_limits = pytest.mark.skipif(
    os.environ.get("TREADLE_LIMITS") == "minimal", reason="exports ignore TREADLE_LIMITS"
)


def encode_array(values, dtype):
    if dtype == "bfloat16":
        return (np.asarray(values, "f4").view("u4") >> 16).astype("u2").tobytes()
    return np.asarray(values, dtype).tobytes()


def decode_array(data, dtype, shape):
    if dtype == "bfloat16":
        bits = np.frombuffer(data, "u2", math.prod(shape))
        return (bits.astype("u4") << 16).view("f4").reshape(shape)
    return np.frombuffer(data, dtype, math.prod(shape)).reshape(shape)


def read_plan(directory):
    return json.loads((directory / "plan.json").read_text())


def read_weights(path):
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    header.pop("__metadata__", None)
    return {name: data[start:][slice(*entry["data_offsets"])] for name, entry in header.items()}


def pack_words(*values):
    return np.array(values, "u4").tobytes()


class Model:
    """An exported model, called with NumPy arrays. Subclasses implement `run` on bytes."""

    def __init__(self, directory):
        self.plan = read_plan(directory)

    def __call__(self, *arrays):
        inputs = zip(arrays, self.plan["inputs"], strict=True)
        results = self.run([encode_array(x, entry["dtype"]) for x, entry in inputs])
        outputs = zip(results, self.plan["outputs"], strict=True)
        return [decode_array(data, entry["dtype"], entry["shape"]) for data, entry in outputs]


class BufferModel(Model):
    """Executes the plan. Subclasses implement `write_buffer`, `read_buffer` and `launch_all`."""

    def load_weights(self, directory):
        weights = read_weights(directory / "weights.safetensors")
        for weight in self.plan["weights"]:
            self.write_buffer(weight["buffer"], weights[weight["name"]])

    def run(self, inputs):
        plan = self.plan
        for entry, data in zip(plan["inputs"], inputs, strict=True):
            self.write_buffer(entry["buffer"], data)
        if plan["fault"] is not None:
            self.write_buffer(plan["fault"], pack_words(0))
        self.launch_all()
        for update in plan["updates"]:
            self.write_buffer(update["to"], self.read_buffer(update["from"]))
        if plan["fault"] is not None and any(self.read_buffer(plan["fault"])[:4]):
            raise IndexError("an index array contains an index that is out of range")
        return [self.read_buffer(entry["buffer"]) for entry in plan["outputs"]]
