"""Checks that each layer includes only itself and the layers before it, public headers included."""

import re
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent


class Layer(NamedTuple):
    directories: str  # under src/
    public_headers: str = ""  # globs under include/treadle/


LAYERS = [
    Layer("base", "dtype.h error.h file_error.h shape.h"),
    Layer("platform"),
    Layer("ir", "lang/*.h"),
    Layer("codegen", "device.h"),  # a TargetDescription holds the device's Capabilities
    Layer("runtime", "interrupt.h stats.h"),
    Layer("backends"),
    Layer("kernels"),
    Layer("autotune", "profile.h"),
    Layer("graph compiler"),
    Layer(
        "autograd ops",
        "array.h creation.h cuda.h elementwise.h gradient.h kernel.h linalg.h manipulation.h "
        "nn/activation.h nn/attention_weights.h nn/functional.h "
        "random.h reduction.h stream.h variable.h",
    ),
    Layer("trace", "compile.h export.h runtime.h"),
    Layer(
        "nn optim io onnx llm distributed",
        "io.h nn/layers.h nn/module.h nn/multihead_attention.h optim.h treadle.h",
    ),
]
# The last layer is a client of the public API. Of the internal headers, it may use only these.
CLIENT_DIRECTORIES = {"base", "platform"}


def find_layer_index(name: str) -> int | None:
    """`name` is a path as an #include spells it: relative to src/ or include/."""
    directory, _, header = name.partition("/")
    for index, layer in enumerate(LAYERS):
        patterns = [f"treadle/{pattern}" for pattern in layer.public_headers.split()]
        if directory in layer.directories.split() or (
            header and any(map(Path(name).match, patterns))
        ):
            return index
    return None


def check_include(name: str, included: str) -> str | None:
    """Returns why the file `name` may not include `included`, or None if it may."""
    if re.fullmatch(r"w(eb)?gpu\.h", included):
        return None if name.startswith("backends/webgpu/") else "only its back end may use WebGPU"
    index, included_index = find_layer_index(name), find_layer_index(included)
    if index is None or included_index is None:
        return None
    if included_index > index:
        return "it is in a later layer"
    if included.startswith("treadle/"):
        return None
    if name.startswith("treadle/"):
        return "a public header may include only public headers"
    directory = included.partition("/")[0]
    if directory == "backends" and not name.startswith("backends/"):
        return "only src/backends may include a back end's headers"
    if index == len(LAYERS) - 1 != included_index and directory not in CLIENT_DIRECTORIES:
        return "this layer may use only the public API"
    return None


def list_violations(root: Path) -> list[str]:
    violations = []
    for top in (root / "include", root / "src"):
        for path in sorted([*top.rglob("*.h"), *top.rglob("*.cpp")]):
            name, location = path.relative_to(top).as_posix(), path.relative_to(root)
            if find_layer_index(name) is None:
                violations.append(f"{location}: is in no layer; add it to tools/check_layers.py")
            for included in re.findall(r'^#include ["<](\S+)[">]', path.read_text(), re.MULTILINE):
                if reason := check_include(name, included):
                    violations.append(f"{location}: includes {included}, but {reason}")
    return violations


if __name__ == "__main__":
    sys.exit("\n".join(list_violations(Path(sys.argv[1]) if sys.argv[1:] else ROOT)) or None)
