"""Keeping colours that no one sees out of a filter. Under alpha 0, editors leave black, white or the old background."""

from dataclasses import replace

import cv2
import numpy as np
import torch
from torch import Tensor

from unsmear.media.picture import Picture


def visible(picture: Picture) -> Tensor:
    """`Picture.tensor`, with the visible colours continued smoothly over the wholly transparent ones."""
    if (hidden := _hidden(picture)) is None:
        return picture.tensor()
    shown = (~hidden[..., 0]).astype(np.float32)
    return torch.from_numpy(np.stack([_continued(plane * shown, shown) for plane in picture.tensor().numpy()]))


def with_visible(picture: Picture, image: Tensor) -> Picture:
    """`Picture.with_tensor`, which leaves the wholly transparent pixels as they were."""
    result, hidden = picture.with_tensor(image), _hidden(picture)
    return result if hidden is None else replace(result, pixels=np.where(hidden, picture.pixels, result.pixels))


def _hidden(picture: Picture) -> np.ndarray | None:
    """(H, W, 1), if a part is. Alpha that is 0 all over is a channel that nothing uses."""
    if picture.alpha is None or picture.metadata.spare_channel or picture.metadata.premultiplied:
        return None
    hidden = picture.alpha == 0
    return hidden if hidden.any() and not hidden.all() else None


def _continued(weighted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Pull and push (Gortler et al. 1996): where the weights are low, take the mean over a wider area."""
    mean = weighted / np.maximum(weights, 1e-30)
    if weights.all() or weights.size == 1:
        return mean
    wider = cv2.pyrUp(_continued(cv2.pyrDown(weighted), cv2.pyrDown(weights)), dstsize=weights.shape[::-1])
    trust = np.minimum(4 * weights, 1)
    return mean * trust + wider * (1 - trust)
