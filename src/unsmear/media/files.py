"""Finding pictures by their names, and telling whether a file has changed."""

import hashlib
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path

WRITABLE = {
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".jpe": "JPEG",
    ".jfif": "JPEG",
    ".png": "PNG",
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".webp": "WEBP",
    ".bmp": "BMP",
}
HEIF_SUFFIXES = frozenset({".heic", ".heif", ".hif"})
RAW_SUFFIXES = frozenset(
    {".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".erf", ".iiq", ".mrw"}
    | {".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srw"}
)
PICTURE_SUFFIXES = frozenset(WRITABLE) | HEIF_SUFFIXES | RAW_SUFFIXES
UNREAD_SUFFIXES = frozenset(
    {".avif", ".exr", ".fit", ".fits", ".fts", ".gif", ".jp2", ".jxl", ".mpo", ".psd", ".xisf"}
    | {".3gp", ".flv", ".mod", ".mpeg", ".mpg", ".mxf", ".ser", ".vob", ".wmv"}
)
_SYNOLOGY_THUMBNAILS = "@eaDir"


def natural_order(path: Path) -> list[list[str | int]]:
    """A sort key that puts frame9 before frame10."""
    return [[int(run) if run.isdecimal() else run for run in re.split(r"(\d+)", part.lower())] for part in path.parts]


def _fail(error: OSError) -> None:
    raise error


def find_pictures(
    folder: Path, suffixes: Collection[str] = PICTURE_SUFFIXES, unreadable: Callable[[OSError], None] = _fail
) -> list[Path]:
    """The pictures in a folder and its subfolders, in natural order. A closed folder's error goes to `unreadable`.

    Hidden names are left out: they are thumbnails, macOS resource forks and unfinished writes.
    """
    found = []
    for parent, folders, names in os.walk(folder, onerror=unreadable, followlinks=True):
        above = {path.resolve() for path in (Path(parent), *Path(parent).absolute().parents)}  # links can loop
        shown = (name for name in folders if name[0] != "." and name != _SYNOLOGY_THUMBNAILS)
        folders[:] = [name for name in shown if Path(parent, name).resolve() not in above]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted((path for path in found if path.suffix.lower() in suffixes), key=lambda p: (natural_order(p), p))


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
