"""What the PyTorch exports share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from tests.zoo import Tensors

Inputs = dict[str, torch.Tensor]


def pictures(count: int, height: int = 224, width: int = 224) -> torch.Tensor:
    """Random images with blotches of colour. Plain noise would look alike after any pooling."""
    blotches = torch.nn.functional.interpolate(
        torch.randn(count, 3, 6, 6), (height, width), mode="bilinear"
    )
    return blotches + 0.5 * torch.randn(count, 3, height, width)


def seeded(build: Callable[..., torch.nn.Module], *args: Any, **options: Any) -> torch.nn.Module:
    torch.manual_seed(0)
    return build(*args, **options).eval()


def calibrate(model: torch.nn.Module, images: Any) -> torch.nn.Module:
    """Gives batch normalization the statistics of `images`, and a scale and shift to fold.

    With its initial statistics, the signal dies out and every input gets the same answer.
    """
    kinds = (torch.nn.BatchNorm1d, torch.nn.BatchNorm2d)
    layers = [layer for layer in model.modules() if isinstance(layer, kinds)]
    for layer in layers:
        # Small scales and positive shifts keep a random network from amplifying rounding errors.
        torch.nn.init.uniform_(layer.weight, 0.4, 0.8)
        torch.nn.init.uniform_(layer.bias, 0.1, 0.5)
        layer.momentum = 1.0
        layer.train()
    with torch.no_grad():
        model(images)
    return model.eval()


def save(
    folder: Path,
    model: torch.nn.Module,
    samples: list[Inputs],
    outputs: list[str],
    **options: Any,
) -> list[Tensors]:
    """Exports with the last sample. An axis is free if the samples differ in its length.

    The folder's name picks the exporter. Inputs are passed in order, and named by their keys.
    """
    example = samples[-1]
    free = {
        name: {
            axis: "batch" if axis == 0 else f"axis{axis}"
            for axis, length in enumerate(tensor.shape)
            if length != samples[0][name].shape[axis]
        }
        for name, tensor in example.items()
    }
    if options.setdefault("dynamo", not folder.name.endswith("_torchscript")):
        shapes = torch.export.ShapesCollection()
        for name, tensor in example.items():
            shapes[tensor] = dict.fromkeys(free[name], torch.export.Dim.DYNAMIC)
        arguments = tuple(example.values())
        options.update(dynamic_shapes=shapes.dynamic_shapes(model, arguments), verbose=False)
    else:
        options.update(dynamic_axes=free, opset_version=17)
    with torch.no_grad():
        torch.onnx.export(
            model,
            tuple(example.values()),
            folder / "model.onnx",
            input_names=list(example),
            output_names=outputs,
            **options,
        )
    return [{name: tensor.numpy() for name, tensor in sample.items()} for sample in samples]
