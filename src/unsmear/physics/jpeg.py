"""The lossy part of baseline JPEG (ITU-T T.81), for batches on any device."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

# T.81 tables K.1 and K.2, which are quality 50.
_LUMA = torch.tensor(
    [
        [16, 11, 10, 16, 24, 40, 51, 61],
        [12, 12, 14, 19, 26, 58, 60, 55],
        [14, 13, 16, 24, 40, 57, 69, 56],
        [14, 17, 22, 29, 51, 87, 80, 62],
        [18, 22, 37, 56, 68, 109, 103, 77],
        [24, 35, 55, 64, 81, 104, 113, 92],
        [49, 64, 78, 87, 103, 121, 120, 101],
        [72, 92, 95, 98, 112, 100, 103, 99],
    ]
)
_CHROMA = F.pad(
    torch.tensor([[17, 18, 24, 47], [18, 21, 26, 66], [24, 26, 56, 99], [47, 66, 99, 99]]), (0, 4, 0, 4), value=99
)
_TO_YCBCR = torch.tensor([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]])
_TO_RGB = _TO_YCBCR.inverse()
_DCT = torch.cos((torch.arange(8) + 0.5) * torch.arange(8)[:, None] * math.pi / 8) / 2
_DCT[0] /= math.sqrt(2)
_BLOCK_DCT = torch.kron(_DCT, _DCT)
_MID_GREY = 128 / 255


def rounded(values: Tensor) -> Tensor:
    """Round, but pass gradients through as if nothing had happened."""
    return values + (values.round() - values).detach() if values.requires_grad else values.round()


def jpeg(images: Tensor, quality: Tensor, subsample: Tensor) -> Tensor:
    """Compress and decode grey or RGB (B, C, H, W) in [0, 1].

    `quality` (B,) is on libjpeg's scale of 1 to 100. Where `subsample` (B,) is true, colour is halved both ways
    (4:2:0). Both are on the CPU.
    """
    if images.shape[1] == 1:
        return _quantise(images - _MID_GREY, _LUMA, quality) + _MID_GREY
    planes = _mix(_TO_YCBCR, images - _MID_GREY)
    decoded = torch.empty_like(planes)
    decoded[:, :1] = _quantise(planes[:, :1], _LUMA, quality)
    if len(whole := (~subsample).nonzero()[:, 0]):
        decoded[whole, 1:] = _quantise(planes[whole, 1:], _CHROMA, quality[whole])
    if len(halved := subsample.nonzero()[:, 0]):
        small = _quantise(F.avg_pool2d(planes[halved, 1:], 2, ceil_mode=True), _CHROMA, quality[halved])
        enlarged = F.interpolate(small, scale_factor=2, mode="bilinear")
        decoded[halved, 1:] = enlarged[..., : images.shape[2], : images.shape[3]]
    return _mix(_TO_RGB, decoded) + _MID_GREY


def _mix(matrix: Tensor, planes: Tensor) -> Tensor:
    return (matrix.to(planes) @ planes.flatten(2)).view(planes.shape)


def _quantise(planes: Tensor, table: Tensor, quality: Tensor) -> Tensor:
    percent = torch.where(quality < 50, 5000 / quality, 200 - 2 * quality).view(-1, 1, 1, 1, 1)
    step = (((table.flatten() * percent + 50) // 100).clamp(1, 255) / 255).to(planes)
    height, width = planes.shape[2:]
    padded = F.pad(planes, (0, -width % 8, 0, -height % 8), mode="replicate")
    blocks = padded.unflatten(3, (-1, 8)).unflatten(2, (-1, 8)).transpose(3, 4).flatten(4)
    dct = _BLOCK_DCT.to(planes)
    blocks = (rounded(blocks @ dct.T / step) * step) @ dct
    return blocks.unflatten(4, (8, 8)).transpose(3, 4).reshape(padded.shape)[..., :height, :width]
