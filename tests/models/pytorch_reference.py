"""Writes inputs for the pretrained examples, and PyTorch's outputs, to the directory argv[1]."""

import json
import sys
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from PIL import Image


def make_noise_image(size):
    """Returns multi-octave noise, which has detail at every scale like a photograph."""
    rng = np.random.default_rng(0)
    octaves = [Image.fromarray(rng.integers(0, 256, (n, n, 3), np.uint8)) for n in (3, 9, 40, 300)]
    pixels = np.mean([octave.resize(size) for octave in octaves], axis=0)
    return Image.fromarray(np.clip(2 * pixels - 128, 0, 255).astype(np.uint8))


def write_resnet_reference(name, output_directory):
    model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    preprocess = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    labels = {}
    for image, size in {"wide": (641, 480), "small": (100, 333)}.items():
        make_noise_image(size).save(
            output_directory / f"{image}.png"
        )  # not JPEG, whose decoders differ in rounding
        logits = model(preprocess(make_noise_image(size))[None])[0].numpy()
        np.save(output_directory / f"{image}.npy", logits)
        labels[image] = timm.data.ImageNetInfo().index_to_description(logits.argmax())
    return {"labels": labels}


def write_gpt2_reference(name, output_directory):
    model = transformers.GPT2LMHeadModel.from_pretrained(name).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def generate_greedy(prompt, token_count):
        return model.generate(torch.tensor([prompt]), max_new_tokens=token_count)[0].tolist()

    # Includes the first and last token ids, whose embeddings may be in different partitions.
    tokens = [*tokenizer.encode(Path(__file__).read_text())[:127], 50256, 0, 50255]
    np.save(output_directory / "gpt2.npy", model(torch.tensor([tokens])).logits[0].numpy())
    prompt = "A treadle is a lever worked by the foot. On a loom, it"
    return {
        "tokens": tokens,
        "greedy after 124": generate_greedy(tokens[:124], 10)[124:],
        "prompt": prompt,
        "text": tokenizer.decode(
            generate_greedy(tokenizer.encode(prompt), 40), skip_special_tokens=True
        ),
    }


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    output_directory = Path(sys.argv[1])
    output_directory.mkdir(exist_ok=True)
    reference = write_resnet_reference(
        "timm/resnet18.a1_in1k", output_directory
    ) | write_gpt2_reference("openai-community/gpt2", output_directory)
    (output_directory / "reference.json").write_text(json.dumps(reference))
