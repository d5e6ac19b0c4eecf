"""ID-Blau's reblurring U-Net (Wu et al. 2024). Attribute names are the keys of the published checkpoint."""

import torch
from torch import Tensor, nn

from unsmear.nets.time_embedding import sinusoidal_embedding


class IdBlauNet(nn.Module):
    """Three levels of residual blocks, with neither normalisation nor attention. The paper's `width` is 64."""

    multiple = 4

    def __init__(self, width: int = 64, inputs: int = 9) -> None:
        super().__init__()
        self.width, time_width = width, 4 * width
        self.time_embedding = nn.Sequential(
            nn.Identity(), nn.Linear(width, time_width), nn.SiLU(), nn.Linear(time_width, time_width)
        )
        self.init_conv = _conv(inputs, width)
        self.downblocks, self.upblocks = nn.ModuleList(), nn.ModuleList()
        skips = [width]
        for level in (1, 2, 3):
            for _ in range(2):
                self.downblocks.append(_Block(skips[-1], level * width, time_width))
                skips.append(level * width)
            if level < 3:
                self.downblocks.append(_Shrink(skips[-1]))
                skips.append(skips[-1])
        current = skips[-1]
        self.mid = nn.ModuleList(_Block(current, current, time_width) for _ in range(2))
        for level in (3, 2, 1):
            for _ in range(3):
                self.upblocks.append(_Block(current + skips.pop(), level * width, time_width))
                current = level * width
            if level > 1:
                self.upblocks.append(_Grow(current))
        self.last_layer = nn.Sequential(nn.SiLU(), _conv(width, 3))

    def forward(self, planes: Tensor, t: Tensor) -> Tensor:
        """(B, inputs, H, W), with sides that are multiples of 4, and (B,) time steps, to (B, 3, H, W)."""
        time = self.time_embedding(sinusoidal_embedding(t, self.width).to(planes.dtype))
        skips = [self.init_conv(planes)]
        for block in self.downblocks:
            skips.append(block(skips[-1], time))
        features = skips[-1]
        for block in self.mid:
            features = block(features, time)
        for block in self.upblocks:
            features = block(torch.cat([features, skips.pop()], 1) if isinstance(block, _Block) else features, time)
        return self.last_layer(features)


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, time_width: int) -> None:
        super().__init__()
        self.layer1 = nn.Sequential(nn.SiLU(), _conv(inputs, outputs))
        self.layer2 = nn.Sequential(nn.SiLU(), nn.Identity(), _conv(outputs, outputs))
        self.time_layer = nn.Sequential(nn.SiLU(), nn.Linear(time_width, outputs))
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, features: Tensor, time: Tensor) -> Tensor:
        return self.layer2(self.layer1(features) + self.time_layer(time)[..., None, None]) + self.shortcut(features)


class _Shrink(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.downsample = nn.Conv2d(width, width, 3, stride=2, padding=1)

    def forward(self, features: Tensor, time: Tensor) -> Tensor:
        return self.downsample(features)


class _Grow(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.upsample = nn.Sequential(nn.Upsample(scale_factor=2), _conv(width, width))

    def forward(self, features: Tensor, time: Tensor) -> Tensor:
        return self.upsample(features)


def _conv(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)
