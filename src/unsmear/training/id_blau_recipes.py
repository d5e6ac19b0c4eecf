"""The recipes of the ID-Blau paper, and the fast reblurrer's.

The paper counts epochs. Here they are steps over its data sets, so a schedule does not change with the data.
A deblurrer's plain name is its GoPro stage; NAME:pretrain and NAME:realblur are the stages before and after.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.optim import Optimizer

from unsmear.training.deblurring import FFTformerObjective, MimoObjective, RestormerObjective, StripformerObjective
from unsmear.training.objective import Objective
from unsmear.training.optimisers import adam, muon_and_adam, trainable
from unsmear.training.reblurring import FastReblurObjective, IdBlauObjective, RegressionObjective
from unsmear.training.recipe import Phase, Recipe

_CONDITIONS, _GENERATED, _GOPRO, _REALBLUR = 2092, 10_460, 2103, 3758  # pairs in an epoch


def _adamw(objective: Objective, **settings: Any) -> list[Optimizer]:
    return [torch.optim.AdamW(trainable(objective), fused=True, **settings)]


def _stage(recipe: Recipe, suffix: str, pairs: int, epochs: int, crop: int, batch: int = 8, **changes: Any) -> Recipe:
    return replace(recipe, name=recipe.name + suffix, steps=epochs * pairs // batch, crop=crop, batch=batch, **changes)


def _pretraining(recipe: Recipe, crop: int, batch: int = 8, **changes: Any) -> Recipe:
    """500 epochs of a 1000-epoch cosine."""
    return _stage(recipe, ":pretrain", _GENERATED, 500, crop, batch, decay_span=(0, 2), **changes)


def _progressive(recipe: Recipe, *stages: tuple[int, int, int]) -> Recipe:
    """Stages of (epochs, crop, batch). The rate is constant in the first, and one cosine runs through the rest."""
    lengths = [epochs * _GOPRO // batch for epochs, _, batch in stages]
    total = sum(lengths)
    first, *later = (Phase(sum(lengths[:index]) / total, *stage[1:]) for index, stage in enumerate(stages))
    shape: dict[str, Any] = {"crop": first.crop, "batch": first.batch, "phases": tuple(later)}
    return replace(recipe, steps=total, decay_span=(later[0].start, 1), **shape)


ID_BLAU = Recipe(
    name="id-blau",
    kind="motion",
    objective=IdBlauObjective,
    optimisers=adam,
    distribution=None,
    reblurs=True,
    batch=32,
    crop=128,
    steps=5000 * _CONDITIONS // 32,
    rate=1e-4,
    decay_span=(1, 2),  # which leaves the rate constant
    clip=1,
    ema=0,
)
REBLUR = replace(
    ID_BLAU,
    name="reblur",
    objective=FastReblurObjective,
    optimisers=muon_and_adam,
    batch=16,
    steps=20_000,
    rate=2e-3,
    fine_tuning_rate=3e-4,
    warmup=100,
    decay="linear",
    decay_span=(0, 1),
    ema=0.995,
)

_MIMO = Recipe(
    name="mimo-unet",
    kind="motion",
    objective=partial(MimoObjective, plus=False),
    optimisers=adam,
    distribution=None,
    batch=8,
    crop=256,
    rate=1e-4,
    final_rate=1e-6,
    ema=0,
)
_MIMO_PLUS = replace(_MIMO, name="mimo-unet-plus", objective=partial(MimoObjective, plus=True))
_STRIPFORMER = replace(_MIMO, name="stripformer", objective=StripformerObjective, final_rate=1e-7)
_RESTORMER = replace(
    _MIMO,
    name="restormer",
    objective=RestormerObjective,
    optimisers=partial(_adamw, weight_decay=1e-4),
    rate=3e-4,
    clip=0.01,
)
_FFTFORMER = replace(
    _RESTORMER,
    name="fftformer",
    objective=FFTformerObjective,
    optimisers=partial(_adamw, betas=(0.9, 0.9), weight_decay=1e-3),
    rate=1e-3,
    final_rate=1e-7,
)

ID_BLAU_RECIPES = (
    ID_BLAU,
    replace(ID_BLAU, name="id-blau-regression", objective=RegressionObjective),
    REBLUR,
    _pretraining(_MIMO, 256),
    _stage(_MIMO, "", _GOPRO, 1000, 256),
    _pretraining(_MIMO_PLUS, 256),
    _stage(_MIMO_PLUS, "", _GOPRO, 3000, 256),
    _stage(_MIMO_PLUS, ":realblur", _REALBLUR + _GOPRO, 3000, 256),
    _pretraining(_STRIPFORMER, 256, 16),
    _stage(_STRIPFORMER, "", _GOPRO, 3000, 256),
    _stage(_STRIPFORMER, ":large", _GOPRO, 1000, 512),
    _stage(_STRIPFORMER, ":realblur", _REALBLUR, 1000, 512),
    _pretraining(_RESTORMER, 192),
    _progressive(
        _RESTORMER, (2800, 128, 64), (1220, 160, 40), (730, 192, 32), (275, 256, 16), (140, 320, 8), (90, 384, 8)
    ),
    _stage(_RESTORMER, ":realblur", _REALBLUR, 500, 384),
    _pretraining(_FFTFORMER, 256, final_rate=1e-6),
    _stage(_FFTFORMER, "", _GOPRO, 4500, 256),
    _stage(_FFTFORMER, ":realblur", _REALBLUR, 1300, 256, rate=4e-4),
)
