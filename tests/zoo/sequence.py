"""Recurrent networks, with seeded weights."""

from pathlib import Path

import torch

from tests.zoo import Tensors
from tests.zoo.pytorch import save, seeded


class Tagger(torch.nn.Module):
    """Recurrent layers that answer at every step."""

    def __init__(self, layers: torch.nn.Module) -> None:
        super().__init__()
        self.layers = layers

    def forward(self, steps: torch.Tensor) -> torch.Tensor:
        return self.layers(steps)[0]


def lstm(folder: Path) -> list[Tensors]:
    layers = seeded(torch.nn.LSTM, 128, 256, num_layers=2, batch_first=True)
    samples = [{"steps": torch.randn(rows, length, 128)} for rows, length in ((1, 64), (5, 9))]
    return save(folder, Tagger(layers).eval(), samples, ["states"])


def gru(folder: Path) -> list[Tensors]:
    layers = seeded(torch.nn.GRU, 20, 36, num_layers=2, batch_first=True, bidirectional=True)
    samples = [{"steps": torch.randn(rows, length, 20)} for rows, length in ((1, 30), (5, 9))]
    return save(folder, Tagger(layers).eval(), samples, ["states"])
