import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from accelerate import Accelerator
from PIL import Image
from torch import nn
from torch.testing import assert_close

import unsmear
from unsmear import MotionField, UnsmearError, reblur
from unsmear.data.conditions import random_field
from unsmear.training import deblurring
from unsmear.training.batches import batches
from unsmear.training.checkpoint import Settings
from unsmear.training.recipes import RECIPES
from unsmear.training.sources import find_conditioned_sources
from unsmear.training.trainer import Trainer

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def triples(photo, tmp_path_factory):
    """Pairs whose blur is exactly the physical one along their conditions."""
    folder = tmp_path_factory.mktemp("triples")
    for number in range(3):
        sharp = torch.tensor(photo[150:214, 200 + 64 * number :][:, :64]).permute(2, 0, 1)[None] / 255
        field = unsmear.edit_field(random_field(64, 64, number), "scale=0.25,camera=4")
        field.save(folder / f"conditions/{number}.npy")
        for side, image in (("sharp", sharp), ("blur", reblur(sharp, field, None))):
            (folder / side).mkdir(exist_ok=True)
            pixels = (image[0].permute(1, 2, 0) * 255).round().byte().numpy()
            Image.fromarray(pixels).save(folder / f"{side}/{number}.png")
    return folder


def stream(recipe, triples, first=0):
    return batches(recipe, find_conditioned_sources([triples])[0], 0, CPU, first)


def test_flipped_and_turned_crops_still_fit_their_conditions(triples):
    batch = next(stream(replace(RECIPES["id-blau"], batch=24, crop=48), triples))
    error = reblur(batch.degraded, MotionField(batch.field), None) - batch.target
    assert error[..., 10:-10, 10:-10].abs().max() < 0.6 / 255


@pytest.mark.parametrize(
    "name", ["id-blau", "id-blau-regression", "reblur", "mimo-unet", "stripformer", "restormer", "fftformer"]
)
def test_each_recipe_reaches_every_weight_and_lowers_its_loss(triples, name, monkeypatch):
    if name == "restormer":
        pytest.importorskip("spandrel_extra_arches")
    monkeypatch.setattr(deblurring, "vgg_layers", lambda depth, count: nn.AvgPool2d(4))
    recipe = replace(RECIPES[name], batch=1, crop=32, width=0.125, warmup=0, rate=3e-4, phases=())
    trainer, batch = Trainer(recipe, 0, Accelerator(cpu=True), None), next(stream(recipe, triples))
    batch = replace(batch, target=batch.target * 0.9)  # something that physics misses

    def loss():
        torch.manual_seed(0)
        return trainer.objective(batch)["loss"]

    before = loss()
    torch.autograd.grad(before, [weight for weight in trainer.objective.parameters() if weight.requires_grad])
    for _ in range(3):
        trainer.learn(batch, 0)
    assert loss() < before


def test_the_command_finds_conditions_in_a_folder_of_their_own(cli, triples, tmp_path):
    for side in ("blur", "sharp"):
        (tmp_path / "pairs").mkdir(exist_ok=True)
        (tmp_path / "pairs" / side).symlink_to(triples / side)
    small = "-o", tmp_path / "run", "--steps", 2, "--batch", 1, "--crop", 32, "--width", 0.25
    assert "unsmear conditions" in cli("train", "reblur", tmp_path / "pairs", *small).err
    assert cli("train", "reblur", tmp_path / "pairs", triples / "conditions", *small).code == 0
    assert "psnr_physics" in unsmear.load(tmp_path / "run").card["validation"]


def test_a_condition_of_another_size_is_named(triples, tmp_path):
    np.save(tmp_path / "wrong.npy", np.zeros((3, 8, 8), np.float32))
    sources = find_conditioned_sources([triples])[0]
    sources = replace(sources, conditions=dict.fromkeys(sources.pairs, tmp_path / "wrong.npy"))
    with pytest.raises(UnsmearError, match=r"wrong\.npy.*differ in size"):
        next(batches(replace(RECIPES["reblur"], crop=32), sources, 0, CPU))


def rates(name, *shares):
    return [RECIPES[name].rate_at(round(share * RECIPES[name].steps), share) for share in shares]


def test_the_schedules_are_the_papers():
    assert rates("id-blau", 0, 0.5, 1) == [1e-4] * 3
    assert rates("mimo-unet-plus:pretrain", 0, 1) == pytest.approx([1e-4, (1e-4 + 1e-6) / 2])
    assert rates("restormer", 0, 0.3, 1) == pytest.approx([3e-4, 3e-4, 1e-6])
    assert rates("fftformer:realblur", 0, 1) == pytest.approx([4e-4, 1e-7])
    shapes = [RECIPES["restormer"].at(step) for step in (92_000, 92_010, 160_000, 210_000, 250_000, 300_000)]
    assert [(x.crop, x.batch) for x in shapes] == [(128, 64), (160, 40), (192, 32), (256, 16), (320, 8), (384, 8)]


def test_batches_follow_the_phases_unless_a_shape_is_given(triples):
    assert next(stream(RECIPES["restormer"], triples, first=250_000)).degraded.shape == (8, 3, 320, 320)
    assert Settings("restormer", crop=64).applied().at(250_000).crop == 64


def test_the_spectrum_is_taken_over_both_axes():
    wave = torch.cos(torch.arange(8) * torch.pi / 2).expand(1, 1, 8, 8)
    assert deblurring.spectrum(wave)[0, 0].abs().round().nonzero().tolist() == [[0, 2, 0], [0, 6, 0]]


def test_edges_ignore_flat_colour_and_keep_the_finest_detail():
    checks = (torch.arange(16)[:, None] + torch.arange(16)).remainder(2).float().expand(1, 3, 16, 16) - 0.5
    assert_close(deblurring.edges(checks + 3)[..., 4:-4, 4:-4], checks[..., 4:-4, 4:-4])


def test_contrast_falls_from_the_blur_to_the_sharp_picture():
    sharp, blurred = torch.ones(1, 3, 8, 8), torch.zeros(1, 3, 8, 8)
    found = [deblurring.contrast(nn.AvgPool2d(4), sharp * share, sharp, blurred).item() for share in (0.2, 0.5, 1)]
    assert found == pytest.approx([4, 1, 0], abs=1e-5)
    assert deblurring.contrast(nn.AvgPool2d(4), blurred, sharp, sharp) == 0


def test_conditions_that_could_belong_to_either_of_two_sets_are_refused(triples, tmp_path):
    a, b = (shutil.copytree(triples, tmp_path / name) for name in "ab")
    assert len(find_conditioned_sources([a, b])[0].conditions) == 6
    of_a, of_b = ((each / "conditions").rename(f"{each}-fields") for each in (a, b))
    for folders in [a, of_a, b, of_b], [a, b, of_a]:
        with pytest.raises(UnsmearError, match="into its own folder of pairs"):
            find_conditioned_sources(folders)
