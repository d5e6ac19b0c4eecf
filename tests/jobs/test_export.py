import json
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import unsmear
from unsmear.models.model import FastRestorer
from unsmear.models.vardiff import VarDiff
from unsmear.models.weights import save
from unsmear.nets import unet

CARD = {"kind": "motion", "summary": "Für den Test"}


def random(model):
    """Untrained models start as the identity, which would hide every mistake."""
    rng = torch.Generator().manual_seed(0)
    for weight in model.parameters():
        weight.data.normal_(0, 0.8 / weight[0].numel() ** 0.5 if weight.dim() > 1 else 0.1, generator=rng)
    model.card = CARD
    return model.eval()


def opened(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path.read_bytes(), options)  # from bytes, no file beside it can be read


def noise(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(1))


def test_the_command_writes_one_file_that_equals_pytorch_at_every_size(cli, tmp_path):
    save(random(FastRestorer((8, 8, 8, 8), (1, 0, 0, 0), (0, 0, 0))), weights := tmp_path / "tiny.safetensors")
    (target := tmp_path / "tiny.onnx").write_text("old")
    done = cli("export", weights, "-o", target, "--overwrite")
    assert (done.code, done.out, done.err) == (0, f"{target}\n", "")
    assert sorted(tmp_path.iterdir()) == [target, weights]
    onnx.checker.check_model(target)
    assert b"unet.py" not in target.read_bytes()

    session, model = opened(target), unsmear.load(weights)
    assert json.loads(session.get_modelmeta().custom_metadata_map["card"]) == CARD
    assert [each.shape for each in (*session.get_inputs(), *session.get_outputs())] == [
        ["batch", 3, "height", "width"]
    ] * 2
    for batch, height, width in [(1, 1, 1), (2, 1, 40), (1, 8, 9), (1, 9, 9), (1, 21, 5), (3, 32, 16), (1, 67, 131)]:
        image = noise(batch, 3, height, width)
        [restored] = session.run(["restored"], {"image": image.numpy()})
        wanted = model(image).clamp(0, 1).detach()
        assert (wanted - image).abs().max() > 0.01
        np.testing.assert_allclose(restored, wanted, rtol=0, atol=1e-4)


def test_vardiff_takes_its_noise_as_an_input(tmp_path):
    model, planes = random(VarDiff((8,), (0,), (), latent_width=4)), noise(1, 7, 19, 6)
    session = opened(unsmear.export(model, tmp_path / "new/a.onnx"))
    [restored] = session.run(None, {"image": planes[:, :3].numpy(), "noise": planes[:, 3:].numpy()})
    np.testing.assert_allclose(restored, model.sample(planes).clamp(0, 1).detach(), rtol=0, atol=1e-4)


def test_a_graph_that_differs_is_not_written(tmp_path, monkeypatch):
    padded = unet._pad_without_branches
    monkeypatch.setattr(unet, "_pad_without_branches", lambda planes, multiple: 1 - padded(planes, multiple))
    with pytest.raises(unsmear.UnsmearError, match="differs from PyTorch"):
        unsmear.export(random(FastRestorer((8,), (0,), ())), tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("motion -o kept.onnx", 1, "--overwrite replaces it"),
        ("kept.onnx -o kept.onnx --overwrite", 2, "is for an ONNX runtime"),
        ("motion -o a.safetensors", 2, "ends in .onnx"),
        ("motion -o kept.onnx/a.onnx", 1, "is not a folder"),
        ("nothing -o a.onnx", 2, "neither a file nor one of"),
        ("estimator -o kept.onnx --overwrite", 2, "cannot export the architecture estimator"),
        ("motion -o a.onnx", 1, "pip install '.[export]'"),
    ],
)
def test_refusals_are_one_line_and_lose_nothing(cli, tmp_path, monkeypatch, words, code, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    (kept := tmp_path / "kept.onnx").write_text("mine")
    done = cli("export", *words.split())
    assert (done.code, done.out, done.err.count("\n")) == (code, "", 1)
    assert message in done.err
    assert list(tmp_path.iterdir()) == [kept] and kept.read_text() == "mine"


def test_another_name_of_the_weights_is_no_output(cli, tmp_path):
    (weights := tmp_path / "a.safetensors").write_text("mine")
    (tmp_path / "a.onnx").hardlink_to(weights)
    assert "is the input" in cli("export", weights, "-o", tmp_path / "a.onnx", "--overwrite").err
