"""A restorer as an ONNX graph that takes any batch, height and width."""

import copy
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from unsmear.errors import UnsmearError, UsageError, needs_extra
from unsmear.models.catalogue import header
from unsmear.models.deblurrers import MimoUNet, NAFNet
from unsmear.models.model import FastRestorer, Model
from unsmear.models.vardiff import VarDiff

EXPORTABLE = (FastRestorer, VarDiff, MimoUNet, NAFNet)
TOLERANCE = 1e-3
_OPSET = 18
_TRACED = (2, 70, 90)  # batch, height and width
_CHECKED = ((1, 1, 1), (3, 37, 50))


class _Graph(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = copy.deepcopy(model).to("cpu", torch.float32)
        self.channels = {"image": 3} | ({"noise": 1 + 3 * model.config["steps"]} if isinstance(model, VarDiff) else {})

    def forward(self, image: Tensor, noise: Tensor | None = None) -> Tensor:
        if isinstance(self.model, VarDiff) and noise is not None:
            return self.model.sample(torch.cat([image, noise], 1)).clamp(0, 1)
        return self.model(image).clamp(0, 1)

    def example(self, batch: int, height: int, width: int) -> dict[str, Tensor]:
        """A faintly noisy ramp: white noise is too far from what a restorer was trained on to be a fair check."""
        ramp = torch.linspace(0.1, 0.9, height)[:, None] * torch.linspace(1, 0.5, width)
        rng = torch.Generator().manual_seed(0)
        inputs = {
            name: torch.randn(batch, count, height, width, generator=rng) for name, count in self.channels.items()
        }
        return inputs | {"image": ramp + 0.01 * inputs["image"]}


def to_onnx(model: Model) -> bytes:
    """The whole file: graph, float32 weights and card. It has been run against PyTorch at other sizes."""
    if not isinstance(model, EXPORTABLE):
        names = ", ".join(kind.architecture for kind in EXPORTABLE)
        raise UsageError(f"cannot export the architecture {model.architecture}: those that can be are {names}")
    with needs_extra("export"):
        import onnxruntime
        from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass

    graph = _Graph(model).eval()
    axes = {0: "batch", 2: "height", 3: "width"}
    with _silenced(), torch.autocast("cpu", enabled=False):
        program = torch.onnx.export(
            graph,
            kwargs=graph.example(*_TRACED),
            output_names=["restored"],
            dynamic_shapes=dict.fromkeys(graph.channels, axes),
            opset_version=_OPSET,
            verbose=False,
        )
    assert program
    ClearMetadataAndDocStringPass()(program.model)  # stack traces, which name the user's folders
    program.model.graph.outputs[0].shape = program.model.graph.inputs[0].shape
    program.model.metadata_props.update(header(model.architecture, model.config, model.card))
    data = program.model_proto.SerializeToString()

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # the pictures are tiny
    session = onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"])
    for size in _CHECKED:
        inputs = graph.example(*size)
        [theirs] = session.run(None, {name: planes.numpy() for name, planes in inputs.items()})
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            error = (graph(**inputs) - torch.from_numpy(theirs)).abs().max().item()
        if not error <= TOLERANCE:
            raise UnsmearError(f"the exported graph differs from PyTorch by {error:.2g}, more than {TOLERANCE:g}")
    return data


@contextmanager
def _silenced() -> Iterator[None]:
    """The exporter remarks on its own internals."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
