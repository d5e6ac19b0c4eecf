"""Blurring sharp pictures along conditions, by physics or by a reblurrer."""

from pathlib import Path

import torch
from torch import Tensor

from unsmear.data.condition_edits import edit_field, parse_edits
from unsmear.data.conditions import condition_name, find_conditions, random_field, stretched
from unsmear.data.layouts import split_of
from unsmear.data.sample import Degraded
from unsmear.errors import UnsmearError, UsageError
from unsmear.models.model import Model, Run
from unsmear.models.reblurrers import Reblurrer, physical_blur
from unsmear.models.tiler import Tiler
from unsmear.models.weights import load
from unsmear.physics.motion_field import MotionField
from unsmear.physics.seeds import Seed, derive, seeds_for
from unsmear.physics.settings import require_images


def load_reblurrer(model: str | Path | Model) -> Reblurrer:
    loaded = model if isinstance(model, Model) else load(model)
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
    blurred = load_reblurrer(model).to(images.device).reblur(images.float().expand(-1, 3, -1, -1), field, run)
    return (blurred if images.shape[1] == 3 else blurred.mean(1, keepdim=True)).to(images.dtype)


class ConditionedBlur:
    """Makes ID-Blau's pairs. A picture takes the condition of its own name, else any from the folder, else chance's."""

    def __init__(self, conditions: Path | None, edit: str, model: str | Path | Model | None) -> None:
        parse_edits(edit)
        self.edit, self.model = edit, None if model is None else load_reblurrer(model)
        self.conditions = find_conditions([conditions] if conditions else [])
        self.lent = [name for name in self.conditions if split_of(Path(name)) in (None, "train")]
        if conditions and not self.lent:
            raise UnsmearError(f"{conditions} holds no conditions" + " outside test folders" * bool(self.conditions))

    def has_own(self, name: str) -> bool:
        return condition_name(name) in self.conditions

    def __call__(self, image: Tensor, seed: int, name: str, turn: int) -> Degraded:
        """Blur one (1, C, H, W) picture. `turn` is its number plus the variant's, which the paper's edit follows."""
        chosen: str | None = condition_name(name)
        if not self.has_own(name):
            chosen = self.lent[derive(seed, "condition") % len(self.lent)] if self.lent else None
        height, width = image.shape[2:]
        field = MotionField.load(self.conditions[chosen]) if chosen else random_field(height, width, seed)
        field = edit_field(stretched(field, height, width), self.edit, seed, turn)
        drawn = {"condition": chosen, "seed": seed, "blur_px": field.magnitude.mean().item()}
        return Degraded(reblur(image, field, self.model, seed=seed), image, [drawn])
