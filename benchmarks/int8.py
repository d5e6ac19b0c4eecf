"""Is int8 worth it on this CPU? Static quantisation of a fast restorer, beside the package's own path and float32.

    python benchmarks/int8.py PHOTOS [--model motion]

Calibration sees simulated crops of the training photographs, and scoring sees crops of those that training holds out.
Weights are quantised channel by channel, and the first and last layers stay in float. With one thread, times are CPU
time, which other work on the machine disturbs less.
"""

import argparse
import copy
import logging
import math
import tempfile
import time
import warnings
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import onnx
import onnxruntime
import torch
from onnxruntime import quantization
from timing import fastest
from torch import nn
from torch.ao.quantization import QConfig, QConfigMapping, observer, quantize_fx

import unsmear
from unsmear.evaluation.fidelity import psnr
from unsmear.models.devices import has_bfloat16
from unsmear.models.tiler import Tiler
from unsmear.nets.unet import UNet
from unsmear.training.batches import batches
from unsmear.training.recipes import RECIPES
from unsmear.training.sources import find_sources

CPU = torch.device("cpu")


def crops(kind, sources, count):
    return list(islice(batches(replace(RECIPES[kind], batch=1), sources, 0, CPU), count))


def session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # or it would slow the next in turn
    opened = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda images: torch.from_numpy(opened.run(None, {"image": images.contiguous().numpy()})[0])


def under_onnxruntime(exported, calibration):
    """All between the first and the last convolution, but for the transposed ones, which it has in float only."""
    nodes = onnx.load(exported).graph.node
    first, *_, last = (index for index, node in enumerate(nodes) if node.op_type == "Conv")
    feeds = ({"image": images.contiguous().numpy()} for images in calibration)
    quantization.quantize_static(
        exported,
        quantised := exported.with_stem("int8"),
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        op_types_to_quantize=["Conv", "Relu", "Add"],
        nodes_to_quantize=[node.name for node in nodes[first + 1 : last]],
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        calibrate_method=quantization.CalibrationMethod.Percentile,
    )
    return session(quantised)


class Block(nn.Module):
    """`ResidualBlock`, spelled so that torch fuses the convolution with its ReLU."""

    def __init__(self, block):
        super().__init__()
        self.branch = nn.Sequential(block.first, nn.ReLU(), block.second)

    def forward(self, features):
        return features + self.branch(features)


class Body(nn.Module):
    forward = UNet.transform

    def __init__(self, net):
        super().__init__()
        self.shrink, self.grow = net.shrink, net.grow
        self.encode, self.decode = (
            nn.ModuleList(nn.Sequential(*map(Block, level)) for level in levels) for levels in (net.encode, net.decode)
        )


def under_x86(net, calibration):
    """Its transposed convolutions take one scale for all channels. VNNI needs no reduced range."""
    torch.backends.quantized.engine = "x86"
    net, mapping = copy.deepcopy(net), QConfigMapping()
    mapping.set_global(QConfig(observer.MinMaxObserver, observer.default_per_channel_weight_observer))
    mapping.set_object_type(nn.ConvTranspose2d, QConfig(observer.MinMaxObserver, observer.default_weight_observer))
    body = quantize_fx.prepare_fx(Body(net).eval(), mapping, (net.embed(calibration[0]),))
    for images in calibration:
        body(net.embed(images))
    body = quantize_fx.convert_fx(body)
    net.transform = lambda features: body(features.float())
    return partial(Tiler(CPU), net)


class MixedBlock(nn.Module):
    """A residual block whose two convolutions are int8, while the sum that they add to stays in float.

    Each channel of activations has a step of its own, which is folded into the weights.
    """

    SHAPE = ([1, 1], [1, 1], [1, 1], 1)  # stride, padding, dilation, groups

    def __init__(self, block):
        super().__init__()
        self.block, self.peaks, self.first = block, [], None

    def forward(self, features):
        if self.first is None:
            hidden = self.block.first(features).relu_()
            self.peaks.append(torch.stack([each.abs().amax((0, 2, 3)) for each in (features, hidden)]))
            return features + self.block.second(hidden)
        levels = torch.empty_like(features, dtype=torch.uint8)
        for place, band in zip(levels.split(8, 2), features.split(8, 2), strict=True):  # which stay in the cache
            place.copy_(torch.quantize_per_tensor(band.float().mul(self.gain), 1, 128, torch.quint8).int_repr())
        ops = torch.ops.onednn
        hidden = ops.qconv_pointwise(levels, *self.first, self.bias, *self.SHAPE, 1.0, 0, None, "relu", [], "")
        summed = (1.0, 0, features.dtype, 1.0, 0, "sum", 1.0, "none", [], "")  # in place, onto `features`
        return ops.qconv2d_pointwise.binary(hidden, *self.second, features, None, *self.SHAPE, *summed)

    def convert(self):
        outer, inner = torch.stack(self.peaks).amax(0).clamp(min=1e-3)[..., None, None]
        outer, inner = outer / 127, inner / 255
        self.gain, self.bias = 1 / outer, self.block.first.bias / inner.flatten()
        self.first = self._packed(self.block.first.weight * outer / inner[:, None], 128)
        self.second = self._packed(self.block.second.weight * inner, 0)

    def _packed(self, weight, zero):
        steps = weight.abs().amax((1, 2, 3)) / 127
        levels = (weight / steps.view(-1, 1, 1, 1)).round().to(torch.int8).contiguous()
        packed = torch.ops.onednn.qconv_prepack(levels, steps, 1.0, zero, *self.SHAPE, None)
        return 1.0, zero, packed, steps, torch.zeros(len(steps), dtype=torch.long)


def under_onednn(net, calibration):
    """The operators behind torch's compiled int8, called by hand. They are not a public interface."""
    net, blocks = copy.deepcopy(net), []
    for level in (*net.encode, *net.decode):
        for index, block in enumerate(level):
            level[index] = MixedBlock(block)
        blocks += level
    for images in calibration:
        net(images)
    for block in blocks:
        block.convert()
    return partial(Tiler(CPU), net)


@torch.no_grad()
def main(given, scratch):
    model = unsmear.load(given.model)
    kind, (training, held_out) = model.card["kind"], find_sources([given.photos])
    calibration = [batch.degraded for batch in crops(kind, training, given.calibration)]
    pairs, exported = crops(kind, held_out, given.pairs), unsmear.export(model, scratch / "float.onnx")
    arms = {
        f"unsmear, {'bfloat16' if has_bfloat16(CPU) else 'float32'}": partial(Tiler(CPU), model.net),
        "PyTorch, float32": model,
        "onnxruntime, float32": session(exported),
        "onnxruntime, int8": under_onnxruntime(exported, calibration),
        "PyTorch's x86 backend, int8": under_x86(model.net, calibration),
        "oneDNN, int8 with float sums": under_onednn(model.net, calibration),
    }
    threads, picture = torch.get_num_threads(), torch.rand(1, 3, *given.size[::-1])
    clock = time.process_time if threads == 1 else time.perf_counter
    times = fastest([partial(arm, picture) for arm in arms.values()], given.rounds, clock, patience=math.inf)

    gap = (arms["onnxruntime, float32"](calibration[0]) - model(calibration[0]).clamp(0, 1)).abs().max()
    print(f"The float32 export differs from PyTorch by at most {gap:.1e}.")

    def score(arm):  # crops that were left sharp have no finite input score
        blurred = (pair for pair in pairs if not torch.equal(pair.degraded, pair.target))
        return fmean(psnr(arm(pair.degraded)[0].clamp(0, 1), pair.target[0]) for pair in blurred)

    print("{}, {}×{}, {} threads; input {:.2f} dB\n".format(given.model, *given.size, threads, score(torch.clone)))
    print("| | Speed over unsmear's | Over float32's | PSNR |\n|---|---|---|---|")
    for (name, arm), ms in zip(arms.items(), times, strict=True):
        print(f"| {name} | {times[0] / ms:.2f}× | {times[1] / ms:.2f}× | {score(arm):.2f} dB |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--model", default="motion")
    parser.add_argument("--calibration", type=int, default=16, help="crops")
    parser.add_argument("--pairs", type=int, default=32)
    parser.add_argument("--size", type=int, nargs=2, default=(1280, 720), help="of the picture that is timed")
    parser.add_argument("--rounds", type=int, default=3)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args(), Path(folder))
