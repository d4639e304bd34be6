"""The models as torchvision and transformers define them, run eagerly."""

import copy
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from case import Array
from library import Call
from models import generate_weights


def resnet18(images: Array) -> Call:
    import torchvision

    model = torchvision.models.resnet18()
    for name, x in model.state_dict().items():
        x.copy_(torch.from_numpy(generate_weights(name, tuple(x.shape))))
    model.to(images.device).eval()
    return torch.inference_mode()(lambda: model(images))


def _make_gpt2(device: torch.device, **sizes: int) -> Any:
    """A function from tokens and a cache to the next token's logits and the cache."""
    import transformers

    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    model = transformers.GPT2Model(config)
    for name, parameter in model.named_parameters():
        # Its linear layers store their matrices transposed.
        x = parameter.data.T if name.startswith("h.") and parameter.ndim == 2 else parameter.data
        x.copy_(torch.from_numpy(generate_weights(name, tuple(x.shape))))
    model.to(device).eval()

    def forward(tokens: Array, cache: Any = None) -> tuple[Array, Any]:
        output = model(tokens.reshape(1, -1), past_key_values=cache, use_cache=True)
        return model.wte.weight @ output.last_hidden_state[0, -1], output.past_key_values

    return forward


def gpt2_prefill(prompt: Array, **sizes: int) -> Call:
    forward = _make_gpt2(prompt.device, **sizes)
    return torch.inference_mode()(lambda: forward(prompt)[0])


def gpt2_decoding(prompt: Array, steps: int, **sizes: int) -> Call:
    forward = _make_gpt2(prompt.device, **sizes)
    with torch.inference_mode():
        first_logits, first_cache = forward(prompt)

    def decode() -> NDArray[Any]:
        token, cache = first_logits.argmax(), copy.deepcopy(first_cache)  # it grows in place
        tokens = [int(token)]
        for _ in range(steps):
            logits, cache = forward(token, cache)
            token = logits.argmax()
            tokens.append(int(token))
        return np.array(tokens)

    return torch.inference_mode()(decode)


def k_means_iteration(points: Array, centroids: Array) -> Call:
    ones = torch.ones_like(points[:, :1])

    def iteration() -> Array:
        nearest = torch.addmm((centroids * centroids).sum(1), points, centroids.T, alpha=-2).argmin(
            1
        )
        sums = torch.zeros_like(centroids).index_add_(0, nearest, points)
        counts = torch.zeros_like(centroids[:, :1]).index_add_(0, nearest, ones)
        return torch.where(counts > 0, sums / counts, centroids)

    return iteration
