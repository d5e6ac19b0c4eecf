"""The ImageNet classifiers whose features LPIPS and FID compare."""

from typing import Any

from torch import nn

from unsmear.errors import UnsmearError, needs_extra


class WeightsUnavailable(UnsmearError):
    """A classifier's weights are neither cached nor within reach."""


def load_classifier(name: str, **options: Any) -> nn.Module:
    """A frozen timm model. Its weights download on first use, into the Hugging Face cache."""
    with needs_extra("train"):
        import timm

    try:
        classifier = timm.create_model(name, pretrained=True, **options)
    except OSError as error:
        raise WeightsUnavailable(
            f"cannot fetch the weights of timm/{name}: connect once, or set HF_HOME to a cache that holds them"
        ) from error
    return classifier.eval().requires_grad_(False)
