"""What cameras and phones save, and unsmear only reads: RAW and HEIC."""

from contextlib import suppress
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms
from PIL.ExifTags import Base

from unsmear.errors import needs_extra
from unsmear.media import directory, exif
from unsmear.media.extras import without_extras
from unsmear.media.picture import Metadata, Picture, check_single, check_size


def read_heif(path: Path) -> Picture:
    with needs_extra("camera"):
        import pi_heif
    file = pi_heif.open_heif(path, convert_hdr_to_8bit=False)
    check_size(*file.size)
    check_single(len(file))
    info = file.info
    pi_heif.set_orientation(info)  # libheif has turned the samples already
    xmp, losses = without_extras(path, info)
    if not info.get("icc_profile") and info.get("nclx_profile", {}).get("color_primaries", 1) not in (1, 2):
        losses += ("its wide-gamut colours have no ICC profile and will be shown as sRGB",)
    metadata = Metadata(
        "HEIF",
        icc=info.get("icc_profile") or b"",
        exif=exif.block_of(info),
        xmp=xmp,
        premultiplied=file.premultiplied_alpha,
        losses=losses,
    )
    return Picture.from_array(np.array(file), metadata)


def read_raw(path: Path) -> Picture:
    """Develop to upright 16-bit sRGB with the camera's white balance."""
    with needs_extra("camera"):
        import rawpy
    with rawpy.RawPy() as raw, path.open("rb") as file:
        raw.open_buffer(file)
        check_size(raw.sizes.width, raw.sizes.height)
        # LibRaw's default brightening clips the brightest hundredth of the picture.
        samples = raw.postprocess(output_bps=16, use_camera_wb=True, gamma=(2.4, 12.92), auto_bright_thr=1e-5)
        tags = directory.read(file, exif.DESCRIPTIVE)  # most RAW files are laid out as TIFF; the rest hold a JPEG
        notes = directory.read(file, {Base.XMLPacket, Base.IPTCNAA})
        if not tags:
            with suppress(rawpy.LibRawError, OSError):
                preview = Image.open(BytesIO(bytes(raw.extract_thumb().data)))
                tags = exif.parse(exif.block_of(preview.info))
    packet = notes.pop(Base.XMLPacket, None)
    metadata = Metadata(
        "RAW",
        icc=ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes() if samples.shape[2] == 3 else b"",
        exif=exif.serialise(exif.without_maker_note(tags) | exif.UPRIGHT),  # the note points into the RAW file
        xmp=exif.upright_xmp(packet[1]) if isinstance(packet, tuple) else b"",
        records=tuple(notes.items()),
        losses=() if tags else ("its EXIF could not be read",),
    )
    return Picture.from_array(samples, metadata)
