"""Reblurrers beside physics alone, against the true blur, along conditions that are fitted to each pair.

python benchmarks/reblurrers.py PAIRS reblur RUN...     scores; --held-out takes the pairs that training left out
python benchmarks/reblurrers.py --speed                 `reblur` and the paper's network on 1280×720
"""

import argparse
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import mean

import torch
from conditions import read
from timing import fastest

from unsmear import MotionBlur, MotionField, fit_field, load, reblur
from unsmear.data.conditions import random_field
from unsmear.data.layouts import find_pairs
from unsmear.evaluation.fidelity import psnr
from unsmear.evaluation.lpips import LPIPS
from unsmear.models.devices import choose_device
from unsmear.models.reblurrers import IdBlau
from unsmear.training.sources import find_sources

MARGIN = 48  # blurred with a crop and then cut off


def centre(planes, side):
    top, left = (max(0, length - side) // 2 for length in planes.shape[2:])
    return planes[..., top : top + side, left : left + side] if side else planes


def scores(pairs, models, crop, device):
    """A model's name may end in :STEPS."""
    lpips, found = LPIPS().to(device), defaultdict(list)
    for pair in pairs:
        sharp, truth = read(pair.sharp).to(device), read(pair.blur).to(device)
        sharp, planes = (centre(x, crop and crop + 2 * MARGIN) for x in (sharp, fit_field(sharp, truth).planes))
        results = {"sharp picture": sharp, "physics": reblur(sharp, MotionField(planes), None)}
        for name in models:
            model, _, steps = name.partition(":")
            results[name] = reblur(sharp, MotionField(planes), model, steps=int(steps) if steps else None)
        for name, result in results.items():
            rounded, wanted = centre((result * 255).round() / 255, crop), centre(truth, crop)
            found[name].append((psnr(rounded[0], wanted[0]), lpips.tiled(rounded, wanted).item()))
    print(f"{len(pairs)} pairs, {f'central {crop} px' if crop else 'whole'}: PSNR, LPIPS")
    for name, rows in found.items():
        print("  {:32} {:6.2f} {:.4f}".format(name, *map(mean, zip(*rows, strict=True))))


def speed(steps, device):
    """Time does not depend on the weights, so the paper's network is untrained."""
    sharp = torch.rand(1, 3, 720, 1280, device=device)
    field = MotionField.from_displacement(MotionBlur(length=20, angle=30).motion(sharp).displacement)
    network = IdBlau().to(device, memory_format=torch.channels_last).eval()
    reblur(sharp[..., :64, :64], random_field(64, 64), network, steps=1)  # warms up
    [paper] = fastest([partial(reblur, sharp, field, network, steps=steps)], 1, device.type)
    times = fastest([partial(reblur, sharp, field, model) for model in (None, load("reblur"))], 3, device.type)
    paper, physics, fast = (milliseconds / 1000 for milliseconds in (paper * 20 / steps, *times))
    print(f"1280×720, streaks of {field.magnitude.mean():.0f} px, on {device} with {torch.get_num_threads()} threads")
    print(f"  id-blau, 20 steps: {paper:.1f} s" + f" ({steps} timed, times {20 / steps:g})" * (steps != 20))
    print(f"  reblur: {fast:.3f} s, {paper / fast:.0f}× as fast; physics alone: {physics:.3f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pairs", type=Path, nargs="?")
    parser.add_argument("models", nargs="*", default=["reblur"])
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--crop", type=int, default=0, metavar="PX", help="score the middle of each picture alone")
    parser.add_argument("--speed", type=int, nargs="?", const=1, metavar="STEPS", help="steps to time; 20 is all")
    given = parser.parse_args()
    if given.speed:
        speed(given.speed, choose_device())
    elif given.pairs:
        listed = find_sources([given.pairs])[1] if given.held_out else find_pairs(given.pairs, "test")
        scores(listed.pairs, given.models, given.crop, choose_device())
    else:
        parser.error("give PAIRS or --speed")
