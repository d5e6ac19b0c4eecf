import subprocess
import sys

import pytest
import torch

import unsmear

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

# Accelerate keeps a process's first device, so each run has a process of its own.
RUN = """
import sys, torch, unsmear
from unsmear.training.fidelity import RestorerObjective
RestorerObjective.replayable = sys.argv[3] == "replayed"
with torch.compiler.set_stance("force_eager"):
    unsmear.train("motion", sys.argv[1], sys.argv[2], steps=40, rate=1e-3, batch=4, crop=64, start="motion")
"""


def test_a_replayed_step_learns_what_a_launched_one_does_and_resumes_on_the_cpu(pictures, tmp_path):
    ways = "launched", "replayed"
    runs = [subprocess.Popen([sys.executable, "-c", RUN, pictures, tmp_path / way, way]) for way in ways]
    assert [run.wait() for run in runs] == [0, 0]
    start, *ends = (
        torch.nn.utils.parameters_to_vector(weight.contiguous() for weight in unsmear.load(model).parameters())
        for model in ("motion", *(tmp_path / way for way in ways))
    )
    launched, replayed = (end - start for end in ends)
    assert (replayed - launched).norm() < 0.3 * launched.norm()
    resumed = unsmear.train("motion", pictures, tmp_path / "replayed", steps=42, resume=True, device="cpu")
    assert unsmear.load(resumed).card["steps"] == 42
