"""Trains the bundled model, and writes its folder: python models/train_digits.py models/digits

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI Machine
Learning Repository), as scikit-learn ships it: 1,797 images of 8x8 pixels, light on dark. The
sample is one of the images that training never sees.
"""

import argparse
import json
from pathlib import Path

import torch
from PIL import Image
from sklearn.datasets import load_digits
from torch import nn

CONFIG = {"image": {"resize": "exact", "scale": 1 / 255}}
HELD_OUT = 297
SAMPLE_DIGIT = 7


def train(images: torch.Tensor, digits: torch.Tensor) -> nn.Module:
    model = nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.3),
        nn.Linear(32 * 4 * 4, 10),
    )
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3)
    for _ in range(20):
        for rows in torch.randperm(len(images)).split(50):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[rows]), digits[rows]).backward()
            optimizer.step()
    return model.eval()


def export(model: nn.Module, path: Path) -> None:
    program = torch.onnx.export(
        model,
        (torch.zeros(2, 1, 8, 8),),
        input_names=["image"],
        output_names=["logits"],
        dynamic_shapes=({0: "batch"},),
        verbose=False,
    )
    # The exporter notes stack traces, which hold the paths of whoever ran it.
    for node in program.model.graph:
        node.metadata_props.clear()
    program.save(path, external_data=False)


def main(folder: Path) -> None:
    torch.manual_seed(0)
    data = load_digits()
    pixels = torch.tensor(data.images * 255 / 16).round().to(torch.uint8)
    images, digits = pixels[:, None] / 255, torch.tensor(data.target)

    model = train(images[HELD_OUT:], digits[HELD_OUT:])
    right = model(images[:HELD_OUT]).argmax(1) == digits[:HELD_OUT]
    print(f"{right.sum()} of {HELD_OUT} held-out images are right")

    folder.mkdir(parents=True, exist_ok=True)
    export(model, folder / "model.onnx")
    (folder / "config.json").write_text(json.dumps(CONFIG, indent=2) + "\n")
    (folder / "labels.txt").write_text("".join(f"{digit}\n" for digit in range(10)))
    Image.fromarray(pixels[digits == SAMPLE_DIGIT][0].numpy()).save(folder / "sample.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    main(parser.parse_args().folder)
