"""Our networks against the outputs of the authors' code, on synthetic weights in files laid out as published."""

import argparse
import csv
import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch

import unsmear

TABLES = Path(__file__).with_name("checkpoint_keys")
FINGERPRINTS = json.loads((TABLES / "fingerprints.json").read_text())["nets"]


def synthetic_weights(name):
    with (TABLES / f"{name}.tsv").open() as file:
        shapes = {row["key"]: json.loads(f"[{row['shape']}]") for row in csv.DictReader(file, delimiter="\t")}
    weights = {}
    for number, (key, shape) in enumerate(sorted(shapes.items())):
        z = np.random.RandomState(number).standard_normal(shape)
        if key.endswith("bias"):
            z = 0.05 * z
        else:
            z = 1 + 0.1 * z if z.ndim == 1 else FINGERPRINTS[name]["gain"] * z / math.sqrt(math.prod(shape[1:]))
        weights[key] = torch.from_numpy(z).float()
    return weights


def as_published(name, weights):
    def prefixed(prefix):
        return {prefix + key: tensor for key, tensor in weights.items()}

    if name == "id_blau":
        schedule = {"betas": torch.linspace(1e-6, 1e-2, 2000), "sigma": torch.ones(2000)}
        return {"model_state": schedule | prefixed("model.module."), "args": argparse.Namespace(crop=128), "epoch": 5}
    if name == "stripformer":
        return prefixed("module.")
    return {"model" if name == "mimo_unet" else "model_state": weights}


@pytest.mark.parametrize("name", FINGERPRINTS)
def test_a_published_file_reproduces_the_authors_outputs(name, tmp_path):
    expected = FINGERPRINTS[name]
    torch.save(as_published(name, synthetic_weights(name)), tmp_path / "net.pth")
    net = unsmear.load(f"{tmp_path}/net.pth@centred").net
    (tmp_path / "net.pth").unlink()
    assert sum(parameter.numel() for parameter in net.parameters()) == expected["parameters"]

    for case in expected["cases"]:
        planes = torch.from_numpy(np.random.RandomState(12345).uniform(-0.5, 0.5, case["input_shape"])).float()
        with torch.no_grad():
            outputs = net(planes, torch.tensor([expected["timestep"]])) if name == "id_blau" else net(planes)
        for output, reference in zip(outputs if isinstance(outputs, list) else [outputs], case["outputs"], strict=True):
            assert list(output.shape) == reference["shape"]
            found = [output.mean(), output.std(correction=0), *(output[0, *at] for at in reference["positions"])]
            wanted = [reference["mean"], reference["std"], *reference["values"]]
            assert torch.stack(found).tolist() == pytest.approx(wanted, abs=5e-5 * reference["std"])
