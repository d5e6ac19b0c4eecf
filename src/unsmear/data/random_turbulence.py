"""Random turbulence, for training.

A network that has seen only exact optics fails on any other simulator and on real footage. `WIDE` therefore varies
what is uncertain about real pictures as well: the kernel's family, the kinds of warp, and the order of the two.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from unsmear.data.footage import CLEAN, Footage
from unsmear.data.sample import Degraded, Dice, records
from unsmear.physics.aperture import Pupil, Sensor, short_exposure
from unsmear.physics.atmosphere import Air
from unsmear.physics.defocus import disc_transfer
from unsmear.physics.filters import gaussian_blur, gaussian_taps, wave_pattern
from unsmear.physics.light import to_linear, to_srgb
from unsmear.physics.seeds import Seed, generators, noise_like, seeds_for
from unsmear.physics.settings import require, require_images, require_range, spread, where_chosen
from unsmear.physics.turbulence import MAX_D_OVER_R0, Turbulence, full_precision
from unsmear.physics.varying_blur import Cells, blur, frequencies
from unsmear.physics.warp import warp

_PUPIL = Pupil(samples=32, order=7)
_WIDEST_SPECKLE = 18  # λ/r0 in pixels; wider blur is for a smaller working scale
_CELL = 256  # a training crop has one kernel in each corner
_REACH = 32
_FREQUENCIES = torch.logspace(-3, 0, 512)  # cycles per pixel, at which the size of a blur is read off
_FOOTAGE = Footage(shallow=0.1, portraits=1, reduced=0.25)  # beside a sharp subject, defocus is deliberate

Drawn = dict[str, Tensor]  # one CPU value for each picture


@dataclass(frozen=True)
class TurbulenceDistribution:
    """Pairs are (lowest, highest). Plain numbers are shares of the pictures.

    With `optics`, that simulator is used as it is, at a D/r0 uniform in `d_over_r0`, and only `footage` applies
    besides. Without, every range is log-uniform and the kernels and warps are drawn as the other fields say.
    """

    d_over_r0: tuple[float, float] = (0.6, 7.0)
    sampling: tuple[float, float] = (1.2, 5.0)  # pixels per λ/D
    seeing: tuple[float, float] = (0.7, 6.5)  # width σ in pixels of the smooth kernel
    stacked: float = 0.35  # like many registered frames averaged: smooth blur and little else
    defocused: float = 0.1  # of the rest: missed focus in still air, which the same restorer removes
    disc: tuple[float, float] = (3, 14)  # pixels across
    mixed: float = 0.6  # of the rest: a blend of the smooth kernel and speckle, not speckle alone
    jittered: float = 0.3  # of the rest: edges are ragged from pixel to pixel
    jitter: tuple[float, float] = (0, 0.6)  # by so many pixels, drawn evenly
    haloed: float = 0.4  # of all but the defocused: haze and the smallest eddies scatter light far beyond the core
    halo: tuple[float, float] = (4, 14)  # its width σ in pixels
    warped_first: float = 0.6  # before the blur, not after it
    linear: float = 0.6  # blurred in linear light, not in sRGB values
    footage: Footage = _FOOTAGE
    optics: Turbulence | None = None

    def __post_init__(self) -> None:
        require_range("d_over_r0", self.d_over_r0, 0 if self.optics else 1e-3, MAX_D_OVER_R0 if self.optics else 8)
        require_range("sampling", self.sampling, 0.5, 8)
        require_range("seeing", self.seeing, 0.01, _REACH / 4)
        require_range("disc", self.disc, 0.01, _REACH)
        require_range("jitter", self.jitter, 0, 4)
        require_range("halo", self.halo, 0.01, _REACH / 2)
        for share in ("stacked", "defocused", "mixed", "haloed", "jittered", "warped_first", "linear"):
            require(share, getattr(self, share), 0, 1)

    def __call__(self, images: Tensor, seed: Seed = None) -> Degraded:
        """Degrade sharp grey or RGB (B, C, H, W) sRGB pictures in [0, 1], on their device. Borders are mirrored.

        Every picture's parameters hold `d_over_r0` and `blur_px`, both 0 if it was kept sharp. `blur_px` is the full
        width at half maximum of the Gaussian whose transfer falls to one half where the blur's does, its halo aside.
        """
        require_images(images)
        seeds = seeds_for(seed, len(images))
        with full_precision(images):
            scene = self.footage.scene(images.float(), seeds)
            sample = self._exact(scene, seeds, self.optics) if self.optics else self._varied(scene, seeds)
            stacked = [each.get("stacked", False) for each in sample.parameters]
            sample = self.footage.record(sample, scene, seeds, stacked=stacked)
        parameters = [{"d_over_r0": 0.0} | each for each in sample.parameters]
        return Degraded(sample.degraded.to(images), sample.target.to(images), parameters)

    def _exact(self, scene: Tensor, seeds: Sequence[int], optics: Turbulence) -> Degraded:
        d_over_r0 = Dice(seeds, "turbulence").uniform(*self.d_over_r0)
        air = Air.draw(generators(seeds, len(seeds), "turbulence"), d_over_r0.to(scene.device))
        degraded = replace(optics, d_over_r0=self.d_over_r0[1]).photograph(scene, air)
        blur_px = _blur_width(short_exposure(_FREQUENCIES * optics.sampling, d_over_r0[:, None]))
        columns = records(d_over_r0=d_over_r0, sampling=[optics.sampling] * len(seeds), blur_px=blur_px)
        return Degraded(degraded, scene, columns)

    def _varied(self, scene: Tensor, seeds: Sequence[int]) -> Degraded:
        dice = Dice(seeds, "turbulence")
        drawn = self._draw(dice)
        drawn |= self._draw_halo(Dice(seeds, "halo"), drawn["disc"] == 0)
        sway, ripple = (_smooth_field(scene, dice, drawn[name], drawn[f"{name}_scale"]) for name in ("sway", "ripple"))
        rows, columns = (Cells(length, _CELL, _REACH) for length in scene.shape[2:])
        transfers = _transfers(drawn, dice, rows, columns, scene.device)
        first, linear = drawn["warped_first"], drawn["linear"]

        shift = sway + ripple
        x = _warp_some(scene, shift, first).clamp(0, 1)
        x = blur(where_chosen(linear, partial(to_linear, x), x), transfers, rows, columns)
        x = where_chosen(linear, partial(to_srgb, x), x)
        x = _warp_some(x, _jittered(shift * spread(~first, x), drawn, seeds), ~first | (drawn["jitter"] > 0))
        # One frame cannot reveal its slow sway. A target that keeps it trains a sharp answer, not a hedge.
        return Degraded(x, warp(scene, sway), records(**drawn, blur_px=_blur_width(_mean_transfer(drawn))))

    def _draw(self, dice: Dice) -> Drawn:
        """Lengths are in pixels. `sway`, `ripple` and `jitter` are standard deviations of the displacement."""
        stacked, sampling = dice.chance(self.stacked), dice.log_uniform(*self.sampling)
        defocused = dice.chance(self.defocused) & ~stacked
        unrest, ripple_scale = dice.uniform() * (1 - 0.8 * stacked) * ~defocused, dice.log_uniform(3, 12)
        return {
            "d_over_r0": dice.log_uniform(*self.d_over_r0).minimum(_WIDEST_SPECKLE / sampling),
            "sampling": sampling,
            "isoplanatism": dice.uniform(),  # the share of the phase's variance that all kernels have in common
            "softening": dice.log_uniform(0.2, 1.5),
            "softening_power": dice.uniform(1.1, 2),
            "seeing": dice.log_uniform(*self.seeing),
            "seeing_power": dice.uniform(1.1, 2),
            "stacked": stacked,
            "seeing_share": (dice.chance(self.mixed) * dice.uniform()).maximum(stacked | defocused),
            "disc": defocused * dice.log_uniform(*self.disc),  # takes the smooth kernel's place
            "sway": 2 * unrest,
            "sway_scale": dice.uniform(14, 40),
            "ripple": unrest * dice.uniform(0.3, 2).minimum(0.2 * ripple_scale),  # any steeper would fold the picture
            "ripple_scale": ripple_scale,
            "jitter": dice.chance(self.jittered) * dice.uniform(*self.jitter) * ~(stacked | defocused),
            "jitter_scale": dice.uniform(0.4, 2.5),
            "warped_first": dice.chance(self.warped_first),
            "linear": dice.chance(self.linear),
        }

    def _draw_halo(self, dice: Dice, through_air: Tensor) -> Drawn:
        return {
            "halo_share": dice.chance(self.haloed) * through_air * dice.uniform(0.1, 0.65),  # of the light
            "halo": dice.log_uniform(*self.halo),
            "halo_power": dice.uniform(1.3, 2),
        }


def _transfers(drawn: Drawn, dice: Dice, rows: Cells, columns: Cells, device: torch.device) -> Iterator[Tensor]:
    """Rows of transfer functions for `blur`: softened speckle that differs at each anchor, plus one smooth kernel."""
    fy, fx = frequencies(rows, columns, device)
    stretch, shear = spread(dice.uniform(-0.15, 0.15).exp(), fy), spread(dice.uniform(-0.15, 0.15), fy)
    elliptic = torch.hypot(stretch * fx + shear * fy[:, None], fy[:, None] / stretch)
    halo = 1 - spread(drawn["halo_share"], elliptic) * (1 - _stable(drawn, "halo", elliptic))
    softening, seeing = (each * halo for each in _smooth_transfers(drawn, elliptic))

    air = Air.draw(generators(dice.seeds(), len(stretch)), drawn["d_over_r0"].to(device))
    sensor = Sensor(_PUPIL, air.d_over_r0, drawn["sampling"].to(device), fy, fx, gain=softening)
    # Points ten apertures apart have unrelated aberrations. The first row supplies the part that they share.
    ys, xs = (10.0 * torch.arange(n, device=device) for n in (rows.count + 2, columns.count + 1))
    aberrations = air.coefficients(_PUPIL.order, ys, xs)
    common = drawn["isoplanatism"].to(device)[:, None, None]
    shared = common.sqrt() * next(aberrations)[:, :1]
    for own in aberrations:
        yield sensor.transfer(_PUPIL.spread(shared + (1 - common).sqrt() * own)) + seeing


def _smooth_transfers(drawn: Drawn, frequency: Tensor) -> tuple[Tensor, Tensor]:
    """What multiplies the speckle, and what is added to it."""
    share = spread(drawn["seeing_share"], frequency)
    seeing = _stable(drawn, "seeing", frequency)
    if drawn["disc"].any():
        disc = spread(drawn["disc"], frequency)
        seeing = torch.where(disc > 0, disc_transfer(disc * frequency), seeing)
    return (1 - share) * _stable(drawn, "softening", frequency), share * seeing


def _stable(drawn: Drawn, name: str, frequency: Tensor) -> Tensor:
    """The transfer of a smooth kernel. Power 2 is a Gaussian, and lower ones have longer tails."""
    log_frequency = (math.sqrt(2) * math.pi * frequency).clamp(min=1e-12).log()
    exponent = (log_frequency + spread(drawn[name].log(), frequency)) * spread(drawn[f"{name}_power"], frequency)
    return torch.exp(-exponent.clamp(max=3).exp())  # the clamp avoids slow denormal numbers


def _mean_transfer(drawn: Drawn) -> Tensor:
    softening, seeing = (each.flatten(1) for each in _smooth_transfers(drawn, _FREQUENCIES))
    return short_exposure(_FREQUENCIES * drawn["sampling"][:, None], drawn["d_over_r0"][:, None]) * softening + seeing


def _blur_width(transfer: Tensor) -> Tensor:
    """The full width at half maximum of the Gaussian that falls to one half where `transfer` (B, frequencies) does."""
    return 2 * math.log(2) / math.pi / _FREQUENCIES[(transfer[:, 1:] > 0.5).sum(1)]


def _smooth_field(like: Tensor, dice: Dice, deviation: Tensor, scale: Tensor) -> Tensor:
    return wave_pattern(dice.normal((2, 64, 4)).to(like), scale, *like.shape[2:]) * spread(deviation, like)


def _jittered(shift: Tensor, drawn: Drawn, seeds: Sequence[int]) -> Tensor:
    rows = drawn["jitter"].nonzero()[:, 0]
    if not len(rows):
        return shift
    scale = drawn["jitter_scale"][rows]
    noise = gaussian_blur(noise_like(shift[rows], [seeds[row] for row in rows], "jitter"), scale)
    gain = drawn["jitter"][rows] / gaussian_taps(scale).square().sum(1)
    return shift.index_add(0, rows.to(shift.device), noise * spread(gain, shift))


def _warp_some(images: Tensor, shift: Tensor, chosen: Tensor) -> Tensor:
    rows = chosen.nonzero()[:, 0].to(images.device)
    return images.index_copy(0, rows, warp(images[rows], shift[rows])) if len(rows) else images


WIDE = TurbulenceDistribution()
# For a model that is asked for by name, and so need not allow for stacks, missed focus, portraits or ruined files.
FRAMES = TurbulenceDistribution(
    stacked=0, defocused=0, haloed=0.5, footage=Footage(noise=(0.001, 0.02), compressed=0.25, jpeg_quality=(50, 97))
)
# AT-VarDiff's training data (Wang, López-Tapia and Katsaggelos): the target is the clean picture.
PAPER = TurbulenceDistribution(d_over_r0=(0.5, 2.0), optics=Turbulence(), footage=CLEAN)
