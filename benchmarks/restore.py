"""Time `restore` beside a plain float32 pass of the same network, through Python, a folder and the command line.

python benchmarks/restore.py [--prototype FOLDER] [--mimo]
"""

import argparse
import runpy
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import skimage.data
import torch
from PIL import Image
from timing import fastest, peak_gigabytes_after

import unsmear
from unsmear.models.devices import has_bfloat16
from unsmear.models.tiler import Tiler
from unsmear.nets.mimo_unet import MimoNet

CPU = torch.device("cpu")
FIXED = {"kind": "motion", "scale": 1, "device": "cpu"}


def streaked(height, width):
    tile = cv2.blur(skimage.data.coffee(), (11, 1))
    return np.pad(tile, ((0, height), (0, width), (0, 0)), "symmetric")[:height, :width].copy()


def one_array(prototype, mimo):
    array = streaked(720, 1280)
    tensor = (torch.from_numpy(array).permute(2, 0, 1)[None] / 255).contiguous()
    plain = runpy.run_path(prototype / "net.py")["UNet"]().eval() if prototype else unsmear.load("motion")
    jobs = (
        partial(plain, tensor),
        partial(unsmear.restore, array, **FIXED),
        partial(unsmear.restore, array, device="cpu"),
    )
    theirs, fixed, automatic = fastest(jobs, 7)
    print(f"1280×720, float32 network alone: {theirs:.0f} ms")
    print(f"  restore, kind and scale given: {fixed:.0f} ms, {theirs / fixed:.2f}×")
    print(f"  restore, no options: {automatic:.0f} ms, {theirs / automatic:.2f}×")
    if mimo:
        [slow] = fastest([partial(MimoNet().eval(), tensor)], 1)
        print(f"  MIMO-UNet, float32: {slow:.0f} ms, {slow / automatic:.0f} times as long")


def folders(scratch):
    network, tiler = unsmear.load("motion"), Tiler(CPU)
    for count, height, width in ((20, 720, 1280), (200, 120, 160)):
        (folder := scratch / str(count)).mkdir()
        for index in range(count):
            Image.fromarray(np.roll(streaked(height, width), 37 * index, 1)).save(folder / f"{index}.jpg", quality=92)
        batch = torch.rand(count, 3, height, width).contiguous(memory_format=torch.channels_last)
        job = partial(unsmear.restore_files, folder, overwrite=True, device="cpu")
        alone, fixed, automatic = fastest([partial(tiler, network, batch), partial(job, **FIXED), job], 2)
        print(f"{count} JPEGs of {width}×{height}, network alone: {alone:.0f} ms")
        print(f"  kind and scale given: {fixed / alone:.2f}× that; no options: {automatic / alone:.2f}×")


def growth(scratch):
    for height, width in ((1000, 1500), (2000, 3000), (4000, 6000)):
        Image.fromarray(streaked(height, width)).save(path := scratch / f"{width}.jpg", quality=92)
        code = f"import time, unsmear; unsmear.restore; began = time.time(); unsmear.restore({str(path)!r}, **{FIXED})"
        program = peak_gigabytes_after(f"{code}; print(time.time() - began)")
        seconds, gigabytes = map(float, subprocess.check_output([sys.executable, "-c", program]).split())
        print(f"{width}×{height} JPEG: {seconds:.1f} s, {seconds / height / width * 1e6:.2f} s/MP, {gigabytes:.2f} GB")


def command_line(scratch):
    for words in (["--help"], ["restore", scratch / "20/0.jpg", "-o", scratch / "out.jpg", "--overwrite", "-q"]):
        [ms] = fastest([partial(subprocess.check_output, [sys.executable, "-m", "unsmear", *words])], 3)
        print(f"unsmear {words[0]}, start-up included: {ms:.0f} ms")


@torch.inference_mode()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prototype", type=Path, help="a folder with the prototype's net.py, to time instead of ours")
    parser.add_argument("--mimo", action="store_true", help="also time MIMO-UNet, which takes a while")
    arguments = parser.parse_args()
    print(f"{torch.get_num_threads()} threads, bfloat16 {has_bfloat16(CPU)}, torch {torch.__version__}")
    one_array(arguments.prototype, arguments.mimo)
    with tempfile.TemporaryDirectory() as scratch:
        for part in (folders, growth, command_line):
            part(Path(scratch))


if __name__ == "__main__":
    main()
