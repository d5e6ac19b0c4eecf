"""Other people's checkpoints: ID-Blau's reblurrer, MIMO-UNet(+), Stripformer, Restormer, FFTformer and NAFNet."""

import argparse
import logging
import re
import warnings
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from unsmear.errors import UnsmearError, UsageError, cause, needs_extra
from unsmear.models.deblurrers import INPUT_RANGES, Deblurrer, FFTformer, MimoUNet, NAFNet, Restormer, Stripformer
from unsmear.models.input_range import probe_input_range
from unsmear.models.model import Model
from unsmear.models.reblurrers import IdBlau

Weights = dict[str, Tensor]

_ENTRIES = ("model_state", "params_ema", "params", "model", "state_dict")
_WRITERS = {"model_state": ("ID-Blau", "centred"), "params": ("BasicSR", "unit"), "params_ema": ("BasicSR", "unit")}
_ONLY_RANGE: dict[type[Model], str] = {Stripformer: "centred", NAFNet: "unit"}  # all of their releases agree


def split_input_range(model: str | Path) -> tuple[str | Path, str | None]:
    """A file's name may end in its input range, as in net.pth@unit."""
    name, _, input_range = str(model).rpartition("@")
    return (name, input_range) if name and input_range in INPUT_RANGES else (model, None)


def is_published(path: Path) -> bool:
    """Whether PyTorch wrote the file, or it is a safetensors file that does not describe itself."""
    if not _is_safetensors(path):
        return _start(path).startswith((b"PK\x03\x04", b"\x80"))
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            return "unsmear_format" not in (file.metadata() or {})
    except safetensors.SafetensorError:
        return False


def read_published(path: Path, input_range: str | None = None) -> Model:
    """Recognise the architecture by its keys. Nothing in the file is executed."""
    entry, weights = read_weights(path)
    try:
        kind, sizes = _recognise(path, weights)
        with torch.device("meta"):
            model = kind(**sizes)
        model.get_submodule("net").load_state_dict(weights, assign=True)
    except (RuntimeError, KeyError, IndexError) as error:
        raise UnsmearError(f"{path}: the weights do not fit their architecture: {cause(error)[:200]}") from error
    model.eval().card = {"kind": "motion", "provenance": f"Read from {path.name}."}
    if isinstance(model, Deblurrer):
        model.config["input_range"] = input_range or _ONLY_RANGE.get(kind) or _work_out_range(path, model, entry)
    elif input_range == "unit":
        raise UsageError(f"{path}: the reblurrer's input range is always centred")
    return model


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(9)


def _is_safetensors(path: Path) -> bool:
    return _start(path)[4:] == b"\0\0\0\0{"  # the header's length in 8 bytes, then its JSON


def _read(path: Path) -> Any:
    plain = _is_safetensors(path)
    if not plain and _start(path).startswith(b"\x80"):
        raise UnsmearError(
            f"{path}: refused, because PyTorch's format before 1.6 cannot be read without letting it run code. "
            "If you trust the file, convert it with torch.save(torch.load(OLD, 'cpu', weights_only=False), NEW)"
        )
    try:
        if plain:
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals([argparse.Namespace]), warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # damaged archives and pickles raise all sorts
        if called := re.search(r"GLOBAL (\S+)", str(error)):
            raise UnsmearError(f"{path}: refused, because loading it would run code ({called[1]})") from None
        raise UnsmearError(f"{path}: not a readable weights file: it is damaged, or holds more than tensors") from None


def read_weights(path: Path) -> tuple[str | None, Weights]:
    """The entry that held the weights, and the weights without the prefixes of their wrappers."""
    saved = _read(path)
    saved = saved if isinstance(saved, dict) else {}
    if "unsmear_format" in saved:
        raise UsageError(f"{path} is a checkpoint, for --resume: give its folder as the model")
    entry = next((name for name in _ENTRIES if isinstance(saved.get(name), dict)), None)
    weights = {str(key): value for key, value in (saved[entry] if entry else saved).items()}
    if any(key.startswith("model.") for key in weights):  # the reblurrer, beside its schedule's buffers
        weights = {key.removeprefix("model."): value for key, value in weights.items() if key.startswith("model.")}
    tensors = {key.removeprefix("module."): value for key, value in weights.items() if isinstance(value, Tensor)}
    return entry, finite_floats(path, tensors)


def finite_floats(path: Path, stored: Weights) -> Weights:
    weights = {name: tensor.float() for name, tensor in stored.items()}
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise UnsmearError(f"{path}: the weights are damaged: they hold NaN or infinite values")
    return weights


def _recognise(path: Path, weights: Weights) -> tuple[type[Model], dict[str, Any]]:
    if "time_embedding.1.weight" in weights:
        return IdBlau, {"width": len(weights["init_conv.weight"])}
    if "Trans_block_1.PEG.PEG.weight" in weights:
        return Stripformer, {"width": len(weights["encoder.en_layer1_1.0.weight"])}
    if "FAM1.merge.main.0.weight" in weights:
        blocks = len({key.split(".")[3] for key in weights if key.startswith("Encoder.0.layers.")})
        width = len(weights["feat_extract.0.main.0.weight"])
        return MimoUNet, {"blocks": blocks, "dropout": 0.1 if blocks == 20 else 0.0, "width": width}
    if "encoder_level1.0.attn.temperature" in weights:
        with needs_extra("restormer"):
            from spandrel_extra_arches.architectures.Restormer import RestormerArch
        return Restormer, _sizes(RestormerArch(), weights)
    if "encoder_level1.0.ffn.fft" in weights or "middle_blks.0.beta" in weights:
        with needs_extra("published"):
            from spandrel.architectures.FFTformer import FFTformerArch
            from spandrel.architectures.NAFNet import NAFNetArch
        kind, reader = (NAFNet, NAFNetArch()) if "intro.weight" in weights else (FFTformer, FFTformerArch())
        return kind, _sizes(reader, weights)
    raise UnsmearError(
        f"{path}: these weights were not saved by unsmear, and are not those of "
        "ID-Blau, MIMO-UNet, Stripformer, Restormer, FFTformer or NAFNet"
    )


def _sizes(reader: Any, weights: Weights) -> dict[str, Any]:
    with torch.device("meta"), warnings.catch_warnings(action="ignore"):  # only the constructor's arguments are kept
        described = reader.load(weights)
    if (described.input_channels, described.output_channels) != (3, 3):
        raise RuntimeError("the network does not map RGB to RGB")
    return dict(described.model.hyperparameters)


def _work_out_range(path: Path, model: Deblurrer, entry: str | None) -> str:
    """By trial where that is decisive, else by the trainer whose layout the file has; and never in silence."""
    model.config["input_range"] = "unit"  # which hands the probe's values to the network as they are
    if found := probe_input_range(model):
        reason = "it deblurs a test picture clearly better so"
    elif entry in _WRITERS:
        writer, found = _WRITERS[entry]
        reason = f"it is laid out as {writer} saves"
    else:
        raise UsageError(
            f"cannot tell the input range of {path}: name it {path}@centred for [-0.5, 0.5], as ID-Blau's releases "
            f"take, or {path}@unit for [0, 1], as the architecture's original weights do"
        )
    logging.getLogger(__name__).warning("%s: input range taken as %s, because %s", path, found, reason)
    return found
