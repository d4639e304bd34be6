"""Trains a U-Net to tell discs from squares, pixel by pixel, in generated noisy images.

python examples/unet.py run.safetensors --steps 500

If the checkpoint exists, training resumes from it.
"""

import argparse
from itertools import pairwise
from pathlib import Path
from typing import Any

import treadle as tr
from treadle import nn
from treadle.nn import functional as F

BACKGROUND, DISC, SQUARE = CLASSES = range(3)


def make_conv_block(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(4, outputs), nn.ReLU()
    )


class UNet(nn.Module):
    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.stem = make_conv_block(1, widths[0])
        self.down = nn.ModuleList(
            make_conv_block(fine, coarse) for fine, coarse in pairwise(widths)
        )
        self.up = nn.ModuleList(
            make_conv_block(fine + coarse, fine) for fine, coarse in pairwise(widths)
        )
        self.head = nn.Conv2d(widths[0], len(CLASSES), 1)

    def forward(self, images: tr.Array) -> tr.Array:
        x, skips = self.stem(images), []
        for down in self.down:
            skips.append(x)
            x = down(F.max_pool2d(x, 2))
        for up, skip in zip(reversed(self.up), reversed(skips), strict=True):
            x = up(tr.concat([skip, F.interpolate(x, skip.shape[2:])], axis=1))
        logits: tr.Array = self.head(x)
        return logits


def generate_batch(count: int, side: int) -> tuple[tr.Array, tr.Array]:
    """Images of a bright disc and a dark square, and the class of each pixel."""
    x, y = tr.meshgrid(tr.linspace(0, 1, side), tr.linspace(0, 1, side))
    disc_x, disc_y, square_x, square_y = tr.random.uniform(0.2, 0.8, shape=(4, count, 1, 1))
    in_disc = tr.hypot(x - disc_x, y - disc_y) < 0.25
    in_square = tr.maximum(abs(x - square_x), abs(y - square_y)) < 0.2
    clean = tr.where(in_disc, 1.0, tr.where(in_square, -1.0, 0.0))
    labels = tr.where(in_disc, DISC, tr.where(in_square, SQUARE, BACKGROUND))
    return (clean + tr.random.normal(shape=clean.shape))[:, None], labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkpoint", type=Path, help="a .safetensors file")
    parser.add_argument("--steps", type=int, default=500, help="to take in this run")
    parser.add_argument("--side", type=int, default=32, help="of an image, in pixels")
    options = parser.parse_args()

    tr.random.seed(0)  # a checkpoint restores its own random state
    model = UNet([8, 16, 32])
    optimizer = tr.optim.Adam(model.parameters(), lr=0.01)
    step_count = 0
    if options.checkpoint.exists():
        step_count = int(tr.load_checkpoint(options.checkpoint, model, optimizer)["steps"])

    def compute_loss(images: tr.Array, labels: tr.Array) -> tr.Array:
        return F.cross_entropy(model(images), labels)

    @tr.compile
    def step() -> Any:
        loss, grads = tr.value_and_grad(compute_loss, model.parameters())(
            *generate_batch(8, options.side)
        )
        optimizer.step(grads)
        return loss

    for _ in range(options.steps):
        loss = step()
        step_count += 1
        if step_count % 20 == 0:  # reading waits for the device
            print(f"step {step_count}: loss {loss:.4f}")
    tr.save_checkpoint(options.checkpoint, model, optimizer, {"steps": str(step_count)})

    images, labels = generate_batch(8, options.side)
    print(f"{tr.mean(tr.argmax(model(images), axis=1) == labels):.1%} of new pixels are right")


if __name__ == "__main__":
    main()
