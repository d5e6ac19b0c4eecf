"""Writing files so that they appear whole or not at all."""

import os
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from unsmear.errors import UnsmearError, cause

_PREFIX = ".unsmear-"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden name beside `path`, with the same suffix. What is written there becomes `path` on success.

    A draft of the same file that a killed process left is removed first. An `OSError` becomes an `UnsmearError`
    that names `path`.
    """
    stem = f"{_PREFIX}{zlib.crc32(os.fsencode(path.name)):08x}"
    draft = path.with_name(f"{stem}{secrets.token_hex(4)}{path.suffix}")  # two writers never share a draft
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        for earlier in _earlier_drafts(path.parent.absolute()):
            if earlier.name.startswith(stem):
                _remove(earlier)
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        with suppress(OSError):  # a private file stays private; some file systems have no permissions
            shutil.copymode(path, draft)
        draft.replace(path)
    except OSError as error:
        raise UnsmearError(f"cannot write {path}: {cause(error)}") from error
    finally:
        _remove(draft)


def remove_drafts(folder: Path) -> None:
    """Clear away every draft. Only for a folder that has one writer."""
    for draft in folder.glob(f"{_PREFIX}*"):
        draft.unlink()


@lru_cache
def _earlier_drafts(folder: Path) -> list[Path]:
    """Listed once a folder, or a batch would take quadratic time."""
    return list(folder.glob(f"{_PREFIX}*"))


def _remove(draft: Path) -> None:
    with suppress(OSError):
        draft.unlink()
