"""Fetching the ImageNet classifiers whose features LPIPS and FID compare."""

from safetensors import safe_open
from torch import nn

from unsmear.errors import UnsmearError, needs_extra

MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of ImageNet's colours, which VGG expects removed


class WeightsUnavailable(UnsmearError):
    """A classifier's weights are neither cached nor within reach."""


def fetch_weights(repository: str) -> str:
    """The path of a Hugging Face repository's safetensors file, which downloads on first use."""
    with needs_extra("train"):
        from huggingface_hub import constants, hf_hub_download

    # A timeout of years, which is how one says never, overflows when the hub's client connects.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 3600)
    try:
        return hf_hub_download(repository, "model.safetensors")
    except Exception as error:  # a download that breaks off raises the HTTP client's own errors
        raise WeightsUnavailable(
            f"cannot fetch the weights of {repository}: connect once, or set HF_HOME to a cache that holds them"
        ) from error


def vgg_layers(depth: int, count: int) -> nn.Sequential:
    """The first `count` layers of VGG-16 or VGG-19, frozen. Its classifier would take another 500 MB."""
    from torchvision.models import vgg

    layers = vgg.make_layers(vgg.cfgs[{16: "D", 19: "E"}[depth]])[:count]
    with safe_open(fetch_weights(f"timm/vgg{depth}.tv_in1k"), framework="pt") as weights:
        layers.load_state_dict({name: weights.get_tensor(f"features.{name}") for name in layers.state_dict()})
    return layers.requires_grad_(False)
