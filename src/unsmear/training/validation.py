"""Scores and sample pictures on held-out data, which is cut and degraded the same way every time."""

from collections import defaultdict
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor

from unsmear.models.devices import fastest_precision
from unsmear.training.batches import batches
from unsmear.training.sources import Sources
from unsmear.training.trainer import Trainer

_BATCH, _BATCHES = 8, 8


class Validation:
    def __init__(self, trainer: Trainer, sources: Sources) -> None:
        self.trainer = trainer
        recipe = replace(trainer.recipe, batch=min(_BATCH, trainer.recipe.batch), repeats=1, turns=1)
        self.batches = list(islice(batches(recipe, sources, -1, trainer.accelerator.device), _BATCHES))

    @torch.no_grad()
    def __call__(self) -> tuple[dict[str, float], Tensor]:
        """Mean scores, each beside the input's own, and a (3, H, W) sheet whose rows are input, result and target."""
        objective, scores, sheet = self.trainer.objective, defaultdict(list), None
        for batch in self.batches:
            with fastest_precision(batch.degraded.device):
                assessed, restored = objective.assess(self.trainer.average, batch)
            for name, values in assessed.items():
                scores[name].append(values.float())
            if sheet is None:
                sheet = torch.cat([torch.cat(list(row), 2) for row in (batch.degraded, restored, batch.target)], 1)
        assert sheet is not None
        return {name: round(torch.cat(values).mean().item(), 4) for name, values in sorted(scores.items())}, sheet.cpu()
