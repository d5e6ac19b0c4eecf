"""How wide turbulence's blur should be at the working size, in single frames and in stacks of simulated bursts.

python benchmarks/working_width.py PHOTOS

Half of the scenes are photographs that training holds out, and half are drawn signs.
"""

import argparse
from itertools import islice, repeat
from pathlib import Path

import numpy as np
import torch

import unsmear
from unsmear.data.lettering import draw_sign
from unsmear.evaluation.lpips import LPIPS
from unsmear.media.read import read_picture
from unsmear.restoration.still import Restorer
from unsmear.training.sources import find_sources

WIDTHS = (5, 6.5, 8, 10, 12.5, 16)
SIDE = 256


def scenes(photos, rng):
    for held_out in find_sources([photos])[1].sharp:
        yield read_picture(held_out.path).tensor()[None, :, :SIDE, :SIDE]
        yield 0.2 + 0.5 * torch.tensor(draw_sign(rng, SIDE)).permute(2, 0, 1)[None] / 255


@torch.no_grad()
def main(photos):
    rng, lpips, camera = np.random.default_rng(0), LPIPS(), unsmear.Camera(noise=0.008, jpeg_quality=90)
    scores = {"frame": [], "stack": []}
    for seed, sharp in enumerate(islice(scenes(photos, rng), 36)):
        air = unsmear.Turbulence(rng.uniform(2.5, 6), rng.uniform(2.5, 4.5), coherence_time=0)
        burst = air.stream(repeat(sharp, int(rng.choice([12, 30]))), seed)
        frames = [camera(frame, index)[0] for index, frame in enumerate(burst)]
        for name, picture in (("frame", frames[0]), ("stack", unsmear.stack(frames, restore=False))):
            auto = Restorer("turbulence").held(picture[None], name == "stack")
            if (width := auto.choice.found.width_px) >= 7:  # for narrower blur, most of the choices are scale 1
                restored = [unsmear.restore(picture, "turbulence", scale=min(1, each / width)) for each in WIDTHS]
                results = torch.stack([picture, *restored, auto(picture[None])[0]])
                psnr = -10 * (results - sharp).square().mean((1, 2, 3)).log10()
                scores[name].append(torch.stack([psnr, lpips(results, sharp)]))
    print(f"{'working width':20}{'input':>8}" + "".join(f"{width:>8}" for width in (*WIDTHS, "auto")))
    for name, rows in scores.items():
        for metric, means in zip(("PSNR", "LPIPS"), torch.stack(rows).mean(0), strict=True):
            print(f"{f'{len(rows)} {name}s, {metric}':20}" + "".join(f"{mean:8.3f}" for mean in means))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    main(parser.parse_args().photos)
