"""Kolmogorov turbulence along a uniform path, and the Zernike coefficients it gives each point of the scene.

The air is a sum of plane waves of phase with Gaussian amplitudes, each at its own place on the path. Light from one
scene point fills a cone that widens to the aperture. A wave a fraction u of the way from the scene is therefore seen
through a disc of diameter u·D, and a point s·D to the side sees it shifted by s·D·(1 - u). Noll's covariance, the
correlation of every mode across the scene, and drift with the wind all follow from that geometry. Nothing is periodic,
so the slow s^(-1/3) tail of the tilt's correlation is right at any picture size.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, Self

import torch
from torch import Tensor

from unsmear.physics import zernike
from unsmear.physics.seeds import normals

_WAVES = 2048
_GOLDEN, _SILVER = (1 + math.sqrt(5)) / 2, 1 + math.sqrt(2)  # their multiples spread most evenly modulo 1
_KOLMOGOROV = 0.0229 * 2 * math.pi ** (8 / 3)  # phase variance per κ^(-8/3) dκ at D/r0 = 1, κ in radians per radius


class _Waves(NamedTuple):
    across_scene: Tensor  # (2, waves): radians per aperture diameter moved in the scene, along x and y
    downwind: Tensor  # (waves,): radians per aperture diameter that the air moves along x
    coefficients: Tensor  # (waves, modes), complex: what a unit amplitude adds to each mode at D/r0 = 1


@lru_cache(maxsize=8)
@torch.inference_mode(False)  # cached tensors must stay usable under autograd
def _waves(order: int, device: torch.device) -> _Waves:
    """A fixed quadrature of the Kolmogorov spectrum over wavenumber, direction and place on the path."""
    index = torch.arange(_WAVES, dtype=torch.float64) + 0.5
    t = index / _WAVES
    # Tilt gathers variance as κ^(1/3) near 0, hence the cube; the pole reaches the highest modes.
    wavenumber = 6 * t**3 / (1.01 - t) ** 0.6
    width = wavenumber * (3 / t + 0.6 / (1.01 - t)) / _WAVES
    direction = math.pi * (index * _GOLDEN % 1)
    # A spherical wave weighs the path by u^(5/3), and short waves are placed accordingly. Long waves, which tilt, are
    # placed evenly: near the scene they make the finest ripples, and a few strong ones there would show as stripes.
    even, power = index * _SILVER % 1, 3 / 8 + 5 / 8 / (1 + (wavenumber / 4) ** 4)
    place = even**power
    path_share = 8 / 3 * power * place ** (8 / 3) / even
    amplitude = (_KOLMOGOROV * wavenumber ** (-8 / 3) * width * path_share).sqrt()
    vector = 2 * wavenumber / place * torch.stack([direction.cos(), direction.sin()])
    coefficients = (zernike.of_plane_waves(order, wavenumber, direction) * amplitude).T
    coefficients = coefficients * (coefficients.abs() > 1e-12)  # denormal numbers are slow
    return _Waves(
        (vector * (1 - place)).float().to(device),
        vector[0].float().to(device),
        coefficients.to(torch.complex64).contiguous().to(device),
    )


def _phasors(positions: Tensor, wavenumbers: Tensor) -> Tensor:
    phase = positions[:, None] * wavenumbers
    return torch.complex(phase.cos(), phase.sin())


def _real_product(left: Tensor, right: Tensor) -> Tensor:
    """Re(left @ right.T), in half the work of the complex product."""
    return torch.view_as_real(left).flatten(-2) @ torch.view_as_real(right.conj_physical()).flatten(-2).mT


@dataclass(frozen=True)
class Air:
    """One instant of turbulence for each image of a batch. Scene positions are in aperture diameters, y down."""

    amplitudes: Tensor  # (B, waves), complex, standard normal in both parts
    d_over_r0: Tensor  # (B,)

    @classmethod
    def draw(cls, rngs: Sequence[torch.Generator], d_over_r0: Tensor) -> Self:
        """Fresh air, on the device of `d_over_r0`."""
        return cls(torch.view_as_complex(normals(rngs, _WAVES, 2).to(d_over_r0.device)), d_over_r0)

    def later(self, rngs: Sequence[torch.Generator], correlation: float, wind: float) -> Self:
        """The air once it has moved `wind` aperture diameters along x and kept `correlation` with its old self."""
        drift = torch.exp(-1j * wind * _waves(1, self.amplitudes.device).downwind)
        fresh = self.draw(rngs, self.d_over_r0).amplitudes
        return replace(self, amplitudes=correlation * drift * self.amplitudes + math.sqrt(1 - correlation**2) * fresh)

    def tilt(self, ys: Tensor, xs: Tensor) -> Tensor:
        """Image motion (B, 2, len(ys), len(xs)) along x and y, in units of λ/D."""
        waves = _waves(1, self.amplitudes.device)
        weights = self._scaled()[:, None, None] * (waves.coefficients.T[:, None] * (2 / math.pi))
        along_x, along_y = _phasors(xs, waves.across_scene[0]), _phasors(ys, waves.across_scene[1])
        return torch.cat([_real_product((weights * band).contiguous(), along_x) for band in along_y.split(128)], 2)

    def coefficients(self, order: int, ys: Tensor, xs: Tensor) -> Iterator[Tensor]:
        """Zernike coefficients in radians from j = 2 up to radial `order`: one (B, len(xs), modes) for each y."""
        waves = _waves(order, self.amplitudes.device)
        along_x = self._scaled()[:, None] * _phasors(xs, waves.across_scene[0])
        for along_y in _phasors(ys, waves.across_scene[1]):
            yield ((along_x * along_y) @ waves.coefficients).real

    def _scaled(self) -> Tensor:
        return self.amplitudes * self.d_over_r0[:, None] ** (5 / 6)
