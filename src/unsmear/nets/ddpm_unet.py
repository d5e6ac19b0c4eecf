"""The noise predictor of AT-VarDiff: the U-Net of Ho et al. 2020, Appendix B."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unsmear.nets.time_embedding import sinusoidal_embedding

DDPM_WIDTHS = (64, 128, 256, 256)


class DDPMUNet(nn.Module):
    """Maps (B, in_channels, H, W) and (B,) time steps to (B, 3, H, W).

    The input is x_t with its conditions concatenated. H and W must be multiples of `size_multiple`, and the widths
    even. An untrained network returns zeros.
    """

    def __init__(self, in_channels: int, widths: Sequence[int] = DDPM_WIDTHS, blocks: int = 2) -> None:
        super().__init__()
        self.size_multiple = 2 ** (len(widths) - 1)
        self.embedding_width = width = widths[0]
        time_width = 4 * width
        self.time = nn.Sequential(nn.Linear(width, time_width), nn.SiLU(), nn.Linear(time_width, time_width), nn.SiLU())
        self.first = _conv(in_channels, width)

        self.down = nn.ModuleList()
        skip_widths = [width]
        for level, level_width in enumerate(widths):
            if level > 0:
                self.down.append(_conv(width, width, stride=2))
                skip_widths.append(width)
            for _ in range(blocks):
                self.down.append(_ResidualBlock(width, level_width, time_width))
                skip_widths.append(width := level_width)

        self.before_attention = _ResidualBlock(width, width, time_width)
        self.attention = _SelfAttention(width)
        self.after_attention = _ResidualBlock(width, width, time_width)

        self.up = nn.ModuleList()
        for level, level_width in reversed(list(enumerate(widths))):
            for _ in range(blocks + 1):
                self.up.append(_ResidualBlock(width + skip_widths.pop(), level_width, time_width))
                width = level_width
            if level > 0:
                self.up.append(nn.Sequential(nn.Upsample(scale_factor=2), _conv(width, width)))
        self.last = nn.Sequential(_norm(width), nn.SiLU(), _zeroed(_conv(width, 3)))

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        time = self.time(sinusoidal_embedding(t, self.embedding_width).to(x.dtype))
        skips = [x := self.first(x)]
        for layer in self.down:
            skips.append(x := layer(x, time) if isinstance(layer, _ResidualBlock) else layer(x))
        x = self.after_attention(self.attention(self.before_attention(x, time)), time)
        for layer in self.up:
            x = layer(torch.cat([x, skips.pop()], dim=1), time) if isinstance(layer, _ResidualBlock) else layer(x)
        return self.last(x)


class _ResidualBlock(nn.Module):
    def __init__(self, in_width: int, width: int, time_width: int) -> None:
        super().__init__()
        self.first = nn.Sequential(_norm(in_width), nn.SiLU(), _conv(in_width, width))
        self.time = nn.Linear(time_width, width)
        self.second = nn.Sequential(_norm(width), nn.SiLU(), _zeroed(_conv(width, width)))
        self.shortcut = nn.Identity() if in_width == width else nn.Conv2d(in_width, width, 1)

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        return self.shortcut(x) + self.second(self.first(x) + self.time(time)[..., None, None])


class _SelfAttention(nn.Module):
    """One head, over all positions."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = nn.Sequential(_norm(width), nn.Conv2d(width, 3 * width, 1))
        self.out = _zeroed(nn.Conv2d(width, width, 1))

    def forward(self, x: Tensor) -> Tensor:
        # Contiguous (B, 1, HW, C) selects the fused kernels, which never store the HW × HW matrix.
        tokens = self.qkv(x).flatten(2).mT.contiguous()[:, None]
        attended = F.scaled_dot_product_attention(*tokens.chunk(3, dim=-1))
        return x + self.out(attended.mT.reshape(x.shape))


def _conv(in_width: int, width: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(in_width, width, 3, stride, padding=1)


def _norm(width: int) -> nn.GroupNorm:
    # 32 groups, but fewer in a narrow network: a group of one channel would subtract the time step's bias away.
    return nn.GroupNorm(math.gcd(32, width // 2), width)


def _zeroed(conv: nn.Conv2d) -> nn.Conv2d:
    for parameter in conv.parameters():
        nn.init.zeros_(parameter)
    return conv
