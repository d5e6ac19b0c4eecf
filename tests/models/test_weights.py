import pytest
import torch
from safetensors.torch import load_file, save_file

import unsmear
from unsmear.models.catalogue import header
from unsmear.models.model import FastRestorer
from unsmear.models.weights import save


@pytest.fixture
def saved(tmp_path):
    model = FastRestorer([8, 16], [1, 1], [1])
    torch.nn.init.normal_(model.net.head.weight, std=0.1)
    model.card = {"summary": "für Tests"}
    save(model, tmp_path / "tiny.safetensors")
    return model, tmp_path / "tiny.safetensors"


def test_a_file_describes_itself(saved):
    model, path = saved
    image, before = torch.rand(1, 3, 9, 13), torch.get_rng_state()
    loaded = unsmear.load(path)
    assert (loaded.config, loaded.card) == (model.config, model.card)
    assert torch.equal(torch.get_rng_state(), before)
    torch.testing.assert_close(loaded(image), model(image), atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"unsmear_format": "2"}, "format 2 needs a newer unsmear"),
        ({"architecture": "future"}, "'future' needs a newer unsmear"),
        ({"config": "{}"}, "do not fit"),
        ({"config": '{"widths": []}'}, "do not fit"),
        ({"config": "{"}, "not a readable"),
    ],
)
def test_a_header_that_cannot_be_followed_is_named(saved, change, cause):
    model, path = saved
    save_file(load_file(path), other := path.with_stem("other"), header("unet", model.config, {}) | change)
    with pytest.raises(unsmear.UnsmearError, match=cause):
        unsmear.load(other)


def test_one_changed_bit_is_noticed(saved):
    _, path = saved
    data = bytearray(path.read_bytes())
    data[-100] ^= 1
    path.write_bytes(data)
    with pytest.raises(unsmear.UnsmearError, match="checksum"):
        unsmear.load(path)


def test_damaged_weights_are_refused(saved):
    model, path = saved
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(unsmear.UnsmearError, match="not a readable"):
        unsmear.load(path)
    model.net.head.bias.data[0] = float("nan")
    save(model, path)
    with pytest.raises(unsmear.UnsmearError, match="NaN"):
        unsmear.load(path)
