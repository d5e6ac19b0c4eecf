from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from accelerate import Accelerator

import unsmear
from unsmear.models.model import FastRestorer
from unsmear.models.weights import save
from unsmear.training.batches import batches
from unsmear.training.recipes import RECIPES
from unsmear.training.sources import find_sources
from unsmear.training.trainer import Trainer

CPU = torch.device("cpu")


def start(name, pictures, **changes):
    tiny = {"batch": 4, "crop": 32, "width": 0.125, "start": None, "warmup": 0, "rate": 2e-3}
    recipe = replace(RECIPES[name], **tiny | changes)
    return Trainer(recipe, 0, Accelerator(cpu=True), None), next(batches(recipe, find_sources([pictures])[0], 0, CPU))


def losses(trainer, batch):
    torch.manual_seed(0)
    return trainer.objective(batch)


@pytest.mark.parametrize(
    ("name", "term"),
    [("motion", "loss"), ("turbulence", "loss"), ("vardiff", "lpips"), ("at-vardiff", "diff"), ("simple-ddpm", "loss")],
)
def test_each_recipe_lowers_its_loss(pictures, name, term):
    trainer, batch = start(name, pictures, lettering=0)
    before = losses(trainer, batch)
    # DistributedDataParallel needs a gradient for every weight that is trained.
    torch.autograd.grad(before["loss"], [weight for weight in trainer.objective.parameters() if weight.requires_grad])
    for _ in range(30):
        trainer.learn(batch, 0)
    after = losses(trainer, batch)
    assert (after[term] < 0.97 * before[term], after["loss"] < before["loss"]) == (True, True)


def test_lpips_passes_over_signs(pictures):
    trainer, batch = start("turbulence", pictures)
    degraded = batch.target.index_copy(0, torch.tensor([2]), 1 - batch.target[2:3])

    def lpips(*signs):
        return losses(trainer, replace(batch, degraded=degraded, labels=torch.tensor(signs)[:, None]))["lpips"]

    assert lpips(1, 0, 1, 1) < 1e-6 < 0.1 < lpips(1, 1, 0, 1)


def test_at_vardiff_has_the_papers_weights_and_keeps_its_adversaries_apart(pictures):
    trainer, batch = start("at-vardiff", pictures)
    terms, parts = losses(trainer, batch), trainer.objective.latent_losses
    paper = terms["diff"] + 0.1 * terms["vae"] + 0.1 * terms["adv"] + 0.5 * terms["degrad"]
    for network, own in (
        (parts.discriminator, terms["discriminator"]),
        (parts.decoder, paper),
        (trainer.objective.model, paper),
    ):
        weights = list(network.parameters())
        joint, alone = (torch.autograd.grad(loss, weights, retain_graph=True) for loss in (terms["loss"], own))
        torch.testing.assert_close(joint, alone)

    mean, log_variance = trainer.objective.model.encoder(2 * batch.degraded - 1)
    posterior, prior = torch.distributions.Normal(mean, (log_variance / 2).exp()), torch.distributions.Normal(0.0, 1.0)
    torch.testing.assert_close(terms["kl"], torch.distributions.kl_divergence(posterior, prior).mean())


def test_at_vardiff_has_the_papers_schedule():
    recipe = RECIPES["at-vardiff"]
    rates = [recipe.rate_at(step, step / recipe.steps) for step in (0, 150_000, 300_000)]
    assert (rates, recipe.batch, recipe.crop) == (pytest.approx([1e-4, 5.25e-5, 5e-6]), 16, 160)


def test_vardiff_starts_as_the_fast_restorer(pictures):
    trainer, batch = start("vardiff", pictures, start="turbulence", batch=1)
    planes = torch.cat([batch.degraded, torch.randn(1, 7, 32, 32)], 1)
    assert F.l1_loss(trainer.average.sample(planes), unsmear.load("turbulence")(batch.degraded)) < 1e-6


def test_codec_aims_at_the_starting_models_answer_to_the_frame_before_coding(pictures):
    trainer, batch = start("codec", pictures, start="turbulence", width=1, batch=8)
    model = unsmear.load("turbulence")
    expected = F.l1_loss(model(batch.degraded), model(batch.target))
    assert expected > 1e-4  # ten times the tolerance below
    torch.testing.assert_close(losses(trainer, batch)["l1"], expected)

    pairs = replace(batch, labels=torch.tensor([trainer.recipe.labels({})] * 8))
    torch.testing.assert_close(losses(trainer, pairs)["l1"], F.l1_loss(model(batch.degraded), batch.target))


def test_lettering_learns_signs_and_has_nothing_to_learn_from_photographs(pictures, tmp_path):
    save(FastRestorer([8] * 4), tiny := tmp_path / "tiny.safetensors")
    trainer, batch = start("lettering", pictures, start=str(tiny), lettering=0, batch=8)
    assert batch.labels.any()
    assert losses(trainer, batch)["l1"] < 1e-6 < F.l1_loss(batch.degraded, batch.target)

    trainer, batch = start("lettering", pictures, start=str(tiny), lettering=1)
    before = losses(trainer, batch)["l1"]
    for _ in range(80):
        trainer.learn(batch, 0)
    assert losses(trainer, batch)["l1"] < 0.97 * before
