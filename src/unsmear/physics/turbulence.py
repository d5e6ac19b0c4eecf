"""Imaging through the atmosphere: every scene point is moved by its own tilt and spread by its own kernel."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from unsmear.errors import UsageError
from unsmear.physics.aperture import Pupil, Sensor
from unsmear.physics.atmosphere import Air
from unsmear.physics.bands import by_bands, joined
from unsmear.physics.light import to_linear, to_srgb
from unsmear.physics.seeds import Seed, generators
from unsmear.physics.settings import require, require_images
from unsmear.physics.varying_blur import Cells, blurred_bands, frequencies
from unsmear.physics.warp import bicubic_loss, warp

MAX_D_OVER_R0 = 30
MAX_KERNEL = 1024  # pixels across


@dataclass(frozen=True)
class Turbulence:
    """Short exposures through Kolmogorov turbulence, spread evenly along the path to a round aperture.

    `d_over_r0=0` switches the simulator off and returns the picture as it is. Above 0 the aperture's own diffraction
    is always part of the blur.
    """

    d_over_r0: float = 2.0  # aperture diameter over Fried parameter
    sampling: float = 2.0  # pixels per λ/D; 2 is Nyquist
    fresnel_number: float = 20.0  # D²/(λ·range); the larger, the wider the patch of scene that moves as one
    coherence_time: float = 2.0  # frames over which the air's correlation falls to 1/e; 0 for none, inf for frozen air
    wind: float = 0.0  # aperture diameters that the air moves to the right in one frame
    kernel_spacing: int = 64  # the most pixels between two exact kernels

    def __post_init__(self) -> None:
        for field in fields(self):
            if not isinstance(getattr(self, field.name), Real):
                raise UsageError(f"{field.name} must be a number, got {getattr(self, field.name)!r}")
        require("d_over_r0", self.d_over_r0, 0, MAX_D_OVER_R0)
        require("sampling", self.sampling, 0.1, 32)
        require("fresnel_number", self.fresnel_number, 1e-3, 1e9)
        if self.coherence_time != math.inf:
            require("coherence_time", self.coherence_time, 0)
        require("wind", self.wind, -1000, 1000)
        if not isinstance(self.kernel_spacing, Integral) or self.kernel_spacing < 1:
            raise UsageError(f"kernel_spacing must be a whole number of pixels from 1 up, got {self.kernel_spacing!r}")
        if self.kernel_size > MAX_KERNEL:
            raise UsageError(
                f"d_over_r0={self.d_over_r0:g} at sampling={self.sampling:g} needs kernels {self.kernel_size} px wide; "
                f"the limit is {MAX_KERNEL}"
            )

    @classmethod
    def from_path(
        cls, aperture: float, range: float, wavelength: float = 525e-9, cn2: float = 1e-14, **settings: Any
    ) -> Self:
        """From the aperture's diameter, the range and the wavelength in metres, and Cn² in m^(-2/3).

        `settings` are the other fields: `sampling`, `coherence_time`, `wind` and `kernel_spacing`.
        """
        require("aperture (metres)", aperture, 1e-4, 100)
        require("range (metres)", range, 1e-2, 1e7)
        require("wavelength (metres)", wavelength, 1e-7, 1e-3)
        require("cn2", cn2, 0, 1e-9)
        # Fried (1966), for a spherical wave: r0 = (0.423·(3/8)·k²·Cn²·L)^(-3/5).
        d_over_r0 = aperture * (0.423 * 3 / 8 * (2 * math.pi / wavelength) ** 2 * cn2 * range) ** (3 / 5)
        if d_over_r0 > MAX_D_OVER_R0:
            raise UsageError(f"aperture, range and cn2 give D/r0 = {d_over_r0:.3g}; the limit is {MAX_D_OVER_R0}")
        return cls(d_over_r0=d_over_r0, fresnel_number=aperture**2 / (wavelength * range), **settings)

    @property
    def kernel_size(self) -> int:
        """The width of a kernel in pixels."""
        return math.ceil(Pupil.resolving(self.d_over_r0).samples * self.sampling)

    @property
    def aperture_px(self) -> float:
        """The width in pixels of an object as large as the aperture: the scale on which the tilt changes."""
        return self.fresnel_number * self.sampling

    def __call__(self, images: Tensor, seed: Seed = None) -> Tensor:
        """Float (B, C, H, W) sRGB in [0, 1] to the same shape, device and dtype. Borders are mirrored."""
        return next(self.stream([images], seed))

    def stream(self, frames: Iterable[Tensor], seed: Seed = None) -> Iterator[Tensor]:
        """Each of `frames` through air that evolves from one to the next, lazily and in constant memory.

        A frame is (B, C, H, W), for B videos side by side. The first result equals `self(first_frame, seed)`.
        """
        correlation = math.exp(-1 / self.coherence_time) if self.coherence_time else 0.0
        air = None
        for frame in frames:
            require_images(frame)
            if air is None:
                rngs = generators(seed, len(frame), "turbulence")
                air = self._draw(rngs, frame.device)
            elif len(frame) != len(rngs):
                raise UsageError(f"frames must keep their batch size of {len(rngs)}, got {len(frame)}")
            else:
                air = air.later(rngs, correlation, self.wind)
            yield self.photograph(frame, air)

    def displacement(self, images: Tensor, seed: Seed) -> Tensor:
        """The tilt that `self(images, seed)` applies: float32 (B, 2, H, W), in pixels right and down.

        Output pixel p shows the input at p - displacement(p). `unsmear.physics.warp.warp` moves a mask the same way.
        Only the shape and device of `images` matter.
        """
        require_images(images)
        batch, _, height, width = images.shape
        with full_precision(images):
            return self._tilt(self._draw(generators(seed, batch, "turbulence"), images.device), height, width)

    def photograph(self, images: Tensor, air: Air) -> Tensor:
        """`images` through the given `air`, whose strength may differ from image to image up to `d_over_r0`."""
        if self.d_over_r0 == 0:
            return images.clone()
        height, width = images.shape[-2:]
        rows, columns = (Cells(length, self.kernel_spacing, -(-self.kernel_size // 2)) for length in (height, width))
        with full_precision(images):
            light = by_bands(lambda band: to_linear(band.to(torch.promote_types(band.dtype, torch.float32))), images)
            light = warp(light, self._tilt(air, height, width))
            bands = blurred_bands(light, self._transfers(air, rows, columns), rows, columns)
            return joined((to_srgb(band).clamp(0, 1).to(images.dtype) for band in bands), height)

    def _draw(self, rngs: Sequence[torch.Generator], device: torch.device) -> Air:
        return Air.draw(rngs, torch.full((len(rngs),), self.d_over_r0, dtype=torch.float32, device=device))

    def _tilt(self, air: Air, height: int, width: int) -> Tensor:
        step = min(max(1, int(self.aperture_px / 6)), 64)  # the field is smooth on this scale
        ys, xs = (
            torch.arange(0, length + step - 1, step, device=air.d_over_r0.device) / self.aperture_px
            for length in (height, width)
        )
        size = ((len(ys) - 1) * step + 1, (len(xs) - 1) * step + 1)
        dense = F.interpolate(air.tilt(ys, xs) * self.sampling, size, mode="bilinear", align_corners=True)
        return dense[..., :height, :width]

    def _transfers(self, air: Air, rows: Cells, columns: Cells) -> Iterator[Tensor]:
        device = air.d_over_r0.device
        pupil = Pupil.resolving(self.d_over_r0)
        fy, fx = frequencies(rows, columns, device)
        # The warp's interpolation blurs a little. The kernels give that back, so that fine detail matches theory.
        motion = 0.427 * self.sampling * air.d_over_r0.view(-1, 1, 1, 1) ** (5 / 6)
        gain = 1 / (bicubic_loss(fy[:, None], motion) * bicubic_loss(fx, motion))
        sensor = Sensor(pupil, air.d_over_r0, air.d_over_r0.new_full((1,), self.sampling), fy, fx, gain)
        ys, xs = rows.anchors(device) / self.aperture_px, columns.anchors(device) / self.aperture_px
        for coefficients in air.coefficients(pupil.order, ys, xs):
            yield sensor.transfer(pupil.spread(coefficients))


def full_precision(images: Tensor) -> torch.autocast:
    """Suspends the caller's mixed precision: phases need float32."""
    return torch.autocast(images.device.type, enabled=False)
