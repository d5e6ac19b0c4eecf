"""Random motion blur, wide enough that a restorer trained on it carries over to real photographs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from unsmear.data.footage import Footage
from unsmear.data.sample import Degraded, Dice, records
from unsmear.data.scenery import depth_inside_blobs
from unsmear.physics.exposure import MovingObject, expose
from unsmear.physics.filters import gaussian_blur
from unsmear.physics.motion import MOVEMENTS, MotionBlur
from unsmear.physics.motion_field import LONGEST
from unsmear.physics.seeds import Seed, seeds_for
from unsmear.physics.settings import require, require_images, require_range, spread

_MOST_LAMPS = 12
_LEAST_COVER = 0.1  # a smaller object counts as less blur
_WIDEST_GHOST_GAP = 4.5  # pixels between the copies in blur made from fast video
_FOOTAGE = Footage(haze=0.25, shallow=0.2, noise=(0.0003, 0.04), compressed=0.4, sharp=0.08)


@dataclass(frozen=True)
class MotionDistribution:
    """Makes training pairs from sharp pictures. Plain numbers are shares of the pictures."""

    length: tuple[float, float] = (1.5, 64)  # pixels; half log-uniform, half even over the range's lower half
    shaky: float = 0.36  # a thin curved trail outweighs the straight streak; the others bend a little
    turning: float = 0.3
    zooming: float = 0.15
    parallax: tuple[float, float] = (0.02, 0.35)  # log-uniform
    ghosted: float = 0.4  # an average of a few frames, like most published test sets
    linear: float = 0.6  # the others average sRGB values, as those sets also do
    highlights: float = 0.2
    objects: float = 0.33  # something in front moves on its own
    tripod: float = 0.15  # of those: the camera stands still
    night: float = 0.12  # darkened, with small lamps far brighter than white
    soft: float = 0.35  # a soft lens, which is in the target too
    footage: Footage = _FOOTAGE

    def __post_init__(self) -> None:
        require_range("length", self.length, 0, LONGEST)
        require_range("parallax", self.parallax, 0, 2)
        for share in (
            "shaky",
            "turning",
            "zooming",
            "ghosted",
            "linear",
            "highlights",
            "objects",
            "tripod",
            "night",
            "soft",
        ):
            require(share, getattr(self, share), 0, 1)

    def draw(self, seeds: Sequence[int], height: int, width: int) -> MotionBlur:
        """The camera's movement alone, for pictures of this size: one set of settings for each seed."""
        dice = Dice(seeds, "motion")
        common = dice.uniform(self.length[0], sum(self.length) / 2)
        size = torch.where(dice.chance(0.5), dice.log_uniform(*self.length), common)
        shaky = dice.chance(self.shaky)
        bend = torch.where(shaky, dice.uniform(0.4, 1), dice.uniform(0, 0.2) * (self.shaky > 0))
        straight = size * (1 - bend**2).sqrt()
        radius = max(math.hypot(height, width) / 2, self.length[1], 1)
        turn, zoom = (dice.chance(share) * dice.uniform(-1, 1) for share in (self.turning, self.zooming))
        ghosts = torch.maximum(dice.uniform(6.5, 15.5).round(), (size / _WIDEST_GHOST_GAP).ceil())
        return MotionBlur(
            length=straight * (1 - torch.maximum(turn**2, zoom**2)),  # the fastest turns have their centre in view
            angle=dice.uniform(0, 360),
            rotation=(turn * straight / radius).rad2deg(),
            zoom=zoom * straight / radius,
            shake=size * bend,
            parallax=dice.log_uniform(*self.parallax),
            parallax_scale=dice.uniform(0.13, 0.4),
            highlights=dice.chance(self.highlights) * dice.log_uniform(0.5, 16),
            frames=ghosts * (dice.chance(self.ghosted) & ~shaky),
            linear=dice.chance(self.linear),
        )

    def __call__(self, images: Tensor, seed: Seed = None) -> Degraded:
        """Degrade grey or RGB (B, C, H, W) pictures in [0, 1]. Borders reflect.

        `blur_px` among the parameters is the length of the streaks: the mean of `Motion.extent` over what moves.
        """
        require_images(images)
        seeds, size = seeds_for(seed, len(images)), images.shape[2:]
        dice = Dice(seeds, "motion scene")
        softness = dice.chance(self.soft) * dice.uniform(0.3, 0.9)
        night, occluded = dice.chance(self.night), dice.chance(self.objects)
        scene = self.footage.scene(images, seeds)
        if len(rows := softness.nonzero()[:, 0]):
            scene[rows] = gaussian_blur(scene[rows], softness[rows])

        blur, still = self.draw(seeds, *size), occluded & dice.chance(self.tripod)
        if still.any():
            stopped: dict[str, Any] = {name: getattr(blur, name) * ~still for name in MOVEMENTS}
            blur = replace(blur, **stopped)
        light, motion, settings = blur.to_light(scene), blur.motion(scene, seeds), blur.settings(len(seeds))
        if len(rows := night.nonzero()[:, 0]):
            light[rows] = _at_night(light[rows], _some(seeds, rows))
        exposed, extent = torch.empty_like(light), motion.extent()
        if len(rows := (~occluded).nonzero()[:, 0]):
            exposed[rows] = expose(light[rows], motion.of(rows), frames=settings["frames"][rows])
        fronts: dict[int, dict[str, Any]] = {}
        if len(rows := occluded.nonzero()[:, 0]):
            front, drawn = self._object(light[rows], _some(seeds, rows))
            exposed[rows] = expose(light[rows], motion.of(rows), [front], settings["frames"][rows])
            light[rows] = light[rows].lerp(front.picture, front.matte)
            extent[rows] = extent[rows].lerp(front.motion.extent(), front.matte.to(extent))
            cover = front.matte.mean((1, 2, 3), keepdim=True).clamp(min=_LEAST_COVER)
            extent[rows] /= torch.where(spread(still[rows], cover) > 0, cover, 1)
            fronts = dict(zip(rows.tolist(), drawn, strict=True))

        parameters = records(
            blur_px=extent.mean((1, 2, 3)),
            motion=records(**settings),
            object=[fronts.get(row) for row in range(len(seeds))],
            night=night,
            softness=softness,
        )
        target = blur.to_values(light)
        return self.footage.record(Degraded(blur.to_values(exposed), target, parameters), target, seeds)

    def _object(self, light: Tensor, seeds: Sequence[int]) -> tuple[MovingObject, list[dict[str, Any]]]:
        """Blobs cut from the same picture upside down, so that no picture depends on the rest of its batch."""
        dice, (height, width) = Dice(seeds, "object"), light.shape[2:]
        matte = (depth_inside_blobs(light, dice, (0.05, 0.2), (0.2, 1)) + 0.5).clamp(0, 1)
        own_seeds = dice.seeds()
        blur = self.draw(own_seeds, height, width)
        drawn = blur.settings(len(seeds))
        for shared in ("highlights", "frames", "linear"):
            del drawn[shared]
        front = MovingObject(light.flip(2, 3), matte, blur.motion(light, own_seeds))
        return front, records(**drawn, seed=own_seeds, cover=matte.mean((1, 2, 3)))


def _at_night(light: Tensor, seeds: Sequence[int]) -> Tensor:
    """Darken the scene and scatter lamps, whose trails draw the shake itself."""
    dice, lamps = Dice(seeds, "night"), (_MOST_LAMPS, 1)
    radius = dice.uniform(0.5, 2, lamps).to(light)
    down, across = (
        torch.exp(-0.5 * ((torch.arange(size).to(light) - dice.uniform(0, size, lamps).to(light)) / radius) ** 2)
        for size in light.shape[2:]
    )
    lit = torch.arange(_MOST_LAMPS) < dice.uniform(0, _MOST_LAMPS)[:, None]
    power = lit * 10 ** dice.uniform(0, 1.8, (_MOST_LAMPS,))
    colour = power[:, None] * dice.uniform(0.15, 1, (3, _MOST_LAMPS))[:, : light.shape[1]]
    glow = (colour.to(light)[..., None] * down[:, None]).mT @ across[:, None]
    return light * spread(dice.log_uniform(0.03, 0.5), light) + glow


def _some(seeds: Sequence[int], rows: Tensor) -> list[int]:
    return [seeds[row] for row in rows.tolist()]


WIDE = MotionDistribution()
