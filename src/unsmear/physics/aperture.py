"""From the phase across a round aperture to the transfer function of one short exposure."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import torch
from torch import Tensor

from unsmear.physics import zernike

_HALO_STEPS = 4096


@dataclass(frozen=True)
class Pupil:
    """How finely the aperture is modelled."""

    samples: int  # across the diameter; a kernel spans this many λ/D
    order: int  # the highest radial order that is drawn

    @classmethod
    def resolving(cls, d_over_r0: float) -> Self:
        """A pupil whose kernels hold about 98% of the light: diffraction's rings and 3 λ/r0 each way of seeing."""
        samples = max(24, 4 * math.ceil(3 + 1.5 * d_over_r0))  # any fewer and the disc is not round enough
        return cls(samples, order=min(max(7, math.ceil(2 * d_over_r0)), 20))

    def spread(self, coefficients: Tensor) -> Tensor:
        """Unit-sum |FFT(pupil·exp(iφ))|² for coefficients (..., modes), without their tilt.

        The result is centred, (..., 2·samples, 2·samples), at two samples per λ/D.
        """
        aperture, centring, basis = _sampled(self, coefficients.device)
        phase = (coefficients[..., 2:] @ basis).unflatten(-1, aperture.shape) + centring
        focus = torch.fft.fft2(torch.complex(aperture * phase.cos(), aperture * phase.sin()), s=(2 * self.samples,) * 2)
        return torch.addcmul(focus.real.square(), focus.imag, focus.imag)

    def halo(self, d_over_r0: Tensor, frequency: Tensor) -> Tensor:
        """The mean transfer of the modes too fine to be drawn, at `frequency` in units of D/λ."""
        index = (frequency.clamp(max=1) * _HALO_STEPS).round().long()
        return torch.exp(-0.5 * d_over_r0 ** (5 / 3) * _residual_structure(self.order, frequency.device)[index])


@lru_cache(maxsize=8)
def _residual_structure(order: int, device: torch.device) -> Tensor:
    """The structure function of the modes above `order` at D/r0 = 1, for separations from 0 to D.

    They are taken to be Kolmogorov's spectrum above the frequency that leaves their variance in Noll's series.
    """
    variance = 0.458 * (order + 1) ** (-5 / 3)
    root = (torch.arange(128, dtype=torch.float64) + 0.5) / 128  # root³ of the variance lies above each frequency
    cycles = (0.0863 / (variance * root**3)) ** (3 / 5)
    separation = torch.linspace(0, 1, _HALO_STEPS + 1, dtype=torch.float64)[:, None]
    rings = 1 - torch.special.bessel_j0(2 * math.pi * cycles * separation)
    return (2 * variance * (3 * root**2 * rings).mean(1)).float().to(device)


@lru_cache(maxsize=8)
@torch.inference_mode(False)  # cached tensors must stay usable under autograd
def _sampled(pupil: Pupil, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The aperture scaled to pass unit light, the phase ramp that centres its image, and the modes above tilt."""
    size = pupil.samples
    axis = (2 * torch.arange(size, dtype=torch.float64) + 1) / size - 1
    y, x = torch.meshgrid(axis, axis, indexing="ij")
    radius = torch.hypot(x, y)
    inside = (radius <= 1).double()
    aperture = inside / (inside.sum().sqrt() * 2 * size)  # Parseval
    centring = (math.pi * (2 * size - 1) / 4 * (x + y)) % (2 * math.pi)
    basis = zernike.polynomials(pupil.order, radius.clamp(max=1), torch.atan2(y, x))[2:].flatten(1)
    return aperture.float().to(device), centring.float().to(device), basis.float().to(device)


class Sensor:
    """Takes `Pupil.spread` to its transfer function on a grid of pixel frequencies, at any sampling.

    Frequencies that the pixels cannot hold are dropped, not folded back, so a sampling below 2 does not alias.
    """

    def __init__(self, pupil: Pupil, d_over_r0: Tensor, sampling: Tensor, fy: Tensor, fx: Tensor, gain: Tensor) -> None:
        """`d_over_r0` and `sampling` are (B,), or (1,) for all. `fy` and `fx` are in cycles per pixel.

        `gain`, (B, 1, len(fy), len(fx)), multiplies every transfer function.
        """
        sampling = sampling.view(-1, 1, 1, 1)
        self._down = self._fourier_matrix(pupil, sampling, fy).mT
        self._across = torch.view_as_real(self._fourier_matrix(pupil, sampling, fx)).flatten(-2)
        frequency = torch.hypot(fy[:, None], fx) * sampling
        self._gain = gain * pupil.halo(d_over_r0.view(-1, 1, 1, 1), frequency) * (frequency < 1)

    def transfer(self, spread: Tensor) -> Tensor:
        """(B, anchors, len(fy), len(fx)), complex, from `spread` of shape (B, anchors, n, n)."""
        across = torch.view_as_complex((spread @ self._across).unflatten(-1, (-1, 2)))
        return (self._down @ across).mul_(self._gain)

    @staticmethod
    def _fourier_matrix(pupil: Pupil, sampling: Tensor, frequencies: Tensor) -> Tensor:
        offsets = torch.arange(2 * pupil.samples, device=sampling.device) - (pupil.samples - 0.5)
        phase = -math.pi * sampling * offsets[:, None] * frequencies
        return torch.complex(phase.cos(), phase.sin() * (frequencies.abs() < 0.4999))  # Nyquist's term must be real


def short_exposure(frequency: Tensor, d_over_r0: Tensor) -> Tensor:
    """Fried's (1966) approximation to the mean transfer function without tilt, at `frequency` in units of D/λ."""
    nu = frequency.clamp(max=1)
    diffraction = 2 / math.pi * (nu.acos() - nu * (1 - nu**2).sqrt())
    return diffraction * torch.exp(-3.44 * (nu * d_over_r0) ** (5 / 3) * (1 - nu ** (1 / 3)))
