"""Time `Turbulence` beside the convolutions of the P2S simulator, over picture sizes, and in batches on CUDA.

python benchmarks/turbulence.py
"""

from functools import partial

import torch
import torch.nn.functional as F
from timing import fastest

from unsmear.data.random_turbulence import PAPER, WIDE
from unsmear.physics.turbulence import Turbulence

SIZES = [(512, 512), (720, 1280), (1080, 1920), (2160, 3840)]


def p2s_convolutions(device):
    """The part of P2S that takes the time, for one 512×512 RGB frame."""
    return partial(F.conv2d, torch.rand(3, 1, 544, 544, device=device), torch.rand(100, 1, 33, 33, device=device))


def frames(count, height, width, device, simulator=None):
    return partial(simulator or Turbulence(), torch.rand(count, 3, height, width, device=device), seed=0)


def beside_p2s(device, batch, rounds):
    theirs, ours = fastest([p2s_convolutions(device), frames(batch, 512, 512, device)], rounds, device)
    ours /= batch
    print(f"  512×512, batch {batch}: {ours:.3f} ms a frame; P2S's convolutions {theirs:.1f} ms; {theirs / ours:.1f}×")


def growth(device, rounds):
    for (height, width), ms in zip(
        SIZES, fastest([frames(1, *size, device) for size in SIZES], rounds, device), strict=True
    ):
        print(f"  {width}×{height}: {ms:.1f} ms, {ms / (height * width / 1e6):.1f} ms a megapixel")


def training_crops(device, batch, rounds):
    for name, distribution in (("WIDE", WIDE), ("PAPER", PAPER)):
        for size in (128, 256):
            (ms,) = fastest([frames(batch, size, size, device, distribution)], rounds, device)
            print(f"  {name}, {batch} crops of {size}×{size}: {ms / batch:.3f} ms a crop")


@torch.inference_mode()
def main():
    print(f"CPU, {torch.get_num_threads()} threads, torch {torch.__version__}")
    (first,) = fastest([frames(1, 512, 512, "cpu")], 1)
    print(f"  first frame, set-up included: {first:.0f} ms")
    beside_p2s("cpu", 1, 8)
    growth("cpu", 3)
    training_crops("cpu", 16, 3)
    if torch.cuda.is_available():
        print(torch.cuda.get_device_name())
        for batch in (1, 16, 64, 128):
            beside_p2s("cuda", batch, 10)
        growth("cuda", 5)
        training_crops("cuda", 256, 5)


if __name__ == "__main__":
    main()
