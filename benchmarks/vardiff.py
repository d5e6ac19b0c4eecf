"""Score `vardiff` beside its starting point, measure what its latent and its uncertainty are worth, and time it.

python benchmarks/vardiff.py PAIRS [--model FILE] [--skip-scores] [--skip-timing]
"""

import argparse
from functools import partial
from pathlib import Path
from statistics import fmean

import torch
from scipy.stats import spearmanr
from timing import fastest

import unsmear
from unsmear.data.layouts import find_pairs
from unsmear.evaluation.fidelity import psnr
from unsmear.evaluation.lpips import LPIPS
from unsmear.media.read import read_picture
from unsmear.models.at_vardiff import ATVarDiff
from unsmear.physics.filters import gaussian_blur


def without_latent(name):
    model = unsmear.load(name)
    predict = model.predict_clean
    model.predict_clean = lambda degraded, latent, x, t: predict(degraded, torch.zeros_like(latent), x, t)
    return model


def scores(folder, name):
    pairs = [
        [read_picture(path).tensor()[None] for path in (p.blur, p.sharp)] for p in find_pairs(folder, "test").pairs
    ]
    model, lpips = unsmear.load(name), LPIPS()
    arms = {"input": {"strength": 0}, "turbulence": {"kind": "turbulence"}}
    arms |= {f"vardiff, --steps {steps}": {"model": model, "steps": steps} for steps in (1, 2, 4)}
    arms["vardiff, latent zeroed"] = {"model": without_latent(name)}
    print(f"{len(pairs)} pairs")
    for arm, settings in arms.items():
        results = [((255 * unsmear.restore(y, scale=1, **settings)).round() / 255, x) for y, x in pairs]
        distance = fmean(lpips.tiled(*pair).item() for pair in results)
        print(f"  {arm:24} LPIPS {distance:.4f}  PSNR {fmean(psnr(a[0], b[0]) for a, b in results):.2f}")

    maps = []
    for y, x in pairs:
        squares = (unsmear.restore(y, model=model) - x).square().mean(1, keepdim=True)
        edges = (y - gaussian_blur(y, torch.tensor([2.0]))).square().mean(1, keepdim=True)
        local, edges = (gaussian_blur(each, torch.tensor([2.0])) for each in (squares, edges))
        maps.append([each.flatten()[::7] for each in (unsmear.uncertainty(y, model=model), edges, squares, local)])
    for label, guess in (("uncertainty", 0), ("the input's edge strength", 1)):
        pixel, local = (fmean(spearmanr(each[guess], each[error]).statistic for each in maps) for error in (2, 3))
        print(f"  rank correlation of {label} with the error: {pixel:.2f} by pixel, {local:.2f} pooled over 2 px")


def timing(name, side=32):
    """Untrained weights take as long as trained ones. The picture is small so that all 1000 steps can be run."""
    image, model, paper = torch.rand(3, side, side), unsmear.load(name), ATVarDiff().eval()
    paper.to(memory_format=torch.channels_last)
    [ours] = fastest([partial(unsmear.restore, image, model=model)], 5)
    [theirs] = fastest([partial(unsmear.restore, image, model=paper)], 1)
    print(f"{side}×{side}: vardiff {ours:.1f} ms, at-vardiff {theirs / 1000:.1f} s, {theirs / ours:.0f}×")
    image = torch.rand(3, 256, 256)
    jobs = partial(unsmear.restore, image, model=model), partial(unsmear.restore, image, model=paper, steps=5)
    ours, theirs = fastest(jobs, 2)
    print(
        f"256×256: vardiff {ours:.0f} ms, 5 steps of at-vardiff {theirs:.0f} ms; for 1000, {200 * theirs / ours:.0f}×"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("--model", default="vardiff")
    parser.add_argument("--skip-scores", action="store_true")
    parser.add_argument("--skip-timing", action="store_true")
    arguments = parser.parse_args()
    if not arguments.skip_scores:
        scores(arguments.pairs, arguments.model)
    if not arguments.skip_timing:
        timing(arguments.model)
