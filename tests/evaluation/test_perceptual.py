import sys

import numpy as np
import pytest
import torch
from scipy.linalg import sqrtm
from torch.testing import assert_close

from unsmear.errors import UnsmearError
from unsmear.evaluation.fid import InceptionFeatures, Moments, frechet_distance
from unsmear.evaluation.lpips import LPIPS


@pytest.fixture(scope="module")
def lpips(pretrained):
    return LPIPS()


@pytest.fixture
def pair(blurred, sharp):
    return tuple(torch.stack([x[:, 70:103, :50], x[:, 120:153, :50]]) for x in (blurred, sharp))


@pytest.mark.filterwarnings("ignore:Environment variable TORCH_FORCE")
def test_lpips_agrees_with_torchmetrics(lpips, pair, monkeypatch):
    from torchmetrics.functional.image import lpips as oracle

    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # or it cannot read its own file
    # The same convolutions, so that the oracle needs no second download.
    features = torch.nn.Sequential(*(layer for stage in lpips.stages for layer in stage))
    monkeypatch.setattr(oracle, "_get_tv_model_features", lambda *_, **__: features)
    expected = oracle.learned_perceptual_image_patch_similarity(*pair, "vgg", reduction="none", normalize=True)
    assert expected.min() > 0.05
    assert_close(lpips(*pair), expected, atol=1e-5, rtol=0)


def test_tiled_lpips_equals_whole(lpips, blurred, sharp):
    for a, b in [
        (blurred[None, ..., :19], sharp[None, ..., :19]),
        (blurred[None, ..., :19].mT, sharp[None, ..., :19].mT),
    ]:
        assert_close(lpips.tiled(a, b, tile=144), lpips(a, b))


@pytest.mark.parametrize("half", [False, True])
def test_lpips_as_a_loss(lpips, pair, half):
    flat = torch.zeros(1, 3, 33, 50)
    image, reference = (torch.cat([x, flat]).to(memory_format=torch.channels_last).requires_grad_() for x in pair)
    with torch.autocast("cpu", torch.bfloat16, enabled=half):
        distances = lpips(image, reference)
    distances.sum().backward()
    assert_close(distances, torch.cat([lpips(*pair), torch.zeros(1)]), atol=5e-3, rtol=0)
    assert image.grad.isfinite().all() and reference.grad is None
    assert not any(parameter.requires_grad for parameter in lpips.parameters())
    assert (lpips(image - 1e-3 * image.grad.sign(), reference) < lpips(image, reference))[:2].all()


def test_inception_features_describe_the_content(pretrained, blurred, sharp):
    features = InceptionFeatures()(torch.stack([sharp, sharp.flip(2), blurred]))
    assert features.shape == (3, 2048)
    assert torch.dist(features[0], features[1]) < torch.dist(features[0], features[2])


def streamed(samples):
    moments = Moments(samples.shape[1])
    for batch in torch.from_numpy(samples).split(7):
        moments.add(batch)
    return moments


def test_frechet_distance_agrees_with_the_matrix_square_root():
    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=(count, 12)) @ rng.normal(size=(12, 12)) + count / 50 for count in (50, 80))
    cov_a, cov_b = np.cov(a.T), np.cov(b.T)
    expected = np.sum((a.mean(0) - b.mean(0)) ** 2) + np.trace(cov_a + cov_b - 2 * sqrtm(cov_a @ cov_b).real)
    assert frechet_distance(streamed(a), streamed(b)) == pytest.approx(expected)


def test_frechet_distance_with_fewer_samples_than_features():
    samples = np.random.default_rng(0).normal(size=(5, 40))
    assert frechet_distance(streamed(samples), streamed(samples)) == pytest.approx(0, abs=1e-9)
    assert frechet_distance(streamed(samples), streamed(samples + 0.5)) == pytest.approx(40 * 0.5**2)


@pytest.mark.parametrize(("module", "metric"), [("torchmetrics", LPIPS), ("timm", InceptionFeatures)])
def test_a_missing_extra_says_how_to_install_it(monkeypatch, module, metric):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UnsmearError, match=r"pip install .*\[train\]"):
        metric()
