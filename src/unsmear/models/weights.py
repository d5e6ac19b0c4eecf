"""Models to and from self-describing safetensors files."""

import copy
import zlib
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from unsmear.errors import UnsmearError, UsageError, cause
from unsmear.media.drafts import atomic
from unsmear.models.at_vardiff import ATVarDiff
from unsmear.models.catalogue import describe, header, locate
from unsmear.models.deblurrers import DEBLURRERS
from unsmear.models.devices import make_channels_last
from unsmear.models.estimator import Estimator
from unsmear.models.model import FastRestorer, Model
from unsmear.models.published import Weights, finite_floats, is_published, read_published, split_input_range
from unsmear.models.reblurrers import REBLURRERS
from unsmear.models.vardiff import VarDiff

_ARCHITECTURES: dict[str, type[Model]] = {
    model.architecture: model
    for model in (
        FastRestorer,
        ATVarDiff,
        VarDiff,
        Estimator,
        *DEBLURRERS,
        *REBLURRERS,
    )
}


def build(architecture: str, config: dict[str, Any]) -> Model:
    """An untrained model."""
    return _ARCHITECTURES[architecture](**config)


def load(model: str | Path) -> Model:
    """A bundled model by name, or one from a file or training run: on the CPU, in float32, ready to restore.

    A published checkpoint's name may end in its input range: FILE@unit for [0, 1], FILE@centred for [-0.5, 0.5].
    """
    model, input_range = split_input_range(model)
    path = locate(model)
    if input_range and not is_published(path):
        raise UsageError(f"{path} states its own input range: leave out @{input_range}")
    loaded = read_published(path, input_range) if is_published(path) else _read_own(path)
    make_channels_last(loaded)
    return loaded.eval()


def on_device(model: str | Path | Model, device: torch.device) -> Model:
    """The model, loaded if it is named. One that lies on another device is copied, so that its owner's stays there."""
    if not isinstance(model, Model):
        return load(model).to(device)
    numbered = torch.empty(0, device=device).device  # "cuda" does not equal "cuda:0"
    return model if all(each.device == numbered for each in model.parameters()) else copy.deepcopy(model).to(device)


def _read_own(path: Path) -> Model:
    description = describe(path)
    if description.architecture not in _ARCHITECTURES:
        raise UnsmearError(f"{path}: the architecture {description.architecture!r} needs a newer unsmear")
    with safetensors.safe_open(path, framework="pt") as file:
        stored, stated = {name: file.get_tensor(name) for name in list(file.keys())}, file.metadata().get("crc32")
    if stated not in (None, checksum(stored)):
        raise UnsmearError(f"{path}: the weights are damaged: they do not match their checksum")
    weights = finite_floats(path, stored)
    try:
        # The meta device would skip the initialisation, but can cost a second by importing torch's compiler.
        with torch.random.fork_rng(devices=[]):
            loaded = build(description.architecture, description.config)
        loaded.load_state_dict(weights, assign=True)
    except (RuntimeError, TypeError, ValueError, LookupError) as error:
        raise UnsmearError(f"{path}: the weights do not fit their own description: {cause(error)[:200]}") from error
    loaded.card = description.card
    return loaded


def save(model: Model, path: Path, dtype: torch.dtype = torch.float16) -> None:
    """Write atomically. Half precision is finer than the bfloat16 that networks run in, at half the size."""
    weights = {name: tensor.detach().to("cpu", dtype).contiguous() for name, tensor in model.state_dict().items()}
    metadata = header(model.architecture, model.config, model.card) | {"crc32": checksum(weights)}
    with atomic(path) as draft:
        draft.write_bytes(safetensors.torch.save(weights, metadata))


def checksum(weights: Weights) -> str:
    """Of the tensors' bytes, in the order of their names. safetensors checks only the header and the length."""
    crc = 0
    for name in sorted(weights):
        crc = zlib.crc32(weights[name].cpu().flatten().view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"
