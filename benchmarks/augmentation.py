"""ID-Blau's claim: does pre-training on reblurred pairs help a deblurrer, at equal total steps?

    python benchmarks/augmentation.py DATA WORK

DATA holds the pairs gopro_train, gopro_test and reds. One arm trains on gopro_train alone. The others spend the first
half of their steps on pairs that physics, or a reblurrer, made of gopro_train's own sharp frames with the paper's
edits. Whatever is finished in WORK is kept, so a second call carries on.
"""

import argparse
from pathlib import Path
from statistics import mean, stdev

from scenes import read

import unsmear
from unsmear.data.layouts import find_pairs
from unsmear.evaluation.fidelity import psnr

TESTS = ("gopro_test", "reds")


def trained(given, folder, run, steps, seed, start=None):
    if not (done := run / "done").exists():
        shape = {"batch": given.batch, "crop": given.crop, "rate": given.rate, "width": None if start else given.width}
        unsmear.train(
            given.recipe, folder, run, steps=steps, anneal=True, start=start, seed=seed, overwrite=True, **shape
        )
        done.touch()
    return run


def score(model, folder):
    return pairs_psnr(model, find_pairs(folder, "test").pairs)


def pairs_psnr(model, pairs):
    values = []
    for pair in pairs:
        blurred = read(pair.blur)
        restored = unsmear.restore(blurred, model=model, scale=1) if model else blurred
        values.append(psnr((restored[0] * 255).round() / 255, read(pair.sharp)[0]))
    return mean(values)


def main(given):
    real, work, half = given.data / "gopro_train", given.work, given.steps // 2
    unsmear.make_conditions(real, work / "conditions")
    for arm, model in (("physics", None), ("reblurrer", given.reblurrer)):
        unsmear.make_pairs(real, work / arm, variants=5, conditions=work / "conditions", edit="paper", model=model)
    print(f"{'PSNR':16}", *(f"{name:32}" for name in TESTS))
    print(f"{'input':16}", *(f"{score(None, given.data / name):<32.2f}" for name in TESTS))
    for arm in ("real alone", "physics", "reblurrer"):
        rows = []
        for seed in range(given.seeds):
            run = work / "runs" / f"{arm}-{seed}"
            if arm == "real alone":
                trained(given, real, run, given.steps, seed)
            else:
                first = trained(given, work / arm, run / "pretraining", half, seed)
                trained(given, real, run, given.steps - half, seed, first)
            rows.append([score(unsmear.load(run), given.data / name) for name in TESTS])
        cells = (
            f"{mean(x):.2f} ± {stdev(x):.2f} ({' '.join(f'{each:.2f}' for each in x)})" for x in zip(*rows, strict=True)
        )
        print(f"{arm:16}", *(f"{cell:32}" for cell in cells), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--recipe", default="motion")
    parser.add_argument("--reblurrer", default="reblur")
    parser.add_argument("--width", type=float, default=0.25)
    parser.add_argument("--steps", type=int, default=8000, help="of each arm, in all")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--crop", type=int, default=96)
    parser.add_argument("--rate", type=float, default=3e-3, help="the peak, in pre-training and fine-tuning alike")
    parser.add_argument("--seeds", type=int, default=3, choices=range(2, 100), metavar="N")
    main(parser.parse_args())
