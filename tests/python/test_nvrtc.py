"""NVRTC compiles every kernel family, for each generation of tensor cores.

No GPU is needed: the emulated driver loads the cubins and skips their launches.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from exported.model import BUILD

DRIVER = BUILD / "tests/cuda/libcuda.so.1"

SCRIPT = """
from dataclasses import replace

from exported.cases import CASES, make_gradient_case
from namespaces import evaluate_on_device
from support import as_list, compute_vjp, sample_normal, upload

import treadle as tr

if not any(device.id == "cuda:0" for device in tr.devices()):
    raise SystemExit("no NVRTC")

TENSOR_CORE_SHAPES = {
    "x @ y": {"x": (2048, 1024), "y": (1024, 2048)},
    "F.conv2d(x, w, padding=1)": {"x": (16, 128, 32, 32), "w": (128, 128, 3, 3)},
    "F.scaled_dot_product_attention(q, q, q, is_causal=True)": {"q": (16, 1024, 64)},
}
tensor_core_inputs = {
    expression: {name: sample_normal(*shape) for name, shape in shapes.items()}
    for expression, shapes in TENSOR_CORE_SHAPES.items()
}
cases = [
    replace(make_gradient_case("", expression, 0, values), dtype=dtype)
    for expression, values in tensor_core_inputs.items()
    for dtype in {dtypes}
]
for case in cases + (CASES if {all_cases} else []):
    inputs = {
        name: upload(x, case.dtype if x.dtype.kind == "f" else x.dtype.name)
        for name, x in case.values.items()
    }
    floats = [name for name, x in case.values.items() if x.dtype.kind == "f"]

    def f(*primals):
        return as_list(evaluate_on_device(case.expression, **inputs | dict(zip(floats, primals))))

    if not case.name:
        assert "mma" in str(tr.explain(f)), case.expression
    results = f()
    if case.gradients:
        results = sum(compute_vjp(f, [inputs[name] for name in floats], results), [])
    tr.eval(*results)
"""


@pytest.mark.skipif(not DRIVER.exists(), reason="the CUDA emulator is not built")
@pytest.mark.skipif(
    os.environ.get("TREADLE_LIMITS") == "minimal", reason="the test selects its own device"
)
@pytest.mark.parametrize(
    ("architecture", "dtypes", "all_cases"),
    [(75, [], True), (80, ["bfloat16"], False), (90, ["float16", "float32"], True)],
    ids=["sm_75", "sm_80", "sm_90"],
)
def test_every_family_compiles(architecture, dtypes, all_cases, tmp_path):
    (tmp_path / DRIVER.name).symlink_to(DRIVER)
    directories = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    directories = [
        directory
        for directory in directories
        if directory and Path(directory).resolve() != DRIVER.parent
    ]
    env_overrides = {
        "LD_LIBRARY_PATH": ":".join([str(tmp_path), *directories]),
        "PYTHONPATH": f"{BUILD / 'python'}:{Path(__file__).parent}",
        "EMULATOR_COMPUTE_CAPABILITY": str(architecture),
        "TREADLE_CACHE_DIR": str(tmp_path),
        "TREADLE_DEVICE": "cuda",
        "TREADLE_TUNE": "off",
    }
    script = SCRIPT.replace("{dtypes}", repr(dtypes)).replace("{all_cases}", repr(all_cases))
    process = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | env_overrides,
        capture_output=True,
        text=True,
    )
    if "no NVRTC" in process.stderr:
        pytest.skip("NVRTC is not installed")
    assert process.returncode == 0, process.stderr
    machines = {path.read_bytes()[18] for path in tmp_path.glob("cuda/*.cubin")}
    assert machines == {190}  # e_machine in the ELF header is EM_CUDA


@pytest.mark.skipif(not DRIVER.exists(), reason="the CUDA emulator is not built")
@pytest.mark.parametrize(
    ("env_overrides", "reason"),
    [
        ({"EMULATOR_COMPUTE_CAPABILITY": "70"}, "not in use        Treadle needs sm_75"),
        ({"EMULATOR_COMPUTE_CAPABILITY": "70", "TREADLE_DEVICE": "cuda"}, "needs sm_75"),
        ({"TREADLE_DEVICE": "webgpu"}, "not in use        TREADLE_DEVICE names another"),
        ({"CUDA_VISIBLE_DEVICES": "", "VK_DRIVER_FILES": "/nonexistent"}, "no CUDA-capable device"),
    ],
)
def test_info_reports_why_cuda_is_unavailable(env_overrides, reason):
    emulator_env = {"LD_LIBRARY_PATH": str(DRIVER.parent), "TREADLE_DEVICE": ""}
    command = [BUILD / "treadle", "info"]
    process = subprocess.run(
        command, env=os.environ | emulator_env | env_overrides, capture_output=True
    )
    assert reason in process.stdout.decode()


OLD_NVRTC_SCRIPT = """
import treadle as tr

device = tr.default_device()
assert (tr.arange(4) * 3).tolist() == [0, 3, 6, 9]
print(device.id, device.cuda_architecture, device.driver.partition(" through ")[2])
"""


@pytest.mark.skipif(not DRIVER.exists(), reason="the CUDA emulator is not built")
@pytest.mark.parametrize(
    ("architecture", "expected"),
    [
        (90, "cuda:0 90"),
        (120, "cuda:0 120"),  # only the NVRTC in CUDA_HOME supports it
        (990, "cuda:0 89 PTX for compute_90"),  # none does, and that PTX cannot use wgmma
    ],
)
def test_old_nvrtc_falls_back_to_another_nvrtc_then_ptx(architecture, expected, tmp_path):
    old_nvrtc = shutil.copy(DRIVER.with_name("libnvrtc.so.13"), tmp_path)
    (tmp_path / DRIVER.name).symlink_to(DRIVER)
    (tmp_path / "lib64").symlink_to(DRIVER.parent)
    env_overrides = {
        "LD_LIBRARY_PATH": str(tmp_path),
        "CUDA_HOME": str(tmp_path),
        "EMULATOR_OLD_NVRTC": old_nvrtc,
        "EMULATOR_COMPUTE_CAPABILITY": str(architecture),
        "TREADLE_CACHE_DIR": str(tmp_path),
        "TREADLE_DEVICE": "",
        "TREADLE_LIMITS": "",
        "TREADLE_TUNE": "off",
    }
    process = subprocess.run(
        [sys.executable, "-c", OLD_NVRTC_SCRIPT],
        env=os.environ | env_overrides,
        capture_output=True,
        text=True,
    )
    assert process.stdout.strip() == expected, process.stderr
