"""From the phase across a round aperture to the transfer function of one short exposure."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import torch
from torch import Tensor

from unsmear.physics import zernike


@dataclass(frozen=True)
class Pupil:
    """How finely the aperture is modelled."""

    samples: int  # across the diameter; a kernel spans this many λ/D
    order: int  # the highest radial order that is drawn

    @classmethod
    def resolving(cls, d_over_r0: float) -> Self:
        """A pupil whose kernels hold about 98% of the light: diffraction's rings and 3 λ/r0 each way of seeing."""
        return cls(samples=4 * math.ceil(3 + 1.5 * d_over_r0), order=min(max(7, math.ceil(2 * d_over_r0)), 20))

    def spread(self, coefficients: Tensor) -> Tensor:
        """Unit-sum |FFT(pupil·exp(iφ))|² for coefficients (..., modes), without their tilt.

        The result is centred, (..., 2·samples, 2·samples), at two samples per λ/D.
        """
        aperture, centring, basis = _sampled(self, coefficients.device)
        phase = (coefficients[..., 2:] @ basis).unflatten(-1, aperture.shape) + centring
        focus = torch.fft.fft2(torch.complex(aperture * phase.cos(), aperture * phase.sin()), s=(2 * self.samples,) * 2)
        return torch.addcmul(focus.real.square(), focus.imag, focus.imag)

    def halo(self, d_over_r0: Tensor, frequency: Tensor) -> Tensor:
        """The mean transfer of the modes too fine to be drawn, at `frequency` in units of D/λ.

        Their structure function starts as Kolmogorov's and levels off at twice the variance that Noll's series leaves.
        """
        variance = 0.458 * (self.order + 1) ** (-5 / 3)
        levelling = torch.expm1(-3.44 / variance * frequency ** (5 / 3))
        return torch.exp(variance * d_over_r0 ** (5 / 3) * levelling)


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

    def __init__(self, pupil: Pupil, d_over_r0: Tensor, sampling: Tensor, fy: Tensor, fx: Tensor) -> None:
        """`d_over_r0` and `sampling` are (B,), or (1,) for all. `fy` and `fx` are in cycles per pixel."""
        sampling = sampling.view(-1, 1, 1, 1)
        self._down = self._fourier_matrix(pupil, sampling, fy).mT
        self._across = torch.view_as_real(self._fourier_matrix(pupil, sampling, fx)).flatten(-2)
        frequency = torch.hypot(fy[:, None], fx) * sampling
        self._halo = pupil.halo(d_over_r0.view(-1, 1, 1, 1), frequency) * (frequency < 1)

    def transfer(self, spread: Tensor) -> Tensor:
        """(B, anchors, len(fy), len(fx)), complex, from `spread` of shape (B, anchors, n, n)."""
        across = torch.view_as_complex((spread @ self._across).unflatten(-1, (-1, 2)))
        return (self._down @ across) * self._halo

    @staticmethod
    def _fourier_matrix(pupil: Pupil, sampling: Tensor, frequencies: Tensor) -> Tensor:
        offsets = torch.arange(2 * pupil.samples, device=sampling.device) - (pupil.samples - 0.5)
        phase = -math.pi * sampling * offsets[:, None] * frequencies
        return torch.complex(phase.cos(), phase.sin() * (frequencies.abs() < 0.5))  # Nyquist's term must be real


def short_exposure(frequency: Tensor, d_over_r0: Tensor) -> Tensor:
    """Fried's (1966) approximation to the mean transfer function without tilt, at `frequency` in units of D/λ."""
    nu = frequency.clamp(max=1)
    diffraction = 2 / math.pi * (nu.acos() - nu * (1 - nu**2).sqrt())
    return diffraction * torch.exp(-3.44 * (nu * d_over_r0) ** (5 / 3) * (1 - nu ** (1 / 3)))
