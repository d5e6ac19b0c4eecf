"""The objective of the estimator's judge: a whole picture's blur, from what the finished patch network reads."""

from itertools import islice
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from unsmear.data.random_blur import SHARPEST
from unsmear.errors import UsageError
from unsmear.models.estimator import EVIDENCE, Estimator
from unsmear.models.model import Model
from unsmear.restoration.patches import MOST_PATCHES, read_levels
from unsmear.training.estimation import EstimatorObjective, blur_labels, halved_labels, reading_losses, reading_scores
from unsmear.training.objective import Batch, Objective

_MEMORY, _RECALLED = 20_000, 128  # pictures; one costs hundreds of times more to make and read than to learn from
_HALVED = 0.12  # of the pictures are seen from the next level of the pyramid up
_DISTURBANCE = 0.1


def picture_labels(parameters: dict[str, Any]) -> list[float]:
    """A picture that nothing blurred is sharp, however soft its parts. Turbulence ripples, however little it blurs."""
    changes: dict[str, dict[str, Any]] = {"none": {"width_px": SHARPEST}, "turbulence": {"cause": "ripple"}}
    return blur_labels(parameters | changes.get(parameters["cause"], {}))


class JudgeObjective(Objective):
    """Each step remembers the evidence of its batch, and learns from a random part of all that it remembers."""

    _ddp_params_and_buffers_to_ignore = ("evidence", "labels", "seen")  # each process keeps its own
    model: Estimator
    evidence: Tensor
    labels: Tensor
    seen: Tensor

    def __init__(self, start: Model | None, width: float) -> None:
        if start is None:
            raise UsageError("this recipe needs a trained patch network: leave out width")
        super().__init__()
        self.model = EstimatorObjective(start, width).model.requires_grad_(False)
        self.model.judge.requires_grad_(True)
        self.register_buffer("evidence", torch.zeros(_MEMORY, 3, MOST_PATCHES, 1 + EVIDENCE, dtype=torch.float16))
        self.register_buffer("labels", torch.zeros(_MEMORY, 4))
        self.register_buffer("seen", torch.tensor(0))

    @torch.compiler.disable
    def forward(self, batch: Batch) -> dict[str, Tensor]:
        rows = (self.seen + torch.arange(len(batch.labels), device=self.seen.device)) % _MEMORY
        self.evidence[rows], self.labels[rows] = _three_levels(self.model, batch).half(), batch.labels
        self.seen += len(rows)
        rows = torch.randint(min(int(self.seen), _MEMORY), (_RECALLED,))
        levels, labels = _varied(self.evidence[rows].float(), self.labels[rows])
        return reading_losses(self.model.verdict(*levels.unbind(1)), labels)

    def assess(self, model: Model, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        assert isinstance(model, Estimator)
        fine, coarse, _ = _three_levels(model, batch).unbind(1)
        return reading_scores(model.verdict(fine, coarse), batch.labels), batch.degraded


@torch.no_grad()
def _three_levels(model: Estimator, batch: Batch) -> Tensor:
    """(B, 3, MOST_PATCHES, 1 + EVIDENCE)"""
    with torch.autocast(batch.degraded.device.type, enabled=False):  # as in use
        levels = list(islice(read_levels(model, batch.degraded[:, :1]), 3))
    padded = [F.pad(level, (0, 0, 0, MOST_PATCHES - level.shape[1])) for level in levels]
    return torch.stack(padded, 1).to(batch.labels.device)


def _varied(levels: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Two levels of each picture, with some patches ignored and the readings a little disturbed, and its labels."""
    halving, thinning = torch.rand(2, len(levels), 1, 1, 1, device=levels.device)
    counted, readings = torch.where(halving < _HALVED, levels[:, 1:], levels[:, :2]).tensor_split([1], 3)
    counted = counted * (torch.rand_like(counted) > 0.8 * thinning**3)
    readings = readings + _DISTURBANCE * torch.randn_like(readings)
    return torch.cat([counted, readings], 3), halved_labels(labels, halving < _HALVED)
