"""Stacking's speed beside the prototype's `fuse`, and its memory for a short and a long capture.

python benchmarks/stack.py speed [--prototype FOLDER]
python benchmarks/stack.py memory [--frames 2000]
"""

import argparse
import struct
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import cv2
import skimage.data
import torch
from timing import fastest, peak_gigabytes_after

import unsmear


def burst(count):
    """640×480 float RGB frames of a photograph through simulated air."""
    scene = torch.from_numpy(cv2.resize(skimage.data.coffee(), (640, 480))).permute(2, 0, 1)[None] / 255
    frames = unsmear.Turbulence(d_over_r0=3, kernel_spacing=128).stream([scene] * count, seed=0)
    return [frame[0].permute(1, 2, 0).contiguous().numpy() for frame in frames]


def speed(prototype):
    frames = burst(10) * 4
    jobs = {"unsmear.stack(restore=False)": partial(unsmear.stack, frames, restore=False)}
    if prototype:
        sys.path.insert(0, str(prototype))
        from run import fuse

        jobs["prototype's fuse"] = partial(fuse, frames)
    for name, milliseconds in zip(jobs, fastest(list(jobs.values()), rounds=2), strict=True):
        print(f"{name:30}{milliseconds / len(frames):6.1f} ms a frame")


def memory(count):
    frames = [(frame.mean(2) * 65535).astype("<u2") for frame in burst(10)]
    with tempfile.TemporaryDirectory() as folder:
        capture = Path(folder, "capture.ser")
        for length in (count // 10, count):
            with capture.open("wb") as file:
                file.write(struct.pack("<14s7I136x", b"LUCAM-RECORDER", 0, 0, 0, 640, 480, 16, length))
                file.writelines(islice(cycle(frames), length))
            program = peak_gigabytes_after(f"import unsmear; unsmear.stack({str(capture)!r})")
            began = time.perf_counter()
            peak = float(subprocess.check_output([sys.executable, "-c", program]))
            print(f"{length:5} frames of 640×480, 16-bit mono: {peak:.3f} GB, {time.perf_counter() - began:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["speed", "memory"])
    parser.add_argument("--prototype", type=Path, help="the folder that holds the prototype's run.py")
    parser.add_argument("--frames", type=int, default=2000)
    arguments = parser.parse_args()
    if arguments.part == "speed":
        speed(arguments.prototype)
    else:
        memory(arguments.frames)
