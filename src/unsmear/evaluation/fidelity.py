"""PSNR and SSIM between two (C, H, W) pictures in [0, 1], computed in float64 on the CPU."""

import math
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import cv2
import numpy as np
import torch
from torch import Tensor

_RADIUS = 5
SSIM_WINDOW = 2 * _RADIUS + 1
_GAUSSIAN = cv2.getGaussianKernel(SSIM_WINDOW, 1.5)
_TILE = 96  # pixels; float64 copies of this many stay in the cache
_MOST_THREADS = 4  # any more would only wait for the interpreter


def psnr(image: Tensor, reference: Tensor, mask: Tensor | None = None) -> float:
    """In dB, pooling all channels; infinite for equal pictures. A boolean (H, W) `mask` selects the pixels."""
    strips = zip(image.split(_TILE, dim=1), reference.split(_TILE, dim=1), strict=True)
    errors = np.concatenate([np.square(_as_array(a) - _as_array(b)).mean(0) for a, b in strips])
    error = errors.mean() if mask is None else errors[mask.cpu().numpy()].mean()
    return -10 * math.log10(error) if error else math.inf


def channel_ssim(image: Tensor, reference: Tensor, mask: Tensor | None = None) -> float:
    """SSIM of each channel, averaged, without the 5 px border. A boolean (H, W) `mask` selects the pixels.

    This is scikit-image's with `gaussian_weights=True, use_sample_covariance=False`.
    """
    [similarity] = _ssim_maps(image, reference, volume=False)
    return _inner_mean(similarity, mask)


def volume_and_channel_ssim(image: Tensor, reference: Tensor) -> tuple[float, float]:
    """MATLAB's SSIM of a colour picture, and `channel_ssim`, which shares most of its work.

    GoPro and HIDE results quote the first, in which the window also runs across channels.
    """
    per_channel, volume = _ssim_maps(image, reference, volume=True)
    return float(volume.mean()), _inner_mean(per_channel, None)


def _inner_mean(similarity: np.ndarray, mask: Tensor | None) -> float:
    inner = np.s_[_RADIUS:-_RADIUS, _RADIUS:-_RADIUS]
    return float(similarity[inner].mean() if mask is None else similarity[inner][mask.cpu().numpy()[inner]].mean())


def _ssim_maps(image: Tensor, reference: Tensor, volume: bool) -> np.ndarray:
    """The (H, W) SSIM map averaged over channels, and then the volume's if it is wanted. Borders are replicated."""
    channels, height, width = image.shape
    across_channels = _smooth(np.eye(channels), horizontal=np.ones(1))
    maps = np.empty((1 + volume, height, width))
    tiles = product(range(0, height, _TILE), range(0, width, _TILE))
    with ThreadPoolExecutor(min(torch.get_num_threads(), _MOST_THREADS)) as pool:
        list(pool.map(lambda corner: _fill_tile(maps, image, reference, across_channels, *corner), tiles))
    return maps


def _fill_tile(maps: np.ndarray, image: Tensor, reference: Tensor, mixing: np.ndarray, top: int, left: int) -> None:
    own = np.s_[top : top + _TILE, left : left + _TILE]
    around = np.s_[:, max(0, top - _RADIUS) : top + _TILE + _RADIUS, max(0, left - _RADIUS) : left + _TILE + _RADIUS]
    kept = tuple(slice(min(start, _RADIUS), min(start, _RADIUS) + _TILE) for start in (top, left))
    x, y = _as_array(image[around]), _as_array(reference[around])
    means = [np.stack([_smooth(plane)[kept] for plane in each]) for each in (x, y, x * y, x * x + y * y)]
    maps[0][own] = _similarity(*means)
    if len(maps) > 1:
        maps[1][own] = _similarity(*(np.einsum("ij,jhw->ihw", mixing, mean) for mean in means))


def _similarity(x: np.ndarray, y: np.ndarray, products: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Wang et al. 2004, Eq. 13, averaged over channels, from the local means of x, y, x·y and x² + y²."""
    mean_product, mean_squares = x * y, x * x + y * y
    above = (2 * mean_product + 0.01**2) * (2 * (products - mean_product) + 0.03**2)
    return (above / ((mean_squares + 0.01**2) * (squares - mean_squares + 0.03**2))).mean(0)


def _smooth(values: np.ndarray, horizontal: np.ndarray = _GAUSSIAN) -> np.ndarray:
    return cv2.sepFilter2D(values, -1, horizontal, _GAUSSIAN, borderType=cv2.BORDER_REPLICATE)


def _as_array(picture: Tensor) -> np.ndarray:
    return picture.detach().cpu().to(torch.float64, memory_format=torch.contiguous_format).numpy()
