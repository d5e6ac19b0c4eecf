"""The figure that stands beside each time, in words. Pictures are (1, 3, H, W)."""

import math
from dataclasses import replace
from statistics import fmean

import keypoints
import torch
from scenes import DISTINCT_FRAMES, read
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from unsmear.evaluation.fidelity import psnr
from unsmear.physics.light import to_linear, to_srgb

_CORNER, _MARGIN = 192, 24


def gain(truths, inputs, results, against=""):
    """Mean PSNR before and after."""
    rows = [(psnr(x[0], truth[0]), psnr(y[0], truth[0])) for truth, x, y in zip(truths, inputs, results, strict=True)]
    return "{:.2f} → {:.2f} dB{}".format(*map(fmean, zip(*rows, strict=True)), against)


def of_still(truth, frames, still):
    """Beside the average frame."""
    frames = frames[:DISTINCT_FRAMES]
    return gain([truth] * len(frames), frames, [still] * len(frames))


def _in_a_corner(exact, sharp, result, against):
    """Compare with a slow reference where that is affordable, away from its borders."""
    sharp, result = (picture[..., :_CORNER, :_CORNER].cpu() for picture in (sharp, result))
    return gain(*([x[..., _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]] for x in (exact(sharp), sharp, result)), against)


def beside_dense_kernels(air, sharp, result):
    """The same air, with an exact kernel every 8 px."""
    return _in_a_corner(lambda x: replace(air, kernel_spacing=8)(x, 0), sharp, result, " from dense kernels")


def beside_exact_streak(blur, sharp, result):
    """A straight streak's transfer function is a sinc."""

    def exact(picture):
        down, across = torch.fft.fftfreq(picture.shape[2])[:, None], torch.fft.rfftfreq(picture.shape[3])
        angle = math.radians(blur.angle)
        transfer = torch.sinc(blur.length * (math.cos(angle) * across - math.sin(angle) * down))
        return to_srgb(torch.fft.irfft2(torch.fft.rfft2(to_linear(picture)) * transfer, picture.shape[2:]))

    return _in_a_corner(exact, sharp, result, " from an exact streak")


def label_error(augment):
    """`augment` takes a picture and its keypoints."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        _, missed = keypoints.measure(augment, pictures=8)
    return f"keypoints {missed.square().mean() ** 0.5:.2f} px from their light"


def by_scikit_image(path, truth):
    """PSNR, and SSIM per channel, of one file against another."""
    pair = [read(each)[0].double().numpy() for each in (truth, path)]
    window = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 0}
    return peak_signal_noise_ratio(*pair, data_range=1), structural_similarity(*pair, data_range=1, **window)
