import pytest
import torch
from scipy.ndimage import gaussian_filter
from skimage import data

from unsmear.evaluation.pretrained import WeightsUnavailable, fetch_weights


@pytest.fixture(scope="session")
def pretrained():
    try:
        for repository in ("timm/vgg16.tv_in1k", "timm/inception_v3.tv_in1k"):
            fetch_weights(repository)
    except WeightsUnavailable as error:
        pytest.skip(f"offline: {error}")


@pytest.fixture
def sharp():
    """Tall enough to be scored in several tiles."""
    return torch.from_numpy(data.astronaut()[:301, 180:263]).permute(2, 0, 1) / 255


@pytest.fixture
def blurred(sharp):
    return torch.from_numpy(gaussian_filter(sharp.numpy(), (0, 1, 2)))
