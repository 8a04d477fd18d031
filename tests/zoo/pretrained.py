"""Trained models from Hugging Face."""

import json
import shutil
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from transformers import (
    AutoModel,
    AutoModelForImageClassification,
    AutoModelForObjectDetection,
    AutoModelForSequenceClassification,
)

from tests.zoo import Tensors
from tests.zoo.pytorch import Inputs, pictures, save, seeded


def sentences(rows: int, length: int) -> Tensors:
    """Random words of BERT's vocabulary. Each row is padded more than the one before."""
    ids = np.random.default_rng(length).integers(1000, 30000, (rows, length))
    mask = (np.arange(length) < length - 2 * np.arange(rows)[:, None]).astype(np.int64)
    return {"input_ids": ids * mask, "attention_mask": mask}


def minilm(folder: Path) -> list[Tensors]:
    for name in ("onnx/model.onnx", "tokenizer.json"):
        shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", name), folder / Path(name).name)
    samples = [sentences(1, 128), sentences(5, 19)]
    return [{**s, "token_type_ids": np.zeros_like(s["input_ids"])} for s in samples]


class Outputs(torch.nn.Module):
    """A Transformers model that takes its inputs in order, and returns the outputs named."""

    def __init__(self, model: torch.nn.Module, inputs: list[str], outputs: list[str]) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.model(**dict(zip(self.inputs, tensors, strict=True)))
        return tuple(result[name] for name in self.outputs)


def transformer(
    folder: Path, model: torch.nn.Module, samples: list[Inputs], outputs: list[str]
) -> list[Tensors]:
    return save(folder, Outputs(model, list(samples[0]), outputs).eval(), samples, outputs)


def texts() -> list[Inputs]:
    samples = (sentences(1, 40), sentences(5, 19))
    return [{name: torch.from_numpy(ids) for name, ids in s.items()} for s in samples]


def microsoft_resnet50(folder: Path) -> list[Tensors]:
    model = seeded(AutoModelForImageClassification.from_pretrained, "microsoft/resnet-50")
    labels = [model.config.id2label[index] for index in range(model.config.num_labels)]
    (folder / "labels.txt").write_text("".join(f"{label}\n" for label in labels))
    # The checkpoint's own image processor is torchvision's transform but for these two details.
    image = {"preset": "imagenet", "filter": "bicubic", "crop_rounding": "down"}
    (folder / "config.json").write_text(json.dumps({"image": image}))
    torch.onnx.export(
        model.eval(),
        (torch.zeros(2, 3, 224, 224),),
        folder / "model.onnx",
        input_names=["pixel_values"],
        output_names=["logits"],
        dynamic_shapes=({0: "batch"},),
        external_data=False,
        verbose=False,
    )
    return [{"pixel_values": pictures(rows).numpy()} for rows in (1, 5)]


def vit(folder: Path) -> list[Tensors]:
    model = seeded(AutoModelForImageClassification.from_pretrained, "google/vit-base-patch16-224")
    return transformer(folder, model, [{"pixel_values": pictures(n)} for n in (1, 3)], ["logits"])


def detr(folder: Path) -> list[Tensors]:
    model = seeded(AutoModelForObjectDetection.from_pretrained, "facebook/detr-resnet-50")
    samples = [{"pixel_values": pictures(*shape)} for shape in ((1, 300, 417), (2, 256, 320))]
    return transformer(folder, model, samples, ["logits", "pred_boxes"])


def distilbert(folder: Path) -> list[Tensors]:
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model = seeded(AutoModelForSequenceClassification.from_pretrained, name)
    return transformer(folder, model, texts(), ["logits"])


def whisper_encoder(folder: Path) -> list[Tensors]:
    model = seeded(AutoModel.from_pretrained, "openai/whisper-tiny").encoder
    samples = [{"input_features": 0.5 * torch.randn(rows, 80, 3000)} for rows in (1, 2)]
    return transformer(folder, model, samples, ["last_hidden_state"])
