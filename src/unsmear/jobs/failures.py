"""Which errors fail one input and let the rest of a batch go on."""

from unsmear.errors import UnsmearError

FAILURES = (UnsmearError, OSError, MemoryError, RuntimeError)  # torch's allocator raises RuntimeError
