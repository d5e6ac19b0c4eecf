"""The fast restorer's network: a plain convolutional U-Net with no normalisation, which predicts a residual."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unsmear.nets import winograd

WIDTHS, DEPTHS_DOWN, DEPTHS_UP = (64, 96, 128, 192), (1, 2, 3, 2), (2, 2, 2)  # of the bundled models


def pad_to_multiple(planes: Tensor, multiple: int) -> Tensor:
    """Extend (B, C, H, W) to the right and below by reflection, or by repetition where there is too little."""
    height, width = planes.shape[-2:]
    below, right = -height % multiple, -width % multiple
    if torch.compiler.is_exporting():
        return _pad_without_branches(planes, multiple)
    if not below and not right:
        return planes
    return F.pad(planes, (0, right, 0, below), "reflect" if below < height and right < width else "replicate")


def _pad_without_branches(planes: Tensor, multiple: int) -> Tensor:
    """The same by looking pixels up: an exported graph would keep only the branches that its example took."""
    sides = planes.shape[-2:]
    places = [torch.arange((side + multiple - 1) // multiple * multiple, device=planes.device) for side in sides]
    mirrored = [torch.minimum(at, 2 * (side - 1) - at) for at, side in zip(places, sides, strict=True)]
    reflects = torch.cat(mirrored).amin(0) >= 0
    for axis, side, at, mirror in zip((2, 3), sides, places, mirrored, strict=True):
        planes = planes.index_select(axis, torch.where(reflects, mirror, at.clamp(max=side - 1)))
    return planes


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1, bias=False)
        nn.init.zeros_(self.second.weight)  # each block starts as the identity

    def forward(self, features: Tensor) -> Tensor:
        return self.second(self.first(features).relu_()).add_(features)


class _Level(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        if not (winograd.is_faster(features) and self._is_as_built()):
            return super().forward(features)
        return winograd.residual_blocks(features, (block.parameters() for block in self))

    def _is_as_built(self) -> bool:
        """Whether no one has hooked, pruned or replaced a layer, which must then be called."""
        _, *layers = self.modules()
        plain = (
            type(x) in (ResidualBlock, nn.Conv2d) and not (x._forward_hooks or x._forward_pre_hooks) for x in layers
        )
        return bool(layers) and all(plain)


class UNet(nn.Module):
    """Levels of residual blocks at 1/2, 1/4, 1/8… of the picture's size; nothing runs at full size."""

    def __init__(self, widths: Sequence[int], down: Sequence[int], up: Sequence[int]) -> None:
        super().__init__()
        self.multiple = 2 ** len(widths)
        self.stem = nn.Conv2d(12, widths[0], 3, padding=1)
        self.encode = nn.ModuleList(_level(width, depth) for width, depth in zip(widths, down, strict=True))
        self.shrink = nn.ModuleList(nn.Conv2d(a, b, 2, stride=2, bias=False) for a, b in pairwise(widths))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(b, a, 2, stride=2, bias=False) for a, b in pairwise(widths))
        self.decode = nn.ModuleList(_level(width, depth) for width, depth in zip(widths[:-1], up, strict=True))
        self.head = nn.Conv2d(widths[0], 12, 3, padding=1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, images: Tensor) -> Tensor:
        """(B, 3, H, W) in [0, 1], of any size, to the same, unclamped."""
        features = self.embed(pad_to_multiple(images, self.multiple))
        return self.correct(images, self.transform(features))

    def embed(self, images: Tensor) -> Tensor:
        folded = F.pixel_unshuffle((images - 0.5).mul_(4), 2)
        return self.stem(folded.contiguous(memory_format=torch.channels_last))

    def transform(self, features: Tensor) -> Tensor:
        skips = []
        for encode, shrink in zip(self.encode, self.shrink, strict=False):
            skips.append(encode(features))
            features = shrink(skips[-1])
        features = self.encode[-1](features)
        for level in reversed(range(len(skips))):
            features = self.decode[level](self.grow[level](features).add_(skips.pop()))
        return features

    def correct(self, images: Tensor, features: Tensor) -> Tensor:
        """Add the residual in the picture's own precision: bfloat16 has too few levels for a 16-bit picture."""
        residual = F.pixel_shuffle(self.head(features), 2)[..., : images.shape[-2], : images.shape[-1]]
        return images.add(residual.to(images.dtype), alpha=0.25)


def _level(width: int, depth: int) -> nn.Sequential:
    return _Level(*(ResidualBlock(width) for _ in range(depth)))
