"""Two distributions as one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from unsmear.data.sample import Degraded, Dice

Distribution = Callable[[Tensor, Sequence[int]], Degraded]


@dataclass(frozen=True)
class Mixture:
    first: Distribution
    second: Distribution
    share: float = 0.5  # of the pictures that `first` degrades

    def __call__(self, images: Tensor, seeds: Sequence[int]) -> Degraded:
        chosen = Dice(seeds, "mixture").chance(self.share)
        degraded, target = torch.empty_like(images), torch.empty_like(images)
        parameters: dict[int, dict[str, Any]] = {}
        for distribution, mask in ((self.first, chosen), (self.second, ~chosen)):
            if rows := mask.nonzero()[:, 0].tolist():
                sample = distribution(images[rows], [seeds[row] for row in rows])
                degraded[rows], target[rows] = sample.degraded, sample.target
                parameters |= zip(rows, sample.parameters, strict=True)
        return Degraded(degraded, target, [parameters[row] for row in range(len(images))])
