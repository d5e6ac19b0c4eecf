from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch

import unsmear
from unsmear.data.random_blur import WIDE
from unsmear.models.estimator import Estimator
from unsmear.models.weights import save
from unsmear.physics.defocus import defocus
from unsmear.training import judging
from unsmear.training.batches import batches
from unsmear.training.recipes import ESTIMATOR
from unsmear.training.sources import find_sources


def test_a_short_run_learns_and_leaves_an_estimator(pictures, tmp_path):
    lines = []
    settings = {"steps": 40, "anneal": True, "batch": 16, "crop": 64, "width": 0.5}
    model = unsmear.load(unsmear.train("estimator", pictures, tmp_path, say=lines.append, **settings))
    assert model.architecture == "estimator"
    assert model.card["validation"]["width_error"] < float(lines[1].split()[-1])


def test_the_judge_learns_resumes_exactly_and_leaves_the_patch_network_alone(pictures, tmp_path, monkeypatch):
    monkeypatch.setattr(judging, "_MEMORY", 16)
    monkeypatch.setattr(judging, "_RECALLED", 16)
    untaught, lines = unsmear.load("estimator"), []
    untaught.judge = Estimator().judge
    save(untaught, start := tmp_path / "start.safetensors")
    settings = {"start": start, "batch": 4, "crop": 64}
    unsmear.train("judge", pictures, tmp_path / "whole", steps=20, say=lines.append, **settings)
    unsmear.train("judge", pictures, tmp_path / "parts", steps=10, **settings)
    unsmear.train("judge", pictures, tmp_path / "parts", steps=20, resume=True)
    whole, parts = (unsmear.load(tmp_path / run) for run in ("whole", "parts"))
    torch.testing.assert_close(whole.state_dict(), parts.state_dict(), atol=0, rtol=0)
    torch.testing.assert_close(whole.net.state_dict(), untaught.net.state_dict(), atol=0, rtol=0)
    assert whole.card["validation"]["width_error"] < float(lines[1].split()[-1])


def test_repeated_batches_resume_in_the_middle(pictures):
    recipe, sources = replace(ESTIMATOR, batch=2, crop=32, repeats=3), find_sources([pictures])[0]
    whole, resumed = (
        [batch.degraded for batch in islice(batches(recipe, sources, 0, torch.device("cpu"), first), 7 - first)]
        for first in (0, 4)
    )
    assert [torch.equal(whole[0], batch) for batch in whole[:4]] == [True, True, True, False]
    assert torch.equal(torch.stack(whole[4:]), torch.stack(resumed))


def test_labels_follow_the_blur(photo):
    sharp = torch.tensor(photo[180:276, 280:376]).permute(2, 0, 1).expand(64, -1, -1, -1) / 255
    sample = replace(WIDE, enlarged=0)(sharp, 0)
    assert {each["cause"] for each in sample.parameters} == {"motion", "turbulence", "focus", "ripple", "none"}
    assert all((each["streak_px"] > 0) == (each["cause"] == "motion") for each in sample.parameters)
    errors = (sample.degraded - sample.target).std((1, 2, 3)) / sample.target.std((1, 2, 3)).clamp(min=0.01)
    sizes = [max(each["width_px"], each["streak_px"] / 2) for each in sample.parameters]
    slight, _, heavy = errors[np.argsort(sizes)].chunk(3)
    assert heavy.median() > 1.3 * slight.median()


def test_missed_focus_spreads_a_point_evenly_over_a_disc():
    point = torch.zeros(1, 1, 41, 53)
    point[..., 20, 30] = 1
    disc = defocus(point, torch.tensor([16.0]))[0, 0]
    assert disc.sum() == pytest.approx(1, abs=0.01)
    assert disc[16:25, 26:35].numpy() == pytest.approx(1 / (np.pi * 64), rel=0.25)
    assert disc[:, :19].abs().max() < 0.05 / (np.pi * 64)
