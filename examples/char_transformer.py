"""Trains a small transformer to predict the next character of a text file, and prints samples.

python examples/char_transformer.py book.txt --steps 2000
"""

import argparse
import math
import sys
from pathlib import Path

import treadle as tr
from treadle import nn
from treadle.nn import functional as F


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.dropout = nn.Dropout(0.1)

    def forward(self, x: tr.Array) -> tr.Array:
        normed = self.norm(x)
        attended, _ = self.attention(normed, normed, normed, need_weights=False, is_causal=True)
        x = x + self.dropout(attended)
        x = x + self.dropout(self.feed_forward(x))
        return x


class Transformer(nn.Module):
    def __init__(self, vocab_size: int, context: int, width: int, heads: int, layers: int) -> None:
        super().__init__()
        self.context = context
        self.embedding = nn.Embedding(vocab_size, width)
        self.positions = nn.Parameter(tr.random.normal(shape=(context, width)))
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, vocab_size)

    def forward(self, tokens: tr.Array) -> tr.Array:
        """For each position of (batch, context), the logits of the token after it."""
        x = self.blocks(self.embedding(tokens) + self.positions)
        return self.head(self.norm(x))


def train(model: Transformer, tokens: tr.Array, steps: int, batch_size: int, lr: float) -> None:
    optimizer = tr.optim.AdamW(model.parameters(), lr=lr)

    def compute_loss(windows: tr.Array) -> tr.Array:
        logits = model(windows[:, :-1])
        targets = tr.reshape(windows[:, 1:], -1)
        return F.cross_entropy(tr.reshape(logits, (targets.size, -1)), targets)

    @tr.compile
    def step() -> tr.Array:
        starts = tr.random.randint(0, tokens.size - model.context, shape=(batch_size, 1))
        windows = tokens[starts + tr.arange(model.context + 1)]
        loss, grads = tr.value_and_grad(compute_loss, model.parameters())(windows)
        grads, _ = tr.optim.clip_grad_norm(grads, 1.0)
        optimizer.step(grads)
        return loss

    for step_number in range(1, steps + 1):
        optimizer.lr = lr * (1 + math.cos(math.pi * (step_number - 1) / steps)) / 2
        loss = step()
        if step_number in (1, steps) or step_number % math.ceil(steps / 10) == 0:
            print(f"step {step_number}: loss {loss:.3f}", flush=True)


def sample(model: Transformer, tokens: tr.Array, count: int, length: int) -> list[list[int]]:
    """Continues `count` random windows of the text."""
    model.eval()

    @tr.compile
    def advance(windows: tr.Array) -> tr.Array:
        logits = model(windows)[:, -1]
        # The Gumbel-max trick samples from the softmax.
        noise = -tr.log(-tr.log(tr.random.uniform(shape=logits.shape)))
        return tr.concat([windows[:, 1:], tr.argmax(logits + noise, axis=1, keepdims=True)], axis=1)

    starts = tr.random.randint(0, tokens.size - model.context, shape=(count, 1))
    windows = tokens[starts + tr.arange(model.context)]
    columns = []
    for _ in range(length):
        windows = advance(windows)
        columns.append(windows[:, -1].tolist())
    return [list(row) for row in zip(*columns, strict=True)]


def read_text(path: Path, context: int) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        sys.exit(f"cannot read {path}: {error.strerror}")
    except UnicodeDecodeError as error:
        sys.exit(f"{path} is not UTF-8 text: {error.reason} at byte {error.start}")
    if not text:
        sys.exit(f"{path} is empty")
    if len(text) <= context:
        sys.exit(f"{path} is too short: {len(text)} characters, for a --context of {context}")
    return text


def parse_positive_int(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__.splitlines()[0], formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("file", type=Path, help="text in UTF-8")
    parser.add_argument("--steps", type=parse_positive_int, default=2000, help="of training")
    parser.add_argument(
        "--batch-size", type=parse_positive_int, default=32, help="windows in each step"
    )
    parser.add_argument(
        "--context", type=parse_positive_int, default=64, help="characters in a window"
    )
    parser.add_argument(
        "--width", type=parse_positive_int, default=128, help="features of a character"
    )
    parser.add_argument("--heads", type=parse_positive_int, default=4, help="of attention")
    parser.add_argument("--layers", type=parse_positive_int, default=4, help="transformer blocks")
    parser.add_argument("--lr", type=float, default=3e-3, help="the first learning rate")
    parser.add_argument("--samples", type=parse_positive_int, default=3, help="how many to print")
    parser.add_argument(
        "--length", type=parse_positive_int, default=300, help="characters in a sample"
    )
    parser.add_argument("--seed", type=parse_positive_int, default=1, help="of all random numbers")
    options = parser.parse_args()
    if options.width % options.heads != 0:
        parser.error("--heads must divide --width")
    if not 0 < options.lr < math.inf:
        parser.error("--lr must be positive")
    return options


def main() -> None:
    options = parse_options()
    text = read_text(options.file, options.context)
    vocabulary = sorted(set(text))
    token_ids = {character: token for token, character in enumerate(vocabulary)}
    tokens = tr.asarray([token_ids[character] for character in text])

    tr.random.seed(options.seed)
    model = Transformer(
        len(vocabulary), options.context, options.width, options.heads, options.layers
    )
    size = sum(parameter.size for parameter in model.parameters())
    print(f"{len(text):,} characters, vocabulary size {len(vocabulary)}, {size:,} parameters")
    print(f"training on {tr.default_device().name}")
    train(model, tokens, options.steps, options.batch_size, options.lr)

    for number, row in enumerate(sample(model, tokens, options.samples, options.length), 1):
        print(f"\n--- sample {number} ---")
        print("".join(vocabulary[token] for token in row))


if __name__ == "__main__":
    main()
