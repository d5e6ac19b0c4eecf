"""Stripformer (Tsai et al. 2022). Attribute names are the keys of the published checkpoints."""

from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_SLOPE = 0.2


class StripformerNet(nn.Module):
    """Convolutions around blocks that attend within rows and columns, then between them. The paper's `width` is 64."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.encoder = _Encoder(width)
        self.blocks = _add_blocks(self, "Trans_block", count=12, width=5 * width, heads=5)
        self.decoder = _Decoder(width)

    def forward(self, images: Tensor) -> Tensor:
        """(B, 3, H, W), with sides that are multiples of 4, to the same."""
        full, half, features = self.encoder(images)
        for name in self.blocks:
            features = self.get_submodule(name)(features)
        return self.decoder(full, half, features) + images


class _Encoder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.en_layer1_1 = _activated(nn.Conv2d(3, width, 3, padding=1))
        self.en_layer1_2, self.en_layer1_3, self.en_layer1_4 = (_Residual(width) for _ in range(3))
        self.en_layer2_1 = _activated(nn.Conv2d(width, 2 * width, 3, 2, 1))
        self.en_layer2_2, self.en_layer2_3, self.en_layer2_4 = (_Residual(2 * width) for _ in range(3))
        self.en_layer3_1 = _activated(nn.Conv2d(2 * width, 5 * width, 3, 2, 1))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        full = self.en_layer1_4(self.en_layer1_3(self.en_layer1_2(self.en_layer1_1(images))))
        half = self.en_layer2_4(self.en_layer2_3(self.en_layer2_2(self.en_layer2_1(full))))
        return full, half, self.en_layer3_1(half)


class _Decoder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.de_layer3_1 = _activated(nn.ConvTranspose2d(5 * width, 3 * width, 4, 2, 1))
        self.de_layer2_2 = _activated(nn.Conv2d(5 * width, 3 * width, 1))
        self.blocks = _add_blocks(self, "de_block", count=6, width=3 * width, heads=3)
        self.de_layer2_1 = _activated(nn.ConvTranspose2d(3 * width, width, 4, 2, 1))
        self.de_layer1_3 = _Residual(width, first=nn.Conv2d(2 * width, width, 1))
        self.de_layer1_2 = _Residual(width)
        self.de_layer1_1 = _activated(nn.Conv2d(width, 3, 3, padding=1))

    def forward(self, full: Tensor, half: Tensor, features: Tensor) -> Tensor:
        features = self.de_layer2_2(torch.cat([self.de_layer3_1(features), half], 1))
        for name in self.blocks:
            features = self.get_submodule(name)(features)
        return self.de_layer1_1(self.de_layer1_2(self.de_layer1_3(self.de_layer2_1(features), full)))


class _Residual(nn.Sequential):
    def __init__(self, width: int, first: nn.Module | None = None) -> None:
        first = first or nn.Conv2d(width, width, 3, padding=1)
        super().__init__(first, nn.LeakyReLU(_SLOPE), nn.Conv2d(width, width, 3, padding=1))

    def forward(self, features: Tensor, *beside: Tensor) -> Tensor:
        return F.leaky_relu(features + super().forward(torch.cat([features, *beside], 1)), _SLOPE)


class _StripBlock(nn.Module):
    """Half of the channels work along rows, the other half along columns."""

    def __init__(self, width: int, heads: int, within: bool) -> None:
        super().__init__()
        self.heads, self.within, half = heads, within, width // 2
        self.attention_norm, self.ffn_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.conv_input, self.fuse_out = nn.Conv2d(width, width, 1), nn.Conv2d(width, width, 1)
        if within:
            self.qkv_local_h, self.qkv_local_v = nn.Linear(half, 3 * half), nn.Linear(half, 3 * half)
        else:
            self.conv_h, self.conv_v = nn.Conv2d(half, 3 * half, 1), nn.Conv2d(half, 3 * half, 1)
        self.ffn = nn.Sequential(
            OrderedDict(fc1=nn.Linear(width, 4 * width), gelu=nn.GELU(), fc2=nn.Linear(4 * width, width))
        )
        self.PEG = nn.Sequential(OrderedDict(PEG=nn.Conv2d(width, width, 3, padding=1, groups=width)))

    def forward(self, features: Tensor) -> Tensor:
        rows, columns = self.conv_input(self.attention_norm(features.movedim(1, -1)).movedim(-1, 1)).chunk(2, 1)
        if self.within:
            rows, columns = self._within(self.qkv_local_h, rows), self._within(self.qkv_local_v, columns.mT).mT
        else:
            rows, columns = self._between(self.conv_h(rows)), self._between(self.conv_v(columns).mT).mT
        features = features + self.fuse_out(torch.cat([rows, columns], 1))
        features = features + self.ffn(self.ffn_norm(features.movedim(1, -1))).movedim(-1, 1)
        return features + self.PEG(features)

    def _within(self, project: nn.Module, strips: Tensor) -> Tensor:
        """Each pixel of (B, C, strips, length) attends to the others of its strip."""
        attended = self._attend(project(strips.movedim(1, -1)).flatten(0, 1))
        return attended.unflatten(0, (len(strips), -1)).movedim(-1, 1)

    def _between(self, projected: Tensor) -> Tensor:
        """Each strip of (B, 3C, strips, length) is one token, which attends to the other strips."""
        attended = self._attend(projected.transpose(1, 2).flatten(2))
        return attended.unflatten(2, (-1, projected.shape[3])).transpose(1, 2)

    def _attend(self, tokens: Tensor) -> Tensor:
        """(N, tokens, 3D) queries, keys and values to (N, tokens, D)."""
        query, key, value = tokens.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        return F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)


def _add_blocks(owner: nn.Module, prefix: str, count: int, width: int, heads: int) -> list[str]:
    names = [f"{prefix}_{number}" for number in range(1, count + 1)]
    for index, name in enumerate(names):
        owner.add_module(name, _StripBlock(width, heads, within=index % 2 == 0))
    return names


def _activated(layer: nn.Module) -> nn.Module:
    return nn.Sequential(layer, nn.LeakyReLU(_SLOPE))
