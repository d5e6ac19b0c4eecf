"""Blur of every kind and size, or none, for the estimator to tell apart."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from unsmear.data.footage import CLEAN, Footage
from unsmear.data.random_motion import MotionDistribution
from unsmear.data.random_turbulence import TurbulenceDistribution
from unsmear.data.sample import Degraded, Dice, records
from unsmear.data.scenery import with_backgrounds
from unsmear.physics.defocus import WIDTH_PER_DIAMETER, defocus
from unsmear.physics.filters import gaussian_blur, wave_pattern
from unsmear.physics.light import to_linear, to_srgb
from unsmear.physics.seeds import Seed, seeds_for
from unsmear.physics.settings import require_images, spread
from unsmear.physics.warp import warp

Degrade = Callable[[Tensor, Sequence[int]], Degraded]

SHARPEST = 1.2  # the width of a photograph's finest edges, in pixels
_CAUSES = ("motion", "turbulence", "focus", "ripple", "none")
_SHALLOW = (0.4, 0.05, 0, 0, 1)  # by cause: long lenses focus on infinity
_LEAST_SUBJECT = 0.025  # of a picture's edges
_FWHM = 2.355  # of a Gaussian, over its σ
_CAMERA = Footage(
    flat=0.01, backdrop=0, noise=(0.0005, 0.025), sharpened=0.25, jpeg_quality=(30, 97), captions=0.12, sharp=0
)
# A second generation: the picture was resized, captioned or put through a video codec, and stored again.
_COPY = replace(CLEAN, noise=(0.0002, 0.008), compressed=0.3, jpeg_quality=(40, 97), captions=0.08, bits=8)


@dataclass(frozen=True)
class BlurDistribution:
    """Plain numbers are shares of the pictures. Those that are not smeared or out of focus stay sharp."""

    moved: float = 0.32
    turbulent: float = 0.28
    defocused: float = 0.08
    rippled: float = 0.15  # weak turbulence, which bends edges more than it blurs them
    enlarged: float = 0.28  # of the blurred; this is how blur grows far wider than any restorer reaches
    shallow: float = 0.0  # of the sharp ones, and fewer of the rest: a subject before a defocused background
    backdrop: float = 0.0
    enlargement: tuple[float, float] = (1.1, 4.5)  # log-uniform
    widest: float = 22  # pixels after enlargement; anything wider fills a patch
    disc: tuple[float, float] = (3, 24)  # pixels across, log-uniform
    motion: MotionDistribution = MotionDistribution(  # noqa: RUF009 (it is frozen)
        length=(2.5, 44), objects=0.1, night=0.04, footage=replace(_CAMERA, haze=0.25, noise=(0.0005, 0.015))
    )
    turbulence: TurbulenceDistribution = TurbulenceDistribution(  # noqa: RUF009
        seeing=(0.7, 5), stacked=0.25, defocused=0, mixed=0.4, haloed=0, jittered=0.5, footage=_CAMERA
    )

    def __call__(self, images: Tensor, seed: Seed = None) -> Degraded:
        """Degrade (B, C, H, W) pictures in [0, 1]. The results are grey, which is all that the estimator sees.

        Among the parameters, `streak_px` is the length of the motion, and `width_px` the full width at half maximum
        of all other blur: air, focus, the photograph's own softness and enlargement. `cause` names the blur.
        """
        require_images(images)
        seeds, grey = seeds_for(seed, len(images)), images.mean(1, keepdim=True)
        dice = Dice(seeds, "any blur")
        causes = torch.bucketize(
            dice.uniform(), torch.tensor([self.moved, self.turbulent, self.defocused, self.rippled]).cumsum(0)
        )
        blurred, own_width = causes < _CAUSES.index("none"), _own_width(grey)
        grey, shallow = self._composed(grey, seeds, torch.tensor(_SHALLOW)[causes])
        # At a camera's full size even a sharp subject is soft, and only the far softer background tells.
        grey = gaussian_blur(grey, (shallow & ~blurred) * Dice(seeds, "full size").uniform(-0.8, 1.4).clamp(min=0))
        degraded, target, width, streak = grey.clone(), grey.clone(), *torch.zeros(2, len(seeds))
        degradations: list[Degrade] = [self.motion, self.turbulence, self._missed_focus, _rippled, _in_focus]
        for cause, degrade in enumerate(degradations):
            if len(rows := (causes == cause).nonzero()[:, 0]):
                sample = degrade(grey[rows], [seeds[row] for row in rows])
                degraded[rows], target[rows] = sample.degraded, sample.target
                sizes = torch.tensor([[each["blur_px"], each.get("softness", 0)] for each in sample.parameters])
                width[rows] = _FWHM * sizes[:, 1]
                (streak if _CAUSES[cause] in ("motion", "none") else width)[rows] = sizes[:, 0]

        factor = torch.where(blurred & dice.chance(self.enlarged), dice.log_uniform(*self.enlargement), 1)
        factor = factor.minimum(self.widest / width).clamp(min=1)
        for row in (factor > 1).nonzero()[:, 0].tolist():
            for pictures in (degraded, target):
                pictures[row] = _enlarged(
                    pictures[row], factor[row].item(), "bicubic" if seeds[row] % 3 else "bilinear"
                )
        parameters = records(
            width_px=torch.hypot(width, own_width) * factor,
            streak_px=streak * factor,
            cause=[_CAUSES[cause] for cause in causes],
        )
        copy = _COPY.record(Degraded(degraded, target, parameters), target, dice.seeds())
        return Degraded(copy.degraded.expand_as(images), copy.target.expand_as(images), copy.parameters)

    def _composed(self, grey: Tensor, seeds: Sequence[int], odds: Tensor) -> tuple[Tensor, Tensor]:
        """The scenes, and which of them have a defocused background."""
        dice = Dice(seeds, "composition")
        shallow = dice.uniform() < self.shallow * odds
        scene = with_backgrounds(grey, seeds, shallow, dice.chance(self.backdrop) & ~shallow)
        edges = F.pad(grey.diff(dim=3).abs(), (0, 1))
        subject = (edges * ((scene - grey).abs() < 1e-4)).sum((1, 2, 3)) > _LEAST_SUBJECT * edges.sum((1, 2, 3))
        return torch.where(spread(subject, grey) > 0, scene, grey), shallow & subject.cpu()

    def _missed_focus(self, images: Tensor, seeds: Sequence[int]) -> Degraded:
        scene, disc = _CAMERA.scene(images, seeds), Dice(seeds, "focus").log_uniform(*self.disc)
        blurred = to_srgb(defocus(to_linear(scene), disc).clamp(0, 1))
        return _CAMERA.record(Degraded(blurred, scene, records(blur_px=WIDTH_PER_DIAMETER * disc)), scene, seeds)


def _rippled(images: Tensor, seeds: Sequence[int]) -> Degraded:
    """Blur that comes and goes across the picture, and a fine warp before or after it."""
    dice, scene = Dice(seeds, "ripple"), _CAMERA.scene(images, seeds)
    scale, sigma = dice.log_uniform(0.8, 8), dice.log_uniform(0.5, 1.8)
    waves = dice.normal((3, 24, 4)).to(scene)
    shift = wave_pattern(waves[:, :2], scale, *scene.shape[2:]) * spread(dice.uniform(0.08, 0.22) * (scale + 1), scene)
    patchy = wave_pattern(waves[:, 2:], 3 * scale, *scene.shape[2:]).add(1).sigmoid()
    first = spread(dice.chance(0.5), scene)
    bent = warp(scene, shift * first)
    bent = warp(bent.lerp(gaussian_blur(bent, sigma), patchy), shift * (1 - first)).clamp(0, 1)
    return _CAMERA.record(Degraded(bent, scene, records(blur_px=0.8 * _FWHM * sigma)), scene, seeds)


def _in_focus(images: Tensor, seeds: Sequence[int]) -> Degraded:
    dice, scene = Dice(seeds, "lens"), _CAMERA.scene(images, seeds)
    softness = dice.chance(0.3) * dice.uniform(0.3, 0.7)
    parameters = records(blur_px=torch.zeros(len(seeds)), softness=softness)
    return _CAMERA.record(Degraded(gaussian_blur(scene, softness), scene, parameters), scene, seeds)


def _enlarged(picture: Tensor, factor: float, mode: str) -> Tensor:
    """The middle of (C, H, W), enlarged to fill the whole."""
    height, width = picture.shape[1:]
    top, left = (max(0, int(side * (1 - 1 / factor) / 2) - 1) for side in (height, width))
    middle = picture[None, :, top : height - top, left : width - left]
    return F.interpolate(middle, scale_factor=factor, mode=mode)[0, :, :height, :width].clamp(0, 1)


def _own_width(grey: Tensor) -> Tensor:
    """The width of a crop's own edges, since a sharp photograph has soft parts.

    An edge's squared gradient sums to a constant over σ, so blurring it by 1 px divides that by √(1 + 1/σ²).
    """
    before, after = (
        sum(x.diff(dim=axis).square().mean((1, 2, 3)) for axis in (2, 3)) + 1e-9
        for x in (grey, gaussian_blur(grey, torch.ones(len(grey))))
    )
    ratio = torch.as_tensor(before / after).cpu()
    return (_FWHM * (ratio**2 - 1).clamp(min=0.01).rsqrt()).clamp(min=SHARPEST)


WIDE = BlurDistribution()
# For judging whole pictures, in which parts differ.
SCENES = replace(
    WIDE,
    moved=0.27,
    turbulent=0.25,
    defocused=0.04,
    rippled=0.16,
    shallow=0.45,
    backdrop=0.2,
    enlarged=0.33,
    widest=50,
    turbulence=replace(WIDE.turbulence, footage=replace(_CAMERA, captions=0.4)),
    motion=replace(WIDE.motion, length=(3, 56), objects=0.5, tripod=0.65),
)
