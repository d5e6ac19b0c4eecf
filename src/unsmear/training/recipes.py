"""The recipes that `unsmear train` offers."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

from unsmear.data import random_blur, random_motion, random_turbulence
from unsmear.data.streaming import Streamed
from unsmear.training.anchoring import AnchoredObjective, InvariantObjective, anchor_labels, invariant_labels
from unsmear.training.estimation import EstimatorObjective, blur_labels
from unsmear.training.fidelity import Fidelity, RestorerObjective, sign_labels
from unsmear.training.id_blau_recipes import ID_BLAU_RECIPES
from unsmear.training.judging import JudgeObjective, picture_labels
from unsmear.training.optimisers import adam, muon_and_adam
from unsmear.training.recipe import Recipe
from unsmear.training.variational import ATVarDiffObjective, VarDiffObjective


def _d_over_r0(parameters: dict[str, Any]) -> list[float]:
    """φ: the paper's range of D/r₀, 0.5 to 2, mapped to [0, 1]."""
    return [(parameters.get("d_over_r0", math.nan) - 0.5) / 1.5]


def _blur_size(parameters: dict[str, Any]) -> list[float]:
    """φ for data whose blur has many causes: its size, from 0 when sharp to 1 at 15 px."""
    return [math.log2(1 + parameters.get("blur_px", math.nan)) / 4]


_PERCEPTUAL = Fidelity(perceptual=0.2, perceptual_share=0.3, perceptual_stages=4)
# An anchor holds only on what it is shown, and further training first loosens it on ragged edges.
_RAGGED = replace(random_turbulence.WIDE, jittered=0.6, jitter=(0, 1))

MOTION = Recipe(
    name="motion",
    kind="motion",
    objective=partial(RestorerObjective, fidelity=Fidelity(spectral=2)),
    optimisers=muon_and_adam,
    distribution=random_motion.WIDE,
    batch=32,
    crop=192,
    zoom=(0.4, 1.2),
    lettering=0.04,
    turns=2,
    rate=1e-3,
    fine_tuning_rate=1e-4,
    warmup=300,
    decay="linear",
    clip=0.5,
)
TURBULENCE = replace(
    MOTION,
    name="turbulence",
    kind="turbulence",
    objective=partial(RestorerObjective, fidelity=replace(_PERCEPTUAL, perceptual=0.3, spares_signs=True)),
    distribution=random_turbulence.WIDE,
    labels=sign_labels,
    crop=160,
    lettering=0.2,
    coded=0.08,
    turns=4,
)
LETTERING = replace(
    TURBULENCE,
    name="lettering",
    objective=partial(AnchoredObjective, fidelity=_PERCEPTUAL),
    distribution=_RAGGED,
    labels=anchor_labels,
    margin=24,
    lettering=0.5,
    coded=0,
    needs_sharp=True,
    steps=5000,
    fine_tuning_rate=7e-5,
    start="turbulence",
)
CODEC = replace(
    LETTERING,
    name="codec",
    # L1 alone would smooth away the faint texture that looks like a codec's faults.
    objective=partial(InvariantObjective, fidelity=replace(_PERCEPTUAL, perceptual=1, perceptual_share=0.5)),
    distribution=Streamed(
        replace(
            _RAGGED,
            footage=replace(_RAGGED.footage, noise=(0.0002, 0.03), haze=0.35, compressed=0.25, reduced=0.1, sharp=0.07),
        )
    ),
    labels=invariant_labels,
    margin=16,
    lettering=0.15,
    fine_tuning_rate=1e-4,
)
VARDIFF = replace(
    TURBULENCE,
    name="vardiff",
    objective=partial(VarDiffObjective, fidelity=Fidelity(perceptual=2)),
    optimisers=partial(muon_and_adam, boost=3),
    distribution=random_turbulence.FRAMES,
    lettering=0.05,
    coded=0,
    turns=1,
    labels=_blur_size,
    start="turbulence",
)
AT_VARDIFF = Recipe(
    name="at-vardiff",
    kind="turbulence",
    objective=partial(ATVarDiffObjective, latent=True),
    optimisers=adam,
    distribution=random_turbulence.PAPER,
    labels=_d_over_r0,
    batch=16,
    crop=160,
    margin=16,
    steps=200 * 1500,
    rate=1e-4,
    final_rate=5e-6,
)
SIMPLE_DDPM = replace(AT_VARDIFF, name="simple-ddpm", objective=partial(ATVarDiffObjective, latent=False))
ESTIMATOR = Recipe(
    name="estimator",
    kind="any",
    objective=EstimatorObjective,
    optimisers=muon_and_adam,
    distribution=random_blur.WIDE,
    labels=blur_labels,
    batch=96,
    crop=128,
    margin=0,
    zoom=(0.55, 1.15),
    lettering=0.16,
    pair_share=0,
    repeats=8,
    steps=24_000,
    rate=4e-3,
    fine_tuning_rate=3e-3,
    warmup=100,
    decay="linear",
    clip=2,
    ema=0.995,
)
JUDGE = replace(
    ESTIMATOR,
    name="judge",
    objective=JudgeObjective,
    optimisers=adam,
    distribution=random_blur.SCENES,
    labels=picture_labels,
    batch=8,
    crop=320,
    zoom=(0.7, 1.1),
    lettering=0.1,
    repeats=1,
    steps=2500,
    fine_tuning_rate=6e-3,
    start="estimator",
)

RECIPES = {
    recipe.name: recipe
    for recipe in (
        MOTION,
        TURBULENCE,
        LETTERING,
        CODEC,
        VARDIFF,
        AT_VARDIFF,
        SIMPLE_DDPM,
        ESTIMATOR,
        JUDGE,
        *ID_BLAU_RECIPES,
    )
}
