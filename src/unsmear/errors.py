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


def cause(error: BaseException) -> str:
    """Why it failed, in one line that does not repeat the file's name."""
    text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return " ".join(text.split()) or type(error).__name__
