"""Motion blur, from a description of how the camera moved."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from unsmear.errors import UsageError
from unsmear.physics.bands import by_bands
from unsmear.physics.exposure import MOST_FRAMES, Motion, MovingObject, expose
from unsmear.physics.filters import wave_pattern
from unsmear.physics.light import to_linear, to_srgb
from unsmear.physics.motion_field import LONGEST, MotionField
from unsmear.physics.seeds import Seed, generators, normals, seeds_for
from unsmear.physics.settings import Setting, per_image, require, require_images, spread, where_chosen

_LIMITS = {
    "length": (0, LONGEST),
    "angle": (-math.inf, math.inf),
    "rotation": (-360, 360),
    "zoom": (-1, 1),
    "shake": (0, LONGEST),
    "parallax": (0, 2),
    "parallax_scale": (0.001, 100),
    "highlights": (0, 1000),
    "frames": (0, MOST_FRAMES),
    "linear": (0, 1),
}
MOVEMENTS = ("length", "rotation", "zoom", "shake")  # with these at 0 and no field, nothing moves
_TIMES = torch.linspace(-0.5, 0.5, 129)
_HARMONICS = torch.tensor([1.0, 1.7, 2.6, 3.7, 5.1, 7.3])  # half cycles per exposure
_SWINGS = torch.stack([wave(math.pi * _HARMONICS[:, None] * _TIMES) for wave in (torch.cos, torch.sin)])
_NEARLY_WHITE = 250 / 255


@dataclass(frozen=True, eq=False)
class MotionBlur:
    """The movements during one exposure, which add up. The sharp picture is the middle of the exposure.

    Each setting is one number, or one for each picture of the batch. Only `shake` and `parallax` are random.
    """

    length: Setting = 0.0  # pixels of straight movement
    angle: Setting = 0.0  # its direction in degrees, counter-clockwise from the x axis as displayed
    rotation: Setting = 0.0  # degrees that the picture turns about its centre, counter-clockwise
    zoom: Setting = 0.0  # 0.05 grows the picture by about 5%
    shake: Setting = 0.0  # a random curved trail that spreads light as far as a streak of so many pixels
    parallax: Setting = 0.0  # smooth random variation, as depth causes: its standard deviation over `length`
    parallax_scale: Setting = 0.2  # how smooth, as a share of the picture's longer side
    highlights: Setting = 0.0  # clipped values hid this many times their own light again, and leave bright trails
    frames: Setting = 0  # average so many instants, as blur made from fast video does; 0 is continuous
    linear: Setting = True  # add up light; False averages the sRGB values, as the GoPro data set does
    field: MotionField | None = None  # any movement, pixel by pixel

    def __post_init__(self) -> None:
        for name, limits in _LIMITS.items():
            require(name, getattr(self, name), *limits)
        if not isinstance(self.field, MotionField | None):
            raise UsageError(f"field must be a MotionField, got {type(self.field).__name__}")

    def settings(self, count: int) -> dict[str, Tensor]:
        """Every setting but the field, as one value for each of `count` pictures."""
        return {name: per_image(name, getattr(self, name), count) for name in _LIMITS}

    def __call__(self, images: Tensor, seed: Seed = None, objects: Sequence[MovingObject] = ()) -> Tensor:
        """Blur (B, C, H, W) sRGB pictures in [0, 1]. Borders reflect. Differentiable in the pictures and the field.

        `objects` lie in front, from back to front, and move on their own.
        """
        motion = self.motion(images, seed)
        fronts = [replace(each, picture=self.to_light(each.picture)) for each in objects]
        blurred = self.to_values(expose(self.to_light(images), motion, fronts, self.frames))
        if objects or (moving := self._moving(motion)).all():
            return blurred
        # Not `where_chosen`: a still picture must be a copy, and keep its gradient to the field.
        return torch.where(spread(moving, images) > 0, blurred, images)

    def _moving(self, motion: Motion) -> Tensor:
        """(B,) on the CPU: whether anything moves. The settings tell that sooner than every pixel's path does."""
        if self.field is not None:
            return motion.peak_speed() > 0
        count = len(motion.displacement)
        return torch.stack([per_image(name, getattr(self, name), count) for name in MOVEMENTS]).any(0)

    def motion(self, images: Tensor, seed: Seed = None) -> Motion:
        """The paths that a call with the same pictures and seed would integrate along."""
        require_images(images)
        count, _, height, width = images.shape
        given, seeds = self.settings(count), seeds_for(seed, count)
        like = images.new_empty(0, dtype=torch.promote_types(images.dtype, torch.float32))
        angle, turn = given["angle"].deg2rad(), -given["rotation"].deg2rad()  # y points down
        straight = torch.stack([angle.cos(), -angle.sin()], 1) * given["length"][:, None]
        displacement = straight.to(like)[..., None, None]
        if turn.any() or given["zoom"].any():
            x, y = (torch.arange(size).to(like) - (size - 1) / 2 for size in (width, height))
            by_column = torch.stack([given["zoom"], turn], 1).to(like)[..., None, None] * x
            by_row = torch.stack([-turn, given["zoom"]], 1).to(like)[..., None, None] * y[:, None]
            displacement = displacement + by_column + by_row
        if given["parallax"].any():
            waves = normals(generators(seeds, count, "parallax"), 2, 12, 4).to(like)
            pattern = wave_pattern(waves, given["parallax_scale"] * max(height, width), height, width)
            displacement = displacement + pattern * spread(given["parallax"] * given["length"], like)
        if self.field is not None:
            displacement = displacement + _fitting(self.field, images).to(like)
        displacement = displacement.expand(-1, -1, height, width)
        return Motion(displacement, _arcs(torch.complex(given["zoom"], turn)), _tremor(given["shake"], seeds))

    def to_light(self, images: Tensor) -> Tensor:
        """What the exposure adds up, from sRGB values."""
        linear, highlights = (per_image(name, getattr(self, name), len(images)) for name in ("linear", "highlights"))

        def convert(band: Tensor) -> Tensor:
            light = where_chosen(linear, lambda: to_linear(band), band)
            if not highlights.any():
                return light
            return light + spread(highlights, band) * ((band - _NEARLY_WHITE) / (1 - _NEARLY_WHITE)).clamp(0, 1)

        return by_bands(convert, images)

    def to_values(self, light: Tensor) -> Tensor:
        """sRGB values in [0, 1], from what the exposure added up."""
        linear = per_image("linear", self.linear, len(light))
        return by_bands(lambda band: where_chosen(linear, lambda: to_srgb(band), band).clamp(0, 1), light)


def _fitting(field: MotionField, images: Tensor) -> Tensor:
    shape, wanted = tuple(field.planes.shape), (3, *images.shape[2:])
    if shape not in (wanted, (1, *wanted), (len(images), *wanted)):
        raise UsageError(f"field has shape {shape}, but this picture needs {wanted}")
    return field.displacement


def _arcs(rate: Tensor) -> Tensor | None:
    """Exact paths under steady turning and zooming: dp/dt = v + rate·p gives (1 − exp(−rate·t))/rate times dp/dt."""
    if not rate.any():
        return None
    rate = torch.where(rate == 0, 1e-9, rate)[:, None]
    return -torch.expm1(-rate * _TIMES) / rate


def _tremor(shake: Tensor, seeds: Sequence[int]) -> Tensor | None:
    """Smooth random paths of mean zero. Slow swings are the widest, as in a hand."""
    if not shake.any():
        return None
    weights = torch.view_as_complex(normals(generators(seeds, len(seeds), "shake"), 2, len(_HARMONICS), 1, 2))
    path = (weights * _SWINGS / _HARMONICS[:, None] ** 1.7).sum((1, 2))
    middles = (path[:, 1:] + path[:, :-1]) / 2
    return (path - middles.mean(1, keepdim=True)) * (shake / (12 * middles.var(1, correction=0)).sqrt())[:, None]
