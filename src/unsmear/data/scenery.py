"""What a photographer composes and a restorer must keep: a subject before a defocused or plain background."""

from collections.abc import Sequence

import torch
from torch import Tensor

from unsmear.data.sample import Dice
from unsmear.physics.defocus import defocus
from unsmear.physics.filters import wave_pattern
from unsmear.physics.light import to_linear, to_srgb
from unsmear.physics.settings import spread


def depth_inside_blobs(like: Tensor, dice: Dice, size: tuple[float, float], level: tuple[float, float]) -> Tensor:
    """(B, 1, H, W): roughly the pixels from the outline of random blobs, positive inside.

    `size` is a share of the longer side. Blobs cover half of the picture at `level` 0, and a sixth at 1.
    """
    height, width = like.shape[2:]
    scale = dice.uniform(*size) * max(height, width)
    pattern = wave_pattern(dice.normal((1, 16, 4)).to(like.device), scale, height, width).to(like)
    return (pattern - spread(dice.uniform(*level), like)) * spread(scale, like)


def with_backgrounds(images: Tensor, seeds: Sequence[int], shallow: Tensor, backdrop: Tensor) -> Tensor:
    """`shallow` and `backdrop` mark the pictures whose background is defocused, and plain."""
    for chosen, compose in (shallow, _with_shallow_focus), (backdrop, _with_backdrop):
        if len(rows := chosen.nonzero()[:, 0]):
            composed = compose(images[rows], [seeds[row] for row in rows.tolist()])
            images = images.index_copy(0, rows.to(images.device), composed)
    return images


def _with_shallow_focus(images: Tensor, seeds: Sequence[int]) -> Tensor:
    """Defocus all but some blobs. Half have a hard outline, and the others drift out of focus."""
    dice, light = Dice(seeds, "shallow focus"), to_linear(images)
    disc, depth = dice.log_uniform(5, 40), depth_inside_blobs(images, dice, (0.08, 0.3), (-0.3, 1.5))
    gradual = spread(dice.chance(0.5), images) > 0
    behind = torch.where(gradual, light, light.flip(2, 3))
    away = torch.where(gradual, -depth / spread(dice.uniform(10, 60), images), 1 - 2 * depth)
    near, far = (defocus(behind, disc * share) for share in (0.4, 1))
    return to_srgb(light.lerp(near, (2 * away).clamp(0, 1)).lerp(far, (2 * away - 1).clamp(0, 1)).clamp(0, 1))


def _with_backdrop(images: Tensor, seeds: Sequence[int]) -> Tensor:
    """Replace all but some blobs by one colour, as sky or a studio's paper does."""
    dice = Dice(seeds, "backdrop")
    matte = (depth_inside_blobs(images, dice, (0.15, 0.4), (-0.3, 1)) + 0.5).clamp(0, 1)
    return random_colour(dice, images, pure=0.15, neutral=0.3).lerp(images, matte)


def random_colour(dice: Dice, images: Tensor, pure: float, neutral: float = 0.5) -> Tensor:
    """(B, C, 1, 1) colours. A share `neutral` are grey, and a share `pure` have every channel fully off or on."""
    colour = dice.uniform(-0.1, 1.1, (3,)).clamp(0, 1)  # vivid colours often clip in one channel
    colour = torch.where(dice.chance(neutral)[:, None], colour[:, :1], colour)
    colour = torch.where(dice.chance(pure)[:, None], colour.round(), colour)
    return colour[:, : images.shape[1], None, None].to(images)
