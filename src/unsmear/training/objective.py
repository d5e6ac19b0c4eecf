"""What the loop asks of any recipe's networks and losses."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from unsmear.errors import UsageError
from unsmear.models.model import Model, Run
from unsmear.models.tiler import Tiler

_NO_FIELD = torch.empty(0)


@dataclass(frozen=True)
class Batch:
    degraded: Tensor  # (B, 3, H, W) in [0, 1]
    target: Tensor
    labels: Tensor  # (B, K): what the recipe reads from the simulator's parameters, and NaN for a pair from disk
    field: Tensor = _NO_FIELD  # for a reblurrer, the planes of the `MotionField` that turns `degraded` into `target`


class Objective(nn.Module):
    """The model that a run produces, with whatever else its losses need.

    Calling it on a batch gives named scalars, of which "loss" is minimised. It may draw from torch's global
    generator, which the loop seeds from the step.
    """

    multiple: ClassVar[int] = 1  # of the crop's side
    validation_steps: ClassVar[int | None] = None
    replayable: ClassVar[bool] = False  # every call runs the same kernels, and none reads a value on the CPU
    own_frozen_parts: ClassVar[tuple[str, ...]] = ()  # a checkpoint leaves out the others, which are pretrained
    model: Model

    def preview(self, model: Model, batch: Batch) -> Tensor:
        """What `model`, an average of `self.model` over recent steps, makes of the batch."""
        run = Run(Tiler(batch.degraded.device), range(len(batch.degraded)), self.validation_steps)
        return model.restore(batch.degraded, run).clamp(0, 1)

    def assess(self, model: Model, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        """Validation scores of `model`, each beside the input's own, and the pictures to show."""
        restored, own = self.preview(model, batch), self.scores(batch.degraded, batch.target)
        return self.scores(restored, batch.target) | {f"{name}_input": own[name] for name in own}, restored

    def scores(self, pictures: Tensor, target: Tensor) -> dict[str, Tensor]:
        """Validation scores, (B,) each. PSNR is capped, since a picture that was kept sharp has no error."""
        return {"psnr": -10 * (pictures - target).square().mean((1, 2, 3)).clamp(min=1e-5).log10()}


def scaled(width: int, factor: float) -> int:
    """A layer's width in a narrower or wider network: a multiple of 8, as fast kernels want."""
    return max(8, round(width * factor / 8) * 8)


def continued[AnyModel: Model](start: Model, kind: type[AnyModel]) -> AnyModel:
    if not isinstance(start, kind):
        raise UsageError(f"this recipe starts from {kind.architecture} weights, not {start.architecture}")
    return start


def charbonnier(error: Tensor) -> Tensor:
    return (error.float().square() + 1e-6).sqrt().mean()


@torch.compiler.disable  # the compiler has no complex arithmetic
def spectral_l1(error: Tensor) -> Tensor:
    return torch.view_as_real(torch.fft.rfft2(error.float(), norm="ortho")).abs().mean()
