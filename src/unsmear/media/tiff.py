"""TIFF. tifffile reads any layout of samples, but only Pillow's directory writer can nest EXIF, so both serve."""

import zlib
from pathlib import Path
from typing import BinaryIO

import numpy as np
import tifffile
from PIL import Image, TiffImagePlugin, TiffTags
from PIL.ExifTags import Base
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from unsmear.errors import UnsmearError
from unsmear.media import exif
from unsmear.media.picture import Metadata, Picture, check_single, check_size, from_palette, peak

# IPTC, Photoshop's resources, and GeoTIFF's place on the map.
_RECORDS = (33723, 34377, 33550, 33922, 34264, 34735, 34736, 34737, 42112, 42113)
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
        if not pages:
            raise UnsmearError("it holds no full-size picture")
        check_single(len(pages))
        return read_page(path, pages[0])


def read_page(path: Path, page: tifffile.TiffPage) -> Picture:
    check_size(page.imagewidth, page.imagelength)
    check_single(page.imagedepth)
    colours = _COLOURS.get(PHOTOMETRIC(page.photometric))
    if colours is None or (page.photometric == PHOTOMETRIC.YCBCR and page.compression != COMPRESSION.JPEG):
        raise UnsmearError(f"TIFF's {PHOTOMETRIC(page.photometric).name} colours are not supported: save it as RGB")
    if page.samplesperpixel > colours + 1:
        raise UnsmearError(f"it has {page.samplesperpixel} channels, and only colour and one alpha are supported")
    if max(np.add(page.dataoffsets, page.databytecounts)) > page.parent.filehandle.size:
        raise UnsmearError("the file is truncated")
    picture = Picture.from_array(_samples(page), _metadata(path, page), cmyk=colours == 4)
    return from_palette(picture) if page.photometric == PHOTOMETRIC.PALETTE or page.bitspersample < 8 else picture


def read_tags(path: Path) -> Image.Exif:
    """The first directory of any file that is laid out as TIFF, as most camera RAW is."""
    tags = Image.Exif()
    with path.open("rb") as file:
        header = file.read(16)
        tags.bigtiff, tags.endian = 43 in header[2:4], "<" if header.startswith(b"II") else ">"
        first = header[8:] if tags.bigtiff else header[4:8]
        tags.load_from_fp(file, int.from_bytes(first, "little" if tags.endian == "<" else "big"))
        tags.update(exif.descriptive_tags(tags))  # subdirectories are read lazily, and the file is about to close
    return tags


def _samples(page: tifffile.TiffPage) -> np.ndarray:
    samples = page.asarray(squeeze=False)  # (separate samples, depth, height, width, interleaved samples)
    samples = np.moveaxis(samples[:, 0], 0, -1).reshape(page.imagelength, page.imagewidth, -1)
    if page.photometric == PHOTOMETRIC.PALETTE:
        palette = np.asarray(page.colormap).T
        return (palette >> 8).astype(np.uint8)[samples[..., 0].astype(np.uint16)]
    if page.bitspersample not in (8, 16, 32, 64):
        dtype = np.dtype(np.uint8 if page.bitspersample < 8 else np.uint16)
        samples = np.rint(samples * np.float32(peak(dtype) / (2**page.bitspersample - 1))).astype(dtype)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        samples[..., 0] = peak(samples.dtype) - samples[..., 0]
    return samples


def _metadata(path: Path, page: tifffile.TiffPage) -> Metadata:
    losses = ["its Photoshop layers were flattened"] if _PHOTOSHOP_LAYERS in page.tags else []
    if page.parent.is_bigtiff and page.parent.byteorder == ">":  # the one kind whose directories Pillow misreads
        tags = Image.Exif()
        tags.update({tag.code: tag.value for tag in page.tags if isinstance(tag.value, int)})
        losses.append("its descriptive tags could not be read")
    else:
        tags = read_tags(path)
    per_inch = {2: 1, 3: 2.54}.get(page.resolutionunit) if Base.XResolution in tags else None
    return Metadata(
        "TIFF",
        icc=page.iccprofile or b"",
        exif=exif.serialise(exif.descriptive_tags(tags)),
        xmp=_raw(page, Base.XMLPacket) if Base.XMLPacket in page.tags else b"",
        dpi=(page.resolution[0] * per_inch, page.resolution[1] * per_inch) if per_inch else None,
        records=tuple(
            (code, TiffTags.UNDEFINED, _raw(page, code))
            if code in _RECORDS[:2]
            else (code, int(page.tags[code].dtype), exif.as_written(tags[code]))
            for code in _RECORDS
            if code in tags
        ),
        compressed=page.compression != COMPRESSION.NONE,
        premultiplied=EXTRASAMPLE.ASSOCALPHA in page.extrasamples,
        losses=tuple(losses),
    )


def _raw(page: tifffile.TiffPage, code: int) -> bytes:
    tag, file = page.tags[code], page.parent.filehandle
    file.seek(tag.valueoffset)
    return file.read(tag.valuebytecount)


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

    tags = TiffImagePlugin.ImageFileDirectory_v2()
    if metadata.dpi:
        tags.update({Base.XResolution: metadata.dpi[0], Base.YResolution: metadata.dpi[1], Base.ResolutionUnit: 2})
    tags.update(exif.descriptive_tags(exif.parse(metadata.exif)))
    for code, datatype, value in metadata.records:
        tags.tagtype[code] = datatype
        tags[code] = value
    sizes = [len(strip) for strip in strips]
    layout = {
        Base.ImageWidth: width,
        Base.ImageLength: height,
        Base.BitsPerSample: (8 * samples.itemsize,) * channels,
        Base.SampleFormat: (3 if samples.dtype.kind == "f" else 1,) * channels,
        Base.SamplesPerPixel: channels,
        Base.PhotometricInterpretation: {1: 1, 3: 2, 4: 5}[colours],
        Base.ExtraSamples: (1 if metadata.premultiplied else 2,) * (channels - colours),
        Base.Compression: 8 if metadata.compressed else 1,
        Base.Predictor: 2 if predicted else None,
        Base.RowsPerStrip: rows,
        Base.StripByteCounts: tuple(sizes),
        Base.StripOffsets: tuple(np.cumsum([0, *sizes[:-1]]).tolist()),  # Pillow adds the directory's length
        Base.InterColorProfile: metadata.icc,
        Base.XMLPacket: metadata.xmp,
    }
    tags.update({tag: value for tag, value in layout.items() if value})
    tags.save(file)
    file.writelines(strips)
