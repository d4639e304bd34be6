"""Compares the pretrained examples with PyTorch's outputs. `make check-models` runs this."""

import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import gpt2
import numpy as np
import pytest

import treadle as tr

BUILD = Path(os.environ["BUILD"])
REFERENCE_DIRECTORY = BUILD / "pytorch_reference"
REFERENCE = json.loads((REFERENCE_DIRECTORY / "reference.json").read_text())


def assert_close(description, actual, expected):
    """The largest difference, relative to the largest logit, is at most 1e-4."""
    assert actual.shape == expected.shape
    error = np.abs(np.asarray(actual) - expected).max() / np.abs(expected).max()
    print(f"\n{description}: relative error {error:.1e}", end=" ")
    assert error <= 1e-4


def run_command(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.parametrize(("image", "label"), REFERENCE["labels"].items())
def test_resnet_from_an_image_file(tmp_path, image, label):
    logits = tmp_path / "logits.npy"
    stdout = run_command(
        BUILD / "examples/resnet", REFERENCE_DIRECTORY / f"{image}.png", "--logits", logits
    )
    assert_close(
        f"ResNet-18, {image} image", np.load(logits), np.load(REFERENCE_DIRECTORY / f"{image}.npy")
    )
    assert label in stdout.splitlines()[0]


@pytest.fixture(scope="module")
def model():
    return gpt2.load_pretrained("openai-community/gpt2")


def test_gpt2_logits_as_the_cache_grows(model):
    tokens, expected = REFERENCE["tokens"], np.load(REFERENCE_DIRECTORY / "gpt2.npy")
    logits, cache = model(tr.asarray(tokens[:126]), tr.arange(126))
    assert_close("GPT-2, prompt", logits, expected[125])
    for i in range(126, 130):
        cache = gpt2.reserve_cache_slot(cache, i, model.config.n_positions)
        logits, cache = model(tr.asarray([tokens[i]]), tr.asarray([i]), cache)
        assert_close(f"GPT-2, position {i} of {cache[0].shape[2]}", logits, expected[i])


def test_gpt2_compiles_only_for_a_new_capacity(model):
    generated, compilation_counts = [], []
    for token in itertools.islice(model.generate(REFERENCE["tokens"][:124]), 10):
        generated.append(token)
        compilation_counts.append(tr.stats()["compilations"])
    assert generated == REFERENCE["greedy after 124"]
    # Token 1 is the first step at capacity 128, and token 5 the first at 256.
    assert compilation_counts[1] == compilation_counts[4]
    assert compilation_counts[5] == compilation_counts[9]


def test_gpt2_greedy_text():
    stdout = run_command(sys.executable, gpt2.__file__, REFERENCE["prompt"], "--tokens", "40")
    print(f"\n{stdout}", end="")
    assert stdout == REFERENCE["text"] + "\n"
