"""Which working scale suits which blur, and what `--scale auto` makes of it, on simulated pairs.

python benchmarks/working_scale.py PHOTOS [--count N] [--save FILE.pt]

Only the photographs that training holds out are used. Each cell is the mean gain in PSNR, in dB.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from itertools import islice
from pathlib import Path

import torch

from unsmear.data.random_blur import WIDE
from unsmear.media.read import read_picture
from unsmear.physics.camera import Camera
from unsmear.physics.defocus import defocus
from unsmear.physics.light import to_linear, to_srgb
from unsmear.restoration.still import Restorer
from unsmear.training.batches import batches
from unsmear.training.recipes import ESTIMATOR
from unsmear.training.sources import find_sources

SCALES = (1, 0.7, 0.5, 0.35, 0.25, 0.18, "auto")
BLURS = {  # name: the model, and its pairs
    "turbulence": ("turbulence", replace(WIDE, moved=0, turbulent=1, defocused=0)),
    "motion": ("motion", replace(WIDE, moved=1, enlarged=0, motion=replace(WIDE.motion, length=(6, 128)))),
    "enlarged motion": ("motion", replace(WIDE, moved=1, enlarged=1)),
}
EDGES = {"width": (0, 2.5, 3.5, 5, 7, 10, 14, 20), "streak": (0, 12, 24, 36, 52, 76)}


def pairs(photos, distribution, count):
    recipe = replace(ESTIMATOR, distribution=distribution, batch=1, crop=320, margin=16, repeats=1, zoom=(0.9, 1.1))
    return islice(batches(recipe, find_sources([photos])[1], 1, torch.device("cpu")), count)


def gain(degraded, target, kind, scale):
    """In dB. The floor keeps a flat picture, whose error is next to nothing, from outweighing the rest."""
    before, after = (
        (picture - target).square().mean((1, 2, 3)) + 1e-5
        for picture in (degraded, Restorer(kind, scale=scale)(degraded))
    )
    return 10 * (before / after).log10().mean().item()


def table(name, rows, measure):
    print(f"\n{f'{name}, by {measure}':28}{'pairs':>6}" + "".join(f"{scale:>7}" for scale in SCALES))
    groups = defaultdict(list)
    for row in rows:
        groups[max(edge for edge in EDGES[measure] if edge <= row[measure])].append(row["gains"])
    for edge, gains in sorted(groups.items()):
        print(f"{f'from {edge} px':28}{len(gains):6}" + "".join(f"{x:7.2f}" for x in torch.tensor(gains).mean(0)))


def missed_focus(photos):
    sharp = torch.stack(
        [read_picture(each.path).tensor()[:, 20:276, 20:276] for each in find_sources([photos])[1].sharp[:8]]
    )
    print()
    for disc in (4, 7, 12, 20):
        blurred = Camera(noise=0.003)(to_srgb(defocus(to_linear(sharp), torch.full((8,), disc)).clamp(0, 1)), 0)
        gains = {kind: gain(blurred, sharp, kind, "auto") for kind in ("turbulence", "motion", "auto")}
        print(f"missed focus, {disc} px across:", ", ".join(f"{kind} {db:.2f}" for kind, db in gains.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--count", type=int, default=96, help="pairs of each sort")
    parser.add_argument("--save", type=Path, help="keep every pair's picture, sizes and gains")
    args = parser.parse_args()
    measured = defaultdict(list)
    for name, (kind, distribution) in BLURS.items():
        for pair in pairs(args.photos, distribution, args.count):
            width, streak = pair.labels[0, :2].tolist()
            gains = [gain(pair.degraded, pair.target, kind, scale) for scale in SCALES]
            measured[name].append(
                {"width": width, "streak": streak, "gains": gains, "grey": pair.degraded[:, :1].half()}
            )
        table(name, measured[name], "streak" if name == "motion" else "width")
    missed_focus(args.photos)
    if args.save:
        torch.save(dict(measured), args.save)


if __name__ == "__main__":
    main()
