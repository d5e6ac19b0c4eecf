"""Blurring sharp pictures along conditions, by physics or by a reblurrer."""

from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from unsmear.data.condition_edits import edit_field, is_fixed, parse_edits
from unsmear.data.conditions import condition_name, find_conditions, random_field, stretched
from unsmear.data.layouts import split_of
from unsmear.data.sample import Degraded
from unsmear.errors import UnsmearError, UsageError
from unsmear.media.files import sha256
from unsmear.models.model import Model, Run
from unsmear.models.reblurrers import Reblurrer, physical_blur
from unsmear.models.tiler import Tiler
from unsmear.models.weights import checksum, on_device
from unsmear.physics.motion_field import MotionField
from unsmear.physics.seeds import Seed, derive, seeds_for
from unsmear.physics.settings import require_images


def load_reblurrer(model: str | Path | Model, device: torch.device) -> Reblurrer:
    loaded = on_device(model, device)
    if not isinstance(loaded, Reblurrer):
        raise UsageError(f"model must be one that adds blur, such as reblur, not a {loaded.architecture} model")
    return loaded


@torch.no_grad()
def reblur(
    images: Tensor,
    field: MotionField,
    model: str | Path | Model | None = "reblur",
    *,
    seed: Seed = 0,
    steps: int | None = None,
) -> Tensor:
    """Blur grey or RGB (B, C, H, W) pictures in [0, 1] along a field, on their device. No `model` is physics alone."""
    require_images(images)
    if model is None:
        return physical_blur(images, field)
    if images.shape[1] not in (1, 3):
        raise UsageError(f"images must have 1 or 3 channels, not {images.shape[1]}")
    run = Run(Tiler(images.device), seeds_for(seed, len(images)), steps)
    blurred = load_reblurrer(model, images.device).reblur(images.float().expand(-1, 3, -1, -1), field, run)
    return (blurred if images.shape[1] == 3 else blurred.mean(1, keepdim=True)).to(images.dtype)


class ConditionedBlur:
    """Makes ID-Blau's pairs. A picture takes the condition of its own name, else any from the folder, else chance's."""

    def __init__(
        self, conditions: Path | None, edit: str, model: str | Path | Model | None, device: torch.device
    ) -> None:
        parse_edits(edit)
        self.edit, self.model = edit, None if model is None else load_reblurrer(model, device)
        self.conditions = find_conditions([conditions] if conditions else [])
        self.lent = [name for name in self.conditions if split_of(Path(name)) in (None, "train")]
        if conditions and not self.lent:
            raise UnsmearError(f"{conditions} holds no conditions" + " outside test folders" * bool(self.conditions))
        self._model_crc32 = self.model and checksum(self.model.state_dict())
        self._digest = cache(lambda name: sha256(self.conditions[name]) if name in self.conditions else None)
        self._misfits: set[str] = set()

    def borrows(self, name: str) -> bool:
        """Whether a picture has no condition of its name, or was found to differ from it in size."""
        return condition_name(name) not in self.conditions or name in self._misfits

    def repeats(self, name: str) -> bool:
        """Whether a picture gets the same blur from every seed."""
        one_condition = condition_name(name) in self.conditions or len(self.lent) == 1
        return one_condition and is_fixed(self.edit) and not (self.model and self.model.stochastic)

    def matches(self, drawn: dict[str, Any]) -> dict[str, bool]:
        """Whether the model and the conditions still hold what made a pair, as far as its parameters tell."""
        now = self._fingerprints(drawn.get("condition"))
        names = {"model": "model_crc32", "conditions": "condition_sha256"}
        return {name: drawn[key] == now[key] for name, key in names.items() if key in drawn}

    def _fingerprints(self, condition: str | None) -> dict[str, Any]:
        return {"condition_sha256": self._digest(condition), "model_crc32": self._model_crc32}

    def __call__(self, image: Tensor, seed: int, name: str, turn: int) -> Degraded:
        """Blur one (1, C, H, W) picture. `turn` is its number plus the variant's, which the paper's edit follows."""
        chosen: str | None = condition_name(name)
        if chosen not in self.conditions:
            chosen = self.lent[derive(seed, "condition") % len(self.lent)] if self.lent else None
        height, width = image.shape[2:]
        field = MotionField.load(self.conditions[chosen]) if chosen else random_field(height, width, seed)
        if field.planes.shape[-2:] != (height, width):
            self._misfits.add(name)
        field = edit_field(stretched(field, height, width), self.edit, seed, turn)
        drawn = {"condition": chosen, "seed": seed, "blur_px": field.magnitude.mean().item()} | self._fingerprints(
            chosen
        )
        return Degraded(reblur(image, field, self.model, seed=seed), image, [drawn])
