import pytest
import torch

from unsmear import MotionBlur, Turbulence
from unsmear.physics import bands


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("simulate", [Turbulence(), MotionBlur(length=4, zoom=0.5, highlights=2, linear=[True, False])])
def test_bands_change_nothing(simulate, layout, monkeypatch):
    images = torch.rand(2, 3, 23, 17, generator=torch.Generator().manual_seed(0)).contiguous(memory_format=layout)
    whole = simulate(images, 0)
    monkeypatch.setattr(bands, "_SAMPLES", 5 * 2 * 3 * 17)
    assert bands.band_rows(images) == 5
    torch.testing.assert_close(simulate(images, 0), whole, rtol=0, atol=1e-6)
