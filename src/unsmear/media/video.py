"""Video as a stream of upright frames, with everything that must survive beside them. PyAV is imported on first use."""

import math
import struct
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unsmear.errors import UnsmearError, cause
from unsmear.media import exif
from unsmear.media.picture import check_size
from unsmear.media.video_samples import Converter, bits, is_grey

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts"})
COLOUR_TAGS = ("colorspace", "color_range", "color_primaries", "color_trc")

# FFmpeg goes by content, and a playlist in disguise would make it open other files and addresses.
_ONLY_THIS_FILE = {"format_whitelist": "mov,matroska,avi,mpegts", "protocol_whitelist": "file"}
# The signs of a display matrix's a, b, c and d (ISO 14496-12), as EXIF orientations.
_ORIENTATIONS = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}
_UNKEPT_SIDE_DATA = {"MASTERING_DISPLAY_METADATA", "DOVI_METADATA", "DYNAMIC_HDR_PLUS", "SPHERICAL", "STEREO3D"}


class DamagedVideo(UnsmearError):
    """Raised after the last frame that could be read."""


@dataclass(frozen=True)
class Frame:
    image: Tensor  # upright float32 (C, H, W) in [0, 1], grey or RGB
    time: Fraction  # seconds
    duration: Fraction


@dataclass(frozen=True)
class Video:
    """What `open_video` learns from a file's header and first frame. It holds no open file."""

    path: Path
    stream_index: int
    stored_size: tuple[int, int]  # width and height before the turn
    hidden: tuple[int, ...]  # the rows at the top and bottom, and the columns left and right, that players cut off
    rate: Fraction  # frames a second, on average
    time_base: Fraction
    frame_count: int  # some containers only allow an estimate
    pixel_format: str
    bits: int
    channels: int
    has_grey_palette: bool  # as capture programs save a mono camera's AVI
    lossless: bool
    colour_tags: dict[str, int]
    pixel_aspect: Fraction | None
    display_matrix: tuple[int, ...] | None
    losses: dict[str, None]  # what the frames do not carry: an ordered set, to which reading them adds

    @property
    def orientation(self) -> int:
        """The EXIF turn that makes the stored frames upright."""
        matrix = self.display_matrix or (1, 0, 0, 0, 1)
        return _ORIENTATIONS.get(tuple(np.sign([*matrix[:2], *matrix[3:5]]).tolist()), 1)  # type: ignore[arg-type]

    @property
    def upright_aspect(self) -> Fraction | None:
        return 1 / self.pixel_aspect if self.pixel_aspect and self.orientation > 4 else self.pixel_aspect

    def frames(self) -> Iterator[Frame]:
        """Decode from the start, one frame at a time. A broken file gives what it can, then `DamagedVideo`."""
        return (load() for load in self.loaders())

    def loaders(self) -> Iterator[Callable[[], Frame]]:
        """`frames`, for a reader that skips some: converting a frame costs more than decoding it."""
        converter, count, following = Converter(), 0, Fraction(0)
        with open_container(self.path) as container:
            try:
                for decoded in _decode(container, container.streams[self.stream_index], self.rate):
                    time = following if decoded.pts is None else decoded.pts * self.time_base
                    duration = decoded.duration * self.time_base or 1 / self.rate
                    count, following = count + 1, time + duration
                    yield partial(self._frame, converter, decoded, time, duration)
            except DamagedVideo as error:
                raise DamagedVideo(f"{error} after {count} frames") from error

    def _frame(self, converter: Converter, decoded: Any, time: Fraction, duration: Fraction) -> Frame:
        if (decoded.width, decoded.height) != self.stored_size:
            self.losses["its frames differ in size, and were scaled to that of the first"] = None
        stored = converter.to_image(decoded, self.stored_size).permute(1, 2, 0).numpy()
        (top, bottom, left, right), (width, height) = self.hidden, self.stored_size
        shown = stored[top : height - bottom, left : width - right]
        return Frame(torch.from_numpy(exif.upright(shown, self.orientation).transpose(2, 0, 1).copy()), time, duration)


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def open_video(path: Path) -> Video:
    """Any failure is an `UnsmearError` that gives its cause."""
    with open_container(path) as container:
        stream = container.streams.best("video")
        if stream is None or stream.codec_context is None:
            raise UnsmearError("it holds no video that can be decoded")
        check_size(stream.codec_context.width, stream.codec_context.height)
        codec = stream.codec_context.codec
        rate = Fraction(stream.average_rate or stream.guessed_rate or 25)
        first = next(_decode(container, stream, rate), None)
        if first is None:
            raise UnsmearError("it holds no frames")
        side_data = {kind.name: data for kind, data in first.side_data.items()}
        matrix = side_data.get("DISPLAYMATRIX")
        losses = {
            "its transparency was left out": len(first.format.components) in (2, 4),
            "its interlaced frames were treated as progressive": first.interlaced_frame,
            "its HDR mastering, 3D or 360° metadata was left out": side_data.keys() & _UNKEPT_SIDE_DATA,
        }
        return Video(
            path=path,
            stream_index=stream.index,
            stored_size=(first.width, first.height),
            hidden=_hidden(stream, first),
            rate=rate,
            time_base=Fraction(stream.time_base),
            frame_count=_frame_count(path, stream, round((container.duration or 0) / 1e6 * rate)),
            pixel_format=first.format.name,
            bits=bits(first.format),
            channels=1 if is_grey(first.format) else 3,
            has_grey_palette=codec.name == "rawvideo" and _has_grey_palette(first),
            lossless=codec.name == "rawvideo" or (codec.lossless and not codec.lossy),
            colour_tags={tag: int(getattr(first, tag)) for tag in COLOUR_TAGS},
            pixel_aspect=stream.sample_aspect_ratio or None,
            display_matrix=struct.unpack("9i", bytes(matrix)) if matrix else None,
            losses={loss: None for loss, happens in losses.items() if happens},
        )


def open_container(path: Path, **options: str) -> Any:
    """PyAV's reader for this one file."""
    import av

    try:
        return av.open(f"file:{path}", container_options=_ONLY_THIS_FILE | options)
    except av.FFmpegError as error:
        unreadable = "it is not an MP4, MOV, MKV, WebM, AVI or MPEG-TS video, or its index is missing"
        raise UnsmearError(cause(error) if isinstance(error, OSError) else unreadable) from error


def _has_grey_palette(frame: Any) -> bool:
    return frame.format.has_palette and not np.ptp(frame.to_ndarray()[1][:, 1:], 1).any()  # its entries are ARGB


def _hidden(stream: Any, first: Any) -> tuple[int, ...]:
    """QuickTime's clean aperture, or Matroska's crop."""
    top, bottom, left, right = struct.unpack(
        "<4I", stream.codec_context.coded_side_data.get("frame_cropping", bytes(16))
    )
    return (top, bottom, left, right) if top + bottom < first.height and left + right < first.width else (0, 0, 0, 0)


def _frame_count(path: Path, stream: Any, by_duration: int) -> int:
    """A live recording's header gives no length, and a fragmented one's counts only the first fragment."""
    import av

    if (stated := stream.frames or by_duration) > 0.8 * by_duration:
        return stated
    packets = 0
    with open_container(path) as container, suppress(av.FFmpegError):
        for packet in container.demux(container.streams[stream.index]):
            packets += packet.size > 0
    return max(1, packets)


def _decode(container: Any, stream: Any, rate: Fraction) -> Iterator[Any]:
    import av

    slots: deque[int] = deque()  # AVI has no timestamps: frames are shown in the slots that their packets fill

    def decode(packet: Any) -> Iterator[Any]:
        if packet is not None and container.format.name == "avi":
            slots.append(packet.dts)
        for frame in stream.decode(packet):
            frame.pts = slots.popleft() if slots else frame.pts
            yield frame

    packets, end, trouble = 0, -math.inf, None
    try:
        for packet in container.demux():
            if (start := packet.dts if packet.pts is None else packet.pts) is not None:
                end = max(end, (start + (packet.duration or 0)) * packet.time_base)
            if packet.stream.index == stream.index and packet.size:
                if packet.is_corrupt:
                    trouble = "the file is cut short or damaged"
                    break
                packets += 1
                yield from decode(packet)
    except av.FFmpegError:
        trouble = "the file is damaged"
    try:
        yield from decode(None)  # frames that the decoder held back
    except av.FFmpegError:
        trouble = "the file is damaged"
    if not trouble and _ends_early(container, stream, packets, end, rate):
        trouble = "the file is cut short"
    if trouble:
        raise DamagedVideo(trouble)


def _ends_early(container: Any, stream: Any, packets: int, end: float, rate: Fraction) -> bool:
    """FFmpeg takes the end of a truncated file for the end of the video, so compare with what the header promised."""
    if not stream.frames:
        return end < (container.duration or 0) / 1e6 - max(0.2, 2 / float(rate))
    if container.format.name == "avi":  # it counts dropped frames too, each one tick long
        frame = max(stream.time_base, 1 / Fraction(stream.guessed_rate or rate))
        return end < stream.frames * stream.time_base - frame
    indexed = stream.index_entries  # an edit list may leave some of the header's frames out of the index
    return packets < min(stream.frames, len(indexed))
