"""What a weights file says about itself, and which files are bundled. Needs no torch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from unsmear.errors import UnsmearError, UsageError, cause

FORMAT_VERSION = 1
_BUNDLED = Path(__file__).with_name("bundled")


@dataclass(frozen=True)
class Description:
    path: Path
    architecture: str
    config: dict[str, Any]
    card: dict[str, Any]


def bundled_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_BUNDLED.glob("*.safetensors"))}


def bundled_models() -> dict[str, Description]:
    """The models that come with the package, by name."""
    return {name: describe(path) for name, path in bundled_files().items()}


def locate(model: str | Path) -> Path:
    """The file behind a bundled name, a path, or the folder of a training run."""
    bundled = bundled_files()
    path = bundled.get(model, Path(model)) if isinstance(model, str) else model
    if path.suffix.lower() == ".onnx" and path.is_file():
        raise UsageError(f"{path} is for an ONNX runtime: give the weights or the run that it was exported from")
    if path.is_dir() and not (path := path / "model.safetensors").is_file():
        raise UsageError(f"{path} is missing; if that folder is a training run, --resume writes it again")
    if not path.is_file():
        raise UsageError(f"model {str(model)!r} is neither a file nor one of {', '.join(bundled)}")
    return path


def describe(path: Path) -> Description:
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
        if "unsmear_format" not in metadata:
            raise UnsmearError(f"{path}: these weights were not saved by unsmear")
        if int(metadata["unsmear_format"]) > FORMAT_VERSION:
            raise UnsmearError(f"{path}: weights format {metadata['unsmear_format']} needs a newer unsmear")
        return Description(path, metadata["architecture"], json.loads(metadata["config"]), json.loads(metadata["card"]))
    except (SafetensorError, OSError, KeyError, ValueError) as error:
        raise UnsmearError(f"{path}: not a readable weights file: {cause(error)}") from error


def header(architecture: str, config: dict[str, Any], card: dict[str, Any]) -> dict[str, str]:
    return {
        "unsmear_format": str(FORMAT_VERSION),
        "architecture": architecture,
        "config": json.dumps(config),
        "card": json.dumps(card),
    }
