"""Teaching a restorer something new while it keeps its other answers (Li and Hoiem 2016).

The true picture is a noisy target, since much of its detail is lost for good: at small batches that noise undoes what
long training won. The starting model's own answer is a target with none.
"""

import copy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from unsmear.errors import UsageError
from unsmear.models.model import Model
from unsmear.training.fidelity import Fidelity, RestorerObjective
from unsmear.training.objective import Batch


def anchor_labels(parameters: dict[str, Any]) -> list[float]:
    """1 for a photograph that a simulator degraded. Signs, sharp pictures and pairs keep their true targets."""
    return [float(bool(parameters) and not parameters["sign"] and not parameters["sharp"])]


class AnchoredObjective(RestorerObjective):
    replayable = False
    own_frozen_parts = ("anchor",)

    def __init__(self, start: Model | None, width: float, fidelity: Fidelity) -> None:
        if start is None:
            raise UsageError("this recipe continues a trained restorer: leave out width")
        super().__init__(start, width, fidelity)
        self.anchor = copy.deepcopy(self.model).requires_grad_(False)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return super().forward(replace(batch, target=self._targets(batch)))

    @torch.compiler.disable  # the number of photographs varies
    @torch.no_grad()
    def _targets(self, batch: Batch) -> Tensor:
        rows, shown = batch.labels[:, 0].nonzero()[:, 0], self._shown_to_anchor(batch)
        return batch.target.index_copy(0, rows, self.anchor(shown[rows])) if len(rows) else batch.target

    def _shown_to_anchor(self, batch: Batch) -> Tensor:
        return batch.degraded


def invariant_labels(parameters: dict[str, Any]) -> list[float]:
    """1 for anything simulated. Pairs keep their true targets."""
    return [float(bool(parameters))]


class InvariantObjective(AnchoredObjective):
    """For a batch whose targets are still blurred, and lack only some later damage: answer as if it were not there."""

    def assess(self, model: Model, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        return super().assess(model, replace(batch, target=self._targets(batch)))

    def _shown_to_anchor(self, batch: Batch) -> Tensor:
        return batch.target
