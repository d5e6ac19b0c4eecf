"""Restoring single pictures: the choice of model, the working scale, strength, grey and CMYK."""

import copy
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Literal, Self, cast

import torch
from torch import Tensor

from unsmear.errors import UsageError
from unsmear.media.picture import Picture, check_size
from unsmear.media.transparency import visible, with_visible
from unsmear.models.devices import choose_device
from unsmear.models.estimator import NOT_A_RESTORER, Estimator
from unsmear.models.model import FastRestorer, Model, Run
from unsmear.models.reblurrers import ADDS_BLUR, Reblurrer
from unsmear.models.tiler import Progress, Tiler, ignore
from unsmear.models.weights import on_device
from unsmear.restoration.diagnosis import Diagnosis, diagnose, diagnose_each
from unsmear.restoration.focus import NARROWEST, sharper_share, softened
from unsmear.restoration.mesh import without_mesh
from unsmear.restoration.scaling import SCALES, change_at_full_size, resize, softened_scale, working_scales
from unsmear.restoration.tones import as_shown

KINDS = ("motion", "turbulence")
Scale = float | Literal["auto"]


@cache
def _bundled(name: str, device: torch.device) -> Model:
    return on_device(name, device)


@dataclass(frozen=True)
class Choice:
    """How a picture is restored, and why."""

    model: Model | None  # None leaves the picture as it is
    scale: float
    found: Diagnosis | None = None  # None if nothing had to be estimated
    second_scale: float | None = None  # the results at the two scales are averaged
    defocus_px: float = 0  # with a missed focus of this width, the second is softened first and the sharper one wins

    @property
    def note(self) -> str | None:
        """A line for the user, if anything was chosen for them."""
        if self.found is None:
            return None
        if self.model is None:
            return f"found {self.found}; left unchanged"
        kind = "focus" if self.defocus_px else self.model.card.get("kind", self.found.kind)
        overruled = f" as {kind}" if kind != self.found.kind else ""
        alone = self.second_scale in (None, self.scale)
        scales = f"scale {self.scale:g}" if alone else f"scales {self.scale:g} and {self.second_scale:g}"
        return f"found {self.found}; restored{overruled} at {scales}"


class Restorer:
    """A model on its device, with the settings to apply it. `unsmear.restore` describes the arguments.

    `model` is None when each picture's kind decides it.
    """

    def __init__(
        self,
        kind: str = "auto",
        *,
        model: str | Path | Model | None = None,
        strength: float = 1.0,
        scale: Scale = "auto",
        steps: int | None = None,
        seed: int = 0,
        device: str | torch.device = "auto",
    ) -> None:
        if kind not in ("auto", *KINDS, "focus"):
            raise UsageError(f"kind must be auto, {', '.join(KINDS)} or focus, not {kind!r}")
        if not 0 <= strength <= 1:
            raise UsageError(f"strength must be from 0 to 1, not {strength}")
        if scale != "auto" and (isinstance(scale, str) or not SCALES[0] <= scale <= SCALES[1]):
            raise UsageError(f"scale must be auto or from {SCALES[0]} to {SCALES[1]}, not {scale}")
        if not 0 <= seed < 2**63:
            raise UsageError(f"seed must be from 0 to 2**63 - 1, not {seed}")
        self.kind, self.strength, self.scale, self.steps, self.seed = kind, strength, scale, steps, seed
        self.tiler = Tiler(choose_device(device))
        self.choice: Choice | None = None  # for every picture; see `held`
        self.model: Model | None = None
        self._is_default = model is None
        if model is not None:
            self.model = on_device(model, self.tiler.device)
        elif kind != "auto":
            self.model = self._bundled_for(kind)
        if isinstance(self.model, Estimator):
            raise UsageError(NOT_A_RESTORER)
        if isinstance(self.model, Reblurrer):
            raise UsageError(ADDS_BLUR)
        if self.model or steps is not None:
            (self.model or _bundled(KINDS[0], self.tiler.device)).check_steps(steps)

    def choose(self, frames: Tensor, stacked: bool = False) -> Choice:
        """One choice for float (B, C, H, W) views of one scene. Settings that were given are kept."""
        return self._given() or self._suiting(diagnose(self._estimator(), frames), stacked)

    def _choose_each(self, images: Tensor) -> list[Choice]:
        if given := self._given():
            return [given] * len(images)
        return [self._suiting(found) for found in diagnose_each(self._estimator(), images)]

    def _given(self) -> Choice | None:
        """The choice, if nothing has to be estimated."""
        if self.choice or self.model is None:
            return self.choice
        if self.scale != "auto":
            return Choice(self.model, self.scale)
        reach_is_known = isinstance(self.model, FastRestorer) and self.model.card.get("kind") in KINDS
        return None if reach_is_known else Choice(self.model, 1)

    def _suiting(self, found: Diagnosis, stacked: bool = False) -> Choice:
        if self.model is None and found.kind == "sharp":
            return Choice(None, 1, found)
        model = self.model or self._bundled_for(found.kind)
        scale, *second = working_scales(model.card["kind"], found, stacked) if self.scale == "auto" else [self.scale]
        if (found.kind if self.kind == "auto" else self.kind) == "focus" and self._is_default and self.scale == "auto":
            width = max(found.width_px, NARROWEST)
            return Choice(model, scale, found, softened_scale(width), width)
        return Choice(model, scale, found, *second)

    def _bundled_for(self, kind: str) -> Model:
        return _bundled("motion" if kind == "motion" else "turbulence", self.tiler.device)

    def _estimator(self) -> Estimator:
        return cast(Estimator, _bundled("estimator", self.tiler.device))

    def for_kind(self, kind: str) -> Self:
        """A copy that uses the bundled model of this kind."""
        other = copy.copy(self)
        other.kind, other.model = kind, self._bundled_for(kind)
        return other

    def held(self, frames: Tensor, stacked: bool = False) -> Self:
        """A copy that chooses once, from a few (B, C, H, W) frames of a clip, and treats all later frames alike."""
        fixed = copy.copy(self)
        fixed.choice = self.choose(frames, stacked)
        return fixed

    def __call__(self, images: Tensor, progress: Progress = ignore) -> Tensor:
        """Restore float (B, C, H, W) pictures, where C is 1 for grey, 3 for RGB and 4 for CMYK.

        Values lie in [0, 1]; a picture that reaches beyond is fitted into that range and back.
        The result has the input's shape, type and device.
        """
        return self.explained(images, progress)[0]

    @torch.no_grad()
    def explained(self, images: Tensor, progress: Progress = ignore) -> tuple[Tensor, list[Choice]]:
        """What a call returns, and what was chosen for each picture."""
        # A clip's frames must be treated alike, and a model of the user's may have learned from dark pictures.
        shown, spans = as_shown(images, brighten=self._is_default and self.choice is None)
        if self.strength == 0:
            progress(1)
            return images.clone(), [Choice(None, 1)] * len(images)
        choices = self._choose_each(shown)
        restored = self._restore_each(shown, choices, progress)
        if spans is not None:
            restored = restored.sub_(shown).mul_(spans).add_(images)
            restored.clamp_(min=images.amin((1, 2, 3), keepdim=True).float().clamp(max=0))  # against rounding
        restored = restored.to(images.dtype)
        if images.dtype == torch.float64:  # a picture that is left alone keeps all its digits
            untouched = [row for row, choice in enumerate(choices) if choice.model is None]
            restored[untouched] = images[untouched]
        return restored, choices

    def _restore_each(self, images: Tensor, choices: list[Choice], progress: Progress) -> Tensor:
        alike: dict[tuple[Model | None, float, float], list[int]] = {}
        for row, choice in enumerate(choices):
            alike.setdefault((choice.model, choice.scale, choice.defocus_px), []).append(row)
        if len(alike) == 1:
            return self._restore(images, choices[0], progress)
        restored = torch.empty_like(images)
        for rows in alike.values():
            part = partial(_report_part, progress, len(rows) / len(images))
            restored[rows] = self._restore(images[rows], choices[rows[0]], part)
        return restored

    def pictures(self, pictures: list[Picture], progress: Progress = ignore) -> list[Picture]:
        """Restore pictures of one shape together. One that is left unchanged comes back as the same object."""
        return [picture for picture, _ in self.noted_pictures(pictures, progress)]

    def noted_pictures(self, pictures: list[Picture], progress: Progress = ignore) -> list[tuple[Picture, str | None]]:
        """Each restored picture with its `Choice.note`."""
        if self.strength == 0:
            progress(1)
            return [(picture, None) for picture in pictures]
        planes = [visible(picture).permute(1, 2, 0) for picture in pictures]
        batch = (torch.stack(planes) if len(planes) > 1 else planes[0][None]).permute(0, 3, 1, 2)
        return [
            (with_visible(picture, image) if choice.model else picture, choice.note)
            for picture, image, choice in zip(pictures, *self.explained(batch, progress), strict=True)
        ]

    def _restore(self, images: Tensor, choice: Choice, progress: Progress) -> Tensor:
        if choice.model is None:
            progress(1)
            return images.clone()
        if images.shape[1] == 4:  # the inverted inks are a colour and a grey picture, which keeps the black plate apart
            plates, half = (1 - images).split(3, dim=1), partial(_report_part, progress, 0.5)
            return 1 - torch.cat([self._restore(plate, choice, half) for plate in plates], 1)
        colour = images.expand(-1, 3, -1, -1)
        change = self._change(colour, choice, progress)
        for one, image in zip(change, colour, strict=True):
            if torch.equal(image[0], image[1]) and torch.equal(image[0], image[2]):  # grey must gain no tint
                one.copy_(one.mean(0))
        return change[:, : images.shape[1]].mul_(self.strength).add_(images).clamp_(0, 1)

    def _change(self, images: Tensor, choice: Choice, progress: Progress) -> Tensor:
        assert choice.model
        if not choice.second_scale:
            return self._change_at(images, choice.model, choice.scale, progress)
        half = partial(_report_part, progress, 0.5)
        first = self._change_at(images, choice.model, choice.scale, half)
        second = self._change_at(images, choice.model, choice.second_scale, half, choice.defocus_px)
        if choice.defocus_px:
            return first.lerp_(second, sharper_share(images, first, second, choice.defocus_px))
        return first.lerp_(second, 0.5)

    def _change_at(self, images: Tensor, model: Model, scale: float, progress: Progress, defocus: float = 0) -> Tensor:
        size = [max(1, round(side * scale)) for side in images.shape[2:]]
        check_size(*size[::-1])
        working = images if scale == 1 else resize(images, size).clamp_(0, 1)
        run = Run(self.tiler, [self.seed] * len(images), self.steps, progress)
        change = model.restore(softened(working, defocus * scale) if defocus else working, run)
        change = change.clamp_(0, 1).sub_(working)
        if scale < 1:
            change = without_mesh(working, change)
        return change if scale == 1 else change_at_full_size(images, working, change)


def _report_part(progress: Progress, part: float, share: float) -> None:
    progress(part * share)
