"""Working on a few rows at a time. On the CPU, a temporary as large as a photograph costs more to get than to fill."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import torch
from torch import Tensor

_SAMPLES = 2**18
_BANDS_A_THREAD = 3  # fewer do not repay starting it


def band_rows(images: Tensor, *others: Tensor) -> int:
    """How many rows of (B, C, H, W) to take at once: all of them on an accelerator, and for a gradient."""
    if not images.is_cpu or (torch.is_grad_enabled() and any(each.requires_grad for each in (images, *others))):
        return images.shape[2]
    return max(1, _SAMPLES // images[:, :, 0].numel())


def joined(bands: Iterable[Tensor], height: int) -> Tensor:
    """(B, C, rows, W) bands, from the top down, as one picture. Bands kept apart would fragment the heap."""
    bands = iter(bands)
    first = next(bands)
    if first.shape[2] == height:
        return first
    if first.requires_grad:
        return torch.cat([first, *bands], 2)
    layout = torch.channels_last if first.stride(1) == 1 else torch.contiguous_format
    whole = torch.empty(
        (*first.shape[:2], height, first.shape[3]), dtype=first.dtype, device=first.device, memory_format=layout
    )
    for place, band in zip(whole.split(first.shape[2], 2), chain([first], bands), strict=True):
        place.copy_(band)
    return whole


def by_bands(pointwise: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    return joined(map(pointwise, images.split(band_rows(images), 2)), images.shape[2])


def on_threads(work: Callable[[int], None], tops: range) -> None:
    """Work on each band, with as many threads as torch may use. In a loader's worker that is one."""
    if (threads := min(len(tops) // _BANDS_A_THREAD, torch.get_num_threads())) <= 1:
        list(map(work, tops))
        return
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, tops))
