"""AT-VarDiff's ablation: train Simple-DDPM and AT-VarDiff alike, and score both on pictures that neither saw.

python benchmarks/at_vardiff_ablation.py TRAIN_PICTURES TEST_PICTURES -o FOLDER

The defaults are the paper's scale. Running the same command again continues it.
"""

import argparse
import json
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch

import unsmear
from unsmear.data.layouts import find_pairs
from unsmear.evaluation.protocols import Scorer
from unsmear.models.devices import choose_device
from unsmear.models.model import Run
from unsmear.models.tiler import Tiler
from unsmear.training.batches import batches
from unsmear.training.recipes import AT_VARDIFF
from unsmear.training.sources import Sources

ARMS = ("simple-ddpm", "at-vardiff")
BATCH = 10


def trained(arm, options):
    run = options.output / arm
    budget = {name: getattr(options, name) for name in ("steps", "batch", "crop", "rate", "width")}
    resume = (run / "checkpoint.pt").exists()
    return unsmear.load(unsmear.train(arm, options.train, run, anneal=True, resume=resume, say=print, **budget))


@torch.no_grad()
def scores(models, options):
    device = choose_device()
    scorer, tiler = Scorer("perceptual", device), Tiler(device)
    sources = Sources([], find_pairs(options.test, "test").sharp)
    stream = batches(replace(AT_VARDIFF, batch=BATCH, crop=options.test_crop), sources, 1, device)
    true, estimated = [], []
    for index, batch in enumerate(islice(stream, options.pairs // BATCH)):
        run = Run(tiler, range(index * BATCH, (index + 1) * BATCH), options.sampling_steps)
        versions = {arm: model.to(device).restore(batch.degraded, run) for arm, model in models.items()}
        for row, sharp in enumerate(batch.target):
            scorer.add(sharp, input=batch.degraded[row], **{arm: x[row].clamp(0, 1) for arm, x in versions.items()})
        paper = models["at-vardiff"]
        true += batch.labels[:, 0].tolist()
        estimated += paper.parameter_head(paper.encoder(2 * batch.degraded - 1)[0])[:, 0].tolist()
    true, estimated = (0.5 + 1.5 * np.array(phi) for phi in (true, estimated))
    head = {
        "mean_error": np.abs(estimated - true).mean(),
        "mean_error_of_guessing_1.25": np.abs(1.25 - true).mean(),
        "correlation": np.corrcoef(true, estimated)[0, 1],
    }
    summary = {name: scorer.summary(name) for name in ("input", *ARMS)}
    return {"pairs": len(true), **summary, "d_over_r0": head, "notes": scorer.caveats()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    for name in ("steps", "batch", "crop", "rate", "width"):
        default = getattr(AT_VARDIFF, name)
        parser.add_argument(f"--{name}", type=float if name in ("rate", "width") else int, default=default)
    parser.add_argument("--pairs", type=int, default=2500)
    parser.add_argument("--test-crop", type=int, default=160)
    parser.add_argument("--sampling-steps", type=int, default=1000)
    options = parser.parse_args()
    print(json.dumps(scores({arm: trained(arm, options) for arm in ARMS}, options), indent=2))
