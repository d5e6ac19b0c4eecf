"""Adding up the light that reaches each pixel while the scene moves."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from unsmear.errors import UsageError
from unsmear.physics.bands import band_rows, joined
from unsmear.physics.remapping import Layer, can_remap, remapped_mean
from unsmear.physics.settings import Setting, per_image, require, require_images
from unsmear.physics.sparse_blur import MOST_OFFSETS, mean_at
from unsmear.physics.varying_blur import Cells, blur_evenly, frequencies

MOST_FRAMES = 4096
_SAMPLES_AT_ONCE_ON_CPU = 2**18  # stays in the cache, so that time is proportional to pixels
_SAMPLES_AT_ONCE = 2**25
_CELL = 256


@dataclass(frozen=True, eq=False)
class Motion:
    """The path of every pixel. With points as complex numbers x + iy, y down, pixel p sees at time t the scene at

        p − trail(t)·displacement(p) − tremor(t).

    `trail` and `tremor` are complex (B, T) CPU tensors, evenly spaced from the shutter's opening to its closing.
    The default trail runs from −½ to ½: a straight streak at constant speed, centred on the sharp picture.
    """

    displacement: Tensor  # (B, 2, H, W) pixels, right and down
    trail: Tensor | None = None
    tremor: Tensor | None = None  # pixels

    @property
    def is_even(self) -> bool:
        """Whether the displacement is one vector a picture, expanded to its size: then all pixels share a kernel."""
        return self.displacement.stride()[2:] == (0, 0)

    def courses(self, count: int) -> tuple[Tensor, Tensor]:
        """Trail and tremor, (B, count), in the middles of `count` equal parts of the exposure."""
        times = (torch.arange(count) + 0.5) / count
        trail = (times - 0.5 + 0j).expand(len(self.displacement), -1) if self.trail is None else _at(self.trail, times)
        return trail, torch.zeros_like(trail) if self.tremor is None else _at(self.tremor, times)

    def of(self, rows: Tensor | slice) -> "Motion":
        """The motion of some pictures of the batch."""
        trail, tremor = (None if course is None else course[rows] for course in (self.trail, self.tremor))
        return Motion(self._distinct()[rows].expand(-1, *self.displacement.shape[1:]), trail, tremor)

    def extent(self) -> Tensor:
        """(B, 1, H, W): the length in pixels of a straight streak that would spread light as far, √(12·variance)."""
        trail, tremor = (course - course.mean(1, keepdim=True) for course in self.courses(256))
        cross = trail * tremor.conj()
        a, b, c, d = (
            moment.mean(1).to(self.displacement).view(-1, 1, 1, 1)
            for moment in (trail.abs() ** 2, 2 * cross.real, -2 * cross.imag, tremor.abs() ** 2)
        )
        x, y = self.displacement.split(1, 1)
        return (12 * ((a * x + b) * x + (a * y + c) * y + d)).clamp(min=0).sqrt()

    def peak_speed(self) -> Tensor:
        """(B,) on the CPU: a bound on how fast any pixel moves, in pixels per exposure."""
        displacement = self._distinct().detach()
        bands = (band.unbind(1) for band in displacement.split(band_rows(displacement), 2))
        squares = torch.stack([torch.addcmul(x * x, y, y).amax((1, 2)) for x, y in bands])
        longest = squares.amax(0).sqrt().float().cpu()
        require("displacement", longest)
        trail, tremor = (course.detach().diff().abs() * 64 for course in self.courses(64))
        return (trail * longest[:, None] + tremor).amax(1)

    def _distinct(self) -> Tensor:
        return self.displacement[..., :1, :1] if self.is_even else self.displacement


@dataclass(frozen=True, eq=False)
class MovingObject:
    """Something in front of the scene, as it stands in the middle of the exposure."""

    picture: Tensor  # (B, C, H, W), in the same units as the scene
    matte: Tensor  # (B, 1, H, W): 1 where it hides what is behind
    motion: Motion

    def __post_init__(self) -> None:
        require_images(self.picture)
        if self.matte.shape != (len(self.picture), 1, *self.picture.shape[2:]):
            raise UsageError(f"matte must be (B, 1, H, W) like its picture, got {tuple(self.matte.shape)}")


def expose(light: Tensor, motion: Motion, objects: Sequence[MovingObject] = (), frames: Setting = 0) -> Tensor:
    """The mean of (B, C, H, W) linear light over the exposure. Differentiable in the light and the motion.

    `objects` are listed from back to front, and hide what lies behind them instant by instant. Borders reflect.
    With `frames` 0 the paths are sampled at least once a pixel. Otherwise exactly so many instants are averaged,
    as when blur is made from fast video: N frames whose ends lie r apart are a displacement of r·N/(N − 1).
    """
    require_images(light)
    require("frames", frames, 0, MOST_FRAMES)
    if any(each.picture.shape != light.shape for each in objects):
        raise UsageError(f"objects must have the scene's shape, {tuple(light.shape)}")
    sources = [light, *(torch.cat([each.picture * each.matte, each.matte], 1) for each in objects)]
    motions = [motion, *(each.motion for each in objects)]
    for shape in {tuple(each.displacement.shape) for each in motions} - {(len(light), 2, *light.shape[2:])}:
        raise UsageError(f"displacement of shape {shape} does not fit images of shape {tuple(light.shape)}")

    counts = _frame_counts(motions, per_image("frames", frames, len(light)))
    precise = torch.promote_types(light.dtype, torch.float32)  # half precision cannot address a pixel
    exposed = []
    for rows, count in _groups(counts, light.is_cpu):
        exposed.append(_average([each[rows].to(precise) for each in sources], [m.of(rows) for m in motions], count))
    batch = torch.cat(exposed) if len(exposed) > 1 else exposed[0]
    return (batch if light.is_cpu else batch[counts.argsort(stable=True).argsort()]).to(light.dtype)


def _frame_counts(motions: Sequence[Motion], frames: Tensor) -> Tensor:
    """Each picture's own, so that the rest of the batch cannot change it; in steps of 4, so that many agree."""
    speed = torch.stack([motion.peak_speed() for motion in motions]).amax(0)
    continuous = (4 * (speed / 4 - 1e-3).ceil()).clamp(4, MOST_FRAMES)
    return torch.where(frames > 0, frames.ceil(), continuous).long()


def _groups(counts: Tensor, singly: bool) -> list[tuple[Tensor | slice, int]]:
    """Pictures one by one and in order, or all that share a count together, by rising count."""
    if singly:
        return [(slice(row, row + 1), count) for row, count in enumerate(counts.tolist())]
    return [((counts == count).nonzero()[:, 0], count) for count in counts.unique().tolist()]


def _average(sources: Sequence[Tensor], motions: Sequence[Motion], count: int) -> Tensor:
    """Composite the layers at each of `count` instants and average, a band of rows at a time."""
    layers = [Layer(x, m.displacement, *m.courses(count)) for x, m in zip(sources, motions, strict=True)]
    if len(layers) == 1 and motions[0].is_even and not motions[0].displacement.requires_grad:
        return _convolved(layers[0])
    if can_remap(layers):
        return remapped_mean(layers)
    batch, _, height, width = sources[0].shape
    # Each band's backward pass allocates a whole picture, so a gradient to the picture wants few bands.
    in_cache = sources[0].is_cpu and not (torch.is_grad_enabled() and any(each.requires_grad for each in sources))
    rows = max(1, (_SAMPLES_AT_ONCE_ON_CPU if in_cache else _SAMPLES_AT_ONCE) // (batch * count * width))
    bands = [_bands(layer, rows, in_cache) for layer in layers]
    return joined((_composite(*band).mean(1) for band in zip(*bands, strict=True)), height)


def _convolved(layer: Layer) -> Tensor:
    """The same bilinear samples as one kernel. Through an FFT, the cost does not grow with their number."""
    light, displacement, trail, tremor = layer
    moved, count = torch.view_as_complex(displacement[..., 0, 0].float().cpu().contiguous()), trail.shape[1]
    path = -trail * moved[:, None] - tremor
    if count <= MOST_OFFSETS and can_remap([layer]):
        return mean_at(light, path[0])
    x, y = torch.view_as_real(path).to(light)[..., None].unbind(2)
    reaches = (math.ceil(offsets.abs().max()) + 1 for offsets in (y, x))
    rows, columns = (Cells(side, max(_CELL, 4 * far), far) for side, far in zip(light.shape[2:], reaches, strict=True))

    def taps(offsets: Tensor, frequency: Tensor) -> Tensor:
        phases = (2 * math.pi * frequency * (offsets.floor() + step) for step in (0, 1))
        before, after = (torch.complex(phase.cos(), phase.sin()) for phase in phases)
        return before + (after - before) * (offsets - offsets.floor())

    fy, fx = (each.to(light) for each in frequencies(rows, columns, light.device))
    return blur_evenly(light, taps(y, fy).mT @ (taps(x, fx) / count), rows, columns)


def _composite(seen: Tensor, *objects: Tensor) -> Tensor:
    for front in objects:
        seen = torch.addcmul(front[:, :, :-1], seen, 1 - front[:, :, -1:])
    return seen


def _bands(layer: Layer, rows: int, instants_as_batch: bool) -> Iterator[Tensor]:
    """What the pixels see at each instant, as (B, count, C, rows, W) bands from the top down."""
    source, displacement, *courses = layer
    (height, width), count = source.shape[2:], layer.trail.shape[1]
    unit = source.new_tensor([2 / width, 2 / height]).view(2, 1, 1)  # one pixel, in grid_sample's coordinates
    trail, tremor = (torch.view_as_real(course).to(source)[..., None, None] for course in courses)
    along, across, shift = -trail[:, :, :1] * unit, -trail[:, :, 1:] * unit, -tremor * unit
    xs, ys = (torch.arange(size).to(source).add(0.5) * (2 / size) - 1 for size in (width, height))
    for moved, band_ys in zip(displacement.to(source)[:, None].split(rows, 3), ys.split(rows), strict=True):
        grid = torch.addcmul(torch.stack(torch.meshgrid(xs, band_ys, indexing="xy")), along, moved)
        if layer.trail.imag.any() or layer.trail.requires_grad:
            grid.addcmul_(across, torch.stack([-moved[:, :, 1], moved[:, :, 0]], 2))
        if layer.tremor.any() or layer.tremor.requires_grad:
            grid += shift
        grid = grid.movedim(2, -1)
        if instants_as_batch:  # the CPU kernel gives each picture of a batch one thread
            yield _sample(source.expand(count, -1, -1, -1), grid[0])[None]
        else:
            yield _sample(source, grid.flatten(1, 2)).unflatten(2, (count, -1)).transpose(1, 2)


def _sample(source: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(source, grid, padding_mode="reflection", align_corners=False)


def _at(course: Tensor, times: Tensor) -> Tensor:
    """Interpolate (B, T) at `times` within (0, 1)."""
    position = times * (course.shape[1] - 1)
    before, share = position.long(), position.frac()
    return course[:, before] * (1 - share) + course[:, before + 1] * share
