"""Score `vardiff` beside its starting point, and measure what its latent and its uncertainty are worth.

python benchmarks/vardiff.py PAIRS [--model FILE]
"""

import argparse
from pathlib import Path
from statistics import fmean

import torch
from scipy.stats import spearmanr

import unsmear
from unsmear.data.layouts import find_pairs
from unsmear.evaluation.fidelity import psnr
from unsmear.evaluation.lpips import LPIPS
from unsmear.media.read import read_picture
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("--model", default="vardiff")
    arguments = parser.parse_args()
    scores(arguments.pairs, arguments.model)
