"""What ID-Blau's generated pairs and real pairs add to the `motion` model, beside more of the simulated ones.

    python benchmarks/motion_data.py PHOTOS REAL_PAIRS UNSEEN_PHOTOS WORK [--tests PAIRS...]

Each arm continues the same weights for the same steps. Choose by the first two columns: simulated blur on
UNSEEN_PHOTOS, and the real pairs that training holds out. Whatever is finished in WORK is kept.
"""

import argparse
import shutil
from dataclasses import replace
from pathlib import Path

import torch
from augmentation import pairs_psnr

import unsmear
from unsmear.data.layouts import find_pairs
from unsmear.data.random_motion import WIDE
from unsmear.training.batches import batches
from unsmear.training.recipes import MOTION
from unsmear.training.sources import Sources, find_sources


def generate(given):
    """One pair from every fourth photograph, along the real pairs' conditions under the paper's edits."""
    (chosen := given.work / "photos").mkdir(parents=True, exist_ok=True)
    for picture in find_sources([given.photos])[0].sharp[::4]:
        shutil.copy(picture.path, chosen)
    unsmear.make_conditions(given.real, conditions := given.work / "conditions")
    unsmear.make_pairs(chosen, given.work / "pairs", conditions=conditions, edit="paper", model="reblur")
    return given.work / "pairs"


def simulated(photos):
    blurred = replace(WIDE, footage=replace(WIDE.footage, flat=0, sharp=0))
    recipe = replace(MOTION, distribution=blurred, batch=96, zoom=(0.8, 1), lettering=0)
    return next(batches(recipe, Sources([], find_pairs(photos, "train").sharp), 1, torch.device("cpu")))


def main(given):
    generated, batch = generate(given), simulated(given.unseen)
    columns = {"real, held out": find_sources([given.real])[1].pairs}
    columns |= {folder.name: find_pairs(folder, "test").pairs for folder in given.tests}

    def report(name, model):
        restored = unsmear.restore(batch.degraded, model=model, scale=1) if model else batch.degraded
        own = -10 * (restored - batch.target).square().mean((1, 2, 3)).add(1e-5).log10().mean()
        print(f"{name:12}{own:16.2f}", *(f"{pairs_psnr(model, pairs):15.2f}" for pairs in columns.values()), flush=True)

    print(f"{'PSNR':12}{'simulated':>16}", *(f"{name:>15}" for name in columns))
    report("input", None)
    report("start", unsmear.load(given.start))
    arms = {"simulated": [], "generated": [generated], "real": [given.real], "both": [generated, given.real]}
    for arm, folders in arms.items():
        run, shape = given.work / arm, {"batch": 6, "crop": 160, "rate": 5e-5, "pair_share": given.pair_share}
        settings = {"steps": given.steps, "anneal": True, "start": given.start, "seed": 0, "resume": run.exists()}
        report(arm, unsmear.load(unsmear.train("motion", [given.photos, *folders], run, **settings, **shape)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("photos", "real", "unseen", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--tests", type=Path, nargs="*", default=[])
    parser.add_argument("--start", default="motion")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--pair-share", type=float, default=0.3)
    main(parser.parse_args())
