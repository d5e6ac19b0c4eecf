"""PyAV's frames to and from (C, H, W) tensors, without the level or so of bias that swscale alone would add."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from unsmear.errors import UnsmearError
from unsmear.media.picture import to_samples, to_tensor

LIMITED, FULL = 1, 2  # FFmpeg's colour ranges
RGB, BT709, UNSPECIFIED = 0, 1, 2  # ITU-T H.273 codes
# Red's and blue's shares of luma, by ITU-T H.273 matrix code.
_LUMA = {1: (0.2126, 0.0722), 4: (0.30, 0.11), 7: (0.212, 0.087), 9: (0.2627, 0.0593)}
_BT601 = (0.299, 0.114)
_MATRICES = frozenset({RGB, UNSPECIFIED, 5, 6, *_LUMA})  # swscale refuses the rest, such as YCgCo and ICtCp


def is_rgb(format: Any) -> bool:
    return format.is_rgb or format.has_palette


def is_grey(format: Any) -> bool:
    return sum(not component.is_alpha for component in format.components) == 1 and not is_rgb(format)


def bits(format: Any) -> int:
    return max(component.bits for component in format.components)


class Converter:
    """For the frames of one video: it keeps swscale's tables from one to the next."""

    def __init__(self) -> None:
        from av.video.reformatter import Interpolation as Flag
        from av.video.reformatter import VideoReformatter

        self._reformatter = VideoReformatter()
        self._flags = Flag.BICUBIC | Flag.ACCURATE_RND | Flag.FULL_CHR_H_INT | Flag.FULL_CHR_H_INP

    def to_image(self, frame: Any, size: tuple[int, int]) -> Tensor:
        """Float grey or RGB in [0, 1], `size` (width, height) pixels large."""
        depth = bits(frame.format)
        if is_rgb(frame.format):
            return to_tensor(self._reformat(frame, "rgb48le" if depth > 8 else "rgb24", *size).to_ndarray())
        if is_grey(frame.format):
            grey = to_tensor(self._reformat(frame, "gray16le" if depth > 8 else "gray", *size).to_ndarray()[..., None])
            if frame.color_range != LIMITED:
                return grey
            return ((grey * (2**depth - 1) / 2 ** (depth - 8) - 16) / 219).clamp_(0, 1)  # swscale ignores grey's range
        if frame.colorspace not in _MATRICES:
            raise UnsmearError(f"its colour matrix, number {frame.colorspace} of ITU-T H.273, is not supported")
        frame.colorspace = _matrix(frame.colorspace, *size)
        # 8-bit RGB cannot hold every 8-bit YUV colour. swscale widens YUV by shifting, so white falls short of 65535.
        white = 2**16 - 2 ** (16 - (depth if frame.color_range == FULL else 8))
        return to_tensor(self._reformat(frame, "rgb48le", *size).to_ndarray()).mul_(65535 / white).clamp_(max=1)

    def to_frame(self, image: Tensor, format: Any, tags: dict[str, int]) -> Any:
        """A frame in this pixel format, coded as its colour `tags` say."""
        import av

        depth = bits(format)
        dtype = np.dtype(np.uint16 if depth > 8 else np.uint8)
        if is_grey(format):
            frame = av.VideoFrame.from_ndarray(to_samples(image, dtype)[..., 0], format.name)
        elif is_rgb(format):
            frame = av.VideoFrame.from_ndarray(to_samples(image, dtype), "rgb48le" if depth > 8 else "rgb24")
        else:
            frame = av.VideoFrame(image.shape[2], image.shape[1], f"yuv444p{depth}le" if depth > 8 else "yuv444p")
            for plane, codes in zip(frame.planes, _yuv_codes(image, depth, tags), strict=True):
                rows = np.frombuffer(plane, dtype).reshape(frame.height, -1)  # type: ignore[call-overload]
                rows[:, : frame.width] = codes.numpy()
        for tag, value in tags.items():
            setattr(frame, tag, value)
        return self._reformat(frame, format.name)

    def _reformat(self, frame: Any, format: str, width: int | None = None, height: int | None = None) -> Any:
        return self._reformatter.reformat(frame, width, height, format, interpolation=self._flags)


def _matrix(tag: int, width: int, height: int) -> int:
    """Players take untagged HD video for BT.709; this is mpv's rule. To swscale, whatever is untagged is BT.601."""
    return BT709 if tag == UNSPECIFIED and (width >= 1280 or height > 576) else tag


def _yuv_codes(image: Tensor, depth: int, tags: dict[str, int]) -> Tensor:
    """The (3, H, W) integers that ITU-T H.273 gives these colours."""
    red, green, blue = image.detach().float().cpu().clamp(0, 1).expand(3, -1, -1)
    kr, kb = _LUMA.get(_matrix(tags["colorspace"], image.shape[2], image.shape[1]), _BT601)
    luma = kr * red + (1 - kr - kb) * green + kb * blue
    step, top = 2 ** (depth - 8), 2**depth - 1
    black, luma_span, chroma_span = (
        (0, top, top) if tags["color_range"] == FULL else (16 * step, 219 * step, 224 * step)
    )
    chroma = [(colour - luma) * (chroma_span / (2 - 2 * k)) + 128 * step for colour, k in ((blue, kb), (red, kr))]
    return torch.stack([luma * luma_span + black, *chroma]).round_().clamp_(0, top)
