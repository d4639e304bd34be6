"""The U-Net and k-means examples."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
from exported.model import BUILD

import treadle as tr

UNET = Path(__file__).parents[2] / "examples" / "unet.py"


def test_unet_trains_and_resumes(tmp_path, monkeypatch, capsys):
    def run_unet(name, steps):
        path = tmp_path / f"{name}.safetensors"
        monkeypatch.setattr(sys, "argv", ["unet", str(path), f"--steps={steps}", "--side=16"])
        tr.random.seed(0)
        runpy.run_path(str(UNET), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    uninterrupted = run_unet("uninterrupted", 60)
    # Predicting background for every pixel would score about 74%.
    assert float(uninterrupted[-1].partition("%")[0]) > 85
    run_unet("resumed", 20)
    assert run_unet("resumed", 40) == uninterrupted[1:]


def run_k_means(*arguments):
    command = [BUILD / "examples/k_means", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_k_means_matches_numpy(tmp_path):
    rng = np.random.default_rng(0)
    points = rng.uniform(-9, 9, (5, 3))[rng.integers(5, size=300)] + rng.normal(size=(300, 3))
    np.save(tmp_path / "points.npy", points)
    centers = points[:5]
    for _ in range(100):
        nearest = np.argmin(((points[:, None] - centers) ** 2).sum(-1), axis=1)
        centers = np.array([points[nearest == i].mean(0) for i in range(5)])

    printed = re.findall(r"-?\d+\.\d*", run_k_means(tmp_path / "points.npy"))
    np.testing.assert_allclose(np.array(printed, float).reshape(5, 3), centers, atol=1e-3)


def test_k_means_converges_on_generated_points():
    assert run_k_means().startswith("converged")
