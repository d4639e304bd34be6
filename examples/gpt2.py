"""Continues a text with a pretrained GPT-2.

pip install huggingface_hub "tokenizers>=1"
python examples/gpt2.py "The loom was invented" --tokens 40 --temperature 0.8
"""

import argparse
import itertools
import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path

import treadle as tr
from treadle import nn
from treadle.nn import functional as F

# The KV cache: for each layer, an array of shape (2, heads, capacity, head_dim).
Cache = list[tr.Array]


@dataclass(frozen=True)
class Config:
    vocab_size: int = 50257
    n_positions: int = 1024
    n_embd: int = 768
    n_head: int = 12
    n_layer: int = 12
    layer_norm_epsilon: float = 1e-5
    eos_token_id: int | None = 50256


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        self.heads = config.n_head
        self.c_attn = nn.Linear(config.n_embd, 3 * config.n_embd)
        self.c_proj = nn.Linear(config.n_embd, config.n_embd)

    def forward(
        self, x: tr.Array, positions: tr.Array, past: tr.Array | None
    ) -> tuple[tr.Array, tr.Array]:
        split = tr.moveaxis(tr.reshape(self.c_attn(x), (len(x), 3, self.heads, -1)), 0, 2)
        query, key_values, mask = split[0], split[1:], None
        if past is not None:
            slots = tr.arange(past.shape[2])
            key_values = tr.where(slots[:, None] == positions, key_values, past)
            mask = slots <= positions
        y = F.scaled_dot_product_attention(
            query, key_values[0], key_values[1], mask, is_causal=past is None
        )
        return self.c_proj(tr.reshape(tr.moveaxis(y, 0, 1), x.shape)), key_values


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        features = config.n_embd
        self.ln_1 = nn.LayerNorm(features, config.layer_norm_epsilon)
        self.attn = Attention(config)
        self.ln_2 = nn.LayerNorm(features, config.layer_norm_epsilon)
        self.mlp = nn.Sequential(
            {
                "c_fc": nn.Linear(features, 4 * features),
                "act": nn.GELU("tanh"),
                "c_proj": nn.Linear(4 * features, features),
            }
        )

    def forward(
        self, x: tr.Array, positions: tr.Array, past: tr.Array | None
    ) -> tuple[tr.Array, tr.Array]:
        attended, key_values = self.attn(self.ln_1(x), positions, past)
        x = x + attended
        return x + self.mlp(self.ln_2(x)), key_values


class GPT2(nn.Module):
    def __init__(self, config: Config) -> None:
        self.config = config
        self.wte = nn.Embedding(config.vocab_size, config.n_embd)
        self.wpe = nn.Embedding(config.n_positions, config.n_embd)
        self.h = nn.ModuleList(Block(config) for _ in range(config.n_layer))
        self.ln_f = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon)

    def forward(
        self, tokens: tr.Array, positions: tr.Array, cache: Cache | None = None
    ) -> tuple[tr.Array, Cache]:
        """The next token's logits and the KV cache, for a prefill or (with `cache`) one token."""
        x = self.wte(tokens) + self.wpe(positions)
        updated = []
        for i, block in enumerate(self.h):
            x, key_values = block(x, positions, cache[i] if cache else None)
            updated.append(key_values)
        return F.linear(self.ln_f(x[-1]), self.wte.weight), updated

    @tr.compile
    def step(
        self, token: tr.Array, position: tr.Array, cache: Cache, temperature: float
    ) -> tuple[tr.Array, tr.Array, Cache]:
        """The next token, its position and the cache. Only a new capacity compiles anything."""
        logits, cache = self(token, position, cache)
        return sample_token(logits, temperature), position + 1, cache

    def generate(self, prompt: list[int], temperature: float = 0) -> Iterator[int]:
        """The tokens that follow, until the model has no positions left."""
        limit = self.config.n_positions
        if not 0 < len(prompt) <= limit:
            raise ValueError(f"a prompt has from 1 to {limit} tokens, not {len(prompt)}")
        logits, cache = self(tr.asarray(prompt), tr.arange(len(prompt)))
        return self.decode(logits, cache, temperature)

    def decode(self, logits: tr.Array, cache: Cache, temperature: float = 0) -> Iterator[int]:
        """As `generate`, from the logits and cache of a prefill."""
        first, limit = cache[0].shape[2], self.config.n_positions
        token, position = sample_token(logits, temperature), tr.asarray([first])
        yield int(token[0])
        for length in range(first, limit):
            cache = reserve_cache_slot(cache, length, limit)
            token, position, cache = self.step(token, position, cache, temperature)
            yield int(token[0])


def reserve_cache_slot(cache: Cache, length: int, limit: int) -> Cache:
    """A cache with a slot for one more token. Its capacity is 128, 256, 512 and so on."""
    if length < cache[0].shape[2]:
        return cache
    padding = min(max(128, 2 ** length.bit_length()), limit) - length
    return [tr.pad(layer, [(0, 0), (0, 0), (0, padding), (0, 0)]) for layer in cache]


def sample_token(logits: tr.Array, temperature: float) -> tr.Array:
    """Greedy decoding at temperature 0, and otherwise a sample by the Gumbel-max trick."""
    if temperature > 0:
        logits = logits / temperature - tr.log(-tr.log(tr.random.uniform(shape=logits.shape)))
    return tr.argmax(logits, keepdims=True)


def get_model_file(model: str, name: str) -> Path:
    """A file from a directory, or from the Hugging Face Hub."""
    if Path(model).is_dir():
        return Path(model, name)
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(model, name))


def load_pretrained(name: str) -> GPT2:
    config_json = json.loads(get_model_file(name, "config.json").read_text())
    if (config_json.get("model_type"), config_json.get("activation_function")) != (
        "gpt2",
        "gelu_new",
    ):
        raise ValueError(f"{name} is not a GPT-2")
    model = GPT2(
        Config(**{f.name: config_json[f.name] for f in fields(Config) if f.name in config_json})
    )

    file = tr.SafetensorsFile(get_model_file(name, "model.safetensors"))
    prefix = "" if "wte.weight" in file else "transformer."
    weights = {}
    for key in model.state_dict():
        weight = file.load(prefix + key)
        # GPT-2 stores the matrices of its linear layers transposed.
        weights[key] = weight.T if key.startswith("h.") and weight.ndim == 2 else weight
    model.load_state_dict(weights)
    return model


def main() -> None:
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description="Continues a text with a pretrained GPT-2.")
    parser.add_argument("prompt")
    parser.add_argument("--model", default="openai-community/gpt2", help="a Hub ID or a directory")
    parser.add_argument("--tokens", type=int, default=50, help="maximum new tokens")
    parser.add_argument("--temperature", type=float, default=0, help="0 for greedy decoding")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if min(options.tokens, options.temperature, options.seed) < 0:
        parser.error("--tokens, --temperature and --seed cannot be negative")

    model = load_pretrained(options.model)
    tokenizer = Tokenizer.from_file(get_model_file(options.model, "tokenizer.json")).compile()
    tr.random.seed(options.seed)
    tokens = model.generate(tokenizer.encode(options.prompt).ids, options.temperature)
    text = tokenizer.decode_stream()  # holds a token back if it ends within a character
    print(options.prompt, end="", flush=True)
    for token in itertools.islice(tokens, options.tokens):
        if token == model.config.eos_token_id:
            break
        print(text.step(token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
