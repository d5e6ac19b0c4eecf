"""A picture in memory: its samples as the file held them, and everything that must survive beside them."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from unsmear.errors import UnsmearError, UsageError

MAX_PIXELS = 250_000_000
METRES_PER_INCH = 0.0254


@dataclass(frozen=True)
class Metadata:
    format: str = ""  # of the file that was read
    orientation: int = 1  # the EXIF turn that made the stored samples upright
    icc: bytes = b""
    exif: bytes = b""  # from the TIFF header on, without JPEG's "Exif" prefix
    xmp: bytes = b""
    dpi: tuple[float, float] | None = None
    records: tuple = ()  # the format's own chunks, segments or tags, which only that format can hold
    jpeg_tables: tuple[list[int], ...] = ()
    compressed: bool = True  # TIFF only
    premultiplied: bool = False  # colours are already multiplied by alpha
    spare_channel: bool = False  # TIFF only: what stands as alpha is a mask or another band, not transparency
    no_data: float | None = None  # GeoTIFF only: the sample value that marks where the map is blank
    losses: tuple[str, ...] = ()  # what reading could not keep

    def __post_init__(self) -> None:
        if self.dpi and not all(0 < dots < 2**16 for dots in self.dpi):  # unset, or more than JPEG can state
            object.__setattr__(self, "dpi", None)


@dataclass(frozen=True)
class Picture:
    """Upright (H, W, C) samples, uint8, uint16 or float. C is 1 for grey, 3 for RGB and 4 for CMYK."""

    pixels: np.ndarray
    alpha: np.ndarray | None = None  # (H, W, 1), of the same type
    metadata: Metadata = field(default_factory=Metadata)

    @classmethod
    def from_array(cls, samples: np.ndarray, metadata: Metadata | None = None, *, cmyk: bool = False) -> Self:
        """From (H, W) or (H, W, C) samples, in which one channel after the colours is alpha."""
        if samples.dtype.kind != "f" and samples.dtype.name not in ("uint8", "uint16"):
            raise UsageError(f"samples must be uint8, uint16 or floating point, not {samples.dtype.name}")
        if samples.ndim not in (2, 3) or not samples.size or np.atleast_3d(samples).shape[2] > 4 + cmyk:
            raise UsageError(f"a picture is (height, width) or (height, width, 1 to 4 channels), not {samples.shape}")
        samples = np.atleast_3d(samples).astype(samples.dtype.newbyteorder("="), copy=False)
        colours = 4 if cmyk else 3 if samples.shape[2] >= 3 else 1
        alpha = samples[..., colours:] if samples.shape[2] > colours else None
        return cls(samples[..., :colours], alpha, metadata or Metadata())

    @classmethod
    def from_tensor(cls, image: Tensor, dtype: type = np.uint8) -> Self:
        """From a (C, H, W) grey or RGB tensor in [0, 1]."""
        return cls(to_samples(image, np.dtype(dtype)))

    def used_alpha(self) -> np.ndarray | None:
        """Alpha that is 0 all over is a channel that nothing uses, as in many 32-bit BMPs."""
        return self.alpha if self.alpha is not None and self.alpha.any() else None

    def is_underfilled(self) -> bool:
        """Deep samples that fill under a quarter of their range, as 10 bits stored in 16 do. 8 bits would keep few."""
        return self.pixels.itemsize > 1 and 0 < self.pixels.max() < peak(self.pixels.dtype) / 4

    def array(self) -> np.ndarray:
        """(H, W, C) samples with alpha last."""
        return self.pixels if self.alpha is None else np.concatenate([self.pixels, self.alpha], 2)

    def tensor(self) -> Tensor:
        """The colour channels as float32 (C, H, W). Integer samples are mapped to [0, 1]."""
        if not self.metadata.no_data:  # black does no harm
            return to_tensor(self.pixels)
        known = self.pixels != self.metadata.no_data  # a mark such as -9999 would flatten all the rest
        usual = self.pixels[known].mean(dtype=float) if known.any() else 0
        return to_tensor(np.where(known, self.pixels, usual).astype(self.pixels.dtype))

    def with_tensor(self, image: Tensor) -> Self:
        """This picture with new colours, at the same depth and with the same alpha and metadata."""
        pixels = to_samples(image, self.pixels.dtype)
        if (mark := self.metadata.no_data) is not None and pixels.shape == self.pixels.shape:
            if pixels.dtype.kind == "u" and 0 <= mark <= peak(pixels.dtype):  # a clipped shadow must not become a hole
                pixels[pixels == mark] = abs(mark - 1)
            np.copyto(pixels, self.pixels, where=self.pixels == mark)
        return replace(self, pixels=pixels)


def peak(dtype: np.dtype) -> int:
    """The sample value of white."""
    return np.iinfo(dtype).max if dtype.kind == "u" else 1


def to_tensor(samples: np.ndarray) -> Tensor:
    return torch.from_numpy(np.divide(samples, peak(samples.dtype), dtype=np.float32, order="C")).permute(2, 0, 1)


def to_samples(image: Tensor, dtype: np.dtype) -> np.ndarray:
    image = image.detach().permute(1, 2, 0).float().cpu()
    samples = np.empty(image.shape, dtype)
    rows = max(1, 2**18 // image.shape[1])  # a band at a time stays in cache and needs no second full-size copy
    for top in range(0, len(image), rows):
        band = image[top : top + rows].numpy()
        if dtype.kind == "u":
            band = band.clip(0, 1)
            band = np.rint(np.multiply(band, peak(dtype), out=band), out=band).astype(dtype)
        # NumPy interleaves planes several times faster one at a time.
        for channels in [slice(None)] if band.flags.c_contiguous else range(band.shape[2]):
            samples[top : top + rows, :, channels] = band[..., channels]
    return samples


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnsmearError(f"{width}×{height} pixels is past the limit of {MAX_PIXELS // 10**6} megapixels")


def check_finite(samples: np.ndarray) -> None:
    if samples.dtype.kind == "f" and not np.isfinite(samples).all():
        raise UnsmearError("it holds NaN or infinite values")


def check_unit_range(samples: np.ndarray, lamps: float = 0) -> None:
    """A network's floats pass white a little, and may be clipped. Counts go far beyond, as may a share of `lamps`."""
    if samples.dtype.kind == "f" and np.count_nonzero(np.abs(samples) > 4) > lamps * samples.size:
        raise UnsmearError(f"its floats reach {np.abs(samples).max():.3g}, and must be from 0 to 1")


def check_single(count: int) -> None:
    if count > 1:
        raise UnsmearError(f"it holds {count} pictures, and all but one would be lost")


def from_palette(picture: Picture) -> Picture:
    """Finish a picture whose palette, or few grey levels, a decoder has just expanded."""
    grey = (picture.pixels == picture.pixels[..., :1]).all() and not picture.metadata.icc
    loss = f"its palette became {'continuous grey' if grey else 'full colour'}"
    metadata = replace(picture.metadata, losses=(*picture.metadata.losses, loss))
    return Picture(picture.pixels[..., :1] if grey else picture.pixels, picture.alpha, metadata)
