"""Reblurrers beside physics alone, against the true blur, along conditions that are fitted to each pair.

python benchmarks/reblurrers.py PAIRS reblur RUN...     --held-out takes the pairs that training left out
"""

import argparse
from collections import defaultdict
from pathlib import Path
from statistics import mean

from scenes import read

from unsmear import MotionField, fit_field, reblur
from unsmear.data.layouts import find_pairs
from unsmear.evaluation.fidelity import psnr
from unsmear.evaluation.lpips import LPIPS
from unsmear.models.devices import choose_device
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("models", nargs="*", default=["reblur"])
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--crop", type=int, default=0, metavar="PX", help="score the middle of each picture alone")
    given = parser.parse_args()
    listed = find_sources([given.pairs])[1] if given.held_out else find_pairs(given.pairs, "test")
    scores(listed.pairs, given.models, given.crop, choose_device())
