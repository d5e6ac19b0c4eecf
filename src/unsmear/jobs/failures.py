"""Which errors fail one input and let the rest of a batch go on."""

import cv2

from unsmear.errors import UnsmearError

# When memory runs out, torch raises RuntimeError and OpenCV its own error.
FAILURES = (UnsmearError, OSError, MemoryError, RuntimeError, cv2.error)
