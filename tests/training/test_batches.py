from dataclasses import replace

import pytest
import torch

from unsmear.data.sample import Degraded
from unsmear.evaluation.fidelity import psnr
from unsmear.training.batches import _turned, batches
from unsmear.training.objective import Batch
from unsmear.training.recipes import TURBULENCE
from unsmear.training.sources import find_sources


def inverted(images, seeds):
    return Degraded(1 - images, images, [{"seed": seed} for seed in seeds])


def test_a_share_of_the_crops_passes_through_the_codec_and_keeps_its_target_and_label(pictures):
    def rows(coded):
        recipe = replace(TURBULENCE, distribution=inverted, batch=16, crop=48, margin=8, lettering=0.5, coded=coded)
        recipe = replace(recipe, labels=lambda drawn: [drawn["seed"] % 2**20, drawn["sign"]])
        batch = next(batches(recipe, find_sources([pictures])[0], 0, torch.device("cpu")))
        order = batch.labels[:, 0].argsort()
        return batch.degraded[order], batch.target[order], batch.labels[order]

    (plain, target, labels), (mixed, mixed_target, mixed_labels) = rows(0), rows(0.5)
    assert torch.equal(mixed_labels, labels)
    assert torch.equal(mixed_target, target)
    changed = [psnr(a, b) for a, b in zip(mixed, plain, strict=True) if not torch.equal(a, b)]
    assert 3 < len(changed) < 13
    assert 22 < min(changed) < 42


@pytest.mark.parametrize("turn", [1, 2, 3])
def test_a_batch_is_turned_with_its_targets_but_not_its_signs(turn):
    pictures = torch.rand(2, 3, 8, 8)
    turned = _turned(Batch(pictures, 1 - pictures, torch.zeros(2, 0)), torch.tensor([True, False]), turn)
    expected = {1: pictures[1].mT, 2: pictures[1].rot90(2, (1, 2)), 3: pictures[1].mT.rot90(2, (1, 2))}[turn]
    assert torch.equal(turned.degraded, torch.stack([pictures[0], expected]))
    assert torch.equal(turned.target, 1 - turned.degraded)
