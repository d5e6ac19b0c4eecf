"""What a camera does to the picture after the light has arrived."""

from dataclasses import dataclass, fields

import torch
from torch import Tensor

from unsmear.errors import UsageError
from unsmear.physics.filters import gaussian_blur, gaussian_taps
from unsmear.physics.jpeg import jpeg, rounded
from unsmear.physics.seeds import Seed, noise_like
from unsmear.physics.settings import Setting, per_image, require, require_images, spread, where_chosen

_LIMITS = {
    "noise": (0, 1),
    "grain": (0, 8),
    "colour_noise": (0, 1),
    "sharpening": (0, 10),
    "sharpening_radius": (0, 8),
    "jpeg_quality": (0, 100),
    "subsample": (0, 1),
    "bits": (0, 16),
}


@dataclass(frozen=True, eq=False)
class Camera:
    """Noise, sharpening, JPEG and quantisation, in that order. `Camera()` only rounds to 8 bits.

    Each setting is one number, or one for each picture of the batch.
    """

    noise: Setting = 0.0  # standard deviation at value 0.25; half that in black, 1.5 times that in white
    grain: Setting = 0.0  # Gaussian width of the noise in pixels, as demosaicing leaves it
    colour_noise: Setting = 1.0  # share of the noise's variance that differs between the channels
    sharpening: Setting = 0.0  # amount of unsharp mask
    sharpening_radius: Setting = 1.0  # its Gaussian width in pixels
    jpeg_quality: Setting = 0  # 1 to 100 as in libjpeg; 0 is no compression
    subsample: Setting = True  # JPEG halves colour both ways (4:2:0)
    bits: Setting = 8  # 0 is no rounding

    def __post_init__(self) -> None:
        for name, limits in _LIMITS.items():
            require(name, getattr(self, name), *limits)

    def settings(self, count: int) -> dict[str, Tensor]:
        """Every setting as one value for each of `count` pictures."""
        return {field.name: per_image(field.name, getattr(self, field.name), count) for field in fields(self)}

    def __call__(self, images: Tensor, seed: Seed = None) -> Tensor:
        """Record grey or RGB (B, C, H, W) sRGB pictures. The result lies in [0, 1]; gradients pass through rounding."""
        require_images(images)
        if images.shape[1] not in (1, 3):
            raise UsageError(f"images must have 1 or 3 channels for a camera, got {images.shape[1]}")
        given = self.settings(len(images))
        x = images.to(torch.promote_types(images.dtype, torch.float32))
        if given["noise"].any():
            level = spread(given["noise"], x) * (0.5 + x.detach().clamp(0, 1).sqrt())
            x = x + level * _grain(x, given["grain"], given["colour_noise"], seed)
        if len(rows := given["sharpening"].nonzero()[:, 0]):
            detail = x[rows] - gaussian_blur(x[rows], given["sharpening_radius"][rows])
            x = x.index_add(0, rows.to(x.device), spread(given["sharpening"][rows], x) * detail)
        x = x.clamp(0, 1)
        if len(rows := given["jpeg_quality"].nonzero()[:, 0]):
            with torch.autocast(x.device.type, enabled=False):  # mixed precision would add errors of its own
                decoded = jpeg(x[rows], given["jpeg_quality"][rows], given["subsample"][rows] > 0)
            x = x.index_copy(0, rows.to(x.device), decoded.clamp(0, 1))
        levels = spread(2 ** given["bits"].ceil() - 1, x)
        return where_chosen(given["bits"], lambda: rounded(x * levels) / levels.clamp(min=1), x).to(images.dtype)


def _grain(images: Tensor, width: Tensor, colour: Tensor, seed: Seed) -> Tensor:
    """Noise of unit variance in every channel."""
    noise = noise_like(images, seed, "camera")
    if len(rows := width.nonzero()[:, 0]):
        attenuation = gaussian_taps(width[rows]).square().sum(1)
        noise[rows] = gaussian_blur(noise[rows], width[rows]) / spread(attenuation, noise)
    if images.shape[1] == 1:
        return noise
    common = noise.mean(1, keepdim=True)
    return spread(colour.sqrt(), noise) * (noise - common) + spread((3 - 2 * colour).sqrt(), noise) * common
