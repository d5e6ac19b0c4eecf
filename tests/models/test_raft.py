import pytest
import safetensors.torch
import torch
from torchvision.models.optical_flow import Raft_Large_Weights

from unsmear import UnsmearError
from unsmear.models import raft

CPU = torch.device("cpu")


def test_a_large_frame_is_measured_small_and_answered_in_its_own_pixels(monkeypatch):
    def one_pixel_right_and_two_down(first, second, num_flow_updates):
        seen.append((first.shape[2:], first.min().item(), second.max().item()))
        return [torch.tensor([1.0, 2]).view(1, 2, 1, 1).expand(1, 2, *first.shape[2:])]

    seen, flow = [], object.__new__(raft.Raft)
    flow.net, flow.device = one_pixel_right_and_two_down, CPU
    monkeypatch.setattr(raft, "_MOST_PIXELS", 100 * 150)
    found = flow(torch.zeros(1, 3, 200, 300), torch.ones(1, 3, 200, 300))
    assert seen == [((128, 152), -1, 1)]
    torch.testing.assert_close(found, torch.tensor([2.0, 4]).view(1, 2, 1, 1).expand(1, 2, 200, 300))


def test_a_download_is_not_announced_among_the_results(monkeypatch, capsys):
    def offline(*_, **__):
        print("Downloading")
        raise OSError("offline")

    monkeypatch.setattr(Raft_Large_Weights, "get_state_dict", offline)
    with pytest.raises(UnsmearError, match="cannot fetch"):
        raft.Raft(None, CPU)
    assert capsys.readouterr() == ("", "Downloading\n")


def test_truncated_weights_are_named(tmp_path):
    (path := tmp_path / "raft.safetensors").write_bytes(safetensors.torch.save({"a": torch.ones(9)})[:-4])
    with pytest.raises(UnsmearError, match=r"raft\.safetensors: not a readable"):
        raft.Raft(path, CPU)
