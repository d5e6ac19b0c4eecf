"""RealBlur's alignment (Rim et al. 2020): its two cameras differ slightly in brightness and viewpoint."""

import cv2
import numpy as np
import torch
from torch import Tensor

from unsmear.errors import UnsmearError

_ECC_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 0.0)


def align(image: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
    """Fit a (3, H, W) picture to its reference with one gain and one homography.

    Returns the fitted picture, unclamped, and the boolean (H, W) mask of the pixels that it covers, on the CPU.
    """
    if torch.equal(image.cpu(), reference.cpu()):  # the warp's rounding would make an infinite PSNR finite
        return image.cpu().float(), torch.ones(image.shape[1:], dtype=torch.bool)
    moving, fixed = (x.cpu().float().permute(1, 2, 0).contiguous().numpy() for x in (image, reference))
    if energy := np.sum(moving**2, dtype=np.float64):
        moving = moving * float(np.sum(fixed * moving, dtype=np.float64) / energy)
    template, grey = (cv2.cvtColor(x, cv2.COLOR_RGB2GRAY) for x in (fixed, moving))
    everywhere = np.ones(grey.shape, np.uint8)
    try:
        identity = np.eye(3, dtype=np.float32)
        _, warp = cv2.findTransformECC(template, grey, identity, cv2.MOTION_HOMOGRAPHY, _ECC_STOP)  # Gaussian size 5
    except cv2.error as error:
        raise UnsmearError("cannot be aligned with its sharp picture") from error

    size, inverse = grey.shape[::-1], cv2.WARP_INVERSE_MAP
    fitted = cv2.warpPerspective(moving, warp, size, flags=cv2.INTER_CUBIC | inverse, borderMode=cv2.BORDER_REFLECT)
    covered = cv2.warpPerspective(everywhere, warp, size, flags=cv2.INTER_NEAREST | inverse)
    return torch.from_numpy(fitted).permute(2, 0, 1), torch.from_numpy(covered).bool()
