"""TIFF. tifffile reads any layout of samples, but cannot write nested EXIF, so the tags are carried here."""

import zlib
from contextlib import suppress
from fractions import Fraction
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO

import numpy as np
import tifffile
from PIL.ExifTags import Base
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from unsmear.errors import UnsmearError
from unsmear.media import directory, exif, tiff_description
from unsmear.media.directory import BYTE, LONG, RATIONAL, SHORT, UNDEFINED, Tags, numbers
from unsmear.media.picture import Metadata, Picture, check_single, check_size, from_palette, peak

_NO_DATA = 42113
# IPTC, Photoshop's resources, and GeoTIFF's place on the map.
_RECORDS = (33723, 34377, 33550, 33922, 34264, 34735, 34736, 34737, 42112, _NO_DATA)
_PHOTOSHOP_LAYERS = 37724
_COLOURS = {
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.SEPARATED: 4,
}


def read(path: Path) -> Picture:
    with tifffile.TiffFile(path) as file:
        pages = [page.aspage() for page in file.pages if not page.aspage().is_reduced]
        if not pages and file.pages:  # TIFF/EP puts a thumbnail first, and the picture beneath it
            pages = [page.aspage() for page in file.pages.first.pages or () if not page.aspage().is_reduced]
        if not pages:
            raise UnsmearError("it holds no full-size picture")
        check_single(len(pages))
        check_single(frames_under_one_directory(file))
        return read_page(path, pages[0])


def frames_under_one_directory(file: tifffile.TiffFile) -> int:
    """ImageJ's large stacks have one directory for all. A frame cut from a stack may only inherit that claim."""
    if len(file.pages) > 1 or not (series := _claimed_series(file)):
        return 1
    page = file.pages.first
    present = series.is_truncated and page.dataoffsets[0] + series.nbytes <= file.filehandle.size
    return series.size // page.size if present else 1


def has_a_page_for_each_colour(file: tifffile.TiffFile) -> bool:
    """As in ImageJ's hyperstacks. One with no axis but that of colour is a plain stack."""
    series = _claimed_series(file)
    if not series or not series.axes[1:].endswith("CYX"):
        return False
    return series.shape[-3] > 1 and file.pages.first.samplesperpixel == 1


def _claimed_series(file: tifffile.TiffFile) -> tifffile.TiffPageSeries | None:
    with suppress(Exception):  # tifffile reads it from the description, which may be anybody's text
        return file.series[0]
    return None


def read_page(path: Path, page: tifffile.TiffPage) -> Picture:
    check_size(page.imagewidth, page.imagelength)
    check_single(page.imagedepth)
    colours = _COLOURS.get(PHOTOMETRIC(page.photometric))
    if colours is None or (page.photometric == PHOTOMETRIC.YCBCR and page.compression != COMPRESSION.JPEG):
        raise UnsmearError(f"TIFF's {PHOTOMETRIC(page.photometric).name} colours are not supported: save it as RGB")
    if page.samplesperpixel > colours + (page.photometric != PHOTOMETRIC.PALETTE):
        raise UnsmearError(f"it has {page.samplesperpixel} channels, and only colour and one alpha are supported")
    if max(np.add(page.dataoffsets, page.databytecounts)) > page.parent.filehandle.size:
        raise UnsmearError("the file is truncated")
    picture = Picture.from_array(_samples(page), _metadata(path, page), cmyk=colours == 4)
    return from_palette(picture) if page.photometric == PHOTOMETRIC.PALETTE or page.bitspersample < 8 else picture


def _samples(page: tifffile.TiffPage) -> np.ndarray:
    samples = page.asarray(squeeze=False)  # (separate samples, depth, height, width, interleaved samples)
    samples = np.moveaxis(samples[:, 0], 0, -1).reshape(page.imagelength, page.imagewidth, -1)
    if page.photometric == PHOTOMETRIC.PALETTE:
        palette = np.asarray(page.colormap).T
        return (palette >> 8).astype(np.uint8)[samples[..., 0].astype(np.uint16)]
    if page.bitspersample not in (8, 16, 32, 64) and samples.dtype.kind != "f":
        dtype = np.dtype(np.uint8 if page.bitspersample < 8 else np.uint16)
        samples = np.rint(samples * np.float32(peak(dtype) / (2**page.bitspersample - 1))).astype(dtype)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        samples[..., 0] = peak(samples.dtype) - samples[..., 0]
    return samples


def _metadata(path: Path, page: tifffile.TiffPage) -> Metadata:
    wanted = {*exif.DESCRIPTIVE, *_RECORDS, Base.XMLPacket}
    with path.open("rb") as file:  # a thumbnail that comes first holds the description
        tags = directory.read(file, wanted) | directory.read(file, wanted, page.offset)
    xmp = tags.pop(Base.XMLPacket, None)
    records = tuple((code, tags.pop(code)) for code in _RECORDS if code in tags)
    per_inch = {2: 1, 3: 2.54}.get(page.resolutionunit) if Base.XResolution in tags else None
    return Metadata(
        "TIFF",
        icc=page.iccprofile or b"",
        exif=exif.serialise(tags),
        xmp=xmp[1] if isinstance(xmp, tuple) else b"",
        dpi=(page.resolution[0] * per_inch, page.resolution[1] * per_inch) if per_inch else None,
        records=records,
        compressed=page.compression != COMPRESSION.NONE,
        premultiplied=EXTRASAMPLE.ASSOCALPHA in page.extrasamples,
        spare_channel=EXTRASAMPLE.UNSPECIFIED in page.extrasamples,
        no_data=_no_data(page),
        losses=("its Photoshop layers were flattened",) if _PHOTOSHOP_LAYERS in page.tags else (),
    )


def _no_data(page: tifffile.TiffPage) -> float | None:
    """tifffile's own reading gives 0 for the commonest mark, the lowest float32."""
    try:
        return float(page.tags.valueof(_NO_DATA, ""))
    except (TypeError, ValueError):
        return None


def write(file: BinaryIO, samples: np.ndarray, metadata: Metadata, colours: int) -> None:
    height, width, channels = samples.shape
    rows = max(1, 2**20 // samples[0].nbytes)
    predicted = metadata.compressed and samples.dtype.kind == "u"
    strips = []
    for top in range(0, height, rows):
        strip = samples[top : top + rows]
        if predicted:  # TIFF 6.0, section 14: each sample less the one to its left
            strip = np.diff(strip, axis=1, prepend=strip.dtype.type(0))
        data = strip.astype(strip.dtype.newbyteorder("<")).tobytes()
        strips.append(zlib.compress(data, 1) if metadata.compressed else data)

    sizes = [len(strip) for strip in strips]
    tags = _described(samples, metadata) | {
        Base.ImageWidth: numbers(LONG, width),
        Base.ImageLength: numbers(LONG, height),
        Base.BitsPerSample: numbers(SHORT, *[8 * samples.itemsize] * channels),
        Base.SampleFormat: numbers(SHORT, *[3 if samples.dtype.kind == "f" else 1] * channels),
        Base.SamplesPerPixel: numbers(SHORT, channels),
        Base.PhotometricInterpretation: numbers(SHORT, {1: 1, 3: 2, 4: 5}[colours]),
        Base.Compression: numbers(SHORT, 8 if metadata.compressed else 1),
        Base.RowsPerStrip: numbers(LONG, rows),
        Base.StripByteCounts: numbers(LONG, *sizes),
        Base.StripOffsets: numbers(LONG, *sizes),  # holds the place until the directory's length is known
    }
    if predicted:
        tags[Base.Predictor] = numbers(SHORT, 2)
    if channels > colours:
        tags[Base.ExtraSamples] = numbers(SHORT, 0 if metadata.spare_channel else 1 if metadata.premultiplied else 2)
    tags[Base.StripOffsets] = numbers(LONG, *accumulate(sizes[:-1], initial=len(directory.pack(tags))))
    file.writelines([directory.pack(tags), *strips])


def _described(samples: np.ndarray, metadata: Metadata) -> Tags:
    tags: Tags = {}
    if metadata.dpi:
        tags[Base.ResolutionUnit] = numbers(SHORT, 2)
        for code, dots in zip((Base.XResolution, Base.YResolution), metadata.dpi, strict=True):
            tags[code] = numbers(RATIONAL, *Fraction(float(dots)).limit_denominator(100).as_integer_ratio())
    if metadata.icc:
        tags[Base.InterColorProfile] = UNDEFINED, metadata.icc
    if metadata.xmp:
        tags[Base.XMLPacket] = BYTE, metadata.xmp
    tags |= exif.parse(metadata.exif) | dict(metadata.records)
    if isinstance(stated := tags.pop(Base.ImageDescription, None), tuple):
        description = tiff_description.true_of(samples, stated[1].rstrip(b"\0"))
        tags |= {Base.ImageDescription: (stated[0], description + b"\0")} if description else {}
    return tags
