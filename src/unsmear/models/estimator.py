"""The model behind `--kind auto` and `--scale auto`: what blurred a picture, and how far."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from unsmear.errors import UsageError
from unsmear.models.model import Model, Run
from unsmear.nets.estimator import PatchNet
from unsmear.nets.judge import Judge

FINDINGS = ("sharp", "motion", "turbulence", "focus")
WIDTHS = (16, 32, 48, 64)
EVIDENCE = 2 * len(FINDINGS) + 5  # numbers that the judge gets from each patch
NOT_A_RESTORER = "the estimator measures blur and restores nothing: leave out --model, and it chooses one"


class Readings(NamedTuple):
    """One row a patch, or a picture. Sizes are the blur's width and its streaks' length, as log₂ of pixels."""

    logits: Tensor  # (N, 4), in the order of FINDINGS
    sizes: Tensor  # (N, 2)
    doubts: Tensor  # (N, 2): the error to expect in each size


class Estimator(Model):
    """`net` reads single patches, and `judge` puts its readings together."""

    architecture = "estimator"

    def __init__(self, widths: Sequence[int] = WIDTHS) -> None:
        super().__init__(widths=list(widths))
        self.net = PatchNet(widths, len(FINDINGS) + 4)
        self.judge = Judge(EVIDENCE, widths[-2], len(FINDINGS) + 4)

    def forward(self, patches: Tensor) -> Readings:
        """Read grey (N, 1, H, W) patches in [0, 1], which are PATCH pixels square unless the picture is smaller."""
        return _readings(self.net(patches))

    def evidence(self, patches: Tensor) -> Tensor:
        """(N, EVIDENCE): the patches' readings and contrast, each brought near to unit size."""
        logits, sizes, doubts = self(patches)
        kinds = [3 * logits.softmax(1) - 1, logits.log_softmax(1).clamp(min=-9) / 2 + 1]
        return torch.cat([*kinds, sizes - 2.5, 2 * doubts.log() + 2, 4 * interest(patches)[:, None] - 2], 1)

    def verdict(self, fine: Tensor, coarse: Tensor) -> Readings:
        """Read whole pictures from the evidence on two levels of a pyramid. Sizes are in the finer one's pixels."""
        return _readings(self.judge(*(level.to(self.net.stem.weight) for level in (fine, coarse))))

    def restore(self, images: Tensor, run: Run) -> Tensor:
        raise UsageError(NOT_A_RESTORER)


def _readings(outputs: Tensor) -> Readings:
    logits, sizes, doubts = outputs.split([len(FINDINGS), 2, 2], 1)
    return Readings(logits, sizes + 2, F.softplus(doubts) + 0.05)


def halved(pictures: Tensor) -> Tensor:
    """The next level of a pyramid: the mean of each 2 × 2 pixels."""
    height, width = (side // 2 * 2 for side in pictures.shape[-2:])
    rows = pictures[..., 0:height:2, :width] + pictures[..., 1:height:2, :width]
    return (rows[..., 0::2] + rows[..., 1::2]).div_(4)


def interest(patches: Tensor) -> Tensor:
    """How much (N, 1, H, W) patches can tell: contrast that is too coarse for noise to add or blur to take away."""
    coarse = F.avg_pool2d(F.interpolate(patches, (16, 16), mode="bilinear"), 2)
    return sum(coarse.diff(dim=axis).abs().sqrt().mean((1, 2, 3)) for axis in (2, 3))  # type: ignore[return-value]
