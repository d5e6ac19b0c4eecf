"""The randomisation that every kind of degradation shares: the scene before it, the camera and captions after it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from unsmear.data.captions import bar_mask, caption_mask
from unsmear.data.sample import Degraded, Dice, records
from unsmear.data.scenery import random_colour, with_backgrounds
from unsmear.physics.camera import Camera
from unsmear.physics.settings import Setting, per_image, require, require_range, spread, where_chosen


@dataclass(frozen=True)
class Footage:
    """How much real footage differs from a clean photograph. Plain numbers are shares of the pictures.

    A distribution calls `scene`, degrades the result, and passes that to `record`, with the same seeds.
    """

    grey: float = 0.25
    haze: float = 0.5  # contrast down to a quarter, under a veil of any brightness
    flat: float = 0.03  # one colour all over, which a restorer must leave alone
    backdrop: float = 0.08  # one colour behind a subject
    shallow: float = 0.0  # a defocused background, which is in the target too
    portraits: float = 0.0  # of those: not degraded at all
    noise: tuple[float, float] = (0.001, 0.045)  # log-uniform
    sharpened: float = 0.15
    compressed: float = 0.4
    jpeg_quality: tuple[float, float] = (22, 97)
    reduced: float = 0.0  # recorded at twice the size, as wide blur is before it is brought to its working scale
    captions: float = 0.2  # unless training shows these, one sharp mark switches restoration off around it
    sharp: float = 0.04  # not degraded at all
    bits: int = 8

    def __post_init__(self) -> None:
        for share in (
            "grey",
            "haze",
            "flat",
            "backdrop",
            "shallow",
            "portraits",
            "sharpened",
            "compressed",
            "reduced",
            "captions",
            "sharp",
        ):
            require(share, getattr(self, share), 0, 1)
        require_range("noise", self.noise, 0, 1)
        require_range("jpeg_quality", self.jpeg_quality, 1, 100)
        require("bits", self.bits, 0, 16)

    def scene(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        """Vary the background, colour and contrast of sharp (B, C, H, W) pictures."""
        drawn = self._scene_parameters(seeds)
        images = with_backgrounds(images, seeds, drawn["shallow"], drawn["backdrop"])
        if drawn["flat"].any():
            colour = random_colour(Dice(seeds, "flat"), images, pure=0.15, neutral=0.2)
            images = images.lerp(colour, spread(drawn["flat"], images))
        if drawn["grey"].any():
            images = images.lerp(images.mean(1, keepdim=True), spread(drawn["grey"], images))
        return images.lerp(spread(drawn["veil"], images), spread(1 - drawn["contrast"], images))

    def record(self, sample: Degraded, scene: Tensor, seeds: Sequence[int], *, stacked: Setting = False) -> Degraded:
        """Put a random camera behind the degraded pictures, swap a few for their sharp `scene`, and add captions.

        `stacked` marks the pictures that stand for an average of many frames: less noise, and no JPEG blocks.
        Those kept sharp report nothing of the degradation that they were spared, and a `blur_px` of 0.
        """
        dice = Dice(seeds, "footage")
        drawn = self._scene_parameters(seeds)
        sharp = dice.chance(self.sharp) | (drawn["shallow"] & Dice(seeds, "portrait").chance(self.portraits))
        camera = self._camera(dice, _is_grey(scene), per_image("stacked", stacked, len(seeds)), sharp)
        reduced = Dice(seeds, "reduced").chance(self.reduced) & ~sharp
        degraded = _recorded(where_chosen(sharp, lambda: scene, sample.degraded), camera, seeds, reduced)
        target = where_chosen(sharp, degraded.clone, sample.target.clamp(0, 1))
        marks = self._stamp(dice, degraded, target)
        shared = records(
            seed=seeds,
            sharp=sharp,
            scene=records(**drawn),
            camera=records(**camera.settings(len(seeds))),
            reduced=reduced,
            caption=marks,
        )
        parameters = [
            ({"blur_px": 0.0} if common["sharp"] else own) | common
            for own, common in zip(sample.parameters, shared, strict=True)
        ]
        return Degraded(degraded, target, parameters)

    def _scene_parameters(self, seeds: Sequence[int]) -> dict[str, Tensor]:
        dice = Dice(seeds, "scene")
        return {
            "flat": dice.chance(self.flat),
            "grey": dice.chance(self.grey),
            "contrast": 1 - dice.chance(self.haze) * dice.uniform(0, 0.75),
            "veil": dice.uniform(0, 0.9),
            "backdrop": dice.chance(self.backdrop),
            "shallow": dice.chance(self.shallow),
        }

    def _camera(self, dice: Dice, grey: Tensor, stacked: Tensor, sharp: Tensor) -> Camera:
        return Camera(
            noise=dice.log_uniform(*self.noise) * (1 - 0.75 * stacked) * ~sharp,
            grain=dice.chance(0.5) * dice.uniform(0.3, 1),
            colour_noise=dice.uniform() ** 2 * ~grey,
            sharpening=dice.chance(self.sharpened) * dice.uniform(0, 0.8) * ~sharp,
            sharpening_radius=dice.uniform(0.7, 1.6),
            jpeg_quality=dice.chance(self.compressed) * self._quality(dice) * (stacked == 0) * ~sharp,
            subsample=dice.chance(0.6),
            bits=self.bits,
        )

    def _quality(self, dice: Dice) -> Tensor:
        """Log-uniform in the size of JPEG's steps, so high qualities are the most common, as they are in life."""
        worst, best = self.jpeg_quality
        return (101 - dice.log_uniform(101 - best, 101 - worst)).round()

    def _stamp(self, dice: Dice, degraded: Tensor, target: Tensor) -> list[str | None]:
        """Draw the same marks into both batches, in place, and name them."""
        marked, bar, seeds = dice.chance(self.captions), dice.chance(0.2), dice.seeds()
        names: list[str | None] = [None] * len(seeds)
        if not marked.any():
            return names
        ink = Camera(bits=self.bits)(random_colour(dice, degraded, pure=0.7))
        for row in marked.nonzero()[:, 0].tolist():
            names[row], draw = ("bar", bar_mask) if bar[row] else ("text", caption_mask)
            mask = draw(seeds[row], *degraded.shape[2:]).to(degraded)
            for pictures in (degraded, target):
                pictures[row].lerp_(ink[row], mask)
        return names


def _recorded(images: Tensor, camera: Camera, seeds: Sequence[int], reduced: Tensor) -> Tensor:
    """The `reduced` pictures get the noise and blocks that the camera adds at twice their size."""
    recorded = camera(images, seeds)
    if not len(rows := reduced.nonzero()[:, 0]):
        return recorded
    camera = Camera(**{name: values[rows] for name, values in camera.settings(len(images)).items()})
    large = F.interpolate(images[rows], scale_factor=2, mode="bilinear")
    faults = F.avg_pool2d(camera(large, [seeds[row] for row in rows]) - large, 2)
    return recorded.index_copy(0, rows.to(images.device), (images[rows] + faults).clamp(0, 1))


def _is_grey(images: Tensor) -> Tensor:
    return ((images - images[:, :1]).abs().amax((1, 2, 3)) < 1e-4).cpu()


# Pictures as they are: no variation, no noise, no captions, no rounding.
CLEAN = Footage(
    grey=0, haze=0, flat=0, backdrop=0, noise=(0, 0), sharpened=0, compressed=0, captions=0, sharp=0, bits=0
)
