import sys
from dataclasses import replace
from itertools import islice

import pytest
import torch

from unsmear.data.sample import Degraded
from unsmear.evaluation.fidelity import psnr
from unsmear.training import batches as batching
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


def test_an_accelerator_s_batches_depend_not_on_resuming_loaders_or_memory(pictures, monkeypatch):
    degrade, cpu = batching._degrade, torch.device("cpu")
    monkeypatch.setattr(batching, "_degrade", lambda recipe, cuts, device: degrade(recipe, cuts, cpu))
    monkeypatch.setattr(batching, "_MOST_LOADERS", 0)
    monkeypatch.setattr(batching, "_GPU_CHUNK_STEPS", 3)
    recipe = replace(TURBULENCE, distribution=inverted, batch=2, crop=16, margin=0, lettering=0, coded=0)

    def shown(first):
        stream = batches(recipe, find_sources([pictures])[0], 0, torch.device("mps"), first)
        return torch.stack([batch.degraded for batch in islice(stream, 30 - first)])

    whole = shown(0)
    monkeypatch.setattr(batching, "_PIXELS_AT_ONCE", 5 * 16**2)
    monkeypatch.setattr(batching, "_MOST_LOADERS", 2 * (sys.platform == "linux"))  # others cannot import a test
    assert torch.equal(shown(17), whole[17:])


@pytest.mark.parametrize("name", ["frames", "numbered", "clip", "set"])
def test_a_large_scene_is_not_held_out(tmp_path, name):
    (tmp_path / name).mkdir()
    for path in (tmp_path / "preview.png", *(tmp_path / name / f"{number}.png" for number in range(20))):
        path.touch()
    assert [len(part.sharp) for part in find_sources([tmp_path])] == [20, 1]
