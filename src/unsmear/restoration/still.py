"""Restoring single pictures: the choice of model, the working scale, strength, grey and CMYK."""

from functools import cache
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from unsmear.errors import UsageError
from unsmear.media.picture import Picture, check_size
from unsmear.models.devices import choose_device
from unsmear.models.model import Model, Run
from unsmear.models.tiler import Progress, Tiler, ignore
from unsmear.models.weights import load

KINDS = ("motion", "turbulence")
_SCALES = (0.05, 4)


@cache
def _default_model(kind: str, device: torch.device) -> Model:
    return load(kind).to(device)


class Restorer:
    """A model on its device, with the settings to apply it. `unsmear.restore` describes the arguments."""

    def __init__(
        self,
        kind: str = "motion",
        *,
        model: str | Path | Model | None = None,
        strength: float = 1.0,
        scale: float = 1.0,
        steps: int | None = None,
        seed: int = 0,
        device: str | torch.device = "auto",
    ) -> None:
        if kind not in KINDS:
            raise UsageError(f"kind must be {' or '.join(KINDS)}, not {kind!r}")
        if not 0 <= strength <= 1:
            raise UsageError(f"strength must be from 0 to 1, not {strength}")
        if not _SCALES[0] <= scale <= _SCALES[1]:
            raise UsageError(f"scale must be from {_SCALES[0]} to {_SCALES[1]}, not {scale}")
        if not 0 <= seed < 2**63:
            raise UsageError(f"seed must be from 0 to 2**63 - 1, not {seed}")
        self.strength, self.scale, self.steps, self.seed = strength, scale, steps, seed
        self.tiler = Tiler(choose_device(device))
        if model is None:
            self.model = _default_model(kind, self.tiler.device)
        else:
            self.model = (model if isinstance(model, Model) else load(model)).to(self.tiler.device)
        self.model.check_steps(steps)

    @torch.no_grad()
    def __call__(self, images: Tensor, progress: Progress = ignore) -> Tensor:
        """Restore float (B, C, H, W) pictures, where C is 1 for grey, 3 for RGB and 4 for CMYK.

        Values lie in [0, 1]; a picture that reaches beyond is fitted into that range and back.
        The result has the input's shape, type and device.
        """
        low, high = (bound.view(-1, 1, 1, 1) for bound in _extremes(images))
        if not (low.isfinite() & high.isfinite()).all():
            raise UsageError("the picture holds NaN or infinite values")
        if self.strength == 0:
            progress(1)
            return images.clone()
        low, high = low.clamp(max=0), high.clamp(min=1)
        if (high - low == 1).all():
            return self._restore_channels(images.float(), progress).to(images.dtype)
        fitted = (images.float() - low) / (high - low)
        return (self._restore_channels(fitted, progress) * (high - low) + low).to(images.dtype)

    def pictures(self, pictures: list[Picture], progress: Progress = ignore) -> list[Picture]:
        """Restore pictures of one shape together."""
        if self.strength == 0:
            progress(1)
            return pictures
        planes = [picture.tensor().permute(1, 2, 0) for picture in pictures]
        batch = (torch.stack(planes) if len(planes) > 1 else planes[0][None]).permute(0, 3, 1, 2)
        return [picture.with_tensor(image) for picture, image in zip(pictures, self(batch, progress), strict=True)]

    def _restore_channels(self, images: Tensor, progress: Progress) -> Tensor:
        if images.shape[1] == 4:  # the inverted inks are a colour and a grey picture, which keeps the black plate apart
            plates = (1 - images).split(3, dim=1)
            return 1 - torch.cat([self._restore_channels(x, lambda share: progress(share / 2)) for x in plates], 1)
        colour = images.expand(-1, 3, -1, -1)
        change = self._change(colour, progress)
        for one, image in zip(change, colour, strict=True):
            if torch.equal(image[0], image[1]) and torch.equal(image[0], image[2]):  # grey must gain no tint
                one.copy_(one.mean(0))
        return change[:, : images.shape[1]].mul_(self.strength).add_(images).clamp_(0, 1)

    def _change(self, images: Tensor, progress: Progress) -> Tensor:
        """What the model adds. Only this is resized, so detail that is finer than the working scale is kept."""
        size = images.shape[-2:]
        working_size = [max(1, round(side * self.scale)) for side in size]
        check_size(*working_size[::-1])
        working = images if self.scale == 1 else _resize(images, working_size).clamp_(0, 1)
        run = Run(self.tiler, [self.seed] * len(images), self.steps, progress)
        change = self.model.restore(working, run).clamp_(0, 1).sub_(working)
        return change if self.scale == 1 else _resize(change, list(size))


def _extremes(images: Tensor) -> tuple[Tensor, Tensor]:
    # Reducing in memory order is many times faster than across channels-last strides.
    stored = images.permute(0, 2, 3, 1) if images.stride(1) == 1 else images
    bounds = torch.stack([torch.stack(image.aminmax()) for image in stored]).float()
    return bounds[:, 0], bounds[:, 1]


def _resize(images: Tensor, size: list[int]) -> Tensor:
    # Antialiased resizing is missing from some devices, and costs little beside the network.
    return F.interpolate(images.cpu(), size, mode="bicubic", antialias=True).to(images.device)
