"""LPIPS of single frames of turbulence after a video codec. Training saw only H.264, at a fixed quantiser.

python benchmarks/coded.py PHOTOS [--model FILE]

Half of the scenes are photographs that training holds out, and half are drawn signs. All are dim or hazy.
"""

import argparse
import io
from collections import defaultdict
from itertools import islice
from pathlib import Path

import av
import numpy as np
import torch
from working_width import SIDE, scenes

import unsmear
from unsmear.evaluation.lpips import LPIPS
from unsmear.media.picture import Picture

CODECS = {
    "H.264": ("libx264", {"crf": "20"}),
    "HEVC": ("libx265", {"crf": "20", "x265-params": "log-level=none"}),
    "VP9": ("libvpx-vp9", {"crf": "28", "b": "0", "cpu-used": "4"}),
}


def third_frame(frames, codec, options):
    with av.open(file := io.BytesIO(), "w", format="mp4") as container:
        stream = container.add_stream(codec, 25, options, width=SIDE, height=SIDE, pix_fmt="yuv420p")
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(Picture.from_tensor(frame).pixels)))
        container.mux(stream.encode())
    with av.open(io.BytesIO(file.getvalue())) as container:
        return Picture([*container.decode()][2].to_ndarray(format="rgb24")).tensor()


@torch.no_grad()
def main(given):
    rng, lpips, scores = np.random.default_rng(1), LPIPS(), defaultdict(list)
    for seed, sharp in enumerate(islice(scenes(given.photos, rng), given.scenes)):
        sharp, strength = sharp * rng.uniform(0.3, 0.8) + rng.uniform(0, 0.2), rng.uniform(2, 5)
        air = unsmear.Turbulence(strength, rng.uniform(8, 18) / strength)
        frames = unsmear.Camera(rng.uniform(0.003, 0.015), 0.6)(air(sharp.expand(4, -1, -1, -1), seed), seed)
        taken = {"none": frames[2]} | {name: third_frame(frames, *codec) for name, codec in CODECS.items()}
        for name, frame in taken.items():
            restored = unsmear.restore(frame, "turbulence", model=given.model)
            scores[name].append(lpips(torch.stack([frame, restored]), sharp))
    for name, rows in scores.items():
        print("{:8}{:.3f} → {:.3f}".format(name, *torch.stack(rows).mean(0)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--model", type=unsmear.load)
    parser.add_argument("--scenes", type=int, default=24)
    main(parser.parse_args())
