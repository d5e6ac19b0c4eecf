"""A small network that reads the blur of one grey patch, from its spectrum and from its pixels."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PATCH = 64
_FAINTEST = 0.5 / 255  # detail below this is not amplified to full contrast
_DIRECTIONS = 16
_BANDS = (2.5, 4, 6, 8.5, 11.5, 15, 19, 23.5, 29)  # cycles per patch
_LAGS = (1.5, 2.5, 3.5, 5, 6.5, 8.5, 11, 14, 17.5, 22, 27)  # pixels
_MEASURES = 2 * len(_BANDS) + len(_LAGS)


class PatchNet(nn.Module):
    """The spectrum shows how far detail reaches in each direction. The pixels tell an edge or a caption from that."""

    def __init__(self, widths: Sequence[int], outputs: int) -> None:
        super().__init__()
        width = widths[-1]
        self.stem = nn.Conv2d(4, widths[0], 4, stride=2)
        self.levels = nn.ModuleList(nn.Conv2d(a, b, 3, 2, 1) for a, b in pairwise(widths))
        # Each direction is read alike, beside its two neighbours and the direction across it.
        self.compass = nn.ModuleList(nn.Conv2d(4 * inputs, width, 1) for inputs in (2 * _MEASURES, width))
        self.mix = nn.ModuleList(nn.Conv2d(inputs, 2 * width, 1) for inputs in (4 * width, 2 * width))
        self.head = nn.Linear(2 * width, outputs)
        for layer in (self.stem, *self.levels):
            nn.init.kaiming_normal_(layer.weight)  # type: ignore[arg-type]

    def forward(self, patches: Tensor) -> Tensor:
        """(N, 1, H, W) in [0, 1], of at most PATCH pixels a side, to (N, outputs)."""
        seen = self.stem(_derivatives(patches)).relu_()
        for level in self.levels:
            seen = level(seen).relu_()
        with torch.autocast(patches.device.type, enabled=False):
            around = _directional_measures(patches)
        for layer in self.compass:
            around = F.silu(layer(torch.cat([around.roll(by, 2) for by in (0, 1, -1, _DIRECTIONS // 2)], 1)))
        pooled = [pool(x, (2, 3), keepdim=True) for x in (around, seen.log1p()) for pool in (torch.mean, torch.amax)]
        features = F.silu(self.mix[0](torch.cat(pooled, 1)))
        features = features + F.silu(self.mix[1](features))
        with torch.autocast(patches.device.type, enabled=False):
            return self.head(features.flatten(1).float())


def _derivatives(patches: Tensor) -> Tensor:
    """First and second differences both ways. Compressing them lets the faint ones of wide blur be seen."""
    centre = patches[..., 1:-1, 1:-1]
    right, left = patches[..., 1:-1, 2:] - centre, centre - patches[..., 1:-1, :-2]
    below, above = patches[..., 2:, 1:-1] - centre, centre - patches[..., :-2, 1:-1]
    contrast = (right.square() + below.square()).mean((1, 2, 3), keepdim=True).sqrt() + _FAINTEST
    planes = torch.stack([right + left, below + above, 2 * (right - left), 2 * (below - above)], -1)[:, 0] / contrast
    return (planes * (1 + planes.abs()).rsqrt()).permute(0, 3, 1, 2)


def _directional_measures(patches: Tensor) -> Tensor:
    """(N, 2·measures, directions, 1): log power by band, and the cepstrum, which dips at the length of a streak."""
    tall, wide = (torch.hann_window(n + 2, False, device=patches.device)[1:-1] ** 0.75 for n in patches.shape[2:])
    window = tall[:, None] * wide
    level = (patches[:, 0] * window).sum((1, 2), keepdim=True) / window.sum()
    spectrum = torch.fft.rfft2((patches[:, 0] - level) * (window / window.norm()), (PATCH, PATCH))
    whitening, bands, lags = _bins(patches.device)
    power = (spectrum.real.square() + spectrum.imag.square() + (_FAINTEST / 4) ** 2) * whitening
    logarithm = power.log()
    cepstrum = torch.fft.irfft2(logarithm, (PATCH, PATCH)).flatten(1) @ lags
    powers = torch.cat([(power.flatten(1) @ bands).log(), logarithm.flatten(1) @ bands], 1)
    measures = torch.cat([(powers + 9) / 2, 30 * cepstrum], 1).view(len(patches), _MEASURES, _DIRECTIONS, 1)
    mean = measures.mean(2, keepdim=True)
    return torch.cat([mean.expand_as(measures), 2 * (measures - mean)], 1)


@cache
def _bins(device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """What flattens a photograph's spectrum, and the matrices that average a spectrum and a cepstrum by sector."""
    steps = torch.fft.fftfreq(PATCH, 1 / PATCH)
    plane = torch.complex(*torch.meshgrid(steps, steps, indexing="xy"))
    half = plane[:, : PATCH // 2 + 1]

    def sectors(points: Tensor, radii: Sequence[float]) -> Tensor:
        radius = torch.tensor(radii)[:, None]
        centres = torch.polar(radius, torch.arange(_DIRECTIONS) * (math.pi / _DIRECTIONS))
        offsets = torch.minimum(*((points.reshape(-1, 1, 1) - side).abs() for side in (centres, -centres)))
        weights = (1 - offsets / (0.8 + 0.17 * radius)).clamp(min=0).flatten(1)
        return (weights / weights.sum(0)).to(device)

    return (half.abs().clamp(min=1) / 16).square().to(device), sectors(half, _BANDS), sectors(plane, _LAGS)
