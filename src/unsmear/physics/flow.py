"""Dense optical flow by OpenCV's Dense Inverse Search (Kroeger et al. 2016): no weights, on the CPU."""

import cv2
import numpy as np
import torch
from torch import Tensor

_SMALLEST = 64  # OpenCV's pyramid fails on narrower pictures, so they are padded


def optical_flow(first: Tensor, second: Tensor) -> Tensor:
    """Where each pixel of `first` went: second(p + flow(p)) ≈ first(p).

    From float (B, C, H, W) in [0, 1], of any size, to float32 (B, 2, H, W) in pixels right and down, on their device.
    """
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    greys = (x.detach().float().mean(1).clamp(0, 1).mul(255).round().byte().cpu().numpy() for x in (first, second))
    flows = [grey_flow(search, *pair) for pair in zip(*greys, strict=True)]
    return torch.from_numpy(np.stack(flows)).permute(0, 3, 1, 2).to(first.device)


def grey_flow(search: cv2.DISOpticalFlow, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The same for two uint8 (H, W) arrays, to float32 (H, W, 2). One `search` serves one thread at a time."""
    height, width = first.shape
    padding = (0, max(0, _SMALLEST - height)), (0, max(0, _SMALLEST - width))
    first, second = (np.ascontiguousarray(np.pad(grey, padding, mode="edge")) for grey in (first, second))
    return search.calc(first, second, None)[:height, :width]  # type: ignore[call-overload]
