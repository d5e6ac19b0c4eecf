import pytest

from unsmear.evaluation.pretrained import WeightsUnavailable, fetch_weights


def test_a_download_that_breaks_off_is_one_line(monkeypatch):
    def broken(*arguments):
        raise RuntimeError("peer closed connection")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", broken)
    with pytest.raises(WeightsUnavailable, match="cannot fetch the weights of some/net"):
        fetch_weights("some/net")
