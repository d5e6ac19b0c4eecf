"""A small network that reads the blur of one grey patch."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unsmear.nets.unet import ResidualBlock

_FAINTEST = 0.5 / 255  # detail below this is not amplified to full contrast


class PatchNet(nn.Module):
    """Convolutions at 1/2, 1/4, 1/8… of the patch's size, averaged over the patch."""

    def __init__(self, widths: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.stem = nn.Conv2d(4, widths[0], 4, stride=2)
        self.levels = nn.Sequential(
            *(nn.Sequential(nn.Conv2d(a, b, 3, 2, 1), nn.ReLU(), ResidualBlock(b)) for a, b in pairwise(widths))
        )
        self.head = nn.Sequential(nn.Linear(widths[-1], 128), nn.ReLU(), nn.Linear(128, outputs))
        for layer in (self.stem, *(level[0] for level in self.levels.children())):  # type: ignore[index]
            nn.init.kaiming_normal_(layer.weight)

    def forward(self, patches: Tensor) -> Tensor:
        """(N, 1, H, W) in [0, 1] to (N, outputs). Brightness does not matter, and contrast hardly does."""
        features = self.levels(self.stem(_derivatives(patches)).relu_())
        pooled = F.relu(features).float().mean((2, 3))
        with torch.autocast(patches.device.type, enabled=False):
            return self.head(pooled)


def _derivatives(patches: Tensor) -> Tensor:
    """First and second differences both ways. Compressing them lets the faint ones of wide blur be seen."""
    centre = patches[..., 1:-1, 1:-1]
    right, left = patches[..., 1:-1, 2:] - centre, centre - patches[..., 1:-1, :-2]
    below, above = patches[..., 2:, 1:-1] - centre, centre - patches[..., :-2, 1:-1]
    contrast = (right.square() + below.square()).mean((1, 2, 3), keepdim=True).sqrt() + _FAINTEST
    planes = torch.stack([right + left, below + above, 2 * (right - left), 2 * (below - above)], -1)[:, 0] / contrast
    return (planes * (1 + planes.abs()).rsqrt()).permute(0, 3, 1, 2)
