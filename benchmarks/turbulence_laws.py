"""Measure what `Turbulence` does to point sources, and plot it against theory. The tests use the same measurements.

python benchmarks/turbulence_laws.py docs/turbulence-laws.png
"""

import itertools
import sys

import numpy as np
import torch
from scipy.special import j0, jv

from unsmear.physics.light import to_linear, to_srgb
from unsmear.physics.turbulence import Turbulence

SKY, STAR = 0.1, 0.8  # in linear light; on a black sky the interpolation's undershoot would be clipped


def star_field(patch, rows=1, columns=1):
    """One picture of point sources, each at the centre of an odd `patch`."""
    light = torch.full((1, 1, rows * patch, columns * patch), SKY)
    light[..., patch // 2 :: patch, patch // 2 :: patch] += STAR
    return to_srgb(light)


def spots(pictures, patch):
    """The image of each point source, (B, rows, columns, patch, patch), in units of its light."""
    return ((to_linear(pictures[:, 0]) - SKY) / STAR).unfold(1, patch, patch).unfold(2, patch, patch)


def exposures(turbulence, frames, patch, rows=1, columns=1):
    """`spots` in independent frames, a batch at a time."""
    stars = star_field(patch, rows, columns)
    for seeds in torch.arange(frames).split(16):
        yield spots(turbulence(stars.expand(len(seeds), -1, -1, -1), seeds.tolist()), patch)


def centroids(images):
    """(..., 2): x and y in pixels from the centre of the patch."""
    offsets = torch.arange(images.shape[-1]) - (images.shape[-1] - 1) / 2
    moments = torch.stack([images.sum(-2) @ offsets, images.sum(-1) @ offsets], -1)
    return moments / images.sum((-2, -1))[..., None]


def patch_for(turbulence):
    return int(turbulence.sampling * (7 + 5 * turbulence.d_over_r0)) | 1


def image_motion(turbulence, frames):
    """Measured and theoretical standard deviation along x and along y, in pixels."""
    moves = torch.cat([centroids(each) for each in exposures(turbulence, frames, patch_for(turbulence))])
    theory = 0.427 * turbulence.sampling * turbulence.d_over_r0 ** (5 / 6)
    return moves.flatten(0, 2).square().mean(0).sqrt().numpy(), theory


def mean_transfer(turbulence, frames, side=1):
    """Frequency in D/λ, and the measured and theoretical long-exposure transfer, in rings where theory exceeds 0.1."""
    patch = patch_for(turbulence)
    mean = sum(each.mean((1, 2)).sum(0) for each in exposures(turbulence, frames, patch, side, side)) / frames
    measured = np.fft.fft2(np.fft.ifftshift(mean.numpy())).real
    radius = np.hypot(*np.meshgrid(*[np.fft.fftfreq(patch)] * 2))
    nu, theory = radius * turbulence.sampling, transfer_theory(turbulence, radius)
    ring, kept = np.rint(radius * patch), theory > 0.1
    rings = [kept & (ring == each) for each in np.unique(ring[kept])]
    return tuple(np.array([values[each].mean() for each in rings]) for values in (nu, measured, theory))


def transfer_theory(turbulence, cycles_per_pixel):
    nu = np.minimum(cycles_per_pixel * turbulence.sampling, 1)
    aperture = 2 / np.pi * (np.arccos(nu) - nu * np.sqrt(1 - nu**2))
    return aperture * np.exp(-3.44 * (nu * turbulence.d_over_r0) ** (5 / 3))


def tilt_correlation(turbulence, frames, points):
    """Separation in aperture diameters, and the measured and theoretical correlation of two tilt vectors."""
    patch = patch_for(turbulence)
    moves = torch.cat([centroids(each)[:, 0] for each in exposures(turbulence, frames, patch, columns=points)])
    separations = np.arange(points) * patch / turbulence.sampling / turbulence.fresnel_number
    return separations, _autocorrelation(moves), tilt_correlation_theory(separations)


def tilt_correlation_theory(separations):
    u = (np.arange(200)[:, None] + 0.5) / 200
    root = (np.arange(1500) + 0.5) / 500  # κ = root³ removes the singularity at 0
    weight = u ** (5 / 3) * root**-12 * jv(2, root**3) ** 2
    return np.array([(weight * j0(2 * root**3 * s * (1 - u) / u)).sum() for s in separations]) / weight.sum()


def frame_correlation(turbulence, videos, frames, lags):
    """Lag in frames, and the measured and theoretical correlation of a point's image motion."""
    patch = patch_for(turbulence)
    stars = itertools.repeat(star_field(patch).expand(videos, -1, -1, -1), frames)
    moves = torch.stack([centroids(spots(each, patch))[:, 0, 0] for each in turbulence.stream(stars, seed=0)], 1)
    return np.arange(lags), _autocorrelation(moves)[:lags], np.exp(-np.arange(lags) / turbulence.coherence_time)


def _autocorrelation(moves):
    """Of vectors (samples, places, 2), for each distance between places."""
    places = moves.shape[1]
    products = np.array([(moves[:, lag:] * moves[:, : places - lag]).mean() for lag in range(places)])
    return products / products[0]


def main(output):
    import matplotlib.pyplot as plt
    from PIL import Image

    figure, axes = plt.subplots(2, 2, figsize=(9, 6.4), layout="constrained")
    motion, transfer, space, time = axes.flat

    def draw(axis, label, x, measured, theory):
        (line,) = axis.plot(x, theory, linewidth=1)
        axis.plot(x, measured, "o", markersize=3.5, color=line.get_color(), label=label)
        error = (measured / theory - 1)[theory > 0.1]
        print(f"{axis.get_title():36}{label:28}worst error {error[np.abs(error).argmax()]:+.1%}", flush=True)

    motion.set(title="Image motion", xlabel="D/r₀", ylabel="pixels per axis")
    transfer.set(title="Mean transfer function", xlabel="frequency, D/λ")
    space.set(title="Tilt correlation across the scene", xlabel="separation, D")
    time.set(title="Tilt correlation in time", xlabel="frames apart")
    strengths = np.array([0.5, 1, 2, 4, 7, 10])
    for sampling in (1, 2):
        found = [image_motion(Turbulence(each, sampling, 200), 2000) for each in strengths]
        draw(motion, f"sampling {sampling}", strengths, *np.array([(m.mean(), t) for m, t in found]).T)
    for strength, sampling, frames in ((0.5, 2, 500), (1, 1, 1500), (2, 2, 2500), (5, 2, 1200), (10, 1, 1200)):
        label = f"D/r₀ {strength}, sampling {sampling}"
        draw(transfer, label, *mean_transfer(Turbulence(strength, sampling), frames, side=3))
    for number in (5, 20, 100):
        draw(space, f"Fresnel number {number}", *tilt_correlation(Turbulence(1, 2, number), 6000, 10))
    for frames in (2, 8):
        draw(time, f"coherence time {frames}", *frame_correlation(Turbulence(coherence_time=frames), 32, 300, 13))
    for axis in axes.flat:
        axis.legend(frameon=False, fontsize=8)
    figure.suptitle("Point sources through the simulator (dots) against theory (lines)")
    figure.savefig(output, dpi=90)
    Image.open(output).convert("RGB").quantize(64, Image.Quantize.FASTOCTREE).save(output, optimize=True)


if __name__ == "__main__":
    main(sys.argv[1])
