"""Captures and clips for tests, made without the project's own writers or simulator."""

import struct
from fractions import Fraction

import av
import cv2
import numpy as np

FILM = Fraction(24000, 1001)


def through_air(scenes, seed=0, tilt=1.2, noise=0.01):
    """Each float (H, W, C) scene, warped at random, blurred more or less, and noisy."""
    rng = np.random.default_rng(seed)
    frames = []
    for scene in scenes:
        height, width = scene.shape[:2]
        coarse = rng.normal(0, tilt, (height // 24 + 2, width // 24 + 2, 2))
        places = np.dstack(np.meshgrid(range(width), range(height))) + cv2.resize(
            coarse, (width, height), None, 0, 0, 2
        )
        warped = cv2.remap(scene.astype("f"), places.astype("f"), None, cv2.INTER_CUBIC, None, cv2.BORDER_REFLECT)
        blurred = cv2.GaussianBlur(warped, (0, 0), rng.uniform(0.7, 1.6)).reshape(scene.shape)
        frames.append((blurred + rng.normal(0, noise, scene.shape)).clip(0, 1).astype("f"))
    return frames


def psnr(a, b):
    return -10 * np.log10(np.mean((np.asarray(a, "d") - np.asarray(b, "d")) ** 2) + 1e-20)


def write_ser(path, frames, colour=0, bits=None, flag=None, count=None, trailer=False):
    length, height, width = frames.shape[:3]
    flag = frames.dtype.byteorder == ">" if flag is None else flag
    fields = 0, colour, flag, width, height, bits or 8 * frames.itemsize, length if count is None else count
    header = struct.pack("<14s7I136x", b"LUCAM-RECORDER", *fields)
    path.write_bytes(header + frames.tobytes() + bytes(8 * length * trailer))
    return path


def make_clip(
    path,
    ticks=range(12),
    tick=1 / FILM,
    size=(48, 32),
    codec="libx264",
    pix_fmt="yuv420p",
    sound="aac",
    turn=None,
    options=None,
    **tags,
):
    """A clip with a bright top left corner, a red right half and a level that rises from frame to frame."""
    with av.open(path, "w", options=options or {}) as file:
        file.metadata["title"] = "Süd"
        video = file.add_stream(codec, FILM, time_base=tick, width=size[0], height=size[1], pix_fmt=pix_fmt)
        for tag, value in tags.items():
            setattr(video.codec_context, tag, value)
        if turn:
            video.set_display_rotation(*turn)
        audio = file.add_stream(sound, 48000, layout="mono") if sound else None
        for index, pts in enumerate(ticks):
            pixels = np.full((size[1], size[0], 3), 40 + 5 * index % 150, np.uint8)
            pixels[:8, :8], pixels[:, size[0] // 2 :] = 250, (200, 40, 30)
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.colorspace, frame.color_range = tags.get("colorspace", 2), tags.get("color_range", 0)
            frame = frame.reformat(format=pix_fmt)
            frame.pts, frame.time_base = pts, tick
            file.mux(video.encode(frame))
            if audio:
                tone = av.AudioFrame.from_ndarray(np.sin(np.arange(2002, dtype="f")[None] / 9) / 4, "flt", "mono")
                tone.sample_rate, tone.pts, tone.time_base = 48000, 2002 * index, Fraction(1, 48000)
                file.mux(audio.encode(tone))
        for stream in file.streams:
            file.mux(stream.encode(None))
    return path


def decoded(path):
    with av.open(path) as file:
        return list(file.decode(video=0))


def times(path):
    return [frame.pts * frame.time_base for frame in decoded(path)]


def sound(path):
    with av.open(path) as file:
        return [(packet.pts * packet.time_base, bytes(packet)) for packet in file.demux(audio=0) if packet.size]
