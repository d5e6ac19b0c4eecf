"""PSNR and SSIM between two (C, H, W) pictures in [0, 1], computed in float64 on the CPU."""

import math
from collections.abc import Iterator

import cv2
import numpy as np
from torch import Tensor

_RADIUS = 5
SSIM_WINDOW = 2 * _RADIUS + 1
_GAUSSIAN = cv2.getGaussianKernel(SSIM_WINDOW, 1.5)
_STRIP_ROWS = 256  # float64 copies of a whole photograph would take gigabytes


def psnr(image: Tensor, reference: Tensor, mask: Tensor | None = None) -> float:
    """In dB, pooling all channels; infinite for equal pictures. A boolean (H, W) `mask` selects the pixels."""
    strips = zip(image.split(_STRIP_ROWS, dim=1), reference.split(_STRIP_ROWS, dim=1), strict=True)
    errors = np.concatenate([np.square(_as_array(a) - _as_array(b)).mean(2) for a, b in strips])
    error = errors.mean() if mask is None else errors[mask.cpu().numpy()].mean()
    return -10 * math.log10(error) if error else math.inf


def channel_ssim(image: Tensor, reference: Tensor, mask: Tensor | None = None) -> float:
    """SSIM of each channel, averaged, without the 5 px border. A boolean (H, W) `mask` selects the pixels.

    This is scikit-image's with `gaussian_weights=True, use_sample_covariance=False`.
    """
    inner = np.s_[_RADIUS:-_RADIUS, _RADIUS:-_RADIUS]
    similarity = np.concatenate(list(_ssim_strips(image, reference, np.eye(len(image)))))[inner]
    return float(similarity.mean() if mask is None else similarity[mask.cpu().numpy()[inner]].mean())


def volume_ssim(image: Tensor, reference: Tensor) -> float:
    """MATLAB's SSIM of a colour picture, which GoPro and HIDE results quote: the window also runs across channels."""
    across_channels = _smooth(np.eye(len(image)), horizontal=np.ones(1))
    return float(np.concatenate(list(_ssim_strips(image, reference, across_channels))).mean())


def _ssim_strips(image: Tensor, reference: Tensor, channel_mix: np.ndarray) -> Iterator[np.ndarray]:
    """The SSIM map averaged over channels, some rows at a time. Borders are replicated."""

    def local_mean(values: np.ndarray) -> np.ndarray:
        return _smooth(values).reshape(values.shape) @ channel_mix.T

    for top in range(0, image.shape[1], _STRIP_ROWS):
        above = min(top, _RADIUS)
        x, y = (_as_array(picture[:, top - above : top + _STRIP_ROWS + _RADIUS]) for picture in (image, reference))
        mean_x, mean_y = local_mean(x), local_mean(y)
        mean_product, mean_squares = mean_x * mean_y, mean_x**2 + mean_y**2
        covariance, variances = local_mean(x * y) - mean_product, local_mean(x**2 + y**2) - mean_squares
        luminance = (2 * mean_product + 0.01**2) / (mean_squares + 0.01**2)
        structure = (2 * covariance + 0.03**2) / (variances + 0.03**2)
        yield (luminance * structure)[above : above + _STRIP_ROWS].mean(2)  # Wang et al. 2004, Eq. 13


def _smooth(values: np.ndarray, horizontal: np.ndarray = _GAUSSIAN) -> np.ndarray:
    return cv2.sepFilter2D(values, -1, horizontal, _GAUSSIAN, borderType=cv2.BORDER_REPLICATE)


def _as_array(picture: Tensor) -> np.ndarray:
    return picture.detach().cpu().permute(1, 2, 0).double().contiguous().numpy()
