"""Fetching the ImageNet classifiers whose features LPIPS and FID compare."""

from unsmear.errors import UnsmearError, needs_extra


class WeightsUnavailable(UnsmearError):
    """A classifier's weights are neither cached nor within reach."""


def fetch_weights(repository: str) -> str:
    """The path of a Hugging Face repository's safetensors file, which downloads on first use."""
    with needs_extra("train"):
        from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(repository, "model.safetensors")
    except OSError as error:
        raise WeightsUnavailable(
            f"cannot fetch the weights of {repository}: connect once, or set HF_HOME to a cache that holds them"
        ) from error
