"""Time per-pixel motion blur beside the convolutions of the P2S simulator, and beside kornia if it is installed.

python benchmarks/motion.py
"""

from contextlib import suppress
from functools import partial

import torch
from timing import fastest
from turbulence import SIZES, p2s_convolutions

from unsmear import MotionBlur, MotionField
from unsmear.data.random_motion import WIDE


def streaks(height, width, device):
    """30 px at every pixel, in a direction that turns across the picture."""
    angle = torch.linspace(0, 3, height)[:, None] + torch.linspace(0, 3, width)
    field = MotionField.from_displacement(30 * torch.stack([angle.cos(), angle.sin()]).to(device))
    return partial(MotionBlur(field=field), torch.rand(1, 3, height, width, device=device))


def beside_others(device, rounds):
    ours = streaks(720, 1280, device)
    jobs = {
        "unsmear, 1280×720, 30 px per-pixel streaks": ours,
        "P2S's convolutions": p2s_convolutions(device),
    }
    with suppress(ImportError):
        import kornia

        name = f"kornia {kornia.__version__}, 1280×720, one 31 px kernel for the whole picture"
        jobs[name] = partial(kornia.filters.motion_blur, *ours.args, 31, 30.0, 0.0)
    times = fastest(list(jobs.values()), rounds, device)
    for name, ms in zip(jobs, times, strict=True):
        print(f"  {name}: {ms:.1f} ms, {ms / times[0]:.2f}× ours")


def report(device, rounds, batch):
    beside_others(device, 2 * rounds)
    times = fastest([streaks(*size, device) for size in SIZES], rounds, device)
    for (height, width), ms in zip(SIZES, times, strict=True):
        print(f"  {width}×{height}: {ms:.1f} ms, {ms / (height * width / 1e6):.1f} ms a megapixel")
    for size in (128, 256):
        (ms,) = fastest([partial(WIDE, torch.rand(batch, 3, size, size, device=device), 0)], rounds, device)
        print(f"  WIDE, {batch} crops of {size}×{size}: {ms / batch:.2f} ms a crop")


@torch.inference_mode()
def main():
    print(f"CPU, {torch.get_num_threads()} threads, torch {torch.__version__}")
    report("cpu", 3, 32)
    if torch.cuda.is_available():
        print(torch.cuda.get_device_name())
        report("cuda", 5, 256)


if __name__ == "__main__":
    main()
