"""Fetches microsoft/resnet-50 from Hugging Face and writes a model folder, ready to serve."""

import argparse
import json
from pathlib import Path

import torch
from transformers import AutoModelForImageClassification

SOURCE = "microsoft/resnet-50"

# The checkpoint's own image processor is torchvision's transform but for these two details.
CONFIG = {"image": {"preset": "imagenet", "filter": "bicubic", "crop_rounding": "down"}}


def fetch(folder: Path) -> None:
    model = AutoModelForImageClassification.from_pretrained(SOURCE).eval()
    folder.mkdir(parents=True, exist_ok=True)
    labels = [model.config.id2label[index] for index in range(model.config.num_labels)]
    (folder / "labels.txt").write_text("".join(f"{label}\n" for label in labels))
    (folder / "config.json").write_text(json.dumps(CONFIG, indent=2) + "\n")
    torch.onnx.export(
        model,
        (torch.zeros(2, 3, 224, 224),),
        folder / "model.onnx",
        input_names=["pixel_values"],
        output_names=["logits"],
        dynamic_shapes=({0: "batch"},),
        external_data=False,
        verbose=False,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write, such as models/resnet50")
    fetch(parser.parse_args().folder)
