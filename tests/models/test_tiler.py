from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import unsmear
from unsmear.models import devices
from unsmear.models.catalogue import bundled_files
from unsmear.models.model import Run
from unsmear.models.tiler import Tiler, _layout

CPU = torch.device("cpu")


def far_reaching(planes):
    """Sees 30 px around it, and zeros past a tile's edge, so any rim that leaks in shows."""
    return F.avg_pool2d(F.avg_pool2d(planes[:, :1] + planes[:, 1:], (61, 1), 1, (30, 0)), (1, 61), 1, (0, 30))


@settings(max_examples=20)
@given(st.integers(1, 2), st.integers(1, 700), st.integers(1, 700), st.integers(256, 400))
def test_tiles_add_up_to_the_whole(count, height, width, side):
    planes, shares, areas = torch.rand(count, 2, height, width, generator=torch.Generator().manual_seed(0)), [], []

    def network(tile):
        areas.append(tile[:, 0].numel())
        return far_reaching(tile)

    torch.testing.assert_close(Tiler(CPU, side)(network, planes, shares.append), far_reaching(planes))
    assert sum(shares) == pytest.approx(1)
    assert max(areas) <= side**2


@given(st.integers(1, 20000), st.integers(1, 20000), st.integers(256, 2048))
def test_tiles_cover_any_picture_on_the_grid_and_within_their_area(height, width, side):
    rows, columns = _layout(height, width, side)
    for spans, length in ((rows, height), (columns, width)):
        assert (spans[0].start, spans[-1].stop) == (0, length)
        assert all(after.start % 32 == 0 and before.stop - after.start == 96 for before, after in pairwise(spans))
    assert max(row.stop - row.start for row in rows) * max(span.stop - span.start for span in columns) <= side**2


@pytest.mark.parametrize("name", sorted(bundled_files().keys() & {"motion", "turbulence", "vardiff"}))
def test_bundled_models_agree_tiled_and_whole(streaked, name):
    model, image = unsmear.load(name), torch.tensor(streaked[:, :499]).permute(2, 0, 1)[None] / 255
    whole, tiled = (model.restore(image, Run(Tiler(CPU, side), [0])) for side in (1024, 320))
    assert 45 < -10 * (whole - tiled).square().mean().log10() < float("inf")


@pytest.mark.parametrize("size", [(4000, 6000), (3024, 4032), (200, 30000)])
def test_overlap_adds_a_bounded_share_of_work(size):
    areas = []
    Tiler(CPU)(lambda tile: areas.append(tile.numel()) or tile, torch.empty(1, 1, *size, device="cpu"))
    assert sum(areas) < 1.25 * size[0] * size[1]


def test_small_pictures_go_through_together():
    counts = []
    Tiler(CPU, 256)(lambda tile: counts.append(len(tile)) or tile, torch.zeros(20, 1, 64, 64))
    assert counts == [16, 4]


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("CUDA out of memory"), RuntimeError("MPS backend out of memory")]
)
def test_tiles_shrink_until_they_fit_the_device(error):
    def network(tile, room=300**2):
        if tile[:, 0].numel() > room:
            raise error
        return 2 * tile

    planes, shares = torch.rand(1, 1, 600, 500), []
    torch.testing.assert_close(Tiler(CPU)(network, planes, shares.append), 2 * planes)
    assert sum(shares) == pytest.approx(1)
    with pytest.raises(unsmear.UnsmearError, match="out of memory"):
        Tiler(CPU)(lambda tile: network(tile, room=0), planes)


@pytest.mark.parametrize(("flags", "dtype"), [({"avx512_bf16": True}, torch.bfloat16), ({"avx2": True}, torch.float32)])
def test_bfloat16_only_where_the_hardware_has_it(monkeypatch, flags, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: flags)
    with devices.fastest_precision(CPU):
        assert (torch.ones(1, 1) @ torch.ones(1, 1)).dtype == dtype


@pytest.mark.parametrize(
    ("cuda", "mps", "chosen"), [(True, False, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_the_best_device_is_chosen(monkeypatch, cuda, mps, chosen):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert devices.choose_device().type == chosen
    with pytest.raises(unsmear.UsageError, match="not available"):
        devices.choose_device("mps" if cuda else "cuda")
