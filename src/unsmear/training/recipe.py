"""What a recipe names: data, objective and schedule."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from torch import Tensor
from torch.optim import Optimizer

from unsmear.data.sample import Distribution
from unsmear.errors import UsageError
from unsmear.models.model import Model
from unsmear.training.objective import Objective


def no_labels(parameters: dict[str, Any]) -> list[float]:
    return []


@dataclass(frozen=True)
class Phase:
    """Another shape of batch, for progressive training."""

    start: float  # as a share of the schedule's steps
    crop: int
    batch: int


@dataclass(frozen=True)
class Recipe:
    name: str
    kind: str  # of blur
    objective: Callable[[Model | None, float], Objective]  # from the starting weights, if any, and the width
    optimisers: Callable[[Objective], list[Optimizer]]

    distribution: Distribution | None  # degrades sharp pictures; None needs pairs
    batch: int  # over all processes
    crop: int
    margin: int = 32  # degraded with the crop and then cut off, so that blur enters from outside, as in a photograph
    zoom: tuple[float, float] = (1, 1)  # sharp pictures are resized by a factor in this range
    lettering: float = 0  # the share of sharp crops that are drawn signs
    coded: float = 0  # the share of sharp crops that also pass through H.264, once they are degraded
    pair_share: float = 0.5  # of each batch, when there are both pairs and sharp pictures
    needs_sharp: bool = False  # what it teaches is simulated, so pairs alone would be plain fine-tuning
    labels: Callable[[dict[str, Any]], list[float]] = no_labels  # from a sample's parameters, which a pair lacks
    repeats: int = 1  # steps that share a batch, for an objective that sees only a random part of it each time
    turns: int = 1  # up to 4: a GPU is shown each batch so many ways round, since it learns faster than it simulates
    reblurs: bool = False  # learns from sharp to blurred, and needs each pair's condition
    phases: tuple[Phase, ...] = ()  # replace `crop` and `batch` as the steps go by

    steps: int = 100_000  # the length of the schedule
    rate: float = 1e-4
    final_rate: float = 0
    warmup: int = 0  # steps
    decay: Literal["cosine", "linear"] = "cosine"
    decay_span: tuple[float, float] = (0, 1)  # the shares of the schedule between which the rate falls
    clip: float | None = None  # of the model's gradient norm
    ema: float = 0.999
    width: float = 1  # multiplies a new network's channels
    start: str | None = None  # the weights to start from, unless others are given
    fine_tuning_rate: float | None = None  # replaces `rate` when there are starting weights

    def __post_init__(self) -> None:
        for name in ("batch", "crop", "steps", "rate", "width"):
            if not 0 < getattr(self, name) < math.inf:
                raise UsageError(f"{name} must be above 0, not {getattr(self, name)}")

    def at(self, step: int) -> "Recipe":
        """The recipe with the crop and batch of this step's phase."""
        begun = [phase for phase in self.phases if step >= phase.start * self.steps]
        return replace(self, crop=begun[-1].crop, batch=begun[-1].batch) if begun else self

    def without_margin(self, pictures: Tensor) -> Tensor:
        inner = slice(self.margin, self.margin + self.crop)
        return pictures[..., inner, inner]

    def rate_at(self, step: int, elapsed: float) -> float:
        """The learning rate after `step` steps, which are the share `elapsed` of the schedule."""
        elapsed = min(1, elapsed)
        fallen = max(0, elapsed - self.decay_span[0]) / (self.decay_span[1] - self.decay_span[0])
        left = (1 + math.cos(math.pi * fallen)) / 2 if self.decay == "cosine" else 1 - fallen
        # A short schedule still spends no more than a twentieth of itself on warming up.
        warm = min(1, max((step + 1) / (self.warmup + 1), 20 * elapsed))
        final = min(self.final_rate, self.rate)
        return warm * (final + (self.rate - final) * left)
