import pickle
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch.testing import assert_close

import unsmear
from unsmear import UnsmearError, UsageError
from unsmear.models.deblurrers import FFTformer, MimoUNet, NAFNet, Restormer, Stripformer
from unsmear.models.input_range import probe_input_range
from unsmear.models.weights import save

SMALL = {
    MimoUNet: {"blocks": 1, "width": 8},
    Stripformer: {"width": 4},
    FFTformer: {"dim": 8, "num_blocks": [1, 1, 1], "num_refinement_blocks": 1},
    Restormer: {"dim": 8, "num_blocks": [1, 1, 1, 1], "num_refinement_blocks": 1},
    NAFNet: {"width": 8, "enc_blk_nums": [1, 1], "dec_blk_nums": [1, 1]},
}


def small(kind):
    if kind is Restormer:
        pytest.importorskip("spandrel_extra_arches")
    torch.manual_seed(0)
    return kind(**SMALL[kind]).net.eval()


def picture(*size):
    return torch.rand(1, 3, *size, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("kind", SMALL)
@pytest.mark.parametrize(("input_range", "offset"), [("unit", 0), ("centred", 0.5)])
def test_a_checkpoint_restores_as_its_bare_network_does(kind, input_range, offset, tmp_path):
    net, image = small(kind), picture(32, 64)
    torch.save({"params": net.state_dict()}, tmp_path / "net.pth")
    model = unsmear.load(f"{tmp_path}/net.pth@{input_range}")
    with torch.no_grad():
        output = net(image - offset)
    expected = ((output[-1] if kind is MimoUNet else output) + offset).clamp(0, 1)
    assert_close(unsmear.restore(image, model=model), expected, atol=1e-4, rtol=0)
    assert unsmear.restore(picture(5, 19), model=model).shape == (1, 3, 5, 19)

    save(model, tmp_path / "own.safetensors", torch.float32)
    assert_close(unsmear.restore(image, model=tmp_path / "own.safetensors"), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("input_range", "offset"), [("unit", 0), ("centred", 0.5)])
def test_the_probe_finds_the_range_of_a_trained_deblurrer(input_range, offset):
    trained = unsmear.load("motion")
    assert probe_input_range(lambda x: trained(x + offset) - offset) == input_range


def test_the_probe_does_not_guess():
    assert probe_input_range(lambda x: x) is None


def test_a_range_that_cannot_be_worked_out_is_asked_for(tmp_path):
    safetensors.torch.save_file(small(MimoUNet).state_dict(), tmp_path / "net.safetensors")
    with pytest.raises(UsageError, match=r"net\.safetensors@centred.*net\.safetensors@unit"):
        unsmear.load(tmp_path / "net.safetensors")


@pytest.mark.parametrize(("entry", "input_range"), [("model_state", "centred"), ("params", "unit")])
def test_a_range_taken_from_the_layout_is_announced(entry, input_range, tmp_path, caplog):
    torch.save({entry: small(MimoUNet).state_dict()}, tmp_path / "net.pth")
    assert unsmear.load(tmp_path / "net.pth").config["input_range"] == input_range
    assert f"taken as {input_range}" in caplog.text


@pytest.mark.parametrize(("kind", "input_range"), [(Stripformer, "centred"), (NAFNet, "unit")])
def test_some_architectures_have_one_range(kind, input_range, tmp_path):
    torch.save(small(kind).state_dict(), tmp_path / "net.pth")
    assert unsmear.load(tmp_path / "net.pth").config["input_range"] == input_range


def test_the_advice_for_pytorch_s_old_format_works(tmp_path):
    paths = {"OLD": tmp_path / "old.pth", "NEW": tmp_path / "new.pth"}
    torch.save(small(NAFNet).state_dict(), paths["OLD"], _use_new_zipfile_serialization=False)
    with pytest.raises(UnsmearError, match=r"format before 1\.6") as refusal:
        unsmear.load(paths["OLD"])
    exec(str(refusal.value).partition("convert it with ")[2], {"torch": torch, **paths})
    assert isinstance(unsmear.load(paths["NEW"]), NAFNet)


@pytest.mark.parametrize("write", [torch.save, lambda saved, path: path.write_bytes(pickle.dumps(saved))])
def test_a_pickle_that_would_run_code_is_refused(write, tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    write({"model": Trap()}, tmp_path / "net.pth")
    with pytest.raises(UnsmearError, match="run code"):
        unsmear.load(tmp_path / "net.pth")
    assert not (tmp_path / "ran").exists()


def test_unknown_incomplete_and_damaged_files_are_named(tmp_path):
    path, weights = tmp_path / "net.pth", small(MimoUNet).state_dict()
    incomplete = {key: tensor for key, tensor in weights.items() if key != "Convs.0.main.0.bias"}
    cases = {
        "not those of": {"layer.weight": torch.ones(3)},
        "do not fit": incomplete,
        "NaN": weights | {"Convs.0.main.0.bias": torch.full((16,), torch.nan)},
    }
    for message, saved in cases.items():
        torch.save(saved, path)
        with pytest.raises(UnsmearError, match=message):
            unsmear.load(path)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(UnsmearError, match="damaged"):
        unsmear.load(path)
