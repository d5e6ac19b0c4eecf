import math

import numpy as np
import pytest
import torch
from scipy.ndimage import correlate
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from unsmear.errors import UnsmearError
from unsmear.evaluation.alignment import align
from unsmear.evaluation.fidelity import channel_ssim, psnr, volume_and_channel_ssim
from unsmear.evaluation.protocols import Scorer


def skimage_ssim(a, b):
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1, "channel_axis": 0}
    return structural_similarity(a.double().numpy(), b.double().numpy(), full=True, **options)


@pytest.mark.parametrize("channels", [1, 3])
def test_psnr_and_channel_ssim_agree_with_scikit_image(blurred, sharp, channels):
    a, b = blurred[:channels], sharp[:channels]
    assert psnr(a, b) == pytest.approx(peak_signal_noise_ratio(b.numpy(), a.numpy(), data_range=1))
    assert channel_ssim(a, b) == pytest.approx(skimage_ssim(a, b)[0], abs=1e-9)
    assert channel_ssim(a.mT, b.mT) == pytest.approx(skimage_ssim(a, b)[0], abs=1e-9)  # tiles side by side


def test_volume_ssim_agrees_with_a_direct_3d_filter(blurred, sharp):
    blurred, sharp = blurred[..., :30], sharp[..., :30]
    window = np.exp(-(np.mgrid[-5:6, -5:6, -5:6] ** 2).sum(0) / (2 * 1.5**2))
    x, y = (255 * picture.double().numpy() for picture in (blurred, sharp))
    mx, my, xx, yy, xy = (correlate(v, window / window.sum(), mode="nearest") for v in (x, y, x * x, y * y, x * y))
    c1, c2 = 2.55**2, 7.65**2
    expected = (2 * mx * my + c1) * (2 * (xy - mx * my) + c2) / ((mx**2 + my**2 + c1) * (xx - mx**2 + yy - my**2 + c2))
    both = expected.mean(), skimage_ssim(blurred, sharp)[0]
    assert volume_and_channel_ssim(blurred, sharp) == pytest.approx(both, abs=1e-9)


def test_equal_pictures_score_perfectly(sharp):
    assert psnr(sharp, sharp) == math.inf
    assert volume_and_channel_ssim(sharp, sharp) == pytest.approx((1, 1))


def test_alignment_recovers_a_known_shift_and_gain(sharp):
    truth, moved = sharp[:, 10:130, 5:75], 0.8 * sharp[:, 12:132, 2:72]
    fitted, mask = align(moved, truth)
    assert not mask[:2].any() and not mask[:, -3:].any() and mask[2:, :-3].all()
    gain = (moved * truth).sum() / moved.square().sum()  # the protocol fits the gain before the shift
    assert psnr(moved, truth) < 20 < 45 < psnr(fitted, 0.8 * gain * truth, mask)
    assert gain == pytest.approx(1 / 0.8, rel=0.05)


def test_realblur_scores_only_the_covered_pixels(blurred, sharp):
    truth, moved = sharp[:, 10:130, 5:75], (blurred[:, 18:138, 5:75] * 255).round() / 255
    fitted, mask = align(moved, truth)
    assert 0.8 < mask.float().mean() < 0.95
    error = ((fitted - truth) * mask).square().sum() / (3 * mask.sum())
    similarity, inner = skimage_ssim(fitted * mask, truth * mask)[1][:, 5:-5, 5:-5], mask[5:-5, 5:-5].numpy()
    expected = {"psnr": -10 * math.log10(error), "ssim": (similarity * inner).sum() / (3 * inner.sum())}
    assert Scorer("realblur").add(truth, moved=moved)["moved"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("value", "message"), [(0.0, "aligned"), (math.nan, "not finite")])
def test_one_failed_version_leaves_the_pair_out_of_every_mean(blurred, sharp, value, message):
    scorer = Scorer("realblur")
    with pytest.raises(UnsmearError, match=message):
        scorer.add(sharp[:, :80], input=blurred[:, :80], restored=torch.full_like(sharp[:, :80], value))
    assert scorer.summary("input") == {}


def test_pictures_are_rounded_to_8_bits_and_their_scores_averaged():
    scorer, black = Scorer("gopro"), torch.zeros(1, 11, 11)
    for level in (1.4, 9.6):
        scorer.add(black, restored=black + level / 255)
    assert scorer.summary("restored")["psnr"] == pytest.approx(20 * math.log10(255) - 10)
