"""Where blur conditions come from when they are not measured: folders of them, and chance."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import torch
import torch.nn.functional as F

from unsmear.data.random_motion import MotionDistribution
from unsmear.data.sample import Dice
from unsmear.errors import UsageError
from unsmear.media.files import find_pictures
from unsmear.models.reblurrers import FULL_MAGNITUDE
from unsmear.physics.filters import wave_pattern
from unsmear.physics.motion_field import MotionField

FOLDER = "conditions"  # beside blur/ and sharp/
KEEP_APART = f"move each set's conditions into its own folder of pairs, as {FOLDER}/"
_SAMPLED = 32
_MOVEMENTS = MotionDistribution(length=(3, 56), shaky=0)  # a field holds straight streaks only


def find_conditions(folders: Iterable[Path]) -> dict[str, Path]:
    """The `.npy` files below the folders, by the name of the pair that each belongs to (see `condition_name`)."""
    found: dict[str, Path] = {}
    for folder in folders:
        if not folder.is_dir():
            raise UsageError(f"{folder}: not a folder")
        root = folder / FOLDER if (folder / FOLDER).is_dir() else folder
        for path in find_pictures(root, {".npy"}):
            if (first := found.setdefault(path.relative_to(root).as_posix(), path)) != path:
                raise UsageError(f"{first} and {path} share a name: {KEEP_APART}")
    _refuse_normalised(found.values())
    return found


def _refuse_normalised(conditions: Iterable[Path]) -> None:
    """Those of ID-Blau's generated set, which lie in a folder called condition, are not in pixels."""
    longest = 0.0
    for path in [path for path in conditions if "condition" in path.absolute().parts][:_SAMPLED]:
        with suppress(UsageError):  # named when it is used
            if (longest := max(longest, MotionField.load(path).magnitude.max().item())) > 1:
                return
    if longest:
        raise UsageError(
            f"conditions such as {path} have no streak over 1 px: if they are of ID-Blau's generated set, "
            f"multiply their third plane by {FULL_MAGNITUDE:g}, and otherwise rename their folder"
        )


def condition_name(picture: str) -> str:
    """train/clip/000001.png has train/clip/000001.npy, as in ID-Blau's GOPRO_flow."""
    return Path(picture).with_suffix(".npy").as_posix()


def stretched(field: MotionField, height: int, width: int) -> MotionField:
    """One picture's field laid over another picture. Streaks keep their lengths in pixels."""
    planes = field.planes.reshape(-1, *field.planes.shape[-3:])
    return MotionField(F.interpolate(planes, (height, width), mode="nearest-exact"))  # opposite vectors must not mix


def random_field(height: int, width: int, seed: int = 0) -> MotionField:
    """A plausible (3, H, W) condition: the camera's movement with parallax, and at times things that move alone."""
    dice, blank = Dice([seed], "field"), torch.empty(1, 1, height, width)
    camera, own = (
        _MOVEMENTS.draw(seeds, height, width).motion(blank, seeds).displacement
        for seeds in (dice.seeds(), dice.seeds())
    )
    pattern = wave_pattern(dice.normal((1, 16, 4)), dice.uniform(0.04, 0.15) * max(height, width), height, width)
    things = ((pattern - dice.uniform(0.6, 1.4)) * 8).clamp(0, 1) * dice.chance(_MOVEMENTS.objects)
    return MotionField.from_displacement(camera.lerp(own, things)[0])
