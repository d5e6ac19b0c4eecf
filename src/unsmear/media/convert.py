"""Fitting a picture to what a format, or a screen, can hold."""

from contextlib import suppress
from dataclasses import replace
from io import BytesIO

import numpy as np
from PIL import ImageCms

from unsmear.media.picture import Picture, check_unit_range, peak, to_samples, to_tensor
from unsmear.media.pillow import to_image


def with_depth(picture: Picture, dtype: type) -> Picture:
    if picture.pixels.dtype == dtype:
        return picture
    alpha = None if picture.alpha is None else to_samples(to_tensor(picture.alpha), np.dtype(dtype))
    return replace(picture, pixels=to_samples(picture.tensor(), np.dtype(dtype)), alpha=alpha)


def without_inks(picture: Picture) -> Picture:
    """CMYK as 8-bit sRGB, through its ICC profile if it has one. Other pictures are returned as they are."""
    if picture.pixels.shape[2] != 4:
        return picture
    return as_srgb(with_straight_alpha(picture) if picture.metadata.premultiplied else picture)


def as_light(picture: Picture) -> Picture:
    """The picture as the simulators can take it, with a note among its losses if that costs anything."""
    losses = list(picture.metadata.losses)
    if picture.pixels.shape[2] == 4:
        losses.append("its CMYK became RGB")
    if picture.pixels.dtype.kind == "f":
        check_unit_range(samples := picture.tensor().numpy(), lamps=0.02)  # without a map's no-data marks
        if samples.min() < 0 or samples.max() > 1:
            losses.append("its values outside 0 to 1 were clipped")
    picture = without_inks(picture)
    return replace(picture, metadata=replace(picture.metadata, losses=tuple(losses)))


def as_srgb(picture: Picture) -> Picture:
    """8-bit RGB with no profile. As in a viewer, a profile that is damaged or does not fit is ignored."""
    picture = with_depth(picture, np.uint8)
    image = to_image(picture.pixels, cmyk=picture.pixels.shape[2] == 4)
    colours = None
    with suppress(OSError, ImageCms.PyCMSError):
        profiles = ImageCms.ImageCmsProfile(BytesIO(picture.metadata.icc)), ImageCms.createProfile("sRGB")
        colours = ImageCms.profileToProfile(image, *profiles, outputMode="RGB")
    return Picture(np.asarray(colours or image.convert("RGB")), picture.alpha, replace(picture.metadata, icc=b""))


def with_straight_alpha(picture: Picture) -> Picture:
    """Alpha as most formats mean it: transparency, and not multiplied in."""
    if picture.metadata.spare_channel:
        return Picture(picture.pixels, None, replace(picture.metadata, spare_channel=False))
    if not picture.metadata.premultiplied or (alpha := picture.used_alpha()) is None:
        return picture
    straight = picture.with_tensor(picture.tensor() / to_tensor(alpha).clamp(min=1e-6))
    return replace(straight, metadata=replace(picture.metadata, premultiplied=False))


def on_white(picture: Picture) -> Picture:
    """Flatten straight alpha."""
    if (alpha := picture.used_alpha()) is not None:
        picture = picture.with_tensor(1 - (1 - picture.tensor()) * to_tensor(alpha))
    return replace(picture, alpha=None)


def is_opaque(picture: Picture) -> bool:
    return (alpha := picture.used_alpha()) is None or alpha.min() >= peak(alpha.dtype)
