"""Runs the code blocks of the tutorials, and checks their results against NumPy."""

import importlib.util
import os
import re
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).resolve().parents[2]


def run_command(*command, cwd=None, **env_overrides):
    """Returns the stdout of `command`, which must succeed. Unsets search paths into the build."""
    removed_variables = ("PYTHONPATH", "LD_LIBRARY_PATH")
    env = {
        name: value for name, value in os.environ.items() if name not in removed_variables
    } | env_overrides
    process = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def read_code_blocks(page, language):
    text = (ROOT / "docs" / f"tutorial-{page}.md").read_text()
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


def install_in_new_environment(directory, *arguments, **env_overrides):
    """Creates a virtual environment, runs `pip install *arguments`, and returns its Python."""
    venv.create(directory, symlinks=True)
    python = directory / "bin/python"
    pip = sys.executable, "-m", "pip", "--python", python
    run_command(*pip, "install", "--no-compile", *arguments, **env_overrides)
    return python


def write_weights(page, directory):
    """Writes model.safetensors with the page's PyTorch code, or with NumPy if there is no torch."""
    if importlib.util.find_spec("torch"):
        run_command(sys.executable, "-c", read_code_blocks(page, "python")[0], cwd=directory)
        return
    shapes = {"0.weight": (32, 2), "0.bias": 32, "2.weight": (2, 32), "2.bias": 2}
    rng = np.random.default_rng(0)
    weights = {key: rng.uniform(-0.5, 0.5, shape).astype("f4") for key, shape in shapes.items()}
    save_file(weights, directory / "model.safetensors")


def compute_logits(file, points):
    weights = load_file(file)
    hidden = np.maximum(points @ weights["0.weight"].T + weights["0.bias"], 0)
    return hidden @ weights["2.weight"].T + weights["2.bias"]


def assert_runs_and_trains(page, directory, *command):
    write_weights(page, directory)
    run_command(*command, cwd=directory)
    expected = compute_logits(directory / "model.safetensors", np.array([[0.1, 0.2], [1, -1]]))
    np.testing.assert_allclose(np.load(directory / "logits.npy"), expected, atol=1e-5)
    points = np.random.default_rng(1).standard_normal((2000, 2))
    classes = compute_logits(directory / "trained.safetensors", points).argmax(axis=1)
    assert np.mean(classes == (np.hypot(*points.T) < 1)) > 0.95


def check_python_tutorial(python, directory):
    (directory / "main.py").write_text("\n".join(read_code_blocks("python", "python")[1:]))
    assert_runs_and_trains("python", directory, python, "main.py")


def check_cpp_tutorial(project, directory, *options):
    """`project` is the text of a CMakeLists.txt."""
    program, *snippets = read_code_blocks("cpp", "cpp")
    prefix, suffix = program.split("// The rest of this page goes here.")
    (directory / "main.cpp").write_text("\n".join([prefix, *snippets, suffix]))
    (directory / "CMakeLists.txt").write_text(project)
    run_command("cmake", "-S", ".", "-B", "build", "-G", "Ninja", *options, cwd=directory)
    run_command("cmake", "--build", "build", cwd=directory)
    assert_runs_and_trains("cpp", directory, directory / "build/app")
