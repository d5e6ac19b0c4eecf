"""Zernike polynomials, ordered and normalised as by Noll (1976). Piston is left out: mode j has index j - 2."""

import math

import torch
from torch import Tensor


def modes(order: int) -> list[tuple[int, int]]:
    """Radial and azimuthal orders (n, m) for 1 <= n <= `order`. A negative m is a sine, which Noll gives odd j."""
    found: list[tuple[int, int]] = []
    for n in range(1, order + 1):
        for m in sorted(abs(each) for each in range(-n, n + 1, 2)):
            found.append((n, -m if len(found) % 2 else m))
    return found


def polynomials(order: int, radius: Tensor, angle: Tensor) -> Tensor:
    """Every mode at points of the unit disc, stacked on a new first axis. Pass float64: the sums cancel heavily."""
    powers = [radius**power for power in range(order + 1)]

    def radial(n: int, m: int) -> Tensor:  # Noll, Eq. 2
        half = (n - m) // 2
        terms = [(-1) ** s * math.comb(n - s, s) * math.comb(n - 2 * s, half - s) for s in range(half + 1)]
        return torch.stack([term * powers[n - 2 * s] for s, term in enumerate(terms)]).sum(0)

    return torch.stack([radial(n, abs(m)) * _angular(n, m, angle) for n, m in modes(order)])


def of_plane_waves(order: int, wavenumber: Tensor, direction: Tensor) -> Tensor:
    """The coefficients (modes, waves) of exp(i k·ρ) over the unit disc, for float64 k of length `wavenumber`."""
    bessel = _bessel(order + 1, wavenumber)
    return torch.stack(  # Noll, Eq. 8
        [1j**n * 2 * bessel[n + 1] / wavenumber * _angular(n, m, direction) for n, m in modes(order)]
    )


def _angular(n: int, m: int, angle: Tensor) -> Tensor:
    wave = torch.sin(-m * angle) if m < 0 else torch.cos(m * angle)
    return math.sqrt((n + 1) * (2 if m else 1)) * wave


def _bessel(highest: int, x: Tensor) -> Tensor:
    """J_0 to J_highest, shape (highest + 1, len(x)), for x + highest below 200."""
    turn = torch.arange(256, dtype=x.dtype)[:, None] * (2 * math.pi / 256)
    integral = torch.fft.fft(torch.exp(1j * x * turn.sin()), dim=0, norm="forward")[: highest + 1].real
    # Near 0 the integral drowns in rounding, and the first term of the series is enough.
    series = torch.stack([(x / 2) ** n / math.gamma(n + 1) for n in range(highest + 1)])
    return torch.where(x < 0.05, series, integral)
