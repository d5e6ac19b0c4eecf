"""Losses that compare a restored picture with its target, and the fast restorers' objective."""

from dataclasses import dataclass

import torch
from torch import Tensor

from unsmear.evaluation.lpips import LPIPS
from unsmear.models.model import FastRestorer, Model
from unsmear.nets.unet import WIDTHS
from unsmear.training.objective import Batch, Objective, continued, scaled, spectral_l1

_FLAT_WEIGHT, _FLAT_TILES, _FLAT_SIDE = 0.03, 2, 64


@dataclass(frozen=True)
class Fidelity:
    """Weights beside L1's, which is 1."""

    spectral: float = 1
    perceptual: float = 0
    perceptual_share: float = 1  # of each batch: LPIPS costs several times what the restorer does
    perceptual_stages: int = 5


class FidelityObjective(Objective):
    multiple = 16

    def __init__(self, fidelity: Fidelity) -> None:
        super().__init__()
        self.fidelity = fidelity
        self.lpips = LPIPS(fidelity.perceptual_stages) if fidelity.perceptual else None

    def compare(self, restored: Tensor, target: Tensor) -> dict[str, Tensor]:
        error = restored - target
        terms = {"l1": error.abs().mean(), "spectral": spectral_l1(error)}
        loss = terms["l1"] + self.fidelity.spectral * terms["spectral"]
        if self.lpips is not None:
            count = max(1, round(len(target) * self.fidelity.perceptual_share))
            terms["lpips"] = self.lpips(restored[:count], target[:count]).mean()
            loss = loss + self.fidelity.perceptual * terms["lpips"]
        return terms | {"loss": loss}

    def scores(self, pictures: Tensor, target: Tensor) -> dict[str, Tensor]:
        return super().scores(pictures, target) | ({"lpips": self.lpips(pictures, target)} if self.lpips else {})


class RestorerObjective(FidelityObjective):
    def __init__(self, start: Model | None, width: float, fidelity: Fidelity) -> None:
        super().__init__(fidelity)
        self.model = continued(start, FastRestorer) if start else FastRestorer([scaled(w, width) for w in WIDTHS])

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        terms = self.compare(self.model(batch.degraded), batch.target)
        flat = self._change_to_flat_colours(batch.degraded)
        return terms | {"flat": flat, "loss": terms["loss"] + _FLAT_WEIGHT * flat}

    def _change_to_flat_colours(self, like: Tensor) -> Tensor:
        """Zero padding tints the corners of a flat picture: too few pixels for a mean, so this takes a high norm."""
        side = min(_FLAT_SIDE, like.shape[2])
        colours = torch.rand(_FLAT_TILES, 3, 1, 1, device=like.device).mul(1.3).sub(0.15).clamp(0, 1)
        tiles = colours.expand(-1, -1, side, side)
        return ((self.model(tiles) - tiles).pow(4).sum((1, 2, 3)) + 1e-12).pow(0.25).mean()
