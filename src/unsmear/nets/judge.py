"""A small network that reads a whole picture's blur from the readings of its patches, in any order and number."""

import torch
from torch import Tensor, nn


class Judge(nn.Module):
    """A set network (Zaheer et al. 2017) over the patches of two neighbouring levels of a pyramid."""

    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__()
        self.each = nn.ModuleList(
            nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width + 1)) for _ in range(2)
        )
        self.all = nn.Sequential(
            nn.Linear(2 * (width + inputs), 2 * width),
            nn.SiLU(),
            nn.Linear(2 * width, width),
            nn.SiLU(),
            nn.Linear(width, outputs),
        )

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        """(B, N, 1 + inputs) each, to (B, outputs). A patch's first value is 1, or 0 if it is to be ignored."""
        pooled = []
        with torch.autocast(fine.device.type, enabled=False):
            for each, patches in zip(self.each, (fine, coarse), strict=True):
                counted, readings = patches[..., :1], patches[..., 1:]
                learned = each(readings)
                # The logarithm lets a few sure patches count: a subject can be a small part of its picture.
                pooled.append(_mean(learned[..., 1:].sigmoid(), counted).add(0.003).log().add(2) / 2)
                pooled.append(_mean(readings, counted * learned[..., :1].clamp(-10, 10).exp()))
            return self.all(torch.cat(pooled, 1))


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum(1) / weights.sum(1).clamp(min=1e-6)
