"""How well blur conditions describe real blur.

    python benchmarks/conditions.py DATA

DATA holds flow/RubberWhale (Middlebury), high_fps/<run>/ with numbered frames and blur.png, and the pairs gopro_test.
"""

import argparse
from pathlib import Path
from statistics import mean

import numpy as np
import torch
from scenes import read

from unsmear import MotionBlur, MotionField, fit_field
from unsmear.data.layouts import find_pairs
from unsmear.evaluation.fidelity import psnr
from unsmear.models.raft import Raft
from unsmear.physics.accumulation import accumulated_blur, accumulated_field
from unsmear.physics.flow import optical_flow


def flow_error(folder, flow):
    """Mean end-point error in pixels, beside that of no flow at all."""
    width, height = np.fromfile(folder / "flow10.flo", np.int32, 2, offset=4)
    truth = torch.from_numpy(np.fromfile(folder / "flow10.flo", np.float32, offset=12).reshape(height, width, 2))
    known = truth.abs().amax(2) < 1e9
    found = flow(read(folder / "frame10.png"), read(folder / "frame11.png"))[0].permute(1, 2, 0)
    return (found - truth)[known].norm(dim=1).mean().item(), truth[known].norm(dim=1).mean().item()


def from_frames(run, flow):
    """PSNR against the source's own blur, which no field sees: of the sharp frame, then along either condition."""
    frames, truth = [read(path) for path in sorted(run.glob("[0-9]*"))], read(run / "blur.png")
    sharp, summed = frames[len(frames) // 2], accumulated_field(frames, flow)
    refined = fit_field(sharp, accumulated_blur(frames), summed)
    return [psnr(x[0], truth[0]) for x in (sharp, MotionBlur(field=summed)(sharp), MotionBlur(field=refined)(sharp))]


def from_pair(pair):
    sharp, truth = read(pair.sharp), read(pair.blur)
    return [psnr(x[0], truth[0]) for x in (sharp, MotionBlur(field=fit_field(sharp, truth), linear=False)(sharp))]


def recovery_error(sharp, length=20):
    """Median error of a fitted field in pixels, up to sign, beside the true field's median length.

    The blur is not the one that the fit assumes: it adds up light, in 11 frames, with noise and 8-bit rounding.
    """
    motion = MotionBlur(length=length, angle=60, rotation=1.5, zoom=0.02, parallax=0.25)
    truth = motion.motion(sharp, seed=1).displacement
    blurred = MotionBlur(field=MotionField.from_displacement(truth), frames=11)(sharp)
    noise = 0.005 * torch.randn(blurred.shape, generator=torch.Generator().manual_seed(0))
    found = fit_field(sharp, ((blurred + noise).clamp(0, 1) * 255).round() / 255).displacement
    error = torch.minimum((found - truth).norm(dim=1), (found + truth).norm(dim=1))
    return error.median().item(), truth.norm(dim=1).median().item()


def show(title, rows):
    print(title)
    for name, row in {**rows, "mean": [mean(column) for column in zip(*rows.values(), strict=True)]}.items():
        print(f"  {name:28}", *(f"{value:6.2f}" for value in row), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--raft", type=Path, metavar="FILE", help="RAFT's weights, in place of DIS")
    given = parser.parse_args()
    flow = Raft(given.raft, torch.device("cpu")) if given.raft else optical_flow
    print("Flow error {:.2f} px; with no flow {:.2f} px".format(*flow_error(given.data / "flow/RubberWhale", flow)))
    runs = sorted((given.data / "high_fps").iterdir())
    show("PSNR of the sharp frame, summed flow, refined flow", {run.name: from_frames(run, flow) for run in runs})
    pairs = find_pairs(given.data / "gopro_test", "test").pairs
    show("PSNR of the sharp picture, fitted field", {pair.name: from_pair(pair) for pair in pairs})
    show("Median error and length of a known field", {p.name: recovery_error(read(p.sharp)) for p in pairs})
