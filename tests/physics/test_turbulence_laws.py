"""The laws of optics, measured on what the simulator draws. Seeds are fixed; sample sizes put noise near 3%."""

import itertools
import math

import numpy as np
import pytest
import torch
import turbulence_laws as measure
from numpy.testing import assert_allclose

from unsmear.physics import zernike
from unsmear.physics.atmosphere import Air
from unsmear.physics.light import to_linear
from unsmear.physics.seeds import generators
from unsmear.physics.turbulence import Turbulence


def noll_covariance(first, second):
    (n, m), (k, other) = first, second
    if m != other:
        return 0
    gamma = math.gamma
    scale = 2.246 * (-1) ** ((n + k - 2 * abs(m)) // 2) * math.sqrt((n + 1) * (k + 1)) * gamma((n + k - 5 / 3) / 2)
    return scale / (gamma((n - k + 17 / 3) / 2) * gamma((k - n + 17 / 3) / 2) * gamma((n + k + 23 / 3) / 2))


def test_drawn_coefficients_have_nolls_covariance():
    count, d_over_r0, order = 4000, 3.0, 20
    air = Air.draw(generators(0, count), torch.full((count,), d_over_r0))
    drawn = next(air.coefficients(order, torch.tensor([1.5]), torch.tensor([-4.0])))[:, 0] / d_over_r0 ** (5 / 6)
    measured = (drawn.T @ drawn / count).numpy()
    assert_allclose(measured.diagonal()[np.array([2, 4, 7, 11]) - 2], [0.449, 0.0232, 0.0062, 0.0025], rtol=0.1)

    modes = zernike.modes(order)
    theory = np.array([[noll_covariance(a, b) for b in modes] for a in modes])
    scale = np.sqrt(np.outer(theory.diagonal(), theory.diagonal()))
    error = np.abs(measured - theory) / scale
    assert error[:65, :65].max() < 0.1  # up to radial order 10
    assert error.max() < 0.15


def test_zernike_modes_are_in_nolls_order_and_orthonormal():
    assert zernike.modes(4)[:10] == [(1, 1), (1, -1), (2, 0), (2, -2), (2, 2), (3, -1), (3, 1), (3, -3), (3, 3), (4, 0)]
    nodes, weights = (torch.from_numpy(each) for each in np.polynomial.legendre.leggauss(24))
    radius, angle = torch.meshgrid(((nodes + 1) / 2).sqrt(), torch.arange(48).double() * math.pi / 24, indexing="ij")
    basis = (zernike.polynomials(20, radius, angle) * (weights[:, None] / 96).sqrt()).flatten(1)
    assert_allclose(basis @ basis.T, np.eye(len(basis)), atol=1e-6)


@pytest.mark.parametrize(("d_over_r0", "sampling"), [(0.5, 3), (2, 2), (3, 0.8), (6, 1.3)])
def test_image_motion(d_over_r0, sampling):
    measured, theory = measure.image_motion(Turbulence(d_over_r0, sampling), frames=600)
    assert_allclose(measured, theory, rtol=0.1)


@pytest.mark.parametrize(
    ("d_over_r0", "sampling", "frames"),
    [(0.01, 3.3, 4), (0.3, 0.6, 100), (0.5, 2, 100), (1, 1, 300), (2, 2, 800), (5, 1, 400)],
)
def test_mean_transfer_function(d_over_r0, sampling, frames):
    _, measured, theory = measure.mean_transfer(Turbulence(d_over_r0, sampling), frames, side=3)
    assert len(theory) >= 4
    assert_allclose(measured, theory, rtol=0.1)


@pytest.mark.parametrize("fresnel_number", [4, 40])
def test_tilt_correlation_across_the_scene(fresnel_number):
    _, measured, theory = measure.tilt_correlation(Turbulence(1, 1.5, fresnel_number), frames=1000, points=6)
    assert theory[-1] < 0.85
    assert_allclose(measured, theory, rtol=0.1)


@pytest.mark.parametrize("coherence_time", [1, 3])
def test_frames_are_correlated_as_set(coherence_time):
    turbulence = Turbulence(1, 1, coherence_time=coherence_time)
    _, measured, theory = measure.frame_correlation(
        turbulence, videos=32, frames=100 * coherence_time, lags=coherence_time + 1
    )
    assert_allclose(measured, theory, rtol=0.1)


def test_no_coherence_time_gives_independent_frames():
    stars = measure.star_field(25).expand(16, -1, -1, -1)
    frames = Turbulence(1, coherence_time=0).stream([stars] * 40, seed=0)
    moves = torch.stack([measure.centroids(measure.spots(each, 25)) for each in frames])
    assert abs((moves[1:] * moves[:-1]).mean() / moves.square().mean()) < 0.1


@pytest.mark.parametrize("wind", [1, -1])
def test_wind_carries_the_pattern_along(wind):
    turbulence = Turbulence(1, fresnel_number=10, coherence_time=math.inf, wind=wind / 2)
    stars = measure.star_field(25, columns=6).expand(100, -1, -1, -1)
    frames = turbulence.stream(itertools.repeat(stars, 2), seed=0)
    before, after = (measure.centroids(measure.spots(each, 25))[:, 0] for each in frames)
    rightwards, leftwards = (after[:, 1:] - before[:, :-1]).var(), (after[:, :-1] - before[:, 1:]).var()
    assert (leftwards / rightwards) ** wind > 2


def test_fried_parameter_of_a_path():
    aperture, distance, wavelength, cn2 = 0.08, 800, 600e-9, 3e-14
    turbulence = Turbulence.from_path(aperture, distance, wavelength, cn2, sampling=1.5)
    r0 = (0.159 * (2 * math.pi / wavelength) ** 2 * cn2 * distance) ** (-3 / 5)
    motion, _ = measure.image_motion(turbulence, frames=600)
    assert aperture / (motion.mean() / (0.427 * 1.5)) ** (6 / 5) == pytest.approx(r0, rel=0.1)
    assert turbulence.d_over_r0 == pytest.approx(aperture / r0, rel=0.01)
    assert aperture / turbulence.aperture_px == pytest.approx(wavelength * distance / (aperture * 1.5))


def test_a_grid_of_dots_moves_by_the_reported_displacement():
    turbulence, stars = Turbulence(), measure.star_field(41, 4, 5).expand(4, -1, -1, -1)
    moved = measure.centroids(measure.spots(turbulence(stars, seed=3), 41))
    reported = turbulence.displacement(stars, seed=3)[..., 20::41, 20::41].permute(0, 2, 3, 1)
    assert reported.square().mean().sqrt() > 1
    assert (moved - reported).square().mean().sqrt() < 0.5  # coma pulls a spot's centroid a little off its tilt


def test_light_is_conserved():
    images = torch.rand(8, 3, 99, 131, generator=torch.Generator().manual_seed(0))
    assert_allclose(to_linear(Turbulence()(images, 0)).mean((2, 3)), to_linear(images).mean((2, 3)), rtol=0.01)
    flux = torch.cat(list(measure.exposures(Turbulence(), 200, 65))).sum((-2, -1))
    assert flux.mean() == pytest.approx(1, abs=0.015)


def test_strong_turbulence_spreads_light_as_far_as_theory_says():
    """A kernel that wrapped around would keep too much light near the centre."""
    turbulence, patch = Turbulence(20, 1, fresnel_number=1000, kernel_spacing=256), 201
    mean = torch.cat(list(measure.exposures(turbulence, 96, patch))).mean((0, 1, 2))
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(patch)] * 2))
    theory = np.fft.fftshift(np.fft.ifft2(measure.transfer_theory(turbulence, frequency)).real)
    radius = np.fft.fftshift(frequency) * patch
    for beyond in (20, 40):  # 1 and 2 λ/r0
        assert mean.numpy()[radius > beyond].sum() == pytest.approx(theory[radius > beyond].sum(), rel=0.1)
