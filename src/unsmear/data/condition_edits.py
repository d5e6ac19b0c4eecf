"""ID-Blau's edits of a blur condition, which give one sharp picture many blurs.

Every edit changes the vectors and leaves the map where it is, on the objects that it belongs to.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from unsmear.errors import UsageError
from unsmear.models.reblurrers import FULL_MAGNITUDE
from unsmear.physics.motion_field import LONGEST, MotionField
from unsmear.physics.seeds import derive, seeds_for

Range = tuple[float, float]
Step = Callable[[MotionField, np.random.Generator], MotionField]


@dataclass(frozen=True)
class MagnitudePreset:
    """Ranges of one random k, in units of z = pixels/147. Which applies depends on m, the mean of z."""

    still: float  # τ: below this m, a coin picks `invert` or `flat_still`
    invert: Range  # z ← k − z
    flat_still: Range  # z ← k
    flat_moving: Range  # z ← k, a quarter of the time
    scale: dict[float, Range]  # z ← k·z, by the first bound that m exceeds


MAGNITUDES = {
    "m10": MagnitudePreset(0.1, (0.1, 0.2), (0.03, 0.12), (0.03, 0.12), {0.3: (0.1, 0.3), 0: (0.2, 0.4)}),
    "m20": MagnitudePreset(0.075, (0.15, 0.2), (0.075, 0.15), (0.05, 0.2), {0.3: (0.1, 0.9), 0: (0.5, 2)}),
    "m40": MagnitudePreset(0.1, (0.2, 0.3), (0.2, 0.3), (0.2, 0.4), {0.4: (0.8, 1.2), 0.2: (1.2, 1.5), 0: (1.5, 2.5)}),
    "m60": MagnitudePreset(0.1, (0.35, 0.45), (0.3, 0.5), (0.3, 0.5), {0.4: (0.8, 1.2), 0.2: (1.5, 2), 0: (2.5, 4.5)}),
    "m80": MagnitudePreset(0.1, (0.5, 0.7), (0.5, 0.7), (0.5, 0.7), {0.4: (1.2, 1.5), 0.2: (2, 3), 0: (4, 6)}),
}
EDITS = (
    "direction[=DEG], rotate[=DEG], flip[=x|y|xy], scale=FACTOR, camera[=PX[:DEG]], orient, "
    "m10, m20, m30, m40, m60, m80 or paper"
)


def with_direction(field: MotionField, degrees: float) -> MotionField:
    """One direction everywhere. All angles here are counter-clockwise from the x axis, as displayed."""
    return _joined(_unit(degrees, field).expand_as(field.direction), field.magnitude)


def rotated(field: MotionField, degrees: float) -> MotionField:
    (cos, minus_sin), (x, y) = _unit(degrees, field), field.direction.split(1, -3)
    return _joined(torch.cat([cos * x - minus_sin * y, minus_sin * x + cos * y], -3), field.magnitude)


def flipped(field: MotionField, axes: str) -> MotionField:
    """Negate the components named in `axes`: "x", "y" or "xy"."""
    signs = field.planes.new_tensor([-1 if axis in axes else 1 for axis in "xy"]).view(2, 1, 1)
    return _joined(field.direction * signs, field.magnitude)


def scaled(field: MotionField, factor: float) -> MotionField:
    return _joined(field.direction, (field.magnitude * factor).clamp(max=LONGEST))


def with_camera_motion(field: MotionField, pixels: float, degrees: float) -> MotionField:
    moved = field.displacement + pixels * _unit(degrees, field)
    return MotionField.from_displacement(moved * (0.999 * LONGEST / moved.norm(dim=-3, keepdim=True)).clamp(max=1))


def reoriented(field: MotionField, rng: np.random.Generator) -> MotionField:
    """The authors' strategy O."""
    if rng.random() < 0.5:
        return flipped(field, "".join(axis for axis in "xy" if rng.random() < 0.5))
    return with_direction(field, 90 * rng.integers(4).item())


def with_magnitudes(field: MotionField, preset: MagnitudePreset, rng: np.random.Generator) -> MotionField:
    z = (field.magnitude / FULL_MAGNITUDE).clamp(max=1)
    mean, coin = z.mean().item(), rng.random()
    if mean < preset.still:
        z = rng.uniform(*preset.invert) - z if coin < 0.5 else torch.full_like(z, rng.uniform(*preset.flat_still))
    elif coin < 0.25:
        z = torch.full_like(z, rng.uniform(*preset.flat_moving))
    else:
        z = z * rng.uniform(*next(factors for bound, factors in preset.scale.items() if mean > bound))
    # Pixels that stood still have no direction yet.
    pointing = field.direction.square().sum(-3, keepdim=True) > 0.98
    direction = torch.where(pointing, field.direction, _unit(rng.uniform(0, 360), field))
    return _joined(direction, z.clamp(0, 1) * FULL_MAGNITUDE)


def edit_field(field: MotionField, edit: str, seed: int = 0, turn: int = 0) -> MotionField:
    """Apply edits such as "m10,rotate=30" in order. Where a value is left out, it is drawn from `seed`.

    "paper" is "m10,rotate" where `turn` is even and "orient" where it is odd. Each field of a batch is edited alone.
    """
    if field.planes.ndim == 4 and len(field.planes) > 1:
        each = zip(field.planes, seeds_for(seed, len(field.planes)), strict=True)
        return MotionField(torch.stack([edit_field(MotionField(one), edit, own, turn).planes for one, own in each]))
    rng = np.random.default_rng(derive(seed, "edit"))
    for step in parse_edits(edit, turn):
        field = step(field, rng)
    return field


def parse_edits(edit: str, turn: int = 0) -> list[Step]:
    words = [word.strip() for word in edit.lower().split(",")] if edit else []
    paper = ["orient"] if turn % 2 else ["m10", "rotate"]
    return [_step(each) for word in words for each in (paper if word == "paper" else [word])]


def is_fixed(edit: str) -> bool:
    """Whether valid edits leave no value to be drawn."""
    words = (word.partition("=") for word in edit.lower().split(",") if word)
    return all(given.strip() and (name.strip() != "camera" or ":" in given) for name, _, given in words)


def _step(word: str) -> Step:
    name, _, given = word.partition("=")
    if name == "flip" and given in ("", "x", "y", "xy"):
        return lambda field, rng: flipped(field, given or rng.choice(["x", "y", "xy"]))
    try:
        values = [float(part) for part in given.split(":")] if given else []
    except ValueError:
        values = [math.nan]

    def value(index: int, drawn: float) -> float:
        return values[index] if index < len(values) else float(drawn)

    match name, values if all(map(math.isfinite, values)) else None:
        case "direction", [] | [_]:
            return lambda field, rng: with_direction(field, value(0, rng.uniform(0, 360)))
        case "rotate", [] | [_]:
            return lambda field, rng: rotated(field, value(0, rng.integers(1, 360).item()))
        case "scale", [factor] if factor >= 0:
            return lambda field, rng: scaled(field, factor)
        case "camera", [] | [_] | [_, _] if 0 <= value(0, 0) <= LONGEST / 2:
            return lambda field, rng: with_camera_motion(
                field, value(0, rng.uniform(4, 32)), value(1, rng.uniform(0, 360))
            )
        case "orient", []:
            return reoriented
        case "m30", []:
            return lambda field, rng: with_magnitudes(field, MAGNITUDES[rng.choice(["m20", "m40"])], rng)
        case _, [] if name in MAGNITUDES:
            return lambda field, rng: with_magnitudes(field, MAGNITUDES[name], rng)
    raise UsageError(f"edit must be {EDITS}, not {word!r}")


def _unit(degrees: float, like: MotionField) -> Tensor:
    angle = math.radians(degrees)
    return like.planes.new_tensor([math.cos(angle), -math.sin(angle)]).view(2, 1, 1)  # y points down


def _joined(direction: Tensor, magnitude: Tensor) -> MotionField:
    return MotionField(torch.cat([direction, magnitude], -3))
