"""The models in Treadle, compiled. GPT-2 is that of the example."""

import sys
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

import treadle as tr
from library import Call
from models import generate_weights
from treadle import nn
from treadle.nn import functional as F

sys.path.append(str(Path(__file__).resolve().parent.parent / "examples"))
from gpt2 import GPT2, Config


def _make_convolution(inputs: int, outputs: int, size: int, stride: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        self.conv1, self.bn1 = (
            _make_convolution(inputs, outputs, 3, stride),
            nn.BatchNorm2d(outputs),
        )
        self.conv2, self.bn2 = _make_convolution(outputs, outputs, 3, 1), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.extend(
                [_make_convolution(inputs, outputs, 1, 2), nn.BatchNorm2d(outputs)]
            )

    def forward(self, x: tr.Array) -> tr.Array:
        return F.relu(self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


def _make_stage(inputs: int, outputs: int, stride: int) -> nn.Sequential:
    return nn.Sequential(_Block(inputs, outputs, stride), _Block(outputs, outputs, 1))


def resnet18(images: tr.Array) -> Call:
    model = nn.Sequential(
        {
            "conv1": _make_convolution(3, 64, 7, 2),
            "bn1": nn.BatchNorm2d(64),
            "relu": nn.ReLU(),
            "maxpool": nn.MaxPool2d(3, 2, 1),
            "layer1": _make_stage(64, 64, 1),
            "layer2": _make_stage(64, 128, 2),
            "layer3": _make_stage(128, 256, 2),
            "layer4": _make_stage(256, 512, 2),
            "avgpool": nn.AdaptiveAvgPool2d(1),
            "flatten": nn.Flatten(),
            "fc": nn.Linear(512, 1000),
        }
    )
    model.load_state_dict(
        {key: generate_weights(key, x.shape) for key, x in model.state_dict().items()}
    )
    forward = tr.compile(model.eval().forward)
    tr.warmup(forward, images)
    return partial(forward, images)


def _make_gpt2(**sizes: int) -> GPT2:
    model = GPT2(Config(**sizes))
    model.load_state_dict(
        {key: generate_weights(key, x.shape) for key, x in model.state_dict().items()}
    )
    return model


def gpt2_prefill(prompt: tr.Array, **sizes: int) -> Call:
    model = _make_gpt2(**sizes)
    forward = tr.compile(lambda tokens: model(tokens, tr.arange(len(tokens))))
    tr.warmup(forward, prompt)
    return lambda: forward(prompt)[0]


def gpt2_decoding(prompt: tr.Array, steps: int, **sizes: int) -> Call:
    model = _make_gpt2(**sizes)
    logits, cache = model(prompt, tr.arange(len(prompt)))
    tr.eval(logits, cache)
    return lambda: np.array(list(islice(model.decode(logits, cache), 1 + steps)))


def k_means_iteration(points: tr.Array, centroids: tr.Array) -> Call:
    @tr.compile
    def iteration(points: tr.Array, centroids: tr.Array) -> tr.Array:
        nearest = tr.argmin(
            tr.sum(centroids * centroids, axis=1) - 2 * (points @ centroids.T), axis=1
        )
        sums = tr.index_add(tr.zeros_like(centroids), 0, nearest, points)
        counts = tr.index_add(tr.zeros_like(centroids[:, :1]), 0, nearest, 1)
        return tr.where(counts > 0, sums / counts, centroids)

    tr.eval(points)
    tr.warmup(iteration, points, centroids)
    return partial(iteration, points, centroids)
