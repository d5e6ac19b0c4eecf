"""The public ways to stack a burst: to a file, or to a picture in memory."""

import inspect
import warnings
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from fractions import Fraction
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from unsmear.errors import UnsmearError, UsageError, cause
from unsmear.jobs.batch import Outcome
from unsmear.jobs.failures import FAILURES
from unsmear.jobs.plan import require_writable, with_a_name
from unsmear.media import exif
from unsmear.media.burst import TAG, Burst, burst_of, open_burst
from unsmear.media.files import WRITABLE, natural_order
from unsmear.media.fits import FITS_SUFFIXES, check_fits, write_fits
from unsmear.media.mosaic import PATTERNS, Pattern
from unsmear.media.picture import Metadata, Picture, to_samples
from unsmear.media.pillow import from_image, to_image, with_info
from unsmear.media.png import COLOUR_CHUNKS
from unsmear.media.ser import ByteOrder
from unsmear.media.write import write_picture
from unsmear.models.tiler import Progress, ignore
from unsmear.restoration.burst import fuse, restore_stack
from unsmear.restoration.dispersion import align_colours
from unsmear.restoration.scaling import resize
from unsmear.restoration.still import Restorer
from unsmear.restoration.survey import Crop, Survey, survey

_DEPTHS: dict[int, np.dtype] = {8: np.dtype(np.uint8), 16: np.dtype(np.uint16)}


@dataclass(frozen=True)
class Stacked:
    outcome: Outcome
    frames: int  # how many went into the still
    dropped: dict[str, int]  # how many did not, by reason
    faults: tuple[str, ...]  # what could not be read; the still is made of the rest


def stack(frames: Any, **settings: Any) -> Any:
    """Many frames of one scene to one sharp still.

    Args:
        frames: Arrays, tensors or PIL images, each as `restore` takes them; or one (N, H, W) or (N, H, W, C) array
            or (N, C, H, W) tensor. The still has the type of a frame. Or what `stack_file` takes, for an array.
        keep: Stack only the sharpest this many per cent of the usable frames.
        crop: (x, y, width, height) in the first usable frame. The window follows the drift.
        restore: False leaves the fused frames as they are, for sharpening elsewhere.
        align: False leaves red and blue where they are, even if the air has drawn them apart.
        bits: 8 or 16. By default the still is as deep as the frames.
        linear: Whether the samples are proportional to light. By default only a SER capture's are.
        byte_order: "little" or "big", for a SER capture whose header is wrong.
        bayer: "rggb", "grbg", "gbrg" or "bggr", for a colour sensor's raw frames that were saved as grey.
        model, strength, scale, steps, seed, device: As for `restore`.

    Dropped frames, and frames that cannot be read, give a warning.
    """
    stacker = _Stacker(**settings)
    frames = [frames] if isinstance(frames, str | Path) else frames
    if not isinstance(frames, Iterable):
        raise TypeError(f"frames must be a path or a sequence of pictures, not {type(frames).__name__}")
    if not isinstance(frames, Sequence | np.ndarray | Tensor):  # an iterator may hand out one buffer again and again
        frames = [frame.clone() if isinstance(frame, Tensor) else copy(frame) for frame in frames]
    if not len(frames):
        raise UsageError("frames is empty")
    first = frames[0]
    if getattr(first, "is_animated", False) and len(frames) > 1 and frames[1] is first:
        raise UsageError("frames repeats one image of several frames: pass Pillow's iterator itself, not a list of it")
    if isinstance(first, str | Path):
        burst = open_burst([Path(path) for path in frames], stacker.byte_order)
    else:
        _picture(first)  # a wrong shape is the caller's mistake, not a bad frame
        burst = burst_of(frames, _picture)
    still, plan, _ = stacker(burst, ignore)
    unasked = [f"{count} dropped: {reason}" for reason, count in plan.dropped.items() if reason != "less sharp"]
    for message in (*burst.faults, *burst.warnings, *unasked):
        warnings.warn(message, stacklevel=2)

    samples = to_samples(still, _DEPTHS.get(stacker.bits or 0, burst.dtype))
    if isinstance(first, Image.Image):
        if samples.shape[2] == 3 and samples.itemsize > 1:
            raise UsageError("bits must be 8 for PIL's colour images: pass arrays for more")
        image = with_info(to_image(samples), of=first)
        if first.mode == "CMYK" or stacker.bayer:  # the still is RGB, which the frames' profile does not describe
            image.info.pop("icc_profile", None)
        return image
    if isinstance(first, Tensor):
        result = torch.from_numpy(samples).permute(2, 0, 1).to(first.device, None if stacker.bits else first.dtype)
        return result[0] if first.ndim == 2 and len(result) == 1 else result
    if isinstance(first, np.ndarray):
        samples = samples if stacker.bits or first.dtype.kind != "f" else samples.astype(first.dtype)
        if first.ndim > 2:
            return samples
    return samples[..., 0] if samples.shape[2] == 1 else samples


def stack_file(
    inputs: str | Path | Iterable[str | Path],
    output: str | Path | None = None,
    *,
    overwrite: bool = False,
    progress: Progress = ignore,
    **settings: Any,
) -> Stacked:
    """Stack as `unsmear stack` does. `settings` are those of `stack`.

    `inputs` is a folder of frames, a video, an animation, a multi-page TIFF, a SER capture, or several pictures.
    With no `output`, a.ser and a folder a/ give a.stacked.png, or a.stacked.tif if the frames are floats.
    """
    stacker = _Stacker(**settings)
    paths = sorted(map(Path, [inputs] if isinstance(inputs, str | Path) else inputs), key=natural_order)
    if not paths:
        raise UsageError("no input was given")
    source = paths[0] if len(paths) == 1 else paths[0].parent
    named = with_a_name(paths[0])
    target = Path(output or named.parent / f"{named.name if named.is_dir() else named.stem}.{TAG}.png")
    fits = _check_target(target, stacker.bits)
    try:
        burst = open_burst(paths, stacker.byte_order)
        if not output and next(burst.read(), None) and burst.dtype.kind == "f":  # PNG would clip them
            target = target.with_suffix(".tif")
        if target.exists() and any(file.exists() and target.samefile(file) for file in (*paths, *burst.files)):
            raise UsageError(f"the output {target} is one of the inputs, and inputs are never changed")
        require_writable(target, overwrite)
        still, plan, note = stacker(burst, progress)
    except UsageError:
        raise
    except FAILURES as error:
        raise UnsmearError(f"{source}: {cause(error)}") from error

    depth = _DEPTHS.get(stacker.bits or 0, np.promote_types(burst.dtype, np.uint16) if fits else burst.dtype)
    metadata = burst.metadata or Metadata()
    # A frame's reading losses, and its chunks but for those of colour, describe that file and not the still.
    metadata = replace(metadata, records=tuple(x for x in metadata.records if x[0] in COLOUR_CHUNKS), losses=())
    if stacker.bayer:  # a grey profile does not describe colours
        metadata = replace(metadata, icc=b"")
    if stacker.crop:  # the thumbnail and the maker note's preview would show what was cut off
        metadata = replace(metadata, exif=exif.without_previews(metadata.exif))
    picture = Picture(to_samples(still, depth), None, metadata)
    losses = list(burst.warnings)
    if burst.dtype.kind == "f" and depth.kind != "f" and (still.min() < 0 or still.max() > 1):
        losses.append("its values outside 0 to 1 were clipped")
    if fits:
        write_fits(picture, target, len(plan.corners))
    else:
        losses += write_picture(picture, target)
    outcome = Outcome(source, target, losses=tuple(losses), note=note)
    return Stacked(outcome, len(plan.corners), dict(plan.dropped), tuple(burst.faults))


class _Stacker:
    """Checked settings, and the steps from a burst to a (C, H, W) still."""

    def __init__(
        self,
        *,
        keep: float = 100,
        crop: Crop | None = None,
        restore: bool = True,
        align: bool = True,
        bits: int | None = None,
        linear: bool | None = None,
        byte_order: ByteOrder | None = None,
        bayer: Pattern | None = None,
        **restoring: Any,
    ) -> None:
        if not 0 < keep <= 100:
            raise UsageError(f"keep must be a percentage above 0, up to 100, not {keep}")
        if crop is not None and not (
            len(crop) == 4 and all(isinstance(n, Integral) for n in crop) and min(crop) >= 0 and min(crop[2:]) >= 1
        ):
            raise UsageError(f"crop must be x and y from 0, then width and height from 1, not {crop}")
        if bits is not None and bits not in _DEPTHS:
            raise UsageError(f"bits must be 8 or 16, not {bits}")
        if byte_order not in (None, "little", "big"):
            raise UsageError(f"byte_order must be little or big, not {byte_order!r}")
        if bayer not in (None, *PATTERNS):
            raise UsageError(f"bayer must be one of {', '.join(PATTERNS)}, not {bayer!r}")
        self.keep, self.crop, self.align, self.bits = keep, crop, align, bits
        self.linear, self.byte_order, self.bayer = linear, byte_order, bayer
        inspect.signature(Restorer).bind("turbulence", **restoring)  # a misspelt setting fails even if none is used
        self.restorer = Restorer("turbulence", **restoring) if restore else None

    def __call__(self, burst: Burst, progress: Progress) -> tuple[Tensor, Survey, str | None]:
        burst.bayer = self.bayer
        plan = survey(burst, self.keep, self.crop, lambda share: progress(0.2 * share))
        burst.describe_by(min(plan.corners))
        fused = fuse(burst, plan, lambda share: progress(0.75 * share))
        still = torch.from_numpy(align_colours(fused) if self.align else fused).permute(2, 0, 1)
        note = None
        if self.restorer:
            still, choice = restore_stack(still, self.restorer, burst.linear if self.linear is None else self.linear)
            note = choice.note
        progress(0.05)
        return _with_square_pixels(still, burst.pixel_aspect), plan, note


def _with_square_pixels(still: Tensor, aspect: Fraction) -> Tensor:
    """Players stretch anamorphic video, and viewers would not stretch its still."""
    size = round(still.shape[1] / min(1, float(aspect))), round(still.shape[2] * max(1, float(aspect)))
    return still if size == still.shape[1:] else resize(still[None], size)[0]


def _check_target(target: Path, bits: int | None) -> bool:
    """Whether it is FITS."""
    suffix = target.suffix.lower()
    if target.is_dir() or suffix not in FITS_SUFFIXES | WRITABLE.keys():
        raise UsageError(f"cannot write {target}: name a .png, .tif, .fits, .jpg, .webp or .bmp file")
    if bits == 16 and WRITABLE.get(suffix) in ("JPEG", "WEBP", "BMP"):
        raise UsageError(f"bits 16 needs a .png, .tif or .fits file, not {target.name}")
    if suffix in FITS_SUFFIXES:
        check_fits()
    return suffix in FITS_SUFFIXES


def _picture(frame: object) -> Picture:
    if isinstance(frame, Image.Image):
        return from_image(frame)
    if isinstance(frame, Tensor):
        frame = (frame.float() if frame.is_floating_point() else frame).numpy(force=True)
        frame = frame.transpose(1, 2, 0) if frame.ndim == 3 else frame
    if not isinstance(frame, np.ndarray):
        raise UsageError(f"a frame must be a PIL image, an array or a tensor, not {type(frame).__name__}")
    return Picture.from_array(frame)
