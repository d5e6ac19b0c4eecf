import cv2
import numpy as np
import pytest
import skimage.data
import torch
from PIL import Image

import unsmear
from unsmear.diffusion.bridge import bridge_state, cross_bridge
from unsmear.diffusion.schedule import alpha_bars
from unsmear.models.at_vardiff import BETAS, ATVarDiff


def test_the_bridge_visits_the_states_that_training_draws():
    torch.manual_seed(0)
    clean, start, seen = torch.zeros(1, 1, 200, 200), torch.ones(1, 1, 200, 200), []
    result = cross_bridge(lambda x, t: seen.append((x, t)) or clean, start, torch.randn(4, *start.shape).unbind(), 0.3)
    assert ([t.item() for _, t in seen], result is clean) == ([1, 0.75, 0.5, 0.25], True)
    for x, t in seen:
        drawn = bridge_state(clean, start, torch.randn_like(x), t, 0.3)
        torch.testing.assert_close(torch.std_mean(x), torch.std_mean(drawn), atol=0.006, rtol=0)


@pytest.mark.parametrize(("steps", "calls"), [(None, 1000), (20, 20)])
def test_at_vardiff_samples_with_1000_steps_or_ddim(steps, calls):
    """A network that knows the exact noise, if the clean picture is y, must lead either sampler to y."""
    model, times, schedule = ATVarDiff([8, 8], 4, 8), [], alpha_bars(BETAS).float()

    def exact_noise(planes, t):
        times.append(int(t))
        return (planes[:, :3] - schedule[t].sqrt() * planes[:, 3:6]) / (1 - schedule[t]).sqrt()

    model.net.forward = exact_noise
    image = torch.rand(3, 9, 11)
    torch.testing.assert_close(unsmear.restore(image, model=model, steps=steps, device="cpu"), image, atol=1e-3, rtol=0)
    assert (len(times), times == sorted(times, reverse=True)) == (calls, True)


@pytest.fixture
def lost_detail():
    """Gravel so soft that the stones have to be invented."""
    return np.dstack([cv2.GaussianBlur(skimage.data.gravel(), (0, 0), 3)[100:164, 100:180]] * 3)


def test_vardiff_results_follow_the_seed_and_not_the_batch(lost_detail):
    image = torch.tensor(lost_detail).permute(2, 0, 1)[None] / 255
    first, again, other = (unsmear.restore(image, model="vardiff", steps=2, seed=seed) for seed in (1, 1, 2))
    batched = unsmear.restore(torch.cat([image.flip(3), image]), model="vardiff", steps=2, seed=1)[1:]
    assert torch.equal(first, again)
    assert (first - other).abs().mean() > max(1 / 255, 2 * (first - batched).abs().mean())


def test_uncertainty_is_high_at_detail_and_low_where_nothing_is(cli, tmp_path, lost_detail):
    picture = np.hstack([lost_detail, np.full_like(lost_detail, 120)])
    Image.fromarray(picture).save(tmp_path / "a.jpg")
    assert cli("restore", tmp_path / "a.jpg", "--model", "vardiff", "--uncertainty", tmp_path / "u.png").code == 0
    shown = np.asarray(Image.open(tmp_path / "u.png"))
    assert (shown.shape, (tmp_path / "a.restored.jpg").exists()) == (picture.shape[:2], True)
    assert shown[:, :60].mean() > 2 * shown[:, -40:].mean()


def test_uncertainty_needs_a_diffusion_model_and_a_file_of_its_own(cli, tmp_path, patch):
    Image.fromarray(patch).save(source := tmp_path / "a.png")
    assert cli("restore", source, "--kind", "motion", "--uncertainty", tmp_path / "u.png").code == 2
    for clash in ("a.png", "a.restored.png"):
        assert cli("restore", source, "--model", "vardiff", "--uncertainty", tmp_path / clash, "--overwrite").code == 2
    assert list(tmp_path.iterdir()) == [source]
