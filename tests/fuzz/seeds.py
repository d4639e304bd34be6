"""Writes the fuzzers' seed corpus of valid files to DIRECTORY/<format>."""

import json
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

arrays = [
    np.zeros(shape, dtype)
    for dtype, shape in [("?", ()), ("i8", (2,)), (">f8", (2, 1)), ("f2", (0, 3)), ("u1", (2, 3))]
]
directories = [Path(sys.argv[1], name) for name in ("npy", "npz", "safetensors", "shard_index")]
for directory in directories:
    directory.mkdir(parents=True, exist_ok=True)
npy, npz, safetensors, shard_index = directories
for i, array in enumerate(arrays):
    with open(npy / f"seed{i}", "wb") as file:
        np.lib.format.write_array(file, array.T, version=(i % 3 + 1, 0))
    tensors = {f"é\n{j}": tensor for j, tensor in enumerate(arrays[:i])}
    save_file(tensors, safetensors / f"seed{i}", {"key": "value"} if i % 2 else None)
    (np.savez_compressed if i % 2 else np.savez)(npz / f"seed{i}", *arrays[:i])
    weight_map = {name: f"./shards/{j}.safetensors" for j, name in enumerate(tensors)}
    (shard_index / f"seed{i}").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
for dtype in "F8_E4M3", "C64":
    header = json.dumps({"x": {"dtype": dtype, "shape": [2], "data_offsets": [0, 2]}}).encode()
    (safetensors / dtype).write_bytes(len(header).to_bytes(8, "little") + header + bytes(2))
