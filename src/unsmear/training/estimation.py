"""The estimator's objective: the kind and the sizes of the blur, from one patch of each picture."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from unsmear.data.random_blur import SHARPEST
from unsmear.models.estimator import WIDTHS, Estimator, Readings, halved, interest
from unsmear.models.model import Model
from unsmear.nets.estimator import PATCH
from unsmear.training.objective import Batch, Objective, continued, scaled

_HALVED = 0.2  # of the pictures are seen as on the next level of a pyramid
_SOFT, _SHORTEST_STREAK = 2.4, 2.5  # pixels from which blur is worth removing
_LARGEST = (24, 64)  # width and streak; a patch cannot tell larger ones apart


def blur_labels(parameters: dict[str, Any]) -> list[float]:
    """The width and the streak in pixels, and whether the picture is out of focus or rippled."""
    return [parameters["width_px"], parameters["streak_px"], *(parameters["cause"] == x for x in ("focus", "ripple"))]


class EstimatorObjective(Objective):
    multiple = 32
    model: Estimator

    def __init__(self, start: Model | None, width: float) -> None:
        super().__init__()
        self.model = continued(start, Estimator) if start else Estimator([scaled(w, width) for w in WIDTHS])
        self.model.judge.requires_grad_(False)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        patches, labels = _random_views(batch.degraded[:, :1], batch.labels)
        return reading_losses(self.model(patches), labels)

    def assess(self, model: Model, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        return reading_scores(model(batch.degraded[:, :1, :PATCH, :PATCH]), batch.labels), batch.degraded


def reading_losses(readings: Readings, labels: Tensor) -> dict[str, Tensor]:
    kinds, errors, counted = _compare(readings, labels)
    kind = F.cross_entropy(readings.logits, kinds)
    # Laplace's likelihood, with each term weighted so that doubting a patch does not stop it from teaching.
    likelihood = (errors / readings.doubts + readings.doubts.log()) * readings.doubts.detach().sqrt()
    octaves = (errors * counted).sum() / counted.sum()
    return {"loss": kind + (likelihood * counted).mean(), "kind": kind, "octaves": octaves}


def reading_scores(readings: Readings, labels: Tensor) -> dict[str, Tensor]:
    """How often the kind is right, and the width's error in octaves."""
    kinds, errors, _ = _compare(readings, labels)
    return {"kind_right": readings.logits.argmax(1) == kinds.argmax(1), "width_error": errors[:, 0]}


def _compare(readings: Readings, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The true shares of each finding, the errors of the sizes, and how much each counts: only motion has streaks."""
    (width, streak), (focus, rippled) = labels[:, :2].clamp(min=SHARPEST).unbind(1), labels[:, 2:].unbind(1)
    soft = torch.sigmoid(8 * (width / _SOFT).log2()).maximum(rippled)
    motion = torch.sigmoid(7 * (streak / (1.2 * width).clamp(min=_SHORTEST_STREAK)).log2())
    still = 1 - motion
    kinds = torch.stack([still * (1 - soft), motion, still * soft * (1 - focus), still * soft * focus], 1)
    sizes = torch.stack([width.clamp(max=_LARGEST[0]), streak.clamp(max=_LARGEST[1])], 1).log2()
    return kinds, (readings.sizes - sizes).abs(), torch.stack([torch.ones_like(motion), motion], 1)


def _random_views(pictures: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """A turned patch of each picture, the more telling of two, with the blur's sizes in that patch's pixels."""
    count, device, side = len(pictures), pictures.device, min(PATCH, pictures.shape[2] // 2)
    windows = pictures[:, 0].unfold(1, side, 1).unfold(2, side, 1)
    first, second = (
        windows[torch.arange(count, device=device), *torch.randint(windows.shape[1], (2, count), device=device)][
            :, None
        ]
        for _ in range(2)
    )
    patches = torch.where((interest(first) > interest(second)).view(-1, 1, 1, 1), first, second)
    reduced, *turns = (torch.rand(count, 1, 1, 1, device=device) < share for share in (_HALVED, 0.5, 0.5, 0.5, 0.3))
    patches = torch.where(reduced, halved(pictures)[..., :side, :side], patches)
    for chosen, turn in zip(
        turns, (lambda x: x.flip(2), lambda x: x.flip(3), lambda x: x.mT, lambda x: 1 - x), strict=True
    ):
        patches = torch.where(chosen, turn(patches), patches)
    return patches, halved_labels(labels, reduced)


def halved_labels(labels: Tensor, chosen: Tensor) -> Tensor:
    return torch.cat([labels[:, :2] / (1 + chosen.view(-1, 1)), labels[:, 2:]], 1)
