import subprocess
import sys
import threading

import onnx
import pytest
import torch
from torch.testing import assert_close

import unsmear
from unsmear.nets import winograd
from unsmear.nets.unet import ResidualBlock
from unsmear.streams import lean_pool


@pytest.fixture(params=[1, 3])
def threads(request):
    usual = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(usual)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 6, 12), (1, 133, 97), (2, 7, 1100), (1, 1100, 5), (45, 13, 11)])
def test_blocks_agree_with_torchs_convolutions(shape, mode, threads):
    torch.manual_seed(0)
    blocks = torch.nn.Sequential(ResidualBlock(8), ResidualBlock(8))
    for block in blocks:
        block.second.reset_parameters()
    features = torch.randn(shape[0], 8, *shape[1:]).contiguous(memory_format=torch.channels_last)
    before, expected = features.clone(), blocks(features)
    with mode():
        result = winograd.residual_blocks(features, [block.parameters() for block in blocks])
    assert_close(result, expected, atol=1e-4, rtol=0)
    assert torch.equal(features, before)


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="only x86 takes this way")
def test_the_bundled_restorer_takes_this_way_unless_a_gradient_is_wanted(photo, monkeypatch, threads):
    calls, real = [], winograd.residual_blocks
    monkeypatch.setattr(winograd, "residual_blocks", lambda *given: calls.append(1) or real(*given))
    model, image = unsmear.load("motion"), torch.tensor(photo[:250, :330]).permute(2, 0, 1)[None] / 255
    expected = model(image.requires_grad_())
    assert not calls
    with torch.no_grad():
        assert_close(model(image), expected, atol=0.01 / 255, rtol=0)
    assert calls


@pytest.mark.filterwarnings("ignore")  # that tracing is deprecated
def test_hooks_and_traces_see_the_layers(tmp_path):
    level, seen = unsmear.load("motion").net.encode[0], []
    features = torch.randn(1, 64, 100, 100)
    with torch.no_grad():
        torch.onnx.export(level, (features,), tmp_path / "a.onnx", dynamo=False)
        assert [node.op_type for node in onnx.load(tmp_path / "a.onnx").graph.node].count("Conv") == 2
        level[0].first.register_forward_hook(lambda *_: seen.append(1))
        level(features)
    assert seen == [1]


def test_a_thread_that_outlives_the_script_can_restore():
    script = """import threading, torch, unsmear
torch.set_num_threads(2)
restore = unsmear.restore
def job():
    threading.main_thread().join()
    print(*restore(torch.rand(3, 200, 200), "motion", scale=1).shape)
threading.Thread(target=job).start()"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "3 200 200\n"


def test_a_pool_leaves_other_threads_their_cores(threads):
    counts = []
    with lean_pool(2) as pool:
        assert pool.submit(torch.get_num_threads).result() == 1
        (other := threading.Thread(target=lambda: counts.append(torch.get_num_threads()))).start()
        other.join()
    assert counts == [threads]
