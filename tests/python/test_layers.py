"""tools/check_layers.py, on source trees with one include each."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECKER = Path(__file__).parents[2] / "tools/check_layers.py"


@pytest.mark.parametrize(
    ("file", "included", "violation"),
    [
        ("src/ops/a.cpp", "kernels/core/b.h", None),
        ("src/graph/a.cpp", "compiler/b.h", None),
        ("src/nn/a.cpp", "treadle/compile.h", None),
        ("src/backends/registry.cpp", "backends/cuda/b.h", None),
        ("src/kernels/a.cpp", "graph/b.h", "later layer"),
        ("src/runtime/a.h", "treadle/array.h", "later layer"),
        ("include/treadle/export.h", "treadle/nn/module.h", "later layer"),
        ("include/treadle/array.h", "base/b.h", "only public headers"),
        ("src/kernels/a.cpp", "backends/cuda/b.h", "only src/backends"),
        ("src/backends/cuda/a.cpp", "webgpu.h", "only its back end"),
        ("src/optim/a.cpp", "ops/core/b.h", "only the public API"),
        ("include/treadle/unlisted.h", "treadle/array.h", "is in no layer"),
    ],
)
def test_include_rules(tmp_path, file, included, violation):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f'#include "{included}"\n')
    process = subprocess.run([sys.executable, CHECKER, tmp_path], capture_output=True, text=True)
    assert process.returncode == (violation is not None)
    assert (violation or "") in process.stderr
