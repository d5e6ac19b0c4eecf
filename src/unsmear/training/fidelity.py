"""Losses that compare a restored picture with its target, and the fast restorers' objective."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from unsmear.evaluation.lpips import LPIPS
from unsmear.models.model import FastRestorer, Model
from unsmear.nets.unet import WIDTHS
from unsmear.training.objective import Batch, Objective, continued, scaled, spectral_l1

_FLAT_WEIGHT = 0.01


@dataclass(frozen=True)
class Fidelity:
    """Weights beside L1's, which is 1."""

    spectral: float = 1
    perceptual: float = 0
    perceptual_share: float = 1  # of each batch: LPIPS costs several times what the restorer does
    perceptual_stages: int = 5
    spares_signs: bool = False  # from LPIPS, which would rather see a crisp letter than the right one


def sign_labels(parameters: dict[str, Any]) -> list[float]:
    """What `spares_signs` needs."""
    return [float(parameters.get("sign", False))]


class FidelityObjective(Objective):
    multiple = 16
    replayable = True

    def __init__(self, fidelity: Fidelity) -> None:
        super().__init__()
        self.fidelity = fidelity
        self.lpips = LPIPS(fidelity.perceptual_stages) if fidelity.perceptual else None

    def compare(self, restore: Callable[[Tensor], Tensor], batch: Batch) -> dict[str, Tensor]:
        """The losses of what `restore` makes of the batch's degraded pictures, with one flat colour after them."""
        colour = torch.rand(1, 3, 1, 1, device=batch.degraded.device).mul(1.3).sub(0.15).clamp(0, 1)
        answers = restore(torch.cat([batch.degraded, colour.expand_as(batch.degraded[:1])]))
        restored, error = answers[:-1], answers[:-1] - batch.target
        # Zero padding tints the corners of a flat picture: too few pixels for a mean, so this takes a high norm.
        terms = {"l1": error.abs().mean(), "flat": ((answers[-1:] - colour).pow(4).sum() + 1e-12).pow(0.25)}
        loss = terms["l1"] + _FLAT_WEIGHT * terms["flat"]
        if self.lpips is not None:
            rows = self._perceived(batch)
            terms["lpips"] = self.lpips(restored[rows], batch.target[rows]).mean()
            loss = loss + self.fidelity.perceptual * terms["lpips"]
        terms["spectral"] = spectral_l1(error)
        return terms | {"loss": loss + self.fidelity.spectral * terms["spectral"]}

    def _perceived(self, batch: Batch) -> Tensor | slice:
        count = max(1, round(len(batch.target) * self.fidelity.perceptual_share))
        return batch.labels[:, 0].argsort(stable=True)[:count] if self.fidelity.spares_signs else slice(count)

    def scores(self, pictures: Tensor, target: Tensor) -> dict[str, Tensor]:
        return super().scores(pictures, target) | ({"lpips": self.lpips(pictures, target)} if self.lpips else {})


class RestorerObjective(FidelityObjective):
    def __init__(self, start: Model | None, width: float, fidelity: Fidelity) -> None:
        super().__init__(fidelity)
        self.model = continued(start, FastRestorer) if start else FastRestorer([scaled(w, width) for w in WIDTHS])

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self.compare(self.model, batch)
