"""Whole programs on random data: ResNet-18, GPT-2, a U-Net's training, k-means and N bodies.

The library-specific code is in models_NAME.py, with weights from `generate_weights`.
"""

import math
import zlib
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import training
from case import Array, Case, Input, Kind, Ops, Selection, Shape, index_input, normal_input

GPT2 = {"vocab_size": 50257, "n_embd": 768, "n_head": 12, "n_layer": 12}
SHRUNK_GPT2 = {"vocab_size": 500, "n_embd": 64, "n_head": 4, "n_layer": 2}
PROMPT_TOKENS = 128
DECODED_TOKENS = 32


def generate_weights(name: str, shape: Shape) -> NDArray[np.float32]:
    """Values for an entry of a state dict, scaled so that layers preserve the variance."""
    values = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape, np.float32)
    if len(shape) > 1:
        return values * math.prod(shape[1:]) ** -0.5
    return np.asarray(0.05 * values + name.endswith(("weight", "running_var")), np.float32)


def _list_inference_cases(shrink: bool) -> list[Case]:
    image_size, batch, sizes = (32, 4, SHRUNK_GPT2) if shrink else (224, 64, GPT2)
    prompt = [index_input(PROMPT_TOKENS, index_limit=sizes["vocab_size"])]

    def resnet(models: Any, images: Any) -> Any:
        return models.resnet18(images)

    def prefill(models: Any, tokens: Any) -> Any:
        return models.gpt2_prefill(tokens, **sizes)

    def decoding(models: Any, tokens: Any) -> Any:
        return models.gpt2_decoding(tokens, DECODED_TOKENS, **sizes)

    case = partial(Case, kind=Kind.MODEL, group="inference")
    return [
        *(
            case(f"ResNet-18, batch {n}", resnet, [normal_input(n, 3, image_size, image_size)])
            for n in (1, batch)
        ),
        case(f"GPT-2 prefill, {PROMPT_TOKENS} tokens", prefill, prompt),
        case("GPT-2 tokens, each read back", decoding, prompt, tokens=DECODED_TOKENS),
    ]


def _make_unet_case(shrink: bool) -> Case:
    batch, image_size, widths = (2, 16, [4, 8, 16]) if shrink else (16, 128, [32, 64, 128, 256])
    name = f"U-Net step, {batch} images of {image_size}², {widths[0]} to {widths[-1]} channels"
    return Case(name, *training.make_unet(batch, image_size, widths), Kind.STEP, "programs")


def _make_k_means_case(shrink: bool) -> Case:
    count, clusters, width = (1000, 16, 64) if shrink else (262144, 256, 64)

    def iteration(models: Any, noise: Array, centroids: Array, labels: Array) -> Any:
        # The clusters lie well apart, so that rounding moves no point to another.
        return models.k_means_iteration(centroids[labels] + 0.5 * noise, centroids)

    inputs = [
        normal_input(count, width),
        normal_input(clusters, width),
        index_input(count, index_limit=clusters),
    ]
    name = f"k-means iteration, {count} points of {width}, {clusters} clusters"
    return Case(name, iteration, inputs, Kind.MODEL, "programs")


def _make_n_body_case(shrink: bool) -> Case:
    count, dt, softening = 128 if shrink else 8192, 0.1, 0.1

    def step(ops: Ops, positions: Array, velocities: Array, masses: Array) -> Array:
        offsets = positions[None] - positions[:, None]
        force_factors = masses * (ops.sum(offsets * offsets, -1) + softening**2) ** -1.5
        velocities = velocities + dt * ops.sum(offsets * force_factors[..., None], 1)
        return positions + dt * velocities, velocities

    inputs = [
        normal_input(count, 3),
        normal_input(count, 3),
        Input((count,), scale=1 / count, shift=8 / count),
    ]
    return Case(f"N-body step, {count} bodies", step, inputs, group="programs")


def list_cases(selection: Selection) -> list[Case]:
    programs = [
        make(selection.shrink) for make in (_make_unet_case, _make_k_means_case, _make_n_body_case)
    ]
    return _list_inference_cases(selection.shrink) + programs
