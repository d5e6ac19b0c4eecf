"""Writing FITS, for astronomers' tools."""

from io import BytesIO
from pathlib import Path

from unsmear.errors import needs_extra
from unsmear.media.drafts import atomic
from unsmear.media.picture import Picture

FITS_SUFFIXES = frozenset({".fits", ".fit", ".fts"})


def check_fits() -> None:
    """Refuse before the work, not after it."""
    with needs_extra("camera"):
        import astropy  # noqa: F401


def write_fits(picture: Picture, path: Path, frames: int) -> None:
    """A plane for each colour, bottom row first, as FITS viewers expect."""
    from astropy.io import fits

    planes = picture.pixels[::-1].transpose(2, 0, 1).copy()
    image = fits.PrimaryHDU(planes[0] if len(planes) == 1 else planes)
    image.header.update(ROWORDER="BOTTOM-UP", NCOMBINE=(frames, "frames stacked"), CREATOR="unsmear")
    image.writeto(stored := BytesIO())  # given a file, Astropy does not say why writing failed
    with atomic(path) as draft:
        draft.write_bytes(stored.getvalue())
