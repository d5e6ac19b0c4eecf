"""A model to an ONNX file."""

from pathlib import Path

from unsmear.errors import UsageError
from unsmear.jobs.plan import require_writable
from unsmear.media.drafts import atomic
from unsmear.models.catalogue import locate
from unsmear.models.model import Model
from unsmear.models.onnx_graph import to_onnx
from unsmear.models.published import split_input_range
from unsmear.models.weights import load


def export(model: str | Path | Model, output: str | Path, *, overwrite: bool = False) -> Path:
    """Write a restorer as one ONNX file, as `unsmear export` does, and return its path.

    `model` is a bundled name, a weights file, a training run, or what `load` returned. The graph maps `image`, float32
    (B, 3, H, W) in [0, 1] of any size, to `restored`, the same.
    """
    target = Path(output)
    if target.suffix.lower() != ".onnx" or target.is_dir():
        raise UsageError(f"the output must be a file whose name ends in .onnx, not {target}")
    if target.exists() and not isinstance(model, Model) and target.samefile(locate(split_input_range(model)[0])):
        raise UsageError(f"the output {target} is the input, and inputs are never changed")
    require_writable(target, overwrite)
    data = to_onnx(model if isinstance(model, Model) else load(model))
    with atomic(target) as draft:
        draft.write_bytes(data)
    return target
