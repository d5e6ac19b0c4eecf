"""MIMO-UNet and MIMO-UNet+ (Cho et al. 2021). Attribute names are the keys of the published checkpoints."""

from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class MimoNet(nn.Module):
    """Takes the picture at three scales and answers at all three. The + variant has 20 blocks and dropout 0.1."""

    def __init__(self, blocks: int = 8, dropout: float = 0.0, width: int = 32) -> None:
        super().__init__()
        full, half, quarter = width, 2 * width, 4 * width
        self.Encoder = nn.ModuleList(_stage(each, blocks) for each in (full, half, quarter))
        self.Decoder = nn.ModuleList(_stage(each, blocks) for each in (quarter, half, full))
        self.feat_extract = nn.ModuleList(
            [
                _conv(3, full, 3),
                _conv(full, half, 3, stride=2),
                _conv(half, quarter, 3, stride=2),
                _named("main", nn.ConvTranspose2d(quarter, half, 4, 2, 1), nn.ReLU()),
                _named("main", nn.ConvTranspose2d(half, full, 4, 2, 1), nn.ReLU()),
                _conv(full, 3, 3, relu=False),
            ]
        )
        self.Convs = nn.ModuleList(_conv(2 * each, each, 1) for each in (half, full))
        self.ConvsOut = nn.ModuleList(_conv(each, 3, 3, relu=False) for each in (quarter, half))
        self.AFFs = nn.ModuleList(
            _named("conv", _conv(full + half + quarter, each, 1), _conv(each, each, 3, relu=False))
            for each in (full, half)
        )
        self.SCM1, self.SCM2 = _ShallowFeatures(quarter), _ShallowFeatures(half)
        self.FAM1, self.FAM2 = _FeatureAttention(quarter), _FeatureAttention(half)
        self.dropout = nn.Dropout2d(dropout)

    def forward(self, images: Tensor) -> list[Tensor]:
        """(B, 3, H, W), with sides that are multiples of 4, to the answers at a quarter, half and the whole size."""
        halved, quartered = images[..., ::2, ::2], images[..., ::4, ::4]
        extract = self.feat_extract
        e1 = self.Encoder[0](extract[0](images))
        e2 = self.Encoder[1](self.FAM2(extract[1](e1), self.SCM2(halved)))
        e3 = self.Encoder[2](self.FAM1(extract[2](e2), self.SCM1(quartered)))
        a1, a2 = (
            self.dropout(fuse(torch.cat([F.interpolate(e, like.shape[2:]) for e in (e1, e2, e3)], 1)))
            for fuse, like in zip(self.AFFs, (e1, e2), strict=True)
        )
        d3 = self.Decoder[0](e3)
        d2 = self.Decoder[1](self.Convs[0](torch.cat([extract[3](d3), a2], 1)))
        d1 = self.Decoder[2](self.Convs[1](torch.cat([extract[4](d2), a1], 1)))
        return [self.ConvsOut[0](d3) + quartered, self.ConvsOut[1](d2) + halved, extract[5](d1) + images]


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.main = nn.Sequential(_conv(width, width, 3), _conv(width, width, 3, relu=False))

    def forward(self, features: Tensor) -> Tensor:
        return features + self.main(features)


class _ShallowFeatures(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        half, quarter = width // 2, width // 4
        self.main = nn.Sequential(
            _conv(3, quarter, 3), _conv(quarter, half, 1), _conv(half, half, 3), _conv(half, width - 3, 1)
        )
        self.conv = _conv(width, width, 1, relu=False)

    def forward(self, images: Tensor) -> Tensor:
        return self.conv(torch.cat([images, self.main(images)], 1))


class _FeatureAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.merge = _conv(width, width, 3, relu=False)

    def forward(self, deep: Tensor, shallow: Tensor) -> Tensor:
        return deep + self.merge(deep * shallow)


def _stage(width: int, blocks: int) -> nn.Module:
    return _named("layers", *(_Residual(width) for _ in range(blocks)))


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1, relu: bool = True) -> nn.Module:
    return _named("main", nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2), nn.ReLU() if relu else nn.Identity())


def _named(name: str, *layers: nn.Module) -> nn.Module:
    """A chain of layers whose keys carry one more name, as the checkpoints' do."""
    return nn.Sequential(OrderedDict({name: nn.Sequential(*layers)}))
