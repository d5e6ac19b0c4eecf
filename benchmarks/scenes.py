"""Inputs for the benchmarks, from scikit-image's photographs and the simulators. Pictures are (1, 3, H, W)."""

import struct
from fractions import Fraction
from functools import cache
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
import skimage.data
import torch

from unsmear import Camera, MotionBlur, Turbulence
from unsmear.media.picture import Picture
from unsmear.media.read import read_picture
from unsmear.media.video import Frame
from unsmear.media.video_output import write_video
from unsmear.media.write import write_picture
from unsmear.physics.warp import warp

_PERIOD = Fraction(1, 25)
DISTINCT_FRAMES = 20


class Size(NamedTuple):
    count: int
    width: int
    height: int

    def of(self, things):
        return f"{self.count} {things}{'s' * (self.count > 1)} of {self.width}×{self.height}"


@cache
def _photograph(index, streak):
    pixels = getattr(skimage.data, ("coffee", "astronaut", "chelsea", "rocket")[index])()
    sharp = Picture(pixels).tensor()[None]
    return Camera(noise=0.004)(MotionBlur(length=streak)(sharp), index) if streak else sharp


def scene(size, index=0, streak=0):
    """A photograph's middle, or the photograph mirrored until it is large enough. A streak is horizontal."""
    photograph = _photograph(index % 4, streak)
    for axis, side in ((2, size.height), (3, size.width)):
        length = photograph.shape[axis]
        places = np.pad(np.arange(max(0, length - side) // 2, length), (0, side), "symmetric")[:side]
        photograph = photograph.index_select(axis, torch.from_numpy(places))
    return photograph


def shimmering(size):
    """Frames of `scene` through turbulence that is new in each. A long run repeats itself."""
    air, camera, sharp = Turbulence(d_over_r0=3, kernel_spacing=128), Camera(noise=0.008), scene(size)
    return list(islice(cycle(camera(air(sharp, seed), seed) for seed in range(DISTINCT_FRAMES)), size.count))


def moving(size, index=0):
    """The seven frames of one exposure, during which the camera pans by 12 px and turns."""
    sharp = scene(size, index)
    displacement = MotionBlur(length=12, angle=30, rotation=1).motion(sharp).displacement
    return [warp(sharp, displacement * step / 6).clamp(0, 1) for step in range(-3, 4)]


def read(path):
    return read_picture(path).tensor()[None].contiguous()


def save(path, picture):
    write_picture(Picture.from_tensor(picture[0]), path)
    return path


def save_folder(folder, size, suffix, streak=0):
    for index in range(size.count):
        save(folder / f"{index}.{suffix}", scene(size, index, streak))
    return folder


def save_video(path, images):
    """From (C, H, W) frames."""
    write_video(path, (Frame(image, index * _PERIOD, _PERIOD) for index, image in enumerate(images)))
    return path


def save_capture(path, frames):
    """An 8-bit RGB SER file."""
    height, width = frames[0].shape[2:]
    with path.open("wb") as file:
        file.write(struct.pack("<14s7I136x", b"LUCAM-RECORDER", 0, 100, 0, width, height, 8, len(frames)))
        file.writelines(Picture.from_tensor(frame[0]).pixels for frame in frames)
    return path
