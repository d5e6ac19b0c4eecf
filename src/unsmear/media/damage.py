"""One account of why a file could not be decoded, whichever codec found out."""

from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image

from unsmear.errors import UnsmearError, cause, is_out_of_memory


@contextmanager
def decoding() -> Iterator[None]:
    """Any failure inside the block becomes a plain `UnsmearError`: a bad file is not a misuse."""
    try:
        yield
    except Image.DecompressionBombError as error:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0) // 10**6
        raise UnsmearError(f"it is past this format's limit of {limit} megapixels") from error
    except Exception as error:  # each codec has its own exceptions for damaged data
        explained = isinstance(error, UnsmearError) or is_out_of_memory(error) or getattr(error, "errno", None)
        raise UnsmearError(cause(error) if explained else f"the file is damaged: {cause(error)}") from error
