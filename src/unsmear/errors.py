"""Failures that the user can act on. The command line prints them as one line, with no traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class UnsmearError(Exception):
    """The work failed for a reason outside the program: a bad file, a missing extra."""


class UsageError(UnsmearError, ValueError):
    """The request is impossible. The message names the parameter."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import inside the block into the instruction that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UnsmearError(
            f"{error.name} is not installed: run `pip install '.[{extra}]'` in unsmear's source folder"
        ) from error


def is_out_of_memory(error: BaseException) -> bool:
    """torch and OpenCV have no class of their own for this on every device."""
    signs = ("out of memory", "DefaultCPUAllocator", "Insufficient memory", "can't start new thread")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)


def cause(error: BaseException) -> str:
    """Why it failed, in one line that does not repeat the file's name."""
    if is_out_of_memory(error) and not isinstance(error, UnsmearError):
        return "there is not enough memory"
    text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return " ".join(text.split()) or type(error).__name__
