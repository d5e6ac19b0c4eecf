"""Frames to a video file, with the sound, timing and tags of the video that they came from."""

import heapq
import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from fractions import Fraction
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from unsmear.errors import UnsmearError, UsageError, cause
from unsmear.media import exif
from unsmear.media.drafts import atomic
from unsmear.media.video import VIDEO_SUFFIXES, DamagedVideo, Frame, Video, open_container
from unsmear.media.video_samples import BT709, FULL, LIMITED, RGB, UNSPECIFIED, Converter, bits, is_grey, is_rgb

_OPTIONS = {
    "libx264": {"crf": "14", "preset": "fast"},  # transparent to the eye
    "libvpx-vp9": {"crf": "15", "b": "0", "cpu-used": "4", "row-mt": "1"},
    "ffv1": {},
}
_KEEP_A_DISPLAY_MATRIX = frozenset({".mp4", ".m4v", ".mov", ".mkv", ".webm"})
_IN_MPEG_TS = frozenset(  # its muxer takes any other codec too, and writes it as data that nothing plays
    {"aac", "aac_latm", "ac3", "dts", "eac3", "mp2", "mp3", "opus", "pcm_bluray", "s302m", "truehd"}
    | {"dvb_subtitle", "dvb_teletext", "hdmv_pgs_subtitle"}
)
_RUN_UP = 0.1  # seconds that a sound decoder may need before the start
_CLOCK_RESET = 1  # seconds back, as where recordings were joined
_SRGB_TRANSFER = 13  # in ITU-T H.273
_TECHNICAL_NOTES = {"major_brand", "minor_version", "compatible_brands", "encoder", "software"}
_TRACK_NOTES = ("title", "name", "language", "comment", "creation_time", "timecode")  # the rest are out of date


def write_video(path: Path, frames: Iterable[Frame], like: Video | None = None) -> list[str]:
    """Write atomically and in constant memory. Returns what was lost, a sentence each.

    The video `like` lends its sound, subtitles, chapters, turn, depth and colour tags. WebM is VP9. AVI is lossless
    FFV1, and so is MKV unless `like` is lossy. The rest is H.264. If `frames` ends in `DamagedVideo`, the frames
    before it are written, and the error is raised afterwards.
    """
    import av

    if path.suffix.lower() not in VIDEO_SUFFIXES:
        raise UsageError(f"cannot write {path.name}: name an .mp4, .mov, .mkv, .webm, .avi or .ts file")
    frames = iter(frames)
    first = next(frames, None)
    if first is None:
        raise UnsmearError("there are no frames to write")
    try:
        with atomic(path) as draft, ExitStack() as files:
            source = like and files.enter_context(open_container(like.path))
            options = _container_options(path.suffix.lower(), source)
            output = files.enter_context(av.open(f"file:{draft}", "w", container_options=options))
            track = _Track(output, path.suffix.lower(), first, like)
            copied, losses = _copy_tracks(source, track) if like else ([], [])
            for packet in heapq.merge(track.packets(chain([first], frames)), copied, key=_decoding_time):
                if track.damage and _decoding_time(packet) > track.end:
                    break
                output.mux(packet)
    except av.FFmpegError as error:
        raise UnsmearError(f"cannot write {path}: {cause(error)}") from error
    if track.damage:
        raise DamagedVideo(f"{track.damage}; those are in {path}") from track.damage
    if like:
        losses = [*like.losses, *losses, *_lost_notes(like.path, path)]
    return [*dict.fromkeys(track.losses), *losses]


def _container_options(suffix: str, source: Any) -> dict[str, str]:
    if suffix == ".avi":  # it has no start time, so it would hold the first frame until a late clock had caught up
        return {"avoid_negative_ts": "make_zero"}
    codecs = {each.codec_context.name for each in source.streams if each.codec_context} if source else set()
    if suffix in (".ts", ".mts") and codecs & {"pcm_bluray", "pgssub"}:  # a camcorder's, which need Blu-ray's layout
        return {"mpegts_m2ts_mode": "1"}
    # An iPhone's date, place and model need QuickTime's table of keys, which displaces the tags that others use.
    apple = source and any(key.startswith("com.apple.quicktime.") for key in source.metadata)
    return {"movflags": "use_metadata_tags"} if apple and suffix in (".mp4", ".m4v", ".mov") else {}


def _lost_notes(source: Path, written: Path) -> list[str]:
    """A muxer drops what it has no place for without a word, so look at what it wrote."""

    def notes(path: Path) -> set[str]:
        with open_container(path) as file:
            options = {"export_xmp": "1"} if "mov" in file.format.name else {}
        with open_container(path, **options) as file:
            of_tracks = (note for stream in file.streams for note in stream.metadata.items())
            timecodes = {f"timecode {text}" for key, text in of_tracks if key.lower() == "timecode"}
            return {key.lower() for key in file.metadata} | timecodes | ({"chapters"} if file.chapters() else set())

    lost = sorted(notes(source) - notes(written) - _TECHNICAL_NOTES)
    return [f"the container has no place for its {', '.join(lost)}"] if lost else []


class _Track:
    """The output's video stream."""

    def __init__(self, output: Any, suffix: str, first: Frame, like: Video | None) -> None:
        self.output, self.like, self.shape = output, like, first.image.shape
        self.damage: DamagedVideo | None = None
        self.losses: list[str] = []
        self.end = first.time
        lossless = suffix == ".avi" or (suffix == ".mkv" and (like is None or like.lossless))
        codec = "ffv1" if lossless else "libvpx-vp9" if suffix == ".webm" else "libx264"
        rate = like.rate if like else 1 / first.duration
        self.tick = like.time_base if like and suffix != ".avi" else 1 / rate  # AVI stores a chunk for every tick
        self.stream = output.add_stream(codec, rate, _OPTIONS[codec], time_base=self.tick)

        self.orientation, aspect = 1, like and like.upright_aspect
        if like and like.display_matrix and suffix in _KEEP_A_DISPLAY_MATRIX:
            self.orientation, aspect = like.orientation, like.pixel_aspect
            self.stream.set_display_matrix(like.display_matrix)
        context = self.stream.codec_context
        context.height, context.width = self.shape[1:] if self.orientation <= 4 else self.shape[:0:-1]
        context.pix_fmt = _pixel_format(context, self.shape[0], like)
        context.thread_type = "AUTO"
        if aspect:
            context.sample_aspect_ratio = aspect
        self.tags = _colour_tags(context.format, like, suffix)
        if suffix == ".avi" and like and like.colour_tags["color_primaries"] not in (0, UNSPECIFIED):
            self.losses.append("AVI has no place for its colour tags")
        for tag, value in self.tags.items():
            setattr(context, tag, value)
        if like and like.bits > bits(context.format):
            self.losses.append(f"its {like.bits}-bit samples became {bits(context.format)} bits")

    def packets(self, frames: Iterator[Frame]) -> Iterator[Any]:
        converter, last = Converter(), None
        durations: dict[int, int] = {}

        def encode(frame: Any) -> Iterator[Any]:
            for packet in self.stream.encode(frame):
                packet.duration = durations.pop(packet.pts, 0)  # or the last frame would be shown for no time
                yield packet

        try:
            for count, frame in enumerate(frames):
                if last is not None and frame.time < last * self.tick - _CLOCK_RESET:
                    raise DamagedVideo(f"its clock starts again after {count} frames")
                stored = self._stored(frame, converter)
                ticks = round(frame.time / self.tick)
                stored.pts = last = ticks if last is None else max(ticks, last + 1)
                stored.time_base, self.end = self.tick, frame.time + frame.duration
                if abs(last * self.tick - frame.time) > 0.002:
                    self.losses.append("some frames were moved in time to fit the container")
                durations[last] = max(1, round(frame.duration / self.tick))
                yield from encode(stored)
        except DamagedVideo as damage:
            self.damage = damage
        yield from encode(None)

    def _stored(self, frame: Frame, converter: Converter) -> Any:
        if frame.image.shape != self.shape:
            raise UsageError(f"frames must keep their shape of {tuple(self.shape)}, got {tuple(frame.image.shape)}")
        stored = exif.as_stored(frame.image.detach().float().cpu().permute(1, 2, 0).numpy(), self.orientation)
        image = torch.from_numpy(stored.transpose(2, 0, 1).copy())
        return converter.to_frame(image, self.stream.codec_context.format, self.tags)


def _pixel_format(context: Any, channels: int, like: Video | None) -> str:
    """The source's depth and chroma resolution, as far as the encoder allows."""
    import av

    offered, deep = {format.name for format in context.codec.video_formats}, bool(like and like.bits > 8)
    source = av.VideoFormat(like.pixel_format if like else "rgb24")
    if context.name == "ffv1":
        if channels == 1:
            return "gray16le" if deep else "gray"
        if is_rgb(source):
            return "gbrp16le" if deep else "bgr0"
        if (plain := source.name.replace("yuvj", "yuv")) in offered and plain.startswith("yuv4"):
            return plain
    if context.width % 2 or context.height % 2:  # H.264 cannot halve an odd side
        chroma = "444"
    elif is_rgb(source) or channels == 1:
        chroma = "420"  # what every player shows
    else:
        chroma = {(1, 1): "420", (1, 2): "422"}.get((source.chroma_width(2), source.chroma_height(2)), "444")
    return next(name for name in (f"yuv{chroma}p10le" * deep, f"yuv{chroma}p") if name in offered)


def _colour_tags(format: Any, like: Video | None, suffix: str) -> dict[str, int]:
    import av

    tags = dict(like.colour_tags) if like else {"color_primaries": BT709, "color_trc": _SRGB_TRANSFER}
    if is_rgb(format):
        return tags | {"colorspace": RGB, "color_range": FULL}
    if is_grey(format):
        return tags | {"color_range": FULL}
    if suffix == ".avi":  # it holds no tags, so code the colours as players assume
        return tags | {"colorspace": UNSPECIFIED, "color_range": LIMITED}
    if not like or like.channels == 1 or is_rgb(av.VideoFormat(like.pixel_format)):
        return tags | {"colorspace": BT709, "color_range": LIMITED}
    return tags


def _copy_tracks(source: Any, track: _Track) -> tuple[Iterable[Any], list[str]]:
    """Declare the source's other tracks in the output. Returns their packets, lazily, and what was left out."""
    output, copies, losses = track.output, {}, []
    output.metadata.update({key: text for key, text in source.metadata.items() if key.lower() not in _TECHNICAL_NOTES})
    if date := output.metadata.get("creation_time"):  # FFmpeg joins the header's date and a key's with a semicolon
        output.metadata["creation_time"] = date.partition(";")[0]
    output.set_chapters(source.chapters())
    for stream in source.streams:
        if track.like and stream.index == track.like.stream_index:
            track.stream.metadata.update(
                {key: text for key, text in stream.metadata.items() if key.lower() in _TRACK_NOTES}
            )
            continue
        if stream.type == "data" and stream.name == "bin_data" and source.chapters():  # how MP4 stores them
            continue
        if stream.type == "data" and "timecode" in stream.metadata:  # the muxer makes it anew from the video's note
            continue
        if stream.type == "audio" and _is_muted(source):  # a muxer would switch it on again
            losses.append(f"its sound track {stream.index} was switched off in the file, and was left out")
            continue
        codec = stream.codec_context and stream.codec_context.codec.canonical_name
        if stream.type in ("audio", "subtitle") and codec:
            if copy := _declared(output, stream, codec):
                copies[stream.index] = copy
                copy.metadata.update(stream.metadata)
                copy.disposition = stream.disposition
                if stream.type == "audio":
                    copy.codec_context.initial_padding = _kept_padding(stream.codec_context)
                continue
            if stream.type == "audio":
                raise UnsmearError(f"the output's container cannot hold its {codec} sound{_advice(codec)}")
        losses.append(f"its {stream.type} track {stream.index} was left out")
    return _redirected(source, copies, track.losses) if copies else [], losses


def _is_muted(source: Any) -> bool:
    """FFmpeg calls an MP4 or MOV track default if it is switched on. Some writers never set that flag."""
    playing = {stream.type for stream in source.streams if stream.disposition & stream.disposition.default}
    return "mov" in source.format.name and "video" in playing and "audio" not in playing


def _declared(output: Any, stream: Any, codec: str) -> Any:
    """A track of the output like this one, unless the container has no place for its codec."""
    unfit = {  # though `add_stream` accepts them
        "mpegts": codec not in _IN_MPEG_TS,
        "mov": codec in ("flac", "opus", "truehd"),
        "avi": (codec, stream.container.format.name) == ("aac", "mpegts"),  # which frames it as ADTS
    }
    with suppress(ValueError):
        if not unfit.get(output.format.name):
            return output.add_stream_from_template(stream, opaque=True)
    return None


def _kept_padding(decoder: Any) -> int:
    """The samples that a player must skip, once the whole packets before the run-up are gone."""
    padding, most = decoder.initial_padding, int(_RUN_UP * decoder.sample_rate)
    return max(0, most - (most - padding) % (decoder.frame_size or 1)) if padding > most else padding


def _advice(codec: str) -> str:
    import av

    for format, file in {"matroska": "an .mkv", "mov": "a .mov", "avi": "an .avi"}.items():
        with av.open(BytesIO(), "w", format) as container:
            if codec in container.supported_codecs:
                return f": name {file} file"
    return ""


def _redirected(source: Any, copies: dict[int, Any], losses: list[str]) -> Iterator[Any]:
    import av

    latest: dict[int, Fraction] = {}
    with suppress(av.FFmpegError):  # reading the frames meets the same damage, and reports it
        for packet in source.demux([source.streams[index] for index in copies]):
            if packet.dts is None or packet.is_corrupt:
                continue
            time, before = _decoding_time(packet), latest.get(packet.stream.index, -math.inf)
            if time < before - _CLOCK_RESET:
                return
            if time <= before and source.format.name == "mpegts" and packet.stream.type == "audio":
                losses.append("sound that overlapped at a join was left out")
                continue
            latest[packet.stream.index] = time
            # Only some containers can hide the sound that a trim left in.
            if not packet.is_discard or time >= -_RUN_UP:
                packet.stream = copies[packet.stream.index]
                yield packet


def _decoding_time(packet: Any) -> Fraction:
    return (packet.pts if packet.dts is None else packet.dts) * packet.time_base
