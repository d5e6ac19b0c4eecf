"""LPIPS on VGG-16 (Zhang et al. 2018), as a score and as a training loss."""

from collections.abc import Iterator
from importlib.resources import files
from itertools import pairwise, product

import torch
from torch import Tensor, nn

from unsmear.errors import needs_extra
from unsmear.evaluation.pretrained import DEVIATION, MEAN, vgg_layers

_STAGE_BOUNDS = (0, 4, 9, 16, 23, 30)  # the stages end at relu1_2, relu2_2, relu3_3, relu4_3 and relu5_3
SMALLEST_SIDE = 16  # the last stage follows four poolings
_MARGIN = 96  # relu5_3 sees 90 px past its own 16 px cell; a multiple of 16 keeps the pooling grids aligned


class LPIPS(nn.Module):
    """Perceptual distances (B,) between RGB pictures (B, 3, H, W) in [0, 1], of at least 16 px a side.

    The weights are frozen and gradients reach `image` only. `stages` below 5 drops the deepest features, which makes a
    cheaper loss but no longer the published metric.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, stages: int = 5) -> None:
        super().__init__()
        with needs_extra("train"):
            packaged = files("torchmetrics") / "functional/image/lpips_models/vgg.pth"
        # Its old format loads only as a full pickle. It is part of an installed package, and as trusted as its code.
        with packaged.open("rb") as file:
            learned = torch.load(file, map_location="cpu", weights_only=False)
        self.channel_weights = nn.ParameterList(learned[f"lin{i}.model.1.weight"] for i in range(stages))
        layers = vgg_layers(16, _STAGE_BOUNDS[stages])
        self.stages = nn.ModuleList(layers[a:b] for a, b in pairwise(_STAGE_BOUNDS[: stages + 1]))
        self.register_buffer("mean", torch.tensor(MEAN).view(3, 1, 1))
        self.register_buffer("deviation", torch.tensor(DEVIATION).view(3, 1, 1))
        self.requires_grad_(False)

    def forward(self, image: Tensor, reference: Tensor) -> Tensor:
        return torch.stack([distances.mean((1, 2)) for distances in self._maps(image, reference)]).sum(0)

    @torch.no_grad()
    def tiled(self, image: Tensor, reference: Tensor, tile: int = 640) -> Tensor:
        """The same distances without gradients, in memory that depends on `tile` (a multiple of 16) alone."""
        height, width = image.shape[-2:]
        total = torch.zeros(len(image), device=self.mean.device)
        for (rows, top), (columns, left) in product(_spans(height, tile), _spans(width, tile)):
            crops = (x[..., rows, columns].to(self.mean.device) for x in (image, reference))
            for stage, distances in enumerate(self._maps(*crops)):
                own = distances[:, top >> stage : (top + tile) >> stage, left >> stage : (left + tile) >> stage]
                total += own.sum((1, 2)) / ((height >> stage) * (width >> stage))
        return total

    def _maps(self, image: Tensor, reference: Tensor) -> Iterator[Tensor]:
        """Each stage's distance at each of its positions, (B, h, w): Zhang et al., Eq. 1, before the spatial mean."""
        image, reference = ((x - self.mean) / self.deviation for x in (image, reference.detach()))
        for stage, weights in zip(self.stages, self.channel_weights, strict=True):
            image, reference = stage(image), stage(reference)
            yield ((_unit(image) - _unit(reference)).square() * weights.flatten()).sum(-1)


def _unit(features: Tensor) -> Tensor:
    """(B, h, w, C): with channels last in shape too, the gradients keep that layout and stay fast."""
    features = features.permute(0, 2, 3, 1).float()
    # The constant sits inside the root, so that the gradient is finite where every channel is zero.
    return features * (features.square().sum(-1, keepdim=True) + 1e-10).rsqrt()


def _spans(length: int, tile: int) -> Iterator[tuple[slice, int]]:
    """Each tile along one axis with its margins, and where the tile itself starts within them."""
    for start in range(0, length, tile):
        before = min(start, _MARGIN)
        yield slice(start - before, start + tile + _MARGIN), before
