"""The frames of a burst, from wherever they are kept. They can be read again and again, one at a time."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image, ImageSequence

from unsmear.errors import UnsmearError
from unsmear.media import convert, exif, tiff
from unsmear.media.damage import decoding
from unsmear.media.files import PICTURE_SUFFIXES, find_pictures
from unsmear.media.mosaic import Pattern, demosaic
from unsmear.media.picture import Metadata, Picture, check_finite, check_size
from unsmear.media.read import read_picture
from unsmear.media.ser import ByteOrder, Ser
from unsmear.media.video import Frame, is_video, open_video

TAG = "stacked"  # in a still's default name
_WIDE_PRIMARIES = (9, 11, 12)  # BT.2020 and the two of P3, in ITU-T H.273
Loader = Callable[[], Picture]  # not called for a frame that is skipped


@dataclass
class Burst:
    loaders: Callable[[], Iterable[Loader]]
    length: int  # of a video, its header's word, which may be wrong
    files: Sequence[Path] = ()
    linear: bool = False  # whether the samples are proportional to light
    bayer: Pattern | None = None  # of frames that are saved as grey
    pixel_aspect: Fraction = Fraction(1)  # width over height, upright
    # What reading has found so far. The dictionaries are ordered sets, since every pass finds the same.
    faults: dict[str, None] = field(default_factory=dict)  # what could not be read
    warnings: dict[str, None] = field(default_factory=dict)
    metadata: Metadata | None = None  # the first frame's
    dtype: np.dtype = field(default_factory=lambda: np.dtype(np.uint8))  # the deepest frame's
    orientations: set[int] = field(default_factory=set)  # in the frames' EXIF

    def read(self, wanted: Collection[int] | None = None) -> Iterator[tuple[int, np.ndarray]]:
        """The number and (H, W, 1 or 3) samples of each wanted frame that can be read, in order."""
        last = None if wanted is None else max(wanted)
        try:
            with decoding():
                for index, load in enumerate(self.loaders()):
                    if wanted is None or index in wanted:
                        try:
                            yield index, self._samples(load())
                        except UnsmearError as error:
                            name = self.files[index].name if len(self.files) > 1 else f"frame {index + 1}"
                            self.faults[f"{name}: {error}"] = None
                    if index == last:
                        return
        except UnsmearError as error:
            self.faults[str(error)] = None

    def describe_by(self, index: int) -> None:
        """Take this frame's metadata, and forget the depth of the others so far: they may be strays."""
        self.metadata, self.dtype = None, np.dtype(np.uint8)
        list(self.read({index}))

    def _samples(self, picture: Picture) -> np.ndarray:
        if not convert.is_opaque(picture):
            self.warnings["its transparency was left out"] = None
        if picture.pixels.shape[2] == 4:
            self.warnings["its CMYK became RGB"] = None
            picture = convert.without_inks(picture)
        samples = np.ascontiguousarray(picture.pixels, np.float32 if picture.pixels.dtype.kind == "f" else None)
        check_finite(samples)
        self.metadata = self.metadata or picture.metadata
        self.dtype = np.promote_types(self.dtype, samples.dtype)
        self.orientations.add(picture.metadata.orientation)
        return demosaic(samples, self.bayer) if self.bayer else samples


def burst_of(items: Sequence[Any], load: Callable[[Any], Picture], **facts: Any) -> Burst:
    return Burst(lambda: (partial(load, item) for item in items), len(items), **facts)


def open_burst(paths: Sequence[Path], byte_order: ByteOrder | None = None) -> Burst:
    """Several pictures; or one folder of them, SER capture, multi-page TIFF, animation or video."""
    if len(paths) > 1:
        if all(map(_is_recording, paths)):
            raise UnsmearError(f"each of these {len(paths)} files is a burst of its own: stack one at a time")
        return _of_files(paths)
    with decoding():
        return _open(paths[0], byte_order)


def _open(path: Path, byte_order: ByteOrder | None) -> Burst:
    suffix = path.suffix.lower()
    if path.is_dir():
        frames = [frame for frame in find_pictures(path) if frame.parent == path]  # a subfolder is another burst
        if frames:
            return _of_files(frames)
        if recording := min(filter(_is_recording, path.iterdir()), default=None):
            raise UnsmearError(f"the folder holds no pictures: name one of its recordings, such as {recording.name}")
        raise UnsmearError("the folder holds no pictures; FITS files are not read, and its subfolders are not searched")
    if suffix == ".ser":
        return _open_ser(path, byte_order)
    if suffix in (".tif", ".tiff"):
        with tifffile.TiffFile(path) as file:
            if tiff.frames_under_one_directory(file) > 1 or tiff.has_a_page_for_each_colour(file):
                raise UnsmearError("its pages are not one frame each: save the frames as a folder of pictures")
            return Burst(partial(_pages, path), len(file.pages), [path])
    if suffix in (".gif", ".png", ".apng", ".webp"):
        with Image.open(path) as image:
            check_size(*image.size)
            if (length := getattr(image, "n_frames", 1)) > 1:
                return Burst(partial(_animation, path), length, [path])
    if suffix in PICTURE_SUFFIXES | {".gif"}:
        raise UnsmearError("it is a single picture: stack a folder of them, or use `unsmear restore`")
    return _open_video(path)


def _is_recording(path: Path) -> bool:
    return is_video(path) or path.suffix.lower() == ".ser"


def _of_files(paths: Sequence[Path]) -> Burst:
    """An earlier still beside its frames is not one of them, and would outweigh them all. Stills alone may stack."""
    frames = [path for path in paths if not path.stem.endswith(f".{TAG}")] or paths
    burst = burst_of(frames, read_picture, files=frames)
    for still in sorted(set(paths) - set(frames)):
        burst.warnings[f"{still.name} is an earlier result, and was left out"] = None
    return burst


def _open_ser(path: Path, byte_order: ByteOrder | None) -> Burst:
    ser = Ser(path, byte_order)
    burst = burst_of(range(ser.length), lambda index: Picture(ser.frame(index)), files=[path], linear=True)
    if ser.fault:
        burst.faults[ser.fault] = None
    if ser.uncounted:
        burst.warnings[f"{ser.uncounted} frames past the {ser.length} that its header counts were left out"] = None
    if ser.looks_swapped:
        burst.warnings["its bytes look swapped: if the still is noise, try the other --byte-order"] = None
    return burst


def _pages(path: Path) -> Iterator[Loader]:
    with tifffile.TiffFile(path) as file:
        for page in file.pages:
            if not page.aspage().is_reduced:
                yield partial(lambda own: exif.as_shown(tiff.read_page(path, own)), page.aspage())
        file.filehandle.seek(file.pages.next_page_offset or 0)
        if any(file.filehandle.read(file.tiff.offsetsize)):  # the last page that was found points to another
            raise UnsmearError("the file is truncated")


def _animation(path: Path) -> Iterator[Loader]:
    with Image.open(path) as image:
        mode = {"L": "L", "LA": "L", "I;16": "I;16"}.get(image.mode, "RGB")
        block = exif.block_of(image.info)
        metadata = Metadata(icc=image.info.get("icc_profile") or b"", exif=block)

        def load(frame: Image.Image) -> Picture:
            return exif.as_shown(Picture.from_array(np.asarray(frame.convert(mode)), metadata))

        for frame in ImageSequence.Iterator(image):
            yield partial(load, frame)


def _open_video(path: Path) -> Burst:
    video = open_video(path)
    depth = np.uint8 if video.bits <= 8 else np.uint16
    if video.colour_tags["color_primaries"] in _WIDE_PRIMARIES:
        video.losses["its HDR or wide-gamut colours were not converted, and will be shown as sRGB"] = None

    def picture(load: Callable[[], Frame]) -> Picture:
        return Picture.from_tensor(load().image[: 1 if video.has_grey_palette else None], depth)

    def loaders() -> Iterator[Loader]:
        return (partial(picture, load) for load in video.loaders())

    return Burst(
        loaders, video.frame_count, [path], pixel_aspect=video.upright_aspect or Fraction(1), warnings=video.losses
    )
